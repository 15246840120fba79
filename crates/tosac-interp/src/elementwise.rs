//! Operators that compute each element from the elements at the same index.

use tosac_ir::{DType, Op, Tensor, TensorType};

use crate::layout::{broadcast, lookup};
use crate::number::{maximum, minimum, saturate, scale};

/// An operator on integers or booleans.
pub fn integers(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let dtype = inputs[0].dtype();
    let width = u64::from(dtype.bits());
    let unsigned = |value: i64| value as u64 & (u64::MAX >> (64 - width));
    let operand = |position: usize| broadcast(inputs[position], &ty.shape).ints().into_iter();
    let unary = |function: &dyn Fn(i64) -> i64| Tensor::from_ints(ty.clone(), operand(0).map(function));
    let binary = |function: &dyn Fn(i64, i64) -> i64| {
        Tensor::from_ints(ty.clone(), operand(0).zip(operand(1)).map(|(a, b)| function(a, b)))
    };
    let logical_shift = |function: fn(u64, u64) -> u64| {
        binary(&|a, b| if unsigned(b) < width { function(unsigned(a), unsigned(b)) as i64 } else { 0 })
    };
    match *op {
        Op::Clamp { min, max, .. } => {
            let (min, max) = (min.as_int(), max.as_int());
            unary(&|a| a.clamp(min, max))
        }
        Op::Add => binary(&i64::wrapping_add),
        Op::Sub => binary(&i64::wrapping_sub),
        Op::Mul => match inputs[2].get(0).as_int() {
            0 => binary(&i64::wrapping_mul),
            shift => binary(&|a, b| ((i128::from(a * b) + (1 << (shift - 1))) >> shift) as i64),
        },
        Op::IntDiv => binary(&|a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        Op::ArithmeticRightShift { round } => binary(&|a, b| {
            let amount = unsigned(b);
            let last_bit = if round && amount > 0 { (a >> (amount - 1).min(63)) & 1 } else { 0 };
            (a >> amount.min(63)) + last_bit
        }),
        Op::LogicalLeftShift => logical_shift(|value, amount| value << amount),
        Op::LogicalRightShift => logical_shift(|value, amount| value >> amount),
        Op::BitwiseAnd | Op::LogicalAnd => binary(&|a, b| a & b),
        Op::BitwiseOr | Op::LogicalOr => binary(&|a, b| a | b),
        Op::BitwiseXor | Op::LogicalXor => binary(&|a, b| a ^ b),
        Op::Maximum { .. } => binary(&i64::max),
        Op::Minimum { .. } => binary(&i64::min),
        Op::Equal => binary(&|a, b| i64::from(a == b)),
        Op::Greater => binary(&|a, b| i64::from(a > b)),
        Op::GreaterEqual => binary(&|a, b| i64::from(a >= b)),
        Op::Abs => unary(&i64::wrapping_abs),
        Op::BitwiseNot => unary(&|a| !a),
        Op::LogicalNot => unary(&|a| a ^ 1),
        Op::Clz => unary(&|a| i64::from(unsigned(a).leading_zeros()) - (64 - width) as i64),
        Op::Negate => {
            let offset = inputs[1].get(0).as_int().wrapping_add(inputs[2].get(0).as_int());
            unary(&|a| if width <= 16 { saturate(offset - a, dtype) } else { offset.wrapping_sub(a) })
        }
        _ => unreachable!("{} on {dtype}", op.name()),
    }
}

/// An operator on floats.
pub fn floats(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let operand = |position: usize| broadcast(inputs[position], &ty.shape).floats().into_iter();
    let unary = |function: &dyn Fn(f64) -> f64| Tensor::from_floats(ty.clone(), operand(0).map(function));
    let binary = |function: &dyn Fn(f64, f64) -> f64| {
        Tensor::from_floats(ty.clone(), operand(0).zip(operand(1)).map(|(a, b)| function(a, b)))
    };
    match *op {
        Op::Clamp { min, max, nan_mode } => {
            unary(&|a| minimum(maximum(a, min.as_float(), nan_mode), max.as_float(), nan_mode))
        }
        Op::Add => binary(&|a, b| a + b),
        Op::Sub => binary(&|a, b| a - b),
        Op::Mul => binary(&|a, b| a * b),
        Op::Div => binary(&|a, b| a / b),
        Op::Pow => binary(&libm::pow),
        Op::Maximum { nan_mode } => binary(&|a, b| maximum(a, b, nan_mode)),
        Op::Minimum { nan_mode } => binary(&|a, b| minimum(a, b, nan_mode)),
        Op::Equal => binary(&|a, b| f64::from(a == b)),
        Op::Greater => binary(&|a, b| f64::from(a > b)),
        Op::GreaterEqual => binary(&|a, b| f64::from(a >= b)),
        Op::Fma => {
            let sums = operand(0).zip(operand(1)).zip(operand(2)).map(|((a, b), c)| sticky_sum(a * b, c));
            Tensor::from_floats(ty.clone(), sums)
        }
        Op::Abs => unary(&f64::abs),
        Op::Negate => unary(&|a| -a),
        Op::Ceil => unary(&f64::ceil),
        Op::Floor => unary(&f64::floor),
        Op::RoundEven => unary(&f64::round_ties_even),
        Op::Reciprocal => unary(&f64::recip),
        Op::Sqrt => unary(&f64::sqrt),
        Op::Rsqrt => unary(&|a| a.sqrt().recip()),
        // The platform's own functions would make folded constants differ from machine to machine.
        Op::Cos => unary(&libm::cos),
        Op::Sin => unary(&libm::sin),
        Op::Exp => unary(&libm::exp),
        Op::Log => unary(&libm::log),
        Op::Erf => unary(&libm::erf),
        Op::Tanh => unary(&libm::tanh),
        Op::Sigmoid => unary(&|a| (1.0 + libm::exp(-a)).recip()),
        _ => unreachable!("{} on floats", op.name()),
    }
}

/// `a + b` with its last bit set if it is inexact, so that narrowing it is the only rounding that counts.
fn sticky_sum(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let b_part = sum - a;
    let lost = (a - (sum - b_part)) + (b - b_part);
    match lost {
        _ if !sum.is_finite() || lost == 0.0 || sum.to_bits() & 1 == 1 => sum,
        0.0.. => sum.next_up(),
        _ => sum.next_down(),
    }
}

pub fn table(input: &Tensor, table: &Tensor, ty: TensorType) -> Tensor {
    if input.dtype() != DType::I16 {
        return lookup(table, input, -input.dtype().int_range().0, ty);
    }
    let entries = table.ints();
    let interpolate = |value: i64| {
        let (index, fraction) = (((value + 32768) >> 7) as usize, value & 0x7f);
        (entries[index] << 7) + (entries[index + 1] - entries[index]) * fraction
    };
    Tensor::from_ints(ty, input.ints().into_iter().map(interpolate))
}

pub fn cast(input: &Tensor, ty: TensorType) -> Tensor {
    let to = ty.dtype;
    match (input.dtype().is_float(), to.is_float()) {
        (true, true) => Tensor::from_floats(ty, input.floats()),
        (false, false) => Tensor::from_ints(ty, input.ints()),
        (true, false) => {
            let convert = |value: f64| match to {
                DType::Bool => i64::from(value != 0.0),
                _ => saturate(value.round_ties_even() as i64, to),
            };
            Tensor::from_ints(ty, input.floats().into_iter().map(convert))
        }
        (false, true) => {
            // Each half is exact as an `f64`, which a whole `i64` need not be.
            let convert = |value: i64| sticky_sum((value >> 32 << 32) as f64, f64::from(value as u32));
            Tensor::from_floats(ty, input.ints().into_iter().map(convert))
        }
    }
}

pub fn rescale(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let Op::Rescale { rounding, input_unsigned, output_unsigned, .. } = *op else { unreachable!() };
    let view = |dtype: DType, unsigned: bool| if unsigned { dtype.to_unsigned() } else { dtype };
    let (from, to) = (view(inputs[0].dtype(), input_unsigned), view(ty.dtype, output_unsigned));
    let (multipliers, shifts) = (inputs[1].ints(), inputs[2].ints());
    let (input_zp, output_zp) = (from.wrap(inputs[3].get(0).as_int()), to.wrap(inputs[4].get(0).as_int()));
    let channels = multipliers.iter().zip(&shifts).cycle();
    let results =
        inputs[0].bitcast(from).ints().into_iter().zip(channels).map(|(value, (&multiplier, &shift))| {
            saturate(
                scale(value.wrapping_sub(input_zp), multiplier, shift, rounding).wrapping_add(output_zp),
                to,
            )
        });
    Tensor::from_ints(ty, results)
}
