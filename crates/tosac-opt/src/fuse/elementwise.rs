//! Each element-wise operator of the graph, as terms.

use tosac_ir::{DType, Error, Graph, NanMode, Node, Op as GraphOp, Result, Rounding};

use super::scalar::kind;
use crate::expr::{Body, Factor, Id, Kind, Op, Range, Rescale};
use crate::index::Index;

/// The value of `node` at `coordinates`, given those of its operands.
pub fn translate(body: &mut Body, graph: &Graph, node: &Node, coordinates: &[Index], x: &[Id]) -> Result<Id> {
    let (from, to) = (graph.ty(node.inputs[0]).dtype, graph.ty(node.outputs[0]).dtype);
    let mut fitted = |op| {
        let value = body.apply(op, x);
        body.fit(value, to)
    };
    Ok(match node.op {
        GraphOp::Identity | GraphOp::Reshape | GraphOp::Reverse { .. } => x[0],
        GraphOp::Slice | GraphOp::Tile | GraphOp::Transpose { .. } => x[0],
        GraphOp::Add => fitted(Op::Add),
        GraphOp::Sub => fitted(Op::Sub),
        GraphOp::Div => fitted(Op::Div),
        GraphOp::Fma => fitted(Op::Fma),
        GraphOp::Sqrt => fitted(Op::Sqrt),
        GraphOp::Floor => fitted(Op::Floor),
        GraphOp::Ceil => fitted(Op::Ceil),
        GraphOp::RoundEven => fitted(Op::RoundEven),
        GraphOp::BitwiseAnd | GraphOp::LogicalAnd => fitted(Op::And),
        GraphOp::BitwiseOr | GraphOp::LogicalOr => fitted(Op::Or),
        GraphOp::BitwiseXor | GraphOp::LogicalXor => fitted(Op::Xor),
        GraphOp::BitwiseNot => body.with(Op::Xor, x[0], to.wrap(-1)),
        GraphOp::LogicalNot => body.with(Op::Xor, x[0], -1),
        GraphOp::Select => body.apply(Op::Select, x),
        GraphOp::Equal => body.apply(Op::Equal, x),
        GraphOp::Greater => body.compare(Op::Less, x[1], x[0], from),
        GraphOp::GreaterEqual => body.compare(Op::LessEqual, x[1], x[0], from),
        GraphOp::Maximum { nan_mode } => body.extreme(Op::Max, x[0], x[1], to, nan_mode),
        GraphOp::Minimum { nan_mode } => body.extreme(Op::Min, x[0], x[1], to, nan_mode),
        GraphOp::Clamp { min, max, nan_mode } => {
            let bounds = [body.scalar(to, min), body.scalar(to, max)];
            clamp(body, x[0], bounds, to, nan_mode)
        }
        GraphOp::Mul => multiply(body, x, to),
        GraphOp::IntDiv => {
            let operands = [body.signed(x[0], to), body.signed(x[1], to)];
            let quotient = match operands.map(|operand| body.kind(operand)) {
                [Kind::I32, Kind::I32] => body.apply(Op::Div, &operands),
                _ => body.exact(Op::Div, operands[0], operands[1]),
            };
            body.fit(quotient, to)
        }
        GraphOp::Abs if to.is_float() => body.on_bits(Op::And, x[0], i32::MAX.into()),
        GraphOp::Abs if !to.is_signed() => x[0],
        GraphOp::Abs => {
            let zero = body.int(kind(to), 0);
            let negated = body.apply(Op::Sub, &[zero, x[0]]);
            let magnitude = body.apply(Op::Max, &[x[0], negated]);
            body.fit(magnitude, to)
        }
        GraphOp::Negate if to.is_float() => body.on_bits(Op::Xor, x[0], i32::MIN.into()),
        GraphOp::Negate => {
            let zero_points = body.apply(Op::Add, &x[1..]);
            let negated = body.apply(Op::Sub, &[zero_points, x[0]]);
            if to.bits() <= 16 { body.saturate(negated, to) } else { body.fit(negated, to) }
        }
        GraphOp::Clz => {
            let bits = unsigned(body, x[0], to);
            let zeros = body.apply(Op::Clz, &[bits]);
            body.with(Op::Sub, zeros, kind(to).bits() - i64::from(to.bits()))
        }
        GraphOp::LogicalLeftShift => logical_shift(body, Op::Shl, x, to),
        GraphOp::LogicalRightShift => logical_shift(body, Op::ShrUnsigned, x, to),
        GraphOp::ArithmeticRightShift { round } => arithmetic_shift(body, x, to, round),
        GraphOp::Cast { .. } => body.cast(x[0], from, to),
        GraphOp::Bitcast { .. } => {
            let stored = body.encode(x[0], from);
            let bits = body.apply(Op::Bitcast(Kind::stored(to)), &[stored]);
            let bits = body.fit(bits, if to.is_float() && to.size() == 2 { DType::U16 } else { to });
            body.decode(bits, to)
        }
        GraphOp::Rescale { .. } => rescale(body, graph, node, coordinates, x),
        ref other => return Err(Error::new(format!("{} cannot be compiled for {from}", other.name()))),
    })
}

