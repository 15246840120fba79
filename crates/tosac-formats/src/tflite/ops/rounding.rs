//! LiteRT's rule for dense layers, `round(sum * scale)` in `f64`, in integer arithmetic.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use crate::tflite::Result;
use crate::tflite::quantization::{Affine, Multiplier, Rule, rescale_by, split_float};

/// Scales past this saturate any 16-bit output from a sum of 1.
const LARGEST_SCALE: f64 = 65535.0;
/// The 53 bits of a scale are multiplied this many at a time, which leaves room for sums of 44 bits.
const LIMB_BITS: i32 = 18;
const LARGEST_SUM: i64 = (1 << 44) - 1;

/// The most sums of one channel that are set right one by one.
const MAX_EXCEPTIONS: usize = 4;

/// `sums` times a scale for each index of the last axis, or one for all, with ties away from zero.
pub fn round_product<'g>(sums: Value<'g>, scales: &[f64], output: Affine) -> Result<Value<'g>> {
    let is_narrow = sums.dtype() == DType::I32 && output.dtype.bits() == 8;
    let fits =
        is_narrow.then(|| scales.iter().map(|&scale| Fit::find(scale, output)).collect::<Option<Vec<_>>>());
    let Some(fits) = fits.flatten() else { return output.store(emulate(sums, scales)?) };

    let mut mended = sums;
    for index in 0..fits.iter().map(|fit| fit.exceptions.len()).max().unwrap_or(0) {
        let [wrong, right] = [0, 1].map(|side| {
            let sum = |channel: usize| fits[channel].exceptions.get(index).map_or(0, |pair| pair[side]);
            sums.graph.generate(DType::I32, &[fits.len()], sum)
        });
        mended = sums.equal(wrong?)?.select(right?, mended)?;
    }
    rescale_by(Rule::Single, mended, 0, &fits.iter().map(|fit| fit.multiplier).collect::<Vec<_>>(), output)
}

/// A multiplier whose single rounding gives the reference's output for every `i32` sum but a few.
struct Fit {
    multiplier: Multiplier,
    /// Each sum that the multiplier gets wrong, and a neighbour for which it gives the right output.
    exceptions: Vec<[i64; 2]>,
}

/// Where the output's magnitude goes up by one.
struct Step {
    sign: i64,
    /// The least magnitude of a sum that the reference takes past the step, or one more than any sum has.
    first: i64,
    /// The least product of a magnitude and a mantissa that a single rounding takes past it.
    product: i128,
}

impl Step {
    fn largest_sum(&self) -> i64 {
        i64::from(i32::MAX) + i64::from(self.sign < 0)
    }

    /// What `first` is for this mantissa.
    fn first_with(&self, mantissa: i32) -> i64 {
        ((self.product - 1) / i128::from(mantissa) + 1).min((self.largest_sum() + 1).into()) as i64
    }
}

