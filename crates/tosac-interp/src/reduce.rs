//! Reductions: along one axis, running, and into places by index.

use std::iter::{Copied, StepBy, Take};
use std::slice::Iter;

use tosac_ir::{Combine, NanMode, Op, Tensor, TensorType};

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

pub fn running_sum(input: &Tensor, exclusive: bool, reverse: bool) -> Tensor {
    fn sums<T: Copy + Default>(
        mut values: Vec<T>,
        shape: &[usize],
        [exclusive, reverse]: [bool; 2],
        add: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let (length, columns) = (shape[1], shape[2]);
        for (block, column) in (0..shape[0]).flat_map(|block| (0..columns).map(move |column| (block, column)))
        {
            let mut sum = T::default();
            for row in (0..length).map(|step| if reverse { length - 1 - step } else { step }) {
                let (value, before) = (&mut values[(block * length + row) * columns + column], sum);
                sum = add(sum, *value);
                *value = if exclusive { before } else { sum };
            }
        }
        values
    }
    let (ty, how) = (input.ty().clone(), [exclusive, reverse]);
    match ty.dtype.is_float() {
        true => Tensor::from_floats(
            ty,
            sums(input.floats(), input.shape(), how, |a, b| input.dtype().round(a + b)),
        ),
        false => Tensor::from_ints(ty, sums(input.ints(), input.shape(), how, i64::wrapping_add)),
    }
}

pub fn scatter(combine: Combine, values: &Tensor, indices: &Tensor, input: &Tensor) -> Tensor {
    let (ty, dtype, written) = (values.ty().clone(), values.dtype(), indices.shape()[1]);
    let (rows, width) = (ty.shape[1], ty.shape[2]);
    let inside = indices.ints().into_iter().enumerate().filter(|(_, index)| (0..rows as i64).contains(index));
    let moves = inside.flat_map(|(from, index)| {
        let to = from / written * rows + index as usize;
        (0..width).map(move |column| (from * width + column, to * width + column))
    });
    if dtype.is_float() {
        let (mut result, input) = (values.floats(), input.floats());
        for (from, to) in moves {
            let (new, old) = (input[from], result[to]);
            result[to] = match combine {
                Combine::Sum => dtype.round(old + new),
                Combine::Product => dtype.round(old * new),
                Combine::Max if new > old => new,
                Combine::Min if new < old => new,
                Combine::Max | Combine::Min => old,
            };
        }
        return Tensor::from_floats(ty, result);
    }
    let (mut result, input) = (values.ints(), input.ints());
    let join = match combine {
        Combine::Sum => i64::wrapping_add,
        Combine::Product => i64::wrapping_mul,
        Combine::Max => i64::max,
        Combine::Min => i64::min,
    };
    moves.for_each(|(from, to)| result[to] = join(result[to], input[from]));
    Tensor::from_ints(ty, result)
}
