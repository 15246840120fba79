//! 3x3 convolutions by Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.
//!
//! A task transforms a few 4x4 patches of input into its scratch, multiplies each of their 16 positions by that
//! position's weights, and transforms the sums back into 2x2 patches of output. Integers stay exact: the weights
//! are transformed at four times their size, and the ranges prove that nothing overflows. Float results that are
//! huge or no numbers may come from the transforms alone, so those are computed again with plain products.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::{Dot, Products};

use super::Schedule;
use super::panels::Panels;
use super::tile::{MANY_PIXELS, MicroTile, Problem};
use crate::emit::Frame;
use crate::emit::products::{accumulator_storage, multiply_add, packed};
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Place, Statement, Type, Var};
use crate::pack::{Form, Recipe, Run};

const POSITIONS: usize = 16;
/// With fewer channels or patches, the transforms or the larger weights cost more than the products save.
const LEAST_CHANNELS: usize = 16;
const LEAST_PATCHES: usize = 16;
/// Transformed weights beyond this come from memory, and need twice the patches.
const NEAR_BYTES: usize = 2 << 20;
/// Output channels that repay transforming the input once more.
const LEAST_PART: usize = 64;
/// A huge input at the edge or in the middle of a patch shows at one of these positions. It may cancel in all four
/// results, and take their digits with it.
const TELLING_POSITIONS: [usize; 5] = [1, 4, 5, 7, 13];
/// A patch whose results and sums at those positions have a larger sum of squares is computed again.
const TRUSTED_SQUARES: f32 = (1u64 << 40) as f32;

pub struct Winograd<'a> {
    it: &'a Convolution,
    tile: MicroTile,
    panels: Panels,
    /// Images, and rows and columns of patches.
    grid: [usize; 3],
    /// The type of transformed inputs and weights, and how many of them share a lane.
    storage: DType,
    group: usize,
    /// The channels of a position in the scratch.
    depth: usize,
    /// Patches in a task.
    batch: usize,
    /// Tasks that share a batch, each with some of the channels.
    parts: usize,
}

/// A task's memory.
struct Buffers {
    bias: Place,
    /// By patch, position and channel.
    inputs: Place,
    /// By patch, position and the lanes of one block.
    sums: Place,
}

/// A first channel, and how many there are from it on.
type Block<'a> = (&'a Index, usize);

/// Floats round otherwise than with plain products, so their choice follows from the layer alone: not from the
/// batch, the caches or the vectors.
pub fn suits(job: Job, it: &Convolution) -> bool {
    let (target, edge, shape) = (job.target, job.edge(it.input.tensor), &job.kernel.shape);
    let quarter = Range(i64::from(i32::MIN) / 4, i64::from(i32::MAX) / 4);
    let exact = it.dot == Some(Dot::I16)
        && target.multiplies.products == Products::Repeated
        && edge.ty.dtype.size() == 1
        && !it.ranges.is_empty()
        && it.ranges.iter().all(|range| range.within(quarter));
    let channels = [it.input.shape[3], shape[3]];
    let patches = shape[1].div_ceil(2) * shape[2].div_ceil(2) * if exact { shape[0] } else { 1 };
    let weight_bytes = POSITIONS * channels[0] * channels[1] * edge.layout.storage.size();
    let pays = channels.iter().all(|&channels| channels >= LEAST_CHANNELS)
        && patches >= LEAST_PATCHES * if weight_bytes > NEAR_BYTES { 2 } else { 1 };
    (exact || it.kind == Kind::F32 && !it.local_bound)
        && (it.kernel, it.stride, it.dilation) == ([3, 3], [1, 1], [1, 1])
        && matches!(it.weights, Weights::Constant(_))
        && (!target.stages_rows() && target.widest() > 1 && edge.layout.block.is_none())
        && shape[1..3].iter().all(|&extent| extent >= 4)
        && pays != (exact && job.variant.other_algorithm)
        && job.is_padded(it.input.tensor)
}

