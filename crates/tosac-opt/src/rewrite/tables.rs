//! Work around a table of bytes joins the table, as in `x * sigmoid(x)`.

use std::collections::{BTreeSet, HashMap};

use tosac_ir::{DType, Graph, Node, Op, Tensor, TensorType, ValueId};

use super::{Replacement, Site, one};

/// The most operators that one table replaces. It bounds the search.
const MAX_OPERATORS: usize = 16;

fn is_byte(ty: &TensorType) -> bool {
    matches!(ty.dtype, DType::I8 | DType::U8)
}

/// The operands that vary, if the operator is the same integer function of them at every element.
fn varying(graph: &Graph, op: &Op, inputs: &[ValueId], result: &TensorType) -> Option<Vec<ValueId>> {
    let data = match op {
        Op::Table => graph.constant(inputs[1]).map(|_| &inputs[..1])?,
        Op::Rescale { per_channel: false, .. } | Op::Cast { .. } | Op::Clamp { .. } | Op::Abs => inputs,
        Op::Add | Op::Sub | Op::Mul | Op::Negate | Op::Maximum { .. } | Op::Minimum { .. } => inputs,
        _ => return None,
    };
    let is_number = |value: &ValueId| graph.constant(*value).is_some_and(|data| data.elements() == 1);
    let varying: Vec<ValueId> = data.iter().copied().filter(|value| !is_number(value)).collect();
    let in_step = |value: &ValueId| graph.ty(*value).shape == result.shape;
    (result.dtype.is_integer() && result.elements() > 1 && varying.iter().all(in_step)).then_some(varying)
}

/// The nearest byte tensor that the operator is a function of, and the operators in between, last first.
fn source<'a>(site: &'a Site) -> Option<(ValueId, Vec<&'a Node>)> {
    let graph = site.builder.graph();
    let mut open: BTreeSet<ValueId> =
        varying(graph, site.op, site.inputs, &site.results[0])?.into_iter().collect();
    let mut between: Vec<&Node> = Vec::new();
    while between.len() < MAX_OPERATORS {
        let last = open.pop_last()?;
        // Looking past a value that is stored anyway would only add a second table.
        if open.is_empty() && is_byte(graph.ty(last)) && !(between.is_empty() && site.sole[0]) {
            return Some((last, between));
        }
        let node = graph.node(graph.producer(last)?);
        open.extend(varying(graph, &node.op, &node.inputs, graph.ty(last))?);
        between.push(node);
    }
    None
}

/// A function of one byte that needs a table anyway is one table: the interpreter runs it on all 256 values.
pub fn compose(site: &mut Site) -> Replacement {
    if !matches!(site.results, [result] if is_byte(result)) || site.inputs.is_empty() {
        return Ok(None);
    }
    let Some((input, between)) = source(site) else { return Ok(None) };
    if between.is_empty() || *site.op != Op::Table && between.iter().all(|node| node.op != Op::Table) {
        return Ok(None);
    }
    let (graph, dtype) = (site.builder.graph(), site.builder.ty(input).dtype);
    let mut shape = vec![1; site.results[0].rank()];
    shape[0] = 256;
    let (least, most) = dtype.int_range();
    let mut values = HashMap::from([(input, Tensor::from_ints(TensorType::new(dtype, shape), least..=most))]);
    let evaluate = |values: &HashMap<ValueId, Tensor>, op: &Op, inputs: &[ValueId]| {
        let operands: Option<Vec<&Tensor>> =
            inputs.iter().map(|value| values.get(value).or(graph.constant(*value))).collect();
        tosac_interp::evaluate(op, &operands?).ok()?.pop()
    };
    for node in between.into_iter().rev() {
        let Some(result) = evaluate(&values, &node.op, &node.inputs) else { return Ok(None) };
        values.insert(node.outputs[0], result);
    }
    let Some(table) = evaluate(&values, site.op, site.inputs) else { return Ok(None) };
    let table = site.builder.constant(table.reshaped([256]));
    one(site.builder.op(Op::Table, &[input, table]))
}
