//! Roots other than the square root, which is primitive.

use super::coefficients::CBRT;
use super::*;
use crate::DType;

pub fn cbrt(x: Expr) -> Expr {
    // A float's bits are nearly its logarithm, so a third of them gives the inverse root within 3.5 %. Those of a
    // subnormal number are the number itself, which takes one more conversion.
    let unit = 2f64.powi(FRACTION_BITS);
    let (bias, bits) = ((4.0 / 3.0 * f64::from(EXPONENT_BIAS) - 0.0662) * unit, x.abs().bits().to_f32());
    let of_subnormal = bits.bits().to_f32().fma(-1.0 / 3.0, bias + 149.0 / 3.0 * unit);
    let guess = bits.lt(unit).select(of_subnormal, bits.fma(-1.0 / 3.0, bias));
    let inverse = guess.cast(DType::I32).float_from_bits();
    let rough = x * inverse * inverse;
    // The polynomial's degree is odd and its last coefficient positive, so infinities come through.
    let excess = rough.abs().fma(inverse, -1.0);
    (rough * excess).fma(polynomial(excess, &CBRT), rough)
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
