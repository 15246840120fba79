//! Scales, zero points, and the multipliers that the reference kernels derive from them.

use tosac_ir::{DType, Op, Rounding};
use tosac_legalize::Value;

use super::{Result, Tensor, ensure, invalid};

/// The quantization of a whole tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    pub dtype: DType,
    pub scale: f32,
    pub zero_point: i64,
}

impl Affine {
    /// The tensor's one scale and zero point, which must be usable.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let (&[scale], &[zero_point]) =
            (&tensor.quantization.scales[..], &tensor.quantization.zero_points[..])
        else {
            invalid!("tensor {tensor} has {} scales; expected one", tensor.quantization.scales.len());
        };
        let dtype = tensor.element.dtype()?;
        ensure!(dtype.is_integer(), "tensor {tensor} should hold quantized integers");
        ensure!(
            scale > 0.0 && scale.is_finite(),
            "tensor {tensor} has the scale {scale}; expected one above 0"
        );
        let fits = dtype.wrap(zero_point) == zero_point;
        ensure!(fits, "tensor {tensor} has the zero point {zero_point}, which its type cannot hold");
        Ok(Self { dtype, scale, zero_point })
    }

    /// Plain integers, as accumulators are.
    pub fn plain(dtype: DType) -> Self {
        Self { dtype, scale: 1.0, zero_point: 0 }
    }

    pub fn wide_scale(self) -> f64 {
        self.scale.into()
    }

    /// The stored integer nearest to `real`, not limited to the type.
    pub fn quantize(self, real: f32) -> i64 {
        ((real / self.scale).round() as i64).saturating_add(self.zero_point)
    }

    /// `value` less the zero point, as `i32`.
    pub fn centre(self, value: Value) -> Result<Value> {
        if self.zero_point == 0 {
            return value.cast(DType::I32);
        }
        rescale(value, self.zero_point, &[Multiplier::new(1.0)], Self::plain(DType::I32))
    }

    /// An `i32` count of steps as a stored integer: adds the zero point and saturates.
    pub fn store(self, steps: Value) -> Result<Value> {
        let (min, max) = self.dtype.int_range();
        let steps = steps.clamp(min - self.zero_point, max - self.zero_point)?;
        if self.zero_point == 0 { steps } else { steps.plus(self.zero_point)? }.cast(self.dtype)
    }
}

/// A scale for each of `channels` along `axis` of weights, or one for all of them.
pub fn channel_scales<'t>(weights: &'t Tensor, axis: usize, channels: usize) -> Result<&'t [f32]> {
    let quantization = &weights.quantization;
    let count = quantization.scales.len();
    ensure!(
        count == 1 || (count == channels && count > 0),
        "weights {weights} have {count} scales; expected 1, or {channels} (one per output channel)"
    );
    let found = quantization.axis;
    ensure!(
        count == 1 || found == axis,
        "weights {weights} are quantized along axis {found}; expected {axis}"
    );
    if let Some(scale) = quantization.scales.iter().find(|scale| !(0.0..f32::INFINITY).contains(*scale)) {
        invalid!("weights {weights} have the scale {scale}");
    }
    Ok(&quantization.scales)
}

/// The factor `mantissa * 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplier {
    pub mantissa: i32,
    pub exponent: i32,
}

impl Multiplier {
    /// Rounds a factor that is not negative to 31 bits. One too small to affect any `i32` becomes 0.
    pub fn new(factor: f64) -> Self {
        let (fraction, mut exponent) = split_float(factor.min(f64::MAX));
        let mut mantissa = (fraction * 2f64.powi(31)).round() as i64;
        if mantissa == 1 << 31 {
            (mantissa, exponent) = (1 << 30, exponent + 1);
        }
        if exponent < -31 {
            return Self { mantissa: 0, exponent: 0 };
        }
        Self { mantissa: mantissa as i32, exponent }
    }

    pub fn times_power_of_two(self, power: i32) -> Self {
        Self { exponent: self.exponent + power, ..self }
    }

    /// The mantissa rounded to 15 bits, for sums too wide to multiply by all 31.
    pub fn short_mantissa(self) -> i32 {
        (self.mantissa.saturating_add(1 << 15) >> 16).min(i16::MAX.into())
    }

    /// `steps` times the factor as `i32`, with [`rescale`]'s rounding.
    pub fn apply(self, steps: Value) -> Result<Value> {
        rescale(steps, 0, &[self], Affine::plain(DType::I32))
    }
}

/// `value` as `fraction * 2^exponent` with a fraction in `0.5..1`. Zero, and what is nearly so, gives zeros.
pub fn split_float(value: f64) -> (f64, i32) {
    if !value.is_normal() {
        return (0.0, 0);
    }
    let exponent = ((value.to_bits() >> 52) & 0x7ff) as i32 - 1022;
    (f64::from_bits(value.to_bits() & ((1 << 52) - 1) | (1022 << 52)), exponent)
}

/// The exponent of a scale that is a power of two, within the margin that the reference kernels allow.
pub fn exact_log2(scale: f32) -> Option<i32> {
    let logarithm = scale.ln() * (1.0 / 2f32.ln());
    ((logarithm - logarithm.round()).abs() < 1e-3).then_some(logarithm.round() as i32)
}

/// How a multiplier is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A rounding multiplication that keeps the high half, then a right shift with ties away from zero.
    Double,
    /// One rounding, with ties upwards.
    Single,
    /// As `Single`, with [`Multiplier::short_mantissa`]. The reference kernels use it on 64-bit sums.
    Short,
}

/// `(value - zero_point)` times a multiplier by the rule that most operators use, saturated into `output`.
/// Several multipliers are one for each index of the last axis.
pub fn rescale<'g>(
    value: Value<'g>,
    zero_point: i64,
    multipliers: &[Multiplier],
    output: Affine,
) -> Result<Value<'g>> {
    rescale_by(Rule::Double, value, zero_point, multipliers, output)
}

pub fn rescale_by<'g>(
    rule: Rule,
    value: Value<'g>,
    zero_point: i64,
    multipliers: &[Multiplier],
    output: Affine,
) -> Result<Value<'g>> {
    let (graph, short) = (value.graph, rule == Rule::Short);
    let mantissa =
        |multiplier: &Multiplier| if short { multiplier.short_mantissa() } else { multiplier.mantissa };
    // A factor that would need a shift below TOSA's least is far past saturating its result.
    let shift = |multiplier: &Multiplier| (if short { 15 } else { 31 } - multiplier.exponent).clamp(2, 62);
    let shifts: Vec<i32> = multipliers.iter().map(shift).collect();
    let twice = rule == Rule::Double && shifts.iter().any(|&shift| shift > 31);
    let op = Op::Rescale {
        to: output.dtype,
        scale32: !short,
        rounding: if twice { Rounding::Double } else { Rounding::Single },
        per_channel: multipliers.len() != 1,
        input_unsigned: false,
        output_unsigned: false,
    };
    let mantissas: Vec<i32> = multipliers.iter().map(mantissa).collect();
    let operands = [
        value,
        graph.list(if short { DType::I16 } else { DType::I32 }, &mantissas)?,
        graph.list(DType::I8, &shifts)?,
        graph.single(value.dtype(), zero_point),
        graph.single(output.dtype, output.zero_point),
    ];
    graph.op(op, &operands)
}

/// From the product of two inputs' steps to the output's.
pub fn product_multiplier(first: Affine, second: Affine, output: Affine) -> Multiplier {
    Multiplier::new(first.wide_scale() * second.wide_scale() / output.wide_scale())
}
