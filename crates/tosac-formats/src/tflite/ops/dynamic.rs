//! Dynamic-range operators, which have float activations and integer weights. Each run quantizes the
//! activations by their own range, multiplies integers, and scales the sums back.

use std::ops::Range;

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, batch_sums, totals};

use super::convert::round_half_away;
use super::positions::Positions;
use crate::tflite::context::Context;
use crate::tflite::quantization::channel_scales;
use crate::tflite::{Result, Tensor};

/// Which range is spread over the 8-bit steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    /// As far below zero as above.
    Symmetric,
    /// From the least value to the greatest, widened to hold zero.
    Asymmetric,
}

impl Spread {
    /// By an operator's option `asymmetric_quantize_inputs`.
    pub fn from_flag(asymmetric: bool) -> Self {
        if asymmetric { Self::Asymmetric } else { Self::Symmetric }
    }
}

/// Whether `x` times `weights` is a dynamic-range product. The reference knows only weights that are
/// symmetric; others are dequantized.
pub fn applies(x: Value, weights: &Tensor) -> bool {
    let quantization = &weights.quantization;
    x.dtype() == DType::F32
        && x.elements() > 0
        && matches!(weights.element.dtype(), Ok(DType::I8 | DType::U8))
        && quantization.blocks.is_none()
        && quantization.zero_points.iter().all(|&zero| zero == 0)
}

/// Early converters stored signed weights in `u8` tensors.
pub fn signed_weights(weights: Value) -> Result<Value> {
    weights.bitcast(DType::I8)
}

/// Activations as integers whose zero point is 0.
pub struct Activations<'g> {
    /// `i8`, or `i16` where a zero point has been taken off.
    pub steps: Value<'g>,
    /// The size of a step in each row, as `[rows, 1]`.
    pub scales: Value<'g>,
}

impl<'g> Activations<'g> {
    /// Quantizes each run of `depth` elements of `x` on its own. `depth` divides their number.
    pub fn quantize(x: Value<'g>, depth: usize, spread: Spread) -> Result<Self> {
        let rows = x.reshape(&[x.elements() / depth, depth])?;
        let (steps, scales) = match spread {
            Spread::Symmetric => symmetric(rows)?,
            Spread::Asymmetric => {
                let [steps, scales, zeros] = asymmetric(rows)?;
                // The clamp changes nothing, but tells later stages how narrow the sums are.
                (steps.cast(DType::I16)?.minus(zeros.cast(DType::I16)?)?.clamp(-255, 255)?, scales)
            }
        };
        Ok(Self { steps: steps.reshape(&x.shape())?, scales })
    }
}

const LARGEST: Op = Op::ReduceMax { axis: 1, nan_mode: NanMode::Ignore };
const SMALLEST: Op = Op::ReduceMin { axis: 1, nan_mode: NanMode::Ignore };

/// `range`, or 1 for a row of zeros, whose steps are 0 at any scale.
fn not_zero(range: Value) -> Result<Value> {
    range.greater(0)?.select(range, 1)
}

fn symmetric(rows: Value) -> Result<(Value, Value)> {
    let range = not_zero(rows.unary(Op::Abs)?.unary(LARGEST)?)?;
    let steps = round_half_away(rows.times(rows.graph.scalar(DType::F32, 127).over(range)?)?)?;
    Ok((steps.cast(DType::I8)?, range.over(127)?))
}

/// Steps of `i8`, and for each row their size and the `i32` that stands for 0.
fn asymmetric(rows: Value<'_>) -> Result<[Value<'_>; 3]> {
    let least = rows.binary(Op::Minimum { nan_mode: NanMode::Ignore }, 0)?.unary(SMALLEST)?;
    let greatest = rows.binary(Op::Maximum { nan_mode: NanMode::Ignore }, 0)?.unary(LARGEST)?;
    let range = not_zero(greatest.minus(least)?)?;
    let scale = range.over(255)?;
    let zero_point = round_half_away(greatest.over(range)?.times(255)?.subtracted_from(127)?)?;
    let stored =
        round_half_away(rows.times(rows.graph.scalar(DType::F32, 1).over(scale)?)?.plus(zero_point)?)?;
    Ok([stored.cast(DType::I8)?, scale, zero_point.cast(DType::I32)?])
}

