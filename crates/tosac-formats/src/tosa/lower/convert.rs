//! Casts between any two types.

use tosac_ir::DType::{self, Bool, F32, I4, I8, I32, I64, U8, U16};
use tosac_ir::Op;

use super::value::{Value, is_wide};
use super::{float, wide};
use crate::tosa::strict;

pub fn cast(input: Value, to: DType) -> Value {
    let from = input.dtype();
    let direct = |value| input.lowering.native(Op::Cast { to }, &[value]);
    match (from, to) {
        _ if from == to => input,
        // TOSA does not say which integer a NaN becomes.
        _ if from.is_float() && strict::casts(from, to) && !to.is_float() => {
            direct(input.equal(input).select(input, 0))
        }
        _ if strict::casts(from, to) => direct(input),
        (_, Bool) => !input.equal(0),
        (Bool, _) => input.cast(I8).cast(to),
        _ if from.is_float() && to.is_float() => input.cast(F32).cast(to),
        _ if from.is_float() && is_wide(to) => wide::from_float(input.cast(F32), to),
        _ if from.is_float() => input.cast(I32).clamp(to.int_range().0, to.int_range().1).cast(to),
        _ if is_wide(from) && to.is_float() => wide::to_float(input.cast(I64)).cast(to),
        _ if is_wide(from) && is_wide(to) => wide::wrapped(wide::digits(input), to),
        (U8, I8) => input.parts()[0] ^ -128,
        (I8, U8) => Value::join(U8, &[input ^ -128]),

        (U8, I32) => input.parts()[0].cast(I32) + 128,
        (I4 | U16, I32) => input.parts()[0].cast(I32),
        (_, I32) => {
            let [low, high, ..] = wide::digits(input);
            low | high << 16
        }
        (I32, I4) => Value::join(I4, &[(input << 28 >> 28).cast(I8)]),
        (I32, U8) => input.cast(I8).cast(U8),
        (I32, U16) => Value::join(U16, &[input & 0xffff]),
        (I32, _) => {
            let sign = (input >> 31) & 0xffff;
            wide::wrapped([input & 0xffff, (input >> 16) & 0xffff, sign, sign], to)
        }
        _ => input.cast(I32).cast(to),
    }
}

pub fn bitcast(input: Value, to: DType) -> Value {
    let from = input.dtype();
    if from == to || !(from.is_float() || to.is_float()) {
        return input.cast(to);
    }
    let bits = if from.is_float() { float::to_bits(input) } else { input.cast(from.to_signed()).cast(I32) };
    if to.is_float() { float::from_bits(bits, to) } else { bits.cast(to) }
}
