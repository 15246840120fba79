//! How far a correct implementation's floats may lie from the interpreter's.
//!
//! Each element gets a bound: what its operands' bounds can do to it, plus the operator's own error, for which
//! TOSA's accuracy rules are the guide. Sums may be taken in any order.

use tosac_ir::{Attribute, DType, Graph, Op, ResizeMode, Result, Scalar, Tensor};

use crate::evaluate;
use crate::layout::broadcast;

/// One unit in the last place at 1, the least normal number and the greatest finite one.
fn format(dtype: DType) -> [f64; 3] {
    match dtype {
        DType::F16 => [2_f64.powi(-10), 2_f64.powi(-14), 65504.0],
        DType::BF16 => [2_f64.powi(-7), f32::MIN_POSITIVE.into(), 3.38e38],
        _ => [f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()],
    }
}

pub fn accepts(dtype: DType, found: Scalar, expected: Scalar, bound: f64) -> bool {
    let (Scalar::Float(found), Scalar::Float(expected)) = (found, expected) else { return found == expected };
    if bound == 0.0 {
        return found == expected || (found.is_nan() && expected.is_nan());
    }
    // Where the result may have overflowed on its way, nothing is known about it.
    let is_bounded = expected.abs() + bound < format(dtype)[2];
    !is_bounded || (found - expected).abs() <= bound
}

#[derive(PartialEq)]
enum Kind {
    /// Each result is one of the operands' elements.
    Moves,
    /// Element-wise, and IEEE 754 defines the result.
    Exact,
    /// Element-wise, to within a few units in the last place.
    Approximate,
    /// Sums or products of many elements.
    Accumulates,
    /// Sums or products in a stated order. The generator gives them exact operands.
    Ordered,
}

fn kind(op: &Op) -> Kind {
    use Op::*;
    match op {
        Concat { .. } | Pad | Reshape | Reverse { .. } | Slice | Tile | Transpose { .. } | Identity => {
            Kind::Moves
        }
        Gather | Scatter | Select | Lookup | Table | Resize { mode: ResizeMode::Nearest } => Kind::Moves,
        MaxPool2d { .. } | ReduceMax { .. } | ReduceMin { .. } => Kind::Moves,
        Erf | Sigmoid | Tanh | Pow | Cos | Sin | Exp | Log | Reciprocal | Rsqrt => Kind::Approximate,
        Conv2d { .. } | Conv3d { .. } | DepthwiseConv2d { .. } | TransposeConv2d { .. } | MatMul { .. } => {
            Kind::Accumulates
        }
        AvgPool2d { .. } | Resize { .. } | ReduceSum { .. } | ReduceProduct { .. } => Kind::Accumulates,
        Fft2d { .. } | Rfft2d { .. } | Attention { .. } | RoundedDense { .. } => Kind::Accumulates,
        RunningSum { .. } | ScatterReduce { .. } => Kind::Ordered,
        _ => Kind::Exact,
    }
}

/// For each value, whether correct implementations may disagree about it even when they round each operator.
pub fn inexact_values(graph: &Graph) -> Vec<bool> {
    let mut inexact = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let inherited = node.inputs.iter().any(|input| inexact[input.index()]);
        for &output in &node.outputs {
            // Narrow floats are computed in `f32`, where a fused multiply-add rounds twice.
            let twice_rounded = node.op == Op::Fma && graph.ty(output).dtype != DType::F32;
            let own = twice_rounded || matches!(kind(&node.op), Kind::Approximate | Kind::Accumulates);
            inexact[output.index()] = graph.ty(output).dtype.is_float() && (inherited || own);
        }
    }
    inexact
}

