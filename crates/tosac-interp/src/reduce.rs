//! Reductions along one axis.

use std::iter::{Copied, StepBy, Take};
use std::slice::Iter;

use tosac_ir::{NanMode, Op, Tensor, TensorType};

use crate::number::{maximum, minimum};

type Lane<'a, T> = Copied<Take<StepBy<Iter<'a, T>>>>;

/// For each result in turn, the elements that it is made from.
fn lanes<'a, T: Copy>(values: &'a [T], shape: &[usize], axis: usize) -> impl Iterator<Item = Lane<'a, T>> {
    let (outer, extent): (usize, _) = (shape[..axis].iter().product(), shape[axis]);
    let inner: usize = shape[axis + 1..].iter().product();
    (0..outer * inner).map(move |result| {
        let first = result / inner * extent * inner + result % inner;
        values.get(first..).unwrap_or_default().iter().step_by(inner).take(extent).copied()
    })
}

pub fn reduce(op: &Op, input: &Tensor, axis: usize, ty: TensorType) -> Tensor {
    if ty.dtype.is_float() {
        let fold = |lane: Lane<f64>| match *op {
            Op::ReduceMax { nan_mode, .. } => {
                lane.reduce(|a, b| maximum(a, b, nan_mode)).unwrap_or(f64::NEG_INFINITY)
            }
            Op::ReduceMin { nan_mode, .. } => {
                lane.reduce(|a, b| minimum(a, b, nan_mode)).unwrap_or(f64::INFINITY)
            }
            Op::ReduceProduct { .. } => lane.product(),
            _ => lane.fold(0.0, |a, b| a + b),
        };
        return Tensor::from_floats(ty, lanes(&input.floats(), input.shape(), axis).map(fold));
    }
    let (least, greatest) = ty.dtype.int_range();
    let fold = |lane: Lane<i64>| match op {
        Op::ReduceMax { .. } | Op::ReduceAny { .. } => lane.fold(least, i64::max),
        Op::ReduceMin { .. } | Op::ReduceAll { .. } => lane.fold(greatest, i64::min),
        Op::ReduceProduct { .. } => lane.fold(1, i64::wrapping_mul),
        _ => lane.fold(0, i64::wrapping_add),
    };
    Tensor::from_ints(ty, lanes(&input.ints(), input.shape(), axis).map(fold))
}

/// The position of the first element that no later one beats.
fn winner<T: Copy>(lane: Lane<T>, beats: impl Fn(T, T) -> bool) -> i64 {
    let best = lane.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
    best.expect("the axis is not empty").0 as i64
}

pub fn argmax(input: &Tensor, axis: usize, nan_mode: NanMode, ty: TensorType) -> Tensor {
    if !input.dtype().is_float() {
        let beats = |next: i64, best: i64| next > best;
        return Tensor::from_ints(
            ty,
            lanes(&input.ints(), input.shape(), axis).map(|lane| winner(lane, beats)),
        );
    }
    let beats = |next: f64, best: f64| match nan_mode {
        NanMode::Propagate => next > best || (next.is_nan() && !best.is_nan()),
        NanMode::Ignore => next > best || (best.is_nan() && !next.is_nan()),
    };
    Tensor::from_ints(ty, lanes(&input.floats(), input.shape(), axis).map(|lane| winner(lane, beats)))
}
