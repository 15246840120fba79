//! A table's products in integers. The rows are rounded to bytes, and each run of them meets the weights' steps in
//! exact dot products. Only the runs are added as floats, in order, so every instruction set gives the same bits.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Table, TableUse};
use tosac_target::Dot;

use super::product::{Band, ROWS_AT_ONCE, ask_ahead};
use super::{Panel, vectors};
use crate::emit::Frame;
use crate::emit::lanes::across;
use crate::loops::{Builder, Expr, Format, Instruction, Place, Statement, Type, Var};
use crate::pack::TableRecipe;

/// Adding this rounds a small number to even, and leaves it in the low bits.
const ROUNDER: f32 = 12_582_912.0;
const LONGEST_RUN: usize = 32;

/// The rounded rows of a band, as records: for each run and then each row, its bytes, their scale and their sum.
pub struct Rounded<'a> {
    it: &'a Table,
    recipe: TableRecipe,
    block: usize,
    run: usize,
    height: usize,
    dot: Dot,
    records: Place,
}

impl<'a> Rounded<'a> {
    pub fn new(f: &Frame, b: &mut Builder, it: &'a Table, recipe: TableRecipe, height: usize) -> Self {
        let TableUse::Rounded { block } = it.usage else { unreachable!("the rows are rounded") };
        let is_long = [block, recipe.size].iter().all(|it| it.is_multiple_of(LONGEST_RUN));
        let run = if is_long { LONGEST_RUN } else { Table::LEAST_ROUNDED };
        let has = |dot: &Dot| f.target.multiplies.dots.contains(dot) && f.target.widest() > 1;
        let dot = [Dot::U8, Dot::Halves].into_iter().find(has).unwrap_or(Dot::I8);
        let records = f.scratch(b, DType::I8, recipe.depth / run * height * (run + 8));
        Self { it, recipe, block, run, height, dot, records }
    }

    /// The places of a record's bytes, scale and sum.
    fn record(&self, run: Index, row: Index) -> [Place; 3] {
        let bytes = self.records.plus((run * self.height + row) * (self.run + 8));
        let after = |storage, distance: usize| Place { storage, ..bytes.plus(self.run + distance) };
        [bytes.clone(), after(DType::F32, 0), after(DType::I32, 4)]
    }

    /// What is taken off unsigned steps before they are multiplied.
    fn lowered(&self) -> i64 {
        if self.dot == Dot::I8 && self.recipe.bits == 8 { 128 } else { 0 }
    }

    pub fn round(&self, f: &Frame, b: &mut Builder, band: &Band) {
        let (lanes, runs) = (f.target.lanes_for(Table::LEAST_ROUNDED), self.block / self.run);
        let float = |b: &mut Builder, number: f32| {
            b.literal(Type { kind: Kind::F32, lanes: 1 }, number.to_bits().into())
        };
        b.points(&[band.rows, self.recipe.depth / self.block], &[], &mut |b, at| {
            let first = (band.first.clone() + at[0].clone()) * self.recipe.depth + at[1].clone() * self.block;
            let load = |b: &mut Builder, run: &Index| -> Vec<Var> {
                let start = f.input(self.it.operand, first.clone() + run.clone() * self.run);
                (0..self.run)
                    .step_by(lanes)
                    .map(|at| b.load(start.plus(at), Format::Element, lanes, lanes))
                    .collect()
            };
            // As integers, magnitudes keep their order, and a NaN is the largest.
            let zero = b.literal(Type { kind: Kind::I32, lanes }, 0);
            let largest = b.accumulator(zero);
            b.repeat(runs, |b, run| {
                for values in load(b, &run) {
                    let bits = b.apply(Op::Bitcast(Kind::I32), &[values]);
                    let magnitudes = b.with(Op::And, bits, i32::MAX.into());
                    b.update(largest, Op::Max, magnitudes);
                }
            });
            let largest = across(b, Op::Max, largest);
            let largest = b.apply(Op::Bitcast(Kind::F32), &[largest]);
            let largest = b.lane(largest, 0);
            let [most, least, rounder] = [127.0, tosac_ir::Op::LEAST_ROUNDED, ROUNDER].map(|it| float(b, it));
            let raised = b.apply(Op::Max, &[largest, least]);
            let (scale, factor) = (b.apply(Op::Div, &[largest, most]), b.apply(Op::Div, &[most, raised]));
            b.repeat(runs, |b, run| {
                let values = load(b, &run);
                let step = |values: Var| {
                    let scaled = b.apply(Op::Mul, &[values, factor]);
                    let rounded = b.apply(Op::Add, &[scaled, rounder]);
                    let bits = b.apply(Op::Bitcast(Kind::I32), &[rounded]);
                    b.with(Op::Sub, bits, ROUNDER.to_bits().into())
                };
                let steps: Vec<Var> = values.into_iter().map(step).collect();
                self.write(b, self.record(at[1].clone() * runs + run, at[0].clone()), &steps, scale);
            });
        });
    }

