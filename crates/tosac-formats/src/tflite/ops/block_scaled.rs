//! Dense layers whose option `quant_spec` asks for 2-bit weights, and for activations rounded to 4 bits with a
//! power of two as the scale of each block.

use std::f32::consts::LOG2_E;

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::flexbuffer::NumberMap;
use crate::tflite::quantization::channel_scales;
use crate::tflite::{ElementType, Result, ensure, unsupported};

/// Activations that share a scale.
const BLOCK: usize = 32;

/// The input and the weights as the real numbers that the layer multiplies, if it has a `quant_spec`.
pub fn factors(cx: Context) -> Result<Option<(Value, Value)>> {
    let spec = cx.option_bytes("quant_spec")?;
    if spec.is_empty() {
        return Ok(None);
    }
    let spec = NumberMap::read(spec).map_err(|error| error.at("quant_spec"))?;
    let is_centred = match &*spec.text("spec")? {
        "int2_fp32_int4_e8m0_drq" => false,
        "cint2_fp32_int4_e8m0_drq" => true,
        other => unsupported!("the quant_spec {other:?}"),
    };
    if spec.count() > 2 {
        unsupported!("a quant_spec with more than a spec and an act_dilation");
    }
    let dilation = spec.get("act_dilation", None)? as f32;
    ensure!(dilation >= 0.0 && dilation.is_finite(), "its act_dilation is {dilation}; expected 0 or more");

    let (x, weights, tensor) = (cx.input(0)?, cx.input(1)?, cx.tensor(1)?);
    let [units, depth] = weights.extents("the weights")?;
    let is_symmetric = tensor.quantization.zero_points.iter().all(|&zero| zero == 0);
    ensure!(
        x.dtype() == DType::F32 && x.elements() % BLOCK == 0,
        "its input is {}; its quant_spec needs f32 in blocks of {BLOCK}",
        x.ty()
    );
    ensure!(
        tensor.element == ElementType::I2 && is_symmetric && depth % BLOCK == 0,
        "its weights are {tensor}; its quant_spec needs i2 without zero points, in blocks of {BLOCK}"
    );
    let scales = cx.graph.list(DType::F32, channel_scales(tensor, 0, units)?)?.along(0, 2)?;
    // Weights that lie between the integers are odd numbers of half steps, which keeps them in bytes.
    let (steps, scales) =
        if is_centred { (weights.plus(weights)?.plus(1)?, scales.times(0.5)?) } else { (weights, scales) };
    let weights = steps.cast(DType::F32)?.times(scales)?;

    let blocks = x.reshape(&[x.elements() / BLOCK, BLOCK])?;
    let largest = blocks.unary(Op::Abs)?.unary(Op::ReduceMax { axis: 1, nan_mode: NanMode::Ignore })?;
    let step = power_of_two_above(largest.over(7.0 + dilation)?)?;
    let four_bits = Op::Clamp { min: (-8.0).into(), max: 7.0.into(), nan_mode: NanMode::Ignore };
    let rounded = blocks.over(step)?.unary(Op::RoundEven)?.unary(four_bits)?.times(step)?;
    Ok(Some((rounded.reshape(&x.shape())?, weights)))
}

/// `2^ceil(log2(x))`, and at least the smallest normal number. The logarithm is rounded to `f32`, so a number just
/// above a power of two may still give that power.
fn power_of_two_above(x: Value) -> Result<Value> {
    let bits = x.bitcast(DType::I32)?;
    let exponent = bits.shift_right(23)?.minus(127)?.cast(DType::F32)?;
    let rest = bits.bit_and((1 << 23) - 1)?.cast(DType::F32)?.times(LOG2_E / (1 << 23) as f32)?.min(0.5)?;
    let power = exponent.plus(rest)?.unary(Op::Ceil)?.cast(DType::I32)?.clamp(-126, 128)?;
    power.plus(127)?.shift_left(23)?.bitcast(DType::F32)
}
