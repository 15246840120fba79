//! What an instruction set supplies: its choice of vector instructions, and their bytes.

use tosac_codegen::loops::{Format, Instruction};
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_target::Dot;

use crate::code::{Access, Address, Class, Code, Condition, Inst, Reg};

/// Of two vectors of 32-bit lanes that are written only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub op: Op,
    pub kind: Kind,
    pub bytes: usize,
    pub operands: [Reg; 2],
}

/// Vector operations on single registers of `bytes`. What answers `None` is built from the others.
pub trait Selector {
    type Opcode: Copy;

    fn code(&mut self) -> &mut Code<Self::Opcode>;

    /// `kind` is that of the last operand. A comparison of 64-bit lanes gives 64-bit masks, and their select
    /// takes such. With four `bytes`, only the first lane counts.
    fn apply(&mut self, op: Op, kind: Kind, bytes: usize, operands: &[Reg]) -> Option<Reg>;
    /// The floats' nearest integers, with ties to even.
    fn round_to_integers(&mut self, floats: Reg, bytes: usize) -> Reg;
    /// `min(high, max(low, floats))`, if that is cheaper than its parts.
    fn clamp_floats(&mut self, _floats: Reg, _bounds: [f32; 2], _bytes: usize) -> Option<Reg> {
        None
    }
    /// A select on a comparison, if the two are cheaper together.
    fn choose(&mut self, _comparison: Comparison, _then: Reg, _otherwise: Reg) -> Option<Reg> {
        None
    }
    /// [`Self::any`] of a comparison, if the two are cheaper together.
    fn any_where(&mut self, _comparison: Comparison) -> Option<()> {
        None
    }
    /// A scalar from `i64` to `f32`, or back.
    fn convert_wide(&mut self, to: Kind, scalar: Reg) -> Reg;
    fn packed(&mut self, op: Op, dtype: DType, bytes: usize, operands: [Reg; 2]) -> Option<Reg>;
    fn dot(&mut self, dot: Dot, bytes: usize, operands: [Reg; 3]) -> Option<Reg>;
    fn instruction(&mut self, _instruction: Instruction, _operands: &[Reg]) -> Option<Reg> {
        None
    }
    /// Sets [`Condition::Unequal`] if any lane of the mask is set.
    fn any(&mut self, mask: Reg, bytes: usize);

    fn splat(&mut self, kind: Kind, scalar: Reg, bytes: usize) -> Reg;
    fn lane(&mut self, kind: Kind, vector: Reg, lane: usize, bytes: usize) -> Reg;
    /// The lanes after the scalars are zero.
    fn assemble(&mut self, kind: Kind, scalars: &[Reg], bytes: usize) -> Reg;
    /// Picks 32-bit lanes.
    fn shuffle(&mut self, a: Reg, b: Reg, picks: &[usize]) -> Reg;
    /// Elements of `size` bytes.
    fn interleave(&mut self, size: usize, part: usize, a: Reg, b: Reg, bytes: usize) -> Reg;
    /// Fills a vector from the narrow elements at the start of another.
    fn widen(&mut self, storage: DType, format: Format, narrow: Reg, bytes: usize) -> Reg;
    /// One half of the lanes, extended to 64 bits.
    fn widen_half(&mut self, part: usize, words: Reg, bytes: usize) -> Reg;
    /// Packs vectors into the first elements of a register. Floats become `f16`.
    fn narrow(
        &mut self,
        storage: DType,
        kind: Kind,
        values: &[Reg],
        clamp: Option<Range>,
        bytes: usize,
    ) -> Option<Reg>;

