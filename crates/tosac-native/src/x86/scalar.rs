//! Integer scalars, with BMI2's shifts and `lzcnt`.

use tosac_opt::expr::Op;

use super::encode::{Assembler, RAX, RDX, Rm, flag};
use super::opcodes::{Opcode, SHIFT_GENERAL};
use crate::code::{Action, Class, Inst};
use crate::machine::{Base, Encoder, Location, Operands};

// The numbers of the eight oldest operations.
const ADD: u8 = 0;
const OR: u8 = 1;
pub const AND: u8 = 4;
pub const SUBTRACT: u8 = 5;
const XOR: u8 = 6;
const COMPARE: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Second {
    Register(u8),
    Immediate(i32),
}

impl Assembler {
    pub(super) fn with_immediate(&mut self, size: u8, operation: u8, to: u8, immediate: i32) {
        let is_short = i8::try_from(immediate).is_ok();
        self.plain(size, &[if is_short { 0x83 } else { 0x81 }], operation, Rm::Register(to));
        self.bytes.extend_from_slice(&immediate.to_le_bytes()[..if is_short { 1 } else { 4 }]);
    }

    fn operate(&mut self, size: u8, operation: u8, to: u8, second: Second) {
        match second {
            Second::Register(from) => self.plain(size, &[operation << 3 | 3], to, Rm::Register(from)),
            Second::Immediate(immediate) => self.with_immediate(size, operation, to, immediate),
        }
    }

    fn assign(&mut self, to: u8, from: u8) {
        self.copy(Class::General, 8, to, from);
    }

    fn in_register(&mut self, second: Second) -> u8 {
        match second {
            Second::Register(number) => number,
            Second::Immediate(value) => {
                self.integer(RAX, value.into());
                RAX
            }
        }
    }

    /// `to = condition ? then : otherwise`.
    fn move_if(&mut self, condition: u8, to: u8, then: u8, otherwise: u8) {
        let (condition, kept, moved) =
            if to == then { (condition ^ 1, then, otherwise) } else { (condition, otherwise, then) };
        self.assign(to, kept);
        self.plain(8, &[0x0f, 0x40 | condition], to, Rm::Register(moved));
    }

    fn negate(&mut self, size: u8, number: u8) {
        self.plain(size, &[0xf7], 3, Rm::Register(number));
    }

    /// Dividing by zero gives zero, and by minus one wraps: either way it is the product.
    fn divide(&mut self, size: u8, to: u8, a: u8, b: u8) {
        self.plain(size, &[0x8d], RDX, Rm::offset_from(b, 1));
        self.assign(RAX, a);
        self.with_immediate(size, COMPARE, RDX, 1);
        self.skip(Some(flag::NOT_ABOVE), |this| {
            // cdq or cqo, idiv, and a jump over the product.
            this.bytes.extend((size == 8).then_some(0x48).into_iter().chain([0x99]));
            this.plain(size, &[0xf7], 7, Rm::Register(b));
            this.bytes.extend([0xeb, 4]);
        });
        self.plain(8, &[0x0f, 0xaf], RAX, Rm::Register(b));
        self.assign(to, RAX);
    }

    pub(super) fn scalar(&mut self, inst: &Inst<Opcode>, operands: Operands) {
        let (size, to, [a, b, c]) = (inst.bytes, operands.result, operands.sources);
        let second =
            if inst.sources[1].exists() { Second::Register(b) } else { Second::Immediate(inst.immediate) };
        let op = match inst.action {
            Action::Scalar(op) => op,
            Action::Compare => return self.operate(size, COMPARE, a, second),
            _ => {
                self.assign(to, a);
                return self.with_immediate(size, SUBTRACT, to, 1);
            }
        };
        match (op, second) {
            (Op::Add, Second::Immediate(offset)) if to != a => {
                self.plain(size, &[0x8d], to, Rm::offset_from(a, offset))
            }
            (Op::Add, Second::Register(b)) if to != a && to != b => {
                let sum = Location { index: Some((b, 0)), ..Location::new(Base::Register(a), 0) };
                self.plain(size, &[0x8d], to, Rm::Memory(sum));
            }
            (Op::Mul, Second::Immediate(factor)) => {
                self.plain(size, &[0x69], to, Rm::Register(a));
                self.bytes.extend(factor.to_le_bytes());
            }
            (Op::Sub, Second::Register(b)) if to == b && to != a => {
                self.negate(size, to);
                self.operate(size, ADD, to, Second::Register(a));
            }
            (Op::Add | Op::Sub | Op::Mul | Op::And | Op::Or | Op::Xor, _) => {
                let (a, second) =
                    if second == Second::Register(to) { (to, Second::Register(a)) } else { (a, second) };
                self.assign(to, a);
                match (op, second) {
                    (Op::Mul, Second::Register(b)) => self.plain(size, &[0x0f, 0xaf], to, Rm::Register(b)),
                    (Op::Add, _) => self.operate(size, ADD, to, second),
                    (Op::Sub, _) => self.operate(size, SUBTRACT, to, second),
                    (Op::And, _) => self.operate(size, AND, to, second),
                    (Op::Or, _) => self.operate(size, OR, to, second),
                    _ => self.operate(size, XOR, to, second),
                }
            }
            (Op::Shl | Op::Shr | Op::ShrUnsigned, _) => {
                let (extension, prefix) = match op {
                    Op::Shl => (4, 1),
                    Op::Shr => (7, 2),
                    _ => (5, 3),
                };
                if let Second::Register(b) = second {
                    let mut opcode = SHIFT_GENERAL;
                    (opcode.prefix, opcode.wide) = (prefix, size == 8);
                    return self.vex(opcode, 16, [to, b], Rm::Register(a));
                }
                self.assign(to, a);
                self.plain(size, &[0xc1], extension, Rm::Register(to));
                self.bytes.push(inst.immediate as u8);
            }
            (Op::Min | Op::Max, _) => {
                let b = self.in_register(second);
                self.operate(size, COMPARE, a, Second::Register(b));
                self.move_if(if op == Op::Min { flag::LESS } else { flag::GREATER }, to, a, b);
            }
            (Op::Equal | Op::Less | Op::LessEqual, _) => {
                let condition = match op {
                    Op::Equal => flag::EQUAL,
                    Op::Less => flag::LESS,
                    _ => flag::NOT_GREATER,
                };
                self.operate(4, XOR, RAX, Second::Register(RAX));
                self.operate(size, COMPARE, a, second);
                self.plain(4, &[0x0f, 0x90 | condition], 0, Rm::Register(RAX));
                self.negate(4, RAX);
                self.assign(to, RAX);
            }
            (Op::Select, _) => {
                self.plain(4, &[0x85], a, Rm::Register(a));
                self.move_if(flag::UNEQUAL, to, b, c);
            }
            (Op::Div, _) => self.divide(size, to, a, b),
            (Op::Clz, _) => {
                self.bytes.push(0xf3);
                self.plain(size, &[0x0f, 0xbd], to, Rm::Register(a));
            }
            (Op::Convert(_), _) => self.plain(8, &[0x63], to, Rm::Register(a)),
            _ => unreachable!("{op:?} is not an operation on integer scalars"),
        }
    }
}
