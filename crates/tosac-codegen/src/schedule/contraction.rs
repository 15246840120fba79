//! Convolutions and matrix products, as tiles of pixels by output channels that stay in registers.
//!
//! The input has its padding as a halo, so a tile reads it in place. Each round of the inner loop repeats a
//! group of one pixel's activations across a vector, and multiplies it by a vector of packed weights.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, TensorId, Weights};
use tosac_target::Dot;

use super::Context;
use super::crossed::surplus_of_weights;
use super::memory::Span;
use super::tile::{MicroTile, Problem};
use super::weights::{Centred, accumulator_storage};
use crate::loops::{Expr, Format, Place, Type, Var};

/// Products in one round of the inner loop, after unrolling.
const UNROLLED_PRODUCTS: usize = 32;
/// With so few pixels, reading the weights costs more than multiplying by them.
const FEW_PIXELS: usize = 2;
/// Tiles that repay fetching a block of weights again.
const LEAST_BAND_TILES: usize = 8;
/// A byte from another core's cache costs about as much as this many bytes of weights in a stream.
const WEIGHTS_PER_MOVED_BYTE: usize = 6;

/// Where the weights are.
enum Operand {
    /// Block after block, each round's vectors in turn. With `correction`, one more vector follows them.
    Packed {
        place: Place,
        correction: bool,
    },
    Activation(TensorId),
}

/// A contraction's loops.
struct Nest<'a> {
    convolution: &'a Convolution,
    tile: MicroTile,
    /// The taps that need a loop of their own, and the consecutive elements that each tap covers.
    taps: [usize; 2],
    run: usize,
    group: usize,
    /// Whether all pixels count as one row.
    flat: bool,
    pairs: bool,
    /// The rounds at the start of each run that are crossed with as many after them.
    crossed: usize,
    weights: Operand,
    bias: Place,
}

/// The pixels of a tile.
struct Strip {
    pixels: Vec<Vec<Index>>,
    /// What crossing adds to all the sums of each, if the nest does that.
    surplus: Vec<Var>,
}

/// The spans of a block of `count` channels, each with its first channel.
pub fn spans(count: usize, lanes: usize, pairs: bool, always_pairs: bool) -> Vec<(usize, Span)> {
    let width = if pairs { 2 * lanes } else { lanes };
    let span = |count: usize| Span { lanes, count, paired: count > lanes || always_pairs };
    (0..count).step_by(width).map(|first| (first, span(width.min(count - first)))).collect()
}

impl Nest<'_> {
    fn spans(&self, count: usize) -> Vec<(usize, Span)> {
        let interleaved = matches!(self.weights, Operand::Activation(_)) && self.group > 1;
        spans(count, self.tile.lanes, self.pairs, interleaved)
    }

    fn steps(&self) -> usize {
        self.run.div_ceil(self.group)
    }

    fn block(&self) -> usize {
        self.tile.vectors * self.tile.lanes
    }

    /// The first packed vector of a round, in the block at `channel`, which has `vectors` of results.
    fn round_weights(&self, (channel, vectors): (&Index, usize), tap: &[Index], step: Index) -> Place {
        let Operand::Packed { place, correction } = &self.weights else { unreachable!("they are constant") };
        let (extra, rounds) = (usize::from(*correction), self.taps[0] * self.taps[1] * self.steps());
        let round = Index::linear(tap, &self.taps) * self.steps() + step;
        let earlier = channel.div_rem(self.block()).0 * (rounds * (self.tile.vectors + extra))
            + round * (vectors + extra);
        place.plus(earlier * (self.tile.lanes * self.group))
    }
}

