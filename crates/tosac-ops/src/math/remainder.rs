//! The exact floating-point remainder, in a fixed number of steps.

use super::*;

/// A finite magnitude as `significand * 2^(field - 150)`; the significand is an integer held as f32.
fn decompose(size: Expr) -> (Expr, Expr) {
    let field = (size.bits() >> FRACTION_BITS).max(1);
    ((size.bits() - ((field - 1) << FRACTION_BITS)).to_f32(), field)
}

/// Arithmetic on integers held as f32, modulo one below 2^24. Residues stay within about ±modulus/2,
/// which keeps every intermediate value exact.
struct Modulus<'s> {
    value: Expr<'s>,
    inverse: Expr<'s>,
}

impl<'s> Modulus<'s> {
    /// For `|x|` up to 2^22 times the modulus.
    fn reduce(&self, x: Expr<'s>) -> Expr<'s> {
        (ROUNDER - x.fma(self.inverse, ROUNDER)).fma(self.value, x)
    }

    /// Congruent to `a * b` and within ±modulus.
    fn product(&self, a: Expr<'s>, b: Expr<'s>) -> Expr<'s> {
        let product = Wide::product(a, b);
        self.reduce(product.high) + product.low
    }
}

/// C's `fmodf`. With `x = a * 2^gap` and `y = b` in units of y's last place, the remainder is
/// `a * 2^gap mod b`, and the power comes from repeated squaring.
pub fn fmod<'s>(x: Expr<'s>, y: Expr<'s>) -> Expr<'s> {
    const SQUARINGS: i32 = 4;
    let (dividend, dividend_field) = decompose(x.abs());
    let (divisor, divisor_field) = decompose(y.abs());
    let gap = dividend_field - divisor_field;
    let modulus = Modulus { value: divisor, inverse: 1.0 / divisor };

    let mut power = modulus.reduce(power_of_two(gap >> SQUARINGS));
    for bit in (0..SQUARINGS).rev() {
        power = modulus.reduce(modulus.product(power, power) * power_of_two((gap >> bit) & 1));
    }
    // A subnormal divisor can be far smaller than the dividend's significand, hence two steps.
    let coarse = (dividend * modulus.inverse).floor();
    let residue = modulus.reduce((-coarse).fma(divisor, dividend));
    let signed = modulus.reduce(modulus.product(residue, power));
    let units = signed.lt(0.0).select(signed + divisor, signed.abs());
    let remainder = units * 2f64.powi(-FRACTION_BITS) * power_of_two(divisor_field - EXPONENT_BIAS);

    let defined = x.abs().lt(INFINITY) & y.abs().gt(0.0);
    defined.select(x.abs().lt(y.abs()).select(x, times_sign(remainder, x)), NAN)
}

/// Python's `%`: the result has the sign of the divisor.
pub fn remainder<'s>(x: Expr<'s>, y: Expr<'s>) -> Expr<'s> {
    let truncated = fmod(x, y);
    let opposed = (x.bits() ^ y.bits()).lt(0) & truncated.abs().gt(0.0);
    copysign(opposed.select(truncated + y, truncated), y)
}
