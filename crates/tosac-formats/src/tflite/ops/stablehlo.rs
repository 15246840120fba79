//! StableHLO's general gather, scatter and windowed reduction, which converters keep where no simpler operator fits.

use tosac_ir::{Combine, DType, Op};
use tosac_legalize::{Value, every, sizes, spread_and_pad};

use super::extreme::Extreme;
use super::scatter::overwrite;
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid, unsupported};

/// The longest side of a reduced window, each element of which is a step of its own in the graph.
const MAX_WINDOW: usize = 4096;

/// An option that lists distinct axes.
fn axes(cx: Context, option: &str, rank: usize) -> Result<Vec<usize>> {
    let axes = sizes(&cx.option_list::<i64>(option)?, "an axis")?;
    let fits = axes.iter().enumerate().all(|(at, axis)| *axis < rank && !axes[..at].contains(axis));
    ensure!(fits, "the axes {axes:?} are not distinct and below the rank, {rank}");
    Ok(axes)
}

fn others(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

/// Where windows of a tensor start.
struct Starts<'g> {
    /// One row for each window.
    rows: Value<'g>,
    /// The shape in which the windows are listed.
    batch: Vec<usize>,
    /// The axis of the tensor that each column is for. Along the others, windows start at 0.
    axes: Vec<usize>,
}

impl<'g> Starts<'g> {
    fn read(cx: Context<'g>, axes_option: &str) -> Result<Self> {
        let (indices, axes) = (cx.input(1)?, axes(cx, axes_option, cx.input(0)?.rank())?);
        let vector_axis = sizes(&[cx.option::<i64>("index_vector_dim")?], "an axis")?[0];
        let mut order = others(&[vector_axis], indices.rank());
        let batch: Vec<usize> = order.iter().map(|&axis| indices.shape()[axis]).collect();
        order.extend((vector_axis < indices.rank()).then_some(vector_axis));
        ensure!(indices.dtype().is_integer(), "its indices are {}; expected integers", indices.ty());
        let rows = indices.transpose(&order)?.reshape(&[batch.iter().product(), axes.len()])?;
        Ok(Self { rows: rows.cast(DType::I64)?, batch, axes })
    }

    /// The coordinate along `axis` of each element of each window, to broadcast to `[windows, window...]`.
    fn coordinates(&self, axis: usize, window: &[usize], limits: [i64; 2]) -> Result<Value<'g>> {
        let rank = window.len() + 1;
        let within = self.rows.graph.iota(window[axis], axis + 1, rank)?;
        match self.axes.iter().position(|&indexed| indexed == axis) {
            Some(column) => {
                let starts = self.rows.slice_axis(1, column, 1)?.clamp(limits[0], limits[1])?;
                starts.cast(DType::I32)?.along(0, rank)?.plus(within)
            }
            None => Ok(within),
        }
    }

    fn window_stack(&self, window: &[usize]) -> Vec<usize> {
        [&[self.rows.shape()[0]], window].concat()
    }
}

/// Starts are limited so that each window lies inside the tensor.
pub fn gather(cx: Context) -> Result<Value> {
    let (x, starts) = (cx.input(0)?, Starts::read(cx, "start_index_map")?);
    let (shape, window) = (x.shape(), sizes(&cx.option_list::<i64>("slice_sizes")?, "a size")?);
    let fits = window.len() == shape.len() && window.iter().zip(&shape).all(|(part, whole)| part <= whole);
    ensure!(fits, "slices of {window:?} do not fit in {}", x.ty());
    // Trailing axes that every window covers whole make one row.
    let depth = (0..shape.len()).rfind(|&axis| window[axis] != shape[axis]).map_or(0, |axis| axis + 1);
    let mut places = cx.graph.scalar(DType::I32, 0);
    for axis in 0..depth {
        let coordinates =
            starts.coordinates(axis, &window[..depth], [0, (shape[axis] - window[axis]) as i64])?;
        places = places.times(shape[axis] as i64)?.plus(coordinates)?;
    }
    let rows = x.reshape(&[shape[..depth].iter().product(), shape[depth..].iter().product()])?;
    let picked = rows.take(0, places.broadcast_to(&starts.window_stack(&window[..depth]))?.along(0, 1)?)?;

    let kept = others(&axes(cx, "collapsed_slice_dims", shape.len())?, shape.len());
    let stacked: Vec<usize> =
        starts.batch.iter().copied().chain(kept.iter().map(|&axis| window[axis])).collect();
    let window_axes = axes(cx, "offset_dims", stacked.len())?;
    let destinations = [others(&window_axes, stacked.len()), window_axes].concat();
    let mut order: Vec<usize> = (0..stacked.len()).collect();
    order.sort_by_key(|&axis| destinations[axis]);
    picked.reshape(&stacked)?.transpose(&order)
}

