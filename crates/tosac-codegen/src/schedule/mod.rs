//! Schedules: each kind of kernel as loops. They own tiling, borders and epilogues, and ask the target only
//! for its sizes and instructions.

mod blocked;
mod body;
mod contraction;
mod crossed;
mod gpu;
mod lookup;
mod map;
mod memory;
mod nest;
mod packed;
mod padded;
mod rare;
mod reduction;
pub mod routine;
mod run;
mod tile;
mod weights;
mod window;
mod winograd;

use std::collections::HashMap;

pub use gpu::schedule_threads;
use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Term, legalize, select_rounding, shorten_sums, without_floats};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Kernel, KernelGraph, Source, TensorId};
use tosac_target::Target;

use crate::Variant;
use crate::loops::{Builder, Function, Place, SCRATCH};
use crate::plan::Window;

/// What a kernel's function needs. Its arguments are `data`, then `reads`, then the destination, then the
/// workspace if it has one.
pub struct Scheduled {
    /// Packed weights and parameters.
    pub data: Vec<u8>,
    pub reads: Vec<TensorId>,
    /// Tensors whose memory the destination may take over, since each element is read just before it is written.
    pub may_overwrite: Vec<TensorId>,
    /// Memory that it needs in the arena while it runs. Such a kernel has one task.
    pub workspace_bytes: usize,
    /// Memory that each thread needs for itself.
    pub scratch_bytes: usize,
    /// Whether the target's vectors cannot hold its values.
    pub scalar: bool,
    /// Rough processor cycles.
    pub cycles: u64,
}

pub fn schedule(
    graph: &KernelGraph,
    kernel: &Kernel,
    target: &Target,
    variant: Variant,
    threads: usize,
) -> (Function, Scheduled) {
    if let Anchor::Routine(it) = &kernel.anchor {
        return routine::schedule(graph, kernel, it, target);
    }
    let mut kernel = legalized(graph, kernel, target);
    if target.vectors.integers_only && converts_floats(graph, &kernel) {
        let mut soft = kernel.clone();
        soft.rebuild(without_floats);
        if has_only_words(&soft) {
            kernel = soft;
        }
    }
    let scalar = (target.vectors.integers_only && !has_only_words(&kernel))
        .then(|| target.clone().with(|it| (it.vectors.lanes, it.vectors.whole_accesses) = (vec![1], false)));
    let target = scalar.as_ref().unwrap_or(target);
    if let Anchor::Window(it) = &mut kernel.anchor
        && scalar.is_some()
    {
        it.dot = None;
    }
    let mut cx = Context { threads: threads.max(1), ..Context::new(graph, &kernel, target, variant) };
    match &kernel.anchor {
        Anchor::None => cx.map(),
        Anchor::Halo(sides) => cx.halo(*sides),
        Anchor::Routine(_) => unreachable!("it has been scheduled"),
        Anchor::Reduction(reduction) => cx.reduction(reduction),
        Anchor::Contraction(convolution) if cx.suits_padded() => cx.padded_contraction(convolution),
        Anchor::Window(convolution) if cx.suits_padded() => cx.padded_window(convolution),
        Anchor::Contraction(convolution) if cx.suits_winograd(convolution) => cx.winograd(convolution),
        Anchor::Contraction(convolution) => cx.contraction(convolution),
        Anchor::Window(it) if target.vectors.whole_accesses && it.dot.is_some() => cx.blocked_window(it),
        Anchor::Window(convolution) => cx.window(convolution),
    }
    let (mut function, scheduled) = cx.scheduled();
    // An ordinary store first reads its cache line, which is wasted on a result that no cache could keep.
    let vast =
        target.caches.streams_from_bytes.is_some_and(|least| graph.edge(kernel.destination).bytes() >= least);
    function.streams = vast && matches!(kernel.anchor, Anchor::None) && kernel.shape.len() == 1;
    if target.vectors.whole_accesses {
        function.merge_accesses();
    }
    (function, Scheduled { scalar: scalar.is_some(), ..scheduled })
}