    fn write(&self, b: &mut Builder, [bytes, into_scale, into_sum]: [Place; 3], steps: &[Var], scale: Var) {
        let lanes = b.ty(steps[0]).lanes;
        for first in (0..self.run).step_by(lanes) {
            // A word's low nibbles are its even steps, and they are multiplied first.
            let source =
                |at: usize| if self.recipe.bits == 4 { at / 8 * 8 + at % 4 * 2 + at % 8 / 4 } else { at };
            let from = source(first) / lanes;
            let other = steps[source(first + lanes - 1) / lanes];
            let values = vec![b.shuffle(
                steps[from],
                other,
                (first..first + lanes).map(|at| source(at) - from * lanes).collect(),
            )];
            b.push(Statement::Store {
                place: bytes.plus(first),
                values,
                count: lanes,
                clamp: Some(Range::stored(DType::I8)),
            });
        }
        b.store(into_scale, scale);
        let sums = steps
            .iter()
            .copied()
            .reduce(|sum, next| b.apply(Op::Add, &[sum, next]))
            .expect("a run has steps");
        let sum = across(b, Op::Add, sums);
        let sum = b.lane(sum, 0);
        let zero = if self.recipe.has_zeros { 1 } else { (1 << (self.recipe.bits - 1)) - self.lowered() };
        let surplus = b.with(Op::Mul, sum, -zero);
        b.store(into_sum, surplus);
    }

    /// For every four steps of a run, `vectors` of them in bytes. Sums of products fit 16 bits only for nibbles, so
    /// [`Dot::Halves`] gets a second list for the high ones of whole bytes.
    fn unpack(&self, b: &mut Builder, panel: &Panel, run: &Index, vectors: usize) -> Vec<Vec<Var>> {
        let (count, bits) = (self.run / self.recipe.per_word(), self.recipe.bits);
        let mut lists = vec![Vec::new(); 1 + usize::from(bits == 8 && self.dot == Dot::Halves)];
        for at in 0..count {
            let words: Vec<Var> =
                (0..vectors).map(|vector| panel.word(b, run.clone() * count + at, vector)).collect();
            if bits == 8 && lists.len() == 1 {
                let flip = (0x8080_8080_u32 as i32).into();
                lists[0].extend(
                    words
                        .into_iter()
                        .map(|word| if self.lowered() > 0 { b.with(Op::Xor, word, flip) } else { word }),
                );
                continue;
            }
            for (list, shift) in [(0, 0), (lists.len() - 1, 4)] {
                for &word in &words {
                    let word = if shift > 0 { b.with(Op::ShrUnsigned, word, shift) } else { word };
                    lists[list].push(b.with(Op::And, word, 0x0f0f_0f0f));
                }
            }
        }
        lists
    }