/// How the subgraph that an option names combines two elements. `None` is a subgraph that keeps the second.
fn body(cx: Context, option: &str) -> Result<Option<Combine>> {
    let index = cx.option::<u32>(option)? as usize;
    let Some(subgraph) = cx.frame.session.model.subgraphs.get(index) else {
        invalid!("it refers to subgraph {index}, which does not exist");
    };
    let names: Vec<&str> = subgraph.operators.iter().take(2).map(|operator| operator.name.as_str()).collect();
    Ok(Some(match names[..] {
        [] => return Ok(None),
        ["STABLEHLO_ADD" | "ADD"] => Combine::Sum,
        ["STABLEHLO_MULTIPLY" | "MUL"] => Combine::Product,
        ["STABLEHLO_MAXIMUM" | "MAXIMUM"] => Combine::Max,
        ["STABLEHLO_MINIMUM" | "MINIMUM"] => Combine::Min,
        _ => unsupported!("a body that is not one sum, product, maximum or minimum"),
    }))
}

fn pair<'g>(how: Combine, left: Value<'g>, right: Value<'g>) -> Result<Value<'g>> {
    match how {
        Combine::Sum => left.plus(right),
        Combine::Product => left.times(right)?.cast(left.dtype()),
        Combine::Max => Extreme::Greatest.of(right, left),
        Combine::Min => Extreme::Least.of(right, left),
    }
}

/// Updates that fall outside the tensor are dropped.
pub fn scatter(cx: Context) -> Result<Value> {
    let (x, starts, updates) =
        (cx.input(0)?, Starts::read(cx, "scatter_dims_to_operand_dims")?, cx.input(2)?);
    let (shape, window_axes) = (x.shape(), axes(cx, "update_window_dims", updates.rank())?);
    let kept = others(&axes(cx, "inserted_window_dims", shape.len())?, shape.len());
    ensure!(kept.len() == window_axes.len(), "the updates {} do not fit {}", updates.ty(), x.ty());
    let mut window = vec![1; shape.len()];
    for (&axis, &update_axis) in kept.iter().zip(&window_axes) {
        window[axis] = updates.shape()[update_axis];
    }
    let (mut places, mut inside) = (cx.graph.scalar(DType::I32, 0), cx.graph.scalar(DType::Bool, 1));
    for (axis, &extent) in shape.iter().enumerate() {
        let coordinates = starts.coordinates(axis, &window, [-(window[axis] as i64), extent as i64])?;
        inside = inside.and(coordinates.at_least(0)?)?.and(coordinates.less(extent as i64)?)?;
        places = places.times(extent as i64)?.plus(coordinates)?;
    }
    let rows =
        updates.transpose(&[others(&window_axes, updates.rank()), window_axes].concat())?.along(0, 1)?;
    let places_or = |outside: i64| {
        inside.select(places, outside)?.broadcast_to(&starts.window_stack(&window))?.along(0, 1)
    };
    let count = x.elements();
    match body(cx, "update_computation_subgraph_index")? {
        Some(combine) => {
            let operands = [x.along(1, 3)?, places_or(-1)?.along(1, 2)?, rows.along(1, 3)?];
            cx.graph.op(Op::ScatterReduce { combine }, &operands)?.reshape(&shape)
        }
        None => {
            let with_spare = x.along(0, 2)?.pad_axis(0, [0, 1], 0)?;
            overwrite(with_spare, places_or(count as i64)?, rows.along(0, 2)?)?
                .slice_axis(1, 0, count)?
                .reshape(&shape)
        }
    }
}

/// Reduces one axis after another.
pub fn reduce_window(cx: Context) -> Result<Value> {
    let (mut x, initial) = (cx.input(0)?, cx.scalar_input(1)?);
    let Some(how) = body(cx, "body_subgraph_index")? else { invalid!("its body is empty") };
    let rank = x.rank();
    let per_axis = |option: &str| {
        let mut values = sizes(&cx.option_list::<i64>(option)?, "a window")?;
        values.resize(if values.is_empty() { rank } else { values.len() }, 1);
        ensure!(values.len() == rank && !values.contains(&0), "{values:?} should be {rank} numbers above 0");
        Ok(values)
    };
    let (window, strides) = (per_axis("window_dimensions")?, per_axis("window_strides")?);
    let (spreads, dilations) = (per_axis("base_dilations")?, per_axis("window_dilations")?);
    if window.iter().any(|&size| size > MAX_WINDOW) {
        unsupported!("a window longer than {MAX_WINDOW}");
    }
    let padding = cx.option_list::<i64>("padding")?;
    for (axis, &spread) in spreads.iter().enumerate() {
        let sides = padding.as_chunks().0.get(axis).copied().unwrap_or([0, 0]);
        x = spread_and_pad(x, axis, spread, sides, initial)?;
    }
    for axis in 0..rank {
        let places =
            x.shape()[axis].saturating_sub((window[axis] - 1) * dilations[axis]).div_ceil(strides[axis]);
        let tap = |index: usize| {
            let start = cx.graph.scalar(DType::I64, (index * dilations[axis]) as i64);
            every(x, axis, start, strides[axis] as i64, places)
        };
        x = (1..window[axis]).try_fold(tap(0)?, |so_far, index| pair(how, so_far, tap(index)?))?;
    }
    pair(how, x, initial)
}
