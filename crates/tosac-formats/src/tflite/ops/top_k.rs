//! The largest elements of each row, in order.

use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

pub fn top_k(cx: Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let counts = cx.shape_operand(1, "a count", |declared| Some(vec![*declared.last()?]))?;
    let (Some(length), &[count]) = (x.shape().pop(), &counts[..]) else {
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
    let (values, indices) = tosac_legalize::top_k(x, count, false)?;
    Ok(vec![values, indices.cast(index_type)?])
}
