//! From the graph to kernels: each stored value gets the kernels that write it.

mod access;
mod anchor;
mod attention;
mod control;
mod elementwise;
mod group;
mod in_place;
mod lookup;
mod scalar;
mod table;

use std::sync::Arc;

use access::{Class, Piece, Use};
pub(crate) use access::{padding, reduced_axis, unreshaped};
use foldhash::{HashMap, HashMapExt};
use group::Grouping;
pub(crate) use table::table_operand;
use tosac_ir::{Graph, Node, NodeId, Origin, Result, Tensor, ValueId, Variable};
use tosac_target::Target;

use crate::expr::{Body, Id, Kind, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Home, Kernel, KernelGraph, Step, TensorId, stored_elements};

/// Constants up to this size become parameters, which a schedule may store as suits its vectors.
const MAX_PARAMETERS: usize = 32;

/// The kernels of a simplified graph. Every tensor is still plain.
pub fn fuse(graph: &Graph, variables: &[Variable], target: &Target) -> Result<KernelGraph> {
    let mut kernels = KernelGraph::default();
    let mut ports = |values: &[ValueId], home: fn(usize) -> Home| -> Vec<TensorId> {
        values.iter().enumerate().map(|(at, &value)| kernels.add(graph.ty(value), home(at))).collect()
    };
    let (inputs, outputs) = (ports(graph.inputs(), Home::Input), ports(graph.outputs(), Home::Output));
    let mut state = Vec::new();
    for variable in variables {
        let initial = variable.initial.clone().unwrap_or_else(|| Tensor::zeros(variable.ty.clone()));
        let tensor = kernels.add(&variable.ty, Home::State);
        let kernel = match initial.as_splat() {
            Some(value) => kernels.fill(tensor, scalar::stored_bits(variable.ty.dtype, value)),
            None => {
                let constant = kernels.add(&variable.ty, Home::Constant(initial));
                kernels.copy(constant, tensor)
            }
        };
        kernels.reset.extend(step(kernel));
        state.push(tensor);
    }
    kernels.steps = Fuser::region(&mut kernels, (&state, target), graph, &inputs, &outputs, true)?;
    Ok(kernels)
}

/// A kernel as a step, unless it has nothing to do.
fn step(kernel: Kernel) -> Option<Step> {
    (!kernel.shape.contains(&0)).then(|| Step::Kernel(Box::new(kernel)))
}

/// A kernel whose terms are still being made.
#[derive(Default)]
struct Draft {
    body: Body,
    /// The body of a reduction.
    inner: Body,
    /// The anchor and the shape that it runs over.
    anchor: Option<(Anchor, Vec<usize>)>,
    origins: Vec<Arc<Origin>>,
}

/// The state of turning one region into steps.
struct Fuser<'a> {
    kernels: &'a mut KernelGraph,
    state: &'a [TensorId],
    target: &'a Target,
    graph: &'a Graph,
    grouping: Grouping,
    tensors: HashMap<ValueId, TensorId>,
    drafts: HashMap<usize, Draft>,
    terms: HashMap<(ValueId, Use), Id>,
    steps: Vec<Step>,
}

