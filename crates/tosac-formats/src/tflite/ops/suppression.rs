//! Non-maximum suppression: keep the best box, drop those that overlap it, and repeat.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

/// The numbers of the kept boxes and their scores, each in one list, from the result of [`Op::Suppress`].
pub fn kept(suppressed: Value) -> Result<[Value; 2]> {
    let list = |at: usize| suppressed.slice_axis(2, at, 1)?.along(0, 1);
    Ok([list(0)?, list(1)?.bitcast(DType::F32)?])
}

/// How many of a list of boxes' numbers are not its padding.
pub fn count_kept(numbers: Value) -> Result<Value> {
    numbers.at_least(0)?.cast(DType::I32)?.sum(0)
}

/// NON_MAX_SUPPRESSION_V4, and V5, which is `soft`.
pub fn non_max_suppression(cx: Context, soft: bool) -> Result<Vec<Value>> {
    let (boxes, scores) = (cx.input(0)?, cx.input(1)?);
    let [count] = scores.extents("the scores")?;
    ensure!(
        boxes.shape() == [count, 4] && scores.dtype() == DType::F32,
        "it has the boxes {} and the scores {}; expected four corners and one f32 score for each",
        boxes.ty(),
        scores.ty(),
    );
    let [limit] = cx.shape_operand(2, "a count", |declared| Some(declared.to_vec()))?[..] else {
        invalid!("input 2 is {}; expected one count", cx.input(2)?.ty());
    };
    // No boxes are as good as one that cannot pass.
    let room = [0, usize::from(count == 0)];
    let mut operands = vec![
        boxes.pad_axis(0, room, 0)?.expand_rank(3)?,
        scores.pad_axis(0, room, f32::NAN)?.expand_rank(3)?,
    ];
    for at in 3..if soft { 6 } else { 5 } {
        operands.push(cx.scalar_input(at)?.expand_rank(1)?);
    }
    let [numbers, scores] =
        kept(cx.graph.op(Op::Suppress { limit, inclusive: true, heap_ties: true }, &operands)?)?;
    let (count, numbers) = (count_kept(numbers)?.reshape(&[])?, numbers.max(0)?);
    Ok(if soft { vec![numbers, scores, count] } else { vec![numbers, count] })
}
