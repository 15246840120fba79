//! The fixed-point routines that the reference kernels share, step for step, since each rounding shows in results.
//!
//! All values are `i32`. "Qn" means that `n` of the 31 bits stand before the binary point.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::Result;

/// The raw form of a real constant in Q`integer_bits`.
fn raw(real: f64, integer_bits: i32) -> i32 {
    (real * 2f64.powi(31 - integer_bits)).round() as i32
}

/// `(1 + x) / 2` for `x` in Q0 that is not negative, where 1 is the largest Q0 number.
fn half_of_one_plus(x: Value) -> Result<Value> {
    x.shift_right(1)?.plus(1 << 30)
}

/// Three Newton steps towards `2 / (1 + x)` in Q2, for `x` in `0..1` in Q0.
fn two_over_one_plus(x: Value) -> Result<Value> {
    let half_denominator = half_of_one_plus(x)?;
    let mut estimate = half_denominator.fixed_times(raw(-32.0 / 17.0, 2))?.plus(raw(48.0 / 17.0, 2))?;
    for _ in 0..3 {
        let error = half_denominator.fixed_times(estimate)?.subtracted_from(raw(1.0, 2))?;
        estimate = estimate.plus(estimate.fixed_times(error)?.shift_left(2)?)?;
    }
    Ok(estimate)
}

/// `1 / (1 + x)` for `x` in `0..1`, both in Q0.
fn one_over_one_plus(x: Value) -> Result<Value> {
    two_over_one_plus(x)?.shift_left_saturating(1)
}

/// The reciprocal of a positive Q`integer_bits` number as a Q0 mantissa and an amount to shift it right by.
pub fn reciprocal(x: Value, integer_bits: i32) -> Result<(Value, Value)> {
    let zeros = x.unary(Op::Clz)?;
    let fraction = x.shift_left(zeros)?.bit_and(i32::MAX)?;
    Ok((one_over_one_plus(fraction)?, zeros.subtracted_from(integer_bits)?))
}

/// `e^x` in Q0, for `x` in Q`integer_bits` that is not positive. At most 5 integer bits.
pub fn exp_of_negative(x: Value, integer_bits: i32) -> Result<Value> {
    let fraction_bits = 31 - integer_bits;
    let quarter = 1 << (fraction_bits - 2);
    let last_quarter = x.bit_and(quarter - 1)?.minus(quarter)?;

    // A Taylor series around -1/8 covers the last quarter.
    let t = last_quarter.shift_left(integer_bits)?.plus(raw(0.125, 0))?;
    let square = t.fixed_times(t)?;
    let higher = square.fixed_times(square)?.shift_right_half_away(2)?.plus(square.fixed_times(t)?)?;
    let series = higher.fixed_times(raw(1.0 / 3.0, 0))?.plus(square)?.shift_right_half_away(1)?.plus(t)?;
    let centre = raw((-0.125f64).exp(), 0);
    let mut result = series.fixed_times(centre)?.plus(centre)?;

    // Each bit of the whole quarters contributes a constant factor.
    let quarters = last_quarter.minus(x)?;
    for power in -2..integer_bits {
        let is_set = quarters.bit_and(1 << (fraction_bits + power))?.greater(0)?;
        result = is_set.select(result.fixed_times(raw((-2f64.powi(power)).exp(), 0))?, result)?;
    }
    x.less(0)?.select(result, i32::MAX)
}

/// The logistic function from Q4 to Q0.
pub fn logistic(x: Value) -> Result<Value> {
    let upper = one_over_one_plus(exp_of_negative(x.unary(Op::Abs)?.negated()?, 4)?)?;
    x.greater(0)?.select(upper, x.less(0)?.select(upper.subtracted_from(i32::MAX)?, 1 << 30)?)
}

