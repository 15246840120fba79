//! Softmax and the other operators that normalise along the last axis.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use super::curve::{interpolate, sample_in_f32, sample_in_f64};
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, rescale};
use crate::tflite::{Result, ensure, fixed_point};

/// A NaN is passed over here, but still reaches its row's sum.
fn row_max(x: Value) -> Result<Value> {
    tosac_legalize::without_nans(x, false)?
        .unary(Op::ReduceMax { axis: x.axis(-1)?, nan_mode: NanMode::Propagate })
}

/// The sums of rows of `i32` terms up to `largest`, limited to `i32`.
fn row_sum(terms: Value, largest: usize) -> Result<Value> {
    let axis = terms.axis(-1)?;
    let fits = terms.shape()[axis].saturating_mul(largest) <= i32::MAX as usize;
    if fits { terms.sum(axis) } else { terms.cast(DType::I64)?.sum(axis)?.saturate(DType::I32) }
}

/// The first half of an 8-bit softmax.
struct Exponentials<'g> {
    /// How far each element is below the largest of its row, as `u8`.
    depths: Value<'g>,
    /// From input steps to Q5.
    multiplier: Multiplier,
    /// Elements deeper than this count as 0.
    radius: i32,
}

impl<'g> Exponentials<'g> {
    fn new(x: Value<'g>, input: Affine, beta: f32) -> Result<Self> {
        ensure!(beta >= 0.0, "its beta is {beta}; on integers it must not be negative");
        let factor = f64::from(beta) * input.wide_scale() * f64::from(1 << 26);
        let multiplier = Multiplier::new(factor.min(i32::MAX.into()));
        let depths = row_max(x)?.minus(x)?.bitcast(DType::U8)?;
        Ok(Self { depths, multiplier, radius: (31.0 * 2f64.powi(26 - multiplier.exponent)) as i32 })
    }

    /// The exponents in Q5.
    fn exponents(&self, depths: Value<'g>) -> Result<Value<'g>> {
        self.multiplier.apply(depths.cast(DType::I32)?.negated()?)
    }

    /// The exponentials in Q0.
    fn values(&self) -> Result<Value<'g>> {
        self.depths.tabulate(|depths| {
            let values = fixed_point::exp_of_negative(self.exponents(depths)?, 5)?;
            depths.cast(DType::I32)?.less(self.radius.saturating_add(1))?.select(values, 0)
        })
    }
}

/// The sums of rows of Q0 exponentials, in Q12.
fn sum_exponentials(values: Value) -> Result<Value> {
    row_sum(values.shift_right_half_up(12)?, 1 << 19)
}

pub fn softmax(cx: Context) -> Result<Value> {
    let (x, beta) = (cx.input(0)?, cx.option::<f32>("beta")?);
    if x.dtype().is_float() {
        let below = x.minus(row_max(x)?)?;
        let values = if beta == 1.0 { below } else { below.times(beta)? }.unary(Op::Exp)?;
        return values.times(values.sum(x.axis(-1)?)?.unary(Op::Reciprocal)?);
    }
    let output = cx.output_dtype()?;
    ensure!(
        output.is_integer() && output.bits() <= 16,
        "its output is {}; expected 8 or 16 bits",
        cx.output()?
    );
    if x.dtype() == DType::I16 {
        return softmax_i16(cx, x, beta);
    }
    let values = Exponentials::new(x, cx.affine(0)?, beta)?.values()?;
    let (inverse, shift) = fixed_point::reciprocal(sum_exponentials(values)?, 12)?;
    let steps = values.fixed_times(inverse)?.shift_right_half_up(shift.plus(31 - output.bits() as i32)?)?;
    // The output's quantization is fixed by its type, whatever the file says.
    Affine { zero_point: output.int_range().0, ..Affine::plain(output) }.store(steps)
}

