//! The words of AArch64 instructions. `x16` and `x17` are its own, and `x18` is the platform's.

use tosac_opt::expr::{Kind, Op};

use super::opcodes::{Form, ORR, Opcode};
use crate::code::{Access, Action, Class, Condition, Inst};
use crate::machine::{Base, Encoder, Location, Operands, extends_sign};

const ADDRESS: u8 = 16;
const NUMBER: u8 = 17;
const FRAME: u8 = 29;
/// The stack pointer or zero, by the instruction.
const SP: u8 = 31;
const ZERO: u8 = 31;
/// Makes an instruction on general registers work on 64 bits.
const WIDE: u32 = 1 << 31;
const LOOP_ALIGNMENT: usize = 16;
/// What a kernel must leave as it found it, as the first of each pair: `x19` to `x28`, and `d8` to `d15`.
const SAVED: [(u32, u8); 9] = [
    (STP, 19),
    (STP, 21),
    (STP, 23),
    (STP, 25),
    (STP, 27),
    (STP_D, 8),
    (STP_D, 10),
    (STP_D, 12),
    (STP_D, 14),
];
const SAVED_BYTES: i64 = 16 * (1 + SAVED.len() as i64);

const ADD: u32 = 0x0b00_0000;
const ADD_IMMEDIATE: u32 = 0x1100_0000;
/// With the stack pointer, or a shifted index.
const ADD_EXTENDED: u32 = 0x8b20_6000;
/// Turns an addition into a subtraction.
const SUBTRACT: u32 = 1 << 30;
const SETS_FLAGS: u32 = 1 << 29;
const OR: u32 = 0x2a00_0000;
const MOVZ: u32 = 0xd280_0000;
const MOVN: u32 = 0x9280_0000;
const MOVK: u32 = 0xf280_0000;
const CSEL: u32 = 0x1a80_0000;
const STP: u32 = 0xa900_0000;
const STP_D: u32 = 0x6d00_0000;
/// Turns a store of a pair into a load.
const LOADS: u32 = 1 << 22;
const BRANCH: u32 = 0x1400_0000;
const BRANCH_IF: u32 = 0x5400_0000;

// Codes of conditions. Each one's opposite differs in the last bit.
const EQUAL: u32 = 0;
const UNEQUAL: u32 = 1;
const NOT_ABOVE: u32 = 9;
const LESS: u32 = 11;
const GREATER: u32 = 12;
const NOT_GREATER: u32 = 13;

fn code_of(condition: Condition) -> u32 {
    if condition == Condition::Less { LESS } else { UNEQUAL }
}

/// A distance in bytes as a signed field of words, if it fits.
fn words(distance: i64, bits: u32) -> Option<u32> {
    (distance.abs() < 2 << bits).then_some((distance >> 2) as u32 & ((1 << bits) - 1))
}

#[derive(Default)]
pub struct Assembler {
    bytes: Vec<u8>,
    /// Where the entry says how large the frame is.
    frame_at: usize,
    /// The base and the offset whose sum is still in [`ADDRESS`].
    reached: Option<(u8, i64)>,
}

impl Assembler {
    fn word(&mut self, word: u32) {
        self.bytes.extend(word.to_le_bytes());
    }

