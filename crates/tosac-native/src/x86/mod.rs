//! x86-64 with AVX2, AVX-VNNI or AVX-512, and the System V calling convention.

mod arithmetic;
mod encode;
mod lanes;
mod opcodes;
mod scalar;

use std::cell::Cell;

use arithmetic::QUIETLY;
pub use encode::Assembler;
use opcodes::*;
use tosac_codegen::loops::{Format, MatrixStep};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::Dot;

use crate::code::{Access, Action, Address, Code, Inst, Reg, Rules};
use crate::machine::{Comparison, Selector, as_integers, binding_sides, extends_sign, pieces};

pub struct X86 {
    code: Code<Opcode>,
    /// Whether AVX-512 spells everything, at every width.
    evex: bool,
    vnni: bool,
    /// What `k1` holds, and the stretch of code in which it does.
    mask: Cell<Option<(Comparison, [u32; 2])>>,
}

fn log(size: usize) -> usize {
    size.ilog2() as usize
}

impl X86 {
    pub fn new(evex: bool, vnni: bool) -> Self {
        Self { code: Code::new(), evex, vnni, mask: Cell::new(None) }
    }

    fn inst(&self, opcode: Opcode, bytes: usize, sources: &[Reg], immediate: usize) -> Inst<Opcode> {
        if matches!(opcode.form, Form::ToMask | Form::Compare(_) | Form::Test | Form::Gather | Form::SetMask)
        {
            self.mask.set(None);
        }
        let bytes = bytes.max(16);
        let (rules, immediate) = (opcode.rules(bytes as u8, self.evex), immediate as i32);
        Inst { rules, immediate, ..Inst::new(Action::Own(opcode), bytes, sources) }
    }

    fn with(&mut self, opcode: Opcode, bytes: usize, sources: &[Reg], immediate: usize) -> Reg {
        self.code.define(opcode.class, self.inst(opcode, bytes, sources, immediate))
    }

    fn emit(&mut self, opcode: Opcode, bytes: usize, sources: &[Reg]) -> Reg {
        self.with(opcode, bytes, sources, 0)
    }

    /// An instruction whose operand in memory is its own address.
    fn at(
        &self,
        opcode: Opcode,
        bytes: usize,
        sources: &[Reg],
        immediate: usize,
        address: Address,
    ) -> Inst<Opcode> {
        let inst = self.inst(opcode, bytes, sources, immediate).at(address);
        Inst { rules: Rules { memory: None, ..inst.rules }, ..inst }
    }

    /// Leaves the comparison in `k1`, where it may be already.
    fn compare_into_mask(&mut self, comparison: Comparison) -> Option<()> {
        let (Comparison { op, kind, bytes, operands }, known) =
            (comparison, Some((comparison, self.code.stretch())));
        if self.evex && self.mask.get() != known {
            let compare = if kind == Kind::F32 { COMPARE_FLOATS } else { COMPARE[2] };
            self.code.push(self.inst(
                compare.form(Form::ToMask),
                bytes,
                &operands,
                arithmetic::predicate(op),
            ));
            self.mask.set(known);
        }
        self.evex.then_some(())
    }

    /// Makes `k1` pick the first bytes.
    fn mask_first(&mut self, count: usize) {
        let bits = self.code.integer((u64::MAX >> (64 - count)) as i64);
        self.code.push(self.inst(SET_MASK, 16, &[bits], 0));
    }

    /// Sixteen bytes of a vector.
    fn block(&mut self, vector: Reg, number: usize) -> Reg {
        if number == 0 {
            vector
        } else {
            self.with(EXTRACT_BLOCK, if number == 1 { 32 } else { 64 }, &[vector], number)
        }
    }
}

impl Selector for X86 {
    type Opcode = Opcode;

    fn code(&mut self) -> &mut Code<Opcode> {
        &mut self.code
    }

    fn apply(&mut self, op: Op, kind: Kind, bytes: usize, operands: &[Reg]) -> Option<Reg> {
        match (op, operands) {
            (Op::Select, &[mask, a, b]) => Some(self.select(mask, a, b, bytes)),
            (Op::Convert(Kind::F32), _) => Some(self.emit(TO_FLOATS, bytes, operands)),
            (Op::FromF16, &[bits]) => {
                let halves = self.narrow(DType::U16, Kind::I32, &[bits], None, bytes.max(16))?;
                Some(self.emit(FROM_HALVES, bytes, &[halves]))
            }
            _ if kind == Kind::F32 => self.on_floats(op, bytes, operands),
            (_, &[a, b]) => {
                self.on_integers(op, if kind == Kind::I64 { DType::I64 } else { DType::I32 }, bytes, a, b)
            }
            _ => None,
        }
    }

