//! RESCALE, which TOSA restricts in its types, its zero points and the size of what it scales.

use tosac_ir::DType::{self, I8, I16, I32, I48, I64, U8};
use tosac_ir::{Op, Rounding};

use super::value::{Term, Value, is_wide};
use crate::tosa::Change;

/// A rescale with constant parameters, on signed types.
struct Scaling {
    /// A multiplier and a shift for each channel.
    channels: Vec<(i64, i64)>,
    rounding: Rounding,
    scale32: bool,
}

impl Scaling {
    fn unit(scale32: bool) -> Self {
        let bits = if scale32 { 30 } else { 14 };
        Self { channels: vec![(1 << bits, bits)], rounding: Rounding::Single, scale32 }
    }

    fn op(&self, to: DType, [input_unsigned, output_unsigned]: [bool; 2]) -> Op {
        let Self { scale32, rounding, .. } = *self;
        Op::Rescale {
            to,
            scale32,
            rounding,
            per_channel: self.channels.len() > 1,
            input_unsigned,
            output_unsigned,
        }
    }

    fn operands<'a>(&self, input: Value<'a>, input_zp: Value<'a>, output_zp: Value<'a>) -> [Value<'a>; 5] {
        let (lowering, count) = (input.lowering, [self.channels.len()]);
        let multipliers =
            lowering.ints(if self.scale32 { I32 } else { I16 }, &count, self.channels.iter().map(|c| c.0));
        [
            input,
            multipliers,
            lowering.ints(I8, &count, self.channels.iter().map(|c| c.1)),
            input_zp,
            output_zp,
        ]
    }

    /// Whether TOSA takes the shift, and values of up to `reach` with it.
    fn allows(shift: i64, reach: i64) -> bool {
        shift >= 2 && reach < 1 << (shift - 1)
    }

    /// Doubles each multiplier, and adds to its shift, for as long as the results stay the same.
    fn normalise(&mut self) {
        for (multiplier, shift) in &mut self.channels {
            let last = if self.rounding == Rounding::Double && *multiplier > 0 { 31 } else { 62 };
            while *multiplier < 1 << 30 && *shift < last {
                (*multiplier, *shift) = (2 * *multiplier, *shift + 1);
            }
        }
    }

    /// Scales to any type of up to 32 bits, by way of `i32` where TOSA cannot write it with that zero point.
    fn apply<'a>(&self, input: Value<'a>, input_zp: Value<'a>, output_zp: Value<'a>) -> Value<'a> {
        let (lowering, to) = (input.lowering, output_zp.dtype());
        if to == I8 || (matches!(to, I16 | I32) && output_zp.is_within(0, 0)) {
            return lowering.native(self.op(to, [false; 2]), &self.operands(input, input_zp, output_zp));
        }
        let scaled = self.apply(input, input_zp, lowering.zero(I32)) + output_zp.cast(I32).reshape(&[]);
        scaled.clamp(to.int_range().0, to.int_range().1).cast(to)
    }
}

/// Between the bits of a `u8` and its part, as Arm's converter does at a model's ends.
pub fn change_sign(value: Value, from_unsigned: bool) -> Value {
    let (lowering, scaling) = (value.lowering, Scaling::unit(true));
    let (middle, zero) = (lowering.ints(I8, &[1], [128]), lowering.zero(I8));
    let [input_zp, output_zp] = if from_unsigned { [middle, zero] } else { [zero, middle] };
    lowering.native(
        scaling.op(I8, [from_unsigned, !from_unsigned]),
        &scaling.operands(value, input_zp, output_zp),
    )
}

/// TOSA's own `i48` as `i32`, since only RESCALE can read it.
pub fn narrow_i48(value: Value) -> Value {
    value.lowering.note(Change::NarrowIntegers, "an i48 value is assumed to fit i32");
    Scaling::unit(false).apply(value, value.lowering.zero(I48), value.lowering.zero(I32))
}

