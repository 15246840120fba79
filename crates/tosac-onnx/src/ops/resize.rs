//! Resizing, one axis at a time: each output is a weighted sum of a few inputs, known when compiling.
//!
//! Positions are worked out in `f32`, as ONNX Runtime does, since that decides which pixel is nearest.

use tosac_ir::{DType, TensorType};
use tosac_legalize::{Value, sizes};

use super::distinct_axes;
use crate::context::Context;
use crate::item::Item;
use crate::layout::Order;
use crate::{Result, ensure, unsupported};

const MAPPINGS: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

#[derive(Clone, Copy)]
struct Axis {
    from: usize,
    to: usize,
    scale: f32,
    /// The part of the input to use, as fractions.
    region: [f32; 2],
}

struct Method {
    mode: &'static str,
    mapping: &'static str,
    rounding: &'static str,
    sharpness: f64,
    excludes_outside: bool,
    antialiases: bool,
    outside: f64,
}

/// The weight of a cubic's tap at this distance.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => ((a * distance - 5.0 * a) * distance + 8.0 * a) * distance - 4.0 * a,
        _ => 0.0,
    }
}

impl Method {
    fn read(cx: Context) -> Result<Self> {
        let is_early = cx.node.opset < 11;
        let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        Ok(Self {
            mode: cx.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?,
            mapping: if is_early {
                "asymmetric"
            } else {
                cx.choice("coordinate_transformation_mode", &MAPPINGS)?
            },
            rounding: if is_early { "early" } else { cx.choice("nearest_mode", &roundings)? },
            sharpness: cx.float("cubic_coeff_a", -0.75)?,
            excludes_outside: cx.flag("exclude_outside", false)?,
            antialiases: cx.flag("antialias", false)?,
            outside: cx.float("extrapolation_value", 0.0)?,
        })
    }

    /// Where in the input an output lies.
    fn position(&self, axis: Axis, index: usize) -> f32 {
        let (at, from, to, [start, end]) = (index as f32, axis.from as f32, axis.to as f32, axis.region);
        let centred = (at + 0.5) / axis.scale - 0.5;
        match self.mapping {
            "pytorch_half_pixel" | "align_corners" if axis.to == 1 => 0.0,
            "tf_crop_and_resize" if axis.to == 1 => 0.5 * (start + end) * (from - 1.0),
            "tf_crop_and_resize" => start * (from - 1.0) + at * (end - start) * (from - 1.0) / (to - 1.0),
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (axis.scale * from)) + centred,
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "asymmetric" => at / axis.scale,
            "tf_half_pixel_for_nn" => (at + 0.5) / axis.scale,
            _ => centred,
        }
    }

    fn nearest(&self, axis: Axis, index: usize) -> i64 {
        let position = f64::from(self.position(axis, index));
        let rounded = match self.rounding {
            "round_prefer_floor" => (position - 0.5).ceil(),
            "round_prefer_ceil" => (position + 0.5).floor(),
            "early" if axis.scale < 1.0 => position.ceil(),
            "ceil" => position.ceil(),
            _ => position.floor(),
        };
        (rounded as i64).clamp(0, axis.from as i64 - 1)
    }

    fn pick<'g>(&self, x: Value<'g>, number: usize, axis: Axis) -> Result<Value<'g>> {
        let repeats = axis.to / axis.from;
        if !axis.to.is_multiple_of(axis.from)
            || (0..axis.to).any(|at| self.nearest(axis, at) != (at / repeats) as i64)
        {
            return x.take(number, x.graph.generate(DType::I32, &[axis.to], |at| self.nearest(axis, at))?);
        }
        // Whole repeats are index arithmetic in the kernel that reads them.
        let (mut shape, mut multiples) = (x.shape(), vec![1; x.rank() + 1]);
        shape.insert(number + 1, 1);
        multiples[number + 1] = repeats;
        let repeated = x.reshape(&shape)?.tile(&multiples)?;
        shape.splice(number..number + 2, [axis.to]);
        repeated.reshape(&shape)
    }

    fn blend<'g>(&self, x: Value<'g>, number: usize, axis: Axis) -> Result<Value<'g>> {
        let stretch = if self.antialiases { f64::from(axis.scale).min(1.0) } else { 1.0 };
        let reach = if self.mode == "cubic" { 2.0 } else { 1.0 } / stretch;
        let (taps, last) = ((2.0 * reach).ceil() as usize, axis.from as i64 - 1);
        x.graph.reserve(&TensorType::new(DType::I64, [taps, axis.to]))?;
        let row = |at: usize| {
            let position = f64::from(self.position(axis, at));
            let first = ((position - reach).floor() as i64).clamp(i32::MIN.into(), i32::MAX.into()) + 1;
            let weight = |index: i64| match (index as f64 - position).abs() * stretch {
                _ if self.excludes_outside && !(0..=last).contains(&index) => 0.0,
                distance if self.mode == "cubic" => cubic(distance, self.sharpness),
                distance => (1.0 - distance).max(0.0),
            };
            let weights: Vec<f64> = (first..).take(taps).map(weight).collect();
            let total = Some(weights.iter().sum::<f64>()).filter(|&total| total != 0.0).unwrap_or(1.0);
            (first, weights.into_iter().map(|weight| weight / total).collect::<Vec<_>>())
        };
        let rows: Vec<(i64, Vec<f64>)> = (0..axis.to).map(row).collect();
        let term = |tap: usize| {
            let indices =
                x.graph.generate(DType::I32, &[axis.to], |at| (rows[at].0 + tap as i64).clamp(0, last))?;
            let weights = x.graph.generate(DType::F32, &[axis.to], |at| rows[at].1[tap])?;
            x.take(number, indices)?.times(weights.along(number, x.rank())?)
        };
        (1..taps).try_fold(term(0)?, |sum, tap| sum.plus(term(tap)?))
    }
}

