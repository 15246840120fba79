//! Signs and magnitudes.

use tosac_ir::Op;
use tosac_legalize::Value;

use crate::tflite::Result;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Multiplier, rescale};

/// An operator that commutes with scaling, so that a quantized input needs only a change of scale.
fn rescaled<'g>(cx: Context<'g>, function: impl Fn(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let x = cx.input(0)?;
    if !cx.is_quantized()? {
        return function(x);
    }
    let (input, output) = (cx.affine(0)?, cx.output_affine()?);
    let multiplier = Multiplier::new(input.wide_scale() / output.wide_scale());
    x.tabulate(|x| rescale(function(input.centre(x)?)?, 0, &[multiplier], output))
}

pub fn abs(cx: Context) -> Result<Value> {
    rescaled(cx, |x| x.unary(Op::Abs))
}

pub fn negate(cx: Context) -> Result<Value> {
    rescaled(cx, |x| if x.dtype().is_float() { x.negated() } else { x.subtracted_from(0) })
}

pub fn sign(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let sign = x.greater(0)?.cast(x.dtype())?.minus(x.less(0)?.cast(x.dtype())?)?;
    if x.dtype().is_float() { x.equal(x)?.select(sign, x) } else { Ok(sign) }
}

pub fn square(cx: Context) -> Result<Value> {
    cx.input(0)?.times(cx.input(0)?)
}
