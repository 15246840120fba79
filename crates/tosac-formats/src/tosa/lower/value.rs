//! The graph that is being written, and values of any of the IR's types in it.
//!
//! [`Lowering::emit`] takes any operator of the IR. If TOSA has it as it stands, it is added; otherwise a rule
//! composes it from other operators, each of which goes through `emit` in turn.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use tosac_interp::Folding;
use tosac_ir::DType::{self, I4, I8, I32, I48, I64, U8, U16, U32};
use tosac_ir::{
    Builder, Error, Graph, NanMode, Op, Operand, Origin, Result, Scalar, Tensor, TensorType, ValueId, infer,
};

use super::range::{self, Range};
use crate::tosa::{Change, Note, strict};

/// Folding may make this many elements from fewer.
const FOLDED_GROWTH: usize = 4096;

/// How a type is held in TOSA's: `i4` in an `i8`, `u8` in an `i8` that is 128 less (which keeps its order), `u16` in
/// an `i32`, and the wide types as the four 16-bit digits of their value as `i64`, lowest first, each in an `i32`.
pub fn part_types(dtype: DType) -> Vec<DType> {
    match dtype {
        I4 | U8 => vec![I8],
        U16 => vec![I32],
        U32 | I48 | I64 => vec![I32; 4],
        other => vec![other],
    }
}

pub fn is_native(dtype: DType) -> bool {
    part_types(dtype) == [dtype]
}

pub fn is_wide(dtype: DType) -> bool {
    matches!(dtype, U32 | I48 | I64)
}

#[derive(Clone)]
enum Form {
    /// Not in the graph until an operator needs it.
    Constant(Tensor),
    Native(ValueId, Range),
    Parts(Vec<usize>),
}

/// The rules. They are written with values, whose methods call for rules in turn.
pub struct Rules {
    /// The result of an operator, which has the given type.
    pub compose: for<'a> fn(Op, &[Value<'a>], TensorType) -> Value<'a>,
    /// TOSA's own `i48` as `i32`.
    pub narrow_i48: fn(Value) -> Value,
}

/// What all regions of one module share.
pub struct Shared {
    pub rules: Rules,
    /// Whether the module was read from TOSA, and so does not rely on anything that TOSA leaves unpredictable.
    pub from_tosa: bool,
    pub notes: RefCell<Vec<Note>>,
}

