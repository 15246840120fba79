//! Finds the rounding instructions of a target in a legalized body.

use tosac_target::{Rounding, Target};

use super::{Body, Id, Kind, Op, Term};
use crate::index::Index;

/// A rule for [`Body::rebuild`].
pub fn select_rounding(target: &Target) -> impl Fn(&Body, &mut Body, Id, &[Id]) -> Option<Id> {
    |old, body, id, operands| {
        let (op, operands) = match (old.term(id), target.rescales.rounding) {
            (Term::Apply(Op::Shr, _), Rounding::Shift) if old.kind(id) == Kind::I32 => {
                (Op::ShlRounded, body.unrounded(operands[0], operands[1])?)
            }
            (Term::Apply(Op::MulQ31, _), Rounding::MultiplyHigh) => {
                (body.range(operands[0]).magnitude() < 1 << 30).then_some(())?;
                (Op::MulHighRounded, [body.with(Op::Shl, operands[0], 1), operands[1]])
            }
            _ => return None,
        };
        Some(body.insert(Term::Apply(op, operands.to_vec()), Kind::I32, old.range(id)))
    }
}

impl Body {
    /// `value` and `-amount`, if `sum` is `value + 2^amount / 2` and never wraps.
    fn unrounded(&mut self, sum: Id, amount: Id) -> Option<[Id; 2]> {
        let &[value, half] = self.as_apply(sum, Op::Add)? else { return None };
        let ((halves, half_index), (amounts, index)) = (self.as_list(half)?, self.as_list(amount)?);
        let rounds = half_index == index && amounts.iter().map(|amount| (1 << amount) >> 1).eq(halves);
        let fits = self.range(value).1 + self.range(half).1 <= i32::MAX.into();
        (rounds && fits).then(|| [value, self.parameter(Kind::I32, amounts.iter().map(|it| -it), &index)])
    }

    /// The values of a literal or a parameter, and the index that picks one.
    fn as_list(&self, id: Id) -> Option<(Vec<i64>, Index)> {
        match self.term(id) {
            Term::Literal(value) => Some((vec![*value], Index::default())),
            Term::Parameter(values, index) => Some((values.to_vec(), index.clone())),
            _ => None,
        }
    }
}
