//! Contractions as matrix products: a workgroup takes a tile of pixels by channels, and each thread a part of it.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Gpu;

use super::operands::{ONES, Operands};
use super::threads::{RUN, Team, nearest};
use super::tiling::Tiling;
use crate::loops::{Expr, Statement, Type, Var};
use crate::schedule::Context;
use crate::schedule::memory::Span;

/// One thread's share of a product.
struct Worker<'a> {
    operands: &'a Operands<'a>,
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

impl Context<'_> {
    pub(super) fn gpu_contraction(&mut self, gpu: &Gpu, convolution: &Convolution) {
        let mut operands = Operands::new(self, convolution);
        let tiling = Tiling::choose(gpu, operands.size);
        operands.prepare(self, tiling);
        let groups = tiling.groups(operands.size);
        self.workgroups(groups.iter().product(), tiling.threads(), |cx, group, thread| {
            let tile = group.coordinates(&groups);
            let own = thread.coordinates(&[tiling.slices, tiling.down, tiling.across]);
            let zero = cx.b.literal(Type { kind: convolution.kind, lanes: 1 }, 0);
            let mut zeros = |count: usize| (0..count).map(|_| cx.b.accumulator(zero)).collect::<Vec<Var>>();
            let [by_row, by_column] = operands.corrections().map(|factor| usize::from(factor != 0));
            let worker = Worker {
                operands: &operands,
                tiling,
                origin: [tile[0].clone(), tile[1].clone() * tiling.height(), tile[2].clone() * tiling.across],
                thread,
                own: [own[0].clone(), own[1].clone() * tiling.rows, own[2].clone()],
                sums: zeros(tiling.rows * RUN),
                margins: [zeros(by_row * tiling.rows), zeros(by_column * RUN)],
            };
            match tiling.staged {
                Some(depth) => worker.multiply_staged(cx, depth),
                None => worker.multiply_directly(cx),
            }
            worker.finish(cx);
        });
    }
}

