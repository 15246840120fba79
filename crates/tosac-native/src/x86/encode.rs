//! The bytes of x86-64 instructions. `rax`, `rdx` and `k1` are its own, and `rbp` keeps the frame for profilers.

use super::log;
use super::opcodes::*;
use crate::code::{Access, Action, Class, Condition, Inst};
use crate::machine::{Base, Encoder, Location, Operands, extends_sign};

pub(super) const RAX: u8 = 0;
pub(super) const RDX: u8 = 2;
const RSP: u8 = 4;
const RBP: u8 = 5;
const K1: u8 = 1;
/// What a kernel must leave as it found it, beside `rbp`.
const SAVED: [u8; 5] = [3, 12, 13, 14, 15];
const PAGE: i32 = 4096;
const LOOP_ALIGNMENT: usize = 32;

/// Codes of conditions. Each one's opposite differs in the last bit.
pub(super) mod flag {
    pub const EQUAL: u8 = 4;
    pub const UNEQUAL: u8 = 5;
    pub const NOT_ABOVE: u8 = 6;
    pub const LESS: u8 = 12;
    pub const NOT_GREATER: u8 = 14;
    pub const GREATER: u8 = 15;
}

fn code_of(condition: Condition) -> u8 {
    if condition == Condition::Less { flag::LESS } else { flag::UNEQUAL }
}

/// What the `r/m` field names.
#[derive(Clone, Copy)]
pub(super) enum Rm {
    Register(u8),
    Memory(Location),
}

impl Rm {
    pub fn offset_from(base: u8, offset: i32) -> Self {
        Self::Memory(Location::new(Base::Register(base), offset))
    }

    /// The numbers that extend into a prefix: of the index, and of the base or register.
    fn extensions(self) -> (u8, u8) {
        match self {
            Self::Register(number) => (0, number),
            Self::Memory(Location { base, index, .. }) => {
                (index.map_or(0, |index| index.0), if let Base::Register(number) = base { number } else { 0 })
            }
        }
    }
}

pub struct Assembler {
    pub(super) bytes: Vec<u8>,
    evex: bool,
    /// Where the entry says how large the frame is.
    frame_at: usize,
}

impl Assembler {
    pub fn new(evex: bool) -> Self {
        Self { bytes: Vec::new(), evex, frame_at: 0 }
    }

    /// A short offset counts `unit`s. `trailing` bytes of the instruction come after these.
    fn operands(&mut self, reg: u8, rm: Rm, unit: i32, trailing: usize) {
        let reg = (reg & 7) << 3;
        let Location { base, index, offset, .. } = match rm {
            Rm::Register(number) => return self.bytes.push(0xc0 | reg | number & 7),
            Rm::Memory(location) => location,
        };
        let base = match base {
            Base::Register(number) => number & 7,
            Base::Stack => RSP,
            Base::Constants => {
                self.bytes.push(reg | 5);
                let end = self.bytes.len() + 4 + trailing;
                return self.bytes.extend((offset - end as i32).to_le_bytes());
            }
        };
        let short = i8::try_from(offset >> unit.trailing_zeros()).ok().filter(|_| offset & (unit - 1) == 0);
        let mode = match short {
            Some(0) if base != RBP => 0,
            Some(_) => 0x40,
            None => 0x80,
        };
        match index {
            Some((index, shift)) => self.bytes.extend([mode | reg | 4, shift << 6 | (index & 7) << 3 | base]),
            None if base == RSP => self.bytes.extend([mode | reg | 4, 0x24]),
            None => self.bytes.push(mode | reg | base),
        }
        match short {
            Some(short) => self.bytes.extend((mode != 0).then_some(short as u8)),
            None => self.bytes.extend(offset.to_le_bytes()),
        }
    }

    /// An instruction on general registers of `size` bytes.
    pub(super) fn plain(&mut self, size: u8, opcode: &[u8], reg: u8, rm: Rm) {
        let (index, base) = rm.extensions();
        let rex = u8::from(size == 8) << 3 | reg >> 3 << 2 | index >> 3 << 1 | base >> 3;
        self.bytes.extend((size == 2).then_some(0x66));
        self.bytes.extend((rex != 0 || size == 1).then_some(0x40 | rex));
        self.bytes.extend_from_slice(opcode);
        self.operands(reg, rm, 1, 0);
    }