    fn round_to_integers(&mut self, floats: Reg, bytes: usize) -> Reg {
        self.emit(TO_NEAREST_INTEGERS, bytes, &[floats])
    }

    fn clamp_floats(&mut self, floats: Reg, [low, high]: [f32; 2], bytes: usize) -> Option<Reg> {
        // From the left: positive, negative, infinite and minus that. 0 keeps, 8 is zero, and e and f are the extremes.
        let replacements = match low {
            _ if !self.evex || high != f32::MAX => return None,
            f32::MIN => 0x00ef_0000,
            _ if low.to_bits() == 0 => 0x08e8_0000,
            _ => return None,
        };
        let table = self.code.repeated(replacements, 4, bytes);
        Some(self.emit(FIX_UP, bytes, &[floats, floats, table]))
    }

    fn choose(&mut self, comparison: Comparison, then: Reg, otherwise: Reg) -> Option<Reg> {
        self.compare_into_mask(comparison)?;
        Some(self.emit(BLEND_BY_MASK, comparison.bytes, &[otherwise, then]))
    }

    fn any_where(&mut self, comparison: Comparison) -> Option<()> {
        self.compare_into_mask(comparison)?;
        self.code.push(self.inst(TEST_MASK, 16, &[], 0));
        Some(())
    }

    fn convert_wide(&mut self, to: Kind, scalar: Reg) -> Reg {
        let zero = self.code.pattern(0, 16);
        if to == Kind::F32 {
            self.emit(WIDE_TO_FLOAT, 16, &[zero, scalar])
        } else {
            self.emit(FLOAT_TO_WIDE, 16, &[scalar])
        }
    }

    fn packed(&mut self, op: Op, dtype: DType, bytes: usize, [a, b]: [Reg; 2]) -> Option<Reg> {
        self.on_integers(op, dtype, bytes, a, b)
    }

    fn dot(&mut self, dot: Dot, bytes: usize, operands: [Reg; 3]) -> Option<Reg> {
        match dot {
            Dot::U8 if self.vnni => Some(self.emit(DOT_BYTES, bytes, &operands)),
            Dot::I16 if self.vnni => Some(self.emit(DOT_PAIRS, bytes, &operands)),
            Dot::I16 => {
                let products = self.emit(MUL_PAIRS, bytes, &operands[1..]);
                Some(self.emit(ADD[2], bytes, &[operands[0], products]))
            }
            Dot::Halves => {
                let products = self.emit(MUL_BYTE_PAIRS, bytes, &operands[1..]);
                Some(self.emit(ADD[1], bytes, &[operands[0], products]))
            }
            _ => None,
        }
    }

    fn any(&mut self, mask: Reg, bytes: usize) {
        self.code.push(self.inst(if self.evex { TEST_TO_MASK } else { TEST }, bytes, &[mask], 0));
    }

    fn splat(&mut self, kind: Kind, scalar: Reg, bytes: usize) -> Reg {
        match kind {
            Kind::F32 => self.emit(REPEAT, bytes, &[scalar]),
            Kind::I32 if self.evex => self.emit(REPEAT_GENERAL, bytes, &[scalar]),
            Kind::I64 if self.evex => self.emit(REPEAT_GENERAL.wide(), bytes, &[scalar]),
            _ => {
                let first = self.assemble(kind, &[scalar], 16);
                self.emit(if kind == Kind::I64 { REPEAT_WIDE } else { REPEAT }, bytes, &[first])
            }
        }
    }

    fn lane(&mut self, kind: Kind, vector: Reg, lane: usize, _bytes: usize) -> Reg {
        let size = kind.bits() as usize / 8;
        let (block, lane) = (self.block(vector, lane * size / 16), lane % (16 / size));
        match (kind, lane) {
            (Kind::F32, 0) => block,
            (Kind::F32, _) => self.with(SHUFFLE, 16, &[block], lane),
            (_, 0) => self.emit(TO_GENERAL[size / 8], 16, &[block]),
            _ => self.with(EXTRACT[log(size)], 16, &[block], lane),
        }
    }

