//! Exponentials, and the functions that are one step from them.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP, I0_FAR, I0_NEAR, I1_FAR, I1_NEAR, LOG1P_UNIT};
use super::*;

/// `exp` is zero below and infinite above these, with room to spare.
const LOWEST: f64 = -105.0;
const HIGHEST: f64 = 90.0;

/// `(1 + tail) * 2^power`, kept apart so that a factor can be applied before it under- or overflows.
#[derive(Clone, Copy)]
pub struct Exponential<'s> {
    tail: Expr<'s>,
    /// Only the low bits count: the rest are those of `ROUNDER`.
    power: Expr<'s>,
}

impl<'s> Exponential<'s> {
    /// `exp(x)` for `x` within ±170.
    pub fn of(x: Expr<'s>) -> Self {
        let (rounded, rest) = Self::reduce(x);
        Self::from_parts(rounded, rest)
    }

    pub fn of_wide(x: Wide<'s>) -> Self {
        let (rounded, rest) = Self::reduce(x.high);
        Self::from_parts(rounded, rest + x.low)
    }

    /// `2^x` for `x` within ±250.
    fn base_two(x: Expr<'s>) -> Self {
        let rounded = x + ROUNDER;
        Self::from_parts(rounded, (x - (rounded - ROUNDER)) * LN_2)
    }

    fn reduce(x: Expr<'s>) -> (Expr<'s>, Expr<'s>) {
        let rounded = x.fma(LOG2_E, ROUNDER);
        let power = rounded - ROUNDER;
        (rounded, power.fma(-rounding_residue(LN_2), power.fma(-LN_2, x)))
    }

    fn from_parts(rounded: Expr<'s>, rest: Expr<'s>) -> Self {
        Self { tail: (rest * rest).fma(polynomial(rest, &EXP), rest), power: rounded.bits() }
    }

    pub fn halved(self) -> Self {
        Self { power: self.power - 1, ..self }
    }

    /// Two normal numbers whose product is `2^power`.
    fn scales(self) -> (Expr<'s>, Expr<'s>) {
        let biased = self.power + 2 * EXPONENT_BIAS;
        let half = biased >> 1;
        ((half << FRACTION_BITS).float_from_bits(), ((biased - half) << FRACTION_BITS).float_from_bits())
    }

    pub fn value(self) -> Expr<'s> {
        let (first, second) = self.scales();
        self.tail.fma(first, first) * second
    }

    /// The value, in fewer steps, where it is known to be at most 1.
    pub fn small_value(self) -> Expr<'s> {
        let scale = power_of_two(self.power + 120);
        self.tail.fma(scale, scale) * 2f64.powi(-120)
    }

    pub fn times(self, factor: Expr<'s>) -> Expr<'s> {
        let (first, second) = self.scales();
        self.tail.fma(factor, factor) * first * second
    }

    /// The value less one, where `2^power` is a normal number.
    pub fn minus_one(self) -> Expr<'s> {
        let scale = power_of_two(self.power);
        self.tail.fma(scale, scale - 1.0)
    }
}

pub fn exp(x: Expr) -> Expr {
    Exponential::of(x.clamp(LOWEST, HIGHEST)).value()
}

/// `exp(-|x|)`.
pub fn decay(x: Expr) -> Expr {
    Exponential::of(-x.abs().min(-LOWEST)).small_value()
}

pub fn exp2(x: Expr) -> Expr {
    Exponential::base_two(x.clamp(-152.0, 129.0)).value()
}

pub fn expm1(x: Expr) -> Expr {
    // Half of it is computed, because 2^128 is needed for the largest finite results.
    let half = Exponential::of(x.clamp(-20.0, 89.0)).halved();
    let scale = power_of_two(half.power);
    x.abs().lt(2f64.powi(-25)).select(x, half.tail.fma(scale, scale - 0.5) * 2.0)
}

/// `expm1(x)` in the lanes where `x <= 0`.
pub fn expm1_of_negative(x: Expr) -> Expr {
    Exponential::of(x.max(-20.0)).minus_one()
}

