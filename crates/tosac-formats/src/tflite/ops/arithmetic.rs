//! Element-wise arithmetic on two tensors.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::activation::Activation;
use super::convert::{dequantize_with, quantize_with};
use super::library;
use crate::tflite::context::Context;
use crate::tflite::quantization::{
    Affine, Multiplier, Rule, exact_log2, product_multiplier, rescale, rescale_by,
};
use crate::tflite::{Result, fixed_point};

/// `function` of the two inputs. Where one is a single constant, that is a function of the other alone.
fn combine<'g>(
    cx: Context<'g>,
    function: impl Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (left, right) = cx.pair()?;
    let rank = left.rank().max(right.rank());
    let is_number = |value: Value| value.elements() == 1 && value.data().is_some();
    if is_number(right) {
        left.expand_rank(rank)?.tabulate(|left| function(left, right.reshape(&[])?))
    } else if is_number(left) {
        right.expand_rank(rank)?.tabulate(|right| function(left.reshape(&[])?, right))
    } else {
        function(left, right)
    }
}

/// An operator that is the same on stored integers as on what they stand for.
pub fn plain(cx: Context, op: Op) -> Result<Value> {
    let (left, right) = cx.pair()?;
    left.binary(op, right)
}

/// The steps of `x`, shifted left by `headroom`, times `factor`, as `i32`.
pub fn to_common_scale(x: Value, affine: Affine, factor: f64, headroom: i32) -> Result<Value> {
    let (multiplier, wide) = (Multiplier::new(factor), Affine::plain(DType::I32));
    // Without a right shift after the multiplication there is one rounding, and the left shift joins it.
    if multiplier.exponent >= 0 || (multiplier.mantissa == 1 << 30 && -multiplier.exponent < headroom) {
        return rescale_by(
            Rule::Single,
            x,
            affine.zero_point,
            &[multiplier.times_power_of_two(headroom)],
            wide,
        );
    }
    multiplier.apply(rescale(x, affine.zero_point, &[Multiplier::new(2f64.powi(headroom))], wide)?)
}

/// ADD and SUB.
pub fn add(cx: Context, op: Op) -> Result<Value> {
    let activation = Activation::read(cx)?;
    if !cx.is_quantized()? {
        return activation.limit(plain(cx, op)?, cx.output_dtype()?);
    }
    let (first, second, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    if let Some([first_shift, second_shift]) = power_of_two_shifts(cx, [first, second, output])? {
        let (left, right) = cx.pair()?;
        let left = first.centre(left)?.shift_right_half_away(first_shift)?;
        let sum = left.binary(op, second.centre(right)?.shift_right_half_away(second_shift)?)?;
        return activation.apply_quantized(output.store(sum)?, output);
    }
    let headroom = if first.dtype == DType::I16 { 15 } else { 20 };
    let common = 2.0 * first.wide_scale().max(second.wide_scale());
    let back = Multiplier::new(common / (2f64.powi(headroom) * output.wide_scale()));
    combine(cx, |left, right| {
        let left = to_common_scale(left, first, first.wide_scale() / common, headroom)?;
        let right = to_common_scale(right, second, second.wide_scale() / common, headroom)?;
        activation.apply_quantized(rescale(left.binary(op.clone(), right)?, 0, &[back], output)?, output)
    })
}

/// How far to shift each input, where LiteRT adds 16-bit numbers by shifts alone.
fn power_of_two_shifts(cx: Context, affines: [Affine; 3]) -> Result<Option<[i32; 2]>> {
    let allowed = affines[0].dtype == DType::I16 && !cx.is_micro() && cx.operator.options.is_present();
    let [Some(first), Some(second), Some(output)] = affines.map(|affine| exact_log2(affine.scale)) else {
        return Ok(None);
    };
    let shifts = [output - first, output - second];
    Ok((allowed && cx.flag("pot_scale_int16")? && shifts[0].min(shifts[1]) == 0).then_some(shifts))
}

/// Of bits or of truth values.
pub fn and(cx: Context) -> Result<Value> {
    plain(cx, if cx.input(0)?.dtype() == DType::Bool { Op::LogicalAnd } else { Op::BitwiseAnd })
}

pub fn add_n<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let add = |sum: Value<'g>, term| Activation::None.limit(sum.plus(term)?, sum.dtype());
    cx.inputs()?.into_iter().skip(1).try_fold(cx.input(0)?, add)
}

/// A product that wraps within its operands' type.
pub fn wrapping_product(cx: Context) -> Result<Value> {
    let (left, right) = cx.pair()?;
    left.times(right)?.cast(left.dtype())
}

