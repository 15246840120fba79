//! The vector instructions in use, under their names in Arm's manual, with their fields at zero.

use crate::code::Class;

/// Which operand goes in which field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Unary,
    Binary,
    /// The first of three sources is also the result.
    Accumulate,
    /// The first of two sources is also the result.
    Insert,
    LoadLane,
    StoreLane,
}

#[derive(Clone, Copy, Debug)]
pub struct Opcode {
    pub bits: u32,
    pub form: Form,
    pub class: Class,
}

const fn binary(bits: u32) -> Opcode {
    Opcode { bits, form: Form::Binary, class: Class::Vector }
}

const fn unary(bits: u32) -> Opcode {
    binary(bits).form(Form::Unary)
}

const fn accumulating(bits: u32) -> Opcode {
    binary(bits).form(Form::Accumulate)
}

impl Opcode {
    pub const fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    const fn general(self) -> Self {
        Self { class: Class::General, ..self }
    }

    pub fn with(self, field: usize, at: u32) -> Self {
        Self { bits: self.bits | (field as u32) << at, ..self }
    }

    /// On elements of `size` bytes. For one that widens or narrows, those are the narrow ones.
    pub fn of(self, size: usize) -> Self {
        self.with(size.ilog2() as usize, 22)
    }

    pub fn unsigned_if(self, unsigned: bool) -> Self {
        self.with(unsigned.into(), 29)
    }

    /// Which half of a register the narrow elements are in.
    pub fn half(self, part: usize) -> Self {
        self.with(part, 30)
    }

    /// Leaves the upper 64 bits out.
    pub fn lower_half(self) -> Self {
        Self { bits: self.bits & !(1 << 30), ..self }
    }

    pub fn lane(self, size: usize, lane: usize) -> Self {
        self.with((2 * lane + 1) * size, 16)
    }

    /// For a load or store of fewer than eight bytes, `offset` into the register.
    pub fn piece(self, size: usize, offset: usize) -> Self {
        self.with(size.ilog2() as usize, 14).with(offset % 8, 10).half(offset / 8)
    }
}

/// `sxtl` or `uxtl`, from elements of `size` bytes.
pub fn extend(signed: bool, size: usize) -> Opcode {
    unary(0x0f00_a400).unsigned_if(!signed).with(8 * size, 16)
}

pub const ADD: Opcode = binary(0x4e20_8400);
pub const SUB: Opcode = binary(0x6e20_8400);
pub const MUL: Opcode = binary(0x4e20_9c00);
pub const NEG: Opcode = unary(0x6e20_b800);
pub const CLZ: Opcode = unary(0x6e20_4800);
pub const SMAX: Opcode = binary(0x4e20_6400);
pub const SMIN: Opcode = binary(0x4e20_6c00);
pub const CMEQ: Opcode = binary(0x6e20_8c00);
pub const CMGT: Opcode = binary(0x4e20_3400);
pub const CMGE: Opcode = binary(0x4e20_3c00);
pub const AND: Opcode = binary(0x4e20_1c00);
pub const ORR: Opcode = binary(0x4ea0_1c00);
pub const EOR: Opcode = binary(0x6e20_1c00);
pub const BSL: Opcode = accumulating(0x6e60_1c00);
pub const SHL: Opcode = unary(0x4f00_5400);
pub const SSHR: Opcode = unary(0x4f00_0400);
pub const SSHL: Opcode = binary(0x4e20_4400);
pub const SRSHL: Opcode = binary(0x4e20_5400);
pub const SQRDMULH: Opcode = binary(0x6e20_b400);
pub const ADDP: Opcode = binary(0x4e20_bc00);
pub const SMULL: Opcode = binary(0x0e20_c000);
pub const SMLAL: Opcode = accumulating(0x0e20_8000);
pub const SMLAL_LANE: Opcode = accumulating(0x0f00_2000);
pub const SDOT: Opcode = accumulating(0x4e80_9400);
pub const SDOT_LANE: Opcode = accumulating(0x4f80_e000);
pub const SMMLA: Opcode = accumulating(0x4e80_a400);

pub const FADD: Opcode = binary(0x4e20_d400);
pub const FSUB: Opcode = binary(0x4ea0_d400);
pub const FMUL: Opcode = binary(0x6e20_dc00);
pub const FDIV: Opcode = binary(0x6e20_fc00);
pub const FMLA: Opcode = accumulating(0x4e20_cc00);
pub const FMLA_LANE: Opcode = accumulating(0x4f80_1000);
pub const FSQRT: Opcode = unary(0x6ea1_f800);
pub const FCMEQ: Opcode = binary(0x4e20_e400);
pub const FCMGE: Opcode = binary(0x6e20_e400);
pub const FCMGT: Opcode = binary(0x6ea0_e400);
pub const FRINTN: Opcode = unary(0x4e21_8800);
pub const FRINTM: Opcode = unary(0x4e21_9800);
pub const FRINTP: Opcode = unary(0x4ea1_8800);
pub const FCVTZS: Opcode = unary(0x4ea1_b800);
pub const FCVTNS: Opcode = unary(0x4e21_a800);
pub const SCVTF: Opcode = unary(0x4e21_d800);
pub const FCVTN: Opcode = unary(0x0e21_6800);
pub const FCVTL: Opcode = unary(0x0e21_7800);
pub const WIDE_TO_FLOAT: Opcode = unary(0x9e22_0000);
pub const FLOAT_TO_WIDE: Opcode = unary(0x9e38_0000).general();

pub const XTN: Opcode = unary(0x0e21_2800);
pub const SQXTN: Opcode = unary(0x0e21_4800);
pub const SQXTUN: Opcode = unary(0x2e21_2800);
pub const UZP: [Opcode; 2] = [binary(0x4e00_1800), binary(0x4e00_5800)];
pub const TRN: [Opcode; 2] = [binary(0x4e00_2800), binary(0x4e00_6800)];
pub const ZIP: [Opcode; 2] = [binary(0x4e00_3800), binary(0x4e00_7800)];
pub const EXT: Opcode = binary(0x6e00_0000);
pub const REV64: Opcode = unary(0x4e20_0800);
pub const TBL: Opcode = binary(0x4e00_0000);
pub const TBX: Opcode = accumulating(0x4e00_1000);
pub const DUP: Opcode = unary(0x4e00_0400);
pub const DUP_GENERAL: Opcode = unary(0x4e00_0c00);
/// From the first lane of its second source.
pub const INS: Opcode = binary(0x6e00_0400).form(Form::Insert);
pub const INS_GENERAL: Opcode = binary(0x4e00_1c00).form(Form::Insert);
pub const UMOV: Opcode = unary(0x0e00_3c00).general();
/// These clear the rest of the vector.
pub const FMOV: Opcode = unary(0x1e20_4000);
pub const FMOV_GENERAL: [Opcode; 2] = [unary(0x1e27_0000), unary(0x9e67_0000)];
pub const LD1: Opcode = binary(0x0d40_0000).form(Form::LoadLane);
pub const ST1: Opcode = binary(0x0d00_0000).form(Form::StoreLane);
