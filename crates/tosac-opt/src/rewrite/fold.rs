//! Work that needs no input.

use tosac_interp::Folding;
use tosac_ir::{Op, Tensor};

use super::{Replacement, Site};

/// Folding may make this many elements from fewer. Beyond it, a kernel that broadcasts is smaller.
const MAX_GROWN_ELEMENTS: usize = 1 << 12;

/// A result without elements is a constant, whatever made it.
pub fn empty_results(site: &mut Site) -> Replacement {
    let is_leaf = matches!(site.op, Op::Const { .. } | Op::ConstShape { .. });
    if is_leaf || site.op.has_effects() || site.results.iter().any(|ty| ty.elements() > 0) {
        return Ok(None);
    }
    Ok(Some(site.results.iter().map(|ty| site.builder.constant(Tensor::zeros(ty.clone()))).collect()))
}

/// Interprets a pure operator whose operands are all known.
pub fn constants(site: &mut Site) -> Replacement {
    let known = |operand: usize| {
        let ty = site.ty(operand);
        site.constant(operand).or_else(|| (ty.elements() == 0).then(|| Tensor::zeros(ty)))
    };
    let Some(operands) = (0..site.inputs.len()).map(known).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let Some(folding) = Folding::of(site.op, &operands, MAX_GROWN_ELEMENTS)? else { return Ok(None) };
    Ok(Some(folding.run()?.into_iter().map(|result| site.builder.constant(result)).collect()))
}

/// A branch on a constant is the side that it takes.
pub fn known_branch(site: &mut Site) -> Replacement {
    let Op::CondIf { then_graph, else_graph } = site.op else { return Ok(None) };
    let Some(condition) = site.constant(0) else { return Ok(None) };
    let taken = if condition.get(0).as_int() != 0 { then_graph } else { else_graph };
    site.builder.inline(taken, &site.inputs[1..]).map(Some)
}