pub fn multiply(cx: Context) -> Result<Value> {
    let activation = Activation::read(cx)?;
    if !cx.is_quantized()? {
        return activation.limit(wrapping_product(cx)?, cx.output_dtype()?);
    }
    let (first, second, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    let multiplier = product_multiplier(first, second, output);
    combine(cx, |left, right| {
        let product = first.centre(left)?.times(second.centre(right)?)?;
        let stored = match (first.dtype, output.dtype) {
            // A form left from old LSTM graphs, which takes Q0 to Q0 whatever the scales are.
            (DType::I16, DType::I8 | DType::U8) if !cx.is_micro() => {
                output.store(product.shift_right_half_up(15)?.shift_right_half_away(8)?)?
            }
            _ => rescale(product, 0, &[multiplier], output)?,
        };
        activation.apply_quantized(stored, output)
    })
}

pub fn squared_difference(cx: Context) -> Result<Value> {
    if !cx.is_quantized()? {
        let difference = plain(cx, Op::Sub)?;
        return difference.times(difference);
    }
    let (first, second, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    let headroom = if first.dtype == DType::I16 { 0 } else { 7 };
    let common = 2.0 * first.wide_scale().max(second.wide_scale());
    let back = Multiplier::new(common * common / (4f64.powi(headroom) * output.wide_scale()));
    combine(cx, |left, right| {
        let left = to_common_scale(left, first, first.wide_scale() / common, headroom)?;
        let difference =
            left.minus(to_common_scale(right, second, second.wide_scale() / common, headroom)?)?;
        rescale(difference.times(difference)?, 0, &[back], output)
    })
}

/// The inputs, after a check that no integer is divided by zero.
fn dividend_and_divisor(cx: Context) -> Result<(Value, Value)> {
    let (dividend, divisor) = cx.pair()?;
    if divisor.dtype().is_integer() {
        divisor.equal(0)?.unary(Op::LogicalNot)?.assert("it divides by zero".to_owned())?;
    }
    Ok((dividend, divisor))
}

pub fn divide(cx: Context) -> Result<Value> {
    let activation = Activation::read(cx)?;
    if !cx.is_quantized()? {
        let (dividend, divisor) = dividend_and_divisor(cx)?;
        return activation.limit(dividend.over(divisor)?, cx.output_dtype()?);
    }
    let (first, second, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    let below = second.wide_scale() * output.wide_scale();
    let multiplier = Multiplier::new(first.wide_scale() / below);
    combine(cx, |left, right| {
        let (dividend, divisor) = (first.centre(left)?, second.centre(right)?);
        let dividend = divisor.less(0)?.select(dividend.negated()?, dividend)?;
        let (inverse, inverse_shift) = fixed_point::reciprocal(divisor.unary(Op::Abs)?, 31)?;
        let headroom =
            dividend.binary(Op::BitwiseXor, dividend.shift_right(31)?)?.unary(Op::Clz)?.minus(1)?;
        let quotient =
            dividend.shift_left(headroom)?.fixed_times(inverse)?.fixed_times(multiplier.mantissa)?;
        // The quotient fills its 32 bits, so leaving it unshifted saturates the output.
        let shift = inverse_shift.plus(headroom)?.minus(multiplier.exponent)?.max(0)?;
        let shift = divisor.equal(0)?.select(cx.graph.scalar(DType::I32, 0), shift)?;
        activation.apply_quantized(output.store(quotient.shift_right_half_away(shift)?)?, output)
    })
}

/// FLOOR_DIV and FLOOR_MOD. Quantized inputs are divided as the real numbers that they stand for.
fn flooring<'g>(
    cx: Context<'g>,
    function: impl Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    if !cx.is_quantized()? {
        let (dividend, divisor) = dividend_and_divisor(cx)?;
        return function(dividend, divisor);
    }
    let (left, right) = cx.pair()?;
    let real = function(dequantize_with(left, cx.tensor(0)?)?, dequantize_with(right, cx.tensor(1)?)?)?;
    quantize_with(real, cx.output()?)
}

/// The quotient rounded down, and its remainder.
fn divide_integers<'g>(dividend: Value<'g>, divisor: Value<'g>) -> Result<(Value<'g>, Value<'g>)> {
    let quotient = dividend.over(divisor)?;
    let remainder = dividend.minus(quotient.times(divisor)?.cast(dividend.dtype())?)?;
    let signs_differ = remainder.binary(Op::BitwiseXor, divisor)?.less(0)?;
    let rounded_up = signs_differ.and(remainder.equal(0)?.unary(Op::LogicalNot)?)?;
    Ok((
        rounded_up.select(quotient.minus(1)?, quotient)?,
        rounded_up.select(remainder.plus(divisor)?, remainder)?,
    ))
}

pub fn floor_divide(cx: Context) -> Result<Value> {
    flooring(cx, |dividend, divisor| {
        if dividend.dtype().is_integer() {
            return Ok(divide_integers(dividend, divisor)?.0);
        }
        // The reference divides in f64, so a quotient that f32 rounds up to a whole number must come down.
        let quotient = dividend.over(divisor)?.unary(Op::Floor)?;
        let remainder = cx.graph.elementwise(Op::Fma, &[quotient.negated()?, divisor, dividend])?;
        let rounded_up = divisor.less(0)?.select(remainder.greater(0)?, remainder.less(0)?)?;
        let finite = quotient.unary(Op::Abs)?.less(f32::INFINITY)?;
        rounded_up.and(finite)?.select(quotient.minus(1)?, quotient)
    })
}

pub fn floor_modulo(cx: Context) -> Result<Value> {
    flooring(cx, |dividend, divisor| match dividend.dtype().is_integer() {
        true => Ok(divide_integers(dividend, divisor)?.1),
        false => library("remainder", &[dividend, divisor]),
    })
}

pub fn power(cx: Context) -> Result<Value> {
    let (base, exponent) = cx.pair()?;
    if base.dtype().is_integer() {
        exponent.at_least(0)?.assert("it raises an integer to a negative power".to_owned())?;
    }
    // Converters write squares and cubes this way.
    match exponent.data().filter(|data| data.elements() == 1).map(|data| data.get(0).as_float()) {
        Some(2.0) => base.times(base)?.expand_rank(exponent.rank()),
        Some(3.0) => base.times(base)?.times(base)?.expand_rank(exponent.rank()),
        _ => library("pow", &[base, exponent]),
    }
}

pub fn atan2(cx: Context) -> Result<Value> {
    let (y, x) = cx.pair()?;
    library("atan2", &[y, x])
}

/// The amount is limited to the width of the type, less one.
pub fn right_shift(cx: Context) -> Result<Value> {
    let (value, amount) = cx.pair()?;
    value.shift_right(amount.clamp(0, i64::from(value.dtype().bits()) - 1)?)
}
