//! AArch64 with NEON and its extensions for dot products and matrices.

mod encode;
mod opcodes;

pub use encode::Assembler;
use opcodes::*;
use tosac_codegen::loops::{Format, Instruction};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::Dot;

use crate::code::{Access, Action, Address, Class, Code, Inst, Reg, Rules};
use crate::machine::{Selector, as_integers, binding_sides, extends_sign, pieces};

/// Of every vector.
const BYTES: usize = 16;

pub struct Arm {
    code: Code<Opcode>,
    dots: bool,
    matrices: bool,
}

fn inst(opcode: Opcode, sources: &[Reg]) -> Inst<Opcode> {
    let tied = matches!(opcode.form, Form::Accumulate | Form::Insert | Form::LoadLane);
    Inst { rules: Rules { tied, ..Rules::default() }, ..Inst::new(Action::Own(opcode), BYTES, sources) }
}

fn size_of(kind: Kind) -> usize {
    kind.bits() as usize / 8
}

impl Arm {
    pub fn new(dots: bool, matrices: bool) -> Self {
        Self { code: Code::new(), dots, matrices }
    }

    fn emit(&mut self, opcode: Opcode, sources: &[Reg]) -> Reg {
        self.code.define(opcode.class, inst(opcode, sources))
    }

    fn on_floats(&mut self, op: Op, bytes: usize, operands: &[Reg]) -> Option<Reg> {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        let sized = |opcode: Opcode| if bytes == 4 { opcode.lower_half() } else { opcode };
        let opcode = match op {
            Op::Add => FADD,
            Op::Sub => FSUB,
            Op::Mul => FMUL,
            Op::Div => FDIV,
            Op::Sqrt => FSQRT,
            Op::RoundEven => FRINTN,
            Op::Floor => FRINTM,
            Op::Ceil => FRINTP,
            Op::Convert(Kind::I32) => FCVTZS,
            Op::Equal => FCMEQ,
            Op::Less => return Some(self.emit(FCMGT, &[b, a])),
            Op::LessEqual => return Some(self.emit(FCMGE, &[b, a])),
            Op::Fma => return Some(self.emit(sized(FMLA), &[b, a, operands[1]])),
            // `fmin` and `fmax` have other rules for NaNs and zeros.
            Op::Min | Op::Max => {
                let first = self.emit(FCMGT, &if op == Op::Max { [a, b] } else { [b, a] });
                return Some(self.emit(BSL, &[first, a, b]));
            }
            Op::ToF16 => {
                let halves = self.emit(FCVTN, operands);
                return Some(self.emit(extend(false, 2), &[halves]));
            }
            _ => return None,
        };
        Some(self.emit(sized(opcode), operands))
    }

    fn on_integers(&mut self, op: Op, dtype: DType, a: Reg, b: Reg) -> Option<Reg> {
        let size = dtype.size();
        let ordered = |opcode: Opcode| opcode.of(size).unsigned_if(!dtype.is_signed());
        let opcode = match op {
            Op::And => AND,
            Op::Or => ORR,
            Op::Xor => EOR,
            Op::Add => ADD.of(size),
            Op::Sub => SUB.of(size),
            Op::Equal => CMEQ.of(size),
            Op::Less => return Some(self.emit(ordered(CMGT), &[b, a])),
            Op::LessEqual => return Some(self.emit(ordered(CMGE), &[b, a])),
            Op::Shr if !dtype.is_signed() => return Some(self.shift(Op::ShrUnsigned, size, a, b)),
            Op::Shl | Op::Shr | Op::ShrUnsigned => return Some(self.shift(op, size, a, b)),
            Op::Min | Op::Max if size == 8 => {
                let first = self.emit(ordered(CMGT), &if op == Op::Max { [a, b] } else { [b, a] });
                return Some(self.emit(BSL, &[first, a, b]));
            }
            _ if size == 8 => return None,
            Op::Min => ordered(SMIN),
            Op::Max => ordered(SMAX),
            Op::Mul => MUL.of(size),
            Op::MulQ31 => SQRDMULH.of(size),
            Op::ShlRounded => SRSHL.of(size),
            Op::MulHigh => {
                let products = [0, 1].map(|part| self.emit(SMULL.of(size).half(part), &[a, b]));
                return Some(self.emit(UZP[1].of(size), &products));
            }
            _ => return None,
        };
        Some(self.emit(opcode, &[a, b]))
    }

    fn shift(&mut self, op: Op, size: usize, a: Reg, amounts: Reg) -> Reg {
        let (bits, unsigned) = (8 * size as i64, op == Op::ShrUnsigned);
        match self.code.as_repeated(amounts, size).filter(|amount| (0..bits).contains(amount)) {
            Some(0) => a,
            Some(amount) if op == Op::Shl => self.emit(SHL.with((bits + amount) as usize, 16), &[a]),
            Some(amount) => {
                self.emit(SSHR.unsigned_if(unsigned).with((2 * bits - amount) as usize, 16), &[a])
            }
            None => {
                let leftwards = if op == Op::Shl { amounts } else { self.emit(NEG.of(size), &[amounts]) };
                self.emit(SSHL.of(size).unsigned_if(unsigned), &[a, leftwards])
            }
        }
    }

