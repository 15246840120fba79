//! The parts that schedules write their loops from: addresses, vector loads and stores, and a kernel's
//! element-wise terms. They append to the caller's builder, and do not know how the loops were chosen.

mod access;
mod body;
pub mod crossed;
pub mod lanes;
mod lookup;
mod packed;
pub mod products;
mod rare;
pub mod run;
mod span;

use std::ops::Deref;

pub use access::word;
pub use body::{Point, Values};
pub use span::{LANE, Span};
use tosac_ir::DType;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Source, TensorId};
use tosac_target::Target;

use crate::job::Job;
use crate::loops::{Builder, Place};
use crate::pack::Filters;
use crate::plan::Portion;

/// Where a job's operands are in the function that is being written.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub job: Job<'a>,
    pub operands: &'a Operands,
    /// What each of the schedule's recipes made.
    pub weights: &'a [Place],
    /// For a bias that depends on more than a [`crate::pack::Summary`].
    pub filters: Option<&'a Filters>,
}

/// The tensors of a function.
#[derive(Default)]
pub struct Operands {
    /// The argument of the first that is read. The others follow it, then the destination, then the workspace.
    pub first: usize,
    pub reads: Vec<TensorId>,
    pub rings: Vec<Ring>,
}

/// The latest rows of a tensor that never leaves the scratch.
pub struct Ring {
    pub tensor: TensorId,
    pub place: Place,
    pub rows: usize,
    /// Elements from one row to the next.
    pub pitch: usize,
    /// Whether a row is any `pitch` consecutive elements. Otherwise it is one of an NHWC tensor's.
    pub is_flat: bool,
}

impl<'a> Deref for Frame<'a> {
    type Target = Job<'a>;

    fn deref(&self) -> &Job<'a> {
        &self.job
    }
}

/// The alignment of a table of this type.
pub fn table_alignment(target: &Target, storage: DType) -> usize {
    match target.widest() {
        _ if target.gpu.is_some() => Portion::UNIT,
        1 => storage.size().max(4),
        _ => target.alignment(),
    }
}

impl Frame<'_> {
    /// Adds `values` to the function's tables. Floats are given as their bits.
    pub fn table(&self, b: &mut Builder, storage: DType, values: impl IntoIterator<Item = i64>) -> Place {
        let values = values.into_iter();
        let mut bytes = Vec::with_capacity(values.size_hint().0 * storage.size());
        values.for_each(|value| bytes.extend_from_slice(&value.to_le_bytes()[..storage.size()]));
        b.table(storage, table_alignment(self.target, storage), &bytes)
    }

    /// Reserves part of the thread's scratch.
    pub fn scratch(&self, b: &mut Builder, storage: DType, bytes: usize) -> Place {
        b.scratch(storage, bytes.next_multiple_of(self.target.alignment()))
    }

    /// The element at `position` in the memory of a tensor that the function reads.
    pub fn input(&self, tensor: TensorId, position: Index) -> Place {
        let number =
            self.operands.reads.iter().position(|&read| read == tensor).expect("the kernel reads it");
        self.argument(number, tensor, position)
    }

    /// The memory that the function has to itself while it runs.
    pub fn workspace(&self, b: &mut Builder, storage: DType, bytes: usize) -> Place {
        b.workspace(self.operands.first + self.operands.reads.len() + 1, storage, bytes)
    }

    fn argument(&self, number: usize, tensor: TensorId, position: Index) -> Place {
        let storage = self.edge(tensor).layout.storage;
        Place {
            argument: self.operands.first + number,
            storage,
            bytes: position * storage.size(),
            offset: None,
        }
    }

    fn in_ring(&self, tensor: TensorId, at: impl FnOnce() -> Vec<Index>) -> Option<Place> {
        let Ring { place, rows, pitch, is_flat, .. } =
            self.operands.rings.iter().find(|ring| ring.tensor == tensor)?;
        let (at, shape) = (at(), &self.edge(tensor).ty.shape);
        let (row, column) = match is_flat {
            true => Index::linear(&at, shape).div_rem(*pitch),
            false => (at[1].clone(), Index::linear(&at[2..], &shape[2..])),
        };
        Some(place.plus(row.div_rem(*rows).1 * *pitch + column))
    }

    /// The element that a term loads from `coordinates` when the kernel's counters are `at`.
    pub fn loaded(&self, tensor: TensorId, coordinates: &[Index], at: &[Index]) -> Place {
        self.in_ring(tensor, || coordinates.iter().map(|it| it.at(at)).collect())
            .unwrap_or_else(|| self.input(tensor, self.edge(tensor).address(coordinates).at(at)))
    }

    /// The element of an anchor's input at NHWC coordinates.
    pub fn pixel(&self, source: &Source, at: &[Index; 4]) -> Place {
        self.in_ring(source.tensor, || at.to_vec()).unwrap_or_else(|| {
            self.input(source.tensor, self.edge(source.tensor).layout.address(&source.shape, at))
        })
    }

    /// The element under the tap `(y, x)` of the output pixel `at`, and then `element` further along the channels.
    pub fn under(&self, it: &Convolution, at: &[Index], tap: &[Index], element: Index) -> Place {
        let [row, column] = [0, 1].map(|axis| it.source(axis, at[1 + axis].clone(), tap[axis].clone()));
        self.pixel(&it.input, &[at[0].clone(), row, column, element])
    }

    /// Where the result for a point of the kernel's shape goes.
    pub fn output(&self, at: &[Index]) -> Place {
        self.destination(&self.kernel.coordinates.iter().map(|it| it.at(at)).collect::<Vec<_>>())
    }

    /// The element of the destination at its own coordinates.
    pub fn destination(&self, at: &[Index]) -> Place {
        let tensor = self.kernel.destination;
        self.in_ring(tensor, || at.to_vec()).unwrap_or_else(|| {
            self.argument(self.operands.reads.len(), tensor, self.edge(tensor).address(at))
        })
    }
}
