//! The largest elements of each row, in order.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

pub fn top_k(cx: Context) -> Result<Vec<Value>> {
    let (x, mut shape) = (cx.input(0)?, cx.input(0)?.shape());
    let counts = cx.shape_operand(1, "a count", |declared| Some(vec![*declared.last()?]))?;
    let (Some(length), &[count]) = (shape.pop(), &counts[..]) else {
        invalid!("it takes the largest {counts:?} of {}; expected one count and at least one axis", x.ty());
    };
    ensure!(count <= length, "it takes the largest {count} of rows of {length}");
    let &[_, indices] = &cx.operator.outputs[..] else {
        invalid!("it lists {} outputs; expected 2", cx.operator.outputs.len());
    };
    let index_type = cx.frame.subgraph.tensors[indices].element.dtype()?;
    ensure!(
        index_type.is_integer() && length as i64 - 1 <= index_type.int_range().1,
        "its indices are {index_type}, which cannot count rows of {length}"
    );
    let (values, indices) = largest(x.reshape(&[shape.iter().product(), length])?, count)?;
    shape.push(count);
    Ok(vec![values.reshape(&shape)?, indices.cast(index_type)?.reshape(&shape)?])
}

/// Integers in the order of the elements, with NaNs last and the two zeros equal.
fn keys(x: Value) -> Result<Value> {
    if !x.dtype().is_float() {
        return if x.dtype().bits() < 32 { x.cast(DType::I32) } else { Ok(x) };
    }
    let x = x.cast(DType::F32)?;
    let magnitude = x.bitcast(DType::I32)?.bit_and(i32::MAX)?;
    x.equal(x)?.select(x.less(0)?.select(magnitude.negated()?, magnitude)?, i32::MIN)
}

/// The `count` largest of each row of a matrix and their `i32` indices. Of equal elements the first comes first.
///
/// Each round finds the best of what sorts after the last round's find, so the rows are only ever read.
pub fn largest(x: Value, count: usize) -> Result<(Value, Value)> {
    let (graph, [rows, length]) = (x.graph, x.extents("the input")?);
    let found = graph.generate(DType::I32, &[count, rows], |_| 0)?;
    let keys = keys(x)?;
    let (least, greatest) = keys.dtype().int_range();
    let last_key = graph.generate(keys.dtype(), &[rows, 1], |_| greatest)?;
    let last_index = graph.generate(DType::I32, &[rows, 1], |_| -1)?;

    let results = graph.repeat(count, &[found, keys, last_key, last_index], |round, carried| {
        let (found, keys, last_key, last_index) = (carried[0], carried[1], carried[2], carried[3]);
        let positions = round.graph.iota(length, 1, 2)?;
        // Written out for each of its two uses, so that neither has to store it.
        let is_open = || {
            let tied = keys.equal(last_key)?.and(positions.greater(last_index)?)?;
            keys.less(last_key)?.binary(Op::LogicalOr, tied)
        };
        let nan_mode = NanMode::Propagate;
        let key = is_open()?.select(keys, least)?.unary(Op::ReduceMax { axis: 1, nan_mode })?;
        let candidates = is_open()?.and(keys.equal(key)?)?.select(positions, length as i64)?;
        let index = candidates.unary(Op::ReduceMin { axis: 1, nan_mode })?;
        Ok(vec![found.with_row(round, index)?, keys, key, index])
    })?;
    let indices = results[0].transpose(&[1, 0])?;
    let values = match count {
        0 => x.slice_axis(1, 0, 0)?,
        _ => graph.op(Op::Gather, &[x.reshape(&[rows, length, 1])?, indices])?.reshape(&[rows, count])?,
    };
    Ok((values, indices))
}
