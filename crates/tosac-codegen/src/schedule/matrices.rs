//! Contractions of bytes in matrix registers: 32 pixels by 32 channels at a time, which reach the kernel's own terms
//! through the scratch.

use tosac_ir::DType;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::Dot;

use super::Schedule;
use super::contraction::is_flat;
use crate::emit::products::{ask_for_share, packed};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, MatrixStep, Place, Statement};
use crate::pack::{Form, Recipe, Run};

/// The pixels, or the channels, of one register. Two by two of them hold sums, and the other four the operands.
const SIDE: usize = MatrixStep::ROWS;
const BLOCK: usize = 2 * SIDE;
/// Products of a sum in one step.
const STEP: usize = MatrixStep::ROW_BYTES;
/// With fewer products in a sum, vectors have finished before the sums have passed through the scratch.
const LEAST_DEPTH: usize = 64;
/// Pixels whose terms are computed in turn.
const PIXELS_AT_ONCE: usize = 2;

pub struct Matrices<'a> {
    it: &'a Convolution,
    /// The taps that need a loop of their own, and the consecutive elements that each covers.
    taps: [usize; 2],
    run: usize,
    /// Whether all pixels count as one row.
    flat: bool,
    /// The rows, and the pixels of each.
    pixels: [usize; 2],
    /// Each block of weights passes over one of this many parts of the pixels at a time.
    bands: usize,
}

pub fn suits(job: Job, it: &Convolution) -> bool {
    let is_offered = job.target.multiplies.matrices
        && it.dot == Some(Dot::U8)
        && matches!(it.weights, Weights::Constant(_));
    is_offered && job.target.is_roomy() && !job.variant.other_algorithm && {
        let Matrices { taps, run, pixels, .. } = Matrices::plan(job, it);
        (pixels[1] >= SIDE
            && job.kernel.shape[3] >= SIDE
            && 2 * run >= STEP
            && taps[0] * taps[1] * run >= LEAST_DEPTH)
            && (job.summary.shift_into_bytes() == 0 && job.edge(it.input.tensor).layout.block.is_none())
            && (job.is_padded(it.input.tensor) || run.is_multiple_of(STEP))
    }
}

