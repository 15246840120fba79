//! 64-bit integers as pairs of 32-bit ones. Metal and most phones have no others, and desktop GPUs do the same inside.

use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::{Counter, Index};

use crate::loops::{Builder, Expr, Statement, Var};

/// The lower and the upper half.
pub type Halves = [Var; 2];

/// The counter of a division's loop. No index mentions it.
const BIT: Counter = Counter { id: 99, extent: 64 };

/// Whether the expression becomes a loop, if its result is of this kind.
pub fn loops(expr: &Expr, kind: Kind) -> bool {
    kind == Kind::I64 && matches!(expr, Expr::Apply(Op::Div, _))
}

impl Builder {
    pub(super) fn long(&mut self, value: i64) -> Halves {
        [self.int(value), self.int(value >> 32)]
    }

    pub(super) fn extended(&mut self, word: Var) -> Halves {
        [self.settled(word), self.by(Op::Shr, word, 31)]
    }

    pub(super) fn choose_long(&mut self, mask: Var, a: Halves, b: Halves) -> Halves {
        [0, 1].map(|half| self.choose(mask, a[half], b[half]))
    }

    /// A binary operation whose result has 64 bits too.
    pub(super) fn of_longs(&mut self, op: Op, a: Halves, b: Halves) -> Halves {
        match op {
            Op::And | Op::Or | Op::Xor => [0, 1].map(|half| self.of(op, a[half], b[half])),
            Op::Add | Op::Sub => {
                let [low, high] = [0, 1].map(|half| self.of(op, a[half], b[half]));
                match op {
                    _ if self.known(b[0]) == Some(0) => [low, high],
                    Op::Add => [low, self.carried(Op::Sub, high, [low, a[0]])],
                    _ => [low, self.carried(Op::Add, high, [a[0], b[0]])],
                }
            }
            Op::Mul => self.product(a, b),
            Op::Div => self.quotient(a, b),
            Op::Min | Op::Max => {
                let less = self.compare_longs(Op::Less, a, b);
                if op == Op::Min { self.choose_long(less, a, b) } else { self.choose_long(less, b, a) }
            }
            Op::Shl | Op::Shr | Op::ShrUnsigned => self.shifted(op, a, b[0]),
            _ => unreachable!("{op:?} takes no 64-bit integers"),
        }
    }

    fn under(&mut self, a: Var, b: Var) -> Var {
        let [a, b] = [a, b].map(|word| self.by(Op::Xor, word, i32::MIN.into()));
        self.of(Op::Less, a, b)
    }

    /// Applies the mask of whether one unsigned word is under another, which is minus the carry.
    fn carried(&mut self, op: Op, high: Var, [a, b]: [Var; 2]) -> Var {
        let mask = self.under(a, b);
        self.of(op, high, mask)
    }

    pub(super) fn compare_longs(&mut self, op: Op, a: Halves, b: Halves) -> Var {
        if op == Op::LessEqual {
            let greater = self.compare_longs(Op::Less, b, a);
            return self.by(Op::Xor, greater, -1);
        }
        let low = if op == Op::Less { self.under(a[0], b[0]) } else { self.of(op, a[0], b[0]) };
        let (tied, high) = (self.of(Op::Equal, a[1], b[1]), self.of(op, a[1], b[1]));
        self.choose(tied, low, high)
    }

    /// The signed product of the lower halves, and what the upper ones add beyond their signs.
    fn product(&mut self, a: Halves, b: Halves) -> Halves {
        let mut high = self.of(Op::MulHigh, a[0], b[0]);
        for ([low, upper], other) in [(a, b[0]), (b, a[0])] {
            let sign = self.by(Op::Shr, low, 31);
            let beyond = self.of(Op::Sub, upper, sign);
            let cross = self.of(Op::Mul, beyond, other);
            high = self.of(Op::Add, high, cross);
        }
        [self.of(Op::Mul, a[0], b[0]), high]
    }

    fn shifted(&mut self, op: Op, [low, high]: Halves, amount: Var) -> Halves {
        let (far, near) = (self.by(Op::And, amount, 32), self.by(Op::And, amount, 31));
        let (far, rest) = (self.by(Op::Equal, far, 32), self.by(Op::Xor, near, 31));
        let (from, to, along, back) = match op {
            Op::Shl => (low, high, Op::Shl, Op::ShrUnsigned),
            _ => (high, low, Op::ShrUnsigned, Op::Shl),
        };
        // In two steps, since a shift by 32 is not defined.
        let crossing = self.by(back, from, 1);
        let (crossing, staying) = (self.of(back, crossing, rest), self.of(along, to, near));
        let (joined, moved) = (self.of(Op::Or, staying, crossing), self.of(op, from, near));
        let fill = if op == Op::Shr { self.by(Op::Shr, high, 31) } else { self.int(0) };
        let [to, from] = self.choose_long(far, [moved, fill], [joined, moved]);
        if op == Op::Shl { [from, to] } else { [to, from] }
    }

