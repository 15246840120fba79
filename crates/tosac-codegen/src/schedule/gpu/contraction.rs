//! Contractions as matrix products: a workgroup takes a tile of pixels by channels, and each thread a part of it.

use std::sync::Arc;

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Gpu;

use super::operands::{ONES, Operands, add_product};
use super::threads::{RUN, Team, fold_over, get, nearest, put, results, shared, tile_if_any, workgroups};
use super::tiling::Tiling;
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Expr, Statement, Type, Var};
use crate::pack::Recipe;
use crate::schedule::Schedule;

/// One thread's share of a product.
struct Worker<'a> {
    f: &'a Frame<'a>,
    operands: &'a Operands<'a>,
    bias: Arc<[i64]>,
    tiling: Tiling,
    /// The workgroup's batch, first row and first run of columns.
    origin: [Index; 3],
    thread: Index,
    /// The thread's slice, its first row in the tile, and its run of columns in the tile.
    own: [Index; 3],
    /// Row by row.
    sums: Vec<Var>,
    /// The sums of the bytes of each row and of each column, where zero points need them.
    margins: [Vec<Var>; 2],
}

pub struct Contraction<'a>(Operands<'a>);

impl<'a> Contraction<'a> {
    pub fn plan(job: Job, gpu: &Gpu, convolution: &'a Convolution) -> Self {
        Self(Operands::new(job, gpu, convolution))
    }
}

impl Schedule for Contraction<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        self.0.recipe(job).into_iter().collect()
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self(operands @ Operands { convolution, tiling, .. }) = self;
        let groups = tiling.groups(operands.size);
        workgroups(b, groups.iter().product(), tiling.threads(), |b, group, thread| {
            let tile = group.coordinates(&groups);
            let own = thread.coordinates(&[tiling.slices, tiling.down, tiling.across]);
            let zero = b.literal(Type { kind: convolution.kind, lanes: 1 }, 0);
            let mut zeros = |count: usize| (0..count).map(|_| b.accumulator(zero)).collect::<Vec<Var>>();
            let [by_row, by_column] = operands.corrections().map(|factor| usize::from(factor != 0));
            let worker = Worker {
                f,
                operands,
                bias: operands.bias(f.job),
                tiling: *tiling,
                origin: [tile[0].clone(), tile[1].clone() * tiling.height(), tile[2].clone() * tiling.across],
                thread,
                own: [own[0].clone(), own[1].clone() * tiling.rows, own[2].clone()],
                sums: zeros(tiling.rows * RUN),
                margins: [zeros(by_row * tiling.rows), zeros(by_column * RUN)],
            };
            match tiling.staged {
                Some(depth) => worker.multiply_staged(b, depth),
                None => worker.multiply_directly(b),
            }
            worker.finish(b);
        });
    }
}

