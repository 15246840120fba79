//! What convolutions and dense layers share: weights, a bias, and the way from sums to outputs.

use std::ops::Range;

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::activation::Activation;
use super::block_scaled;
use super::convert::{dequantize_with, in_blocks};
use super::dynamic::{self, Scaling};
use super::positions::Positions;
use super::rounding::round_product;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, Rule, channel_scales, rescale_by};
use crate::tflite::{ElementType, Result, ensure};

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Multiplier(Rule),
    /// The product with the scale in `f64`, with ties away from zero.
    Product,
}

struct Quantized {
    input_zero: i64,
    weight_zero: i64,
    /// From sums to output steps: one for each channel, or one for all.
    scales: Vec<f64>,
    rounding: Rounding,
    output: Affine,
}

pub struct Layer<'g> {
    pub input: Value<'g>,
    pub weights: Value<'g>,
    /// One for each channel, in the type of the sums.
    pub bias: Value<'g>,
    activation: Activation,
    quantized: Option<Quantized>,
    dynamic: Option<Scaling<'g>>,
}

impl<'g> Layer<'g> {
    pub fn read(cx: Context<'g>, positions: Positions) -> Result<Self> {
        let real = if positions.is_dense { block_scaled::factors(cx)? } else { None };
        let (input, mut weights) = real.unwrap_or((cx.input(positions.input)?, cx.input(positions.weights)?));
        let channels = weights.shape()[weights.axis(positions.channel_axis as i64)?];
        let bias = cx.optional(positions.bias)?;
        if let Some(bias) = bias {
            let count = bias.elements();
            ensure!(
                count == channels,
                "its bias has {count} elements; expected {channels} (one per output channel)"
            );
            let fits = bias.dtype().is_float() == input.dtype().is_float();
            ensure!(fits, "its bias is {}, but its input is {}", bias.ty(), input.ty());
        }
        let activation = Activation::read(cx)?;
        if real.is_none()
            && let Some((input, scaling)) = Scaling::read(cx, positions, channels)?
        {
            let (weights, bias) =
                (dynamic::signed_weights(weights)?, cx.graph.generate(DType::I32, &[channels], |_| 0)?);
            return Ok(Self { input, weights, bias, activation, quantized: None, dynamic: Some(scaling) });
        }
        let (sum_type, quantized) = if input.dtype().is_float() {
            weights = match in_blocks(cx, weights, cx.tensor(positions.weights)?)? {
                Some(values) => values,
                None => dequantize_with(weights, cx.tensor(positions.weights)?)?,
            };
            (input.dtype(), None)
        } else {
            let wide = input.dtype() == DType::I16 && !has_narrow_sums(cx, bias)?;
            let quantized = Quantized::read(cx, positions, channels, wide)?;
            (if input.dtype() == DType::I16 { DType::I48 } else { DType::I32 }, Some(quantized))
        };
        let bias = match bias {
            Some(bias) => bias.reshape(&[channels])?.cast(sum_type)?,
            None => cx.graph.generate(sum_type, &[channels], |_| 0)?,
        };
        Ok(Self { input, weights, bias, activation, quantized, dynamic: None })
    }

    pub fn channels(&self) -> Range<usize> {
        0..self.bias.elements()
    }

    pub fn sum_type(&self) -> DType {
        self.bias.dtype()
    }

    /// The zero points of the input and the weights, as operands.
    pub fn zero_points(&self) -> [Value<'g>; 2] {
        let (input, weight) =
            self.quantized.as_ref().map_or((0, 0), |known| (known.input_zero, known.weight_zero));
        let graph = self.input.graph;
        [graph.single(self.input.dtype(), input), graph.single(self.weights.dtype(), weight)]
    }

    /// Some of the layer's output channels, from a convolution and the input and weights that it needs for them.
    pub fn convolve(
        &self,
        op: Op,
        input: Value<'g>,
        weights: Value<'g>,
        channels: Range<usize>,
    ) -> Result<Value<'g>> {
        let bias = self.bias.slice_axis(0, channels.start, channels.len())?;
        let [input_zero, weight_zero] = self.zero_points();
        self.finish(input.graph.op(op, &[input, weights, bias, input_zero, weight_zero])?, channels)
    }

    /// Outputs from sums that include the bias, and whose last axis is `channels`.
    pub fn finish(&self, sums: Value<'g>, channels: Range<usize>) -> Result<Value<'g>> {
        let Some(Quantized { scales, rounding, output, .. }) = &self.quantized else {
            let real = self.dynamic.as_ref().map_or(Ok(sums), |scaling| scaling.apply(sums, channels))?;
            return self.activation.limit(real, DType::F32);
        };
        let scales = if scales.len() == 1 { scales } else { &scales[channels] };
        let stored = match *rounding {
            Rounding::Product => round_product(sums, scales, *output)?,
            Rounding::Multiplier(rule) => {
                let multipliers: Vec<_> = scales.iter().map(|&scale| Multiplier::new(scale)).collect();
                let sums = if rule == Rule::Short { sums } else { sums.cast(DType::I32)? };
                rescale_by(rule, sums, 0, &multipliers, *output)?
            }
        };
        self.activation.apply_quantized(stored, *output)
    }
}

/// Whether the reference keeps the sums of a 16-bit layer in 32 bits, and so rounds them as it does 8-bit ones.
fn has_narrow_sums(cx: Context, bias: Option<Value>) -> Result<bool> {
    let option = Some("quantized_bias_type").filter(|name| cx.operator.options.has(name));
    let declared = option.map(|name| cx.option(name)).transpose()?.and_then(ElementType::from_code);
    Ok(bias.map_or(declared == Some(ElementType::I32), |bias| bias.dtype() == DType::I32))
}

impl Quantized {
    fn read(cx: Context, positions: Positions, channels: usize, wide: bool) -> Result<Self> {
        let (input, weights, output) =
            (cx.affine(positions.input)?, cx.tensor(positions.weights)?, cx.output_affine()?);
        let weight_scales = channel_scales(weights, positions.channel_axis, channels)?;
        let weight_type = weights.element.dtype()?;
        let per_tensor = weight_scales.len() == 1;

        let rule = if wide || weight_type == DType::I16 { Rule::Short } else { Rule::Double };
        let by_product = positions.is_dense && !cx.is_micro() && weight_type != DType::I16;
        let rounding = if by_product { Rounding::Product } else { Rounding::Multiplier(rule) };
        // Kernels that date from before per-channel scales use the zero point of the weights,
        // which the others take to be 0.
        let has_zero = (per_tensor && positions.is_dense) || weight_type == DType::U8;
        let weight_zero = if has_zero { weights.quantization.zero_points[0] } else { 0 };
        let fits = weight_type.is_integer() && weight_type.wrap(weight_zero) == weight_zero;
        ensure!(fits, "weights {weights} should be integers that can hold their zero point, {weight_zero}");
        let scales = weight_scales
            .iter()
            .map(|&weight| input.wide_scale() * f64::from(weight) / output.wide_scale())
            .collect();
        Ok(Self { input_zero: input.zero_point, weight_zero, scales, rounding, output })
    }
}
