use std::f64::consts::{LN_2, LOG2_E, PI};

use tosac_ir::Op;

use crate::Expr;
use crate::math::{self, NAN};

family! {
    "Roots, exponentials and special functions";

    /// The square root; NaN below 0.
    sqrt (x): FLOAT => x.sqrt();
    /// `1 / sqrt(x)`; NaN below 0.
    rsqrt (x): FLOAT => x.unary(Op::Rsqrt);
    /// The cube root.
    cbrt (x): FLOAT => math::cbrt(x);
    /// `sqrt(a^2 + b^2)`, overflowing only if the result does. An infinity gives inf even beside NaN.
    hypot (a, b): FLOAT => math::hypot(a, b);

    /// `e^x`.
    exp (x): FLOAT => x.unary(Op::Exp);
    /// `2^x`, exact for integers.
    exp2 (x): FLOAT => math::exp2(x);
    /// `e^x - 1`.
    expm1 (x): FLOAT => math::expm1(x);
    /// `a * 2^b`, where `b` need not be an integer. An infinite `b` acts as a very large one, so it leaves 0 and
    /// ±inf as they are.
    ldexp | ldexp_ (a, b): FLOAT => math::ldexp(a, b);
    /// The natural logarithm; NaN below 0.
    log (x): FLOAT => x.unary(Op::Log);
    /// The logarithm to base 2; NaN below 0.
    log2 (x): FLOAT => math::log2(x);
    /// The logarithm to base 10; NaN below 0.
    log10 (x): FLOAT => math::log10(x);
    /// `log(1 + x)`; -inf at -1 and NaN below.
    log1p (x): FLOAT => math::log1p(x);
    /// `log(e^a + e^b)`, without overflow. Equal infinities give that infinity.
    logaddexp | logaddexp_ (a, b): FLOAT => a.max(b) + math::log1p_of_unit(math::decay(gap(a, b)));
    /// `log2(2^a + 2^b)`, without overflow. Equal infinities give that infinity.
    logaddexp2 | logaddexp2_ (a, b): FLOAT =>
        math::log1p_of_unit(math::decay(gap(a, b) * LN_2)).fma(LOG2_E, a.max(b));
    /// `a * log(b)`, but 0 where `a` is 0 and `b` is not NaN.
    xlogy (a, b): FLOAT => (a.eq(0.0) & b.eq(b)).select(0.0, a * math::log(b));
    /// `log(x / (1 - x))`; NaN outside 0 to 1. A positive `eps` first clamps `x` to `eps` and `1 - eps`.
    logit (x, eps: setting = 0.0): FLOAT => math::logit(if eps > 0.0 { x.clamp(eps, 1.0 - eps) } else { x });

    /// The sine, accurate for every finite `x`.
    sin (x: stored): FLOAT => x.unary(Op::Sin);
    /// The cosine, accurate for every finite `x`.
    cos (x: stored): FLOAT => x.unary(Op::Cos);
    /// The tangent, accurate for every finite `x`.
    tan (x): FLOAT as dtype => math::tan(x, dtype);
    /// The inverse sine; NaN outside -1 to 1.
    asin (x): FLOAT => math::asin(x);
    /// The inverse cosine; NaN outside -1 to 1.
    acos (x): FLOAT => math::acos(x);
    /// The inverse tangent.
    atan (x): FLOAT => math::atan(x);
    /// The angle of the point `(x, y)`, from -pi to pi. Zeros and infinities give what C's `atan2` gives.
    atan2 (y, x): FLOAT => math::atan2(y, x);
    /// The hyperbolic sine.
    sinh (x): FLOAT => math::sinh(x);
    /// The hyperbolic cosine.
    cosh (x): FLOAT => math::cosh(x);
    /// The hyperbolic tangent.
    tanh (x): FLOAT => x.unary(Op::Tanh);
    /// The inverse hyperbolic sine.
    asinh (x): FLOAT => math::asinh(x);
    /// The inverse hyperbolic cosine; NaN below 1.
    acosh (x): FLOAT => math::acosh(x);
    /// The inverse hyperbolic tangent; ±inf at ±1 and NaN beyond.
    atanh (x): FLOAT => math::atanh(x);

    /// The error function.
    erf (x): FLOAT => x.unary(Op::Erf);
    /// `1 - erf(x)`, accurate in the tail.
    erfc (x): FLOAT => math::erfc(x);
    /// The inverse of `erf`; ±inf at ±1 and NaN beyond.
    erfinv (x): FLOAT => math::erfinv(x);
    /// `log(abs(gamma(x)))`; inf at negative integers.
    lgamma (x): FLOAT => math::lgamma(x);
    /// The derivative of `lgamma`; NaN at negative integers.
    digamma (x): FLOAT => math::digamma(x);
    /// The `n`th derivative of `digamma`, for `n` from 0 to 10. Negative integers give inf for odd `n`, else NaN.
    polygamma (x, n: setting = 1.0): FLOAT => with_order(x, "n", n, 0..=10, math::polygamma);
    /// The logarithm of the multivariate gamma function in `p` dimensions, 1 to 16; NaN unless `x > (p - 1) / 2`.
    multigammaln (x, p: setting = 4.0): FLOAT => with_order(x, "p", p, 1..=16, multigammaln);
    /// The modified Bessel function of the first kind and order 0.
    i0 (x): FLOAT => math::i0(x);
    /// The modified Bessel function of the first kind and order 1.
    i1 (x): FLOAT => math::i1(x);
}

/// `a - b`, but 0 for equal infinities.
fn gap<'s>(a: Expr<'s>, b: Expr<'s>) -> Expr<'s> {
    a.eq(b).select(0.0, a - b)
}

fn with_order<'s>(
    x: Expr<'s>,
    name: &str,
    order: f64,
    allowed: std::ops::RangeInclusive<u32>,
    function: fn(Expr<'s>, u32) -> Expr<'s>,
) -> Expr<'s> {
    match allowed.clone().find(|&whole| f64::from(whole) == order) {
        Some(whole) => function(x, whole),
        None => x.fail(format!(
            "`{name}` is {order}; expected an integer from {} to {}",
            allowed.start(),
            allowed.end()
        )),
    }
}

fn multigammaln(x: Expr, dimensions: u32) -> Expr {
    let constant = x.constant_like(f64::from(dimensions * (dimensions - 1)) / 4.0 * PI.ln());
    let sum = (0..dimensions).fold(constant, |sum, j| sum + math::lgamma_of_positive(x - f64::from(j) / 2.0));
    x.gt(f64::from(dimensions - 1) / 2.0).select(sum, NAN)
}
