//! The operators that keep samples from one run for the next.
//!
//! Where the reference says that a result is not valid yet, it leaves it unwritten. Here it is zeros.

use tosac_ir::{DType, TensorType};
use tosac_legalize::Value;

use super::{MOST, list, rows, settings, type_option};
use crate::tflite::context::Context;
use crate::tflite::{ElementType, Result, ensure};

/// Each row of `input` after the `kept` samples that came before it. Those before the first run are zeros.
fn with_history<'g>(cx: Context<'g>, input: Value<'g>, kept: usize) -> Result<Value<'g>> {
    if kept == 0 {
        return Ok(input);
    }
    let [rows, length] = input.extents("the input")?;
    let history = cx.private_state("history", TensorType::new(input.dtype(), [rows, kept]))?;
    let joined = cx.graph.concat(&[history.value, input], 1)?;
    history.store(joined.slice_axis(1, length, kept)?)?;
    Ok(joined)
}

/// SignalDelay.
pub fn delay(cx: Context) -> Result<Value> {
    let ([samples], (input, [_, length], _)) = (settings(cx, [("delay_length", 0..=MOST)])?, rows(cx)?);
    with_history(cx, input, samples)?.slice_axis(1, 0, length)?.reshape(&cx.input(0)?.shape())
}

/// SignalFramer: a frame for each step of the input, and whether all of them are full.
pub fn frame(cx: Context) -> Result<Vec<Value>> {
    let [size, step, prefills] =
        settings(cx, [("frame_size", 1..=MOST), ("frame_step", 1..=MOST), ("prefill", 0..=1)])?;
    let (input, [rows, length], outer) = rows(cx)?;
    ensure!(length.is_multiple_of(step), "its rows of {length} are not whole steps of {step}");
    ensure!(prefills == 0 || step <= size, "it cannot prefill frames of {size} that are {step} apart");
    let (count, steps) = (length / step, size.div_ceil(step));
    cx.graph.reserve(&TensorType::new(input.dtype(), [rows, count, size]))?;
    let kept = if prefills == 1 { size - step } else { (steps - 1) * step };
    let joined = with_history(cx, input, kept)?;

    // Whichever are fewer are copied one at a time: the frames, or the steps of a frame.
    let frames = if count <= steps {
        let frames = (0..count).map(|frame| joined.slice_axis(1, frame * step, size));
        cx.graph.concat(&frames.collect::<Result<Vec<_>>>()?, 1)?.reshape(&[rows, count, size])?
    } else {
        let blocks = count + steps - 1;
        let joined =
            joined.pad_axis(1, [0, blocks * step - kept - length], 0)?.reshape(&[rows, blocks, step])?;
        let parts =
            (0..steps).map(|at| joined.slice(&[0, at, 0], &[rows, count, step.min(size - at * step)]));
        cx.graph.concat(&parts.collect::<Result<Vec<_>>>()?, 2)?
    };
    let shape = [&outer[..], &[count, size]].concat();
    if prefills == 1 || steps == 1 {
        return Ok(vec![frames.reshape(&shape)?, cx.graph.scalar(DType::Bool, 1)]);
    }
    let (seen, needed) = (cx.private_state("steps", TensorType::new(DType::I32, []))?, steps as i64 - 1);
    seen.store(seen.value.plus(count as i64)?.min(needed)?)?;
    let are_full = cx.graph.iota(count, 1, 3)?.plus(seen.value)?.at_least(needed)?;
    Ok(vec![are_full.select(frames, 0)?.reshape(&shape)?, seen.value.at_least(needed)?])
}

/// SignalStacker: a frame between its neighbours, and whether it is due. The first frame stands in for earlier ones.
pub fn stack(cx: Context) -> Result<Vec<Value>> {
    let input = list(cx, 0, ElementType::I16, "the frame")?;
    let channels = input.elements();
    ensure!(channels > 0, "its input is empty");
    let [_, left, right, step] = settings(
        cx,
        [
            ("num_channels", channels..=channels),
            ("stacker_left_context", 0..=MOST / 4),
            ("stacker_right_context", 0..=MOST / 4),
            ("stacker_step", 1..=MOST),
        ],
    )?;
    let (count, input) = (left + 1 + right, input.reshape(&[1, channels])?);
    ensure!(step <= count, "its stacker_step of {step} is more than the {count} frames of a stack");
    let history = cx.private_state("history", TensorType::new(DType::I16, [count - 1, channels]))?;
    // How many frames there are once this run's has come, but 0 before the first run.
    let expected = cx.private_state("frames", TensorType::new(DType::I32, []))?;
    let has_begun = expected.value.greater(0)?;
    let held = has_begun.select(expected.value, left as i64 + 1)?;
    let is_due = held.equal(count as i64)?;
    expected.store(is_due.select(held.minus(step as i64)?, held)?.plus(1)?)?;
    let frames = cx.graph.concat(&[has_begun.select(history.value, input)?, input], 0)?;
    history.store(frames.slice_axis(0, 1, count - 1)?)?;
    Ok(vec![is_due.select(frames, 0)?.reshape(&[count * channels])?, is_due])
}

/// SignalOverlapAdd: frames laid a step apart, and added from the oldest on. Integers saturate at each sum.
pub fn overlap_add(cx: Context) -> Result<Value> {
    let (frames, [rows, count, size], outer) = rows(cx)?;
    let [_, step] = settings(cx, [type_option(cx)?, ("frame_step", 1..=size)])?;
    let (dtype, steps, length) = (frames.dtype(), size.div_ceil(step), count * step);
    let whole = length + (steps - 1) * step;
    let tail = cx.private_state("tail", TensorType::new(dtype, [rows, size - step]))?;
    let mut sum = tail.value.pad_axis(1, [0, whole - (size - step)], 0)?;

    // Whichever are fewer are added one at a time: the frames, or the steps of a frame.
    for number in 0..count.min(steps) {
        let (start, layer) = if count <= steps {
            (number * step, frames.slice_axis(1, number, 1)?)
        } else {
            let start = (steps - 1 - number) * step;
            let width = step.min(size - start);
            (start, frames.slice_axis(2, start, width)?.pad_axis(2, [0, step - width], 0)?)
        };
        let covered = layer.elements() / rows;
        let layer = layer.reshape(&[rows, covered])?.pad_axis(1, [start, whole - start - covered], 0)?;
        sum = match dtype {
            DType::F32 => sum.plus(layer)?,
            _ => sum.cast(DType::I32)?.plus(layer.cast(DType::I32)?)?.saturate(dtype)?,
        };
    }
    tail.store(sum.slice_axis(1, length, size - step)?)?;
    sum.slice_axis(1, 0, length)?.reshape(&[&outer[..], &[length]].concat())
}
