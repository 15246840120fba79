//! The constant weights of recurrent layers. Those of several gates are stacked, to make one product.

use tosac_ir::DType;
use tosac_legalize::{Constant, Term, Value, dense_sums};

use crate::tflite::context::Context;
use crate::tflite::ops::convert::dequantize_with;
use crate::tflite::ops::dynamic::{self, Activations, Spread};
use crate::tflite::quantization::{Affine, Multiplier, Rule, channel_scales, rescale_by};
use crate::tflite::{Result, ensure};

/// An input that must have this shape.
pub fn shaped<'g>(cx: Context<'g>, position: usize, shape: &[usize]) -> Result<Value<'g>> {
    let value = cx.input(position)?;
    ensure!(value.shape() == shape, "input {position} is {}; expected the shape {shape:?}", value.ty());
    Ok(value)
}

/// Inputs of one shape and type, one after another along the first axis.
pub fn stack(cx: Context, positions: &[usize], shape: &[usize]) -> Result<Constant> {
    let parts = positions.iter().map(|&position| shaped(cx, position, shape)).collect::<Result<Vec<_>>>()?;
    Constant::of(cx.graph.concat(&parts, 0)?, "weights")
}

/// An input of this shape as real numbers.
pub fn real(cx: Context, position: usize, shape: &[usize]) -> Result<Constant> {
    let (mut value, tensor) = (shaped(cx, position, shape)?, cx.tensor(position)?);
    if dynamic::applies(cx.input(0)?, tensor) {
        value = dynamic::signed_weights(value)?;
    }
    Constant::of(dequantize_with(value, tensor)?, "weights")
}

/// The scale of each row of a stack of matrices that have `units` rows each.
fn row_scales(cx: Context, positions: &[usize], units: usize) -> Result<Vec<f32>> {
    let mut scales = Vec::new();
    for &position in positions {
        scales.extend(channel_scales(cx.tensor(position)?, 0, units)?.iter().cycle().take(units));
    }
    Ok(scales)
}

/// `[rows, depth]` times the transpose of `weights`, as `[rows, units]`.
fn product<'r>(x: Value<'r>, zero_point: i64, weights: Value<'r>, bias: Value<'r>) -> Result<Value<'r>> {
    let zeros = [x.graph.single(x.dtype(), zero_point), x.graph.single(weights.dtype(), 0)];
    dense_sums(x, weights, bias, zeros)?.reshape(&[x.shape()[0], weights.shape()[0]])
}

enum Form {
    Float,
    /// Each weight multiplies one element of the input.
    Diagonal,
    Dynamic {
        scales: Vec<f32>,
        spread: Spread,
    },
}

/// Weights for float activations.
pub struct Matrix {
    weights: Constant,
    form: Form,
}

impl Matrix {
    /// Stacks inputs that are each `[units, depth]`, or `[units]` for a diagonal.
    pub fn read(
        cx: Context,
        positions: &[usize],
        [units, depth]: [usize; 2],
        spread: Spread,
    ) -> Result<Self> {
        ensure!(units > 0 && depth > 0, "input {} would be empty weights", positions[0]);
        if units == depth && cx.input(positions[0])?.rank() == 1 {
            return Ok(Self { weights: stack(cx, positions, &[units])?, form: Form::Diagonal });
        }
        let weights = stack(cx, positions, &[units, depth])?;
        let form = match dynamic::applies(cx.input(0)?, cx.tensor(positions[0])?) {
            true => Form::Dynamic { scales: row_scales(cx, positions, units)?, spread },
            false => Form::Float,
        };
        Ok(Self { weights, form })
    }

    /// The product of each row of `x` with the weights, plus a bias.
    pub fn apply<'r>(&self, x: Value<'r>, bias: Option<&Constant>) -> Result<Value<'r>> {
        let (graph, weights, [_, depth]) = (x.graph, self.weights.beside(x), x.extents("the input")?);
        let sums = match &self.form {
            Form::Float => {
                return product(
                    x,
                    0,
                    weights,
                    bias.map_or(graph.single(DType::F32, 0), |bias| bias.beside(x)),
                );
            }
            Form::Diagonal => x.tile(&[1, weights.elements() / depth])?.times(weights)?,
            Form::Dynamic { scales, spread } => {
                let input = Activations::quantize(x, depth, *spread)?;
                let sums =
                    product(input.steps, 0, dynamic::signed_weights(weights)?, graph.single(DType::I32, 0))?;
                dynamic::real_sums(sums, input.scales, graph.list(DType::F32, scales)?)?
            }
        };
        bias.map_or(Ok(sums), |bias| sums.plus(bias))
    }
}

/// Weights for quantized activations.
pub struct IntegerMatrix {
    weights: Constant,
    input_zero: i64,
    /// One for each row.
    multipliers: Vec<Multiplier>,
}

impl IntegerMatrix {
    /// Stacks inputs that are each `[units, depth]`. `factor` says how sums become results, given the
    /// position of a matrix in the stack and the scale of its weights.
    pub fn read(
        cx: Context,
        positions: &[usize],
        [units, depth]: [usize; 2],
        input_zero: i64,
        factor: impl Fn(usize, f32) -> f64,
    ) -> Result<Self> {
        ensure!(units > 0 && depth > 0, "input {} would be empty weights", positions[0]);
        let weights = stack(cx, positions, &[units, depth])?;
        ensure!(weights.0.dtype() == DType::I8, "its weights are {}; expected i8", weights.0.dtype());
        let multiplier = |(row, scale): (usize, f32)| Multiplier::new(factor(row / units, scale));
        let multipliers = row_scales(cx, positions, units)?.into_iter().enumerate().map(multiplier).collect();
        Ok(Self { weights, input_zero, multipliers })
    }

    /// The product of each row of `x` with the weights, plus a bias, rescaled and saturated into `output`.
    pub fn apply<'r>(&self, x: Value<'r>, bias: Option<&Constant>, output: Affine) -> Result<Value<'r>> {
        let (sum_type, rule) =
            if x.dtype() == DType::I16 { (DType::I48, Rule::Short) } else { (DType::I32, Rule::Double) };
        let bias = bias.map_or(x.graph.single(sum_type, 0), |bias| bias.beside(x)).cast(sum_type)?;
        let sums = product(x, self.input_zero, self.weights.beside(x), bias)?;
        rescale_by(rule, sums, 0, &self.multipliers, output)
    }
}
