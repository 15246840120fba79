//! Convolutions and matrix products, as tiles of pixels by output channels that stay in registers.
//!
//! The input has its padding as a halo, so a tile reads it in place. Each round of the inner loop repeats a
//! group of one pixel's activations across a vector, and multiplies it by a vector of packed weights.

mod plan;
mod surplus;
mod weights;

pub use plan::{is_flat, keeps_narrow};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};

use super::panels::Panels;
use super::tile::MicroTile;
use super::{Rows, Schedule};
use crate::emit::products::{accumulator_storage, multiply_add, packed};
use crate::emit::{Frame, Span, crossed, word};
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Statement, Type, Var};
use crate::pack::{Form, Recipe, Run};

/// Products in one round of the inner loop, after unrolling.
const UNROLLED_PRODUCTS: usize = 32;
/// Registers beside the sums that a tile needs to be unrolled.
const SPARE_REGISTERS: usize = 5;
/// An epilogue with more terms is a loop over the tile's pixels, with this many vectors in a round.
const LONG_EPILOGUE: usize = 28;
const EPILOGUE_CHAINS: usize = 4;

pub struct Contraction<'a> {
    it: &'a Convolution,
    tile: MicroTile,
    panels: Panels,
    /// The taps that need a loop of their own, and the consecutive elements that each tap covers.
    taps: [usize; 2],
    run: usize,
    /// The elements of a run that one round takes.
    group: usize,
    /// The type of the packed weights.
    storage: DType,
    /// What was added to every weight to make it a byte.
    shift: i32,
    surplus: Surplus,
    /// Whether all pixels count as one row.
    flat: bool,
    /// Into how many bands the pixels are cut, if each block of weights passes over a whole band.
    bands: Option<usize>,
}

/// What all the sums of a pixel have too much of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Surplus {
    None,
    /// `shift · Σ activations`, which one more column of the tile sums.
    Column,
    /// The same, summed along the run before the tile.
    Shift,
    /// From crossing this many rounds at the start of each run with as many after them.
    Crossed(usize),
}

/// The pixels of a tile.
struct Strip<'a> {
    /// The image and the row, unless the pixels are flat, and the first of them.
    row: &'a [Index],
    first: Index,
    pixels: Vec<Vec<Index>>,
    /// Where each one's surplus is, if it is summed before the tile.
    surplus: Option<Place>,
    /// Which of how many tiles of a band it is, if they fetch the next block of weights between them.
    turn: Option<(Index, usize)>,
}

/// A first channel, and how many there are from it on.
type Block<'a> = (&'a Index, usize);

impl Schedule for Contraction<'_> {
    fn multiplications(&self, job: Job) -> u64 {
        job.kernel.macs() - job.kernel.macs() / self.steps().max(1) as u64 * self.crossed() as u64
    }

    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let narrow = self.it.kind == Kind::F32 && self.storage != DType::F32;
        let recipe = || Recipe {
            panels: self.panels.channels(job.target, job.kernel.shape[3]),
            slots: Run::padded(self.taps[0] * self.taps[1], self.run, self.group),
            group: self.group,
            storage: self.storage,
            form: if narrow { Form::Narrow } else { Form::Shifted(self.shift) },
        };
        matches!(self.it.weights, Weights::Constant(_)).then(recipe).into_iter().collect()
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (shape, bias) = (&f.kernel.shape, self.bias(f, b));
        let all = shape[0] * shape[1] * shape[2];
        let (rows, length) = if self.flat { (1, all) } else { (shape[0] * shape[1], shape[2]) };
        let (channels, pixels, block) = (shape[3], self.tile.pixels, self.tile.channels());
        let Some(bands) = self.bands else {
            return b.tasks(&[rows, length.div_ceil(pixels)], |b, at| {
                b.tile(at[1].clone(), length, pixels, &mut |b, first, height| {
                    self.all_channels(f, b, &bias, &at[0].coordinates(&shape[..2]), (first, height));
                });
            });
        };
        let fetches = f.packs_alike() && matches!(self.it.weights, Weights::Constant(_));
        b.tasks(&[bands, channels.div_ceil(block)], |b, at| {
            b.tile(at[1].clone(), channels, block, &mut |b, channel, width| {
                let tile = |b: &mut Builder, row: &[Index], first: Index, height| {
                    let before = if self.flat { Index::default() } else { Index::linear(row, &shape[..2]) };
                    let (across, number) = (length.div_ceil(pixels), first.div_rem(pixels).0);
                    let turns = (rows * across / bands).max(1);
                    let turn = fetches.then(|| ((before * across + number).div_rem(turns).1, turns));
                    let strip = Strip { turn, ..self.strip(f, b, row, (first, height)) };
                    self.micro_tile(f, b, &bias, &strip, (&channel, width));
                };
                if self.flat && bands > 1 {
                    return b.band(&at[0], bands, length, pixels, |b, number| {
                        b.tile(number, length, pixels, &mut |b, first, height| tile(b, &[], first, height));
                    });
                }
                b.band(&at[0], bands, rows, 1, |b, row| {
                    let row = row.coordinates(&shape[..2]);
                    b.tiles(length, pixels, &mut |b, first, height| tile(b, &row, first, height));
                });
            });
        });
    }
}

