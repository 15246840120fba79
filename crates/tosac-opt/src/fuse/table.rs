//! Products by weights in blocks, and rows of them, as anchors.

use tosac_ir::{DType, Graph, Node, Op, ValueId};

use super::{Fuser, Use, access};
use crate::expr::{Id, Kind};
use crate::kernel::{Anchor, Table, TableUse, stored_elements};

/// The operand of `op` that stays packed in blocks, if there is one.
pub fn table_operand(graph: &Graph, op: &Op, inputs: &[ValueId]) -> Option<usize> {
    let at = match op {
        Op::Gather => 0,
        Op::Conv2d { pad: [0, 0, 0, 0], stride: [1, 1], .. } | Op::RoundedDense { .. } => 1,
        _ => return None,
    };
    let table = graph.constant(inputs[at])?;
    let (size, shape) = (table.blocks()?.size, table.shape());
    let suits = match op {
        Op::Gather => shape[0] == 1 && graph.ty(inputs[1]).dtype == DType::I32,
        Op::RoundedDense { block } => [*block, size].iter().all(|it| it.is_multiple_of(Table::LEAST_ROUNDED)),
        _ => shape[1..3] == [1, 1] && graph.constant(inputs[2]).is_some(),
    };
    let is_whole = size.is_multiple_of(Table::LEAST_BLOCK) && shape[shape.len() - 1].is_multiple_of(size);
    (suits && is_whole && table.elements() > 0).then_some(at)
}

impl Fuser<'_> {
    pub(super) fn table(&mut self, node: &Node, site: &Use, at: usize) -> Id {
        let (graph, ty) = (self.graph, self.graph.ty(node.outputs[0]));
        let table = graph.constant(node.inputs[at]).expect("a table is a constant");
        let (depth, width) = (table.shape()[table.shape().len() - 1], ty.shape[ty.rank() - 1]);
        let usage = match node.op {
            Op::Gather => TableUse::Rows,
            Op::RoundedDense { block } => TableUse::Rounded { block },
            _ => {
                let bias = graph.constant(node.inputs[2]).expect("a table's bias is a constant");
                TableUse::Product { bias: stored_elements(bias).into_iter().cycle().take(width).collect() }
            }
        };
        let operand = self.tensor(access::stored_operands(graph, node)[0]);
        let anchor = Table { weights: table.reshaped([table.elements() / depth, depth]), operand, usage };
        self.install(
            site,
            Anchor::Table(anchor),
            &[ty.elements() / width, width],
            Kind::F32,
            Kind::F32.range(),
        )
    }
}