fn clamp(body: &mut Body, mut value: Id, bounds: [Id; 2], dtype: DType, nan_mode: NanMode) -> Id {
    for (op, bound, open) in [(Op::Max, bounds[0], f32::NEG_INFINITY), (Op::Min, bounds[1], f32::INFINITY)] {
        let removes_nan = op == Op::Max && nan_mode == NanMode::Ignore;
        if body.as_float(bound) != Some(open) || removes_nan {
            value = body.extreme(op, value, bound, dtype, nan_mode);
        }
    }
    value
}

fn multiply(body: &mut Body, x: &[Id], to: DType) -> Id {
    let (a, b) = if body.range(x[1]).0 >= 0 { (x[0], x[1]) } else { (x[1], x[0]) };
    let product = match body.as_int(x[2]) {
        _ if to != DType::I32 => body.apply(Op::Mul, &x[..2]),
        Some(0) => body.apply(Op::Mul, &x[..2]),
        Some(31) if body.range(b).0 >= 0 => body.apply(Op::MulQ31, &[a, b]),
        _ => {
            let [a, b, shift] = [x[0], x[1], x[2]].map(|value| body.convert(value, Kind::I64));
            let shift = body.clamp(shift, Range(0, 63));
            let (product, half) = (body.apply(Op::Mul, &[a, b]), half_of_step(body, shift));
            let sum = body.apply(Op::Add, &[product, half]);
            body.apply(Op::Shr, &[sum, shift])
        }
    };
    body.fit(product, to)
}

/// `2^(shift - 1)`, or 0 for no shift.
fn half_of_step(body: &mut Body, shift: Id) -> Id {
    let one = body.int(Kind::I64, 1);
    let step = body.apply(Op::Shl, &[one, shift]);
    body.with(Op::ShrUnsigned, step, 1)
}

/// The bits of an integer with nothing above the type's width.
fn unsigned(body: &mut Body, value: Id, dtype: DType) -> Id {
    match i64::from(dtype.bits()) {
        bits if bits == kind(dtype).bits() => value,
        bits => body.with(Op::And, value, (1 << bits) - 1),
    }
}

/// A mask of the amounts that are under the type's width, and an amount that the machine can shift by.
fn shift_amount(body: &mut Body, amount: Id, dtype: DType) -> (Id, Id) {
    let zero = body.int(kind(dtype), 0);
    let not_negative = body.apply(Op::LessEqual, &[zero, amount]);
    let small = body.with(Op::Less, amount, dtype.bits().into());
    (body.apply(Op::And, &[not_negative, small]), body.with(Op::And, amount, kind(dtype).bits() - 1))
}

fn logical_shift(body: &mut Body, op: Op, x: &[Id], dtype: DType) -> Id {
    let (proper, amount) = shift_amount(body, x[1], dtype);
    let bits = if op == Op::Shl { x[0] } else { unsigned(body, x[0], dtype) };
    let (shifted, zero) = (body.apply(op, &[bits, amount]), body.int(kind(dtype), 0));
    let result = body.apply(Op::Select, &[proper, shifted, zero]);
    body.fit(result, dtype)
}

