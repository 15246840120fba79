//! Matrix products.

use tosac_ir::{DType, Op};

use super::convert::dequantize_with;
use super::dynamic::{self, Spread};
use super::layer::{Layer, Layout};
use crate::tflite::context::Context;
use crate::tflite::quantization::{Multiplier, Rule, rescale_by};
use crate::tflite::value::{Value, broadcast_shapes};
use crate::tflite::{Result, ensure, unsupported};

const DENSE: Layout = Layout {
    input: 0,
    weights: 1,
    bias: 2,
    channel_axis: 0,
    activation: 0,
    bias_type: Some(4),
    is_dense: true,
};

/// `[rows, depth]` times the transpose of `[units, depth]`, plus a bias in the type of the sums, as
/// `[1, 1, rows, units]`. Constant weights make it a convolution, for which they can be packed ahead of time.
pub fn dense_sums<'g>(
    x: Value<'g>,
    weights: Value<'g>,
    bias: Value<'g>,
    zeros: [Value<'g>; 2],
) -> Result<Value<'g>> {
    let ([rows, depth], [units, weight_depth]) = (x.extents("the input")?, weights.extents("the weights")?);
    let acc_type = bias.dtype();
    if weights.data().is_none() || rows == 0 {
        let factors = [x.expand_rank(3)?, weights.transpose(&[1, 0])?.expand_rank(3)?, zeros[0], zeros[1]];
        return x.graph.op(Op::MatMul { acc_type }, &factors)?.plus(bias)?.expand_rank(4);
    }
    let op = Op::Conv2d { pad: [0; 4], stride: [1; 2], dilation: [1; 2], acc_type, local_bound: false };
    let (x, weights) = (x.reshape(&[1, 1, rows, depth])?, weights.reshape(&[units, 1, 1, weight_depth])?);
    x.graph.op(op, &[x, weights, bias, zeros[0], zeros[1]])
}

pub fn fully_connected(cx: Context) -> Result<Value> {
    if cx.option(1, 0u8)? != 0 {
        unsupported!("shuffled weights");
    }
    let layer = Layer::read(cx, DENSE)?;
    let (x, [units, depth]) = (layer.input, layer.weights.extents("the weights")?);
    let (keep_rank, mut shape) = (cx.flag(2)?, x.shape());
    ensure!(
        x.elements().checked_rem(depth) == Some(0) && (!keep_rank || shape.pop() == Some(depth)),
        "the input {} does not make rows of {depth} for the weights {}",
        x.ty(),
        layer.weights.ty(),
    );
    let rows = x.elements() / depth;
    let sums = dense_sums(x.reshape(&[rows, depth])?, layer.weights, layer.bias, layer.zero_points())?;
    shape = if keep_rank { [&shape[..], &[units]].concat() } else { vec![rows, units] };
    layer.finish(sums, layer.channels())?.reshape(&shape)
}

/// The operand with its last two axes swapped if `swap` says so.
fn oriented(x: Value, swap: bool) -> Result<Value> {
    let rank = x.rank();
    ensure!(rank >= 2, "an input is {}; expected a rank of at least 2", x.ty());
    let mut perms: Vec<usize> = (0..rank).collect();
    if swap {
        perms.swap(rank - 2, rank - 1);
    }
    x.transpose(&perms)
}

pub fn batch_matmul(cx: Context) -> Result<Value> {
    let (left, mut right) = (cx.input(0)?, cx.input(1)?);
    let is_dynamic = dynamic::applies(left, cx.tensor(1)?);
    if left.dtype().is_float() && !is_dynamic {
        right = dequantize_with(right, cx.tensor(1)?)?;
    }
    let (left, right) = (oriented(left, cx.flag(0)?)?, oriented(right, cx.flag(1)?)?);
    if is_dynamic {
        return dynamic::batch_matmul(left, right, cx.tensor(1)?, Spread::from_flag(cx.flag(2)?));
    }
    let zero = |x: Value, zero_point: i64| cx.graph.single(x.dtype(), zero_point);
    if left.dtype().is_float() || cx.output_dtype()? == DType::I32 {
        return batch_sums(left, right, cx.output_dtype()?, [zero(left, 0), zero(right, 0)], Ok);
    }
    let (first, second, output) = (cx.affine(0)?, cx.affine(1)?, cx.output_affine()?);
    let multiplier = Multiplier::new(first.wide_scale() * second.wide_scale() / output.wide_scale());
    let (sum_type, rule) =
        if first.dtype == DType::I16 { (DType::I48, Rule::Short) } else { (DType::I32, Rule::Double) };
    let zeros = [zero(left, first.zero_point), zero(right, second.zero_point)];
    batch_sums(left, right, sum_type, zeros, |sums| rescale_by(rule, sums, 0, &[multiplier], output))
}

/// `finish` of the products of two stacks of matrices, whose leading axes broadcast.
pub fn batch_sums<'g>(
    left: Value<'g>,
    right: Value<'g>,
    acc_type: DType,
    zeros: [Value<'g>; 2],
    finish: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (left_shape, right_shape) = (left.shape(), right.shape());
    let (left_batch, right_batch) = (&left_shape[..left.rank() - 2], &right_shape[..right.rank() - 2]);
    let (rows, depth) = (left_shape[left_batch.len()], left_shape[left_batch.len() + 1]);
    let (right_depth, columns) = (right_shape[right_batch.len()], right_shape[right_batch.len() + 1]);
    ensure!(depth == right_depth, "it multiplies rows of {depth} by columns of {right_depth}");
    let batch = broadcast_shapes(left_batch, right_batch)?;
    let shape = [&batch[..], &[rows, columns]].concat();

    let stack = |x: Value<'g>, matrix: [usize; 2]| {
        let x = x.broadcast_to(&[&batch[..], &matrix].concat())?;
        x.reshape(&[batch.iter().product(), matrix[0], matrix[1]])
    };
    let sums = if right_batch.iter().all(|&extent| extent == 1) {
        // One matrix serves the whole batch, which is then only more rows.
        let all_rows = left.reshape(&[left_shape[..left.rank() - 1].iter().product(), depth])?;
        let matrix = right.reshape(&[depth, columns])?;
        match matrix.data() {
            Some(_) => {
                dense_sums(all_rows, matrix.transpose(&[1, 0])?, left.graph.single(acc_type, 0), zeros)?
            }
            None => left.graph.op(
                Op::MatMul { acc_type },
                &[all_rows.expand_rank(3)?, matrix.expand_rank(3)?, zeros[0], zeros[1]],
            )?,
        }
    } else {
        let factors = [stack(left, [rows, depth])?, stack(right, [depth, columns])?, zeros[0], zeros[1]];
        left.graph.op(Op::MatMul { acc_type }, &factors)?
    };
    finish(sums)?.reshape(&shape)
}
