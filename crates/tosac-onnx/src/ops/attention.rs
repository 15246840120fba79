//! Attention. It is the graph's own operator, unless the model asks to see the scores.

use tosac_ir::{DType, Op};
use tosac_legalize::{Attending, Value};

use super::normalize::softmax;
use super::product::multiply;
use super::shape::join;
use super::slice::cut;
use crate::context::Context;
use crate::layout::{self, permute};
use crate::{Result, ensure, unsupported};

const NEVER: f64 = f64::NEG_INFINITY;

/// From `[batch, tokens, heads * size]` to `[batch, heads, tokens, size]`.
fn split_heads(x: Value, heads: usize) -> Result<Value> {
    let [batch, tokens, width] = x.extents("an input")?;
    permute(layout::reshape(x, &[batch, tokens, heads, width / heads])?, &[0, 2, 1, 3])
}

fn merge_heads(x: Value) -> Result<Value> {
    let [batch, heads, tokens, size] = x.extents("the result")?;
    layout::reshape(permute(x, &[0, 2, 1, 3])?, &[batch, tokens, heads * size])
}

/// A product in which several heads of `rows` share each head of `matrices`.
fn by_head<'g>(rows: Value<'g>, matrices: Value<'g>) -> Result<Value<'g>> {
    let ([batch, heads, tokens, size], [_, shared, _, width]) =
        (rows.extents("the queries")?, matrices.extents("the keys")?);
    ensure!(heads.checked_rem(shared) == Some(0), "{heads} heads cannot share {shared}");
    multiply(rows.reshape(&[batch, shared, heads / shared * tokens, size])?, matrices)?
        .reshape(&[batch, heads, tokens, width])
}

fn scale(queries: Value, given: Option<f64>) -> Result<f64> {
    Ok(given.unwrap_or(1.0 / (queries.extents::<4>("the queries")?[3] as f64).sqrt()))
}

fn plain(scale: f64, causal: bool) -> Op {
    Op::Attention {
        scale: scale.into(),
        cap: 0.0.into(),
        causal,
        window: 0,
        limited: false,
        zero_nans: false,
    }
}

/// The past keys and values, from the input at `first` and the next.
fn past<'g>(cx: Context<'g>, first: usize) -> Result<Option<[Value<'g>; 2]>> {
    cx.optional(first)?.map(|keys| Ok([keys, cx.input(first + 1)?])).transpose()
}

/// Keys and values after the past ones.
fn after<'g>(past: Option<[Value<'g>; 2]>, new: [Value<'g>; 2]) -> Result<[Value<'g>; 2]> {
    let joined = |at: usize| past.map_or(Ok(new[at]), |past| join(&[past[at], new[at]], past[at].axis(2)?));
    Ok([joined(0)?, joined(1)?])
}

fn sum<'g>(terms: impl IntoIterator<Item = Option<Value<'g>>>) -> Result<Option<Value<'g>>> {
    terms
        .into_iter()
        .flatten()
        .try_fold(None, |sum: Option<Value>, term| sum.map_or(Ok(term), |it| it.plus(term)).map(Some))
}

pub fn attention<'g>(cx: Context<'g>) -> Result<Vec<Value<'g>>> {
    let is_flat = cx.shape(0)?.len() == 3;
    let heads = |position: usize, name: &str| match is_flat {
        true => split_heads(cx.input(position)?, cx.count(name, None)?),
        false => cx.optional_int(name).and(cx.input(position)),
    };
    let (queries, past) = (heads(0, "q_num_heads")?, past(cx, 4)?);
    let new = [heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?];
    let ([keys, values], scale) = (after(past, new)?, scale(queries, cx.optional_float("scale")?)?);
    let (length, is_causal) = (keys.extents::<4>("the keys")?[2], cx.flag("is_causal", false)?);
    let as_bias = |is_seen: Value<'g>| is_seen.select(cx.graph.scalar(DType::F32, 0), NEVER);
    let from_mask = |mask: Value<'g>| {
        let last = mask.axis(-1)?;
        let bias = if mask.dtype() == DType::Bool { as_bias(mask)? } else { mask.cast(DType::F32)? };
        bias.pad_axis(last, [0, length.saturating_sub(mask.shape()[last])], NEVER)
    };
    let from_counts = |counts: Value<'g>| {
        if is_causal {
            unsupported!("a causal mask together with counts of keys");
        }
        as_bias(cx.graph.iota(length, 3, 4)?.cast(counts.dtype())?.less(counts.along(0, 4)?)?)
    };
    let bias =
        sum([cx.optional(3)?.map(from_mask).transpose()?, cx.optional(6)?.map(from_counts).transpose()?])?;
    // The softmax is always in `f32`, which is at least as exact as any that a file can ask for and hold.
    cx.ignore(&["softmax_precision"]);
    let (cap, shown) = (cx.float("softcap", 0.0)?, cx.int("qk_matmul_output_mode", 0)?);
    ensure!((0..4).contains(&shown), "its output mode is {shown}; expected 0 to 3");
    let shaped = |result| if is_flat { merge_heads(result) } else { Ok(result) };
    if cap <= 0.0 && !cx.wants(3) && new[0].elements() > 0 {
        let result = Attending { past, count: None, bias }
            .attend(plain(scale, is_causal), [queries, new[0], new[1]])?;
        return Ok(vec![shaped(permute(result, &[0, 2, 1, 3])?)?, keys, values]);
    }

    let products = by_head(queries, permute(keys, &[0, 1, 3, 2])?)?.times(scale)?;
    let mut masked = bias.map_or(Ok(products), |bias| products.plus(bias))?;
    if is_causal {
        let positions = cx.graph.iota(queries.shape()[2], 0, 2)?.plus((length - new[0].shape()[2]) as i64)?;
        masked = positions.at_least(cx.graph.iota(length, 1, 2)?)?.select(masked, NEVER)?;
    }
    let capped = if cap > 0.0 { masked.over(cap)?.unary(Op::Tanh)?.times(cap)? } else { masked };
    let weights = softmax(capped, 3)?;
    Ok(vec![
        shaped(by_head(weights, values)?)?,
        keys,
        values,
        [products, masked, capped, weights][shown as usize],
    ])
}

