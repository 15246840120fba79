//! 3x3 convolutions by Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.
//!
//! A task transforms a few 4x4 patches of input into its scratch, multiplies each of their 16 positions by that
//! position's weights, and transforms the sums back into 2x2 patches of output. Integers stay exact: the weights
//! are transformed at four times their size, and the ranges prove that nothing overflows.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::{Dot, Products};

use super::Context;
use super::contraction::spans;
use super::memory::Span;
use super::tile::{MicroTile, Problem};
use super::weights::{Centred, accumulator_storage};
use crate::loops::{Expr, Format, Place, Statement, Var};

const POSITIONS: usize = 16;
/// With fewer channels or patches, the transforms or the larger weights cost more than the products save.
const LEAST_CHANNELS: usize = 16;
const LEAST_PATCHES: usize = 16;
/// Output channels that repay transforming the input once more.
const LEAST_PART: usize = 64;

struct Nest<'a> {
    convolution: &'a Convolution,
    tile: MicroTile,
    pairs: bool,
    /// Images, and rows and columns of patches.
    grid: [usize; 3],
    /// Rounds of the inner loop.
    steps: usize,
    /// Block after block, position after position, each round's vectors in turn.
    weights: Place,
    bias: Place,
    /// In the scratch, by patch, position and channel. A position has `depth` channels.
    inputs: Place,
    depth: usize,
    /// In the scratch, by patch, position and the lanes of one block.
    sums: Place,
}

/// Twice the transform of three weights.
fn spread_weights([a, b, c]: [f64; 3]) -> [f64; 4] {
    [2.0 * a, a + b + c, a - b + c, 2.0 * c]
}

/// Four times the transform of a 3x3 filter.
fn transform_filter(filter: [[f64; 3]; 3]) -> [f64; POSITIONS] {
    let rows = filter.map(spread_weights);
    std::array::from_fn(|at| spread_weights(rows.map(|row| row[at % 4]))[at / 4])
}

