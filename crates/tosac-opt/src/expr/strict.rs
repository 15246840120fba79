//! Exact results on GPUs, whose division and square root are approximate, whose compilers may assume that
//! there is no NaN, and which may lack 16-bit floats.
//!
//! The hardware's quotient or root is only a first guess. An integer remainder corrects it.

use tosac_target::Gpu;

use super::soft::{INFINITY, NAN, Number, SIGN};
use super::{Body, Id, Kind, Op, without_floats};

/// A rule for [`Body::rebuild`] that leaves only the float operations that `gpu` gets right.
pub fn strict_floats(gpu: &Gpu) -> impl Fn(&Body, &mut Body, Id, &[Id]) -> Option<Id> {
    |old, body, id, operands| {
        let super::Term::Apply(op, before) = old.term(id) else { return None };
        let loose = !gpu.ieee && old.kind(before[0]) == Kind::F32;
        let bits = match op {
            Op::ToF16 => return Some(body.round_to_f16(operands[0])),
            Op::FromF16 => body.widen_f16(operands[0]),
            Op::Equal | Op::Less | Op::LessEqual | Op::Min | Op::Max if loose => {
                return without_floats(old, body, id, operands);
            }
            Op::Div if loose => {
                let [a, b] = [0, 1].map(|at| body.bits(operands[at]));
                body.exact_quotient(a, b)
            }
            Op::Sqrt if loose => {
                let a = body.bits(operands[0]);
                body.exact_root(a)
            }
            _ => return None,
        };
        Some(body.apply(Op::Bitcast(Kind::F32), &[bits]))
    }
}

impl Body {
    fn bits(&mut self, float: Id) -> Id {
        self.apply(Op::Bitcast(Kind::I32), &[float])
    }

    /// `float · 2^power`, rounded towards zero.
    fn scaled_guess(&mut self, float: Id, power: i64) -> Id {
        let scaled = self.with(Op::Mul, float, 1 << power);
        self.convert(scaled, Kind::I32)
    }

    /// The number with a significand of exactly 24 bits.
    fn full(&mut self, bits: Id) -> Number {
        let number = self.unpack(bits);
        self.normalized(number, 23)
    }

    fn has_size(&mut self, bits: Id, size: i64) -> Id {
        let found = self.with(Op::And, bits, !SIGN);
        self.with(Op::Equal, found, size)
    }

    fn exact_quotient(&mut self, a: Id, b: Id) -> Id {
        let (top, bottom) = (self.full(a), self.full(b));
        let floats = [top, bottom].map(|number| self.convert(number.significand, Kind::F32));
        let ratio = self.apply(Op::Div, &floats);
        // The guess is within 32 of the quotient. From below it, the remainder is positive and fits 31 bits.
        let guess = self.scaled_guess(ratio, 26);
        let guess = self.with(Op::Sub, guess, 64);
        let dividend = self.with(Op::Shl, top.significand, 26);
        let remainder = |body: &mut Self, quotient| {
            let product = body.of(Op::Mul, quotient, bottom.significand);
            body.of(Op::Sub, dividend, product)
        };
        let missing = remainder(self, guess);
        let missing = self.of(Op::Div, missing, bottom.significand);
        let quotient = self.of(Op::Add, guess, missing);
        let lost = remainder(self, quotient);
        let (sign, exponent) =
            (self.of(Op::Xor, top.sign, bottom.sign), self.of(Op::Sub, top.exponent, bottom.exponent));
        let (significand, exponent) = (self.sticky_or(quotient, lost), self.with(Op::Sub, exponent, 26));
        let ordinary = self.pack(Number { sign, significand, exponent });

        let [vanishes, explodes] = [(a, b), (b, a)].map(|(zero, infinite)| {
            let (zero, infinite) = (self.has_size(zero, 0), self.has_size(infinite, INFINITY));
            self.of(Op::Or, zero, infinite)
        });
        let (infinity, nan) = (self.with(Op::Or, sign, INFINITY), self.int(Kind::I32, NAN));
        let (large, small) = (self.choose(explodes, infinity, ordinary), self.choose(explodes, nan, sign));
        let result = self.choose(vanishes, small, large);
        [a, b].into_iter().fold(result, |result, operand| {
            let is_number = self.is_under(operand, INFINITY + 1);
            self.choose(is_number, result, nan)
        })
    }

