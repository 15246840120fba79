//! Reductions over any set of axes, and running sums.

use tosac_ir::{Combine, DType, NanMode, Op};
use tosac_legalize::{Value, running_sum};

use super::arithmetic::product;
use super::shape::{with_axis, without_axes};
use super::{convert, normalize, volume};
use crate::context::Context;
use crate::layout::{Order, along};
use crate::{Result, ensure};

/// Its methods take tensors as they are stored, and keep their rank.
pub struct Reduction<'g> {
    input: Value<'g>,
    axes: Vec<usize>,
    keeps_rank: bool,
    order: Order,
}

impl<'g> Reduction<'g> {
    pub fn new(input: Value<'g>, axes: Vec<usize>) -> Self {
        Self { input, axes, keeps_rank: true, order: Order::of(&[input]) }
    }

    /// Over all axes but the batch and the channels.
    pub fn of_images(input: Value<'g>) -> Result<Self> {
        ensure!(input.rank() >= 2, "its input is {}; expected a batch of channels", input.ty());
        Ok(Self::new(input, (2..input.rank()).collect()))
    }

    pub fn read(cx: Context<'g>) -> Result<Self> {
        let (input, listed) = (cx.input(0)?, cx.listed("axes", 1)?.unwrap_or_default());
        let mut axes = listed.iter().map(|&axis| input.axis(axis)).collect::<Result<Vec<_>>>()?;
        if !cx.flag("noop_with_empty_axes", false)? && axes.is_empty() {
            axes = (0..input.rank()).collect();
        }
        axes.sort_unstable();
        axes.dedup();
        Ok(Self { keeps_rank: cx.flag("keepdims", true)?, ..Self::new(input, axes) })
    }

    /// `function` of the input.
    pub fn of(&self, function: impl FnOnce(&Self, Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
        let result = self.show(function(self, self.stored()?)?)?;
        if self.keeps_rank { Ok(result) } else { without_axes(result, &self.axes) }
    }

    pub fn stored(&self) -> Result<Value<'g>> {
        self.order.store(self.input)
    }

    pub fn show(&self, stored: Value<'g>) -> Result<Value<'g>> {
        self.order.show(stored)
    }

    pub fn count(&self) -> usize {
        let shape = self.input.shape();
        volume(&self.axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())
    }

    pub fn fold(&self, x: Value<'g>, op: impl Fn(usize) -> Op) -> Result<Value<'g>> {
        let mut axes: Vec<usize> = self.axes.iter().map(|&axis| self.order.axis(axis)).collect();
        axes.sort_unstable();
        axes.into_iter().filter(|&axis| x.shape()[axis] != 1).try_fold(x, |x, axis| x.unary(op(axis)))
    }

    pub fn sum(&self, x: Value<'g>) -> Result<Value<'g>> {
        self.fold(x, |axis| Op::ReduceSum { axis })
    }

    pub fn sum_of_squares(&self, x: Value<'g>) -> Result<Value<'g>> {
        self.sum(product(x, x)?)
    }

    pub fn mean(&self, x: Value<'g>) -> Result<Value<'g>> {
        let wide = if x.dtype().is_float() { x } else { x.cast(DType::I64)? };
        self.sum(wide)?.over(self.count() as i64)?.cast(x.dtype())
    }

    pub fn max(&self, x: Value<'g>) -> Result<Value<'g>> {
        self.fold(x, |axis| match x.dtype() {
            DType::Bool => Op::ReduceAny { axis },
            _ => Op::ReduceMax { axis, nan_mode: NanMode::Propagate },
        })
    }

    pub fn min(&self, x: Value<'g>) -> Result<Value<'g>> {
        self.fold(x, |axis| match x.dtype() {
            DType::Bool => Op::ReduceAll { axis },
            _ => Op::ReduceMin { axis, nan_mode: NanMode::Propagate },
        })
    }

    pub fn log_sum_exp(&self, x: Value<'g>) -> Result<Value<'g>> {
        let largest = self.max(x)?;
        let shift = largest.unary(Op::Abs)?.less(f64::INFINITY)?.select(largest, 0)?;
        self.sum(x.minus(shift)?.unary(Op::Exp)?)?.unary(Op::Log)?.plus(shift)
    }
}

/// A reduction that needs real numbers on the way, even for integers.
pub fn in_floats<'g>(
    cx: Context<'g>,
    function: impl FnOnce(&Reduction<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    Reduction::read(cx)?.of(|reduction, x| convert(function(reduction, x.cast(DType::F32)?)?, x.dtype()))
}

/// The `i32` position of the first largest element, with the rank kept.
fn first_largest(x: Value, axis: usize) -> Result<Value> {
    with_axis(x.unary(Op::ArgMax { axis, nan_mode: NanMode::Ignore })?, axis)
}

pub fn arg_extreme(cx: Context, least: bool) -> Result<Value> {
    let (x, takes_last) = (cx.input(0)?, cx.flag("select_last_index", false)?);
    let axis = x.axis(cx.int("axis", 0)?)?;
    let last = x.shape()[axis] as i64 - 1;
    let positions = along(x, axis, |mut x, axis| {
        if least {
            x = if x.dtype().is_float() { x.negated()? } else { x.unary(Op::BitwiseNot)? };
        }
        match takes_last {
            true => first_largest(x.unary(Op::Reverse { axis })?, axis)?.subtracted_from(last)?,
            false => first_largest(x, axis)?,
        }
        .cast(DType::I64)
    })?;
    if cx.flag("keepdims", true)? { Ok(positions) } else { without_axes(positions, &[axis]) }
}

pub fn hardmax(cx: Context) -> Result<Value> {
    normalize::rows(cx, |x, axis| {
        first_largest(x, axis)?.equal(x.graph.iota(x.shape()[axis], axis, x.rank())?)?.cast(x.dtype())
    })
}

pub fn running<'g>(cx: Context<'g>, how: Combine) -> Result<Value<'g>> {
    let (x, exclusive, reverse) = (cx.input(0)?, cx.flag("exclusive", false)?, cx.flag("reverse", false)?);
    along(x, x.axis(cx.known_int(1, "an axis")?)?, |x, axis| {
        if how == Combine::Sum {
            return running_sum(x, axis, exclusive, reverse);
        }
        // Each step multiplies the products so far by themselves, moved along by as many elements as they cover.
        let extent = x.shape()[axis];
        let moved = |x: Value<'g>, by: usize| {
            let (start, sides) = if reverse { (by, [0, by]) } else { (0, [by, 0]) };
            x.pad_axis(axis, sides, 1)?.slice_axis(axis, start, extent)
        };
        let mut steps = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < extent);
        steps.try_fold(if exclusive { moved(x, 1)? } else { x }, |all, step| product(all, moved(all, step)?))
    })
}
