//! From energies to channels: weighted sums of neighbouring bins, their roots and their logarithms.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use super::{MOST, bits_from, list, look_up, octave_and_fraction, settings};
use crate::tflite::context::Context;
use crate::tflite::{ElementType, Result, ensure, invalid};

/// Channels widen with their frequency, so they are summed in this many runs, each as wide as its widest.
const RUNS: usize = 4;

/// SignalFilterBank. Each band of bins adds to one channel by its weights, and to the next by its unweights.
pub fn accumulate(cx: Context) -> Result<Value> {
    let [channels] = settings(cx, [("num_channels", 1..=i16::MAX as usize)])?;
    let energies = list(cx, 0, ElementType::U32, "the energies")?;
    let table =
        |position, what| list(cx, position, ElementType::I16, what).and_then(|_| cx.ints(position, what));
    let (weights, unweights) = (table(1, "weights")?, table(2, "unweights")?);
    let by_band = |position, what| {
        let (values, bands) = (table(position, what)?, channels + 1);
        let count = values.len();
        ensure!(count >= bands, "it has {count} {what}; expected {bands}, one more than its num_channels");
        Ok(values)
    };
    let (bins, places, widths) =
        (by_band(3, "frequency starts")?, by_band(4, "weight starts")?, by_band(5, "widths")?);
    let widest = widths.iter().copied().max().unwrap_or(0).max(0) as usize;
    cx.graph.reserve(&tosac_ir::TensorType::new(DType::I64, [channels, 2 * widest]))?;

    // The bins of a band that count, each with its factor.
    let terms = |band: usize, factors: &[i64]| -> Result<Vec<[i64; 2]>> {
        let inside = |start: i64, count: usize, what: &str| match (start, start + widths[band]) {
            (start, end) if 0 <= start && start <= end && end <= count as i64 => Ok(start..end),
            (start, end) => invalid!("band {band} takes {what} {start} to {end}, but there are {count}"),
        };
        let factors = inside(places[band], factors.len(), "weights")?.map(|at| factors[at as usize]);
        let terms = inside(bins[band], energies.elements(), "bins")?.zip(factors);
        Ok(terms.filter(|&(_, factor)| factor != 0).map(<[i64; 2]>::from).collect())
    };
    let channel = |number| Ok([terms(number, &unweights)?, terms(number + 1, &weights)?].concat());
    let all = (0..channels).map(channel).collect::<Result<Vec<_>>>()?;
    let sums = all.chunks(channels.div_ceil(RUNS)).map(|run| weighted_sums(energies, run));
    cx.graph.concat(&sums.collect::<Result<Vec<_>>>()?, 0)
}

/// Each channel is a list of bins with their factors.
fn weighted_sums<'g>(energies: Value<'g>, channels: &[Vec<[i64; 2]>]) -> Result<Value<'g>> {
    let width = channels.iter().map(Vec::len).max().unwrap_or(0);
    let table = |dtype, part: usize| {
        let element = |at: usize| channels[at / width].get(at % width).map_or(0, |term| term[part]);
        energies.graph.generate(dtype, &[channels.len(), width], element)
    };
    let bins = table(if energies.elements() <= 256 { DType::U8 } else { DType::U16 }, 0)?;
    let products =
        look_up(energies, bins)?.cast(DType::I64)?.times(table(DType::I16, 1)?.cast(DType::I64)?)?;
    products.sum(1)?.reshape(&[channels.len()])
}

/// SignalFilterBankSquareRoot. The second input undoes the shift of SignalFftAutoScale.
pub fn square_root(cx: Context) -> Result<Value> {
    let (sums, bits) = (list(cx, 0, ElementType::U64, "the channels")?, cx.scalar_input(1)?);
    ensure!(bits.dtype() == DType::I32, "input 1 (the scale bits) is {}; expected i32", bits.dtype());
    nearest_root(sums)?.shift_right(bits.cast(DType::U32)?)
}

/// The `u32` nearest to the root of a `u64`, but under 2^16 for a number under 2^32. It takes five divisions of 32
/// bits, and no float.
fn nearest_root(x: Value) -> Result<Value> {
    let (upper, lower) = (bits_from(x, 32)?, x.cast(DType::U32)?);
    let is_small = upper.equal(0)?;
    let zeros = is_small.select(lower.binary(Op::BitwiseOr, 1)?, upper)?.unary(Op::Clz)?;
    let shift = is_small.select(zeros.plus(32)?, zeros)?.bit_and(62)?.cast(DType::I64)?;
    let full = x.shift_left(shift)?;
    let signed_bits = |wide, lowest| bits_from(wide, lowest)?.cast(DType::I32);

    // The root of the upper 30 bits, within 1: a straight line, and two of Newton's steps.
    let head = signed_bits(full, 34)?;
    let mut rough = head.shift_right(14)?.over(3)?.plus(11_600)?;
    for _ in 0..2 {
        rough = rough.plus(head.over(rough)?)?.shift_right(1)?.clamp(1, 1 << 15)?;
    }
    // Two steps on the whole number, with that root as their divisor, come within 8 and then within 1.
    let rest = signed_bits(full, 20)?.minus(rough.times(rough)?.shift_left(14)?)?;
    let wide = |value| Value::cast(value, DType::I64);
    let root = wide(rough)?.shift_left(17)?.plus(wide(rest.over(rough)?)?.shift_left(2)?)?;
    let rest = signed_bits(full.minus(root.times(root)?)?, 8)?;
    let root = root.plus(wide(rest.over(rough.shift_left(10)?)?)?)?.shift_right(shift.shift_right(1)?)?;

    // The nearest root `r` has `-r < x - r² <= r`.
    let rest = x.minus(root.times(root)?)?;
    let (too_low, too_high) = (rest.greater(root)?, rest.plus(root)?.less(1)?);
    let nearest = root.plus(wide(too_low)?)?.minus(wide(too_high)?)?.saturate(DType::U32)?;
    nearest.min(is_small.select(x.graph.scalar(DType::U32, i64::from(u16::MAX)), i64::from(u32::MAX))?)
}

/// SignalFilterBankLog: natural logarithms, by a table of what `log2(1 + x)` has above `x`.
pub fn logarithm(cx: Context) -> Result<Value> {
    const PIECES: usize = 128;
    let [bits, scale] = settings(cx, [("input_correction_bits", 0..=31), ("output_scale", 0..=MOST)])?;
    let x = list(cx, 0, ElementType::U32, "the channels")?.shift_left(bits as i64)?;
    let one = f64::from(1 << 16);
    let bulges = cx.graph.generate(DType::I16, &[PIECES + 1], |piece| {
        let start = piece as f64 / PIECES as f64;
        (one * ((1.0 + start).log2() - start)).round()
    })?;

    let [octave, fraction] = octave_and_fraction(x, 16)?;
    let piece = fraction.shift_right(9)?;
    let (from, to) = (look_up(bulges, piece)?, look_up(bulges, piece.plus(1)?)?);
    // The reference's slope is 128 times too small.
    let rise = to.minus(from)?.cast(DType::I32)?.times(fraction.bit_and(511)?)?.shift_right(16)?;
    let binary = octave.shift_left(16)?.plus(fraction)?.plus(from.cast(DType::I32)?)?.plus(rise)?;
    let natural = binary.times_shifted((one * std::f64::consts::LN_2).round(), 16)?.cast(DType::U32)?;
    let scaled = natural.times(scale as i64)?.plus(1 << 15)?.shift_right(16)?.saturate(DType::I16)?;
    x.greater(1)?.select(scaled, 0)
}
