//! Operators that pick elements by their values. How many they pick is learnt by cutting the graph.

use std::collections::BTreeMap;

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, coordinates, sizes};

use super::gather::{checked, part};
use super::zeros;
use crate::context::{Context, required};
use crate::layout::move_axis;
use crate::{Result, ensure};

pub fn top_k(cx: Context) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let count = if cx.has(1) { cx.known_int(1, "a count")? } else { required(cx.optional_int("k")?, "k")? };
    let (count, axis, last) = (sizes(&[count], "a count")?[0], x.axis(cx.int("axis", -1)?)?, x.rank() - 1);
    ensure!(count <= x.shape()[axis], "it takes {count} along axis {axis} of {}", x.ty());
    cx.ignore(&["sorted"]);
    let (values, places) =
        tosac_legalize::top_k(move_axis(x, axis, last)?, count, !cx.flag("largest", true)?)?;
    Ok(vec![move_axis(values, last, axis)?, move_axis(places.cast(DType::I64)?, last, axis)?])
}

fn true_positions<'g>(cx: Context<'g>, x: Value<'g>) -> Result<Value<'g>> {
    tosac_legalize::true_positions(x, cx.frame.session.learner)
}

pub fn non_zero(cx: Context) -> Result<Value> {
    let x = cx.input(0)?.expand_rank(1)?;
    coordinates(true_positions(cx, x)?, &x.shape())
}

pub fn compress(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let (x, axis) = match cx.optional_int("axis")? {
        Some(axis) => (x, x.axis(axis)?),
        None => (x.reshape(&[x.elements()])?, 0),
    };
    let (condition, extent) = (cx.input(1)?, x.shape()[axis]);
    let [length] = condition.extents("the condition")?;
    x.take(axis, checked(true_positions(cx, condition.slice_axis(0, 0, length.min(extent))?)?, extent)?)
}

pub fn non_max_suppression(cx: Context) -> Result<Value> {
    let (mut boxes, scores) = (cx.input(0)?, cx.input(1)?);
    let ([.., four], [batch, classes, count]) =
        (boxes.extents::<3>("the boxes")?, scores.extents("the scores")?);
    ensure!(four == 4, "its boxes are {}; expected four numbers for each", boxes.ty());
    if cx.flag("center_point_box", false)? {
        let (centres, halves) = (boxes.slice_axis(2, 0, 2)?, boxes.slice_axis(2, 2, 2)?.times(0.5)?);
        boxes = cx.graph.concat(&[centres.minus(halves)?, centres.plus(halves)?], 2)?;
    }
    let limit = if cx.has(2) { cx.known_int(2, "a limit")?.clamp(0, count as i64) as usize } else { 0 };
    let setting =
        |at, default: f64| cx.optional(at)?.unwrap_or(cx.graph.scalar(DType::F32, default)).reshape(&[1]);
    let operands = [boxes, scores, setting(3, 0.0)?, setting(4, f64::NEG_INFINITY)?];
    if limit == 0 {
        return zeros(cx.graph, DType::I64, &[0, 3]);
    }
    let kept =
        part(cx.graph.op(Op::Suppress { limit, inclusive: false, heap_ties: false }, &operands)?, 2, 0)?;
    let positions = true_positions(cx, kept.at_least(0)?)?;
    let numbers = kept.reshape(&[kept.elements()])?.take(0, positions)?.cast(DType::I64)?;
    let lists = coordinates(positions, &[batch, classes, limit])?.slice_axis(0, 0, 2)?;
    cx.graph.concat(&[lists, numbers.along(1, 2)?], 0)?.transpose(&[1, 0])
}

/// All of the input is learnt, and the work is done when compiling.
pub fn unique(cx: Context) -> Result<Vec<Value>> {
    let x = cx.graph.constant(cx.known(0, "an input")?);
    let (x, axis) = match cx.optional_int("axis")? {
        Some(axis) => (x, x.axis(axis)?),
        None => (x.reshape(&[x.elements()])?, 0),
    };
    let (rows, count) = (cx.learn(move_axis(x, axis, 0)?, "an input")?, x.shape()[axis]);
    // Adding 0 makes the two zeros one, and the sign is then folded so that integers have the floats' order.
    let key = |float: f64| ((float + 0.0).abs().to_bits() as i64) * if float < 0.0 { -1 } else { 1 };
    let keys = if x.dtype().is_float() { rows.floats().into_iter().map(key).collect() } else { rows.ints() };
    let mut places: BTreeMap<&[i64], Vec<usize>> = BTreeMap::new();
    let width = keys.len().checked_div(count).unwrap_or(0);
    (0..count).for_each(|at| places.entry(&keys[at * width..][..width]).or_default().push(at));
    let mut groups: Vec<Vec<usize>> = places.into_values().collect();
    if !cx.flag("sorted", true)? {
        groups.sort_unstable();
    }
    let mut owners = vec![0; count];
    (0_i64..).zip(&groups).for_each(|(owner, group)| group.iter().for_each(|&at| owners[at] = owner));
    let firsts = cx.graph.generate(DType::I64, &[groups.len()], |group| groups[group][0] as i64)?;
    let counts = cx.graph.generate(DType::I64, &[groups.len()], |group| groups[group].len() as i64)?;
    Ok(vec![x.take(axis, firsts)?, firsts, cx.graph.list(DType::I64, &owners)?, counts])
}