impl Context<'_> {
    pub(super) fn contraction(&mut self, convolution: &Convolution) {
        let nest = self.plan_contraction(convolution);
        let shape = &self.kernel.shape;
        let all = shape[0] * shape[1] * shape[2];
        let (rows, length) = if nest.flat { (1, all) } else { (shape[0] * shape[1], shape[2]) };
        let (channels, pixels, block) = (shape[3], nest.tile.pixels, nest.block());
        // The inner of the two loops streams its operand again for every round of the outer one.
        let activations = self.graph.edge(convolution.input.tensor).bytes();
        let most = activations.min(self.target.caches.l2_bytes / 2).max(self.target.caches.l1_bytes);
        let heavy = self.data.len() > most && channels > block;
        if heavy != self.variant.other_order || all <= pixels {
            let bands = self.bands(activations, all / pixels).min(if nest.flat { all } else { rows });
            self.tasks(&[bands, channels.div_ceil(block)], |cx, at| {
                cx.tile(at[1].clone(), channels, block, &mut |cx, channel, width| {
                    let tile = |cx: &mut Self, row: &Index, first, height| {
                        let strip = cx.strip(&nest, row, first, height);
                        cx.micro_tile(&nest, &strip, (channel.clone(), width));
                    };
                    if nest.flat && bands > 1 {
                        return cx.band(&at[0], bands, length, pixels, |cx, number| {
                            let row = Index::default();
                            cx.tile(number, length, pixels, &mut |cx, first, height| {
                                tile(cx, &row, first, height)
                            });
                        });
                    }
                    cx.band(&at[0], bands, rows, 1, |cx, row| {
                        cx.tiles(length, pixels, &mut |cx, first, height| tile(cx, &row, first, height));
                    });
                });
            });
        } else {
            self.tasks(&[rows, length.div_ceil(pixels)], |cx, at| {
                cx.tile(at[1].clone(), length, pixels, &mut |cx, first, height| {
                    let strip = cx.strip(&nest, &at[0], first, height);
                    cx.tiles(channels, block, &mut |cx, channel, width| {
                        cx.micro_tile(&nest, &strip, (channel, width));
                    });
                });
            });
        }
    }

    /// Into how many bands to cut `tiles` of pixels when each block of weights passes over a whole band.
    ///
    /// A band's input stays in the cache. Threads get bands of their own, so that each reads what it wrote in the
    /// last layer, unless that would make all of them fetch far larger weights.
    fn bands(&self, activations: usize, tiles: usize) -> usize {
        let moved = activations + self.graph.edge(self.kernel.destination).bytes();
        let by_pixels = tiles >= 2 * self.threads && self.data.len() <= WEIGHTS_PER_MOVED_BYTE * moved;
        let cached =
            activations.div_ceil(self.target.caches.l2_bytes / 2).min(tiles / LEAST_BAND_TILES).max(1);
        cached.next_multiple_of(if by_pixels { self.threads } else { 1 })
    }

    /// The element under tap `(y, x)` of the output pixel `at`, and then `element` further along the channels.
    fn under(&self, it: &Convolution, at: &[Index], tap: &[Index], element: Index) -> Place {
        let axis = |axis: usize| {
            at[1 + axis].clone() * it.stride[axis] + tap[axis].clone() * it.dilation[axis]
                - it.input.pad[2 * axis]
        };
        self.pixel(&it.input, &[at[0].clone(), axis(0), axis(1), element])
    }

    fn plan_contraction<'c>(&mut self, convolution: &'c Convolution) -> Nest<'c> {
        let Convolution { input, kernel: [rows, columns], dot, kind, .. } = convolution;
        let (shape, layout) = (&self.kernel.shape, self.graph.edge(input.tensor).layout);
        let (all, channels, group) = (shape[0] * shape[1] * shape[2], shape[3], dot.map_or(1, Dot::group));
        let adjacent = convolution.dilation[1] == 1 && layout.block.is_none();
        let (taps, run) = if adjacent {
            ([*rows, 1], columns * input.shape[3])
        } else {
            ([*rows, *columns], input.shape[3])
        };
        let steps = taps[0] * taps[1] * run.div_ceil(group);

        let origin = Index::default();
        let corner = self.under(
            convolution,
            &Index::counter(0, all).coordinates(&shape[..3]),
            &[origin.clone(), origin.clone()],
            origin,
        );
        let centred = match &convolution.weights {
            Weights::Constant(weights) => Some(Centred::new(convolution, weights)),
            Weights::Activation(_) => None,
        };
        let flat =
            corner.bytes.complexity() == 0 && !self.fills_blocks() && (centred.is_some() || shape[0] == 1);
        let interleaved = centred.is_none() && group > 1;
        let narrowed = self.graph.edge(self.kernel.destination).layout.storage.size() <= 2;
        let pairs =
            interleaved || narrowed && self.target.widest() > 1 && !self.target.vectors.whole_accesses;
        let memory_bound = all <= FEW_PIXELS
            && 4 * steps * channels > self.target.caches.l1_bytes
            && self.target.widest() > 1;
        let storage = match (dot, &centred) {
            (None, Some(centred)) => centred.storage(*kind),
            (Some(Dot::I16), _) if !memory_bound => DType::I16,
            _ => DType::I8,
        };
        let shift = centred
            .as_ref()
            .filter(|_| dot.is_some() && storage == DType::I8)
            .map_or(0, Centred::shift_into_bytes);

        let (pixels, extra) = (if flat { all } else { shape[2] }, usize::from(shift != 0));
        let crossed = centred
            .as_ref()
            .filter(|_| all > FEW_PIXELS)
            .map_or(0, |it| self.crossed_rounds(convolution, it, run));
        let problem = Problem {
            target: self.target,
            convolution,
            pixels,
            channels,
            steps,
            extra,
            pairs,
            interleaved,
            crossed: crossed > 0,
            rank: self.variant.tile,
        };
        let tile = problem.best_tile();
        let blocks = self.blocks(channels, tile.vectors * tile.lanes, |count| {
            spans(count, tile.lanes, pairs, interleaved)
        });

        // Activations that keep their zero point add `zero point · Σ weights`, which the bias takes off again.
        let (zero_point, each) = ((input.fill - layout.offset) as i32, taps[0] * taps[1] * run);
        let bias = self.per_lane(accumulator_storage(*kind), &blocks, |channel| match &centred {
            Some(centred) if zero_point != 0 || crossed > 0 => {
                let weights = &centred.values[channel * each..][..each];
                let sum = weights.iter().fold(0i32, |sum, &it| sum.wrapping_add(it));
                let surplus: i64 = weights.chunks(run).map(|run| surplus_of_weights(run, crossed)).sum();
                convolution.bias[channel] - i64::from(sum.wrapping_mul(zero_point)) - surplus
            }
            _ => convolution.bias[channel],
        });
        let weights = match (&convolution.weights, centred) {
            (Weights::Activation(tensor), _) => Operand::Activation(*tensor),
            (_, centred) => {
                let values = centred.map(|centred| centred.values).unwrap_or_default();
                let place = self.constant(storage, []);
                for block in &blocks {
                    for (tap, first) in (0..taps[0] * taps[1])
                        .flat_map(|tap| (0..run).step_by(group).map(move |at| (tap, at)))
                    {
                        let (start, real) = (tap * run + first, group.min(run - first));
                        let sums = std::iter::repeat_n(None, extra * tile.lanes);
                        for lane in block.channels.iter().map(Some).chain(sums) {
                            for element in 0..group {
                                let value = match lane {
                                    _ if element >= real => 0,
                                    Some(channel) => channel.map_or(0, |channel| {
                                        values[channel * each + start + element] + shift
                                    }),
                                    None => shift,
                                };
                                self.data.extend_from_slice(&value.to_le_bytes()[..storage.size()]);
                            }
                        }
                    }
                }
                Operand::Packed { place, correction: shift != 0 }
            }
        };
        Nest { convolution, tile, taps, run, group, flat, pairs, crossed, weights, bias }
    }

    fn strip(&mut self, nest: &Nest, row: &Index, first: Index, height: usize) -> Strip {
        let shape = &self.kernel.shape;
        let pixel = |number: usize| match nest.flat {
            true => (first.clone() + number).coordinates(&shape[..3]),
            false => [row.coordinates(&shape[..2]), vec![first.clone() + number]].concat(),
        };
        let pixels: Vec<_> = (0..height).map(pixel).collect();
        let surplus =
            self.surplus_of_pixels(nest.crossed, &nest.taps, height, &|cx, tap| cx.runs(nest, &pixels, tap));
        Strip { pixels, surplus }
    }

    /// The start of what a tap covers, for each of `pixels`.
    fn runs(&self, nest: &Nest, pixels: &[Vec<Index>], tap: &[Index]) -> Vec<Place> {
        pixels.iter().map(|pixel| self.under(nest.convolution, pixel, tap, Index::default())).collect()
    }

    fn micro_tile(
        &mut self,
        nest: &Nest,
        Strip { pixels, surplus }: &Strip,
        (channel, width): (Index, usize),
    ) {
        let (height, lanes, spans) = (pixels.len(), nest.tile.lanes, nest.spans(width));
        let vectors: usize = spans.iter().map(|(_, span)| span.parts()).sum();
        let corrected = matches!(nest.weights, Operand::Packed { correction: true, .. });

        self.b.forget();
        let bias = nest.bias.plus(channel.clone());
        let mut initial: Vec<Var> =
            (0..vectors).map(|number| self.packed(&bias, number, lanes, None)).collect();
        initial.extend(corrected.then(|| self.b.literal(Type { kind: Kind::I32, lanes }, 0)));
        let mut start = |pixel: usize, bias: Var| {
            let value = surplus.get(pixel).map_or(bias, |&surplus| self.b.apply(Op::Sub, &[bias, surplus]));
            self.b.accumulator(value)
        };
        let sums: Vec<Vec<Var>> =
            (0..height).map(|pixel| initial.iter().map(|&bias| start(pixel, bias)).collect()).collect();

        let (most, plain) =
            ((UNROLLED_PRODUCTS / (height * initial.len())).clamp(1, 8), nest.steps() - 2 * nest.crossed);
        let unrolled = if plain <= 2 * most + 1 { plain.max(1) } else { most };
        // Inside one block of channels, addresses need no division.
        let block = self.graph.edge(nest.convolution.input.tensor).layout.block.filter(|_| nest.group > 1);
        let stretch = block.map_or(nest.steps(), |block| block[2] / nest.group).max(1);
        // An activation operand has no zeros after its last row to pair an odd one with.
        let odd = usize::from(
            matches!(nest.weights, Operand::Activation(_)) && !nest.run.is_multiple_of(nest.group),
        );
        self.points(&nest.taps, &[], &mut |cx, tap| {
            if nest.crossed > 0 {
                let weights = |step| nest.round_weights((&channel, vectors), tap, step);
                cx.cross(nest.crossed, most.div_ceil(2), &cx.runs(nest, pixels, tap), &weights, &sums);
            }
            let round = |cx: &mut Self, step: Index, count: usize| {
                for step in (0..count).map(|number| step.clone() + number) {
                    cx.step(nest, pixels, (&channel, &spans), tap, step, &sums);
                }
            };
            cx.tiles(plain - odd, stretch, &mut |cx, first, count| {
                let first = first + 2 * nest.crossed;
                cx.tiles(count, unrolled, &mut |cx, step, count| round(cx, first.clone() + step, count));
            });
            round(cx, Index::from(nest.steps() - 1), odd);
        });

        self.b.forget();
        for (pixel, sums) in pixels.iter().zip(sums) {
            let mut results: Vec<Var> = sums[..vectors].to_vec();
            if corrected {
                results.iter_mut().for_each(|sum| *sum = self.b.apply(Op::Sub, &[*sum, sums[vectors]]));
            }
            let mut results = &results[..];
            for &(start, span) in &spans {
                self.finish(
                    &[&pixel[..], &[channel.clone() + start]].concat(),
                    3,
                    span,
                    &results[..span.parts()],
                );
                results = &results[span.parts()..];
            }
        }
    }

    /// One round: every accumulator of the tile gains one group of products.
    fn step(
        &mut self,
        nest: &Nest,
        pixels: &[Vec<Index>],
        block: (&Index, &[(usize, Span)]),
        tap: &[Index],
        step: Index,
        sums: &[Vec<Var>],
    ) {
        let (it, columns) = (nest.convolution, sums[0].len());
        let mut order: Vec<_> =
            (0..pixels.len()).flat_map(|pixel| (0..columns).map(move |column| (pixel, column))).collect();
        if pixels.len() < columns {
            order.sort_by_key(|&(_, column)| column);
        }
        self.b.forget();
        for (pixel, column) in order {
            let place = self.under(it, &pixels[pixel], tap, step.clone() * nest.group);
            let mut activation = match it.dot {
                None => self.b.load(place, Format::Element, 1, 1),
                Some(_) if self.is_padded(it.input.tensor) => self.word(place),
                Some(_) => self.b.load(place, Format::Word, 1, 1),
            };
            let weight = match &nest.weights {
                Operand::Packed { .. } => {
                    let vectors = block.1.iter().map(|it| it.1.parts()).sum();
                    let first = nest.round_weights((block.0, vectors), tap, step.clone());
                    self.packed(&first, column, nest.tile.lanes, it.dot)
                }
                Operand::Activation(tensor) => {
                    activation = self.less(activation, it.input.tensor, it.input.fill);
                    self.activation_weights(
                        nest,
                        *tensor,
                        &pixels[0][0],
                        block,
                        step.clone() * nest.group,
                        column,
                    )
                }
            };
            self.multiply_add(it.dot, sums[pixel][column], activation, weight);
        }
    }

    /// What was loaded from `tensor`, less its zero point.
    pub(super) fn less(&mut self, loaded: Var, tensor: TensorId, zero_point: i64) -> Var {
        match zero_point - self.graph.edge(tensor).layout.offset {
            0 => loaded,
            rest => self.b.with(Op::Sub, loaded, rest),
        }
    }

    /// Vector `column` of a block, from the rows of a matrix that start at `row`.
    fn activation_weights(
        &mut self,
        nest: &Nest,
        tensor: TensorId,
        batch: &Index,
        (channel, spans): (&Index, &[(usize, Span)]),
        row: Index,
        column: usize,
    ) -> Var {
        let parts =
            spans.iter().flat_map(|&(start, span)| (0..span.parts()).map(move |part| (start, span, part)));
        let (start, span, part) = parts.into_iter().nth(column).expect("the block has this vector");
        let width = self.kernel.shape[3];
        let place =
            self.input(tensor, (batch.clone() * nest.run + row.clone()) * width + channel.clone() + start);
        if nest.group == 1 {
            let loaded = self.load(&place.plus(span.lane()), span, part, self.is_padded(tensor));
            return self.less(loaded, tensor, nest.convolution.weight_zero_point);
        }
        let (lanes, ty) = (span.lanes, Type { kind: Kind::I32, lanes: span.lanes });
        let a = self.b.load(place.clone(), Format::Word, lanes, lanes);
        let b = match row.as_constant() == Some(nest.run as i64 - 1) {
            true => self.b.literal(ty, 0),
            false => self.b.load(place.plus(width), Format::Word, lanes, lanes),
        };
        self.b.value(ty, Expr::Interleave { part, a, b })
    }
}
