//! The wide operations: an instruction set's own where it has them, and otherwise built from plain ones.

use tosac_codegen::loops::Instruction;
use tosac_ir::DType;
use tosac_opt::expr::Op;
use tosac_target::Dot;

use super::{Lowering, PAIR_ORDER, Value};
use crate::code::Address;
use crate::machine::{Selector, extends_sign};

impl<S: Selector> Lowering<'_, S> {
    /// One of the narrow elements in each lane, extended.
    pub(super) fn field(&mut self, words: Value, dtype: DType, number: usize) -> Value {
        let (bits, signed) = (8 * dtype.size() as i64, extends_sign(dtype));
        let above = 32 - bits * (number as i64 + 1);
        if number == 0 && !signed {
            return self.with(Op::And, words, (1 << bits) - 1);
        }
        let raised = if above == 0 { words } else { self.with(Op::Shl, words, above) };
        self.with(if signed { Op::Shr } else { Op::ShrUnsigned }, raised, 32 - bits)
    }

    /// Packs two or four elements into each lane. None has bits above its width.
    pub(super) fn join(&mut self, fields: &[Value]) -> Value {
        (1..fields.len()).fold(fields[0], |joined, number| {
            let placed = self.with(Op::Shl, fields[number], (32 / fields.len() * number) as i64);
            self.apply(Op::Or, &[joined, placed])
        })
    }

    pub(super) fn packed(&mut self, op: Op, dtype: DType, operands: [Value; 2]) -> Value {
        let [a, b] = operands;
        if a.ty.lanes > 1
            && let Some(reg) = self.isa.packed(op, dtype, a.bytes(), [a.reg, b.reg])
        {
            return Value::new(a.ty, reg);
        }
        let each = |number| {
            let fields = operands.map(|operand| self.field(operand, dtype, number));
            let result = self.apply(op, &fields);
            self.field(result, dtype.to_unsigned(), 0)
        };
        let results: Vec<Value> = (0..4 / dtype.size()).map(each).collect();
        self.join(&results)
    }

    pub(super) fn dot(&mut self, dot: Dot, [sum, a, b]: [Value; 3]) -> Value {
        if sum.ty.lanes > 1
            && let Some(reg) = self.isa.dot(dot, sum.bytes(), [sum.reg, a.reg, b.reg])
        {
            return Value::new(sum.ty, reg);
        }
        let (activation, weight) = match dot {
            Dot::I16 => (DType::I16, DType::I16),
            Dot::U8 => (DType::U8, DType::I8),
            Dot::I8 => (DType::I8, DType::I8),
            Dot::Halves => unreachable!("it is used only on vectors of a target that has it"),
        };
        (0..dot.group()).fold(sum, |sum, number| {
            let factors = [sum, self.field(a, activation, number), self.field(b, weight, number)];
            self.multiply_add(factors)
        })
    }

    pub(super) fn instruction(&mut self, instruction: Instruction, operands: &[Value]) -> Value {
        let regs: Vec<_> = operands.iter().map(|operand| operand.reg).collect();
        if let Some(reg) = self.isa.instruction(instruction, &regs) {
            return Value::new(operands[0].ty, reg);
        }
        let [sum, a, b] = std::array::from_fn(|at| operands[at % operands.len()]);
        let pick = |this: &mut Self, vector: Value, picks: [usize; 4]| this.shuffle(vector, vector, &picks);
        match instruction {
            Instruction::Unpack { odd } => {
                let halves = [0, 2].map(|byte| {
                    let extended = self.field(sum, DType::I8, byte + usize::from(odd));
                    self.field(extended, DType::U16, 0)
                });
                self.join(&halves)
            }
            Instruction::DotAcross => (0..4).fold(sum, |sum, lane| {
                let operands = [sum, self.lane(a, lane), self.lane(b, lane)];
                self.dot(Dot::I8, operands)
            }),
            Instruction::DotLane(lane) => {
                let a = pick(self, a, [lane; 4]);
                self.dot(Dot::I8, [sum, a, b])
            }
            Instruction::DotMatrix => (0..2).fold(sum, |sum, word| {
                let [a, b] = [(a, [0, 0, 2, 2]), (b, [0, 2, 0, 2])]
                    .map(|(rows, at)| pick(self, rows, at.map(|at| at + word)));
                self.dot(Dot::I8, [sum, a, b])
            }),
            Instruction::FmaLane(lane) => {
                let a = pick(self, a, [lane; 4]);
                self.multiply_add([sum, a, b])
            }
            Instruction::MulLong { part, lane } => {
                let a = self.extend(DType::I16, lane.map_or(part, |lane| lane / 4), a);
                let a = lane.map_or(a, |lane| pick(self, a, [lane % 4; 4]));
                let b = self.extend(DType::I16, part, b);
                self.multiply_add([sum, a, b])
            }
        }
    }

    pub(super) fn table(&mut self, table: Address, indices: Value) -> Value {
        let offsets = self.with(Op::And, indices, 255);
        self.gather_by_lanes(table, DType::U8, offsets)
    }

    pub(super) fn packed_table(&mut self, table: Address, indices: Value) -> Value {
        if let Some(reg) = self.isa.packed_table(table, indices.reg, indices.bytes()) {
            return Value::new(indices.ty, reg);
        }
        let entries = [0, 1, 2, 3].map(|number| {
            let offsets = self.field(indices, DType::U8, number);
            self.gather_by_lanes(table, DType::U8, offsets)
        });
        self.join(&entries)
    }

    pub(super) fn table_pair(&mut self, table: Address, indices: [Value; 2]) -> Value {
        let (ty, bytes) = (indices[0].ty, indices[0].bytes());
        if let Some(reg) = self.isa.table_pair(table, indices.map(|it| it.reg), bytes) {
            return Value::new(ty, reg);
        }
        let [a, b] = indices.map(|indices| self.shuffled_entries(table, indices));
        let mut holders = vec![0; 2 * ty.lanes];
        (0..holders.len())
            .for_each(|at| holders[PAIR_ORDER.element(ty.lanes, at / ty.lanes, at % ty.lanes)] = at);
        let halves = [0, 1]
            .map(|odd| self.shuffle(a, b, &holders[odd..].iter().copied().step_by(2).collect::<Vec<_>>()));
        self.join(&halves)
    }

    /// Each entry is the exclusive or of its column, from the first row down to its own.
    fn shuffled_entries(&mut self, table: Address, indices: Value) -> Value {
        let steps = [(Op::Max, -128), (Op::Min, 127), (Op::Add, 128)];
        let at = steps.into_iter().fold(indices, |at, (op, with)| self.with(op, at, with));
        let (half, low, inside) =
            (self.with(Op::Shr, at, 3), self.with(Op::And, at, 15), self.with(Op::And, at, 127));
        let half = self.with(Op::And, half, 16);
        let column = self.apply(Op::Or, &[half, low]);
        let first = self.gather_by_lanes(table, DType::U8, column);
        (1..8).fold(first, |entries, row| {
            let start = self.literal(at.ty, 16 * row as i64);
            let both = [
                self.apply(Op::LessEqual, &[start, inside]),
                self.gather_by_lanes(table.plus(32 * row), DType::U8, column),
            ];
            let counted = self.apply(Op::And, &both);
            self.apply(Op::Xor, &[entries, counted])
        })
    }
}
