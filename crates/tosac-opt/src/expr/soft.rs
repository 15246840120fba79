//! IEEE `f32` arithmetic in 32-bit integers, without branches, for vectors that have no floats.
//!
//! It is meant for the few operations of a quantize or a dequantize. Every result has the hardware's bits,
//! apart from the payload of a NaN.

use super::{Body, Id, Kind, Op, Range, Term};

pub(super) const SIGN: i64 = i32::MIN as i64;
pub(super) const INFINITY: i64 = 0x7f80_0000;
pub(super) const NAN: i64 = 0x7fc0_0000;

/// `±significand · 2^exponent`. The sign is the top bit alone, and the significand has at most 31 bits.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub sign: Id,
    pub significand: Id,
    pub exponent: Id,
}

/// A rule for [`Body::rebuild`] that leaves floats only as the bits of integers, where it knows how.
pub fn without_floats(old: &Body, body: &mut Body, id: Id, operands: &[Id]) -> Option<Id> {
    let Term::Apply(op, before) = old.term(id) else { return None };
    let from = old.kind(before[before.len() - 1]);
    if from == Kind::I64 || from != Kind::F32 && old.kind(id) != Kind::F32 {
        return None;
    }
    let x: Vec<Id> = operands.iter().map(|&operand| body.apply(Op::Bitcast(Kind::I32), &[operand])).collect();
    let bits = match op {
        Op::Select => body.apply(Op::Select, &x),
        Op::Add => body.soft_add(x[0], x[1]),
        Op::Sub => {
            let negated = body.with(Op::Xor, x[1], SIGN);
            body.soft_add(x[0], negated)
        }
        Op::Mul | Op::Div => body.soft_scale(*op, x[0], old.as_float(before[1]).filter(|it| it.is_normal())?),
        Op::Equal | Op::Less | Op::LessEqual => body.soft_compare(*op, x[0], x[1]),
        Op::Min | Op::Max => {
            let (low, high) = if *op == Op::Min { (x[0], x[1]) } else { (x[1], x[0]) };
            let first_wins = body.soft_compare(Op::Less, low, high);
            body.apply(Op::Select, &[first_wins, x[0], x[1]])
        }
        Op::Floor | Op::Ceil | Op::RoundEven => body.soft_round(*op, x[0]),
        Op::Convert(Kind::I32) => {
            let whole = body.soft_truncate(x[0]);
            body.clamp(whole, old.range(id))
        }
        Op::Convert(Kind::F32) if body.range(x[0]).0 > SIGN => {
            let (sign, exponent) = (body.with(Op::And, x[0], SIGN), body.int(Kind::I32, 0));
            let significand = body.negated_if(sign, x[0]);
            body.pack(Number { sign, significand, exponent })
        }
        _ => return None,
    };
    Some(body.apply(Op::Bitcast(old.kind(id)), &[bits]))
}

impl Body {
    pub(super) fn of(&mut self, op: Op, a: Id, b: Id) -> Id {
        self.apply(op, &[a, b])
    }

    pub(super) fn choose(&mut self, mask: Id, a: Id, b: Id) -> Id {
        self.apply(Op::Select, &[mask, a, b])
    }

    fn subtracted_from(&mut self, value: Id, constant: i64) -> Id {
        let constant = self.int(Kind::I32, constant);
        self.of(Op::Sub, constant, value)
    }

    fn negated_if(&mut self, sign: Id, value: Id) -> Id {
        let mask = self.with(Op::Shr, sign, 31);
        let flipped = self.of(Op::Xor, value, mask);
        self.of(Op::Sub, flipped, mask)
    }

    /// `value` with its lowest bit set unless `lost` is zero.
    pub(super) fn sticky_or(&mut self, value: Id, lost: Id) -> Id {
        let exact = self.with(Op::Equal, lost, 0);
        let inexact = self.with(Op::Add, exact, 1);
        self.of(Op::Or, value, inexact)
    }

    /// Shifts right by an amount that may be negative (not at all) or large, remembering lost bits.
    fn shift_sticky(&mut self, value: Id, amount: Id) -> Id {
        let amount = self.clamp(amount, Range(0, 31));
        let kept = self.of(Op::Shr, value, amount);
        let restored = self.of(Op::Shl, kept, amount);
        let lost = self.of(Op::Xor, restored, value);
        self.sticky_or(kept, lost)
    }

    pub(super) fn unpack(&mut self, bits: Id) -> Number {
        let (sign, size) = (self.with(Op::And, bits, SIGN), self.with(Op::And, bits, !SIGN));
        let field = self.with(Op::Shr, size, 23);
        let field = self.with(Op::Max, field, 1);
        let above_least = self.with(Op::Sub, field, 1);
        let removed = self.with(Op::Shl, above_least, 23);
        Number {
            sign,
            significand: self.of(Op::Sub, size, removed),
            exponent: self.with(Op::Sub, field, 150),
        }
    }

