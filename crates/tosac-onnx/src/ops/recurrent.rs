//! RNN, GRU and LSTM. All steps' inputs are multiplied at once, and a loop does what needs the state.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, checked_indices, dense_sums};

use super::elementwise::Activation;
use super::gather::{part, reverse_rows};
use super::quantized::dynamic_product;
use super::shape::{join, with_axis};
use super::zeros;
use crate::context::Context;
use crate::item::Passing;
use crate::layout::{move_axis, permute};
use crate::{Result, ensure};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Gru { resets_last: bool },
    Lstm { couples_gates: bool },
}

/// One direction of a layer.
struct Cell<'a> {
    kind: Kind,
    units: usize,
    activations: &'a [Activation],
    clip: Option<f64>,
}

/// What each step reads.
struct Weights<'g> {
    recurrent: Matrix<Value<'g>>,
    bias: Value<'g>,
    peepholes: Option<Value<'g>>,
}

#[derive(Clone, Copy)]
enum Matrix<V> {
    /// With a row for each result.
    Real(V),
    /// Bytes with a column for each result, their scales and their zero points.
    Quantized([V; 3]),
}

impl<V> Matrix<V> {
    fn map<W>(&self, mut change: impl FnMut(&V) -> W) -> Matrix<W> {
        match self {
            Self::Real(weights) => Matrix::Real(change(weights)),
            Self::Quantized(parts) => Matrix::Quantized(parts.each_ref().map(change)),
        }
    }
}

impl<'g> Matrix<Value<'g>> {
    /// One direction of the input at `position`, which has `width` results from rows of `depth`.
    fn read(cx: Context<'g>, position: usize, direction: usize, [width, depth]: [usize; 2]) -> Result<Self> {
        let own = |position: usize| part(cx.input(position)?, 0, direction);
        let (weights, is_real) = (own(position)?, cx.input(position)?.dtype().is_float());
        let expected = if is_real { [width, depth] } else { [depth, width] };
        ensure!(weights.shape() == expected, "its weights are {}; expected {expected:?}", weights.ty());
        Ok(if is_real {
            Self::Real(weights)
        } else {
            Self::Quantized([weights, own(6 + 2 * position)?, own(7 + 2 * position)?])
        })
    }

    /// The results from `first` on, as many as `bias` has.
    fn apply(self, rows: Value<'g>, first: usize, bias: Value<'g>) -> Result<Value<'g>> {
        match self {
            Self::Real(weights) => {
                let (weights, zero) =
                    (weights.slice_axis(0, first, bias.elements())?, rows.graph.single(DType::F32, 0));
                dense_sums(rows, weights, bias, [zero; 2])?.reshape(&[rows.shape()[0], bias.elements()])
            }
            // Only an LSTM is quantized, and that asks for all its results at once.
            Self::Quantized(parts) => dynamic_product(rows, parts, Some(bias)),
        }
    }
}

