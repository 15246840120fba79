//! Logarithms.

use std::f64::consts::{LN_2, LOG2_E, LOG10_2};

use super::coefficients::{LOG, LOG2, LOG2_WIDE, LOG10};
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

    /// Where `x` has no finite logarithm, the exponent is that logarithm.
    fn of(x: Expr<'s>) -> Self {
        let subnormal = x.lt(f32::MIN_POSITIVE);
        let (usual, scaled) = (Self::of_normal(x), Self::of_normal(subnormal.select(x * 2f64.powi(24), x)));
        let exponent = with_special_values(x, scaled.exponent - subnormal.select(24.0, 0.0));
        let is_unusual = is_outside(x, f32::MIN_POSITIVE, f32::MAX);
        Self {
            exponent: is_unusual.select(exponent, usual.exponent),
            fraction: is_unusual.select(scaled.fraction, usual.fraction),
        }
    }

    /// `log(1 + fraction) - fraction`, divided by the fraction.
    fn curve(&self) -> Expr<'s> {
        self.fraction * polynomial(self.fraction, &LOG)
    }
}

/// Supplies the logarithms of zero, negative numbers, infinity and NaN.
fn with_special_values<'s>(x: Expr<'s>, ordinary: Expr<'s>) -> Expr<'s> {
    let positive = x.lt(INFINITY).select(ordinary, x);
    x.gt(0.0).select(positive, x.eq(0.0).select(-INFINITY, NAN))
}

pub fn log(x: Expr) -> Expr {
    let split = Split::of(x);
    split.exponent.fma(LN_2, split.curve().fma(split.fraction, split.fraction))
}

pub fn log2(x: Expr) -> Expr {
    let Split { exponent, fraction } = Split::of(x);
    fraction.fma(polynomial(fraction, &LOG2), exponent)
}

pub fn log10(x: Expr) -> Expr {
    let Split { exponent, fraction } = Split::of(x);
    // Both parts of the factor are positive, so that an infinite exponent stays infinite.
    let high = f64::from((LOG10_2 as f32).next_down());
    exponent.fma(high, fraction.fma(polynomial(fraction, &LOG10), exponent * (LOG10_2 - high)))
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

/// `log2(x)` to about 31 bits. The low part is meaningless where the high part is not finite.
pub(super) fn wide_log2(x: Expr) -> Wide {
    let Split { exponent, fraction } = Split::of(x);
    // log(1 + f) = -2 atanh(s) with s = -f / (2 + f). The signs are those that need no negation.
    let inverse = -1.0 / (fraction + 2.0);
    let s = fraction * inverse;
    let lost_in_s = s.fma(fraction, s.fma(2.0, fraction)) * inverse;
    let (square, leading) = (s * s, -2.0 * LOG2_E);
    let curve = polynomial(square, &LOG2_WIDE.map(|coefficient| -coefficient));
    let factor = square.fma(curve, leading);
    let lost_in_factor = square.fma(curve, leading - factor) + rounding_residue(leading);

    let high = s.fma(factor, exponent);
    Wide { high, low: s.fma(factor, exponent - high) }
        .plus_low(s, lost_in_factor)
        .plus_low(lost_in_s, square.fma(leading, leading))
}
