//! Arithmetic on vectors, at each size of element.

use tosac_codegen::loops::Format;
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};

use super::opcodes::*;
use super::{X86, log};
use crate::code::Reg;
use crate::machine::Selector;

/// The truth table of `a ? b : c`.
const CHOICE: usize = 0xca;
/// In the immediate of a rounding: it raises no exception.
pub const QUIETLY: usize = 8;

pub fn predicate(op: Op) -> usize {
    match op {
        Op::Equal => 0,
        Op::Less => 1,
        _ => 2,
    }
}

impl X86 {
    pub(super) fn select(&mut self, mask: Reg, a: Reg, b: Reg, bytes: usize) -> Reg {
        match [a, b].map(|side| self.code.as_repeated(side, 8)) {
            [_, Some(0)] => self.emit(AND, bytes, &[mask, a]),
            _ if self.evex => self.with(LOGIC, bytes, &[mask, a, b], CHOICE),
            _ => self.emit(BLEND_BY_SIGN, bytes, &[b, a, mask]),
        }
    }

    pub(super) fn on_floats(&mut self, op: Op, bytes: usize, operands: &[Reg]) -> Option<Reg> {
        let sized = |opcode: Opcode| if bytes == 4 { opcode.on_one_float() } else { opcode };
        let (opcode, immediate) = match op {
            Op::Add => (sized(ADD_FLOATS), 0),
            Op::Sub => (sized(SUB_FLOATS), 0),
            Op::Mul => (sized(MUL_FLOATS), 0),
            Op::Div => (sized(DIV_FLOATS), 0),
            Op::Min => (sized(MIN_FLOATS), 0),
            Op::Max => (sized(MAX_FLOATS), 0),
            Op::Fma => return Some(self.emit(sized(FMA), bytes, &[operands[2], operands[0], operands[1]])),
            Op::Sqrt => (SQRT, 0),
            Op::RoundEven => (ROUND, QUIETLY),
            Op::Floor => (ROUND, QUIETLY | 1),
            Op::Ceil => (ROUND, QUIETLY | 2),
            Op::Convert(Kind::I32) => (TO_INTEGERS, 0),
            Op::Equal | Op::Less | Op::LessEqual if self.evex => {
                (COMPARE_FLOATS.form(Form::Compare(4)), predicate(op))
            }
            Op::Equal | Op::Less | Op::LessEqual => (COMPARE_FLOATS, predicate(op)),
            Op::ToF16 => {
                let halves = self.with(TO_HALVES, bytes, operands, QUIETLY);
                return Some(self.widen(DType::U16, Format::Element, halves, bytes));
            }
            _ => return None,
        };
        Some(self.with(opcode, bytes, operands, immediate))
    }

    pub(super) fn on_integers(&mut self, op: Op, dtype: DType, bytes: usize, a: Reg, b: Reg) -> Option<Reg> {
        let (size, signed) = (dtype.size(), dtype.is_signed());
        let lacks_wide = size == 8 && !self.evex;
        let opcode = match op {
            Op::Add => ADD[log(size)],
            Op::Sub => SUB[log(size)],
            Op::And => AND,
            Op::Or => OR,
            Op::Xor => XOR,
            Op::Mul if size == 1 => return Some(self.multiply_bytes(bytes, a, b)),
            Op::Mul if lacks_wide => return Some(self.multiply_wide(bytes, a, b)),
            Op::Mul => MUL[log(size) - 1],
            Op::Min | Op::Max if lacks_wide => {
                let greater = self.emit(GREATER[3], bytes, &if op == Op::Max { [a, b] } else { [b, a] });
                return Some(self.select(greater, a, b, bytes));
            }
            Op::Min if signed => MIN[log(size)],
            Op::Max if signed => MAX[log(size)],
            Op::Min => *MIN_UNSIGNED.get(log(size))?,
            Op::Max => *MAX_UNSIGNED.get(log(size))?,
            Op::Equal | Op::Less | Op::LessEqual => return self.compare(op, dtype, bytes, a, b),
            Op::Shr if !signed => return self.shift(Op::ShrUnsigned, size, bytes, a, b),
            Op::Shl | Op::Shr | Op::ShrUnsigned => return self.shift(op, size, bytes, a, b),
            Op::MulHigh | Op::MulQ31 | Op::MulHighRounded if size == 4 => {
                return Some(self.multiply_high(op, bytes, a, b));
            }
            _ => return None,
        };
        Some(self.emit(opcode, bytes, &[a, b]))
    }

    fn with_repeated(&mut self, opcode: Opcode, bytes: usize, a: Reg, (value, size): (i64, usize)) -> Reg {
        let b = self.code.repeated(value, size, bytes);
        self.emit(opcode, bytes, &[a, b])
    }

