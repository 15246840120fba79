//! Operators whose addresses come from data. Every such address is clamped to its tensor.

use tosac_ir::{Combine, DType, NanMode, Node, Op as GraphOp, ValueId};

use super::{Fuser, Use, access, step};
use crate::expr::{Body, Id, Kind, Op, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Kernel, Routine};

/// `index`, an integer of `dtype`, clamped to `0..extent` and multiplied by `stride`.
fn offset(body: &mut Body, index: Id, dtype: DType, extent: usize, stride: usize) -> Id {
    let index = body.signed(index, dtype);
    let clamped = body.clamp(index, Range(0, extent as i64 - 1));
    let clamped = body.convert(clamped, Kind::I32);
    body.with(Op::Mul, clamped, stride as i64)
}

impl Fuser<'_> {
    /// The value of a gather or table look-up at `site`, or `None` if `node` is neither.
    pub(super) fn lookup(&mut self, node: &Node, site: &Use, index: Id) -> Option<Id> {
        let graph = self.graph;
        let ty = |at: usize| graph.ty(node.inputs[at]);
        Some(match node.op {
            GraphOp::Gather => {
                let (shape, at) = (&ty(0).shape, &site.coordinates);
                let offset = offset(self.body(site), index, ty(1).dtype, shape[1], shape[2]);
                let base = Index::linear(&[at[0].clone(), Index::default(), at[2].clone()], shape);
                self.element(node.inputs[0], site, base, offset)
            }
            GraphOp::Lookup => {
                let offset = offset(self.body(site), index, ty(1).dtype, ty(0).elements(), 1);
                self.element(node.inputs[0], site, Index::default(), offset)
            }
            GraphOp::Table if ty(0).dtype == DType::I16 => self.interpolate(node.inputs[1], site, index),
            GraphOp::Table => {
                let first = ty(0).dtype.int_range().0;
                let step = graph.constant(node.inputs[1]).filter(|table| table.dtype().bits() <= 16);
                match step
                    .filter(|table| table.dtype().is_integer())
                    .and_then(|table| constant_step(&table.ints()))
                {
                    Some(start) => self.body(site).with(Op::Add, index, start - first),
                    None => self.element(node.inputs[1], site, Index::from(-first), index),
                }
            }
            _ => return None,
        })
    }

    fn element(&mut self, table: ValueId, site: &Use, base: Index, offset: Id) -> Id {
        let dtype = self.graph.ty(table).dtype;
        let tensor = self.tensor(access::unreshaped(self.graph, table));
        let range = self.kernels.edge(tensor).range;
        let body = self.body(site);
        let loaded = body.insert(Term::Gather { tensor, base, offset }, Kind::stored(dtype), range);
        body.decode(loaded, dtype)
    }

    /// TOSA's 16-bit table: 512 straight pieces, and a result with 7 fraction bits.
    fn interpolate(&mut self, table: ValueId, site: &Use, value: Id) -> Id {
        let piece = self.body(site).with(Op::Shr, value, 7);
        let [from, to] = [256i64, 257].map(|base| self.element(table, site, Index::from(base), piece));
        let body = self.body(site);
        let (slope, fraction) = (body.apply(Op::Sub, &[to, from]), body.with(Op::And, value, 127));
        let (start, rise) = (body.with(Op::Shl, from, 7), body.apply(Op::Mul, &[slope, fraction]));
        body.apply(Op::Add, &[start, rise])
    }

    /// Writes the rows of a scatter over the copy of its first operand.
    pub(super) fn scatter(&mut self, node: &Node) {
        let (indices, rows) = (self.graph.ty(node.inputs[1]), self.graph.ty(node.inputs[2]));
        let extent = self.graph.ty(node.inputs[0]).shape[1];
        let at = Index::counters(0, &rows.shape);
        let mut body = Body::default();
        let [index, mut result] = [1, 2].map(|operand| {
            let tensor = self.tensor(access::unreshaped(self.graph, node.inputs[operand]));
            let (edge, shape) = (self.kernels.edge(tensor), &self.graph.ty(node.inputs[operand]).shape);
            body.insert(
                Term::Load(tensor, Index::linear(&at[..shape.len()], shape).coordinates(&edge.ty.shape)),
                Kind::stored(edge.ty.dtype),
                edge.range,
            )
        });
        let offset = offset(&mut body, index, indices.dtype, extent.max(1), rows.shape[2]);
        let coordinates = vec![at[0].clone(), Index::default(), at[2].clone()];
        let (tensor, dtype) = (self.tensor(node.outputs[0]), rows.dtype);
        if let GraphOp::ScatterReduce { combine } = node.op {
            let base = self.kernels.edge(tensor).address(&coordinates);
            let old =
                body.insert(Term::Gather { tensor, base, offset }, Kind::stored(dtype), Range::stored(dtype));
            let joined = combined(&mut body, combine, [old, result], dtype);
            let index = body.signed(index, indices.dtype);
            let nearest = body.clamp(index, Range(0, extent as i64 - 1));
            let is_inside = body.apply(Op::Equal, &[nearest, index]);
            result = body.apply(Op::Select, &[is_inside, joined, old]);
        }
        let kernel = Kernel::map(rows.shape.clone(), body, result, tensor, coordinates);
        let origins = node.origin.iter().cloned().collect();
        self.steps.extend(step(Kernel { scatter: Some(offset), origins, ..kernel }));
    }

    /// A kernel that is one [`Routine`] and nothing else.
    pub(super) fn routine(&mut self, node: &Node) {
        let (graph, ty) = (self.graph, self.graph.ty(node.outputs[0]));
        let operand =
            |&input: &ValueId| (self.tensor(access::unreshaped(graph, input)), graph.ty(input).shape.clone());
        let operands = node.inputs.iter().map(operand).collect();
        let mut body = Body::default();
        let result = body.insert(Term::Argument(0), Kind::stored(ty.dtype), Range::stored(ty.dtype));
        let (destination, coordinates) = (self.tensor(node.outputs[0]), Index::counters(0, &ty.shape));
        self.steps.extend(step(Kernel {
            anchor: Anchor::Routine(Routine { op: node.op.clone(), operands }),
            origins: node.origin.iter().cloned().collect(),
            ..Kernel::map(ty.shape.clone(), body, result, destination, coordinates)
        }));
    }
}

/// What to store in a place, from what was loaded there and what comes to it.
fn combined(body: &mut Body, combine: Combine, loaded: [Id; 2], dtype: DType) -> Id {
    let [old, new] = loaded.map(|value| body.decode(value, dtype));
    let op = match combine {
        Combine::Sum => Op::Add,
        Combine::Product => Op::Mul,
        Combine::Max => Op::Max,
        Combine::Min => Op::Min,
    };
    let value = match op {
        Op::Max | Op::Min if dtype.is_integer() => body.extreme(op, new, old, dtype, NanMode::Propagate),
        _ => body.apply(op, &[new, old]),
    };
    let value = body.fit(value, dtype);
    body.encode(value, dtype)
}

/// The first entry of a table that rises by one each step, as one that only moves the zero point does.
fn constant_step(table: &[i64]) -> Option<i64> {
    table.windows(2).all(|pair| pair[1] == pair[0] + 1).then(|| table[0])
}
