//! Replaces the terms that no target has with ones that the loop IR knows.

use tosac_target::{Isa, Target};

use super::{Body, Id, Kind, Op, Range, Term};
use crate::index::Index;

/// How many terms back to look for the origin of a float's lower half.
const HALF_DEPTH: usize = 5;

/// A rule for [`Body::rebuild`] that shortens quantized sums. It comes before [`legalize`].
pub fn shorten_sums(old: &Body, body: &mut Body, id: Id, operands: &[Id]) -> Option<Id> {
    let Term::Rescale(rescale) = old.term(id).with_operands(operands) else { return None };
    body.rescale_sum(&rescale)
}

/// A rule for [`Body::rebuild`] that leaves no rescale and no `bf16` conversion.
///
/// `channels` bounds argument 0 for each value of counter 3, as a convolution does, or is empty.
pub fn legalize(target: &Target, channels: &[Range]) -> impl Fn(&Body, &mut Body, Id, &[Id]) -> Option<Id> {
    move |old, body, id, operands| match old.term(id).with_operands(operands) {
        Term::Rescale(rescale) => {
            let direct = *body.term(rescale.value) == Term::Argument(0)
                && rescale.factors.len() == channels.len()
                && rescale.channel == Index::counter(3, channels.len());
            let inputs = if direct { channels } else { &[] };
            let fitted = target.rescales.in_floats.then(|| body.rescale_in_floats(&rescale, inputs));
            Some(fitted.flatten().unwrap_or_else(|| body.lower_rescale(&rescale)))
        }
        Term::Apply(Op::FromBf16, _) => {
            let bits = body.with(Op::Shl, operands[0], 16);
            Some(body.apply(Op::Bitcast(Kind::F32), &[bits]))
        }
        Term::Apply(Op::ToBf16, _) => Some(body.round_to_bf16(operands[0], target)),
        _ => None,
    }
}

impl Body {
    fn round_to_bf16(&mut self, value: Id, target: &Target) -> Id {
        let bits = self.apply(Op::Bitcast(Kind::I32), &[value]);
        let upper = self.with(Op::ShrUnsigned, bits, 16);
        // A GPU may set the lower bits of a NaN in any operation, even a maximum.
        if target.gpu.is_none() && self.is_bf16(value) {
            return upper;
        }
        let odd = self.with(Op::And, upper, 1);
        let nearly_half = self.with(Op::Add, bits, 0x7fff);
        let mut rounded = self.apply(Op::Add, &[nearly_half, odd]);
        // Rounding could carry a NaN's payload into its exponent or sign. These processors pass an operand's
        // NaN on or make one without a payload, where others set every bit.
        let passes_nans = matches!(target.isa, Isa::Avx2 | Isa::Avx512 | Isa::Neon);
        if !(passes_nans && self.is_arithmetic_on_bf16(value, HALF_DEPTH)) {
            let is_number = self.apply(Op::Equal, &[value, value]);
            let nan = self.int(Kind::I32, 0x7fc0_0000);
            rounded = self.apply(Op::Select, &[is_number, rounded, nan]);
        }
        self.with(Op::ShrUnsigned, rounded, 16)
    }

    /// Whether a float is known to need no rounding.
    fn is_bf16(&self, id: Id) -> bool {
        match self.term(id) {
            Term::Apply(Op::Floor | Op::Ceil | Op::RoundEven, operands) => {
                self.has_empty_half(operands[0], HALF_DEPTH)
            }
            _ => self.has_empty_half(id, HALF_DEPTH),
        }
    }

    /// Whether the lower 16 bits of a 32-bit term are known to be zero.
    fn has_empty_half(&self, id: Id, depth: usize) -> bool {
        let empty = |id: &Id| depth > 0 && self.has_empty_half(*id, depth - 1);
        match self.term(id) {
            Term::Literal(bits) => bits & 0xffff == 0,
            Term::Apply(Op::Shl, operands) => self.range(operands[1]).within(Range(16, 31)),
            Term::Apply(Op::And, operands) => operands.iter().any(empty),
            Term::Apply(Op::Or | Op::Xor | Op::Min | Op::Max | Op::Bitcast(_), operands) => {
                operands.iter().all(empty)
            }
            Term::Apply(Op::Select, operands) => operands[1..].iter().all(empty),
            _ => false,
        }
    }

    /// Whether a float comes by arithmetic alone from `bf16` values and numbers.
    fn is_arithmetic_on_bf16(&self, id: Id, depth: usize) -> bool {
        let all = |ids: &[Id]| depth > 0 && ids.iter().all(|&id| self.is_arithmetic_on_bf16(id, depth - 1));
        match self.term(id) {
            Term::Apply(Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Fma | Op::Sqrt, operands) => {
                all(operands)
            }
            _ => self.as_float(id).is_some_and(|it| !it.is_nan()) || self.has_empty_half(id, HALF_DEPTH),
        }
    }
}
