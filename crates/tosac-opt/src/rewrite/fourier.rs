//! Fourier transforms as radix-2 stages of element-wise work, in Stockham's order, which needs no shuffle.

use std::f64::consts::PI;

use tosac_ir::{Builder, DType, Op, Result, Tensor, TensorType, ValueId};

use super::{Replacement, Site};

/// Real and imaginary parts.
type Complex = [ValueId; 2];

fn both(mut make: impl FnMut(usize) -> Result<ValueId>) -> Result<Complex> {
    Ok([make(0)?, make(1)?])
}

pub fn butterflies(site: &mut Site) -> Replacement {
    let (mut value, inverse) = match *site.op {
        Op::Fft2d { inverse, .. } => ([site.inputs[0], site.inputs[1]], inverse),
        Op::Rfft2d { .. } => {
            let (shape, zero) = (site.ty(0).shape, site.builder.scalar(DType::F32, 0.0, 3));
            ([site.inputs[0], site.builder.tile(zero, &shape)?], false)
        }
        _ => return Ok(None),
    };
    let (input, result, b) = (site.ty(0).shape, &site.results[0].shape, &mut *site.builder);
    value = transform(b, value, [input[0] * input[1], input[2], 1], inverse)?;
    value = both(|part| {
        let whole = b.reshape(value[part], &input)?;
        b.slice(whole, &[0; 3], result)
    })?;
    value = transform(b, value, [result[0], result[1], result[2]], inverse)?;
    Ok(Some(both(|part| b.reshape(value[part], result))?.to_vec()))
}

/// Transforms along the middle axis of `[outer, length, inner]`.
fn transform(
    b: &mut Builder,
    mut value: Complex,
    [outer, length, inner]: [usize; 3],
    inverse: bool,
) -> Result<Complex> {
    // Each stage joins pairs of transforms of `done` points.
    for done in (0..length.ilog2()).map(|stage| 1usize << stage) {
        let half = length / done / 2 * inner;
        value = both(|part| b.reshape(value[part], &[outer, done, 2 * half]))?;
        let even = both(|part| b.slice_axis(value[part], 2, 0, half))?;
        let odd = both(|part| b.slice_axis(value[part], 2, half, half))?;
        let turned = if done == 1 { odd } else { rotate(b, odd, done, inverse)? };
        value = both(|part| {
            let halves =
                [b.binary(Op::Add, even[part], turned[part])?, b.binary(Op::Sub, even[part], turned[part])?];
            b.concat(&halves, 1)
        })?;
    }
    Ok(value)
}

/// Multiplies row `k` of `count` by `exp(∓iπk / count)`.
fn rotate(b: &mut Builder, [real, imaginary]: Complex, count: usize, inverse: bool) -> Result<Complex> {
    let step = if inverse { PI } else { -PI } / count as f64;
    let [cos, sin] = [f64::cos, f64::sin].map(|wave| {
        // A quarter turn must give exactly zero.
        let values = (0..count)
            .map(|k| wave(step * k as f64))
            .map(|value| if value.abs() < 1e-15 { 0.0 } else { value });
        b.constant(Tensor::from_floats(TensorType::new(DType::F32, [1, count, 1]), values))
    });
    both(|part| {
        let (straight, crossed, op) = [(real, imaginary, Op::Sub), (imaginary, real, Op::Add)][part].clone();
        let (straight, crossed) = (b.binary(Op::Mul, straight, cos)?, b.binary(Op::Mul, crossed, sin)?);
        b.binary(op, straight, crossed)
    })
}