impl Cell<'_> {
    fn activate<'g>(&self, which: usize, x: Value<'g>) -> Result<Value<'g>> {
        self.activations[which].apply(self.clip.map_or(Ok(x), |clip| x.max(-clip)?.min(clip))?)
    }

    /// The next states, the first of which is the output. `input` has been multiplied by its weights.
    fn step<'g>(
        &self,
        input: Value<'g>,
        states: &[Value<'g>],
        weights: &Weights<'g>,
    ) -> Result<Vec<Value<'g>>> {
        let (units, hidden) = (self.units, states[0]);
        let gates = |all: Value<'g>, first: usize, count: usize| {
            all.slice_axis(all.rank() - 1, first * units, count * units)
        };
        let recur = |x, first: usize, count: usize| {
            weights.recurrent.apply(x, first * units, gates(weights.bias, first, count)?)
        };
        match self.kind {
            Kind::Plain => Ok(vec![self.activate(0, input.plus(recur(hidden, 0, 1)?)?)?]),
            Kind::Gru { resets_last } => {
                let recurred = recur(hidden, 0, if resets_last { 3 } else { 2 })?;
                let gate = |at| self.activate(0, gates(input, at, 1)?.plus(gates(recurred, at, 1)?)?);
                let (update, reset) = (gate(0)?, gate(1)?);
                let past = if resets_last {
                    gates(recurred, 2, 1)?.times(reset)?
                } else {
                    recur(hidden.times(reset)?, 2, 1)?
                };
                let new = self.activate(1, gates(input, 2, 1)?.plus(past)?)?;
                Ok(vec![update.subtracted_from(1)?.times(new)?.plus(update.times(hidden)?)?])
            }
            Kind::Lstm { couples_gates } => {
                let sums = input.plus(recur(hidden, 0, 4)?)?;
                let gate = |at: usize, cell: Value<'g>| match (gates(sums, at, 1)?, weights.peepholes) {
                    (sum, Some(peepholes)) => {
                        self.activate(0, sum.plus(gates(peepholes, at, 1)?.times(cell)?)?)
                    }
                    (sum, None) => self.activate(0, sum),
                };
                let admit = gate(0, states[1])?;
                let keep = if couples_gates { admit.subtracted_from(1)? } else { gate(2, states[1])? };
                let cell =
                    keep.times(states[1])?.plus(admit.times(self.activate(1, gates(sums, 3, 1)?)?)?)?;
                Ok(vec![gate(1, cell)?.times(self.activations[2].apply(cell)?)?, cell])
            }
        }
    }

    /// The outputs of all steps, and then the last states. Past its length, a sequence keeps its state and gives 0.
    fn run<'g>(
        &self,
        inputs: Value<'g>,
        states: Vec<Value<'g>>,
        weights: &Weights<'g>,
        lengths: Option<Value<'g>>,
    ) -> Result<Vec<Value<'g>>> {
        let ([steps, batch, _], count, mut shared) =
            (inputs.extents("the input")?, states.len(), Passing::default());
        let [inputs_slot, bias] = [inputs, weights.bias].map(|value| shared.slot(value));
        let recurrent = weights.recurrent.map(|&value| shared.slot(value));
        let [peepholes, lengths] =
            [weights.peepholes, lengths].map(|value| value.map(|value| shared.slot(value)));
        let blank = zeros(inputs.graph, DType::F32, &[steps, batch, self.units])?;
        let mut results =
            inputs.graph.repeat(steps, &[vec![blank], states, shared.values].concat(), |step, carried| {
                let (states, shared) = carried[1..].split_at(count);
                let enter = |slot: &tosac_legalize::Slot| slot.enter(step.graph, shared);
                let weights = Weights {
                    recurrent: recurrent.map(enter),
                    bias: enter(&bias),
                    peepholes: peepholes.as_ref().map(enter),
                };
                let mut next = self.step(enter(&inputs_slot).row(step)?, states, &weights)?;
                let mut output = next[0];
                if let Some(lengths) = lengths.as_ref().map(enter) {
                    let goes_on = step.less(lengths.along(0, 2)?)?;
                    output = goes_on.select(output, 0)?;
                    next = next
                        .iter()
                        .zip(states)
                        .map(|(&new, &old)| goes_on.select(new, old))
                        .collect::<Result<_>>()?;
                }
                Ok([&[carried[0].with_row(step, output)?], &next[..], shared].concat())
            })?;
        results.truncate(1 + count);
        Ok(results)
    }
}

fn activations(cx: Context, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = match cx.texts("activations")?.filter(|names| !names.is_empty()) {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => defaults.repeat(directions),
    };
    ensure!(
        names.len() >= defaults.len() * directions,
        "it has the activations {names:?}, which are too few"
    );
    let mut alphas = cx.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = cx.floats("activation_beta")?.unwrap_or_default().into_iter();
    let mut next = |parameter: &str| Ok(if parameter == "alpha" { alphas.next() } else { betas.next() });
    names.into_iter().map(|name| Activation::new(name, &mut next)).collect()
}

