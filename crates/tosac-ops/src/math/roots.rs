//! Roots other than the square root, which is primitive.

use super::*;
use crate::DType;

pub fn cbrt(x: Expr) -> Expr {
    let tiny = x.abs().lt(2f64.powi(-100));
    let size = tiny.select(x.abs() * 2f64.powi(48), x.abs());
    // A float's bits are nearly its logarithm, so a third of them is within 4 % of the root.
    let bias = (2.0 / 3.0 * f64::from(EXPONENT_BIAS) - 0.0331) * 2f64.powi(FRACTION_BITS);
    let mut root = size.bits().to_f32().fma(1.0 / 3.0, bias).cast(DType::I32).float_from_bits();
    for _ in 0..3 {
        root = (size / (root * root) - root).fma(1.0 / 3.0, root);
    }
    let ordinary = size.gt(0.0) & size.lt(INFINITY);
    ordinary.select(times_sign(tiny.select(root * 2f64.powi(-16), root), x), x)
}

/// C's `hypotf`: it overflows only if the result does, and infinity wins over NaN.
pub fn hypot<'s>(x: Expr<'s>, y: Expr<'s>) -> Expr<'s> {
    let (a, b) = (x.abs(), y.abs());
    let exponent = ((a.bits().max(b.bits()) >> FRACTION_BITS) - EXPONENT_BIAS).clamp(-126, 126);
    let shrink = power_of_two(-exponent);
    let (scaled_a, scaled_b) = (a * shrink, b * shrink);
    let length = scaled_a.fma(scaled_a, scaled_b * scaled_b).sqrt() * power_of_two(exponent);
    (a.eq(INFINITY) | b.eq(INFINITY)).select(INFINITY, length)
}
