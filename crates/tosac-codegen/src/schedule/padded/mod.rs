//! Convolutions that never meet a border, because their input has its padding around it: as a halo, or in a
//! band of rows that the kernel copies as it goes.
//!
//! They serve the targets whose multiplies are not a repeated word times a vector, and small code anywhere.

mod band;
mod contraction;
mod product;
mod window;

pub use contraction::Contraction;
use tosac_ir::DType;
use tosac_opt::expr::Kind;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Convolution, Weights};
use tosac_target::{PairOrder, Target};
pub use window::Window;

use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Place, Var};

/// With this many rows, each is a task. Finding a tile from its number would cost as much as a thin tile.
const ENOUGH_ROWS: usize = 16;

/// An output pixel, and the first element under its window.
struct Pixel {
    at: Vec<Index>,
    corner: Place,
}

/// Computes some pixels, from a first channel, for a count of channels.
type Pixels<'a> = &'a mut dyn FnMut(&mut Builder, &[Pixel], Index, usize);

/// A convolution's input as the inner loops see it.
struct Image<'a> {
    convolution: &'a Convolution,
    storage: DType,
    /// What is taken off each element on its way into the band.
    offset: i64,
    /// What the padding holds.
    zero_point: i64,
    /// Elements from one row to the next.
    pitch: usize,
    /// Whether it may be read a little past its end.
    padded: bool,
    /// Whether all pixels count as one row.
    flat: bool,
    /// Output pixels in a row.
    length: usize,
}

/// The cost of covering `extent` with tiles of `size`. A smaller last tile is more code, which costs a little too.
fn covering(target: &Target, extent: usize, size: usize, cost: impl Fn(usize) -> f64) -> f64 {
    let whole = (extent / size) as f64 * cost(size);
    match extent % size {
        0 => whole,
        rest if extent < size => cost(rest),
        rest => (whole + cost(rest)) * if target.small { 1.15 } else { 1.01 },
    }
}

/// Whether these schedules are the ones for the kernel.
pub fn suits(job: Job) -> bool {
    let (staged, by_lane) = (job.target.stages_rows(), job.target.multiplies_by_lane());
    match &job.kernel.anchor {
        Anchor::Contraction(it) => matches!(it.weights, Weights::Constant(_)) && (staged || by_lane),
        Anchor::Window(it) => staged || by_lane && it.kind == Kind::I32,
        _ => false,
    }
}

impl<'a> Image<'a> {
    /// The input of `it`. A band holds it in `storage`, less `offset`.
    fn of(job: Job, it: &'a Convolution, storage: DType, offset: i64) -> Self {
        let (layout, shape) = (job.edge(it.input.tensor).layout, &job.kernel.shape);
        let [_, _, columns, channels] = it.input.shape;
        let staged = job.target.stages_rows();
        let margin = match staged {
            // One row's right padding is the next one's left.
            true => it.input.pad[2].max(it.input.pad[3]),
            false => layout.halo[2] + layout.halo[3],
        };
        let flat = (it.kernel, it.stride, it.input.pad) == ([1, 1], [1, 1], [0; 4]) && layout.is_dense();
        Self {
            convolution: it,
            storage,
            offset,
            zero_point: it.input.fill - layout.offset - offset,
            pitch: (columns + margin) * channels,
            padded: staged || job.is_padded(it.input.tensor),
            flat,
            length: if flat { shape[0] * shape[1] * shape[2] } else { shape[2] },
        }
    }

    /// Elements from a window's corner to one of its taps.
    fn tap(&self, row: Index, column: Index) -> Index {
        let Convolution { dilation, input, .. } = self.convolution;
        row * (dilation[0] * self.pitch) + column * (dilation[1] * input.shape[3])
    }

    /// The pixels `first..first + count` of a row. `corner` gets each one's number and coordinates.
    fn pixels(
        &self,
        job: Job,
        row: &Index,
        (first, count): (Index, usize),
        corner: impl Fn(usize, &[Index]) -> Place,
    ) -> Vec<Pixel> {
        let shape = &job.kernel.shape;
        let pixel = |number: usize| {
            let at = match self.flat {
                true => (first.clone() + number).coordinates(&shape[..3]),
                false => [row.coordinates(&shape[..2]), vec![first.clone() + number]].concat(),
            };
            Pixel { corner: corner(number, &at), at }
        };
        (0..count).map(pixel).collect()
    }

    /// Covers the kernel's shape with tiles of `size` pixels. With a `block` of channels, each block is a
    /// task and visits all pixels.
    fn cover(&self, f: &Frame, b: &mut Builder, (size, block): (usize, Option<usize>), body: Pixels) {
        if f.target.stages_rows() {
            return self.cover_through_band(f, b, size, body);
        }
        let (shape, origin) = (&f.kernel.shape, [Index::default(), Index::default()]);
        let rows = if self.flat { 1 } else { shape[0] * shape[1] };
        let pixels = |row: &Index, tile: (Index, usize)| {
            self.pixels(f.job, row, tile, |_, at| f.under(self.convolution, at, &origin, Index::default()))
        };
        match block {
            Some(block) => b.tasks(&[shape[3].div_ceil(block)], |b, at| {
                b.tile(at[0].clone(), shape[3], block, &mut |b, channel, width| {
                    b.repeat(rows, |b, row| {
                        b.tiles(self.length, size, &mut |b, first, count| {
                            body(b, &pixels(&row, (first, count)), channel.clone(), width);
                        });
                    });
                });
            }),
            None if rows >= ENOUGH_ROWS => b.tasks(&[rows], |b, at| {
                b.tiles(self.length, size, &mut |b, first, count| {
                    body(b, &pixels(&at[0], (first, count)), Index::default(), shape[3]);
                });
            }),
            None => b.tasks(&[rows, self.length.div_ceil(size)], |b, at| {
                b.tile(at[1].clone(), self.length, size, &mut |b, first, count| {
                    body(b, &pixels(&at[0], (first, count)), Index::default(), shape[3]);
                });
            }),
        }
    }
}

impl Pixel {
    /// Runs the epilogue for `width` channels, whose sums are in order.
    fn finish(&self, f: &Frame, b: &mut Builder, (channel, width): (&Index, usize), sums: &[Var]) {
        let lanes = f.target.widest();
        let pairs =
            f.result_storage().size() <= 2 && lanes > 1 && f.target.vectors.pair_order == PairOrder::Halves;
        let step = if pairs { 2 * lanes } else { lanes };
        for first in (0..width).step_by(step) {
            let count = step.min(width - first);
            let (at, parts) = ([&self.at[..], &[channel.clone() + first]].concat(), count.div_ceil(lanes));
            f.finish(b, &at, 3, Span { lanes, count, parts }, &sums[first / lanes..][..parts]);
        }
    }
}
