//! Finds attention by what it computes: a product, scores that are scaled and masked, a softmax, and another product.

use tosac_ir::{DType, NanMode, Node, Op};
use tosac_legalize::{Attending, Result, Value};

use super::pattern::{factors, made_by, number, unreshaped};
use super::{Replacement, Site};

/// Operators between the first product and the softmax, and in a mask that is made smaller.
const MAX_DEPTH: usize = 12;
/// A score that is replaced by a number below this gives the same as one to which that is added.
const ABSORBS: f64 = -1e30;

/// What happens to the scores.
#[derive(Clone, Copy)]
enum Change<'g> {
    Times(f64),
    Plus(Value<'g>),
    /// The scores stay where the condition has this truth, and become the number elsewhere.
    Mask(Value<'g>, bool, f64),
    Limit,
}

/// The first product's operands, and each change in order with the shape that it is made in.
type Scores<'g> = ([Value<'g>; 2], Vec<(Change<'g>, Vec<usize>)>);

pub fn recognise(site: &mut Site) -> Replacement {
    if *site.op != (Op::MatMul { acc_type: DType::F32 }) || site.ty(0).dtype != DType::F32 {
        return Ok(None);
    }
    let shape = site.results[0].shape.clone();
    site.fluently(|operands| attention(operands[0], operands[1])?.map(|it| it.reshape(&shape)).transpose())
}

/// The operand of a softmax along rows of `length`, and what multiplies it after its largest has been taken off.
fn softmax_of<'g>(weights: Value<'g>, length: usize) -> Option<(Value<'g>, f64)> {
    // The operand of a reduction of rows.
    let reduced = |result: Value<'g>, axis_of: fn(&Op) -> Option<usize>| {
        let Node { op, inputs, .. } = result.producer()?;
        let (axis, rows) = (axis_of(&op)?, result.graph.value(inputs[0]));
        (rows.shape()[axis..] == [length]).then_some(rows)
    };
    let (values, total) = match (made_by(weights, &Op::Div), made_by(weights, &Op::Mul)) {
        (Some(both), _) => (both[0], both[1]),
        (_, both) => both.and_then(|both| Some((both[0], made_by(both[1], &Op::Reciprocal)?[0])))?,
    };
    let (terms, factor) = factors(made_by(values, &Op::Exp)?[0]);
    let [below] = terms[..] else { return None };
    let [scores, largest] = made_by(below, &Op::Sub)?[..] else { return None };
    let sum = |op: &Op| if let Op::ReduceSum { axis } = *op { Some(axis) } else { None };
    let max = |op: &Op| if let Op::ReduceMax { axis, .. } = *op { Some(axis) } else { None };
    let rows = reduced(largest, max)?;
    // Where there is a NaN, all weights are NaNs, whatever the largest is taken to be.
    let raised = made_by(rows, &Op::Maximum { nan_mode: NanMode::Ignore });
    let rows = raised
        .filter(|it| number(it[1]).is_some_and(|bound| bound <= f32::MIN.into()))
        .map_or(rows, |it| it[0]);
    (rows.id == scores.id && reduced(total, sum)?.id == values.id && factor > 0.0).then_some((scores, factor))
}

/// The weights under a step that makes zeros of their NaNs, as PyTorch adds for rows that are masked whole.
fn under_nan_guard(weights: Value) -> Option<Value> {
    let [is_nan, zero, weights] = made_by(weights, &Op::Select)?[..] else { return None };
    let compared = made_by(made_by(is_nan, &Op::LogicalNot)?[0], &Op::Equal)?;
    (number(zero) == Some(0.0) && compared.iter().all(|it| it.id == weights.id)).then_some(weights)
}

fn scores_of(scores: Value, depth: usize) -> Option<Scores> {
    let Node { op, inputs, .. } = unreshaped(scores).producer().filter(|_| depth < MAX_DEPTH)?;
    let operand = |at: usize| scores.graph.value(inputs[at]);
    let after = |at: usize, change| {
        (operand(at).elements() == scores.elements()).then_some(())?;
        let (product, mut changes) = scores_of(operand(at), depth + 1)?;
        changes.push((change, unreshaped(scores).shape()));
        Some((product, changes))
    };
    match op {
        Op::MatMul { .. } => {
            (operand(0).dtype() == DType::F32).then(|| ([operand(0), operand(1)], Vec::new()))
        }
        Op::Mul => (0..2).find_map(|at| after(at, Change::Times(number(operand(1 - at))?))),
        Op::Div => after(0, Change::Times(1.0 / number(operand(1))?)),
        Op::Add => (0..2).find_map(|at| after(at, Change::Plus(operand(1 - at)))),
        Op::Select => (1..3).find_map(|at| {
            after(at, Change::Mask(operand(0), at == 1, number(operand(3 - at)).filter(|&it| it <= ABSORBS)?))
        }),
        _ if op == Op::float_clamp(f32::MIN.into(), f32::MAX.into()) => after(0, Change::Limit),
        _ => None,
    }
}

