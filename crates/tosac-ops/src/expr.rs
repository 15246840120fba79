//! Ordinary arithmetic as a way to spell the element-wise methods of [`Value`].

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops;

use tosac_ir::{Builder, DType, Error, NanMode, Op, Result, Scalar, Tensor, TensorType, ValueId, ensure};
use tosac_legalize::{Emitter, Value};

/// Where [`Expr`]s are built. It keeps the first error, so that formulas need no `?`, and adds an operator
/// only once however often a formula repeats it.
pub struct Scope<'g> {
    graph: &'g Emitter,
    known: RefCell<HashMap<(Op, Vec<ValueId>), ValueId>>,
    error: OnceCell<Error>,
}

impl Scope<'_> {
    /// Adds the operators of `formula` to `builder` and returns its result.
    pub fn build(
        builder: &mut Builder,
        formula: impl for<'s> FnOnce(&'s Scope<'s>) -> Expr<'s>,
    ) -> Result<ValueId> {
        Emitter::extend(builder, |graph| {
            let scope = Scope { graph, known: RefCell::default(), error: OnceCell::new() };
            let result = formula(&scope).id;
            scope.error.into_inner().map_or(Ok(result), Err)
        })
    }

    pub fn value(&self, id: ValueId) -> Expr<'_> {
        Expr { scope: self, id }
    }

    pub fn constant(&self, value: Tensor) -> Expr<'_> {
        let mut known = self.known.borrow_mut();
        let entry = known.entry((Op::Const { value: value.clone() }, Vec::new()));
        self.value(*entry.or_insert_with(|| self.graph.constant(value).id))
    }
}

/// A value of the graph. Operators broadcast as NumPy's do and keep their operands' type; integers wrap.
/// `&`, `|`, `^` and `!` are logical on `bool`, and `>>` is arithmetic on signed types.
#[derive(Clone, Copy)]
pub struct Expr<'s> {
    scope: &'s Scope<'s>,
    id: ValueId,
}

/// An [`Expr`], or a number that takes the type of the value beside it.
#[derive(Clone, Copy)]
pub enum Operand<'s> {
    Value(Expr<'s>),
    Number(Scalar),
}

impl<'s> From<Expr<'s>> for Operand<'s> {
    fn from(value: Expr<'s>) -> Self {
        Self::Value(value)
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    fn from(number: T) -> Self {
        Self::Number(number.into())
    }
}

/// `number` as an element of `dtype`. Floats round; an integer type must hold it exactly.
fn element(dtype: DType, number: Scalar) -> Result<Scalar> {
    if dtype.is_float() {
        return Ok(Scalar::Float(number.as_float()));
    }
    let (least, greatest) = dtype.int_range();
    let whole = number.as_int();
    ensure!(
        whole as f64 == number.as_float() && (least..=greatest).contains(&whole),
        "{} is not a value of {dtype}, which holds the integers {least} to {greatest}",
        number.as_float(),
    );
    Ok(Scalar::Int(whole))
}

impl<'s> Expr<'s> {
    pub fn scope(self) -> &'s Scope<'s> {
        self.scope
    }