    /// `[reg, vvvv]` are the other two fields.
    pub(super) fn vex(&mut self, opcode: Opcode, bytes: u8, [reg, second]: [u8; 2], rm: Rm) {
        let (index, base) = rm.extensions();
        let last = (!second & 15) << 3 | u8::from(bytes == 32) << 2 | opcode.prefix;
        if opcode.map == 1 && !opcode.wide && (index | base) < 8 {
            self.bytes.extend([0xc5, !reg >> 3 << 7 | last, opcode.byte]);
        } else {
            let extensions = !(reg >> 3 << 2 | index >> 3 << 1 | base >> 3) << 5;
            self.bytes.extend([
                0xc4,
                extensions | opcode.map,
                u8::from(opcode.wide) << 7 | last,
                opcode.byte,
            ]);
        }
        self.operands(reg, rm, 1, opcode.immediate.into());
    }

    fn evex(&mut self, opcode: Opcode, bytes: u8, [reg, second]: [u8; 2], rm: Rm) {
        let (index, base) = rm.extensions();
        let (x, repeated) = match rm {
            Rm::Register(number) => (number >> 4, false),
            Rm::Memory(location) => (index >> 3 & 1, location.repeated),
        };
        // The offsets of a gather are a vector, whose fifth bit takes the place of the second operand's.
        let fifth = (second | index) >> 4;
        let clears = opcode.masked && opcode.form == Form::Unary;
        self.bytes.extend([
            0x62,
            !((reg >> 3 & 1) << 3 | x << 2 | (base >> 3 & 1) << 1 | reg >> 4) << 4 | opcode.map,
            u8::from(opcode.wide) << 7 | (!second & 15) << 3 | 4 | opcode.prefix,
            u8::from(clears) << 7
                | (bytes / 32) << 5
                | u8::from(repeated) << 4
                | (fifth ^ 1) << 3
                | u8::from(opcode.masked),
            opcode.byte,
        ]);
        let unit = if repeated { 4 } else { opcode.memory_bytes(bytes) };
        self.operands(reg, rm, unit.into(), opcode.immediate.into());
    }

    fn vector(&mut self, opcode: Opcode, bytes: u8, fields: [u8; 2], rm: Rm) {
        if self.evex { self.evex(opcode, bytes, fields, rm) } else { self.vex(opcode, bytes, fields, rm) }
    }

    /// Moves the first bytes of a vector. `opcodes` are for four, for eight and for all of them.
    fn transfer(&mut self, opcodes: [Opcode; 3], count: u8, register: u8, memory: Location) {
        let opcode = opcodes[log(count.min(16).into()) - 2];
        let opcode = if count == 8 && self.evex { opcode.wide() } else { opcode };
        self.vector(opcode, count.max(16), [register, 0], Rm::Memory(memory));
    }

    /// Jumps over a few bytes that `write` adds, on a condition or always.
    pub(super) fn skip(&mut self, condition: Option<u8>, write: impl FnOnce(&mut Self)) {
        self.bytes.extend([condition.map_or(0xeb, |code| 0x70 | code), 0]);
        let start = self.bytes.len();
        write(self);
        self.bytes[start - 1] = (self.bytes.len() - start) as u8;
    }

