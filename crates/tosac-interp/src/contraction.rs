//! Convolutions and matrix products.

use tosac_ir::{DType, Op, Tensor, TensorType};

use crate::layout::transpose;
use crate::window::each_window;

/// An operand with its zero point taken off.
trait Factor: Copy {
    type Sum: Copy + Default;

    fn add_product(self, other: Self, sum: Self::Sum) -> Self::Sum;
}

/// Holds any difference of 8-bit numbers. Most models need no more, and run several times as fast for it.
impl Factor for i16 {
    type Sum = i32;

    fn add_product(self, other: Self, sum: i32) -> i32 {
        sum.wrapping_add(i32::from(self).wrapping_mul(other.into()))
    }
}

impl Factor for i64 {
    type Sum = i64;

    fn add_product(self, other: Self, sum: i64) -> i64 {
        sum.wrapping_add(self.wrapping_mul(other))
    }
}

impl Factor for f64 {
    type Sum = f64;

    fn add_product(self, other: Self, sum: f64) -> f64 {
        sum + self * other
    }
}

pub fn contract(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let (input, weight) = (inputs[0], output_channels_last(op, inputs[1]));
    let shapes = [input.shape(), weight.shape(), &ty.shape];
    let bias = match op {
        Op::MatMul { .. } => Tensor::zeros(TensorType::new(ty.dtype, [1])),
        _ => inputs[2].clone(),
    };
    if ty.dtype.is_float() {
        let sums = sums(op, &input.floats(), &weight.floats(), shapes);
        return Tensor::from_floats(
            ty,
            sums.iter().zip(bias.floats().iter().cycle()).map(|(sum, bias)| sum + bias),
        );
    }
    let centred = |tensor: &Tensor, zero_point: &Tensor| {
        let zero_point = zero_point.get(0).as_int();
        tensor.ints().into_iter().map(move |value| value - zero_point)
    };
    let [.., input_zp, weight_zp] = inputs else { unreachable!() };
    let factors = [centred(input, input_zp), centred(&weight, weight_zp)];
    let sums = if input.dtype().size() == 1 && weight.dtype().size() == 1 && ty.dtype == DType::I32 {
        let [input, weight] = factors.map(|values| values.map(|value| value as i16).collect::<Vec<_>>());
        sums(op, &input, &weight, shapes).into_iter().map(i64::from).collect()
    } else {
        let [input, weight] = factors.map(Vec::from_iter);
        sums(op, &input, &weight, shapes)
    };
    Tensor::from_ints(
        ty,
        sums.iter().zip(bias.ints().iter().cycle()).map(|(sum, &bias)| sum.wrapping_add(bias)),
    )
}

/// Convolution weights as `[kernel axes.., IC, OC]`, which makes each tap a matrix like those of `MatMul`.
fn output_channels_last(op: &Op, weight: &Tensor) -> Tensor {
    if matches!(op, Op::MatMul { .. } | Op::DepthwiseConv2d { .. }) {
        return weight.clone();
    }
    let mut perms: Vec<usize> = (0..weight.ty().rank()).collect();
    let mut ty = weight.ty().clone();
    perms.rotate_left(1);
    ty.shape.rotate_left(1);
    transpose(weight, &perms, ty)
}

/// Adds `row` times `matrix` to `sums`.
fn add_row_product<T: Factor>(sums: &mut [T::Sum], row: &[T], matrix: &[T]) {
    for (&value, weights) in row.iter().zip(matrix.chunks_exact(sums.len())) {
        for (sum, &weight) in sums.iter_mut().zip(weights) {
            *sum = value.add_product(weight, *sum);
        }
    }
}

fn sums<T: Factor>(op: &Op, input: &[T], weight: &[T], shapes: [&[usize]; 3]) -> Vec<T::Sum> {
    let [input_shape, weight_shape, output_shape] = shapes;
    let (outer, &[depth, columns]) = weight_shape.split_last_chunk().expect("weights have rank 3 or more");
    let row = |index: usize| &input[index * depth..][..depth];
    let matrix = |index: usize| &weight[index * depth * columns..][..depth * columns];
    let mut results = vec![T::Sum::default(); output_shape.iter().product()];
    let mut pixels = results.chunks_exact_mut(output_shape[output_shape.len() - 1]);
    if let Op::MatMul { .. } = op {
        for (index, sums) in pixels.enumerate() {
            add_row_product(sums, row(index), matrix(index / output_shape[1]));
        }
        return results;
    }
    each_window(op, input_shape, outer, output_shape, |taps| {
        let sums = pixels.next().expect("one window for each pixel");
        for tap in taps {
            let (row, matrix) = (row(tap.pixel), matrix(tap.kernel));
            if let Op::DepthwiseConv2d { .. } = op {
                let channels = sums.chunks_exact_mut(columns).zip(matrix.chunks_exact(columns));
                for (&value, (sums, weights)) in row.iter().zip(channels) {
                    sums.iter_mut()
                        .zip(weights)
                        .for_each(|(sum, &weight)| *sum = value.add_product(weight, *sum));
                }
            } else {
                add_row_product(sums, row, matrix);
            }
        }
    });
    results
}
