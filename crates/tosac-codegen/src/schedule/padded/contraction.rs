//! Convolutions and dense layers, as tiles of pixels by output channels, with any [`Product`].

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::PairOrder;

use super::super::Context;
use super::super::memory::Span;
use super::super::weights::{Centred, accumulator_storage};
use super::product::{Operands, Product, Round};
use super::{Image, Pixel, covering};
use crate::loops::{Expr, Format, Place, Type, Var};

/// Instructions in the inner loop after unrolling, for size and for speed.
const UNROLLED_SMALL: f64 = 72.0;
const UNROLLED_FAST: f64 = 112.0;
/// The largest side of a tile that is tried, in pixels or units of channels.
const LONGEST_SIDE: usize = 12;

/// A contraction's loops.
struct Nest<'a> {
    image: Image<'a>,
    product: Product,
    /// The taps that need a loop of their own, and the consecutive elements that each covers.
    taps: [usize; 2],
    run: usize,
}

impl Nest<'_> {
    /// Groups under each tap.
    fn groups(&self) -> usize {
        self.run.div_ceil(self.product.group())
    }

    /// Packed weights of each channel.
    fn depth(&self) -> usize {
        self.taps[0] * self.taps[1] * self.groups() * self.product.group()
    }
}

impl Context<'_> {
    pub(in crate::schedule) fn padded_contraction(&mut self, it: &Convolution) {
        let Weights::Constant(weights) = &it.weights else { unreachable!("these weights are constant") };
        let (centred, channels) = (Centred::new(it, weights), self.kernel.shape[3]);
        let nest = self.choose_product(it, centred.range);
        let (size, block) = self.choose_tile(&nest);
        let unit = nest.product.unit(self.target);
        let storage = match nest.product {
            Product::HalfLanes => DType::I16,
            Product::Single | Product::FloatLanes if !fits_bytes(it.kind, centred.range) => {
                centred.storage(it.kind)
            }
            _ => DType::I8,
        };
        let shift = if storage == DType::I8 { centred.shift_into_bytes() } else { 0 };

        // The weights come first, where the offsets of their loads are small enough for one instruction.
        let each = centred.values.len() / channels;
        let packed = self.pack(&nest, storage, (channels, block), |channel, at| {
            centred.values[channel * each + at] + shift
        });

        // Activations that keep their zero point add `zero point · Σ weights`, which the bias takes off again.
        let bias = centred.values.chunks(each).zip(&it.bias).map(|(weights, bias)| {
            let sum = weights.iter().fold(0i32, |sum, &weight| sum.wrapping_add(weight));
            bias - i64::from(sum.wrapping_mul(nest.image.zero_point as i32))
        });
        let bias = bias.chain(std::iter::repeat(0)).take(channels.next_multiple_of(unit));
        let bias = self.constant(accumulator_storage(it.kind), bias);
        let ones = (shift != 0).then(|| self.pack(&nest, storage, (unit, unit), |_, _| 1));

        // The inner of the two loops streams its operand again for every round of the outer one.
        let activations = self.graph.edge(it.input.tensor).bytes();
        let few = self.kernel.shape[..3].iter().product::<usize>() <= size;
        let outside =
            ones.is_none() && (few || self.data.len() > activations.max(self.target.caches.l1_bytes));
        self.cover(&nest.image, size, outside.then_some(block), &mut |cx, pixels, first, count| {
            // Weights that were shifted into bytes add `shift · Σ activations`.
            let corrections: Option<Vec<Var>> = ones.as_ref().map(|ones| {
                let sums = cx.sums(&nest, pixels, ones, None, unit);
                sums.iter().map(|sums| cx.b.with(Op::Mul, sums[0], -i64::from(shift))).collect()
            });
            cx.tiles(count, block, &mut |cx, start, width| {
                let channel = first.clone() + start;
                let weights = packed.plus(channel.clone() * nest.depth());
                let sums = cx.sums(&nest, pixels, &weights, Some(&bias.plus(channel.clone())), width);
                for (number, (pixel, mut sums)) in pixels.iter().zip(sums).enumerate() {
                    if let Some(corrections) = &corrections {
                        sums.iter_mut()
                            .for_each(|sum| *sum = cx.b.apply(Op::Add, &[*sum, corrections[number]]));
                    }
                    cx.finish_pixel(pixel, &channel, width, &sums);
                }
            });
        });
    }

    fn choose_product<'c>(&self, it: &'c Convolution, weights: Range) -> Nest<'c> {
        let ([rows, columns], channels) = (it.kernel, it.input.shape[3]);
        let (taps, run) =
            if it.dilation[1] == 1 { ([rows, 1], columns * channels) } else { (it.kernel, channels) };
        let input = self.graph.edge(it.input.tensor).layout.storage;
        let Image { padded, length: pixels, .. } = self.image(it, input, 0);
        let (bytes, halves) = (fits_bytes(it.kind, weights), weights.within(Range::stored(DType::I16)));
        let product = Product::choose(
            self.target,
            &Operands { kind: it.kind, input, padded, bytes, halves, pixels, run },
        );
        let storage = product.input().unwrap_or(input);
        let offset = if storage.size() == 1 { Range::stored(input).0 - Range::stored(storage).0 } else { 0 };
        Nest { image: self.image(it, storage, offset), product, taps, run }
    }

    /// The pixels and channels of the tile that takes the fewest instructions.
    fn choose_tile(&self, nest: &Nest) -> (usize, usize) {
        let (target, product, channels) = (self.target, nest.product, self.kernel.shape[3]);
        let (unit, penalty) = (product.unit(target), self.remainder_penalty());
        let tile_cost = |pixels: usize, channels: usize| {
            let vectors = channels.div_ceil(target.widest());
            let stores = if target.widest() > 1 { vectors.div_ceil(2) } else { vectors };
            let epilogue = pixels * (4 * vectors + 3 * stores) + 3 * vectors + 10;
            (nest.depth() / product.group()) as f64 * product.cost(target, pixels, channels) + epilogue as f64
        };
        let cost = |&(size, block): &(usize, usize)| {
            covering(nest.image.length, size, penalty, |pixels| {
                covering(channels, block, penalty, |channels| tile_cost(pixels, channels))
            })
        };
        let blocks = || (1..=channels.div_ceil(unit).min(LONGEST_SIDE)).map(|units| units * unit);
        let tiles = (1..=nest.image.length.min(LONGEST_SIDE))
            .flat_map(|size| blocks().map(move |block| (size, block)));
        let fitting = tiles.filter(|&(size, block)| product.fits(target, size, block));
        fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, unit))
    }

    /// Adds `weight(channel, position)` to the data: by block, then tap, group and channel.
    fn pack(
        &mut self,
        nest: &Nest,
        storage: DType,
        (channels, block): (usize, usize),
        weight: impl Fn(usize, usize) -> i32,
    ) -> Place {
        let (place, group) = (self.constant(storage, []), nest.product.group());
        let padded = channels.next_multiple_of(nest.product.unit(self.target));
        for first in (0..channels).step_by(block) {
            for number in 0..nest.depth() / group {
                let (tap, start) = (number / nest.groups(), number % nest.groups() * group);
                for channel in first..padded.min(first + block) {
                    for at in (0..group).map(|position| start + nest.product.weight_at(position)) {
                        let real = channel < channels && at < nest.run;
                        let value = if real { weight(channel, tap * nest.run + at) } else { 0 };
                        self.data.extend_from_slice(&value.to_le_bytes()[..storage.size()]);
                    }
                }
            }
        }
        place
    }

    /// For each pixel, the vectors of `bias + Σ activation · weight` for `width` channels.
    fn sums(
        &mut self,
        nest: &Nest,
        pixels: &[Pixel],
        weights: &Place,
        bias: Option<&Place>,
        width: usize,
    ) -> Vec<Vec<Var>> {
        let (product, lanes) = (nest.product, self.target.widest());
        let ty = Type { kind: nest.image.convolution.kind, lanes };
        let channels = width.next_multiple_of(product.unit(self.target));
        let (rows, columns) = product.accumulators(self.target, pixels.len(), width);
        let bias = |cx: &mut Self, vector: usize| match bias {
            Some(place) => cx.b.load(place.plus(vector * lanes), Format::Element, lanes, lanes),
            None => cx.b.literal(ty, 0),
        };
        self.b.forget();
        let mut start = |column: usize| {
            let initial = match product {
                Product::Across => self.b.literal(Type { lanes: 1, ..ty }, 0),
                Product::Matrix => {
                    let vector = bias(self, column / 2);
                    self.b.shuffle(vector, vector, [0, 1, 0, 1].map(|lane| lane + column % 2 * 2).to_vec())
                }
                _ => bias(self, column),
            };
            self.b.accumulator(initial)
        };
        let sums: Vec<Vec<Var>> = (0..rows).map(|_| (0..columns).map(&mut start).collect()).collect();
        self.accumulate_taps(nest, pixels, (weights, channels), &sums);
        self.b.forget();

        let mut result = |pixel: usize, vector: usize| match product {
            Product::Across => {
                let assembled =
                    self.b.value(ty, Expr::Assemble(sums[pixel][vector * lanes..][..lanes].to_vec()));
                let bias = bias(self, vector);
                self.b.apply(Op::Add, &[assembled, bias])
            }
            Product::Matrix => {
                let (row, picks) = (&sums[pixel / 2], [0, 1, 4, 5].map(|lane| lane + pixel % 2 * 2));
                self.b.shuffle(row[2 * vector], row[2 * vector + 1], picks.to_vec())
            }
            _ => sums[pixel][vector],
        };
        (0..pixels.len())
            .map(|pixel| (0..channels / lanes).map(|vector| result(pixel, vector)).collect())
            .collect()
    }

    /// The inner loops.
    fn accumulate_taps(
        &mut self,
        nest: &Nest,
        pixels: &[Pixel],
        (weights, channels): (&Place, usize),
        sums: &[Vec<Var>],
    ) {
        let (product, group) = (nest.product, nest.product.group());
        let (rounds, rest) = (nest.groups() / product.round(), nest.groups() % product.round());
        let budget = if self.target.small { UNROLLED_SMALL } else { UNROLLED_FAST };
        let most =
            (budget / (product.cost(self.target, pixels.len(), channels) * product.round() as f64)) as usize;
        let unrolled = (1..=most).rev().find(|&count| rounds.is_multiple_of(count)).unwrap_or(1);
        self.points(&nest.taps, &[], &mut |cx, tap| {
            let round = |cx: &mut Self, number: Index, groups: usize| {
                let first = number * (product.round() * group);
                let distance = nest.image.tap(tap[0].clone(), tap[1].clone()) + first.clone();
                let activations: Vec<Place> =
                    pixels.iter().map(|pixel| pixel.corner.plus(distance.clone())).collect();
                let earlier = Index::linear(tap, &nest.taps) * (nest.groups() * group) + first;
                let (weights, padded) = (weights.plus(earlier * channels), nest.image.padded);
                cx.round(
                    &Round { product, activations: &activations, padded, weights, channels, groups },
                    sums,
                );
            };
            cx.tiles(rounds, unrolled, &mut |cx, first, count| {
                (0..count).for_each(|number| round(cx, first.clone() + number, product.round()));
            });
            round(cx, rounds.into(), rest);
        });
    }

    /// Runs the epilogue for `width` channels of a pixel, whose sums are in order.
    pub(super) fn finish_pixel(&mut self, pixel: &Pixel, channel: &Index, width: usize, sums: &[Var]) {
        let lanes = self.target.widest();
        let narrowed = self.graph.edge(self.kernel.destination).layout.storage.size() <= 2;
        let pairs = narrowed && lanes > 1 && self.target.vectors.pair_order == PairOrder::Halves;
        let step = if pairs { 2 * lanes } else { lanes };
        for first in (0..width).step_by(step) {
            let count = step.min(width - first);
            let span = Span { lanes, count, paired: count > lanes };
            let at = [&pixel.at[..], &[channel.clone() + first]].concat();
            self.finish(&at, 3, span, &sums[first / lanes..][..span.parts()]);
        }
    }
}

/// Whether some constant shifts all weights into `i8`.
fn fits_bytes(kind: Kind, weights: Range) -> bool {
    kind == Kind::I32 && weights.1 - weights.0 <= 255
}
