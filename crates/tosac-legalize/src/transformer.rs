//! The graph's operators for transformers: how to ask for attention, and what they are in simpler operators.

use tosac_ir::{DType, NanMode, Op, Tensor, TensorType};

use crate::{Result, Value, dense_sums};

/// The operands of [`Op::Attention`], in the order of axes that models have: `[batch, heads, tokens, size]`.
#[derive(Clone, Copy, Default)]
pub struct Attending<'g> {
    /// The keys and the values of earlier tokens.
    pub past: Option<[Value<'g>; 2]>,
    /// How many of them count in each row of the batch, if not all.
    pub count: Option<Value<'g>>,
    /// Broadcasts to `[batch, heads, queries, keys]`.
    pub bias: Option<Value<'g>>,
}

impl<'g> Attending<'g> {
    /// `op` of queries, keys and values, as `[batch, tokens, heads, size]`.
    pub fn attend(self, op: Op, [queries, keys, values]: [Value<'g>; 3]) -> Result<Value<'g>> {
        let (graph, [batch, ..]) = (queries.graph, queries.extents::<4>("the queries")?);
        let none = |like: Value| {
            let [batch, heads, _, size] = like.extents("the keys or the values")?;
            Result::<_>::Ok(
                graph.constant(Tensor::zeros(TensorType::new(DType::F32, [batch, heads, 0, size]))),
            )
        };
        let past = self.past.unwrap_or([none(keys)?, none(values)?]);
        let all = graph.scalar(DType::I32, past[0].extents::<4>("the past keys")?[2] as i64);
        let mut operands =
            vec![queries, keys, values, past[0], past[1], self.count.unwrap_or(all).broadcast_to(&[batch])?];
        if let Some(bias) = self.bias {
            operands.push(bias.expand_rank(4)?.transpose(&[0, 1, 3, 2])?);
        }
        graph.op(op, &operands)
    }
}

/// `cache`, of `[batch, heads, capacity, size]`, with the rows `new` after the first `past` of each of the batch.
pub fn append_rows<'g>(cache: Value<'g>, new: Value<'g>, past: Value<'g>) -> Result<Value<'g>> {
    let ([batch, heads, capacity, size], count) =
        (cache.extents("the cache")?, new.extents::<4>("the rows")?[2]);
    let rows =
        past.along(0, 3)?.plus(cache.graph.iota(count, 2, 3)?)?.broadcast_to(&[batch, heads, count])?;
    let operands = [
        cache.reshape(&[batch * heads, capacity, size])?,
        rows.reshape(&[batch * heads, count])?,
        new.reshape(&[batch * heads, count, size])?,
    ];
    cache.graph.op(Op::Scatter, &operands)?.reshape(&cache.shape())
}

/// [`Op::Attention`] or [`Op::RoundedDense`] in operators that every target has.
pub fn decompose<'g>(op: &Op, operands: &[Value<'g>]) -> Result<Value<'g>> {
    match *op {
        Op::RoundedDense { block } => rounded_dense(operands[0], operands[1], block),
        _ => attention(op, operands),
    }
}

fn rounded_dense<'g>(input: Value<'g>, weights: Value<'g>, block: usize) -> Result<Value<'g>> {
    let blocks = input.reshape(&[input.elements() / block, block])?;
    let largest = blocks.unary(Op::Abs)?.unary(Op::ReduceMax { axis: 1, nan_mode: NanMode::Propagate })?;
    let factor = input.graph.scalar(DType::F32, 127).over(largest.max(Op::LEAST_ROUNDED)?)?;
    let rounded = blocks.times(factor)?.unary(Op::RoundEven)?.times(largest.over(127)?)?;
    let zero = input.graph.single(DType::F32, 0);
    dense_sums(rounded.reshape(&input.shape())?, weights, zero, [zero; 2])?
        .reshape(&[input.shape()[0], weights.shape()[0]])
}

fn attention<'g>(op: &Op, operands: &[Value<'g>]) -> Result<Value<'g>> {
    let Op::Attention { scale, cap, causal, window, limited, zero_nans } = *op else { unreachable!() };
    let (graph, [batch, heads, tokens, size]) = (operands[0].graph, operands[0].extents("the queries")?);
    let ([_, shared, count, width], capacity) = (operands[2].extents("the values")?, operands[3].shape()[2]);
    let (length, rows) = (capacity + count, heads / shared * tokens);
    let is_full =
        capacity == 0 || operands[5].data().and_then(|it| it.as_splat()) == Some((capacity as i64).into());
    let past = match is_full {
        true => graph.scalar(DType::I32, capacity as i64),
        false => operands[5].clamp(0, capacity as i64)?.along(0, 4)?,
    };
    let exists = |axis: usize| graph.iota(length, axis, 4)?.less(past.plus(count as i64)?);
    let all = |new: usize| match is_full {
        true => graph.concat(&[operands[new + 2], operands[new]], 2),
        false => {
            let room = operands[new + 2].pad_axis(2, [0, count], 0)?;
            exists(2)?.select(append_rows(room, operands[new], past)?, 0)
        }
    };
    let zero = graph.single(DType::F32, 0);
    let product = |left, right| graph.op(Op::MatMul { acc_type: DType::F32 }, &[left, right, zero, zero]);

    let keys = all(1)?.reshape(&[batch * shared, length, size])?.transpose(&[0, 2, 1])?;
    let dots = product(operands[0].reshape(&[batch * shared, rows, size])?, keys)?;
    let mut scores = dots.reshape(&[batch, heads, tokens, length])?.times(scale)?;
    if cap.as_float() > 0.0 {
        scores = scores.over(cap)?.unary(Op::Tanh)?.times(cap)?;
    }
    if let Some(bias) = operands.get(6) {
        scores = scores.plus(bias.transpose(&[0, 1, 3, 2])?)?;
    }
    if limited {
        scores = scores.unary(Op::float_clamp(f32::MIN.into(), f32::MAX.into()))?;
    }
    let (query, key) = (graph.iota(tokens, 2, 4)?.plus(past)?, graph.iota(length, 3, 4)?);
    let conditions = [
        (!is_full).then(|| exists(3)),
        causal.then(|| query.at_least(key)),
        (window > 0).then(|| query.minus(key)?.less(window as i64)),
    ];
    for is_seen in conditions.into_iter().flatten() {
        scores = is_seen?.select(scores, f64::NEG_INFINITY)?;
    }
    let largest = scores.unary(Op::ReduceMax { axis: 3, nan_mode: NanMode::Ignore })?;
    let weights = scores.minus(largest)?.unary(Op::Exp)?;
    let (total, values) = (weights.sum(3)?, all(2)?.reshape(&[batch * shared, length, width])?);
    let sums = product(weights.reshape(&[batch * shared, rows, length])?, values)?;
    let results = sums.reshape(&[batch, heads, tokens, width])?.over(total)?;
    if zero_nans { total.greater(0)?.select(results, 0)? } else { results }.transpose(&[0, 2, 1, 3])
}