    fn compare(&mut self, op: Op, dtype: DType, bytes: usize, a: Reg, b: Reg) -> Option<Reg> {
        let size = dtype.size();
        if self.evex {
            let opcode =
                COMPARE[log(size)].moved(-i8::from(!dtype.is_signed())).form(Form::Compare(size as u8));
            return Some(self.with(opcode, bytes, &[a, b], predicate(op)));
        }
        let opposite = match op {
            Op::Equal => return Some(self.emit(EQUAL[log(size)], bytes, &[a, b])),
            Op::Less if dtype.is_signed() => return Some(self.emit(GREATER[log(size)], bytes, &[b, a])),
            Op::Less => self.compare(Op::LessEqual, dtype, bytes, b, a)?,
            _ if size == 8 => self.emit(GREATER[3], bytes, &[a, b]),
            _ => {
                let least = self.on_integers(Op::Min, dtype, bytes, a, b)?;
                return Some(self.emit(EQUAL[log(size)], bytes, &[least, a]));
            }
        };
        Some(self.with_repeated(XOR, bytes, opposite, (-1, 8)))
    }

    fn shift(&mut self, op: Op, size: usize, bytes: usize, a: Reg, amounts: Reg) -> Option<Reg> {
        let known =
            self.code.as_repeated(amounts, size).filter(|amount| (0..8 * size as i64).contains(amount));
        if op == Op::Shr && (size == 1 || size == 8 && !self.evex) {
            // Flipping the shifted sign bit, and taking it off again, extends it.
            let sign = match known {
                Some(amount) => self.code.repeated(1 << (8 * size as i64 - 1 - amount), size, bytes),
                None => {
                    let top = self.code.repeated(1 << (8 * size - 1), size, bytes);
                    self.shift(Op::ShrUnsigned, size, bytes, top, amounts)?
                }
            };
            let shifted = self.shift(Op::ShrUnsigned, size, bytes, a, amounts)?;
            let flipped = self.emit(XOR, bytes, &[shifted, sign]);
            return Some(self.emit(SUB[log(size)], bytes, &[flipped, sign]));
        }
        let (all, each) = match op {
            Op::Shl => (SHL, SHL_EACH),
            Op::Shr => (SHR, SHR_EACH),
            _ => (SHR_UNSIGNED, SHR_UNSIGNED_EACH),
        };
        let Some(amount) = known else {
            return (size >= 4)
                .then(|| self.emit(if size == 8 { each.wide() } else { each }, bytes, &[a, amounts]));
        };
        let shifted = self.with(all[log(size).saturating_sub(1)], bytes, &[a], amount as usize);
        let own_bits = if op == Op::Shl { 0xff << amount } else { 0xff >> amount };
        Some(if size == 1 { self.with_repeated(AND, bytes, shifted, (own_bits, 1)) } else { shifted })
    }

    /// There is no product of bytes, but each half of a 16-bit one can give a byte's.
    fn multiply_bytes(&mut self, bytes: usize, a: Reg, b: Reg) -> Reg {
        let odd =
            [self.with(SHR_UNSIGNED[0], bytes, &[a], 8), self.with_repeated(AND, bytes, b, (0xff00, 2))];
        let (even, odd) = (self.emit(MUL[0], bytes, &[a, b]), self.emit(MUL[0], bytes, &odd));
        let even = self.with_repeated(AND, bytes, even, (0xff, 2));
        self.emit(OR, bytes, &[even, odd])
    }

    /// The odd lanes, in the places of the even ones.
    fn odd_lanes(&mut self, bytes: usize, vector: Reg) -> Reg {
        match self.code.as_repeated(vector, 8) {
            Some(pattern) => self.code.repeated(pattern >> 32, 4, bytes),
            None => self.with(SHUFFLE, bytes, &[vector], 0b11_11_01_01),
        }
    }

    fn multiply_wide(&mut self, bytes: usize, a: Reg, b: Reg) -> Reg {
        let crossed = [(a, b), (b, a)].map(|(first, second)| {
            let upper = self.odd_lanes(bytes, first);
            self.emit(MUL_EVEN_UNSIGNED, bytes, &[upper, second])
        });
        let sum = self.emit(ADD[3], bytes, &crossed);
        let parts = [self.with(SHL[2], bytes, &[sum], 32), self.emit(MUL_EVEN_UNSIGNED, bytes, &[a, b])];
        self.emit(ADD[3], bytes, &parts)
    }

    /// The even and the odd lanes are multiplied into 64 bits apart, and the wanted halves are put back together.
    fn multiply_high(&mut self, op: Op, bytes: usize, a: Reg, b: Reg) -> Reg {
        let (odd, shift) =
            ([a, b].map(|factor| self.odd_lanes(bytes, factor)), if op == Op::MulQ31 { 31 } else { 32 });
        let [even, mut odd] = [[a, b], odd].map(|factors| {
            let product = self.emit(MUL_EVEN, bytes, &factors);
            if op == Op::MulHigh {
                product
            } else {
                self.with_repeated(ADD[3], bytes, product, (1 << (shift - 1), 8))
            }
        });
        if op == Op::MulQ31 {
            odd = self.emit(ADD[3], bytes, &[odd, odd]);
        }
        let even = self.with(SHR_UNSIGNED[2], bytes, &[even], shift);
        self.blend(even, odd, bytes, 0xaaaa)
    }
}