    fn exact_root(&mut self, a: Id) -> Id {
        let Number { sign, significand, exponent } = self.full(a);
        let odd = self.with(Op::And, exponent, 1);
        let significand = self.of(Op::Shl, significand, odd);
        let float = self.convert(significand, Kind::F32);
        let guess = self.apply(Op::Sqrt, &[float]);
        let (guess, radicand) = (self.scaled_guess(guess, 13), self.with(Op::Shl, significand, 26));
        let remainder = |body: &mut Self, root| {
            let square = body.of(Op::Mul, root, root);
            body.of(Op::Sub, radicand, square)
        };
        // One step of Newton's method lands on the root or at most two above it.
        let (missing, slope) = (remainder(self, guess), self.with(Op::Shl, guess, 1));
        let step = self.of(Op::Div, missing, slope);
        let mut root = self.of(Op::Add, guess, step);
        for _ in 0..2 {
            let left = remainder(self, root);
            let too_large = self.with(Op::Shr, left, 31);
            root = self.of(Op::Add, root, too_large);
        }
        let (lost, doubled, half) =
            (remainder(self, root), self.with(Op::Shl, root, 1), self.with(Op::Shr, exponent, 1));
        let (significand, exponent) = (self.sticky_or(doubled, lost), self.with(Op::Sub, half, 14));
        let ordinary = self.pack(Number { sign, significand, exponent });

        let (finite, negative, zero) =
            (self.is_under(a, INFINITY), self.with(Op::Less, a, 0), self.has_size(a, 0));
        let (positive, nan) = (self.choose(finite, ordinary, a), self.int(Kind::I32, NAN));
        let result = self.choose(negative, nan, positive);
        self.choose(zero, a, result)
    }

    fn widen_f16(&mut self, half: Id) -> Id {
        let (size, sign) = (self.with(Op::And, half, 0x7fff), self.with(Op::And, half, 0x8000));
        let (units, unit) = (self.convert(size, Kind::F32), self.float(2f32.powi(-24)));
        let subnormal = self.of(Op::Mul, units, unit);
        let (subnormal, moved) = (self.bits(subnormal), self.with(Op::Shl, size, 13));
        let [normal, special] = [112, 224].map(|bias| self.with(Op::Add, moved, bias << 23));
        let [is_subnormal, is_finite] = [0x400, 0x7c00].map(|bound| self.with(Op::Less, size, bound));
        let large = self.choose(is_finite, normal, special);
        let (size, sign) = (self.choose(is_subnormal, subnormal, large), self.with(Op::Shl, sign, 16));
        self.of(Op::Or, size, sign)
    }

    fn round_to_f16(&mut self, float: Id) -> Id {
        let bits = self.bits(float);
        let (size, half) = (self.with(Op::And, bits, !SIGN), self.float(0.5));
        // Beside one half, a float's last place is that of a subnormal `f16`.
        let magnitude = self.apply(Op::Bitcast(Kind::F32), &[size]);
        let aligned = self.of(Op::Add, magnitude, half);
        let aligned = self.bits(aligned);
        let (subnormal, rebiased) =
            (self.with(Op::Sub, aligned, 0x3f00_0000), self.with(Op::Sub, size, 112 << 23));
        let normal = self.shift_to_even(rebiased, 13);
        let [infinity, nan] = [0x7c00, 0x7e00].map(|bits| self.int(Kind::I32, bits));
        let cases = [(INFINITY + 1, infinity), (0x477f_f000, normal), (0x3880_0000, subnormal)];
        let size = cases.into_iter().fold(nan, |larger, (bound, value)| {
            let under = self.with(Op::Less, size, bound);
            self.choose(under, value, larger)
        });
        let upper = self.with(Op::ShrUnsigned, bits, 16);
        let (sign, size) = (self.with(Op::And, upper, 0x8000), self.with(Op::And, size, 0x7fff));
        self.of(Op::Or, sign, size)
    }
}
