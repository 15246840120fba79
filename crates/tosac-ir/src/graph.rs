//! The graph: nodes and values in arrays, named by 32-bit ids.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Op, Tensor, TensorType};

/// A node's position in [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

/// A graph input or a node's result. It means something only in the graph that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub(crate) u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl ValueId {
    /// Below [`Graph::value_count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The operator of the user's file that a node came from, for errors and profiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// Its position in the file's list of operators.
    pub index: usize,
    /// Its kind as the file's format spells it, such as `FULLY_CONNECTED`.
    pub operator: String,
    /// The name of its first result; may be empty.
    pub name: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operator {} ({}", self.index, self.operator)?;
        if !self.name.is_empty() {
            write!(f, " {:?}", self.name)?;
        }
        write!(f, ")")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub origin: Option<Arc<Origin>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub ty: TensorType,
    pub producer: Option<NodeId>,
}

/// A valid, immutable graph. Nodes are in an order that can run, which is also the order of their effects.
/// An output may be an input or a constant, and may be listed twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) values: Vec<Value>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// Levels of regions below this graph.
    pub(crate) nesting: usize,
    /// Nodes inside those regions.
    pub(crate) nested_nodes: usize,
}

impl Graph {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: ValueId) -> &TensorType {
        &self.values[value.index()].ty
    }

    pub fn types(&self, values: &[ValueId]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The node that computes `value`, or `None` for an input.
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].producer
    }

    /// The data of a value that comes straight from `Const` or `ConstShape`.
    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        match &self.node(self.producer(value)?).op {
            Op::Const { value } | Op::ConstShape { value } => Some(value),
            _ => None,
        }
    }

    /// For each value, how often it is an operand or a graph output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// Calls `visit` on every node and the graph that holds it, each node before those of its regions.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Graph, &'a Node)) {
        for node in &self.nodes {
            visit(self, node);
            for region in node.op.regions() {
                region.walk(visit);
            }
        }
    }

    /// The graph without the nodes that no output or effect needs, in regions too. Ids change.
    pub fn pruned(&self) -> Graph {
        let mut needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|value| needed[value.index()] = true);
        let mut kept = Vec::new();
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|value| needed[value.index()]) || node.op.has_effects() {
                node.inputs.iter().for_each(|value| needed[value.index()] = true);
                kept.push(node);
            }
        }

        let mut graph = Graph::default();
        let mut renamed = vec![ValueId(u32::MAX); self.values.len()];
        for &input in &self.inputs {
            renamed[input.index()] = graph.add_input(self.ty(input).clone());
        }
        for node in kept.into_iter().rev() {
            let Ok(op) = node.op.map_regions(|region| Ok::<_, std::convert::Infallible>(region.pruned()));
            let inputs = node.inputs.iter().map(|value| renamed[value.index()]).collect();
            let outputs = graph.add_node(op, inputs, self.types(&node.outputs), node.origin.clone());
            for (old, new) in node.outputs.iter().zip(outputs) {
                renamed[old.index()] = new;
            }
        }
        graph.outputs = self.outputs.iter().map(|value| renamed[value.index()]).collect();
        graph
    }

    /// The same graph, with constants that depend on no file.
    pub fn detached(&self) -> Graph {
        let mut graph = self.clone();
        for Node { op, .. } in &mut graph.nodes {
            match op {
                Op::Const { value } | Op::ConstShape { value } => *value = value.detached(),
                _ => {
                    let Ok(detached) =
                        op.map_regions(|region| Ok::<_, std::convert::Infallible>(region.detached()));
                    *op = detached;
                }
            }
        }
        graph
    }

    fn add_value(&mut self, ty: TensorType, producer: Option<NodeId>) -> ValueId {
        self.values.push(Value { ty, producer });
        ValueId(self.values.len() as u32 - 1)
    }

    pub(crate) fn add_input(&mut self, ty: TensorType) -> ValueId {
        let value = self.add_value(ty, None);
        self.inputs.push(value);
        value
    }

    /// Appends a node that is known to be valid.
    pub(crate) fn add_node(
        &mut self,
        op: Op,
        inputs: Vec<ValueId>,
        results: Vec<TensorType>,
        origin: Option<Arc<Origin>>,
    ) -> Vec<ValueId> {
        for region in op.regions() {
            self.nesting = self.nesting.max(region.nesting + 1);
            self.nested_nodes += region.total_nodes();
        }
        let id = NodeId(self.nodes.len() as u32);
        let outputs: Vec<ValueId> = results.into_iter().map(|ty| self.add_value(ty, Some(id))).collect();
        self.nodes.push(Node { op, inputs, outputs: outputs.clone(), origin });
        outputs
    }

    /// The number of nodes, counting those of regions.
    pub fn total_nodes(&self) -> usize {
        self.nodes.len() + self.nested_nodes
    }
}