    fn assemble(&mut self, kind: Kind, scalars: &[Reg], bytes: usize) -> Reg {
        let (size, mut vector) = (kind.bits() as usize / 8, Reg::NONE);
        for (number, scalars) in scalars.chunks(16 / size).enumerate() {
            let mut block = match kind {
                Kind::F32 if scalars.len() == 4 => scalars[0],
                // The low bits of the immediate clear lanes.
                Kind::F32 => self.with(INSERT_FLOAT, 16, &[scalars[0]; 2], 0b1110),
                _ => self.emit(FROM_GENERAL[size / 8], 16, &scalars[..1]),
            };
            for (lane, &scalar) in scalars.iter().enumerate().skip(1) {
                let (insert, at) =
                    if kind == Kind::F32 { (INSERT_FLOAT, lane << 4) } else { (INSERT[log(size)], lane) };
                block = self.with(insert, 16, &[block, scalar], at);
            }
            vector =
                if number == 0 { block } else { self.with(INSERT_BLOCK, bytes, &[vector, block], number) };
            self.widen_register(vector, bytes);
        }
        vector
    }

    fn shuffle(&mut self, a: Reg, b: Reg, picks: &[usize]) -> Reg {
        self.pick(a, b, picks)
    }

    fn interleave(&mut self, size: usize, part: usize, a: Reg, b: Reg, bytes: usize) -> Reg {
        self.emit(INTERLEAVE[log(size)][part], bytes, &[a, b])
    }

    fn widen(&mut self, storage: DType, format: Format, narrow: Reg, bytes: usize) -> Reg {
        let signed = if storage.size() == 1 { WIDEN_BYTES } else { WIDEN_HALVES };
        let opcode = match format {
            Format::Half => FROM_HALVES,
            Format::BytePair => WIDEN_BYTES_TO_HALVES,
            _ if extends_sign(storage) => signed,
            _ => signed.moved(UNSIGNED as i8),
        };
        self.emit(opcode, bytes, &[narrow])
    }

    fn widen_half(&mut self, part: usize, words: Reg, bytes: usize) -> Reg {
        let half = if part == 0 { words } else { self.upper_half(words, bytes) };
        self.emit(WIDEN_WORDS, bytes, &[half])
    }

    fn narrow(
        &mut self,
        storage: DType,
        kind: Kind,
        values: &[Reg],
        clamp: Option<Range>,
        bytes: usize,
    ) -> Option<Reg> {
        let (size, dtype) = (storage.size(), as_integers(storage));
        let words = if dtype == DType::U16 { PACK_WORDS_UNSIGNED } else { PACK_WORDS };
        let halves = if dtype == DType::I8 { PACK_HALVES } else { PACK_HALVES_UNSIGNED };
        let mut bounds = clamp.unwrap_or(Range::stored(storage));
        // AVX-512 saturates to an unsigned type only from one, so the lower bound comes first.
        let mut cut = |this: &mut Self, opcode: Opcode, from: DType, mut value: Reg| {
            let saturations = if clamp.is_none() {
                0
            } else if dtype.is_signed() {
                1
            } else {
                2
            };
            if saturations == 2 {
                let low = this.code.repeated(std::mem::replace(&mut bounds.0, 0), from.size(), 64);
                value = this.on_integers(Op::Max, from, 64, value, low)?;
            }
            Some(this.emit(opcode.moved(-saturations * SATURATED as i8), 64, &[value]))
        };
        let mut packed = match (kind, values, size) {
            (Kind::F32, &[_], 2) => return Some(self.with(TO_HALVES, bytes, values, QUIETLY)),
            (Kind::F32, ..) => return None,
            (_, &[a], _) if bytes == 64 => {
                cut(self, if size == 1 { NARROW_WORDS_TO_BYTES } else { NARROW_WORDS }, DType::I32, a)?
            }
            (_, &[a], _) => {
                let narrower = self.fold(words, a, bytes);
                if size == 1 { self.fold(halves, narrower, 16) } else { narrower }
            }
            (_, &[_, _], _) => match self.emit(words, bytes, values) {
                narrower if size == 2 => narrower,
                narrower if bytes == 64 => cut(self, NARROW_HALVES, DType::I16, narrower)?,
                narrower => self.fold(halves, narrower, bytes),
            },
            (_, &[a, b, c, d], 1) => {
                let narrower = [[a, b], [c, d]].map(|pair| self.emit(words, bytes, &pair));
                self.emit(halves, bytes, &narrower)
            }
            _ => return None,
        };
        let bytes = (bytes * values.len() * size / 4).max(16);
        for (op, bound) in binding_sides(Some(bounds), storage) {
            let bound = self.code.repeated(bound, size, bytes);
            packed = self.on_integers(op, dtype, bytes, packed, bound)?;
        }
        Some(packed)
    }

