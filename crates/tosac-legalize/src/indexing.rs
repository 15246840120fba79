//! Reading by index, by stride and by coordinates.

use tosac_ir::{DType, Op};

use crate::{Result, Value, ensure, invalid};

/// Integers from the file as extents or counts.
pub fn sizes(values: &[i64], what: &str) -> Result<Vec<usize>> {
    let most = tosac_ir::limits::MAX_ELEMENTS as i64;
    if let Some(value) = values.iter().find(|value| !(0..=most).contains(value)) {
        invalid!("{value} is out of range for {what}; expected 0 to {most}");
    }
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// `indices` as `i32`, checked against `extents`: one for all, or one for each index of their last axis.
pub fn checked_indices<'g>(indices: Value<'g>, extents: &[usize]) -> Result<Value<'g>> {
    ensure!(indices.dtype().is_integer(), "its indices are {}; expected integers", indices.ty());
    let indices =
        if indices.dtype().bits() > 32 { indices.saturate(DType::I32)? } else { indices.cast(DType::I32)? };
    let shape: &[usize] = if extents.len() == 1 { &[] } else { &[extents.len()] };
    let limits = indices.graph.generate(DType::I32, shape, |axis| extents[axis] as i64)?;
    indices
        .at_least(0)?
        .and(indices.less(limits)?)?
        .assert(format!("an index is out of range for extents of {extents:?}"))?;
    Ok(indices)
}

/// Row-major positions among the leading axes of `shape`, from coordinates along the last axis of `indices`.
/// Also returns how many axes that covers.
pub fn flat_indices<'g>(indices: Value<'g>, shape: &[usize]) -> Result<(Value<'g>, usize)> {
    let mut outer = indices.shape();
    let Some(extents) = outer.pop().and_then(|depth| shape.get(..depth)) else {
        invalid!("indices of {} do not fit the shape {shape:?}", indices.ty());
    };
    let stride = |axis: usize| extents[axis + 1..].iter().product::<usize>() as i64;
    let coordinates = checked_indices(indices, extents)?;
    let positions = match extents.len() {
        1 => coordinates,
        depth => {
            coordinates.times(indices.graph.generate(DType::I32, &[depth], stride)?)?.sum(outer.len())?
        }
    };
    Ok((positions.reshape(&outer)?, extents.len()))
}

/// Element `index` of a list, with rank 0, in a type that is wide enough for arithmetic on indices.
pub fn element(list: Value, index: usize) -> Result<Value> {
    list.reshape(&[list.elements()])?.slice_axis(0, index, 1)?.reshape(&[])?.cast(DType::I64)
}

/// `count` indices of `axis`, from `start` on and `step` apart, all of which exist.
pub fn every<'g>(x: Value<'g>, axis: usize, start: Value<'g>, step: i64, count: usize) -> Result<Value<'g>> {
    let Some(start) = start.known().filter(|_| count > 0).map(|start| start as usize) else {
        return match count {
            0 => x.slice_axis(axis, 0, 0),
            _ => x.take(axis, x.graph.iota(count, 0, 1)?.times(step)?.plus(start.cast(DType::I32)?)?),
        };
    };
    let (mut shape, gap) = (x.shape(), step.unsigned_abs() as usize);
    if step < 0 && count > 1 {
        let first = x.graph.scalar(DType::I64, (start - (count - 1) * gap) as i64);
        return every(x, axis, first, -step, count)?.unary(Op::Reverse { axis });
    }
    if gap == 1 || count == 1 {
        return x.slice_axis(axis, start, count);
    }
    // Cut the axis into `count` blocks of `gap`, and keep the same place in each.
    let length = count * gap;
    let first = start.min(shape[axis].saturating_sub(length));
    let rows = x
        .around(axis)?
        .pad_axis(1, [0, length.saturating_sub(shape[axis])], 0)?
        .slice_axis(1, first, length)?;
    let [outer, _, inner] = rows.extents("rows")?;
    shape[axis] = count;
    rows.reshape(&[outer, count, gap, inner])?.slice_axis(2, start - first, 1)?.reshape(&shape)
}
