use tosac_ir::Op;

use crate::Expr;
use crate::math::{self, Exponential};

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

family! {
    "Activations";

    /// `max(x, 0)`.
    relu (x): NUMBER => x.max(0);
    /// `x` clamped to 0 and 6.
    relu6 (x): NUMBER => x.clamp(0, 6);
    /// `relu(min(x, upper_limit))`.
    relu_max (x, upper_limit: setting = 6.0): NUMBER => x.min(upper_limit).max(0);
    /// `relu(max(x, lower_limit))`.
    relu_min (x, lower_limit: setting = 0.0): NUMBER => x.max(lower_limit).max(0);
    /// `negative_slope * x` below 0, else `x`.
    leaky_relu (x, negative_slope: setting = 0.01): FLOAT => x.lt(0.0).select(x * negative_slope, x);
    /// `weight * x` below 0, else `x`.
    prelu (x, weight): FLOAT => x.lt(0.0).select(x * weight, x);
    /// `value` where `x <= threshold`, else `x`.
    threshold (x, threshold: setting = 0.0, value: setting = 0.0): NUMBER => x.le(threshold).select(value, x);
    /// 0 below 0, 1 above it, and `value` at 0. NaN stays NaN.
    heaviside (x, value = 0.5): FLOAT => x.gt(0.0).select(1.0, x.lt(0.0).select(0.0, x.eq(0.0).select(value, x)));

    /// `alpha * expm1(x)` below 0, else `x`.
    elu (x, alpha: setting = 1.0): FLOAT => x.lt(0.0).select(math::expm1_of_negative(x) * alpha, x);
    /// `alpha * expm1(x / alpha)` below 0, else `x`.
    celu (x, alpha: setting = 1.0): FLOAT => x.lt(0.0).select(math::expm1(x / alpha) * alpha, x);
    /// `scale * elu(x, alpha)`.
    selu (x, scale: setting = SELU_SCALE, alpha: setting = SELU_ALPHA): FLOAT =>
        x.lt(0.0).select(math::expm1_of_negative(x) * (scale * alpha), x * scale);
    /// `alpha_p * x^2 + beta * x` above 0, else `alpha_n * (expm1(min(x, eps)) - x) + beta * x`.
    xielu (
        x, alpha_p: setting = 0.8, alpha_n: setting = 0.8, beta: setting = 0.5, eps: setting = -1e-6
    ): FLOAT => x.gt(0.0).select(
        x * x.fma(alpha_p, beta),
        x.fma(beta - alpha_n, math::expm1(x.min(eps)) * alpha_n),
    );
    /// `x * (1 + erf(x / sqrt(2))) / 2`, accurate in the negative tail.
    gelu (x): FLOAT => math::gelu(x);
    /// The approximation of `gelu` by `tanh`.
    gelu_tanh (x): FLOAT => math::gelu_tanh(x);
    /// `gelu(x + bias)`, with the sum rounded to f32.
    bias_gelu | bias_gelu_ (x, bias): FLOAT => math::gelu(x + bias);

    /// `1 / (1 + exp(-x))`.
    sigmoid | sigmoid_accurate (x): FLOAT => x.unary(Op::Sigmoid);
    /// `log(sigmoid(x))`.
    log_sigmoid (x): FLOAT => -math::softplus(-x);
    /// `x * sigmoid(x)`.
    silu | swish (x): FLOAT => silu(x);
    /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`.
    softplus (x, beta: setting = 1.0, threshold: setting = 20.0): FLOAT =>
        (x * beta).gt(threshold).select(x, math::softplus(x * beta) * (1.0 / beta));
    /// `x * tanh(softplus(x))`.
    mish (x): FLOAT => mish(x);
    /// `x / (1 + abs(x))`.
    softsign (x): FLOAT => {
        let bounded = x.clamp(-1e30, 1e30);
        bounded / (bounded.abs() + 1.0)
    };
    /// `x - tanh(x)`.
    tanhshrink (x): FLOAT => math::tanhshrink(x);

    /// `x` clamped to `min_val` and `max_val`.
    hardtanh (x, min_val: setting = -1.0, max_val: setting = 1.0): FLOAT => x.clamp(min_val, max_val);
    /// `relu6(x + 3) / 6`.
    hardsigmoid (x): FLOAT => hardsigmoid(x);
    /// `x * hardsigmoid(x)`.
    hardswish (x): FLOAT => x.max(-3.0) * hardsigmoid(x);
    /// `x * clamp(x / 2 + 1, 0, 1)`.
    hardmish (x): FLOAT => x.max(-2.0) * x.fma(0.5, 1.0).clamp(0.0, 1.0);
    /// 0 where `abs(x) <= lambd`, else `x`.
    hardshrink (x, lambd: setting = 0.5): FLOAT => x.abs().le(lambd).select(0.0, x);
    /// `x` moved towards 0 by `lambd`, stopping there.
    softshrink (x, lambd: setting = 0.5): FLOAT => x - x.clamp(-lambd, lambd);

    /// `a * sigmoid(b)`, where `a` and `b` are the halves of `x` along `dim`.
    glu (x: stored, dim: setting = -1.0): FLOAT => gated(x, dim, |gate| gate.unary(Op::Sigmoid));
    /// `a * relu(b)`, with halves as for `glu`.
    reglu (x: stored, dim: setting = -1.0): FLOAT => gated(x, dim, |gate| gate.max(0));
    /// `a * gelu(b)`, with halves as for `glu`.
    geglu (x: stored, dim: setting = -1.0): FLOAT => gated(x, dim, math::gelu);
    /// `a * silu(b)`, with halves as for `glu`.
    swiglu (x: stored, dim: setting = -1.0): FLOAT => gated(x, dim, silu);
}

fn silu(x: Expr) -> Expr {
    math::gated_by_sigmoid(x, Exponential::of(-x.abs().min(120.0)))
}

/// With `e = exp(x)`, `tanh(log(1 + e))` is `e (e + 2) / (e (e + 2) + 2)`.
fn mish(x: Expr) -> Expr {
    let bounded = x.clamp(-120.0, 20.0);
    let growth = Exponential::of(bounded);
    let plus_two = growth.value() + 2.0;
    x.gt(20.0)
        .select(x, math::copysign(growth.times(bounded * plus_two / growth.value().fma(plus_two, 2.0)), x))
}

fn hardsigmoid(x: Expr) -> Expr {
    (x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)
}

fn gated<'s>(x: Expr<'s>, dim: f64, activation: fn(Expr<'s>) -> Expr<'s>) -> Expr<'s> {
    let ty = x.ty();
    let from_start = if dim < 0.0 { dim + ty.rank() as f64 } else { dim };
    let Some(axis) = (0..ty.rank()).find(|&axis| axis as f64 == from_start) else {
        return x.fail(format!("{ty} has no axis {dim}"));
    };
    if !ty.shape[axis].is_multiple_of(2) {
        return x.fail(format!("axis {dim} of {ty} is odd, so it cannot be halved"));
    }
    let size = ty.shape[axis] / 2;
    let half = |start| x.then(|x| x.slice_axis(axis, start, size)).to_f32();
    half(0) * activation(half(size))
}
