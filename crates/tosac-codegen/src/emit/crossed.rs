//! Sums of 16-bit products with half the multiplications, for cores that have more adders than multipliers.
//!
//! `(a + w)(b + v)` is `av + bw` and a surplus of `ab + vw`. The weights' part of that is taken from the bias, and a
//! pixel's part is shared by a tile's channels. Sums wrap, so the result is exact.

use tosac_opt::expr::Range;
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Dot;

use super::access::word;
use super::products::multiply_add;
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Place, Statement, Var};

/// The vectors in which a pixel's surplus is summed. Wider ones take more instructions to fold than they save.
pub const LANES: usize = 4;
/// With shorter runs or fewer channels, the surplus takes more instructions than the products save.
const LEAST_RUN: usize = 16;
const LEAST_CHANNELS: usize = 16;
/// Weights that still fit 16 bits when an 8-bit activation is added.
const SMALL: Range = Range(-(1 << 14), 1 << 14);

/// How many rounds of a run of activations to cross with as many others.
pub fn rounds(job: Job, it: &Convolution, run: usize) -> usize {
    let edge = job.edge(it.input.tensor);
    let exact = it.dot == Some(Dot::I16) && edge.ty.dtype.size() == 1 && job.summary.range.within(SMALL);
    let possible = exact
        && job.is_padded(it.input.tensor)
        && edge.layout.block.is_none()
        && job.target.vectors.lanes.contains(&LANES);
    let pays = job.target.multiplies.scarce && run >= LEAST_RUN && job.kernel.shape[3] >= LEAST_CHANNELS;
    if possible && pays != job.variant.other_products { run / (4 * LANES) * LANES } else { 0 }
}

/// What crossing the first `rounds` pairs of `run` with the next adds to a sum.
pub fn surplus_of_weights(run: &[i32], rounds: usize) -> i64 {
    let (first, rest) = run.split_at(2 * rounds);
    first.iter().zip(rest).map(|(&a, &b)| i64::from(a) * i64::from(b)).sum()
}

/// Adds the surplus of each of `runs` to the lanes of its sum.
pub fn add_surplus(b: &mut Builder, rounds: usize, runs: &[Place], sums: &[Var]) {
    b.repeat(rounds / LANES, |b, vector| {
        for (run, &sum) in runs.iter().zip(sums) {
            let place = |half: usize| run.plus((vector.clone() * LANES + half * rounds) * 2usize);
            let [first, second] = [0, 1].map(|half| b.load(place(half), Format::Word, LANES, LANES));
            multiply_add(b, Some(Dot::I16), sum, first, second);
        }
    });
}

/// Adds the first `2 · rounds` rounds of each of `runs` to its row of `sums`. `weights` finds a round's vectors.
pub fn add_products(
    b: &mut Builder,
    (rounds, unrolled): (usize, usize),
    runs: &[Place],
    weights: &dyn Fn(Index, usize) -> Place,
    sums: &[Vec<Var>],
) {
    b.tiles(rounds, unrolled, &mut |b, first, count| {
        for round in (0..count).map(|number| first.clone() + number) {
            let both = [round.clone(), round + rounds];
            b.forget();
            for (run, sums) in runs.iter().zip(sums) {
                let lanes = b.ty(sums[0]).lanes;
                let [x, y] = both.clone().map(|round| {
                    let word = word(b, run.plus(round * 2usize));
                    b.splat(word, lanes)
                });
                for (vector, &sum) in sums.iter().enumerate() {
                    let weights = both.clone().map(|round| weights(round, vector));
                    b.push(Statement::Set(sum, Expr::CrossedDot { weights, operands: [sum, x, y] }));
                }
            }
        }
    });
}