    /// The same number with the highest set bit of its significand at `top`.
    pub(super) fn normalized(&mut self, number: Number, top: i64) -> Number {
        let zeros = self.apply(Op::Clz, &[number.significand]);
        let amount = self.with(Op::Sub, zeros, 31 - top);
        let amount = self.clamp(amount, Range(0, 31));
        let significand = self.of(Op::Shl, number.significand, amount);
        Number { significand, exponent: self.of(Op::Sub, number.exponent, amount), ..number }
    }

    /// The nearest float, with ties to even.
    pub(super) fn pack(&mut self, number: Number) -> Id {
        let Number { sign, significand, exponent } = self.normalized(number, 30);
        let above_least = self.with(Op::Add, exponent, 156);
        let subnormal = self.subtracted_from(above_least, 0);
        let aligned = self.shift_sticky(significand, subnormal);
        let rounded = self.shift_to_even(aligned, 7);
        // The leading bit adds one to the exponent's field, as a carry from rounding does.
        let field = self.clamp(above_least, Range(0, 253));
        let field = self.with(Op::Shl, field, 23);
        let size = self.of(Op::Add, field, rounded);
        let (finite, infinity) = (self.with(Op::Less, above_least, 254), self.int(Kind::I32, INFINITY));
        let size = self.choose(finite, size, infinity);
        let (is_zero, signed) = (self.with(Op::Equal, significand, 0), self.of(Op::Or, sign, size));
        self.choose(is_zero, sign, signed)
    }

    pub(super) fn shift_to_even(&mut self, value: Id, bits: i64) -> Id {
        let kept = self.with(Op::Shr, value, bits);
        let (odd, nearly_half) =
            (self.with(Op::And, kept, 1), self.with(Op::Add, value, (1 << (bits - 1)) - 1));
        let sum = self.of(Op::Add, nearly_half, odd);
        self.with(Op::ShrUnsigned, sum, bits)
    }

    /// A mask of the values whose size is under `bound`, given as bits.
    pub(super) fn is_under(&mut self, bits: Id, bound: i64) -> Id {
        let size = self.with(Op::And, bits, !SIGN);
        self.with(Op::Less, size, bound)
    }

    fn soft_add(&mut self, a: Id, b: Id) -> Id {
        let sizes = [a, b].map(|bits| self.with(Op::And, bits, !SIGN));
        let swap = self.of(Op::Less, sizes[0], sizes[1]);
        let (larger, smaller) = (self.choose(swap, b, a), self.choose(swap, a, b));
        let (big, small, differing) = (self.unpack(larger), self.unpack(smaller), self.of(Op::Xor, a, b));
        let [first, second] = [big, small].map(|number| self.with(Op::Shl, number.significand, 6));
        let distance = self.of(Op::Sub, big.exponent, small.exponent);
        let second = self.shift_sticky(second, distance);
        let second = self.negated_if(differing, second);
        let (significand, exponent) = (self.of(Op::Add, first, second), self.with(Op::Sub, big.exponent, 6));
        let sum = self.pack(Number { sign: big.sign, significand, exponent });
        // Opposites cancel to +0, or to a NaN if they are infinite.
        let (opposite, finite) = (self.with(Op::Equal, differing, SIGN), self.is_under(larger, INFINITY));
        let [zero, nan] = [0, NAN].map(|bits| self.int(Kind::I32, bits));
        let (ordinary, special) = (self.choose(opposite, zero, sum), self.choose(opposite, nan, larger));
        self.choose(finite, ordinary, special)
    }

    /// Multiplies or divides by a normal number.
    fn soft_scale(&mut self, op: Op, bits: Id, factor: f32) -> Id {
        let (other, power) = (
            i64::from(factor.to_bits() & 0x7f_ffff | 0x80_0000),
            i64::from(factor.to_bits() >> 23 & 255) - 150,
        );
        let bits = self.with(Op::Xor, bits, if factor < 0.0 { SIGN } else { 0 });
        let number = self.unpack(bits);
        let Number { sign, significand, exponent } = self.normalized(number, 23);
        let (kept, lost, power) = if op == Op::Mul {
            let raised = self.with(Op::Shl, significand, 7);
            (self.with(Op::MulHigh, raised, other << 7), self.with(Op::Mul, raised, other << 7), power + 18)
        } else {
            // The reciprocal gives the quotient or one less, and the remainder tells which.
            let (raised, dividend) =
                (self.with(Op::Shl, significand, 5), self.with(Op::Shl, significand, 26));
            let guess = self.with(Op::MulHigh, raised, (1 << 53) / other);
            let product = self.with(Op::Mul, guess, other);
            let remainder = self.of(Op::Sub, dividend, product);
            let (right, more) = (self.with(Op::Less, remainder, other), self.with(Op::Add, guess, 1));
            let less = self.with(Op::Sub, remainder, other);
            (self.of(Op::Add, more, right), self.choose(right, remainder, less), -power - 26)
        };
        let (significand, exponent) = (self.sticky_or(kept, lost), self.with(Op::Add, exponent, power));
        let (result, finite) =
            (self.pack(Number { sign, significand, exponent }), self.is_under(bits, INFINITY));
        self.choose(finite, result, bits)
    }