/// The kernel with only the terms that the loop IR has.
fn legalized(graph: &KernelGraph, kernel: &Kernel, target: &Target) -> Kernel {
    let mut kernel = kernel.clone();
    kernel.rebuild(shorten_sums);
    let channels = match &kernel.anchor {
        Anchor::Contraction(it) | Anchor::Window(it) => it.ranges.clone(),
        _ => Vec::new(),
    };
    kernel.rebuild(legalize(target, &channels));
    kernel.rebuild(select_rounding(target));
    match &mut kernel.anchor {
        Anchor::Reduction(reduction) => reduction.rebuild(legalize(target, &[])),
        Anchor::None => map::merge_axes(graph, &mut kernel, target.widest()),
        _ => {}
    }
    kernel
}

/// Whether the kernel is a short map between floats and narrow integers, as a quantize or a dequantize is.
fn converts_floats(graph: &KernelGraph, kernel: &Kernel) -> bool {
    let ends: Vec<DType> =
        kernel.reads().into_iter().chain([kernel.destination]).map(|it| graph.edge(it).ty.dtype).collect();
    matches!(kernel.anchor, Anchor::None)
        && kernel.terms().len() <= 64
        && ends.contains(&DType::F32)
        && ends.iter().any(|dtype| dtype.is_integer() && dtype.size() <= 2)
}

/// Whether the kernel computes only with integers of up to 32 bits. It may move floats.
fn has_only_words(kernel: &Kernel) -> bool {
    let is_word = |body: &Body, id: Id| match body.term(id) {
        _ if body.kind(id) == Kind::I64 => false,
        Term::Load(..) | Term::Apply(Op::Bitcast(_), _) => true,
        term => term.operands().iter().chain([&id]).all(|&id| body.kind(id) == Kind::I32),
    };
    let words = |body: &Body, terms: Vec<Id>| terms.into_iter().all(|id| is_word(body, id));
    words(&kernel.body, kernel.terms())
        && match &kernel.anchor {
            Anchor::Reduction(it) => words(&it.body, it.body.needed(&[it.term, it.combine])),
            _ => true,
        }
}

/// How far past a tensor in the arena or the constants a kernel may read.
pub fn over_read_bytes(target: &Target) -> usize {
    match target.widest() {
        1 if target.multiplies.dots.is_empty() => 0,
        lanes => 8 * lanes,
    }
}

/// What a schedule works with.
struct Context<'a> {
    b: Builder,
    graph: &'a KernelGraph,
    target: &'a Target,
    kernel: &'a Kernel,
    variant: Variant,
    /// How many threads the tasks should suit.
    threads: usize,
    reads: Vec<TensorId>,
    data: Vec<u8>,
    /// Where each table of parameters is in `data`, by its address and a number that tells its forms apart.
    tables: HashMap<(*const i64, usize), Place>,
    workspace_bytes: usize,
    scratch_bytes: usize,
    /// Whether the anchor has read its input wherever the result would cover it.
    overwrites_input: bool,
}

impl<'a> Context<'a> {
    fn new(graph: &'a KernelGraph, kernel: &'a Kernel, target: &'a Target, variant: Variant) -> Self {
        Self {
            b: Builder::default(),
            graph,
            target,
            kernel,
            variant,
            threads: 1,
            reads: kernel.reads(),
            data: Vec::new(),
            tables: HashMap::new(),
            workspace_bytes: 0,
            scratch_bytes: 0,
            overwrites_input: false,
        }
    }

    fn scheduled(self) -> (Function, Scheduled) {
        let (may_overwrite, cycles) = (self.overwritable(), self.cycles());
        let Self { b, data, reads, workspace_bytes, scratch_bytes, .. } = self;
        let function = b.finish(reads.len() + 2 + usize::from(workspace_bytes > 0));
        (
            function,
            Scheduled { data, reads, may_overwrite, workspace_bytes, scratch_bytes, scalar: false, cycles },
        )
    }

