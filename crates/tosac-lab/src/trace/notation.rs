//! A graph as a JSON tree, and back. The tree is a configuration's arguments and also its recipe.
//!
//! It has `inputs`, `steps` and `outputs`. A step has its `op`, its `attributes` and one field for each
//! operand: the name of an earlier value (`input0`, `step2`, or `step2.1` for a second result), a
//! constant with its `values`, or a tensor that gives only the number of its `weights`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tosac_ir::{Attribute, Builder, Graph, Module, Op, Origin, Scalar, Tensor, TensorType, ValueId};

use super::configuration::Configuration;
use super::weights::Spread;

/// Every stand-in is drawn from this seed, so a case is the same test everywhere.
const SEED: u64 = 0;

/// Whether a constant operand is learned data, as opposed to a parameter of the operator.
fn is_weight(operand: &str, constant: &Tensor) -> bool {
    match operand {
        "weight" | "bias" | "a" | "b" => true,
        "table" | "multiplier" | "shift" | "index" | "indices" => false,
        // Wide integers are mostly multipliers, shifts and indices.
        _ => {
            constant.elements() > 1
                && (constant.dtype().is_float() || (8..=16).contains(&constant.dtype().bits()))
        }
    }
}

/// The tree of `graph`. Each weight's distribution is added to `weights`.
pub(super) fn write(graph: &Graph, weights: &mut Vec<Spread>) -> Value {
    let mut names: HashMap<ValueId, String> =
        graph.inputs().iter().enumerate().map(|(index, &input)| (input, format!("input{index}"))).collect();
    let mut steps = Vec::new();
    for node in
        graph.nodes().iter().filter(|node| !matches!(node.op, Op::Const { .. } | Op::ConstShape { .. }))
    {
        let mut step = Map::from_iter([("op".to_owned(), node.op.name().into())]);
        let attributes: Map<String, Value> = (node.op.attributes().iter())
            .filter(|(name, attribute)| !attribute.is_default(name))
            .map(|(name, attribute)| ((*name).to_owned(), write_attribute(attribute, weights)))
            .collect();
        if !attributes.is_empty() {
            step.insert("attributes".to_owned(), attributes.into());
        }
        let mut operand = |name: &str, value: &ValueId| match graph.constant(*value) {
            Some(constant) if is_weight(name, constant) => {
                weights.push(Spread::of(constant));
                with_type(constant.ty(), "weights", (weights.len() - 1).into())
            }
            Some(constant) => write_constant(constant),
            None => names[value].as_str().into(),
        };
        let (fixed, further) = node.inputs.split_at(node.op.operand_names().len());
        for (&name, value) in node.op.operand_names().iter().zip(fixed) {
            step.insert(name.to_owned(), operand(name, value));
        }
        if let Some(name) = node.op.operand_list() {
            step.insert(name.to_owned(), further.iter().map(|value| operand(name, value)).collect());
        }
        names.extend(
            node.outputs.iter().enumerate().map(|(at, &value)| (value, result_name(steps.len(), at))),
        );
        steps.push(Value::from(step));
    }
    let output = |&value: &ValueId| match graph.constant(value) {
        Some(constant) => write_constant(constant),
        None => with_type(graph.ty(value), "from", names[&value].as_str().into()),
    };
    json!({
        "inputs": graph.inputs().iter().map(|&input| write_type(graph.ty(input))).collect::<Value>(),
        "steps": steps,
        "outputs": graph.outputs().iter().map(output).collect::<Value>(),
    })
}

fn result_name(step: usize, result: usize) -> String {
    if result == 0 { format!("step{step}") } else { format!("step{step}.{result}") }
}

fn write_type(ty: &TensorType) -> Value {
    json!({"type": ty.dtype, "shape": ty.shape})
}

fn with_type(ty: &TensorType, key: &str, field: Value) -> Value {
    let mut tensor = write_type(ty);
    tensor[key] = field;
    tensor
}

/// Floats are strings: JSON has no infinity, and its tools do not keep `6.0` apart from `6`.
fn write_scalar(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Int(value) => value.into(),
        Scalar::Float(value) => format!("{value:?}").into(),
    }
}

fn write_constant(constant: &Tensor) -> Value {
    let values = match constant.as_splat() {
        Some(value) => write_scalar(value),
        None => (0..constant.elements()).map(|index| write_scalar(constant.get(index))).collect(),
    };
    with_type(constant.ty(), "values", values)
}

fn write_attribute(attribute: &Attribute, weights: &mut Vec<Spread>) -> Value {
    match attribute {
        Attribute::Bool(flag) => (*flag).into(),
        Attribute::Number(number) => write_scalar(*number),
        Attribute::Ints(numbers) => numbers.as_slice().into(),
        Attribute::Word(word) => word.as_str().into(),
        Attribute::Text(text) => json!({"text": text}),
        Attribute::Type(ty) => write_type(ty),
        Attribute::Tensor(tensor) => write_constant(tensor),
        Attribute::Graph(graph) => write(graph, weights),
    }
}

impl Configuration {
    /// A model of this configuration alone, with stand-ins for its weights.
    pub fn module(&self) -> Result<Module> {
        let weights =
            self.extra.weights.as_deref().context("tosac cannot run a configuration from tt-metal")?;
        let origin = Arc::new(Origin { index: 0, operator: self.operator.clone(), name: String::new() });
        let mut reader = Reader { weights, origin, random: fastrand::Rng::with_seed(SEED) };
        Ok(Module::new(reader.graph(&self.arguments)?))
    }
}

