//! SVDF: filters over the features, each of whose recent results is then filtered over time.

use tosac_ir::DType;
use tosac_legalize::{Term, Value};

use super::matrix::{IntegerMatrix, Matrix, real, shaped};
use super::sequence::{read_state, write_state};
use crate::tflite::context::Context;
use crate::tflite::ops::activation::Activation;
use crate::tflite::ops::dynamic::Spread;
use crate::tflite::quantization::{Affine, Multiplier, rescale};
use crate::tflite::{Result, ensure};

const FEATURE_WEIGHTS: usize = 1;
const TIME_WEIGHTS: usize = 2;
const BIAS: usize = 3;
const STATE: usize = 4;

pub fn svdf(cx: Context) -> Result<Value> {
    let (x, [rank], activation) = (cx.input(0)?, cx.positive(["rank"], "rank")?, Activation::read(cx)?);
    let ([batch, depth], [filters, memory]) =
        (x.extents("the input")?, cx.input(TIME_WEIGHTS)?.extents("the time weights")?);
    ensure!(filters % rank == 0, "its {filters} filters do not make groups of {rank}, its rank");
    ensure!(memory > 0 && x.elements() > 0, "its input {} or its memory of {memory} is empty", x.ty());
    let units = filters / rank;

    // Each filter forgets its oldest result.
    let remember = |newest: Value| {
        let older = read_state(cx, STATE, &[batch, filters, memory])?.slice_axis(2, 1, memory - 1)?;
        let state = cx.graph.concat(&[older, newest.reshape(&[batch, filters, 1])?], 2)?;
        write_state(cx, STATE, state).map(|()| state)
    };
    let total = |terms| {
        let sums = Value::reshape(terms, &[batch, units, rank * memory])?.sum(2)?.reshape(&[batch, units])?;
        if cx.has(BIAS) { sums.plus(shaped(cx, BIAS, &[units])?) } else { Ok(sums) }
    };
    if x.dtype().is_float() {
        let features = Matrix::read(
            cx,
            &[FEATURE_WEIGHTS],
            [filters, depth],
            Spread::from_flag(cx.flag("asymmetric_quantize_inputs")?),
        )?;
        let time_weights = real(cx, TIME_WEIGHTS, &[filters, memory])?.beside(x);
        return activation.apply_in_cell(total(remember(features.apply(x, None)?)?.times(time_weights)?)?);
    }

    let (input, mut state, output) = (cx.affine(0)?, cx.affine(STATE)?, cx.output_affine()?);
    if state.dtype == DType::I16 && !cx.is_micro() {
        state.zero_point = 0;
    }
    let factor = |_, weight: f32| input.wide_scale() * f64::from(weight) / state.wide_scale();
    let features = IntegerMatrix::read(cx, &[FEATURE_WEIGHTS], [filters, depth], input.zero_point, factor)?;
    // TFLite Micro saturates first and then adds the zero point, which may wrap.
    let newest = features.apply(x, None, Affine::plain(state.dtype))?.plus(state.zero_point)?;
    let terms = state.centre(remember(newest)?)?.times(cx.input(TIME_WEIGHTS)?.cast(DType::I32)?)?;
    // Neither reference applies the activation here: converters leave a ReLU to the output's range.
    let scale = state.wide_scale() * cx.affine(TIME_WEIGHTS)?.wide_scale() / output.wide_scale();
    rescale(total(terms)?, 0, &[Multiplier::new(scale)], output)
}
