//! The largest or smallest elements, running sums, and searches of sorted lists.

use tosac_ir::{DType, NanMode, Op};

use crate::{Result, Value, invalid};

/// Integers that fall as the elements do, or as they rise if `smallest`. NaNs get the least, and the two zeros one.
fn keys(x: Value, smallest: bool) -> Result<Value> {
    let dtype = x.dtype();
    if !dtype.is_float() {
        let wide = x.cast(if dtype.bits() < 32 || dtype == DType::I32 { DType::I32 } else { DType::I64 })?;
        return if smallest { wide.unary(Op::BitwiseNot) } else { Ok(wide) };
    }
    let x = x.cast(DType::F32)?;
    let magnitude = x.bitcast(DType::I32)?.bit_and(i32::MAX)?;
    let is_low = if smallest { x.greater(0)? } else { x.less(0)? };
    x.equal(x)?.select(is_low.select(magnitude.negated()?, magnitude)?, i32::MIN)
}

/// The `count` largest, or `smallest`, elements along the last axis, best first, and their `i32` positions.
/// Of equal elements the first comes first. NaNs come last.
pub fn top_k(x: Value, count: usize, smallest: bool) -> Result<(Value, Value)> {
    let mut shape = x.shape();
    let Some(length) = shape.pop() else { invalid!("{} has no axis to put in order", x.ty()) };
    let rows = x.reshape(&[shape.iter().product(), length])?;
    let positions = keys(rows, smallest)?.unary(Op::TopK { count })?;
    shape.push(count);
    Ok((take_from_rows(rows, positions)?.reshape(&shape)?, positions.reshape(&shape)?))
}

/// From each row of a matrix, the elements that the same row of `positions` names.
pub fn take_from_rows<'g>(matrix: Value<'g>, positions: Value<'g>) -> Result<Value<'g>> {
    let [rows, length] = matrix.extents("the rows")?;
    matrix
        .graph
        .op(Op::Gather, &[matrix.reshape(&[rows, length, 1])?, positions])?
        .reshape(&positions.shape())
}

/// The sums so far along `axis`, taken one element at a time: from the far end if `reverse`, and without each
/// element's own if `exclusive`.
pub fn running_sum(x: Value, axis: usize, exclusive: bool, reverse: bool) -> Result<Value> {
    let wide = match x.dtype() {
        dtype if dtype.is_float() => DType::F32,
        dtype if dtype.bits() > 32 => DType::I64,
        _ => DType::I32,
    };
    let sums = x.cast(wide)?.around(axis)?.unary(Op::RunningSum { exclusive, reverse })?;
    sums.reshape(&x.shape())?.cast(x.dtype())
}

/// For each element of the result, how many entries at the start of `list` are `before` it. They must be all that
/// are. `before` gets a guess for each element, which at first is one for all.
pub fn bisect<'g>(list: Value<'g>, before: impl Fn(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let (mut passed, mut open) = (list.graph.scalar(DType::I32, 0), list.elements());
    // The answer is in `passed..=passed + open`.
    while open > 0 {
        let step = open.div_ceil(2);
        let guess = list.graph.op(Op::Lookup, &[list, passed.plus(step as i64 - 1)?])?;
        passed = before(guess)?.select(passed.plus(step as i64)?, passed)?;
        open -= step;
    }
    Ok(passed)
}

/// Floats with each NaN replaced by the infinity that never wins a maximum or, if `smallest`, a minimum. A search of
/// these is quicker, and finds the same unless all are NaNs.
pub fn without_nans(x: Value, smallest: bool) -> Result<Value> {
    let nan_mode = NanMode::Ignore;
    match (x.dtype().is_float(), smallest) {
        (false, _) => Ok(x),
        (true, false) => x.binary(Op::Maximum { nan_mode }, f32::NEG_INFINITY),
        (true, true) => x.binary(Op::Minimum { nan_mode }, f32::INFINITY),
    }
}
