//! Logarithms.

use std::f64::consts::{LN_2, LOG2_E, LOG10_2, LOG10_E};

use super::coefficients::{LOG, LOG_WIDE};
use super::*;

/// `(1 + fraction) * 2^exponent`, with `1 + fraction` between sqrt(1/2) and sqrt(2).
struct Split<'s> {
    exponent: Expr<'s>,
    fraction: Expr<'s>,
}

impl<'s> Split<'s> {
    fn of_normal(x: Expr<'s>) -> Self {
        let lowest = std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
        let exponent = (x.bits() - lowest) >> FRACTION_BITS;
        let significand = (x.bits() - (exponent << FRACTION_BITS)).float_from_bits();
        Self { exponent: exponent.to_f32(), fraction: significand - 1.0 }
    }

    fn of(x: Expr<'s>) -> Self {
        let subnormal = x.lt(f32::MIN_POSITIVE);
        let split = Self::of_normal(subnormal.select(x * 2f64.powi(24), x));
        Self { exponent: split.exponent - subnormal.select(24.0, 0.0), ..split }
    }

    /// `log(1 + fraction) - fraction`, divided by the fraction.
    fn curve(&self) -> Expr<'s> {
        self.fraction * polynomial(self.fraction, &LOG)
    }

    fn log_of_significand(&self) -> Expr<'s> {
        self.curve().fma(self.fraction, self.fraction)
    }

    /// `log(1 + fraction) * factor`, with the leading term rounded only once.
    fn scaled_log_of_significand(&self, factor: f64) -> Expr<'s> {
        self.fraction.fma(factor, self.fraction * self.curve().fma(factor, rounding_residue(factor)))
    }
}

/// Supplies the logarithms of zero, negative numbers, infinity and NaN.
fn with_special_values<'s>(x: Expr<'s>, ordinary: Expr<'s>) -> Expr<'s> {
    let positive = x.lt(INFINITY).select(ordinary, x);
    x.gt(0.0).select(positive, x.eq(0.0).select(-INFINITY, NAN))
}

pub fn log(x: Expr) -> Expr {
    let split = Split::of(x);
    with_special_values(x, split.exponent.fma(LN_2, split.log_of_significand()))
}

pub fn log2(x: Expr) -> Expr {
    let split = Split::of(x);
    with_special_values(x, split.exponent + split.scaled_log_of_significand(LOG2_E))
}

pub fn log10(x: Expr) -> Expr {
    let split = Split::of(x);
    let rest = split.exponent.fma(rounding_residue(LOG10_2), split.scaled_log_of_significand(LOG10_E));
    with_special_values(x, split.exponent.fma(LOG10_2, rest))
}

pub fn log1p(x: Expr) -> Expr {
    x.eq(0.0).select(x, log1p_times_power_of_two(x, None))
}

/// `log((1 + x) * 2^power)`.
pub fn log1p_times_power_of_two<'s>(x: Expr<'s>, power: Option<Expr<'s>>) -> Expr<'s> {
    let sum = x + 1.0;
    let lost_in_sum = (x - (sum - 1.0)) / sum;
    let split = Split::of_normal(sum);
    let exponent = power.map_or(split.exponent, |power| split.exponent + power);
    let significand = split.curve().fma(split.fraction, lost_in_sum) + split.fraction;
    with_special_values(sum, exponent.fma(LN_2, significand))
}

/// `log(x / (1 - x))`.
pub fn logit(x: Expr) -> Expr {
    let signed_distance = x.fma(2.0, -1.0);
    let margin = x.min(1.0 - x);
    // The quotient would overflow for the smallest margins, and `+ 0.0` gives -0 the sign of 0.
    let tiny = margin.lt(2f64.powi(-100));
    let odds = signed_distance.abs() / (tiny.select(margin * 2f64.powi(32), margin) + 0.0);
    let magnitude = log1p_times_power_of_two(odds, Some(tiny.select(32.0, 0.0)));
    margin.lt(0.0).select(NAN, times_sign(magnitude, signed_distance))
}

/// `log(x)` to about 34 bits. The low part is meaningless where the high part is not finite.
pub(super) fn wide_log(x: Expr) -> Wide {
    let Split { exponent, fraction } = Split::of(x);
    // log(1 + f) = 2 atanh(s) with s = f / (2 + f).
    let divisor = fraction + 2.0;
    let s = fraction / divisor;
    let twice = s + s;
    let lost_in_s = (-s).fma(fraction, fraction - twice) / divisor;
    let square = Wide::product(s, s);
    let cube = square.times(s);
    let cubic = cube
        .times_constant(2.0 / 3.0)
        .plus_low(cube.high, square.high * polynomial(square.high, &LOG_WIDE))
        .plus_low(lost_in_s, square.high.fma(2.0, 2.0));

    let whole = Wide::scaled(exponent, LN_2);
    let first = Wide::ordered_sum(whole.high, twice);
    let second = Wide::ordered_sum(first.high, cubic.high);
    let sum = Wide::ordered_sum(second.high, (whole.low + first.low) + (second.low + cubic.low));
    Wide { high: with_special_values(x, sum.high), low: sum.low }
}