pub fn rescale<'a>(op: Op, operands: &[Value<'a>]) -> Value<'a> {
    let Op::Rescale { to, scale32, rounding, per_channel, input_unsigned, output_unsigned } = op else {
        unreachable!()
    };
    let &[input, multiplier, shift, input_zp, output_zp] = operands else { unreachable!() };
    let again = |[input, input_zp, output_zp]: [Value<'a>; 3]| {
        let (to, input_unsigned, output_unsigned) = (output_zp.dtype(), false, false);
        let op = Op::Rescale { to, scale32, rounding, per_channel, input_unsigned, output_unsigned };
        input.lowering.emit(op, &[input, multiplier, shift, input_zp, output_zp])
    };
    if input_unsigned || output_unsigned {
        let view = |value: Value<'a>, unsigned| {
            if unsigned { value.cast(value.dtype().to_unsigned()) } else { value }
        };
        return again([
            view(input, input_unsigned),
            view(input_zp, input_unsigned),
            view(output_zp, output_unsigned),
        ])
        .cast(to);
    }
    if input.dtype() == U8 {
        return again([input.parts()[0], input_zp.parts()[0], output_zp]);
    }
    if to == U8 {
        return Value::join(U8, &[again([input, input_zp, output_zp.parts()[0]])]);
    }
    let channels =
        multiplier.data().zip(shift.data()).map(|(m, s)| m.ints().into_iter().zip(s.ints()).collect());
    let scaling = channels.filter(|_| multiplier.is_within(0, i64::MAX)).map(|channels| Scaling {
        channels,
        rounding,
        scale32,
    });
    scaling
        .and_then(|scaling| by_rescale(scaling, input, input_zp, output_zp))
        .unwrap_or_else(|| by_arithmetic(rounding, operands))
}

/// Declines where TOSA's RESCALE would be unpredictable for some input.
fn by_rescale<'a>(
    mut scaling: Scaling,
    input: Value<'a>,
    input_zp: Value<'a>,
    output_zp: Value<'a>,
) -> Option<Value<'a>> {
    let (lowering, from, to) = (input.lowering, input.dtype(), output_zp.dtype());
    let is_centred = input_zp.is_within(0, 0);
    if is_wide(to) || (to == I32 && !output_zp.is_within(0, 0)) {
        return None;
    }
    if from == I48 && !input.is_in_parts() && !scaling.scale32 && is_centred {
        return scaling
            .channels
            .iter()
            .all(|&(_, shift)| shift >= 2)
            .then(|| scaling.apply(input, input_zp, output_zp));
    }
    if is_wide(from) || (from == I32 && !is_centred) {
        return None;
    }

    scaling.scale32 = true;
    let centred = || (input.cast(I32) - input_zp.cast(I32).reshape(&[]), lowering.zero(I32));
    let (mut input, mut input_zp) =
        if from == I8 || (matches!(from, I16 | I32) && is_centred) { (input, input_zp) } else { centred() };
    let reach = (input.range().1 - input_zp.range().0).max(input_zp.range().1 - input.range().0 - 1);
    let is_allowed =
        |scaling: &Scaling| scaling.channels.iter().all(|&(_, shift)| Scaling::allows(shift, reach));
    if !is_allowed(&scaling) {
        scaling.normalise();
    }
    if !is_allowed(&scaling) {
        // With a large multiplier, a narrow result has saturated long before the input leaves TOSA's range.
        let saturates = |&(multiplier, shift): &(i64, i64)| {
            Scaling::allows(shift, reach) || (shift >= 2 && multiplier >= 1 << 20)
        };
        if to == I32 || !scaling.channels.iter().all(saturates) {
            return None;
        }
        let shape = if scaling.channels.len() > 1 { vec![scaling.channels.len()] } else { Vec::new() };
        let limits = lowering.ints(
            I32,
            &shape,
            scaling.channels.iter().map(|&(_, shift)| (1 << (shift.min(32) - 1)) - 1),
        );
        (input, input_zp) = if from == I32 { (input, input_zp) } else { centred() };
        input = input.min(limits).max(!limits);
    }
    Some(scaling.apply(input, input_zp, output_zp))
}

/// The definition itself, in 64 bits.
fn by_arithmetic<'a>(rounding: Rounding, operands: &[Value<'a>]) -> Value<'a> {
    let parameter = |position: usize| {
        let value = operands[position].cast(I64);
        if value.ty().elements() == 1 { value.reshape(&[]) } else { value }
    };
    let (value, shift, to) = (operands[0].cast(I64) - parameter(3), parameter(2), operands[4].dtype());
    let mut half = (1.beside(shift) << shift) >> 1;
    if rounding == Rounding::Double {
        half = shift.greater(31).select(value.less(0).select(half - (1 << 30), half + (1 << 30)), half);
    }
    (((value * parameter(1) + half) >> shift) + parameter(4))
        .clamp(to.int_range().0, to.int_range().1)
        .cast(to)
}