impl<'a> Winograd<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let (shape, l2_bytes) = (&job.kernel.shape, job.target.caches.l2_bytes);
        let (inputs, channels, grid) =
            (it.input.shape[3], shape[3], [shape[0], shape[1].div_ceil(2), shape[2].div_ceil(2)]);
        let (group, storage) = if it.dot.is_some() { (2, DType::I16) } else { (1, DType::F32) };
        let (patches, panels) = (grid.iter().product::<usize>(), Panels::of(job, inputs));
        let problem = Problem {
            target: job.target,
            convolution: it,
            pixels: patches,
            channels,
            steps: inputs.div_ceil(group),
            extra: 0,
            panels,
            crossed: false,
            widened: false,
            rank: job.variant.tile,
        };
        let width = Problem { pixels: MANY_PIXELS, rank: 0, ..problem }.best_tile().channels();
        let panels = Panels { width: Some(width), ..panels };
        let (tile, depth) = (
            Problem { panels, ..problem }.best_whole_tile(),
            inputs.next_multiple_of(job.target.widest() * group),
        );
        let mut plan = Self { it, tile, panels, grid, storage, group, depth, batch: 0, parts: 1 };
        // Large weights come from far away, so each task makes more use of them.
        let far = POSITIONS * inputs * channels * storage.size() > l2_bytes / 2;
        let most = if far { l2_bytes / 2 / (plan.patch_pitch() * storage.size()) } else { 0 };
        let tiles = patches.div_ceil(tile.pixels);
        plan.batch = tiles.div_ceil(tiles.div_ceil((most / tile.pixels).clamp(1, 4))) * tile.pixels;
        // Too few batches to share evenly are also cut by channels, and each part transforms the input again.
        let even = patches.div_ceil(plan.batch) >= 4 * job.threads
            || patches.is_multiple_of(plan.batch * job.threads);
        plan.parts = if even || channels < LEAST_PART * job.threads { 1 } else { job.threads };
        plan
    }

    /// The odd line between patches keeps them out of each other's cache sets.
    fn patch_pitch(&self) -> usize {
        POSITIONS * self.depth + 64 / self.storage.size()
    }

    /// A transformed input, as the words that lanes hold.
    fn input(&self, buffers: &Buffers, patch: Index, position: Index, channel: Index) -> Place {
        let place = buffers.inputs.plus(patch * self.patch_pitch() + position * self.depth + channel);
        Place { storage: accumulator_storage(self.it.kind), ..place }
    }

    fn sum(&self, buffers: &Buffers, patch: Index, position: Index, vector: usize) -> Place {
        buffers.sums.plus(((patch * POSITIONS + position) * self.tile.vectors + vector) * self.tile.lanes)
    }

    /// The input under a row and a column of the patch `at`. Past an odd edge, the last of them feeds only an output
    /// that is not stored, and the one before stands in for it.
    fn pixel(&self, f: &Frame, at: &[Index], tap: [Index; 2], channel: Index) -> Place {
        let [row, column] = [0, 1].map(|axis| {
            let (position, extent) =
                (at[1 + axis].clone() * 2usize + tap[axis].clone(), f.kernel.shape[1 + axis]);
            position.clamped(0, extent as i64 + 1) - self.it.input.pad[2 * axis]
        });
        f.pixel(&self.it.input, &[at[0].clone(), row, column, channel])
    }

    fn transform_input(&self, f: &Frame, b: &mut Builder, buffers: &Buffers, patch: Index, at: &[Index]) {
        let (lanes, format) =
            (f.target.widest(), if self.it.dot.is_some() { Format::Word } else { Format::Element });
        b.repeat(self.depth / (lanes * self.group), |b, vector| {
            let channel = vector * (lanes * self.group);
            let rows = [0usize, 1, 2, 3].map(|y| {
                let place = |x: usize| self.pixel(f, at, [y.into(), x.into()], channel.clone());
                let loaded = [0, 1, 2, 3].map(|x| b.load(place(x), format, lanes, lanes));
                spread_inputs(b, loaded)
            });
            for x in 0..4 {
                for (y, value) in spread_inputs(b, rows.map(|row| row[x])).into_iter().enumerate() {
                    let place = self.input(buffers, patch.clone(), (4 * y + x).into(), channel.clone());
                    b.push(Statement::Store { place, values: vec![value], count: lanes, clamp: None });
                }
            }
        });
    }

    fn multiply(
        &self,
        f: &Frame,
        b: &mut Builder,
        buffers: &Buffers,
        (first, position): (Index, Index),
        block: Block,
    ) {
        let (it, MicroTile { pixels, lanes, .. }, vectors) =
            (self.it, self.tile, self.panels.vectors(block.1));
        let zero = b.literal(Type { kind: it.kind, lanes }, 0);
        let sums: Vec<Var> = (0..pixels * vectors).map(|_| b.accumulator(zero)).collect();
        let (order, steps) = (MicroTile::order(pixels, vectors), it.input.shape[3].div_ceil(self.group));
        b.tiles(steps, 4, &mut |b, start, count| {
            for step in (0..count).map(|number| start.clone() + number) {
                b.forget();
                let (mut inputs, mut weights) = (vec![None; pixels], vec![None; vectors]);
                for &(pixel, vector) in &order {
                    let input = *inputs[pixel].get_or_insert_with(|| {
                        let place = self.input(
                            buffers,
                            first.clone() + pixel,
                            position.clone(),
                            step.clone() * self.group,
                        );
                        b.load(place, Format::Element, 1, 1)
                    });
                    let weight = *weights[vector].get_or_insert_with(|| {
                        let at = self.panels.position(
                            block,
                            vector,
                            position.clone() * steps + step.clone(),
                            POSITIONS * steps,
                        );
                        packed(b, &f.weights[0].plus(at * self.group), 0, lanes, it.dot)
                    });
                    multiply_add(b, it.dot, sums[pixel * vectors + vector], input, weight);
                }
            }
        });
        for (pixel, vector) in order {
            let place = self.sum(buffers, first.clone() + pixel, position.clone(), vector);
            b.push(Statement::Store {
                place,
                values: vec![sums[pixel * vectors + vector]],
                count: lanes,
                clamp: None,
            });
        }
    }

    /// The results of one vector of channels, by row and column of the patch.
    fn results(
        &self,
        b: &mut Builder,
        buffers: &Buffers,
        patch: &Index,
        bias: &Place,
        vector: usize,
    ) -> [Var; 4] {
        let lanes = self.tile.lanes;
        let rows = [0, 1, 2, 3].map(|y: usize| {
            let place = |x: usize| self.sum(buffers, patch.clone(), (4 * y + x).into(), vector);
            let mut row = [0, 1, 2, 3].map(|x| b.load(place(x), Format::Element, lanes, lanes));
            if y == 1 {
                // This position adds once to each of the four results.
                let bias = packed(b, bias, vector, lanes, None);
                row[1] = b.apply(Op::Add, &[row[1], bias]);
            }
            gather_sums(b, row)
        });
        let [left, right] = [0, 1].map(|x| gather_sums(b, rows.map(|row| row[x])));
        let results = [left[0], right[0], left[1], right[1]];
        results.map(|sum| if self.it.dot.is_some() { b.with(Op::Shr, sum, 2) } else { sum })
    }

    /// `results`, with plain products in the lanes that cannot be trusted. Each lane decides for itself, so no bit
    /// depends on the length of a vector.
    fn checked(
        &self,
        f: &Frame,
        b: &mut Builder,
        (at, bias): (&[Index], &Place),
        (block, vector): (Block, usize),
        (results, telling): ([Var; 4], [Var; 5]),
    ) -> [Var; 4] {
        let (ty, inputs) = (b.ty(results[0]), self.it.input.shape[3]);
        let square = b.apply(Op::Mul, &[results[0]; 2]);
        let squares = results[1..]
            .iter()
            .chain(&telling)
            .fold(square, |sum, &it| b.value(ty, Expr::MulAdd([sum, it, it])));
        let trusted = b.with(Op::Less, squares, TRUSTED_SQUARES.to_bits().into());
        let (mask, held) = (b.with(Op::Xor, trusted, -1), results.map(|it| b.accumulator(it)));
        let body = b.block(|b| {
            let bias = packed(b, bias, vector, ty.lanes, None);
            let sums = [(); 4].map(|()| b.accumulator(bias));
            b.points(&[3, 3, inputs], &[], &mut |b, tap| {
                let position =
                    self.panels.position(block, vector, Index::linear(tap, &[3, 3, inputs]), 9 * inputs);
                let weight = packed(b, &f.weights[1].plus(position), 0, ty.lanes, None);
                for (corner, &sum) in sums.iter().enumerate() {
                    let place = self.pixel(
                        f,
                        at,
                        [tap[0].clone() + corner / 2, tap[1].clone() + corner % 2],
                        tap[2].clone(),
                    );
                    let input = b.load(place, Format::Element, 1, 1);
                    multiply_add(b, None, sum, input, weight);
                }
            });
            for (held, sum) in held.into_iter().zip(sums) {
                b.push(Statement::Set(held, Expr::Apply(Op::Select, vec![mask, sum, held])));
            }
        });
        b.push(Statement::IfAny { mask, body });
        held
    }

    fn transform_output(
        &self,
        f: &Frame,
        b: &mut Builder,
        buffers: &Buffers,
        (patch, at): (Index, &[Index]),
        block: Block,
    ) {
        let (shape, bias) = (&f.kernel.shape, buffers.bias.plus(block.0.clone()));
        for (start, span) in self.panels.spans(block.1) {
            b.forget();
            let part = |part: usize| {
                let vector = start / span.lanes + part;
                let results = self.results(b, buffers, &patch, &bias, vector);
                if self.it.dot.is_some() {
                    results
                } else {
                    let place = |position: usize| self.sum(buffers, patch.clone(), position.into(), vector);
                    let telling = TELLING_POSITIONS
                        .map(|it| b.load(place(it), Format::Element, self.tile.lanes, self.tile.lanes));
                    self.checked(f, b, (at, &bias), (block, vector), (results, telling))
                }
            };
            let parts: Vec<[Var; 4]> = (0..span.parts).map(part).collect();
            for corner in 0..4 {
                let [row, column] =
                    [(1, corner / 2), (2, corner % 2)].map(|(axis, step)| at[axis].clone() * 2usize + step);
                let point = [at[0].clone(), row, column, block.0.clone() + start];
                let results: Vec<Var> = parts.iter().map(|results| results[corner]).collect();
                b.below(&point[1], shape[1], |b| {
                    b.below(&point[2], shape[2], |b| f.finish(b, &point, 3, span, &results))
                });
            }
        }
    }
}

