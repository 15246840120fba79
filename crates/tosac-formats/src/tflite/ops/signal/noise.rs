//! Taking steady noise out of each channel, and evening out loudness by it.

use tosac_ir::DType;
use tosac_legalize::Value;

use super::{MOST, bits_from, list, look_up, octave_and_fraction, settings};
use crate::tflite::context::Context;
use crate::tflite::{ElementType, Result, ensure};

/// SignalFilterBankSpectralSubtraction: the channels less their noise, and the noise, which is a running mean.
pub fn subtract(cx: Context) -> Result<Vec<Value>> {
    let input = list(cx, 0, ElementType::U32, "the channels")?;
    let count = input.elements();
    let [_, even, odd, even_kept, odd_kept, least, extra_bits, bits, clamps] = settings(
        cx,
        [
            ("num_channels", count..=count),
            ("smoothing", 0..=MOST),
            ("alternate_smoothing", 0..=MOST),
            ("one_minus_smoothing", 0..=MOST),
            ("alternate_one_minus_smoothing", 0..=MOST),
            ("min_signal_remaining", 0..=MOST),
            ("smoothing_bits", 0..=31),
            ("spectral_subtraction_bits", 0..=63),
            ("clamping", 0..=1),
        ],
    )?;
    let weighted = |x, factors: [usize; 2]| {
        let factors = cx.graph.generate(DType::I32, &[count], |channel| factors[channel % 2] as i64)?;
        Value::cast(x, DType::I64)?.times(factors.cast(DType::I64)?)
    };
    let (state, signal) = (cx.private_state("noise", input.ty())?, input.shift_left(extra_bits as i64)?);
    let mean = weighted(signal, [even, odd])?.plus(weighted(state.value, [even_kept, odd_kept])?)?;
    let mean = bits_from(mean, bits)?;
    let taken = mean.min(signal)?;
    let noise = if clamps == 1 { taken } else { mean };
    state.store(noise)?;
    let floor = bits_from(weighted(input, [least; 2])?, bits)?;
    Ok(vec![signal.minus(taken)?.shift_right(extra_bits as i64)?.max(floor)?, noise])
}

/// Three gains for the least noise, and then four places for each octave, of which the last is not used.
const GAINS: usize = 125;

/// SignalPCAN: each channel times a gain that follows from its noise, with small results squared.
pub fn normalize(cx: Context) -> Result<Value> {
    let [shift] = settings(cx, [("snr_shift", 0..=63)])?;
    let (input, noise) =
        (list(cx, 0, ElementType::U32, "the channels")?, list(cx, 1, ElementType::U32, "the noise")?);
    ensure!(
        noise.shape() == input.shape(),
        "its channels {} and its noise {} differ",
        input.ty(),
        noise.ty()
    );
    let gains = list(cx, 2, ElementType::I16, "the gains")?;
    ensure!(gains.elements() >= GAINS, "it has {} gains; expected {GAINS}", gains.elements());

    // In each octave, the gain is a parabola.
    let [octave, x] = octave_and_fraction(noise, 10)?;
    let coefficient = |power: i64| look_up(gains, octave.times(4)?.plus(power - 2)?)?.cast(DType::I32);
    let slope = coefficient(2)?.times(x)?.shift_right(5)?.plus(coefficient(1)?.shift_left(5)?)?;
    let curve = slope.times(x)?.plus(1 << 14)?.shift_right(15)?.plus(coefficient(0)?)?.cast(DType::I16)?;
    let gain = noise.greater(2)?.select(curve, look_up(gains, noise.min(2)?)?)?.cast(DType::U32)?;

    let ratio = bits_from(input.cast(DType::I64)?.times(gain.cast(DType::I64)?)?, shift)?;
    ratio.less(1 << 13)?.select(ratio.times(ratio)?.shift_right(20)?, ratio.shift_right(6)?.minus(64)?)
}
