//! The LSTM cell on floats, with float or dynamic-range weights.

use tosac_ir::{DType, Op};
use tosac_legalize::{Constant, Value};

use super::lstm_operands::{Gate, Operands};
use super::matrix::{Matrix, real, stack};
use super::sequence::{Cell, Pass};
use crate::tflite::Result;
use crate::tflite::context::Context;
use crate::tflite::ops::activation::Activation;
use crate::tflite::ops::dynamic::Spread;
use crate::tflite::ops::extreme::Extreme;

/// What a gate adds to its weighted sum.
struct Extras {
    peephole: Option<Constant>,
    /// The weights and the bias of its layer normalisation.
    norm: Option<(Constant, Constant)>,
}

pub struct FloatLstm {
    operands: Operands,
    input: Matrix,
    auxiliary: Option<Matrix>,
    recurrent: Matrix,
    bias: Option<Constant>,
    extras: Vec<Extras>,
    projection: Option<Matrix>,
    projection_bias: Option<Constant>,
    activation: Activation,
}

impl FloatLstm {
    pub fn read(cx: Context, operands: Operands, pass: Pass, spread: Spread) -> Result<Self> {
        let Operands { cells, outputs, .. } = operands;
        let matrix = |positions: &[usize], depth: usize| Matrix::read(cx, positions, [cells, depth], spread);
        let vector = |position: Option<usize>, length| position.map(|at| real(cx, at, &[length])).transpose();
        let extras = |(&gate, &bias): (&Gate, &usize)| {
            let norm = vector(operands.norms[gate as usize].filter(|_| operands.is_normalised()), cells)?;
            let peephole = vector(operands.peepholes[gate as usize], cells)?;
            Ok(Extras { peephole, norm: norm.zip(vector(Some(bias), cells)?) })
        };
        let project = |position: usize| Matrix::read(cx, &[position], [outputs, cells], spread);
        Ok(Self {
            input: matrix(&operands.input_weights, pass.input.depth)?,
            auxiliary: pass
                .auxiliary
                .map(|second| matrix(&operands.auxiliary_weights, second.depth))
                .transpose()?,
            recurrent: matrix(&operands.recurrent_weights, outputs)?,
            bias: (!operands.is_normalised()).then(|| stack(cx, &operands.biases, &[cells])).transpose()?,
            extras: operands.gates.iter().zip(&operands.biases).map(extras).collect::<Result<_>>()?,
            projection: operands.projection.map(project).transpose()?,
            projection_bias: vector(operands.projection_bias, outputs)?,
            activation: Activation::read(cx)?,
            operands,
        })
    }

    /// A gate's value, from the sums of all gates and the cell that its peephole sees.
    fn gate<'r>(&self, gate: Gate, sums: Value<'r>, cell: Value<'r>) -> Result<Value<'r>> {
        let Some(place) = self.operands.place(gate) else {
            return self.gate(Gate::Forget, sums, cell)?.subtracted_from(1);
        };
        let (cells, Extras { peephole, norm }) = (self.operands.cells, &self.extras[place]);
        let mut sum = sums.slice_axis(1, place * cells, cells)?;
        if let Some(weights) = peephole {
            sum = sum.plus(cell.times(weights)?)?;
        }
        if let Some((weights, bias)) = norm {
            sum = standardise(sum)?.times(weights)?.plus(bias)?;
        }
        if gate == Gate::Candidate { self.activation.apply_in_cell(sum) } else { sum.unary(Op::Sigmoid) }
    }
}

/// Gives each row the mean 0 and the variance 1.
fn standardise(x: Value) -> Result<Value> {
    let count = x.shape()[1] as f32;
    let centred = x.minus(x.sum(1)?.over(count)?)?;
    let variance = centred.times(centred)?.sum(1)?.over(count)?;
    centred.times(variance.plus(1e-8f32)?.unary(Op::Rsqrt)?)
}

/// A NaN gives the upper limit.
fn clip(x: Value, limit: Option<f32>) -> Result<Value> {
    limit.map_or(Ok(x), |limit| Extreme::Least.of(x, x.graph.scalar(x.dtype(), limit))?.max(-limit))
}

impl Cell for FloatLstm {
    fn states(&self) -> Vec<(usize, usize)> {
        self.operands.states()
    }

    fn prepare<'r>(&self, rows: Value<'r>, auxiliary: Option<Value<'r>>) -> Result<Value<'r>> {
        let finite = |sums| Activation::None.limit(sums, DType::F32);
        let sums = finite(self.input.apply(rows, self.bias.as_ref())?)?;
        self.auxiliary
            .as_ref()
            .zip(auxiliary)
            .map_or(Ok(sums), |(weights, rows)| sums.plus(finite(weights.apply(rows, None)?)?))
    }

    fn step<'r>(&self, prepared: Value<'r>, states: &[Value<'r>]) -> Result<Vec<Value<'r>>> {
        let (sums, cell) = (prepared.plus(self.recurrent.apply(states[0], None)?)?, states[1]);
        let added = self.gate(Gate::Candidate, sums, cell)?.times(self.gate(Gate::Input, sums, cell)?)?;
        let cell =
            clip(self.gate(Gate::Forget, sums, cell)?.times(cell)?.plus(added)?, self.operands.cell_clip)?;
        let mut hidden = self.gate(Gate::Output, sums, cell)?.times(self.activation.apply_in_cell(cell)?)?;
        if let Some(projection) = &self.projection {
            hidden = clip(
                projection.apply(hidden, self.projection_bias.as_ref())?,
                self.operands.projection_clip,
            )?;
        }
        Ok(vec![hidden, cell])
    }
}