impl Context<'_> {
    fn patch_grid(&self) -> [usize; 3] {
        let shape = &self.kernel.shape;
        [shape[0], shape[1].div_ceil(2), shape[2].div_ceil(2)]
    }

    pub(super) fn suits_winograd(&self, it: &Convolution) -> bool {
        let (target, edge) = (self.target, self.graph.edge(it.input.tensor));
        let (channels, patches) =
            ([it.input.shape[3], self.kernel.shape[3]], self.patch_grid().iter().product::<usize>());
        let quarter = Range(i64::from(i32::MIN) / 4, i64::from(i32::MAX) / 4);
        let exact = it.dot == Some(Dot::I16)
            && edge.ty.dtype.size() == 1
            && !it.ranges.is_empty()
            && it.ranges.iter().all(|range| range.within(quarter));
        let weight_bytes = POSITIONS * channels[0] * channels[1] * edge.layout.storage.size();
        let pays = channels.iter().all(|&channels| channels >= LEAST_CHANNELS)
            && patches >= LEAST_PATCHES * if weight_bytes > 4 * target.caches.l2_bytes { 2 } else { 1 };
        (exact || it.kind == Kind::F32 && !it.local_bound)
            && (it.kernel, it.stride, it.dilation) == ([3, 3], [1, 1], [1, 1])
            && matches!(it.weights, Weights::Constant(_))
            && (target.multiplies.products == Products::Repeated
                && target.widest() > 1
                && edge.layout.block.is_none())
            && self.kernel.shape[1..3].iter().all(|&extent| extent >= 4)
            && pays != (exact && self.variant.other_algorithm)
            && self.is_padded(it.input.tensor)
    }

    pub(super) fn winograd(&mut self, it: &Convolution) {
        let (nest, batch) = self.plan_winograd(it);
        let (patches, channels) = (nest.grid.iter().product::<usize>(), self.kernel.shape[3]);
        // Too few batches to share evenly are also cut by channels, and each part transforms the input again.
        let (batches, block) = (patches.div_ceil(batch), nest.tile.vectors * nest.tile.lanes);
        let even = batches >= 4 * self.threads || patches.is_multiple_of(batch * self.threads);
        let parts = if even || channels < LEAST_PART * self.threads { 1 } else { self.threads };
        self.tasks(&[parts, batches], |cx, task| {
            let first = task[1].clone() * batch;
            let count = (Index::from(patches) - first.clone()).clamped(0, batch as i64);
            let each_patch = |cx: &mut Self, body: &mut dyn FnMut(&mut Self, Index, &[Index])| {
                cx.between(Index::default(), count.clone(), batch, |cx, patch| {
                    body(cx, patch.clone(), &(first.clone() + patch).coordinates(&nest.grid));
                });
            };
            each_patch(cx, &mut |cx, patch, at| cx.transform_input(&nest, patch, at));
            let mut multiply = |cx: &mut Self, channel: Index, width: usize| {
                let spans = spans(width, nest.tile.lanes, nest.pairs, false);
                let vectors = spans.iter().map(|(_, span)| span.parts()).sum();
                // A last tile may run past the last patch. It reads and writes only scratch.
                let tiles = (count.clone() + (nest.tile.pixels - 1)).div_rem(nest.tile.pixels).0;
                cx.repeat(POSITIONS, |cx, position| {
                    cx.between(Index::default(), tiles, batch / nest.tile.pixels, |cx, tile| {
                        cx.multiply_position(&nest, tile * nest.tile.pixels, position, (&channel, vectors));
                    });
                });
                each_patch(cx, &mut |cx, patch, at| {
                    cx.transform_output(&nest, patch, at, (&channel, &spans))
                });
            };
            if parts == 1 {
                return cx.tiles(channels, block, &mut multiply);
            }
            cx.band(&task[0], parts, channels, block, |cx, number| {
                cx.tile(number, channels, block, &mut multiply)
            });
        });
    }

    /// The nest, and how many patches make a task.
    fn plan_winograd<'c>(&mut self, it: &'c Convolution) -> (Nest<'c>, usize) {
        let Weights::Constant(weights) = &it.weights else { unreachable!("checked by suits_winograd") };
        let (inputs, channels, grid) = (it.input.shape[3], self.kernel.shape[3], self.patch_grid());
        let (group, storage) = if it.dot.is_some() { (2, DType::I16) } else { (1, DType::F32) };
        let (steps, patches) = (inputs.div_ceil(group), grid.iter().product::<usize>());
        let pairs = self.graph.edge(self.kernel.destination).layout.storage.size() <= 2;
        let problem = Problem {
            target: self.target,
            convolution: it,
            pixels: patches,
            channels,
            steps,
            extra: 0,
            pairs,
            interleaved: false,
            crossed: false,
            rank: self.variant.tile,
        };
        let tile = problem.best_whole_tile();
        let blocks =
            self.blocks(channels, tile.vectors * tile.lanes, |count| spans(count, tile.lanes, pairs, false));

        let centred = Centred::new(it, weights);
        let value = |bits: i32| {
            if it.dot.is_some() { f64::from(bits) } else { f64::from(f32::from_bits(bits as u32)) }
        };
        let stored = |value: f64| {
            if it.dot.is_some() { value as i32 } else { ((value / 4.0) as f32).to_bits() as i32 }
        };
        let bias = self.per_lane(accumulator_storage(it.kind), &blocks, |channel| {
            it.bias[channel] * if it.dot.is_some() { 4 } else { 1 }
        });
        let packed = self.constant(storage, []);
        for block in &blocks {
            let (start, width) = (self.data.len(), block.channels.len());
            self.data.resize(start + POSITIONS * steps * width * 4, 0);
            for (lane, channel) in
                block.channels.iter().enumerate().filter_map(|(lane, it)| Some((lane, (*it)?)))
            {
                for input in 0..inputs {
                    let tap = |y: usize, x: usize| {
                        value(centred.values[((channel * 3 + y) * 3 + x) * inputs + input])
                    };
                    let filter = transform_filter([0, 1, 2].map(|y| [0, 1, 2].map(|x| tap(y, x))));
                    for (position, weight) in filter.into_iter().enumerate() {
                        let at = start
                            + ((position * steps + input / group) * width + lane) * 4
                            + input % group * 2;
                        self.data[at..][..storage.size()]
                            .copy_from_slice(&stored(weight).to_le_bytes()[..storage.size()]);
                    }
                }
            }
        }

        // Large weights come from far away, so each task makes more use of them. The odd line between patches
        // keeps them out of each other's cache sets.
        let depth = inputs.next_multiple_of(self.target.widest() * group);
        let patch_bytes = POSITIONS * depth * storage.size() + 64;
        let most = if self.data.len() > self.target.caches.l2_bytes / 2 {
            self.target.caches.l2_bytes / 2 / patch_bytes
        } else {
            0
        };
        let tiles = patches.div_ceil(tile.pixels);
        let batches = tiles.div_ceil((most / tile.pixels).clamp(1, 4));
        let batch = tiles.div_ceil(batches) * tile.pixels;
        let inputs = self.scratch(storage, batch * patch_bytes);
        let sums =
            self.scratch(accumulator_storage(it.kind), batch * POSITIONS * tile.vectors * tile.lanes * 4);
        (
            Nest { convolution: it, tile, pairs, grid, steps, weights: packed, bias, inputs, depth, sums },
            batch,
        )
    }

    /// A sum or difference of transformed inputs, which are packed in pairs if they are integers.
    fn combine_inputs(&mut self, op: Op, a: Var, b: Var) -> Var {
        match self.b.ty(a) {
            ty if ty.kind == Kind::F32 => self.b.apply(op, &[a, b]),
            ty => self.b.value(ty, Expr::Packed(op, DType::U16, [a, b])),
        }
    }

    fn spread_inputs(&mut self, [a, b, c, d]: [Var; 4]) -> [Var; 4] {
        [(Op::Sub, a, c), (Op::Add, b, c), (Op::Sub, c, b), (Op::Sub, b, d)]
            .map(|(op, x, y)| self.combine_inputs(op, x, y))
    }

    fn transform_input(&mut self, nest: &Nest, patch: Index, at: &[Index]) {
        let (it, lanes) = (nest.convolution, self.target.widest());
        let (format, width) =
            if it.dot.is_some() { (Format::Word, 2 * lanes) } else { (Format::Element, lanes) };
        // Past an odd edge, a patch's last row or column feeds only an output that is not stored.
        let source = |axis: usize, tap: usize| {
            let (position, extent) = (at[1 + axis].clone() * 2usize + tap, self.kernel.shape[1 + axis]);
            let inside =
                if tap == 3 && extent % 2 == 1 { position.clamped(0, extent as i64 + 1) } else { position };
            inside - it.input.pad[2 * axis]
        };
        let (rows, columns) = ([0, 1, 2, 3].map(|y| source(0, y)), [0, 1, 2, 3].map(|x| source(1, x)));
        self.repeat(nest.depth / width, |cx, vector| {
            let channel = vector * width;
            let spread_rows = rows.map(|row| {
                let place = |column: &Index| {
                    cx.pixel(&it.input, &[at[0].clone(), row.clone(), column.clone(), channel.clone()])
                };
                let loaded =
                    columns.each_ref().map(place).map(|place| cx.b.load(place, format, lanes, lanes));
                cx.spread_inputs(loaded)
            });
            for x in 0..4 {
                for (y, value) in cx.spread_inputs(spread_rows.map(|row| row[x])).into_iter().enumerate() {
                    let place = nest.input(&patch, (4 * y + x).into()).plus(channel.clone());
                    let place = Place { storage: accumulator_storage(it.kind), ..place };
                    cx.b.push(Statement::Store { place, values: vec![value], count: lanes, clamp: None });
                }
            }
        });
    }

    fn multiply_position(
        &mut self,
        nest: &Nest,
        first: Index,
        position: Index,
        (channel, vectors): (&Index, usize),
    ) {
        let (it, MicroTile { pixels, lanes, .. }) = (nest.convolution, nest.tile);
        let group = it.dot.map_or(1, Dot::group);
        let zero = self.b.literal(crate::loops::Type { kind: it.kind, lanes }, 0);
        let sums: Vec<Var> = (0..pixels * vectors).map(|_| self.b.accumulator(zero)).collect();
        let mut order: Vec<_> =
            (0..pixels).flat_map(|pixel| (0..vectors).map(move |vector| (pixel, vector))).collect();
        order.sort_by_key(|&(pixel, vector)| if pixels < vectors { vector } else { pixel });
        let weights = nest.weights.plus(
            (channel.clone() * POSITIONS + position.clone() * (vectors * lanes)) * (nest.steps * group),
        );
        self.tiles(nest.steps, 4, &mut |cx, start, count| {
            for step in (0..count).map(|number| start.clone() + number) {
                cx.b.forget();
                for &(pixel, vector) in &order {
                    let place =
                        nest.input(&(first.clone() + pixel), position.clone()).plus(step.clone() * group);
                    let input = cx.b.load(
                        Place { storage: accumulator_storage(it.kind), ..place },
                        Format::Element,
                        1,
                        1,
                    );
                    let weight = cx.packed(
                        &weights.plus(step.clone() * (vectors * lanes * group)),
                        vector,
                        lanes,
                        it.dot,
                    );
                    cx.multiply_add(it.dot, sums[pixel * vectors + vector], input, weight);
                }
            }
        });
        for (pixel, vector) in order {
            let place = nest.sum(&(first.clone() + pixel), position.clone(), vector);
            self.b.push(Statement::Store {
                place,
                values: vec![sums[pixel * vectors + vector]],
                count: lanes,
                clamp: None,
            });
        }
    }

    fn gather_sums(&mut self, [a, b, c, d]: [Var; 4]) -> [Var; 2] {
        let (sum, difference) = (self.b.apply(Op::Add, &[b, c]), self.b.apply(Op::Sub, &[b, c]));
        [self.b.apply(Op::Add, &[a, sum]), self.b.apply(Op::Sub, &[difference, d])]
    }

    /// The results of one vector of channels, by row and column of the patch.
    fn patch_results(&mut self, nest: &Nest, patch: &Index, channel: &Index, vector: usize) -> [Var; 4] {
        let lanes = nest.tile.lanes;
        let rows = [0, 1, 2, 3].map(|y: usize| {
            let mut row = [0, 1, 2, 3].map(|x| {
                self.b.load(nest.sum(patch, (4 * y + x).into(), vector), Format::Element, lanes, lanes)
            });
            if y == 1 {
                // This position adds once to each of the four results.
                let bias = self.packed(&nest.bias.plus(channel.clone()), vector, lanes, None);
                row[1] = self.b.apply(Op::Add, &[row[1], bias]);
            }
            self.gather_sums(row)
        });
        let [left, right] = [0, 1].map(|x| self.gather_sums(rows.map(|row| row[x])));
        let results = [left[0], right[0], left[1], right[1]];
        results.map(|sum| if nest.convolution.dot.is_some() { self.b.with(Op::Shr, sum, 2) } else { sum })
    }

    fn transform_output(
        &mut self,
        nest: &Nest,
        patch: Index,
        at: &[Index],
        (channel, spans): (&Index, &[(usize, Span)]),
    ) {
        for &(start, span) in spans {
            self.b.forget();
            let parts = (0..span.parts())
                .map(|part| self.patch_results(nest, &patch, channel, start / span.lanes + part));
            let parts: Vec<[Var; 4]> = parts.collect();
            for corner in 0..4 {
                let offsets = [corner / 2, corner % 2];
                let [row, column] = [0, 1].map(|axis| at[1 + axis].clone() * 2usize + offsets[axis]);
                let point = [at[0].clone(), row, column, channel.clone() + start];
                let doubtful: Vec<usize> = (1..3)
                    .filter(|&axis| offsets[axis - 1] == 1 && self.kernel.shape[axis] % 2 == 1)
                    .collect();
                doubtful.iter().for_each(|_| self.b.open());
                self.finish(
                    &point,
                    3,
                    span,
                    &parts.iter().map(|results| results[corner]).collect::<Vec<_>>(),
                );
                for axis in doubtful {
                    let (then, bound) = (self.b.close(), self.kernel.shape[axis]);
                    self.b.push(Statement::If {
                        index: point[axis].clone(),
                        bound,
                        then,
                        otherwise: Vec::new(),
                    });
                }
            }
        }
    }
}

impl Nest<'_> {
    fn input(&self, patch: &Index, position: Index) -> Place {
        let line = 64 / self.inputs.storage.size();
        self.inputs.plus(patch.clone() * (POSITIONS * self.depth + line) + position * self.depth)
    }

    fn sum(&self, patch: &Index, position: Index, vector: usize) -> Place {
        self.sums
            .plus(((patch.clone() * POSITIONS + position) * self.tile.vectors + vector) * self.tile.lanes)
    }
}
