//! Rules of the reductions.

use super::{Class, Operand, Types, single};
use crate::{DType, Op, ensure};

pub fn reduce(op: &Op, operands: &[Operand]) -> Types {
    let (axis, class) = match *op {
        Op::ReduceAll { axis } | Op::ReduceAny { axis } => (axis, Class::Bool),
        Op::ReduceMax { axis, .. } | Op::ReduceMin { axis, .. } => (axis, Class::Number),
        Op::ReduceProduct { axis } | Op::ReduceSum { axis } => (axis, Class::Number),
        _ => unreachable!(),
    };
    let dtype = operands[0].class("input", class)?;
    operands[0].axis(axis)?;
    let mut shape = operands[0].ty.shape.clone();
    shape[axis] = 1;
    single(dtype, shape)
}

pub fn argmax(op: &Op, operands: &[Operand]) -> Types {
    let Op::ArgMax { axis, .. } = *op else { unreachable!() };
    operands[0].class("input", Class::Number)?;
    operands[0].axis(axis)?;
    let mut shape = operands[0].ty.shape.clone();
    ensure!(shape.remove(axis) > 0, "axis {axis} is empty");
    single(DType::I32, shape)
}

pub fn running_sum(_: &Op, operands: &[Operand]) -> Types {
    operands[0].one_of("input", &[DType::I32, DType::I64, DType::F32])?;
    single(operands[0].ty.dtype, operands[0].rank("input", 3)?)
}
