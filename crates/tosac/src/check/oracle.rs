//! The interpreter's results, with how far a target's may be from them.
//!
//! A target adds the products of a float contraction in another order. What that does to an output depends on the
//! layers in between: a sigmoid of large logits, or a sum that cancels, makes much of little. So the oracle also
//! runs the model with slightly changed weights, and allows each output to move as far as it did there.

use std::collections::HashMap;

use tosac_ir::{Builder, DType, Module, Op, Tensor, ValueId};

use super::compare::{Difference, difference_beyond, largest, tolerances};
use crate::{ErrorKind, INTERPRETER, Instance, Model, Options, Result};

/// The most that a weight is changed, as a part of itself. It is about a hundred roundings of an f32.
const NUDGE: f64 = 1e-5;

pub struct Oracle {
    exact: Instance,
    nudged: Option<Instance>,
    tolerances: Vec<f64>,
}

/// An output, and how far each of its elements may be off if they are floats.
pub struct Expected {
    pub tensor: Tensor,
    pub allowed: f64,
}

impl Expected {
    pub fn difference(&self, got: &Tensor) -> Option<Difference> {
        difference_beyond(got, &self.tensor, self.allowed)
    }
}

impl Oracle {
    /// A `tolerance`, as a part of each output's largest value, takes the place of the oracle's own judgement.
    pub fn new(module: &Module, tolerance: Option<f64>) -> Result<Self> {
        let interpret =
            |module: &Module| Model::from_module(module, &Options::new().target(INTERPRETER))?.instance();
        let nudged = match tolerance {
            Some(_) => None,
            None => nudged(module).map_err(|error| ErrorKind::Model.error(error))?,
        };
        Ok(Self {
            exact: interpret(module)?,
            nudged: nudged.as_ref().map(interpret).transpose()?,
            tolerances: tolerances(module).into_iter().map(|own| tolerance.unwrap_or(own)).collect(),
        })
    }

    pub fn reset(&mut self) -> Result<()> {
        self.nudged.iter_mut().chain([&mut self.exact]).try_for_each(Instance::reset)
    }

    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Expected>> {
        let exact = self.exact.run(inputs)?;
        // The change may trip one of the model's own checks, which then says nothing about the outputs.
        let nudged = self.nudged.as_mut().and_then(|nudged| nudged.run(inputs).ok()).unwrap_or_default();
        let expect = |(position, (tensor, &tolerance)): (usize, (Tensor, &f64))| {
            let values = tensor.floats();
            let other =
                nudged.get(position).filter(|_| tolerance > 0.0).map(Tensor::floats).unwrap_or_default();
            let moved = largest(values.iter().zip(other).map(|(exact, other)| exact - other));
            Expected { allowed: moved.max(tolerance * largest(values)), tensor }
        };
        Ok(exact.into_iter().zip(&self.tolerances).enumerate().map(expect).collect())
    }
}

/// The model with seeded noise on the second operand of each f32 contraction, if it has any.
fn nudged(module: &Module) -> tosac_ir::Result<Option<Module>> {
    let (graph, mut builder) = (&module.graph, Builder::new());
    let (mut copies, mut random, mut changed) = (HashMap::new(), fastrand::Rng::with_seed(0), false);
    for &input in graph.inputs() {
        copies.insert(input, builder.input(graph.ty(input).clone())?);
    }
    for node in graph.nodes() {
        let mut operands: Vec<ValueId> = node.inputs.iter().map(|value| copies[value]).collect();
        builder.set_origin(node.origin.clone());
        let is_contraction = matches!(
            node.op,
            Op::Conv2d { .. }
                | Op::Conv3d { .. }
                | Op::DepthwiseConv2d { .. }
                | Op::TransposeConv2d { .. }
                | Op::MatMul { .. }
        );
        if is_contraction && builder.ty(operands[1]).dtype == DType::F32 {
            let ty = builder.ty(operands[1]).clone();
            let factors = (0..ty.elements()).map(|_| 1.0 + NUDGE * (2.0 * random.f64() - 1.0));
            let factors = builder.constant(Tensor::from_floats(ty, factors));
            let shift = builder.constant(Tensor::zeros(tosac_ir::TensorType::new(DType::I8, [1])));
            operands[1] = builder.op(Op::Mul, &[operands[1], factors, shift])?;
            changed = true;
        }
        copies.extend(node.outputs.iter().copied().zip(builder.push(node.op.clone(), &operands)?));
    }
    let outputs: Vec<_> = graph.outputs().iter().map(|value| copies[value]).collect();
    Ok(changed.then(|| Module { graph: builder.finish(&outputs), ..module.clone() }))
}
