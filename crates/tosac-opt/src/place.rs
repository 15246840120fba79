//! Chooses each tensor's layout from what its readers want, and adds the kernels that this needs:
//! conversions where readers disagree, and the filling of halos.

use tosac_ir::{DType, Error, Result, limits};
use tosac_target::{Dot, Target};

use crate::expr::{Body, Id, Kind, Op, Range, Term};
use crate::kernel::{
    Anchor, Convolution, Edge, Home, Kernel, KernelGraph, Source, Step, TensorId, Weights, walk,
};
use crate::layout::{Layout, VECTOR_PIXELS};

/// What a reader needs of a tensor's layout.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// The storage type and offset, if they matter.
    storage: Option<(DType, i64)>,
    halo: [usize; 4],
    dense: bool,
    block: Option<[usize; 3]>,
    /// Whether it reads a few bytes past the end, which only the arena allows.
    over_reads: bool,
}

/// The demands that a tensor has accepted.
#[derive(Clone, Copy, Default)]
struct Settled {
    storage: bool,
    dense: bool,
}

pub fn choose_layouts(graph: &mut KernelGraph, target: &Target) -> Result<()> {
    let mut placer = Placer { settled: vec![Settled::default(); graph.tensors.len()], graph, target };
    let (mut steps, mut reset) =
        (std::mem::take(&mut placer.graph.steps), std::mem::take(&mut placer.graph.reset));
    walk(&steps, &mut |kernel| placer.pin_indexed(kernel));
    for steps in [&mut steps, &mut reset] {
        *steps = placer.place(std::mem::take(steps));
    }
    placer.block_the_rest();
    for steps in [&mut steps, &mut reset] {
        apply_offsets(graph, steps);
    }
    (graph.steps, graph.reset) = (steps, reset);
    match graph.tensors.iter().find(|edge| edge.bytes() > limits::MAX_BYTES) {
        Some(Edge { ty, .. }) => Err(Error::new(format!(
            "with its padding, {ty} takes more than the limit of {} bytes",
            limits::MAX_BYTES
        ))),
        None => Ok(()),
    }
}

struct Placer<'a> {
    graph: &'a mut KernelGraph,
    target: &'a Target,
    settled: Vec<Settled>,
}

