//! Element-wise functions composed from graph operators.
//!
//! - [`Scope`] and [`Expr`] write element-wise graphs as ordinary arithmetic.
//! - [`expand`] rewrites TOSA's transcendental operators into primitive ones, for the code generator.
//! - [`functions`] is the element-wise library; [`apply`] adds one of them to a graph by name.
//!
//! It knows no file format and no target.
//!
//! ```
//! use tosac_ir::{Builder, DType, TensorType};
//! use tosac_ops::{Scope, apply};
//!
//! let mut builder = Builder::new();
//! let x = builder.input(TensorType::new(DType::F32, [8]))?;
//! let leaky = apply(&mut builder, "leaky_relu", &[x.into(), 0.2.into()])?;
//! let y = Scope::build(&mut builder, |scope| scope.value(leaky).abs() * 2.0 + 1.0)?;
//! assert_eq!(builder.ty(y).to_string(), "f32[8]");
//! # Ok::<(), tosac_ir::Error>(())
//! ```

mod expand;
mod expr;
mod function;
mod integer;
mod library;
mod math;
mod spec;

pub use expand::{expand, is_expanded};
pub use expr::{Expr, Operand, Scope};
pub use function::{Argument, Function, Parameter, ParameterKind};
pub use library::{Family, families, find, functions};
pub use math::coefficients::EXP2;
pub use spec::{module, parse_dtype};
use tosac_ir::{Builder, DType, Result, ValueId};
use tosac_legalize::Value;

/// Adds the library function called `name`. Trailing arguments that have defaults may be left out.
pub fn apply(builder: &mut Builder, name: &str, arguments: &[Argument]) -> Result<ValueId> {
    find(name)?.apply(builder, arguments)
}

/// [`apply`] for a front end: a function of tensors, and then of numbers.
pub fn call<'g>(name: &str, operands: &[Value<'g>], settings: &[f64]) -> tosac_legalize::Result<Value<'g>> {
    let graph = operands[0].graph;
    let tensors = operands.iter().map(|operand| Argument::from(operand.id));
    let arguments: Vec<_> = tensors.chain(settings.iter().map(|&setting| setting.into())).collect();
    Ok(graph.value(graph.with_builder(|builder| apply(builder, name, &arguments))?))
}

/// GELU for a front end: as accurate as other runtimes' reference kernels, and quicker than the library's `gelu`.
pub fn plain_gelu(x: Value) -> tosac_legalize::Result<Value> {
    let build =
        |builder: &mut Builder| Scope::build(builder, |scope| math::plain_gelu(scope.value(x.id).to_f32()));
    x.graph.value(x.graph.with_builder(build)?).cast(x.dtype())
}
