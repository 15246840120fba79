//! Resizing as look-ups of whole rows and columns, and arithmetic on them.

use tosac_ir::{Builder, DType, Op, ResizeMode, Result, Tensor, TensorType, ValueId};

use super::{Replacement, Site, one};

/// The slices of `value` at `positions` along `axis`.
pub fn pick(b: &mut Builder, value: ValueId, axis: usize, positions: Vec<i64>) -> Result<ValueId> {
    let (mut shape, count) = (b.ty(value).shape.clone(), positions.len());
    if positions.iter().copied().eq(0..shape[axis] as i64) {
        return Ok(value);
    }
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let rows = b.reshape(value, &[outer, shape[axis], inner])?;
    let indices = b.constant(Tensor::from_ints(TensorType::new(DType::I32, [1, count]), positions));
    let indices = b.tile(indices, &[outer, 1])?;
    let picked = b.op(Op::Gather, &[rows, indices])?;
    shape[axis] = count;
    b.reshape(picked, &shape)
}

/// Resizes the columns and then the rows. The integer result is the same sum in another order.
pub fn separate(site: &mut Site) -> Replacement {
    let Op::Resize { mode } = *site.op else { return Ok(None) };
    let [scale, offset] =
        [1, 2].map(|operand| site.constant(operand).map(|data| data.ints()).unwrap_or_default());
    let (input, result, b) = (site.ty(0), &site.results[0], &mut *site.builder);
    let mut value = site.inputs[0];
    for axis in [2, 1] {
        let (unit, last) = (scale[2 * axis - 2], input.shape[axis] as i64 - 1);
        let sources = (0..result.shape[axis] as i64).map(|at| at * scale[2 * axis - 1] + offset[axis - 1]);
        let (before, fractions): (Vec<_>, Vec<_>) =
            sources.map(|at| (at.div_euclid(unit), at.rem_euclid(unit))).unzip();
        let positions = |step: &dyn Fn(i64) -> i64| {
            before
                .iter()
                .zip(&fractions)
                .map(|(at, &fraction)| (at + step(fraction)).clamp(0, last))
                .collect()
        };
        if mode == ResizeMode::Nearest {
            value = pick(b, value, axis, positions(&|fraction| (2 * fraction >= unit).into()))?;
            continue;
        }
        let (dtype, divisor) =
            if result.dtype.is_float() { (DType::F32, unit as f64) } else { (result.dtype, 1.0) };
        let mut shape = [1; 4];
        shape[axis] = fractions.len();
        let mut weighted = |step: i64| {
            let weight =
                |&fraction: &i64| if step == 1 { fraction } else { unit - fraction } as f64 / divisor;
            let weights =
                b.constant(Tensor::from_floats(TensorType::new(dtype, shape), fractions.iter().map(weight)));
            let picked = pick(b, value, axis, positions(&|_| step))?;
            let picked = b.cast(picked, dtype)?;
            b.binary(Op::Mul, picked, weights)
        };
        let (near, far) = (weighted(0)?, weighted(1)?);
        value = b.binary(Op::Add, near, far)?;
    }
    one(b.cast(value, result.dtype))
}
