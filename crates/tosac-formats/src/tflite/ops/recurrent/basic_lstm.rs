//! The LSTM operator's basic kernel: one step, one matrix for the input and the state together, and the
//! states as ordinary inputs and outputs.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, dense_sums};

use super::matrix::shaped;
use super::sequence::write_state;
use super::sigmoid::SigmoidTable;
use crate::tflite::context::Context;
use crate::tflite::ops::curve::Sigmoid;
use crate::tflite::quantization::{Multiplier, exact_log2};
use crate::tflite::{Result, ensure, unsupported};

const HIDDEN: usize = 1;
const WEIGHTS: usize = 2;
const BIAS: usize = 3;
const CELL: usize = 4;

/// The hidden state, the cell, the joined inputs and the sums of the gates.
pub fn basic_lstm(cx: Context) -> Result<Vec<Value>> {
    let (x, hidden) = (cx.input(0)?, cx.input(HIDDEN)?);
    let ([batch, depth], [_, cells]) = (x.extents("the input")?, hidden.extents("the hidden state")?);
    let (weights, bias) =
        (shaped(cx, WEIGHTS, &[4 * cells, depth + cells])?, shaped(cx, BIAS, &[4 * cells])?);
    let (joined, cell) = (cx.graph.concat(&[x, hidden], 1)?, shaped(cx, CELL, &[batch, cells])?);
    let sums = |input_zero: i64, weight_zero: i64| {
        let zeros = [cx.graph.single(x.dtype(), input_zero), cx.graph.single(weights.dtype(), weight_zero)];
        dense_sums(joined, weights, bias, zeros)?.reshape(&[batch, 4 * cells])
    };
    let (sums, [hidden, cell]) = match x.dtype() {
        DType::F32 => {
            let sums = sums(0, 0)?;
            (sums, float_step(sums, cell)?)
        }
        DType::U8 => {
            let scale = cx.affine(CELL)?.scale;
            ensure!(exact_log2(scale) == Some(-11), "its cell has the scale {scale}; expected 2^-11");
            let Multiplier { mantissa, exponent } = Multiplier::new(4096.0 * cx.affine(BIAS)?.wide_scale());
            // LiteRT leaves this product to its matrix library, which rounds twice with ties upwards.
            let sums = sums(128, cx.affine(WEIGHTS)?.zero_point)?.shift_left(exponent.max(0))?;
            let sums =
                sums.fixed_times(mantissa)?.shift_right_half_up(-exponent.min(0))?.saturate(DType::I16)?;
            (sums, integer_step(sums.cast(DType::I32)?, cell.cast(DType::I32)?)?)
        }
        other => unsupported!("the basic kernel on {other}"),
    };
    for (position, state) in [(HIDDEN, hidden), (CELL, cell)] {
        if cx.tensor(position)?.is_variable {
            write_state(cx, position, state)?;
        }
    }
    Ok(vec![hidden, cell, joined, sums])
}

/// The sums of the input gate, the candidate, the forget gate and the output gate.
fn gates(sums: Value) -> Result<[Value; 4]> {
    let cells = sums.shape()[1] / 4;
    let gate = |place: usize| sums.slice_axis(1, place * cells, cells);
    Ok([gate(0)?, gate(1)?, gate(2)?, gate(3)?])
}

fn float_step<'g>(sums: Value<'g>, cell: Value<'g>) -> Result<[Value<'g>; 2]> {
    let [input, candidate, forget, output] = gates(sums)?;
    let added = input.unary(Op::Sigmoid)?.times(candidate.unary(Op::Tanh)?)?;
    let cell = added.plus(forget.unary(Op::Sigmoid)?.times(cell)?)?;
    Ok([output.unary(Op::Sigmoid)?.times(cell.unary(Op::Tanh)?)?, cell])
}

/// The sums are Q3 and the cell is Q4, in 16 bits.
fn integer_step<'g>(sums: Value<'g>, cell: Value<'g>) -> Result<[Value<'g>; 2]> {
    let [input, candidate, forget, output] = gates(sums)?;
    let logistic = SigmoidTable::new(sums.graph, Sigmoid::Logistic, 3)?;
    let tanh = SigmoidTable::new(sums.graph, Sigmoid::Tanh, 3)?;
    let gated = |gate: Value<'g>, x: Value<'g>| logistic.apply(gate)?.times(x)?.shift_right_half_up(15);
    let added = gated(input, tanh.apply(candidate)?)?.shift_right_half_away(4)?;
    let cell = added.plus(gated(forget, cell)?)?.saturate(DType::I16)?;
    let in_q3 = cell.cast(DType::I32)?.times(2)?.clamp(i16::MIN.into(), i16::MAX.into())?;
    let hidden = gated(output, tanh.apply(in_q3)?)?.shift_right_half_away(8)?;
    Ok([hidden.plus(128)?.saturate(DType::U8)?, cell])
}
