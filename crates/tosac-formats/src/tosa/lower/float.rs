//! The float operations that TOSA lacks, or leaves unpredictable for some arguments.

use tosac_ir::DType::{self, BF16, F16, F32, I32};
use tosac_ir::{Op, Tensor, TensorType};

use super::value::Value;
use crate::tosa::Change;

pub fn lower<'a>(op: Op, operands: &[Value<'a>]) -> Value<'a> {
    let (x, lowering) = (operands[0], operands[0].lowering);
    // A correction costs twenty operators, so it is made only where a last bit can move an integer.
    let corrects = lowering.decides_integer.get() && x.dtype() == F32;
    match op {
        Op::Div => {
            if !operands[1]
                .data()
                .is_some_and(|divisors| divisors.floats().into_iter().all(has_exact_reciprocal))
            {
                let text = "a division becomes a product with a reciprocal, so the last bit may differ";
                lowering.note(Change::FloatRounding, text);
            }
            let reciprocal = operands[1].unary(Op::Reciprocal);
            let quotient = x * reciprocal;
            if corrects { corrected(quotient, operands[1], x, reciprocal) } else { quotient }
        }
        Op::Sqrt => {
            lowering.note(
                Change::FloatRounding,
                "a square root becomes the reciprocal of rsqrt, so the last bits may differ",
            );
            let reciprocal = x.unary(Op::Rsqrt);
            let root = reciprocal.unary(Op::Reciprocal);
            if corrects { corrected(root, root, x, reciprocal * 0.5) } else { root }
        }
        Op::Fma => {
            lowering.note(Change::FloatRounding, "a fused multiply-add rounds twice");
            x * operands[1] + operands[2]
        }
        Op::RoundEven => {
            let below = x.unary(Op::Floor);
            let fraction = x - below;
            (fraction.greater(0.5) | (fraction.equal(0.5) & is_odd(below))).select(x.unary(Op::Ceil), below)
        }
        Op::Pow => power(x, operands[1]),
        _ => unreachable!("TOSA has {} on floats", op.name()),
    }
}

/// Whether a number is a power of two whose reciprocal every float type holds.
fn has_exact_reciprocal(divisor: f64) -> bool {
    (-14..=14).any(|exponent| divisor.abs() == two_to(exponent))
}

fn is_odd(whole: Value) -> Value {
    let half = whole * 0.5;
    half.greater(half.unary(Op::Floor))
}

fn is_finite(x: Value) -> Value {
    x.unary(Op::Abs).less(f64::INFINITY)
}

/// Also true of -0.
fn has_sign(x: Value) -> Value {
    x.less(0.0) | x.unary(Op::Reciprocal).less(0.0)
}

fn negated_where<'a>(condition: Value<'a>, x: Value<'a>) -> Value<'a> {
    condition.select(x * -1.0, x)
}

/// One Newton step on an `f32` estimate for which `estimate * factor` should be `target`. The product is taken
/// exactly, from halves of 12 bits, so the step nearly always ends at the correctly rounded result.
fn corrected<'a>(estimate: Value<'a>, factor: Value<'a>, target: Value<'a>, slope: Value<'a>) -> Value<'a> {
    let halves = |x: Value<'a>| {
        let spread = x * 4097.0;
        let high = spread - (spread - x);
        (high, x - high)
    };
    let ((a_high, a_low), (b_high, b_low)) = (halves(estimate), halves(factor));
    let product = estimate * factor;
    let lost = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low;
    let step = (target - product - lost) * slope;
    (is_finite(step) & !step.equal(0.0)).select(estimate + step, estimate)
}

/// C's `pow`. TOSA's takes only finite arguments and a positive base.
fn power<'a>(base: Value<'a>, exponent: Value<'a>) -> Value<'a> {
    let size = base.unary(Op::Abs);
    let is_regular = size.greater(0.0) & is_finite(size) & is_finite(exponent);
    let regular =
        base.lowering.native(Op::Pow, &[is_regular.select(size, 1.0), is_regular.select(exponent, 1.0)]);
    let limit = (exponent * size.unary(Op::Log)).unary(Op::Exp);
    let magnitude =
        is_regular.select(regular, (exponent.equal(0.0) | size.equal(1.0)).then_number(1.0, limit));
    let is_whole = exponent.equal(exponent.unary(Op::Floor));
    let signed = negated_where(has_sign(base) & is_whole & is_odd(exponent), magnitude);
    (base.less(0.0) & is_finite(size) & !is_whole).then_number(f64::NAN, signed)
}

/// The bits of the fraction, and the bias of the exponent.
fn format(dtype: DType) -> (i32, i32) {
    match dtype {
        F16 => (10, 15),
        BF16 => (7, 127),
        _ => (23, 127),
    }
}

fn two_to(exponent: i32) -> f64 {
    2_f64.powi(exponent)
}

/// The bits of a float, in an `i32`.
pub fn to_bits(input: Value) -> Value {
    input.lowering.note(Change::NanBits, "where a float is read as bits, every NaN reads as the same one");
    let ((fraction_bits, bias), x) = (format(input.dtype()), input.cast(F32));
    let size = x.unary(Op::Abs);
    let is_subnormal = size.less(two_to(1 - bias));
    // A search by halving steps brings a normal number into 1..2.
    let (mut scaled, mut exponent) = (size, input.lowering.ints(I32, &[], [i64::from(bias) - 1]));
    for step in [64, 32, 16, 8, 4, 2, 1] {
        let (is_large, is_small) = (!scaled.less(two_to(step)), scaled.less(two_to(1 - step)));
        scaled = is_large.select(scaled * two_to(-step), is_small.select(scaled * two_to(step), scaled));
        exponent = is_large.select(exponent + step, is_small.select(exponent - step, exponent));
    }
    let significand = is_subnormal.select(size * two_to(bias - 1), is_finite(x).select(scaled, 1.0));
    let exponent = is_subnormal.then_number(0, is_finite(x).select(exponent, 2 * bias));
    // The leading 1 of a normal number adds the one that its exponent still lacks.
    let magnitude = (exponent << fraction_bits) + (significand * two_to(fraction_bits)).cast(I32);
    let signed = has_sign(x).select(magnitude | (-1 << (input.dtype().bits() - 1)), magnitude);
    x.equal(x).select(signed, (4 * bias + 3) << (fraction_bits - 1))
}

/// The float whose bits, sign-extended, are in an `i32`.
pub fn from_bits(bits: Value, to: DType) -> Value {
    let ((fraction_bits, bias), lowering) = (format(to), bits.lowering);
    let (one, last) = (1 << fraction_bits, 2 * bias + 1);
    let (fraction, exponent) = (bits & (one - 1), (bits >> fraction_bits) & last);
    let units = (0..last).map(|exponent| two_to(exponent.max(1) - bias)).chain([f64::INFINITY]);
    let units = lowering.constant(Tensor::from_floats(TensorType::new(F32, [last as usize + 1]), units));
    let significand = exponent.equal(0).select(fraction, fraction | one).cast(F32) * two_to(-fraction_bits);
    let size = significand * lowering.emit(Op::Lookup, &[units, exponent]);
    let is_nan = exponent.equal(last) & fraction.greater(0);
    is_nan.then_number(f64::NAN, negated_where(bits.less(0), size)).cast(to)
}