    fn patch(&mut self, at: usize, field: u32) {
        self.bytes[at..at + 4].iter_mut().zip(field.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
    }

    fn emit(&mut self, bits: u32, d: u8, n: u8, m: u8) {
        self.word(bits | u32::from(m) << 16 | u32::from(n) << 5 | u32::from(d));
    }

    /// Takes note that a general register changes.
    fn writes(&mut self, number: u8) {
        self.reached.take_if(|(base, _)| *base == number || number == ADDRESS);
    }

    fn add(&mut self, width: u32, to: u8, mut from: u8, value: i64) {
        self.writes(to);
        let (size, bits) =
            (value.unsigned_abs(), width | ADD_IMMEDIATE | if value < 0 { SUBTRACT } else { 0 });
        if size >= 1 << 24 {
            self.integer(NUMBER, value);
            return self.emit(ADD_EXTENDED, to, from, NUMBER);
        }
        let (high, low) = ((size >> 12) as u32, size as u32 & 0xfff);
        if high != 0 {
            self.emit(bits | 1 << 22 | high << 10, to, from, 0);
            from = to;
        }
        if low != 0 || from != to {
            self.emit(bits | low << 10, to, from, 0);
        }
    }

    /// A register and an offset that add up to a location.
    fn reach(&mut self, location: Location) -> (u8, i64) {
        let offset = i64::from(location.offset);
        let base = match location.base {
            Base::Register(number) => number,
            Base::Stack => SP,
            Base::Constants => {
                let here = self.bytes.len() as i64;
                // adr
                self.emit(0x1000_0000, ADDRESS, 0, 0);
                self.reached = None;
                return (ADDRESS, offset - here);
            }
        };
        let Some((index, shift)) = location.index else { return (base, offset) };
        self.emit(ADD_EXTENDED | u32::from(shift) << 10, ADDRESS, base, index);
        self.reached = None;
        (ADDRESS, offset)
    }

    /// Puts `base + offset` in [`ADDRESS`].
    fn move_to(&mut self, base: u8, offset: i64) {
        if self.reached != Some((base, offset)) {
            self.add(WIDE, ADDRESS, base, offset);
            self.reached = (base != ADDRESS).then_some((base, offset));
        }
    }

    /// A register that holds a location, for the instructions that take no offset.
    fn exactly(&mut self, location: Location) -> u8 {
        match self.reach(location) {
            (base, 0) => base,
            (base, offset) => {
                self.move_to(base, offset);
                ADDRESS
            }
        }
    }

    /// A load or store of `size` bytes. `kind` has the bits that say which.
    fn transfer(&mut self, kind: u32, size: usize, register: u8, location: Location) {
        let (bits, size) = (0x3800_0000 | kind | (size.ilog2() % 4) << 30, size as i64);
        if let Location { base: Base::Register(base), index: Some((index, shift)), offset: 0, .. } = location
            && 1 << shift == size
        {
            return self.emit(bits | 0x20_7800, register, base, index);
        }
        let field = |offset: i64| match offset {
            _ if offset % size == 0 && (0..4096).contains(&(offset / size)) => {
                Some(1 << 24 | ((offset / size) as u32) << 10)
            }
            -256..256 => Some((offset as u32 & 0x1ff) << 12),
            _ => None,
        };
        let (base, offset) = self.reach(location);
        let near =
            self.reached.filter(|(known, _)| *known == base).and_then(|(_, reached)| field(offset - reached));
        match (field(offset), near) {
            (Some(field), _) => self.emit(bits | field, register, base, 0),
            (None, Some(field)) => self.emit(bits | field, register, ADDRESS, 0),
            (None, None) => {
                // A multiple of 4096 takes one addition.
                let rest = Some(offset & 0xfff)
                    .filter(|&rest| offset.abs() > 0xfff && field(rest).is_some())
                    .unwrap_or(0);
                self.move_to(base, offset - rest);
                self.emit(bits | field(rest).unwrap_or(0), register, ADDRESS, 0);
            }
        }
    }

    fn compare(&mut self, width: u32, a: u8, b: Result<u8, i64>) {
        let bits = width | SUBTRACT | SETS_FLAGS;
        match b {
            Err(small @ 0..4096) => self.emit(bits | ADD_IMMEDIATE | (small as u32) << 10, ZERO, a, 0),
            _ => {
                let b = self.in_register(b);
                self.emit(bits | ADD, ZERO, a, b);
            }
        }
    }

    fn in_register(&mut self, operand: Result<u8, i64>) -> u8 {
        operand.unwrap_or_else(|value| {
            self.integer(NUMBER, value);
            NUMBER
        })
    }

    /// The second operand is a register, or else a number.
    fn scalar(&mut self, op: Op, width: u32, to: u8, [a, then, otherwise]: [u8; 3], b: Result<u8, i64>) {
        let bits: u32 = if width == WIDE { 64 } else { 32 };
        let bitfield = |signed: bool, rotation: u32, top: u32| {
            width | width >> 9 | if signed { 0x1300_0000 } else { 0x5300_0000 } | rotation << 16 | top << 10
        };
        let opcode = match (op, b) {
            (Op::Add, Err(value)) => return self.add(width, to, a, value),
            (Op::Sub, Err(value)) => return self.add(width, to, a, -value),
            (Op::Shl, Err(amount)) => {
                let amount = amount as u32 % bits;
                return self.emit(bitfield(false, (bits - amount) % bits, bits - 1 - amount), to, a, 0);
            }
            (Op::Shr | Op::ShrUnsigned, Err(amount)) => {
                return self.emit(bitfield(op == Op::Shr, amount as u32 % bits, bits - 1), to, a, 0);
            }
            (Op::And, Err(ones)) if ones > 0 && ones & (ones + 1) == 0 => {
                return self.emit(bitfield(false, 0, ones.ilog2()), to, a, 0);
            }
            // sxtw
            (Op::Convert(_), _) => return self.emit(0x9340_7c00, to, a, 0),
            (Op::Clz, _) => return self.emit(width | 0x5ac0_1000, to, a, 0),
            (Op::Select, _) => {
                self.compare(0, a, Err(0));
                return self.emit(WIDE | CSEL | UNEQUAL << 12, to, then, otherwise);
            }
            (Op::Equal | Op::Less | Op::LessEqual, _) => {
                let condition = match op {
                    Op::Equal => EQUAL,
                    Op::Less => LESS,
                    _ => NOT_GREATER,
                };
                self.compare(width, a, b);
                // csetm
                return self.emit(0x5a80_0000 | (condition ^ 1) << 12, to, ZERO, ZERO);
            }
            (Op::Min, _) => CSEL | LESS << 12,
            (Op::Max, _) => CSEL | GREATER << 12,
            (Op::Add, _) => ADD,
            (Op::Sub, _) => ADD | SUBTRACT,
            (Op::And, _) => 0x0a00_0000,
            (Op::Or, _) => OR,
            (Op::Xor, _) => 0x4a00_0000,
            (Op::Mul, _) => 0x1b00_7c00,
            (Op::Div, _) => 0x1ac0_0c00,
            (Op::Shl, _) => 0x1ac0_2000,
            (Op::ShrUnsigned, _) => 0x1ac0_2400,
            (Op::Shr, _) => 0x1ac0_2800,
            _ => unreachable!("{op:?} is not an operation on integer scalars"),
        };
        let b = self.in_register(b);
        if matches!(op, Op::Min | Op::Max) {
            self.compare(width, a, Ok(b));
        }
        self.emit(width | opcode, to, a, b);
    }

    fn saved(&mut self, direction: u32) {
        for (slot, (bits, first)) in (0..).zip([(STP, FRAME)].into_iter().chain(SAVED)) {
            self.emit(bits | direction | (2 * slot) << 15 | u32::from(first + 1) << 10, first, SP, 0);
        }
    }
}

impl Encoder for Assembler {
    type Opcode = Opcode;
    const PARAMETERS: [u8; 4] = [0, 1, 2, 3];
    const SPARES_LOW_VECTORS: bool = true;

