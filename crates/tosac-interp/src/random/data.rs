//! Random tensors.

use fastrand::Rng;
use tosac_ir::{DType, Tensor, TensorType};

/// How elements are drawn.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// Integers of every magnitude, and their extremes. Floats of a few units, with whole numbers and halves.
    Mixed,
    /// Evenly between two values, both included.
    Between(f64, f64),
    /// Floats as for `Mixed`, with NaNs, infinities and numbers too large for any integer.
    Special,
}

impl Fill {
    /// Evenly over all of an integer type.
    pub fn whole(dtype: DType) -> Self {
        let (min, max) = dtype.int_range();
        Self::Between(min as f64, max as f64)
    }

    pub fn tensor(self, ty: &TensorType, rng: &mut Rng) -> Tensor {
        let elements = 0..ty.elements();
        if ty.dtype.is_float() {
            Tensor::from_floats(ty.clone(), elements.map(|_| self.float(rng)))
        } else {
            Tensor::from_ints(ty.clone(), elements.map(|_| self.int(ty.dtype, rng)))
        }
    }

    pub fn int(self, dtype: DType, rng: &mut Rng) -> i64 {
        let (min, max) = dtype.int_range();
        match (self, rng.u8(..8)) {
            (Self::Between(low, high), _) => rng.i64((low as i64).max(min)..=(high as i64).min(max)),
            (_, 0) => [min, max, 0, dtype.wrap(-1), min + 1][rng.usize(..5)],
            (_, 1..4) => rng.i64(min..=max) >> rng.u32(..dtype.bits()),
            _ => rng.i64(min..=max),
        }
    }

    fn float(self, rng: &mut Rng) -> f64 {
        const SPECIAL: [f64; 8] =
            [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 4e4, -7e4, 2147483648.0, -1e19];
        match (self, rng.u8(..8)) {
            (Self::Between(low, high), _) => low + (high - low) * rng.f64(),
            (Self::Special, 5..) => SPECIAL[rng.usize(..SPECIAL.len())],
            (_, 0) => f64::from(rng.i8(-8..=8)) / 2.0,
            _ => 8.0 * rng.f64() - 4.0,
        }
    }
}
