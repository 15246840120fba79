//! Functions of f32 values, written in primitive operators with no branches.
//!
//! Where a function has several regimes, all are computed and one is selected, so a regime may
//! hold nonsense in the lanes that do not use it.

pub mod coefficients;
mod error_function;
mod exponential;
mod gamma;
mod hyperbolic;
mod logarithm;
mod remainder;
mod roots;
mod trigonometric;
mod wide;

pub use error_function::*;
pub use exponential::*;
pub use gamma::*;
pub use hyperbolic::*;
pub use logarithm::*;
pub use remainder::*;
pub use roots::*;
pub use trigonometric::*;
pub use wide::Wide;

use crate::Expr;

pub const INFINITY: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

/// Adding this to a value within ±2^22 rounds it to an integer, which the low bits of the sum hold.
pub const ROUNDER: f64 = 12_582_912.0;
const FRACTION_BITS: i32 = 23;
const EXPONENT_BIAS: i32 = 127;
const SIGN_BIT: i32 = i32::MIN;

/// What rounding `value` to f32 leaves over.
const fn rounding_residue(value: f64) -> f64 {
    value - value as f32 as f64
}

/// `2^exponent`, for an i32 whose low nine bits hold an exponent in -126..=127.
fn power_of_two(exponent: Expr) -> Expr {
    ((exponent + EXPONENT_BIAS) << FRACTION_BITS).float_from_bits()
}

/// Whether the bits of `x` are outside those of `low` to `high`, which are positive. The compiler takes this test
/// to fail nearly always, and skips long work that only its success needs.
fn is_outside(x: Expr, low: f32, high: f32) -> Expr {
    let [low, high] = [low, high].map(|bound| bound.to_bits() as i32);
    (x.bits() + SIGN_BIT.wrapping_sub(low)).gt(SIGN_BIT + (high - low))
}

/// Horner's rule; the coefficients come lowest first and there are at least two.
fn polynomial<'s>(x: Expr<'s>, coefficients: &[f32]) -> Expr<'s> {
    let (&highest, rest) = coefficients.split_last().expect("a polynomial has coefficients");
    rest.iter().rev().fold(x.constant_like(highest), |sum, &coefficient| sum.fma(x, coefficient))
}

/// `x + x^3 P(x^2)`.
fn odd_polynomial<'s>(x: Expr<'s>, coefficients: &[f32]) -> Expr<'s> {
    let square = x * x;
    (square * polynomial(square, coefficients)).fma(x, x)
}

/// `value`, negated where the sign bit of `sign` is set.
pub fn times_sign<'s>(value: Expr<'s>, sign: Expr<'s>) -> Expr<'s> {
    (value.bits() ^ (sign.bits() & SIGN_BIT)).float_from_bits()
}

pub fn copysign<'s>(magnitude: Expr<'s>, sign: Expr<'s>) -> Expr<'s> {
    times_sign(magnitude.abs(), sign)
}

pub fn sign_bit(x: Expr) -> Expr {
    x.bits().lt(0)
}

pub fn trunc(x: Expr) -> Expr {
    times_sign(x.abs().floor(), x)
}
