//! The verifier: for each operator, the rules that its operands must meet and the types of its results.
//!
//! These are the rules without which an operator has no meaning. Those by which TOSA is narrower than the IR
//! are checked apart, at import and export.

pub(crate) mod control;
pub(crate) mod elementwise;
pub(crate) mod layout;
pub(crate) mod ranking;
pub(crate) mod reduce;
pub(crate) mod transformer;
pub(crate) mod window;

use crate::{DType, Op, Result, Tensor, TensorType, bail, ensure, limits};

/// What is known about an operand before the graph runs.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    pub ty: &'a TensorType,
    pub constant: Option<&'a Tensor>,
}

type Types = Result<Vec<TensorType>>;

/// Checks one use of an operator and returns the types of its results.
pub fn infer(op: &Op, operands: &[Operand]) -> Result<Vec<TensorType>> {
    check(op, operands).map_err(|error| error.context(signature(op, operands)))
}

/// An operator with its operand types, such as `add(i32[2], i32[3])`.
pub(crate) fn signature(op: &Op, operands: &[Operand]) -> String {
    format!("{}({})", op.name(), list(operands.iter().map(|operand| operand.ty)))
}

fn check(op: &Op, operands: &[Operand]) -> Types {
    let names = op.operand_names();
    ensure!(
        operands.len() == names.len() || (operands.len() > names.len() && op.operand_list().is_some()),
        "has {} operands; expected {} ({})",
        operands.len(),
        names.len(),
        names.join(", "),
    );
    let results = op.apply_rule(operands)?;
    for result in &results {
        result.check()?;
        ensure!(
            result.dtype != DType::Shape || matches!(op, Op::ConstShape { .. }),
            "the result would be {result}, but shapes come from const_shape alone",
        );
    }
    Ok(results)
}

pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn same_types(what: &str, found: &[TensorType], expected: &[TensorType]) -> Result<()> {
    ensure!(found == expected, "{what} are ({}); expected ({})", list(found), list(expected));
    Ok(())
}

/// A set of element types.
#[derive(Clone, Copy)]
enum Class {
    Any,
    Bool,
    Float,
    Integer,
    Number,
}

impl<'a> Operand<'a> {
    fn class(&self, name: &str, class: Class) -> Result<DType> {
        let dtype = self.ty.dtype;
        let (fits, expected) = match class {
            Class::Any => (dtype != DType::Shape, "a tensor"),
            Class::Bool => (dtype == DType::Bool, "bool"),
            Class::Float => (dtype.is_float(), "a float type"),
            Class::Integer => (dtype.is_integer(), "an integer type"),
            Class::Number => (dtype.is_integer() || dtype.is_float(), "an integer or float type"),
        };
        ensure!(fits, "{name} is {dtype}; expected {expected}");
        Ok(dtype)
    }

    fn one_of(&self, name: &str, dtypes: &[DType]) -> Result<()> {
        one_of(name, self.ty.dtype, dtypes)
    }

    fn exactly(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        let expected = TensorType::new(dtype, shape);
        ensure!(*self.ty == expected, "{name} is {}; expected {expected}", self.ty);
        Ok(())
    }

    fn rank(&self, name: &str, rank: usize) -> Result<&'a [usize]> {
        ensure!(self.ty.rank() == rank, "{name} has rank {}; expected {rank}", self.ty.rank());
        Ok(&self.ty.shape)
    }

    fn extents<const RANK: usize>(&self, name: &str) -> Result<[usize; RANK]> {
        let shape = self.rank(name, RANK)?;
        Ok(std::array::from_fn(|axis| shape[axis]))
    }

    fn axis(&self, axis: usize) -> Result<()> {
        ensure!(axis < self.ty.rank(), "axis {axis} is not below the rank, {}", self.ty.rank());
        Ok(())
    }

    fn zero_point(&self, name: &str, dtype: DType) -> Result<()> {
        self.exactly(name, dtype, &[1])?;
        if let Some(value) = self.constant.filter(|_| dtype.is_float()).map(|data| data.get(0)) {
            ensure!(value.as_float() == 0.0, "{name} is {value}; for {dtype} it must be 0");
        }
        Ok(())
    }

    /// Checks the elements of a constant; what is only known at run time passes.
    fn within(&self, name: &str, min: i64, max: i64) -> Result<()> {
        for value in self.constant.map(Tensor::ints).unwrap_or_default() {
            ensure!((min..=max).contains(&value), "{name} holds {value}; expected {min} to {max}");
        }
        Ok(())
    }

    /// The numbers of a shape operand.
    fn numbers(&self, name: &str, count: usize, min: i64) -> Result<Vec<i64>> {
        self.exactly(name, DType::Shape, &[count])?;
        self.within(name, min, limits::MAX_ELEMENTS as i64)?;
        let Some(data) = self.constant else { bail!("{name} must be a constant") };
        Ok(data.ints())
    }

    /// The numbers of a shape operand that cannot be negative.
    fn sizes(&self, name: &str, count: usize) -> Result<Vec<usize>> {
        Ok(self.numbers(name, count, 0)?.into_iter().map(|number| number as usize).collect())
    }
}

fn one_of(name: &str, dtype: DType, dtypes: &[DType]) -> Result<()> {
    let choice = if dtypes.len() > 1 { "one of " } else { "" };
    ensure!(dtypes.contains(&dtype), "{name} is {dtype}; expected {choice}{}", list(dtypes));
    Ok(())
}

fn single(dtype: DType, shape: impl Into<Vec<usize>>) -> Types {
    Ok(vec![TensorType::new(dtype, shape)])
}
