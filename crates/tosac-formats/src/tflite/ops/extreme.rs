//! The lesser or the greater of two values, with the reference kernels' ties and NaNs.

use tosac_legalize::Value;

use crate::tflite::Result;
use crate::tflite::context::Context;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    /// `first` if it is strictly the extreme one. A tie, or a NaN on either side, gives `second`.
    pub fn of<'g>(self, first: Value<'g>, second: Value<'g>) -> Result<Value<'g>> {
        match (self, first.dtype().is_float()) {
            (Self::Least, true) => first.less(second)?.select(first, second),
            (Self::Greatest, true) => first.greater(second)?.select(first, second),
            (Self::Least, false) => first.min(second),
            (Self::Greatest, false) => first.max(second),
        }
    }
}

/// MAXIMUM and MINIMUM.
pub fn extreme(cx: Context, which: Extreme) -> Result<Value> {
    let (left, right) = cx.pair()?;
    which.of(left, right)
}

/// Their StableHLO forms, in which it is the first input that stays.
pub fn stablehlo_extreme(cx: Context, which: Extreme) -> Result<Value> {
    let (left, right) = cx.pair()?;
    which.of(right, left)
}
