//! Attention and weights in blocks as plain operators, where they have no kernel of their own.

use tosac_ir::Op;
use tosac_legalize::decompose;

use super::{Replacement, Site, one};
use crate::fuse::table_operand;

/// For any processor: a rounded product has a kernel only for weights in blocks.
pub fn round_apart(site: &mut Site) -> Replacement {
    match site.op {
        Op::RoundedDense { .. } if table_operand(site.builder.graph(), site.op, site.inputs).is_none() => {
            take_apart(site)
        }
        _ => Ok(None),
    }
}

/// For GPUs and devices.
pub fn take_apart(site: &mut Site) -> Replacement {
    let op = site.op.clone();
    if matches!(op, Op::Attention { .. } | Op::RoundedDense { .. }) {
        return site.fluently(|operands| decompose(&op, operands).map(Some));
    }
    let Some(at) = table_operand(site.builder.graph(), &op, site.inputs) else { return Ok(None) };
    let table = site.constant(at).expect("a table is a constant");
    let floats = site.builder.constant(table.part(0..table.elements()).reshaped(table.shape()));
    one(site.rebuilt(op, &[(at, floats)]))
}
