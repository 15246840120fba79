//! One entry of the library, and how its arguments are checked and converted.

use std::sync::Arc;

use tosac_ir::{Builder, DType, Error, Origin, Result, ValueId, bail, ensure};

use crate::{Expr, Operand, Scope};

/// What is passed for a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument {
    Tensor(ValueId),
    Number(f64),
    Type(DType),
    /// The parameter's default.
    Default,
}

impl From<ValueId> for Argument {
    fn from(value: ValueId) -> Self {
        Self::Tensor(value)
    }
}

impl From<f64> for Argument {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// A tensor or a number. Operands share one type, to which numbers and `bool` tensors are converted.
    Operand,
    /// A tensor of any type, true where it is not zero.
    Condition,
    /// A number that is fixed when the kernel is compiled. Floats use it at `f32` precision.
    Setting,
    /// An element type.
    Type,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: ParameterKind,
    pub default: Option<Argument>,
}

/// An element-wise function.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub parameters: &'static [Parameter],
    /// The types that its operands may have.
    pub dtypes: &'static [DType],
    pub(crate) doc_lines: &'static [&'static str],
    pub(crate) formula: for<'s> fn(&mut Call<'s>) -> Expr<'s>,
}

impl Function {
    /// What it computes, with its results in edge cases.
    pub fn doc(&self) -> String {
        self.doc_lines.concat().trim().to_owned()
    }

    /// Names the function in errors and profiles, as step `index` of a model that has no file.
    pub fn origin(&self, index: usize) -> Arc<Origin> {
        Arc::new(Origin { index, operator: self.name.to_owned(), name: String::new() })
    }

    /// Adds the function to a graph. Trailing arguments that have defaults may be left out.
    pub fn apply(&self, builder: &mut Builder, arguments: &[Argument]) -> Result<ValueId> {
        self.build(builder, arguments).map_err(|error| error.context(self.name))
    }

    /// Checks the number, kinds and element types of the arguments, as [`Self::apply`] does first.
    pub fn check(&self, builder: &Builder, arguments: &[Argument]) -> Result<()> {
        let checked = self.with_defaults(arguments).and_then(|all| self.operand_type(builder, &all));
        checked.map(drop).map_err(|error| error.context(self.name))
    }

    /// Whether a result depends on where elements lie, which is so if a setting names an axis or a diagonal.
    pub fn uses_positions(&self) -> bool {
        self.parameters.iter().any(|parameter| matches!(parameter.name, "dim" | "diagonal"))
    }

    fn build(&self, builder: &mut Builder, arguments: &[Argument]) -> Result<ValueId> {
        let arguments = self.with_defaults(arguments)?;
        let (first, dtype) = self.operand_type(builder, &arguments)?;
        Scope::build(builder, |scope| {
            let mut call = Call { arguments: arguments.into_iter(), first: scope.value(first), dtype };
            let result = (self.formula)(&mut call);
            let narrow = result.dtype() == DType::F32 && dtype.is_float() && !self.takes_a_type();
            if narrow { result.cast(dtype) } else { result }
        })
    }

    fn takes_a_type(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.kind == ParameterKind::Type)
    }

    fn with_defaults(&self, arguments: &[Argument]) -> Result<Vec<Argument>> {
        let (given, most) = (arguments.len(), self.parameters.len());
        ensure!(given <= most, "{given} arguments were given, but it takes at most {most}");
        let padded = arguments.iter().copied().chain(std::iter::repeat(Argument::Default));
        let complete = |(parameter, argument): (&Parameter, Argument)| {
            let name = parameter.name;
            match (parameter.kind, argument) {
                (_, Argument::Default) => {
                    parameter.default.ok_or_else(|| Error::new(format!("the argument `{name}` is missing")))
                }
                (ParameterKind::Type, Argument::Type(_)) | (ParameterKind::Setting, Argument::Number(_)) => {
                    Ok(argument)
                }
                (ParameterKind::Type, _) => bail!("`{name}` must be an element type"),
                (ParameterKind::Setting, _) => bail!("`{name}` must be a number"),
                (_, Argument::Type(_)) => bail!("`{name}` must be a tensor or a number"),
                _ => Ok(argument),
            }
        };
        self.parameters.iter().zip(padded).map(complete).collect()
    }

    /// Some tensor among the arguments, and the type that the operands share.
    fn operand_type(&self, builder: &Builder, arguments: &[Argument]) -> Result<(ValueId, DType)> {
        let mut first = None;
        let mut shared: Option<(&str, DType)> = None;
        for (parameter, argument) in self.parameters.iter().zip(arguments) {
            let Argument::Tensor(value) = *argument else { continue };
            first.get_or_insert(value);
            let (name, dtype) = (parameter.name, builder.ty(value).dtype);
            match shared {
                _ if parameter.kind == ParameterKind::Condition => {}
                None | Some((_, DType::Bool)) => shared = Some((name, dtype)),
                Some((other, expected)) => {
                    ensure!(
                        dtype == expected || dtype == DType::Bool,
                        "`{other}` is {expected} but `{name}` is {dtype}; cast one of them",
                    );
                }
            }
        }
        let Some(first) = first else { bail!("at least one argument must be a tensor") };
        let dtype = shared.map_or(DType::F32, |(_, dtype)| dtype);
        let names: Vec<&str> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
        ensure!(self.dtypes.contains(&dtype), "{dtype} is not supported; expected {}", names.join(", "));
        Ok((first, dtype))
    }
}

/// Hands a formula its checked arguments, one after another.
pub(crate) struct Call<'s> {
    arguments: std::vec::IntoIter<Argument>,
    first: Expr<'s>,
    /// The operands' type as stored.
    pub dtype: DType,
}

impl<'s> Call<'s> {
    fn value(&mut self, number_type: DType) -> Expr<'s> {
        match self.arguments.next() {
            Some(Argument::Tensor(value)) => self.first.scope().value(value),
            // An infinite bound means no bound, for integers too.
            Some(Argument::Number(number)) if number.is_infinite() && number_type.is_integer() => {
                let (least, greatest) = number_type.int_range();
                self.first.typed(number_type, Operand::from(if number < 0.0 { least } else { greatest }))
            }
            Some(Argument::Number(number)) => self.first.typed(number_type, number.into()),
            other => unreachable!("{other:?} was checked to be a tensor or a number"),
        }
    }

    /// An operand, with `f16` and `bf16` widened to `f32`.
    pub fn operand(&mut self) -> Expr<'s> {
        let stored = self.stored();
        if self.dtype.is_float() { stored.to_f32() } else { stored }
    }

    /// An operand that is only moved, or read as bits, and so is not widened.
    pub fn stored(&mut self) -> Expr<'s> {
        self.value(self.dtype).cast(self.dtype)
    }

    pub fn condition(&mut self) -> Expr<'s> {
        self.value(DType::F32).cast(DType::Bool)
    }

    pub fn setting(&mut self) -> f64 {
        let Some(Argument::Number(number)) = self.arguments.next() else {
            unreachable!("settings are checked")
        };
        number
    }

    pub fn element_type(&mut self) -> DType {
        let Some(Argument::Type(dtype)) = self.arguments.next() else { unreachable!("types are checked") };
        dtype
    }
}
