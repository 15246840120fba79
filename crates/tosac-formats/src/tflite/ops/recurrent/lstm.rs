//! The three LSTM operators.

use tosac_legalize::Value;

use super::basic_lstm::basic_lstm;
use super::float_lstm::FloatLstm;
use super::integer_lstm::IntegerLstm;
use super::lstm_operands::{Gate, Operands, Positions};
use super::sequence::{Pass, join};
use crate::tflite::context::Context;
use crate::tflite::ops::activation::Activation;
use crate::tflite::ops::dynamic::Spread;
use crate::tflite::{Result, invalid};

const SINGLE: Positions = Positions { weights: 1, states: 18, norms: Some(20), auxiliary_weights: 0 };
const FORWARD: Positions = Positions { weights: 1, states: 35, norms: None, auxiliary_weights: 40 };
const BACKWARD: Positions = Positions { weights: 18, states: 37, norms: None, auxiliary_weights: 44 };

fn run<'g>(cx: Context<'g>, positions: Positions, pass: Pass<'g>) -> Result<Value<'g>> {
    let operands = Operands::read(cx, positions)?;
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
