//! Rules of contractions, pools, resizing and Fourier transforms.

use super::{Class, Operand, Types, one_of, single};
use crate::DType::{self, BF16, F16, F32, I4, I8, I16, I32, I48, I64, U8};
use crate::{Op, ResizeMode, Result, TensorType, ensure, limits};

const LARGEST: i64 = limits::MAX_ELEMENTS as i64;

/// The name of spatial axis `axis` of `count`.
pub(crate) fn axis_name(axis: usize, count: usize) -> &'static str {
    ["depth", "height", "width"][3 - count + axis]
}

fn bounded(name: &str, values: &[usize], min: usize) -> Result<()> {
    let max = limits::MAX_ELEMENTS;
    ensure!(
        values.iter().all(|value| (min..=max).contains(value)),
        "{name} is {values:?}; expected {min} to {max}"
    );
    Ok(())
}

/// How many places a window takes along each spatial axis.
fn slide(
    input: &[usize],
    kernel: &[usize],
    pad: &[usize],
    stride: &[usize],
    dilation: &[usize],
) -> Result<Vec<usize>> {
    bounded("the kernel", kernel, 1)?;
    bounded("pad", pad, 0)?;
    bounded("stride", stride, 1)?;
    bounded("dilation", dilation, 1)?;
    let places = |axis: usize| {
        let (extent, before, after) = (input[axis], pad[2 * axis], pad[2 * axis + 1]);
        let padded = extent as u64 + before as u64 + after as u64;
        let span = (kernel[axis] as u64 - 1) * dilation[axis] as u64 + 1;
        ensure!(
            span <= padded,
            "the kernel spans a {} of {span}, but the padded input has {before} + {extent} + {after} = {padded}",
            axis_name(axis, input.len()),
        );
        Ok(usize::try_from((padded - span) / stride[axis] as u64 + 1).unwrap_or(usize::MAX))
    };
    (0..input.len()).map(places).collect()
}

fn accumulator(input: DType, acc_type: DType) -> Result<()> {
    match input {
        F16 => one_of("acc_type", acc_type, &[F16, F32]),
        BF16 | F32 => one_of("acc_type", acc_type, &[F32]),
        _ => one_of("acc_type", acc_type, &[I32, I48, I64]),
    }
}

/// Checks the types of the two factors, which come first, and of their zero points, which come last.
fn factors(op: &Op, operands: &[Operand], acc_type: DType) -> Result<()> {
    let names = op.operand_names();
    let input = operands[0].ty.dtype;
    operands[0].one_of(names[0], &[I8, U8, I16, F16, BF16, F32])?;
    operands[1].one_of(names[1], &if input.is_float() { vec![input] } else { vec![I4, I8, U8, I16] })?;
    for factor in 0..2 {
        let position = operands.len() - 2 + factor;
        operands[position].zero_point(names[position], operands[factor].ty.dtype)?;
    }
    accumulator(input, acc_type)
}

/// Checks what all convolutions share. `channels` are the weights' input and output channels.
fn convolved(
    op: &Op,
    operands: &[Operand],
    acc_type: DType,
    spatial: &[usize],
    channels: [usize; 2],
) -> Types {
    factors(op, operands, acc_type)?;
    let input = operands[0].ty;
    let (found, [expected, outputs]) = (input.shape[input.rank() - 1], channels);
    ensure!(found == expected, "the input has {found} channels, but the weights are for {expected}");
    let dtype = if input.dtype.is_float() { input.dtype } else { acc_type };
    operands[2].one_of("bias", &[dtype])?;
    let [biases] = operands[2].extents("bias")?;
    ensure!(
        biases == outputs || biases == 1,
        "bias has {biases} elements; expected 1, or {outputs} (one per output channel)"
    );
    single(dtype, [&input.shape[..1], spatial, &[outputs]].concat())
}

pub fn conv(op: &Op, operands: &[Operand]) -> Types {
    let (pad, stride, dilation, acc_type): (&[usize], &[usize], &[usize], _) = match op {
        Op::Conv2d { pad, stride, dilation, acc_type, .. }
        | Op::DepthwiseConv2d { pad, stride, dilation, acc_type, .. } => (pad, stride, dilation, *acc_type),
        Op::Conv3d { pad, stride, dilation, acc_type, .. } => (pad, stride, dilation, *acc_type),
        _ => unreachable!(),
    };
    let axes = stride.len();
    let input = operands[0].rank("input", axes + 2)?;
    let weight = operands[1].rank("weight", axes + 2)?;
    let (kernel, channels) = match op {
        Op::DepthwiseConv2d { .. } => (&weight[..2], [weight[2], weight[2] * weight[3]]),
        _ => (&weight[1..=axes], [weight[axes + 1], weight[0]]),
    };
    convolved(op, operands, acc_type, &slide(&input[1..=axes], kernel, pad, stride, dilation)?, channels)
}

