//! Convolutions: plain, grouped, depthwise, transposed and three-dimensional.

use tosac_ir::Op;
use tosac_legalize::{Value, dilate_axis};

use super::layer::Layer;
use super::positions::Positions;
use super::window::{Placement, Window, sides};
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

const CONV: Positions = Positions { input: 0, weights: 1, bias: 2, channel_axis: 0, is_dense: false };
const DEPTHWISE: Positions = Positions { channel_axis: 3, ..CONV };
const TRANSPOSED: Positions = Positions { input: 2, bias: 3, ..CONV };
const CONV_3D: Positions = Positions { channel_axis: 4, ..CONV };
const TRANSPOSED_3D: Positions = Positions { channel_axis: 3, ..TRANSPOSED };

pub fn conv_2d(cx: Context) -> Result<Value> {
    let (layer, window) = (Layer::read(cx, CONV)?, Window::read(cx)?);
    let [_, height, width, channels] = layer.input.extents("the input")?;
    let [outputs, rows, columns, depth] = layer.weights.extents("the filter")?;
    let groups = channels.checked_div(depth).unwrap_or(0);
    ensure!(
        groups > 0 && groups * depth == channels && outputs % groups == 0,
        "the input has {channels} channels, which do not make equal groups for the filter {}",
        layer.weights.ty(),
    );
    if groups > 1 && depth == 1 {
        return depthwise(&layer, &window, layer.weights.transpose(&[3, 1, 2, 0])?);
    }
    let (pad, Window { stride, dilation, .. }) =
        (sides(&window.place([height, width], [rows, columns])), window);
    let op = Op::Conv2d { pad, stride, dilation, acc_type: layer.sum_type(), local_bound: false };
    let share = outputs / groups;
    let convolve_group = |group: usize| {
        let input = layer.input.slice_axis(3, group * depth, depth)?;
        let weights = layer.weights.slice_axis(0, group * share, share)?;
        layer.convolve(op.clone(), input, weights, group * share..(group + 1) * share)
    };
    cx.graph.concat(&(0..groups).map(convolve_group).collect::<Result<Vec<_>>>()?, 3)
}

pub fn depthwise_conv_2d(cx: Context) -> Result<Value> {
    let layer = Layer::read(cx, DEPTHWISE)?;
    depthwise(&layer, &Window::read(cx)?, layer.weights)
}

/// The depth multiplier follows from the shapes; the option that states it is wrong in some files.
fn depthwise<'g>(layer: &Layer<'g>, window: &Window<2>, weights: Value<'g>) -> Result<Value<'g>> {
    let [_, height, width, channels] = layer.input.extents("the input")?;
    let [one, rows, columns, outputs] = weights.extents("the filter")?;
    ensure!(
        one == 1 && outputs.checked_rem(channels) == Some(0),
        "the filter is {}; expected [1, rows, columns, a multiple of {channels}]",
        weights.ty(),
    );
    let (pad, &Window { stride, dilation, .. }) =
        (sides(&window.place([height, width], [rows, columns])), window);
    let op = Op::DepthwiseConv2d { pad, stride, dilation, acc_type: layer.sum_type(), local_bound: false };
    layer.convolve(
        op,
        layer.input,
        weights.reshape(&[rows, columns, channels, outputs / channels])?,
        layer.channels(),
    )
}

pub fn conv_3d(cx: Context) -> Result<Value> {
    let (layer, window) = (Layer::read(cx, CONV_3D)?, Window::read(cx)?);
    let ([_, image @ .., _], [kernel @ .., _, _]) =
        (layer.input.extents::<5>("the input")?, layer.weights.extents::<5>("the filter")?);
    let (pad, Window { stride, dilation, .. }) = (sides(&window.place(image, kernel)), window);
    let op = Op::Conv3d { pad, stride, dilation, acc_type: layer.sum_type(), local_bound: false };
    layer.convolve(op, layer.input, layer.weights.transpose(&[4, 0, 1, 2, 3])?, layer.channels())
}

/// The output image of a transposed convolution, and the places of the convolution that it undoes.
fn transposed_geometry<const AXES: usize>(
    cx: Context,
    layer: &Layer,
    window: &Window<AXES>,
    kernel: [usize; AXES],
) -> Result<([usize; AXES], [Placement; AXES])> {
    let shape = cx.shape_operand(0, "an output shape", |declared| Some(declared.to_vec()))?;
    let Some(Ok(image)) = shape.get(1..shape.len().saturating_sub(1)).map(<[usize; AXES]>::try_from) else {
        invalid!("the output shape is {shape:?}; expected rank {}", AXES + 2);
    };
    let (placements, input) = (window.place(image, kernel), layer.input.shape());
    let fits = placements
        .iter()
        .zip(&input[1..])
        .all(|(placement, &extent)| placement.places == extent && extent > 0);
    ensure!(
        fits && shape[0] == input[0] && shape[AXES + 1] == layer.channels().len(),
        "the output shape {shape:?} does not fit the input {} and the filter {}",
        layer.input.ty(),
        layer.weights.ty(),
    );
    Ok((image, placements))
}

pub fn transpose_conv(cx: Context) -> Result<Value> {
    let (layer, window) = (Layer::read(cx, TRANSPOSED)?, Window::read(cx)?);
    layer.input.extents::<4>("the input")?;
    let [_, kernel @ .., _] = layer.weights.extents::<4>("the filter")?;
    let (image, placements) = transposed_geometry(cx, &layer, &window, kernel)?;
    let out_pad = std::array::from_fn(|side| {
        let (axis, before) = (side / 2, placements[side / 2].padding[0] as i64);
        let reach = (placements[axis].places - 1) * window.stride[axis] + kernel[axis];
        if side % 2 == 0 { -before } else { image[axis] as i64 + before - reach as i64 }
    });
    let op = Op::TransposeConv2d {
        out_pad,
        stride: window.stride,
        acc_type: layer.sum_type(),
        local_bound: false,
    };
    layer.convolve(op, layer.input, layer.weights, layer.channels())
}

/// A plain convolution of the input spread out by the strides, with the kernel turned round.
pub fn conv_3d_transpose(cx: Context) -> Result<Value> {
    let (layer, window) = (Layer::read(cx, TRANSPOSED_3D)?, Window::read(cx)?);
    layer.input.extents::<5>("the input")?;
    let [kernel @ .., _, _] = layer.weights.extents::<5>("the filter")?;
    let (image, placements) = transposed_geometry(cx, &layer, &window, kernel)?;
    let (mut input, mut weights, mut pad) = (layer.input, layer.weights.transpose(&[3, 0, 1, 2, 4])?, [0; 6]);
    for axis in 0..3 {
        input = dilate_axis(input, axis + 1, window.stride[axis], cx.graph.scalar(input.dtype(), 0))?;
        weights = weights.unary(Op::Reverse { axis: axis + 1 })?;
        let before = placements[axis].padding[0];
        pad[2 * axis] = window.span(axis, kernel[axis]) - 1 - before;
        pad[2 * axis + 1] = image[axis].saturating_add(before) - input.shape()[axis + 1];
    }
    let (dilation, acc_type) = (window.dilation, layer.sum_type());
    layer.convolve(
        Op::Conv3d { pad, stride: [1; 3], dilation, acc_type, local_bound: false },
        input,
        weights,
        layer.channels(),
    )
}