pub fn sigmoid(x: Expr) -> Expr {
    let small = decay(x);
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

/// `x * sigmoid(gate)`, given `exp(-|gate|)`, where the gate has the sign of `x`.
pub fn gated_by_sigmoid<'s>(x: Expr<'s>, decay: Exponential<'s>) -> Expr<'s> {
    // The bound turns -inf * 0 into the limit, -0.
    let numerator = x.lt(0.0).select(decay.times(x.max(-120.0)), x);
    numerator / (decay.small_value() + 1.0)
}

/// `log(1 + x)` for `x` in 0..=1.
pub fn log1p_of_unit(x: Expr) -> Expr {
    x * polynomial(x, &LOG1P_UNIT)
}

/// `log(1 + exp(x))`.
pub fn softplus(x: Expr) -> Expr {
    x.max(0.0) + log1p_of_unit(decay(x))
}

/// `x * 2^y`, rounded once when `y` is an integer.
pub fn ldexp<'s>(x: Expr<'s>, y: Expr<'s>) -> Expr<'s> {
    let parts = Exponential::base_two(y.clamp(-300.0, 300.0));
    let power = parts.power - (ROUNDER as f32).to_bits() as i32;
    // The largest step comes last, so that whatever an earlier one makes subnormal ends as zero.
    let last = power.clamp(-125, 125);
    let middle = (power - last).clamp(-125, 125);
    let scale = power_of_two(last);
    x * power_of_two(power - last - middle) * power_of_two(middle) * parts.tail.fma(scale, scale)
}

/// C's `powf`, special cases included.
pub fn pow<'s>(x: Expr<'s>, y: Expr<'s>) -> Expr<'s> {
    let log = wide_log2(x.abs());
    let rounded = y.fma(log.high, ROUNDER);
    let rest = y.fma(log.low, y.fma(log.high, ROUNDER - rounded));
    let parts = Exponential::from_parts(rounded, rest * LN_2);
    let scale = power_of_two(parts.power);
    let marked = (rounded.bits() | (x.bits() & SIGN_BIT)).float_from_bits();
    let is_unusual = is_outside(marked, ROUNDER as f32 - 125.0, ROUNDER as f32 + 125.0);
    let power = is_unusual.select(unusual_pow(x, y, y * log.high, parts), parts.tail.fma(scale, scale));
    // The exponential's last bit could take the largest number to infinity.
    y.eq(1.0).select(x, power)
}

/// For any operands, given `log2` of the result's size, and that size where it is within 2^±200.
fn unusual_pow<'s>(x: Expr<'s>, y: Expr<'s>, log: Expr<'s>, size: Exponential<'s>) -> Expr<'s> {
    let magnitude = log.abs().lt(200.0).select(size.value(), log.lt(0.0).select(0.0, log * INFINITY));
    let integer = y.floor().eq(y);
    let half = y * 0.5;
    let signed = (integer & half.floor().lt(half)).select(times_sign(magnitude, x), magnitude);
    let undefined = x.lt(0.0) & x.gt(-INFINITY) & !integer;
    let one = y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & y.abs().eq(INFINITY));
    one.select(1.0, undefined.select(NAN, signed))
}

/// A modified Bessel function of `|x|`, given its value for `|x| < 6`.
fn bessel<'s>(x: Expr<'s>, near: Expr<'s>, far: &[f32]) -> Expr<'s> {
    let size = x.abs().min(100.0);
    let inverse = 1.0 / size;
    size.lt(6.0).select(near, Exponential::of(size).times(polynomial(inverse, far) * inverse.sqrt()))
}

pub fn i0(x: Expr) -> Expr {
    bessel(x, polynomial(x * x, &I0_NEAR), &I0_FAR)
}

pub fn i1(x: Expr) -> Expr {
    times_sign(bessel(x, x.abs() * polynomial(x * x, &I1_NEAR), &I1_FAR), x)
}
