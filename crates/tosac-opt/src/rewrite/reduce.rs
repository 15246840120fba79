//! Reductions in the forms that have kernels.

use tosac_ir::{Builder, DType, NanMode, Op, Result, Tensor, TensorType, ValueId};

use super::{Replacement, Site, one};
use crate::fuse::reduced_axis;

/// The same reduction along `axis`.
fn along(op: &Op, new: usize) -> Op {
    let mut op = op.clone();
    if let Op::ReduceAll { axis }
    | Op::ReduceAny { axis }
    | Op::ReduceSum { axis }
    | Op::ReduceProduct { axis }
    | Op::ReduceMax { axis, .. }
    | Op::ReduceMin { axis, .. } = &mut op
    {
        *axis = new;
    }
    op
}

/// The same reduction along two neighbouring axes is one along both.
pub fn merge(site: &mut Site) -> Replacement {
    let Some(outer) = reduced_axis(site.op) else { return Ok(None) };
    if site.ty(0).shape[outer] == 1 {
        return one(Ok(site.inputs[0]));
    }
    let Some(first) = site.producer(0).filter(|_| site.sole[0]) else { return Ok(None) };
    let Some(inner) = reduced_axis(&first.op).filter(|&inner| along(site.op, inner) == first.op) else {
        return Ok(None);
    };
    let shape = site.builder.ty(first.inputs[0]).shape.clone();
    let (low, high) = (inner.min(outer), inner.max(outer));
    if shape[low + 1..high].iter().any(|&extent| extent > 1) {
        return Ok(None);
    }
    let merged = [&shape[..low], &shape[low..=high], &shape[high + 1..]].map(|part| part.iter().product());
    let flat = site.builder.reshape(first.inputs[0], &merged)?;
    let reduced = site.builder.op(along(site.op, 1), &[flat])?;
    one(site.builder.reshape(reduced, &site.results[0].shape))
}

/// The plan checks one truth value at a time.
pub fn assert_all(site: &mut Site) -> Replacement {
    if !matches!(site.op, Op::Assert { .. }) || site.ty(0).elements() == 1 {
        return Ok(None);
    }
    let flat = site.builder.reshape(site.inputs[0], &[site.ty(0).elements()])?;
    let all = site.builder.op(Op::ReduceAll { axis: 0 }, &[flat])?;
    site.builder.push(site.op.clone(), &[all]).map(Some)
}

/// The first largest element is the one whose distance from the end is largest.
pub fn argmax(site: &mut Site) -> Replacement {
    let Op::ArgMax { axis, nan_mode } = *site.op else { return Ok(None) };
    let (ty, input, b) = (site.ty(0), site.inputs[0], &mut *site.builder);
    let last = ty.shape[axis] as i64 - 1;
    let mut shape = vec![1; ty.rank()];
    shape[axis] = ty.shape[axis];
    let distances = b.constant(Tensor::from_ints(TensorType::new(DType::I32, shape), (0..=last).rev()));
    let largest = Op::ReduceMax { axis, nan_mode };
    let bits = i64::BITS - last.leading_zeros();
    let distance = if ty.dtype.is_integer() && ty.dtype.bits() + bits < 32 {
        // One pass: the distance rides in the low bits of the value.
        let wide = b.cast(input, DType::I32)?;
        let raised = with(b, Op::LogicalLeftShift, wide, bits.into())?;
        let keys = b.binary(Op::Add, raised, distances)?;
        let best = b.op(largest, &[keys])?;
        with(b, Op::BitwiseAnd, best, (1 << bits) - 1)?
    } else {
        let skips_nans = ty.dtype.is_float() && nan_mode == NanMode::Ignore;
        let numbers = match skips_nans.then(|| b.scalar_like(input, f64::NEG_INFINITY)) {
            Some(least) => b.binary(Op::Maximum { nan_mode }, input, least)?,
            None => input,
        };
        let best = b.op(largest.clone(), &[numbers])?;
        let mut wins = b.binary(Op::Equal, input, best)?;
        if ty.dtype.is_float() && !skips_nans {
            let is_number = b.binary(Op::Equal, input, input)?;
            let is_nan = b.op(Op::LogicalNot, &[is_number])?;
            wins = b.binary(Op::LogicalOr, wins, is_nan)?;
        }
        // Where all are NaNs none wins, and the first is taken.
        let (none, first) = (b.scalar_like(distances, -1), b.scalar_like(distances, last));
        let candidates = b.op(Op::Select, &[wins, distances, none])?;
        let distance = b.op(largest, &[candidates])?;
        let is_missing = b.binary(Op::Equal, distance, none)?;
        b.op(Op::Select, &[is_missing, first, distance])?
    };
    let end = b.scalar_like(distance, last);
    let position = b.binary(Op::Sub, end, distance)?;
    one(b.reshape(position, &site.results[0].shape))
}

fn with(b: &mut Builder, op: Op, value: ValueId, constant: i64) -> Result<ValueId> {
    let constant = b.scalar_like(value, constant);
    b.binary(op, value, constant)
}
