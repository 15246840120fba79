//! The three LSTM operators, and what their float and integer cells share.

use tosac_legalize::Value;

use super::basic_lstm::basic_lstm;
use super::float_lstm::FloatLstm;
use super::integer_lstm::IntegerLstm;
use super::sequence::{Pass, join};
use crate::tflite::context::Context;
use crate::tflite::ops::activation::Activation;
use crate::tflite::ops::dynamic::Spread;
use crate::tflite::{Result, invalid};

/// In the order of the operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Input,
    Forget,
    Candidate,
    Output,
}

/// Where an operator keeps the operands of one direction. Each position is the first of a run.
#[derive(Clone, Copy)]
struct Layout {
    weights: usize,
    states: usize,
    norms: Option<usize>,
    auxiliary_weights: usize,
}

const SINGLE: Layout = Layout { weights: 1, states: 18, norms: Some(20), auxiliary_weights: 0 };
const FORWARD: Layout = Layout { weights: 1, states: 35, norms: None, auxiliary_weights: 40 };
const BACKWARD: Layout = Layout { weights: 18, states: 37, norms: None, auxiliary_weights: 44 };

/// One direction of an LSTM: its sizes, and the input position of each operand.
pub struct Operands {
    /// Without an input gate, the forget gate's complement serves.
    pub gates: &'static [Gate],
    pub cells: usize,
    /// The width of the hidden state, which a projection may change.
    pub outputs: usize,
    pub input_weights: Vec<usize>,
    pub auxiliary_weights: Vec<usize>,
    pub recurrent_weights: Vec<usize>,
    pub biases: Vec<usize>,
    /// By [`Gate`]: the weights through which it sees the cell.
    pub peepholes: [Option<usize>; 4],
    /// By [`Gate`]: the weights of its layer normalisation.
    pub norms: [Option<usize>; 4],
    pub projection: Option<usize>,
    pub projection_bias: Option<usize>,
    pub hidden_state: usize,
    pub cell_state: usize,
    /// The largest magnitude of the cell, if it is limited.
    pub cell_clip: Option<f32>,
    pub projection_clip: Option<f32>,
}

impl Operands {
    fn read(cx: Context, layout: Layout) -> Result<Self> {
        const ALL: &[Gate] = &[Gate::Input, Gate::Forget, Gate::Candidate, Gate::Output];
        let first = layout.weights;
        let gates = if cx.has(first) { ALL } else { &ALL[1..] };
        let each_gate = |first: usize| gates.iter().map(|&gate| first + gate as usize).collect();
        let present = |position: usize| cx.has(position).then_some(position);
        let clip = |name: &str| cx.option::<f32>(name).map(|limit| (limit > 0.0).then_some(limit));
        let [cells, _] = cx.input(first + 3)?.extents("the weights")?;
        let projection = present(first + 15);
        let projected = projection.map(|position| cx.input(position)?.extents::<2>("the projection"));
        Ok(Self {
            gates,
            cells,
            outputs: projected.transpose()?.map_or(cells, |[outputs, _]| outputs),
            input_weights: each_gate(first),
            auxiliary_weights: each_gate(layout.auxiliary_weights),
            recurrent_weights: each_gate(first + 4),
            peepholes: [present(first + 8), present(first + 9), None, present(first + 10)],
            biases: each_gate(first + 11),
            norms: std::array::from_fn(|gate| present(layout.norms? + gate)),
            projection,
            projection_bias: present(first + 16),
            hidden_state: layout.states,
            cell_state: layout.states + 1,
            cell_clip: clip("cell_clip")?,
            projection_clip: clip("proj_clip")?,
        })
    }

    pub fn states(&self) -> Vec<(usize, usize)> {
        vec![(self.hidden_state, self.outputs), (self.cell_state, self.cells)]
    }

    /// Whether each gate's sum is normalised, and its bias added only then.
    pub fn is_normalised(&self) -> bool {
        self.norms[Gate::Forget as usize].is_some()
    }

    /// The position of a gate among those that the cell has.
    pub fn place(&self, gate: Gate) -> Option<usize> {
        self.gates.iter().position(|&present| present == gate)
    }
}

fn run<'g>(cx: Context<'g>, layout: Layout, pass: Pass<'g>) -> Result<Value<'g>> {
    let operands = Operands::read(cx, layout)?;
    if cx.input(0)?.dtype().is_float() {
        let spread = Spread::from_flag(cx.flag("asymmetric_quantize_inputs")?);
        pass.run(cx, &FloatLstm::read(cx, operands, pass, spread)?)
    } else {
        Activation::expect_tanh(cx)?;
        pass.run(cx, &IntegerLstm::read(cx, operands, pass.input.depth)?)
    }
}

pub fn lstm(cx: Context) -> Result<Vec<Value>> {
    match cx.option::<u8>("kernel_type")? {
        0 => Ok(vec![run(cx, SINGLE, Pass::forwards(cx, true)?)?]),
        1 => Activation::expect_tanh(cx).and_then(|()| basic_lstm(cx)),
        code => invalid!("{code} is not the code of an LSTM kernel"),
    }
}

pub fn sequence_lstm(cx: Context) -> Result<Value> {
    run(cx, SINGLE, Pass::forwards(cx, cx.flag("time_major")?)?)
}

pub fn bidirectional_lstm(cx: Context) -> Result<Vec<Value>> {
    let has_weights = cx.has(FORWARD.auxiliary_weights + Gate::Forget as usize);
    let [forward, backward] = Pass::both_ways(cx, cx.flag("time_major")?, 39, has_weights)?;
    join([run(cx, FORWARD, forward)?, run(cx, BACKWARD, backward)?], cx.flag("merge_outputs")?)
}
