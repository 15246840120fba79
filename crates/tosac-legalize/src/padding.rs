//! Spreading, padding and cropping, and what is made of them.

use tosac_ir::DType;

use crate::{Result, Value, ensure, sizes};

/// Puts `step - 1` of `filler` between neighbours along `axis`.
pub fn dilate_axis<'g>(x: Value<'g>, axis: usize, step: usize, filler: Value<'g>) -> Result<Value<'g>> {
    let mut shape = x.shape();
    if step <= 1 || shape[axis] <= 1 {
        return Ok(x);
    }
    let [outer, extent, inner] = x.around(axis)?.extents("rows")?;
    // Unlike a padding, a choice is computed only where it is used.
    let is_kept = x.graph.generate(DType::Bool, &[step, 1], |at| i64::from(at == 0))?;
    let repeated = x.reshape(&[outer, extent, 1, inner])?.tile(&[1, 1, step, 1])?;
    let spread = is_kept.select(repeated, filler.reshape(&[])?)?;
    shape[axis] = extent * step;
    spread.reshape(&shape)?.slice_axis(axis, 0, (extent - 1) * step + 1)
}

/// [`dilate_axis`], then pads each side, or crops it where the amount is negative.
pub fn spread_and_pad<'g>(
    x: Value<'g>,
    axis: usize,
    step: usize,
    sides: [i64; 2],
    filler: Value<'g>,
) -> Result<Value<'g>> {
    let part = |sign: i64| sizes(&sides.map(|side| side.saturating_mul(sign).max(0)), "a padding");
    let (added, cropped) = (part(1)?, part(-1)?);
    let padded = dilate_axis(x, axis, step, filler)?.pad_axis(axis, [added[0], added[1]], filler)?;
    crop(padded, axis, [cropped[0], cropped[1]])
}

pub fn crop(x: Value, axis: usize, [before, after]: [usize; 2]) -> Result<Value> {
    let extent = x.shape()[axis];
    ensure!(
        before + after <= extent,
        "cannot crop {before} and {after} from axis {axis}, which has {extent}"
    );
    x.slice_axis(axis, before, extent - before - after)
}