impl Placer<'_> {
    /// Tensors that are indexed by data stay dense.
    fn pin_indexed(&mut self, kernel: &Kernel) {
        let mut pin = |body: &Body, terms: Vec<Id>| {
            for id in terms {
                if let Term::Gather { tensor, .. } = body.term(id) {
                    self.settled[tensor.0].dense = true;
                }
            }
        };
        pin(&kernel.body, kernel.terms());
        if let Anchor::Reduction(reduction) = &kernel.anchor {
            pin(&reduction.body, reduction.body.needed(&[reduction.term]));
        }
        if let Anchor::Routine(_) = kernel.anchor {
            for tensor in kernel.reads().into_iter().chain([kernel.destination]) {
                self.settled[tensor.0] = Settled { storage: true, dense: true };
            }
        }
        if let Anchor::Attention(_) | Anchor::Table(_) = kernel.anchor {
            for tensor in kernel.anchor.reads() {
                self.settled[tensor.0] = Settled { storage: true, dense: true };
            }
        }
        self.settled[kernel.destination.0].dense |= kernel.scatter.is_some();
    }

    fn place(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let mut placed = Vec::new();
        for step in steps {
            let step = match step {
                Step::Kernel(mut kernel) => {
                    let origins = kernel.origins.iter().take(1).cloned().collect::<Vec<_>>();
                    let helpers = self.satisfy(&mut kernel).into_iter();
                    placed.extend(
                        helpers.map(|it| Step::Kernel(Box::new(Kernel { origins: origins.clone(), ..it }))),
                    );
                    Step::Kernel(kernel)
                }
                Step::If { condition, then, otherwise } => {
                    Step::If { condition, then: self.place(then), otherwise: self.place(otherwise) }
                }
                Step::While { test, condition, body } => {
                    Step::While { test: self.place(test), condition, body: self.place(body) }
                }
                Step::Assert { .. } => step,
            };
            placed.push(step);
        }
        placed
    }

    /// Gives the anchor's operands the layouts that it needs, and returns the kernels to run before it.
    fn satisfy(&mut self, kernel: &mut Kernel) -> Vec<Kernel> {
        let mut before = Vec::new();
        // A depthwise convolution takes four taps of bytes at a time if its channels fill most of four vectors.
        let in_bytes = self.target.packs_fours() && kernel.shape.last() > Some(&(2 * self.target.widest()));
        match &mut kernel.anchor {
            Anchor::Contraction(it) | Anchor::Window(it)
                if self.target.stages_rows() && matches!(it.weights, Weights::Constant(_)) =>
            {
                self.provide_source(&mut it.input, Demand::default(), &mut before);
            }
            Anchor::Window(it) if self.target.multiplies_by_lane() && it.kind == Kind::I32 => {
                let demand = Demand { storage: self.storage(it), halo: it.input.pad, ..Demand::default() };
                self.provide_source(&mut it.input, demand, &mut before);
            }
            Anchor::Contraction(convolution) => {
                convolution.dot =
                    self.target.multiplies.dots.iter().copied().find(|&dot| self.suits(convolution, dot));
                let Source { shape, pad, .. } = convolution.input;
                let group = convolution.dot.map_or(1, Dot::group);
                let demand = Demand {
                    storage: self.storage(convolution),
                    halo: pad,
                    over_reads: shape[3] % group != 0,
                    block: self
                        .block(&convolution.input)
                        .filter(|_| matches!(convolution.weights, Weights::Constant(_))),
                    ..Demand::default()
                };
                self.provide_source(&mut convolution.input, demand, &mut before);
                if let Weights::Activation(weights) = &mut convolution.weights {
                    let storage = convolution.dot.map(|_| (DType::I16, convolution.weight_zero_point));
                    let demand =
                        Demand { storage, dense: true, over_reads: storage.is_some(), ..Demand::default() };
                    *weights = self.provide(*weights, None, demand, &mut before);
                }
            }
            Anchor::Window(convolution) => {
                let paired = self.target.multiplies.dots.contains(&Dot::I16) && self.target.widest() > 1;
                let block = self.block(&convolution.input);
                let by_pixels = block.is_some_and(|block| block[2] == self.target.widest())
                    && self.graph.edge(convolution.input.tensor).ty.shape == convolution.input.shape;
                let dot = match self.target.multiplies.dots.first() {
                    Some(&dot)
                        if by_pixels || in_bytes && dot == Dot::U8 && self.has_signed_bytes(convolution) =>
                    {
                        Some(dot)
                    }
                    _ => paired.then_some(Dot::I16),
                };
                convolution.dot = dot.filter(|&dot| self.suits(convolution, dot));
                let halo = if by_pixels { convolution.input.pad } else { [0; 4] };
                let (storage, over_reads) = (self.storage(convolution), convolution.dot.is_some());
                let demand = Demand { storage, halo, block, over_reads, dense: false };
                self.provide_source(&mut convolution.input, demand, &mut before);
            }
            Anchor::Reduction(reduction) => {
                if let Some(mut window) = reduction.window.clone().filter(|window| window.pad != [0; 4]) {
                    let (old, halo) = (window.tensor, window.pad);
                    self.provide_source(&mut window, Demand { halo, ..Demand::default() }, &mut before);
                    reduction.rebuild(|from, into, id, _| match from.term(id) {
                        Term::Load(tensor, at) if *tensor == old => Some(into.insert(
                            Term::Load(window.tensor, at.clone()),
                            from.kind(id),
                            from.range(id),
                        )),
                        _ => None,
                    });
                    reduction.window = Some(window);
                }
            }
            Anchor::None | Anchor::Halo(_) | Anchor::Routine(_) | Anchor::Attention(_) | Anchor::Table(_) => {
            }
        }
        before
    }

    /// The target's blocks, for an image that fills a fair part of them.
    fn block_for(&self, dtype: DType, shape: &[usize]) -> Option<[usize; 3]> {
        let &[_, rows, columns, channels] = shape else { return None };
        let suits = rows * columns >= VECTOR_PIXELS
            && channels >= 8
            && (dtype.size() == 1 || !self.target.vectors.integers_only);
        self.target.layouts.block.filter(|_| suits)
    }

    fn block(&self, source: &Source) -> Option<[usize; 3]> {
        self.block_for(self.graph.edge(source.tensor).ty.dtype, &source.shape)
    }

    /// Blocks every other image too, so that only the model's ends are converted.
    fn block_the_rest(&mut self) {
        for tensor in (0..self.graph.tensors.len()).map(TensorId) {
            let ty = &self.graph.edge(tensor).ty;
            self.accept(tensor, Demand { block: self.block_for(ty.dtype, &ty.shape), ..Demand::default() });
            let layout = &mut self.graph.tensors[tensor.0].layout;
            if layout.block.is_some() {
                layout.halo[2] = layout.halo[2].next_multiple_of(VECTOR_PIXELS);
            }
        }
    }

    /// The values of an operand less its zero point, padding included.
    fn centred(&self, tensor: TensorId, zero_point: i64) -> Range {
        self.graph.edge(tensor).range.shifted(-zero_point).union(Range(0, 0))
    }

    fn suits(&self, convolution: &Convolution, dot: Dot) -> bool {
        let Source { tensor, fill, .. } = convolution.input;
        let narrow = self.graph.edge(tensor).ty.dtype.size() == 1;
        let halves = Range(i16::MIN.into(), i16::MAX.into());
        let weights = match &convolution.weights {
            Weights::Constant(weights) => (weights.dtype().size() == 1, true),
            Weights::Activation(weights) => (self.graph.edge(*weights).ty.dtype.size() == 1, false),
        };
        match (dot, weights) {
            _ if convolution.kind != Kind::I32 => false,
            (Dot::I16, (true, _)) => {
                (self.target.layouts.widen || !narrow) && self.centred(tensor, fill).within(halves)
            }
            (Dot::U8 | Dot::I8, (true, true)) => narrow,
            _ => false,
        }
    }

    /// Whether the input is bytes, and the weights are `i8` once they have lost their zero point.
    fn has_signed_bytes(&self, it: &Convolution) -> bool {
        let is_signed = matches!(&it.weights, Weights::Constant(weights) if matches!(
            (weights.dtype(), it.weight_zero_point),
            (DType::I8 | DType::I4, 0) | (DType::U8, 128)
        ));
        is_signed && self.graph.edge(it.input.tensor).ty.dtype.size() == 1
    }

    /// The storage type and offset in which a convolution wants its input.
    fn storage(&self, convolution: &Convolution) -> Option<(DType, i64)> {
        let dtype = self.graph.edge(convolution.input.tensor).ty.dtype;
        let least = Range::stored(dtype).0;
        match convolution.dot {
            Some(Dot::U8 | Dot::Halves) => Some((DType::U8, least)),
            Some(Dot::I8) => Some((DType::I8, least + 128)),
            Some(Dot::I16) => Some((DType::I16, convolution.input.fill)),
            None => (self.target.layouts.widen && dtype.size() == 1)
                .then_some((DType::I16, convolution.input.fill)),
        }
    }

    fn provide_source(&mut self, source: &mut Source, demand: Demand, before: &mut Vec<Kernel>) {
        source.tensor = self.provide(source.tensor, Some(source.shape), demand, before);
        if demand.halo != [0; 4] {
            before.push(Kernel {
                anchor: Anchor::Halo(demand.halo),
                ..self.graph.fill(source.tensor, source.fill)
            });
        }
    }

    /// `tensor` itself if it can meet `demand` when seen as `shape`, or else a copy that does.
    fn provide(
        &mut self,
        tensor: TensorId,
        shape: Option<[usize; 4]>,
        demand: Demand,
        before: &mut Vec<Kernel>,
    ) -> TensorId {
        let mut ty = self.graph.edge(tensor).ty.clone();
        let reshaped = shape.is_some_and(|shape| ty.shape != shape);
        let wish = if reshaped { Demand { dense: true, block: None, ..demand } } else { demand };
        if self.accept(tensor, wish) {
            return tensor;
        }
        ty.shape = shape.map_or(ty.shape, Vec::from);
        let copy = self.graph.add(&ty, Home::Temporary);
        self.graph.tensors[copy.0].range = self.graph.edge(tensor).range;
        self.settled.push(Settled::default());
        self.accept(copy, demand);
        before.push(self.graph.copy(tensor, copy));
        copy
    }

    /// Changes a tensor's layout to meet `demand`, unless that breaks a demand that it already meets.
    fn accept(&mut self, tensor: TensorId, demand: Demand) -> bool {
        let (edge, settled) = (&mut self.graph.tensors[tensor.0], &mut self.settled[tensor.0]);
        let old = edge.layout;
        let (storage, offset) = demand.storage.unwrap_or((old.storage, old.offset));
        let halo = std::array::from_fn(|side| old.halo[side].max(demand.halo[side]));
        let new = Layout { storage, offset, halo, block: old.block.or(demand.block) };
        let conflicts = settled.storage && (storage, offset) != (old.storage, old.offset)
            || (settled.dense || demand.dense) && !new.is_dense()
            || edge.home != Home::Temporary && (new != old || demand.over_reads);
        if !conflicts {
            edge.layout = new;
            *settled = Settled {
                storage: settled.storage || demand.storage.is_some(),
                dense: settled.dense || demand.dense,
            };
        }
        !conflicts
    }
}

/// Makes loads and stores add and take off their tensors' offsets.
fn apply_offsets(graph: &KernelGraph, steps: &mut [Step]) {
    let load = |from: &Body, into: &mut Body, id: Id, operands: &[Id]| {
        let offset = graph.edge(from.term(id).tensor()?).layout.offset;
        (offset != 0).then(|| {
            let stored = into.insert(
                from.term(id).with_operands(operands),
                Kind::I32,
                from.range(id).shifted(-offset),
            );
            into.with(Op::Add, stored, offset)
        })
    };
    for step in steps {
        match step {
            Step::Kernel(kernel) => {
                let offset = graph.edge(kernel.destination).layout.offset;
                if offset != 0 {
                    kernel.result = kernel.body.with(Op::Sub, kernel.result, offset);
                }
                kernel.rebuild(load);
                if let Anchor::Reduction(reduction) = &mut kernel.anchor {
                    reduction.rebuild(load);
                }
            }
            Step::If { then: first, otherwise: second, .. }
            | Step::While { test: first, body: second, .. } => {
                apply_offsets(graph, first);
                apply_offsets(graph, second);
            }
            Step::Assert { .. } => {}
        }
    }
}
