//! Slices, splits and padding.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, every, sizes, spread_and_pad};

use super::distinct_axes;
use crate::context::{Context, required};
use crate::layout::{Order, along};
use crate::{Result, ensure, invalid};

/// `count` indices of `axis`, from `start` on and `step` apart.
pub fn strided(x: Value, axis: usize, start: usize, step: i64, count: usize) -> Result<Value> {
    every(x, axis, x.graph.scalar(DType::I64, start as i64), step, count)
}

pub fn slice(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let (starts, ends) =
        (required(cx.listed("starts", 1)?, "starts")?, required(cx.listed("ends", 2)?, "ends")?);
    let axes = cx.listed("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let (axes, steps) = (distinct_axes(&axes, x.rank())?, cx.listed("steps", 4)?);
    let steps = steps.unwrap_or_else(|| vec![1; axes.len()]);
    let lengths = [starts.len(), ends.len(), steps.len()];
    ensure!(lengths == [axes.len(); 3], "it has {lengths:?} starts, ends and steps for {} axes", axes.len());
    let (shape, order) = (x.shape(), Order::of(&[x]));
    let mut stored = order.store(x)?;
    for (at, &axis) in axes.iter().enumerate() {
        let (extent, step) = (shape[axis] as i64, steps[at].clamp(i32::MIN.into(), i32::MAX.into()));
        ensure!(step != 0, "it has a step of 0");
        let place = |index: i64| if index < 0 { index + extent } else { index };
        let (start, span) = if step > 0 {
            let start = place(starts[at]).clamp(0, extent);
            (start, place(ends[at]).clamp(0, extent) - start)
        } else {
            let start = place(starts[at]).max(0).min(extent - 1);
            // For ONNX Runtime the greatest integer means the far end, whichever way the slice runs.
            let is_open = ends[at] == i64::MAX || ends[at] == i32::MAX.into();
            (start, start - if is_open { -1 } else { place(ends[at]).clamp(-1, extent - 1) })
        };
        let count = (span.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        stored = strided(stored, order.axis(axis), start.max(0) as usize, step, count)?;
    }
    order.show(stored)
}

pub fn cut<'g>(x: Value<'g>, axis: usize, lengths: &[usize]) -> Result<Vec<Value<'g>>> {
    let total: usize = lengths.iter().sum();
    ensure!(total == x.shape()[axis], "parts of {total} in all do not make axis {axis} of {}", x.ty());
    let mut start = 0;
    let next = |&length: &usize| {
        start += length;
        along(x, axis, |x, axis| x.slice_axis(axis, start - length, length))
    };
    lengths.iter().map(next).collect()
}

pub fn split(cx: Context) -> Result<Vec<Value>> {
    let (x, parts) = (cx.input(0)?, cx.node.outputs.len().max(1));
    let (axis, stated) = (x.axis(cx.int("axis", 0)?)?, cx.count("num_outputs", Some(parts))?);
    let (extent, listed) = (x.shape()[axis], cx.listed("split", 1)?.filter(|lengths| !lengths.is_empty()));
    let share = extent.div_ceil(parts);
    let lengths = match listed {
        Some(lengths) => sizes(&lengths, "a length")?,
        None if cx.node.opset < 18 => vec![extent / parts; parts],
        None => (0..parts).map(|part| share.min(extent.saturating_sub(part * share))).collect(),
    };
    ensure!(
        lengths.len() == parts && stated == parts,
        "it does not make one part for each of {parts} outputs"
    );
    cut(x, axis, &lengths)
}

pub fn pad(cx: Context) -> Result<Value> {
    let (x, amounts) = (cx.input(0)?, required(cx.listed("pads", 1)?, "pads")?);
    let axes =
        distinct_axes(&cx.listed("axes", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    ensure!(amounts.len() == 2 * axes.len(), "it has {} pads for {} axes", amounts.len(), axes.len());
    let mode = cx.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let filler = match cx.optional(2)?.filter(|filler| filler.elements() > 0) {
        Some(filler) => filler.reshape(&[])?,
        None => cx.graph.scalar(x.dtype(), cx.float("value", 0.0)?),
    };
    let mut sides = vec![[0, 0]; x.rank()];
    axes.iter().enumerate().for_each(|(at, &axis)| sides[axis] = [amounts[at], amounts[axes.len() + at]]);
    let order = Order::of(&[x]);
    let (mut stored, mut added) = (order.store(x)?, Vec::new());
    for (axis, sides) in order.list(&sides).into_iter().enumerate() {
        if mode == "constant" && sides.iter().any(|&side| side < 0) {
            stored = spread_and_pad(stored, axis, 1, sides, filler)?;
            added.push([0, 0]);
            continue;
        }
        stored = spread_and_pad(stored, axis, 1, sides.map(|side| side.min(0)), filler)?;
        let more = sizes(&sides.map(|side| side.max(0)), "a padding")?;
        added.push([more[0], more[1]]);
    }
    order.show(match mode {
        "constant" => stored.pad(&added, filler)?,
        _ => {
            added.into_iter().enumerate().try_fold(stored, |x, (axis, sides)| extend(x, axis, sides, mode))?
        }
    })
}

/// Pads one axis with its own elements.
fn extend<'g>(x: Value<'g>, axis: usize, [before, after]: [usize; 2], mode: &str) -> Result<Value<'g>> {
    let extent = x.shape()[axis];
    match before.max(after) {
        0 => return Ok(x),
        _ if extent == 0 => invalid!("axis {axis} has no elements to pad with"),
        most if mode == "reflect" && most < extent => {
            let mirror = |start, size| x.slice_axis(axis, start, size)?.unary(Op::Reverse { axis });
            return x.graph.concat(&[mirror(1, before)?, x, mirror(extent - 1 - after, after)?], axis);
        }
        _ => {}
    }
    let last = extent as i64 - 1;
    let source = |position: usize| match (mode, position as i64 - before as i64) {
        ("edge", index) => index.clamp(0, last),
        ("wrap", index) => index.rem_euclid(last + 1),
        (_, index) => last - (index.rem_euclid((2 * last).max(1)) - last).abs(),
    };
    x.take(axis, x.graph.generate(DType::I32, &[before + extent + after], source)?)
}

pub fn center_crop_pad(cx: Context) -> Result<Value> {
    let (x, wanted) = (cx.input(0)?, sizes(&cx.known_ints(1, "a shape")?, "an extent")?);
    let axes = distinct_axes(&cx.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    ensure!(wanted.len() == axes.len(), "it has {} extents for {} axes", wanted.len(), axes.len());
    axes.into_iter().zip(wanted).try_fold(x, |x, (axis, wanted)| {
        let more = wanted as i64 - x.shape()[axis] as i64;
        spread_and_pad(x, axis, 1, [more / 2, more - more / 2], cx.graph.scalar(x.dtype(), 0))
    })
}
