//! Attention as an anchor: where its operands lie, and the arithmetic on each score.

use std::f32::consts::LOG2_E;

use tosac_ir::{Graph, Node, Op as GraphOp, ValueId};
use tosac_ops::EXP2;

use super::{Fuser, Use, access};
use crate::expr::{Body, Id, Kind, Op, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Attention, Past, View};

/// A score this far below the largest has no weight. Products of smaller ones could be subnormal, which is slow.
const LOWEST: f32 = -60.0;
/// Adding this rounds to a whole number, and leaves the exponent field of that power of two in the low bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;
const FRACTION_BITS: i64 = 23;
const BIAS: usize = 6;

/// The furthest value back through views from which an operand can be read in place, and the position there.
pub fn viewed(graph: &Graph, node: &Node, operand: usize) -> (ValueId, Index) {
    let (mut value, shape) = (node.inputs[operand], &graph.ty(node.inputs[operand]).shape);
    let mut site = Use { kernel: 0, inner: false, coordinates: Index::counters(0, shape) };
    let mut best = (value, Index::linear(&site.coordinates, shape));
    while let Some(view) = graph.producer(value).map(|id| graph.node(id))
        && matches!(view.op, GraphOp::Reshape | GraphOp::Transpose { .. } | GraphOp::Slice | GraphOp::Tile)
        && shape.len() == 4
    {
        (value, site) = access::operand_uses(graph, view, &site).remove(0);
        let position = Index::linear(&site.coordinates, &graph.ty(value).shape);
        let along =
            position.stride(3).is_some_and(|it| it == 1 || shape[3] == 1 || operand == BIAS && it == 0);
        if along && position.stride(2).is_some_and(|stride| stride >= 0) {
            best = (value, position);
        }
    }
    best
}

fn with(body: &mut Body, op: Op, x: Id, number: f32) -> Id {
    let number = body.float(number);
    body.apply(op, &[x, number])
}

/// `exp(x)` of `x <= 0`, less that of [`LOWEST`], so that it is exactly 0 from there down.
fn weight(body: &mut Body, x: Id) -> Id {
    let [lowest, slope, rounder] = [LOWEST, LOG2_E, ROUNDER].map(|number| body.float(number));
    let x = body.apply(Op::Max, &[lowest, x]);
    let rounded = body.apply(Op::Fma, &[x, slope, rounder]);
    let whole = body.apply(Op::Sub, &[rounder, rounded]);
    let rest = body.apply(Op::Fma, &[x, slope, whole]);
    let coefficients: Vec<Id> = EXP2.iter().rev().map(|&it| body.float(it)).collect();
    let power = coefficients.into_iter().reduce(|sum, next| body.apply(Op::Fma, &[sum, rest, next]));
    let bits = body.apply(Op::Bitcast(Kind::I32), &[rounded]);
    let bits = body.with(Op::Shl, bits, FRACTION_BITS);
    let scale = body.apply(Op::Bitcast(Kind::F32), &[bits]);

    let rounded = LOWEST.mul_add(LOG2_E, ROUNDER);
    let rest = LOWEST.mul_add(LOG2_E, ROUNDER - rounded);
    let least = EXP2.iter().rev().fold(0f32, |sum, &next| sum.mul_add(rest, next));
    let least = body.float(-least * f32::from_bits(rounded.to_bits() << FRACTION_BITS));
    body.apply(Op::Fma, &[power.expect("there are coefficients"), scale, least])
}

/// `cap * tanh(x / cap)`.
fn capped(body: &mut Body, x: Id, cap: f32) -> Id {
    let [up, down] = [2.0 / cap, -2.0 / cap].map(|factor| with(body, Op::Mul, x, factor));
    let exponent = body.apply(Op::Min, &[up, down]);
    let small = weight(body, exponent);
    let [above, below] = [Op::Sub, Op::Add].map(|op| with(body, op, small, EXP2[0]));
    let ratio = body.apply(Op::Div, &[above, below]);
    let (is_negative, signed) = (with(body, Op::Less, x, 0.0), [cap, -cap].map(|it| body.float(it)));
    let factor = body.apply(Op::Select, &[is_negative, signed[0], signed[1]]);
    body.apply(Op::Mul, &[ratio, factor])
}

impl Fuser<'_> {
    pub(super) fn attention(&mut self, node: &Node, site: &Use) -> Id {
        let GraphOp::Attention { scale, cap, causal, window, limited, zero_nans } = node.op else {
            unreachable!()
        };
        let graph = self.graph;
        let view = |fuser: &mut Self, operand: usize| {
            let ((value, position), shape) =
                (viewed(graph, node, operand), &graph.ty(node.inputs[operand]).shape);
            View { tensor: fuser.tensor(value), shape: std::array::from_fn(|axis| shape[axis]), position }
        };
        let [queries, keys, values] = [0, 1, 2].map(|operand| view(self, operand));
        let capacity = graph.ty(node.inputs[3]).shape[2];
        let known = graph.constant(node.inputs[5]).and_then(|counts| counts.as_splat());
        let past = (capacity > 0).then(|| Past {
            keys: view(self, 3),
            values: view(self, 4),
            count: (known != Some((capacity as i64).into())).then(|| self.tensor(node.inputs[5])),
        });
        let bias = (node.inputs.len() > BIAS).then(|| view(self, BIAS));

        let mut body = Body::default();
        let [first, second] = [0, 1].map(|at| body.insert(Term::Argument(at), Kind::F32, Kind::F32.range()));
        let (scale, cap) = (scale.as_float() as f32, cap.as_float() as f32);
        let mut score = if scale == 1.0 { first } else { with(&mut body, Op::Mul, first, scale) };
        if cap > 0.0 {
            score = capped(&mut body, score, cap);
        }
        if bias.is_some() {
            score = body.apply(Op::Add, &[score, second]);
        }
        for (op, bound) in [(Op::Max, f32::MIN), (Op::Min, f32::MAX)].into_iter().filter(|_| limited) {
            let bound = body.float(bound);
            score = body.apply(op, &[bound, score]);
        }
        let below = body.apply(Op::Sub, &[first, second]);
        let weight = weight(&mut body, below);
        let [one, zero] = [1.0, 0.0].map(|number| body.float(number));
        let inverse = body.apply(Op::Div, &[one, second]);
        let mut result = body.apply(Op::Mul, &[first, inverse]);
        if zero_nans {
            let is_number = body.apply(Op::Less, &[zero, second]);
            result = body.apply(Op::Select, &[is_number, result, zero]);
        }
        let it = Attention { queries, keys, values, past, bias, causal, window, body, score, weight, result };
        let shape = &graph.ty(node.outputs[0]).shape;
        self.install(site, Anchor::Attention(Box::new(it)), shape, Kind::F32, Kind::F32.range())
    }
}
