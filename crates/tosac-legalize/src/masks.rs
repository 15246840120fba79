//! Where a tensor is not zero. How often that is must be learnt.

use tosac_ir::{DType, Op};

use crate::{Learner, Result, Value, running_sum, sizes};

/// The `i32` row-major positions of the elements that are not zero.
pub fn true_positions<'g>(x: Value<'g>, learner: &Learner) -> Result<Value<'g>> {
    let (graph, all) = (x.graph, x.elements());
    let mask = x.cast(DType::Bool)?.reshape(&[all])?;
    let ones = mask.cast(DType::I32)?;
    let count = sizes(&learner.learn(ones.sum(0)?, "a count")?.ints(), "a count")?[0];
    if count == 0 {
        return graph.iota(0, 0, 1);
    }
    // A spare place takes the others.
    let places = mask.select(running_sum(ones, 0, true, false)?, count as i64)?.reshape(&[1, all])?;
    let list = graph.scalar(DType::I32, 0).broadcast_to(&[1, count + 1, 1])?;
    graph.op(Op::Scatter, &[list, places, graph.iota(all, 1, 3)?])?.along(0, 1)?.slice_axis(0, 0, count)
}

/// The `i64` coordinates of row-major positions, with one row for each axis of `shape`.
pub fn coordinates<'g>(positions: Value<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let (mut rows, mut rest) = (Vec::new(), positions.along(1, 2)?);
    for &extent in shape[1..].iter().rev() {
        let above = rest.over(extent as i64)?;
        rows.insert(0, rest.minus(above.times(extent as i64)?)?);
        rest = above;
    }
    rows.insert(0, rest);
    positions.graph.concat(&rows, 0)?.cast(DType::I64)
}