/// The bounds of the graph's outputs, given each of its values.
pub fn of_outputs(graph: &Graph, values: &[Tensor]) -> Result<Vec<Vec<f64>>> {
    let mut bounds: Vec<Tensor> =
        values.iter().map(|value| Tensor::zeros(value.ty().with_dtype(DType::F32))).collect();
    for node in graph.nodes() {
        let inputs: Vec<&Tensor> = node.inputs.iter().map(|input| &values[input.index()]).collect();
        for output in &node.outputs {
            let result = &values[output.index()];
            if !result.dtype().is_float() || result.elements() == 0 || inputs.is_empty() {
                continue;
            }
            let errors: Vec<&Tensor> = node.inputs.iter().map(|input| &bounds[input.index()]).collect();
            let step = Step { op: &node.op, inputs: &inputs, errors: &errors, result };
            let bound = match kind(&node.op) {
                Kind::Moves => step.moved()?,
                Kind::Accumulates => step.accumulated()?,
                Kind::Ordered => continue,
                _ => step.elementwise(),
            };
            // Rounded up, with NaN as no bound at all.
            let bound = bound.into_iter().map(|e| if e.is_nan() { f64::INFINITY } else { e * (1.0 + 1e-6) });
            bounds[output.index()] = Tensor::from_floats(result.ty().with_dtype(DType::F32), bound);
        }
    }
    Ok(graph.outputs().iter().map(|output| bounds[output.index()].floats()).collect())
}

struct Step<'a> {
    op: &'a Op,
    inputs: &'a [&'a Tensor],
    errors: &'a [&'a Tensor],
    result: &'a Tensor,
}

