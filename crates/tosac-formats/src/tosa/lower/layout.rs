//! Data movement, look-ups and reductions.

use tosac_ir::DType::{Bool, I4, I8, I16, I32, U8};
use tosac_ir::{NanMode, Op, TensorType};

use super::elementwise::{carrier, combine};
use super::value::{Term, Value, is_native, part_types};
use crate::tosa::Change;
use crate::tosa::strict::LIST_8K;

/// Applies an operator to each part of those operands for which `is_data` holds.
fn by_parts<'a>(
    op: &Op,
    operands: &[Value<'a>],
    ty: &TensorType,
    is_data: impl Fn(usize) -> bool,
) -> Value<'a> {
    let split = |(position, operand): (usize, &Value<'a>)| {
        if is_data(position) { operand.parts() } else { vec![*operand] }
    };
    let split: Vec<Vec<Value>> = operands.iter().enumerate().map(split).collect();
    let part = |index: usize| {
        operands[0]
            .lowering
            .emit(op.clone(), &split.iter().map(|parts| parts[index % parts.len()]).collect::<Vec<_>>())
    };
    Value::join(ty.dtype, &(0..part_types(ty.dtype).len()).map(part).collect::<Vec<_>>())
}

pub fn movement<'a>(op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let lowering = operands[0].lowering;
    let is_empty = |operand: &Value| operand.ty().elements() == 0;
    match op {
        Op::Concat { .. } if operands.iter().any(is_empty) => lowering
            .emit(op, &operands.iter().copied().filter(|operand| !is_empty(operand)).collect::<Vec<_>>()),
        Op::Concat { .. } if operands.len() > LIST_8K => {
            let groups: Vec<Value> =
                operands.chunks(LIST_8K).map(|group| lowering.emit(op.clone(), group)).collect();
            lowering.emit(op, &groups)
        }
        Op::Concat { .. } | Op::Pad | Op::Reshape | Op::Slice | Op::Tile if operands[0].ty() == ty => {
            operands[0]
        }
        Op::Transpose { .. } if ty.rank() < 2 => operands[0],
        Op::Select if operands[0].is_within(0, 0) => operands[2].broadcast(&ty.shape),
        Op::Select if operands[0].is_within(1, 1) => operands[1].broadcast(&ty.shape),
        _ if is_native(ty.dtype) => lowering.native(op, operands),
        _ => by_parts(&op, operands, &ty, |position| operands[position].dtype() == ty.dtype),
    }
}

/// TOSA leaves an index that is out of range unpredictable.
pub fn indexed<'a>(op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (lowering, indices, mut operands) = (operands[0].lowering, operands[1], operands.to_vec());
    if indices.ty().elements() == 0 {
        return operands[0];
    }
    operands[1] =
        indices.cast(carrier(indices.dtype())).clamp(0, operands[0].shape()[1] as i64 - 1).cast(I32);
    if ty.dtype == Bool {
        operands.iter_mut().step_by(2).for_each(|data| *data = data.cast(I8));
        return lowering.emit(op, &operands).cast(Bool);
    }
    if !is_native(ty.dtype) {
        return by_parts(&op, &operands, &ty, |position| position != 1);
    }
    if op == Op::Scatter && indices.shape()[1] > 1 {
        return scatter(operands[0], operands[1], operands[2]);
    }
    lowering.native(op, &operands)
}

