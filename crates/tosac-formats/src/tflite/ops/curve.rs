//! Smooth functions of one tensor, which the reference kernels compute on integers through tables.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::library;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, exact_log2, split_float};
use crate::tflite::{Result, fixed_point};

/// Stored values that one segment of a 16-bit table spans.
const SEGMENT: i32 = 128;

/// A table from each stored value of an 8-bit `x` to `entry` of it, limited to the output's type.
pub fn table_of(x: Value, output: Affine, entry: impl Fn(i64) -> i64) -> Result<Value> {
    let (first, (min, max)) = (x.dtype().int_range().0, output.dtype.int_range());
    let table =
        x.graph.generate(output.dtype, &[256], |index| entry(first + index as i64).clamp(min, max))?;
    x.graph.op(Op::Table, &[x, table])
}

/// Defines a function that samples a curve at 513 points for [`interpolate`], in one float type throughout.
/// Each entry is moved by half the error that interpolation makes in the middle of its segment.
macro_rules! table_builder {
    ($name:ident, $float:ty) => {
        pub fn $name(
            scale: $float,
            zero_point: i64,
            output_scale: $float,
            curve: impl Fn($float) -> $float,
        ) -> Vec<i64> {
            let [first, last] = [-32768, 32767].map(|stored| scale * (stored - zero_point) as $float);
            let step = (last - first) / 512.0;
            let gain = 65536.0 / (output_scale * 32767.0 - output_scale * -32768.0);
            let entry = |index: i32| {
                let start = first + index as $float * step;
                let here = (curve(start) * gain).round();
                let interpolated =
                    ((curve(first + (index + 1) as $float * step) * gain + here) / 2.0).round();
                let error = interpolated - (curve(start + step / 2.0) * gain).round();
                if error.is_nan() { here } else { here - (error / 2.0).round() }
            };
            let entries = (0..512).map(entry).chain([(curve(last) * gain).round()]);
            entries.map(|entry| (entry as i16).into()).collect()
        }
    };
}
table_builder!(sample_in_f32, f32);
table_builder!(sample_in_f64, f64);

/// Reads a table of 513 entries at an `i16`, between entries along a straight line. The result is `i32`.
pub fn interpolate<'g>(x: Value<'g>, table: &[i64]) -> Result<Value<'g>> {
    x.graph.op(Op::Table, &[x, x.graph.list(DType::I16, table)?])?.shift_right_half_up(7)
}

/// `curve` of the quantized input, through the table that the reference builds for its type.
fn tabulated(cx: Context, curve: impl Fn(f32) -> f32) -> Result<Value> {
    let (x, input, output) = (cx.input(0)?, cx.affine(0)?, cx.output_affine()?);
    if input.dtype == DType::I16 {
        let steps = interpolate(x, &sample_in_f32(input.scale, input.zero_point, output.scale, curve))?;
        return if output.zero_point == 0 { steps.cast(output.dtype) } else { output.store(steps) };
    }
    table_of(x, output, |stored| {
        let real = curve(input.scale * (stored - input.zero_point) as f32);
        ((real * (1.0 / output.scale)).round() + output.zero_point as f32) as i64
    })
}

/// As [`tabulated`], for a curve with a pole at 0. The first segment of a 16-bit table is nothing like
/// such a curve, so there each value is looked up.
fn tabulated_with_pole(cx: Context, curve: impl Fn(f32) -> f32) -> Result<Value> {
    let (x, input, output) = (cx.input(0)?, cx.affine(0)?, cx.output_affine()?);
    let far = tabulated(cx, &curve)?;
    if input.dtype != DType::I16 {
        return Ok(far);
    }
    let (min, max) = output.dtype.int_range();
    let entry = |steps: usize| output.quantize(curve(input.scale * steps as f32)).clamp(min, max);
    let steps = input.centre(x)?;
    let near =
        cx.graph.op(Op::Lookup, &[cx.graph.generate(output.dtype, &[SEGMENT as usize], entry)?, steps])?;
    steps.less(SEGMENT)?.select(near, far)
}

