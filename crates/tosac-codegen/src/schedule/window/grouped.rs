//! Taps that share a dot product: two of 16 bits, or four bytes.
//!
//! The taps' vectors are interleaved, and neighbouring pixels share what that gives. The tile moves along the input,
//! so only the sums of the pixels under one window are alive at a time.

use std::collections::BTreeMap;

use tosac_opt::expr::Kind;
use tosac_opt::index::Index;

use super::{Tap, Tile, Window};
use crate::emit::Frame;
use crate::emit::products::{multiply_add, packed};
use crate::loops::{Builder, Expr, Format, Type, Var};

/// Registers for what is interleaved, and for the epilogue.
const WORKING_REGISTERS: usize = 8;

/// For each tap of a group: its row of the kernel and its distance along the input, or `None` in the padding.
type Operand = Vec<Option<(usize, usize)>>;

/// Taps in a column first, since those are what neighbours share. Rows that would leave most of a group empty are
/// grouped along the row instead.
pub fn groups([rows, columns]: [usize; 2], size: usize) -> Vec<Vec<Tap>> {
    let tall = if 2 * (rows % size) > size { rows } else { rows - rows % size };
    let column = |top: usize, x: usize| (top..tall.min(top + size)).map(|y| (y, x)).collect();
    let rest: Vec<Tap> = (tall..rows).flat_map(|y| (0..columns).map(move |x| (y, x))).collect();
    let tall = (0..tall).step_by(size).flat_map(|top| (0..columns).map(move |x| column(top, x)));
    tall.chain(rest.chunks(size).map(<[Tap]>::to_vec)).collect()
}

impl Window<'_> {
    /// Each operand with the cells and groups that use it, in the order of the input.
    fn operands(&self, tile: &Tile, padding_is_zero: bool) -> Vec<(Operand, Vec<(usize, usize)>)> {
        let mut groups: Vec<_> = self.groups.iter().enumerate().collect();
        groups.sort_by_key(|(_, taps)| taps.len() < self.parts);
        let mut operands: BTreeMap<Operand, Vec<(usize, usize)>> = BTreeMap::new();
        for (group, taps) in groups {
            for cell in 0..tile.cells.len() {
                let own: Operand =
                    taps.iter().map(|&(y, x)| Some((y, self.distance(tile, cell, x)?))).collect();
                if padding_is_zero && own.iter().all(Option::is_none) {
                    continue;
                }
                // A short group has weights of zero beside it, so any partners do. Take ones that are there anyway.
                let longer =
                    operands.range(own.clone()..).next().map(|it| it.0).filter(|it| it.starts_with(&own));
                operands.entry(longer.cloned().unwrap_or(own)).or_default().push((cell, group));
            }
        }
        let mut operands: Vec<_> = operands.into_iter().collect();
        let start = |(cell, group): (usize, usize)| {
            tile.cells[cell].column * self.it.stride[1] + self.groups[group][0].1 * self.it.dilation[1]
        };
        operands.sort_by_key(|(_, users)| start(users[0]));
        operands
    }

    pub(super) fn grouped_taps(&self, f: &Frame, b: &mut Builder, tile: &Tile) {
        let (it, ty) = (self.it, Type { kind: Kind::I32, lanes: tile.lanes });
        let zero_point = it.input.fill - f.edge(it.input.tensor).layout.offset;
        let operands = self.operands(tile, zero_point == 0);
        let mut left = vec![0; tile.cells.len()];
        operands.iter().flat_map(|(_, users)| users).for_each(|&(cell, _)| left[cell] += 1);
        for cell in (0..left.len()).filter(|&cell| left[cell] == 0) {
            let bias = self.start(b, tile);
            self.finish(f, b, tile, cell, &bias);
        }

        let (vectors, alive) =
            (self.groups.len() * self.parts, it.reach(1).div_ceil(it.stride[1]) * self.parts);
        let is_held = vectors + alive + WORKING_REGISTERS <= f.target.vectors.registers;
        let weights = |b: &mut Builder, number: usize| packed(b, &tile.weights, number, tile.lanes, it.dot);
        let held: Vec<Var> = (0..vectors).filter(|_| is_held).map(|number| weights(b, number)).collect();
        let mut sums: Vec<Option<Vec<Var>>> = vec![None; left.len()];
        for (operand, users) in operands {
            b.forget();
            let tap = |slot: usize| match operand[slot.min(operand.len() - 1)] {
                None => b.literal(ty, Kind::I32.wrap((zero_point & 255) * 0x0101_0101)),
                Some((y, distance)) => {
                    let row: Index =
                        it.source(0, tile.at[1].clone(), y.into()).clamped(0, it.input.shape[1] as i64 - 1);
                    b.load(self.input(f, tile, row, distance), Format::Word, tile.lanes, tile.lanes)
                }
            };
            let taps: Vec<Var> = (0..self.parts).map(tap).collect();
            users.iter().for_each(|&(cell, _)| _ = sums[cell].get_or_insert_with(|| self.start(b, tile)));
            for part in 0..self.parts {
                let activations = interleave(b, &taps, part);
                for &(cell, group) in &users {
                    let number = group * self.parts + part;
                    let weights = held.get(number).copied().unwrap_or_else(|| weights(b, number));
                    multiply_add(
                        b,
                        it.dot,
                        sums[cell].as_ref().expect("it has started")[part],
                        activations,
                        weights,
                    );
                }
            }
            for (cell, _) in users {
                left[cell] -= 1;
                if let Some(sums) = sums[cell].take_if(|_| left[cell] == 0) {
                    self.finish(f, b, tile, cell, &sums);
                }
            }
        }
    }
}

/// One vector of a span in which each lane has its channel of all of `taps`.
fn interleave(b: &mut Builder, taps: &[Var], part: usize) -> Var {
    let ty = b.ty(taps[0]);
    let [upper, lower] = match *taps {
        [upper, lower] => [upper, lower],
        _ => [0, 2]
            .map(|at| b.value(ty, Expr::InterleaveBytes { part: part / 2, a: taps[at], b: taps[at + 1] })),
    };
    b.value(ty, Expr::Interleave { part: part % 2, a: upper, b: lower })
}