    /// Adds the products of `steps` and word `at` of `bytes` to `sum`.
    fn add_products(&self, f: &Frame, b: &mut Builder, sum: Var, steps: Var, (bytes, at): (&Place, usize)) {
        let (words, lanes) = (Place { storage: DType::I32, ..bytes.clone() }, b.ty(sum).lanes);
        let expr =
            if f.target.multiplies_by_lane() && f.target.multiplies.dots.contains(&Dot::I8) && lanes == 4 {
                let activations = b.load(words.plus(at / 4 * 4), Format::Element, 4, 4);
                Expr::Instruction(Instruction::DotLane(at % 4), vec![sum, activations, steps])
            } else {
                let word = b.load(words.plus(at), Format::Element, 1, 1);
                Expr::Dot(self.dot, [sum, steps, b.splat(word, lanes)])
            };
        b.push(Statement::Set(sum, expr));
    }

    /// Adds the products of one block of the weights to the band's sums.
    pub fn multiply(&self, f: &Frame, b: &mut Builder, band: &Band, panel: &Panel, block: &Index) {
        let (lanes, vectors, runs) = (panel.lanes, vectors(f.target), self.recipe.size / self.run);
        let words = Type { kind: Kind::I32, lanes };
        b.repeat(runs, |b, run| {
            let run = block.clone() * runs + run;
            ask_ahead(f, b, panel, &(run.clone() * self.run), self.run);
            let steps = self.unpack(b, panel, &run, vectors);
            let scales: Vec<Var> = (0..vectors).map(|vector| panel.scale(b, block, vector)).collect();
            let at_once = if self.dot == Dot::Halves { 2 } else { ROWS_AT_ONCE };
            b.tiles(band.rows, at_once, &mut |b, row, rows| {
                let records: Vec<_> =
                    (0..rows).map(|at| self.record(run.clone(), row.clone() + at)).collect();
                let cells: Vec<_> =
                    (0..rows).flat_map(|at| (0..vectors).map(move |vector| (at, vector))).collect();
                let surplus = |b: &mut Builder, (at, vector): (usize, usize)| {
                    let sum = b.load(records[at][2].clone(), Format::Element, 1, 1);
                    if !self.recipe.has_zeros {
                        return b.splat(sum, lanes);
                    }
                    let zero = panel.zero(b, block, vector);
                    let zero = if self.lowered() == 0 { zero } else { b.with(Op::Sub, zero, self.lowered()) };
                    b.apply(Op::Mul, &[zero, sum])
                };
                let mut totals: Vec<Option<Var>> = vec![None; cells.len()];
                for (list, steps) in steps.iter().enumerate() {
                    let start = |&cell: &(usize, usize)| {
                        let start =
                            if self.dot == Dot::Halves { b.literal(words, 0) } else { surplus(b, cell) };
                        b.accumulator(start)
                    };
                    let sums: Vec<Var> = cells.iter().map(start).collect();
                    for (word, steps) in steps.chunks(vectors).enumerate() {
                        for (&(at, vector), &sum) in cells.iter().zip(&sums) {
                            self.add_products(f, b, sum, steps[vector], (&records[at][0], word));
                        }
                    }
                    for ((&cell, sum), total) in cells.iter().zip(sums).zip(&mut totals) {
                        *total = Some(match self.dot {
                            Dot::Halves => {
                                let (so_far, both) = (
                                    total.unwrap_or_else(|| surplus(b, cell)),
                                    b.literal(words, 0x0001_0001 << (4 * list)),
                                );
                                b.value(words, Expr::Dot(Dot::I16, [so_far, sum, both]))
                            }
                            _ => sum,
                        });
                    }
                }
                for ((at, vector), total) in cells.iter().copied().zip(totals.into_iter().flatten()) {
                    let (place, own) = (
                        band.sum(panel, &(row.clone() + at), vector),
                        b.load(records[at][1].clone(), Format::Element, 1, 1),
                    );
                    let [total, scale] =
                        [b.apply(Op::Convert(Kind::F32), &[total]), b.apply(Op::Mul, &[scales[vector], own])];
                    let so_far = b.load(place.clone(), Format::Element, lanes, lanes);
                    let sum = b.value(Type { kind: Kind::F32, lanes }, Expr::MulAdd([so_far, total, scale]));
                    b.store(place, sum);
                }
            });
        });
    }
}
