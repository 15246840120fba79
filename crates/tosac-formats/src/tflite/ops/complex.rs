//! The real Fourier transform and what reads its result. A complex number is an `i64` whose low half
//! holds the bits of the real part.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::library;
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

pub fn join<'g>(real: Value<'g>, imaginary: Value<'g>) -> Result<Value<'g>> {
    let bits = |part: Value<'g>| part.bitcast(DType::U32)?.cast(DType::I64);
    bits(imaginary)?.shift_left(32)?.binary(Op::BitwiseOr, bits(real)?)
}

pub fn real(cx: Context) -> Result<Value> {
    cx.input(0)?.cast(DType::I32)?.bitcast(DType::F32)
}

pub fn imaginary(cx: Context) -> Result<Value> {
    cx.input(0)?.shift_right(32)?.cast(DType::I32)?.bitcast(DType::F32)
}

pub fn magnitude(cx: Context) -> Result<Value> {
    library("hypot", &[real(cx)?, imaginary(cx)?])
}

/// The last two axes are cut or padded with zeros to the lengths of the transform.
pub fn rfft2d(cx: Context) -> Result<Value> {
    let (x, lengths) = (cx.input(0)?, cx.sizes(1, "lengths", 2)?);
    ensure!(x.rank() >= 2, "its input is {}; expected a rank of at least 2", x.ty());
    let shape = x.shape();
    let (batch, plane) = shape.split_at(shape.len() - 2);
    let mut planes = x.reshape(&[batch.iter().product(), plane[0], plane[1]])?;
    for (axis, (&extent, &length)) in (1..).zip(plane.iter().zip(&lengths)) {
        planes = planes.slice_axis(axis, 0, extent.min(length))?.pad_axis(
            axis,
            [0, length.saturating_sub(extent)],
            0,
        )?;
    }
    let parts = cx.graph.push(Op::Rfft2d { local_bound: false }, &[planes])?;
    join(parts[0], parts[1])?.reshape(&[batch, &parts[0].shape()[1..]].concat())
}
