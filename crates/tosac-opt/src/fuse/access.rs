//! Which elements of its operands each operator reads.

use tosac_ir::{Graph, Node, Op, ValueId};

use super::{attention, table_operand};
use crate::index::Index;
use crate::layout::border;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Costs nothing beyond a load, so it is repeated wherever it is used.
    View,
    Elementwise,
    /// Sums or compares many elements for each of its own.
    Anchor,
    /// Its result is written piece by piece.
    Assembly,
    /// Constants, control flow, state and routines.
    Opaque,
}

/// A box of a stored tensor that one kernel writes.
#[derive(Clone, Debug)]
pub struct Piece {
    pub start: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Piece {
    pub fn whole(shape: &[usize]) -> Self {
        Self { start: vec![0; shape.len()], shape: shape.to_vec() }
    }
}

/// A place that needs a value: a kernel, and the coordinates in terms of its counters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Use {
    pub kernel: usize,
    /// Whether this is inside the kernel's reduction rather than after it.
    pub inner: bool,
    pub coordinates: Vec<Index>,
}

impl Use {
    pub fn at(&self, coordinates: Vec<Index>) -> Self {
        Self { coordinates, ..*self }
    }
}

pub fn class(graph: &Graph, node: &Node) -> Class {
    match node.op {
        Op::Identity | Op::Reshape | Op::Reverse { .. } | Op::Slice | Op::Tile | Op::Transpose { .. } => {
            Class::View
        }
        Op::Cast { to } if to.size() > graph.ty(node.inputs[0]).dtype.size() => Class::View,
        Op::Rescale { to, per_channel: false, .. }
            if to.size() > graph.ty(node.inputs[0]).dtype.size() && only_centres(graph, node) =>
        {
            Class::View
        }
        Op::Conv2d { .. } | Op::DepthwiseConv2d { .. } | Op::MatMul { .. } => Class::Anchor,
        Op::AvgPool2d { .. } | Op::MaxPool2d { .. } | Op::Attention { .. } => Class::Anchor,
        _ if table_operand(graph, &node.op, &node.inputs).is_some() => Class::Anchor,
        _ if reduced_axis(&node.op).is_some() => Class::Anchor,
        Op::Concat { .. } | Op::Pad | Op::Scatter | Op::ScatterReduce { .. } => Class::Assembly,
        _ if is_routine(&node.op) => Class::Opaque,
        Op::Const { .. } | Op::ConstShape { .. } | Op::CondIf { .. } | Op::WhileLoop { .. } => Class::Opaque,
        Op::VariableRead { .. } | Op::VariableWrite { .. } | Op::Assert { .. } => Class::Opaque,
        _ => Class::Elementwise,
    }
}

pub fn is_routine(op: &Op) -> bool {
    matches!(op, Op::TopK { .. } | Op::HeapSelect { .. } | Op::Suppress { .. } | Op::RunningSum { .. })
}

/// Whether a rescale multiplies by one, and so only moves the zero point.
fn only_centres(graph: &Graph, rescale: &Node) -> bool {
    let [multiplier, shift] =
        [1, 2].map(|at| graph.constant(rescale.inputs[at]).map(|data| data.get(0).as_int()));
    multiplier
        .zip(shift)
        .is_some_and(|(multiplier, shift)| (0..31).contains(&shift) && multiplier == 1 << shift)
}

pub fn reduced_axis(op: &Op) -> Option<usize> {
    match *op {
        Op::ReduceAll { axis } | Op::ReduceAny { axis } | Op::ReduceProduct { axis } => Some(axis),
        Op::ReduceSum { axis } | Op::ReduceMax { axis, .. } | Op::ReduceMin { axis, .. } => Some(axis),
        _ => None,
    }
}

/// The numbers of a shape operand.
pub fn extents(graph: &Graph, shape: ValueId) -> Vec<usize> {
    let numbers = graph.constant(shape).map(tosac_ir::Tensor::ints).unwrap_or_default();
    numbers.into_iter().map(|number| number as usize).collect()
}

/// Before and after, for each axis, from a `Pad`'s operand.
pub fn padding(graph: &Graph, operand: ValueId) -> Vec<[usize; 2]> {
    extents(graph, operand).as_chunks().0.to_vec()
}

/// The value that `value` is a reshape of. Its memory can stand in for `value`'s.
pub fn unreshaped(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Some(node) =
        graph.producer(value).map(|id| graph.node(id)).filter(|node| node.op == Op::Reshape)
    {
        value = node.inputs[0];
    }
    value
}

