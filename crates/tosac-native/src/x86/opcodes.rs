//! The vector instructions in use. Each has the same opcode under VEX and EVEX, where both have it.

use crate::code::{Class, Rules};

/// Which operand goes in which field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The result, from one source or from the instruction's address.
    Unary,
    Binary,
    /// The first source is also the result.
    Ternary,
    /// By the immediate, with this extension of the opcode.
    Shift(u8),
    /// The source is in the `reg` field, and goes to the result or to the address.
    Out,
    /// The third source is named in the immediate.
    Blend,
    /// Compares two sources into `k1`.
    ToMask,
    /// As `ToMask`, and then spreads `k1` over elements of this size.
    Compare(u8),
    /// Sets the condition if any lane is set.
    Test,
    /// The same for the bits of `k1`.
    TestMask,
    /// Sources are a vector of zeros, the offsets, and under VEX a mask that it uses up.
    Gather,
    /// Stores 16 bytes past the caches, if their address allows it.
    Stream,
    /// Moves a general register to `k1`.
    SetMask,
    /// The immediate is the level of the cache.
    Prefetch,
    Fence,
    /// These bytes, after any address has gone to `rax` and the immediate to `rdx`.
    Matrix([u8; 6]),
}

/// The size of an operand in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The vector, divided by this.
    Part(u8),
    Fixed(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    /// None, 66, F3 or F2.
    pub prefix: u8,
    /// 0F, 0F38 or 0F3A, from one.
    pub map: u8,
    pub byte: u8,
    pub wide: bool,
    pub form: Form,
    pub size: Size,
    pub immediate: bool,
    /// Whether `k1` picks the elements.
    pub masked: bool,
    pub class: Class,
    commutes: bool,
    /// Whether its elements have 32 bits, so that EVEX can repeat one from memory.
    words: bool,
}

const fn op(prefix: u8, map: u8, byte: u8) -> Opcode {
    let (form, size, class) = (Form::Binary, Size::Part(1), Class::Vector);
    let immediate = map == 3;
    Opcode {
        prefix,
        map,
        byte,
        wide: false,
        form,
        size,
        immediate,
        masked: false,
        class,
        commutes: false,
        words: false,
    }
}

pub const fn matrix(bytes: [u8; 6]) -> Opcode {
    op(0, 2, 0).form(Form::Matrix(bytes))
}

/// An integer instruction of the map 0F.
const fn int(byte: u8) -> Opcode {
    op(1, 1, byte)
}

const fn int38(byte: u8) -> Opcode {
    op(1, 2, byte)
}

const fn int3a(byte: u8) -> Opcode {
    op(1, 3, byte)
}

const fn float(byte: u8) -> Opcode {
    op(0, 1, byte).words()
}

impl Opcode {
    pub const fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    const fn unary(self) -> Self {
        self.form(Form::Unary)
    }

    const fn commuting(self) -> Self {
        Self { commutes: true, ..self }
    }

    const fn words(self) -> Self {
        Self { words: true, ..self }
    }

    const fn immediate(self) -> Self {
        Self { immediate: true, ..self }
    }

    const fn part(self, divisor: u8) -> Self {
        Self { size: Size::Part(divisor), ..self }
    }

    const fn fixed(self, bytes: u8) -> Self {
        Self { size: Size::Fixed(bytes), words: false, ..self }
    }

    const fn general(self) -> Self {
        Self { class: Class::General, ..self }
    }

    const fn shift(self, extension: u8) -> Self {
        self.form(Form::Shift(extension)).immediate()
    }

    pub const fn wide(self) -> Self {
        Self { wide: true, words: false, ..self }
    }

    /// A relative, this far on in the map.
    pub const fn moved(self, distance: i8) -> Self {
        Self { byte: self.byte.wrapping_add_signed(distance), ..self }
    }

    pub const fn masked(self) -> Self {
        Self { masked: true, ..self }
    }

    /// The same arithmetic on the first float alone.
    pub const fn on_one_float(self) -> Self {
        if self.map == 1 { Self { prefix: 2, ..self } } else { Self { byte: self.byte + 1, ..self } }.fixed(4)
    }