/// TOSA forbids writing a row twice, so each row instead gathers the last write that names it.
fn scatter<'a>(values: Value<'a>, indices: Value<'a>, rows: Value<'a>) -> Value<'a> {
    let (lowering, shape) = (values.lowering, values.shape());
    let (batch, count, writes) = (shape[0], shape[1], indices.shape()[1]);
    let is_unique = |list: &[i64]| list.iter().collect::<std::collections::HashSet<_>>().len() == writes;
    let is_safe = indices.data().is_some_and(|data| data.ints().chunks(writes).all(is_unique));
    if is_safe || (batch * count).saturating_mul(writes) > 1 << 22 {
        if !is_safe {
            lowering.note(Change::RepeatedRows, "a scatter is unpredictable if it names a row twice");
        }
        return lowering.native(Op::Scatter, &[values, indices, rows]);
    }
    let names_row =
        indices.reshape(&[batch, 1, writes]).equal(lowering.ints(I32, &[count, 1], 0..count as i64));
    let writers = names_row.select(lowering.ints(I32, &[writes], 0..writes as i64), -1);
    let last = writers.unary(Op::ReduceMax { axis: 2, nan_mode: NanMode::Propagate });
    last.less(0).select(values, lowering.emit(Op::Gather, &[rows, last.reshape(&[batch, count])]))
}

/// Picks these positions along one axis.
pub fn take<'a>(input: Value<'a>, axis: usize, positions: &[i64]) -> Value<'a> {
    let (lowering, mut shape) = (input.lowering, input.shape());
    let outer: usize = shape[..axis].iter().product();
    let rows = input.reshape(&[outer, shape[axis], shape[axis + 1..].iter().product()]);
    let indices = lowering
        .ints(I32, &[positions.len()], positions.iter().copied())
        .broadcast(&[outer, positions.len()]);
    shape[axis] = positions.len();
    lowering.emit(Op::Gather, &[rows, indices]).reshape(&shape)
}

pub fn table<'a>(op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (first, second, lowering) = (operands[0], operands[1], operands[0].lowering);
    if op == Op::Lookup {
        let rows = [first.reshape(&[1, first.ty().elements(), 1]), second.reshape(&[1, ty.elements()])];
        return lowering.emit(Op::Gather, &rows).reshape(&ty.shape);
    }
    match (first.dtype(), second.dtype()) {
        (I8, I8) | (I16, _) => lowering.native(op, operands),
        // An unsigned value's part is the signed index of the same entry.
        (U8, _) => lowering.emit(op, &[first.parts()[0], second]),
        (_, I4 | U8) => by_parts(&op, operands, &ty, |position| position == 1),
        _ => lowering.emit(Op::Lookup, &[second, first.cast(I32) + 128]),
    }
}

pub fn reduce(op: Op, input: Value, axis: usize) -> Value {
    let (lowering, dtype) = (input.lowering, input.dtype());
    if lowering.admits(&op, &[input]) {
        return lowering.native(op, &[input]);
    }
    if dtype == U8 && matches!(op, Op::ReduceMax { .. } | Op::ReduceMin { .. }) {
        return Value::join(U8, &[input.parts()[0].unary(op)]);
    }
    if dtype != carrier(dtype) {
        return input.cast(carrier(dtype)).unary(op).cast(dtype);
    }
    // Halves are combined until one element is left.
    let mut rest = input;
    while let extent @ 2.. = rest.shape()[axis] {
        let half = extent / 2;
        let pairs = combine(&op, rest.slice(axis, 0, half), rest.slice(axis, half, half));
        let odd_one = (extent % 2 == 1).then(|| rest.slice(axis, extent - 1, 1));
        rest = odd_one.map_or(pairs, |odd_one| lowering.emit(Op::Concat { axis }, &[pairs, odd_one]));
    }
    rest
}

pub fn argmax(op: Op, input: Value, axis: usize, ty: TensorType) -> Value {
    let lowering = input.lowering;
    if lowering.admits(&op, &[input]) {
        return lowering.native(op, &[input]);
    }
    if matches!(input.dtype(), I4 | U8) {
        return input.parts()[0].unary(op);
    }
    let (extent, nan_mode) = (input.shape()[axis], NanMode::Propagate);
    let mut along = vec![1; input.ty().rank()];
    along[axis] = extent;
    let positions = lowering.ints(I32, &along, 0..extent as i64);
    let is_largest = input.equal(input.unary(Op::ReduceMax { axis, nan_mode }));
    is_largest
        .select(positions, i32::MAX.beside(positions))
        .unary(Op::ReduceMin { axis, nan_mode })
        .reshape(&ty.shape)
}
