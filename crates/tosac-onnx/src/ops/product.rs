//! Matrix products.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, batch_sums, dense_sums};

use super::elementwise::Activation;
use super::gather::part;
use super::layer::{Factor, Layer};
use super::shape::{with_axis, without_axes};
use super::volume;
use crate::context::Context;
use crate::item::Item;
use crate::layout::{move_axis, permute};
use crate::{Result, ensure, invalid, unsupported};

/// The sums of NumPy's `matmul`.
pub fn multiply<'g>(left: impl Into<Factor<'g>>, right: impl Into<Factor<'g>>) -> Result<Value<'g>> {
    let (left, right): (Factor, Factor) = (left.into(), right.into());
    let (a, b) = (left.value, right.value);
    ensure!(a.rank() > 0 && b.rank() > 0, "it multiplies {} by {}", a.ty(), b.ty());
    let (rows, columns) = (a.expand_rank(2)?, if b.rank() == 1 { b.along(0, 2)? } else { b });
    let sums = if a.dtype().is_integer() && a.dtype().bits() >= 32 {
        ensure!(
            rows.shape()[rows.rank() - 1] == columns.shape()[columns.rank() - 2],
            "it multiplies {} by {}",
            a.ty(),
            b.ty()
        );
        let products = with_axis(rows, rows.rank())?.times(with_axis(columns, columns.rank() - 2)?)?;
        without_axes(products.sum(products.rank() - 2)?, &[products.rank() - 2])?
    } else {
        batch_sums(rows, columns, left.sum_type(), [left.zero_point(), right.zero_point()], Ok)?
    };
    let added = [(a.rank() == 1).then(|| sums.rank() - 2), (b.rank() == 1).then(|| sums.rank() - 1)];
    without_axes(sums, &added.into_iter().flatten().collect::<Vec<_>>())
}

fn last_axis(rank: usize) -> usize {
    rank.saturating_sub(1)
}

pub fn matmul(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let rank = cx.shape(1)?.len();
    let layer = Layer::read(cx, (rank >= 2).then(|| rank - 1))?;
    layer.finish(cx, None, last_axis, |_| multiply(layer.input, layer.weights))
}

/// The sums of a product of two matrices, either of which the attributes may transpose, from a bias for each column.
pub fn general_sums<'g>(
    cx: Context<'g>,
    left: Factor<'g>,
    right: Factor<'g>,
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let turn = |x: Value<'g>, turns: bool| permute(x, if turns { &[1, 0] } else { &[0, 1] });
    let (rows, units) =
        (turn(left.value, cx.flag("transA", false)?)?, turn(right.value, !cx.flag("transB", false)?)?);
    let ([count, depth], [width, other]) =
        (rows.extents("the first input")?, units.extents("the second input")?);
    ensure!(depth == other, "it multiplies rows of {depth} by columns of {other}");
    if rows.dtype().is_integer() && rows.dtype().bits() >= 32 {
        unsupported!("the type {}", rows.dtype());
    }
    let bias = bias.unwrap_or(cx.graph.single(left.sum_type(), 0));
    dense_sums(rows, units, bias, [left.zero_point(), right.zero_point()])?.reshape(&[count, width])
}

/// Whether a bias of this shape is the same for each row.
pub fn is_by_column(shape: &[usize]) -> bool {
    matches!(shape, [] | [_] | [1, _])
}

pub fn gemm(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let (alpha, beta) = (cx.float("alpha", 1.0)?, cx.float("beta", 1.0)?);
    let layer = Layer::read(cx, Some(usize::from(!cx.flag("transB", false)?)))?;
    let sums = |bias| general_sums(cx, layer.input, layer.weights, bias);
    if alpha == 1.0 && (!cx.has(2) || beta == 1.0 && is_by_column(&cx.shape(2)?)) {
        return layer.finish(cx, Some(2), last_axis, sums);
    }
    let scaled = layer.finish(cx, None, last_axis, sums)?.tensor()?.times(alpha)?;
    match cx.optional(2)?.filter(|_| beta != 0.0) {
        Some(bias) => scaled.plus(bias.times(beta)?.broadcast_to(&scaled.shape())?).map(Item::from),
        None => Ok(scaled.into()),
    }
}

pub fn fused_gemm(cx: Context) -> Result<Value> {
    let name = crate::context::required(cx.optional_text("activation")?, "activation")?;
    Activation::new(name, |name| cx.optional_float(&format!("activation_{name}")))?.apply(gemm(cx)?.tensor()?)
}

pub fn fused_matmul(cx: Context) -> Result<Value> {
    let operand = |position: usize, side: &str| {
        let mut x = cx.input(position)?;
        let [turns_batch, turns] = ["Batch", ""].map(|part| cx.flag(&format!("trans{part}{side}"), false));
        if turns_batch? && x.rank() > 2 {
            x = move_axis(x, 0, x.rank() - 2)?;
        }
        if turns? && x.rank() > 1 { move_axis(x, x.rank() - 1, x.rank() - 2) } else { Ok(x) }
    };
    multiply(operand(0, "A")?, operand(1, "B")?)?.times(cx.float("alpha", 1.0)?)
}

/// Gaussian elimination, which takes the largest pivot of each column.
pub fn determinant(cx: Context) -> Result<Value> {
    let (x, shape) = (cx.input(0)?, cx.shape(0)?);
    let &[ref batch @ .., size, columns] = &shape[..] else {
        invalid!("its input is {}; expected matrices", x.ty())
    };
    ensure!(size == columns, "its input is {}; expected square matrices", x.ty());
    let count = volume(batch);
    let (mut rest, mut result) =
        (x.reshape(&[count, size, size])?, cx.graph.scalar(x.dtype(), 1).broadcast_to(&[count])?);
    for size in (1..=size).rev() {
        let magnitudes = part(rest, 2, 0)?.unary(Op::Abs)?;
        let best = magnitudes.unary(Op::ArgMax { axis: 1, nan_mode: NanMode::Propagate })?.along(0, 2)?;
        let (top, below) = (cx.graph.op(Op::Gather, &[rest, best])?, cx.graph.iota(size - 1, 1, 2)?.plus(1)?);
        let others = cx
            .graph
            .op(Op::Gather, &[rest, below.equal(best)?.select(cx.graph.scalar(DType::I32, 0), below)?])?;
        let pivot = top.slice_axis(2, 0, 1)?;
        let signed = best.along(0, 3)?.equal(0)?.select(pivot, pivot.negated()?)?;
        result = result.times(signed.reshape(&[count])?)?;
        let ratios = pivot.cast(DType::Bool)?.select(others.slice_axis(2, 0, 1)?.over(pivot)?, 0)?;
        rest = others.minus(ratios.times(top)?)?.slice_axis(2, 1, size - 1)?;
    }
    result.reshape(batch)
}
