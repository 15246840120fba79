//! The logarithm of the gamma function, and its derivatives.

use std::f64::consts::{PI, TAU};

use super::coefficients::{DIGAMMA_FAR, DIGAMMA_NEAR, LGAMMA_FAR, LGAMMA_NEAR};
use super::*;

const DIGAMMA_ROOT: f64 = 1.461_632_144_968_362_3;

/// `lgamma(x)` for `x >= 1`, and `lgamma(x + 1)` below that; beside it, `log(x)`.
fn lgamma_from_one(x: Expr) -> (Expr, Expr) {
    let logarithm = log(x);
    let below_one = x.lt(1.0);
    let (from_one, from_two) = (below_one.select(x, x - 1.0), below_one.select(x - 1.0, x - 2.0));
    let near = from_one * from_two * polynomial(from_two, &LGAMMA_NEAR);
    let inverse = 1.0 / x;
    let series = inverse.fma(polynomial(inverse * inverse, &LGAMMA_FAR), TAU.ln() / 2.0 - 0.5);
    (x.lt(3.0).select(near, (x - 0.5).fma(logarithm - 1.0, series)), logarithm)
}

pub fn lgamma_of_positive(x: Expr) -> Expr {
    let (shifted, logarithm) = lgamma_from_one(x);
    // Adding 0 makes the zeros at 1 and 2 positive.
    x.lt(1.0).select(shifted - logarithm, shifted + 0.0)
}

pub fn lgamma(x: Expr) -> Expr {
    let size = x.abs();
    let (shifted, _) = lgamma_from_one(size);
    // |gamma(-a)| = pi / (|sin(pi a)| gamma(1 + a)).
    let sine = sin_pi_over_pi((size - size.round_even()).abs());
    let reflected = -log(sine * size.max(1.0)) - shifted;
    let pole = size.floor().eq(size);
    x.lt(0.0).select(pole.select(INFINITY, reflected), lgamma_of_positive(size))
}

/// `pi * cot(pi x)`.
fn pi_cot_pi(x: Expr) -> Expr {
    let offset = x - x.round_even();
    PI * sin_pi_over_pi(0.5 - offset.abs()) / sin_pi_over_pi(offset)
}

pub fn digamma(x: Expr) -> Expr {
    let negative = x.lt(0.0);
    let y = negative.select(1.0 - x, x);
    let from_root = y - DIGAMMA_ROOT - rounding_residue(DIGAMMA_ROOT);
    let near = from_root * polynomial(y - 1.5, &DIGAMMA_NEAR) / y.fma(y, y);
    let inverse = 1.0 / y;
    let far = (-inverse).fma(inverse.fma(polynomial(inverse * inverse, &DIGAMMA_FAR), 0.5), log(y));
    let direct = x.eq(0.0).select(-inverse, y.lt(3.0).select(near, far));
    negative.select(x.floor().eq(x).select(NAN, direct - pi_cot_pi(x)), direct)
}

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `x^n` for `n >= 1`.
fn integer_power(x: Expr, n: u32) -> Expr {
    if n == 1 {
        return x;
    }
    let half = integer_power(x, n / 2);
    if n.is_multiple_of(2) { half * half } else { half * half * x }
}

/// `n! * sum of (x + k)^-(n + 1) over k >= 0`, for `x >= 0`: a few terms, then Euler and Maclaurin.
fn scaled_zeta(x: Expr, n: u32) -> Expr {
    const DIRECT_TERMS: u32 = 4;
    const BERNOULLI: [f64; 4] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0];
    // The factor goes in between two halves of the power, which alone might be subnormal.
    let times_power = |factor, inverse, power: u32| match power {
        1 => factor * inverse,
        _ => factor * integer_power(inverse, power / 2) * integer_power(inverse, power.div_ceil(2)),
    };
    let series: Vec<f32> =
        (1..).zip(BERNOULLI).map(|(k, b)| (b * factorial(2 * k + n - 1) / factorial(2 * k)) as f32).collect();
    let inverse = 1.0 / (x + f64::from(DIRECT_TERMS));
    let tail = polynomial(inverse * inverse, &series).fma(inverse, factorial(n) / 2.0);
    let tail = times_power(tail.fma(inverse, factorial(n - 1)), inverse, n);
    (0..DIRECT_TERMS).rev().fold(tail, |sum, k| {
        let shifted = if k == 0 { x } else { x + f64::from(k) };
        sum + times_power(x.constant_like(factorial(n)), 1.0 / shifted, n + 1)
    })
}

/// The `n`th derivative of `c = pi cot(pi x)` as a polynomial in `c`, lowest first: `c' = -pi^2 - c^2`.
fn cotangent_derivative(n: u32) -> Vec<f64> {
    (0..n).fold(vec![0.0, 1.0], |previous, _| {
        let mut next = vec![0.0; previous.len() + 1];
        for (power, coefficient) in previous.iter().enumerate().skip(1) {
            next[power - 1] -= PI * PI * power as f64 * coefficient;
            next[power + 1] -= power as f64 * coefficient;
        }
        next
    })
}

/// The `n`th derivative of `digamma`.
pub fn polygamma(x: Expr, n: u32) -> Expr {
    if n == 0 {
        return digamma(x);
    }
    let odd = !n.is_multiple_of(2);
    let negative = x.lt(0.0);
    let zeta = scaled_zeta(negative.select(1.0 - x, x), n);
    // Every other coefficient of the derivative is zero.
    let derivative = cotangent_derivative(n);
    let even_part: Vec<f32> =
        derivative.iter().skip(usize::from(!odd)).step_by(2).map(|&c| c as f32).collect();
    let cotangent = pi_cot_pi(x);
    let reflection = polynomial(cotangent * cotangent, &even_part);
    if odd {
        negative.select(-reflection - zeta, zeta)
    } else {
        negative.select(x.floor().eq(x).select(NAN, -(reflection * cotangent) - zeta), -zeta)
    }
}
