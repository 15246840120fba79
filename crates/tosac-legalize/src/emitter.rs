//! A graph under construction, which folds the operators whose operands are constants.
//!
//! Folding at once is what turns arithmetic on shapes into constant shapes, and what lets one definition of a
//! fixed-point routine serve both for generated code and for building a table.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tosac_interp::Folding;
use tosac_ir::{Builder, DType, Graph, Op, Origin, Scalar, Tensor, TensorType, ValueId};

use crate::value::same_rank;
use crate::{Result, Value, invalid};

/// Results of up to this many elements are folded even if they are larger than their operands.
const SMALL: usize = 1 << 16;

/// Operators that one graph may be made from, counting those of a subgraph or a loop each time that it is written out.
const MAX_OPERATORS: usize = 1 << 18;

/// What one graph may still take, so that a small file cannot ask for all memory and time.
#[derive(Clone)]
pub struct Budget {
    constant_bytes: Rc<Cell<usize>>,
    operators: Rc<Cell<usize>>,
}

impl Budget {
    pub fn for_file(bytes: usize) -> Self {
        let constant_bytes = Rc::new(Cell::new(bytes.saturating_mul(64).saturating_add(256 << 20)));
        Self { constant_bytes, operators: Rc::new(Cell::new(MAX_OPERATORS)) }
    }
}

/// A graph under construction.
pub struct Emitter {
    pub(crate) builder: RefCell<Builder>,
    budget: Budget,
}

impl Emitter {
    pub fn new(budget: &Budget) -> Self {
        Self { builder: RefCell::default(), budget: budget.clone() }
    }

    /// Lets `work` add to a graph that was begun elsewhere.
    pub fn extend<T>(builder: &mut Builder, work: impl FnOnce(&Self) -> T) -> T {
        let graph = Self { builder: RefCell::new(std::mem::take(builder)), budget: Budget::for_file(0) };
        let result = work(&graph);
        *builder = graph.builder.into_inner();
        result
    }

    /// An empty graph for a region of the operator that is being added to this one.
    pub fn nested(&self) -> Self {
        let region = Self::new(&self.budget);
        region.with_builder(|builder| builder.set_origin(self.builder.borrow().origin().cloned()));
        region
    }

    /// Direct access, which folds nothing.
    pub fn with_builder<T>(&self, work: impl FnOnce(&mut Builder) -> T) -> T {
        work(&mut self.builder.borrow_mut())
    }

    /// Names the source operator of the nodes that follow, and returns the one named so far.
    pub fn replace_origin(&self, origin: Option<Arc<Origin>>) -> Option<Arc<Origin>> {
        let earlier = self.builder.borrow().origin().cloned();
        self.builder.borrow_mut().set_origin(origin);
        earlier
    }

