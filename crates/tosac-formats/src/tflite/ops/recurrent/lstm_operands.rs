//! The operands of an LSTM, which its float and integer cells share.

use crate::tflite::Result;
use crate::tflite::context::Context;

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
pub struct Positions {
    pub weights: usize,
    pub states: usize,
    pub norms: Option<usize>,
    pub auxiliary_weights: usize,
}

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
    pub fn read(cx: Context, positions: Positions) -> Result<Self> {
        const ALL: &[Gate] = &[Gate::Input, Gate::Forget, Gate::Candidate, Gate::Output];
        let first = positions.weights;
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
            auxiliary_weights: each_gate(positions.auxiliary_weights),
            recurrent_weights: each_gate(first + 4),
            peepholes: [present(first + 8), present(first + 9), None, present(first + 10)],
            biases: each_gate(first + 11),
            norms: std::array::from_fn(|gate| present(positions.norms? + gate)),
            projection,
            projection_bias: present(first + 16),
            hidden_state: positions.states,
            cell_state: positions.states + 1,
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