impl Schedule for Winograd<'_> {
    fn multiplications(&self, job: Job) -> u64 {
        let each = POSITIONS * self.it.input.shape[3] * job.kernel.shape[3];
        self.grid.iter().product::<usize>() as u64 * each as u64
    }

    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let (panels, inputs) =
            (self.panels.channels(job.target, job.kernel.shape[3]), self.it.input.shape[3]);
        let slots = Run::padded(POSITIONS, inputs, self.group);
        let transformed =
            Recipe { panels, slots, group: self.group, storage: self.storage, form: Form::Winograd };
        let plain =
            Recipe { slots: Run::padded(9, inputs, 1), form: Form::Shifted(0), ..transformed.clone() };
        [transformed].into_iter().chain(self.it.dot.is_none().then_some(plain)).collect()
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self { it, tile, batch, parts, .. } = *self;
        let (patches, channels, sums) =
            (self.grid.iter().product::<usize>(), f.kernel.shape[3], accumulator_storage(it.kind));
        let bias = |channel: usize| it.bias[channel] * if it.dot.is_some() { 4 } else { 1 };
        let buffers = Buffers {
            bias: f.table(
                b,
                sums,
                self.panels.channels(f.target, channels).concat().into_iter().map(|it| it.map_or(0, bias)),
            ),
            inputs: f.scratch(b, self.storage, batch * self.patch_pitch() * self.storage.size()),
            sums: f.scratch(b, sums, batch * POSITIONS * tile.channels() * 4),
        };
        b.tasks(&[parts, patches.div_ceil(batch)], |b, task| {
            let first = task[1].clone() * batch;
            let count = (Index::from(patches) - first.clone()).clamped(0, batch as i64);
            let each_patch = |b: &mut Builder, body: &dyn Fn(&mut Builder, Index, &[Index])| {
                b.between(Index::default(), count.clone(), batch, |b, patch| {
                    body(b, patch.clone(), &(first.clone() + patch).coordinates(&self.grid));
                });
            };
            each_patch(b, &|b, patch, at| self.transform_input(f, b, &buffers, patch, at));
            let mut block = |b: &mut Builder, channel: Index, width: usize| {
                // A last tile may run past the last patch. It reads and writes only scratch.
                let tiles = (count.clone() + (tile.pixels - 1)).div_rem(tile.pixels).0;
                b.repeat(POSITIONS, |b, position| {
                    b.between(Index::default(), tiles, batch / tile.pixels, |b, number| {
                        self.multiply(f, b, &buffers, (number * tile.pixels, position), (&channel, width));
                    });
                });
                each_patch(b, &|b, patch, at| {
                    self.transform_output(f, b, &buffers, (patch, at), (&channel, width))
                });
            };
            if parts == 1 {
                return b.tiles(channels, tile.channels(), &mut block);
            }
            b.band(&task[0], parts, channels, tile.channels(), |b, number| {
                b.tile(number, channels, tile.channels(), &mut block)
            });
        });
    }
}

/// The transform of four inputs, which are packed in pairs if they are integers.
fn spread_inputs(b: &mut Builder, [first, second, third, fourth]: [Var; 4]) -> [Var; 4] {
    let terms = [
        (Op::Sub, first, third),
        (Op::Add, second, third),
        (Op::Sub, third, second),
        (Op::Sub, second, fourth),
    ];
    terms.map(|(op, x, y)| match b.ty(x) {
        ty if ty.kind == Kind::F32 => b.apply(op, &[x, y]),
        ty => b.value(ty, Expr::Packed(op, DType::U16, [x, y])),
    })
}

fn gather_sums(b: &mut Builder, [first, second, third, fourth]: [Var; 4]) -> [Var; 2] {
    let (sum, difference) = (b.apply(Op::Add, &[second, third]), b.apply(Op::Sub, &[second, third]));
    [b.apply(Op::Add, &[first, sum]), b.apply(Op::Sub, &[difference, fourth])]
}
