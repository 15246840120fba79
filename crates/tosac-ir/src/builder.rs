//! The one way to make a [`Graph`].

use std::sync::Arc;

use crate::infer::{Operand, infer};
use crate::{DType, Graph, Op, Origin, Result, Scalar, Tensor, TensorType, ValueId, bail, ensure, limits};

/// Appends operators to a graph, checking each and working out its result types.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    graph: Graph,
    origin: Option<Arc<Origin>>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// The graph so far, which has no outputs yet.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn ty(&self, value: ValueId) -> &TensorType {
        self.graph.ty(value)
    }

    /// The data of a value that is a constant.
    pub fn constant_value(&self, value: ValueId) -> Option<&Tensor> {
        self.graph.constant(value)
    }

    /// Sets the origin of the nodes that follow.
    pub fn set_origin(&mut self, origin: Option<Arc<Origin>>) {
        self.origin = origin;
    }

    pub fn origin(&self) -> Option<&Arc<Origin>> {
        self.origin.as_ref()
    }

    /// Adds the graph's next input.
    pub fn input(&mut self, ty: TensorType) -> Result<ValueId> {
        ty.check()?;
        ensure!(ty.dtype != DType::Shape, "an input has the type {ty}, but shapes must be constants");
        Ok(self.graph.add_input(ty))
    }

    /// Adds a `Const`, or a `ConstShape` for a tensor of that type.
    pub fn constant(&mut self, value: Tensor) -> ValueId {
        let ty = value.ty().clone();
        let op = if ty.dtype == DType::Shape { Op::ConstShape { value } } else { Op::Const { value } };
        self.graph.add_node(op, Vec::new(), vec![ty], self.origin.clone())[0]
    }

    /// Adds an operator and returns its results. On an error the graph is unchanged.
    pub fn push(&mut self, op: Op, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let operand = |&value: &ValueId| Operand { ty: self.ty(value), constant: self.constant_value(value) };
        let results = infer(&op, &inputs.iter().map(operand).collect::<Vec<_>>())?;
        let nested: usize = op.regions().iter().map(|region| region.total_nodes()).sum();
        ensure!(
            self.graph.total_nodes() + nested < limits::MAX_NODES,
            "the graph has more than the limit of {} operators",
            limits::MAX_NODES,
        );
        Ok(self.graph.add_node(op, inputs.to_vec(), results, self.origin.clone()))
    }

    /// Adds an operator that has exactly one result.
    pub fn op(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let name = op.name();
        match self.push(op, inputs)?[..] {
            [result] => Ok(result),
            ref results => bail!("{name} has {} results where one is expected", results.len()),
        }
    }

    /// Copies `graph` in, reading `inputs`, and returns its outputs. Nodes without an origin get the present one.
    pub fn inline(&mut self, graph: &Graph, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        crate::infer::same_types(
            "the inlined graph's inputs",
            &graph.types(graph.inputs()),
            &self.graph.types(inputs),
        )?;
        let mut renamed = vec![ValueId(u32::MAX); graph.value_count()];
        for (old, &new) in graph.inputs().iter().zip(inputs) {
            renamed[old.index()] = new;
        }
        let outer = self.origin.clone();
        for node in graph.nodes() {
            let operands: Vec<ValueId> = node.inputs.iter().map(|value| renamed[value.index()]).collect();
            self.origin = node.origin.clone().or_else(|| outer.clone());
            let results = self.push(node.op.clone(), &operands);
            self.origin.clone_from(&outer);
            for (old, new) in node.outputs.iter().zip(results?) {
                renamed[old.index()] = new;
            }
        }
        Ok(graph.outputs().iter().map(|value| renamed[value.index()]).collect())
    }

    /// Ends the graph. Ids stay as they are, and so do unused nodes: see [`Graph::pruned`].
    pub fn finish(mut self, outputs: &[ValueId]) -> Graph {
        assert!(
            outputs.iter().all(|value| value.index() < self.graph.value_count()),
            "an output of another graph"
        );
        self.graph.outputs = outputs.to_vec();
        self.graph
    }
}

