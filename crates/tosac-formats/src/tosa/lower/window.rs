//! Contractions, pools and resizing.

use tosac_ir::DType::{self, I4, I8, I16, I32, I48, I64, U8};
use tosac_ir::{Op, ResizeMode, Tensor, TensorType};

use super::MAX_ELEMENTS;
use super::layout::take;
use super::value::Value;
use crate::tosa::Change;

/// TOSA demands that a window's last step ends at the padding's edge, so what lies past that step is cut off.
/// Returns the input to use. If nothing would be left of it, the padding grows instead, and so does the result.
fn trim<'a>(op: &mut Op, operands: &[Value<'a>]) -> Value<'a> {
    let (mut input, weight) = (operands[0], operands[operands.len().min(2) - 1].shape());
    let (kernel, pad, stride, dilation): (&[usize], &mut [usize], &[usize], &[usize]) = match op {
        Op::Conv2d { pad, stride, dilation, .. } => (&weight[1..3], pad, stride, dilation),
        Op::Conv3d { pad, stride, dilation, .. } => (&weight[1..4], pad, stride, dilation),
        Op::DepthwiseConv2d { pad, stride, dilation, .. } => (&weight[..2], pad, stride, dilation),
        Op::AvgPool2d { kernel, stride, pad, .. } | Op::MaxPool2d { kernel, stride, pad, .. } => {
            (kernel, pad, stride, &[1, 1])
        }
        _ => return input,
    };
    for (axis, sides) in pad.chunks_mut(2).enumerate() {
        let extent = input.shape()[axis + 1];
        let excess = (extent + sides[0] + sides[1] - 1 - (kernel[axis] - 1) * dilation[axis]) % stride[axis];
        let cut = excess.saturating_sub(sides[1]);
        if cut < extent {
            sides[1] -= excess - cut;
            input = input.slice(axis + 1, 0, extent - cut);
        } else {
            sides[1] += stride[axis] - excess;
        }
    }
    input
}

/// An integer operand as `i8` tensors, each with its zero point and the number of bits that it stands above.
fn bytes<'a>(value: Value<'a>, zero_point: Value<'a>) -> Vec<([Value<'a>; 2], i64)> {
    let pair = [value, zero_point];
    match value.dtype() {
        I16 => vec![(pair.map(|x| x.cast(U8).parts()[0]), 0), (pair.map(|x| (x >> 8).cast(I8)), 8)],
        _ => vec![(pair.map(|x| x.parts()[0]), 0)],
    }
}

pub fn contraction<'a>(mut op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (lowering, mut operands) = (operands[0].lowering, operands.to_vec());
    operands[0] = trim(&mut op, &operands);
    let cropped = |result: Value<'a>| {
        ty.shape.iter().enumerate().fold(result, |x, (axis, &size)| x.slice(axis, 0, size))
    };
    if lowering.admits(&op, &operands) {
        return cropped(lowering.native(op, &operands));
    }

    // What is left is done byte by byte, in `i32`.
    use Op::{Conv2d, Conv3d, DepthwiseConv2d, MatMul, TransposeConv2d};
    let (Conv2d { acc_type, .. }
    | Conv3d { acc_type, .. }
    | DepthwiseConv2d { acc_type, .. }
    | TransposeConv2d { acc_type, .. }
    | MatMul { acc_type }) = &mut op
    else {
        unreachable!()
    };
    *acc_type = I32;
    let &[input, weight, ref bias @ .., input_zp, weight_zp] = &operands[..] else { unreachable!() };
    let product =
        |[input, input_zp]: [Value<'a>; 2], [weight, weight_zp]: [Value<'a>; 2], bias: &[Value<'a>]| {
            cropped(lowering.native(op.clone(), &[&[input, weight], bias, &[input_zp, weight_zp]].concat()))
        };
    let (inputs, weights) = (bytes(input, input_zp), bytes(weight, weight_zp));
    if let ([(input, _)], [(weight, _)], I32) = (&inputs[..], &weights[..], ty.dtype) {
        return product(*input, *weight, bias);
    }
    if weight.ty().elements() / ty.shape[ty.rank() - 1] > i32::MAX as usize / (255 * 255) {
        lowering.note(
            Change::NarrowIntegers,
            "a long sum of products is taken in 32 bits for each byte of its factors, and may overflow",
        );
    }
    let no_bias = vec![lowering.zero(I32); bias.len()];
    let pairs = inputs.iter().flat_map(|input| weights.iter().map(move |weight| (input, weight)));
    let terms =
        pairs.map(|(input, weight)| product(input.0, weight.0, &no_bias).cast(I64) << (input.1 + weight.1));
    terms
        .chain(bias.iter().map(|bias| bias.cast(I64)))
        .reduce(|sum, term| sum + term)
        .expect("there are terms")
        .cast(ty.dtype)
}