    /// A shuffle that is one instruction with no table.
    fn permutation(a: Reg, b: Reg, picks: &[usize]) -> Option<(Opcode, [Reg; 2])> {
        let mut known = vec![(REV64.of(4), [1, 0, 3, 2])];
        known.extend((0..4).map(|lane| (DUP.lane(4, lane), [lane; 4])));
        known.extend((1..4).map(|first| (EXT.with(4 * first, 11), [0, 1, 2, 3].map(|lane| lane + first))));
        for part in 0..2 {
            let from = |lanes: [usize; 4], step: usize| lanes.map(|lane| lane + step * part);
            known.extend([
                (ZIP[part].of(8), from([0, 1, 4, 5], 2)),
                (ZIP[part].of(4), from([0, 4, 1, 5], 2)),
                (UZP[part].of(4), from([0, 2, 4, 6], 1)),
                (TRN[part].of(4), from([0, 4, 2, 6], 1)),
            ]);
        }
        let element = |sources: [Reg; 2], pick: usize| (sources[pick / 4], pick % 4);
        let candidates =
            known.into_iter().flat_map(|it| [[a, b], [b, a], [a, a], [b, b]].map(|sources| (it, sources)));
        let fits = |((_, lanes), sources): &((Opcode, [usize; 4]), [Reg; 2])| {
            lanes.iter().zip(picks).all(|(&lane, &pick)| element(*sources, lane) == element([a, b], pick))
        };
        candidates.into_iter().find(fits).map(|((opcode, _), sources)| (opcode, sources))
    }
}

impl Selector for Arm {
    type Opcode = Opcode;

    fn code(&mut self) -> &mut Code<Opcode> {
        &mut self.code
    }

    fn apply(&mut self, op: Op, kind: Kind, bytes: usize, operands: &[Reg]) -> Option<Reg> {
        match (op, kind, operands) {
            (Op::Select, ..) => Some(self.emit(BSL, operands)),
            (_, Kind::F32, _) => self.on_floats(op, bytes, operands),
            (Op::Convert(Kind::F32), ..) => Some(self.emit(SCVTF, operands)),
            (Op::Clz, Kind::I32, _) => Some(self.emit(CLZ.of(4), operands)),
            (Op::FromF16, ..) => {
                let halves = self.emit(XTN.of(2), operands);
                Some(self.emit(FCVTL, &[halves]))
            }
            (_, _, &[a, b]) => {
                self.on_integers(op, if kind == Kind::I64 { DType::I64 } else { DType::I32 }, a, b)
            }
            _ => None,
        }
    }

    fn round_to_integers(&mut self, floats: Reg, _bytes: usize) -> Reg {
        self.emit(FCVTNS, &[floats])
    }

    fn convert_wide(&mut self, to: Kind, scalar: Reg) -> Reg {
        self.emit(if to == Kind::F32 { WIDE_TO_FLOAT } else { FLOAT_TO_WIDE }, &[scalar])
    }

    fn packed(&mut self, op: Op, dtype: DType, _bytes: usize, [a, b]: [Reg; 2]) -> Option<Reg> {
        self.on_integers(op, dtype, a, b)
    }

    fn dot(&mut self, dot: Dot, _bytes: usize, operands: [Reg; 3]) -> Option<Reg> {
        match dot {
            Dot::I8 if self.dots => Some(self.emit(SDOT, &operands)),
            Dot::I16 => {
                let products = [0, 1].map(|part| self.emit(SMULL.of(2).half(part), &operands[1..]));
                let pairs = self.emit(ADDP.of(4), &products);
                Some(self.emit(ADD.of(4), &[operands[0], pairs]))
            }
            _ => None,
        }
    }

    fn instruction(&mut self, instruction: Instruction, operands: &[Reg]) -> Option<Reg> {
        let &[sum, activations, weights] = operands else { return None };
        let by_word = |opcode: Opcode, lane: usize| opcode.with(lane % 2, 21).with(lane / 2, 11);
        let opcode = match instruction {
            Instruction::DotMatrix if self.matrices => return Some(self.emit(SMMLA, operands)),
            Instruction::DotLane(lane) if self.dots => by_word(SDOT_LANE, lane),
            Instruction::FmaLane(lane) => by_word(FMLA_LANE, lane),
            Instruction::MulLong { part, lane: None } => SMLAL.of(2).half(part),
            Instruction::MulLong { part, lane: Some(lane) } => {
                // The lane takes up one bit of the register's number.
                let opcode = by_word(SMLAL_LANE.of(2).half(part), lane / 2).with(lane % 2, 20);
                let mut multiply = inst(opcode, &[sum, weights, activations]);
                (multiply.rules.low, self.code.registers[activations.at()].low) = (true, true);
                return Some(self.code.define(Class::Vector, multiply));
            }
            _ => return None,
        };
        Some(self.emit(opcode, &[sum, weights, activations]))
    }

