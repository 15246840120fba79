//! Sums of 16-bit products with half the multiplications, for cores that have more adders than multipliers.
//!
//! `(a + w)(b + v)` is `av + bw` and a surplus of `ab + vw`. The weights' part of that is taken from the bias, and a
//! pixel's part is computed once for all its channels. Sums wrap, so the result is exact.

use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Dot;

use super::Context;
use super::weights::Centred;
use crate::loops::{Expr, Format, Place, Statement, Type, Var};

/// The vectors in which a pixel's surplus is summed. Wider ones cost more to fold than they save.
const LANES: usize = 4;
/// With shorter runs or fewer channels, the surplus costs more than the products save.
const LEAST_RUN: usize = 16;
const LEAST_CHANNELS: usize = 16;
/// Weights that still fit 16 bits when an 8-bit activation is added.
const SMALL: Range = Range(-(1 << 14), 1 << 14);

/// What crossing the first `rounds` pairs of `run` with the next adds to a sum.
pub fn surplus_of_weights(run: &[i32], rounds: usize) -> i64 {
    let (first, rest) = run.split_at(2 * rounds);
    first.iter().zip(rest).map(|(&a, &b)| i64::from(a) * i64::from(b)).sum()
}

impl Context<'_> {
    /// How many rounds of a run of activations to cross with as many others.
    pub(super) fn crossed_rounds(&self, it: &Convolution, weights: &Centred, run: usize) -> usize {
        let edge = self.graph.edge(it.input.tensor);
        let exact = it.dot == Some(Dot::I16) && edge.ty.dtype.size() == 1 && weights.range.within(SMALL);
        let possible = exact
            && self.is_padded(it.input.tensor)
            && edge.layout.block.is_none()
            && self.target.vectors.lanes.contains(&LANES);
        let pays =
            self.target.multiplies.scarce && run >= LEAST_RUN && self.kernel.shape[3] >= LEAST_CHANNELS;
        if possible && pays != self.variant.other_products { run / (4 * LANES) * LANES } else { 0 }
    }

    /// What crossing adds to the sums of each of `count` pixels. `runs` gives their activations under one of `taps`.
    pub(super) fn surplus_of_pixels(
        &mut self,
        rounds: usize,
        taps: &[usize],
        count: usize,
        runs: &dyn Fn(&Self, &[Index]) -> Vec<Place>,
    ) -> Vec<Var> {
        if rounds == 0 {
            return Vec::new();
        }
        let zero = self.b.literal(Type { kind: Kind::I32, lanes: LANES }, 0);
        let sums: Vec<Var> = (0..count).map(|_| self.b.accumulator(zero)).collect();
        self.points(taps, &[], &mut |cx, tap| {
            cx.repeat(rounds / LANES, |cx, vector| {
                for (run, &sum) in runs(cx, tap).iter().zip(&sums) {
                    let place = |half: usize| run.plus((vector.clone() * LANES + half * rounds) * 2usize);
                    let [a, b] = [0, 1].map(|half| cx.b.load(place(half), Format::Word, LANES, LANES));
                    cx.multiply_add(Some(Dot::I16), sum, a, b);
                }
            });
        });
        let mut fold = |sum: Var| {
            let total = [2, 1].into_iter().fold(sum, |sum, distance| {
                let others = self.b.shuffle(sum, sum, (0..LANES).map(|lane| lane ^ distance).collect());
                self.b.apply(Op::Add, &[sum, others])
            });
            self.b.lane(total, 0)
        };
        sums.into_iter().map(&mut fold).collect()
    }

    /// Adds the first `2 · rounds` rounds of each of `runs` to its row of `sums`. `weights` gives a round's first vector.
    pub(super) fn cross(
        &mut self,
        rounds: usize,
        unrolled: usize,
        runs: &[Place],
        weights: &dyn Fn(Index) -> Place,
        sums: &[Vec<Var>],
    ) {
        self.tiles(rounds, unrolled, &mut |cx, first, count| {
            for round in (0..count).map(|number| first.clone() + number) {
                let both = [round.clone(), round + rounds];
                cx.b.forget();
                for (run, sums) in runs.iter().zip(sums) {
                    let lanes = cx.b.ty(sums[0]).lanes;
                    let [a, b] = both.clone().map(|round| {
                        let word = cx.word(run.plus(round * 2usize));
                        cx.b.splat(word, lanes)
                    });
                    for (vector, &sum) in sums.iter().enumerate() {
                        let weights = both.clone().map(|round| weights(round).plus(2 * lanes * vector));
                        cx.b.push(Statement::Set(sum, Expr::CrossedDot { weights, operands: [sum, a, b] }));
                    }
                }
            }
        });
    }
}
