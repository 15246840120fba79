//! Attention, and rotary position embeddings.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, checked_indices};

use super::gather::part;
use super::normalize::softmax;
use super::product::multiply;
use super::shape::{join, with_axis};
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

fn scores<'g>(queries: Value<'g>, keys: Value<'g>, scale: Option<f64>) -> Result<Value<'g>> {
    let [.., size] = queries.extents::<4>("the queries")?;
    by_head(queries, permute(keys, &[0, 1, 3, 2])?)?.times(scale.unwrap_or(1.0 / (size as f64).sqrt()))
}

/// Whether each query may see each key, if the first one comes after `past` keys.
fn is_earlier(scores: Value, past: usize) -> Result<Value> {
    let [.., queries, keys] = scores.extents::<4>("the scores")?;
    scores.graph.iota(queries, 0, 2)?.plus(past as i64)?.at_least(scores.graph.iota(keys, 1, 2)?)
}

/// Keys or values, after those of the input at `past` if that is present.
fn after_past<'g>(cx: Context<'g>, past: usize, new: Value<'g>) -> Result<Value<'g>> {
    cx.optional(past)?.map_or(Ok(new), |past| join(&[past, new], past.axis(2)?))
}

pub fn attention(cx: Context) -> Result<Vec<Value>> {
    let is_flat = cx.shape(0)?.len() == 3;
    let heads = |position: usize, name: &str| match is_flat {
        true => split_heads(cx.input(position)?, cx.count(name, None)?),
        false => cx.optional_int(name).and(cx.input(position)),
    };
    let (queries, new_keys) = (heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?);
    let (keys, values) = (after_past(cx, 4, new_keys)?, after_past(cx, 5, heads(2, "kv_num_heads")?)?);
    let products = scores(queries, keys, cx.optional_float("scale")?)?;
    let (length, mut masked) = (keys.shape()[2], products);
    if let Some(mask) = cx.optional(3)? {
        let last = mask.axis(-1)?;
        let bias = if mask.dtype() == DType::Bool {
            mask.select(cx.graph.scalar(DType::F32, 0), NEVER)?
        } else {
            mask.cast(DType::F32)?
        };
        masked =
            masked.plus(bias.pad_axis(last, [0, length.saturating_sub(mask.shape()[last])], NEVER)?)?;
    }
    let is_causal = cx.flag("is_causal", false)?;
    if is_causal {
        masked = is_earlier(masked, length - new_keys.shape()[2])?.select(masked, NEVER)?;
    }
    if let Some(counts) = cx.optional(6)? {
        if is_causal {
            unsupported!("a causal mask together with counts of keys");
        }
        masked = cx
            .graph
            .iota(length, 3, 4)?
            .cast(counts.dtype())?
            .less(counts.along(0, 4)?)?
            .select(masked, NEVER)?;
    }
    let capped = match cx.float("softcap", 0.0)? {
        cap if cap > 0.0 => masked.over(cap)?.unary(Op::Tanh)?.times(cap)?,
        _ => masked,
    };
    // The softmax is always in `f32`, which is at least as exact as any that a file can ask for and hold.
    cx.ignore(&["softmax_precision"]);
    let (weights, shown) = (softmax(capped, 3)?, cx.int("qk_matmul_output_mode", 0)?);
    ensure!((0..4).contains(&shown), "its output mode is {shown}; expected 0 to 3");
    let result = by_head(weights, values)?;
    let result = if is_flat { merge_heads(result)? } else { result };
    Ok(vec![result, keys, values, [products, masked, capped, weights][shown as usize]])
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
    attend(cx, [queries?, keys?, values?], cx.optional(mask)?, bias, 0)
}

/// Attention with ONNX Runtime's attributes, where the mask counts each row's keys or has a number for each.
fn attend<'g>(
    cx: Context<'g>,
    [queries, keys, values]: [Value<'g>; 3],
    mask: Option<Value<'g>>,
    bias: Option<Value<'g>>,
    past: usize,
) -> Result<Value<'g>> {
    let mut scores = scores(queries, keys, cx.optional_float("scale")?.filter(|&scale| scale != 0.0))?;
    let [batch, _, tokens, length] = scores.extents("the scores")?;
    let penalty = cx.graph.scalar(DType::F32, cx.float("mask_filter_value", -10_000.0)?);
    if let Some(mask) = mask {
        let is_seen = match mask.shape()[..] {
            [count] if count == batch => cx.graph.iota(length, 3, 4)?.less(mask.along(0, 4)?)?,
            [_, _] => mask.reshape(&[batch, 1, 1, length])?.greater(0)?,
            [_, _, _] => mask.reshape(&[batch, 1, tokens, length])?.greater(0)?,
            _ => unsupported!("a mask of {}", mask.ty()),
        };
        scores = scores.plus(is_seen.select(cx.graph.scalar(DType::F32, 0), penalty)?)?;
    }
    scores = bias.map_or(Ok(scores), |bias| scores.plus(bias))?;
    if cx.flag("unidirectional", false)? && tokens > 1 {
        scores = is_earlier(scores, past)?.select(scores, f32::MIN)?;
    }
    merge_heads(by_head(softmax(scores, 3)?, values)?)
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
    let (keys, values) = (after_past(cx, 6, new_keys)?, after_past(cx, 7, new_values)?);
    let past = keys.extents::<4>("the keys")?[2] - new_keys.shape()[2];
    Ok(vec![attend(cx, [queries, keys, values], cx.optional(4)?, cx.optional(5)?, past)?, keys, values])
}

pub fn rotary(cx: Context) -> Result<Value> {
    let (given, is_flat) = (cx.input(0)?, cx.shape(0)?.len() == 3);
    let x = if is_flat {
        split_heads(given, cx.count("num_heads", None)?)?
    } else {
        cx.optional_int("num_heads").and(Ok(given))?
    };
    let [batch, heads, tokens, size] = x.extents("the input")?;
    let turned =
        usize::try_from(cx.int("rotary_embedding_dim", 0)?).ok().filter(|&it| it > 0).unwrap_or(size);
    ensure!(turned <= size && turned % 2 == 0, "it turns {turned} of {size} elements");
    let angles = |position: usize| {
        let mut table = cx.input(position)?;
        if let Some(positions) = cx.optional(3)? {
            table = table.take(0, checked_indices(positions, &table.extents::<2>("a cache")?[..1])?)?;
        }
        table.extents::<3>("a cache").and_then(|_| with_axis(table, 1))
    };
    let (cos, sin) = (angles(1)?, angles(2)?);
    // The two parts of each pair are either neighbours, or half the length apart.
    let (pair, axis) =
        if cx.flag("interleaved", false)? { ([turned / 2, 2], 4) } else { ([2, turned / 2], 3) };
    let pairs = x.slice_axis(3, 0, turned)?.reshape(&[batch, heads, tokens, pair[0], pair[1]])?;
    let (first, second) = (part(pairs, axis, 0)?, part(pairs, axis, 1)?);
    let parts = [first.times(cos)?.minus(second.times(sin)?)?, first.times(sin)?.plus(second.times(cos)?)?];
    let pairs = join(&[with_axis(parts[0], axis)?, with_axis(parts[1], axis)?], axis)?;
    let result =
        join(&[pairs.reshape(&[batch, heads, tokens, turned])?, x.slice_axis(3, turned, size - turned)?], 3)?;
    if is_flat { merge_heads(result) } else { Ok(result) }
}
