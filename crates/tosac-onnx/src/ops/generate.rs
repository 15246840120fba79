//! Constants, shapes, and tensors that follow from positions.

use tosac_ir::{DType, TensorType};
use tosac_legalize::{Value, resolve_axis, sizes};

use super::convert;
use super::shape::with_axis;
use crate::context::Context;
use crate::item::Item;
use crate::model::Attribute;
use crate::{Result, ensure, invalid, unsupported};

pub fn constant(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let names = ["value", "sparse_value", "value_int", "value_ints", "value_float", "value_floats"];
    Ok(match names.iter().find_map(|name| cx.attribute(name)) {
        Some(Attribute::Tensor(constant)) => Item::constant(cx.graph, constant),
        Some(&Attribute::Int(number)) => cx.graph.scalar(DType::I64, number).into(),
        Some(&Attribute::Float(number)) => cx.graph.scalar(DType::F32, number).into(),
        Some(Attribute::Ints(numbers)) => cx.graph.list(DType::I64, numbers)?.into(),
        Some(Attribute::Floats(numbers)) => cx.graph.list(DType::F32, numbers)?.into(),
        _ => unsupported!("a value that is not numbers"),
    })
}

pub fn constant_of_shape(cx: Context) -> Result<Value> {
    let value = match cx.attribute("value") {
        Some(Attribute::Tensor(constant)) => Item::constant(cx.graph, constant).tensor()?.reshape(&[])?,
        Some(_) => invalid!("its value is not a tensor"),
        None => cx.graph.scalar(DType::F32, 0),
    };
    value.broadcast_to(&sizes(&cx.known_ints(0, "a shape")?, "an extent")?)
}

pub fn shape(cx: Context) -> Result<Value> {
    let shape = cx.shape(0)?;
    let rank = shape.len() as i64;
    let place = |index: i64| (if index < 0 { index + rank } else { index }).clamp(0, rank) as usize;
    let (start, end) = (place(cx.int("start", 0)?), place(cx.int("end", rank)?));
    cx.graph.generate(DType::I64, &[end.saturating_sub(start)], |at| shape[start + at] as i64)
}

/// Only the length need be known, so a range that moves along is compiled once.
pub fn range(cx: Context) -> Result<Value> {
    let (start, limit, step) = (cx.scalar(0)?, cx.scalar(1)?, cx.scalar(2)?);
    let dtype = start.dtype();
    step.cast(DType::Bool)?.assert("its step is 0".to_owned())?;
    let count = if dtype.is_float() {
        // ONNX Runtime divides in `f64`, which shows where the limit is about a whole number of steps away.
        let [start, limit, step] = [0, 1, 2].map(|at| cx.known(at, "a range").map(|it| it.get(0).as_float()));
        let (start, limit) = (start?, limit?);
        ((limit - start) / step?).ceil() as i64
    } else {
        let (span, step) = (limit.cast(DType::I64)?.minus(start.cast(DType::I64)?)?, step.cast(DType::I64)?);
        cx.learn_int(span.plus(step)?.minus(step.clamp(-1, 1)?)?.over(step)?, "a length")?
    };
    let positions = cx.graph.iota(sizes(&[count.max(0)], "a length")?[0], 0, 1)?;
    positions.cast(dtype)?.times(step)?.cast(dtype)?.plus(start)
}

/// Each column's number less each row's, for the last two axes of `shape`.
fn diagonals<'g>(cx: Context<'g>, shape: &[usize]) -> Result<Value<'g>> {
    let &[.., rows, columns] = shape else {
        invalid!("its input has the shape {shape:?}; expected a matrix")
    };
    cx.graph.iota(columns, 1, 2)?.minus(cx.graph.iota(rows, 0, 2)?)
}

pub fn eye(cx: Context) -> Result<Value> {
    let (x, offset) = (cx.input(0)?, cx.int("k", 0)?.clamp(i32::MIN.into(), i32::MAX.into()));
    diagonals(cx, &x.extents::<2>("the input")?)?.equal(offset)?.cast(cx.dtype("dtype")?.unwrap_or(x.dtype()))
}

pub fn triangle(cx: Context) -> Result<Value> {
    let offset = if cx.has(1) { cx.scalar(1)? } else { cx.graph.scalar(DType::I32, 0) };
    ensure!(offset.dtype().is_integer(), "its offset is {}; expected an integer", offset.ty());
    let (x, offset) = (cx.input(0)?, offset.saturate(DType::I32)?);
    let diagonals = diagonals(cx, &x.shape())?;
    if cx.flag("upper", true)? { diagonals.at_least(offset) } else { offset.at_least(diagonals) }?
        .select(x, 0)
}

pub fn one_hot(cx: Context) -> Result<Value> {
    let (indices, depth, values) = (cx.input(0)?, cx.known_size(1, "a depth")?, cx.input(2)?);
    ensure!(values.elements() == 2, "its values are {}; expected two", values.ty());
    let axis = resolve_axis(cx.int("axis", -1)?, indices.rank() + 1)?;
    TensorType::new(values.dtype(), [indices.elements(), depth]).check()?;
    let indices = with_axis(convert(indices, DType::I64)?.saturate(DType::I32)?, axis)?;
    let indices = indices.less(0)?.select(indices.plus(depth as i64)?, indices)?;
    let value = |at| values.reshape(&[2])?.slice_axis(0, at, 1);
    indices.equal(cx.graph.iota(depth, axis, indices.rank())?)?.select(value(1)?, value(0)?)
}
