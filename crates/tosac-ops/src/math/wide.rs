//! Pairs of f32 values that together hold about 48 bits.

use super::rounding_residue;
use crate::Expr;

/// The unevaluated sum `high + low`.
#[derive(Clone, Copy)]
pub struct Wide<'s> {
    pub high: Expr<'s>,
    pub low: Expr<'s>,
}

impl<'s> Wide<'s> {
    pub fn product(a: Expr<'s>, b: Expr<'s>) -> Self {
        let high = a * b;
        Self { high, low: a.fma(b, -high) }
    }

    /// `x * constant`, keeping the bits of the constant that f32 cannot hold.
    pub fn scaled(x: Expr<'s>, constant: f64) -> Self {
        Self::product(x, x.constant_like(constant)).plus_low(x, rounding_residue(constant))
    }

    pub fn sum(a: Expr<'s>, b: Expr<'s>) -> Self {
        let high = a + b;
        let part_of_b = high - a;
        Self { high, low: (a - (high - part_of_b)) + (b - part_of_b) }
    }

    pub fn times(self, factor: Expr<'s>) -> Self {
        Self::product(self.high, factor).plus_low(self.low, factor)
    }

    pub fn times_constant(self, constant: f64) -> Self {
        Self::scaled(self.high, constant).plus_low(self.low, constant)
    }

    /// Adds `a * b`, which is small beside the high part.
    pub fn plus_low(self, a: Expr<'s>, b: impl Into<crate::Operand<'s>>) -> Self {
        Self { high: self.high, low: a.fma(b, self.low) }
    }
}
