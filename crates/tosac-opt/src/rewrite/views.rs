//! Reshapes and transposes that cancel, such as those that a converter leaves around each NCHW layer.

use tosac_ir::{Node, Op, ValueId};

use super::{Replacement, Site, one};
use crate::fuse::{padding, reduced_axis};

/// Operators that change nothing, and transposes that move no data.
pub fn identity(site: &mut Site) -> Replacement {
    let unchanged = |site: &Site| site.ty(0) == site.results[0];
    match site.op {
        Op::Identity => one(Ok(site.inputs[0])),
        Op::Reshape | Op::Slice | Op::Tile | Op::Pad | Op::Concat { .. } | Op::Cast { .. }
            if unchanged(site) =>
        {
            one(Ok(site.inputs[0]))
        }
        Op::Transpose { perms } if perms.iter().filter(|&&axis| site.ty(0).shape[axis] > 1).is_sorted() => {
            one(site.builder.reshape(site.inputs[0], &site.results[0].shape))
        }
        _ => Ok(None),
    }
}

/// Two reshapes, or two transposes, are one.
pub fn merge(site: &mut Site) -> Replacement {
    if !matches!(site.op, Op::Reshape | Op::Transpose { .. }) {
        return Ok(None);
    }
    match (site.op, site.producer(0)) {
        (Op::Reshape, Some(Node { op: Op::Reshape, inputs, .. })) => {
            one(site.builder.reshape(inputs[0], &site.results[0].shape))
        }
        (Op::Transpose { perms: outer }, Some(Node { op: Op::Transpose { perms: inner }, inputs, .. })) => {
            one(site.builder.transpose(inputs[0], &outer.iter().map(|&axis| inner[axis]).collect::<Vec<_>>()))
        }
        _ => Ok(None),
    }
}

/// The operands that have the result's axes, for operators that treat all axes alike.
fn tensor_operands(site: &Site) -> std::ops::Range<usize> {
    match site.op {
        Op::Rescale { per_channel: true, .. } => 0..0,
        Op::Rescale { .. } | Op::Table | Op::Negate | Op::Pad => 0..1,
        Op::Mul => 0..2,
        op if reduced_axis(op).is_some() => 0..1,
        Op::Add | Op::Sub | Op::Div | Op::Fma | Op::Maximum { .. } | Op::Minimum { .. } | Op::Select => {
            0..site.inputs.len()
        }
        Op::Clamp { .. } | Op::Cast { .. } | Op::Abs | Op::Sqrt | Op::Concat { .. } => 0..site.inputs.len(),
        Op::Equal | Op::Greater | Op::GreaterEqual => 0..2,
        op if tosac_ops::is_expanded(op) => 0..site.inputs.len(),
        _ => 0..0,
    }
}

/// Moves a transpose from an operator's operands to its result, towards the one that undoes it.
pub fn sink_transposes(site: &mut Site) -> Replacement {
    let transposed = |operand: usize| match site.producer(operand)? {
        Node { op: Op::Transpose { perms }, inputs, .. } => Some((perms, inputs[0])),
        _ => None,
    };
    let operands = tensor_operands(site);
    let sources: Vec<_> = operands.clone().map(transposed).collect();
    let Some((perms, _)) = sources.iter().flatten().next().cloned() else { return Ok(None) };
    // Turning a constant or a vector the other way costs nothing.
    let free = |operand| {
        site.constant(operand).is_some() || site.ty(operand).shape.iter().filter(|&&n| n > 1).count() <= 1
    };
    if !operands
        .clone()
        .all(|operand| sources[operand].as_ref().map_or_else(|| free(operand), |it| it.0 == perms))
    {
        return Ok(None);
    }
    let mut inverse = perms.clone();
    perms.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    let mut changes: Vec<(usize, ValueId)> = Vec::new();
    for operand in operands {
        let value = match &sources[operand] {
            Some((_, source)) => *source,
            None => site.builder.transpose(site.inputs[operand], &inverse)?,
        };
        changes.push((operand, value));
    }
    let mut op = site.op.clone();
    match &mut op {
        Op::Concat { axis } | Op::ReduceAll { axis } | Op::ReduceAny { axis } | Op::ReduceSum { axis } => {
            *axis = perms[*axis]
        }
        Op::ReduceProduct { axis } | Op::ReduceMax { axis, .. } | Op::ReduceMin { axis, .. } => {
            *axis = perms[*axis]
        }
        Op::Pad => {
            let sides = padding(site.builder.graph(), site.inputs[1]);
            let sides: Vec<usize> = inverse.iter().flat_map(|&axis| sides[axis]).collect();
            changes.push((1, site.builder.shape(&sides)));
        }
        _ => {}
    }
    let result = site.rebuilt(op, &changes)?;
    one(site.builder.transpose(result, &perms))
}
