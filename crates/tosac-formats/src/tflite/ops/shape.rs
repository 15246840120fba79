//! Operators that change a tensor's shape or order, and those that make tensors from shapes.

use tosac_ir::{DType, Op, TensorType};
use tosac_legalize::{Value, broadcast_shapes, coordinates, resolve_axis, sizes, true_positions};

use super::activation::Activation;
use super::convert::{requantize, round_half_away};
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid, unsupported};

fn whole(declared: &[usize]) -> Option<Vec<usize>> {
    Some(declared.to_vec())
}

pub fn reshape(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    // Old files give the shape as an option, with `[0]` for a scalar.
    let wanted = match cx.optional(1)?.filter(|shape| shape.rank() == 1 && shape.dtype().is_integer()) {
        Some(shape) if shape.data().is_none() && !cx.can_cut() => return reshape_as_declared(cx, x, shape),
        Some(_) => cx.ints(1, "a shape")?,
        None => Some(cx.option_list::<i32>("new_shape")?).filter(|shape| shape != &[0]).unwrap_or_default(),
    };
    let free = wanted.iter().position(|&extent| extent == -1);
    let known: Vec<i64> =
        (0..wanted.len()).map(|axis| if Some(axis) == free { 1 } else { wanted[axis] }).collect();
    let mut shape = sizes(&known, "an extent")?;
    if let Some(axis) = free {
        shape[axis] =
            x.elements().checked_div(TensorType::new(x.dtype(), shape.as_slice()).elements()).unwrap_or(0);
    }
    let fits = TensorType::new(x.dtype(), shape.as_slice()).elements() == x.elements();
    ensure!(fits, "cannot reshape {} ({} elements) to {wanted:?}", x.ty(), x.elements());
    x.reshape(&shape)
}

fn reshape_as_declared<'g>(cx: Context<'g>, x: Value<'g>, shape: Value<'g>) -> Result<Value<'g>> {
    let declared = TensorType::new(x.dtype(), cx.assumed_shape("a shape")?);
    if declared.rank() != shape.elements() || declared.elements() != x.elements() {
        unsupported!(
            "a shape computed at run time, for an output whose declared shape does not fit its input"
        );
    }
    let expected =
        cx.graph.generate(shape.dtype(), &[declared.rank()], |axis| declared.shape[axis] as i64)?;
    let fits = shape.equal(expected)?.binary(Op::LogicalOr, shape.equal(-1)?)?;
    fits.assert(format!("expected a shape of {:?}, which the model was compiled for", declared.shape))?;
    x.reshape(&declared.shape)
}

pub fn squeeze(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let shape = x.shape();
    let listed = cx
        .option_list::<i32>("squeeze_dims")?
        .into_iter()
        .map(|axis| x.axis(axis))
        .collect::<Result<Vec<_>>>()?;
    if let Some(axis) = listed.iter().find(|&&axis| shape[axis] != 1) {
        invalid!("cannot squeeze axis {axis} of {}", x.ty());
    }
    let is_kept = |axis: &usize| shape[*axis] != 1 || !(listed.is_empty() || listed.contains(axis));
    x.reshape(&(0..shape.len()).filter(is_kept).map(|axis| shape[axis]).collect::<Vec<_>>())
}

fn insert_axis(x: Value, axis: i64) -> Result<Value> {
    let mut shape = x.shape();
    shape.insert(resolve_axis(axis, shape.len() + 1)?, 1);
    x.reshape(&shape)
}

pub fn expand_dims(cx: Context) -> Result<Value> {
    insert_axis(cx.input(0)?, cx.int(1, "an axis")?)
}

fn axes(cx: Context, what: &str) -> Result<Vec<usize>> {
    let x = cx.input(0)?;
    cx.ints(1, what)?.into_iter().map(|axis| x.axis(axis)).collect()
}

pub fn transpose(cx: Context) -> Result<Value> {
    cx.input(0)?.transpose(&axes(cx, "a permutation")?)
}

pub fn reverse(cx: Context) -> Result<Value> {
    axes(cx, "axes")?.into_iter().try_fold(cx.input(0)?, |x, axis| x.unary(Op::Reverse { axis }))
}

pub fn tile(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let ratios =
        |declared: &[usize]| declared.iter().zip(x.shape()).map(|(to, from)| to.checked_div(from)).collect();
    x.tile(&cx.shape_operand(1, "multiples", ratios)?)
}

pub fn broadcast_to(cx: Context) -> Result<Value> {
    cx.input(0)?.broadcast_to(&cx.shape_operand(1, "a shape", whole)?)
}

pub fn concatenation(cx: Context) -> Result<Value> {
    let first = cx.input(0)?.expand_rank(1)?;
    let axis = first.axis(cx.option::<i32>("axis")?)?;
    let mut parts = Vec::new();
    for (position, part) in cx.inputs()?.into_iter().enumerate() {
        let (part, mut expected) = (part.expand_rank(1)?, first.ty());
        expected.shape[axis] = part.shape().get(axis).copied().unwrap_or(1);
        ensure!(part.ty() == expected, "input {position} is {}; expected {expected}", part.ty());
        parts.push(in_output_scale(cx, position, part)?);
    }
    match (Activation::read(cx)?, cx.graph.concat(&parts, axis)?) {
        (activation, joined) if cx.is_quantized()? && activation != Activation::None => {
            activation.apply_quantized(joined, cx.output_affine()?)
        }
        (activation, joined) => activation.apply(joined),
    }
}

