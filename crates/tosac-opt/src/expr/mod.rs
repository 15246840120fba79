//! A kernel's element-wise work: a graph of scalar expressions, each with a known range.
//!
//! Terms are shared, simplified as they are made, and come after their operands.

mod fit;
mod legalize;
mod op;
mod rescale;
mod rounding;
mod simplify;
mod soft;
mod staircase;
mod strict;

use std::sync::Arc;

use foldhash::HashMap;
pub use legalize::{legalize, shorten_sums};
pub use op::{Kind, Op, Range};
pub use rescale::{Factor, Rescale};
pub use rounding::select_rounding;
pub use soft::without_floats;
pub use strict::strict_floats;

use crate::index::Index;

/// A tensor that terms can load: its position among those of the kernel graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub usize);

/// A term of a [`Body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One scalar value, as a function of the kernel's counters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// An integer, or the bits of a float.
    Literal(i64),
    /// A value that the schedule supplies, such as the anchor's result.
    Argument(usize),
    /// The element of a tensor at these coordinates.
    Load(TensorId, Vec<Index>),
    /// The element of a dense tensor at the position `base + offset`.
    Gather {
        tensor: TensorId,
        base: Index,
        offset: Id,
    },
    /// An entry of a list that the compiler worked out, such as a multiplier per channel.
    Parameter(Arc<[i64]>, Index),
    /// The value of an index.
    Position(Index),
    Apply(Op, Vec<Id>),
    /// An integer, limited to a range.
    Clamp(Id, Range),
    /// Replaced by simpler terms when the body is legalized for a target.
    Rescale(Rescale),
}

impl Term {
    pub fn operands(&self) -> &[Id] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Gather { offset: operand, .. } | Self::Clamp(operand, _) => std::slice::from_ref(operand),
            Self::Rescale(rescale) => std::slice::from_ref(&rescale.value),
            _ => &[],
        }
    }

    pub fn with_operands(&self, new: &[Id]) -> Self {
        let mut term = self.clone();
        match &mut term {
            Self::Apply(_, operands) => operands.copy_from_slice(new),
            Self::Gather { offset: operand, .. } | Self::Clamp(operand, _) => *operand = new[0],
            Self::Rescale(rescale) => rescale.value = new[0],
            _ => {}
        }
        term
    }

    /// The term with counter `n` replaced by `coordinates[n]`, if it has indices.
    pub fn at(mut self, coordinates: &[Index]) -> Option<Self> {
        let indices = match &mut self {
            Self::Load(_, indices) => &mut indices[..],
            Self::Gather { base: index, .. } | Self::Parameter(_, index) | Self::Position(index) => {
                std::slice::from_mut(index)
            }
            Self::Rescale(rescale) => std::slice::from_mut(&mut rescale.channel),
            _ => return None,
        };
        indices.iter_mut().for_each(|index| *index = index.at(coordinates));
        Some(self)
    }

    /// The tensor that the term reads.
    pub fn tensor(&self) -> Option<TensorId> {
        match self {
            Self::Load(tensor, _) | Self::Gather { tensor, .. } => Some(*tensor),
            _ => None,
        }
    }
}

/// The terms of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Body {
    terms: Vec<(Term, Kind, Range)>,
    known: HashMap<(Term, Kind), Id>,
}

impl Body {
    pub fn term(&self, id: Id) -> &Term {
        &self.terms[id.index()].0
    }

    pub fn kind(&self, id: Id) -> Kind {
        self.terms[id.index()].1
    }

    /// Bounds on an integer term.
    pub fn range(&self, id: Id) -> Range {
        self.terms[id.index()].2
    }