fn softmax_i16<'g>(cx: Context<'g>, x: Value<'g>, beta: f32) -> Result<Value<'g>> {
    ensure!(beta >= 0.0, "its beta is {beta}; on integers it must not be negative");
    // One table holds e^x over -10..0, the other 1 / (1 + x) over 0..1.
    let (exp_table, inverse_table) = match cx.is_micro() {
        true => (
            sample_in_f32(10.0 / 65535.0, 32767, 2.0 / 65535.0, f32::exp),
            sample_in_f32(1.0 / 65535.0, -32768, 2.0 / 65535.0, |real| 1.0 / (1.0 + real)),
        ),
        false => (
            sample_in_f64(10.0 / 65535.0, 32767, 2.0 / 65535.0, f64::exp),
            sample_in_f64(1.0 / 65535.0, -32768, 2.0 / 65535.0, |real| 1.0 / (1.0 + real)),
        ),
    };
    let below = x.cast(DType::I32)?.minus(row_max(x)?.cast(DType::I32)?)?;
    let step = cx.affine(0)?.wide_scale() * f64::from(beta);
    let exponents = Multiplier::new(step / (10.0 / 65535.0)).apply(below)?;
    let values = interpolate(exponents.plus(32767)?.saturate(DType::I16)?, &exp_table)?;

    let sums = row_sum(values, 1 << 15)?;
    let zeros = sums.unary(Op::Clz)?;
    let fraction = sums.shift_left(zeros.minus(1)?)?.shift_right_half_up(14)?.minus(3 << 15)?;
    let inverse = interpolate(fraction.saturate(DType::I16)?, &inverse_table)?;
    values.times(inverse)?.shift_right_half_up(zeros.subtracted_from(31)?)?.clamp(0, 32767)?.cast(DType::I16)
}

pub fn log_softmax(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        let below = x.minus(row_max(x)?)?;
        return below.minus(below.unary(Op::Exp)?.sum(x.axis(-1)?)?.unary(Op::Log)?);
    }
    let exponentials = Exponentials::new(x, cx.affine(0)?, 1.0)?;
    let log_sums = fixed_point::logarithm(sum_exponentials(exponentials.values()?)?)?;

    // Elements so deep that subtracting the logarithm would overflow get the least output.
    let Multiplier { mantissa, exponent } = exponentials.multiplier;
    let to_steps = Multiplier::new(2f64.powi(31 - exponent) / f64::from(mantissa));
    let bound = to_steps.apply(log_sums.plus(i32::MIN)?)?.max(-exponentials.radius - 1)?;
    let is_kept = exponentials.depths.cast(DType::I32)?.negated()?.greater(bound)?;

    let (min, max) = x.dtype().int_range();
    let steps = exponentials.exponents(exponentials.depths)?.minus(log_sums)?.shift_right_half_away(22)?;
    is_kept.select(Affine { zero_point: max, ..Affine::plain(x.dtype()) }.store(steps)?, min)
}

pub fn l2_normalization(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        return x.over(x.times(x)?.sum(x.axis(-1)?)?.unary(Op::Sqrt)?.max(1e-6)?);
    }
    let steps = cx.affine(0)?.centre(x)?;
    let (mantissa, exponent) = fixed_point::inverse_sqrt(row_sum(steps.times(steps)?, 255 * 255)?)?;
    // The output has 7 fraction bits. The two types gain them at different steps, and so round differently.
    let (scaled, zero_point) = match x.dtype() {
        DType::U8 => (steps.shift_left(7)?.scale_by(mantissa, exponent)?, 128),
        _ => (steps.scale_by(mantissa, exponent.plus(7)?)?, 0),
    };
    rescale(scaled, 0, &[Multiplier::new(1.0)], Affine { zero_point, ..Affine::plain(x.dtype()) })
}

/// Divides by a power of the squares summed over `radius` channels to either side.
pub fn local_response(cx: Context) -> Result<Value> {
    let (x, radius) = (cx.input(0)?, cx.option::<i32>("radius")?);
    ensure!(radius >= 0, "its radius is {radius}");
    let (bias, alpha, beta) =
        (cx.option::<f32>("bias")?, cx.option::<f32>("alpha")?, cx.option::<f32>("beta")?);
    let [batch, height, width, channels] = x.extents("the input")?;
    let radius = (radius as usize).min(channels);

    let squares = x.times(x)?.reshape(&[1, batch * height * width, channels, 1])?;
    let (ones, zero) =
        (cx.graph.generate(DType::F32, &[1, 2 * radius + 1, 1, 1], |_| 1)?, cx.graph.single(DType::F32, 0));
    let pad = [0, 0, radius, radius];
    let op = Op::DepthwiseConv2d {
        pad,
        stride: [1; 2],
        dilation: [1; 2],
        acc_type: DType::F32,
        local_bound: false,
    };
    let sums = cx.graph.op(op, &[squares, ones, zero, zero, zero])?.reshape(&x.shape())?;
    x.times(sums.times(alpha)?.plus(bias)?.binary(Op::Pow, -beta)?)
}
