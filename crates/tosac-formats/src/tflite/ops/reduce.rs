//! Reductions over any set of axes, and running sums.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, running_sum};

use super::extreme::Extreme;
use crate::tflite::context::Context;
use crate::tflite::quantization::{Affine, Multiplier, Rule, rescale, rescale_by};
use crate::tflite::{Result, ensure, unsupported};

/// The most factors of a quantized product, each of which is a step of its own in the graph.
const MAX_FACTORS: usize = 1024;

struct Reduction<'g> {
    input: Value<'g>,
    /// Ascending, each once.
    axes: Vec<usize>,
    /// How many elements make each result.
    count: usize,
    output_shape: Vec<usize>,
}

impl<'g> Reduction<'g> {
    fn read(cx: Context<'g>) -> Result<Self> {
        let (input, keep_rank) = (cx.input(0)?, cx.flag("keep_dims")?);
        let listed = if input.rank() == 0 { Vec::new() } else { cx.ints(1, "axes")? };
        let mut axes = listed.into_iter().map(|axis| input.axis(axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        let shape = input.shape();
        let result_extent =
            |(axis, &extent)| if axes.contains(&axis) { keep_rank.then_some(1) } else { Some(extent) };
        let output_shape = shape.iter().enumerate().filter_map(result_extent).collect();
        Ok(Self { input, count: axes.iter().map(|&axis| shape[axis]).product(), axes, output_shape })
    }

    /// Reduces each axis in turn, keeping the rank.
    fn fold(&self, x: Value<'g>, op: impl Fn(usize) -> Op) -> Result<Value<'g>> {
        let mut long_axes = self.axes.iter().filter(|&&axis| x.shape()[axis] != 1);
        long_axes.try_fold(x, |x, &axis| x.unary(op(axis)))
    }

    fn sum(&self, x: Value<'g>) -> Result<Value<'g>> {
        self.fold(x, |axis| Op::ReduceSum { axis })
    }

    /// The sums of a quantized input, divided by `divisor`, in the output's quantization.
    fn scaled_sum(&self, cx: Context, divisor: usize) -> Result<Value<'g>> {
        let (input, output) = (cx.affine(0)?, cx.output_affine()?);
        let whole = Multiplier::new(input.wide_scale() / output.wide_scale());
        let shift = (divisor.max(1).ilog2() as i32).min(31 + whole.exponent);
        let mantissa = ((i64::from(whole.mantissa) << shift) / divisor.max(1) as i64) as i32;
        let multiplier = Multiplier { mantissa, exponent: whole.exponent - shift };
        let steps = input.centre(self.input)?;
        if self.count < 1 << (31 - input.dtype.bits()) {
            return rescale(self.sum(steps)?, 0, &[multiplier], output);
        }
        // A sum past 32 bits, where the reference overflows, gives up its low bits first.
        let sums = self.sum(steps.cast(DType::I64)?)?;
        let (narrow, dropped) = (sums.saturate(DType::I32)?, (self.count.ilog2() as i32 - 14).max(0));
        let coarse = sums.shift_right_half_up(dropped)?.cast(DType::I32)?;
        let of_coarse = rescale(coarse, 0, &[multiplier.times_power_of_two(dropped)], output)?;
        narrow.cast(DType::I64)?.equal(sums)?.select(rescale(narrow, 0, &[multiplier], output)?, of_coarse)
    }

    /// Rounds after each factor, by a scale whose power over all factors is the whole change of scale.
    fn scaled_product(&self, cx: Context) -> Result<Value<'g>> {
        if !(1..=MAX_FACTORS).contains(&self.count) {
            unsupported!("a quantized product of no factors, or of more than {MAX_FACTORS}");
        }
        let (input, output) = (cx.affine(0)?, cx.output_affine()?);
        let multiplier =
            [Multiplier::new(input.wide_scale() / output.wide_scale().powf(1.0 / self.count as f64))];
        let kept = (0..self.input.rank()).filter(|axis| !self.axes.contains(axis));
        let order: Vec<usize> = self.axes.iter().copied().chain(kept).collect();
        let rows =
            self.input.transpose(&order)?.reshape(&[self.count, self.input.elements() / self.count])?;
        let factor = |index| input.centre(rows.slice_axis(0, index, 1)?)?.cast(DType::I64);
        let mut product = factor(0)?;
        for index in 1..self.count {
            let exact = product.times(factor(index)?)?;
            product = rescale_by(Rule::Short, exact, 0, &multiplier, Affine::plain(DType::I32))?
                .cast(DType::I64)?;
        }
        rescale_by(Rule::Short, product, 0, &multiplier, output)
    }
}

/// A reduction that is the same on stored integers as on what they stand for.
pub fn plain(cx: Context, op: impl Fn(usize) -> Op) -> Result<Value> {
    let reduction = Reduction::read(cx)?;
    reduction.fold(reduction.input, op)?.reshape(&reduction.output_shape)
}

/// REDUCE_MAX and REDUCE_MIN. A search of floats skips NaNs. Over all axes it starts from the first element, and
/// otherwise from the last finite number on the other side.
pub fn extreme(cx: Context, which: Extreme) -> Result<Value> {
    let (reduction, nan_mode) = (Reduction::read(cx)?, NanMode::Ignore);
    let x = reduction.input;
    let mut found =
        reduction.fold(tosac_legalize::without_nans(x, which == Extreme::Least)?, |axis| match which {
            Extreme::Least => Op::ReduceMin { axis, nan_mode },
            Extreme::Greatest => Op::ReduceMax { axis, nan_mode },
        })?;
    if x.dtype().is_float() && reduction.axes.len() == x.rank() && x.elements() > 0 {
        let first = x.along(0, 1)?.slice_axis(0, 0, 1)?;
        found = first.equal(first)?.select(found, first)?;
    } else if x.dtype().is_float() {
        let start = if which == Extreme::Least { f32::MAX } else { f32::MIN };
        found = which.of(found, cx.graph.scalar(x.dtype(), start))?;
    }
    found.reshape(&reduction.output_shape)
}

pub fn sum(cx: Context) -> Result<Value> {
    let reduction = Reduction::read(cx)?;
    let sums =
        if cx.is_quantized()? { reduction.scaled_sum(cx, 1)? } else { reduction.sum(reduction.input)? };
    sums.reshape(&reduction.output_shape)
}

pub fn mean(cx: Context) -> Result<Value> {
    let reduction = Reduction::read(cx)?;
    let (x, count) = (reduction.input, reduction.count as i64);
    let means = match x.dtype() {
        _ if cx.is_quantized()? => reduction.scaled_sum(cx, reduction.count)?,
        DType::F32 => reduction.sum(x)?.over(count)?,
        dtype => reduction.sum(x.cast(DType::I64)?)?.over(count)?.cast(dtype)?,
    };
    means.reshape(&reduction.output_shape)
}

pub fn product(cx: Context) -> Result<Value> {
    if !cx.is_quantized()? {
        return plain(cx, |axis| Op::ReduceProduct { axis });
    }
    let reduction = Reduction::read(cx)?;
    reduction.scaled_product(cx)?.reshape(&reduction.output_shape)
}

/// ARG_MAX, or ARG_MIN as that of the input in reversed order. NaNs are skipped.
pub fn arg_extreme(cx: Context, which: Extreme) -> Result<Value> {
    let (mut x, index_type) = (cx.input(0)?, cx.output_dtype()?);
    ensure!(
        matches!(index_type, DType::I32 | DType::I64),
        "its output is {}; expected i32 or i64",
        cx.output()?
    );
    if x.dtype() == DType::Bool {
        x = x.cast(DType::I8)?;
    }
    if which == Extreme::Least {
        x = if x.dtype().is_float() { x.negated()? } else { x.unary(Op::BitwiseNot)? };
    }
    let axis = x.axis(cx.int(1, "an axis")?)?;
    let is_row = x.shape()[axis + 1..].iter().all(|&extent| extent == 1);
    if x.dtype().is_float() && is_row && (4..8).contains(&x.shape()[axis]) && !cx.is_micro() {
        x = hide_behind_nans(x, axis)?;
    }
    x.unary(Op::ArgMax { axis, nan_mode: NanMode::Ignore })?.cast(index_type)
}

/// LiteRT compares the first four elements of a short row in pairs, and the first of a pair stays if it is a NaN.
/// So a NaN in place 0 hides the next three elements, and one in place 2 the next.
fn hide_behind_nans(x: Value, axis: usize) -> Result<Value> {
    let places = x.graph.iota(x.shape()[axis], axis, x.rank())?;
    let shows = |first: i64| {
        let element = x.slice_axis(axis, first as usize, 1)?;
        let is_elsewhere = places.less(first)?.binary(Op::LogicalOr, places.greater(3)?)?;
        element.equal(element)?.binary(Op::LogicalOr, is_elsewhere)
    };
    shows(0)?.and(shows(2)?)?.select(x, f32::NAN)
}

pub fn cumsum<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (x, exclusive, reverse) = (cx.input(0)?, cx.flag("exclusive")?, cx.flag("reverse")?);
    let axis = x.axis(cx.int(1, "an axis")?)?;
    running_sum(x, axis, exclusive, reverse)
}
