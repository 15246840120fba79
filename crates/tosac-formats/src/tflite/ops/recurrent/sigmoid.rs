//! The logistic function and tanh of LiteRT's LSTM, which works them out in 16-bit fixed point.
//!
//! The steps run once at compile time, for every magnitude. "Qn" means that `n` of the 15 bits stand before the
//! binary point.

use tosac_ir::{DType, Op};
use tosac_legalize::{Constant, Emitter, Term, Value};

use crate::tflite::Result;
use crate::tflite::ops::curve::Sigmoid;

/// What stands for 1 in Q0.
const ONE: i32 = i16::MAX as i32;

pub struct SigmoidTable {
    kind: Sigmoid,
    /// By the magnitude of the input, up to where the function stops changing.
    entries: Constant,
}

impl SigmoidTable {
    /// For inputs in Q`integer_bits`, which is 0 to 6.
    pub fn new(graph: &Emitter, kind: Sigmoid, integer_bits: i32) -> Result<Self> {
        let entry = |magnitude: i32| match kind {
            Sigmoid::Logistic if magnitude == 0 => 1 << 14,
            Sigmoid::Tanh if magnitude == 0 => 0,
            Sigmoid::Logistic => (2 * two_over_one_plus(decay(magnitude, integer_bits))).min(ONE),
            // Reading the same bits with one more integer bit doubles the input.
            Sigmoid::Tanh => {
                (4 * (two_over_one_plus(decay(magnitude, integer_bits + 1)) - raw(1.0, 2))).min(ONE)
            }
        };
        let mut entries: Vec<i32> = (0..=1 << 15).map(entry).collect();
        while matches!(entries[..], [.., before, last] if before == last) {
            entries.pop();
        }
        Ok(Self { kind, entries: Constant::of(graph.list(DType::I16, &entries)?, "a table")? })
    }

    /// From an `i32` that fits 16 bits to an `i32` in Q0.
    pub fn apply<'r>(&self, x: Value<'r>) -> Result<Value<'r>> {
        let upper = x.graph.op(Op::Lookup, &[self.entries.beside(x), x.unary(Op::Abs)?])?.cast(DType::I32)?;
        let lower = upper.subtracted_from(if self.kind == Sigmoid::Logistic { ONE } else { 0 })?;
        x.less(0)?.select(lower, upper)
    }
}

fn raw(real: f64, integer_bits: i32) -> i32 {
    (real * f64::from(1 << (15 - integer_bits))).round() as i32
}

/// The product of Qm and Qn as Q(m+n).
fn times(left: i32, right: i32) -> i32 {
    (left * right + (1 << 14)) >> 15
}

/// Divides by `2^amount`, with ties away from zero.
fn halve(x: i32, amount: i32) -> i32 {
    x.signum() * ((x.abs() + (1 << (amount - 1))) >> amount)
}

/// `e^-x` in Q0, for a positive `x` in Q`integer_bits`.
fn decay(x: i32, integer_bits: i32) -> i32 {
    const FACTORS: [i32; 7] = [25520, 19875, 12055, 4435, 600, 11, 0];
    let fraction_bits = 15 - integer_bits;
    if x > 32 << fraction_bits {
        return 0;
    }
    let quarter = 1 << (fraction_bits - 2);
    let last_quarter = (-x & (quarter - 1)) - quarter;

    // A Taylor series around -1/8 covers the last quarter.
    let t = (last_quarter << integer_bits) + raw(0.125, 0);
    let square = times(t, t);
    let higher = halve(times(square, square), 2) + times(square, t);
    let series = t + halve(times(higher, raw(1.0 / 3.0, 0)) + square, 1);
    let centre = raw((-0.125f64).exp(), 0);
    let start = (centre + times(centre, series)).min(ONE);

    // Bit `n` of the whole quarters contributes the factor `e^(-2^n / 4)`.
    let quarters = (x + last_quarter) / quarter;
    let factors = FACTORS.into_iter().enumerate().filter(|(bit, _)| quarters >> bit & 1 == 1);
    factors.fold(start, |result, (_, factor)| times(result, factor))
}

/// Three Newton steps towards `2 / (1 + x)` in Q2, for `x` in `0..=1` in Q0.
fn two_over_one_plus(x: i32) -> i32 {
    let half_denominator = halve(x + ONE, 1);
    let mut estimate = raw(48.0 / 17.0, 2) + times(half_denominator, raw(-32.0 / 17.0, 2));
    for _ in 0..3 {
        estimate += 4 * times(estimate, raw(1.0, 2) - times(half_denominator, estimate));
    }
    estimate
}