impl Rows for Contraction<'_> {
    fn emit_row(&self, f: &Frame, b: &mut Builder, image: &Index, row: &Index) {
        let (bias, row) = (self.bias(f, b), [image.clone(), row.clone()]);
        b.tiles(f.kernel.shape[2], self.tile.pixels, &mut |b, first, height| {
            self.all_channels(f, b, &bias, &row, (first, height));
        });
    }
}

impl Contraction<'_> {
    /// Rounds under each tap.
    fn steps(&self) -> usize {
        self.run.div_ceil(self.group)
    }

    fn crossed(&self) -> usize {
        if let Surplus::Crossed(rounds) = self.surplus { rounds } else { 0 }
    }

    fn bias(&self, f: &Frame, b: &mut Builder) -> Place {
        let zero_point = self.it.input.fill - f.edge(self.it.input.tensor).layout.offset;
        let of_channel = |weights: &[i32]| {
            weights.chunks(self.run).map(|run| crossed::surplus_of_weights(run, self.crossed())).sum()
        };
        let surplus: Vec<i64> =
            f.filters.filter(|_| self.crossed() > 0).map(|it| it.map(of_channel)).unwrap_or_default();
        let bias = |channel: usize| {
            f.summary.bias(self.it, channel, zero_point) - surplus.get(channel).unwrap_or(&0)
        };
        let lanes = self.panels.channels(f.target, f.kernel.shape[3]).concat();
        f.table(
            b,
            accumulator_storage(self.it.kind),
            lanes.into_iter().map(|channel| channel.map_or(0, bias)),
        )
    }

    fn all_channels(&self, f: &Frame, b: &mut Builder, bias: &Place, row: &[Index], pixels: (Index, usize)) {
        let strip = self.strip(f, b, row, pixels);
        b.tiles(f.kernel.shape[3], self.tile.channels(), &mut |b, channel, width| {
            self.micro_tile(f, b, bias, &strip, (&channel, width));
        });
    }

    fn pixel(&self, f: &Frame, row: &[Index], number: Index) -> Vec<Index> {
        if self.flat { number.coordinates(&f.kernel.shape[..3]) } else { [row, &[number]].concat() }
    }

    fn strip<'r>(
        &self,
        f: &Frame,
        b: &mut Builder,
        row: &'r [Index],
        (first, height): (Index, usize),
    ) -> Strip<'r> {
        let pixels: Vec<_> = (0..height).map(|number| self.pixel(f, row, first.clone() + number)).collect();
        Strip { row, first, surplus: self.sum_surplus(f, b, &pixels), pixels, turn: None }
    }

    /// The start of what a tap covers, for each of `pixels`.
    fn runs(&self, f: &Frame, pixels: &[Vec<Index>], tap: &[Index]) -> Vec<Place> {
        pixels.iter().map(|pixel| f.under(self.it, pixel, tap, Index::default())).collect()
    }

    fn micro_tile(
        &self,
        f: &Frame,
        b: &mut Builder,
        bias: &Place,
        strip @ Strip { pixels, surplus, .. }: &Strip,
        block: Block,
    ) {
        let ((channel, width), lanes) = (block, self.panels.lanes);
        let vectors = self.panels.vectors(width);
        b.forget();
        let bias = bias.plus(channel.clone());
        let mut initial: Vec<Var> =
            (0..vectors).map(|number| packed(b, &bias, number, lanes, None)).collect();
        initial
            .extend((self.surplus == Surplus::Column).then(|| b.literal(Type { kind: Kind::I32, lanes }, 0)));
        let mut start = |pixel: usize, bias: Var| {
            let surplus = surplus.as_ref().map(|place| b.load(place.plus(pixel), Format::Element, 1, 1));
            let value = surplus.map_or(bias, |surplus| b.apply(Op::Sub, &[bias, surplus]));
            b.accumulator(value)
        };
        let mut sums: Vec<Vec<Var>> = Vec::new();
        for pixel in 0..pixels.len() {
            let twin = sums
                .last()
                .filter(|_| pixel % 2 == 1 && self.panels.ends_in_twins(width))
                .map(|it| it[vectors - 1]);
            let own = &initial[..initial.len() - twin.iter().len()];
            sums.push(own.iter().map(|&bias| start(pixel, bias)).chain(twin).collect());
        }
        b.points(&self.taps, &[], &mut |b, tap| self.under_tap(f, b, strip, block, tap, &sums));

        b.forget();
        let result = |b: &mut Builder, pixel: usize, column: usize| match sums[pixel][column] {
            sum if pixel > 0 && sums[pixel - 1][column] == sum => {
                b.shuffle(sum, sum, (0..lanes).map(|it| it ^ (lanes / 2)).collect())
            }
            sum => sums[pixel].get(vectors).map_or(sum, |&surplus| b.apply(Op::Sub, &[sum, surplus])),
        };
        self.epilogue(f, b, strip, block, &result);
    }

    /// Finishes a tile. `result` gives the sums of a pixel and a vector of channels.
    fn epilogue(
        &self,
        f: &Frame,
        b: &mut Builder,
        strip: &Strip,
        (channel, width): Block,
        result: &dyn Fn(&mut Builder, usize, usize) -> Var,
    ) {
        let (height, lanes, vectors) = (strip.pixels.len(), self.panels.lanes, self.panels.vectors(width));
        let spans = self.panels.spans(width);
        let finish = |b: &mut Builder,
                      pixel: &[Index],
                      (start, span): (usize, Span),
                      sums: &dyn Fn(&mut Builder, usize) -> Var| {
            let sums: Vec<Var> = (0..span.parts).map(|part| sums(b, start / lanes + part)).collect();
            f.finish(b, &[pixel, &[channel.clone() + start]].concat(), 3, span, &sums);
        };
        if !f.target.is_roomy()
            || lanes == 1
            || height * vectors <= EPILOGUE_CHAINS
            || f.kernel.terms().len() <= LONG_EPILOGUE
        {
            for (number, pixel) in strip.pixels.iter().enumerate() {
                spans.iter().for_each(|&span| finish(b, pixel, span, &|b, column| result(b, number, column)));
            }
            return;
        }
        let held = f.scratch(b, accumulator_storage(self.it.kind), 4 * height * vectors * lanes);
        for at in 0..height * vectors {
            let values = vec![result(b, at / vectors, at % vectors)];
            b.push(Statement::Store { place: held.plus(at * lanes), values, count: lanes, clamp: None });
        }
        b.tiles(height, EPILOGUE_CHAINS.div_ceil(vectors), &mut |b, first, count| {
            let mut chains = Vec::new();
            for number in (0..count).map(|it| first.clone() + it) {
                let (pixel, sums) = (
                    self.pixel(f, strip.row, strip.first.clone() + number.clone()),
                    held.plus(number * (vectors * lanes)),
                );
                chains.extend(spans.iter().map(|&span| {
                    b.block(|b| finish(b, &pixel, span, &|b, column| packed(b, &sums, column, lanes, None)))
                }));
            }
            b.interleave(chains);
        });
    }

    /// The inner loop.
    fn under_tap(
        &self,
        f: &Frame,
        b: &mut Builder,
        Strip { pixels, turn, .. }: &Strip,
        block: Block,
        tap: &[Index],
        sums: &[Vec<Var>],
    ) {
        let (crossed, products) = (self.crossed(), sums.len() * sums[0].len());
        // C compilers start the loads of an unrolled round early, and spill a float's sum to make room for them.
        let is_tight = self.it.kind == Kind::F32
            && products + SPARE_REGISTERS > f.target.vectors.registers
            && f.target.widest() > 1;
        let most = if is_tight { 1 } else { (UNROLLED_PRODUCTS / products).clamp(1, 8) };
        if crossed > 0 {
            let weights = |step, column| self.packed_place(f, block, column, tap, step);
            crossed::add_products(b, (crossed, most.div_ceil(2)), &self.runs(f, pixels, tap), &weights, sums);
        }
        let plain = self.steps() - 2 * crossed;
        let unrolled = if plain <= 2 * most + 1 { plain.max(1) } else { most };
        // Inside one block of channels, addresses need no division.
        let blocks = f.edge(self.it.input.tensor).layout.block.filter(|_| self.group > 1);
        let stretch = blocks.map_or(self.steps(), |block| block[2] / self.group).max(1);
        // Only packed weights have zeros to meet what follows a run.
        let unpadded = matches!(self.it.weights, Weights::Activation(_)) || self.surplus == Surplus::Column;
        let odd = usize::from(unpadded && !self.run.is_multiple_of(self.group));
        let rounds = |b: &mut Builder, first: Index, count: usize| {
            turn.iter().for_each(|turn| self.ask_ahead(f, b, (pixels, block), turn, tap, (&first, count)));
            (0..count)
                .for_each(|number| self.round(f, b, (pixels, block), tap, first.clone() + number, sums));
        };
        b.tiles(plain - odd, stretch, &mut |b, first, count| {
            let first = first + 2 * crossed;
            b.tiles(count, unrolled, &mut |b, step, count| rounds(b, first.clone() + step, count));
        });
        rounds(b, Index::from(self.steps() - 1), odd);
    }

    /// Every accumulator of the tile gains one group of products.
    fn round(
        &self,
        f: &Frame,
        b: &mut Builder,
        (pixels, block): (&[Vec<Index>], Block),
        tap: &[Index],
        step: Index,
        sums: &[Vec<Var>],
    ) {
        let (it, rows, columns) = (self.it, pixels.len(), sums[0].len());
        // A dot product takes its whole group at once.
        for slot in 0..if it.dot.is_some() { 1 } else { self.group } {
            b.forget();
            let (mut activations, mut weights) = (vec![None; rows], vec![None; columns]);
            for (row, column) in MicroTile::order(rows, columns) {
                let mut activation = *activations[row].get_or_insert_with(|| {
                    let place = f.under(it, &pixels[row], tap, step.clone() * self.group + slot);
                    let loaded = match it.dot {
                        None => b.load(place, Format::Element, 1, 1),
                        Some(_) if f.is_padded(it.input.tensor) => word(b, place),
                        Some(_) => b.load(place, Format::Word, 1, 1),
                    };
                    match it.weights {
                        Weights::Constant(_) => loaded,
                        Weights::Activation(_) => f.less(b, loaded, it.input.tensor, it.input.fill),
                    }
                });
                // Twins gain their products together, in the turn of the second.
                if sums.get(row + 1).is_some_and(|next| next[column] == sums[row][column]) {
                    continue;
                }
                if let Some(first) = row
                    .checked_sub(1)
                    .filter(|&it| sums[it][column] == sums[row][column])
                    .and_then(|it| activations[it])
                {
                    let lanes = self.panels.lanes;
                    let [lower, upper] = [first, activation].map(|it| b.splat(it, lanes));
                    activation =
                        b.shuffle(lower, upper, (0..lanes).map(|it| it + it / (lanes / 2) * lanes).collect());
                }
                let weight = *weights[column].get_or_insert_with(|| match it.weights {
                    _ if column == self.panels.vectors(block.1) => self.shifts(b, &step),
                    Weights::Constant(_) => {
                        self.packed_weights(f, b, (block, column), tap, (step.clone(), slot))
                    }
                    Weights::Activation(tensor) => self.activation_weights(
                        f,
                        b,
                        (tensor, &pixels[0][0]),
                        (block, column),
                        step.clone() * self.group,
                    ),
                });
                multiply_add(b, it.dot, sums[row][column], activation, weight);
            }
        }
    }
}
