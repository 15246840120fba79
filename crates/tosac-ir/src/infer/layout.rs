//! Rules of the operators that move elements without changing them.

use super::{Class, Operand, Types, single};
use crate::{Op, Result, TensorType, bail, ensure};

pub fn identity(_: &Op, operands: &[Operand]) -> Types {
    Ok(vec![operands[0].ty.clone()])
}

pub fn concat(op: &Op, operands: &[Operand]) -> Types {
    let Op::Concat { axis } = *op else { unreachable!() };
    let Some((first, rest)) = operands.split_first() else { bail!("there is nothing to join") };
    first.axis(axis)?;
    let mut result = first.ty.clone();
    for (position, operand) in rest.iter().enumerate() {
        let name = format!("input {}", position + 1);
        let extent = operand.rank(&name, result.rank())?[axis];
        let mut expected = first.ty.shape.clone();
        expected[axis] = extent;
        operand.exactly(&name, result.dtype, &expected)?;
        result.shape[axis] = result.shape[axis].saturating_add(extent);
    }
    Ok(vec![result])
}

pub fn pad(_: &Op, operands: &[Operand]) -> Types {
    let mut result = operands[0].ty.clone();
    let padding = operands[1].sizes("padding", 2 * result.rank())?;
    operands[2].exactly("pad_const", result.dtype, &[1])?;
    for (extent, sides) in result.shape.iter_mut().zip(padding.chunks(2)) {
        *extent = extent.saturating_add(sides[0] + sides[1]);
    }
    Ok(vec![result])
}

pub fn reshape(_: &Op, operands: &[Operand]) -> Types {
    let input = operands[0].ty;
    let result = TensorType::new(input.dtype, operands[1].sizes("shape", operands[1].ty.elements())?);
    result.check()?;
    let (before, after) = (input.elements(), result.elements());
    ensure!(before == after, "the input has {before} elements, but {result} has {after}");
    Ok(vec![result])
}

pub fn reverse(op: &Op, operands: &[Operand]) -> Types {
    let Op::Reverse { axis } = *op else { unreachable!() };
    operands[0].axis(axis)?;
    identity(op, operands)
}

pub fn slice(_: &Op, operands: &[Operand]) -> Types {
    let input = operands[0].ty;
    let starts = operands[1].sizes("start", input.rank())?;
    let sizes = operands[2].sizes("size", input.rank())?;
    for (axis, &extent) in input.shape.iter().enumerate() {
        let (start, size) = (starts[axis], sizes[axis]);
        ensure!(
            start + size <= extent,
            "start {start} + size {size} is past the extent {extent} of axis {axis}"
        );
    }
    single(input.dtype, sizes)
}

pub fn tile(_: &Op, operands: &[Operand]) -> Types {
    let mut result = operands[0].ty.clone();
    let multiples = operands[1].sizes("multiples", result.rank())?;
    for (extent, multiple) in result.shape.iter_mut().zip(multiples) {
        *extent = extent.saturating_mul(multiple);
    }
    Ok(vec![result])
}

pub fn transpose(op: &Op, operands: &[Operand]) -> Types {
    let Op::Transpose { perms } = op else { unreachable!() };
    let input = operands[0].ty;
    let rank = input.rank();
    let is_permutation = perms.len() == rank && (0..rank).all(|axis| perms.contains(&axis));
    ensure!(is_permutation, "perms {perms:?} must name each of the {rank} axes once");
    single(input.dtype, perms.iter().map(|&axis| input.shape[axis]).collect::<Vec<_>>())
}

/// The shape `[N, W, C]` of the rows that `indices` pick from `values`.
fn picked_rows(name: &str, values: Operand, indices: Operand) -> Result<[usize; 3]> {
    let [batch, rows, channels] = values.extents(name)?;
    let [index_batch, picked] = indices.extents("indices")?;
    indices.class("indices", Class::Integer)?;
    ensure!(batch == index_batch, "{name} has a batch of {batch}, but indices has {index_batch}");
    ensure!(rows > 0 || picked == 0, "{name} has no rows to index");
    Ok([batch, picked, channels])
}

pub fn gather(_: &Op, operands: &[Operand]) -> Types {
    single(operands[0].ty.dtype, picked_rows("values", operands[0], operands[1])?)
}

pub fn scatter(op: &Op, operands: &[Operand]) -> Types {
    let rows = picked_rows("values_in", operands[0], operands[1])?;
    operands[2].exactly("input", operands[0].ty.dtype, &rows)?;
    identity(op, operands)
}

pub fn scatter_reduce(op: &Op, operands: &[Operand]) -> Types {
    operands[0].class("values_in", Class::Number)?;
    scatter(op, operands)
}