    fn any(&mut self, mask: Reg, _bytes: usize) {
        let halves = self.emit(XTN.of(2), &[mask]);
        let bits = self.lane(Kind::I64, halves, 0, BYTES);
        self.code.push(Inst::new(Action::Compare, 8, &[bits]));
    }

    fn splat(&mut self, kind: Kind, scalar: Reg, _bytes: usize) -> Reg {
        self.emit(if kind == Kind::F32 { DUP } else { DUP_GENERAL }.lane(size_of(kind), 0), &[scalar])
    }

    fn lane(&mut self, kind: Kind, vector: Reg, lane: usize, _bytes: usize) -> Reg {
        match kind {
            Kind::F32 if lane == 0 => vector,
            Kind::F32 => self.emit(DUP.lane(4, lane), &[vector]),
            _ => self.emit(UMOV.half(size_of(kind) / 8).lane(size_of(kind), lane), &[vector]),
        }
    }

    fn assemble(&mut self, kind: Kind, scalars: &[Reg], _bytes: usize) -> Reg {
        let (insert, size) = (if kind == Kind::F32 { INS } else { INS_GENERAL }, size_of(kind));
        let first = self.emit(if kind == Kind::F32 { FMOV } else { FMOV_GENERAL[size / 8] }, &scalars[..1]);
        (1..scalars.len())
            .fold(first, |vector, lane| self.emit(insert.lane(size, lane), &[vector, scalars[lane]]))
    }

    fn shuffle(&mut self, a: Reg, b: Reg, picks: &[usize]) -> Reg {
        if let Some((opcode, sources)) = Self::permutation(a, b, picks) {
            return self.emit(opcode, &sources[..if opcode.form == Form::Unary { 1 } else { 2 }]);
        }
        // An index past the table gives zero, or with `tbx` leaves the byte as it was.
        let mut indices = |source: usize| {
            let bytes = |pick: &usize| {
                if pick / 4 == source { 0x0302_0100 + 0x0404_0404 * (*pick as i32 % 4) } else { -1 }
            };
            self.code.table(picks.iter().map(bytes))
        };
        let indices = [indices(0), indices(1)];
        let first = self.emit(TBL, &[a, indices[0]]);
        if picks.iter().all(|&pick| pick < 4) { first } else { self.emit(TBX, &[first, b, indices[1]]) }
    }

    fn interleave(&mut self, size: usize, part: usize, a: Reg, b: Reg, _bytes: usize) -> Reg {
        self.emit(ZIP[part].of(size), &[a, b])
    }

    fn widen(&mut self, storage: DType, format: Format, narrow: Reg, _bytes: usize) -> Reg {
        let signed = extends_sign(storage);
        match format {
            Format::Half => self.emit(FCVTL, &[narrow]),
            Format::BytePair => self.emit(extend(true, 1), &[narrow]),
            _ => [1, 2][storage.size() - 1..]
                .iter()
                .fold(narrow, |narrow, &size| self.emit(extend(signed, size), &[narrow])),
        }
    }

    fn widen_half(&mut self, part: usize, words: Reg, _bytes: usize) -> Reg {
        self.emit(extend(true, 4).half(part), &[words])
    }

    fn narrow(
        &mut self,
        storage: DType,
        kind: Kind,
        values: &[Reg],
        clamp: Option<Range>,
        _bytes: usize,
    ) -> Option<Reg> {
        if kind == Kind::F32 {
            return (values.len() == 1 && storage.size() == 2).then(|| self.emit(FCVTN, values));
        }
        let (dtype, mut packed) = (as_integers(storage), values.to_vec());
        for size in [2, 1].into_iter().filter(|&size| size >= storage.size()) {
            let narrow = if size == storage.size() && !dtype.is_signed() { SQXTUN } else { SQXTN }.of(size);
            let join = |pair: &[Reg]| {
                let lower = self.emit(narrow, &pair[..1]);
                pair.get(1)
                    .map_or(lower, |&upper| self.emit(narrow.half(1).form(Form::Insert), &[lower, upper]))
            };
            packed = packed.chunks(2).map(join).collect();
        }
        let &[mut packed] = &packed[..] else { return None };
        for (op, bound) in binding_sides(clamp, storage) {
            let bound = self.code.repeated(bound, storage.size(), BYTES);
            packed = self.on_integers(op, dtype, packed, bound)?;
        }
        Some(packed)
    }

    fn load_part(&mut self, address: Address, count: usize, _bytes: usize) -> Reg {
        pieces(count).fold(Reg::NONE, |vector, (size, offset)| match offset {
            0 => self.code.load(Access::Vector(size as u8), address, BYTES),
            _ => self
                .code
                .define(Class::Vector, inst(LD1.piece(size, offset), &[vector]).at(address.plus(offset))),
        })
    }

    fn store_part(&mut self, address: Address, value: Reg, count: usize) {
        for (size, offset) in pieces(count) {
            match offset {
                0 => self.code.store(Access::Vector(size as u8), address, value),
                _ => self.code.push(inst(ST1.piece(size, offset), &[value]).at(address.plus(offset))),
            }
        }
    }
}
