//! Writing by index.

use tosac_ir::{Combine, DType, Op, Scalar};
use tosac_legalize::{Value, checked_indices, element, flat_indices};

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

/// The result for a place that no row goes to.
fn identity(combine: Combine, dtype: DType) -> Scalar {
    match combine {
        Combine::Sum => 0.into(),
        Combine::Product => 1.into(),
        Combine::Max if dtype.is_float() => f32::MIN.into(),
        Combine::Min if dtype.is_float() => f32::MAX.into(),
        Combine::Max => dtype.int_range().0.into(),
        Combine::Min => dtype.int_range().1.into(),
    }
}

/// Replaces the rows of `base` at `places` by `rows`. The last write to a place stays.
pub fn overwrite<'g>(base: Value<'g>, places: Value<'g>, rows: Value<'g>) -> Result<Value<'g>> {
    base.graph.op(Op::Scatter, &[base.expand_rank(3)?, places.along(1, 2)?, rows.expand_rank(3)?])
}

/// A tensor of `shape`, whose first `depth` axes count places, made by combining the rows of `updates` that
/// go to each. A row whose place is negative is dropped.
fn combine_rows<'g>(
    updates: Value<'g>,
    places: Value<'g>,
    shape: &[usize],
    depth: usize,
    combine: Combine,
) -> Result<Value<'g>> {
    let expected = [&places.shape()[..], &shape[depth..]].concat();
    ensure!(updates.shape() == expected, "its values are {}; expected the shape {expected:?}", updates.ty());
    tosac_ir::TensorType::new(updates.dtype(), shape).check()?;
    let (graph, count) = (updates.graph, places.elements());
    let (targets, width) = (shape[..depth].iter().product(), shape[depth..].iter().product());
    let empty = graph
        .scalar(updates.dtype(), identity(combine, updates.dtype()))
        .broadcast_to(&[1, targets, width])?;
    if targets == 0 {
        return empty.reshape(shape);
    }
    let operands = [empty, places.along(1, 2)?, updates.reshape(&[1, count, width])?];
    graph.op(Op::ScatterReduce { combine }, &operands)?.reshape(shape)
}

pub fn scatter_nd(cx: Context) -> Result<Value> {
    let (updates, shape) =
        (cx.input(1)?, cx.shape_operand(2, "a shape", |declared| Some(declared.to_vec()))?);
    tosac_ir::TensorType::new(updates.dtype(), shape.as_slice()).check()?;
    let (places, depth) = flat_indices(cx.input(0)?, &shape)?;
    let numbers = if updates.dtype() == DType::Bool { updates.cast(DType::I32)? } else { updates };
    combine_rows(numbers, places, &shape, depth, Combine::Sum)?.cast(updates.dtype())
}

fn segments<'g>(cx: Context<'g>, count: Value<'g>, how: Combine) -> Result<Value<'g>> {
    let (x, ids) = (cx.input(0)?, cx.input(1)?);
    ensure!(
        ids.dtype() == DType::I32 && ids.rank() <= x.rank(),
        "segments of {} do not fit {}",
        ids.ty(),
        x.ty()
    );
    let count = cx.static_count(count, 0, "a number of segments")?;
    checked_indices(ids.max(0)?, &[count.max(1)])?;
    combine_rows(x, ids, &[&[count], &x.shape()[ids.rank()..]].concat(), 1, how)
}

pub fn unsorted_segments(cx: Context, how: Combine) -> Result<Value> {
    segments(cx, cx.scalar_input(2)?, how)
}

/// The segments are in order, so the last is the highest.
pub fn segment_sum(cx: Context) -> Result<Value> {
    let ids = cx.input(1)?;
    segments(cx, element(ids, ids.elements().saturating_sub(1))?.plus(1)?, Combine::Sum)
}

pub fn sparse_to_dense(cx: Context) -> Result<Value> {
    let (indices, values) = (cx.input(0)?, cx.input(2)?);
    let shape = cx.shape_operand(1, "a shape", |declared| Some(declared.to_vec()))?;
    let background = cx.scalar_input(3)?.broadcast_to(&shape)?;
    let coordinates = if indices.rank() < 2 { indices.along(0, 2)? } else { indices };
    let (places, depth) = flat_indices(coordinates, &shape)?;
    ensure!(depth == shape.len(), "indices of {} do not fit the shape {shape:?}", indices.ty());
    let rows = values.along(0, 2)?.broadcast_to(&[places.elements(), 1])?;
    overwrite(background.along(0, 2)?, places, rows)?.reshape(&shape)
}

/// Starts are limited so that the update lies inside the tensor.
pub fn dynamic_update_slice(cx: Context) -> Result<Value> {
    let ((x, update), starts) = (cx.pair()?, cx.input(2)?);
    let (shape, part) = (x.shape(), update.shape());
    let fits = part.len() == shape.len() && part.iter().zip(&shape).all(|(part, whole)| part <= whole);
    ensure!(
        fits && starts.elements() == shape.len(),
        "{} at {} does not fit in {}",
        update.ty(),
        starts.ty(),
        x.ty()
    );
    // Trailing axes that the update covers whole make one row.
    let Some(depth) = (0..shape.len()).rfind(|&axis| part[axis] != shape[axis]).map(|axis| axis + 1) else {
        return Ok(update);
    };
    let mut places = cx.graph.scalar(DType::I32, 0);
    for axis in 0..depth {
        let start = element(starts, axis)?.clamp(0, (shape[axis] - part[axis]) as i64)?.cast(DType::I32)?;
        places =
            places.times(shape[axis] as i64)?.plus(cx.graph.iota(part[axis], axis, depth)?.plus(start)?)?;
    }
    let width = shape[depth..].iter().product();
    let base = x.reshape(&[shape[..depth].iter().product(), width])?;
    overwrite(base, places, update.reshape(&[places.elements(), width])?)?.reshape(&shape)
}
