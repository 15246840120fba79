//! Drops the sides of `f32` clamps that cannot change a result.
//!
//! TFLite limits most float results to the largest `f32`. A side goes if no value reaches it, or if it only turns
//! an infinity into that largest number and every user treats the two alike.

use tosac_ir::{Builder, DType, Graph, NanMode, Node, Op, Result, Scalar, ValueId};

use super::interval::{Interval, Intervals};
use super::renamed;

const OPEN: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
const LARGEST: [f32; 2] = [f32::MIN, f32::MAX];
const LARGEST_F16: f64 = 65504.0;

/// `op` without those bounds that are only the largest numbers of its layer's `result` type. `None` for a clamp that
/// has no others.
pub fn without_limits(op: &Op, result: Option<DType>) -> Option<Op> {
    let &Op::Clamp { min: Scalar::Float(min), max: Scalar::Float(max), nan_mode } = op else {
        return Some(op.clone());
    };
    let largest = if result == Some(DType::F16) { LARGEST_F16 } else { LARGEST[1].into() };
    let [min, max] = [min, max].map(|it| if it.abs() == largest { it * f64::INFINITY } else { it });
    (min.is_finite() || max.is_finite()).then(|| Op::Clamp { min: min.into(), max: max.into(), nan_mode })
}

/// The bounds of a node that clamps `f32`.
fn bounds(graph: &Graph, node: &Node) -> Option<[f32; 2]> {
    let Op::Clamp { min, max, .. } = node.op else { return None };
    (graph.ty(node.inputs[0]).dtype == DType::F32).then(|| [min, max].map(|bound| bound.as_float() as f32))
}

/// Whether a clamp's lower bound also stands in for a NaN, and so is always needed.
fn replaces_nan(node: &Node) -> bool {
    matches!(node.op, Op::Clamp { nan_mode: NanMode::Ignore, .. })
}

pub fn drop_needless(graph: Graph) -> Result<Graph> {
    let before: Vec<_> = graph.nodes().iter().map(|node| bounds(&graph, node)).collect();
    if before.iter().all(Option::is_none) {
        return Ok(graph);
    }
    let (intervals, mut after) = (Intervals::of(&graph), before.clone());
    for (node, kept) in graph.nodes().iter().zip(&mut after) {
        let Some([min, max]) = kept else { continue };
        let Interval(low, high) = intervals.get(node.inputs[0]);
        if low >= *min && !replaces_nan(node) {
            *min = OPEN[0];
        }
        if high <= *max {
            *max = OPEN[1];
        }
    }
    drop_unseen(&graph, &intervals, &mut after);
    if after == before { Ok(graph) } else { with_bounds(&graph, &after) }
}

/// Walks from the outputs, to find for each value how far out its users still tell numbers apart: all that are at
/// or past `seen[0]` give one result, and so do all at or past `seen[1]`.
fn drop_unseen(graph: &Graph, intervals: &Intervals, bounds: &mut [Option<[f32; 2]>]) {
    let mut seen = vec![[0f32; 2]; graph.value_count()];
    graph.outputs().iter().for_each(|output| seen[output.index()] = OPEN);
    for (node, bounds) in graph.nodes().iter().zip(bounds).rev() {
        let result = node.outputs.first().map_or(OPEN, |output| seen[output.index()]);
        if let Some(bounds) = bounds {
            for side in usize::from(replaces_nan(node))..2 {
                if bounds[side] == LARGEST[side] && result[side].is_finite() {
                    bounds[side] = OPEN[side];
                }
            }
        }
        for (position, input) in node.inputs.iter().enumerate() {
            let [low, high] = match (&node.op, *bounds) {
                _ if graph.ty(*input).dtype != DType::F32 => OPEN,
                (_, Some([min, max])) => [result[0].max(min), result[1].min(max)],
                (Op::Sigmoid | Op::Tanh, _) => LARGEST,
                (Op::Identity | Op::Reshape | Op::Slice | Op::Tile | Op::Transpose { .. }, _) => result,
                (Op::Concat { .. } | Op::Pad | Op::MaxPool2d { .. }, _) => result,
                (Op::Add, _) => seen_in_term(result, intervals.get(node.inputs[1 - position])),
                _ => OPEN,
            };
            let known = &mut seen[input.index()];
            *known = [known[0].min(low), known[1].max(high)];
        }
    }
}

/// What is seen of one term of a sum, given what is seen of the sum and the other term's values.
///
/// Both terms may lose a limit. They must not become opposite infinities, so the upper side needs more than a tie.
fn seen_in_term(sum: [f32; 2], Interval(low, high): Interval) -> [f32; 2] {
    let below = sum[0].is_finite() && f32::MIN + high <= sum[0];
    let above = sum[1].is_finite() && f32::MAX + low >= sum[1] && low > f32::MIN;
    [if below { f32::MIN } else { OPEN[0] }, if above { f32::MAX } else { OPEN[1] }]
}

fn with_bounds(graph: &Graph, bounds: &[Option<[f32; 2]>]) -> Result<Graph> {
    let mut builder = Builder::new();
    let mut moved: Vec<Option<ValueId>> = vec![None; graph.value_count()];
    for &input in graph.inputs() {
        moved[input.index()] = Some(builder.input(graph.ty(input).clone())?);
    }
    for (node, &bounds) in graph.nodes().iter().zip(bounds) {
        builder.set_origin(node.origin.clone());
        let inputs = renamed(&moved, &node.inputs);
        let outputs = match (&node.op, bounds) {
            (_, Some(OPEN)) if !replaces_nan(node) => inputs,
            (&Op::Clamp { nan_mode, .. }, Some([min, max])) => {
                builder.push(Op::Clamp { min: min.into(), max: max.into(), nan_mode }, &inputs)?
            }
            (op, _) => builder.push(op.clone(), &inputs)?,
        };
        node.outputs.iter().zip(outputs).for_each(|(old, new)| moved[old.index()] = Some(new));
    }
    Ok(builder.finish(&renamed(&moved, graph.outputs())))
}
