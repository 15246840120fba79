//! The operators that go step by step, as loops of other operators. All rows take each step together.

use std::sync::Arc;

use tosac_ir::DType::{F32, I32};
use tosac_ir::{Combine, Graph, NanMode, Op, Origin, TensorType};
use tosac_legalize::{Budget, Emitter, Result, Value, take_from_rows};

use super::heap::{Entry, Heap, put};

/// A graph that computes `op`, if it is one of these.
pub fn as_loops(op: &Op, operands: &[TensorType], origin: Option<Arc<Origin>>) -> Result<Option<Graph>> {
    let build: for<'g> fn(&Op, &[Value<'g>]) -> Result<Value<'g>> = match op {
        Op::TopK { .. } => top_k,
        Op::HeapSelect { .. } => heap_select,
        Op::RunningSum { .. } => running_sum,
        Op::ScatterReduce { .. } => scatter_reduce,
        Op::Suppress { .. } => suppress,
        Op::Attention { .. } | Op::RoundedDense { .. } => tosac_legalize::decompose,
        _ => return Ok(None),
    };
    let graph = Emitter::new(&Budget::for_file(0));
    graph.with_builder(|builder| builder.set_origin(origin));
    let inputs = operands.iter().map(|ty| graph.input(ty.clone())).collect::<Result<Vec<_>>>()?;
    Ok(Some(graph.finish(&[build(op, &inputs)?])))
}

/// Each round finds the best of what sorts after the last round's find, so the rows are only ever read.
fn top_k<'g>(op: &Op, inputs: &[Value<'g>]) -> Result<Value<'g>> {
    let (&Op::TopK { count }, keys) = (op, inputs[0]) else { unreachable!() };
    let (graph, [rows, length]) = (keys.graph, keys.extents("the keys")?);
    let (least, greatest) = keys.dtype().int_range();
    let last_key = graph.generate(keys.dtype(), &[rows, 1], |_| greatest)?;
    let values = [
        graph.generate(I32, &[count, rows], |_| 0)?,
        keys,
        last_key,
        graph.generate(I32, &[rows, 1], |_| -1)?,
    ];
    let results = graph.repeat(count, &values, |round, carried| {
        let &[found, keys, last_key, last_index] = carried else { unreachable!() };
        let (positions, nan_mode) = (round.graph.iota(length, 1, 2)?, NanMode::Propagate);
        let tied = keys.equal(last_key)?.and(positions.greater(last_index)?)?;
        let is_open = keys.less(last_key)?.binary(Op::LogicalOr, tied)?;
        let key = is_open.select(keys, least)?.unary(Op::ReduceMax { axis: 1, nan_mode })?;
        let candidates = is_open.and(keys.equal(key)?)?.select(positions, length as i64)?;
        let index = candidates.unary(Op::ReduceMin { axis: 1, nan_mode })?;
        Ok(vec![found.with_row(round, index)?, keys, key, index])
    })?;
    results[0].transpose(&[1, 0])
}

fn running_sum<'g>(op: &Op, inputs: &[Value<'g>]) -> Result<Value<'g>> {
    let (&Op::RunningSum { exclusive, reverse }, x) = (op, inputs[0]) else { unreachable!() };
    let [blocks, length, columns] = x.extents("the input")?;
    if x.dtype().is_integer() {
        // The order does not matter, so each step adds the sums so far to themselves, moved along by their length.
        let moved = |x: Value<'g>, by: usize| {
            let (start, sides) = if reverse { (by, [0, by]) } else { (0, [by, 0]) };
            x.pad_axis(1, sides, 0)?.slice_axis(1, start, length)
        };
        let mut steps = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < length);
        return steps
            .try_fold(if exclusive { moved(x, 1)? } else { x }, |sums, step| sums.plus(moved(sums, step)?));
    }
    let values = [x.transpose(&[1, 0, 2])?, x.graph.generate(x.dtype(), &[blocks, columns], |_| 0)?];
    let results = x.graph.repeat(length, &values, |round, carried| {
        let at = if reverse { round.subtracted_from(length as i64 - 1)? } else { round };
        let sum = carried[1].plus(carried[0].row(at)?)?;
        Ok(vec![carried[0].with_row(at, if exclusive { carried[1] } else { sum })?, sum])
    })?;
    results[0].transpose(&[1, 0, 2])
}

