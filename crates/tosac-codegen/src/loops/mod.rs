//! The loop IR: typed loops over typed vectors.
//!
//! Every lane has 32 or 64 bits. Narrow types exist only in memory, or packed inside the operands of a
//! [`Dot`] or an [`Expr::Packed`]. A scalar is a vector of one lane.

mod builder;
mod instruction;
mod merge;
mod print;
mod probes;

pub use builder::Builder;
pub use instruction::Instruction;
use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::{Counter, Index};
use tosac_target::Dot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Type {
    pub kind: Kind,
    pub lanes: usize,
}

/// A value, or an accumulator that [`Statement::Set`] changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var(pub u32);

/// The argument of a [`Place`] in the thread's scratch.
pub const SCRATCH: usize = usize::MAX;

/// A typed location in one of the function's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub argument: usize,
    pub storage: DType,
    /// From the start of the argument.
    pub bytes: Index,
    /// A scalar count of further elements.
    pub offset: Option<Var>,
}

/// What a load puts in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Format {
    /// One element, extended.
    Element,
    /// Four bytes as they are, at any alignment.
    Word,
    /// Two `i8`, each extended to 16 bits.
    BytePair,
    /// One `f16`, as an `f32`.
    Half,
    /// One byte from each quarter of the memory: four rows of bytes become a column in each lane.
    Columns,
}

impl Format {
    /// The kind of the lanes.
    pub fn kind(self, storage: DType) -> Kind {
        match self {
            Self::Element => Kind::stored(storage),
            Self::Word | Self::BytePair | Self::Columns => Kind::I32,
            Self::Half => Kind::F32,
        }
    }

    /// The bytes of memory behind one lane.
    pub fn bytes(self, storage: DType) -> usize {
        match self {
            Self::Element => storage.size(),
            Self::Word | Self::Columns => 4,
            Self::BytePair | Self::Half => 2,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The same integer, or float bits, in every lane.
    Literal(i64),
    Position(Index),
    Copy(Var),
    Splat(Var),
    /// Scalars, one a lane. Missing ones are zero.
    Assemble(Vec<Var>),
    Lane(Var, usize),
    /// Picks lanes from two vectors laid end to end.
    Shuffle(Var, Var, Vec<usize>),
    /// Reads `count` consecutive lanes. The others hold anything.
    Load {
        place: Place,
        format: Format,
        count: usize,
    },
    /// Reads each lane at its own offset, in elements. It may read three bytes past an element.
    Gather {
        place: Place,
        offsets: Var,
    },
    /// Reads each lane from a table of 256 unsigned bytes. Only the low byte of an index counts.
    Table {
        place: Place,
        indices: Var,
    },
    /// One lane's worth each of the narrow elements that are packed in `words`, from `part` times the lanes on.
    Extend {
        storage: DType,
        part: usize,
        words: Var,
    },
    Apply(Op, Vec<Var>),
    /// An operation on each of the 8- or 16-bit elements that are packed in the lanes.
    Packed(Op, DType, [Var; 2]),
    Instruction(Instruction, Vec<Var>),
    /// Accumulator, activations and weights.
    Dot(Dot, [Var; 3]),
    /// From two vectors of packed `i16`, the pairs `(a[i], b[i])` of one part, in the target's pair order.
    Interleave {
        part: usize,
        a: Var,
        b: Var,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Let(Var, Expr),
    Set(Var, Expr),
    /// Keeps the C compiler from reordering the sums that made this accumulator.
    Pin(Var),
    /// Writes `count` elements from one vector, or from up to four in the target's pair order. Once clamped, they
    /// are in the range of the storage type. Floats that go to `f16` are rounded.
    Store {
        place: Place,
        values: Vec<Var>,
        count: usize,
        clamp: Option<Range>,
    },
    /// Runs `counter` over `start..end`.
    For {
        counter: Counter,
        start: Index,
        end: Index,
        body: Vec<Statement>,
    },
    /// Runs `counter` over the tasks that the caller asks for.
    Tasks {
        counter: Counter,
        body: Vec<Statement>,
    },
    /// Runs `body` unless every lane of `mask` is zero.
    IfAny {
        mask: Var,
        body: Vec<Statement>,
    },
    /// Chooses by whether `index < bound`.
    If {
        index: Index,
        bound: usize,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
}

/// A kernel. It writes only to its destination and to its workspace, if it has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub arguments: usize,
    /// Indexed by [`Var`].
    pub types: Vec<Type>,
    pub body: Vec<Statement>,
    pub tasks: usize,
    /// Whether whole vectors are stored past the cache. Only for targets that can.
    pub streams: bool,
    /// The counters of the loops that have probes around them.
    pub probed: Vec<Counter>,
}

impl Expr {
    /// The values that the expression reads.
    pub fn operands(&self) -> Vec<Var> {
        match self {
            Self::Literal(_) | Self::Position(_) => Vec::new(),
            Self::Copy(a)
            | Self::Splat(a)
            | Self::Lane(a, _)
            | Self::Table { indices: a, .. }
            | Self::Extend { words: a, .. } => vec![*a],
            Self::Assemble(all) | Self::Apply(_, all) | Self::Instruction(_, all) => all.clone(),
            Self::Shuffle(a, b, _) | Self::Interleave { a, b, .. } => vec![*a, *b],
            Self::Load { place, .. } => place.offset.into_iter().collect(),
            Self::Gather { place, offsets } => place.offset.into_iter().chain([*offsets]).collect(),
            Self::Packed(_, _, both) => both.to_vec(),
            Self::Dot(_, all) => all.to_vec(),
        }
    }
}

impl Place {
    /// The place this many elements further on.
    pub fn plus(&self, elements: impl Into<Index>) -> Self {
        Self { bytes: self.bytes.clone() + elements.into() * self.storage.size(), ..self.clone() }
    }
}

impl Function {
    pub fn ty(&self, var: Var) -> Type {
        self.types[var.0 as usize]
    }
}
