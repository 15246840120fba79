//! Slices and splits. Starts may be known only at run time; sizes must be learnt.

use tosac_ir::DType;
use tosac_legalize::{Value, element, every, sizes};

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

pub fn slice(cx: Context) -> Result<Value> {
    let (mut x, starts, lengths) = (cx.input(0)?, cx.input(1)?, cx.learnt(cx.input(2)?, "a size")?);
    let (input, shape) = (x.ty(), x.shape());
    let fits = starts.elements() == shape.len() && lengths.elements() == shape.len();
    ensure!(
        fits,
        "it has {} starts and {} sizes for the input {input}",
        starts.elements(),
        lengths.elements()
    );
    let (mut fixed_starts, mut counts) = (vec![0; shape.len()], shape.clone());
    for (axis, &extent) in shape.iter().enumerate() {
        let (start, length) = (element(starts, axis)?, element(lengths, axis)?);
        let to_end = start.subtracted_from(extent as i64)?;
        let length = if length.known().is_some_and(|length| length != -1) {
            length
        } else {
            length.equal(-1)?.select(to_end, length)?
        };
        counts[axis] = cx.static_count(length, axis, "a size")?;
        let inside = start.at_least(0)?.and(to_end.at_least(counts[axis] as i64)?)?;
        inside
            .assert(format!("a slice of size {} does not lie inside axis {axis} of {input}", counts[axis]))?;
        match start.known() {
            Some(start) => fixed_starts[axis] = start as usize,
            None if counts[axis] != extent => x = every(x, axis, start, 1, counts[axis])?,
            None => {}
        }
    }
    x.slice(&fixed_starts, &counts)
}

/// One entry of a strided slice that indexes an axis of the input.
struct Stride<'g> {
    /// `None` where a mask asks for the end of the axis.
    begin: Option<Value<'g>>,
    end: Option<Value<'g>>,
    step: i64,
    /// Whether `end` counts from the start of the slice.
    end_is_offset: bool,
}

impl<'g> Stride<'g> {
    /// The first index and the number of indices, as Python's slices give them.
    fn resolve(&self, cx: Context<'g>, extent: i64) -> Result<(Value<'g>, Value<'g>)> {
        let (low, high) = if self.step > 0 { (0, extent) } else { (-1, extent - 1) };
        let (first, last) = if self.step > 0 { (low, high) } else { (high, low) };
        let place = |index: Option<Value<'g>>, masked: i64| match index {
            Some(index) => from_either_end(index, extent)?.clamp(low, high),
            None => Ok(cx.graph.scalar(DType::I64, masked)),
        };
        let start = place(self.begin, first)?;
        let end =
            if self.end_is_offset { self.end.map(|end| end.plus(start)).transpose()? } else { self.end };
        let span = place(end, last)?.minus(start)?.times(self.step.signum())?;
        Ok((start, span.plus(self.step.abs() - 1)?.over(self.step.abs())?.max(0)?))
    }
}

fn from_either_end(index: Value, extent: i64) -> Result<Value> {
    index.less(0)?.select(index.plus(extent)?, index)
}

pub fn strided_slice<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (mut x, begins, ends, steps) = (cx.input(0)?, cx.input(1)?, cx.input(2)?, cx.ints(3, "strides")?);
    let (input, shape, entries) = (x.ty(), x.shape(), steps.len());
    let fits = entries <= 32 && begins.elements() == entries && ends.elements() == entries;
    ensure!(fits, "it has {} begins, {} ends and {entries} strides", begins.elements(), ends.elements());
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let masks = masks.into_iter().map(|mask| cx.option::<u32>(mask)).collect::<Result<Vec<_>>>()?;
    let end_is_offset = cx.flag("offset")?;
    let flags = |entry: usize| std::array::from_fn(|mask| masks[mask] >> entry & 1 == 1);
    let indexed = (0..entries).filter(|&entry| matches!(flags(entry), [_, _, false, false, _])).count();
    ensure!(indexed <= shape.len(), "it indexes {indexed} axes of {input}");

    // Axes that no entry indexes belong to the first ellipsis, or else come last.
    let (mut axis, mut skipped, mut result) = (0, shape.len() - indexed, Vec::new());
    let (mut starts, mut counts) = (vec![0; shape.len()], shape.clone());
    for (entry, &step) in steps.iter().enumerate() {
        let [whole_begin, whole_end, is_ellipsis, is_new, is_dropped] = flags(entry);
        if is_ellipsis {
            result.extend(&shape[axis..axis + skipped]);
            axis += std::mem::take(&mut skipped);
            continue;
        }
        if is_new {
            result.push(1);
            continue;
        }
        ensure!(step != 0 && step.unsigned_abs() < 1 << 31, "it has a stride of {step}");
        let bound = |list: Value<'g>, masked: bool| (!masked).then(|| element(list, entry)).transpose();
        let (begin, end) = (bound(begins, whole_begin)?, bound(ends, whole_end)?);
        let extent = shape[axis] as i64;
        let start = if is_dropped {
            let index = from_either_end(begin.unwrap_or(cx.graph.scalar(DType::I64, 0)), extent)?;
            let inside = index.at_least(0)?.and(index.less(extent)?)?;
            inside.assert(format!("an index lies outside axis {axis} of {input}"))?;
            counts[axis] = 1;
            index
        } else {
            let (start, count) = Stride { begin, end, step, end_is_offset }.resolve(cx, extent)?;
            counts[axis] = cx.static_count(count, result.len(), "a size")?;
            result.push(counts[axis]);
            start
        };
        match start.known() {
            Some(start) if step == 1 => starts[axis] = start as usize,
            _ => x = every(x, axis, start, step, counts[axis])?,
        }
        axis += 1;
    }
    result.extend(&shape[axis..]);
    x.slice(&starts, &counts)?.reshape(&result)
}

fn cut<'g>(x: Value<'g>, axis: usize, lengths: &[usize]) -> Result<Vec<Value<'g>>> {
    let total: usize = lengths.iter().fold(0, |total, &length| length.saturating_add(total));
    ensure!(total == x.shape()[axis], "parts of {total} in all do not make axis {axis} of {}", x.ty());
    let mut start = 0;
    let next = |&length: &usize| {
        start += length;
        x.slice_axis(axis, start - length, length)
    };
    lengths.iter().map(next).collect()
}

pub fn split(cx: Context) -> Result<Vec<Value>> {
    let (x, parts) = (cx.input(1)?, cx.operator.outputs.len().max(1));
    let axis = x.axis(cx.int(0, "an axis")?)?;
    cut(x, axis, &vec![x.shape()[axis] / parts; parts])
}

pub fn split_v(cx: Context) -> Result<Vec<Value>> {
    let (x, mut lengths) = (cx.input(0)?, cx.ints(1, "sizes")?);
    let axis = x.axis(cx.int(2, "an axis")?)?;
    if let Some(free) = lengths.iter().position(|&length| length == -1) {
        lengths[free] =
            lengths.iter().fold(x.shape()[axis] as i64 - 1, |rest, &length| rest.saturating_sub(length));
    }
    cut(x, axis, &sizes(&lengths, "a size")?)
}

pub fn unpack(cx: Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let (axis, mut shape, parts) = (x.axis(cx.option::<i32>("axis")?)?, x.shape(), cx.operator.outputs.len());
    if shape.remove(axis) != parts {
        invalid!("it has {parts} outputs for axis {axis} of {}", x.ty());
    }
    cut(x, axis, &vec![1; parts])?.into_iter().map(|part| part.reshape(&shape)).collect()
}
