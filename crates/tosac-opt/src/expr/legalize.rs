//! Replaces the terms that no target has with ones that the loop IR knows.

use tosac_target::Target;

use super::{Body, Id, Kind, Op, Range, Term};
use crate::index::Index;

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
            let fitted = target.rescales_in_floats.then(|| body.rescale_in_floats(&rescale, inputs));
            Some(fitted.flatten().unwrap_or_else(|| body.lower_rescale(&rescale)))
        }
        Term::Apply(Op::FromBf16, _) => {
            let bits = body.with(Op::Shl, operands[0], 16);
            Some(body.apply(Op::Bitcast(Kind::F32), &[bits]))
        }
        Term::Apply(Op::ToBf16, _) => Some(body.round_to_bf16(operands[0])),
        _ => None,
    }
}

impl Body {
    fn round_to_bf16(&mut self, value: Id) -> Id {
        let bits = self.apply(Op::Bitcast(Kind::I32), &[value]);
        let upper = self.with(Op::ShrUnsigned, bits, 16);
        let odd = self.with(Op::And, upper, 1);
        let nearly_half = self.with(Op::Add, bits, 0x7fff);
        let rounded = self.apply(Op::Add, &[nearly_half, odd]);
        // Rounding could carry a NaN's payload into its exponent or sign.
        let is_number = self.apply(Op::Equal, &[value, value]);
        let nan = self.int(Kind::I32, 0x7fc0_0000);
        let chosen = self.apply(Op::Select, &[is_number, rounded, nan]);
        self.with(Op::ShrUnsigned, chosen, 16)
    }
}
