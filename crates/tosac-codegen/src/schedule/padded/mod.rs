//! Convolutions that never meet a border, because their input has its padding around it: as a halo, or in a
//! band of rows that the kernel copies as it goes.
//!
//! They serve the targets whose multiplies are not a repeated word times a vector, and small code anywhere.

mod band;
mod contraction;
mod product;
mod window;

use tosac_ir::DType;
use tosac_opt::expr::Kind;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Convolution, Weights};

use super::Context;
use crate::loops::Place;

/// With this many rows, each is a task. Finding a tile from its number would cost as much as a thin tile.
const ENOUGH_ROWS: usize = 16;

/// An output pixel, and the first element under its window.
struct Pixel {
    at: Vec<Index>,
    corner: Place,
}

/// Computes some pixels, from a first channel, for a count of channels.
type Pixels<'a, C> = &'a mut dyn FnMut(&mut C, &[Pixel], Index, usize);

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

impl Image<'_> {
    /// Elements from a window's corner to one of its taps.
    fn tap(&self, row: Index, column: Index) -> Index {
        let Convolution { dilation, input, .. } = self.convolution;
        row * (dilation[0] * self.pitch) + column * (dilation[1] * input.shape[3])
    }
}

/// The cost of covering `extent` with tiles of `size`. A smaller last tile is more code, at the `penalty`.
fn covering(extent: usize, size: usize, penalty: f64, cost: impl Fn(usize) -> f64) -> f64 {
    let whole = (extent / size) as f64 * cost(size);
    match extent % size {
        0 => whole,
        rest if extent < size => cost(rest),
        rest => (whole + cost(rest)) * penalty,
    }
}

impl Context<'_> {
    /// Whether these schedules are the ones for the kernel.
    pub(super) fn suits_padded(&self) -> bool {
        let (staged, by_lane) = (self.target.stages_rows(), self.target.multiplies_by_lane());
        match &self.kernel.anchor {
            Anchor::Contraction(it) => matches!(it.weights, Weights::Constant(_)) && (staged || by_lane),
            Anchor::Window(it) => staged || by_lane && it.kind == Kind::I32,
            _ => false,
        }
    }

    /// How much worse a tiling is for leaving a remainder.
    fn remainder_penalty(&self) -> f64 {
        if self.target.small { 1.15 } else { 1.01 }
    }

    /// The input of `it`. A band holds it in `storage`, less `offset`.
    fn image<'c>(&self, it: &'c Convolution, storage: DType, offset: i64) -> Image<'c> {
        let (layout, shape) = (self.graph.edge(it.input.tensor).layout, &self.kernel.shape);
        let [_, _, columns, channels] = it.input.shape;
        let staged = self.target.stages_rows();
        let margin = match staged {
            // One row's right padding is the next one's left.
            true => it.input.pad[2].max(it.input.pad[3]),
            false => layout.halo[2] + layout.halo[3],
        };
        let flat = (it.kernel, it.stride, it.input.pad) == ([1, 1], [1, 1], [0; 4]) && layout.is_dense();
        Image {
            convolution: it,
            storage,
            offset,
            zero_point: it.input.fill - layout.offset - offset,
            pitch: (columns + margin) * channels,
            padded: staged || self.is_padded(it.input.tensor),
            flat,
            length: if flat { shape[0] * shape[1] * shape[2] } else { shape[2] },
        }
    }

    /// The pixels `first..first + count` of a row. `corner` gets each one's number and coordinates.
    fn pixels(
        &self,
        image: &Image,
        row: &Index,
        (first, count): (Index, usize),
        corner: impl Fn(usize, &[Index]) -> Place,
    ) -> Vec<Pixel> {
        let shape = &self.kernel.shape;
        let pixel = |number: usize| {
            let at = match image.flat {
                true => (first.clone() + number).coordinates(&shape[..3]),
                false => [row.coordinates(&shape[..2]), vec![first.clone() + number]].concat(),
            };
            Pixel { corner: corner(number, &at), at }
        };
        (0..count).map(pixel).collect()
    }

    /// Covers the kernel's shape with tiles of `size` pixels. With a `block` of channels, each block is a
    /// task and visits all pixels.
    fn cover(&mut self, image: &Image, size: usize, block: Option<usize>, body: Pixels<Self>) {
        if self.target.stages_rows() {
            return self.cover_through_band(image, size, body);
        }
        let (it, shape) = (image.convolution, &self.kernel.shape);
        let rows = if image.flat { 1 } else { shape[0] * shape[1] };
        let pixels = |cx: &Self, row: &Index, tile: (Index, usize)| {
            cx.pixels(image, row, tile, |_, at| {
                let axis = |axis: usize| at[1 + axis].clone() * it.stride[axis] - it.input.pad[2 * axis];
                cx.pixel(&it.input, &[at[0].clone(), axis(0), axis(1), Index::default()])
            })
        };
        match block {
            Some(block) => self.tasks(&[shape[3].div_ceil(block)], |cx, at| {
                cx.tile(at[0].clone(), shape[3], block, &mut |cx, channel, width| {
                    cx.repeat(rows, |cx, row| {
                        cx.tiles(image.length, size, &mut |cx, first, count| {
                            body(cx, &pixels(cx, &row, (first, count)), channel.clone(), width);
                        });
                    });
                });
            }),
            None if rows >= ENOUGH_ROWS => self.tasks(&[rows], |cx, at| {
                cx.tiles(image.length, size, &mut |cx, first, count| {
                    body(cx, &pixels(cx, &at[0], (first, count)), Index::default(), shape[3]);
                });
            }),
            None => self.tasks(&[rows, image.length.div_ceil(size)], |cx, at| {
                cx.tile(at[1].clone(), image.length, size, &mut |cx, first, count| {
                    body(cx, &pixels(cx, &at[0], (first, count)), Index::default(), shape[3]);
                });
            }),
        }
    }
}
