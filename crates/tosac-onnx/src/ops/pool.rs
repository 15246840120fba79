//! Pools, and the operators that undo one.
//!
//! A pool that the graph has no operator for is taken one axis at a time.

use tosac_ir::{Combine, DType, NanMode, Op, Scalar};
use tosac_legalize::{Term, Value, checked_indices, sizes};

use super::gather::scatter_rows;
use super::reduce::Reduction;
use super::slice::strided;
use super::window::{Window, at_least_two};
use super::{volume, zeros};
use crate::context::{Context, required};
use crate::item::Item;
use crate::layout::{channels_first, channels_last};
use crate::{Result, ensure};

fn kernel(cx: Context) -> Result<Vec<usize>> {
    sizes(&required(cx.ints("kernel_shape")?, "kernel_shape")?, "a kernel")
}

/// Its methods take and give images with the channels last.
struct Pool {
    image: Vec<usize>,
    windows: Vec<Window>,
}

impl Pool {
    fn read(cx: Context, x: Value) -> Result<Self> {
        ensure!(x.rank() >= 3, "its input is {}; expected a batch of images", x.ty());
        let image = x.shape().split_off(2);
        Ok(Self { windows: Window::read(cx, &image, &kernel(cx)?)?, image })
    }

    /// The graph's own pool, made by `op` of the kernel, the strides and the padding, if that can stand for this one.
    fn native<'g>(
        &self,
        x: Value<'g>,
        op: impl FnOnce([usize; 2], [usize; 2], [usize; 4]) -> Op,
        more: &[Value<'g>],
    ) -> Result<Option<Value<'g>>> {
        let is_plain =
            |window: &Window| window.dilation == 1 && window.sides().iter().all(|&side| side < window.kernel);
        let [rows, columns] = at_least_two(&self.windows)[..] else { return Ok(None) };
        if !is_plain(&rows) || !is_plain(&columns) {
            return Ok(None);
        }
        let ([top, bottom], [left, right], mut shape) = (rows.sides(), columns.sides(), x.shape());
        let last = shape.len() - 1;
        let image = x.reshape(&[shape[0], volume(&shape[1..last - 1]), shape[last - 1], shape[last]])?;
        let op = op([rows.kernel, columns.kernel], [rows.stride, columns.stride], [top, bottom, left, right]);
        let pooled = x.graph.op(op, &[&[image], more].concat())?;
        shape[1..last].iter_mut().zip(&self.windows).for_each(|(extent, window)| *extent = window.places);
        pooled
            .slice(&[0; 4], &[shape[0], rows.places, columns.places, shape[last]])?
            .reshape(&shape)
            .map(Some)
    }

    /// What each tap along one axis sees from every place.
    fn taps<'g>(&self, x: Value<'g>, axis: usize, filler: impl Term<'g>) -> Result<Vec<Value<'g>>> {
        let window = self.windows[axis];
        let padded = x.pad_axis(axis + 1, window.sides(), filler)?;
        let tap = |tap| strided(padded, axis + 1, tap * window.dilation, window.stride as i64, window.places);
        (0..window.kernel).map(tap).collect()
    }

    fn sum<'g>(&self, x: Value<'g>) -> Result<Value<'g>> {
        (0..self.windows.len()).try_fold(x, |x, axis| {
            let taps = self.taps(x, axis, 0)?;
            taps[1..].iter().try_fold(taps[0], |sum, &tap| sum.plus(tap))
        })
    }

    /// The first largest element of each window, and the element of `positions` beside it.
    fn largest<'g>(&self, mut x: Value<'g>, mut positions: Value<'g>) -> Result<[Value<'g>; 2]> {
        let least: Scalar =
            if x.dtype().is_float() { f64::NEG_INFINITY.into() } else { x.dtype().int_range().0.into() };
        for axis in (0..self.windows.len()).rev() {
            let (values, places) = (self.taps(x, axis, least)?, self.taps(positions, axis, -1)?);
            (x, positions) = (values[0], places[0]);
            for (&value, &place) in values.iter().zip(&places).skip(1) {
                let wins = value.greater(x)?.binary(Op::LogicalOr, positions.less(0)?)?;
                (x, positions) = (x.max(value)?, wins.select(place, positions)?);
            }
        }
        Ok([x, positions])
    }
}

