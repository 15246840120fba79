//! Lane-wise operations at every type, from what the instruction set has.

use tosac_codegen::loops::{Expr, Type, Var};
use tosac_opt::expr::{Kind, Op};

use super::{Lowering, Value, words};
use crate::code::Reg;
use crate::machine::{Comparison, Selector};

fn compares(op: Op) -> bool {
    matches!(op, Op::Equal | Op::Less | Op::LessEqual)
}

impl<S: Selector> Lowering<'_, S> {
    pub(super) fn with(&mut self, op: Op, a: Value, b: i64) -> Value {
        let b = self.literal(a.ty, b);
        self.apply(op, &[a, b])
    }

    pub(super) fn multiply_add(&mut self, [sum, a, b]: [Value; 3]) -> Value {
        if sum.ty.kind == Kind::F32 {
            return self.apply(Op::Fma, &[a, b, sum]);
        }
        let product = self.apply(Op::Mul, &[a, b]);
        self.apply(Op::Add, &[sum, product])
    }

    /// The operation that made a vector, if its operands are single registers that still hold the same.
    fn origin(&self, var: Var) -> Option<(Op, [Value; 2])> {
        let Some(Expr::Apply(op, vars)) = self.variables[var.0 as usize].definition else { return None };
        let operands = [vars[0], vars[vars.len() - 1]].map(|var| self.value(var));
        let is_fixed = vars.iter().all(|var| !self.variables[var.0 as usize].changes);
        (is_fixed && operands[0].ty.lanes > 1 && !operands[0].upper.exists()).then_some((*op, operands))
    }

    pub(super) fn comparison(&self, mask: Var) -> Option<Comparison> {
        let (op, [a, b]) = self.origin(mask).filter(|(op, _)| compares(*op))?;
        Some(Comparison { op, kind: a.ty.kind, bytes: a.bytes(), operands: [a.reg, b.reg] })
    }

    /// An operation together with the one that made its first operand, where that saves an instruction.
    pub(super) fn fused(&mut self, op: Op, vars: &[Var]) -> Option<Value> {
        match (op, vars) {
            (Op::Convert(Kind::I32), &[rounded]) => {
                let (_, [floats, _]) = self.origin(rounded).filter(|(op, _)| *op == Op::RoundEven)?;
                Some(Value::new(
                    words(floats.ty.lanes),
                    self.isa.round_to_integers(floats.reg, floats.bytes()),
                ))
            }
            (Op::Min, &[high, raised]) => {
                let (_, [low, floats]) = self
                    .origin(raised)
                    .filter(|(op, [low, _])| (*op, low.ty.kind) == (Op::Max, Kind::F32))?;
                let [low, high] = [low, self.value(high)].map(|bound| self.code().as_repeated(bound.reg, 4));
                let bounds = [low?, high?].map(|bits| f32::from_bits(bits as u32));
                Some(Value::new(floats.ty, self.isa.clamp_floats(floats.reg, bounds, floats.bytes())?))
            }
            (Op::Select, &[mask, then, otherwise]) => {
                let (then, otherwise) = (self.value(then), self.value(otherwise));
                let comparison = self.comparison(mask).filter(|_| !then.upper.exists())?;
                Some(Value::new(then.ty, self.isa.choose(comparison, then.reg, otherwise.reg)?))
            }
            _ => None,
        }
    }

    pub(super) fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        let last = operands[operands.len() - 1];
        let (kind, ty) = (last.ty.kind, Type { kind: op.result(last.ty.kind), ..last.ty });
        if matches!(op, Op::Convert(to) | Op::Bitcast(to) if to == kind) {
            return last;
        }
        let found = match (op, kind, ty.kind) {
            (_, Kind::F32, _) | (_, _, Kind::F32) if ty.lanes == 1 => {
                Some(self.float_scalar(op, operands, ty))
            }
            _ if ty.lanes == 1 => Some(Value::new(ty, self.integer_scalar(op, kind, operands))),
            (_, Kind::I64, _) | (_, _, Kind::I64) => self.in_halves(op, operands, ty),
            (Op::Bitcast(_), ..) => Some(Value { ty, ..last }),
            _ => {
                let regs = regs(operands, |operand| operand.reg);
                self.isa.apply(op, kind, last.bytes(), &regs[..operands.len()]).map(|reg| Value::new(ty, reg))
            }
        };
        found.unwrap_or_else(|| {
            let each = |lane| {
                let scalars: Vec<Value> = operands.iter().map(|&operand| self.lane(operand, lane)).collect();
                self.apply(op, &scalars)
            };
            let results: Vec<Value> = (0..ty.lanes).map(each).collect();
            self.assemble(ty, &results)
        })
    }

    fn integer_scalar(&mut self, op: Op, kind: Kind, operands: &[Value]) -> Reg {
        let widened = |this: &mut Self| [0, 1].map(|at| this.apply(Op::Convert(Kind::I64), &[operands[at]]));
        let (wide, added, shift) = match op {
            Op::Convert(Kind::I32) => return operands[0].reg,
            Op::Convert(_) if let Some(known) = self.code().as_integer(operands[0].reg) => {
                return self.code().integer(Kind::I32.wrap(known));
            }
            Op::MulHigh | Op::MulQ31 | Op::MulHighRounded => {
                let factors = widened(self);
                let shift = if op == Op::MulQ31 { 31 } else { 32 };
                (self.apply(Op::Mul, &factors), i64::from(op != Op::MulHigh) << (shift - 1), shift)
            }
            Op::ShlRounded => {
                let ([value, amount], zero) =
                    (widened(self), self.literal(Type { kind: Kind::I64, lanes: 1 }, 0));
                let (doubled, amount) = (self.with(Op::Shl, value, 1), self.apply(Op::Sub, &[zero, amount]));
                (self.apply(Op::Shr, &[doubled, amount]), 1, 1)
            }
            _ => {
                return self.code().scalar(
                    op,
                    kind,
                    &regs(operands, |operand| operand.reg)[..operands.len()],
                );
            }
        };
        let rounded = if added == 0 { wide } else { self.with(Op::Add, wide, added) };
        self.with(Op::Shr, rounded, shift).reg
    }

    /// Floats are computed in the first lane of a vector, where any integers join them.
    fn float_scalar(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let kind = operands[operands.len() - 1].ty.kind;
        if kind == Kind::I64 || ty.kind == Kind::I64 {
            return Value::new(ty, self.isa.convert_wide(ty.kind, operands[0].reg));
        }
        let regs = regs(operands, |operand| match operand.ty.kind {
            Kind::F32 => operand.reg,
            _ => self.isa.assemble(Kind::I32, &[operand.reg], 16),
        });
        let result = match op {
            Op::Bitcast(_) => regs[0],
            _ => self
                .isa
                .apply(op, kind, 4, &regs[..operands.len()])
                .expect("every operation on floats is an instruction"),
        };
        Value::new(ty, if ty.kind == Kind::F32 { result } else { self.isa.lane(Kind::I32, result, 0, 16) })
    }

    fn in_halves(&mut self, op: Op, operands: &[Value], ty: Type) -> Option<Value> {
        let (first, bytes) = (operands[0], 4 * ty.lanes);
        let lower_words = |this: &mut Self, [lower, upper]: [Reg; 2]| {
            let picks: Vec<usize> = (0..ty.lanes).map(|lane| 2 * lane).collect();
            Value::new(ty, this.isa.shuffle(lower, upper, &picks))
        };
        match (op, first.ty.kind) {
            (Op::Convert(Kind::I32), _) => return Some(lower_words(self, [first.reg, first.upper])),
            (Op::Convert(Kind::I64), Kind::I32) => {
                return Some(match self.code().as_repeated(first.reg, 4) {
                    Some(known) => self.literal(ty, known),
                    None => Value::halves(
                        ty.lanes,
                        [0, 1].map(|part| self.isa.widen_half(part, first.reg, bytes)),
                    ),
                });
            }
            (Op::Convert(_), _) => return None,
            _ => {}
        }
        let mut operands = operands.to_vec();
        if op == Op::Select {
            operands[0] = self.apply(Op::Convert(Kind::I64), &[first]);
        }
        let mut half = |part| {
            self.isa.apply(
                op,
                Kind::I64,
                bytes,
                &regs(&operands, |operand| operand.half(part))[..operands.len()],
            )
        };
        let halves = [half(0)?, half(1)?];
        Some(if compares(op) { lower_words(self, halves) } else { Value::halves(ty.lanes, halves) })
    }
}

fn regs(operands: &[Value], mut reg: impl FnMut(Value) -> Reg) -> [Reg; 3] {
    std::array::from_fn(|at| operands.get(at).map_or(Reg::NONE, |&operand| reg(operand)))
}
