//! The band: the few input rows under one output row, with their padding, in a workspace.
//!
//! No tensor then needs a halo or a wider type, and since each input row is read once, the output can be
//! written over the input. Rows move up through the band, so that every tap has a fixed address.

use tosac_opt::index::Index;

use super::{Image, Pixels};
use crate::emit::Frame;
use crate::emit::run::Content;
use crate::loops::{Builder, Place};

/// Bytes after the band, for a dot product whose last activations meet weights of zero.
const SLACK: usize = 16;

impl Image<'_> {
    /// Covers the kernel's shape with tiles of `size` pixels, in one task.
    pub(super) fn cover_through_band(&self, f: &Frame, b: &mut Builder, size: usize, body: Pixels) {
        let (it, shape) = (self.convolution, &f.kernel.shape);
        let ([batch, _, _, channels], [.., left, right]) = (it.input.shape, it.input.pad);
        let elements =
            if self.flat { size * channels } else { it.reach(0) * self.pitch + left.min(right) * channels };
        let bytes = (elements * self.storage.size()).next_multiple_of(4);
        let band =
            f.workspace(b, self.storage, bytes + if channels.is_multiple_of(SLACK) { 0 } else { SLACK });
        b.tasks(&[], |b, _| {
            if self.flat {
                return b.tiles(self.length, size, &mut |b, first, count| {
                    let source = f.input(it.input.tensor, first.clone() * channels);
                    f.write_run(b, &band, Content::Memory(&source, self.offset), count * channels);
                    let pixels = self.pixels(f.job, &Index::default(), (first, count), |number, _| {
                        band.plus(number * channels)
                    });
                    body(b, &pixels, Index::default(), shape[3]);
                });
            }
            b.repeat(batch, |b, number| {
                if it.input.pad != [0; 4] {
                    f.write_run(b, &band, Content::Literal(self.zero_point), bytes / self.storage.size());
                }
                b.repeat(shape[1], |b, y| {
                    self.advance(f, b, &band, &number, &y);
                    let row = number.clone() * shape[1] + y;
                    b.tiles(self.length, size, &mut |b, first, count| {
                        let corner = |_, at: &[Index]| band.plus(at[2].clone() * (it.stride[1] * channels));
                        body(
                            b,
                            &self.pixels(f.job, &row, (first, count), corner),
                            Index::default(),
                            shape[3],
                        );
                    });
                });
            });
        });
    }

    /// Makes the band hold the rows under output row `y`.
    fn advance(&self, f: &Frame, b: &mut Builder, band: &Place, batch: &Index, y: &Index) {
        let (it, span) = (self.convolution, self.convolution.reach(0));
        let ([_, rows, columns, channels], [top, _, left, _]) = (it.input.shape, it.input.pad);
        let kept = if y.as_constant().is_some() { 0 } else { span.saturating_sub(it.stride[0]) };
        let (margin, lower) = (left * channels, band.plus(it.stride[0] * self.pitch));
        f.write_run(b, band, Content::Memory(&lower, 0), kept * self.pitch);
        b.between(y.clamped(0, 1) * kept, span.into(), span, |b, slot| {
            let padded_row = y.clone() * it.stride[0] + slot.clone();
            let to = band.plus(slot * self.pitch + margin);
            let from = f.pixel(
                &it.input,
                &[batch.clone(), padded_row.clone() - top, Index::default(), Index::default()],
            );
            let write = |b: &mut Builder, content| f.write_run(b, &to, content, columns * channels);
            // Above the image the band still holds the padding that it started with.
            b.branch(
                &padded_row,
                top,
                |_| {},
                |b| {
                    b.branch(
                        &padded_row,
                        top + rows,
                        |b| write(b, Content::Memory(&from, self.offset)),
                        |b| write(b, Content::Literal(self.zero_point)),
                    );
                },
            );
        });
    }

    /// Whether the output, if it starts where the input does, only ever covers input that has been read.
    pub(super) fn stays_behind(&self, f: &Frame) -> bool {
        let (it, shape) = (self.convolution, &f.kernel.shape);
        let (layout, [_, rows, columns, channels]) = (f.edge(it.input.tensor).layout, it.input.shape);
        let at = Index::counters(0, shape);
        let written = f.output(&at);
        let in_order = written.bytes == Index::linear(&at, shape) * written.storage.size();
        let read_again =
            f.kernel.terms().iter().any(|&id| f.kernel.body.term(id).tensor() == Some(it.input.tensor));
        let (input_row, output_row) =
            (columns * channels * layout.storage.size(), shape[2] * shape[3] * written.storage.size());
        let rows_read = |y: usize| (y * it.stride[0] + it.reach(0)).saturating_sub(it.input.pad[0]).min(rows);
        f.target.stages_rows()
            && layout.is_dense()
            && in_order
            && !read_again
            && (0..shape[1]).all(|y| (y + 1) * output_row <= rows_read(y) * input_row)
    }
}