    fn registers(&self, class: Class) -> u32 {
        if class == Class::Vector { u32::MAX } else { 0xffff | 0x3ff << 19 }
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    fn enter(&mut self) {
        self.add(WIDE, SP, SP, -SAVED_BYTES);
        self.saved(0);
        self.add(WIDE, FRAME, SP, 0);
        for task in [2, 3] {
            self.scalar(Op::Convert(Kind::I64), 0, task, [task; 3], Err(0));
        }
        self.frame_at = self.bytes.len();
        self.emit(MOVZ, NUMBER, 0, 0);
        self.emit(MOVK | 1 << 21, NUMBER, 0, 0);
        self.emit(ADD_EXTENDED | SUBTRACT, ADDRESS, SP, NUMBER);
        // Each page of a large frame is touched in turn, so that none jumps over the stack's guard.
        self.add(WIDE, SP, SP, -4096);
        self.emit(ADD_EXTENDED | SUBTRACT | SETS_FLAGS, ZERO, SP, ADDRESS);
        self.word(BRANCH_IF | 3 << 5 | NOT_ABOVE);
        self.transfer(0, 8, ZERO, Location::new(Base::Stack, 0));
        self.word(BRANCH | words(-16, 26).unwrap_or(0));
        self.add(WIDE, SP, ADDRESS, 0);
    }

    fn leave(&mut self, frame: usize) {
        self.patch(self.frame_at, (frame as u32 & 0xffff) << 5);
        self.patch(self.frame_at + 4, frame as u32 >> 16 << 5);
        self.add(WIDE, SP, FRAME, 0);
        self.saved(LOADS);
        self.add(WIDE, SP, SP, SAVED_BYTES);
        // ret
        self.word(0xd65f_03c0);
    }

    fn copy(&mut self, class: Class, _bytes: u8, to: u8, from: u8) {
        match class {
            _ if to == from => {}
            Class::General => {
                self.writes(to);
                self.emit(WIDE | OR, to, ZERO, from);
            }
            Class::Vector => self.emit(ORR.bits, to, from, from),
        }
    }

    fn integer(&mut self, to: u8, value: i64) {
        self.writes(to);
        let (first, background) = if value < 0 { (MOVN, 0xffff) } else { (MOVZ, 0) };
        let part = |number: u32| (value >> (16 * number)) as u32 & 0xffff;
        self.emit(first | (part(0) ^ background) << 5, to, 0, 0);
        for number in (1..4).filter(|&number| part(number) != background) {
            self.emit(MOVK | number << 21 | part(number) << 5, to, 0, 0);
        }
    }

    fn zero(&mut self, to: u8) {
        // movi
        self.emit(0x6f00_e400, to, 0, 0);
    }

    fn load(&mut self, access: Access, _bytes: u8, to: u8, from: Location) {
        let literal = words(i64::from(from.offset) - self.bytes.len() as i64, 19);
        match access {
            Access::Vector(16) if let Some(distance) = literal.filter(|_| from.base == Base::Constants) => {
                self.emit(0x9c00_0000 | distance << 5, to, 0, 0);
            }
            Access::Vector(size) => {
                self.transfer(if size == 16 { 0x04c0_0000 } else { 0x0440_0000 }, size.into(), to, from)
            }
            Access::Scalar(storage) => {
                let signed = storage.size() < 4 && extends_sign(storage);
                self.transfer(if signed { 3 << 22 } else { 1 << 22 }, storage.size(), to, from);
                self.writes(to);
            }
            Access::Repeated => {
                let address = self.exactly(from);
                // ld1r
                self.emit(0x4d40_c800, to, address, 0);
            }
        }
    }

    fn store(&mut self, access: Access, to: Location, from: u8) {
        match access {
            Access::Scalar(storage) => self.transfer(0, storage.size(), from, to),
            Access::Vector(size) => {
                self.transfer(if size == 16 { 0x0480_0000 } else { 0x0400_0000 }, size.into(), from, to)
            }
            Access::Repeated => unreachable!("only a load repeats"),
        }
    }

    fn encode(&mut self, inst: &Inst<Opcode>, Operands { result, sources, memory, .. }: Operands) {
        let ([a, b, c], width) = (sources, if inst.bytes == 8 { WIDE } else { 0 });
        let second = if inst.sources[1].exists() { Ok(b) } else { Err(inst.immediate.into()) };
        match inst.action {
            Action::Own(Opcode { bits, form, class }) => {
                let (d, n, m) = match (form, memory) {
                    (_, Some(location)) => (a, self.exactly(location), 0),
                    (Form::Binary, _) => (result, a, b),
                    (Form::Accumulate, _) => (result, b, c),
                    (Form::Insert, _) => (result, b, 0),
                    _ => (result, a, 0),
                };
                self.emit(bits, d, n, m);
                if class == Class::Vector {
                    return;
                }
            }
            Action::Compare => return self.compare(width, a, second),
            Action::Scalar(op) => self.scalar(op, width, result, sources, second),
            _ => self.emit(WIDE | ADD_IMMEDIATE | SUBTRACT | SETS_FLAGS | 1 << 10, result, a, 0),
        }
        self.writes(result);
    }

    fn label(&mut self, innermost: bool) -> usize {
        while innermost && !self.bytes.len().is_multiple_of(LOOP_ALIGNMENT) {
            // nop
            self.word(0xd503_201f);
        }
        self.reached = None;
        self.bytes.len()
    }

    fn jump_back(&mut self, condition: Condition, to: usize) {
        let distance = to as i64 - self.bytes.len() as i64;
        if let Some(near) = words(distance, 19) {
            return self.word(BRANCH_IF | near << 5 | code_of(condition));
        }
        self.word(BRANCH_IF | 2 << 5 | code_of(condition) ^ 1);
        self.word(BRANCH | words(distance - 4, 26).expect("a kernel is shorter than 128 MiB"));
    }

    /// Leaves room for a branch of any length, which a near one fills with nothing.
    fn jump(&mut self, unless: Option<Condition>) -> usize {
        let at = self.bytes.len();
        unless.inspect(|&condition| self.word(BRANCH_IF | code_of(condition)));
        self.word(BRANCH);
        at
    }

    fn land(&mut self, jump: usize) {
        let distance = (self.label(false) - jump) as i64;
        let far = |distance| words(distance, 26).expect("a kernel is shorter than 128 MiB");
        if self.bytes[jump + 3] == BRANCH.to_be_bytes()[0] {
            self.patch(jump, far(distance));
        } else if let Some(near) = words(distance, 19) {
            self.bytes[jump] ^= 1;
            self.patch(jump, near << 5);
            self.bytes[jump + 4..jump + 8].copy_from_slice(&0xd503_201f_u32.to_le_bytes());
        } else {
            self.patch(jump, 2 << 5);
            self.patch(jump + 4, far(distance - 4));
        }
    }
}