    fn soft_compare(&mut self, op: Op, a: Id, b: Id) -> Id {
        let [(a, a_is_number), (b, b_is_number)] = [a, b].map(|bits| {
            let size = self.with(Op::And, bits, !SIGN);
            (self.negated_if(bits, size), self.is_under(bits, INFINITY + 1))
        });
        let (holds, numbers) = (self.of(op, a, b), self.of(Op::And, a_is_number, b_is_number));
        self.of(Op::And, holds, numbers)
    }

    fn soft_round(&mut self, op: Op, bits: Id) -> Id {
        let Number { sign, significand, exponent } = self.unpack(bits);
        let fraction_bits = self.subtracted_from(exponent, 0);
        let (amount, one) = (self.clamp(fraction_bits, Range(1, 25)), self.int(Kind::I32, 1));
        let unit = self.of(Op::Shl, one, amount);
        let fraction = self.with(Op::Sub, unit, 1);
        let increase = if op == Op::RoundEven {
            let kept = self.of(Op::Shr, significand, amount);
            let (odd, nearly_half) = (self.with(Op::And, kept, 1), self.with(Op::Shr, fraction, 1));
            self.of(Op::Add, nearly_half, odd)
        } else {
            let negative = self.with(Op::Shr, bits, 31);
            let outwards = self.with(Op::Xor, negative, if op == Op::Floor { 0 } else { -1 });
            self.of(Op::And, fraction, outwards)
        };
        let sum = self.of(Op::Add, significand, increase);
        let (significand, zero) = (self.of(Op::Shr, sum, amount), self.int(Kind::I32, 0));
        let (rounded, has_fraction) =
            (self.pack(Number { sign, significand, exponent: zero }), self.with(Op::Less, exponent, 0));
        self.choose(has_fraction, rounded, bits)
    }

    fn soft_truncate(&mut self, bits: Id) -> Id {
        let Number { sign, significand, exponent } = self.unpack(bits);
        let down = self.subtracted_from(exponent, 0);
        let [up, down] = [exponent, down].map(|amount| self.clamp(amount, Range(0, 31)));
        let raised = self.of(Op::Shl, significand, up);
        let size = self.of(Op::Shr, raised, down);
        self.negated_if(sign, size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bits of `op(a, b)` in integers, where `b` is a literal and `a` is known only when it is evaluated.
    fn evaluate(op: Op, a: f32, b: Option<f32>) -> i32 {
        let mut body = Body::default();
        let argument = body.insert(Term::Argument(0), Kind::I32, Kind::I32.range());
        let mut operands = vec![body.apply(Op::Bitcast(Kind::F32), &[argument])];
        operands.extend(b.map(|b| body.float(b)));
        let result = body.apply(op, &operands);
        let mut result = body.apply(Op::Bitcast(Kind::I32), &[result]);
        let soft = body.rebuild(&mut [&mut result], without_floats);
        let known = soft.rebuild(&mut [&mut result], |old, new, id, operands| match old.term(id) {
            Term::Argument(_) => Some(new.int(Kind::I32, a.to_bits().into())),
            Term::Apply(Op::Clz, _) => {
                Some(new.int(Kind::I32, (new.as_int(operands[0])? as i32).leading_zeros().into()))
            }
            _ => None,
        });
        known.as_int(result).expect("only integer terms are left") as i32
    }

    #[test]
    fn results_have_the_bits_of_the_hardware() {
        let mut rng = fastrand::Rng::with_seed(3);
        let edges =
            [0.0, 0.5, 1.0, 1.5, 2.5, 8388607.5, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
        let mut number = || match rng.u8(..3) {
            0 => edges[rng.usize(..edges.len())] * if rng.bool() { 1.0 } else { -1.0 },
            1 => f32::from_bits(rng.u32(..)),
            _ => rng.i32(-100_000..100_000) as f32 / 384.0,
        };
        for _ in 0..400 {
            let (a, b) = (number(), number());
            let mut cases = vec![
                (Op::Add, Some(b), a + b),
                (Op::Sub, Some(b), a - b),
                (Op::Max, Some(b), if a > b { a } else { b }),
            ];
            cases.extend([
                (Op::Floor, None, a.floor()),
                (Op::Ceil, None, a.ceil()),
                (Op::RoundEven, None, a.round_ties_even()),
            ]);
            cases.extend(
                [(Op::Mul, Some(b), a * b), (Op::Div, Some(b), a / b)].into_iter().filter(|_| b.is_normal()),
            );
            for (op, b, want) in cases {
                let got = f32::from_bits(evaluate(op, a, b) as u32);
                assert!(
                    got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
                    "{op:?} {a:e} {b:?}: {got:e}"
                );
            }
        }
    }
}