/// An input of a concatenation in the output's quantization.
fn in_output_scale<'g>(cx: Context<'g>, position: usize, part: Value<'g>) -> Result<Value<'g>> {
    let (from, to) = (&cx.tensor(position)?.quantization, &cx.output()?.quantization);
    let same = (&from.scales, &from.zero_points) == (&to.scales, &to.zero_points);
    if same || from.scales.len() != 1 || to.scales.len() != 1 {
        return Ok(part);
    }
    let (input, output) = match part.dtype() {
        DType::U8 | DType::I8 => (cx.affine(position)?, cx.output_affine()?),
        _ => return Ok(part),
    };
    if input.dtype == DType::I8 {
        return if cx.is_micro() { Ok(part) } else { requantize(part, input, output) };
    }
    let scale = input.scale * (1.0 / output.scale);
    part.tabulate(|part| {
        let real = part.cast(DType::F32)?.times(scale)?.plus(-input.zero_point as f32 * scale)?;
        output.store(round_half_away(real)?.cast(DType::I32)?)
    })
}

pub fn pack(cx: Context) -> Result<Value> {
    let (first, axis) = (cx.input(0)?, cx.option::<i32>("axis")?.into());
    let mut parts = Vec::new();
    for (position, part) in cx.inputs()?.into_iter().enumerate() {
        ensure!(part.ty() == first.ty(), "input {position} is {}; expected {}", part.ty(), first.ty());
        parts.push(insert_axis(part, axis)?);
    }
    cx.graph.concat(&parts, resolve_axis(axis, first.rank() + 1)?)
}

fn block_size(cx: Context, divides: impl Fn(usize) -> bool) -> Result<usize> {
    let [block] = cx.positive(["block_size"], "block size")?;
    ensure!(divides(block), "the input {} does not divide into blocks of {block}", cx.input(0)?.ty());
    Ok(block)
}

pub fn space_to_depth(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let [batch, height, width, depth] = x.extents("the input")?;
    let block = block_size(cx, |block| height % block == 0 && width % block == 0)?;
    let (rows, columns, row_of_block) = (height / block, width / block, block.saturating_mul(depth));
    let blocks = x.reshape(&[batch * rows, block, columns, row_of_block])?.transpose(&[0, 2, 1, 3])?;
    blocks.reshape(&[batch, rows, columns, block * row_of_block])
}

pub fn depth_to_space(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let [batch, rows, columns, depth] = x.extents("the input")?;
    let block = block_size(cx, |block| depth % block.saturating_mul(block) == 0)?;
    let blocks = x.reshape(&[batch * rows, columns, block, depth / block])?.transpose(&[0, 2, 1, 3])?;
    blocks.reshape(&[batch, rows * block, columns * block, depth / block / block])
}

/// A list of extents in the output's type.
fn extents<'g>(cx: Context<'g>, shape: &[usize]) -> Result<Value<'g>> {
    cx.graph.generate(cx.output_dtype()?, &[shape.len()], |axis| shape[axis] as i64)
}

pub fn shape(cx: Context) -> Result<Value> {
    extents(cx, &cx.input(0)?.shape())
}

pub fn rank(cx: Context) -> Result<Value> {
    Ok(cx.graph.scalar(DType::I32, cx.input(0)?.rank() as i64))
}

pub fn broadcast_args(cx: Context) -> Result<Value> {
    let shape = |position| sizes(&cx.ints(position, "a shape")?, "an extent");
    extents(cx, &broadcast_shapes(&shape(0)?, &shape(1)?)?)
}

pub fn zeros_like(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let zero = if cx.is_quantized()? { cx.output_affine()?.zero_point } else { 0 };
    cx.graph.scalar(x.dtype(), zero).broadcast_to(&x.shape())
}

pub fn fill(cx: Context) -> Result<Value> {
    cx.scalar_input(1)?.broadcast_to(&cx.shape_operand(0, "a shape", whole)?)
}

pub fn range(cx: Context) -> Result<Value> {
    let (start, limit, step) = (cx.scalar_input(0)?, cx.scalar_input(1)?, cx.scalar_input(2)?);
    step.equal(0)?.unary(Op::LogicalNot)?.assert("its step is 0".to_owned())?;
    let span = limit.minus(start)?;
    let count = match start.dtype().is_float() {
        true => span.over(step)?.unary(Op::Ceil)?,
        false => span.plus(step)?.minus(step.clamp(-1, 1)?)?.over(step)?,
    };
    count.at_least(0)?.assert("its step leads away from its limit".to_owned())?;
    let count = cx.static_count(count, 0, "a length")?;
    match (start.data(), step.data()) {
        // The reference adds the step again and again, and its rounding errors add up.
        (Some(start), Some(step)) if start.dtype() == DType::F32 => {
            let (mut next, step) = (start.get(0).as_float() as f32, step.get(0).as_float() as f32);
            cx.graph.generate(DType::F32, &[count], |_| {
                let current = next;
                next += step;
                current
            })
        }
        _ => cx.graph.iota(count, 0, 1)?.cast(start.dtype())?.times(step)?.plus(start),
    }
}

/// The coordinates of the elements that are not zero. Their number is a shape.
pub fn nonzero(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.data().is_none() && x.rank() > 0 && cx.can_cut() {
        return coordinates(true_positions(x, cx.frame.session.learner)?, &x.shape())?.transpose(&[1, 0]);
    }
    let data = cx.constant(0, "a condition, which decides the output's shape,")?;
    let (shape, strides) = (data.shape(), data.ty().strides());
    let found: Vec<usize> =
        (0..data.elements()).filter(|&position| data.get(position).as_float() != 0.0).collect();
    cx.graph.generate(DType::I64, &[found.len(), shape.len()], |position| {
        let axis = position % shape.len();
        (found[position / shape.len()] / strides[axis] % shape[axis]) as i64
    })
}
