//! Moving values between scalars and lanes.

use tosac_codegen::loops::{Expr, Format, Type, Var};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};

use super::{Lowering, Value};
use crate::machine::Selector;

impl<S: Selector> Lowering<'_, S> {
    pub(super) fn literal(&mut self, ty: Type, bits: i64) -> Value {
        let (code, bytes) = (self.code(), (4 * ty.lanes).max(16));
        match (ty.kind, ty.lanes) {
            (Kind::I32 | Kind::I64, 1) => Value::new(ty, code.integer(ty.kind.wrap(bits))),
            (Kind::I64, lanes) => Value::halves(lanes, [code.pattern(bits, bytes); 2]),
            _ => Value::new(ty, code.repeated(bits, 4, bytes)),
        }
    }

    fn as_literal(&mut self, scalar: Value) -> Option<i64> {
        self.code().as_integer(scalar.reg).or_else(|| self.code().as_repeated(scalar.reg, 4))
    }

    pub(super) fn splat(&mut self, scalar: Value, lanes: usize) -> Value {
        if scalar.ty.lanes == lanes {
            return scalar;
        }
        let ty = Type { lanes, ..scalar.ty };
        if let Some(bits) = self.as_literal(scalar) {
            return self.literal(ty, bits);
        }
        let reg = self.isa.splat(ty.kind, scalar.reg, 4 * lanes);
        if ty.kind == Kind::I64 { Value::halves(lanes, [reg; 2]) } else { Value::new(ty, reg) }
    }

    pub(super) fn lane(&mut self, vector: Value, lane: usize) -> Value {
        let (Type { kind, lanes }, ty) = (vector.ty, Type { lanes: 1, ..vector.ty });
        if lanes == 1 {
            return vector;
        }
        let each = if kind == Kind::I64 { lanes / 2 } else { lanes };
        let reg = vector.half(lane / each);
        match self.code().as_repeated(reg, kind.bits() as usize / 8) {
            Some(bits) => self.literal(ty, bits),
            None => Value::new(ty, self.isa.lane(kind, reg, lane % each, vector.bytes())),
        }
    }

    pub(super) fn assemble(&mut self, ty: Type, scalars: &[Value]) -> Value {
        if ty.lanes == 1 {
            return scalars[0];
        }
        let regs: Vec<_> = scalars.iter().map(|scalar| scalar.reg).collect();
        let mut register = |regs: &[_]| match regs {
            [] => self.code().pattern(0, 4 * ty.lanes),
            _ => self.isa.assemble(ty.kind, regs, 4 * ty.lanes),
        };
        if ty.kind != Kind::I64 {
            return Value::new(ty, register(&regs));
        }
        let (lower, upper) = regs.split_at(regs.len().min(ty.lanes / 2));
        Value::halves(ty.lanes, [register(lower), register(upper)])
    }

    /// A whole vector of positions that differ by constants is the first one plus those constants.
    pub(super) fn positions(&mut self, vars: &[Var], ty: Type) -> Option<Value> {
        let position = |var: &Var| match self.variables[var.0 as usize].definition? {
            Expr::Position(index) => Some(index),
            _ => None,
        };
        let first = position(vars.first()?).filter(|_| vars.len() == ty.lanes && ty.lanes > 1)?;
        let distance = |var| {
            position(var)
                .filter(|it| it.terms() == first.terms())
                .map(|it| (it.offset() - first.offset()) as i32)
        };
        let distances: Vec<i32> = vars.iter().map(distance).collect::<Option<_>>()?;
        let (first, distances) = (self.splat(self.value(vars[0]), ty.lanes), self.code().table(distances));
        Some(self.apply(Op::Add, &[first, Value::new(ty, distances)]))
    }

    pub(super) fn shuffle(&mut self, a: Value, b: Value, picks: &[usize]) -> Value {
        let lanes = a.ty.lanes;
        if a.ty.kind != Kind::I64 && lanes > 1 && picks.len() == lanes {
            let same = |pick: &usize| if a.reg == b.reg { pick % lanes } else { *pick };
            let picks: Vec<usize> = picks.iter().map(same).collect();
            return Value::new(a.ty, self.isa.shuffle(a.reg, b.reg, &picks));
        }
        let picked: Vec<Value> =
            picks.iter().map(|pick| self.lane([a, b][pick / lanes], pick % lanes)).collect();
        self.assemble(Type { lanes: picks.len(), ..a.ty }, &picked)
    }

    pub(super) fn extend(&mut self, storage: DType, part: usize, words: Value) -> Value {
        let (lanes, size) = (words.ty.lanes, storage.size());
        if lanes == 1 {
            return self.field(words, storage, part);
        }
        let picks: Vec<usize> = (0..lanes).map(|lane| (lane + part * lanes * size / 4) % lanes).collect();
        let narrow = if part == 0 { words } else { self.shuffle(words, words, &picks) };
        if size == 4 {
            return narrow;
        }
        Value::new(words.ty, self.isa.widen(storage, Format::Element, narrow.reg, words.bytes()))
    }

    pub(super) fn interleave(&mut self, dtype: DType, part: usize, a: Value, b: Value) -> Value {
        if a.ty.lanes > 1 {
            return Value::new(a.ty, self.isa.interleave(dtype.size(), part, a.reg, b.reg, a.bytes()));
        }
        let each = 2 / dtype.size();
        let fields: Vec<Value> =
            (0..2 * each).map(|at| self.field([a, b][at % 2], dtype, part * each + at / 2)).collect();
        self.join(&fields)
    }
}
