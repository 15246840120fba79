//! The LSTM cell on quantized integers. Gates and the cell have 16 bits: a gate's sum is Q3, its value Q0.

use tosac_ir::DType;
use tosac_legalize::{Constant, Value};

use super::lstm_operands::{Gate, Operands};
use super::matrix::{IntegerMatrix, shaped, stack};
use super::sequence::Cell;
use super::sigmoid::SigmoidTable;
use crate::tflite::context::Context;
use crate::tflite::ops::curve::{Sigmoid, sigmoid_i16};
use crate::tflite::quantization::{Affine, Multiplier, exact_log2, rescale};
use crate::tflite::{Result, ensure, fixed_point, invalid, unsupported};

/// The scales of Q3 and Q0.
const SUM_SCALE: f32 = 1.0 / 4096.0;
const GATE_SCALE: f64 = 1.0 / 32768.0;

/// Limits an `i32` to 16 bits.
fn saturated(x: Value) -> Result<Value> {
    x.clamp(i16::MIN.into(), i16::MAX.into())
}

/// The two references differ in their activation functions, and in where they round and saturate.
enum Arithmetic {
    LiteRt {
        logistic: SigmoidTable,
        tanh: SigmoidTable,
        cell_tanh: SigmoidTable,
    },
    /// Also the only one for 16-bit activations.
    Micro,
}

struct Peephole {
    weights: Constant,
    multiplier: Multiplier,
}

struct Norm {
    weights: Constant,
    bias: Constant,
    scale: f32,
}

struct Projection {
    weights: IntegerMatrix,
    bias: Option<Constant>,
    output: Affine,
    limit: i64,
}

pub struct IntegerLstm {
    operands: Operands,
    arithmetic: Arithmetic,
    input: IntegerMatrix,
    recurrent: IntegerMatrix,
    bias: Option<Constant>,
    extras: Vec<(Option<Peephole>, Option<Norm>)>,
    /// The cell's scale is 2 to this power.
    cell_power: i32,
    /// The largest magnitude of the cell in steps, or 0 for no limit.
    cell_limit: i64,
    /// The quantization of the output gate's product with the cell.
    hidden: Affine,
    projection: Option<Projection>,
}

/// The quantization that the file records for a value inside the cell.
fn intermediate(cx: Context, position: usize) -> Result<Affine> {
    match cx.operator.intermediates[..] {
        ref tensors @ [_, _, _, _, _] => Affine::of(&cx.frame.subgraph.tensors[tensors[position]]),
        ref tensors if tensors.len() == 12 => unsupported!("gates of 8 bits"),
        ref tensors => invalid!("it lists {} intermediate tensors; expected 5", tensors.len()),
    }
}

/// A vector of integers as `i32`.
fn vector(cx: Context, position: usize, length: usize) -> Result<Constant> {
    Constant::of(shaped(cx, position, &[length])?.cast(DType::I32)?, "weights")
}