    fn load_part(&mut self, address: Address, count: usize, bytes: usize) -> Reg {
        if self.evex && count > 2 {
            self.mask_first(count);
            return self.code.define(LOAD_MASKED.class, self.at(LOAD_MASKED, bytes, &[], 0, address));
        }
        let (start, mut block) = (count & !15, self.code.pattern(0, 16));
        for (size, offset) in pieces(count % 16) {
            let from = address.plus(start + offset);
            block = match offset == 0 && size >= 4 {
                true => self.code.load(Access::Vector(size as u8), from, 16),
                false => {
                    let insert = INSERT[log(size)];
                    self.code.define(insert.class, self.at(insert, 16, &[block], offset / size, from))
                }
            };
        }
        if start == 0 {
            self.widen_register(block, bytes);
            return block;
        }
        let first = self.code.load(Access::Vector(16), address, bytes);
        self.with(INSERT_BLOCK, bytes, &[first, block], 1)
    }

    fn store_part(&mut self, address: Address, value: Reg, count: usize) {
        if self.evex && count.count_ones() > 1 {
            self.mask_first(count);
            return self.code.push(self.at(STORE_MASKED, count.next_power_of_two(), &[value], 0, address));
        }
        let start = count & !15;
        if start > 0 {
            self.code.store(Access::Vector(16), address, value);
        }
        let block = self.block(value, start / 16);
        for (size, offset) in pieces(count % 16) {
            let to = address.plus(start + offset);
            match offset == 0 && size >= 4 {
                true => self.code.store(Access::Vector(size as u8), to, block),
                false => self.code.push(self.at(EXTRACT[log(size)], 16, &[block], offset / size, to)),
            }
        }
    }

    fn gather(&mut self, storage: DType, address: Address, offsets: Reg, bytes: usize) -> Option<Reg> {
        // The three registers must differ, so two are copies that nothing else reads.
        let mut fresh = |pattern| {
            let constant = self.code.pattern(pattern, bytes);
            self.code.copy(constant)
        };
        let sources = [fresh(0), offsets, if self.evex { Reg::NONE } else { fresh(-1) }];
        Some(self.code.define(GATHER.class, self.at(GATHER, bytes, &sources, log(storage.size()), address)))
    }

    fn packed_table(&mut self, table: Address, indices: Reg, bytes: usize) -> Option<Reg> {
        (bytes == 64).then(|| self.permuted_table(table, indices))
    }

    fn table_pair(&mut self, table: Address, indices: [Reg; 2], bytes: usize) -> Option<Reg> {
        (bytes == 32).then(|| self.shuffled_table(table, indices))
    }

    fn stream(&mut self, address: Address, value: Reg, count: usize) -> Option<()> {
        for number in 0..count / 16 {
            let block = self.block(value, number);
            self.code.push(self.at(STREAM, 16, &[block], 0, address.plus(16 * number)));
        }
        Some(())
    }

    fn prefetch(&mut self, address: Address, level: usize) {
        self.code.push(self.at(PREFETCH, 16, &[], level, address));
    }

    fn matrix(&mut self, step: &MatrixStep, address: Option<Address>) {
        let (opcode, stride) = (matrix(step.machine_code()), step.memory().map_or(0, |it| it.1));
        self.code.push(match address {
            Some(address) => self.at(opcode, 16, &[], stride, address),
            None => self.inst(opcode, 16, &[], 0),
        });
    }

    fn fence(&mut self) {
        self.code.push(self.inst(FENCE, 16, &[], 0));
    }
}
