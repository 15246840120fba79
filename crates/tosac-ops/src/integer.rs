//! Integer division and powers. Vector units cannot divide integers, so quotients come from f32.

use crate::{DType, Expr};

pub struct Division<'s> {
    pub quotient: Expr<'s>,
    pub remainder: Expr<'s>,
}

impl<'s> Division<'s> {
    /// Rounds the quotient towards zero. Division by zero gives 0 and 0.
    pub fn truncating(a: Expr<'s>, b: Expr<'s>) -> Self {
        let dtype = a.dtype();
        let (wide_a, wide_b) = (a.cast(DType::I32), b.cast(DType::I32));
        let (size_a, size_b) =
            if dtype.is_signed() { (wide_a.abs(), wide_b.abs()) } else { (wide_a, wide_b) };
        let mut quotient = if dtype.bits() < 32 {
            floor_to_i32(size_a.to_f32() / size_b.to_f32())
        } else {
            unsigned_quotient(size_a, size_b)
        };
        if dtype.is_signed() {
            let sign = (wide_a ^ wide_b) >> 31;
            quotient = (quotient ^ sign) - sign;
        }
        let unless_by_zero = |value| wide_b.eq(0).select(0, value).cast(dtype);
        Self { quotient: unless_by_zero(quotient), remainder: unless_by_zero(wide_a - quotient * wide_b) }
    }

    /// Rounds the quotient down, so the remainder has the divisor's sign.
    pub fn flooring(a: Expr<'s>, b: Expr<'s>) -> Self {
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
}

fn floor_to_i32(x: Expr) -> Expr {
    x.floor().cast(DType::I32)
}

/// The bits of an `i32`, read as unsigned.
fn unsigned_to_f32(x: Expr) -> Expr {
    x.logical_shr(16).to_f32().fma(65536.0, (x & 0xffff).to_f32())
}

/// Divides `i32` values as unsigned. Two estimates that never overshoot leave it short by at most one.
fn unsigned_quotient<'s>(a: Expr<'s>, b: Expr<'s>) -> Expr<'s> {
    let inverse = (1.0 - 2f64.powi(-21)) / unsigned_to_f32(b);
    let coarse = floor_to_i32(unsigned_to_f32(a) * (inverse * 0.5)) << 1;
    let rest = a - coarse * b;
    let fine = floor_to_i32(unsigned_to_f32(rest) * inverse);
    let short = (rest - fine * b).bitcast(DType::U32).ge(b.bitcast(DType::U32));
    coarse + fine + short.select(1, 0)
}

/// Wraps on overflow. A negative exponent gives the true value, truncated, and 0 for a base of 0.
pub fn pow<'s>(base: Expr<'s>, exponent: Expr<'s>) -> Expr<'s> {
    let dtype = base.dtype();
    let (mut square, bits) = (base.cast(DType::I32), exponent.cast(DType::I32));
    let mut power = (bits & 1).eq(0).select(1, square);
    for bit in 1..dtype.bits() {
        square = square * square;
        power = power * (bits & (1_i32 << bit)).eq(0).select(1, square);
    }
    let power = power.cast(dtype);
    if dtype.is_signed() { (exponent.lt(0) & base.abs().ne(1)).select(0, power) } else { power }
}
