//! Element-wise operators on the types, and with the edge cases, that TOSA leaves out.

use tosac_ir::DType::{self, Bool, I32, I64, U8};
use tosac_ir::{Op, TensorType};

use super::value::{Term, Value, is_wide};
use super::{float, wide};

/// The type in which arithmetic on `dtype` is done.
pub fn carrier(dtype: DType) -> DType {
    if is_wide(dtype) { I64 } else { I32 }
}

/// The bits of `input` in its carrier, with zeros above them.
fn zero_extended(input: Value) -> Value {
    let (dtype, carrier) = (input.dtype(), carrier(input.dtype()));
    if dtype == carrier { input } else { input.cast(carrier) & ((1_i64 << dtype.bits()) - 1) }
}

pub fn lower<'a>(op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (x, lowering) = (operands[0], operands[0].lowering);
    let (dtype, carrier) = (x.dtype(), carrier(x.dtype()));
    match op {
        Op::ArithmeticRightShift { .. } | Op::LogicalLeftShift | Op::LogicalRightShift => {
            shift(op, x, operands[1])
        }
        Op::IntDiv if dtype == I32 => divide(x, operands[1]),
        Op::Pow => float::lower(op, operands),
        _ if lowering.admits(&op, operands) => lowering.native(op, operands),
        _ if dtype.is_float() => float::lower(op, operands),
        Op::Equal if dtype == Bool => !(x ^ operands[1]),
        Op::Clamp { min, max, .. } if dtype == U8 => {
            Value::join(U8, &[x.parts()[0].unary(Op::int_clamp(min.as_int() - 128, max.as_int() - 128))])
        }
        Op::Clamp { min, max, .. } => x.cast(carrier).clamp(min.as_int(), max.as_int()).cast(dtype),
        Op::Negate => {
            let [input_zp, output_zp] = [operands[1], operands[2]].map(|zp| zp.cast(carrier).reshape(&[]));
            let (result, (min, max)) = (input_zp + output_zp - x.cast(carrier), dtype.int_range());
            if dtype.bits() <= 16 { result.clamp(min, max) } else { result }.cast(dtype)
        }
        Op::Clz if dtype != carrier => {
            (zero_extended(x).unary(Op::Clz) - i64::from(carrier.bits() - dtype.bits())).cast(dtype)
        }
        _ if dtype == I64 => wide::lower(&op, operands),
        Op::Mul => (x.cast(carrier) * operands[1].cast(carrier)).cast(ty.dtype),
        _ => lowering
            .emit(op, &operands.iter().map(|operand| operand.cast(carrier)).collect::<Vec<_>>())
            .cast(ty.dtype),
    }
}

/// TOSA leaves a shift by the width or more unpredictable.
fn shift<'a>(op: Op, x: Value<'a>, amount: Value<'a>) -> Value<'a> {
    let (lowering, dtype) = (x.lowering, x.dtype());
    if amount.is_within(0, i64::from(dtype.bits()) - 1) && lowering.admits(&op, &[x, amount]) {
        return lowering.native(op, &[x, amount]);
    }
    let last = i64::from(carrier(dtype).bits()) - 1;
    let widened = if op == Op::LogicalRightShift { zero_extended(x) } else { x.cast(carrier(dtype)) };
    let apply = |amount: Value<'a>| match widened.dtype() {
        I64 => wide::shift(&op, widened, amount),
        _ => widened.binary(op.clone(), amount),
    };
    if amount.is_within(0, last) {
        return apply(amount.cast(I32)).cast(dtype);
    }
    let amount = amount.cast(carrier(dtype));
    let is_far = amount.less(0) | amount.greater(last);
    let result = apply(is_far.then_number(last, amount.cast(I32) & last));
    let keeps_sign = op == Op::ArithmeticRightShift { round: false };
    if keeps_sign { result } else { is_far.then_number(0, result) }.cast(dtype)
}

/// TOSA leaves division by 0, and of the least number by -1, unpredictable.
fn divide<'a>(dividend: Value<'a>, divisor: Value<'a>) -> Value<'a> {
    let quotient = |divisor| dividend.lowering.native(Op::IntDiv, &[dividend, divisor]);
    if divisor.is_within(1, i64::MAX) || divisor.is_within(i64::MIN, -2) {
        return quotient(divisor);
    }
    // Multiplying by either of those gives what dividing does in the IR.
    let is_special = divisor.equal(0) | divisor.equal(-1);
    is_special.select(dividend * divisor, quotient(is_special.then_number(1, divisor)))
}

/// The operator that a reduction applies to pairs.
pub fn combine<'a>(reduction: &Op, a: Value<'a>, b: impl Term<'a>) -> Value<'a> {
    match reduction {
        Op::ReduceMax { .. } => a.max(b),
        Op::ReduceMin { .. } => a.min(b),
        Op::ReduceProduct { .. } => a * b,
        _ => a + b,
    }
}
