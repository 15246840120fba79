//! Convolutions and dense layers, as tiles of pixels by output channels, with any [`Product`].

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;

use super::product::{Operands, Product, Round};
use super::{Image, Pixel, covering};
use crate::emit::products::accumulator_storage;
use crate::emit::{Frame, table_alignment};
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Place, Type, Var};
use crate::pack::{Form, Recipe, Run};
use crate::schedule::Schedule;
use crate::schedule::tile::MANY_PIXELS;

/// Instructions in the inner loop after unrolling, for size and for speed.
const UNROLLED_SMALL: f64 = 72.0;
const UNROLLED_FAST: f64 = 112.0;
/// The largest side of a tile that is tried, in pixels or units of channels.
const LONGEST_SIDE: usize = 12;

pub struct Contraction<'a> {
    image: Image<'a>,
    product: Product,
    /// The taps that need a loop of their own, and the consecutive elements that each covers.
    taps: [usize; 2],
    run: usize,
    /// The type of the packed weights, and what was added to each to make it a byte.
    storage: DType,
    shift: i32,
    /// The pixels and the channels of a tile.
    size: usize,
    block: usize,
}

impl Schedule for Contraction<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        vec![self.recipe(job, job.kernel.shape[3])]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self { size, block, shift, storage, .. } = *self;
        let (it, channels, unit) = (self.image.convolution, f.kernel.shape[3], self.product.unit(f.target));
        let bias = |channel: usize| f.summary.bias(it, channel % channels, self.image.zero_point);
        let bias = f.table(b, accumulator_storage(it.kind), (0..channels.next_multiple_of(unit)).map(bias));
        let ones = (shift != 0).then(|| {
            let recipe = self.recipe(f.job, unit);
            let mut bytes = vec![0; recipe.bytes()];
            recipe.lay_out(&mut bytes, |_, weights| weights.resize(self.depth(), 1));
            b.table(storage, table_alignment(f.target, storage), &bytes)
        });

        // The inner of the two loops streams its operand again for every round of the outer one.
        let (weights, activations) =
            (channels * self.depth() * storage.size(), f.edge(it.input.tensor).bytes());
        let few = f.kernel.shape[..3].iter().product::<usize>() <= size;
        let outside = ones.is_none() && (few || weights > activations.max(f.target.caches.l1_bytes));
        self.image.cover(f, b, (size, outside.then_some(block)), &mut |b, pixels, first, count| {
            // Weights that were shifted into bytes add `shift · Σ activations`.
            let corrections: Option<Vec<Var>> = ones.as_ref().map(|ones| {
                let sums = self.sums(f, b, pixels, (ones, None), unit);
                sums.iter().map(|sums| b.with(Op::Mul, sums[0], -i64::from(shift))).collect()
            });
            b.tiles(count, block, &mut |b, start, width| {
                let channel = first.clone() + start;
                let weights = f.weights[0].plus(channel.clone() * self.depth());
                let sums = self.sums(f, b, pixels, (&weights, Some(&bias.plus(channel.clone()))), width);
                for (number, (pixel, mut sums)) in pixels.iter().zip(sums).enumerate() {
                    if let Some(corrections) = &corrections {
                        sums.iter_mut().for_each(|sum| *sum = b.apply(Op::Add, &[*sum, corrections[number]]));
                    }
                    pixel.finish(f, b, (&channel, width), &sums);
                }
            });
        });
    }

    fn overwrites_input(&self, f: &Frame) -> bool {
        self.image.stays_behind(f)
    }
}