/// Real numbers from integer sums, and from scales that broadcast against them.
pub fn real_sums<'g>(
    sums: Value<'g>,
    input_scales: Value<'g>,
    weight_scales: Value<'g>,
) -> Result<Value<'g>> {
    sums.cast(DType::F32)?.times(input_scales.times(weight_scales)?)
}

/// What a dynamic-range convolution or dense layer does with its sums.
pub struct Scaling<'g> {
    /// Shaped to broadcast against the sums.
    input_scales: Value<'g>,
    /// One for each channel.
    weight_scales: Value<'g>,
    bias: Option<Value<'g>>,
    /// The inputs' zero points and each channel's total weight, where their product is still in the sums.
    surplus: Option<[Value<'g>; 2]>,
}

impl<'g> Scaling<'g> {
    /// The layer's quantized input and its scaling, if it is a dynamic-range layer. A dense layer quantizes each
    /// row, and a convolution each image. The range is always asymmetric, as in XNNPACK, whatever the file's option.
    pub fn read(cx: Context<'g>, positions: Positions, channels: usize) -> Result<Option<(Value<'g>, Self)>> {
        let (x, weights, tensor) =
            (cx.input(positions.input)?, cx.input(positions.weights)?, cx.tensor(positions.weights)?);
        let depth = match (&weights.shape()[..], &x.shape()[..]) {
            (&[_, depth], _) if positions.is_dense => depth,
            ([_, _, _, _], [_, image @ ..]) if !positions.is_dense && image.len() == 3 => {
                image.iter().product()
            }
            _ => return Ok(None),
        };
        if !applies(x, tensor) || x.elements().checked_rem(depth) != Some(0) {
            return Ok(None);
        }
        let scales = channel_scales(tensor, positions.channel_axis, channels)?;
        let (input, surplus) = match signed_weights(weights)?.data().filter(|_| positions.is_dense) {
            Some(matrix) => {
                let [steps, scales, zeros] = asymmetric(x.reshape(&[x.elements() / depth, depth])?)?;
                let surplus = [zeros.along(2, 4)?, cx.graph.constant(totals(&matrix, 1))];
                (Activations { steps: steps.reshape(&x.shape())?, scales }, Some(surplus))
            }
            None => (Activations::quantize(x, depth, Spread::Asymmetric)?, None),
        };
        let scaling = Self {
            input_scales: input.scales.along(if positions.is_dense { 2 } else { 0 }, 4)?,
            weight_scales: cx
                .graph
                .generate(DType::F32, &[channels], |channel| scales[channel % scales.len()])?,
            bias: cx.optional(positions.bias)?.map(|bias| bias.reshape(&[channels])).transpose()?,
            surplus,
        };
        Ok(Some((input.steps, scaling)))
    }

    /// Real outputs from integer sums whose last axis is `channels`.
    pub fn apply(&self, sums: Value<'g>, channels: Range<usize>) -> Result<Value<'g>> {
        let part = |all: Value<'g>| all.slice_axis(0, channels.start, channels.len());
        let sums =
            self.surplus.map_or(Ok(sums), |[zeros, totals]| sums.minus(zeros.times(part(totals)?)?))?;
        let real = real_sums(sums, self.input_scales, part(self.weight_scales)?)?;
        self.bias.map_or(Ok(real), |bias| real.plus(part(bias)?))
    }
}

/// A stack of float matrices times a stack of integer ones. Each row of the first is quantized on its own.
pub fn batch_matmul<'g>(left: Value<'g>, right: Value<'g>, weights: &Tensor) -> Result<Value<'g>> {
    let (graph, mut shape) = (left.graph, left.shape());
    let depth = std::mem::replace(&mut shape[left.rank() - 1], 1);
    let scales = channel_scales(weights, weights.quantization.axis, right.shape()[right.rank() - 1])?;
    let input = Activations::quantize(left, depth, Spread::Asymmetric)?;
    let zeros = [graph.single(input.steps.dtype(), 0), graph.single(DType::I8, 0)];
    let sums = batch_sums(input.steps, signed_weights(right)?, DType::I32, zeros, Ok)?;
    real_sums(sums, input.scales.reshape(&shape)?, graph.list(DType::F32, scales)?)
}
