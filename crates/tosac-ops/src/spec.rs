//! A library function as a model of its own, named in text such as `leaky_relu,negative_slope=0.2`.

use tosac_ir::{Builder, DType, Module, Port, Result, TensorType, bail, ensure};

use crate::library::ANY;
use crate::{Argument, Function, ParameterKind, find};

/// Reads a library element type: `bf16`, `i8` and so on, or NumPy's `bfloat16`, `int8`.
pub fn parse_dtype(text: &str) -> Result<DType> {
    let short = text.trim().to_lowercase().replace("float", "f").replace("fp", "f");
    let short = short.replace("uint", "u").replace("int", "i");
    let Some(&dtype) = ANY.iter().find(|dtype| dtype.name() == short) else {
        let names: Vec<&str> = ANY.iter().map(|dtype| dtype.name()).collect();
        bail!("unknown element type {text:?}; expected {}", names.join(", "));
    };
    Ok(dtype)
}

/// The model `NAME[,PARAMETER=VALUE]...`. Each operand that is given no value is an input, with the shape
/// that `shape_of` gives for its name. Without `dtype`, it has the function's first type.
pub fn module(
    spec: &str,
    dtype: Option<DType>,
    mut shape_of: impl FnMut(&str) -> Vec<usize>,
) -> Result<Module> {
    let mut parts = spec.split(',').map(str::trim);
    let function = find(parts.next().unwrap_or_default())?;
    let mut arguments = assignments(function, parts).map_err(|error| error.context(function.name))?;

    let mut builder = Builder::new();
    let mut inputs = Vec::new();
    for (parameter, argument) in function.parameters.iter().zip(&mut arguments) {
        let dtype = match (parameter.kind, *argument) {
            (ParameterKind::Operand, Argument::Default) => dtype.unwrap_or(function.dtypes[0]),
            (ParameterKind::Condition, Argument::Default) => DType::Bool,
            _ => continue,
        };
        *argument = builder.input(TensorType::new(dtype, shape_of(parameter.name)))?.into();
        inputs.push(Port::new(parameter.name));
    }
    builder.set_origin(Some(function.origin(0)));
    let result = function.apply(&mut builder, &arguments)?;
    let graph = builder.finish(&[result]).pruned();
    Ok(Module { graph, inputs, outputs: vec![Port::new("output")], variables: Vec::new() })
}

fn assignments<'a>(function: &Function, parts: impl Iterator<Item = &'a str>) -> Result<Vec<Argument>> {
    let names: Vec<&str> = function.parameters.iter().map(|parameter| parameter.name).collect();
    let mut arguments = vec![Argument::Default; names.len()];
    for part in parts {
        let Some((name, text)) = part.split_once('=') else { bail!("expected NAME=VALUE, found {part:?}") };
        let Some(index) = names.iter().position(|&known| known == name.trim()) else {
            bail!("no parameter is called {name:?}; it has {}", names.join(", "));
        };
        ensure!(arguments[index] == Argument::Default, "`{name}` is given twice");
        arguments[index] = match (function.parameters[index].kind, text.trim().parse()) {
            (ParameterKind::Type, _) => Argument::Type(parse_dtype(text)?),
            (_, Ok(number)) => Argument::Number(number),
            (_, Err(_)) => bail!("`{name}` is {text:?}; expected a number"),
        };
    }
    Ok(arguments)
}