    /// The terms that `roots` need, operands first.
    pub fn needed(&self, roots: &[Id]) -> Vec<Id> {
        let mut live = vec![false; self.terms.len()];
        roots.iter().for_each(|root| live[root.index()] = true);
        for at in (0..self.terms.len()).rev() {
            if live[at] {
                self.terms[at].0.operands().iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        (0..live.len() as u32).map(Id).filter(|id| live[id.index()]).collect()
    }

    /// Adds a term as it is, on the caller's word for its range.
    pub fn insert(&mut self, term: Term, kind: Kind, range: Range) -> Id {
        let (term, range) = match kind {
            Kind::F32 => (term, kind.range()),
            _ if range.0 == range.1 => (Term::Literal(range.0), range),
            _ => (term, range),
        };
        let next = Id(self.terms.len() as u32);
        *self.known.entry((term, kind)).or_insert_with_key(|(term, _)| {
            self.terms.push((term.clone(), kind, range));
            next
        })
    }

    pub fn int(&mut self, kind: Kind, value: i64) -> Id {
        let value = kind.wrap(value);
        self.insert(Term::Literal(value), kind, Range(value, value))
    }

    pub fn float(&mut self, value: f32) -> Id {
        self.insert(Term::Literal(value.to_bits().into()), Kind::F32, Kind::F32.range())
    }

    /// An integer, or the float with these bits.
    pub fn literal(&mut self, kind: Kind, bits: i64) -> Id {
        if kind == Kind::F32 { self.float(f32::from_bits(bits as u32)) } else { self.int(kind, bits) }
    }

    /// A whole number of any kind.
    pub fn number(&mut self, kind: Kind, value: i64) -> Id {
        if kind == Kind::F32 { self.float(value as f32) } else { self.int(kind, value) }
    }

    /// The value of an integer literal.
    pub fn as_int(&self, id: Id) -> Option<i64> {
        match self.terms[id.index()] {
            (Term::Literal(value), Kind::I32 | Kind::I64, _) => Some(value),
            _ => None,
        }
    }

    /// The value of a float literal.
    pub fn as_float(&self, id: Id) -> Option<f32> {
        match self.terms[id.index()] {
            (Term::Literal(bits), Kind::F32, _) => Some(f32::from_bits(bits as u32)),
            _ => None,
        }
    }

    /// `values[index]`, or a literal if all are the same. Floats are given as their bits.
    pub fn parameter(&mut self, kind: Kind, values: impl IntoIterator<Item = i64>, index: &Index) -> Id {
        let values: Arc<[i64]> = values.into_iter().collect();
        let range = Range::of(values.iter().copied());
        let term =
            if range.0 == range.1 { Term::Literal(range.0) } else { Term::Parameter(values, index.clone()) };
        self.insert(term, kind, range)
    }

    /// A copy with only what `roots` need, simplified again; `roots` are updated to point into it.
    ///
    /// `replace` gets this body, the new one, a term of this one and its operands in the new one. It may
    /// build something in the term's place.
    pub fn rebuild(
        &self,
        roots: &mut [&mut Id],
        mut replace: impl FnMut(&Self, &mut Self, Id, &[Id]) -> Option<Id>,
    ) -> Self {
        let mut new = Self::default();
        let mut moved = vec![Id(0); self.terms.len()];
        for id in self.needed(&roots.iter().map(|root| **root).collect::<Vec<_>>()) {
            let operands: Vec<Id> = self.term(id).operands().iter().map(|old| moved[old.index()]).collect();
            moved[id.index()] =
                replace(self, &mut new, id, &operands).unwrap_or_else(|| new.copy(self, id, &operands));
        }
        roots.iter_mut().for_each(|root| **root = moved[root.index()]);
        new
    }

    /// The term `id` of `old`, on `operands` of this body, simplified again.
    pub fn copy(&mut self, old: &Self, id: Id, operands: &[Id]) -> Id {
        match old.term(id).with_operands(operands) {
            // Only the maker of a conversion from a float knows its range, so that term is kept.
            Term::Apply(op, _) if !(matches!(op, Op::Convert(_)) && self.kind(operands[0]) == Kind::F32) => {
                self.apply(op, operands)
            }
            Term::Clamp(value, bounds) => self.clamp(value, bounds),
            Term::Rescale(rescale) => self.rescale(rescale),
            other => self.insert(other, old.kind(id), old.range(id)),
        }
    }
}