pub fn max(cx: Context<'_>) -> Result<Vec<Item<Value<'_>>>> {
    let scaled = cx.scaled(0).filter(|(_, scaling)| scaling.uniform().is_some());
    let x = scaled.as_ref().map_or_else(|| cx.input(0), |(steps, _)| Ok(*steps))?;
    let item = |pooled| {
        let pooled = channels_first(pooled)?;
        Ok::<_, crate::Error>(
            scaled.clone().map_or(pooled.into(), |(_, scaling)| Item::Scaled(pooled, scaling)),
        )
    };
    let (pool, is_column_major) = (Pool::read(cx, x)?, cx.flag("storage_order", false)?);
    let op = |kernel, stride, pad| Op::MaxPool2d { kernel, stride, pad, nan_mode: NanMode::Propagate };
    if !cx.wants(1)
        && let Some(pooled) = pool.native(channels_last(x)?, op, &[])?
    {
        return Ok(vec![item(pooled)?]);
    }
    let (shape, mut strides) = (x.shape(), x.ty().strides());
    if is_column_major {
        (2..shape.len()).for_each(|axis| strides[axis] = volume(&shape[2..axis]));
    }
    let mut positions = cx.graph.scalar(DType::I32, 0);
    for (axis, (&extent, stride)) in shape.iter().zip(strides).enumerate() {
        positions = positions.plus(cx.graph.iota(extent, axis, shape.len())?.times(stride as i64)?)?;
    }
    let [pooled, positions] = pool.largest(channels_last(x)?, channels_last(positions)?)?;
    Ok(vec![item(pooled)?, channels_first(positions.cast(DType::I64)?)?.into()])
}

pub fn average<'g>(cx: Context<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let (pool, image) = (Pool::read(cx, x)?, channels_last(x)?);
    let counts_padding =
        cx.flag("count_include_pad", false)? && pool.windows.iter().any(|it| it.padding != [0, 0]);
    let op = |kernel, stride, pad| Op::AvgPool2d { kernel, stride, pad, acc_type: DType::F32 };
    if !counts_padding && let Some(pooled) = pool.native(image, op, &[cx.graph.single(x.dtype(), 0); 2])? {
        return channels_first(pooled);
    }
    let (sums, mut counts) = (pool.sum(image)?, cx.graph.scalar(x.dtype(), 1));
    for (axis, (window, &extent)) in (1..).zip(pool.windows.iter().zip(&pool.image)) {
        let [before, after] = window.padding;
        let (first, end) =
            if counts_padding { (0, before + extent + after) } else { (before, before + extent) };
        let count = |place: usize| {
            let taps_before =
                |edge: usize| edge.saturating_sub(place * window.stride).div_ceil(window.dilation);
            (taps_before(end).min(window.kernel).saturating_sub(taps_before(first))).max(1) as i64
        };
        counts =
            counts.times(cx.graph.generate(x.dtype(), &[window.places], count)?.along(axis, x.rank())?)?;
    }
    channels_first(sums.over(counts)?)
}

/// The `p`th root of `sum` of the `p`th powers.
fn norm<'g>(
    cx: Context<'g>,
    x: Value<'g>,
    sum: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    match cx.count("p", Some(2))? {
        1 => sum(x.unary(Op::Abs)?),
        2 => sum(x.times(x)?)?.unary(Op::Sqrt),
        p => sum(x.unary(Op::Abs)?.binary(Op::Pow, p as f64)?)?.binary(Op::Pow, 1.0 / p as f64),
    }
}

pub fn lp(cx: Context) -> Result<Value> {
    let pool = Pool::read(cx, cx.input(0)?)?;
    channels_first(norm(cx, channels_last(cx.input(0)?)?, |powers| pool.sum(powers))?)
}

pub fn global_lp(cx: Context) -> Result<Value> {
    Reduction::of_images(cx.input(0)?)?.of(|over, x| norm(cx, x, |powers| over.sum(powers)))
}

pub fn unpool(cx: Context) -> Result<Value> {
    let (x, positions, mut shape) = (cx.input(0)?, cx.input(1)?, cx.shape(0)?);
    let windows = Window::stated(cx, &kernel(cx)?)?;
    let fits = shape.len() == windows.len() + 2 && positions.shape() == shape;
    ensure!(fits, "it has indices of {} and {} axes for {}", positions.ty(), windows.len(), x.ty());
    for (extent, window) in shape[2..].iter_mut().zip(&windows) {
        let reach = extent.saturating_sub(1) * window.stride + window.kernel;
        *extent = reach.saturating_sub(window.padding[0] + window.padding[1]);
    }
    if cx.has(2) && sizes(&cx.known_ints(2, "a shape")?, "an extent")? != shape {
        crate::unsupported!(
            "an output shape of its own, which the specification and ONNX Runtime read differently"
        );
    }
    scatter_rows(
        zeros(cx.graph, x.dtype(), &shape)?,
        checked_indices(positions, &[volume(&shape)])?,
        x,
        1,
        None,
    )
}

pub fn columns_to_image(cx: Context) -> Result<Value> {
    let (x, image) = (cx.input(0)?, sizes(&cx.known_ints(1, "an image shape")?, "an extent")?);
    let block = sizes(&cx.known_ints(2, "a block shape")?, "an extent")?;
    let (windows, [batch, depth, places]) = (Window::read(cx, &image, &block)?, x.extents("the input")?);
    let (taps, counts) = (volume(&block), windows.iter().map(|window| window.places).collect::<Vec<_>>());
    ensure!(depth % taps == 0 && places == volume(&counts), "{} does not make blocks of {block:?}", x.ty());
    tosac_ir::TensorType::new(x.dtype(), image.as_slice()).check()?;
    // A pixel of the padding is out of range, and so is dropped.
    let pixel = |at: usize| {
        let (mut tap, mut place, mut pixel, mut stride) = (at / places, at % places, 0, 1);
        for (window, &extent) in windows.iter().zip(&image).rev() {
            let padded = place % window.places * window.stride + tap % window.kernel * window.dilation;
            let Some(index) = padded.checked_sub(window.padding[0]).filter(|&index| index < extent) else {
                return -1;
            };
            (pixel, stride) = (pixel + index * stride, stride * extent);
            (tap, place) = (tap / window.kernel, place / window.places);
        }
        pixel as i64
    };
    let (planes, pixels) = (batch * depth / taps, cx.graph.generate(DType::I32, &[taps * places], pixel)?);
    let columns = x.reshape(&[planes, taps * places])?.transpose(&[1, 0])?;
    let sums = scatter_rows(
        zeros(cx.graph, x.dtype(), &[volume(&image), planes])?,
        pixels,
        columns,
        planes,
        Some(Combine::Sum),
    )?;
    sums.transpose(&[1, 0])?.reshape(&[&[batch, depth / taps], &image[..]].concat())
}
