//! Making terms. Each rule keeps every bit of the result, so floats are never reassociated.

use super::{Body, Id, Kind, Op, Range, Rescale, Term};

impl Body {
    /// `op(operands)`, simplified.
    pub fn apply(&mut self, op: Op, operands: &[Id]) -> Id {
        let mut operands = operands.to_vec();
        let from = self.kind(operands[operands.len() - 1]);
        let reorderable = op.commutes() || matches!(op, Op::Min | Op::Max);
        if from != Kind::F32 && reorderable && self.as_int(operands[0]).is_some() {
            operands.swap(0, 1);
        }
        let simpler = match operands[..] {
            [a] => self.simplify_unary(op, a),
            [a, b] if from != Kind::F32 => self.simplify_integers(op, a, b),
            [mask, a, b] if op == Op::Select => self.simplify_select(mask, a, b),
            _ => None,
        };
        simpler.unwrap_or_else(|| {
            let kind = op.result(from);
            let range = match op {
                Op::Convert(_) if from != Kind::F32 => Some(self.range(operands[0])),
                _ => self.exact_range(op, &operands),
            };
            let range = range.filter(|range| range.within(kind.range())).unwrap_or(kind.range());
            self.insert(Term::Apply(op, operands), kind, range)
        })
    }

    /// `op(a, b)` with a literal of `a`'s kind.
    pub fn with(&mut self, op: Op, a: Id, b: i64) -> Id {
        let b = self.number(self.kind(a), b);
        self.apply(op, &[a, b])
    }

    pub fn convert(&mut self, value: Id, to: Kind) -> Id {
        self.apply(Op::Convert(to), &[value])
    }

    /// An integer limited to `bounds`. Clamps move towards their source, where they merge.
    pub fn clamp(&mut self, value: Id, bounds: Range) -> Id {
        let (kind, range) = (self.kind(value), self.range(value));
        let result = range.clamped(bounds);
        if result == range {
            return value;
        }
        if result.0 == result.1 {
            return self.int(kind, result.0);
        }
        if let Some((inner, offset)) = self.as_offset(value) {
            let clamped = self.clamp(inner, result.shifted(-offset));
            return self.with(Op::Add, clamped, offset);
        }
        match self.term(value).clone() {
            Term::Clamp(inner, _) => self.clamp(inner, result),
            Term::Rescale(rescale) => self.rescale(Rescale { bounds: result, ..rescale }),
            Term::Apply(Op::Convert(Kind::I64), inner) if self.kind(inner[0]) == Kind::I32 => {
                let clamped = self.clamp(inner[0], result);
                self.convert(clamped, Kind::I64)
            }
            _ => self.insert(Term::Clamp(value, result), kind, result),
        }
    }

    /// `(inner, offset)` if the term is `inner + offset` and that never wraps.
    pub fn as_offset(&self, id: Id) -> Option<(Id, i64)> {
        let Term::Apply(Op::Add, operands) = self.term(id) else { return None };
        let offset = self.as_int(operands[1]).filter(|&offset| offset != i64::MIN)?;
        self.exact_range(Op::Add, operands).map(|_| (operands[0], offset))
    }

    /// The operands, if the term applies `op`.
    pub fn as_apply(&self, id: Id, op: Op) -> Option<&[Id]> {
        match self.term(id) {
            Term::Apply(applied, operands) if *applied == op => Some(operands),
            _ => None,
        }
    }

    fn exact_range(&self, op: Op, operands: &[Id]) -> Option<Range> {
        let ranges: Vec<Range> = operands.iter().map(|&operand| self.range(operand)).collect();
        op.range(op.result(self.kind(operands[operands.len() - 1])), &ranges)
    }

    fn simplify_unary(&mut self, op: Op, a: Id) -> Option<Id> {
        let undone = |body: &Self, inverse| body.as_apply(a, inverse).map(|inner| inner[0]);
        match (op, self.kind(a)) {
            (Op::Convert(to) | Op::Bitcast(to), from) if to == from => Some(a),
            (Op::Bitcast(to), from) => match *self.term(a) {
                Term::Literal(bits) if to == Kind::F32 => Some(self.float(f32::from_bits(bits as u32))),
                Term::Literal(bits) => Some(self.int(to, bits)),
                _ => undone(self, Op::Bitcast(from)),
            },
            (Op::Convert(to), from) if from != Kind::F32 => match self.as_int(a) {
                Some(value) if to == Kind::F32 => Some(self.float(value as f32)),
                Some(value) => Some(self.int(to, value)),
                None if from == Kind::I64 => self.narrowed(a).map(|narrow| self.convert(narrow, to)),
                None => None,
            },
            (Op::ToF16, _) => undone(self, Op::FromF16),
            (Op::ToBf16, _) => undone(self, Op::FromBf16),
            _ => None,
        }
    }

    /// The 32-bit term that a 64-bit one merely extends.
    fn narrowed(&mut self, wide: Id) -> Option<Id> {
        if let Some(value) = self.as_int(wide) {
            return (value == Kind::I32.wrap(value)).then(|| self.int(Kind::I32, value));
        }
        let inner = self.as_apply(wide, Op::Convert(Kind::I64))?[0];
        (self.kind(inner) == Kind::I32).then_some(inner)
    }