impl Fit {
    /// Both rules are step functions, so they are equal if they step at the same sums.
    fn find(scale: f64, output: Affine) -> Option<Self> {
        let scale = scale.min(LARGEST_SCALE);
        if scale * f64::from(i32::MIN) > -0.5 {
            return Some(Self {
                multiplier: Multiplier { mantissa: 0, exponent: 0 },
                exceptions: Vec::new(),
            });
        }
        let (nearest, (min, max)) = (Multiplier::new(scale), output.dtype.int_range());
        let step = |level: i64| {
            // Adding half and rounding down takes ties up, so a negative product must pass the tie.
            let product =
                (i128::from(2 * level.abs() - 1) << (30 - nearest.exponent)) + i128::from(level < 0);
            let step = Step { sign: level.signum(), first: first_sum_reaching(level.abs(), scale), product };
            Step { first: step.first.min(step.largest_sum() + 1), ..step }
        };
        let levels = min - output.zero_point..=max - output.zero_point;
        let steps: Vec<Step> = levels.filter(|&level| level != 0).map(step).collect();

        // Each step bounds the mantissa from both sides.
        let (mut least, mut most) = (1i64, i64::from(i32::MAX));
        // The outermost steps are the tightest, so with them first few others need a division.
        for step in steps.last().into_iter().chain(&steps) {
            let times = |sum: i64, mantissa: i64| i128::from(sum) * i128::from(mantissa);
            let under = |sum: i64| ((step.product - 1) / i128::from(sum)).min(i32::MAX.into()) as i64;
            if step.first <= step.largest_sum() && times(step.first, least) < step.product {
                least = under(step.first) + 1;
            }
            if times(step.first - 1, most) >= step.product {
                most = under(step.first - 1);
            }
        }
        if least <= most {
            let mantissa = i64::from(nearest.mantissa).clamp(least, most) as i32;
            return Some(Self { multiplier: Multiplier { mantissa, ..nearest }, exceptions: Vec::new() });
        }

        let mut exceptions = Vec::new();
        for step in &steps {
            let first = step.first_with(nearest.mantissa);
            match first - step.first {
                0 => {}
                1 if first <= step.largest_sum() => {
                    exceptions.push([step.first, first].map(|sum| sum * step.sign))
                }
                -1 => exceptions.push([first, first - 1].map(|sum| sum * step.sign)),
                _ => return None,
            }
        }
        // A neighbour stands in for a sum only while steps are well apart.
        (scale < 0.25 && exceptions.len() <= MAX_EXCEPTIONS)
            .then_some(Self { multiplier: nearest, exceptions })
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use tosac_legalize::{Budget, Emitter};

    /// Compares with the definition on both sides of each of `levels`, with two channels of which one is plain.
    fn check(scale: f64, sum_type: DType, output: Affine, levels: impl Iterator<Item = i64>) {
        let around = |level: i64| (-2..=2).map(move |offset| ((level as f64 - 0.5) / scale) as i64 + offset);
        let (least, greatest) = sum_type.int_range();
        let sums: Vec<i64> = levels
            .flat_map(around)
            .chain([0, least, greatest])
            .map(|sum| sum.clamp(least, greatest))
            .collect();
        let (graph, scales) = (Emitter::new(&Budget::for_file(0)), [scale, 1.0]);
        let operand = graph.generate(sum_type, &[sums.len(), 2], |position| sums[position / 2]).unwrap();
        let results = round_product(operand, &scales, output).unwrap().data().unwrap().ints();
        let (min, max) = output.dtype.int_range();
        for (position, result) in results.into_iter().enumerate() {
            let (sum, scale) = (sums[position / 2], scales[position % 2]);
            let expected =
                ((sum as f64 * scale).round() as i64).saturating_add(output.zero_point).clamp(min, max);
            assert_eq!(result, expected, "{sum} * {scale:e}");
        }
    }

    #[test]
    fn bytes_are_exact_with_a_multiplier_with_exceptions_and_without_either() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut seen = [0; 3];
        for trial in 0..300 {
            let scale =
                if trial < 30 { 1.0 / f64::from(trial + 1) } else { (-20.0 - 12.0 * rng.f64()).exp2() };
            let scale = if trial % 3 == 0 { scale * 4096.0 } else { scale };
            let output = Affine { zero_point: rng.i64(-128..128), ..Affine::plain(DType::I8) };
            seen[Fit::find(scale, output).map_or(2, |fit| fit.exceptions.len().min(1))] += 1;
            check(scale, DType::I32, output, -256..=256);
        }
        assert!(seen.iter().all(|&count| count > 5), "{seen:?}");
    }

    #[test]
    fn words_are_exact_from_wide_sums() {
        let mut rng = fastrand::Rng::with_seed(2);
        for trial in 0..100 {
            let scale = if trial % 2 == 0 {
                1.0 / f64::from(rng.u32(1..999))
            } else {
                (18.0 - 46.0 * rng.f64()).exp2()
            };
            check(scale, DType::I48, Affine::plain(DType::I16), (-32769..32769).step_by(499).chain(-3..4));
        }
    }
}