/// The operands that an operator reads from memory, in place of computing them.
pub fn stored_operands(graph: &Graph, node: &Node) -> Vec<ValueId> {
    let flat = |at: usize| unreshaped(graph, node.inputs[at]);
    match node.op {
        _ if let Some(table) = table_operand(graph, &node.op, &node.inputs) => vec![flat(1 - table)],
        Op::Attention { .. } => {
            (0..node.inputs.len()).map(|at| attention::viewed(graph, node, at).0).collect()
        }
        Op::Conv2d { pad, .. } | Op::DepthwiseConv2d { pad, .. } => {
            vec![if pad == [0; 4] { flat(0) } else { node.inputs[0] }, node.inputs[1]]
        }
        Op::MatMul { .. } => vec![flat(0), flat(1)],
        Op::AvgPool2d { .. } | Op::MaxPool2d { .. } => vec![node.inputs[0]],
        Op::Gather | Op::Lookup => vec![flat(0)],
        Op::Table => vec![flat(1)],
        Op::Scatter | Op::ScatterReduce { .. } => vec![flat(1), flat(2)],
        _ if is_routine(&node.op) => (0..node.inputs.len()).map(flat).collect(),
        _ if class(graph, node) == Class::Opaque => node.inputs.clone(),
        _ => Vec::new(),
    }
}

/// The boxes of an assembled result, each with the operand that fills it.
pub fn pieces(graph: &Graph, node: &Node) -> Vec<(ValueId, Piece)> {
    let whole = |value: ValueId| (value, Piece::whole(&graph.ty(value).shape));
    let mut pieces = Vec::new();
    match node.op {
        Op::Concat { axis } => {
            let mut reached = 0;
            for (input, mut piece) in node.inputs.iter().copied().map(whole) {
                piece.start[axis] = reached;
                reached += piece.shape[axis];
                pieces.push((input, piece));
            }
        }
        Op::Pad => {
            let (shape, padding) = (&graph.ty(node.inputs[0]).shape, padding(graph, node.inputs[1]));
            let inside = (node.inputs[0], (vec![0; shape.len()], shape.clone()));
            let around = border(shape, &padding).into_iter().map(|region| (node.inputs[2], region));
            for (operand, (start, shape)) in [inside].into_iter().chain(around) {
                let start =
                    start.iter().zip(&padding).map(|(at, [before, _])| (at + *before as i64) as usize);
                pieces.push((operand, Piece { start: start.collect(), shape }));
            }
        }
        Op::Scatter | Op::ScatterReduce { .. } => pieces.push(whole(node.inputs[0])),
        _ => {}
    }
    pieces.retain(|(_, piece)| !piece.shape.contains(&0));
    pieces
}

/// The coordinates in an operand whose last axes line up with the result's, and whose extents of 1 repeat.
pub fn broadcast(coordinates: &[Index], shape: &[usize]) -> Vec<Index> {
    let coordinate = |(axis, &extent): (usize, &usize)| match extent {
        1 => Index::default(),
        _ => coordinates[coordinates.len() + axis - shape.len()].clone(),
    };
    shape.iter().enumerate().map(coordinate).collect()
}

/// The operands that are computed or loaded element by element when `node` is computed at `site`.
pub fn operand_uses(graph: &Graph, node: &Node, site: &Use) -> Vec<(ValueId, Use)> {
    let (input, at) = (node.inputs[0], &site.coordinates);
    let (from, shape) = (&graph.ty(input).shape, &graph.ty(node.outputs[0]).shape);
    if let Some(axis) = reduced_axis(&node.op) {
        let mut coordinates = Index::counters(0, shape);
        coordinates[axis] = Index::counter(shape.len(), from[axis]);
        return vec![(input, Use { inner: true, coordinates, ..*site })];
    }
    let same = |operand: ValueId| (operand, site.at(broadcast(at, &graph.ty(operand).shape)));
    let coordinates = match &node.op {
        Op::Reshape => Index::linear(at, shape).coordinates(from),
        Op::Reverse { axis } => {
            let mut coordinates = at.clone();
            coordinates[*axis] = Index::from(from[*axis] - 1) - at[*axis].clone();
            coordinates
        }
        Op::Slice => {
            at.iter().zip(extents(graph, node.inputs[1])).map(|(at, start)| at.clone() + start).collect()
        }
        Op::Tile => at.iter().zip(from).map(|(at, &extent)| at.div_rem(extent).1).collect(),
        Op::Transpose { perms } => {
            let mut coordinates = at.clone();
            perms.iter().zip(at).for_each(|(&axis, at)| coordinates[axis] = at.clone());
            coordinates
        }
        _ if class(graph, node) == Class::Anchor => return Vec::new(),
        Op::Gather => return vec![(node.inputs[1], site.at(at[..2].to_vec()))],
        Op::Lookup => return vec![same(node.inputs[1])],
        Op::Table => return vec![same(input)],
        _ => return node.inputs.iter().copied().map(same).collect(),
    };
    vec![(input, site.at(coordinates))]
}
