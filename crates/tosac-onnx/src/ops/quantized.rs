//! Operators whose operands are integers with their scales and zero points beside them.

use tosac_ir::DType;
use tosac_legalize::{Value, totals};

use super::arithmetic::Binary;
use super::convolution::convolve;
use super::elementwise::{Activation, map};
use super::layer::Factor;
use super::product::{general_sums, is_by_column, multiply};
use super::quantize::{Grid, dynamic};
use super::reduce::Reduction;
use super::{normalize, pool, shape};
use crate::context::{Context, required};
use crate::layout::{channels_first, channels_last, elementwise};
use crate::{Result, ensure};

/// A scale or zero point for all of a tensor, or a list of them along `axis` of `rank` axes. Others have their shape.
fn laid(listed: Value, axis: usize, rank: usize) -> Result<Value> {
    match listed.rank() {
        _ if listed.elements() == 1 => listed.reshape(&[]),
        1 => listed.along(axis, rank),
        _ => Ok(listed),
    }
}

/// The zero points at `position` of the input at `steps`, which may differ along the axis that is `from_end`.
fn zero_points(cx: Context, steps: usize, position: usize, from_end: usize) -> Result<Value> {
    let steps = cx.input(steps)?;
    let Some(zero) = cx.optional(position)? else { return Ok(cx.graph.scalar(steps.dtype(), 0)) };
    ensure!(zero.dtype() == steps.dtype(), "it has zero points of {} for {}", zero.ty(), steps.ty());
    laid(zero, steps.rank().saturating_sub(from_end), steps.rank())
}

fn factor(cx: Context, steps: usize, zero: usize, from_end: usize) -> Result<Factor> {
    Factor::bytes(cx.input(steps)?, zero_points(cx, steps, zero, from_end)?)
}

fn scales(cx: Context, position: usize, axis: usize, rank: usize) -> Result<Value> {
    laid(cx.input(position)?.cast(DType::F32)?, axis, rank)
}

/// A zero point of `left` that is known only at run time comes off afterwards, so the product stays one of bytes.
fn integer_product<'g>(left: Value<'g>, zero: Value<'g>, right: Factor<'g>) -> Result<Value<'g>> {
    let columns = right.value.data().filter(|data| data.shape().len() == 2 && data.elements() > 0);
    let Some(columns) = columns.filter(|_| zero.data().is_none() && zero.rank() == 0) else {
        return multiply(Factor::bytes(left, zero)?, right);
    };
    let sums = multiply(Factor::bytes(left, left.graph.scalar(left.dtype(), 0))?, right)?;
    let totals = left.graph.constant(totals(&columns, 0)).minus(right.zero * columns.shape()[0] as i64)?;
    sums.minus(totals.times(zero.cast(DType::I32)?)?)
}

pub fn matmul_integer(cx: Context) -> Result<Value> {
    integer_product(cx.input(0)?, zero_points(cx, 0, 2, 2)?, factor(cx, 1, 3, 1)?)
}

fn real_product<'g>(sums: Value<'g>, scales: [Value<'g>; 2], bias: Option<Value<'g>>) -> Result<Value<'g>> {
    let real = sums.cast(DType::F32)?.times(scales[0].times(scales[1])?)?;
    bias.map_or(Ok(real), |bias| real.plus(bias))
}

pub fn matmul_to_float(cx: Context) -> Result<Value> {
    let sums = integer_product(cx.input(0)?, zero_points(cx, 0, 4, 2)?, factor(cx, 1, 5, 1)?)?;
    real_product(sums, [cx.input(2)?, cx.input(3)?], cx.optional(6)?)
}

/// Floats, which are quantized by their own range, times weights that have a scale and a zero point.
pub fn dynamic_product<'g>(
    x: Value<'g>,
    [weights, scales, zeros]: [Value<'g>; 3],
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let [steps, scale, zero] = dynamic(x)?;
    real_product(integer_product(steps, zero, Factor::bytes(weights, zeros)?)?, [scale, scales], bias)
}

pub fn dynamic_matmul(cx: Context) -> Result<Value> {
    dynamic_product(cx.input(0)?, [cx.input(1)?, cx.input(2)?, zero_points(cx, 1, 3, 1)?], cx.optional(4)?)
}

pub fn attention(cx: Context) -> Result<Value> {
    let sums = integer_product(cx.input(0)?, zero_points(cx, 0, 6, 2)?, factor(cx, 1, 7, 1)?)?;
    super::attention::of_projections(
        cx,
        real_product(sums, [cx.input(3)?, cx.input(4)?], cx.optional(2)?)?,
        5,
        None,
    )
}

pub fn matmul(cx: Context) -> Result<Value> {
    let sums = multiply(factor(cx, 0, 2, 2)?, factor(cx, 3, 5, 1)?)?;
    Grid::uniform(cx, 6, DType::U8)?.requantize(sums, scales(cx, 1, 0, 2)?.times(scales(cx, 4, 0, 1)?)?)
}