struct Reader<'a> {
    weights: &'a [Spread],
    origin: Arc<Origin>,
    random: fastrand::Rng,
}

/// A graph under construction, and its values by name.
#[derive(Default)]
struct Scope {
    builder: Builder,
    names: HashMap<String, ValueId>,
}

impl Reader<'_> {
    fn graph(&mut self, tree: &Value) -> Result<Graph> {
        let mut scope = Scope::default();
        scope.builder.set_origin(Some(Arc::clone(&self.origin)));
        for (index, input) in list(tree, "inputs")?.iter().enumerate() {
            scope.names.insert(format!("input{index}"), scope.builder.input(read_type(input)?)?);
        }
        for (index, step) in list(tree, "steps")?.iter().enumerate() {
            let results = self.step(&mut scope, step).with_context(|| format!("in step{index}"))?;
            scope
                .names
                .extend(results.into_iter().enumerate().map(|(at, value)| (result_name(index, at), value)));
        }
        let outputs =
            list(tree, "outputs")?.iter().map(|end| self.operand(&mut scope, end.get("from").unwrap_or(end)));
        let outputs: Vec<ValueId> = outputs.collect::<Result<_>>()?;
        Ok(scope.builder.finish(&outputs))
    }

    fn step(&mut self, scope: &mut Scope, step: &Value) -> Result<Vec<ValueId>> {
        let mut attributes = Vec::new();
        for (name, field) in step["attributes"].as_object().into_iter().flatten() {
            attributes.push((name.clone(), self.attribute(field).with_context(|| format!("in {name}"))?));
        }
        let op = Op::from_attributes(step["op"].as_str().context("`op` is missing")?, attributes)?;
        let mut operands = Vec::new();
        for &name in op.operand_names() {
            operands.push(self.operand(scope, &step[name]).with_context(|| format!("in {name}"))?);
        }
        for operand in op.operand_list().map_or(Ok(&[][..]), |name| list(step, name))? {
            operands.push(self.operand(scope, operand)?);
        }
        Ok(scope.builder.push(op, &operands)?)
    }

    fn operand(&mut self, scope: &mut Scope, operand: &Value) -> Result<ValueId> {
        if let Some(name) = operand.as_str() {
            return scope
                .names
                .get(name)
                .copied()
                .with_context(|| format!("no earlier value is called {name:?}"));
        }
        let tensor = match operand["weights"].as_u64() {
            Some(index) => {
                let spread = self.weights.get(index as usize).context("its weights are not described")?;
                spread.draw(read_type(operand)?, &mut self.random)
            }
            None => read_constant(operand)?,
        };
        Ok(scope.builder.constant(tensor))
    }

    fn attribute(&mut self, field: &Value) -> Result<Attribute> {
        Ok(match field {
            Value::Bool(flag) => Attribute::Bool(*flag),
            Value::String(word) => {
                read_scalar(field).map_or_else(|_| Attribute::Word(word.clone()), Attribute::Number)
            }
            Value::Array(_) => Attribute::Ints(Vec::deserialize(field)?),
            Value::Object(fields) => match field["text"].as_str() {
                Some(text) => Attribute::Text(text.to_owned()),
                None if fields.contains_key("steps") => Attribute::Graph(Arc::new(self.graph(field)?)),
                None if fields.contains_key("values") => Attribute::Tensor(read_constant(field)?),
                None => Attribute::Type(read_type(field)?),
            },
            _ => Attribute::Number(read_scalar(field)?),
        })
    }
}

fn list<'a>(tree: &'a Value, key: &str) -> Result<&'a [Value]> {
    Ok(tree[key].as_array().with_context(|| format!("`{key}` is not a list"))?)
}

fn read_type(tensor: &Value) -> Result<TensorType> {
    let read = || {
        serde_json::Result::Ok((
            Deserialize::deserialize(&tensor["type"])?,
            Vec::deserialize(&tensor["shape"])?,
        ))
    };
    let (dtype, shape) = read().context("a tensor needs a `type` and a `shape`")?;
    let ty = TensorType { dtype, shape };
    ty.check()?;
    Ok(ty)
}

fn read_scalar(value: &Value) -> Result<Scalar> {
    match (value.as_i64(), value.as_str().and_then(|text| text.parse().ok())) {
        (Some(whole), _) => Ok(Scalar::Int(whole)),
        (_, Some(real)) => Ok(Scalar::Float(real)),
        _ => bail!("expected an integer, or a float in quotes"),
    }
}

fn read_constant(constant: &Value) -> Result<Tensor> {
    let ty = read_type(constant)?;
    let Some(values) = constant["values"].as_array() else {
        return Ok(Tensor::splat(ty, read_scalar(&constant["values"])?));
    };
    ensure!(values.len() == ty.elements(), "a constant {ty} has {} values", values.len());
    let scalars = values.iter().map(read_scalar).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(match ty.dtype.is_float() {
        true => Tensor::from_floats(ty, scalars.map(Scalar::as_float)),
        false => Tensor::from_ints(ty, scalars.map(Scalar::as_int)),
    })
}