    fn value(self) -> Value<'s> {
        self.scope.graph.value(self.id)
    }

    pub fn ty(self) -> TensorType {
        self.value().ty()
    }

    pub fn dtype(self) -> DType {
        self.value().dtype()
    }

    /// Makes [`Scope::build`] fail. The value that comes back only lets the formula run to its end.
    pub fn fail(self, message: impl Into<String>) -> Self {
        self.scope.error.get_or_init(|| Error::new(message));
        self
    }

    /// Applies anything that a [`Value`] can do.
    pub fn then(self, add: impl FnOnce(Value<'s>) -> tosac_legalize::Result<Value<'s>>) -> Self {
        add(self.value())
            .map_or_else(|error| self.fail(error.to_string()), |added| self.scope.value(added.id))
    }

    /// An element-wise operator whose first operand is `self`.
    pub fn apply(self, op: Op, others: &[Self]) -> Self {
        let operands = std::iter::once(self.id).chain(others.iter().map(|other| other.id)).collect();
        let key = (op, operands);
        if let Some(&id) = self.scope.known.borrow().get(&key) {
            return self.scope.value(id);
        }
        let values: Vec<Value> = key.1.iter().map(|&id| self.scope.graph.value(id)).collect();
        let result = self.then(|first| first.graph.elementwise(key.0.clone(), &values));
        self.scope.known.borrow_mut().insert(key, result.id);
        result
    }

    pub fn unary(self, op: Op) -> Self {
        self.apply(op, &[])
    }

    pub fn binary(self, op: Op, other: impl Into<Operand<'s>>) -> Self {
        self.apply(op, &[self.constant_like(other)])
    }

    /// A number as a constant of this value's type. An `Expr` is returned as it is.
    pub fn constant_like(self, operand: impl Into<Operand<'s>>) -> Self {
        self.typed(self.dtype(), operand.into())
    }

    pub(crate) fn typed(self, dtype: DType, operand: Operand<'s>) -> Self {
        let number = match operand {
            Operand::Value(value) => return value,
            Operand::Number(number) => number,
        };
        let ty = TensorType::new(dtype, vec![1; self.ty().rank()]);
        match element(dtype, number) {
            Ok(number) => self.scope.constant(Tensor::splat(ty, number)),
            Err(error) => self.fail(error.to_string()),
        }
    }

    /// `self ? yes : no`. Two numbers give `f32`, or `i32` if the first is an integer.
    pub fn select(self, yes: impl Into<Operand<'s>>, no: impl Into<Operand<'s>>) -> Self {
        let (yes, no) = (yes.into(), no.into());
        let dtype = match (yes, no) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => value.dtype(),
            (Operand::Number(Scalar::Int(_)), _) => DType::I32,
            _ => DType::F32,
        };
        self.apply(Op::Select, &[self.typed(dtype, yes), self.typed(dtype, no)])
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Into<Operand<'s>>, addend: impl Into<Operand<'s>>) -> Self {
        if !self.dtype().is_float() {
            return self * factor + addend;
        }
        self.apply(Op::Fma, &[self.constant_like(factor), self.constant_like(addend)])
    }

    pub fn abs(self) -> Self {
        self.unary(Op::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Op::Sqrt)
    }

    pub fn floor(self) -> Self {
        self.unary(Op::Floor)
    }

    pub fn round_even(self) -> Self {
        self.unary(Op::RoundEven)
    }

    /// A NaN wins, as it does in `max` and `clamp`.
    pub fn min(self, other: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::Minimum { nan_mode: NanMode::Propagate }, other)
    }

    pub fn max(self, other: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::Maximum { nan_mode: NanMode::Propagate }, other)
    }

    pub fn clamp(self, min: impl Into<Operand<'s>>, max: impl Into<Operand<'s>>) -> Self {
        self.max(min).min(max)
    }

    pub fn eq(self, other: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn ne(self, other: impl Into<Operand<'s>>) -> Self {
        !self.eq(other)
    }

    pub fn gt(self, other: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::Greater, other)
    }

    pub fn ge(self, other: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::GreaterEqual, other)
    }

    pub fn lt(self, other: impl Into<Operand<'s>>) -> Self {
        self.constant_like(other).gt(self)
    }

    pub fn le(self, other: impl Into<Operand<'s>>) -> Self {
        self.constant_like(other).ge(self)
    }

    /// Shifts zeros in, whatever the type.
    pub fn logical_shr(self, amount: impl Into<Operand<'s>>) -> Self {
        self.binary(Op::LogicalRightShift, amount)
    }

    /// [`Op::Cast`]: floats become integers by rounding to nearest even.
    pub fn cast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.unary(Op::Cast { to }) }
    }

    pub fn to_f32(self) -> Self {
        self.cast(DType::F32)
    }

    pub fn bitcast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.unary(Op::Bitcast { to }) }
    }

    /// The bits of an `f32`, as `i32`.
    pub fn bits(self) -> Self {
        self.bitcast(DType::I32)
    }

    pub fn float_from_bits(self) -> Self {
        self.bitcast(DType::F32)
    }

    /// `table[self]`, from a table of `f32` or `i32`.
    pub fn lookup<T: Copy + Into<Scalar>>(self, table: &[T]) -> Self {
        let entries = table.iter().map(|&entry| entry.into());
        let integers = entries.clone().all(|entry| matches!(entry, Scalar::Int(_)));
        let ty = TensorType::new(if integers { DType::I32 } else { DType::F32 }, [table.len()]);
        let table = self.scope.constant(Tensor::from_floats(ty, entries.map(Scalar::as_float)));
        self.then(|index| index.graph.op(Op::Lookup, &[table.value(), index]))
    }

    fn logical_or_bitwise(self, logical: Op, bitwise: Op) -> Op {
        if self.dtype() == DType::Bool { logical } else { bitwise }
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident |$lhs:ident, $rhs:ident| $body:expr;)*) => {$(
        impl<'s, T: Into<Operand<'s>>> ops::$trait<T> for Expr<'s> {
            type Output = Self;

            fn $method(self, $rhs: T) -> Self {
                let $lhs = self;
                $body
            }
        }

        impl<'s> ops::$trait<Expr<'s>> for f64 {
            type Output = Expr<'s>;

            fn $method(self, rhs: Expr<'s>) -> Expr<'s> {
                ops::$trait::$method(rhs.constant_like(self), rhs)
            }
        }
    )*};
}

binary_operators! {
    Add add |a, b| a.binary(Op::Add, b);
    Sub sub |a, b| a.binary(Op::Sub, b);
    Mul mul |a, b| a.binary(Op::Mul, b).cast(a.dtype());
    Div div |a, b| a.binary(if a.dtype().is_float() { Op::Div } else { Op::IntDiv }, b);
    BitAnd bitand |a, b| a.binary(a.logical_or_bitwise(Op::LogicalAnd, Op::BitwiseAnd), b);
    BitOr bitor |a, b| a.binary(a.logical_or_bitwise(Op::LogicalOr, Op::BitwiseOr), b);
    BitXor bitxor |a, b| a.binary(a.logical_or_bitwise(Op::LogicalXor, Op::BitwiseXor), b);
    Shl shl |a, b| a.binary(Op::LogicalLeftShift, b);
    Shr shr |a, b| a.binary(Op::ArithmeticRightShift { round: false }, b);
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        // `Negate` would saturate narrow integers.
        if self.dtype().is_float() { self.unary(Op::Negate) } else { 0.0 - self }
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(self.logical_or_bitwise(Op::LogicalNot, Op::BitwiseNot))
    }
}