impl Worker<'_> {
    fn rounds(&self) -> usize {
        self.operands.size.words.div_ceil(self.tiling.depth())
    }

    /// Words of a row of the tile. Rows past the last repeat it.
    fn activations(&self, b: &mut Builder, row: Index, run: &Index) -> Vec<Var> {
        let rows = self.operands.size.rows;
        let pixel = self.origin[0].clone() * rows + nearest(&(self.origin[1].clone() + row), rows);
        self.operands.activations(self.f, b, &pixel, run)
    }

    fn weights(&self, b: &mut Builder, word: &Index, run: Index) -> Vec<Var> {
        self.operands.weights(self.f, b, &self.origin[0], word, &(self.origin[2].clone() + run))
    }

    /// Adds the products of one word of each of the thread's rows and columns.
    fn accumulate(&self, b: &mut Builder, rows: &[Var], columns: &[Var]) {
        for (at, &sum) in self.sums.iter().enumerate() {
            add_product(b, self.operands.has_bytes(), sum, rows[at / RUN], columns[at % RUN]);
        }
        for (&sum, &word) in self.margins[0].iter().zip(rows).chain(self.margins[1].iter().zip(columns)) {
            let ones = b.literal(b.ty(word), ONES);
            add_product(b, true, sum, word, ones);
        }
    }

    fn multiply_directly(&self, b: &mut Builder) {
        let [slice, first, columns] = &self.own;
        b.repeat(self.rounds(), |b, round| {
            let run = round * self.tiling.slices + slice.clone();
            let rows: Vec<Vec<Var>> =
                (0..self.tiling.rows).map(|row| self.activations(b, first.clone() + row, &run)).collect();
            for step in 0..RUN {
                let columns = self.weights(b, &(run.clone() * RUN + step), columns.clone());
                self.accumulate(b, &rows.iter().map(|words| words[step]).collect::<Vec<_>>(), &columns);
            }
        });
    }

    /// The threads copy `depth` words of the tile's rows and columns to shared memory, and then all use them.
    fn multiply_staged(&self, b: &mut Builder, depth: usize) {
        let (tiling, kind) = (self.tiling, self.operands.convolution.kind);
        // An odd distance between rows puts them in different banks.
        let pitch = depth + 1;
        let (rows, columns) =
            (shared(b, kind, tiling.height() * pitch), shared(b, kind, depth * tiling.width()));
        b.repeat(self.rounds(), |b, round| {
            self.share_out(b, tiling.height(), depth / RUN, |b, row, run| {
                let words = self.activations(b, row.clone(), &(round.clone() * (depth / RUN) + run.clone()));
                let place = rows.plus(row * pitch + run * RUN);
                words.into_iter().enumerate().for_each(|(step, word)| put(b, place.plus(step), word));
            });
            self.share_out(b, depth, tiling.across, |b, word, run| {
                let words = self.weights(b, &(round.clone() * depth + word.clone()), run.clone());
                let place = columns.plus(word * tiling.width() + run * RUN);
                words.into_iter().enumerate().for_each(|(step, word)| put(b, place.plus(step), word));
            });
            b.barrier();
            b.repeat(depth, |b, word| {
                let first = rows.plus(self.own[1].clone() * pitch + word.clone());
                let rows: Vec<Var> = (0..tiling.rows).map(|row| get(b, first.plus(row * pitch))).collect();
                let first = columns.plus(word * tiling.width() + self.own[2].clone() * RUN);
                let columns: Vec<Var> = (0..RUN).map(|column| get(b, first.plus(column))).collect();
                self.accumulate(b, &rows, &columns);
            });
            b.barrier();
        });
    }

    /// Runs `body` once in the workgroup for each point of `outer` by `inner`.
    fn share_out(
        &self,
        b: &mut Builder,
        outer: usize,
        inner: usize,
        body: impl Fn(&mut Builder, Index, Index),
    ) {
        let threads = self.tiling.threads();
        b.repeat((outer * inner).div_ceil(threads), |b, turn| {
            let item = turn * threads + self.thread.clone();
            let (quotient, remainder) = item.div_rem(inner);
            b.below(&item, outer * inner, |b| body(b, quotient, remainder));
        });
    }

    fn finish(&self, b: &mut Builder) {
        let (Tiling { slices, down, across, .. }, size) = (self.tiling, self.operands.size);
        let corrected = |(at, &sum): (usize, &Var)| {
            let margins = [self.margins[0].get(at / RUN), self.margins[1].get(at % RUN)];
            margins.into_iter().zip(self.operands.corrections()).fold(sum, |sum, (margin, factor)| {
                let correction = margin.map(|&margin| b.with(Op::Mul, margin, factor));
                correction.map_or(sum, |correction| b.apply(Op::Add, &[sum, correction]))
            })
        };
        let sums: Vec<Var> = self.sums.iter().enumerate().map(corrected).collect();
        let (thread, slice) = (self.thread.clone(), self.own[0].clone());
        let team = Team { threads: self.tiling.threads(), thread, slices, slice, stride: down * across };
        let add = |b: &mut Builder, first, second| b.apply(Op::Add, &[first, second]);
        fold_over(b, &team, &sums, add, |b, sums| {
            let [row, run] = [1, 2].map(|axis| self.origin[axis].clone() + self.own[axis].clone());
            tile_if_any(b, run, size.columns, RUN, &mut |b, column, count| {
                self.store(b, row.clone(), &column, count, sums);
            });
        });
    }

    /// Stores the rows of `sums` that exist. The epilogue is most of what a driver compiles, so it is written once,
    /// in a loop whose rounds move the next row's sums to the front.
    fn store(&self, b: &mut Builder, first: Index, column: &Index, count: usize, sums: &[Var]) {
        let (f, rows, kind) = (self.f, self.operands.size.rows, self.operands.convolution.kind);
        let held: Vec<Var> = sums.iter().map(|&sum| b.accumulator(sum)).collect();
        b.repeat(self.tiling.rows, |b, round| {
            let row = first + round;
            let pixel = (self.origin[0].clone() * rows + row.clone()).coordinates(&f.kernel.shape[..3]);
            let points: Vec<Vec<Index>> =
                (0..count).map(|step| [&pixel[..], &[column.clone() + step]].concat()).collect();
            b.below(&row, rows, |b| {
                let biased = |(at, &sum): (&Vec<Index>, &Var)| {
                    let bias = f.parameter(b, (&self.bias, kind), at[3].clone(), Span::SCALAR, 0);
                    b.apply(Op::Add, &[sum, bias])
                };
                let anchors: Vec<Var> = points.iter().zip(&held).map(biased).collect();
                results(f, b, &points, &anchors);
            });
            for (&front, &next) in held.iter().zip(&held[RUN..]) {
                b.push(Statement::Set(front, Expr::Copy(next)));
            }
        });
    }
}