pub fn exp(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() { x.unary(Op::Exp) } else { tabulated(cx, f32::exp) }
}

pub fn log(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        return x.unary(Op::Log);
    }
    let output = cx.output_affine()?;
    let least = (output.dtype.int_range().0 - output.zero_point) as f32 * output.scale;
    tabulated_with_pole(cx, |real| if real > 0.0 { real.ln() } else { least })
}

/// The quantized input, checked as LiteRT checks it before taking a root.
fn not_negative(cx: Context) -> Result<Value> {
    let (x, input) = (cx.input(0)?, cx.affine(0)?);
    if input.zero_point > input.dtype.int_range().0 {
        x.at_least(input.zero_point)?.assert("its input is negative".to_owned())?;
    }
    Ok(x)
}

pub fn sqrt(cx: Context) -> Result<Value> {
    if cx.input(0)?.dtype().is_float() {
        return cx.input(0)?.unary(Op::Sqrt);
    }
    let (input, output) = (cx.affine(0)?, cx.output_affine()?);
    not_negative(cx)?.tabulate(|x| {
        let root = input.centre(x)?.cast(DType::F32)?.times(input.scale)?.unary(Op::Sqrt)?;
        output.store(root.over(output.scale)?.unary(Op::Floor)?.cast(DType::I32)?)
    })
}

pub fn rsqrt(cx: Context) -> Result<Value> {
    if cx.input(0)?.dtype().is_float() {
        return cx.graph.scalar(DType::F32, 1).over(cx.input(0)?.unary(Op::Sqrt)?);
    }
    let (x, input, output) = (not_negative(cx)?, cx.affine(0)?, cx.output_affine()?);
    if input.dtype == DType::I16 && !cx.is_micro() {
        return tabulated_with_pole(
            cx,
            |real| if real > 0.0 { 1.0 / real.sqrt() } else { 32767.0 * output.scale },
        );
    }
    const FRACTION_BITS: i32 = 20;
    let root = input.wide_scale().sqrt();
    let multiplier = Multiplier::new(1.0 / (root * output.wide_scale()));
    x.tabulate(|x| {
        let steps = input.centre(x)?;
        let (mantissa, exponent) = fixed_point::inverse_sqrt(steps)?;
        let root = cx.graph.scalar(DType::I32, 1).scale_by(mantissa, exponent.plus(FRACTION_BITS)?)?;
        let stored = output.store(multiplier.times_power_of_two(-FRACTION_BITS).apply(root)?)?;
        steps.greater(0)?.select(stored, output.dtype.int_range().1)
    })
}

pub fn elu(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        return library("elu", &[x]);
    }
    let below = if cx.is_micro() { |real: f32| real.exp() - 1.0 } else { f32::exp_m1 };
    tabulated(cx, |real| if real < 0.0 { below(real) } else { real })
}

