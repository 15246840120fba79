//! Schedules for blocked tensors in which one vector of bytes is four pixels of a row.

use std::collections::BTreeMap;

use tosac_ir::DType;
use tosac_opt::expr::Range;
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_opt::layout::VECTOR_PIXELS;

use super::Schedule;
use crate::emit::products::{multiply_add, packed};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Var};
use crate::pack::{Form, Recipe, Run};

/// A span and the point where it starts.
pub type Cell = (Vec<Index>, Span);

/// Four weights of each channel, one for each pixel of a vector: the kernel's columns that they come from.
type Pattern = [Option<usize>; VECTOR_PIXELS];

/// Covers the shape in tiles of `pixels` by one block of channels. A task is one row of blocks.
pub fn block_tiles(job: Job, b: &mut Builder, pixels: usize, body: &mut dyn FnMut(&mut Builder, &[Cell])) {
    let (shape, lanes) = (&job.kernel.shape, job.target.widest());
    let rows = job.target.layouts.block.map_or(1, |block| block[0]);
    b.tasks(&[shape[0], shape[1].div_ceil(rows)], |b, task| {
        let top = task[1].clone() * rows;
        let height = (Index::from(shape[1]) - top.clone()).clamped(0, rows as i64);
        b.tiles(shape[3], lanes, &mut |b, channel, count| {
            b.between(Index::default(), height.clone(), rows.min(shape[1]), |b, row| {
                b.tiles(shape[2], pixels, &mut |b, column, width| {
                    let at = |pixel: usize| {
                        vec![
                            task[0].clone(),
                            top.clone() + row.clone(),
                            column.clone() + pixel,
                            channel.clone(),
                        ]
                    };
                    body(
                        b,
                        &(0..width)
                            .map(|pixel| (at(pixel), Span::single(lanes, count)))
                            .collect::<Vec<Cell>>(),
                    );
                });
            });
        });
    });
}

/// A depthwise convolution on dot products of four bytes. Each input vector is turned so that a lane holds
/// four neighbouring pixels of one channel, and meets weights that sit at the pixels which an output wants.
pub struct Window<'a> {
    it: &'a Convolution,
    /// The columns of the input's halo on the left.
    margin: usize,
    /// Sorted.
    patterns: Vec<Pattern>,
    /// A weight that its zero point takes out of a byte's range is the sum of several bytes.
    pieces: usize,
}

pub fn suits(job: Job, it: &Convolution) -> bool {
    it.dot.is_some()
        && job.edge(it.input.tensor).layout.block.is_some_and(|block| block[2] == job.target.widest())
}

impl<'a> Window<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let pieces =
            (1..).find(|count| job.summary.range.within(Range(-128 * count, 127 * count))).unwrap_or(1);
        let mut plan = Self {
            it,
            margin: job.edge(it.input.tensor).layout.halo[2],
            patterns: Vec::new(),
            pieces: pieces as usize,
        };
        plan.patterns = (0..VECTOR_PIXELS).flat_map(|pixel| plan.patterns_of(pixel).into_values()).collect();
        plan.patterns.sort_unstable();
        plan.patterns.dedup();
        plan
    }

    /// The vectors that a pixel of a tile reads, counted from the one at the tile's first column of the halo.
    fn patterns_of(&self, pixel: usize) -> BTreeMap<usize, Pattern> {
        let (it, mut patterns) = (self.it, BTreeMap::<usize, Pattern>::new());
        for x in 0..it.kernel[1] {
            let column = pixel * it.stride[1] + x * it.dilation[1] + self.margin - it.input.pad[2];
            patterns.entry(column / VECTOR_PIXELS).or_default()[column % VECTOR_PIXELS] = Some(x);
        }
        patterns
    }
}

impl Schedule for Window<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let ([rows, columns], lanes, mut slots) = (self.it.kernel, job.target.widest(), Vec::new());
        for (y, pattern) in (0..rows).flat_map(|y| self.patterns.iter().map(move |pattern| (y, pattern))) {
            slots.extend(
                (0..self.pieces).flat_map(|piece| pattern.map(|x| Some((piece * rows + y) * columns + x?))),
            );
        }
        let panels = Recipe::panels_in_order(job.kernel.shape[3], lanes, lanes);
        vec![Recipe {
            panels,
            slots: Run::all(slots),
            group: VECTOR_PIXELS,
            storage: DType::I8,
            form: Form::Bytes(self.pieces),
        }]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (it, channels, lanes) = (self.it, f.kernel.shape[3], f.target.widest());
        let (zero_point, row_vectors) =
            (it.input.fill - f.edge(it.input.tensor).layout.offset, self.patterns.len() * self.pieces);
        let bias =
            (0..channels.next_multiple_of(lanes)).map(|at| f.summary.bias(it, at % channels, zero_point));
        let bias = f.table(b, DType::I32, bias);
        block_tiles(f.job, b, 2 * VECTOR_PIXELS, &mut |b, cells| {
            let first = &cells[0].0;
            let initial = packed(b, &bias.plus(first[3].clone()), 0, lanes, None);
            let sums: Vec<Var> = cells.iter().map(|_| b.accumulator(initial)).collect();
            let weights = f.weights[0].plus(first[3].clone() * (it.kernel[0] * row_vectors * VECTOR_PIXELS));
            for y in 0..it.kernel[0] {
                let row = it.source(0, first[1].clone(), y.into());
                for (pixel, &sum) in sums.iter().enumerate() {
                    for (vector, pattern) in self.patterns_of(pixel) {
                        let column = first[2].clone() * it.stride[1] + vector * VECTOR_PIXELS - self.margin;
                        let place =
                            f.pixel(&it.input, &[first[0].clone(), row.clone(), column, first[3].clone()]);
                        let pixels = b.load(place, Format::Columns, lanes, lanes);
                        let start = y * row_vectors
                            + self.patterns.partition_point(|known| *known < pattern) * self.pieces;
                        for number in start..start + self.pieces {
                            let weight = packed(b, &weights, number, lanes, it.dot);
                            multiply_add(b, it.dot, sum, pixels, weight);
                        }
                    }
                }
            }
            cells.iter().zip(sums).for_each(|((at, span), sum)| f.finish(b, at, 3, *span, &[sum]));
        });
    }
}
