//! Plain recurrent layers: the next state is an activation of the weighted input and state.

use tosac_legalize::{Constant, Value};

use super::matrix::{Matrix, real};
use super::sequence::{Cell, Pass, join};
use crate::tflite::Result;
use crate::tflite::context::Context;
use crate::tflite::ops::activation::Activation;
use crate::tflite::ops::dynamic::Spread;

struct Rnn {
    input: Matrix,
    auxiliary: Option<Matrix>,
    recurrent: Matrix,
    bias: Constant,
    state: usize,
    units: usize,
    activation: Activation,
}

/// Where an operator keeps the operands of one direction.
struct Positions {
    /// The input weights, which the recurrent weights, the bias and the state follow.
    weights: usize,
    auxiliary_weights: usize,
}

impl Positions {
    fn run<'g>(&self, cx: Context<'g>, pass: Pass<'g>) -> Result<Value<'g>> {
        let [units, _] = cx.input(self.weights)?.extents("the weights")?;
        let spread = Spread::from_flag(cx.flag("asymmetric_quantize_inputs")?);
        let matrix = |position: usize, depth: usize| Matrix::read(cx, &[position], [units, depth], spread);
        let cell = Rnn {
            input: matrix(self.weights, pass.input.depth)?,
            auxiliary: pass
                .auxiliary
                .map(|second| matrix(self.auxiliary_weights, second.depth))
                .transpose()?,
            recurrent: matrix(self.weights + 1, units)?,
            bias: real(cx, self.weights + 2, &[units])?,
            state: self.weights + 3,
            units,
            activation: Activation::read(cx)?,
        };
        pass.run(cx, &cell)
    }
}

impl Cell for Rnn {
    fn states(&self) -> Vec<(usize, usize)> {
        vec![(self.state, self.units)]
    }

    fn prepare<'r>(&self, rows: Value<'r>, auxiliary: Option<Value<'r>>) -> Result<Value<'r>> {
        let sums = self.input.apply(rows, Some(&self.bias))?;
        self.auxiliary
            .as_ref()
            .zip(auxiliary)
            .map_or(Ok(sums), |(weights, rows)| sums.plus(weights.apply(rows, None)?))
    }

    fn step<'r>(&self, prepared: Value<'r>, states: &[Value<'r>]) -> Result<Vec<Value<'r>>> {
        Ok(vec![self.activation.apply_in_cell(prepared.plus(self.recurrent.apply(states[0], None)?)?)?])
    }
}

const FORWARD: Positions = Positions { weights: 1, auxiliary_weights: 10 };
const BACKWARD: Positions = Positions { weights: 5, auxiliary_weights: 11 };

pub fn rnn(cx: Context) -> Result<Value> {
    FORWARD.run(cx, Pass::forwards(cx, true)?)
}

pub fn sequence_rnn(cx: Context) -> Result<Value> {
    FORWARD.run(cx, Pass::forwards(cx, cx.flag("time_major")?)?)
}

pub fn bidirectional_rnn(cx: Context) -> Result<Vec<Value>> {
    let [forward, backward] =
        Pass::both_ways(cx, cx.flag("time_major")?, 9, cx.has(FORWARD.auxiliary_weights))?;
    join([FORWARD.run(cx, forward)?, BACKWARD.run(cx, backward)?], cx.flag("merge_outputs")?)
}