    pub fn memory_bytes(self, vector: u8) -> u8 {
        match self.size {
            Size::Part(divisor) => vector / divisor,
            Size::Fixed(bytes) => bytes,
        }
    }

    pub fn rules(self, vector: u8, evex: bool) -> Rules {
        let source = match self.form {
            Form::Unary => Some(0),
            Form::Shift(_) if evex => Some(0),
            Form::Binary | Form::Blend | Form::ToMask | Form::Compare(_) => Some(1),
            Form::Ternary => Some(2),
            _ => None,
        };
        Rules {
            tied: matches!(self.form, Form::Ternary | Form::Gather),
            memory: source.map(|source| (source, self.memory_bytes(vector))),
            repeats: self.words && evex,
            commutes: self.commutes,
            turns: self.map == 2 && self.byte & !1 == FMA.byte,
            low: false,
        }
    }
}

// Tables are by the logarithm of the element's size. Those of 64 bits that AVX2 lacks are never chosen there.
pub const ADD: [Opcode; 4] = [
    int(0xfc).commuting(),
    int(0xfd).commuting(),
    int(0xfe).commuting().words(),
    int(0xd4).commuting().wide(),
];
pub const SUB: [Opcode; 4] = [int(0xf8), int(0xf9), int(0xfa).words(), int(0xfb).wide()];
pub const MIN: [Opcode; 4] = [
    int38(0x38).commuting(),
    int(0xea).commuting(),
    int38(0x39).commuting().words(),
    int38(0x39).commuting().wide(),
];
pub const MAX: [Opcode; 4] = [
    int38(0x3c).commuting(),
    int(0xee).commuting(),
    int38(0x3d).commuting().words(),
    int38(0x3d).commuting().wide(),
];
pub const MIN_UNSIGNED: [Opcode; 2] = [int(0xda).commuting(), int38(0x3a).commuting()];
pub const MAX_UNSIGNED: [Opcode; 2] = [int(0xde).commuting(), int38(0x3e).commuting()];
pub const EQUAL: [Opcode; 4] =
    [int(0x74).commuting(), int(0x75).commuting(), int(0x76).commuting(), int38(0x29).commuting()];
pub const GREATER: [Opcode; 4] = [int(0x64), int(0x65), int(0x66), int38(0x37)];
/// Signed, into a mask. The unsigned one is the opcode before.
pub const COMPARE: [Opcode; 4] = [int3a(0x3f), int3a(0x3f).wide(), int3a(0x1f).words(), int3a(0x1f).wide()];
pub const SPREAD_MASK: [Opcode; 4] =
    [op(2, 2, 0x28), op(2, 2, 0x28).wide(), op(2, 2, 0x38), op(2, 2, 0x38).wide()];

// These tables start at 16 bits.
pub const MUL: [Opcode; 3] =
    [int(0xd5).commuting(), int38(0x40).commuting().words(), int38(0x40).commuting().wide()];
pub const SHL: [Opcode; 3] = [int(0x71).shift(6), int(0x72).shift(6).words(), int(0x73).shift(6).wide()];
pub const SHR: [Opcode; 3] = [int(0x71).shift(4), int(0x72).shift(4).words(), int(0x72).shift(4).wide()];
pub const SHR_UNSIGNED: [Opcode; 3] =
    [int(0x71).shift(2), int(0x72).shift(2).words(), int(0x73).shift(2).wide()];