impl Step<'_> {
    /// Runs `op` in `f32` with each float operand replaced by `substitute` of its position.
    fn substituted(&self, op: &Op, substitute: impl Fn(usize) -> Vec<f64>) -> Result<Vec<f64>> {
        let widen = |(name, value): (&str, Attribute)| match name {
            "acc_type" => (name.to_owned(), Attribute::Word("f32".into())),
            _ => (name.to_owned(), value),
        };
        let op = Op::from_attributes(op.name(), op.attributes().into_iter().map(widen).collect())?;
        let operand = |(position, input): (usize, &&Tensor)| match input.dtype().is_float() {
            true => Tensor::from_floats(input.ty().with_dtype(DType::F32), substitute(position)),
            false => (*input).clone(),
        };
        let operands: Vec<Tensor> = self.inputs.iter().enumerate().map(operand).collect();
        Ok(evaluate(&op, &operands.iter().collect::<Vec<_>>())?[0].floats())
    }

    fn moved(&self) -> Result<Vec<f64>> {
        let op = match *self.op {
            Op::ReduceMin { axis, nan_mode } => &Op::ReduceMax { axis, nan_mode },
            _ => self.op,
        };
        self.substituted(op, |position| self.errors[position].floats())
    }

    fn accumulated(&self) -> Result<Vec<f64>> {
        let size = |position: usize| self.inputs[position].floats().into_iter().map(f64::abs);
        let reach = |position: usize| size(position).zip(self.errors[position].floats()).map(|(x, e)| x + e);
        let [ulp, tiny, _] = format(self.result.dtype());
        let input = self.inputs[0];
        let per_channel =
            |weight: &Tensor| weight.elements() / self.result.shape()[self.result.ty().rank() - 1];
        let (terms, sum_type) = match *self.op {
            Op::Conv2d { acc_type, .. }
            | Op::Conv3d { acc_type, .. }
            | Op::DepthwiseConv2d { acc_type, .. }
            | Op::TransposeConv2d { acc_type, .. } => (per_channel(self.inputs[1]), acc_type),
            Op::MatMul { acc_type } => (input.shape()[2], acc_type),
            Op::AvgPool2d { kernel, acc_type, .. } => (kernel[0] * kernel[1], acc_type),
            Op::ReduceSum { axis } | Op::ReduceProduct { axis } => (input.shape()[axis], input.dtype()),
            Op::Resize { .. } => (8, input.dtype()),
            _ => {
                // The inputs of a Fourier transform are exact, and each may count in full towards each result.
                let total: f64 = (0..self.inputs.len()).flat_map(size).sum();
                let terms = input.shape()[1] * input.shape()[2] + 4;
                return Ok(vec![total * terms as f64 * ulp; self.result.elements()]);
            }
        };
        let sizes = self.substituted(self.op, |position| size(position).collect())?;
        let reaches = self.substituted(self.op, |position| reach(position).collect())?;
        // Without `local_bound`, TOSA lets a convolution err as if every input were the largest: Winograd does.
        let largest = reach(0).fold(0.0, f64::max);
        let scales = match self.op {
            Op::Conv2d { local_bound: false, .. } => {
                self.substituted(self.op, |position| match position {
                    0 => vec![largest; input.elements()],
                    _ => reach(position).collect(),
                })?
            }
            _ => reaches.clone(),
        };
        let relative = (terms + 4) as f64 * format(sum_type)[0] / 2.0 + 2.0 * ulp;
        let bound =
            |((size, reach), scale): ((f64, f64), f64)| reach - size + scale * relative + tiny * terms as f64;
        Ok(sizes.into_iter().zip(reaches).zip(scales).map(bound).collect())
    }

    fn elementwise(&self) -> Vec<f64> {
        let count = match self.op {
            Op::Mul => 2,
            Op::Negate => 1,
            _ => self.inputs.len(),
        };
        let spread = |tensors: &[&Tensor]| -> Vec<Vec<f64>> {
            tensors[..count].iter().map(|tensor| broadcast(tensor, self.result.shape()).floats()).collect()
        };
        let (inputs, errors) = (spread(self.inputs), spread(self.errors));
        let column = |rows: &[Vec<f64>], at: usize| {
            std::array::from_fn(|row| rows.get(row).map_or(0.0, |row| row[at]))
        };
        let bound = |(at, result)| self.element(column(&inputs, at), column(&errors, at), result);
        self.result.floats().into_iter().enumerate().map(bound).collect()
    }

    fn element(&self, [x, y, _]: [f64; 3], [x_error, y_error, z_error]: [f64; 3], result: f64) -> f64 {
        let [ulp, tiny, _] = format(self.result.dtype());
        let size = result.abs();
        let least = |value: f64, error: f64| (value.abs() - error).max(0.0);
        let product = x.abs() * y_error + y.abs() * x_error + x_error * y_error;
        let logarithm = (x / least(x, x_error)).ln();
        let inherited = match self.op {
            Op::Abs | Op::Negate | Op::Clamp { .. } | Op::Bitcast { .. } => return x_error,
            Op::Maximum { .. } | Op::Minimum { .. } => return x_error.max(y_error),
            // The generator gives these exact operands, so only a flushed subnormal can move them.
            Op::Ceil | Op::Floor | Op::RoundEven => {
                return if x != 0.0 && x.abs() < tiny { 1.0 } else { 0.0 };
            }
            Op::Cast { .. } if x_error == 0.0 && (size >= tiny || result.is_nan()) => return 0.0,
            Op::Add | Op::Sub => x_error + y_error,
            Op::Mul | Op::Fma => product + z_error,
            Op::Div => (x_error + size * y_error) / least(y, y_error),
            Op::Reciprocal => size * x_error / least(x, x_error),
            Op::Sqrt | Op::Rsqrt => size * (logarithm / 2.0).exp_m1(),
            Op::Exp => size * x_error.exp_m1(),
            Op::Log => logarithm,
            Op::Pow => size * (y.abs() * logarithm + (x.ln().abs() + logarithm) * y_error).exp_m1(),
            Op::Erf => 1.13 * x_error,
            _ => x_error,
        };
        let (ulps, scale) = match self.op {
            Op::Exp | Op::Sigmoid => (4.0 * (1.0 + x.abs().min(100.0)), size),
            Op::Tanh => (4.0 * (1.0 + x.abs().min(10.0)), size.max(0.5)),
            Op::Sin | Op::Cos => (4.0 * (1.0 + x.abs()), 1.0),
            Op::Pow => (4.0 * (1.0 + (y * x.ln()).abs()), size),
            Op::Log | Op::Erf | Op::Reciprocal | Op::Rsqrt => (6.0, size),
            _ => (1.0, size),
        };
        inherited + ulps * ulp * (scale + inherited) + tiny
    }
}
