//! Scalar arithmetic that several operators share.

use tosac_ir::{DType, NanMode, Rounding};

pub fn saturate(value: i64, dtype: DType) -> i64 {
    let (min, max) = dtype.int_range();
    value.clamp(min, max)
}

/// TOSA's `apply_scale_32` and `apply_scale_16`.
pub fn scale(value: i64, multiplier: i64, shift: i64, rounding: Rounding) -> i64 {
    let mut round = (1_i64 << shift) >> 1;
    if rounding == Rounding::Double && shift > 31 {
        round += if value >= 0 { 1 << 30 } else { -(1 << 30) };
    }
    value.wrapping_mul(multiplier).wrapping_add(round) >> shift
}

/// The winner of a comparison in which `first_wins` speaks for numbers alone.
fn choose(first: f64, second: f64, first_wins: bool, nan_mode: NanMode) -> f64 {
    let first_wins = match nan_mode {
        _ if !first.is_nan() && !second.is_nan() => first_wins,
        NanMode::Propagate => first.is_nan(),
        NanMode::Ignore => second.is_nan(),
    };
    if first_wins { first } else { second }
}

pub fn maximum(first: f64, second: f64, nan_mode: NanMode) -> f64 {
    choose(first, second, first >= second, nan_mode)
}

pub fn minimum(first: f64, second: f64, nan_mode: NanMode) -> f64 {
    choose(first, second, first < second, nan_mode)
}