pub const SHL_EACH: Opcode = int38(0x47).words();
pub const SHR_EACH: Opcode = int38(0x46).words();
pub const SHR_UNSIGNED_EACH: Opcode = int38(0x45).words();
pub const AND: Opcode = int(0xdb).commuting().words();
pub const OR: Opcode = int(0xeb).commuting().words();
pub const XOR: Opcode = int(0xef).commuting().words();
pub const LOGIC: Opcode = int3a(0x25).form(Form::Ternary).words();
/// The even lanes, into 64 bits.
pub const MUL_EVEN: Opcode = int38(0x28).commuting().wide();
pub const MUL_EVEN_UNSIGNED: Opcode = int(0xf4).commuting().wide();
pub const MUL_PAIRS: Opcode = int(0xf5).commuting();
pub const MUL_BYTE_PAIRS: Opcode = int38(0x04);
pub const DOT_BYTES: Opcode = int38(0x50).form(Form::Ternary).words();
pub const DOT_PAIRS: Opcode = int38(0x52).form(Form::Ternary).words().commuting();
pub const SUB_BYTES_SATURATED: Opcode = int(0xe8);

pub const ADD_FLOATS: Opcode = float(0x58).commuting();
pub const MUL_FLOATS: Opcode = float(0x59).commuting();
pub const SUB_FLOATS: Opcode = float(0x5c);
pub const MIN_FLOATS: Opcode = float(0x5d);
pub const DIV_FLOATS: Opcode = float(0x5e);
pub const MAX_FLOATS: Opcode = float(0x5f);
pub const SQRT: Opcode = float(0x51).unary();
pub const COMPARE_FLOATS: Opcode = float(0xc2).immediate();
pub const ROUND: Opcode = int3a(0x08).unary().words();
/// Replaces each kind of float by what four bits of the last source say.
pub const FIX_UP: Opcode = int3a(0x54).form(Form::Ternary).words();
/// The form 231. The form 213 is [`TURNED`] less.
pub const FMA: Opcode = int38(0xb8).form(Form::Ternary).words().commuting();
pub const TURNED: u8 = 0x10;
pub const TO_FLOATS: Opcode = float(0x5b).unary();
pub const TO_NEAREST_INTEGERS: Opcode = int(0x5b).unary().words();
pub const TO_INTEGERS: Opcode = op(2, 1, 0x5b).unary().words();
pub const WIDE_TO_FLOAT: Opcode = op(2, 1, 0x2a).wide().fixed(8);
pub const FLOAT_TO_WIDE: Opcode = op(2, 1, 0x2c).unary().wide().fixed(4).general();
pub const FROM_HALVES: Opcode = int38(0x13).unary().part(2);
pub const TO_HALVES: Opcode = int3a(0x1d).form(Form::Out).part(2);

pub const BLEND_BY_SIGN: Opcode = int3a(0x4a).form(Form::Blend);
pub const BLEND: Opcode = int3a(0x02);
pub const BLEND_BY_MASK: Opcode = int38(0x65).words().masked();
pub const BLEND_NARROW_BY_MASK: Opcode = int38(0x66).wide().masked();
pub const TEST_NARROW: Opcode = int38(0x26).wide().form(Form::ToMask);
pub const PERMUTE: Opcode = int38(0x36);
pub const PERMUTE_TWO: Opcode = int38(0x7e).form(Form::Ternary);
/// Elements of 16 bits, with the indices as the first source.
pub const PERMUTE_TWO_NARROW: Opcode = int38(0x75).form(Form::Ternary).wide();
pub const PERMUTE_HALVES: Opcode = int3a(0x46);
/// Two blocks of 16 bytes from each source.
pub const PERMUTE_BLOCKS: Opcode = int3a(0x43);
pub const SHUFFLE: Opcode = int(0x70).unary().immediate();
pub const SHUFFLE_TWO: Opcode = op(0, 1, 0xc6).immediate();
pub const SHUFFLE_BYTES: Opcode = int38(0x00);
/// By the logarithm of the element's size, and then the part.
pub const INTERLEAVE: [[Opcode; 2]; 3] =
    [[int(0x60), int(0x68)], [int(0x61), int(0x69)], [int(0x62), int(0x6a)]];
pub const PACK_WORDS: Opcode = int(0x6b);
pub const PACK_WORDS_UNSIGNED: Opcode = int38(0x2b);
pub const PACK_HALVES: Opcode = int(0x63);
pub const PACK_HALVES_UNSIGNED: Opcode = int(0x67);