    /// Does 64-bit arithmetic in 32 bits where the ranges prove that nothing is lost.
    fn in_32_bits(&mut self, op: Op, a: Id, b: Id) -> Option<Id> {
        let result = self.exact_range(op, &[a, b])?;
        let is_shift = matches!(op, Op::Shl | Op::Shr);
        let unsafe_shift = op == Op::ShrUnsigned || is_shift && self.range(b).1 > 31;
        if unsafe_shift || !result.within(Kind::I32.range()) {
            return None;
        }
        let narrow = [self.narrowed(a)?, self.narrowed(b)?];
        let narrow = self.apply(op, &narrow);
        Some(self.convert(narrow, op.result(Kind::I64)))
    }

    fn simplify_integers(&mut self, op: Op, a: Id, b: Id) -> Option<Id> {
        let (kind, left, right) = (self.kind(a), self.range(a), self.range(b));
        if let (Some(x), Some(y)) = (self.as_int(a), self.as_int(b)) {
            return op.evaluate(kind, x, y).map(|value| self.int(op.result(kind), value));
        }
        if kind == Kind::I64
            && let Some(narrow) = self.in_32_bits(op, a, b)
        {
            return Some(narrow);
        }
        let power_of_two = |value: i64| value > 0 && value.count_ones() == 1;
        Some(match (op, self.as_int(b)) {
            (Op::Add | Op::Or | Op::Xor | Op::Shl | Op::Shr | Op::ShrUnsigned, Some(0)) => a,
            (Op::Mul | Op::Div, Some(1)) | (Op::And, Some(-1)) => a,
            (Op::Sub, Some(c)) => self.with(Op::Add, a, c.wrapping_neg()),
            (Op::Add, Some(c)) => {
                let inner = self.as_apply(a, Op::Add)?;
                self.with(Op::Add, inner[0], self.as_int(inner[1])?.wrapping_add(c))
            }
            (Op::Mul, Some(c)) if power_of_two(c) => self.with(Op::Shl, a, c.trailing_zeros().into()),
            (Op::Div, Some(c)) if power_of_two(c) && left.0 >= 0 => {
                self.with(Op::Shr, a, c.trailing_zeros().into())
            }
            (Op::Div, Some(c)) if kind == Kind::I32 && c > 2 => self.divide_by_multiplying(a, c)?,
            (Op::And, Some(c)) if power_of_two(c.wrapping_add(1)) && left.within(Range(0, c)) => a,
            (Op::Shl, Some(c)) if kind == Kind::I32 => self.shift_back(a, c)?,
            (Op::Min, Some(c)) => self.clamp(a, Range(i64::MIN, c)),
            (Op::Max, Some(c)) => self.clamp(a, Range(c, i64::MAX)),
            (Op::Min, _) if left.1 <= right.0 => a,
            (Op::Max, _) if left.0 >= right.1 => a,
            (Op::Less, _) if left.1 < right.0 => self.int(Kind::I32, -1),
            (Op::Less, _) if left.0 >= right.1 => self.int(Kind::I32, 0),
            (Op::LessEqual, _) if left.1 <= right.0 => self.int(Kind::I32, -1),
            (Op::LessEqual | Op::Equal, _) if left.0 > right.1 => self.int(Kind::I32, 0),
            _ => return None,
        })
    }

    /// `a << amount`, where that undoes the shift or the mask that made `a`.
    fn shift_back(&mut self, a: Id, amount: i64) -> Option<Id> {
        let Term::Apply(op, operands) = self.term(a) else { return None };
        let (inner, literal) = (operands[0], self.as_int(*operands.get(1)?)?);
        // A range that the plain shift would keep is worth more than one operation.
        let wraps = (1..32).contains(&amount) && self.range(a).magnitude() << amount > 1 << 31;
        match op {
            Op::ShrUnsigned if wraps && literal == amount => Some(self.with(Op::And, inner, -1 << amount)),
            Op::And if wraps && Kind::I32.wrap(!literal << amount) == 0 => {
                Some(self.with(Op::Shl, inner, amount))
            }
            _ => None,
        }
    }

    /// `a / divisor` through the rounded-up reciprocal, if its error stays under one step for all of `a`.
    fn divide_by_multiplying(&mut self, a: Id, divisor: i64) -> Option<Id> {
        let extra = i64::from((divisor - 1).ilog2()) - 1;
        let multiplier = (1 << (32 + extra)) / divisor + 1;
        let error = multiplier * divisor - (1 << (32 + extra));
        if multiplier > i32::MAX.into() || self.range(a).magnitude() * error as u64 >= 1 << (32 + extra) {
            return None;
        }
        let high = self.with(Op::MulHigh, a, multiplier);
        let floor = self.with(Op::Shr, high, extra);
        let negative = self.with(Op::Shr, a, 31);
        Some(self.apply(Op::Sub, &[floor, negative]))
    }

    fn simplify_select(&mut self, mask: Id, a: Id, b: Id) -> Option<Id> {
        match self.as_int(mask) {
            Some(0) => Some(b),
            Some(_) => Some(a),
            None if a == b => Some(a),
            None if self.as_apply(mask, Op::Less) == Some(&[a, b]) => Some(self.apply(Op::Min, &[a, b])),
            None if self.as_apply(mask, Op::Less) == Some(&[b, a]) => Some(self.apply(Op::Max, &[a, b])),
            None if self.kind(a) == Kind::I32 && self.as_int(b) == Some(0) => {
                Some(self.apply(Op::And, &[mask, a]))
            }
            None => None,
        }
    }
}
