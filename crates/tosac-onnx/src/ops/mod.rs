//! The legalization of each operator. A function takes the operator's context and returns its results.
//!
//! Where the specification leaves something open, results follow ONNX Runtime.

pub mod arithmetic;
pub mod attention;
pub mod blocks;
pub mod branch;
pub mod convolution;
pub mod einsum;
pub mod elementwise;
pub mod gather;
pub mod generate;
pub mod grouped;
mod layer;
pub mod loops;
pub mod loss;
pub mod normalize;
pub mod pool;
pub mod product;
pub mod quantize;
pub mod quantized;
pub mod random;
pub mod recurrent;
pub mod reduce;
pub mod resize;
pub mod rotary;
pub mod sample;
pub mod select;
pub mod sequence;
pub mod shape;
pub mod signal;
pub mod slice;
mod tabulate;
mod window;

use tosac_ir::{DType, Op};
use tosac_legalize::{Emitter, Value, resolve_axis};

use crate::{Result, ensure};

/// Axes that may count from the end, each of which must come once.
fn distinct_axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(listed.len() <= rank, "it lists {} axes for rank {rank}", listed.len());
    let axes = listed.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|at| !axes[..at].contains(&axes[at])), "the axes {listed:?} name one twice");
    Ok(axes)
}

/// The product of extents, which stops growing where a tensor would be refused anyway.
fn volume(extents: &[usize]) -> usize {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(extent))
}

fn zeros<'g>(graph: &'g Emitter, dtype: DType, shape: &[usize]) -> Result<Value<'g>> {
    graph.scalar(dtype, 0).broadcast_to(shape)
}

/// A cast in which floats become integers by rounding towards zero.
fn convert(x: Value, to: DType) -> Result<Value> {
    if !x.dtype().is_float() || !to.is_integer() {
        return x.cast(to);
    }
    let x = x.cast(DType::F32)?;
    x.less(0)?.select(x.unary(Op::Ceil)?, x.unary(Op::Floor)?)?.cast(to)
}