/// Signed. The unsigned ones are [`UNSIGNED`] further.
pub const WIDEN_BYTES_TO_HALVES: Opcode = int38(0x20).unary().part(2);
pub const WIDEN_BYTES: Opcode = int38(0x21).unary().part(4);
pub const WIDEN_HALVES: Opcode = int38(0x23).unary().part(2);
pub const WIDEN_WORDS: Opcode = int38(0x25).unary().part(2);
pub const UNSIGNED: u8 = 0x10;
/// Each narrows by cutting. It saturates as signed if [`SATURATED`] less, and as unsigned if twice that less.
pub const NARROW_HALVES: Opcode = op(2, 2, 0x30).form(Form::Out).part(2);
pub const NARROW_WORDS_TO_BYTES: Opcode = op(2, 2, 0x31).form(Form::Out).part(4);
pub const NARROW_WORDS: Opcode = op(2, 2, 0x33).form(Form::Out).part(2);
pub const SATURATED: u8 = 0x10;

pub const REPEAT: Opcode = int38(0x18).unary().fixed(4);
/// It cannot read memory, and no operand there is as large as this one would be.
pub const REPEAT_GENERAL: Opcode = int38(0x7c).unary().fixed(u8::MAX);
pub const REPEAT_WIDE: Opcode = int38(0x59).unary().fixed(8);
pub const FROM_GENERAL: [Opcode; 2] = [int(0x6e).unary().fixed(4), int(0x6e).unary().wide().fixed(8)];
pub const TO_GENERAL: [Opcode; 2] =
    [int(0x7e).form(Form::Out).fixed(4).general(), int(0x7e).form(Form::Out).wide().fixed(8).general()];
pub const INSERT: [Opcode; 4] =
    [int3a(0x20).fixed(1), int(0xc4).immediate().fixed(2), int3a(0x22).fixed(4), int3a(0x22).wide().fixed(8)];
pub const EXTRACT: [Opcode; 4] = [
    int3a(0x14).form(Form::Out).fixed(1).general(),
    int3a(0x15).form(Form::Out).fixed(2).general(),
    int3a(0x16).form(Form::Out).fixed(4).general(),
    int3a(0x16).form(Form::Out).wide().fixed(8).general(),
];
pub const INSERT_FLOAT: Opcode = int3a(0x21).fixed(4);
pub const INSERT_BLOCK: Opcode = int3a(0x38).fixed(16);
pub const EXTRACT_BLOCK: Opcode = int3a(0x39).form(Form::Out).fixed(16);
pub const EXTRACT_HALF: Opcode = int3a(0x3b).form(Form::Out).fixed(32);

pub const MOVE: Opcode = op(0, 1, 0x28);
pub const LOAD: Opcode = op(0, 1, 0x10);
pub const STORE: Opcode = op(0, 1, 0x11);
pub const LOAD_EIGHT: Opcode = op(2, 1, 0x7e).fixed(8);
pub const STORE_EIGHT: Opcode = int(0xd6).fixed(8);
pub const LOAD_MASKED: Opcode = op(3, 1, 0x6f).unary().masked();
pub const STORE_MASKED: Opcode = op(3, 1, 0x7f).form(Form::Out).masked();
pub const GATHER: Opcode = int38(0x90).form(Form::Gather).fixed(4);
pub const STREAM: Opcode = int(0xe7).form(Form::Stream);
pub const TEST: Opcode = int38(0x17).form(Form::Test);
pub const TEST_TO_MASK: Opcode = int38(0x27).form(Form::Test);
pub const SET_MASK: Opcode = op(3, 1, 0x92).form(Form::SetMask).wide();
pub const TEST_MASK: Opcode = op(0, 1, 0x98).form(Form::TestMask);
pub const FILL_MASK: Opcode = op(0, 1, 0x46);
/// The prefix says which way.
pub const SHIFT_GENERAL: Opcode = int38(0xf7);
pub const PREFETCH: Opcode = op(0, 1, 0x18).form(Form::Prefetch);
pub const FENCE: Opcode = op(0, 1, 0xae).form(Form::Fence);
