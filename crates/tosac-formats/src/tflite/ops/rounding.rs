//! LiteRT's rule for dense layers, `round(sum * scale)` in `f64`, in integer arithmetic.

use tosac_ir::{DType, Op};

use crate::tflite::Result;
use crate::tflite::quantization::{Affine, Multiplier, Rule, rescale_by, split_float};
use crate::tflite::value::Value;

/// Scales past this saturate any 16-bit output from a sum of 1.
const LARGEST_SCALE: f64 = 65535.0;
/// The 53 bits of a scale are multiplied this many at a time, which leaves room for sums of 44 bits.
const LIMB_BITS: i32 = 18;
const LARGEST_SUM: i64 = (1 << 44) - 1;

/// `sums` times a scale for each index of the last axis, or one for all, with ties away from zero.
pub fn round_product<'g>(sums: Value<'g>, scales: &[f64], output: Affine) -> Result<Value<'g>> {
    if sums.dtype() == DType::I32 && output.dtype.bits() == 8 {
        let multipliers: Option<Vec<_>> =
            scales.iter().map(|&scale| equivalent_multiplier(scale, output)).collect();
        if let Some(multipliers) = multipliers {
            return rescale_by(Rule::Single, sums, 0, &multipliers, output);
        }
    }
    output.store(emulate(sums, scales)?)
}

/// A multiplier whose single rounding gives the same output for every `i32` sum, if there is one.
///
/// Both rules are step functions, so they are equal if they step at the same sums. Each step bounds the
/// mantissa from both sides.
fn equivalent_multiplier(scale: f64, output: Affine) -> Option<Multiplier> {
    let scale = scale.min(LARGEST_SCALE);
    let nearest = Multiplier::new(scale);
    if scale * f64::from(i32::MIN) > -0.5 {
        return Some(Multiplier { mantissa: 0, exponent: 0 });
    }
    let shift = 31 - nearest.exponent;
    let (mut least, mut most) = (1i128, i128::from(i32::MAX));
    let (min, max) = output.dtype.int_range();
    for sign in [1, -1] {
        let (levels, largest_sum) = match sign {
            1 => (max - output.zero_point, i64::from(i32::MAX)),
            _ => (output.zero_point - min, 1 << 31),
        };
        for level in 1..=levels {
            // Adding half and rounding down takes ties up, so a negative product must pass the tie.
            let needed = (i128::from(2 * level - 1) << (shift - 1)) + i128::from(sign < 0);
            let first = first_sum_reaching(level, scale).min(largest_sum + 1);
            if first <= largest_sum {
                least = least.max((needed - 1) / i128::from(first) + 1);
            }
            if first > 1 {
                most = most.min((needed - 1) / i128::from(first - 1));
            }
        }
    }
    (least <= most)
        .then(|| Multiplier { mantissa: i128::from(nearest.mantissa).clamp(least, most) as i32, ..nearest })
}

/// The least sum that the reference rounds to `level` or more.
fn first_sum_reaching(level: i64, scale: f64) -> i64 {
    let tie = level as f64 - 0.5;
    let guess = (tie / scale) as i64;
    (guess - 1..).find(|&sum| sum as f64 * scale >= tie).unwrap_or(guess)
}

/// The product to all its bits, rounded first as `f64` would round it and then to an integer.
fn emulate<'g>(sums: Value<'g>, scales: &[f64]) -> Result<Value<'g>> {
    let per_channel = |field: &dyn Fn(i64, i32) -> i64| {
        sums.graph.generate(DType::I64, &[scales.len()], |channel| {
            let (fraction, exponent) = split_float(scales[channel].min(LARGEST_SCALE));
            field((fraction * 2f64.powi(53)) as i64, exponent)
        })
    };
    // Limiting sums that saturate anyway keeps the result within 32 bits.
    let limit = per_channel(&|_, exponent| (1i64 << (20 - exponent).min(62)).min(LARGEST_SUM))?;
    let sums = sums.cast(DType::I64)?;
    let magnitude = sums.unary(Op::Abs)?.min(limit)?;
    let part = |limb: i32| {
        magnitude
            .times(per_channel(&|mantissa, _| (mantissa >> (limb * LIMB_BITS)) & ((1 << LIMB_BITS) - 1))?)
    };
    let (low, middle, high) = (part(0)?, part(1)?, part(2)?);
    let upper_bits =
        |low: Value<'g>| low.shift_right(LIMB_BITS)?.plus(middle)?.shift_right(LIMB_BITS)?.plus(high);

    // A product within half a unit of its 53rd bit below a tie becomes that tie in f64.
    let half_unit_bit = upper_bits(low)?.unary(Op::Clz)?.subtracted_from(64 + 2 * LIMB_BITS - 54)?;
    let nudged = upper_bits(low.plus(sums.graph.scalar(DType::I64, 1).shift_left(half_unit_bit)?)?)?;
    let shift = per_channel(&|_, exponent| (53 - 2 * LIMB_BITS - exponent).min(63).into())?;
    let rounded = nudged.shift_right_half_up(shift)?.cast(DType::I32)?;
    sums.less(0)?.select(rounded.negated()?, rounded)
}
