//! A quantized model rounds to bytes after every operator. A run of them on one tensor is then one table.

use std::collections::{BTreeSet, HashMap};

use tosac_ir::{DType, Node, Op, ValueId};
use tosac_legalize::Value;

use crate::Result;

/// The most graph operators that one table replaces. It bounds the search.
const MAX_OPERATORS: usize = 64;

fn is_byte(value: Value) -> bool {
    matches!(value.dtype(), DType::I8 | DType::U8)
}

/// The operands that vary, if the node is the same function of them at every element.
fn varying<'g>(node: &Node, result: Value<'g>) -> Option<Vec<Value<'g>>> {
    let operands = match node.op {
        Op::Table => result.graph.value(node.inputs[1]).data().map(|_| &node.inputs[..1])?,
        Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Fma | Op::Maximum { .. } | Op::Minimum { .. } => {
            &node.inputs
        }
        Op::Cast { .. } | Op::Clamp { .. } | Op::RoundEven | Op::Abs | Op::Negate | Op::Sqrt => &node.inputs,
        Op::Bitcast { .. } | Op::Select | Op::Greater | Op::GreaterEqual => &node.inputs,
        ref op if tosac_ops::is_expanded(op) => &node.inputs,
        _ => return None,
    };
    let values = operands.iter().map(|&id| result.graph.value(id));
    let varying: Vec<Value> = values.filter(|value| value.data().is_none() || value.elements() > 1).collect();
    varying.iter().all(|value| value.data().is_none() && value.shape() == result.shape()).then_some(varying)
}

/// The earliest tensor of bytes that `result` is a function of, and the nodes in between, last first.
fn source(result: Value<'_>) -> Option<(Value<'_>, Vec<Node>)> {
    let (mut open, mut between, mut found) = (BTreeSet::from([result.id]), Vec::new(), None);
    while let Some(last) = open.pop_last().map(|id| result.graph.value(id)) {
        if open.is_empty() && is_byte(last) && !between.is_empty() {
            found = Some((last, between.len()));
        }
        let Some(node) = last.producer().filter(|_| between.len() < MAX_OPERATORS) else { break };
        let Some(operands) = varying(&node, last) else { break };
        open.extend(operands.iter().map(|operand| operand.id));
        between.push(node);
    }
    let (input, count) = found?;
    between.truncate(count);
    Some((input, between))
}

/// `result` as a look-up, if it is a function of one tensor of bytes that is larger than the table.
pub fn tabulated(result: Value<'_>) -> Result<Value<'_>> {
    let graph = result.graph;
    let Some((input, between)) = source(result).filter(|_| is_byte(result) && result.elements() > 256) else {
        return Ok(result);
    };
    input.tabulate(|all| {
        let mut values: HashMap<ValueId, Value> = HashMap::from([(input.id, all.along(0, input.rank())?)]);
        for node in between.into_iter().rev() {
            let operand = |id: &ValueId| values.get(id).copied().unwrap_or(graph.value(*id));
            let made = graph.op(node.op, &node.inputs.iter().map(operand).collect::<Vec<_>>())?;
            values.insert(node.outputs[0], made);
        }
        Ok(values[&result.id])
    })
}
