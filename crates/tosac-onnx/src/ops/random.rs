//! Random numbers, as a hash of the seed, the run's number, the operator and the position. They are the same on
//! every machine, and differ from ONNX Runtime's.

use std::f64::consts::TAU;

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, sizes};

use super::volume;
use crate::context::{Context, required};
use crate::{Result, unsupported};

/// MurmurHash3's finalizer, on `i32`.
fn mix<'g>(x: Value<'g>) -> Result<Value<'g>> {
    let fold = |x: Value<'g>, by: i32| x.binary(Op::BitwiseXor, x.binary(Op::LogicalRightShift, by)?);
    fold(fold(fold(x, 16)?.times(0x85eb_ca6b_u32 as i32)?, 13)?.times(0xc2b2_ae35_u32 as i32)?, 16)
}

/// Floats from 0 up to but not including 1. An operator with a `seed` of its own ignores the model's.
pub fn unit_numbers<'g>(cx: Context<'g>, shape: &[usize], seed: Option<f64>) -> Result<Value<'g>> {
    let session = cx.frame.session;
    if !std::ptr::eq(cx.graph, session.graph) {
        unsupported!("random numbers inside a branch or a loop, where shapes must be fixed");
    }
    let (seed, draw) =
        (seed.map_or(session.seed, f64::to_bits), session.draws.replace(session.draws.get() + 1));
    let mut key = cx.graph.value(session.run_number).bitcast(DType::I32)?;
    for word in [seed, seed >> 32, draw, 0x9e37_79b9] {
        key = mix(key.plus(word as i32)?)?;
    }
    let positions = cx.graph.iota(volume(shape), 0, 1)?;
    let bits = mix(mix(positions.plus(key)?)?.binary(Op::BitwiseXor, key)?)?;
    bits.binary(Op::LogicalRightShift, 8)?.cast(DType::F32)?.times(2_f64.powi(-24))?.reshape(shape)
}

/// The result's shape and type: those that the attributes state, or else the input's.
fn result(cx: Context) -> Result<(Vec<usize>, DType)> {
    let (shape, dtype) = match cx.optional(0)? {
        Some(like) => (like.shape(), like.dtype()),
        None => (sizes(&required(cx.ints("shape")?, "shape")?, "an extent")?, DType::F32),
    };
    Ok((shape, cx.dtype("dtype")?.unwrap_or(dtype)))
}

pub fn uniform(cx: Context) -> Result<Value> {
    let ((shape, dtype), low, high) = (result(cx)?, cx.float("low", 0.0)?, cx.float("high", 1.0)?);
    unit_numbers(cx, &shape, cx.optional_float("seed")?)?.times(high - low)?.plus(low)?.cast(dtype)
}

/// By Box and Muller's transform.
pub fn normal(cx: Context) -> Result<Value> {
    let ((shape, dtype), seed) = (result(cx)?, cx.optional_float("seed")?);
    let radius =
        unit_numbers(cx, &shape, seed)?.subtracted_from(1)?.unary(Op::Log)?.times(-2)?.unary(Op::Sqrt)?;
    let standard = unit_numbers(cx, &shape, seed)?.times(TAU)?.unary(Op::Cos)?.times(radius)?;
    standard.times(cx.float("scale", 1.0)?)?.plus(cx.float("mean", 0.0)?)?.cast(dtype)
}

pub fn bernoulli(cx: Context) -> Result<Value> {
    let (shape, dtype) = result(cx)?;
    unit_numbers(cx, &shape, cx.optional_float("seed")?)?.less(cx.input(0)?.cast(DType::F32)?)?.cast(dtype)
}
