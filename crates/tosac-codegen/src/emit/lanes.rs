//! Moves lanes between vectors, by the shuffles that every instruction set has as one instruction.

use tosac_opt::expr::Op;

use crate::loops::{Builder, Expr, Var};

/// The lanes within which shuffles are cheapest.
pub const BLOCK: usize = 4;

/// Swaps the runs of `distance` lanes that come second in `first` with those that come first in `second`.
fn exchange(b: &mut Builder, [first, second]: [Var; 2], distance: usize) -> [Var; 2] {
    let lanes = b.ty(first).lanes;
    [0, distance].map(|side| {
        let pick = |lane: usize| (lane & !distance) + side + if lane & distance == 0 { 0 } else { lanes };
        b.shuffle(first, second, (0..lanes).map(pick).collect())
    })
}

/// Transposes each [`BLOCK`] of lanes of as many vectors.
fn transpose_blocks(b: &mut Builder, rows: &[Var]) -> [Var; BLOCK] {
    let lanes = b.ty(rows[0]).lanes;
    let mut zip = |first: usize| {
        [0, 2].map(|side| {
            let pick = |lane: usize| lane / BLOCK * BLOCK + side + lane % BLOCK / 2 + lane % 2 * lanes;
            b.shuffle(rows[first], rows[first + 1], (0..lanes).map(pick).collect())
        })
    };
    let (upper, lower) = (zip(0), zip(2));
    let ([c0, c1], [c2, c3]) = (exchange(b, [upper[0], lower[0]], 2), exchange(b, [upper[1], lower[1]], 2));
    [c0, c1, c2, c3]
}

/// `op` of all lanes, in every lane. The order of folding must not matter.
pub fn across(b: &mut Builder, op: Op, vector: Var) -> Var {
    let lanes = b.ty(vector).lanes;
    (0..lanes.ilog2()).fold(vector, |vector, level| {
        let other = b.shuffle(vector, vector, (0..lanes).map(|lane| lane ^ 1 << level).collect());
        b.apply(op, &[vector, other])
    })
}

/// The columns of a square whose rows are vectors.
pub fn transpose(b: &mut Builder, rows: &[Var]) -> Vec<Var> {
    if let [only] = *rows {
        return vec![only];
    }
    let mut vectors: Vec<Var> = rows.chunks(BLOCK).flat_map(|rows| transpose_blocks(b, rows)).collect();
    for distance in (BLOCK.ilog2()..rows.len().ilog2()).map(|level| 1 << level) {
        for at in (0..rows.len()).filter(|at| at & distance == 0) {
            [vectors[at], vectors[at + distance]] =
                exchange(b, [vectors[at], vectors[at + distance]], distance);
        }
    }
    vectors
}

/// As [`transpose`] for sixteen rows of packed bytes.
pub fn transpose_bytes(b: &mut Builder, rows: &[Var]) -> Vec<Var> {
    let ty = b.ty(rows[0]);
    // Of four rows, the bytes of each column as one word.
    let mut words = |rows: &[Var]| {
        [0, 1].map(|part| {
            let [upper, lower] =
                [0, 2].map(|at| b.value(ty, Expr::InterleaveBytes { part, a: rows[at], b: rows[at + 1] }));
            [0, 1].map(|part| b.value(ty, Expr::Interleave { part, a: upper, b: lower }))
        })
    };
    let groups: Vec<[[Var; 2]; 2]> = rows.chunks(4).map(&mut words).collect();
    let columns =
        |at: usize| transpose_blocks(b, &groups.iter().map(|it| it[at / 2][at % 2]).collect::<Vec<_>>());
    (0..BLOCK).flat_map(columns).collect()
}
