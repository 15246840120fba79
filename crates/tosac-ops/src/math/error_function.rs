//! The error function's family, and GELU.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

use super::coefficients::{ERF, ERFC, ERFINV_CENTRE, ERFINV_TAIL, EXP2, MILLS_ABOVE, MILLS_BELOW};
use super::*;

pub fn erf(x: Expr) -> Expr {
    let size = x.abs().min(4.0);
    let falling = -size;
    copysign(Exponential::of(falling.fma(polynomial(size, &ERF), falling)).minus_one(), x)
}

/// `erfc(x) * exp(x^2)` for `x` in 0..=10.7, given `2 + x`.
fn scaled_erfc(two_plus_x: Expr) -> Expr {
    let t = 2.0 / two_plus_x;
    t * polynomial(t - 0.5, &ERFC)
}

pub fn erfc(x: Expr) -> Expr {
    let size = x.abs().min(10.5);
    let upper = Exponential::of_wide(Wide::product(-size, size)).times(scaled_erfc(size + 2.0));
    x.lt(0.0).select(2.0 - upper, upper)
}

pub fn erfinv(x: Expr) -> Expr {
    let w = -log((-x).fma(x, 1.0));
    let tail = polynomial(w.sqrt() - 3.0, &ERFINV_TAIL);
    let ratio = w.lt(5.0).select(polynomial(w - 2.5, &ERFINV_CENTRE), tail);
    x * w.eq(INFINITY).select(INFINITY, ratio)
}

/// `x * P(X <= x)` for a standard normal `X`.
pub fn gelu(x: Expr) -> Expr {
    let size = x.abs().min(15.0);
    let factor = size * 0.5 * scaled_erfc(size.fma(FRAC_1_SQRT_2, 2.0));
    let tail = Exponential::of_wide(Wide::product(size * -0.5, size)).times(factor);
    times_sign(x.gt(0.0).select(x - tail, tail), x)
}

/// [`gelu`] in little more than half the steps. In the negative tail its relative error grows with `x^2`, as that
/// of `x / 2 * erfc(-x / sqrt(2))` in `f32` does.
pub fn plain_gelu(x: Expr) -> Expr {
    // Here the power of two is -127, whose float is made as 0.
    let size = x.abs().min(13.26);
    let (slope, rounder) = (size * (-0.5 * LOG2_E), ROUNDER + f64::from(EXPONENT_BIAS));
    let rounded = slope.fma(size, rounder);
    let bell = polynomial(slope.fma(size, rounder - rounded), &EXP2)
        * (rounded.bits() << FRACTION_BITS).float_from_bits();
    let ratio = polynomial(size, &MILLS_ABOVE.map(|it| -it)) * size / polynomial(size, &MILLS_BELOW);
    ratio.fma(bell, x.max(0.0))
}

/// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`, which is `x` times a sigmoid.
pub fn gelu_tanh(x: Expr) -> Expr {
    let size = x.abs().min(11.5);
    // The exponent reaches -100 in the negative tail, where f32 alone would cost 100 ULP.
    let cubic = Wide::product(size, size).times(size).times_constant(0.044715);
    let inner = Wide::sum(size, cubic.high).plus_low(cubic.low, 1.0);
    gated_by_sigmoid(x, Exponential::of_wide(inner.times_constant(-2.0 * FRAC_2_PI.sqrt())))
}
