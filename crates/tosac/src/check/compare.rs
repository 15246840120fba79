//! Comparing a target's results with the interpreter's, at the outputs and layer by layer.

use std::collections::HashMap;
use std::fmt;

use tosac_ir::{Builder, DType, Graph, Module, Origin, Port, Scalar, Tensor, ValueId};

/// How two tensors of one type differ.
#[derive(Clone, Debug)]
pub struct Difference {
    /// How many elements differ, and how many there are.
    pub count: usize,
    pub elements: usize,
    pub largest: f64,
    /// The index of the first that differs, and its two values.
    pub index: Vec<usize>,
    pub got: Scalar,
    pub expected: Scalar,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, elements, index, got, expected, .. } = self;
        let largest = self.largest as f32;
        write!(formatter, "{count} of {elements} values differ, by up to {largest}; ")?;
        write!(formatter, "the first, at {index:?}, is {got} instead of {expected}")
    }
}

/// Floats may be off by `tolerance` times the largest finite expected value. Integers must be equal.
pub fn difference(got: &Tensor, expected: &Tensor, tolerance: f64) -> Option<Difference> {
    let scale = if expected.dtype().is_float() { largest(expected.floats()) } else { 0.0 };
    difference_beyond(got, expected, tolerance * scale)
}

/// The largest finite magnitude.
pub(super) fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest))
}

pub(super) fn difference_beyond(got: &Tensor, expected: &Tensor, allowed: f64) -> Option<Difference> {
    if got == expected {
        return None;
    }
    let errors: Vec<f64> = if expected.dtype().is_float() {
        let wanted = expected.floats();
        let error = |(got, &wanted): (f64, &f64)| match (got - wanted).abs() {
            _ if got == wanted || (got.is_nan() && wanted.is_nan()) => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error if error <= allowed => 0.0,
            error => error,
        };
        got.floats().into_iter().zip(&wanted).map(error).collect()
    } else {
        got.ints().into_iter().zip(expected.ints()).map(|(got, wanted)| got.abs_diff(wanted) as f64).collect()
    };
    let first = errors.iter().position(|&error| error > 0.0)?;
    let axes = expected.ty().strides().into_iter().zip(expected.shape());
    Some(Difference {
        count: errors.iter().filter(|&&error| error > 0.0).count(),
        elements: errors.len(),
        largest: errors.iter().copied().fold(0.0, f64::max),
        index: axes.map(|(stride, extent)| first / stride % extent).collect(),
        got: got.get(first),
        expected: expected.get(first),
    })
}

/// A tolerance for each output: none for dequantized integers, else one that suits the coarsest float
/// type that the model computes in.
pub fn tolerances(module: &Module) -> Vec<f64> {
    let mut coarsest: f64 = 1e-4;
    module.graph.walk(&mut |graph, node| {
        for &value in node.outputs.iter().filter(|&&value| graph.constant(value).is_none()) {
            match graph.ty(value).dtype {
                DType::F16 => coarsest = coarsest.max(4e-3),
                DType::BF16 => coarsest = coarsest.max(3e-2),
                _ => {}
            }
        }
    });
    let dequantized =
        |value| origin(&module.graph, value).is_some_and(|origin| origin.operator == "DEQUANTIZE");
    module.graph.outputs().iter().map(|&value| if dequantized(value) { 0.0 } else { coarsest }).collect()
}

fn origin(graph: &Graph, value: ValueId) -> Option<&Origin> {
    graph.node(graph.producer(value)?).origin.as_deref()
}

/// The results of a model's source operators, in the order that they are computed.
pub struct Layers<'a> {
    module: &'a Module,
    values: Vec<ValueId>,
}

impl<'a> Layers<'a> {
    pub fn of(module: &'a Module) -> Self {
        let graph = &module.graph;
        let mut values = graph.outputs().to_vec();
        for node in graph.nodes() {
            let user = node.origin.as_deref();
            values
                .extend(node.inputs.iter().filter(|&&value| user.is_none() || origin(graph, value) != user));
        }
        values.retain(|&value| graph.producer(value).is_some() && graph.constant(value).is_none());
        values.sort();
        values.dedup();
        Self { module, values }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The model with only these layers' results as its outputs, each named after its operator.
    pub fn exposing(&self, layers: std::ops::Range<usize>) -> Module {
        const VALID: &str = "a copy of a valid graph is valid";
        let (graph, values) = (&self.module.graph, &self.values[layers]);
        let mut builder = Builder::new();
        let mut copies = HashMap::new();
        for &input in graph.inputs() {
            copies.insert(input, builder.input(graph.ty(input).clone()).expect(VALID));
        }
        for node in graph.nodes() {
            let operands: Vec<ValueId> = node.inputs.iter().map(|value| copies[value]).collect();
            builder.set_origin(node.origin.clone());
            let results = builder.push(node.op.clone(), &operands).expect(VALID);
            copies.extend(node.outputs.iter().copied().zip(results));
        }
        let port = |&value: &ValueId| {
            let node = graph.producer(value).expect("a layer has a producer");
            let unnamed = || format!("node {} ({})", node.index(), graph.node(node).op.name());
            Port::new(origin(graph, value).map_or_else(unnamed, ToString::to_string))
        };
        Module {
            graph: builder.finish(&values.iter().map(|value| copies[value]).collect::<Vec<_>>()).pruned(),
            inputs: self.module.inputs.clone(),
            outputs: values.iter().map(port).collect(),
            variables: self.module.variables.clone(),
        }
    }
}
