//! Reading and writing by index. An index may count from the end, and one that is out of range stops the run.

use tosac_ir::{Combine, DType, Op};
use tosac_legalize::{Value, checked_indices, flat_indices};

use super::shape::without_axes;
use super::volume;
use crate::context::Context;
use crate::layout::{self, along, move_axis};
use crate::{Result, ensure, invalid};

/// Indices that count from the start. There is one extent for all, or one for each index of their last axis.
fn from_start<'g>(indices: Value<'g>, extents: &[usize]) -> Result<Value<'g>> {
    ensure!(indices.dtype().is_integer(), "its indices are {}; expected integers", indices.ty());
    let shape: &[usize] = if extents.len() == 1 { &[] } else { &[extents.len()] };
    let limits = indices.graph.generate(DType::I32, shape, |axis| extents[axis] as i64)?;
    let indices = indices.saturate(DType::I32)?;
    indices.less(0)?.select(indices.plus(limits)?, indices)
}

pub fn checked(indices: Value, extent: usize) -> Result<Value> {
    checked_indices(from_start(indices, &[extent])?, &[extent])
}

pub fn gather(cx: Context) -> Result<Value> {
    let (x, shape) = (cx.input(0)?, cx.shape(0)?);
    let axis = x.axis(cx.int("axis", 0)?)?;
    let indices = checked(cx.input(1)?, shape[axis])?;
    let count = indices.elements();
    let is_run = |data: &tosac_ir::Tensor| data.ints().windows(2).all(|pair| pair[1] == pair[0] + 1);
    let picked = along(x, axis, |x, axis| match indices.data().filter(is_run) {
        Some(_) => x.slice_axis(axis, indices.known().unwrap_or(0) as usize, count),
        None => x.take(axis, indices.reshape(&[count])?),
    })?;
    layout::reshape(picked, &[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat())
}

/// The row-major position in `x` of each element that `indices` name along `axis`.
fn element_positions<'g>(x: Value<'g>, indices: Value<'g>, axis: usize) -> Result<Value<'g>> {
    let (shape, strides, extents) = (x.shape(), x.ty().strides(), indices.shape());
    let is_inside = |other: usize| other == axis || extents[other] <= shape[other];
    let fits = extents.len() == shape.len() && (0..shape.len()).all(is_inside);
    ensure!(fits, "indices of {} do not fit {}", indices.ty(), x.ty());
    let mut positions = checked(indices, shape[axis])?.times(strides[axis] as i64)?;
    for other in (0..shape.len()).filter(|&other| other != axis && extents[other] > 1) {
        positions = positions
            .plus(x.graph.iota(extents[other], other, shape.len())?.times(strides[other] as i64)?)?;
    }
    Ok(positions)
}

pub fn gather_elements(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    x.reshape(&[x.elements()])?.take(0, element_positions(x, cx.input(1)?, x.axis(cx.int("axis", 0)?)?)?)
}

/// As [`flat_indices`], for coordinates that may count from the end.
fn row_positions<'g>(indices: Value<'g>, shape: &[usize]) -> Result<(Value<'g>, usize)> {
    let Some(extents) = indices.shape().last().and_then(|&depth| shape.get(..depth)) else {
        invalid!("indices of {} do not fit the shape {shape:?}", indices.ty());
    };
    flat_indices(from_start(indices, extents)?, shape)
}

pub fn gather_nd(cx: Context) -> Result<Value> {
    let (x, indices, shape) = (cx.input(0)?, cx.input(1)?, cx.shape(0)?);
    let shared = usize::try_from(cx.int("batch_dims", 0)?).unwrap_or(usize::MAX);
    let fits = shared < x.rank().min(indices.rank()) && shape[..shared] == indices.shape()[..shared];
    ensure!(fits, "{} and its indices {} do not share their batch axes", x.ty(), indices.ty());
    let (positions, depth) = row_positions(indices, &shape[shared..])?;
    let (batch, row) = (volume(&shape[..shared]), &shape[shared + depth..]);
    let rows = x.reshape(&[batch, volume(&shape[shared..shared + depth]), volume(row)])?;
    let picks = positions.reshape(&[batch, volume(&positions.shape()[shared..])])?;
    cx.graph.op(Op::Gather, &[rows, picks])?.reshape(&[&positions.shape(), row].concat())
}

