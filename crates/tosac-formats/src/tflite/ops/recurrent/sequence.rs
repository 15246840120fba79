//! Runs a cell along a sequence, whichever way its axes lie.

use tosac_ir::Op;
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

/// One direction of a recurrent layer.
pub trait Cell {
    /// The input position and the width of each state. The first state is also the output.
    fn states(&self) -> Vec<(usize, usize)>;

    /// The part of a step that needs no state, for rows of the input and of a second input.
    fn prepare<'r>(&self, rows: Value<'r>, auxiliary: Option<Value<'r>>) -> Result<Value<'r>>;

    /// The next states, from one prepared row for each member of the batch.
    fn step<'r>(&self, prepared: Value<'r>, states: &[Value<'r>]) -> Result<Vec<Value<'r>>>;
}

/// An input of a recurrent layer. One of rank 2 is a single step.
#[derive(Clone, Copy)]
pub struct Sequence<'g> {
    value: Value<'g>,
    time_major: bool,
    steps: usize,
    batch: usize,
    pub depth: usize,
}

impl<'g> Sequence<'g> {
    pub fn read(cx: Context<'g>, position: usize, time_major: bool) -> Result<Self> {
        let value = cx.input(position)?;
        let (steps, batch, depth) = match value.shape()[..] {
            [batch, depth] => (1, batch, depth),
            [steps, batch, depth] if time_major => (steps, batch, depth),
            [batch, steps, depth] => (steps, batch, depth),
            _ => invalid!("input {position} is {}; expected rank 2 or 3", value.ty()),
        };
        ensure!(value.elements() > 0, "input {position} is {}, which is empty", value.ty());
        Ok(Self { value, time_major, steps, batch, depth })
    }

    /// One row for each step and member of the batch, in that order.
    fn rows(self) -> Result<Value<'g>> {
        let swapped = !self.time_major && self.steps > 1 && self.batch > 1;
        let value = if swapped { self.value.transpose(&[1, 0, 2])? } else { self.value };
        value.reshape(&[self.steps * self.batch, self.depth])
    }

    /// The reverse of [`Self::rows`], for outputs that are `[steps, batch, width]`.
    fn lay_out(self, outputs: Value<'g>) -> Result<Value<'g>> {
        let swapped = !self.time_major && self.steps > 1 && self.batch > 1;
        let mut shape = self.value.shape();
        shape[self.value.rank() - 1] = outputs.shape()[2];
        if swapped { outputs.transpose(&[1, 0, 2])? } else { outputs }.reshape(&shape)
    }
}

/// What one direction of a layer reads.
#[derive(Clone, Copy)]
pub struct Pass<'g> {
    pub input: Sequence<'g>,
    pub auxiliary: Option<Sequence<'g>>,
    pub backwards: bool,
}

impl<'g> Pass<'g> {
    pub fn forwards(cx: Context<'g>, time_major: bool) -> Result<Self> {
        Ok(Self { input: Sequence::read(cx, 0, time_major)?, auxiliary: None, backwards: false })
    }

    /// The passes of a bidirectional layer. If its second input has no weights of its own, it is the
    /// backward pass's input.
    pub fn both_ways(
        cx: Context<'g>,
        time_major: bool,
        second: usize,
        has_weights: bool,
    ) -> Result<[Self; 2]> {
        let input = Sequence::read(cx, 0, time_major)?;
        let is_given = has_weights || cx.optional(second)?.is_some_and(|value| value.elements() > 0);
        let second = is_given.then(|| Sequence::read(cx, second, time_major)).transpose()?;
        if let Some(second) = second {
            let fits = (second.steps, second.batch) == (input.steps, input.batch);
            ensure!(
                fits,
                "its inputs {} and {} differ in length or batch",
                input.value.ty(),
                second.value.ty()
            );
        }
        let auxiliary = second.filter(|_| has_weights);
        let backward_input = second.filter(|_| !has_weights).unwrap_or(input);
        Ok([
            Self { input, auxiliary, backwards: false },
            Self { input: backward_input, auxiliary, backwards: true },
        ])
    }

    /// The output of every step, laid out as the input is. The last states are stored for the next run.
    pub fn run(self, cx: Context<'g>, cell: &impl Cell) -> Result<Value<'g>> {
        let Sequence { steps, batch, .. } = self.input;
        let in_order = |x: Value<'g>| if self.backwards { x.unary(Op::Reverse { axis: 0 }) } else { Ok(x) };
        let prepared = cell.prepare(self.input.rows()?, self.auxiliary.map(Sequence::rows).transpose()?)?;
        let prepared = in_order(prepared.reshape(&[steps, batch, prepared.shape()[1]])?)?;
        let read = |&(position, width): &(usize, usize)| read_state(cx, position, &[batch, width]);
        let states = cell.states().iter().map(read).collect::<Result<Vec<_>>>()?;

        let blank =
            cx.graph.scalar(states[0].dtype(), 0).broadcast_to(&[steps, batch, states[0].shape()[1]])?;
        let results =
            cx.graph.repeat(steps, &[vec![prepared, blank], states].concat(), |step, carried| {
                let states = cell.step(carried[0].row(step)?, &carried[2..])?;
                Ok([vec![carried[0], carried[1].with_row(step, states[0])?], states].concat())
            })?;
        for (&(position, _), &state) in cell.states().iter().zip(&results[2..]) {
            write_state(cx, position, state)?;
        }
        self.input.lay_out(in_order(results[1])?)
    }
}

/// The outputs of a bidirectional layer, side by side if `merged`.
pub fn join<'g>(outputs: [Value<'g>; 2], merged: bool) -> Result<Vec<Value<'g>>> {
    Ok(if merged {
        vec![outputs[0].graph.concat(&outputs, outputs[0].rank() - 1)?]
    } else {
        outputs.to_vec()
    })
}

/// A state tensor as `shape`. Files declare the same elements in various shapes.
pub fn read_state<'g>(cx: Context<'g>, position: usize, shape: &[usize]) -> Result<Value<'g>> {
    let state = cx.input(position)?;
    let fits =
        state.elements() == shape.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent));
    ensure!(fits, "its state (input {position}) is {}; expected {shape:?}", state.ty());
    state.reshape(shape)
}

pub fn write_state(cx: Context, position: usize, state: Value) -> Result<()> {
    let tensor = cx.tensor(position)?;
    ensure!(tensor.element.dtype()? == state.dtype(), "its state is {tensor}; expected {}", state.dtype());
    cx.store(position, state.reshape(&tensor.shape)?)
}