impl Fuser<'_> {
    /// Steps that compute `graph` from the tensors `inputs` into the tensors `outputs`.
    /// If those are `reshapable`, they take the shapes of what is computed into them.
    fn region(
        kernels: &mut KernelGraph,
        (state, target): (&[TensorId], &Target),
        graph: &Graph,
        inputs: &[TensorId],
        outputs: &[TensorId],
        reshapable: bool,
    ) -> Result<Vec<Step>> {
        let results: Vec<ValueId> =
            graph.outputs().iter().map(|&value| access::unreshaped(graph, value)).collect();
        let mut fuser = Fuser {
            kernels,
            state,
            target,
            graph,
            grouping: group::group(graph, &results, target),
            tensors: graph.inputs().iter().copied().zip(inputs.iter().copied()).collect(),
            drafts: HashMap::new(),
            terms: HashMap::new(),
            steps: Vec::new(),
        };
        // A result is computed straight into its output, unless it already has a place.
        for (&value, &output) in results.iter().zip(outputs) {
            let fits = reshapable || fuser.kernels.edge(output).ty == *graph.ty(value);
            if fits && graph.constant(value).is_none() && !fuser.tensors.contains_key(&value) {
                fuser.kernels.tensors[output.0].ty = graph.ty(value).clone();
                fuser.tensors.insert(value, output);
            }
        }
        for id in graph.node_ids() {
            let placed = |error: tosac_ir::Error| match &graph.node(id).origin {
                Some(origin) => error.context(origin),
                None => error,
            };
            fuser.node(id).map_err(placed)?;
        }
        for (&value, &output) in results.iter().zip(outputs) {
            let tensor = fuser.tensor(value);
            fuser.copy(tensor, output, None);
        }
        Ok(fuser.steps)
    }

    /// The memory of a stored value.
    fn tensor(&mut self, value: ValueId) -> TensorId {
        *self.tensors.entry(value).or_insert_with(|| {
            let home =
                self.graph.constant(value).map_or(Home::Temporary, |data| Home::Constant(data.clone()));
            self.kernels.add(self.graph.ty(value), home)
        })
    }

    fn copy(&mut self, from: TensorId, to: TensorId, origin: Option<&Arc<Origin>>) {
        if from != to {
            let origins = origin.into_iter().cloned().collect();
            self.steps.extend(step(Kernel { origins, ..self.kernels.copy(from, to) }));
        }
    }

    fn body(&mut self, site: &Use) -> &mut Body {
        let draft = self.drafts.entry(site.kernel).or_default();
        if site.inner { &mut draft.inner } else { &mut draft.body }
    }

    /// The value of `value` at `site`: loaded if it is stored, and otherwise computed there already.
    fn term(&mut self, value: ValueId, site: Use) -> Id {
        if !self.grouping.stored[value.index()] {
            return self.terms[&(value, site)];
        }
        let dtype = self.graph.ty(value).dtype;
        if let Some(scalar) = self.graph.constant(value).and_then(Tensor::as_splat) {
            return self.body(&site).scalar(dtype, scalar);
        }
        if let Some(data) = self.graph.constant(value).filter(|data| data.elements() <= MAX_PARAMETERS) {
            let (position, body) = (Index::linear(&site.coordinates, data.shape()), self.body(&site));
            let loaded = body.parameter(Kind::stored(dtype), stored_elements(data), &position);
            return body.decode(loaded, dtype);
        }
        let tensor = self.tensor(value);
        let range = self.kernels.edge(tensor).range;
        let body = self.body(&site);
        let loaded = body.insert(Term::Load(tensor, site.coordinates), Kind::stored(dtype), range);
        body.decode(loaded, dtype)
    }

    fn node(&mut self, id: NodeId) -> Result<()> {
        let (graph, node) = (self.graph, self.graph.node(id));
        let writers = std::mem::take(&mut self.grouping.writers[id.index()]);
        match access::class(graph, node) {
            Class::Opaque if access::is_routine(&node.op) => self.routine(node),
            Class::Opaque => return self.control(node),
            Class::Assembly => self.assemble(node, &writers),
            class => {
                for site in std::mem::take(&mut self.grouping.sites[id.index()]) {
                    let term = self.compute(node, class, &site)?;
                    if writers.is_empty() {
                        self.terms.insert((node.outputs[0], site), term);
                    } else {
                        let range = self.finish(site.kernel, node, term);
                        self.narrow(node.outputs[0], range);
                    }
                }
            }
        }
        Ok(())
    }

    fn compute(&mut self, node: &Node, class: Class, site: &Use) -> Result<Id> {
        let graph = self.graph;
        let uses = access::operand_uses(graph, node, site);
        let operands: Vec<Id> = uses.into_iter().map(|(operand, at)| self.term(operand, at)).collect();
        let origins = &mut self.drafts.entry(site.kernel).or_default().origins;
        if let Some(origin) = &node.origin {
            match origins.iter().position(|known| known == origin) {
                None => {
                    origins.insert(if class == Class::Anchor { 0 } else { origins.len() }, origin.clone())
                }
                Some(at) if class == Class::Anchor => origins.swap(0, at),
                Some(_) => {}
            }
        }
        if class == Class::Anchor {
            return self.anchor(node, site, &operands);
        }
        match self.lookup(node, site, operands[0]) {
            Some(found) => Ok(found),
            None => elementwise::translate(self.body(site), graph, node, &site.coordinates, &operands),
        }
    }

    fn assemble(&mut self, node: &Node, writers: &[usize]) {
        let mut ranges = Vec::new();
        for (&kernel, (operand, piece)) in writers.iter().zip(access::pieces(self.graph, node)) {
            let coordinates =
                access::broadcast(&Index::counters(0, &piece.shape), &self.graph.ty(operand).shape);
            let term = self.term(operand, Use { kernel, inner: false, coordinates });
            ranges.push(self.finish(kernel, node, term));
        }
        if matches!(node.op, tosac_ir::Op::Scatter | tosac_ir::Op::ScatterReduce { .. }) {
            self.scatter(node);
        } else if let Some(range) = ranges.into_iter().reduce(Range::union) {
            self.narrow(node.outputs[0], range);
        }
    }

    /// Records what a value's writers can store, if nothing else writes to its memory.
    fn narrow(&mut self, value: ValueId, range: Range) {
        let (tensor, graph) = (self.tensor(value), self.graph);
        if !graph.outputs().iter().any(|&output| access::unreshaped(graph, output) == value) {
            let edge = &mut self.kernels.tensors[tensor.0];
            edge.range = range.clamped(edge.range);
        }
    }

    /// Ends a kernel by storing `term` as `node`'s result, and returns the range of what it stores.
    fn finish(&mut self, kernel: usize, node: &Node, term: Id) -> Range {
        let Draft { mut body, anchor, mut origins, .. } = self.drafts.remove(&kernel).unwrap_or_default();
        let Piece { start, shape } = self.grouping.groups[kernel].piece.clone();
        let result = body.encode(term, self.graph.ty(node.outputs[0]).dtype);
        let range = body.range(result);
        origins.extend(
            node.origin.iter().filter(|origin| !origins.contains(origin)).cloned().collect::<Vec<_>>(),
        );
        let coordinates =
            Index::counters(0, &shape).into_iter().zip(start).map(|(at, start)| at + start).collect();
        let destination = self.tensor(node.outputs[0]);
        let mut kernel = Kernel { origins, ..Kernel::map(shape, body, result, destination, coordinates) };
        let needs_anchor = kernel.terms().into_iter().any(|id| *kernel.body.term(id) == Term::Argument(0));
        if let Some((anchor, shape)) = anchor.filter(|_| needs_anchor) {
            kernel.reshape(&shape);
            kernel.anchor = anchor;
        }
        self.steps.extend(step(kernel));
        range
    }
}