impl Worker<'_> {
    fn rounds(&self) -> usize {
        self.operands.size.words.div_ceil(self.tiling.depth())
    }

    /// Words of a row of the tile. Rows past the last repeat it.
    fn activations(&self, cx: &mut Context, row: Index, run: &Index) -> Vec<Var> {
        let rows = self.operands.size.rows;
        let pixel = self.origin[0].clone() * rows + nearest(&(self.origin[1].clone() + row), rows);
        self.operands.activations(cx, &pixel, run)
    }

    fn weights(&self, cx: &mut Context, word: &Index, run: Index) -> Vec<Var> {
        self.operands.weights(cx, &self.origin[0], word, &(self.origin[2].clone() + run))
    }

    /// Adds the products of one word of each of the thread's rows and columns.
    fn accumulate(&self, cx: &mut Context, rows: &[Var], columns: &[Var]) {
        for (at, &sum) in self.sums.iter().enumerate() {
            cx.add_product(self.operands.has_bytes(), sum, rows[at / RUN], columns[at % RUN]);
        }
        for (&sum, &word) in self.margins[0].iter().zip(rows).chain(self.margins[1].iter().zip(columns)) {
            let ones = cx.b.literal(cx.b.ty(word), ONES);
            cx.add_product(true, sum, word, ones);
        }
    }

    fn multiply_directly(&self, cx: &mut Context) {
        let [slice, first, columns] = &self.own;
        cx.repeat(self.rounds(), |cx, round| {
            let run = round * self.tiling.slices + slice.clone();
            let rows: Vec<Vec<Var>> =
                (0..self.tiling.rows).map(|row| self.activations(cx, first.clone() + row, &run)).collect();
            for step in 0..RUN {
                let columns = self.weights(cx, &(run.clone() * RUN + step), columns.clone());
                self.accumulate(cx, &rows.iter().map(|words| words[step]).collect::<Vec<_>>(), &columns);
            }
        });
    }

    /// The threads copy `depth` words of the tile's rows and columns to shared memory, and then all use them.
    fn multiply_staged(&self, cx: &mut Context, depth: usize) {
        let (tiling, kind) = (self.tiling, self.operands.convolution.kind);
        // An odd distance between rows puts them in different banks.
        let pitch = depth + 1;
        let (rows, columns) =
            (cx.shared(kind, tiling.height() * pitch), cx.shared(kind, depth * tiling.width()));
        cx.repeat(self.rounds(), |cx, round| {
            self.share_out(cx, tiling.height(), depth / RUN, |cx, row, run| {
                let words = self.activations(cx, row.clone(), &(round.clone() * (depth / RUN) + run.clone()));
                let place = rows.plus(row * pitch + run * RUN);
                words.into_iter().enumerate().for_each(|(step, word)| cx.put(place.plus(step), word));
            });
            self.share_out(cx, depth, tiling.across, |cx, word, run| {
                let words = self.weights(cx, &(round.clone() * depth + word.clone()), run.clone());
                let place = columns.plus(word * tiling.width() + run * RUN);
                words.into_iter().enumerate().for_each(|(step, word)| cx.put(place.plus(step), word));
            });
            cx.b.barrier();
            cx.repeat(depth, |cx, word| {
                let first = rows.plus(self.own[1].clone() * pitch + word.clone());
                let rows: Vec<Var> = (0..tiling.rows).map(|row| cx.get(first.plus(row * pitch))).collect();
                let first = columns.plus(word * tiling.width() + self.own[2].clone() * RUN);
                let columns: Vec<Var> = (0..RUN).map(|column| cx.get(first.plus(column))).collect();
                self.accumulate(cx, &rows, &columns);
            });
            cx.b.barrier();
        });
    }

    /// Runs `body` once in the workgroup for each point of `outer` by `inner`.
    fn share_out(
        &self,
        cx: &mut Context,
        outer: usize,
        inner: usize,
        body: impl Fn(&mut Context, Index, Index),
    ) {
        let threads = self.tiling.threads();
        cx.repeat((outer * inner).div_ceil(threads), |cx, turn| {
            let item = turn * threads + self.thread.clone();
            let (quotient, remainder) = item.div_rem(inner);
            cx.below(&item, outer * inner, |cx| body(cx, quotient, remainder));
        });
    }

    fn finish(&self, cx: &mut Context) {
        let (Tiling { slices, down, across, .. }, size) = (self.tiling, self.operands.size);
        let corrected = |(at, &sum): (usize, &Var)| {
            let margins = [self.margins[0].get(at / RUN), self.margins[1].get(at % RUN)];
            margins.into_iter().zip(self.operands.corrections()).fold(sum, |sum, (margin, factor)| {
                let correction = margin.map(|&margin| cx.b.with(Op::Mul, margin, factor));
                correction.map_or(sum, |correction| cx.b.apply(Op::Add, &[sum, correction]))
            })
        };
        let sums: Vec<Var> = self.sums.iter().enumerate().map(corrected).collect();
        let (thread, slice) = (self.thread.clone(), self.own[0].clone());
        let team = Team { threads: self.tiling.threads(), thread, slices, slice, stride: down * across };
        let add = |cx: &mut Context, a, b| cx.b.apply(Op::Add, &[a, b]);
        cx.fold_over(&team, &sums, add, |cx, sums| {
            let [row, run] = [1, 2].map(|axis| self.origin[axis].clone() + self.own[axis].clone());
            cx.tile_if_any(run, size.columns, RUN, &mut |cx, column, count| {
                self.store(cx, row.clone(), &column, count, sums);
            });
        });
    }

    /// Stores the rows of `sums` that exist. The epilogue is most of what a driver compiles, so it is written once,
    /// in a loop whose rounds move the next row's sums to the front.
    fn store(&self, cx: &mut Context, first: Index, column: &Index, count: usize, sums: &[Var]) {
        let (rows, kind) = (self.operands.size.rows, self.operands.convolution.kind);
        let held: Vec<Var> = sums.iter().map(|&sum| cx.b.accumulator(sum)).collect();
        cx.repeat(self.tiling.rows, |cx, round| {
            let row = first + round;
            let pixel = (self.origin[0].clone() * rows + row.clone()).coordinates(&cx.kernel.shape[..3]);
            let points: Vec<Vec<Index>> =
                (0..count).map(|step| [&pixel[..], &[column.clone() + step]].concat()).collect();
            cx.below(&row, rows, |cx| {
                let biased = |(at, &sum): (&Vec<Index>, &Var)| {
                    let bias = cx.parameter(&self.operands.bias, kind, at[3].clone(), Span::SCALAR, 0);
                    cx.b.apply(Op::Add, &[sum, bias])
                };
                let anchors: Vec<Var> = points.iter().zip(&held).map(biased).collect();
                cx.results(&points, &anchors);
            });
            for (&front, &next) in held.iter().zip(&held[RUN..]) {
                cx.b.push(Statement::Set(front, Expr::Copy(next)));
            }
        });
    }
}
