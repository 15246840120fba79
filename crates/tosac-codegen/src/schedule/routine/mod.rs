//! Operators that take their elements in an order of their own. Each row is a task.

mod heap;
mod notation;
mod running_sum;
mod suppress;
mod top_k;

use notation::{Array, Writer};
use tosac_ir::Op;
use tosac_opt::expr::Range;
use tosac_opt::kernel::{Kernel, KernelGraph, Routine};
use tosac_target::Target;

use super::Scheduled;
use crate::loops::Function;

/// A routine's view of a tensor.
#[derive(Clone, Copy)]
struct Operand<'w> {
    elements: Array<'w>,
    shape: &'w [usize],
    range: Range,
}

pub fn schedule(
    graph: &KernelGraph,
    kernel: &Kernel,
    routine: &Routine,
    target: &Target,
) -> (Function, Scheduled) {
    // Vectors that hold no floats are of little use here, and a GPU leaves routines to the CPU.
    let scalar = target.vectors.integers_only;
    let lanes = if scalar || target.gpu.is_some() { 1 } else { target.lanes_for(8) };
    let (w, reads) = (Writer::new(lanes), kernel.reads());
    let operands: Vec<Operand> = (routine.operands.iter())
        .map(|(tensor, shape)| {
            let (edge, argument) =
                (graph.edge(*tensor), 1 + reads.iter().take_while(|it| *it != tensor).count());
            Operand { elements: w.argument(argument, edge.ty.dtype), shape, range: edge.range }
        })
        .collect();
    let result = w.argument(reads.len() + 1, graph.edge(kernel.destination).ty.dtype);
    match routine.op {
        Op::TopK { count } => top_k::top_k(&w, operands[0], count, result),
        Op::HeapSelect { count } => heap::select(&w, operands[0], count, result),
        Op::RunningSum { exclusive, reverse } => {
            running_sum::sum(&w, operands[0], exclusive, reverse, result)
        }
        _ => suppress::suppress(&w, &routine.op, &operands, result),
    }
    let read: usize = operands.iter().map(|it| it.shape.iter().product::<usize>()).sum();
    let each = if matches!(routine.op, Op::RunningSum { .. }) { 0 } else { 50 };
    let cycles = (read + each * kernel.shape.iter().product::<usize>()) as u64;
    let (function, scratch_bytes) = w.finish(reads.len() + 2);
    let scheduled = Scheduled {
        data: Vec::new(),
        reads,
        may_overwrite: Vec::new(),
        workspace_bytes: 0,
        scratch_bytes: scratch_bytes.next_multiple_of(target.alignment()),
        scalar,
        cycles,
    };
    (function, scheduled)
}
