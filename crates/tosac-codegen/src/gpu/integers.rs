//! Scalar operations that are worked out at once where they can be. Shading languages refuse constant expressions
//! that overflow, and arithmetic in halves leaves many operations with nothing to do.

use tosac_opt::expr::{Kind, Op};

use crate::loops::{Builder, Expr, Type, Var};

pub const WORD: Type = Type { kind: Kind::I32, lanes: 1 };

impl Builder {
    pub(super) fn int(&mut self, value: i64) -> Var {
        self.literal(WORD, Kind::I32.wrap(value))
    }

    pub(super) fn known(&self, var: Var) -> Option<i64> {
        if let Expr::Literal(bits) = self.definition(var) { Some(*bits) } else { None }
    }

    /// The value that `var` has now.
    pub(super) fn settled(&mut self, var: Var) -> Var {
        if self.is_accumulator(var) { self.value(self.ty(var), Expr::Copy(var)) } else { var }
    }

    /// A binary operation on 32-bit integers.
    pub(super) fn of(&mut self, op: Op, a: Var, b: Var) -> Var {
        let same = match (op, self.known(a), self.known(b)) {
            (_, Some(a), Some(b)) if let Some(result) = op.evaluate(Kind::I32, a, b) => {
                return self.int(result);
            }
            (_, Some(_), None) if op.commutes() => return self.of(op, b, a),
            (Op::Shl | Op::Shr | Op::ShrUnsigned, _, Some(amount)) if !(0..32).contains(&amount) => {
                return self.by(op, a, amount & 31);
            }
            (Op::Add | Op::Sub | Op::Or | Op::Xor | Op::Shl | Op::Shr | Op::ShrUnsigned, _, Some(0))
            | (Op::Mul, _, Some(1))
            | (Op::And, _, Some(-1))
            | (Op::Shl | Op::Shr | Op::ShrUnsigned, Some(0), _) => a,
            (Op::Mul | Op::MulHigh | Op::And, _, Some(0)) => b,
            (Op::Sub | Op::Xor, ..) if a == b => return self.int(0),
            (Op::MulQ31, ..) => return self.multiply_q31(a, b),
            _ => return self.apply(op, &[a, b]),
        };
        self.settled(same)
    }

    pub(super) fn by(&mut self, op: Op, a: Var, b: i64) -> Var {
        let b = self.int(b);
        self.of(op, a, b)
    }

    /// `mask ? a : b`, of any kind.
    pub(super) fn choose(&mut self, mask: Var, a: Var, b: Var) -> Var {
        match self.known(mask) {
            Some(0) => self.settled(b),
            None if a != b => self.apply(Op::Select, &[mask, a, b]),
            _ => self.settled(a),
        }
    }

    pub(super) fn bitcast(&mut self, kind: Kind, var: Var) -> Var {
        match self.definition(var).clone() {
            _ if self.ty(var).kind == kind => self.settled(var),
            Expr::Apply(Op::Bitcast(_), from) if !self.is_accumulator(from[0]) => from[0],
            Expr::Literal(bits) if kind == Kind::I32 => self.int(bits),
            Expr::Literal(bits) => self.literal(Type { kind, lanes: 1 }, bits & 0xffff_ffff),
            _ => self.apply(Op::Bitcast(kind), &[var]),
        }
    }

    /// Twice the upper half of the product, and what rounding carries out of the lower one.
    fn multiply_q31(&mut self, a: Var, b: Var) -> Var {
        let (high, low) = (self.of(Op::MulHigh, a, b), self.of(Op::Mul, a, b));
        let quarters = self.by(Op::ShrUnsigned, low, 30);
        let rounded = self.by(Op::Add, quarters, 1);
        let (twice, carried) = (self.by(Op::Shl, high, 1), self.by(Op::Shr, rounded, 1));
        self.of(Op::Add, twice, carried)
    }
}
