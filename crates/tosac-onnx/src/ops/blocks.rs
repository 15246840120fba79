//! Weights of a few bits with a scale for each block. Constants stay packed as far as the kernels.

use tosac_ir::{Blocks, DType, Op, Tensor, TensorType};
use tosac_legalize::Value;

use super::gather::checked;
use super::product::multiply;
use super::volume;
use crate::context::Context;
use crate::layout::move_axis;
use crate::{Element, Result, ensure, unsupported};

/// The `accuracy_level` from which activations may be rounded to bytes.
const IN_BYTES: i64 = 4;

/// `(steps - zeros) * scales`, for blocks of `size` along the last axis. The last block may be short. Without zero
/// points, the middle of the steps' range is 0.
fn values<'g>(
    steps: Value<'g>,
    bits: usize,
    size: usize,
    scales: Value<'g>,
    zeros: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let (mut shape, last) = (steps.shape(), steps.axis(-1)?);
    let (length, scales) = (shape[last], scales.cast(DType::F32)?);
    shape[last] = length.div_ceil(size);
    let (scales, zeros) = (scales.reshape(&shape)?, zeros.map(|zeros| zeros.reshape(&shape)).transpose()?);
    let middle = if steps.dtype().is_signed() { 0 } else { 1_i64 << (bits - 1) };
    let zeros = zeros
        .filter(|it| it.data().and_then(|it| it.as_splat()).is_none_or(|it| it.as_float() != middle as f64));
    let known_zeros =
        zeros.map_or(Some(None), |it| it.data().filter(|it| it.dtype() == steps.dtype()).map(Some));
    let graph = steps.graph;
    if let (Some(steps), Some(scales), Some(zeros), 4 | 8) = (steps.data(), scales.data(), known_zeros, bits)
        && length.is_multiple_of(size)
    {
        return Ok(graph.constant(Tensor::from_blocks(Blocks { steps, bits, size, scales, zeros })?));
    }
    let blocks = graph.generate(DType::I32, &[length], |at| (at / size) as i64)?;
    let zeros =
        zeros.map_or(Ok(graph.scalar(DType::F32, middle)), |it| it.cast(DType::F32)?.take(last, blocks))?;
    steps.cast(DType::F32)?.minus(zeros)?.times(scales.take(last, blocks)?)
}

/// The first `count` numbers of `bits` from each row of bytes, the lowest first.
fn unpacked<'g>(packed: Value<'g>, bits: usize, rows: &[usize], count: usize) -> Result<Value<'g>> {
    ensure!(packed.dtype() == DType::U8, "it has packed numbers of {}; expected bytes", packed.ty());
    let (bytes, each) = (count.saturating_mul(bits).div_ceil(8), 8 / bits);
    let (packed, shape) = (packed.reshape(&[volume(rows), bytes, 1])?, [rows, &[bytes * each]].concat());
    let ty = TensorType::new(DType::U8, shape.clone());
    ty.check()?;
    let all = match packed.data() {
        _ if bits == 8 => packed,
        Some(data) => packed.graph.constant(Tensor::unpacked(ty, data, bits as u32)),
        None => {
            let part = |at: usize| {
                packed.binary(Op::LogicalRightShift, (at * bits) as i64)?.bit_and((1_i64 << bits) - 1)
            };
            packed.graph.concat(&(0..each).map(part).collect::<Result<Vec<_>>>()?, 2)?
        }
    };
    all.reshape(&shape)?.slice_axis(rows.len(), 0, count)
}

fn bits(cx: Context) -> Result<usize> {
    match cx.count("bits", Some(4))? {
        bits @ (2 | 4 | 8) => Ok(bits),
        bits => unsupported!("weights of {bits} bits"),
    }
}

pub fn matmul_n_bits<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (depth, units, block) = (cx.count("K", None)?, cx.count("N", None)?, cx.count("block_size", None)?);
    let (bits, blocks) = (bits(cx)?, depth.div_ceil(block));
    if cx.int("weight_prepacked", 0)? != 0 {
        unsupported!("weights that are packed for a GPU");
    }
    let zeros = match cx.optional(3)? {
        Some(packed) if !packed.dtype().is_float() => Some(unpacked(packed, bits, &[units], blocks)?),
        zeros => zeros,
    };
    let weights =
        values(unpacked(cx.input(1)?, bits, &[units], blocks * block)?, bits, block, cx.input(2)?, zeros)?;
    let (x, mut shape) = (cx.input(0)?, cx.shape(0)?);
    ensure!(shape.pop() == Some(depth), "its input is {}; expected rows of {depth}", x.ty());
    let rows = x.reshape(&[volume(&shape), depth])?.pad_axis(1, [0, blocks * block - depth], 0)?;
    let product = match cx.int("accuracy_level", 0)? {
        IN_BYTES if bits > 2 => cx.graph.op(Op::RoundedDense { block }, &[rows, weights])?,
        _ => multiply(rows, weights.transpose(&[1, 0])?)?,
    };
    let product = product.reshape(&[&shape[..], &[units]].concat())?;
    cx.optional(5)?.map_or(Ok(product), |bias| product.plus(bias))
}

/// As [`values`], along any axis, and for steps of this type.
pub fn along_axis<'g>(
    (steps, element): (Value<'g>, Element),
    (axis, size): (usize, usize),
    scales: Value<'g>,
    zeros: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let (last, mut expected) = (steps.rank() - 1, steps.shape());
    expected[axis] = expected[axis].div_ceil(size);
    for listed in zeros.iter().chain([&scales]) {
        ensure!(
            listed.shape() == expected,
            "it has {} for the shape {:?}; expected {expected:?}",
            listed.ty(),
            steps.shape()
        );
    }
    let (bits, turned) = (element.narrow_bits().unwrap_or(8), |x| move_axis(x, axis, last));
    move_axis(
        values(turned(steps)?, bits, size, turned(scales)?, zeros.map(turned).transpose()?)?,
        last,
        axis,
    )
}

pub fn gather<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let ((data, element), scales, size) = (cx.stored(0)?, cx.input(2)?, cx.count("block_size", Some(128))?);
    let (bits, quantized) = (bits(cx)?, data.axis(cx.int("quantize_axis", 1)?)?);
    let zeros = cx.has(3).then(|| cx.stored(3)).transpose()?.map(|(zeros, _)| zeros);
    let table = match (element.narrow_bits(), &data.shape()[..]) {
        (Some(_), _) => {
            let none = || cx.graph.constant(Tensor::zeros(TensorType::new(data.dtype(), scales.shape())));
            along_axis((data, element), (quantized, size), scales, Some(zeros.unwrap_or_else(none)))?
        }
        (None, [rows @ .., bytes]) if quantized == rows.len() => {
            let count = bytes * (8 / bits);
            let zeros = zeros.map(|zeros| unpacked(zeros, bits, rows, count.div_ceil(size))).transpose()?;
            values(unpacked(data, bits, rows, count)?, bits, size, scales, zeros)?
        }
        _ => unsupported!("packed bytes in blocks along another axis than the last"),
    };
    let axis = table.axis(cx.int("gather_axis", 0)?)?;
    table.take(axis, checked(cx.input(1)?, table.shape()[axis])?)?.cast(scales.dtype())
}
