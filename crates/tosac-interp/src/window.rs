//! Which input pixels each output pixel sees, and the pools.

use tosac_ir::{NanMode, Op, Rounding, Tensor, TensorType};

use crate::number::{maximum, saturate, scale};

/// A place in the kernel and the input pixel under it, both as row-major offsets.
#[derive(Clone, Copy)]
pub struct Tap {
    pub kernel: usize,
    pub pixel: usize,
}

/// Calls `visit` for each output pixel in turn with its taps, leaving out those that fall on padding.
/// `input` and `output` are `[batch, spatial axes.., channels]`.
pub fn each_window(
    op: &Op,
    input: &[usize],
    kernel: &[usize],
    output: &[usize],
    mut visit: impl FnMut(&[Tap]),
) {
    let axes = kernel.len();
    let (mut taps, mut outer_taps) = (Vec::new(), Vec::new());
    for pixel in 0..output[..=axes].iter().product::<usize>() {
        let mut pixels_below: usize = output[1..=axes].iter().product();
        taps.clear();
        taps.push(Tap { kernel: 0, pixel: pixel / pixels_below });
        for axis in 0..axes {
            let (extent, size) = (input[axis + 1], kernel[axis]);
            pixels_below /= output[axis + 1];
            let position = pixel / pixels_below % output[axis + 1];
            std::mem::swap(&mut taps, &mut outer_taps);
            taps.clear();
            for outer in &outer_taps {
                for step in 0..size {
                    if let Some(source) = source(op, axis, position, step).filter(|&source| source < extent) {
                        taps.push(Tap {
                            kernel: outer.kernel * size + step,
                            pixel: outer.pixel * extent + source,
                        });
                    }
                }
            }
        }
        visit(&taps);
    }
}

/// Along one axis, the input position that output `position` reads at kernel position `step`.
fn source(op: &Op, axis: usize, position: usize, step: usize) -> Option<usize> {
    let slide = |pad: &[usize], stride: &[usize], dilation: &[usize]| {
        (position * stride[axis] + step * dilation[axis]).checked_sub(pad[2 * axis])
    };
    match op {
        Op::Conv2d { pad, stride, dilation, .. } | Op::DepthwiseConv2d { pad, stride, dilation, .. } => {
            slide(pad, stride, dilation)
        }
        Op::Conv3d { pad, stride, dilation, .. } => slide(pad, stride, dilation),
        Op::AvgPool2d { pad, stride, .. } | Op::MaxPool2d { pad, stride, .. } => slide(pad, stride, &[1, 1]),
        Op::TransposeConv2d { out_pad, stride, .. } => {
            let spread = usize::try_from(position as i64 - out_pad[2 * axis] - step as i64).ok()?;
            spread.is_multiple_of(stride[axis]).then_some(spread / stride[axis])
        }
        _ => unreachable!("{} has no window", op.name()),
    }
}

/// Applies `combine` to the elements of each window, channel by channel.
fn pool<T: Copy>(
    op: &Op,
    values: &[T],
    input: &[usize],
    output: &[usize],
    combine: impl Fn(&[T]) -> T,
) -> Vec<T> {
    let (Op::AvgPool2d { kernel, .. } | Op::MaxPool2d { kernel, .. }) = op else { unreachable!() };
    let channels = input[3];
    let (mut results, mut window) = (Vec::new(), Vec::new());
    each_window(op, input, kernel, output, |taps| {
        for channel in 0..channels {
            window.clear();
            window.extend(taps.iter().map(|tap| values[tap.pixel * channels + channel]));
            results.push(combine(&window));
        }
    });
    results
}

pub fn max_pool(op: &Op, input: &Tensor, nan_mode: NanMode, ty: TensorType) -> Tensor {
    if ty.dtype.is_float() {
        let largest = |window: &[f64]| window.iter().fold(window[0], |a, &b| maximum(a, b, nan_mode));
        return Tensor::from_floats(ty.clone(), pool(op, &input.floats(), input.shape(), &ty.shape, largest));
    }
    let largest = |window: &[i64]| window.iter().fold(window[0], |a, &b| a.max(b));
    Tensor::from_ints(ty.clone(), pool(op, &input.ints(), input.shape(), &ty.shape, largest))
}

pub fn average_pool(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let input = inputs[0];
    if ty.dtype.is_float() {
        let mean = |window: &[f64]| window.iter().sum::<f64>() / window.len() as f64;
        return Tensor::from_floats(ty.clone(), pool(op, &input.floats(), input.shape(), &ty.shape, mean));
    }
    let (input_zp, output_zp) = (inputs[1].get(0).as_int(), inputs[2].get(0).as_int());
    let mean = |window: &[i64]| {
        let sum = window.iter().map(|value| value - input_zp).sum::<i64>() as i32;
        // TOSA's `reciprocal_scale`.
        let count = window.len() as i64;
        let bits = i64::from(i64::BITS - (count - 1).leading_zeros());
        let multiplier = (((1 << 30) + 1) << bits) / count;
        saturate(scale(sum.into(), multiplier, 30 + bits, Rounding::Single) + output_zp, ty.dtype)
    };
    Tensor::from_ints(ty.clone(), pool(op, &input.ints(), input.shape(), &ty.shape, mean))
}
