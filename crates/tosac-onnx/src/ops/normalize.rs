//! Softmax, and the normalizations by mean and variance.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, checked_indices};

use super::reduce::Reduction;
use super::shape::as_matrix;
use super::{distinct_axes, volume};
use crate::context::Context;
use crate::layout::{self, along, elementwise};
use crate::{Result, ensure, unsupported};

pub trait RowFunction<'g>: FnOnce(Value<'g>, usize) -> Result<Value<'g>> {}

impl<'g, F: FnOnce(Value<'g>, usize) -> Result<Value<'g>>> RowFunction<'g> for F {}

pub fn rows<'g>(cx: Context<'g>, function: impl RowFunction<'g>) -> Result<Value<'g>> {
    let axis = cx.int("axis", if cx.node.opset < 13 { 1 } else { -1 })?;
    rows_at_opset(cx.input(0)?, axis, cx.node.opset, function)
}

/// A function along `axis`. Before opset 13, that takes in all later axes.
pub fn rows_at_opset<'g>(
    x: Value<'g>,
    axis: i64,
    opset: i64,
    function: impl RowFunction<'g>,
) -> Result<Value<'g>> {
    let axis = x.axis(axis)?;
    if opset >= 13 || volume(&x.shape()[axis + 1..]) == 1 {
        return along(x, axis, function);
    }
    layout::reshape(along(as_matrix(x, axis)?, 1, function)?, &x.shape())
}

fn below_largest(x: Value, axis: usize) -> Result<Value> {
    x.minus(x.unary(Op::ReduceMax { axis, nan_mode: NanMode::Ignore })?)
}

pub fn softmax(x: Value, axis: usize) -> Result<Value> {
    let values = below_largest(x, axis)?.unary(Op::Exp)?;
    values.times(values.sum(axis)?.unary(Op::Reciprocal)?)
}

pub fn log_softmax(x: Value, axis: usize) -> Result<Value> {
    let below = below_largest(x, axis)?;
    below.minus(below.unary(Op::Exp)?.sum(axis)?.unary(Op::Log)?)
}

fn scale_and_shift<'g>(x: Value<'g>, scale: Value<'g>, shift: Option<Value<'g>>) -> Result<Value<'g>> {
    match shift {
        Some(shift) => elementwise([x, scale, shift], |operands| x.graph.elementwise(Op::Fma, &operands)),
        None => elementwise([x, scale], |[x, scale]| x.times(scale)),
    }
}

/// A tensor less its mean over some axes, and divided by its deviation. The others keep those axes with extent 1.
struct Standardized<'g> {
    values: Value<'g>,
    mean: Value<'g>,
    variance: Value<'g>,
    inverse_deviation: Value<'g>,
}

impl<'g> Standardized<'g> {
    /// Unless it `centres`, the mean is taken to be 0.
    fn new(x: Value<'g>, axes: Vec<usize>, epsilon: f64, centres: bool) -> Result<Self> {
        let over = Reduction::new(x, axes);
        let (x, mean) = (over.stored()?, over.mean(over.stored()?)?);
        let centred = if centres { x.minus(mean)? } else { x };
        let variance = over.mean(centred.times(centred)?)?;
        let inverse = variance.plus(epsilon)?.unary(Op::Rsqrt)?;
        Ok(Self {
            values: over.show(centred.times(inverse)?)?,
            mean: over.show(mean)?,
            variance: over.show(variance)?,
            inverse_deviation: over.show(inverse)?,
        })
    }
}

fn epsilon(cx: Context) -> Result<f64> {
    if cx.dtype("stash_type")?.is_some_and(|dtype| dtype != DType::F32) {
        unsupported!("a stash type other than float");
    }
    cx.float("epsilon", 1e-5)
}

/// An input with one element for each channel, laid along axis 1 of the first input.
fn by_channel(cx: Context, position: usize) -> Result<Value> {
    let (list, shape) = (cx.input(position)?, cx.shape(0)?);
    let fits = shape.get(1).copied().unwrap_or(1) == list.elements();
    ensure!(fits, "input {position} is {}; expected one element for each channel of {shape:?}", list.ty());
    list.along(1, shape.len())
}

pub fn batch(cx: Context) -> Result<Vec<Value>> {
    if !cx.flag("spatial", true)? {
        unsupported!("statistics for each position");
    }
    let (x, epsilon, momentum) = (cx.input(0)?, epsilon(cx)?, cx.float("momentum", 0.9)?);
    let (scale, shift, mean, variance) =
        (by_channel(cx, 1)?, by_channel(cx, 2)?, by_channel(cx, 3)?, by_channel(cx, 4)?);
    if !cx.flag("training_mode", false)? {
        let factor = scale.over(variance.plus(epsilon)?.unary(Op::Sqrt)?)?;
        return Ok(vec![scale_and_shift(x, factor, Some(shift.minus(mean.times(factor)?)?))?]);
    }
    let present = Standardized::new(x, (0..x.rank()).filter(|&axis| axis != 1).collect(), epsilon, true)?;
    let mut results = vec![scale_and_shift(present.values, scale, Some(shift))?];
    for (old, new) in [(mean, present.mean), (variance, present.variance)] {
        results.push(old.times(momentum)?.plus(new.times(1.0 - momentum)?)?.along(0, 1)?);
    }
    Ok(results)
}

pub fn instance(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let standard = Standardized::new(x, (2..x.rank()).collect(), epsilon(cx)?, true)?;
    scale_and_shift(standard.values, by_channel(cx, 1)?, Some(by_channel(cx, 2)?))
}

