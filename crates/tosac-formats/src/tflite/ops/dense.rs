//! Matrix products.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, batch_sums, dense_sums};

use super::convert::dequantize_with;
use super::dynamic;
use super::layer::Layer;
use super::positions::Positions;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Multiplier, Rule, rescale_by};
use crate::tflite::{Result, ensure, unsupported};

const DENSE: Positions = Positions { input: 0, weights: 1, bias: 2, channel_axis: 0, is_dense: true };

pub fn fully_connected(cx: Context) -> Result<Value> {
    if cx.option::<u8>("weights_format")? != 0 {
        unsupported!("shuffled weights");
    }
    let layer = Layer::read(cx, DENSE)?;
    let block = cx.tensor(1)?.quantization.blocks.map(|blocks| blocks.block_size);
    let (x, [units, depth]) = (layer.input, layer.weights.extents("the weights")?);
    let (keep_rank, mut shape) = (cx.flag("keep_num_dims")?, x.shape());
    ensure!(
        x.elements().checked_rem(depth) == Some(0) && (!keep_rank || shape.pop() == Some(depth)),
        "the input {} does not make rows of {depth} for the weights {}",
        x.ty(),
        layer.weights.ty(),
    );
    let rows = x.elements() / depth;
    let x = x.reshape(&[rows, depth])?;
    let sums = match block.filter(|_| layer.weights.data().is_some_and(|data| data.blocks().is_some())) {
        // LiteRT rounds these activations to bytes too, a whole row at a time.
        Some(block) => cx.graph.op(Op::RoundedDense { block }, &[x, layer.weights])?.plus(layer.bias)?,
        None => dense_sums(x, layer.weights, layer.bias, layer.zero_points())?,
    };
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
    let (left, right) = (oriented(left, cx.flag("adj_x")?)?, oriented(right, cx.flag("adj_y")?)?);
    if is_dynamic {
        return dynamic::batch_matmul(left, right, cx.tensor(1)?);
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
