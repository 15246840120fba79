//! The loop IR: typed loops over typed vectors.
//!
//! Every lane has 32 or 64 bits. Narrow types exist only in memory, or packed inside the operands of a
//! [`Dot`] or an [`Expr::Packed`]. A scalar is a vector of one lane.

mod builder;
mod instruction;
mod matrix;
mod merge;
mod multiply;
mod nest;
mod print;
mod probes;
mod verify;

pub use builder::{Builder, Reserved};
pub use instruction::Instruction;
pub use matrix::MatrixStep;
pub use nest::Tile;
use smallvec::{SmallVec, smallvec};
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

pub type Operands = SmallVec<[Var; 4]>;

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
    /// Replaces each of the bytes that are packed in the lanes by its entry in a table of 256.
    PackedTable {
        place: Place,
        indices: Var,
    },
    /// Saturates a pair of vectors to `i8`, and gives their entries in a table of bytes as packed `u16`.
    /// The table has eight rows of 32 bytes: 16 entries from -128 on, then 16 from 0 on. Each row is stored as its
    /// exclusive or with the row before.
    TablePair {
        place: Place,
        indices: [Var; 2],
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
    /// Takes an accumulator and two vectors of packed `i16` activations. Adds each to the other's vector of weights,
    /// and accumulates the [`Dot::I16`] of the two sums.
    CrossedDot {
        weights: [Place; 2],
        operands: [Var; 3],
    },
    /// Accumulator, activation and weight. Floats may round once or twice. Only shaders keep it to the end.
    MulAdd([Var; 3]),
    /// From two vectors of packed `i16`, the pairs `(a[i], b[i])` of one part, in the target's pair order.
    Interleave {
        part: usize,
        a: Var,
        b: Var,
    },
    /// From each 16 bytes of two vectors, the pairs `(a[i], b[i])` of the first eight or of the last.
    InterleaveBytes {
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
    /// Asks for a cache line, which need not exist. A target may ignore it.
    Prefetch(Place, Level),
    Matrix(MatrixStep),
    /// Runs `counter` over `start..end`.
    For {
        counter: Counter,
        start: Index,
        end: Index,
        body: Vec<Statement>,
    },
    /// Runs `body` once, with `counter` at the value of a scalar that is below its extent. This is how data gets to
    /// bound loops and to move their addresses.
    Given {
        counter: Counter,
        value: Var,
        body: Vec<Statement>,
    },
    /// Runs `counter` over the tasks that the caller asks for.
    Tasks {
        counter: Counter,
        body: Vec<Statement>,
    },
    /// Runs `body` on each of a workgroup's threads at once. It is all that its task does.
    Threads {
        counter: Counter,
        body: Vec<Statement>,
    },
    /// Waits for the workgroup's other threads, and for their stores to the scratch.
    Barrier,
    /// Runs `body` unless every lane of `mask` is zero.
    IfAny {
        mask: Var,
        body: Vec<Statement>,
    },
    /// Runs `body` for as long as `condition`, a scalar accumulator that the body sets, is not zero.
    While {
        condition: Var,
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

/// One of the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    First = 1,
    Second = 2,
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
    /// What a shader binds. A function that has none of these is printed as C.
    pub bindings: Vec<Binding>,
}

/// An argument of a shader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub argument: usize,
    /// Whether any kernel writes to the buffer that it is in.
    pub writable: bool,
}

impl Expr {
    /// The values that the expression reads.
    pub fn operands(&self) -> Operands {
        match self {
            Self::Literal(_) | Self::Position(_) => Operands::new(),
            Self::Copy(a)
            | Self::Splat(a)
            | Self::Lane(a, _)
            | Self::Table { indices: a, .. }
            | Self::PackedTable { indices: a, .. }
            | Self::Extend { words: a, .. } => smallvec![*a],
            Self::Assemble(all) | Self::Apply(_, all) | Self::Instruction(_, all) => {
                Operands::from_slice(all)
            }
            Self::Shuffle(a, b, _) | Self::Interleave { a, b, .. } | Self::InterleaveBytes { a, b, .. } => {
                smallvec![*a, *b]
            }
            Self::Load { place, .. } => place.offset.into_iter().collect(),
            Self::Gather { place, offsets } => place.offset.into_iter().chain([*offsets]).collect(),
            Self::Packed(_, _, both) | Self::TablePair { indices: both, .. } => Operands::from_slice(both),
            Self::Dot(_, all) | Self::CrossedDot { operands: all, .. } | Self::MulAdd(all) => {
                Operands::from_slice(all)
            }
        }
    }
}

impl Statement {
    /// The blocks directly inside it.
    pub fn blocks(&self) -> Vec<&[Self]> {
        match self {
            Self::For { body, .. }
            | Self::Tasks { body, .. }
            | Self::Threads { body, .. }
            | Self::Given { body, .. }
            | Self::IfAny { body, .. }
            | Self::While { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::For { body, .. }
            | Self::Tasks { body, .. }
            | Self::Threads { body, .. }
            | Self::Given { body, .. }
            | Self::IfAny { body, .. }
            | Self::While { body, .. } => vec![body],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    /// Where it loads or stores, if it is a plain load or a store.
    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::Let(_, Expr::Load { place, .. }) | Self::Store { place, .. } => Some(place),
            _ => None,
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

    /// Every statement at any depth, in the order of the text.
    pub fn statements(&self) -> Vec<&Statement> {
        let (mut all, mut pending) = (Vec::new(), self.body.iter().rev().collect::<Vec<_>>());
        while let Some(statement) = pending.pop() {
            pending.extend(statement.blocks().into_iter().flatten().rev());
            all.push(statement);
        }
        all
    }

    /// The threads in each task.
    pub fn threads(&self) -> usize {
        let extent = |statement: &Statement| match statement {
            Statement::Threads { counter, .. } => Some(counter.extent),
            _ => None,
        };
        self.statements().into_iter().find_map(extent).unwrap_or(1)
    }
}