/// ONNX Runtime's own self-attention, which includes the projections.
pub fn with_projections(cx: Context) -> Result<Value> {
    let projected = multiply(cx.input(0)?, cx.input(1)?)?;
    of_projections(
        cx,
        cx.optional(2)?.map_or(Ok(projected), |bias| projected.plus(bias))?,
        3,
        cx.optional(5)?,
    )
}

/// Self-attention of queries, keys and values that lie side by side. `mask` is the position of an input.
pub fn of_projections<'g>(
    cx: Context<'g>,
    projected: Value<'g>,
    mask: usize,
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let ([.., width], heads) = (projected.extents::<3>("the projections")?, cx.count("num_heads", None)?);
    let widths = cx.ints("qkv_hidden_sizes")?.unwrap_or(vec![width as i64 / 3; 3]);
    ensure!(widths.len() == 3, "it has the widths {widths:?}; expected three");
    let parts = cut(projected, 2, &tosac_legalize::sizes(&widths, "a width")?)?;
    let [queries, keys, values] = [0, 1, 2].map(|at| split_heads(parts[at], heads));
    attend(cx, [queries?, keys?, values?], cx.optional(mask)?, bias, None)
}

/// Attention with ONNX Runtime's attributes, where the mask counts each row's keys or has a number for each.
fn attend<'g>(
    cx: Context<'g>,
    operands @ [queries, keys, _]: [Value<'g>; 3],
    mask: Option<Value<'g>>,
    bias: Option<Value<'g>>,
    past: Option<[Value<'g>; 2]>,
) -> Result<Value<'g>> {
    let [batch, _, tokens, _] = queries.extents("the queries")?;
    let count = |keys: Value| keys.extents::<4>("the keys").map(|extents| extents[2]);
    let length = count(keys)? + past.map_or(Ok(0), |past| count(past[0]))?;
    let penalty = cx.graph.scalar(DType::F32, cx.float("mask_filter_value", -10_000.0)?);
    let penalties = |mask: Value<'g>| {
        let is_seen = match mask.shape()[..] {
            [count] if count == batch => cx.graph.iota(length, 3, 4)?.less(mask.along(0, 4)?)?,
            [_, _] => mask.reshape(&[batch, 1, 1, length])?.greater(0)?,
            [_, _, _] => mask.reshape(&[batch, 1, tokens, length])?.greater(0)?,
            _ => unsupported!("a mask of {}", mask.ty()),
        };
        is_seen.select(cx.graph.scalar(DType::F32, 0), penalty)
    };
    let scale = scale(queries, cx.optional_float("scale")?.filter(|&scale| scale != 0.0))?;
    let op = plain(scale, cx.flag("unidirectional", false)? && tokens > 1);
    let bias = sum([mask.map(penalties).transpose()?, bias])?;
    merge_heads(permute(Attending { past, count: None, bias }.attend(op, operands)?, &[0, 2, 1, 3])?)
}

/// The result, and the keys and values with the past ones before them.
pub fn multi_head(cx: Context) -> Result<Vec<Value>> {
    let (heads, bias, mut start) = (cx.count("num_heads", None)?, cx.optional(3)?, 0);
    let mut operand = |position: usize| {
        if !cx.has(position) || cx.shape(position)?.len() != 3 && (position == 0 || bias.is_some()) {
            unsupported!("packed operands, or a bias for operands that have heads");
        }
        let x = cx.input(position)?;
        let [_, _, width] = x.shape()[..] else { return Ok(x) };
        start += width;
        split_heads(bias.map_or(Ok(x), |bias| x.plus(bias.slice_axis(0, start - width, width)?))?, heads)
    };
    let (queries, new_keys, new_values) = (operand(0)?, operand(1)?, operand(2)?);
    let past = past(cx, 6)?;
    let [keys, values] = after(past, [new_keys, new_values])?;
    Ok(vec![
        attend(cx, [queries, new_keys, new_values], cx.optional(4)?, cx.optional(5)?, past)?,
        keys,
        values,
    ])
}
