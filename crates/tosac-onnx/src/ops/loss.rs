//! The losses of classifiers.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, checked_indices, take_from_rows};

use super::normalize::log_softmax;
use crate::context::Context;
use crate::layout::{along, channels_last};
use crate::{Result, ensure};

fn loss<'g>(cx: Context<'g>, log_probabilities: Value<'g>) -> Result<Value<'g>> {
    let (rows, labels) = (channels_last(log_probabilities)?, cx.input(1)?);
    let (shape, count) = (labels.shape(), labels.elements());
    let classes = log_probabilities.shape()[1];
    ensure!(
        rows.shape()[..rows.rank() - 1] == shape,
        "it has labels of {} for {}",
        labels.ty(),
        log_probabilities.ty()
    );
    let labels = labels.reshape(&[count, 1])?.cast(DType::I64)?;
    let counts = match cx.optional_int("ignore_index")? {
        Some(ignored) => labels.equal(ignored)?.unary(Op::LogicalNot)?,
        None => cx.graph.scalar(DType::Bool, 1).broadcast_to(&[count, 1])?,
    };
    let labels = checked_indices(counts.select(labels, 0)?, &[classes])?;
    let weights = match cx.optional(2)? {
        Some(weights) => counts.select(weights.reshape(&[classes])?.take(0, labels)?, 0)?,
        None => counts.cast(DType::F32)?,
    };
    let losses = counts
        .select(take_from_rows(rows.reshape(&[count, classes])?, labels)?.negated()?.times(weights)?, 0)?;
    match cx.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(0)?.over(weights.sum(0)?)?.reshape(&[]),
        "sum" => losses.sum(0)?.reshape(&[]),
        _ => losses.reshape(&shape),
    }
}

pub fn negative_log_likelihood(cx: Context) -> Result<Value> {
    loss(cx, cx.input(0)?)
}

pub fn cross_entropy(cx: Context) -> Result<Vec<Value>> {
    let scores = cx.input(0)?;
    let log_probabilities = along(scores, scores.axis(1)?, log_softmax)?;
    Ok(vec![loss(cx, log_probabilities)?, log_probabilities])
}