/// Without a scale for its output, that is floats.
pub fn gemm(cx: Context) -> Result<Value> {
    let (bias, from_end) = (cx.optional(6)?, 1 + usize::from(cx.flag("transB", false)?));
    let inside = bias.filter(|bias| is_by_column(&bias.shape()));
    let list = inside.map(|bias| bias.along(0, 1)).transpose()?;
    let sums = general_sums(cx, factor(cx, 0, 2, 2)?, factor(cx, 3, 5, from_end)?, list)?;
    let sums = bias.filter(|_| inside.is_none()).map_or(Ok(sums), |bias| sums.plus(bias))?;
    let scale = cx.scalar(1)?.times(cx.float("alpha", 1.0)?)?.times(scales(cx, 4, 0, 1)?)?;
    match cx.has(7) {
        true => Grid::uniform(cx, 7, cx.input(0)?.dtype())?.requantize(sums, scale),
        false => sums.cast(DType::F32)?.times(scale),
    }
}

pub fn conv_integer(cx: Context) -> Result<Value> {
    convolve(cx, factor(cx, 0, 2, 1)?, factor(cx, 1, 3, usize::MAX)?, None)
}

pub fn conv(cx: Context) -> Result<Value> {
    let sums = convolve(cx, factor(cx, 0, 2, 1)?, factor(cx, 3, 5, usize::MAX)?, cx.optional(8)?)?;
    Grid::uniform(cx, 6, DType::U8)?.requantize(sums, scales(cx, 4, 1, sums.rank())?.times(cx.scalar(1)?)?)
}

/// The real numbers of the input at `position`, whose scale and zero point follow it.
fn real(cx: Context, position: usize) -> Result<Value> {
    let steps = cx.input(position)?;
    Grid::uniform(cx, position + 1, steps.dtype())?.real(steps)
}

/// The grid of the output, whose scale is at `position`. Its steps are of the first input's type.
fn output(cx: Context, position: usize) -> Result<Grid> {
    Grid::uniform(cx, position, cx.input(0)?.dtype())
}

pub fn binary<'g>(cx: Context<'g>, function: impl Binary<'g>) -> Result<Value<'g>> {
    output(cx, 6)?.quantize(elementwise([real(cx, 0)?, real(cx, 3)?], |[a, b]| function(a, b))?)
}

pub fn unary<'g>(
    cx: Context<'g>,
    function: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (steps, output) = (cx.input(0)?, output(cx, 3)?);
    let input = Grid::uniform(cx, 1, steps.dtype())?;
    map(steps, |steps| steps.tabulate(|all| output.quantize(function(input.real(all)?)?)))
}

pub fn leaky_relu(cx: Context) -> Result<Value> {
    let activation = Activation::new("LeakyRelu", |name| cx.optional_float(name))?;
    unary(cx, |x| activation.apply(x))
}

pub fn softmax(cx: Context) -> Result<Value> {
    let (axis, opset) = (cx.int("axis", -1)?, required(cx.optional_int("opset")?, "opset")?);
    output(cx, 3)?.quantize(normalize::rows_at_opset(real(cx, 0)?, axis, opset, normalize::softmax)?)
}

/// `function` of an image that may have its channels last.
fn of_image<'g>(
    cx: Context<'g>,
    x: Value<'g>,
    function: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    if cx.flag("channels_last", false)? { channels_last(function(channels_first(x)?)?) } else { function(x) }
}

pub fn average_pool(cx: Context) -> Result<Value> {
    output(cx, 3)?.quantize(of_image(cx, real(cx, 0)?, |x| pool::average(cx, x))?)
}

pub fn global_average_pool(cx: Context) -> Result<Value> {
    let (steps, output) = (cx.input(0)?, output(cx, 3)?);
    let input = Grid::uniform(cx, 1, steps.dtype())?;
    of_image(cx, steps, |steps| {
        Reduction::of_images(steps)?.of(|over, steps| {
            let count = over.count() as i64;
            let sums =
                over.sum(steps.cast(DType::I32)?)?.minus(input.zero.cast(DType::I32)?.times(count)?)?;
            Grid { scale: output.scale.times(count)?, ..output }.requantize(sums, input.scale)
        })
    })
}

pub fn concat(cx: Context) -> Result<Value> {
    let output = Grid::uniform(cx, 0, cx.input(2)?.dtype())?;
    let parts = (2..cx.items.len()).step_by(3).map(|position| output.quantize(real(cx, position)?));
    shape::concat(cx, &parts.collect::<Result<Vec<_>>>()?)
}

pub fn choose(cx: Context) -> Result<Value> {
    let chosen = elementwise([cx.input(0)?, real(cx, 1)?, real(cx, 4)?], |[condition, yes, no]| {
        condition.select(yes, no)
    })?;
    Grid::uniform(cx, 7, cx.input(1)?.dtype())?.quantize(chosen)
}
