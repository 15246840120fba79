//! Small element-wise kernels computed again by each of their readers, for targets on which a kernel is dear to start.

use std::collections::HashMap;

use crate::expr::{Body, Id, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Home, Kernel, KernelGraph, Step, TensorId};

/// Terms that a GPU computes in about the time that a dispatch takes.
const MOST_WORK: usize = 1 << 18;
/// Bounds on a kernel that has taken in others.
const MOST_TERMS: usize = 160;
const MOST_READS: usize = 5;

/// A model with branches or loops is left as it is.
pub fn recompute_small_maps(graph: &mut KernelGraph) {
    if graph.steps.iter().any(|step| matches!(step, Step::If { .. } | Step::While { .. })) {
        return;
    }
    // By tensor, the steps that read it and those that write it.
    let (mut readers, mut writers) =
        (vec![Vec::new(); graph.tensors.len()], vec![Vec::new(); graph.tensors.len()]);
    for (at, step) in graph.steps.iter().enumerate() {
        if let Step::Kernel(kernel) = step {
            kernel.reads().into_iter().for_each(|tensor| readers[tensor.0].push(at));
            writers[kernel.destination.0].push(at);
        } else if let Step::Assert { condition, .. } = step {
            readers[condition.0].push(at);
        }
    }
    let mut steps: Vec<Option<Step>> = std::mem::take(&mut graph.steps).into_iter().map(Some).collect();
    for at in 0..steps.len() {
        let [Some(Step::Kernel(maker)), later @ ..] = &mut steps[at..] else { continue };
        let (tensor, users) = (maker.destination, &readers[maker.destination.0]);
        let stays = |read: &TensorId| writers[read.0].iter().all(|&writer| writer < at);
        let accepts = |&user: &usize| matches!(user.checked_sub(at + 1).map(|it| &later[it]), Some(Some(Step::Kernel(it))) if can_take(it, maker));
        if writers[tensor.0] == [at]
            && is_plain_map(graph, maker)
            && maker.reads().iter().all(stays)
            && users.iter().all(accepts)
        {
            for user in users {
                if let Some(Step::Kernel(user)) = &mut later[user - at - 1] {
                    take(graph, user, maker);
                }
            }
            steps[at] = None;
        }
    }
    graph.steps = steps.into_iter().flatten().collect();
}

/// Whether it fills a temporary in order, with values that memory would give back unchanged.
fn is_plain_map(graph: &KernelGraph, kernel: &Kernel) -> bool {
    let (edge, shape) = (graph.edge(kernel.destination), &kernel.shape);
    matches!((&kernel.anchor, kernel.scatter, &edge.home), (Anchor::None, None, Home::Temporary))
        && shape.iter().product::<usize>() == edge.ty.elements()
        && edge.address(&kernel.coordinates) == Index::linear(&Index::counters(0, shape), shape)
        && kernel.body.range(kernel.result).within(Range::stored(edge.ty.dtype))
}

fn can_take(user: &Kernel, maker: &Kernel) -> bool {
    let terms = user.terms();
    let uses =
        || terms.iter().map(|&id| user.body.term(id)).filter(|term| term.tensor() == Some(maker.destination));
    let added = uses().count() * maker.terms().len();
    !user.anchor.reads().contains(&maker.destination)
        && uses().all(|term| matches!(term, Term::Load(..)))
        && added * user.shape.iter().product::<usize>() <= MOST_WORK
        && added + terms.len() <= MOST_TERMS
        && user.reads().len() - 1 + maker.reads().len() <= MOST_READS
}

fn take(graph: &KernelGraph, user: &mut Kernel, maker: &Kernel) {
    user.rebuild(|from, into, id, _| match from.term(id) {
        Term::Load(tensor, at) if *tensor == maker.destination => {
            Some(result_at(into, maker, &graph.edge(*tensor).address(at).coordinates(&maker.shape)))
        }
        _ => None,
    });
    let further: Vec<_> =
        maker.origins.iter().filter(|origin| !user.origins.contains(origin)).cloned().collect();
    user.origins.extend(further);
}

fn result_at(body: &mut Body, maker: &Kernel, coordinates: &[Index]) -> Id {
    let mut copies: HashMap<Id, Id> = HashMap::new();
    for id in maker.terms() {
        let term = maker.body.term(id);
        let term =
            term.with_operands(&term.operands().iter().map(|operand| copies[operand]).collect::<Vec<_>>());
        let term = term.clone().at(coordinates).unwrap_or(term);
        copies.insert(id, body.insert(term, maker.body.kind(id), maker.body.range(id)));
    }
    copies[&maker.result]
}
