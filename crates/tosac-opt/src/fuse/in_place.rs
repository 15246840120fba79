//! Lets a loop's body write a carried value over its old one.
//!
//! That saves a copy in each round, and two for a scatter. Without it, a loop that fills a list row by row
//! takes time in the square of the list's length.

use crate::expr::{Body, Id, Term};
use crate::kernel::{Anchor, Kernel, Step, TensorId, Weights};

/// Makes `body` write to `old` what it wrote to `new`, unless it still needs `old` by then. Says whether it did.
pub fn overwrite(body: &mut Vec<Step>, old: TensorId, new: TensorId) -> bool {
    let Some(first) = body.iter().position(|step| uses(step, new)) else { return false };
    let in_step = matches!(&body[first], Step::Kernel(kernel) if reads_as_it_writes(kernel, old));
    if body[first + usize::from(in_step)..].iter().any(|step| uses(step, old)) {
        return false;
    }
    rename(body, new, old);
    if matches!(&body[first], Step::Kernel(kernel) if changes_nothing(kernel)) {
        body.remove(first);
    }
    true
}

fn uses(step: &Step, tensor: TensorId) -> bool {
    match step {
        Step::Kernel(kernel) => kernel.destination == tensor || kernel.reads().contains(&tensor),
        Step::If { condition, then: first, otherwise: second }
        | Step::While { condition, test: first, body: second } => {
            *condition == tensor || first.iter().chain(second).any(|step| uses(step, tensor))
        }
        Step::Assert { condition, .. } => *condition == tensor,
    }
}

/// Whether each element of `tensor` is read only for the same element of the destination.
fn reads_as_it_writes(kernel: &Kernel, tensor: TensorId) -> bool {
    let same_element = Term::Load(tensor, kernel.coordinates.clone());
    let is_safe = |term: &Term| term.tensor() != Some(tensor) || *term == same_element;
    matches!(kernel.anchor, Anchor::None)
        && kernel.scatter.is_none()
        && kernel.terms().into_iter().all(|id| is_safe(kernel.body.term(id)))
}

fn changes_nothing(kernel: &Kernel) -> bool {
    *kernel.body.term(kernel.result) == Term::Load(kernel.destination, kernel.coordinates.clone())
}

fn rename(steps: &mut [Step], from: TensorId, to: TensorId) {
    let swap = |tensor: &mut TensorId| {
        if *tensor == from {
            *tensor = to;
        }
    };
    let swap_in_term = |old: &Body, into: &mut Body, id: Id, operands: &[Id]| {
        let mut term = old.term(id).with_operands(operands);
        let (Term::Load(tensor, _) | Term::Gather { tensor, .. }) = &mut term else { return None };
        swap(tensor);
        Some(into.insert(term, old.kind(id), old.range(id)))
    };
    for step in steps.iter_mut().filter(|step| uses(step, from)) {
        match step {
            Step::Kernel(kernel) => {
                swap(&mut kernel.destination);
                kernel.rebuild(swap_in_term);
                match &mut kernel.anchor {
                    Anchor::Contraction(convolution) | Anchor::Window(convolution) => {
                        swap(&mut convolution.input.tensor);
                        if let Weights::Activation(weights) = &mut convolution.weights {
                            swap(weights);
                        }
                    }
                    Anchor::Reduction(reduction) => {
                        reduction.rebuild(swap_in_term);
                        reduction.window.iter_mut().for_each(|window| swap(&mut window.tensor));
                    }
                    Anchor::Routine(it) => it.operands.iter_mut().for_each(|(tensor, _)| swap(tensor)),
                    Anchor::Attention(it) => it.tensors_mut().into_iter().for_each(swap),
                    Anchor::Table(it) => swap(&mut it.operand),
                    Anchor::None | Anchor::Halo(_) => {}
                }
            }
            Step::If { condition, then: first, otherwise: second }
            | Step::While { condition, test: first, body: second } => {
                swap(condition);
                rename(first, from, to);
                rename(second, from, to);
            }
            Step::Assert { condition, .. } => swap(condition),
        }
    }
}
