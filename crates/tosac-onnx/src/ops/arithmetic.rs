//! Arithmetic on tensors that broadcast.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;
use tosac_ops::call;

use super::convert;
use super::elementwise::map;
use crate::context::Context;
use crate::layout::elementwise;
use crate::{Result, ensure};

pub trait Binary<'g>: Fn(Value<'g>, Value<'g>) -> Result<Value<'g>> {}

impl<'g, F: Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>> Binary<'g> for F {}

pub fn pair<'g>(cx: Context<'g>, function: impl Binary<'g>) -> Result<Value<'g>> {
    elementwise([cx.input(0)?, cx.input(1)?], |[a, b]| function(a, b))
}

pub fn fold<'g>(cx: Context<'g>, function: impl Binary<'g>) -> Result<Value<'g>> {
    let inputs = cx.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |all, &next| elementwise([all, next], |[a, b]| function(a, b)))
}

pub fn mean(cx: Context) -> Result<Value> {
    map(fold(cx, |a, b| a.plus(b))?, |sum| sum.over(cx.items.len() as i64))
}

/// Narrow integers wrap.
pub fn product<'g>(a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    a.times(b)?.cast(a.dtype())
}

pub fn negate(cx: Context) -> Result<Value> {
    map(cx.input(0)?, |x| if x.dtype().is_float() { x.negated() } else { x.subtracted_from(0) })
}

pub fn sign(cx: Context) -> Result<Value> {
    map(cx.input(0)?, |x| if x.dtype().is_float() { call("sign", &[x], &[]) } else { x.clamp(-1, 1) })
}

pub fn shift(cx: Context) -> Result<Value> {
    let is_left = cx.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    pair(cx, |a, b| a.binary(if is_left { Op::LogicalLeftShift } else { Op::LogicalRightShift }, b))
}

pub fn modulo(cx: Context) -> Result<Value> {
    let truncates = cx.flag("fmod", false)?;
    pair(cx, |a, b| {
        if a.dtype() != DType::I64 {
            return call(if truncates { "fmod" } else { "remainder" }, &[a, b], &[]);
        }
        let rest = b.equal(0)?.select(b, a.minus(a.over(b)?.times(b)?)?)?;
        if truncates {
            return Ok(rest);
        }
        let is_opposite = rest.binary(Op::BitwiseXor, b)?.less(0)?.and(rest.cast(DType::Bool)?)?;
        is_opposite.select(rest.plus(b)?, rest)
    })
}

/// The result has the type of the base.
pub fn power<'g>(base: Value<'g>, exponent: Value<'g>) -> Result<Value<'g>> {
    let dtype = base.dtype();
    ensure!(dtype != DType::Bool && exponent.dtype() != DType::Bool, "it has an operand of type bool");
    match exponent.data().filter(|data| data.elements() == 1).map(|data| data.get(0).as_float()) {
        Some(1.0) => return Ok(base),
        Some(2.0) => return product(base, base),
        Some(3.0) => return product(product(base, base)?, base),
        _ => {}
    }
    let real = base.cast(DType::F32)?.binary(Op::Pow, exponent.cast(DType::F32)?)?;
    if dtype.is_float() {
        return Ok(real);
    }
    let whole = exponent.cast(DType::I64)?;
    let exact = whole_power(base.cast(DType::I64)?, whole)?.cast(dtype)?;
    if exponent.dtype().is_integer() {
        return Ok(exact);
    }
    whole.cast(exponent.dtype())?.equal(exponent)?.select(exact, convert(real, dtype)?)
}

/// Past an exponent of 63, only the powers of -1, 0 and 1 fit, and for those only its parity matters.
fn whole_power<'g>(base: Value<'g>, exponent: Value<'g>) -> Result<Value<'g>> {
    let is_usual = exponent.at_least(0)?.and(exponent.less(64)?)?;
    let bits = is_usual.select(exponent, exponent.bit_and(1)?.plus(62)?)?;
    let (mut power, mut square) = (base.graph.scalar(DType::I64, 1), base);
    for bit in 0..6 {
        power = power.times(bits.bit_and(1_i64 << bit)?.cast(DType::Bool)?.select(square, 1)?)?;
        square = square.times(square)?;
    }
    exponent.at_least(0)?.binary(Op::LogicalOr, base.unary(Op::Abs)?.equal(1)?)?.select(power, 0)
}