impl Shared {
    pub fn note(&self, change: Option<Change>, text: String) {
        let (note, mut notes) = (Note { change, text }, self.notes.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

pub struct Lowering<'a> {
    pub shared: &'a Shared,
    /// Whether the present operator may give TOSA's own `i48`.
    pub keeps_i48: Cell<bool>,
    /// Whether an integer or a boolean depends on the present operator's result.
    pub decides_integer: Cell<bool>,
    builder: RefCell<Builder>,
    values: RefCell<Vec<(TensorType, Form)>>,
    constants: RefCell<HashMap<Tensor, ValueId>>,
    /// The first thing that TOSA cannot express. Rules carry on past it with zeros, so they need return no errors.
    failure: RefCell<Option<Error>>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub lowering: &'a Lowering<'a>,
    index: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let (keeps_i48, decides_integer, builder, values, constants, failure) = Default::default();
        Self { shared, keeps_i48, decides_integer, builder, values, constants, failure }
    }

    fn value(&'a self, ty: TensorType, form: Form) -> Value<'a> {
        let mut values = self.values.borrow_mut();
        values.push((ty, form));
        Value { lowering: self, index: values.len() - 1 }
    }

    pub fn constant(&'a self, data: Tensor) -> Value<'a> {
        self.value(data.ty().clone(), Form::Constant(data))
    }

    pub fn ints(&'a self, dtype: DType, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Value<'a> {
        self.constant(Tensor::from_ints(TensorType::new(dtype, shape), values))
    }

    pub fn shape(&'a self, extents: &[usize]) -> Value<'a> {
        self.ints(DType::Shape, &[extents.len()], extents.iter().map(|&extent| extent as i64))
    }

    /// A zero point or a shift of 0.
    pub fn zero(&'a self, dtype: DType) -> Value<'a> {
        self.ints(dtype, &[1], [0])
    }

    pub fn input(&'a self, ty: TensorType) -> Value<'a> {
        let id = self.builder.borrow_mut().input(ty.clone()).expect("the size was checked");
        self.value(ty.clone(), Form::Native(id, range::of_type(ty.dtype)))
    }

    pub fn set_origin(&self, origin: Option<Arc<Origin>>) {
        self.builder.borrow_mut().set_origin(origin);
    }

    pub fn nodes(&self) -> usize {
        self.builder.borrow().graph().total_nodes()
    }

    /// Records that the present operator may give other results as TOSA.
    pub fn note(&self, change: Change, text: &str) {
        let place = self.builder.borrow().origin().map(|origin| format!("{}: ", origin.operator));
        self.shared.note(Some(change), place.unwrap_or_default() + text);
    }

    pub fn refuse(&'a self, ty: TensorType, what: String) -> Value<'a> {
        self.failure.borrow_mut().get_or_insert(Error::new(format!("TOSA 1.0 cannot express {what}")));
        self.constant(Tensor::zeros(ty))
    }

    pub fn failure(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn id(&self, value: Value) -> ValueId {
        match value.form() {
            Form::Native(id, _) => id,
            Form::Constant(data) => {
                let add = |data: &Tensor| self.builder.borrow_mut().constant(data.clone());
                *self.constants.borrow_mut().entry(data).or_insert_with_key(add)
            }
            Form::Parts(_) => unreachable!("TOSA has no {}", value.ty()),
        }
    }

    /// Adds an operator that TOSA has.
    pub fn push(&'a self, op: Op, operands: &[Value<'a>]) -> Vec<Value<'a>> {
        let ids: Vec<ValueId> = operands.iter().map(|&operand| self.id(operand)).collect();
        let results = self.builder.borrow_mut().push(op.clone(), &ids).expect("rules make valid operators");
        let builder = self.builder.borrow();
        let describe = |&id: &ValueId| Operand { ty: builder.ty(id), constant: builder.graph().constant(id) };
        let described: Vec<Operand> = ids.iter().map(describe).collect();
        let result = |id| {
            let ty = builder.ty(id);
            let range = range::of_result(&op, &described, |position| operands[position].range(), ty.dtype);
            self.value(ty.clone(), Form::Native(id, range))
        };
        results.into_iter().map(result).collect()
    }

    pub fn native(&'a self, op: Op, operands: &[Value<'a>]) -> Value<'a> {
        self.push(op, operands)[0]
    }

    /// Whether TOSA has the operator with these operands.
    pub fn admits(&self, op: &Op, operands: &[Value]) -> bool {
        let is_held = |value: &Value| !value.is_in_parts() && strict::tensor(&value.ty()).is_ok();
        let mut trial = Builder::new();
        let mut add = |value: &Value| {
            value.data().map(|data| trial.constant(data)).or_else(|| trial.input(value.ty()).ok())
        };
        let ids: Vec<ValueId> = operands.iter().filter(|value| is_held(value)).filter_map(&mut add).collect();
        ids.len() == operands.len()
            && trial.op(op.clone(), &ids).is_ok_and(|id| trial.ty(id).dtype != I48 || self.keeps_i48.get())
            && trial.graph().nodes().last().is_some_and(|node| strict::admit(trial.graph(), node).is_ok())
    }

    /// Adds any operator of the IR that has one result.
    pub fn emit(&'a self, op: Op, operands: &[Value<'a>]) -> Value<'a> {
        let known: Vec<(TensorType, Option<Tensor>)> =
            operands.iter().map(|value| (value.ty(), value.data())).collect();
        let described: Vec<Operand> =
            known.iter().map(|(ty, data)| Operand { ty, constant: data.as_ref() }).collect();
        let ty = infer(&op, &described).expect("rules make valid operators").remove(0);

        if let Some(data) = operands.iter().map(|value| value.data()).collect::<Option<Vec<_>>>()
            && let Ok(Some(folding)) = Folding::of(&op, &data, FOLDED_GROWTH)
        {
            return self.constant(folding.run().expect("the operands were checked").remove(0));
        }
        // EXT-INT16 has this, but `tosa-opt` takes it only as TOSA 1.1.
        if matches!(op, Op::Concat { .. }) && ty.dtype == DType::I16 {
            let widened: Vec<Value> = operands.iter().map(|operand| operand.cast(I32)).collect();
            return self.emit(op, &widened).cast(DType::I16);
        }
        if self.shared.from_tosa && self.admits(&op, operands) {
            return self.native(op, operands);
        }
        if !matches!(op, Op::Concat { .. } | Op::Scatter)
            && known.iter().any(|(ty, _)| ty.dtype != DType::Shape && ty.elements() == 0)
        {
            return self.refuse(ty, format!("{} of an empty tensor", op.name()));
        }
        (self.shared.rules.compose)(op, operands, ty)
    }

    /// Ends the graph. Each output gets a name in the file, so none may be an input or come twice.
    pub fn finish(&'a self, outputs: &[Value<'a>]) -> Result<Graph> {
        self.failure()?;
        let mut ids = Vec::new();
        for &output in outputs {
            let id = self.id(output);
            let is_taken = ids.contains(&id) || self.builder.borrow().graph().producer(id).is_none();
            ids.push(if is_taken { self.id(self.native(Op::Identity, &[output])) } else { id });
        }
        Ok(self.builder.take().finish(&ids).pruned())
    }
}

/// The second operand of an element-wise operator: a value, or a number that takes the first one's type.
pub trait Term<'a> {
    fn beside(self, first: Value<'a>) -> Value<'a>;
}

impl<'a> Term<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a, T: Into<Scalar>> Term<'a> for T {
    fn beside(self, first: Value<'a>) -> Value<'a> {
        first.lowering.constant(Tensor::splat(TensorType::new(first.dtype(), []), self))
    }
}

impl<'a> Value<'a> {
    fn form(self) -> Form {
        self.lowering.values.borrow()[self.index].1.clone()
    }

    pub fn ty(self) -> TensorType {
        self.lowering.values.borrow()[self.index].0.clone()
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    pub fn data(self) -> Option<Tensor> {
        if let Form::Constant(data) = self.form() { Some(data) } else { None }
    }

    pub fn is_in_parts(self) -> bool {
        matches!(self.form(), Form::Parts(_))
    }

    /// Bounds on the elements of an integer tensor.
    pub fn range(self) -> Range {
        match self.form() {
            Form::Constant(data) => range::of_data(&data),
            Form::Native(_, range) => range,
            Form::Parts(_) => range::of_type(self.dtype()),
        }
    }

    pub fn is_within(self, min: i64, max: i64) -> bool {
        let (least, most) = self.range();
        min <= least && most <= max
    }

    /// The value as tensors of [`part_types`].
    pub fn parts(self) -> Vec<Self> {
        let lowering = self.lowering;
        match (self.form(), self.dtype()) {
            (Form::Parts(parts), _) => parts.into_iter().map(|index| Self { lowering, index }).collect(),
            (_, dtype) if is_native(dtype) => vec![self],
            (Form::Constant(_), U8) => vec![(self.cast(I32) - 128).cast(I8)],
            (Form::Constant(_), I4 | U16) => vec![self.cast(part_types(self.dtype())[0])],
            (Form::Constant(_), _) => {
                (0..4).map(|digit| ((self.cast(I64) >> (16 * digit)) & 0xffff).cast(I32)).collect()
            }
            (Form::Native(..), I48) => (lowering.shared.rules.narrow_i48)(self).cast(I48).parts(),
            (Form::Native(..), _) => {
                vec![lowering.refuse(self.ty().with_dtype(I8), format!("this use of {}", self.ty()))]
            }
        }
    }

    /// The reverse of [`Self::parts`]. Parts are broadcast to one shape.
    pub fn join(dtype: DType, parts: &[Self]) -> Self {
        if is_native(dtype) {
            return parts[0];
        }
        let rank = parts.iter().map(|part| part.ty().rank()).max().unwrap_or(0);
        let shapes: Vec<Vec<usize>> = parts.iter().map(|part| part.with_rank(rank).shape()).collect();
        let shape: Vec<usize> =
            (0..rank).map(|axis| shapes.iter().map(|shape| shape[axis]).max().unwrap_or(1)).collect();
        let indices = parts.iter().map(|part| part.broadcast(&shape).index).collect();
        parts[0].lowering.value(TensorType::new(dtype, shape), Form::Parts(indices))
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        if self.shape() == shape {
            self
        } else {
            self.lowering.emit(Op::Reshape, &[self, self.lowering.shape(shape)])
        }
    }

    /// With axes of extent 1 put in front.
    fn with_rank(self, rank: usize) -> Self {
        self.reshape(&[vec![1; rank - self.ty().rank()], self.shape()].concat())
    }

    pub fn broadcast(self, shape: &[usize]) -> Self {
        let ranked = self.with_rank(shape.len());
        let multiples: Vec<usize> =
            shape.iter().zip(ranked.shape()).map(|(wanted, extent)| wanted / extent).collect();
        if ranked.shape() == shape {
            ranked
        } else {
            self.lowering.emit(Op::Tile, &[ranked, self.lowering.shape(&multiples)])
        }
    }

    pub fn slice(self, axis: usize, start: usize, size: usize) -> Self {
        let (mut starts, mut sizes) = (vec![0; self.ty().rank()], self.shape());
        (starts[axis], sizes[axis]) = (start, size);
        let operands = [self, self.lowering.shape(&starts), self.lowering.shape(&sizes)];
        if sizes == self.shape() { self } else { self.lowering.emit(Op::Slice, &operands) }
    }

    pub fn cast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.unary(Op::Cast { to }) }
    }

    pub fn unary(self, op: Op) -> Self {
        self.lowering.emit(op, &[self])
    }

    /// The operands of an element-wise operator, raised to one rank.
    pub fn aligned<const COUNT: usize>(operands: [Self; COUNT]) -> [Self; COUNT] {
        let rank = operands.iter().map(|operand| operand.ty().rank()).max().unwrap_or(0);
        operands.map(|operand| operand.with_rank(rank))
    }

    pub fn binary(self, op: Op, other: impl Term<'a>) -> Self {
        let mut operands = Self::aligned([self, other.beside(self)]).to_vec();
        operands.extend((op == Op::Mul).then(|| self.lowering.zero(I8)));
        self.lowering.emit(op, &operands)
    }

    pub fn select(self, on_true: Self, on_false: impl Term<'a>) -> Self {
        self.lowering.emit(Op::Select, &Self::aligned([self, on_true, on_false.beside(on_true)]))
    }

    /// `value` where `self` is true, and otherwise `other`.
    pub fn then_number(self, value: impl Into<Scalar>, other: Self) -> Self {
        self.select(value.into().beside(other), other)
    }

    pub fn equal(self, other: impl Term<'a>) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn greater(self, other: impl Term<'a>) -> Self {
        self.binary(Op::Greater, other)
    }

    pub fn less(self, other: impl Term<'a>) -> Self {
        other.beside(self).greater(self)
    }

    pub fn max(self, other: impl Term<'a>) -> Self {
        self.binary(Op::Maximum { nan_mode: NanMode::Propagate }, other)
    }

    pub fn min(self, other: impl Term<'a>) -> Self {
        self.binary(Op::Minimum { nan_mode: NanMode::Propagate }, other)
    }

    /// Limits integers to a range, which may reach past their type's.
    pub fn clamp(self, min: i64, max: i64) -> Self {
        let (least, most) = self.range();
        let raised = if least < min { self.max(min) } else { self };
        if most > max { raised.min(max) } else { raised }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident: $op:expr $(, $on_bools:expr)?;)*) => {$(
        impl<'a, T: Term<'a>> std::ops::$trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                $(if self.dtype() == DType::Bool {
                    return self.binary($on_bools, other);
                })?
                self.binary($op, other)
            }
        }
    )*};
}

operators! {
    Add add: Op::Add;
    Sub sub: Op::Sub;
    Mul mul: Op::Mul;
    BitAnd bitand: Op::BitwiseAnd, Op::LogicalAnd;
    BitOr bitor: Op::BitwiseOr, Op::LogicalOr;
    BitXor bitxor: Op::BitwiseXor, Op::LogicalXor;
    Shl shl: Op::LogicalLeftShift;
    Shr shr: Op::ArithmeticRightShift { round: false };
}

impl std::ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(if self.dtype() == DType::Bool { Op::LogicalNot } else { Op::BitwiseNot })
    }
}