fn scatter_reduce<'g>(op: &Op, inputs: &[Value<'g>]) -> Result<Value<'g>> {
    let Op::ScatterReduce { combine } = *op else { unreachable!() };
    let results = inputs[0].graph.repeat(inputs[1].shape()[1], inputs, |round, carried| {
        let (&[values, indices, rows], graph) = (carried, round.graph) else { unreachable!() };
        let (index, new) = (indices.take(1, round.along(0, 1)?)?, rows.take(1, round.along(0, 1)?)?);
        let old = graph.op(Op::Gather, &[values, index])?;
        let joined = match combine {
            Combine::Sum => old.plus(new)?,
            Combine::Product => old.times(new)?.cast(old.dtype())?,
            Combine::Max => new.greater(old)?.select(new, old)?,
            Combine::Min => new.less(old)?.select(new, old)?,
        };
        let is_inside = index.clamp(0, values.shape()[1] as i64 - 1)?.equal(index)?.along(0, 3)?;
        Ok(vec![graph.op(Op::Scatter, &[values, index, is_inside.select(joined, old)?])?, indices, rows])
    })?;
    Ok(results[0])
}

/// The element of each row at one position, with that position.
fn column<'g>(keys: Value<'g>, at: Value<'g>) -> Result<Entry<'g>> {
    let position = at.broadcast_to(&[keys.shape()[0], 1])?;
    Ok(Entry { key: take_from_rows(keys, position)?, position })
}

fn heap_select<'g>(op: &Op, inputs: &[Value<'g>]) -> Result<Value<'g>> {
    let (&Op::HeapSelect { count }, x) = (op, inputs[0]) else { unreachable!() };
    let (graph, [rows, length]) = (x.graph, x.extents("the input")?);
    fn heap<'r>(parts: &[Value<'r>]) -> Heap<'r> {
        Heap::of(parts, |a, b| b.key.less(a.key))
    }
    let parts = [
        x.slice_axis(1, 0, count)?.pad_axis(1, [0, 1], 0)?,
        graph.iota(count + 1, 1, 2)?.broadcast_to(&[rows, count + 1])?,
        graph.generate(I32, &[rows, 1], |_| count as i64)?,
    ];
    let parts = graph.repeat(count / 2, &parts, |round, parts| {
        let top = round.subtracted_from(count as i64 / 2 - 1)?.broadcast_to(&[rows, 1])?;
        Ok(heap(parts).replace(top, heap(parts).at(top)?)?.parts())
    })?;
    let parts = graph.repeat(length - count, &[&parts[..], &[x]].concat(), |round, carried| {
        let (heap, entry) = (heap(carried), column(carried[3], round.plus(count as i64)?)?);
        let top = heap.top_where(entry.key.greater(heap.top()?.key)?)?;
        Ok([&heap.replace(top, entry)?.parts()[..], &carried[3..]].concat())
    })?;
    let values = [&parts[..3], &[graph.generate(I32, &[count, rows], |_| 0)?]].concat();
    let results = graph.repeat(count, &values, |round, carried| {
        let heap = heap(carried);
        let found = carried[3].with_row(round.subtracted_from(count as i64 - 1)?, heap.top()?.position)?;
        Ok([heap.pop(heap.length.greater(0)?)?.parts(), vec![found]].concat())
    })?;
    results[3].transpose(&[1, 0])
}

/// The intersection over union of each row's box `own` with its boxes `others`. `sides` are `[rows, boxes]` each.
fn overlaps<'g>(sides: &[Value<'g>], own: Value<'g>, others: Value<'g>) -> Result<Value<'g>> {
    let pick = |boxes| sides.iter().map(|&side| take_from_rows(side, boxes)).collect::<Result<Vec<_>>>();
    let (a, b) = (pick(own)?, pick(others)?);
    let area = |sides: &[Value<'g>]| sides[2].minus(sides[0])?.times(sides[3].minus(sides[1])?);
    let shared = |low: usize| a[low + 2].min(b[low + 2])?.minus(a[low].max(b[low])?)?.max(0);
    let (areas, intersection) = ([area(&a)?, area(&b)?], shared(0)?.times(shared(1)?)?);
    let [first, second] = areas.map(|area| area.graph.scalar(F32, 0).at_least(area));
    let ratio = intersection.over(areas[0].plus(areas[1])?.minus(intersection)?)?;
    first?.binary(Op::LogicalOr, second?)?.select(own.graph.scalar(F32, 0), ratio)
}

