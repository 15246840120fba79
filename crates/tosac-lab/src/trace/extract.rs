//! Cutting a model into one small graph for each of its source operators.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use tosac_ir::{Builder, Graph, Module, Node, Op, Tensor, ValueId};
use tosac_opt::without_limits;

use super::configuration::{Configuration, Extra};
use super::coverage::Test;
use super::notation;

/// The configuration of each source operator that runs, in order. One that only prepares a constant does
/// not run. Control flow stands for the operators inside it, and state for an input and an output.
pub fn configurations(module: &Module) -> Result<Vec<Configuration>> {
    let mut found = Vec::new();
    extract(&module.graph, &mut found)?;
    Ok(found)
}

impl Test {
    /// What a test called `name` runs when it runs `module`.
    pub fn in_module(name: &str, module: &Module) -> Result<Vec<Test>> {
        let test = |configuration| Test { name: name.to_owned(), configuration, failed: false };
        Ok(configurations(module)?.into_iter().map(test).collect())
    }
}

fn extract(graph: &Graph, found: &mut Vec<Configuration>) -> Result<()> {
    let constants = fold(graph)?;
    let is_folded = |node: &Node| node.outputs.first().is_some_and(|value| constants.contains_key(value));
    // Random data would trip the model's own checks, so they are left out.
    let running =
        graph.nodes().iter().filter(|node| !is_folded(node) && !matches!(node.op, Op::Assert { .. }));
    let (members, others): (Vec<&Node>, Vec<&Node>) = running.partition(|node| is_self_contained(node));
    let groups: Vec<&[&Node]> = members.chunk_by(|a, b| a.origin.is_some() && a.origin == b.origin).collect();

    let mut read_outside: HashSet<ValueId> = graph.outputs().iter().copied().collect();
    read_outside.extend(others.iter().flat_map(|node| &node.inputs));
    for group in &groups {
        let own: HashSet<&ValueId> = group.iter().flat_map(|node| &node.outputs).collect();
        read_outside.extend(group.iter().flat_map(|node| &node.inputs).filter(|value| !own.contains(value)));
    }
    for group in groups {
        let results = group.iter().flat_map(|node| &node.outputs);
        let outputs: Vec<ValueId> = results.filter(|value| read_outside.contains(value)).copied().collect();
        if outputs.is_empty() {
            continue;
        }
        let mut weights = Vec::new();
        let arguments = notation::write(&subgraph(graph, group, &outputs, &constants)?, &mut weights);
        let operator = group[0].origin.as_ref().map_or(group[0].op.name(), |origin| &origin.operator);
        let operator = operator.trim_start_matches("tosa.").to_lowercase();
        found.push(Configuration::new(
            operator,
            arguments,
            Extra { weights: Some(weights), ..Extra::default() },
        ));
    }
    others.iter().flat_map(|node| node.op.regions()).try_for_each(|region| extract(region, found))
}

/// Whether the node can stand in a test: it touches no state, and its regions hold no other source operator.
fn is_self_contained(node: &Node) -> bool {
    let mut is_one_operator = true;
    for region in node.op.regions() {
        region.walk(&mut |_, inner| is_one_operator &= inner.origin.is_none() || inner.origin == node.origin);
    }
    node.op.is_pure() && is_one_operator
}

/// Every value that depends on constants alone.
fn fold(graph: &Graph) -> Result<HashMap<ValueId, Tensor>> {
    let mut constants = HashMap::new();
    for node in graph.nodes().iter().filter(|node| node.op.is_pure() && node.op.regions().is_empty()) {
        let operands: Option<Vec<&Tensor>> = node.inputs.iter().map(|value| constants.get(value)).collect();
        if let Some(operands) = operands {
            let results = tosac_interp::evaluate(&node.op, &operands)?;
            constants.extend(node.outputs.iter().copied().zip(results));
        }
    }
    Ok(constants)
}

/// The nodes of `group` that `outputs` need. What they read from elsewhere becomes an input.
fn subgraph(
    graph: &Graph,
    group: &[&Node],
    outputs: &[ValueId],
    constants: &HashMap<ValueId, Tensor>,
) -> Result<Graph> {
    let mut needed: HashSet<ValueId> = outputs.iter().copied().collect();
    let mut live = Vec::new();
    for &node in group.iter().rev() {
        if node.outputs.iter().any(|value| needed.contains(value)) {
            needed.extend(&node.inputs);
            live.push(node);
        }
    }
    let mut builder = Builder::new();
    let mut copies: HashMap<ValueId, ValueId> = HashMap::new();
    for node in live.into_iter().rev() {
        let mut operands = Vec::new();
        for value in &node.inputs {
            let copy = match (copies.get(value), constants.get(value)) {
                (Some(&copy), _) => copy,
                (None, Some(constant)) => builder.constant(constant.clone()),
                (None, None) => builder.input(graph.ty(*value).clone())?,
            };
            copies.insert(*value, copy);
            operands.push(copy);
        }
        // Limits make no other configuration of an operator.
        let results = match without_limits(&node.op, outputs.first().map(|&output| graph.ty(output).dtype)) {
            None if group.len() > 1 => operands,
            op => builder.push(op.unwrap_or_else(|| node.op.clone()), &operands)?,
        };
        copies.extend(node.outputs.iter().copied().zip(results));
    }
    Ok(builder.finish(&outputs.iter().map(|value| copies[value]).collect::<Vec<_>>()))
}