fn axes(cx: Context, shape: &[usize], method: &Method) -> Result<Vec<Axis>> {
    let all = || (0..shape.len() as i64).collect();
    let listed = distinct_axes(&cx.ints("axes")?.unwrap_or_else(all), shape.len())?;
    let given = |position: usize, what: &str, each: usize| match cx
        .optional(position)?
        .filter(|it| it.elements() > 0)
    {
        Some(list) if list.elements() == each * listed.len() => cx.learn(list, what).map(Some),
        Some(list) => crate::invalid!("it has {what} of {} for {} axes", list.ty(), listed.len()),
        None => Ok(None),
    };
    let policy = cx.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let scales = given(if cx.node.opset < 11 { 1 } else { 2 }, "scales", 1)?
        .map(|it| it.floats())
        .or(cx.floats("scales")?);
    let (mut axes, crops) = (Vec::new(), method.mapping == "tf_crop_and_resize");
    axes.extend(shape.iter().map(|&from| Axis { from, to: from, scale: 1.0, region: [0.0, 1.0] }));
    match (scales, given(3, "sizes", 1)?) {
        (Some(scales), None) if scales.len() == listed.len() => {
            for (&axis, scale) in listed.iter().zip(scales) {
                let exact = scale as f32 * shape[axis] as f32;
                ensure!(scale > 0.0, "it has a scale of {scale}");
                if method.mapping == "align_corners" && method.mode != "nearest" && exact.fract() != 0.0 {
                    unsupported!(
                        "aligned corners at a fractional size, which the standard's tests and ONNX Runtime read differently"
                    );
                }
                (axes[axis].scale, axes[axis].to) = (scale as f32, exact as usize);
            }
        }
        (None, Some(wanted)) => {
            let wanted = sizes(&wanted.ints(), "a size")?;
            let ratios: Vec<f32> =
                listed.iter().zip(&wanted).map(|(&axis, &to)| to as f32 / shape[axis] as f32).collect();
            let common =
                ratios.iter().copied().reduce(if policy == "not_larger" { f32::min } else { f32::max });
            for ((&axis, to), ratio) in listed.iter().zip(wanted).zip(ratios) {
                (axes[axis].scale, axes[axis].to) = match common.filter(|_| policy != "stretch") {
                    Some(common) => (common, (common * shape[axis] as f32).round() as usize),
                    None => (ratio, to),
                };
            }
        }
        _ => crate::invalid!("it needs either a scale or a size for each axis"),
    }
    cx.item(1);
    if crops && let Some(region) = given(1, "a region", 2)?.map(|it| it.floats()) {
        (0..)
            .zip(&listed)
            .for_each(|(at, &axis)| axes[axis].region = [at, listed.len() + at].map(|at| region[at] as f32));
    }
    Ok(axes)
}

pub fn resize(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let (method, shape) = (Method::read(cx)?, cx.shape(0)?);
    let (axes, crops) = (axes(cx, &shape, &method)?, method.mapping == "tf_crop_and_resize");
    let scaled =
        cx.scaled(0).filter(|(_, scaling)| method.mode == "nearest" && !crops && scaling.uniform().is_some());
    let x = scaled.as_ref().map_or_else(|| cx.input(0), |(steps, _)| Ok(*steps))?;
    if method.mode != "nearest" && !x.dtype().is_float() {
        unsupported!("{} interpolation of integers", method.mode);
    }
    let ty = TensorType::new(x.dtype(), axes.iter().map(|axis| axis.to).collect::<Vec<_>>());
    ty.check()?;
    if ty.elements() == 0 {
        return super::zeros(cx.graph, ty.dtype, &ty.shape).map(Item::from);
    }
    ensure!(x.elements() > 0, "its input {} is empty", x.ty());
    let order = Order::of(&[x]);
    let (mut stored, mut inside) = (order.store(x)?, None::<Value>);
    for (number, axis) in order.list(&axes).into_iter().enumerate().rev() {
        if axis.to == axis.from && axis.scale == 1.0 && axis.region == [0.0, 1.0] {
            continue;
        }
        cx.graph.reserve(&TensorType::new(DType::I32, [axis.to]))?;
        stored = if method.mode == "nearest" {
            method.pick(stored, number, axis)
        } else {
            method.blend(stored, number, axis)
        }?;
        if crops {
            let is_inside =
                |at| i64::from((0.0..=axis.from as f32 - 1.0).contains(&method.position(axis, at)));
            let here = cx.graph.generate(DType::Bool, &[axis.to], is_inside)?.along(number, shape.len())?;
            inside = Some(inside.map_or(Ok(here), |so_far| so_far.and(here))?);
        }
    }
    let result = order.show(inside.map_or(Ok(stored), |inside| inside.select(stored, method.outside))?)?;
    Ok(scaled.map_or(result.into(), |(_, scaling)| Item::Scaled(result, scaling)))
}
