//! Fourier transforms of real samples. Even and odd samples are the two parts of a complex transform of half the
//! length, whose result is then untangled. A spectrum is pairs of a real and an imaginary part.

use std::f64::consts::PI;

use tosac_ir::Op;
use tosac_legalize::Value;

use super::butterflies::{conjugate, halved, radices, shrunk, transform, turned, widened};
use super::{rows, settings, type_option};
use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, unsupported};

const LONGEST: usize = 1 << 20;

/// The points of the complex transform, and its radices.
fn plan(cx: Context) -> Result<(usize, Vec<usize>)> {
    let [_, length] = settings(cx, [type_option(cx)?, ("fft_length", 4..=LONGEST)])?;
    match radices(length / 2).filter(|_| length.is_multiple_of(2)) {
        Some(radices) => Ok((length / 2, radices)),
        None => unsupported!("an fft_length of {length}, which is odd or has a prime factor above 5"),
    }
}

/// `[rows, 2 * count]` as `[rows, 2, count]`.
fn apart(pairs: Value) -> Result<Value> {
    let [rows, numbers] = pairs.extents("the input")?;
    pairs.reshape(&[rows, numbers / 2, 2])?.transpose(&[0, 2, 1])
}

fn paired<'g>(x: Value<'g>, outer: &[usize]) -> Result<Value<'g>> {
    x.transpose(&[0, 2, 1])?.reshape(&[outer, &[2 * x.shape()[2]]].concat())
}

fn backwards(x: Value) -> Result<Value> {
    x.unary(Op::Reverse { axis: 2 })
}

/// For each `k` from 1 to half of the `points`: the sum of bin `k` and the conjugate of bin `points - k`, and
/// their difference, turned.
fn mirrored(x: Value<'_>, points: usize, direction: f64) -> Result<[Value<'_>; 2]> {
    let half = points / 2;
    let low = shrunk(x.slice_axis(2, 1, half)?, 2)?;
    let high = shrunk(conjugate(backwards(x.slice_axis(2, points - half, half)?)?)?, 2)?;
    let angle = |at: usize| direction * PI * ((at + 1) as f64 / points as f64 + 0.5);
    Ok([low.plus(high)?, turned(low.minus(high)?, angle)?])
}

/// Bins 1 to `points - 1`, from those counted up and those counted down. Where they meet, the latter wins.
fn unfolded<'g>(points: usize, up: Value<'g>, down: Value<'g>) -> Result<[Value<'g>; 2]> {
    Ok([up.slice_axis(2, 0, (points - 1) / 2)?, backwards(down)?])
}

/// SignalRfft. Rows that are shorter than the transform are filled with zeros.
pub fn forward(cx: Context) -> Result<Value> {
    let ((points, radices), (input, [_, length], outer)) = (plan(cx)?, rows(cx)?);
    ensure!(length <= 2 * points, "its rows of {length} are longer than its fft_length of {}", 2 * points);
    let filled = shrunk(input, radices[0])?.pad_axis(1, [0, 2 * points - length], 0)?;
    let tangled = transform(apart(filled)?, &radices, false)?;

    let first = shrunk(tangled.slice_axis(2, 0, 1)?, 2)?;
    let (even, odd) = (first.slice_axis(1, 0, 1)?, first.slice_axis(1, 1, 1)?);
    let (lowest, highest) =
        (even.plus(odd)?.pad_axis(1, [0, 1], 0)?, even.minus(odd)?.pad_axis(1, [0, 1], 0)?);
    // C adds these as `int`s.
    let as_int = |x| if input.dtype().bits() < 32 { widened(x) } else { Ok(x) };
    let [sum, difference] = mirrored(tangled, points, -1.0)?;
    let (sum, difference) = (as_int(sum)?, as_int(difference)?);
    let up = halved(sum.plus(difference)?)?.cast(input.dtype())?;
    let down = halved(conjugate(sum)?.minus(conjugate(difference)?)?)?.cast(input.dtype())?;
    let [up, down] = unfolded(points, up, down)?;
    paired(cx.graph.concat(&[lowest, up, down, highest], 2)?, &outer)
}

/// SignalIrfft.
pub fn inverse(cx: Context) -> Result<Value> {
    let ((points, radices), (input, [_, length], outer)) = (plan(cx)?, rows(cx)?);
    let needed = 2 * points + 2;
    ensure!(
        length == needed,
        "its rows have {length} numbers; expected {needed}, two more than its fft_length"
    );
    let (lowest, highest) = (input.slice_axis(1, 0, 1)?, input.slice_axis(1, 2 * points, 1)?);
    let first = apart(shrunk(cx.graph.concat(&[lowest.plus(highest)?, lowest.minus(highest)?], 1)?, 2)?)?;
    let [sum, difference] = mirrored(apart(input)?, points, 1.0)?;
    let [up, down] = unfolded(points, sum.plus(difference)?, conjugate(sum.minus(difference)?)?)?;
    let parts = [first, up, down].map(|part| shrunk(part, radices[0]));
    let tangled = cx.graph.concat(&parts.into_iter().collect::<Result<Vec<_>>>()?, 2)?;
    let samples = transform(tangled, &radices, true)?;
    // Integers have shrunk by as much on the way.
    paired(if input.dtype().is_float() { samples.over(2.0 * points as f64)? } else { samples }, &outer)
}