fn suppress<'g>(op: &Op, inputs: &[Value<'g>]) -> Result<Value<'g>> {
    let Op::Suppress { limit, inclusive, heap_ties } = *op else { unreachable!() };
    let (graph, [batch, classes, boxes]) = (inputs[0].graph, inputs[1].extents("the scores")?);
    let rows = batch * classes;
    let order: super::heap::Order = match heap_ties {
        true => |a, b| a.key.less(b.key),
        false => |a, b| {
            a.key.less(b.key)?.binary(Op::LogicalOr, a.key.equal(b.key)?.and(b.position.less(a.position)?)?)
        },
    };
    let filled = |dtype, width: usize, value: i64| graph.scalar(dtype, value).broadcast_to(&[rows, width]);
    let values = [filled(F32, boxes + 1, 0)?, filled(I32, boxes + 1, 0)?, filled(I32, 1, 0)?];
    let values = [&values[..], &[inputs[1].reshape(&[rows, boxes])?, inputs[3]]].concat();
    let waiting = graph.repeat(boxes, &values, |round, carried| {
        let entry = column(carried[3], round)?;
        Ok([
            &Heap::of(carried, order).push(entry.key.greater(carried[4])?, entry)?.parts()[..],
            &carried[3..],
        ]
        .concat())
    })?;

    let corner = |at: usize| {
        let each = inputs[0].slice_axis(2, at, 1)?.reshape(&[batch, 1, boxes])?;
        each.broadcast_to(&[batch, classes, boxes])?.reshape(&[rows, boxes])
    };
    let mut sides = [corner(0)?; 4];
    for axis in 0..2 {
        let (first, second) = (corner(axis)?, corner(axis + 2)?);
        sides[axis] = second.less(first)?.select(second, first)?;
        sides[axis + 2] = second.greater(first)?.select(second, first)?;
    }
    // The lists of what is kept have a spare place, for the rows that keep nothing in a round.
    let kept = [
        filled(I32, 1, 0)?,
        filled(I32, limit + 1, -1)?,
        filled(F32, limit + 1, 0)?,
        filled(I32, boxes + 1, 0)?,
    ];
    let values = [&waiting[..3], &kept, &sides, &inputs[2..]].concat();
    fn is_busy<'r>(values: &[Value<'r>], limit: usize) -> Result<Value<'r>> {
        values[2].greater(0)?.and(values[3].less(limit as i64)?)
    }
    let (test, body) = (graph.nested(), graph.nested());
    let goes_on = is_busy(&test.mirror(&values)?, limit)?.unary(Op::ReduceAny { axis: 0 })?;

    let carried = body.mirror(&values)?;
    let [_, _, _, count, numbers, scores, compared, ref fixed @ ..] = carried[..] else { unreachable!() };
    let (waiting, is_busy) = (Heap::of(&carried, order), is_busy(&carried, limit)?);
    let Entry { key, position } = waiting.top()?;
    let slots = body.iota(limit + 1, 1, 2)?;
    let is_new = slots.less(count)?.and(slots.at_least(take_from_rows(compared, position)?)?)?;
    let overlaps = overlaps(&fixed[..4], position, numbers)?;
    let too_much = if inclusive { overlaps.at_least(fixed[4])? } else { overlaps.greater(fixed[4])? };
    let is_clear = too_much.and(is_new)?.unary(Op::ReduceAny { axis: 1 })?.unary(Op::LogicalNot)?;
    let is_clear = is_clear.and(is_busy)?.and(position.at_least(0)?)?;
    let mut score = key;
    if let Some(&sigma) = fixed.get(6) {
        let weights = body.scalar(F32, -0.5).over(sigma)?.times(overlaps)?.times(overlaps)?.unary(Op::Exp)?;
        score = key.times(
            is_new.and(sigma.greater(0)?)?.select(weights, 1)?.unary(Op::ReduceProduct { axis: 1 })?,
        )?;
    }
    let is_kept = is_clear.and(score.equal(key)?)?;
    let slot = is_kept.select(count, limit as i64)?;
    let returning = Entry { key: score, position: is_kept.select(body.scalar(I32, -1), position)? };
    let waiting = waiting.pop(is_busy)?.push(is_clear.and(score.greater(fixed[5])?)?, returning)?;
    let kept = [
        count.plus(is_kept.cast(I32)?)?,
        put(numbers, slot, position)?,
        put(scores, slot, key)?,
        put(compared, is_clear.select(position, boxes as i64)?, count)?,
    ];
    let next = [&waiting.parts()[..], &kept, fixed].concat();

    let results = graph.while_loop(test.finish(&[goes_on]), body.finish(&next), &values)?;
    let lists = [results[4].slice_axis(1, 0, limit)?, results[5].slice_axis(1, 0, limit)?.bitcast(I32)?];
    graph.concat(&lists, 1)?.reshape(&[batch, classes, 2, limit])
}