/// The same values, as far as possible without the axes along which they are only repeated.
fn unrepeated(x: Value, depth: usize) -> Result<Value> {
    if let Some(value) = x.data().and_then(|data| data.as_splat()) {
        return x.graph.scalar(x.dtype(), value).expand_rank(x.rank());
    }
    let Some(Node { op, inputs, .. }) = x.producer().filter(|_| depth < MAX_DEPTH) else { return Ok(x) };
    let mut operands: Vec<Value> = inputs.iter().map(|&id| x.graph.value(id)).collect();
    let count = match op {
        Op::Tile if operands[0].shape().iter().zip(x.shape()).all(|(&own, all)| own == 1 || own == all) => {
            return unrepeated(operands[0], depth + 1);
        }
        Op::Cast { .. } | Op::LogicalNot | Op::Clamp { .. } => 1,
        Op::Add | Op::Sub | Op::Mul | Op::LogicalAnd | Op::Equal => 2,
        Op::Select => 3,
        _ => return Ok(x),
    };
    for operand in &mut operands[..count] {
        *operand = unrepeated(*operand, depth + count.min(2))?;
    }
    x.graph.op(op, &operands)
}

/// `weights` times `values` as attention, in the order `[batch, heads, tokens, size]`.
fn attention<'g>(weights: Value<'g>, values: Value<'g>) -> Result<Option<Value<'g>>> {
    let [stacks, length, width] = values.extents("the values")?;
    let unguarded = under_nan_guard(unreshaped(weights));
    let Some((scores, factor)) = softmax_of(unreshaped(unguarded.unwrap_or(weights)), length) else {
        return Ok(None);
    };
    let Some(([queries, keys], mut changes)) = scores_of(scores, 0) else { return Ok(None) };
    changes.push((Change::Times(factor), Vec::new()));
    let mut masked = changes.iter().filter(|it| matches!(it.0, Change::Plus(_) | Change::Mask(..)));
    let shape = masked.clone().next().map_or(scores.shape(), |(_, shape)| shape.clone());
    let [batch, heads, tokens, last] = [&[1; 4], &shape[..]].concat()[shape.len()..] else { unreachable!() };
    let ([key_stacks, size, count], shared) = (keys.extents("the keys")?, stacks / batch.max(1));
    let fits = shape.len() <= 4
        && masked.all(|(_, other)| *other == shape)
        && [key_stacks, count, last] == [stacks, length, length]
        && (weights.elements() > 0 && size > 0 && width > 0)
        && (shared * batch == stacks && heads.is_multiple_of(shared));
    if !fits {
        return Ok(None);
    }

    let (mut scale, mut bias, mut limited) = (1.0, None::<Value>, false);
    for (change, _) in changes {
        let term = match change {
            Change::Times(factor) => {
                scale *= factor;
                bias = bias.map(|it| if factor == 1.0 { Ok(it) } else { it.times(factor) }).transpose()?;
                continue;
            }
            Change::Limit => {
                limited = true;
                continue;
            }
            Change::Plus(term) => unrepeated(term, 0)?,
            Change::Mask(condition, keeps, number) => {
                let [chosen, other] = if keeps { [0.0, number] } else { [number, 0.0] };
                unrepeated(condition, 0)?.select(values.graph.scalar(DType::F32, chosen), other)?
            }
        };
        bias = Some(bias.map_or(Ok(term), |bias| bias.plus(term))?);
    }
    let (scale, zero_nans) = (f64::from(scale as f32).into(), unguarded.is_some());
    let op = Op::Attention { scale, cap: 0.0.into(), causal: false, window: 0, limited, zero_nans };
    let operands = [
        queries.reshape(&[batch, heads, tokens, size])?,
        keys.reshape(&[batch, shared, size, length])?.transpose(&[0, 1, 3, 2])?,
        values.reshape(&[batch, shared, length, width])?,
    ];
    let bias = bias.filter(|&bias| number(bias) != Some(0.0));
    Attending { bias, ..Attending::default() }.attend(op, operands)?.transpose(&[0, 2, 1, 3]).map(Some)
}

/// The two runs of tokens that `x` joins, whichever way its axes lie.
fn parts(x: Value<'_>) -> Result<Option<[Value<'_>; 2]>> {
    let (joined, perms) = match x.producer() {
        Some(Node { op: Op::Transpose { perms }, inputs, .. }) => (x.graph.value(inputs[0]), perms),
        _ => (x, vec![0, 1, 2, 3]),
    };
    match made_by(joined, &Op::Concat { axis: perms[2] }).as_deref() {
        Some([past, new]) => Ok(Some([past.transpose(&perms)?, new.transpose(&perms)?])),
        _ => Ok(None),
    }
}

/// Keys and values that are joined only to be attended to stay where they are.
pub fn split_past(site: &mut Site) -> Replacement {
    if !matches!(site.op, Op::Attention { causal: false, window: 0, .. }) || site.ty(3).elements() > 0 {
        return Ok(None);
    }
    let op = site.op.clone();
    site.fluently(|operands| {
        let (Some([past_keys, keys]), Some([past_values, values])) =
            (parts(operands[1])?, parts(operands[2])?)
        else {
            return Ok(None);
        };
        let [batch, _, count, _] = past_keys.extents("the past keys")?;
        if count == 0 || past_values.shape()[2] != count || keys.elements() == 0 {
            return Ok(None);
        }
        let count = keys.graph.scalar(DType::I32, count as i64).broadcast_to(&[batch])?;
        let split = [operands[0], keys, values, past_keys, past_values, count];
        keys.graph.op(op, &[&split, &operands[6..]].concat()).map(Some)
    })
}
