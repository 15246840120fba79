//! Operators that take their elements in an order of their own. Each row is a task.

mod heap;
mod notation;
mod running_sum;
mod suppress;
mod top_k;

use notation::{Array, Writer};
use tosac_ir::Op;
use tosac_opt::expr::Range;
use tosac_opt::index::Index;
use tosac_opt::kernel::Routine;

use super::Schedule;
use crate::emit::Frame;
use crate::loops::{Builder, Place};

/// A routine's view of a tensor.
#[derive(Clone, Copy)]
struct Operand<'w> {
    elements: Array<'w>,
    shape: &'w [usize],
    range: Range,
}

pub struct Steps<'a>(pub &'a Routine);

impl Schedule for Steps<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (Self(routine), w) = (self, Writer::new(std::mem::take(b), f.target.lanes_for(8)));
        let array = |Place { argument, storage, .. }| w.argument(argument, storage);
        let operands: Vec<Operand> = (routine.operands.iter())
            .map(|(tensor, shape)| Operand {
                elements: array(f.input(*tensor, Index::default())),
                shape,
                range: f.edge(*tensor).range,
            })
            .collect();
        let result = array(f.output(&vec![Index::default(); f.kernel.shape.len()]));
        match routine.op {
            Op::TopK { count } => top_k::top_k(&w, operands[0], count, result),
            Op::HeapSelect { count } => heap::select(&w, operands[0], count, result),
            Op::RunningSum { exclusive, reverse } => {
                running_sum::sum(&w, operands[0], exclusive, reverse, result)
            }
            _ => suppress::suppress(&w, &routine.op, &operands, result),
        }
        *b = w.finish();
    }
}