pub fn gelu(cx: Context) -> Result<Value> {
    let (x, approximate) = (cx.input(0)?, cx.flag("approximate")?);
    if x.dtype().is_float() {
        let curve = if approximate { library("gelu_tanh", &[x])? } else { tosac_ops::plain_gelu(x)? };
        // The reference multiplies the input by its share, which for minus infinity is 0.
        return x.greater(f32::NEG_INFINITY)?.select(curve, f32::NAN);
    }
    let root_two_over_pi = (FRAC_2_SQRT_PI * FRAC_1_SQRT_2) as f32;
    tabulated(cx, |x| match approximate {
        true => 0.5 * x * (1.0 + (root_two_over_pi * (x + 0.044715 * x * x * x)).tanh()),
        false => 0.5 * x * libm::erfc((x * -FRAC_1_SQRT_2 as f32).into()) as f32,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sigmoid {
    Logistic,
    Tanh,
}

pub fn sigmoid(cx: Context, kind: Sigmoid) -> Result<Value> {
    let x = cx.input(0)?;
    match (x.dtype(), kind) {
        (DType::I16, _) => sigmoid_i16(cx.affine(0)?.centre(x)?, cx.affine(0)?.scale, kind),
        (DType::I8, _) if cx.is_micro() => micro_sigmoid_i8(x, cx.affine(0)?, kind),
        (DType::I8 | DType::U8, Sigmoid::Logistic) => tabulated(cx, |real| 1.0 / (1.0 + (-real).exp())),
        (DType::I8 | DType::U8, Sigmoid::Tanh) => tabulated(cx, f32::tanh),
        (_, Sigmoid::Logistic) => x.unary(Op::Sigmoid),
        (_, Sigmoid::Tanh) => x.unary(Op::Tanh),
    }
}

fn micro_sigmoid_i8(x: Value, input: Affine, kind: Sigmoid) -> Result<Value> {
    let to_q4 = input.wide_scale() * f64::from(1 << 27);
    let radius = (15.0 * 2f64.powi(27 - split_float(to_q4).1)) as i32;
    x.tabulate(|x| {
        let steps = input.centre(x)?;
        let q4 = Multiplier::new(to_q4).apply(steps)?;
        let inside = match kind {
            Sigmoid::Logistic => fixed_point::logistic(q4)?.shift_right_half_away(23)?.minus(128)?,
            Sigmoid::Tanh => fixed_point::tanh(q4)?.shift_right_half_away(24)?,
        };
        steps.greater(-radius)?.select(steps.less(radius)?.select(inside, 127)?, -128)?.saturate(DType::I8)
    })
}

/// The logistic function at `index / 24` in 16 fraction bits, raised by half the sag of a straight line
/// through its neighbours.
fn logistic_entry(index: usize) -> i64 {
    let at = |offset: f64| 65536.0 / (1.0 + (-(index as f64 + offset) / 24.0).exp());
    if index >= 255 { 65535 } else { (at(0.0) + (2.0 * at(0.0) - at(-1.0) - at(1.0)) / 16.0).round() as i64 }
}

/// Either function of a 16-bit input of this scale, as `i16` in Q0. Both read one table, as
/// `tanh(x) = 2 * logistic(2 * x) - 1`.
pub fn sigmoid_i16(x: Value, scale: f32, kind: Sigmoid) -> Result<Value> {
    // Bring the input to units of 1 / (3 * 4096).
    let (mut multiplier, mut shift) = (f64::from(scale) * 4096.0 * 3.0, 0);
    match (exact_log2(scale), kind) {
        (Some(-12), _) => multiplier = 3.0,
        (Some(-11), Sigmoid::Tanh) => multiplier = 6.0,
        _ => {
            while multiplier <= 32767.0 / 2.0 && shift <= 30 {
                (multiplier, shift) = (multiplier * 2.0, shift + 1);
            }
        }
    }
    let scaled = x.cast(DType::I32)?.times(multiplier.min(65535.0) as i32)?.shift_right_half_up(shift)?;

    let (bits, saturated) = if kind == Sigmoid::Tanh { (8, 0xffff << 8) } else { (9, 0x7fff << 10) };
    let magnitude = scaled.unary(Op::Abs)?;
    let look_up = |entry: &dyn Fn(usize) -> i64| {
        x.graph.op(Op::Lookup, &[x.graph.generate(DType::I32, &[256], entry)?, magnitude.shift_right(bits)?])
    };
    let base = look_up(&|index| if index == 255 { saturated } else { logistic_entry(index) << bits })?;
    let slope = look_up(&|index| logistic_entry(index + 1) - logistic_entry(index))?;
    let upper = slope.times(magnitude.bit_and((1 << bits) - 1)?)?.plus(base)?;
    let (positive, negative, drop) = match kind {
        Sigmoid::Logistic => (upper, upper.subtracted_from((1 << 25) - 1)?, 10),
        Sigmoid::Tanh => (upper.minus(1 << 23)?, upper.subtracted_from((1 << 23) - 1)?, 8),
    };
    scaled.at_least(0)?.select(positive, negative)?.shift_right_half_up(drop)?.cast(DType::I16)
}