pub fn recurrent<'g>(cx: Context<'g>) -> Result<Vec<Value<'g>>> {
    let (kind, gates, defaults): (_, _, &[&str]) = match cx.node.operator.as_str() {
        "RNN" => (Kind::Plain, 1, &["Tanh"]),
        "GRU" => (Kind::Gru { resets_last: cx.flag("linear_before_reset", false)? }, 3, &["Sigmoid", "Tanh"]),
        _ => (Kind::Lstm { couples_gates: cx.flag("input_forget", false)? }, 4, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let backwards: &[bool] = match cx.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (directions, batch_first) = (backwards.len(), cx.flag("layout", false)?);
    let batch_second = |x: Value<'g>| move_axis(x, 0, usize::from(batch_first));
    let (x, [ways, rows, columns]) =
        (batch_second(cx.input(0)?)?, cx.input(2)?.extents("the recurrent weights")?);
    ensure!(ways == directions, "it has weights for {ways} directions; expected {directions}");
    let units = rows.min(columns);
    let ([steps, batch, depth], width) = (x.extents("the input")?, gates * units);
    ensure!(
        cx.count("hidden_size", Some(units))? == units,
        "its hidden size is not that of its weights, {units}"
    );
    let shaped = |value: Value<'g>, shape: &[usize]| {
        ensure!(
            value.shape() == [&[directions], shape].concat(),
            "an input is {}; expected {directions} of {shape:?}",
            value.ty()
        );
        Ok(value)
    };
    let given = |position: usize, shape: &[usize], turn: &dyn Fn(Value<'g>) -> Result<Value<'g>>| match cx
        .optional(position)?
    {
        Some(value) => shaped(turn(value)?, shape),
        None => zeros(cx.graph, DType::F32, &[&[directions], shape].concat()),
    };
    let (biases, is_lstm) = (given(3, &[2 * width], &Ok)?, matches!(kind, Kind::Lstm { .. }));
    let initial = (5..6 + usize::from(is_lstm))
        .map(|at| given(at, &[batch, units], &batch_second))
        .collect::<Result<Vec<_>>>()?;
    let peepholes = (is_lstm && cx.has(7)).then(|| given(7, &[3 * units], &Ok)).transpose()?;
    let is_whole =
        |lengths: &Value| lengths.data().and_then(|it| it.as_splat()) == Some((steps as i64).into());
    let lengths = cx.optional(4)?.filter(|lengths| !is_whole(lengths));
    let lengths =
        lengths.map(|lengths| checked_indices(lengths.reshape(&[batch])?, &[steps + 1])).transpose()?;
    let (activations, clip) = (activations(cx, defaults, directions)?, cx.optional_float("clip")?);

    let mut results = vec![Vec::new(); 1 + initial.len()];
    for (direction, &is_backward) in backwards.iter().enumerate() {
        let own = |all: Value<'g>| part(all, 0, direction);
        let in_order = |x: Value<'g>| match lengths {
            _ if !is_backward => Ok(x),
            Some(lengths) => move_axis(reverse_rows(move_axis(x, 1, 0)?, lengths)?, 0, 1),
            None => x.unary(Op::Reverse { axis: 0 }),
        };
        let bias = |half: usize| own(biases)?.slice_axis(0, half * width, width);
        let inputs = Matrix::read(cx, 1, direction, [width, depth])?.apply(
            x.reshape(&[steps * batch, depth])?,
            0,
            bias(0)?,
        )?;
        let weights = Weights {
            recurrent: Matrix::read(cx, 2, direction, [width, units])?,
            bias: bias(1)?,
            peepholes: peepholes.map(own).transpose()?,
        };
        let cell = Cell { kind, units, activations: &activations[direction * defaults.len()..], clip };
        let states = initial.iter().copied().map(own).collect::<Result<_>>()?;
        let made = cell.run(in_order(inputs.reshape(&[steps, batch, width])?)?, states, &weights, lengths)?;
        results[0].push(with_axis(in_order(made[0])?, 1)?);
        for (list, &state) in results[1..].iter_mut().zip(&made[1..]) {
            let state =
                lengths.map_or(Ok(state), |lengths| lengths.along(0, 2)?.greater(0)?.select(state, 0))?;
            list.push(with_axis(state, 0)?);
        }
    }
    let outputs = permute(join(&results[0], 1)?, if batch_first { &[2, 0, 1, 3] } else { &[0, 1, 2, 3] });
    [outputs].into_iter().chain(results[1..].iter().map(|states| batch_second(join(states, 0)?))).collect()
}