pub fn transpose_conv(op: &Op, operands: &[Operand]) -> Types {
    let Op::TransposeConv2d { out_pad, stride, acc_type, .. } = *op else { unreachable!() };
    let input = operands[0].rank("input", 4)?;
    let weight = operands[1].rank("weight", 4)?;
    bounded("the input's height and width", &input[1..3], 1)?;
    bounded("the kernel", &weight[1..3], 1)?;
    bounded("stride", &stride, 1)?;
    let mut spatial = [0; 2];
    for axis in 0..2 {
        let name = axis_name(axis, 2);
        let [extent, kernel, step] =
            [input[axis + 1], weight[axis + 1], stride[axis]].map(|size| size as i64);
        let (before, after) = (out_pad[2 * axis], out_pad[2 * axis + 1]);
        for side in [before, after] {
            ensure!(
                -kernel < side && side <= LARGEST,
                "out_pad holds {side}; for a kernel {name} of {kernel}, expected {} to {LARGEST}",
                1 - kernel,
            );
        }
        let result = (extent - 1) * step + before + after + kernel;
        ensure!(
            result >= 0,
            "the output {name} is ({extent} - 1) * {step} + {before} + {after} + {kernel} = {result}"
        );
        spatial[axis] = usize::try_from(result).unwrap_or(usize::MAX);
    }
    convolved(op, operands, acc_type, &spatial, [weight[3], weight[0]])
}

pub fn matmul(op: &Op, operands: &[Operand]) -> Types {
    let Op::MatMul { acc_type } = *op else { unreachable!() };
    factors(op, operands, acc_type)?;
    let [batch, rows, depth] = operands[0].extents("a")?;
    let [b_batch, b_depth, columns] = operands[1].extents("b")?;
    ensure!(batch == b_batch, "a has a batch of {batch}, but b has {b_batch}");
    ensure!(depth == b_depth, "a has {depth} columns, but b has {b_depth} rows");
    single(acc_type, [batch, rows, columns])
}

pub fn pool(op: &Op, operands: &[Operand]) -> Types {
    let (Op::AvgPool2d { kernel, stride, pad, .. } | Op::MaxPool2d { kernel, stride, pad, .. }) = op else {
        unreachable!()
    };
    let dtype = operands[0].class("input", Class::Number)?;
    if let Op::AvgPool2d { acc_type, .. } = *op {
        operands[0].one_of("input", &[I8, U8, I16, F16, BF16, F32])?;
        accumulator(dtype, acc_type)?;
        if dtype.is_integer() {
            one_of("acc_type", acc_type, &[I32])?;
        }
        operands[1].zero_point("input_zp", dtype)?;
        operands[2].zero_point("output_zp", dtype)?;
    }
    let [batch, height, width, channels] = operands[0].extents("input")?;
    bounded("the input's height and width", &[height, width], 1)?;
    let spatial = slide(&[height, width], kernel, pad, stride, &[1, 1])?;
    for (side, &amount) in pad.iter().enumerate() {
        let (name, size) = (axis_name(side / 2, 2), kernel[side / 2]);
        ensure!(amount < size, "a padding of {amount} is not below the kernel {name}, {size}");
    }
    single(dtype, [batch, spatial[0], spatial[1], channels])
}

pub fn resize(op: &Op, operands: &[Operand]) -> Types {
    let Op::Resize { mode } = *op else { unreachable!() };
    let mut dtype = operands[0].class("input", Class::Any)?;
    if mode == ResizeMode::Bilinear {
        operands[0].one_of("input", &[I8, U8, I16, F16, BF16, F32])?;
        dtype = match dtype {
            I8 | U8 => I32,
            I16 => I48,
            float => float,
        };
    }
    let mut shape = operands[0].extents::<4>("input")?;
    bounded("the input's height and width", &shape[1..3], 1)?;
    let scale = operands[1].numbers("scale", 4, 1)?;
    let offsets = operands[2].numbers("offset", 2, -LARGEST)?;
    let borders = operands[3].numbers("border", 2, -LARGEST)?;
    for axis in 0..2 {
        let (extent, offset, border) = (shape[axis + 1] as i64, offsets[axis], borders[axis]);
        let (numerator, denominator) = (scale[2 * axis], scale[2 * axis + 1]);
        let span = (extent - 1) * numerator - offset + border;
        ensure!(
            span >= 0,
            "the output {} spans ({extent} - 1) * {numerator} - {offset} + {border} = {span}, which is negative",
            axis_name(axis, 2),
        );
        shape[axis + 1] = usize::try_from(span / denominator + 1).unwrap_or(usize::MAX);
    }
    single(dtype, shape)
}

pub fn fft(op: &Op, operands: &[Operand]) -> Types {
    operands[0].one_of("input_real", &[F32])?;
    let [batch, height, mut width] = operands[0].extents("input_real")?;
    ensure!(
        height.is_power_of_two() && width.is_power_of_two(),
        "the height {height} and the width {width} must be powers of two",
    );
    match op {
        Op::Fft2d { .. } => operands[1].exactly("input_imag", F32, &[batch, height, width])?,
        _ => width = width / 2 + 1,
    }
    Ok(vec![TensorType::new(F32, [batch, height, width]); 2])
}
