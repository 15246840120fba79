use std::f64::consts::PI;

use tosac_ir::{DType, Op};

use crate::integer::{self, Division};
use crate::{Expr, math};

family! {
    "Arithmetic and rounding";

    /// `a + b`.
    add | add_ (a, b): NUMBER => a + b;
    /// `a - b`.
    sub | sub_ | subtract | subtract_ (a, b): NUMBER => a - b;
    /// `b - a`.
    rsub | rsub_ (a, b): NUMBER => b - a;
    /// `a * b`.
    mul | mul_ | multiply | multiply_ (a, b): NUMBER => a * b;
    /// `a / b`. Integers are converted to f32 first and give f32, so dividing by 0 gives ±inf or NaN.
    divide | div | div_ | divide_ (a, b): NUMBER => a.to_f32() / b.to_f32();
    /// `divide(b, a)`.
    rdiv (a, b): NUMBER => b.to_f32() / a.to_f32();
    /// `a / b` rounded down. Dividing by 0 gives 0, and `MIN / -1` wraps to `MIN`.
    floor_divide (a, b): INTEGER => Division::flooring(a, b).quotient;
    /// `a / b` rounded towards zero. Dividing by 0 gives 0, and `MIN / -1` wraps to `MIN`.
    trunc_divide (a, b): INTEGER => Division::truncating(a, b).quotient;
    /// The exact remainder with the sign of `a`. `b = 0` gives NaN, or 0 for integers; infinite `a` gives NaN.
    fmod (a, b): NUMBER as dtype =>
        if dtype.is_float() { math::fmod(a, b) } else { Division::truncating(a, b).remainder };
    /// The remainder with the sign of `b`, as Python's `%`. Edge cases are those of `fmod`.
    remainder (a, b): NUMBER as dtype =>
        if dtype.is_float() { math::remainder(a, b) } else { Division::flooring(a, b).remainder };
    /// `-x`. Integers wrap, so the least signed value stays as it is.
    neg (x): NUMBER => -x;
    /// The magnitude. Integers wrap, so the least signed value stays as it is.
    abs (x): NUMBER => x.abs();
    /// -1, 0 or 1.
    sign (x): NUMBER => sign(x);
    /// The magnitude of `a` with the sign bit of `b`.
    copysign (a, b): FLOAT => math::copysign(a, b);
    /// `x * x`.
    square (x): NUMBER => x * x;
    /// `(a - b)^2`.
    squared_difference | squared_difference_ (a, b): NUMBER => (a - b) * (a - b);
    /// `1 / x`.
    reciprocal (x): FLOAT => 1.0 / x;
    /// `a + alpha * b`, rounded once.
    addalpha (a, b, alpha: setting = 1.0): NUMBER => b.fma(alpha, a);
    /// `a - alpha * b`, rounded once.
    subalpha (a, b, alpha: setting = 1.0): NUMBER => (-b).fma(alpha, a);
    /// `a * b + c`, rounded once.
    mac (a, b, c): NUMBER => a.fma(b, c);
    /// `a + (value * b) * c`, with one rounding for the last two steps.
    addcmul (a, b, c, value: setting = 1.0): NUMBER => (b * value).fma(c, a);
    /// `a + value * (b / c)`, with one rounding for the last two steps.
    addcdiv (a, b, c, value: setting = 1.0): FLOAT => (b / c).fma(value, a);
    /// `start + weight * (end - start)`, exact at both ends. `end - start` may overflow f32.
    lerp (start, end, weight): FLOAT => {
        let near_start = weight.lt(0.5);
        near_start.select(weight, weight - 1.0).fma(end - start, near_start.select(start, end))
    };
    /// Degrees to radians.
    deg2rad (x): FLOAT => x * (PI / 180.0);
    /// Radians to degrees.
    rad2deg (x): FLOAT => x * (180.0 / PI);
    /// `a` to the power `b`. Floats have C's special cases: `pow(1, b)` and `pow(a, 0)` are 1 even for NaN, and
    /// a finite negative `a` with a fractional `b` gives NaN. Integers wrap; a negative `b` gives 0 unless `a` is ±1.
    pow | power (a, b): NUMBER => pow(a, b);
    /// `pow(b, a)`.
    rpow (a, b): NUMBER => pow(b, a);

    /// Rounds down.
    floor (x): FLOAT => x.floor();
    /// Rounds up.
    ceil (x): FLOAT => x.unary(Op::Ceil);
    /// Rounds towards zero.
    trunc (x): FLOAT => math::trunc(x);
    /// Rounds to `decimals` places (-30 to 30), ties to even. As in NumPy, `x` is scaled, rounded and scaled back.
    round | round_binary (x, decimals: setting = 0.0): FLOAT => round(x, decimals);
    /// `x - trunc(x)`.
    frac (x): FLOAT => x - math::trunc(x);
    /// The next value of the type after `a` towards `b`; `b` if they are equal, NaN if either is.
    nextafter (a: stored, b: stored): FLOAT => nextafter(a, b);
}

fn sign(x: Expr) -> Expr {
    match x.dtype() {
        DType::F32 => x.gt(0).select(1, x.lt(0).select(-1, x.abs())),
        signed if signed.is_signed() => x.clamp(-1, 1),
        _ => x.min(1),
    }
}

fn pow<'s>(base: Expr<'s>, exponent: Expr<'s>) -> Expr<'s> {
    if base.dtype().is_float() { base.binary(Op::Pow, exponent) } else { integer::pow(base, exponent) }
}

fn round(x: Expr, decimals: f64) -> Expr {
    if decimals.fract() != 0.0 || decimals.abs() > 30.0 {
        return x.fail(format!("`decimals` is {decimals}; expected an integer from -30 to 30"));
    }
    let scale = 10f64.powf(decimals.abs());
    if decimals == 0.0 {
        x.round_even()
    } else if decimals < 0.0 {
        (x / scale).round_even() * scale
    } else {
        (x * scale).abs().lt(math::INFINITY).select((x * scale).round_even() / scale, x)
    }
}

fn nextafter<'s>(from: Expr<'s>, to: Expr<'s>) -> Expr<'s> {
    let dtype = from.dtype();
    let word = if dtype == DType::F32 { DType::I32 } else { DType::I16 };
    let (a, b, bits) = (from.to_f32(), to.to_f32(), from.bitcast(word));
    let stepped = (a.lt(b) ^ a.lt(0.0)).select(bits + 1, bits - 1);
    let least_towards_b = (to.bitcast(word) & word.int_range().0) | 1;
    let next = a.eq(0.0).select(least_towards_b, stepped).bitcast(dtype);
    (a.lt(b) | a.gt(b)).select(next, a.eq(b).select(to, math::NAN))
}
