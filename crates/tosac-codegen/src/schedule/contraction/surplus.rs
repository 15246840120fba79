//! What shifted or crossed weights add to all the sums of a pixel.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_target::Dot;

use super::{Contraction, Surplus};
use crate::emit::products::{multiply_add, packed, totals};
use crate::emit::{Frame, crossed};
use crate::loops::{Builder, Format, Place, Statement, Type, Var};

impl Contraction<'_> {
    /// A word with `value` for the first `count` elements of a group, and zeros for the others.
    fn word_of(&self, value: i32, count: usize) -> i64 {
        let bits = 32 / self.group;
        Kind::I32.wrap((0..count).map(|at| (i64::from(value) & ((1 << bits) - 1)) << (at * bits)).sum())
    }

    /// The weights of [`Surplus::Column`] in one round.
    pub(super) fn shifts(&self, b: &mut Builder, step: &Index) -> Var {
        let left = step.as_constant().map_or(self.group, |step| self.run - step as usize * self.group);
        b.literal(
            Type { kind: Kind::I32, lanes: self.panels.lanes },
            self.word_of(self.shift, left.min(self.group)),
        )
    }

    /// Leaves the surplus of each pixel in the scratch, unless the tile sums it or there is none.
    pub(super) fn sum_surplus(&self, f: &Frame, b: &mut Builder, pixels: &[Vec<Index>]) -> Option<Place> {
        let lanes = match self.surplus {
            Surplus::None | Surplus::Column => return None,
            Surplus::Shift => f.target.lanes_for(self.steps()),
            Surplus::Crossed(_) => crossed::LANES,
        };
        let zero = b.literal(Type { kind: Kind::I32, lanes }, 0);
        let sums: Vec<Var> = pixels.iter().map(|_| b.accumulator(zero)).collect();
        b.points(&self.taps, &[], &mut |b, tap| match self.surplus {
            Surplus::Crossed(rounds) => crossed::add_surplus(b, rounds, &self.runs(f, pixels, tap), &sums),
            _ => self.add_activations(f, b, &self.runs(f, pixels, tap), &sums),
        });
        let place = f.scratch(b, DType::I32, 4 * pixels.len().next_multiple_of(lanes));
        for (number, mut total) in totals(b, &sums).into_iter().enumerate() {
            if self.surplus == Surplus::Shift {
                total = b.with(Op::Mul, total, self.shift.into());
            }
            b.push(Statement::Store {
                place: place.plus(number * lanes),
                values: vec![total],
                count: lanes,
                clamp: None,
            });
        }
        Some(place)
    }

    /// Adds the elements of each of `runs` to the lanes of its sum.
    fn add_activations(&self, f: &Frame, b: &mut Builder, runs: &[Place], sums: &[Var]) {
        let ty = b.ty(sums[0]);
        let width = ty.lanes * self.it.dot.map_or(1, Dot::group);
        b.tiles(self.run, width, &mut |b, first, count| {
            let ones = if count == width {
                b.literal(ty, self.word_of(1, self.group))
            } else {
                let word =
                    |lane: usize| self.word_of(1, count.saturating_sub(lane * self.group).min(self.group));
                let table = f.table(b, DType::I32, (0..ty.lanes).map(word));
                packed(b, &table, 0, ty.lanes, None)
            };
            for (run, &sum) in runs.iter().zip(sums) {
                let activations = b.load(run.plus(first.clone()), Format::Word, ty.lanes, ty.lanes);
                multiply_add(b, self.it.dot, sum, activations, ones);
            }
        });
    }
}
