//! Hyperbolic functions and their inverses.

use super::coefficients::{SINH, TANHSHRINK};
use super::*;

/// From here on `sqrt(x^2 ± 1)` rounds to `x`.
const LARGE: f64 = 4096.0;

/// `exp(|x|) / 2`, which is finite a little further than `exp` is.
fn half_exp(x: Expr) -> Expr {
    Exponential::of(x.abs().min(90.0)).halved().value()
}

pub fn sinh(x: Expr) -> Expr {
    let (size, half) = (x.abs(), half_exp(x));
    times_sign(size.lt(1.0).select(odd_polynomial(size, &SINH), half - 0.25 / half), x)
}

pub fn cosh(x: Expr) -> Expr {
    let half = half_exp(x);
    half + 0.25 / half
}

pub fn tanh(x: Expr) -> Expr {
    let growth = Exponential::of(x.abs().min(10.0) * 2.0).minus_one();
    times_sign(growth / (growth + 2.0), x)
}

/// `x - tanh(x)`, without the cancellation near zero.
pub fn tanhshrink(x: Expr) -> Expr {
    let square = x * x;
    square.lt(1.0).select(square * polynomial(square, &TANHSHRINK) * x, x - tanh(x))
}

/// `log(1 + near)`, or `log(2 x)` where `x` is large.
fn inverse_hyperbolic<'s>(x: Expr<'s>, near: Expr<'s>) -> Expr<'s> {
    let large = x.gt(LARGE);
    log1p_times_power_of_two(large.select(x - 1.0, near), Some(large.select(1.0, 0.0)))
}

pub fn asinh(x: Expr) -> Expr {
    let size = x.abs();
    let near = size.fma(size / (size.fma(size, 1.0).sqrt() + 1.0), size);
    times_sign(inverse_hyperbolic(size, near), x)
}

pub fn acosh(x: Expr) -> Expr {
    let excess = x - 1.0;
    let near = excess + excess.fma(excess, excess + excess).sqrt();
    x.lt(1.0).select(NAN, inverse_hyperbolic(x, near))
}

pub fn atanh(x: Expr) -> Expr {
    let size = x.abs();
    let twice = log1p_times_power_of_two((size + size) / (1.0 - size), None);
    times_sign(twice * 0.5, x)
}