pub fn pool<'a>(mut op: Op, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (lowering, mut operands) = (operands[0].lowering, operands.to_vec());
    operands[0] = trim(&mut op, &operands);
    match op {
        _ if lowering.admits(&op, &operands) => lowering.native(op, &operands),
        _ if matches!(ty.dtype, I4 | U8) => {
            let parts: Vec<Value> = operands.iter().map(|operand| operand.parts()[0]).collect();
            Value::join(ty.dtype, &[lowering.emit(op, &parts)])
        }
        Op::MaxPool2d { kernel, stride, pad, .. } if kernel[0].max(kernel[1]) <= 256 => {
            // A position on the padding is clamped to the edge, which is in the same window.
            let along = |input: Value<'a>, axis: usize| {
                let first = |output: usize| (output * stride[axis]) as i64 - pad[2 * axis] as i64;
                let positions =
                    |step| (0..ty.shape[axis + 1]).map(|output| first(output) + step).collect::<Vec<_>>();
                let taps = (0..kernel[axis] as i64).map(|step| take(input, axis + 1, &positions(step)));
                taps.reduce(Value::max).expect("a kernel is not empty")
            };
            along(along(operands[0], 0), 1)
        }
        _ => lowering.refuse(ty.clone(), format!("{op} of {} with these zero points or this size", ty.dtype)),
    }
}

pub fn resize<'a>(mode: ResizeMode, operands: &[Value<'a>], ty: TensorType) -> Value<'a> {
    let (lowering, input, op) = (operands[0].lowering, operands[0], Op::Resize { mode });
    let [scale, offsets, _] =
        [1, 2, 3].map(|position| operands[position].data().expect("shapes are constants").ints());
    let source = |axis: usize, output: usize| output as i64 * scale[2 * axis + 1] + offsets[axis];
    // The border at which the last output falls, as TOSA demands.
    let border = |axis: usize| {
        source(axis, ty.shape[axis + 1] - 1) - (input.shape()[axis + 1] as i64 - 1) * scale[2 * axis]
    };
    let is_byte = matches!(input.dtype(), I4 | U8);
    let held = if is_byte { input.parts()[0] } else { input };
    let exact = [held, operands[1], operands[2], lowering.ints(DType::Shape, &[2], [border(0), border(1)])];
    if lowering.admits(&op, &exact) {
        let result = lowering.native(op, &exact);
        return match mode {
            _ if !is_byte => result,
            ResizeMode::Nearest => Value::join(ty.dtype, &[result]),
            ResizeMode::Bilinear => result + 128 * scale[0] * scale[2],
        };
    }

    // Otherwise each axis is done in turn, by gathering.
    if (ty.elements() / ty.shape[2]).saturating_mul(input.shape()[2]) > MAX_ELEMENTS {
        return lowering.refuse(ty, format!("this resize of {} within the limits", input.ty()));
    }
    let along = |input: Value<'a>, axis: usize| {
        let unit = scale[2 * axis];
        let sources: Vec<i64> = (0..ty.shape[axis + 1]).map(|output| source(axis, output)).collect();
        let pixels = |lead: i64| {
            take(input, axis + 1, &sources.iter().map(|at| (at + lead).div_euclid(unit)).collect::<Vec<_>>())
        };
        if mode == ResizeMode::Nearest {
            return pixels(unit / 2);
        }
        let weights = |weight: &dyn Fn(i64) -> i64| {
            let ty = TensorType::new(input.dtype(), [&[sources.len()], &[1, 1][axis..]].concat());
            let weights = sources.iter().map(|at| weight(at.rem_euclid(unit)));
            lowering.constant(match ty.dtype.is_float() {
                true => Tensor::from_floats(ty, weights.map(|weight| weight as f64 / unit as f64)),
                false => Tensor::from_ints(ty, weights),
            })
        };
        pixels(0) * weights(&|fraction| unit - fraction) + pixels(unit) * weights(&|fraction| fraction)
    };
    let is_long = mode == ResizeMode::Bilinear && ty.dtype == I48;
    along(along(input.cast(if is_long { I64 } else { ty.dtype }), 0), 1).cast(ty.dtype)
}
