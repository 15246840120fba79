//! Changes of type and of quantization.

use tosac_ir::{Blocks, DType, NanMode, Op};
use tosac_legalize::Value;

use super::extreme::Extreme;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, rescale};
use crate::tflite::{ElementType, Result, Tensor, ensure, invalid, unsupported};

/// The nearest whole number, with ties away from zero.
pub fn round_half_away(x: Value) -> Result<Value> {
    // Adding a full half would carry the float just below it up to 1.
    let magnitude = x.unary(Op::Abs)?.plus(0.5f32.next_down())?.unary(Op::Floor)?;
    x.less(0)?.select(magnitude.negated()?, magnitude)
}

/// The scales and zero points of `tensor`, shaped to broadcast against `x`. Zero points of 0 are left out.
fn parameters<'g>(x: Value<'g>, tensor: &Tensor) -> Result<(Value<'g>, Option<Value<'g>>)> {
    let quantization = &tensor.quantization;
    let (count, axis) = (quantization.scales.len(), quantization.axis);
    if quantization.blocks.is_some() {
        unsupported!("weights quantized in blocks");
    }
    ensure!(count > 0, "tensor {tensor} has no scale");
    ensure!(
        count == 1 || x.shape().get(axis) == Some(&count),
        "tensor {tensor} has {count} scales; expected 1, or one for each index of axis {axis}"
    );
    let lay = |list: Value<'g>| if count == 1 { list.reshape(&[]) } else { list.along(axis, x.rank()) };
    let zero_points = match quantization.zero_points.iter().any(|&zero| zero != 0) {
        true => Some(lay(x.graph.list(DType::I32, &quantization.zero_points)?)?),
        false => None,
    };
    Ok((lay(x.graph.list(DType::F32, &quantization.scales)?)?, zero_points))
}

/// The values of constant weights that have a scale for each block of a row. They stay packed.
pub fn in_blocks<'g>(cx: Context<'g>, x: Value<'g>, tensor: &Tensor) -> Result<Option<Value<'g>>> {
    let (Some(blocks), Some(steps)) =
        (tensor.quantization.blocks, x.data().filter(|it| it.dtype() == DType::I8))
    else {
        return Ok(None);
    };
    let known = |index: usize, dtype: DType| cx.frame.read(index)?.cast(dtype).map(Value::data);
    let zeros = blocks.zero_points_tensor.map(|index| known(index, DType::I8)).transpose()?;
    let (Some(scales), None | Some(Some(_))) = (known(blocks.scales_tensor, DType::F32)?, &zeros) else {
        return Ok(None);
    };
    let (size, bits) = (blocks.block_size, if steps.as_i4().is_some() { 4 } else { 8 });
    let is_whole = x.shape().last().is_some_and(|depth| depth.checked_rem(size) == Some(0));
    ensure!(is_whole, "the rows of {tensor} do not divide into blocks of {size}");
    let zeros = zeros.flatten().filter(|zeros| zeros.as_splat() != Some(0.into()));
    if zeros.is_some() {
        unsupported!("blocks with zero points");
    }
    Ok(Some(cx.graph.constant(tosac_ir::Tensor::from_blocks(Blocks { steps, bits, size, scales, zeros })?)))
}

/// The real numbers that `x` stands for, by the quantization of `tensor`.
pub fn dequantize_with<'g>(x: Value<'g>, tensor: &Tensor) -> Result<Value<'g>> {
    if x.dtype().is_float() {
        return x.cast(DType::F32);
    }
    let (scales, zero_points) = parameters(x, tensor)?;
    let steps = zero_points.map_or(Ok(x), |zero_points| x.cast(DType::I32)?.minus(zero_points))?;
    steps.cast(DType::F32)?.times(scales)
}

/// Real numbers in the type and quantization of `tensor`.
pub fn quantize_with<'g>(x: Value<'g>, tensor: &Tensor) -> Result<Value<'g>> {
    if tensor.quantization.scales.len() == 1 {
        Affine::of(tensor)?;
    }
    let (scales, zero_points) = parameters(x, tensor)?;
    let mut steps = round_half_away(x.over(scales)?)?;
    if let Some(zero_points) = zero_points {
        steps = steps.plus(zero_points.cast(DType::F32)?)?;
    }
    narrow(steps.cast(tensor.element.dtype()?)?, tensor.element)
}