    /// Reads `count` bytes, which no [`Access`] does, into the start of a vector of zeros.
    fn load_part(&mut self, address: Address, count: usize, bytes: usize) -> Reg;
    fn store_part(&mut self, address: Address, value: Reg, count: usize);
    /// The address has no index.
    fn gather(&mut self, _storage: DType, _address: Address, _offsets: Reg, _bytes: usize) -> Option<Reg> {
        None
    }
    fn packed_table(&mut self, _table: Address, _indices: Reg, _bytes: usize) -> Option<Reg> {
        None
    }
    fn table_pair(&mut self, _table: Address, _indices: [Reg; 2], _bytes: usize) -> Option<Reg> {
        None
    }
    /// Stores a multiple of 16 bytes past the caches, or declines.
    fn stream(&mut self, _address: Address, _value: Reg, _count: usize) -> Option<()> {
        None
    }
    /// Asks for a cache line, for the first `level` or the second.
    fn prefetch(&mut self, _address: Address, _level: usize) {}
    fn matrix(&mut self, _step: &tosac_codegen::loops::MatrixStep, _address: Option<Address>) {
        unreachable!("the target has no matrix registers")
    }
    /// Orders what was streamed before later stores.
    fn fence(&mut self) {}
}

/// The pieces of 8, 4, 2 and 1 bytes that make up fewer than 16, each with its offset.
pub fn pieces(count: usize) -> impl Iterator<Item = (usize, usize)> {
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |size| count & size != 0)
        .map(move |size| (size, count & !(2 * size - 1)))
}

/// Whether a narrow element is extended with its sign. The bits of a float are not.
pub fn extends_sign(storage: DType) -> bool {
    Range::stored(storage).0 < 0
}

/// The integers that a narrow storage type is packed as.
pub fn as_integers(storage: DType) -> DType {
    let signed = if storage.size() == 1 { DType::I8 } else { DType::I16 };
    if extends_sign(storage) { signed } else { signed.to_unsigned() }
}

/// What is left of a clamp after narrowing has saturated.
pub fn binding_sides(clamp: Option<Range>, storage: DType) -> impl Iterator<Item = (Op, i64)> {
    let whole = Range::stored(storage);
    let Range(low, high) = clamp.unwrap_or(whole);
    [(low > whole.0).then_some((Op::Max, low)), (high < whole.1).then_some((Op::Min, high))]
        .into_iter()
        .flatten()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Register(u8),
    Stack,
    /// The start of the kernel's bytes, where its constants are.
    Constants,
}

/// An address after allocation.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub base: Base,
    /// A register and its shift.
    pub index: Option<(u8, u8)>,
    pub offset: i32,
    /// Whether four bytes stand for a vector.
    pub repeated: bool,
}

impl Location {
    pub fn new(base: Base, offset: i32) -> Self {
        Self { base, index: None, offset, repeated: false }
    }
}

/// The registers and memory that an instruction was given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    pub result: u8,
    pub sources: [u8; 3],
    /// Its own address, or the source that stayed in memory.
    pub memory: Option<Location>,
    /// See [`Rules::turns`](crate::code::Rules::turns).
    pub turned: bool,
}

/// Writes a kernel's bytes. Loads, stores, copies and constants leave the condition as it is.
pub trait Encoder {
    type Opcode: Copy;
    /// Where [`Self::enter`] leaves [`Reg::PARAMETERS`].
    const PARAMETERS: [u8; 4];
    /// Whether vectors are given out from the last register down, for the sake of [`Rules::low`](crate::code::Rules::low).
    const SPARES_LOW_VECTORS: bool = false;

    /// The registers that may be given out, as bits.
    fn registers(&self, class: Class) -> u32;
    fn bytes(&mut self) -> &mut Vec<u8>;

    fn enter(&mut self);
    /// Returns, and tells the entry how many bytes of stack were used.
    fn leave(&mut self, frame: usize);

    fn copy(&mut self, class: Class, bytes: u8, to: u8, from: u8);
    fn integer(&mut self, to: u8, value: i64);
    fn zero(&mut self, to: u8);
    fn load(&mut self, access: Access, bytes: u8, to: u8, from: Location);
    fn store(&mut self, access: Access, to: Location, from: u8);
    /// Scalar work, comparisons and the instruction set's own.
    fn encode(&mut self, inst: &Inst<Self::Opcode>, operands: Operands);

    /// A place to jump to. The start of an innermost loop is padded to where it runs best.
    fn label(&mut self, innermost: bool) -> usize;
    fn jump_back(&mut self, condition: Condition, to: usize);
    /// Jumps ahead always, or `unless` a condition holds. Returns what [`Self::land`] takes.
    fn jump(&mut self, unless: Option<Condition>) -> usize;
    fn land(&mut self, jump: usize);
}
