//! Integer division and powers. Vector units cannot divide integers, so quotients come from f32.

use crate::math::{self, ROUNDER};
use crate::{DType, Expr};

pub struct Division<'s> {
    pub quotient: Expr<'s>,
    pub remainder: Expr<'s>,
}

impl<'s> Division<'s> {
    /// Rounds the quotient towards zero. Division by zero gives 0 and 0.
    pub fn truncating(a: Expr<'s>, b: Expr<'s>) -> Self {
        let dtype = a.dtype();
        if dtype.bits() < 32 {
            return Self::narrow(a, b, if dtype.is_signed() { math::trunc } else { Expr::floor });
        }
        let (wide_a, wide_b) = (a.cast(DType::I32), b.cast(DType::I32));
        let quotient = if dtype.is_signed() {
            let sign = (wide_a ^ wide_b) >> 31;
            (unsigned_quotient(wide_a.abs(), wide_b.abs(), |size| size.to_f32().abs()) ^ sign) - sign
        } else {
            unsigned_quotient(wide_a, wide_b, unsigned_to_f32)
        };
        let unless_by_zero = |value| wide_b.eq(0).select(0, value).cast(dtype);
        Self { quotient: unless_by_zero(quotient), remainder: unless_by_zero(wide_a - quotient * wide_b) }
    }

    /// Rounds the quotient down, so the remainder has the divisor's sign.
    pub fn flooring(a: Expr<'s>, b: Expr<'s>) -> Self {
        if a.dtype().bits() < 32 {
            return Self::narrow(a, b, Expr::floor);
        }
        let Self { quotient, remainder } = Self::truncating(a, b);
        if !a.dtype().is_signed() {
            return Self { quotient, remainder };
        }
        let rounded_up = remainder.ne(0) & (remainder ^ b).lt(0);
        Self {
            quotient: rounded_up.select(quotient - 1, quotient),
            remainder: rounded_up.select(remainder + b, remainder),
        }
    }

    /// A quotient of up to 16 bits that is not whole is too far from a whole number for f32 to round it to one.
    fn narrow(a: Expr<'s>, b: Expr<'s>, round: fn(Expr<'s>) -> Expr<'s>) -> Self {
        let (x, y) = (a.to_f32(), b.to_f32());
        let quotient = round(x / y);
        let whole = |value: Expr<'s>| to_i32(b.ne(0).select(value, 0.0)).cast(a.dtype());
        Self { quotient: whole(quotient), remainder: whole(x - quotient * y) }
    }
}

/// A whole number under 2^22 in magnitude. A cast would also pay for rounding, saturation and NaN.
fn to_i32(x: Expr) -> Expr {
    (x + ROUNDER).bitcast(DType::I32) - (ROUNDER as f32).to_bits() as i32
}

/// The bits of an `i32`, read as unsigned.
fn unsigned_to_f32(x: Expr) -> Expr {
    x.logical_shr(16).to_f32().fma(65536.0, (x & 0xffff).to_f32())
}

/// Divides `i32` values as unsigned. Two estimates that never overshoot leave it short by at most one.
fn unsigned_quotient<'s>(a: Expr<'s>, b: Expr<'s>, to_f32: fn(Expr<'s>) -> Expr<'s>) -> Expr<'s> {
    let inverse = (1.0 - 2f64.powi(-21)) / to_f32(b).max(1.0);
    let coarse = to_i32((to_f32(a) * 2f64.powi(-11) * inverse).floor()) << 11;
    let rest = a - coarse * b;
    let fine = to_i32((to_f32(rest) * inverse).floor());
    let short = (rest - fine * b).bitcast(DType::U32).ge(b.bitcast(DType::U32));
    coarse + fine + short.select(1, 0)
}

/// Wraps on overflow. A negative exponent gives the true value, truncated, and 0 for a base of 0.
pub fn pow<'s>(base: Expr<'s>, exponent: Expr<'s>) -> Expr<'s> {
    let dtype = base.dtype();
    let (mut square, bits) = (base.cast(DType::I32), exponent.cast(DType::I32));
    let mut power = (bits & 1).eq(0).select(1, square);
    // After this many squarings an even base is 0, and an odd one is `1 + t` with a `t` whose cube wraps to 0.
    let squarings = dtype.bits().ilog2().max(dtype.bits().div_ceil(3) - 2) as i32;
    for bit in 1..squarings {
        square = square * square;
        power = power * (bits & (1_i32 << bit)).eq(0).select(1, square);
    }
    // So three terms of the binomial series give its power for the rest of the exponent.
    let (t, rest) = (square * square - 1, (exponent >> squarings).cast(DType::I32));
    let half = (t.cast(dtype) >> 1).cast(DType::I32);
    let series = rest * (t + (rest - 1) * (t * half)) + 1;
    let vanishes = (base & 1).eq(0) & rest.ne(0);
    let power = vanishes.select(0, power * series).cast(dtype);
    if dtype.is_signed() { (exponent.lt(0) & base.abs().ne(1)).select(0, power) } else { power }
}
