//! From real numbers to integers, and back.

use tosac_ir::{DType, NanMode, Op, Tensor, TensorType};
use tosac_legalize::Value;

use super::blocks::along_axis;
use super::elementwise::map;
use super::reduce::Reduction;
use super::tabulate::tabulated;
use crate::context::Context;
use crate::item::{Item, Scaling, dequantize};
use crate::layout::elementwise;
use crate::{Element, Result, ensure, unsupported};

/// Scales and zero points that broadcast against a tensor, and the type of its steps.
#[derive(Clone, Copy)]
pub struct Grid<'g> {
    pub scale: Value<'g>,
    pub zero: Value<'g>,
    pub element: Element,
}

impl<'g> Grid<'g> {
    /// One scale, at this position, and the zero point after it. Without one the steps are of the type `default`.
    pub fn uniform(cx: Context<'g>, position: usize, default: DType) -> Result<Self> {
        let zero = if cx.has(position + 1) { cx.scalar(position + 1)? } else { cx.graph.scalar(default, 0) };
        Ok(Self { scale: cx.scalar(position)?.cast(DType::F32)?, zero, element: Element::of(zero.dtype()) })
    }

    /// Inputs 1 and 2, for all of a tensor, for each index of an axis, or for blocks along one.
    fn read(cx: Context<'g>, shape: &[usize], default: Element) -> Result<Self> {
        let (axis, block) = (cx.int("axis", 1)?, cx.int("block_size", 0)?);
        let lay = |listed: Value<'g>| {
            if listed.elements() == 1 {
                return listed.reshape(&[]);
            }
            let (axis, mut expected) = (tosac_legalize::resolve_axis(axis, shape.len())?, shape.to_vec());
            let block = usize::try_from(block).unwrap_or(0);
            expected[axis] = shape[axis].div_ceil(block.max(1));
            let expected = if block == 0 { &shape[axis..=axis] } else { &expected };
            ensure!(
                listed.shape() == expected,
                "it has {} for the shape {shape:?}; expected {expected:?}",
                listed.ty()
            );
            match block {
                0 => listed.along(axis, shape.len()),
                _ => listed
                    .take(axis, cx.graph.generate(DType::I32, &[shape[axis]], |at| (at / block) as i64)?),
            }
        };
        let (zero, element) =
            if cx.has(2) { cx.stored(2)? } else { (cx.graph.scalar(default.holder()?, 0), default) };
        ensure!(zero.dtype().is_integer(), "its steps are {element}; expected integers");
        Ok(Self { scale: lay(cx.input(1)?)?.cast(DType::F32)?, zero: lay(zero)?, element })
    }

    fn scaling(self) -> Option<Scaling> {
        let (scale, zero) = (self.scale.data()?, self.zero.cast(DType::I32).ok()?.data()?);
        let is_usual = scale.floats().iter().all(|&scale| scale > 0.0 && (scale as f32).is_normal());
        is_usual.then_some(Scaling { scale, zero })
    }

    pub fn real(self, steps: Value<'g>) -> Result<Value<'g>> {
        dequantize(steps, self.scale, self.zero)
    }

    /// Numbers of steps from the zero point, none of them a NaN, rounded to even and limited to the type.
    fn store(self, steps: Value<'g>) -> Result<Value<'g>> {
        let ((least, greatest), dtype) = (self.element.range()?, self.element.holder()?);
        elementwise([steps, self.zero], |[steps, zero]| {
            if dtype.bits() > 16 {
                return steps
                    .cast(DType::I64)?
                    .clamp(-1 << 40, 1 << 40)?
                    .plus(zero.cast(DType::I64)?)?
                    .saturate(dtype);
            }
            // Adding this rounds a small number, and leaves it in the low bits. Larger ones keep their order.
            const ROUNDER: f32 = 12_582_912.0;
            let (bits, centre) = (steps.plus(ROUNDER)?.bitcast(DType::I32)?, i64::from(ROUNDER.to_bits()));
            let stored = match zero.known().filter(|_| zero.elements() == 1) {
                Some(zero) => {
                    bits.clamp(centre - zero + least, centre - zero + greatest)?.minus(centre - zero)?
                }
                None => {
                    let near = bits.clamp(centre - (1 << 17), centre + (1 << 17))?;
                    near.minus(zero.cast(DType::I32)?.subtracted_from(centre)?)?.clamp(least, greatest)?
                }
            };
            tabulated(stored.cast(dtype)?)
        })
    }

    /// As [`Self::store`], where a NaN gives the least step.
    fn store_any(self, steps: Value<'g>) -> Result<Value<'g>> {
        self.store(map(steps, |steps| steps.binary(Op::Maximum { nan_mode: NanMode::Ignore }, f32::MIN))?)
    }

    pub fn quantize(self, real: Value<'g>) -> Result<Value<'g>> {
        self.store_any(elementwise([real, self.scale], |[real, scale]| real.cast(DType::F32)?.over(scale))?)
    }

    /// Integer sums in units of `scale`, taken here by one `f32` multiplier.
    pub fn requantize(self, sums: Value<'g>, scale: Value<'g>) -> Result<Value<'g>> {
        let multipliers = scale.over(self.scale)?;
        let is_finite = multipliers.data().is_some_and(|data| data.floats().iter().all(|it| it.is_finite()));
        let steps = elementwise([sums, multipliers], |[sums, by]| sums.cast(DType::F32)?.times(by))?;
        if is_finite { self.store(steps) } else { self.store_any(steps) }
    }
}

pub fn quantize_linear(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    // It concerns only floats of 8 bits.
    cx.ignore(&["saturate"]);
    let stated = Some(Element(cx.int("output_dtype", 0)?)).filter(|&element| element != Element::UNDEFINED);
    let grid = Grid::read(cx, &cx.shape(0)?, stated.unwrap_or(Element::of(DType::U8)))?;
    let precision = match Element(cx.int("precision", 0)?) {
        Element::UNDEFINED => cx.input(1)?.dtype(),
        stated => stated.dtype()?,
    };
    if !precision.is_float() {
        unsupported!("scales of type {precision}");
    }
    let steps = match cx.scaled(0) {
        _ if precision != DType::F32 => {
            let operands = [cx.input(0)?, grid.scale];
            grid.store_any(elementwise(operands, |[x, scale]| {
                x.cast(precision)?.over(scale.cast(precision)?)?.cast(DType::F32)
            })?)?
        }
        Some((sums, scaling)) if sums.dtype() == DType::I32 && scaling.zero.as_splat() == Some(0.into()) => {
            grid.requantize(sums, cx.graph.constant(scaling.scale))?
        }
        Some((steps, scaling))
            if Element::of(steps.dtype()) == grid.element && Some(&scaling) == grid.scaling().as_ref() =>
        {
            steps
        }
        _ => grid.quantize(cx.input(0)?)?,
    };
    Ok(Item::of_type(steps, grid.element))
}

pub fn dequantize_linear(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let (steps, element) = cx.stored(0)?;
    let dtype = match Element(cx.int("output_dtype", 0)?) {
        Element::UNDEFINED => cx.input(1)?.dtype(),
        stated => stated.dtype()?,
    };
    let zero = cx.has(2).then(|| cx.stored(2)).transpose()?;
    let stated = zero.map_or(element, |(_, element)| element);
    ensure!(stated == element, "its steps are {element}, but its zero point is {stated}");
    let (scales, size) = (cx.input(1)?, usize::try_from(cx.int("block_size", 0)?).unwrap_or(0));
    if size > 0 && scales.elements() > 1 && steps.dtype().size() == 1 && steps.dtype().is_integer() {
        let none = || cx.graph.constant(Tensor::zeros(TensorType::new(steps.dtype(), scales.shape())));
        let (axis, zeros) = (steps.axis(cx.int("axis", 1)?)?, zero.map_or_else(none, |(zeros, _)| zeros));
        return along_axis((steps, element), (axis, size), scales, Some(zeros))?.cast(dtype).map(Item::from);
    }
    let grid = Grid::read(cx, &steps.shape(), element)?;
    match grid.scaling().filter(|_| dtype == DType::F32) {
        Some(scaling) => Ok(Item::Scaled(steps, scaling)),
        None => map(grid.real(steps)?, |real| real.cast(dtype)).map(Item::from),
    }
}

/// Unsigned bytes over the range of the whole tensor and zero, then their scale and their zero point.
pub fn dynamic(x: Value<'_>) -> Result<[Value<'_>; 3]> {
    // Rows first, so that the work is shared among threads.
    let all = Reduction::new(x, (0..x.rank()).collect());
    let stored = all.stored()?.expand_rank(1)?;
    let rows = super::shape::as_matrix(stored, stored.rank() - 1)?;
    // A bound rids the terms of NaNs, which makes each step of the reduction one instruction.
    let end = |bound: Op, op: fn(usize) -> Op| {
        let ends = rows.binary(bound.clone(), 0)?.unary(op(1))?.reshape(&[rows.shape()[0]])?;
        ends.unary(op(0))?.reshape(&[])?.binary(bound, 0)
    };
    const IGNORE: NanMode = NanMode::Ignore;
    let least = end(Op::Minimum { nan_mode: IGNORE }, |axis| Op::ReduceMin { axis, nan_mode: IGNORE })?;
    let greatest = end(Op::Maximum { nan_mode: IGNORE }, |axis| Op::ReduceMax { axis, nan_mode: IGNORE })?;
    let scale = greatest.greater(least)?.select(greatest.minus(least)?.over(255)?, 1)?;
    let zero = least.over(scale)?.negated()?.cast(DType::U8)?;
    Ok([Grid { scale, zero, element: Element::of(DType::U8) }.quantize(x)?, scale, zero])
}