impl IntegerLstm {
    pub fn read(cx: Context, operands: Operands, depth: usize) -> Result<Self> {
        let Operands { cells, outputs, gates, .. } = operands;
        let (input, state, cell) =
            (cx.affine(0)?, cx.affine(operands.hidden_state)?, cx.affine(operands.cell_state)?);
        if !matches!((input.dtype, cell.dtype), (DType::I8 | DType::I16, DType::I16)) {
            unsupported!("{} activations with a cell of {}", input.dtype, cell.dtype);
        }
        let Some(cell_power @ -15..=0) = exact_log2(cell.scale) else {
            invalid!("its cell has the scale {}; expected a power of two from 2^-15 to 1", cell.scale);
        };
        // TFLite Micro has only the plain cell.
        let has_extras = operands
            .peepholes
            .iter()
            .chain(&operands.norms)
            .chain([&operands.projection])
            .any(Option::is_some);
        let is_micro = input.dtype == DType::I16 || (cx.is_micro() && gates.len() == 4 && !has_extras);
        ensure!(is_micro || cell_power <= -9, "its cell has the scale 2^{cell_power}; expected at most 2^-9");

        let sum_scale = |&gate: &Gate| match operands.is_normalised() {
            true => Ok(intermediate(cx, gate as usize)?.scale),
            false => Ok(SUM_SCALE),
        };
        let sum_scales = gates.iter().map(sum_scale).collect::<Result<Vec<_>>>()?;
        let extras = |place: usize| {
            let peephole = operands.peepholes[gates[place] as usize].map(|position| -> Result<_> {
                let scale = 2f32.powi(cell_power) * cx.affine(position)?.scale / sum_scales[place];
                Ok(Peephole {
                    weights: vector(cx, position, cells)?,
                    multiplier: Multiplier::new(scale.into()),
                })
            });
            let norm = operands.norms[gates[place] as usize].map(|position| -> Result<_> {
                let (weights, bias) =
                    (vector(cx, position, cells)?, vector(cx, operands.biases[place], cells)?);
                Ok(Norm { weights, bias, scale: cx.affine(position)?.scale })
            });
            Ok((peephole.transpose()?, norm.filter(|_| operands.is_normalised()).transpose()?))
        };

        let matrix = |positions: &[usize], shape: [usize; 2], input: Affine, output_scales: &[f32]| {
            IntegerMatrix::read(cx, positions, shape, input.zero_point, |place, weight| match is_micro {
                true => f64::from(weight) * input.wide_scale() / f64::from(output_scales[place]),
                false => f64::from(weight * input.scale / output_scales[place]),
            })
        };
        let mut hidden = if is_micro && !has_extras {
            state
        } else {
            Affine { dtype: input.dtype, ..intermediate(cx, 4)? }
        };
        let mut projection = None;
        if let Some(position) = operands.projection {
            // The reference stores the projection's input around the negated zero point.
            hidden.zero_point = (-hidden.zero_point).min(hidden.dtype.int_range().1);
            projection = Some(Projection {
                weights: matrix(&[position], [outputs, cells], hidden, &[state.scale])?,
                bias: operands.projection_bias.map(|position| vector(cx, position, outputs)).transpose()?,
                output: state,
                limit: limit(operands.projection_clip, cx.output_affine()?),
            });
        }
        let arithmetic = match is_micro {
            true => Arithmetic::Micro,
            false => Arithmetic::LiteRt {
                logistic: SigmoidTable::new(cx.graph, Sigmoid::Logistic, 3)?,
                tanh: SigmoidTable::new(cx.graph, Sigmoid::Tanh, 3)?,
                cell_tanh: SigmoidTable::new(cx.graph, Sigmoid::Tanh, 15 + cell_power)?,
            },
        };
        Ok(Self {
            arithmetic,
            input: matrix(&operands.input_weights, [cells, depth], input, &sum_scales)?,
            recurrent: matrix(&operands.recurrent_weights, [cells, outputs], state, &sum_scales)?,
            bias: (!operands.is_normalised()).then(|| stack(cx, &operands.biases, &[cells])).transpose()?,
            extras: (0..gates.len()).map(extras).collect::<Result<_>>()?,
            cell_power,
            cell_limit: limit(operands.cell_clip, cell),
            hidden,
            projection,
            operands,
        })
    }

    /// A gate's value as `i32`, from the sums of all gates and the cell that its peephole sees.
    fn gate<'r>(&self, gate: Gate, sums: Value<'r>, cell: Value<'r>) -> Result<Value<'r>> {
        let Some(place) = self.operands.place(gate) else {
            return self.gate(Gate::Forget, sums, cell)?.subtracted_from(i32::from(i16::MAX));
        };
        let (cells, (peephole, norm)) = (self.operands.cells, &self.extras[place]);
        let mut sum = sums.slice_axis(1, place * cells, cells)?;
        if let Some(Peephole { weights, multiplier }) = peephole {
            sum = saturated(sum.plus(multiplier.apply(cell.times(weights)?)?)?)?;
        }
        if let Some(norm) = norm {
            sum = norm.apply(sum)?;
        }
        let kind = if gate == Gate::Candidate { Sigmoid::Tanh } else { Sigmoid::Logistic };
        match (&self.arithmetic, kind) {
            (Arithmetic::LiteRt { logistic, .. }, Sigmoid::Logistic) => logistic.apply(sum),
            (Arithmetic::LiteRt { tanh, .. }, Sigmoid::Tanh) => tanh.apply(sum),
            (Arithmetic::Micro, _) => sigmoid_i16(sum, SUM_SCALE, kind)?.cast(DType::I32),
        }
    }

