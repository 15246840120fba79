//! Comparisons and choices.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::arithmetic::to_common_scale;
use crate::tflite::context::Context;
use crate::tflite::quantization::split_float;
use crate::tflite::{Result, ensure};

/// The two inputs in one scale. `ordered` says that the test is for more than equality.
fn comparable(cx: Context, ordered: bool) -> Result<(Value, Value)> {
    let (left, right) = cx.pair()?;
    if !cx.is_quantized()? {
        return Ok((left, right));
    }
    let (first, second) = (cx.affine(0)?, cx.affine(1)?);
    let exact = ordered && first.dtype == DType::I16;
    // The reference compares real numbers in units of 1/256, which keeps steps of twice that apart.
    if first == second && (exact || first.scale >= 1.0 / 128.0) {
        return Ok((left, right));
    }
    let largest = first.wide_scale().max(second.wide_scale());
    if exact || largest >= 1.0 {
        let unit = 2f64.powi(45 - split_float(largest).1);
        let left = first.centre(left)?.cast(DType::I64)?.times((first.wide_scale() * unit).ceil())?;
        return Ok((
            left,
            second.centre(right)?.cast(DType::I64)?.times((second.wide_scale() * unit).ceil())?,
        ));
    }
    Ok((
        to_common_scale(left, first, first.wide_scale(), 8)?,
        to_common_scale(right, second, second.wide_scale(), 8)?,
    ))
}

pub fn equal(cx: Context) -> Result<Value> {
    let (left, right) = comparable(cx, false)?;
    left.equal(right)
}

pub fn greater(cx: Context, op: Op) -> Result<Value> {
    let (left, right) = comparable(cx, true)?;
    left.binary(op, right)
}

/// [`greater`] with the operands swapped.
pub fn less(cx: Context, op: Op) -> Result<Value> {
    let (left, right) = comparable(cx, true)?;
    right.binary(op, left)
}

/// The older form, in which a condition of rank 1 chooses along the first axis.
pub fn select(cx: Context) -> Result<Value> {
    let (mut condition, chosen) = (cx.input(0)?, cx.input(1)?);
    if condition.rank() == 1 && chosen.rank() > 1 {
        condition = condition.along(0, chosen.rank())?;
    }
    choose(cx, condition)
}

pub fn select_v2(cx: Context) -> Result<Value> {
    choose(cx, cx.input(0)?)
}

/// Among single elements of any ranks, the result keeps the shape that the file declares.
fn choose<'g>(cx: Context<'g>, condition: Value<'g>) -> Result<Value<'g>> {
    let (result, declared) = (condition.select(cx.input(1)?, cx.input(2)?)?, cx.output()?.declared_type()?);
    if result.elements() == 1 && declared.elements() == 1 {
        result.reshape(&declared.shape)
    } else {
        Ok(result)
    }
}

/// How many boundaries each value has reached.
pub fn bucketize(cx: Context) -> Result<Value> {
    let (x, boundaries) = (cx.input(0)?, cx.option_floats("boundaries")?);
    ensure!(boundaries.is_sorted(), "its boundaries are not in ascending order");
    let (column, list) = (x.cast(DType::F32)?.along(0, 2)?, cx.graph.list(DType::F32, &boundaries)?);
    let reaches = |boundary| column.less(boundary)?.unary(Op::LogicalNot);
    // A step of a bisection gathers, which takes as long as a few dozen comparisons in vectors.
    match boundaries.len() {
        ..256 => reaches(list)?.cast(DType::I32)?.sum(1)?,
        _ => tosac_legalize::bisect(list, reaches)?,
    }
    .reshape(&x.shape())
}