/// Before opset 21 there is a scale and a shift for each group, and after it for each channel.
pub fn group(cx: Context) -> Result<Value> {
    let (x, shape, groups) = (cx.input(0)?, cx.shape(0)?, cx.count("num_groups", None)?);
    ensure!(shape.len() >= 2 && shape[1] % groups == 0, "{} does not make {groups} groups", x.ty());
    let grouped = layout::reshape(x, &[shape[0], groups, shape[1] / groups, volume(&shape[2..])])?;
    let standard = Standardized::new(grouped, vec![2, 3], epsilon(cx)?, true)?;
    let laid = [1, groups, if cx.node.opset < 21 { 1 } else { shape[1] / groups }, 1];
    let (scale, shift) = (cx.input(1)?.reshape(&laid)?, cx.input(2)?.reshape(&laid)?);
    layout::reshape(scale_and_shift(standard.values, scale, Some(shift))?, &shape)
}

fn trailing(cx: Context, centres: bool) -> Result<Standardized> {
    let x = cx.input(0)?;
    Standardized::new(x, (x.axis(cx.int("axis", -1)?)?..x.rank()).collect(), epsilon(cx)?, centres)
}

pub fn layer(cx: Context) -> Result<Vec<Value>> {
    let standard = trailing(cx, true)?;
    let result = scale_and_shift(standard.values, cx.input(1)?, cx.optional(2)?)?;
    Ok(vec![result, standard.mean, standard.inverse_deviation])
}

pub fn root_mean_square(cx: Context) -> Result<Vec<Value>> {
    let standard = trailing(cx, false)?;
    Ok(vec![scale_and_shift(standard.values, cx.input(1)?, None)?, standard.inverse_deviation])
}

/// A normalization of the last axis of a sum, which is also an output.
pub fn skip_layer(cx: Context, centres: bool) -> Result<Vec<Value>> {
    let (shift, bias) = if centres { (cx.optional(3)?, cx.optional(4)?) } else { (None, cx.optional(3)?) };
    let sum = cx.input(0)?.plus(cx.input(1)?)?;
    let sum = bias.map_or(Ok(sum), |bias| sum.plus(bias))?;
    let standard = Standardized::new(sum, vec![sum.axis(-1)?], cx.float("epsilon", 1e-12)?, centres)?;
    let result = scale_and_shift(standard.values, cx.input(2)?, shift)?;
    Ok(vec![result, standard.mean, standard.inverse_deviation, sum])
}

/// BERT's first layer. The further results are the length of each row's mask, and the sum of the embeddings.
pub fn embed_layer<'g>(cx: Context<'g>) -> Result<Vec<Value<'g>>> {
    let [batch, tokens] = cx.input(0)?.extents("the tokens")?;
    let embed = |ids: Value<'g>, table: usize| {
        let table = cx.input(table)?;
        table.take(0, checked_indices(ids, &table.extents::<2>("a table")?[..1])?)
    };
    let positions = cx.optional(8)?.map_or_else(|| cx.graph.iota(tokens, 1, 2), Ok)?;
    let mut sum = embed(cx.input(0)?, 2)?.plus(embed(positions, 3)?)?;
    if let Some(segments) = cx.optional(1)? {
        sum = sum.plus(embed(segments, 4)?)?;
    }
    cx.ignore(&["mask_index_type"]);
    let lengths = match cx.optional(7)? {
        Some(mask) => mask.equal(1)?.cast(DType::I32)?.sum(1)?.reshape(&[batch])?,
        None => super::zeros(cx.graph, DType::I32, &[batch])?,
    };
    let standard = Standardized::new(sum, vec![sum.axis(2)?], cx.float("epsilon", 1e-12)?, true)?;
    Ok(vec![scale_and_shift(standard.values, cx.input(5)?, cx.optional(6)?)?, lengths, sum])
}

pub fn mean_variance(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let axes = distinct_axes(&cx.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    let Standardized { mean, variance, .. } = Standardized::new(x, axes, 0.0, true)?;
    x.minus(mean)?.over(variance.unary(Op::Sqrt)?.plus(1e-9)?)
}

pub fn lp(cx: Context) -> Result<Value> {
    let (x, order) = (cx.input(0)?, cx.int("p", 2)?);
    ensure!(matches!(order, 1 | 2), "its order is {order}; expected 1 or 2");
    along(x, x.axis(cx.int("axis", -1)?)?, |x, axis| {
        let norm = match order {
            1 => x.unary(Op::Abs)?.sum(axis)?,
            _ => x.times(x)?.sum(axis)?.unary(Op::Sqrt)?,
        };
        x.over(norm.equal(0)?.select(x.graph.scalar(x.dtype(), 1), norm)?)
    })
}

pub fn local_response(cx: Context) -> Result<Value> {
    let (x, size) = (cx.input(0)?, cx.count("size", None)?);
    let (alpha, beta, bias) = (cx.float("alpha", 1e-4)?, cx.float("beta", 0.75)?, cx.float("bias", 1.0)?);
    along(x, x.axis(1)?, |x, axis| {
        let (channels, squares) =
            (x.shape()[axis], x.times(x)?.pad_axis(axis, [(size - 1) / 2, size / 2], 0)?);
        let first = squares.slice_axis(axis, 0, channels)?;
        let sums =
            (1..size).try_fold(first, |sum, tap| sum.plus(squares.slice_axis(axis, tap, channels)?))?;
        x.times(sums.times(alpha / size as f64)?.plus(bias)?.binary(Op::Pow, -beta)?)
    })
}
