//! The band: the few input rows under one output row, with their padding, in a workspace.
//!
//! No tensor then needs a halo or a wider type, and since each input row is read once, the output can be
//! written over the input. Rows move up through the band, so that every tap has a fixed address.

use tosac_opt::index::Index;

use super::super::Context;
use super::super::run::Origin;
use super::{Image, Pixels};
use crate::loops::{Place, Statement};

/// Bytes after the band, for a dot product whose last activations meet weights of zero.
const SLACK: usize = 16;

impl Context<'_> {
    /// Covers the kernel's shape with tiles of `size` pixels, in one task.
    pub(super) fn cover_through_band(&mut self, image: &Image, size: usize, body: Pixels<Self>) {
        let (it, shape) = (image.convolution, &self.kernel.shape);
        let ([batch, _, _, channels], [.., left, right]) = (it.input.shape, it.input.pad);
        let elements =
            if image.flat { size * channels } else { span(image) * image.pitch + left.min(right) * channels };
        let bytes = (elements * image.storage.size()).next_multiple_of(4);
        self.workspace_bytes = bytes + if channels.is_multiple_of(SLACK) { 0 } else { SLACK };
        self.overwrites_input = self.stays_behind(image);
        let band = Place {
            argument: self.reads.len() + 2,
            storage: image.storage,
            bytes: Index::default(),
            offset: None,
        };
        self.tasks(&[], |cx, _| {
            if image.flat {
                return cx.tiles(image.length, size, &mut |cx, first, count| {
                    let source = cx.input(it.input.tensor, first.clone() * channels);
                    cx.write_run(&band, Origin::Memory(&source, image.offset), count * channels);
                    let pixels = cx.pixels(image, &Index::default(), (first, count), |number, _| {
                        band.plus(number * channels)
                    });
                    body(cx, &pixels, Index::default(), shape[3]);
                });
            }
            cx.repeat(batch, |cx, number| {
                if it.input.pad != [0; 4] {
                    cx.write_run(&band, Origin::Literal(image.zero_point), bytes / image.storage.size());
                }
                cx.repeat(shape[1], |cx, y| {
                    cx.advance(image, &band, &number, &y);
                    let row = number.clone() * shape[1] + y;
                    cx.tiles(image.length, size, &mut |cx, first, count| {
                        let corner = |_, at: &[Index]| band.plus(at[2].clone() * (it.stride[1] * channels));
                        body(cx, &cx.pixels(image, &row, (first, count), corner), Index::default(), shape[3]);
                    });
                });
            });
        });
    }

    /// Makes the band hold the rows under output row `y`.
    fn advance(&mut self, image: &Image, band: &Place, batch: &Index, y: &Index) {
        let (it, span) = (image.convolution, span(image));
        let ([_, rows, columns, channels], [top, _, left, _]) = (it.input.shape, it.input.pad);
        let kept = if y.as_constant().is_some() { 0 } else { span.saturating_sub(it.stride[0]) };
        let (margin, lower) = (left * channels, band.plus(it.stride[0] * image.pitch));
        self.write_run(band, Origin::Memory(&lower, 0), kept * image.pitch);
        self.between(y.clamped(0, 1) * kept, span.into(), span, |cx, slot| {
            let padded_row = y.clone() * it.stride[0] + slot.clone();
            let to = band.plus(slot * image.pitch + margin);
            let from = cx.pixel(
                &it.input,
                &[batch.clone(), padded_row.clone() - top, Index::default(), Index::default()],
            );
            let write = |cx: &mut Self, origin| cx.write_run(&to, origin, columns * channels);
            // Above the image the band still holds the padding that it started with.
            cx.branch(
                &padded_row,
                top,
                |_| {},
                |cx| {
                    cx.branch(
                        &padded_row,
                        top + rows,
                        |cx| write(cx, Origin::Memory(&from, image.offset)),
                        |cx| write(cx, Origin::Literal(image.zero_point)),
                    );
                },
            );
        });
    }

    /// Chooses by whether `index < bound`, here if that is known.
    fn branch(
        &mut self,
        index: &Index,
        bound: usize,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let (least, most) = index.range();
        if most < bound as i64 {
            return then(self);
        }
        if least >= bound as i64 {
            return otherwise(self);
        }
        self.b.open();
        then(self);
        let then = self.b.close();
        self.b.open();
        otherwise(self);
        let otherwise = self.b.close();
        self.b.push(Statement::If { index: index.clone(), bound, then, otherwise });
    }

    /// Whether the output, if it starts where the input does, only ever covers input that has been read.
    fn stays_behind(&self, image: &Image) -> bool {
        let (it, shape) = (image.convolution, &self.kernel.shape);
        let (layout, [_, rows, columns, channels]) =
            (self.graph.edge(it.input.tensor).layout, it.input.shape);
        let at = Index::counters(0, shape);
        let written = self.output(&at);
        let in_order = written.bytes == Index::linear(&at, shape) * written.storage.size();
        let read_again =
            self.kernel.terms().iter().any(|&id| self.kernel.body.term(id).tensor() == Some(it.input.tensor));
        let (input_row, output_row) =
            (columns * channels * layout.storage.size(), shape[2] * shape[3] * written.storage.size());
        let rows_read = |y: usize| (y * it.stride[0] + span(image)).saturating_sub(it.input.pad[0]).min(rows);
        layout.is_dense()
            && in_order
            && !read_again
            && (0..shape[1]).all(|y| (y + 1) * output_row <= rows_read(y) * input_row)
    }
}

/// Input rows from a window's first tap to its last.
fn span(image: &Image) -> usize {
    (image.convolution.kernel[0] - 1) * image.convolution.dilation[0] + 1
}
