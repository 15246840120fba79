//! Rules of the operators that put elements in order.

use super::{Operand, Types, single};
use crate::DType::{F32, I32, I64};
use crate::{Op, ensure};

pub fn select(op: &Op, operands: &[Operand]) -> Types {
    let (count, dtypes): (_, &[_]) = match *op {
        Op::TopK { count } => (count, &[I32, I64]),
        Op::HeapSelect { count } => (count, &[F32]),
        _ => unreachable!(),
    };
    operands[0].one_of("input", dtypes)?;
    let [rows, length] = operands[0].extents("input")?;
    ensure!(count <= length, "it takes the largest {count} of rows of {length}");
    single(I32, [rows, count])
}

pub fn suppress(op: &Op, operands: &[Operand]) -> Types {
    let Op::Suppress { limit, .. } = *op else { unreachable!() };
    let [batch, classes, boxes] = operands[1].extents("scores")?;
    operands[0].exactly("boxes", F32, &[batch, boxes, 4])?;
    operands[1].one_of("scores", &[F32])?;
    ensure!(boxes > 0, "there are no boxes");
    ensure!(operands.len() <= 5, "there is more than one sigma");
    for (name, operand) in ["max_overlap", "floor", "sigma"].into_iter().zip(&operands[2..]) {
        operand.exactly(name, F32, &[1])?;
    }
    single(I32, [batch, classes, 2, limit])
}