    fn negated_if(&mut self, mask: Var, a: Halves) -> Halves {
        let flipped = self.of_longs(Op::Xor, a, [mask; 2]);
        self.of_longs(Op::Sub, flipped, [mask; 2])
    }

    /// The sign as a mask, and the unsigned size.
    fn magnitude(&mut self, a: Halves) -> (Var, Halves) {
        let sign = self.by(Op::Shr, a[1], 31);
        (sign, self.negated_if(sign, a))
    }

    /// Long division. The dividend's bits leave `bits` at the top as the quotient's enter at the bottom.
    fn quotient(&mut self, a: Halves, b: Halves) -> Halves {
        let ((top_sign, dividend), (bottom_sign, divisor)) = (self.magnitude(a), self.magnitude(b));
        let (zero, one) = (self.long(0), self.long(1));
        let [bits, remainder] = [dividend, zero].map(|start| start.map(|half| self.accumulator(half)));
        self.open();
        let [mut next, mut grown] = [bits, remainder].map(|it| self.of_longs(Op::Shl, it, one));
        let entering = self.by(Op::ShrUnsigned, bits[1], 31);
        grown[0] = self.of(Op::Or, grown[0], entering);
        // The divisor is at most 2^63 and the difference is less than it, so its sign is right.
        let reduced = self.of_longs(Op::Sub, grown, divisor);
        let short = self.by(Op::Shr, reduced[1], 31);
        let (left, digit) = (self.choose_long(short, grown, reduced), self.by(Op::Add, short, 1));
        next[0] = self.of(Op::Or, next[0], digit);
        for (held, value) in bits.into_iter().chain(remainder).zip(next.into_iter().chain(left)) {
            self.push(Statement::Set(held, Expr::Copy(value)));
        }
        let body = self.close();
        self.push(Statement::For { counter: BIT, start: Index::default(), end: BIT.extent.into(), body });
        let (sign, undefined) =
            (self.of(Op::Xor, top_sign, bottom_sign), self.compare_longs(Op::Equal, b, zero));
        let signed = self.negated_if(sign, bits);
        self.choose_long(undefined, zero, signed)
    }

    pub(super) fn leading_zeros(&mut self, a: Halves) -> Var {
        let [low, high] = a.map(|half| self.apply(Op::Clz, &[half]));
        let (empty, both) = (self.by(Op::Equal, a[1], 0), self.by(Op::Add, low, 32));
        self.choose(empty, both, high)
    }

    /// The 31 leading bits, with a sticky one for the rest, round as all 64 would.
    pub(super) fn long_to_float(&mut self, a: Halves) -> Var {
        let (sign, size) = self.magnitude(a);
        let zeros = self.leading_zeros(size);
        let [low, high] = self.shifted(Op::Shl, size, zeros);
        let (leading, last) = (self.by(Op::ShrUnsigned, high, 1), self.by(Op::And, high, 1));
        let lost = self.of(Op::Or, low, last);
        let exact = self.by(Op::Equal, lost, 0);
        let sticky = self.by(Op::Add, exact, 1);
        let leading = self.of(Op::Or, leading, sticky);
        let float = self.apply(Op::Convert(Kind::F32), &[leading]);
        let (bits, lowered) = (self.bitcast(Kind::I32, float), self.by(Op::Sub, zeros, 33));
        let (exponent, sign) = (self.by(Op::Shl, lowered, 23), self.by(Op::Shl, sign, 31));
        let (scaled, is_zero) = (self.of(Op::Sub, bits, exponent), self.by(Op::Equal, zeros, 64));
        let signed = self.of(Op::Or, scaled, sign);
        let bits = self.choose(is_zero, bits, signed);
        self.bitcast(Kind::F32, bits)
    }

    /// Moves the significand down from the top, which rounds towards zero.
    pub(super) fn float_to_long(&mut self, float: Var) -> Halves {
        let (bits, zero) = (self.bitcast(Kind::I32, float), self.long(0));
        let (fraction, upper) = (self.by(Op::Shl, bits, 8), self.by(Op::ShrUnsigned, bits, 23));
        let (significand, exponent) =
            (self.by(Op::Or, fraction, i32::MIN.into()), self.by(Op::And, upper, 255));
        let (top, vanishes) = (self.int(127 + 63), self.by(Op::Less, exponent, 127));
        let (amount, sign) = (self.of(Op::Sub, top, exponent), self.by(Op::Shr, bits, 31));
        let size = self.shifted(Op::ShrUnsigned, [zero[0], significand], amount);
        let signed = self.negated_if(sign, size);
        self.choose_long(vanishes, zero, signed)
    }
}