fn arithmetic_shift(body: &mut Body, x: &[Id], dtype: DType, round: bool) -> Id {
    let shift_by = |body: &mut Body, amount: Id| {
        if !dtype.is_signed() {
            return logical_shift(body, Op::ShrUnsigned, &[x[0], amount], dtype);
        }
        let (proper, amount) = shift_amount(body, amount, dtype);
        let most = body.int(kind(dtype), kind(dtype).bits() - 1);
        let amount = body.apply(Op::Select, &[proper, amount, most]);
        body.apply(Op::Shr, &[x[0], amount])
    };
    let shifted = shift_by(body, x[1]);
    if !round {
        return shifted;
    }
    let one_less = body.with(Op::Sub, x[1], 1);
    let last = shift_by(body, one_less);
    let (last, none, zero) =
        (body.with(Op::And, last, 1), body.with(Op::Equal, x[1], 0), body.int(kind(dtype), 0));
    let carry = body.apply(Op::Select, &[none, zero, last]);
    let sum = body.apply(Op::Add, &[shifted, carry]);
    body.fit(sum, dtype)
}

/// `value` scaled by `factors[channel]`, in the narrowest kind that holds the result.
pub fn scale(body: &mut Body, value: Id, factors: &[Factor], channel: &Index) -> Id {
    let ordinary = |it: &Factor| it.multiplier >= 0 && (1..=62).contains(&it.shift);
    if body.kind(value) == Kind::I32 && factors.iter().all(ordinary) {
        let bounds = Rescale::image(factors, body.range(value));
        if bounds.within(Kind::I32.range()) {
            return body.rescale(Rescale {
                value,
                factors: factors.into(),
                channel: channel.clone(),
                bounds,
            });
        }
    }
    let wide = body.scale_wide(value, factors, channel);
    body.narrowest(wide)
}

fn rescale(body: &mut Body, graph: &Graph, node: &Node, coordinates: &[Index], x: &[Id]) -> Id {
    let GraphOp::Rescale { to, rounding, input_unsigned, output_unsigned, .. } = node.op else { return x[0] };
    let viewed = |dtype: DType, unsigned| if unsigned { dtype.to_unsigned() } else { dtype };
    let (from, result) =
        (viewed(graph.ty(node.inputs[0]).dtype, input_unsigned), viewed(to, output_unsigned));
    let [input, input_zp, output_zp] = [(x[0], from), (x[3], from), (x[4], result)].map(|(value, dtype)| {
        let value = body.fit(value, dtype);
        body.signed(value, dtype)
    });
    let value = body.exact(Op::Sub, input, input_zp);
    let double = rounding == Rounding::Double;
    let scaled = match (graph.constant(node.inputs[1]), graph.constant(node.inputs[2])) {
        (Some(multipliers), Some(shifts)) => {
            let pairs = multipliers.ints().into_iter().zip(shifts.ints());
            let factors: Vec<_> =
                pairs.map(|(multiplier, shift)| Factor { multiplier, shift, double }).collect();
            let channel = coordinates.last().filter(|_| factors.len() > 1).cloned().unwrap_or_default();
            scale(body, value, &factors, &channel)
        }
        _ => scale_at_run_time(body, [value, x[1], x[2]], double),
    };
    let shifted = body.exact(Op::Add, scaled, output_zp);
    let saturated = body.saturate(shifted, result);
    body.fit(saturated, to)
}

fn scale_at_run_time(body: &mut Body, operands: [Id; 3], double: bool) -> Id {
    let [value, multiplier, shift] = operands.map(|operand| body.convert(operand, Kind::I64));
    let shift = body.clamp(shift, Range(0, 62));
    let mut rounding = half_of_step(body, shift);
    if double {
        let [down, up, none] = [-(1 << 30), 1 << 30, 0].map(|nudge| body.int(Kind::I64, nudge));
        let (negative, once) = (body.with(Op::Less, value, 0), body.with(Op::Less, shift, 32));
        let nudge = body.apply(Op::Select, &[negative, down, up]);
        let nudge = body.apply(Op::Select, &[once, none, nudge]);
        rounding = body.apply(Op::Add, &[rounding, nudge]);
    }
    let product = body.apply(Op::Mul, &[value, multiplier]);
    let sum = body.apply(Op::Add, &[product, rounding]);
    body.apply(Op::Shr, &[sum, shift])
}
