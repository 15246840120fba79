//! Fixed-point products and shifts of `i32` values.

use tosac_ir::Op;

use crate::{Result, Term, Value};

impl<'g> Value<'g> {
    /// The product of Qm and Qn as Q(m+n).
    pub fn fixed_times(self, other: impl Term<'g>) -> Result<Self> {
        self.times_shifted(other, 31)
    }

    /// Divides by `2^amount`, with ties away from zero. Any signed type.
    pub fn shift_right_half_away(self, amount: impl Term<'g>) -> Result<Self> {
        let amount = amount.beside(self);
        // Taking 1 from a negative value moves its ties down and changes nothing else.
        let nudged =
            self.plus(self.shift_right(self.dtype().bits() as i32 - 1)?)?.shift_right_half_up(amount)?;
        match amount.data().and_then(|data| data.as_splat()).map(|amount| amount.as_int()) {
            Some(0) => Ok(self),
            Some(_) => Ok(nudged),
            None => amount.greater(0)?.select(nudged, self),
        }
    }

    pub fn shift_left_saturating(self, amount: impl Term<'g>) -> Result<Self> {
        let amount = amount.beside(self);
        let shifted = self.shift_left(amount)?;
        let limit = self.shift_right(31)?.binary(Op::BitwiseXor, i32::MAX)?;
        shifted.shift_right(amount)?.equal(self)?.select(shifted, limit)
    }

    /// Multiplies by `mantissa * 2^(exponent - 31)` with double rounding, where either may vary by element.
    pub fn scale_by(self, mantissa: impl Term<'g>, exponent: Self) -> Result<Self> {
        let product = self.shift_left(exponent.max(0)?)?.fixed_times(mantissa)?;
        product.shift_right_half_away(exponent.min(0)?.negated()?)
    }
}