impl<'a> Matrices<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let (shape, [rows, columns], depth) = (&job.kernel.shape, it.kernel, it.input.shape[3]);
        let (taps, run) = if it.dilation[1] == 1 { ([rows, 1], columns * depth) } else { (it.kernel, depth) };
        let flat = is_flat(job, it);
        let pixels = if flat { [1, shape[0] * shape[1] * shape[2]] } else { [shape[0] * shape[1], shape[2]] };
        let blocks = pixels[0] * pixels[1].div_ceil(BLOCK);
        // A band's results stay in the cache too, since each block of channels writes only a part of their lines.
        let bytes = job.edge(it.input.tensor).bytes() + job.edge(job.kernel.destination).bytes() / 4;
        let cached = bytes.div_ceil(job.target.caches.l2_bytes / 2);
        let is_light = shape[3] * taps[0] * taps[1] * run < bytes;
        let bands = cached.next_multiple_of(if is_light { job.threads } else { 1 }).min(blocks);
        Self { it, taps, run, flat, pixels, bands }
    }

    fn steps(&self) -> usize {
        self.taps[0] * self.taps[1] * self.run.div_ceil(STEP)
    }

    fn pixel(&self, f: &Frame, row: &Index, number: Index) -> Vec<Index> {
        let shape = &f.kernel.shape;
        if self.flat {
            number.coordinates(&shape[..3])
        } else {
            [row.coordinates(&shape[..2]), vec![number]].concat()
        }
    }

    /// The bytes from one pixel's activations to the next one's.
    fn stride(&self, f: &Frame) -> usize {
        let start = |number: usize| {
            let (pixel, tap) =
                (self.pixel(f, &Index::default(), number.into()), [Index::default(), Index::default()]);
            f.under(self.it, &pixel, &tap, Index::default()).bytes.offset()
        };
        (start(1) - start(0)) as usize
    }

    /// `turn` counts the blocks of a band.
    fn block(
        &self,
        f: &Frame,
        b: &mut Builder,
        [bias, sums]: [&Place; 2],
        (row, first, height, turn): (&Index, Index, usize, &Index),
        (channel, width): (&Index, usize),
    ) {
        let (matrix, steps) = (|b: &mut Builder, step| b.push(Statement::Matrix(step)), self.steps());
        // A register that is not full ends at the last pixel, and repeats some before its own.
        let starts: Vec<i64> =
            (0..height).step_by(SIDE).map(|at| (at as i64).min(height as i64 - SIDE as i64)).collect();
        let columns = width.div_ceil(SIDE);
        let cells = || {
            (0..starts.len())
                .flat_map(|side| (0..columns).map(move |column| (side, column, (2 * side + column) as u8)))
        };
        for (_, column, register) in cells() {
            matrix(
                b,
                MatrixStep::Load { register, place: bias.plus(channel.clone() + column * SIDE), stride: 0 },
            );
        }
        let weights = f.weights[0].plus(channel.clone() * (steps * STEP));
        let turns = (self.pixels[0] * self.pixels[1].div_ceil(BLOCK) / self.bands).max(1);
        let extents = [self.taps[0], self.taps[1], self.run.div_ceil(STEP)];
        b.points(&extents, &[], &mut |b, at| {
            let step = Index::linear(at, &extents);
            for (side, column, register) in cells() {
                if column == 0 {
                    let pixel = self.pixel(f, row, first.clone() + starts[side]);
                    let place = f.under(self.it, &pixel, at, at[2].clone() * STEP);
                    matrix(b, MatrixStep::Load { register: 4 + side as u8, place, stride: self.stride(f) });
                }
                if side == 0 {
                    let place = weights.plus((step.clone() + column * steps) * (SIDE * STEP));
                    matrix(b, MatrixStep::Load { register: 6 + column as u8, place, stride: STEP });
                }
                matrix(b, MatrixStep::Multiply([register, 4 + side as u8, 6 + column as u8]));
            }
        });
        for (side, column, register) in cells() {
            let place = sums.plus(Index::from(starts[side] + SIDE as i64) * BLOCK + column * SIDE);
            matrix(b, MatrixStep::Store { register, place, stride: 4 * BLOCK });
        }
        b.tiles(height, PIXELS_AT_ONCE, &mut |b, number, count| {
            if f.packs_alike() {
                let share =
                    turn.div_rem(turns).1 * (BLOCK / PIXELS_AT_ONCE) + number.div_rem(PIXELS_AT_ONCE).0;
                let bytes = steps * STEP * BLOCK;
                ask_for_share(b, &weights.plus(bytes), bytes, (share, 1), turns * BLOCK / PIXELS_AT_ONCE);
            }
            let finish = |at: usize| {
                let (number, column) = (number.clone() + at / columns, at % columns);
                b.block(|b| {
                    let results = packed(b, &sums.plus((number.clone() + SIDE) * BLOCK), column, SIDE, None);
                    let at =
                        [self.pixel(f, row, first.clone() + number), vec![channel.clone() + column * SIDE]]
                            .concat();
                    f.finish(b, &at, 3, Span::single(SIDE, SIDE.min(width - column * SIDE)), &[results]);
                })
            };
            let chains = (0..count * columns).map(finish).collect();
            b.interleave(chains);
        });
    }
}

impl Schedule for Matrices<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        vec![Recipe {
            panels: Recipe::panels_in_order(job.kernel.shape[3], SIDE, SIDE),
            slots: Run::padded(self.taps[0] * self.taps[1], self.run, STEP),
            group: Dot::U8.group(),
            storage: DType::I8,
            form: Form::Shifted(0),
        }]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (it, channels, [rows, length]) = (self.it, f.kernel.shape[3], self.pixels);
        let zero_point = it.input.fill - f.edge(it.input.tensor).layout.offset;
        let bias =
            (0..channels.next_multiple_of(SIDE)).map(|at| f.summary.bias(it, at % channels, zero_point));
        let (bias, sums) =
            (f.table(b, DType::I32, bias), f.scratch(b, DType::I32, 4 * (SIDE + BLOCK) * BLOCK));
        let shapes = f.table(b, DType::U8, MatrixStep::shapes().map(i64::from));
        b.push(Statement::Matrix(MatrixStep::Begin(shapes)));
        b.tasks(&[self.bands, channels.div_ceil(BLOCK)], |b, at| {
            b.tile(at[1].clone(), channels, BLOCK, &mut |b, channel, width| {
                let blocks = [rows, length.div_ceil(BLOCK)];
                b.band(&at[0], self.bands, blocks[0] * blocks[1], 1, |b, turn| {
                    let at = turn.coordinates(&blocks);
                    b.tile(at[1].clone(), length, BLOCK, &mut |b, first, height| {
                        self.block(f, b, [&bias, &sums], (&at[0], first, height, &turn), (&channel, width));
                    });
                });
            });
        });
        b.push(Statement::Matrix(MatrixStep::End));
    }
}