    fn own(&mut self, mut opcode: Opcode, inst: &Inst<Opcode>, operands: Operands) {
        let Operands { result, sources: [a, b, c], memory, turned } = operands;
        let (bytes, mut immediate) = (inst.bytes, inst.immediate as u8);
        let or_memory = |number| memory.map_or(Rm::Register(number), Rm::Memory);
        match opcode.form {
            Form::Unary => self.vector(opcode, bytes, [result, 0], or_memory(a)),
            Form::Binary => self.vector(opcode, bytes, [result, a], or_memory(b)),
            Form::Ternary => {
                opcode.byte -= if turned { TURNED } else { 0 };
                self.vector(opcode, bytes, [result, b], or_memory(c));
            }
            Form::Shift(extension) => self.vector(opcode, bytes, [extension, result], or_memory(a)),
            Form::Out => self.vector(opcode, bytes, [a, 0], or_memory(result)),
            Form::Blend => {
                self.vex(opcode, bytes, [result, a], or_memory(b));
                immediate = c << 4;
            }
            Form::ToMask | Form::Compare(_) => self.evex(opcode, bytes, [K1, a], or_memory(b)),
            Form::Test if self.evex => {
                self.evex(opcode, bytes, [K1, a], Rm::Register(a));
                self.vex(TEST_MASK, 16, [K1, 0], Rm::Register(K1));
            }
            Form::Test => self.vex(opcode, bytes, [a, 0], Rm::Register(a)),
            Form::TestMask => self.vex(opcode, 16, [K1, 0], Rm::Register(K1)),
            Form::Gather => {
                let from = Rm::Memory(Location {
                    index: Some((b, immediate)),
                    ..memory.expect("it has an address")
                });
                if self.evex {
                    self.vex(FILL_MASK, 32, [K1, 0], Rm::Register(0));
                    self.evex(opcode.masked(), bytes, [result, 0], from);
                } else {
                    self.vex(opcode, bytes, [result, c], from);
                }
            }
            Form::Stream => {
                let to = Rm::offset_from(RAX, 0);
                self.plain(8, &[0x8d], RAX, or_memory(0));
                // test al, 15
                self.bytes.extend([0xa8, 15]);
                self.skip(Some(flag::EQUAL), |this| this.vector(STORE, 16, [a, 0], to));
                self.skip(Some(flag::UNEQUAL), |this| this.vector(opcode, 16, [a, 0], to));
            }
            Form::SetMask => self.vex(opcode, 16, [K1, 0], Rm::Register(a)),
            Form::Prefetch => self.plain(4, &[0x0f, opcode.byte], immediate, or_memory(0)),
            Form::Matrix(code) => {
                if let Some(memory) = memory {
                    self.plain(8, &[0x8d], RAX, Rm::Memory(memory));
                    self.integer(RDX, inst.immediate.into());
                }
                self.bytes.extend(code);
            }
            Form::Fence => self.plain(4, &[0x0f, opcode.byte], 7, Rm::Register(0)),
        }
        self.bytes.extend(opcode.immediate.then_some(immediate));
        if let Form::Compare(size) = opcode.form {
            self.evex(SPREAD_MASK[log(size.into())], bytes, [result, 0], Rm::Register(K1));
        }
    }

    /// `push` is 0x50 and `pop` 0x58.
    fn stack(&mut self, opcode: u8, number: u8) {
        self.bytes.extend((number >= 8).then_some(0x41));
        self.bytes.push(opcode | number & 7);
    }
}

impl Encoder for Assembler {
    type Opcode = Opcode;
    /// `rdi`, `rsi`, `r8` and `rcx`.
    const PARAMETERS: [u8; 4] = [7, 6, 8, 1];

