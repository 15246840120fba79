//! The piecewise linear activations, alone and fused into other operators.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use super::curve::table_of;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, product_multiplier, rescale};
use crate::tflite::{Result, ensure, invalid, unsupported};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    None,
    Clamp(f32, f32),
    Tanh,
}

impl Activation {
    /// The activation that is fused into an operator.
    pub fn read(cx: Context) -> Result<Self> {
        Ok(match cx.option::<u8>("fused_activation_function")? {
            0 => Self::None,
            1 => Self::Clamp(0.0, f32::INFINITY),
            2 => Self::Clamp(-1.0, 1.0),
            3 => Self::Clamp(0.0, 6.0),
            4 => Self::Tanh,
            5 => unsupported!("the fused activation SIGN_BIT"),
            code => invalid!("{code} is not the code of a fused activation"),
        })
    }

    /// On floats or plain integers.
    pub fn apply(self, x: Value) -> Result<Value> {
        match self {
            _ if !x.dtype().is_float() => self.apply_quantized(x, Affine::plain(x.dtype())),
            Self::None => Ok(x),
            Self::Clamp(min, max) => x.unary(Op::float_clamp(min.into(), max.into())),
            Self::Tanh => x.unary(Op::Tanh),
        }
    }

    /// As most kernels apply it: as a pair of limits, which without a bound of its own are the largest finite
    /// numbers of the output's type. A NaN passes.
    pub fn limit<'g>(self, x: Value<'g>, output: DType) -> Result<Value<'g>> {
        let largest = if output == DType::F16 { 65504.0 } else { f32::MAX };
        match self {
            Self::None if x.dtype().is_float() => Self::Clamp(-largest, largest),
            Self::Clamp(min, max) if x.dtype().is_float() => Self::Clamp(min, max.min(largest)),
            _ => self,
        }
        .apply(x)
    }

    /// As the float recurrent kernels apply it, where a NaN gives the lower bound.
    pub fn apply_in_cell(self, x: Value) -> Result<Value> {
        let Self::Clamp(min, max) = self else { return self.apply(x) };
        x.unary(Op::Clamp { min: min.into(), max: max.into(), nan_mode: NanMode::Ignore })
    }

    /// For a kernel with `tanh` built in, which ignores the option.
    pub fn expect_tanh(cx: Context) -> Result<()> {
        match Self::read(cx)? {
            Self::None | Self::Tanh => Ok(()),
            Self::Clamp(..) => unsupported!("an activation other than TANH in this kind of cell"),
        }
    }

    pub fn apply_quantized(self, x: Value, affine: Affine) -> Result<Value> {
        let bound = |real: f32| if real.is_finite() { affine.quantize(real) } else { i64::MAX };
        match self {
            Self::None => Ok(x),
            Self::Clamp(min, max) => x.clamp(bound(min), bound(max)),
            Self::Tanh => unsupported!("a fused TANH on integers"),
        }
    }
}

/// RELU and its bounded forms.
pub fn relu(cx: Context, min: f32, max: f32) -> Result<Value> {
    let (x, activation) = (cx.input(0)?, Activation::Clamp(min, max));
    if x.dtype().is_float() {
        return activation.apply(x);
    }
    let (input, output) = (cx.affine(0)?, cx.output_affine()?);
    // TFLite Micro's RELU6 takes for granted that the output is quantized as the input is.
    if input == output || (cx.is_micro() && max == 6.0) {
        return activation.apply_quantized(x, input);
    }
    let multiplier = Multiplier::new(input.wide_scale() / output.wide_scale());
    x.tabulate(|x| activation.apply_quantized(rescale(x, input.zero_point, &[multiplier], output)?, output))
}

pub fn leaky_relu(cx: Context) -> Result<Value> {
    let (x, slope) = (cx.input(0)?, cx.option::<f32>("alpha")?);
    if x.dtype().is_float() {
        return x.greater(0)?.select(x, x.times(slope)?);
    }
    let (input, output) = (cx.affine(0)?, cx.output_affine()?);
    let above = Multiplier::new(input.wide_scale() / output.wide_scale());
    let sloped = input.wide_scale() * f64::from(slope.abs());
    let below = Multiplier::new(sloped / output.wide_scale());
    x.tabulate(|x| {
        let negative = match slope < 0.0 {
            true => output.store(below.apply(input.centre(x)?)?.negated()?)?,
            false => rescale(x, input.zero_point, &[below], output)?,
        };
        x.at_least(input.zero_point)?.select(rescale(x, input.zero_point, &[above], output)?, negative)
    })
}

pub fn prelu(cx: Context) -> Result<Value> {
    let (x, slopes) = (cx.input(0)?, cx.input(1)?);
    if x.dtype().is_float() {
        return x.at_least(0)?.select(x, x.times(slopes)?);
    }
    let (input, slope, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    let above = input.wide_scale() / output.wide_scale();
    let positive = rescale(x, input.zero_point, &[Multiplier::new(above)], output)?;
    let product = input.centre(x)?.times(slope.centre(slopes)?)?;
    let below = product_multiplier(input, slope, output);
    x.at_least(input.zero_point)?.select(positive, rescale(product, 0, &[below], output)?)
}

pub fn hard_swish(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        return x.times(Activation::Clamp(0.0, 6.0).apply(x.plus(3)?)?)?.over(6);
    }
    let (input, output) = (cx.affine(0)?, cx.output_affine()?);
    // The reference works in 16 bits, on inputs shifted left by 7.
    let ratio_to = |scale: f32| match cx.is_micro() {
        true => Multiplier::new(input.wide_scale() / 128.0 / f64::from(scale)),
        false => Multiplier::new((input.scale / 128.0 / scale).into()),
    };
    let (to_output, to_gate) = (ratio_to(output.scale), ratio_to(3.0 / 32768.0));
    ensure!(to_output.exponent <= 0, "the input scale {} is over 128 times the output's", input.scale);

    let times =
        |x: i64, multiplier: Multiplier| (x * i64::from(multiplier.short_mantissa()) + (1 << 14)) >> 15;
    let shift = |x: i64, amount: i32| match amount {
        0.. => (x << amount.min(16)).clamp(DType::I16.int_range().0, DType::I16.int_range().1),
        _ => x.signum() * ((x.abs() + (1 << (-amount - 1))) >> -amount),
    };
    table_of(x, output, |stored| {
        let fine = (stored - input.zero_point) << 7;
        let before = (to_gate.exponent - 1).max(0);
        let gate = shift(times(shift(fine, before), to_gate), to_gate.exponent - before);
        let gated = ((gate + (1 << 15)) >> 1) * times(fine, to_output) / (1 << 15);
        shift(gated, to_output.exponent) + output.zero_point
    })
}
