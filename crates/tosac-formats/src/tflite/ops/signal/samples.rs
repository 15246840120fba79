//! What is done to a frame before its Fourier transform, and to the spectrum after it.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use super::{MOST, list, settings};
use crate::tflite::context::Context;
use crate::tflite::{ElementType, Result, ensure};

/// SignalWindow. The weights repeat along the input.
pub fn window(cx: Context) -> Result<Value> {
    let [shift] = settings(cx, [("shift", 0..=31)])?;
    let (input, weights) = (cx.input(0)?, list(cx, 1, ElementType::I16, "the weights")?);
    let length = weights.elements();
    ensure!(
        length > 0 && input.elements().is_multiple_of(length),
        "its input {} is not whole windows of {length} weights",
        input.ty()
    );
    let products = input.reshape(&[input.elements() / length, length])?.times(weights)?;
    products.shift_right(shift as i64)?.saturate(DType::I16)?.reshape(&input.shape())
}

/// SignalFftAutoScale: the samples shifted left as far as the loudest allows, and by how many bits.
pub fn auto_scale(cx: Context) -> Result<Vec<Value>> {
    let samples = list(cx, 0, ElementType::I16, "the samples")?;
    ensure!(samples.elements() > 0, "its input is empty");
    let peak = largest(samples.cast(DType::I32)?.unary(Op::Abs)?)?;
    let (clipped, usual) = (cx.graph.nested(), cx.graph.nested());
    let operands = [samples, peak];
    let choice = Op::CondIf {
        then_graph: clipped.finish(&[peak_after_clipping(clipped.mirror(&operands)?[0])?]).into(),
        else_graph: usual.finish(&usual.mirror(&operands)?[1..]).into(),
    };
    let peak = cx.graph.op(choice, &[peak.greater(i16::MAX as i64)?, samples, peak])?;
    let bits = peak.greater(0)?.select(peak.unary(Op::Clz)?.minus(17)?, 0)?.clamp(0, 14)?;
    let scaled = samples.cast(DType::I32)?.shift_left(bits)?.cast(DType::I16)?;
    Ok(vec![scaled, bits.reshape(&[])?])
}

fn largest(list: Value) -> Result<Value> {
    list.unary(Op::ReduceMax { axis: 0, nan_mode: NanMode::Propagate })
}

/// The reference holds the peak in 16 bits, where the size of -32768 is negative. So it forgets everything up to the
/// last such sample, and also the negative samples after it for as long as they rise.
fn peak_after_clipping(samples: Value) -> Result<Value> {
    let count = samples.elements();
    let narrow = if count <= 1 << 16 { DType::U16 } else { DType::I32 };
    let positions = samples.graph.iota(count, 0, 1)?.cast(narrow)?;
    let last = largest(samples.equal(i16::MIN as i64)?.select(positions, 0)?)?;
    let earlier = samples.slice_axis(0, 0, count - 1)?.pad_axis(0, [1, 0], 0)?;
    let rises_below_zero = samples.less(0)?.and(samples.greater(earlier)?)?;
    let counts = positions.greater(last)?.and(rises_below_zero.unary(Op::LogicalNot)?)?;
    largest(counts.select(samples.cast(DType::I32)?.unary(Op::Abs)?, 0)?)
}

/// SignalEnergy: the squared size of each bin. The reference leaves those outside the range unwritten; here they are 0.
pub fn energy(cx: Context) -> Result<Value> {
    let spectrum = list(cx, 0, ElementType::I16, "the spectrum")?;
    ensure!(spectrum.elements().is_multiple_of(2), "its input {} is not pairs of numbers", spectrum.ty());
    let bins = spectrum.elements() / 2;
    let [start, end] = settings(cx, [("start_index", 0..=MOST), ("end_index", 0..=bins)])?;
    ensure!(start <= end, "its start_index {start} is past its end_index {end}");
    let square = |part: usize| {
        let values = spectrum.reshape(&[bins, 2])?.slice(&[start, part], &[end - start, 1])?;
        values.times(values)
    };
    let energies = square(0)?.plus(square(1)?)?.cast(DType::U32)?.reshape(&[end - start])?;
    energies.pad_axis(0, [start, bins - end], 0)
}