impl<'a> Contraction<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let ([rows, columns], channels, weights) = (it.kernel, it.input.shape[3], job.summary.range);
        let (taps, run) =
            if it.dilation[1] == 1 { ([rows, 1], columns * channels) } else { (it.kernel, channels) };
        let input = job.edge(it.input.tensor).layout.storage;
        let Image { padded, length: pixels, .. } = Image::of(job, it, input, 0);
        // Some constant shifts all such weights into `i8`.
        let bytes = it.kind == Kind::I32 && weights.1 - weights.0 <= 255;
        let halves = weights.within(Range::stored(DType::I16));
        let product = Product::choose(
            job.target,
            &Operands { kind: it.kind, input, padded, bytes, halves, pixels, run },
        );
        let staged = product.input().unwrap_or(input);
        let offset = if staged.size() == 1 { Range::stored(input).0 - Range::stored(staged).0 } else { 0 };
        let storage = match product {
            Product::HalfLanes => DType::I16,
            Product::Single | Product::FloatLanes if !bytes => job.summary.storage(it.kind),
            _ => DType::I8,
        };
        let shift = if storage == DType::I8 { job.summary.shift_into_bytes() } else { 0 };
        let mut plan = Self {
            image: Image::of(job, it, staged, offset),
            product,
            taps,
            run,
            storage,
            shift,
            size: 0,
            block: 0,
        };
        let shared =
            (job.packs_alike() && pixels > LONGEST_SIDE).then(|| plan.choose_tile(job, MANY_PIXELS, None).1);
        (plan.size, plan.block) = plan.choose_tile(job, pixels, shared);
        plan
    }

    /// Groups under each tap.
    fn groups(&self) -> usize {
        self.run.div_ceil(self.product.group())
    }

    /// Packed weights of each channel.
    fn depth(&self) -> usize {
        self.taps[0] * self.taps[1] * self.groups() * self.product.group()
    }

    /// The pixels and channels of the tile that takes the fewest instructions for rows of `length`.
    fn choose_tile(&self, job: Job, length: usize, block: Option<usize>) -> (usize, usize) {
        let (target, product, channels) = (job.target, self.product, job.kernel.shape[3]);
        let unit = product.unit(target);
        let tile_cost = |pixels: usize, channels: usize| {
            let vectors = channels.div_ceil(target.widest());
            let stores = if target.widest() > 1 { vectors.div_ceil(2) } else { vectors };
            let epilogue = pixels * (4 * vectors + 3 * stores) + 3 * vectors + 10;
            (self.depth() / product.group()) as f64 * product.cost(target, pixels, channels) + epilogue as f64
        };
        let cost = |&(size, block): &(usize, usize)| {
            covering(target, length, size, |pixels| {
                covering(target, channels, block, |channels| tile_cost(pixels, channels))
            })
        };
        let blocks = || (1..=channels.div_ceil(unit).min(LONGEST_SIDE)).map(|units| units * unit);
        let tiles = (1..=length.min(LONGEST_SIDE)).flat_map(|size| blocks().map(move |block| (size, block)));
        let fitting =
            tiles.filter(|&(size, own)| product.fits(target, size, own) && block.is_none_or(|it| it == own));
        fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or((1, unit))
    }

    /// By block, then tap, group and channel.
    fn recipe(&self, job: Job, channels: usize) -> Recipe {
        let group = self.product.group();
        let slot = |slot: usize| {
            let (tap, start) = (slot / group / self.groups(), slot / group % self.groups() * group);
            Some(start + self.product.weight_at(slot % group))
                .filter(|&at| at < self.run)
                .map(|at| tap * self.run + at)
        };
        let panels = Recipe::panels_in_order(channels, self.block, self.product.unit(job.target));
        Recipe {
            panels,
            slots: Run::all((0..self.depth()).map(slot)),
            group,
            storage: self.storage,
            form: Form::Shifted(self.shift),
        }
    }

    /// For each pixel, the vectors of `bias + Σ activation · weight` for `width` channels.
    fn sums(
        &self,
        f: &Frame,
        b: &mut Builder,
        pixels: &[Pixel],
        (weights, bias): (&Place, Option<&Place>),
        width: usize,
    ) -> Vec<Vec<Var>> {
        let (product, lanes) = (self.product, f.target.widest());
        let ty = Type { kind: self.image.convolution.kind, lanes };
        let channels = width.next_multiple_of(product.unit(f.target));
        let (rows, columns) = product.accumulators(f.target, pixels.len(), width);
        let bias = |b: &mut Builder, vector: usize| match bias {
            Some(place) => b.load(place.plus(vector * lanes), Format::Element, lanes, lanes),
            None => b.literal(ty, 0),
        };
        b.forget();
        let mut start = |column: usize| {
            let initial = match product {
                Product::Across => b.literal(Type { lanes: 1, ..ty }, 0),
                Product::Matrix => {
                    let vector = bias(b, column / 2);
                    b.shuffle(vector, vector, [0, 1, 0, 1].map(|lane| lane + column % 2 * 2).to_vec())
                }
                _ => bias(b, column),
            };
            b.accumulator(initial)
        };
        let sums: Vec<Vec<Var>> = (0..rows).map(|_| (0..columns).map(&mut start).collect()).collect();
        self.accumulate_taps(f, b, pixels, (weights, channels), &sums);
        b.forget();

        let mut result = |pixel: usize, vector: usize| match product {
            Product::Across => {
                let assembled = b.value(ty, Expr::Assemble(sums[pixel][vector * lanes..][..lanes].to_vec()));
                let bias = bias(b, vector);
                b.apply(Op::Add, &[assembled, bias])
            }
            Product::Matrix => {
                let (row, picks) = (&sums[pixel / 2], [0, 1, 4, 5].map(|lane| lane + pixel % 2 * 2));
                b.shuffle(row[2 * vector], row[2 * vector + 1], picks.to_vec())
            }
            _ => sums[pixel][vector],
        };
        (0..pixels.len())
            .map(|pixel| (0..channels / lanes).map(|vector| result(pixel, vector)).collect())
            .collect()
    }

    /// The inner loops.
    fn accumulate_taps(
        &self,
        f: &Frame,
        b: &mut Builder,
        pixels: &[Pixel],
        (weights, channels): (&Place, usize),
        sums: &[Vec<Var>],
    ) {
        let (product, group) = (self.product, self.product.group());
        let (rounds, rest) = (self.groups() / product.round(), self.groups() % product.round());
        let budget = if f.target.small { UNROLLED_SMALL } else { UNROLLED_FAST };
        let most =
            (budget / (product.cost(f.target, pixels.len(), channels) * product.round() as f64)) as usize;
        let unrolled = (1..=most).rev().find(|&count| rounds.is_multiple_of(count)).unwrap_or(1);
        b.points(&self.taps, &[], &mut |b, tap| {
            let round = |b: &mut Builder, number: Index, groups: usize| {
                let first = number * (product.round() * group);
                let distance = self.image.tap(tap[0].clone(), tap[1].clone()) + first.clone();
                let activations: Vec<Place> =
                    pixels.iter().map(|pixel| pixel.corner.plus(distance.clone())).collect();
                let earlier = Index::linear(tap, &self.taps) * (self.groups() * group) + first;
                let (weights, padded) = (weights.plus(earlier * channels), self.image.padded);
                Round {
                    product,
                    activations: &activations,
                    padded,
                    weights,
                    channels,
                    groups,
                    lanes: f.target.widest(),
                }
                .add(b, sums);
            };
            b.tiles(rounds, unrolled, &mut |b, first, count| {
                (0..count).for_each(|number| round(b, first.clone() + number, product.round()));
            });
            round(b, rounds.into(), rest);
        });
    }
}
