//! Sequences and optionals, whose lengths are known when compiling.

use tosac_ir::DType;
use tosac_legalize::{Value, resolve_axis, sizes};

use super::shape::{join, with_axis, without_axes};
use super::slice::cut;
use crate::context::{Context, required};
use crate::item::{Data, Item};
use crate::{Result, ensure};

type Outcome<'g> = Result<Item<Value<'g>>>;

fn sequence(values: Vec<Value<'_>>) -> Outcome<'_> {
    Ok(Item::Data(Data::Sequence(values)))
}

pub fn construct(cx: Context<'_>) -> Outcome<'_> {
    cx.ignore(&["dtype"]);
    sequence((0..cx.items.len()).map(|position| cx.input(position)).collect::<Result<_>>()?)
}

/// The place that the input at `position` names among `length` tensors, which must be below `end`.
fn place(cx: Context, position: usize, length: usize, end: usize) -> Result<usize> {
    let given = if cx.has(position) { cx.known_int(position, "a position")? } else { end as i64 - 1 };
    let place = if given < 0 { given + length as i64 } else { given };
    ensure!((0..end as i64).contains(&place), "position {given} is out of range for a sequence of {length}");
    Ok(place as usize)
}

pub fn at(cx: Context) -> Result<Value> {
    let values = cx.sequence(0)?;
    Ok(values[place(cx, 1, values.len(), values.len())?])
}

pub fn insert(cx: Context<'_>) -> Outcome<'_> {
    let mut values = cx.sequence(0)?;
    values.insert(place(cx, 2, values.len(), values.len() + 1)?, cx.input(1)?);
    sequence(values)
}

pub fn erase(cx: Context<'_>) -> Outcome<'_> {
    let mut values = cx.sequence(0)?;
    values.remove(place(cx, 1, values.len(), values.len())?);
    sequence(values)
}

pub fn map<'g>(cx: Context<'g>) -> Result<Vec<Item<Value<'g>>>> {
    let (body, length, inputs) = (cx.subgraph("body")?, cx.sequence(0)?.len(), cx.items_from(0));
    let (captured, mut results) = (cx.frame.captured_by(body)?, vec![Vec::new(); body.outputs.len()]);
    for at in 0..length {
        let argument = |item: &Item<Value<'g>>| match item {
            Item::Data(Data::Sequence(values)) if values.len() == length => Ok(values[at].into()),
            _ => item.tensor().map(Item::from),
        };
        let arguments = inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
        for (list, made) in results.iter_mut().zip(cx.frame.call(cx.graph, body, &arguments, &captured)?) {
            list.push(made.tensor()?);
        }
    }
    results.into_iter().map(sequence).collect()
}

pub fn split(cx: Context<'_>) -> Outcome<'_> {
    let (x, keeps_rank) = (cx.input(0)?, cx.flag("keepdims", true)? || cx.has(1));
    let axis = x.axis(cx.int("axis", 0)?)?;
    let extent = x.shape()[axis];
    let lengths = if cx.optional(1)?.is_some_and(|lengths| lengths.rank() > 0) {
        sizes(&cx.known_ints(1, "lengths")?, "a length")?
    } else {
        let each = if cx.has(1) { cx.known_size(1, "a length")? } else { 1 };
        let most = tosac_ir::limits::MAX_NODES;
        ensure!(each > 0 && extent / each <= most, "it splits {extent} into parts of {each}");
        (0..extent).step_by(each).map(|start| each.min(extent - start)).collect()
    };
    let dropped: &[usize] = if keeps_rank { &[] } else { &[axis] };
    sequence(
        cut(x, axis, &lengths)?.into_iter().map(|part| without_axes(part, dropped)).collect::<Result<_>>()?,
    )
}

/// Joins tensors, of which there is at least one, along a new axis.
pub fn stack<'g>(values: &[Value<'g>], axis: i64) -> Result<Value<'g>> {
    let axis = resolve_axis(axis, values[0].rank() + 1)?;
    let raise = |&value: &Value<'g>| {
        ensure!(value.ty() == values[0].ty(), "cannot stack {} and {}", values[0].ty(), value.ty());
        with_axis(value, axis)
    };
    join(&values.iter().map(raise).collect::<Result<Vec<_>>>()?, axis)
}

pub fn concat(cx: Context) -> Result<Value> {
    let (values, axis) = (cx.sequence(0)?, required(cx.optional_int("axis")?, "axis")?);
    ensure!(!values.is_empty(), "its sequence is empty");
    if cx.flag("new_axis", false)? { stack(&values, axis) } else { join(&values, values[0].axis(axis)?) }
}

pub fn optional(cx: Context<'_>) -> Outcome<'_> {
    cx.ignore(&["type"]);
    Ok(cx.item(0))
}

pub fn get_element(cx: Context<'_>) -> Outcome<'_> {
    ensure!(cx.has(0), "its optional is empty");
    Ok(cx.item(0))
}

pub fn has_element(cx: Context) -> Result<Value> {
    cx.item(0);
    Ok(cx.graph.scalar(DType::Bool, i64::from(cx.has(0))))
}