/// Shorthands. Those that would change nothing return their input.
impl Builder {
    /// A constant with one element and `rank` axes. Zero points and padding values have rank 1.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>, rank: usize) -> ValueId {
        self.constant(Tensor::splat(TensorType::new(dtype, vec![1; rank]), value))
    }

    /// A constant with one element that has the element type and the rank of `like`.
    pub fn scalar_like(&mut self, like: ValueId, value: impl Into<Scalar>) -> ValueId {
        self.scalar(self.ty(like).dtype, value, self.ty(like).rank())
    }

    /// A shape operand.
    pub fn shape(&mut self, extents: &[usize]) -> ValueId {
        let extents: Vec<i64> = extents.iter().map(|&extent| extent as i64).collect();
        self.signed_shape(&extents)
    }

    /// A shape operand that may hold negative numbers, as those of `Resize` do.
    pub fn signed_shape(&mut self, numbers: &[i64]) -> ValueId {
        self.constant(Tensor::from_slice(TensorType::new(DType::Shape, [numbers.len()]), numbers))
    }

    /// Reshaping a constant gives a constant.
    pub fn reshape(&mut self, input: ValueId, shape: &[usize]) -> Result<ValueId> {
        if self.ty(input).shape == shape {
            return Ok(input);
        }
        let ty = TensorType::new(self.ty(input).dtype, shape);
        ty.check()?;
        if let Some(data) = self.constant_value(input).filter(|data| data.elements() == ty.elements()) {
            return Ok(self.constant(data.reshaped(shape)));
        }
        let shape = self.shape(shape);
        self.op(Op::Reshape, &[input, shape])
    }

    /// Puts axes of extent 1 in front until the rank is at least `rank`.
    pub fn expand_rank(&mut self, input: ValueId, rank: usize) -> Result<ValueId> {
        let mut shape = vec![1; rank.saturating_sub(self.ty(input).rank())];
        shape.extend(&self.ty(input).shape);
        self.reshape(input, &shape)
    }

    pub fn transpose(&mut self, input: ValueId, perms: &[usize]) -> Result<ValueId> {
        if perms.iter().copied().eq(0..self.ty(input).rank()) {
            return Ok(input);
        }
        self.op(Op::Transpose { perms: perms.to_vec() }, &[input])
    }

    pub fn slice(&mut self, input: ValueId, start: &[usize], size: &[usize]) -> Result<ValueId> {
        if self.ty(input).shape == size && start == vec![0; size.len()] {
            return Ok(input);
        }
        let operands = [input, self.shape(start), self.shape(size)];
        self.op(Op::Slice, &operands)
    }

    /// Keeps `size` indices from `start` along one axis.
    pub fn slice_axis(&mut self, input: ValueId, axis: usize, start: usize, size: usize) -> Result<ValueId> {
        let mut sizes = self.ty(input).shape.clone();
        ensure!(axis < sizes.len(), "cannot slice axis {axis} of {}", self.ty(input));
        let mut starts = vec![0; sizes.len()];
        (starts[axis], sizes[axis]) = (start, size);
        self.slice(input, &starts, &sizes)
    }

    /// `padding` has `[before, after]` for each axis.
    pub fn pad(
        &mut self,
        input: ValueId,
        padding: &[[usize; 2]],
        value: impl Into<Scalar>,
    ) -> Result<ValueId> {
        if padding == vec![[0, 0]; self.ty(input).rank()] {
            return Ok(input);
        }
        let operands =
            [input, self.shape(padding.as_flattened()), self.scalar(self.ty(input).dtype, value, 1)];
        self.op(Op::Pad, &operands)
    }

    pub fn tile(&mut self, input: ValueId, multiples: &[usize]) -> Result<ValueId> {
        if multiples == vec![1; self.ty(input).rank()] {
            return Ok(input);
        }
        let multiples = self.shape(multiples);
        self.op(Op::Tile, &[input, multiples])
    }

    pub fn concat(&mut self, inputs: &[ValueId], axis: usize) -> Result<ValueId> {
        match *inputs {
            [only] if axis < self.ty(only).rank() => Ok(only),
            _ => self.op(Op::Concat { axis }, inputs),
        }
    }

    pub fn cast(&mut self, input: ValueId, to: DType) -> Result<ValueId> {
        if self.ty(input).dtype == to { Ok(input) } else { self.op(Op::Cast { to }, &[input]) }
    }

    pub fn bitcast(&mut self, input: ValueId, to: DType) -> Result<ValueId> {
        if self.ty(input).dtype == to { Ok(input) } else { self.op(Op::Bitcast { to }, &[input]) }
    }

    /// Adds an element-wise operator after raising its operands to one rank, as NumPy does. `Mul` gets a shift
    /// of 0 and `Negate` zero points of 0, so pass the tensors alone.
    pub fn elementwise(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let rank = inputs.iter().map(|&input| self.ty(input).rank()).max().unwrap_or(0);
        let mut operands =
            inputs.iter().map(|&input| self.expand_rank(input, rank)).collect::<Result<Vec<_>>>()?;
        match (&op, inputs) {
            (Op::Mul, [_, _]) => operands.push(self.scalar(DType::I8, 0, 1)),
            (Op::Negate, &[input]) => operands.extend([self.scalar(self.ty(input).dtype, 0, 1); 2]),
            _ => {}
        }
        self.op(op, &operands)
    }

    /// [`Self::elementwise`] of two operands.
    pub fn binary(&mut self, op: Op, lhs: ValueId, rhs: ValueId) -> Result<ValueId> {
        self.elementwise(op, &[lhs, rhs])
    }
}