    fn registers(&self, class: Class) -> u32 {
        match class {
            Class::General => 0xffff & !(1 << RAX | 1 << RDX | 1 << RSP | 1 << RBP),
            Class::Vector if self.evex => u32::MAX,
            Class::Vector => 0xffff,
        }
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    fn enter(&mut self) {
        self.stack(0x50, RBP);
        self.copy(Class::General, 8, RBP, RSP);
        SAVED.into_iter().for_each(|number| self.stack(0x50, number));
        self.plain(8, &[0x63], Self::PARAMETERS[2], Rm::Register(RDX));
        self.plain(8, &[0x63], Self::PARAMETERS[3], Rm::Register(Self::PARAMETERS[3]));
        self.plain(8, &[0x8d], RAX, Rm::offset_from(RSP, i32::MIN));
        self.frame_at = self.bytes.len() - 4;
        self.with_immediate(8, super::scalar::AND, RAX, -64);
        // Each page of a large frame is touched in turn, so that none jumps over the stack's guard.
        let start = self.bytes.len();
        self.with_immediate(8, super::scalar::SUBTRACT, RSP, PAGE);
        self.plain(8, &[0x3b], RSP, Rm::Register(RAX));
        self.skip(Some(flag::NOT_ABOVE), |this| {
            this.plain(4, &[0x89], RAX, Rm::offset_from(RSP, 0));
            this.bytes.extend([0xeb, (start as isize - this.bytes.len() as isize - 2) as u8]);
        });
        self.copy(Class::General, 8, RSP, RAX);
    }

    fn leave(&mut self, frame: usize) {
        self.bytes[self.frame_at..][..4].copy_from_slice(&(-(frame as i32)).to_le_bytes());
        // vzeroupper
        self.bytes.extend([0xc5, 0xf8, 0x77]);
        self.plain(8, &[0x8d], RSP, Rm::offset_from(RBP, -8 * SAVED.len() as i32));
        SAVED.into_iter().rev().chain([RBP]).for_each(|number| self.stack(0x58, number));
        self.bytes.push(0xc3);
    }

    fn copy(&mut self, class: Class, bytes: u8, to: u8, from: u8) {
        match class {
            _ if to == from => {}
            Class::General => self.plain(8, &[0x8b], to, Rm::Register(from)),
            Class::Vector => self.vector(MOVE, bytes, [to, 0], Rm::Register(from)),
        }
    }

    fn integer(&mut self, to: u8, value: i64) {
        if let Ok(value) = u32::try_from(value) {
            self.stack(0xb8, to);
            self.bytes.extend(value.to_le_bytes());
        } else {
            self.bytes.extend([0x48 | to >> 3, 0xb8 | to & 7]);
            self.bytes.extend(value.to_le_bytes());
        }
    }

    fn zero(&mut self, to: u8) {
        if to < 16 {
            self.vex(XOR, 16, [to, to], Rm::Register(to))
        } else {
            self.evex(XOR, 16, [to, to], Rm::Register(to))
        }
    }

    fn load(&mut self, access: Access, bytes: u8, to: u8, from: Location) {
        let from = Location { repeated: false, ..from };
        match access {
            Access::Repeated => self.vector(REPEAT, bytes, [to, 0], Rm::Memory(from)),
            Access::Vector(count) => self.transfer([FROM_GENERAL[0], LOAD_EIGHT, LOAD], count, to, from),
            Access::Scalar(storage) if storage.size() >= 4 => {
                self.plain(storage.size() as u8, &[0x8b], to, Rm::Memory(from))
            }
            Access::Scalar(storage) => {
                let extend = if extends_sign(storage) { 0xbe } else { 0xb6 } + storage.size() as u8 - 1;
                self.plain(4, &[0x0f, extend], to, Rm::Memory(from));
            }
        }
    }

    fn store(&mut self, access: Access, to: Location, from: u8) {
        match access {
            Access::Scalar(storage) => {
                self.plain(
                    storage.size() as u8,
                    &[if storage.size() == 1 { 0x88 } else { 0x89 }],
                    from,
                    Rm::Memory(to),
                );
            }
            Access::Vector(count) => self.transfer([TO_GENERAL[0], STORE_EIGHT, STORE], count, from, to),
            Access::Repeated => unreachable!("only a load repeats"),
        }
    }

    fn encode(&mut self, inst: &Inst<Opcode>, operands: Operands) {
        match inst.action {
            Action::Own(opcode) => self.own(opcode, inst, operands),
            _ => self.scalar(inst, operands),
        }
    }

    fn label(&mut self, innermost: bool) -> usize {
        let mut missing =
            self.bytes.len().next_multiple_of(if innermost { LOOP_ALIGNMENT } else { 1 }) - self.bytes.len();
        while missing > 0 {
            let length = missing.min(11);
            let nothing: &[u8] = match length {
                8.. => &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
                5.. => &[0x0f, 0x1f, 0x44, 0, 0],
                3.. => &[0x0f, 0x1f, 0],
                _ => &[0x90],
            };
            self.bytes
                .extend(std::iter::repeat_n(0x66, length - nothing.len()).chain(nothing.iter().copied()));
            missing -= length;
        }
        self.bytes.len()
    }

    fn jump_back(&mut self, condition: Condition, to: usize) {
        let distance = to as i32 - self.bytes.len() as i32;
        match i8::try_from(distance - 2) {
            Ok(short) => self.bytes.extend([0x70 | code_of(condition), short as u8]),
            Err(_) => self
                .bytes
                .extend([0x0f, 0x80 | code_of(condition)].into_iter().chain((distance - 6).to_le_bytes())),
        }
    }

    fn jump(&mut self, unless: Option<Condition>) -> usize {
        match unless {
            Some(condition) => self.bytes.extend([0x0f, 0x80 | code_of(condition) ^ 1]),
            None => self.bytes.push(0xe9),
        }
        self.bytes.extend([0; 4]);
        self.bytes.len()
    }

    fn land(&mut self, jump: usize) {
        let distance = (self.bytes.len() - jump) as i32;
        self.bytes[jump - 4..jump].copy_from_slice(&distance.to_le_bytes());
    }
}