    pub fn value(&self, id: ValueId) -> Value<'_> {
        Value { graph: self, id }
    }

    /// Ends the graph and drops what is not needed. No value may be used afterwards.
    pub fn finish(&self, outputs: &[Value]) -> Graph {
        self.builder.take().finish(&outputs.iter().map(|value| value.id).collect::<Vec<_>>()).pruned()
    }

    pub fn input(&self, ty: TensorType) -> Result<Value<'_>> {
        Ok(self.value(self.with_builder(|builder| builder.input(ty))?))
    }

    /// Call this before making a constant whose size comes from the file.
    pub fn reserve(&self, ty: &TensorType) -> Result<()> {
        ty.check()?;
        let Some(left) = self.budget.constant_bytes.get().checked_sub(ty.bytes()) else {
            invalid!("with {ty}, the constants pass the limit of 256 MiB plus 64 times the size of the file");
        };
        self.budget.constant_bytes.set(left);
        Ok(())
    }

    /// Call this before each operator of the file.
    pub fn count_operator(&self) -> Result<()> {
        let Some(left) = self.budget.operators.get().checked_sub(1) else {
            invalid!("the limit is {MAX_OPERATORS} operators");
        };
        self.budget.operators.set(left);
        Ok(())
    }

    pub fn constant(&self, tensor: Tensor) -> Value<'_> {
        self.value(self.with_builder(|builder| builder.constant(tensor)))
    }

    /// A constant whose element at each row-major position is `element` of that position.
    pub fn generate<S: Into<Scalar>>(
        &self,
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(usize) -> S,
    ) -> Result<Value<'_>> {
        let ty = TensorType::new(dtype, shape);
        self.reserve(&ty)?;
        let elements = (0..ty.elements()).map(|position| element(position).into());
        Ok(self.constant(match dtype.is_float() {
            true => Tensor::from_floats(ty, elements.map(Scalar::as_float)),
            false => Tensor::from_ints(ty, elements.map(Scalar::as_int)),
        }))
    }

    /// A constant of rank 1.
    pub fn list<S: Into<Scalar> + Copy>(&self, dtype: DType, elements: &[S]) -> Result<Value<'_>> {
        self.generate(dtype, &[elements.len()], |position| elements[position])
    }

    /// A constant of rank 0.
    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Value<'_> {
        self.constant(Tensor::splat(TensorType::new(dtype, []), value))
    }

    /// A constant of the shape `[1]`, as zero points and padding values are.
    pub fn single(&self, dtype: DType, value: impl Into<Scalar>) -> Value<'_> {
        self.constant(Tensor::splat(TensorType::new(dtype, [1]), value))
    }

    /// The `i32` numbers `0..count` along `axis` of `rank` axes.
    pub fn iota(&self, count: usize, axis: usize, rank: usize) -> Result<Value<'_>> {
        self.generate(DType::I32, &[count], |position| position as i64)?.along(axis, rank)
    }

    pub(crate) fn shape(&self, extents: &[usize]) -> Value<'_> {
        self.value(self.with_builder(|builder| builder.shape(extents)))
    }

    /// Adds an operator, or its results if they can be worked out now.
    pub fn push(&self, op: Op, inputs: &[Value]) -> Result<Vec<Value<'_>>> {
        if let Some(results) = self.fold(&op, inputs)? {
            return Ok(results.into_iter().map(|tensor| self.constant(tensor)).collect());
        }
        let ids: Vec<ValueId> = inputs.iter().map(|value| value.id).collect();
        let results = self.with_builder(|builder| builder.push(op, &ids))?;
        Ok(results.into_iter().map(|id| self.value(id)).collect())
    }

    /// [`Self::push`] of an operator with one result.
    pub fn op(&self, op: Op, inputs: &[Value]) -> Result<Value<'_>> {
        Ok(self.push(op, inputs)?[0])
    }

    fn fold(&self, op: &Op, inputs: &[Value]) -> Result<Option<Vec<Tensor>>> {
        let Some(data) = inputs.iter().map(|value| value.data()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        match Folding::of(op, &data, SMALL)? {
            Some(folding) if folding.results().iter().all(|ty| self.reserve(ty).is_ok()) => {
                Ok(Some(folding.run()?))
            }
            _ => Ok(None),
        }
    }

    /// An element-wise operator whose operands are first raised to one rank. `Mul` gets a shift of 0 and
    /// `Negate` zero points of 0, so pass the tensors alone.
    pub fn elementwise(&self, op: Op, inputs: &[Value]) -> Result<Value<'_>> {
        let mut operands = same_rank(inputs)?;
        match (&op, inputs) {
            (Op::Mul, [_, _]) => operands.push(self.single(DType::I8, 0)),
            (Op::Negate, [input]) => operands.extend([self.single(input.dtype(), 0); 2]),
            _ => {}
        }
        self.op(op, &operands)
    }

    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value<'_>> {
        let filled: Vec<Value> = parts.iter().copied().filter(|part| part.elements() > 0).collect();
        match (&filled[..], parts) {
            ([only], _) | ([], [only]) => Ok(self.value(only.id)),
            ([], _) => self.op(Op::Concat { axis }, parts),
            _ => self.op(Op::Concat { axis }, &filled),
        }
    }
}
