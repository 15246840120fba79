//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::coefficients::*;
use super::*;
use crate::DType;

/// What is left of pi/2 after its nearest f32 and the nearest f32 to the rest.
const THIRD_PART_OF_HALF_PI: f64 = -1.715_124_499_442_882_8e-15;

/// `quadrant * pi/2 + rest`, with `rest` within about ±pi/4. Only the quadrant's low two bits count.
#[derive(Clone, Copy)]
struct Angle<'s> {
    quadrant: Expr<'s>,
    rest: Expr<'s>,
}

impl<'s> Angle<'s> {
    /// Reduces `|x|`, which came from a value of type `source`.
    fn of(x: Expr<'s>, source: DType) -> Self {
        let size = x.abs();
        let moderate = Self::of_moderate(size);
        if source == DType::F16 {
            return moderate;
        }
        let (is_huge, huge) = (size.ge(2f64.powi(FIRST_HUGE_EXPONENT)), Self::of_huge(size));
        Self {
            quadrant: is_huge.select(huge.quadrant, moderate.quadrant),
            // The product makes a NaN of infinity.
            rest: is_huge.select(size.fma(0.0, huge.rest), moderate.rest),
        }
    }

    /// Cody and Waite's reduction: takes off a multiple of pi/2 in three parts.
    fn of_moderate(x: Expr<'s>) -> Self {
        let rounded = x.fma(FRAC_2_PI, ROUNDER);
        let count = rounded - ROUNDER;
        let parts = [FRAC_PI_2, rounding_residue(FRAC_PI_2), THIRD_PART_OF_HALF_PI];
        Self { quadrant: rounded.bits(), rest: parts.iter().fold(x, |rest, part| count.fma(-part, rest)) }
    }

    /// Payne and Hanek's reduction: multiplies the significand by those bits of 2/pi that matter at
    /// this exponent. The product counts 2^-30 quadrants, so whole turns wrap away.
    fn of_huge(x: Expr<'s>) -> Self {
        let last = TURN_WHOLE.len() as i32 - 1;
        let index = ((x.bits() >> FRACTION_BITS) - (EXPONENT_BIAS + FIRST_HUGE_EXPONENT)).clamp(0, last);
        let significand = (x.bits() & ((1 << FRACTION_BITS) - 1)) | (1 << FRACTION_BITS);
        let fine = Wide::product(significand.to_f32(), index.lookup(&TURN_HIGH))
            .plus_low(significand.to_f32(), index.lookup(&TURN_LOW));
        let carried = fine.high.round_even();
        let units = significand * index.lookup(&TURN_WHOLE) + carried.cast(DType::I32);

        let within_quadrant = (units << 2) >> 2;
        let high = within_quadrant.to_f32();
        let low = (within_quadrant - high.cast(DType::I32)).to_f32() + (fine.high - carried) + fine.low;
        let unit = FRAC_PI_2 * 2f64.powi(-30);
        let rest = high.fma(unit, low.fma(unit, high * rounding_residue(unit)));
        Self { quadrant: (units + (1 << 29)) >> 30, rest }
    }

    fn is_odd(self) -> Expr<'s> {
        (self.quadrant & 1).eq(1)
    }

    fn sine(self) -> Expr<'s> {
        let square = self.rest * self.rest;
        let cosine = polynomial(square, &COS).fma(square, 1.0);
        let unsigned = self.is_odd().select(cosine, odd_polynomial(self.rest, &SIN));
        times_sign(unsigned, (self.quadrant << 30).float_from_bits())
    }
}

pub fn sin(x: Expr, source: DType) -> Expr {
    times_sign(Angle::of(x, source).sine(), x)
}

pub fn cos(x: Expr, source: DType) -> Expr {
    let angle = Angle::of(x, source);
    Angle { quadrant: angle.quadrant + 1, ..angle }.sine()
}

pub fn tan(x: Expr, source: DType) -> Expr {
    let angle = Angle::of(x, source);
    let tangent = odd_polynomial(angle.rest, &TAN);
    times_sign(angle.is_odd().select(-1.0 / tangent, tangent), x)
}

/// `sin(pi x) / pi` for `x` within ±1/2.
pub(super) fn sin_pi_over_pi(x: Expr) -> Expr {
    x * polynomial(x * x, &SIN_PI)
}

/// The argument that keeps `asin`'s polynomial within 0..=1/2: `|x|`, or `sqrt((1 - |x|) / 2)`.
fn folded_asin(x: Expr) -> (Expr, Expr) {
    let size = x.abs();
    let folded = size.gt(0.5);
    (folded, odd_polynomial(folded.select(size.fma(-0.5, 0.5).sqrt(), size), &ASIN))
}

pub fn asin(x: Expr) -> Expr {
    let (folded, angle) = folded_asin(x);
    times_sign(folded.select(angle.fma(-2.0, FRAC_PI_2), angle), x)
}

pub fn acos(x: Expr) -> Expr {
    let (folded, angle) = folded_asin(x);
    let signed = times_sign(angle, x);
    folded.select(signed.fma(2.0, x.lt(0.0).select(PI, 0.0)), FRAC_PI_2 - signed)
}

pub fn atan(x: Expr) -> Expr {
    let size = x.abs();
    let steep = size.gt(1.0);
    let angle = odd_polynomial(steep.select(1.0 / size, size), &ATAN);
    times_sign(steep.select(FRAC_PI_2 - angle, angle), x)
}

/// C's `atan2f`, special cases included.
pub fn atan2<'s>(y: Expr<'s>, x: Expr<'s>) -> Expr<'s> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let quotient = steep.select(run, rise) / steep.select(rise, run);
    // Equal sizes are apart because 0/0 and inf/inf have angles.
    let slope = rise.eq(run).select(rise.eq(0.0).select(0.0, 1.0), quotient);
    let angle = odd_polynomial(slope, &ATAN);
    let first_quadrant = steep.select(FRAC_PI_2 - angle, angle);
    times_sign(sign_bit(x).select(PI - first_quadrant, first_quadrant), y)
}