    /// Adds `values` to the kernel's data. Floats are given as their bits.
    fn constant(&mut self, storage: DType, values: impl IntoIterator<Item = i64>) -> Place {
        let alignment = match self.target.widest() {
            _ if self.target.gpu.is_some() => Window::UNIT,
            1 => storage.size().max(4),
            _ => self.target.alignment(),
        };
        self.data.resize(self.data.len().next_multiple_of(alignment), 0);
        let place = Place { argument: 0, storage, bytes: Index::from(self.data.len()), offset: None };
        for value in values {
            self.data.extend_from_slice(&value.to_le_bytes()[..storage.size()]);
        }
        place
    }

    /// Reserves part of the thread's scratch.
    fn scratch(&mut self, storage: DType, bytes: usize) -> Place {
        let start = self.scratch_bytes;
        self.scratch_bytes += bytes.next_multiple_of(self.target.alignment());
        Place { argument: SCRATCH, storage, bytes: start.into(), offset: None }
    }

    /// The element at `position` in the memory of a tensor that the kernel reads.
    fn input(&self, tensor: TensorId, position: Index) -> Place {
        let argument = 1 + self.reads.iter().position(|&read| read == tensor).expect("the kernel reads it");
        let storage = self.graph.edge(tensor).layout.storage;
        Place { argument, storage, bytes: position * storage.size(), offset: None }
    }

    /// The element of an anchor's input at NHWC coordinates.
    fn pixel(&self, source: &Source, at: &[Index; 4]) -> Place {
        self.input(source.tensor, self.graph.edge(source.tensor).layout.address(&source.shape, at))
    }

    /// Where the result for a point of the kernel's shape goes.
    fn output(&self, at: &[Index]) -> Place {
        self.destination(
            &self.kernel.coordinates.iter().map(|coordinate| coordinate.at(at)).collect::<Vec<_>>(),
        )
    }

    /// The element of the destination at its own coordinates.
    fn destination(&self, coordinates: &[Index]) -> Place {
        let edge = self.graph.edge(self.kernel.destination);
        let storage = edge.layout.storage;
        Place {
            argument: self.reads.len() + 1,
            storage,
            bytes: edge.address(coordinates) * storage.size(),
            offset: None,
        }
    }

    fn overwritable(&self) -> Vec<TensorId> {
        let Kernel { shape, body, anchor, scatter, .. } = self.kernel;
        let written = self.output(&Index::counters(0, shape));
        let in_step = |tensor: TensorId| {
            let edge = self.graph.edge(tensor);
            edge.layout.storage.size() == written.storage.size()
                && self.kernel.terms().into_iter().all(|id| match body.term(id) {
                    Term::Load(read, at) if *read == tensor => {
                        self.input(tensor, edge.address(at)).bytes == written.bytes
                    }
                    other => other.tensor() != Some(tensor),
                })
        };
        let whole = shape.iter().product::<usize>() == self.graph.edge(self.kernel.destination).ty.elements();
        let safe = whole && scatter.is_none();
        self.reads
            .iter()
            .copied()
            .filter(|tensor| safe && !anchor.reads().contains(tensor) && in_step(*tensor))
            .chain(anchor.reads().into_iter().filter(|_| safe && self.overwrites_input))
            .collect()
    }

    fn cycles(&self) -> u64 {
        let (lanes, points) =
            (self.target.widest() as u64, self.kernel.shape.iter().product::<usize>() as u64);
        let anchor = match &self.kernel.anchor {
            Anchor::Halo(_) => return 0,
            Anchor::None | Anchor::Routine(_) => 0,
            Anchor::Contraction(it) => self.kernel.macs() / (2 * it.dot.map_or(1, |dot| dot.group() as u64)),
            Anchor::Window(_) => self.kernel.macs() * 3 / 4,
            Anchor::Reduction(it) => {
                points
                    * (it.extents.iter().product::<usize>() * (1 + it.body.needed(&[it.term]).len() / 3))
                        as u64
            }
        };
        let moved = self.data.len() as u64 + 8 * points;
        (anchor + points * (1 + self.kernel.terms().len() as u64 / 3)) / lanes + moved / 32
    }
}