/// Limits a byte that holds a narrower integer.
fn narrow(x: Value, element: ElementType) -> Result<Value> {
    match element {
        ElementType::I4 => x.clamp(-8, 7),
        ElementType::U4 => x.clamp(0, 15),
        ElementType::I2 => x.clamp(-2, 1),
        _ => Ok(x),
    }
}

pub fn dequantize(cx: Context) -> Result<Value> {
    dequantize_with(cx.input(0)?, cx.tensor(0)?)
}

pub fn quantize(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_float() {
        return quantize_with(x, cx.output()?);
    }
    requantize(x, cx.affine(0)?, cx.output_affine()?)
}

pub fn requantize(x: Value, input: Affine, output: Affine) -> Result<Value> {
    if input == output {
        return Ok(x);
    }
    rescale(x, input.zero_point, &[Multiplier::new(input.wide_scale() / output.wide_scale())], output)
}

/// Floats are truncated and saturate, and a NaN counts as the largest; integers wrap. A complex number gives its
/// real part. Scales play no part.
pub fn cast(cx: Context) -> Result<Value> {
    let (mut x, element) = (cx.input(0)?, cx.output()?.element);
    if cx.tensor(0)?.element == ElementType::Complex64 {
        if element == ElementType::Complex64 {
            return Ok(x);
        }
        x = super::complex::real(cx)?;
    }
    if element == ElementType::Complex64 {
        return super::complex::join(x.cast(DType::F32)?, cx.graph.scalar(DType::F32, 0));
    }
    if x.dtype().is_float() && element.dtype()?.is_integer() {
        x = Extreme::Least.of(x.cast(DType::F32)?, cx.graph.scalar(DType::F32, f32::INFINITY))?;
        x = x.less(0)?.select(x.unary(Op::Ceil)?, x.unary(Op::Floor)?)?;
    }
    narrow(x.cast(element.dtype()?)?, element)
}

/// Between types of different widths, the narrower side has one more axis, with the lowest bits first.
pub fn bitcast(cx: Context) -> Result<Value> {
    let (x, to) = (cx.input(0)?, cx.output_dtype()?);
    let (from, mut shape) = (x.dtype(), x.shape());
    ensure!(to != DType::Bool, "it makes bool of the bits of {from}");
    if from.size() == to.size() {
        return x.bitcast(to);
    }
    let bits_of = |dtype: DType| match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::I64,
    };
    let (wide, part) = if from.size() > to.size() { (from, to) } else { (to, from) };
    let parts = wide.size() / part.size();
    let shifts = cx.graph.generate(bits_of(wide), &[parts], |index| (index * 8 * part.size()) as i64)?;
    let bits = x.bitcast(bits_of(from))?;
    if wide == from {
        shape.push(1);
        return bits.reshape(&shape)?.shift_right(shifts)?.cast(bits_of(to))?.bitcast(to);
    }
    if shape.pop() != Some(parts) {
        invalid!("its input is {}; to make {to} the last extent must be {parts}", x.ty());
    }
    bits.cast(bits_of(to))?.shift_left(shifts)?.sum(shape.len())?.reshape(&shape)?.bitcast(to)
}

pub fn fake_quant(cx: Context) -> Result<Value> {
    let (min, max, bits) =
        (cx.option::<f32>("min")?, cx.option::<f32>("max")?, cx.option::<i32>("num_bits")?);
    ensure!((1..=16).contains(&bits) && min < max, "it asks for {bits} bits between {min} and {max}");
    let (first, last) = (f32::from(cx.flag("narrow_range")?), ((1 << bits) - 1) as f32);
    // The range moves so that 0 is one of the levels.
    let scale = (max - min) / (last - first);
    let zero_point = (first - min / scale).max(first).min(last).round();
    let (min, max) = ((first - zero_point) * scale, (last - zero_point) * scale);
    let inside =
        cx.input(0)?.unary(Op::Clamp { min: min.into(), max: max.into(), nan_mode: NanMode::Ignore })?;
    round_half_away(inside.minus(min)?.times(1.0 / scale)?)?.times(scale)?.plus(min)
}
