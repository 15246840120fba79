//! Convolutions become a 2D or depthwise one, with one output for each input channel.

use tosac_ir::{DType, Error, Node, Op, Result, Scalar, ValueId};

use super::resize::pick;
use super::{Replacement, Site, one};
use crate::fuse::padding;

fn has_bias(op: &Op) -> bool {
    matches!(
        op,
        Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. } | Op::TransposeConv2d { .. }
    )
}

pub(super) fn conv2d(pad: [usize; 4], stride: [usize; 2], dilation: [usize; 2], acc_type: DType) -> Op {
    Op::Conv2d { pad, stride, dilation, acc_type, local_bound: true }
}

pub(super) fn zero_point(site: &Site, operand: usize) -> Result<Scalar> {
    match site.constant(operand) {
        Some(data) => Ok(data.get(0)),
        None if site.ty(operand).dtype.is_float() => Ok(0.0.into()),
        None => Err(Error::new(format!("{} must be a constant", site.op.operand_names()[operand]))),
    }
}

/// 16-bit floats are multiplied and summed as `f32`, which is at least as accurate as TOSA asks.
pub fn in_f32(site: &mut Site) -> Replacement {
    let mut op = site.op.clone();
    let (Op::Conv2d { acc_type, .. } | Op::DepthwiseConv2d { acc_type, .. } | Op::MatMul { acc_type }) =
        &mut op
    else {
        return Ok(None);
    };
    if !matches!(site.ty(0).dtype, DType::F16 | DType::BF16) {
        return Ok(None);
    }
    *acc_type = DType::F32;
    let inputs =
        site.inputs.iter().map(|&input| site.builder.cast(input, DType::F32)).collect::<Result<Vec<_>>>()?;
    let result = site.builder.op(op, &inputs)?;
    one(site.builder.cast(result, site.results[0].dtype))
}

/// A bias that is known only at run time is added afterwards.
pub fn variable_bias(site: &mut Site) -> Replacement {
    if !matches!(site.op, Op::Conv2d { .. } | Op::DepthwiseConv2d { .. }) || site.constant(2).is_some() {
        return Ok(None);
    }
    let zero = site.builder.scalar(site.ty(2).dtype, 0, 1);
    let sum = site.rebuilt(site.op.clone(), &[(2, zero)])?;
    one(site.builder.binary(Op::Add, sum, site.inputs[2]))
}

/// Padding an image with its zero point is what a convolution's own padding does.
pub fn absorb_padding(site: &mut Site) -> Replacement {
    let mut op = site.op.clone();
    let (Op::Conv2d { pad, .. } | Op::DepthwiseConv2d { pad, .. }) = &mut op else { return Ok(None) };
    let Some(Node { op: Op::Pad, inputs, .. }) = site.producer(0) else { return Ok(None) };
    let [[0, 0], rows, columns, [0, 0]] = padding(site.builder.graph(), inputs[1])[..] else {
        return Ok(None);
    };
    let fill = site.builder.constant_value(inputs[2]).map(|fill| fill.get(0));
    if fill != Some(zero_point(site, 3)?) || site.builder.ty(inputs[0]).elements() == 0 {
        return Ok(None);
    }
    pad.iter_mut().zip([rows, columns].concat()).for_each(|(pad, more)| *pad += more);
    one(site.rebuilt(op, &[(0, inputs[0])]))
}

/// Forms that are a plain convolution of rearranged operands.
pub fn reshape_into_conv2d(site: &mut Site) -> Replacement {
    if !has_bias(site.op) && !matches!(site.op, Op::MatMul { .. }) {
        return Ok(None);
    }
    let (input, weights) = (site.ty(0).shape, site.ty(1).shape);
    match *site.op {
        Op::DepthwiseConv2d { pad, stride, dilation, acc_type, .. } if input[3] == 1 => {
            let weights = site.builder.transpose(site.inputs[1], &[3, 0, 1, 2])?;
            one(site.rebuilt(conv2d(pad, stride, dilation, acc_type), &[(1, weights)]))
        }
        Op::DepthwiseConv2d { .. } if weights[3] > 1 => {
            let channels = weights[2] * weights[3];
            let column = site.builder.reshape(site.inputs[0], &[input.iter().product(), 1])?;
            let repeated = site.builder.tile(column, &[1, weights[3]])?;
            let image = site.builder.reshape(repeated, &[input[0], input[1], input[2], channels])?;
            let weights = site.builder.reshape(site.inputs[1], &[weights[0], weights[1], channels, 1])?;
            one(site.rebuilt(site.op.clone(), &[(0, image), (1, weights)]))
        }
        Op::MatMul { acc_type } if input[0] == 1 && site.constant(1).is_some() => {
            let image = site.builder.reshape(site.inputs[0], &[1, 1, input[1], input[2]])?;
            let filters = site.builder.transpose(site.inputs[1], &[0, 2, 1])?;
            let filters = site.builder.reshape(filters, &[weights[2], 1, 1, weights[1]])?;
            let bias = site.builder.scalar(acc_type, 0, 1);
            let operands = [image, filters, bias, site.inputs[2], site.inputs[3]];
            let product = site.builder.op(conv2d([0; 4], [1, 1], [1, 1], acc_type), &operands)?;
            one(site.builder.reshape(product, &site.results[0].shape))
        }
        Op::Conv3d { .. } => one(stack_depth(site)),
        _ => Ok(None),
    }
}

/// A 3D convolution is a 2D one whose channels are the planes under the kernel, side by side.
fn stack_depth(site: &mut Site) -> Result<ValueId> {
    let Op::Conv3d { pad, stride, dilation, acc_type, .. } = *site.op else { unreachable!() };
    let (input, weights, result) = (site.ty(0).shape, site.ty(1).shape, &site.results[0].shape);
    let (fill, b) = (zero_point(site, 3)?, &mut *site.builder);
    let padded = b.pad(site.inputs[0], &[[0, 0], [pad[0], pad[1]], [0, 0], [0, 0], [0, 0]], fill)?;
    let planes = (0..result[1])
        .flat_map(|at| (0..weights[1]).map(move |tap| (at * stride[0] + tap * dilation[0]) as i64));
    let stacked = pick(b, padded, 1, planes.collect())?;
    let (batch, channels) = (input[0] * result[1], weights[1] * input[4]);
    let mut side_by_side = |value, count, rows, columns| {
        let planes = b.reshape(value, &[count, weights[1], rows, columns, input[4]])?;
        let moved = b.transpose(planes, &[0, 2, 3, 1, 4])?;
        b.reshape(moved, &[count, rows, columns, channels])
    };
    let image = side_by_side(stacked, batch, input[2], input[3])?;
    let filters = side_by_side(site.inputs[1], weights[0], weights[2], weights[3])?;
    let op = conv2d(
        [pad[2], pad[3], pad[4], pad[5]],
        [stride[1], stride[2]],
        [dilation[1], dilation[2]],
        acc_type,
    );
    let flat = site.rebuilt(op, &[(0, image), (1, filters)])?;
    site.builder.reshape(flat, result)
}
