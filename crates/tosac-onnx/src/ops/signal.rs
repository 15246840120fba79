//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, spread_and_pad};

use super::gather::part;
use super::product::multiply;
use super::shape::{join, with_axis};
use super::{volume, zeros};
use crate::context::Context;
use crate::layout::move_axis;
use crate::{Result, ensure, invalid};

/// Shorter transforms are quicker as one matrix product than as butterflies.
const LEAST_FAST_LENGTH: usize = 1024;

/// The first `bins` sums of the transform of `[..., length, 1 or 2]`, as `[..., bins, 2]`.
fn transform(x: Value, bins: usize, inverse: bool) -> Result<Value> {
    let shape = x.shape();
    let &[ref batch @ .., length, parts @ (1 | 2)] = &shape[..] else {
        invalid!("its signal is {}; expected a last extent of 1 or 2", x.ty());
    };
    let (rows, result) = (volume(batch), [batch, &[bins, 2]].concat());
    if length.is_power_of_two() && length >= LEAST_FAST_LENGTH {
        let planes = x.reshape(&[rows, 1, length, parts])?;
        let imaginary =
            if parts == 2 { part(planes, 3, 1)? } else { zeros(x.graph, DType::F32, &[rows, 1, length])? };
        let planes =
            x.graph.push(Op::Fft2d { inverse, local_bound: false }, &[part(planes, 3, 0)?, imaginary])?;
        return join(&[with_axis(planes[0], 3)?, with_axis(planes[1], 3)?], 3)?
            .slice_axis(2, 0, bins)?
            .reshape(&result);
    }
    let entry = |at: usize| {
        let (row, column) = (at / (2 * bins), at % (2 * bins));
        let turns = (row / parts * (column / 2) % length) as f64 / length as f64;
        let (sin, cos) = (if inverse { TAU * turns } else { -TAU * turns }).sin_cos();
        // At a quarter turn one of them is exactly 0, which decides the sign of a phase.
        let [sin, cos] = [sin, cos].map(|part| if part.abs() < 1e-12 { 0.0 } else { part });
        [[cos, sin], [-sin, cos]][row % parts][column % 2]
    };
    let matrix = x.graph.generate(DType::F32, &[length * parts, 2 * bins], entry)?;
    multiply(x.reshape(&[rows, length * parts])?, matrix)?.reshape(&result)
}

/// Cuts or pads the last axis but one to this length.
fn with_length(x: Value, length: usize) -> Result<Value> {
    let axis = x.rank() - 2;
    spread_and_pad(x, axis, 1, [0, length as i64 - x.shape()[axis] as i64], x.graph.scalar(x.dtype(), 0))
}

pub fn dft(cx: Context) -> Result<Value> {
    let (x, inverse, is_half) = (cx.input(0)?, cx.flag("inverse", false)?, cx.flag("onesided", false)?);
    let axis = if cx.has(2) {
        cx.known_int(2, "an axis")?
    } else {
        cx.int("axis", if cx.node.opset < 20 { 1 } else { -2 })?
    };
    let (axis, inner) = (x.axis(axis)?, x.axis(-2)?);
    ensure!(axis <= inner, "its axis is the last of {}, which holds the parts of each number", x.ty());
    let (signal, extent) = (move_axis(x, axis, inner)?, x.shape()[axis]);
    let natural = if inverse && is_half { 2 * extent.saturating_sub(1) } else { extent };
    let length = if cx.has(1) { cx.known_size(1, "a length")? } else { natural };
    ensure!(length > 0, "its length is 0");
    let sums = if inverse && is_half {
        // Each bin also stands for its mirror image, unless it is its own.
        let share = |bin: usize| if bin == 0 || 2 * bin == length { 1 } else { 2 };
        let doubled = with_length(signal, length / 2 + 1)?.times(cx.graph.generate(
            DType::F32,
            &[length / 2 + 1, 1],
            share,
        )?)?;
        transform(with_length(doubled, length)?, length, true)?.slice_axis(inner + 1, 0, 1)?
    } else {
        transform(with_length(signal, length)?, if is_half { length / 2 + 1 } else { length }, inverse)?
    };
    move_axis(if inverse { sums.over(length as i64)? } else { sums }, inner, axis)
}

pub fn stft(cx: Context) -> Result<Value> {
    let (signal, step, window) = (cx.input(0)?, cx.known_size(1, "a step")?, cx.optional(2)?);
    let signal = if signal.rank() == 2 { with_axis(signal, 2)? } else { signal };
    let [_, samples, _] = signal.extents("the signal")?;
    let length =
        if cx.has(3) { cx.known_size(3, "a length")? } else { window.map_or(samples, Value::elements) };
    ensure!(
        step > 0 && (1..=samples).contains(&length),
        "it takes {length} of {samples} samples every {step}"
    );
    let starts = cx.graph.iota((samples - length) / step + 1, 0, 2)?.times(step as i64)?;
    let frames = signal.take(1, starts.plus(cx.graph.iota(length, 1, 2)?)?)?;
    let frames = window.map_or(Ok(frames), |window| frames.times(window.reshape(&[length, 1])?))?;
    transform(frames, if cx.flag("onesided", true)? { length / 2 + 1 } else { length }, false)
}

/// A window that is a constant, less one cosine, plus another of twice the frequency.
pub fn window(cx: Context, terms: [f64; 3]) -> Result<Value> {
    let size = cx.known_size(0, "a size")?;
    let period = size as f64 - f64::from(!cx.flag("periodic", true)?);
    cx.graph.generate(cx.dtype("output_datatype")?.unwrap_or(DType::F32), &[size], |at| {
        let angle = TAU * at as f64 / period;
        terms[0] - terms[1] * angle.cos() + terms[2] * (2.0 * angle).cos()
    })
}

pub fn mel_weights(cx: Context) -> Result<Value> {
    let (filters, length) = (cx.known_size(0, "a count")?, cx.known_size(1, "a length")?);
    let number = |position| cx.learn(cx.scalar(position)?, "a frequency").map(|data| data.get(0).as_float());
    let mel = |hertz: f64| 2595.0 * (1.0 + hertz / 700.0).log10();
    let (rate, low, high) = (number(2)?, mel(number(3)?), mel(number(4)?));
    let corner = |index: usize| {
        let hertz =
            700.0 * (10_f64.powf((low + (high - low) * index as f64 / (filters + 2) as f64) / 2595.0) - 1.0);
        ((length + 1) as f64 * hertz / rate).floor()
    };
    cx.graph.generate(cx.dtype("output_datatype")?.unwrap_or(DType::F32), &[length / 2 + 1, filters], |at| {
        let (bin, [left, peak, right]) =
            ((at / filters) as f64, [0, 1, 2].map(|step| corner(at % filters + step)));
        let slope = if bin < peak { (bin - left) / (peak - left) } else { (right - bin) / (right - peak) };
        if bin == peak { 1.0 } else { slope.max(0.0) }
    })
}
