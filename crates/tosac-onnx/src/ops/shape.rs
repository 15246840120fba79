//! Operators that rearrange whole tensors.

use tosac_legalize::{Value, broadcast_shapes, sizes};

use super::{distinct_axes, volume};
use crate::context::{Context, required};
use crate::layout::{self, Order, permute};
use crate::{Result, ensure, invalid};

pub fn reshape(cx: Context) -> Result<Value> {
    let (x, mut listed, keeps_zeros) =
        (cx.input(0)?, cx.known_ints(1, "a shape")?, cx.flag("allowzero", false)?);
    let (from, asked) = (x.shape(), listed.clone());
    for (axis, extent) in listed.iter_mut().enumerate().filter(|(_, extent)| **extent == 0 && !keeps_zeros) {
        let Some(&copied) = from.get(axis) else { invalid!("cannot reshape {} to {asked:?}", x.ty()) };
        *extent = copied as i64;
    }
    let free = listed.iter().position(|&extent| extent == -1);
    free.iter().for_each(|&axis| listed[axis] = 1);
    let mut shape = sizes(&listed, "an extent")?;
    if let Some(axis) = free {
        let rest = volume(&shape);
        ensure!(x.elements().checked_rem(rest) == Some(0), "cannot reshape {} to {asked:?}", x.ty());
        shape[axis] = x.elements() / rest;
    }
    layout::reshape(x, &shape)
}

/// A matrix whose columns are the axes from `axis` on.
pub fn as_matrix(x: Value, axis: usize) -> Result<Value> {
    let shape = x.shape();
    layout::reshape(x, &[volume(&shape[..axis]), volume(&shape[axis..])])
}

pub fn flatten(cx: Context) -> Result<Value> {
    let (x, axis) = (cx.input(0)?, cx.int("axis", 1)?);
    as_matrix(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? })
}

pub fn without_axes<'g>(x: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    let kept = x.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    layout::reshape(x, &kept.map(|(_, extent)| extent).collect::<Vec<_>>())
}

pub fn with_axis(x: Value, axis: usize) -> Result<Value> {
    let mut shape = x.shape();
    shape.insert(axis, 1);
    layout::reshape(x, &shape)
}

pub fn squeeze(cx: Context) -> Result<Value> {
    let (x, shape) = (cx.input(0)?, cx.shape(0)?);
    let axes = match cx.listed("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => distinct_axes(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "cannot squeeze the axes {axes:?} of {}", x.ty());
    without_axes(x, &axes)
}

pub fn unsqueeze(cx: Context) -> Result<Value> {
    let (x, listed) = (cx.input(0)?, required(cx.listed("axes", 1)?, "axes")?);
    ensure!(listed.len() <= tosac_ir::limits::MAX_RANK, "it lists {} axes", listed.len());
    let (mut axes, mut shape) = (distinct_axes(&listed, x.rank() + listed.len())?, x.shape());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    layout::reshape(x, &shape)
}

pub fn transpose(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let perms = cx.ints("perm")?.map(|perms| distinct_axes(&perms, x.rank())).transpose()?;
    permute(x, &perms.unwrap_or_else(|| (0..x.rank()).rev().collect()))
}

pub fn expand(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let shape = broadcast_shapes(&x.shape(), &sizes(&cx.known_ints(1, "a shape")?, "an extent")?)?;
    if shape.len() > x.rank() {
        return x.broadcast_to(&shape);
    }
    let order = Order::of(&[x]);
    order.show(order.store(x)?.broadcast_to(&order.list(&shape))?)
}

pub fn tile(cx: Context) -> Result<Value> {
    let (x, repeats) = (cx.input(0)?, sizes(&cx.known_ints(1, "repeats")?, "a repeat")?);
    ensure!(repeats.len() == x.rank(), "it has {} repeats for {}", repeats.len(), x.ty());
    let order = Order::of(&[x]);
    order.show(order.store(x)?.tile(&order.list(&repeats))?)
}

/// Joins `parts`, of which there is at least one, along the operator's `axis`.
pub fn concat<'g>(cx: Context<'g>, parts: &[Value<'g>]) -> Result<Value<'g>> {
    join(parts, parts[0].axis(required(cx.optional_int("axis")?, "axis")?)?)
}

pub fn join<'g>(parts: &[Value<'g>], axis: usize) -> Result<Value<'g>> {
    let (first, order) = (parts[0], Order::of(parts));
    for part in parts {
        let fits = part.rank() == first.rank() && part.dtype() == first.dtype();
        ensure!(fits, "cannot join {} and {}", first.ty(), part.ty());
    }
    let stored = parts.iter().map(|&part| order.store(part)).collect::<Result<Vec<_>>>()?;
    order.show(first.graph.concat(&stored, order.axis(axis))?)
}

pub fn depth_to_space(cx: Context) -> Result<Value> {
    let (x, block) = (cx.input(0)?, cx.count("blocksize", None)?);
    let [batch, depth, height, width] = x.extents("the input")?;
    ensure!(depth % (block * block) == 0, "{} does not divide into blocks of {block}", x.ty());
    let channels = depth / (block * block);
    let (split, perms) = match cx.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([block, block, channels], [0, 1, 3, 2, 4, 5]),
        _ => ([channels, block, block], [0, 1, 4, 2, 5, 3]),
    };
    let blocks = layout::channels_last(x)?.reshape(&[&[batch, height, width], &split[..]].concat())?;
    layout::channels_first(blocks.transpose(&perms)?.reshape(&[
        batch,
        height * block,
        width * block,
        channels,
    ])?)
}

pub fn space_to_depth(cx: Context) -> Result<Value> {
    let (x, block) = (cx.input(0)?, cx.count("blocksize", None)?);
    let [batch, channels, height, width] = x.extents("the input")?;
    ensure!(height % block == 0 && width % block == 0, "{} does not divide into blocks of {block}", x.ty());
    let (rows, columns) = (height / block, width / block);
    let blocks = layout::channels_last(x)?.reshape(&[batch, rows, block, columns, block, channels])?;
    let depth = volume(&[block, block, channels]);
    layout::channels_first(blocks.transpose(&[0, 1, 3, 2, 4, 5])?.reshape(&[batch, rows, columns, depth])?)
}