/// Writes or combines `updates` into `x`, seen as rows of `width`.
pub fn scatter_rows<'g>(
    x: Value<'g>,
    positions: Value<'g>,
    updates: Value<'g>,
    width: usize,
    combine: Option<Combine>,
) -> Result<Value<'g>> {
    let count = positions.elements();
    if updates.elements() == 0 {
        return Ok(x);
    }
    let rows = x.reshape(&[1, x.elements() / width, width])?;
    let operands = [rows, positions.reshape(&[1, count])?, updates.reshape(&[1, count, width])?];
    x.graph
        .op(combine.map_or(Op::Scatter, |combine| Op::ScatterReduce { combine }), &operands)?
        .reshape(&x.shape())
}

fn reduction(cx: Context) -> Result<Option<Combine>> {
    Ok(match cx.choice("reduction", &["none", "add", "mul", "max", "min"])? {
        "add" => Some(Combine::Sum),
        "mul" => Some(Combine::Product),
        "max" => Some(Combine::Max),
        "min" => Some(Combine::Min),
        _ => None,
    })
}

pub fn scatter_elements(cx: Context) -> Result<Value> {
    let (x, indices, updates) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    ensure!(indices.shape() == updates.shape(), "it has indices of {} for {}", indices.ty(), updates.ty());
    scatter_rows(x, element_positions(x, indices, x.axis(cx.int("axis", 0)?)?)?, updates, 1, reduction(cx)?)
}

pub fn scatter_nd(cx: Context) -> Result<Value> {
    let (x, updates, shape) = (cx.input(0)?, cx.input(2)?, cx.shape(0)?);
    let (positions, depth) = row_positions(cx.input(1)?, &shape)?;
    let expected = [&positions.shape(), &shape[depth..]].concat();
    ensure!(updates.shape() == expected, "its updates are {}; expected the shape {expected:?}", updates.ty());
    scatter_rows(x, positions, updates, volume(&shape[depth..]), reduction(cx)?)
}

pub fn tensor_scatter(cx: Context) -> Result<Value> {
    let (cache, update, mut shape) = (cx.input(0)?, cx.input(1)?, cx.shape(0)?);
    let axis = cache.axis(cx.int("axis", -2)?)?;
    let (capacity, count) = (shape[axis], update.shape().get(axis).copied().unwrap_or(0));
    shape[axis] = count;
    ensure!(axis > 0 && update.shape() == shape, "cannot write {} into {}", update.ty(), cache.ty());
    let starts = cx.optional(2)?.unwrap_or(cx.graph.scalar(DType::I64, 0));
    let mut places = starts.along(0, 3)?.plus(cx.graph.iota(count, 2, 3)?.cast(starts.dtype())?)?;
    if cx.choice("mode", &["linear", "circular"])? == "circular" {
        places = places.minus(places.over(capacity as i64)?.times(capacity as i64)?)?;
    }
    let places =
        checked_indices(places, &[capacity])?.broadcast_to(&[shape[0], volume(&shape[1..axis]), count])?;
    let operands =
        [cache.around(axis)?, places.reshape(&[volume(&shape[..axis]), count])?, update.around(axis)?];
    cx.graph.op(Op::Scatter, &operands)?.reshape(&cache.shape())
}

/// Turns round the first `lengths[b]` rows of each `x[b]`.
pub fn reverse_rows<'g>(x: Value<'g>, lengths: Value<'g>) -> Result<Value<'g>> {
    let shape = x.shape();
    ensure!(lengths.shape() == shape[..1], "it has lengths of {} for a batch of {}", lengths.ty(), shape[0]);
    let (lengths, places) =
        (checked_indices(lengths, &[shape[1] + 1])?.along(0, 2)?, x.graph.iota(shape[1], 1, 2)?);
    let sources = places.less(lengths)?.select(lengths.minus(1)?.minus(places)?, places)?;
    x.graph.op(Op::Gather, &[x.around(1)?, sources])?.reshape(&shape)
}

pub fn reverse_sequence(cx: Context) -> Result<Value> {
    let (x, axes) = (cx.input(0)?, [cx.int("batch_axis", 1)?, cx.int("time_axis", 0)?]);
    ensure!(x.rank() >= 2 && matches!(axes, [0, 1] | [1, 0]), "it has the axes {axes:?} for {}", x.ty());
    let batch = axes[0] as usize;
    move_axis(reverse_rows(move_axis(x, batch, 0)?, cx.input(1)?)?, 0, batch)
}

/// The part at `index` along `axis`, which is dropped.
pub fn part(x: Value, axis: usize, index: usize) -> Result<Value> {
    without_axes(along(x, x.axis(axis as i64)?, |x, axis| x.slice_axis(axis, index, 1))?, &[axis])
}