/// The hyperbolic tangent from Q4 to Q0, as `(1 - e^-2x) / (1 + e^-2x)`.
pub fn tanh(x: Value) -> Result<Value> {
    let decay = exp_of_negative(x.unary(Op::Abs)?.negated()?, 5)?;
    let upper = two_over_one_plus(decay)?.minus(raw(1.0, 2))?.shift_left_saturating(2)?;
    x.greater(0)?.select(upper, x.less(0)?.select(upper.negated()?, 0)?)
}

/// `1 / sqrt(x)` of a plain integer, as a mantissa and an exponent for [`Value::scale_by`]. Below 2 it is 1.
pub fn inverse_sqrt(x: Value) -> Result<(Value, Value)> {
    // Scale by a power of four into 2^27..2^29.
    let pairs = x.unary(Op::Clz)?.minus(1)?.shift_right(1)?.minus(1)?;
    let scaled = pairs.less(0)?.select(x.shift_right(2)?, x.shift_left(pairs.shift_left(1)?)?)?;
    let half_input = scaled.shift_right(1)?.shift_right_half_away(1)?;

    let mut estimate = x.graph.scalar(DType::I32, raw(1.0, 3));
    for _ in 0..5 {
        let cube = estimate.fixed_times(estimate)?.fixed_times(estimate)?.shift_left_saturating(6)?;
        let step = estimate.fixed_times(raw(1.5, 3))?.minus(half_input.fixed_times(cube)?)?;
        estimate = step.shift_left_saturating(3)?;
    }
    let exponent = pairs.minus(11)?;
    let mantissa = estimate.fixed_times(raw(0.5f64.sqrt(), 0))?.shift_left(exponent.max(0)?)?;
    let is_large = x.greater(1)?;
    Ok((is_large.select(mantissa, i32::MAX)?, is_large.select(exponent.min(0)?, 0)?))
}

/// The natural logarithm in Q5 of a Q12 number that is at least 1.
pub fn logarithm(x: Value) -> Result<Value> {
    // Sums are kept in Q6. The input is split into a power of the square root of two and a rest near 1.
    const ONE: i32 = 1 << 25;
    let (root_half, fourth_root_two) = (raw(0.5f64.sqrt(), 0), 2f64.sqrt().sqrt());
    let zeros = x.unary(Op::Clz)?;
    let rest_a = x.shift_left(zeros.minus(1)?)?.fixed_times(root_half)?.shift_left_saturating(1)?;
    let power_a = zeros.subtracted_from(12)?.times(ONE)?.plus(ONE / 4)?;
    let headroom = x.fixed_times(root_half)?.unary(Op::Clz)?.minus(1)?;
    let rest_b = x.shift_left_saturating(headroom)?;
    let power_b = headroom.subtracted_from(12)?.times(ONE)?.minus(ONE / 4)?;
    let (rest, power) = (rest_a.min(rest_b)?, power_a.max(power_b)?);

    // A rational approximation covers the rest.
    let centre = raw(1.0 / fourth_root_two, 0);
    let offset = rest.minus(centre)?;
    let mean = offset.shift_right_half_up(1)?.plus(centre)?;
    let q = offset.plus(offset)?;
    let square = q.fixed_times(q)?;
    let cubic = q.fixed_times(square)?.fixed_times(raw(11.0 / 240.0 * fourth_root_two, 0))?;
    let numerator = q.fixed_times(rest)?.plus(cubic)?;
    let inner = square.fixed_times(raw(fourth_root_two / 20.0, 0))?.plus(q)?;
    let inner = inner.plus(raw(2.0 / fourth_root_two - fourth_root_two, 0))?;
    let denominator = mean.fixed_times(inner)?.plus(q.fixed_times(raw(fourth_root_two / 4.0, 0))?)?;
    let ratio = numerator.shift_right_half_away(6)?.fixed_times(one_over_one_plus(denominator)?)?;
    power.fixed_times(raw(std::f64::consts::LN_2, 0))?.plus(ratio)?.shift_left_saturating(1)
}