    /// The product of two 16-bit values over `2^shift`.
    fn scaled_product<'r>(&self, left: Value<'r>, right: Value<'r>, shift: i32) -> Result<Value<'r>> {
        let product = left.times(right)?;
        match self.arithmetic {
            Arithmetic::LiteRt { .. } => product.shift_right_half_away(shift),
            Arithmetic::Micro => saturated(Multiplier::new(2f64.powi(-shift)).apply(product)?),
        }
    }
}

/// A clip as a whole number of steps, or 0 for none.
fn limit(clip: Option<f32>, affine: Affine) -> i64 {
    clip.map_or(0, |clip| ((clip / affine.scale) as i64).min(affine.dtype.int_range().1))
}

fn clip(x: Value, limit: i64) -> Result<Value> {
    if limit > 0 { x.clamp(-limit, limit) } else { Ok(x) }
}

impl Norm {
    /// Normalises each row. The mean has 10 fraction bits, and so has the result before it is weighted.
    fn apply<'r>(&self, x: Value<'r>) -> Result<Value<'r>> {
        let count = x.shape()[1] as i64;
        let mean = x.cast(DType::I64)?.sum(1)?.times(1024)?.over(count)?;
        let squares = x.times(x)?.cast(DType::I64)?.sum(1)?;
        let variance =
            squares.times((1 << 20) / count)?.minus(mean.times(mean)?)?.over(1 << 20)?.cast(DType::I32)?;
        let variance = variance.at_least(1)?.select(variance, ((10000.0 * self.scale) as i32).max(1))?;
        let (mantissa, exponent) = fixed_point::inverse_sqrt(variance)?;
        let standard = x.times(1024)?.minus(mean.cast(DType::I32)?)?.scale_by(mantissa, exponent)?;
        let weighted = standard.times(&self.weights)?.plus(&self.bias)?.shift_right_half_away(10)?;
        saturated(Multiplier::new(self.scale.into()).times_power_of_two(12).apply(weighted)?)
    }
}

impl Cell for IntegerLstm {
    fn states(&self) -> Vec<(usize, usize)> {
        self.operands.states()
    }

    fn prepare<'r>(&self, rows: Value<'r>, _: Option<Value<'r>>) -> Result<Value<'r>> {
        self.input.apply(rows, self.bias.as_ref(), Affine::plain(DType::I16))
    }

    fn step<'r>(&self, prepared: Value<'r>, states: &[Value<'r>]) -> Result<Vec<Value<'r>>> {
        let fed_back_type =
            if matches!(self.arithmetic, Arithmetic::Micro) { DType::I16 } else { DType::I32 };
        let fed_back = self.recurrent.apply(states[0], None, Affine::plain(fed_back_type))?;
        let sums = saturated(prepared.cast(DType::I32)?.plus(fed_back.cast(DType::I32)?)?)?;

        let cell = states[1].cast(DType::I32)?;
        let kept = self.scaled_product(self.gate(Gate::Forget, sums, cell)?, cell, 15)?;
        let (input, candidate) =
            (self.gate(Gate::Input, sums, cell)?, self.gate(Gate::Candidate, sums, cell)?);
        let added = self.scaled_product(input, candidate, 30 + self.cell_power)?;
        let stored_cell = clip(kept.plus(added)?, self.cell_limit)?.saturate(DType::I16)?;

        let cell = stored_cell.cast(DType::I32)?;
        let scale = GATE_SCALE * GATE_SCALE / self.hidden.wide_scale();
        let (squashed, scale) = match &self.arithmetic {
            Arithmetic::LiteRt { cell_tanh, .. } => (cell_tanh.apply(cell)?, f64::from(scale as f32)),
            Arithmetic::Micro => {
                (sigmoid_i16(cell, 2f32.powi(self.cell_power), Sigmoid::Tanh)?.cast(DType::I32)?, scale)
            }
        };
        let product = self.gate(Gate::Output, sums, cell)?.times(squashed)?;
        let mut hidden = rescale(product, 0, &[Multiplier::new(scale)], self.hidden)?;
        if let Some(Projection { weights, bias, output, limit }) = &self.projection {
            hidden = clip(weights.apply(hidden, bias.as_ref(), *output)?, *limit)?;
        }
        Ok(vec![hidden, stored_cell])
    }
}
