//! Functions of one tensor, activations and casts.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;
use tosac_ops::call;

use super::{convert, random};
use crate::context::{Context, required};
use crate::item::Item;
use crate::layout::elementwise;
use crate::{Result, ensure, unsupported};

pub fn map<'g>(x: Value<'g>, function: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    elementwise([x], |[x]| function(x))
}

pub fn unary(cx: Context, op: Op) -> Result<Value> {
    map(cx.input(0)?, |x| x.unary(op))
}

/// The function of the element-wise library that has the operator's name.
pub fn namesake(cx: Context) -> Result<Value> {
    map(cx.input(0)?, |x| call(&cx.node.operator.to_lowercase(), &[x], &[]))
}

/// An activation that is named in text, as those of recurrent and fused operators are.
#[derive(Clone, Copy)]
pub struct Activation {
    name: &'static str,
    parameters: [f64; 2],
}

/// Each activation, and its parameters with their defaults.
const ACTIVATIONS: [(&str, &[(&str, f32)]); 16] = [
    ("Relu", &[]),
    ("Tanh", &[]),
    ("Sigmoid", &[]),
    ("Softsign", &[]),
    ("Softplus", &[]),
    ("Affine", &[("alpha", 1.0), ("beta", 0.0)]),
    ("ScaledTanh", &[("alpha", 1.0), ("beta", 1.0)]),
    ("LeakyRelu", &[("alpha", 0.01)]),
    ("ThresholdedRelu", &[("alpha", 1.0)]),
    ("HardSigmoid", &[("alpha", 0.2), ("beta", 0.5)]),
    ("Elu", &[("alpha", 1.0)]),
    ("Celu", &[("alpha", 1.0)]),
    ("Selu", &[("alpha", 1.673_263_2), ("gamma", 1.050_701)]),
    ("Swish", &[("alpha", 1.0)]),
    ("com.microsoft.QuickGelu", &[("alpha", 1.702)]),
    ("Clip", &[("min", f32::MIN), ("max", f32::MAX)]),
];

impl Activation {
    /// `parameter` is asked for each of its parameters in turn, by name.
    pub fn new(name: &str, mut parameter: impl FnMut(&str) -> Result<Option<f64>>) -> Result<Self> {
        let Some(&(name, defaults)) = ACTIVATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            unsupported!("the activation {name:?}");
        };
        let mut parameters = [0.0; 2];
        for (value, &(name, default)) in parameters.iter_mut().zip(defaults) {
            *value = parameter(name)?.unwrap_or(default.into());
        }
        Ok(Self { name, parameters })
    }

    pub fn apply(self, x: Value) -> Result<Value> {
        let [alpha, beta] = self.parameters;
        map(x, |x| match self.name {
            "Relu" => x.max(0),
            "Tanh" => x.unary(Op::Tanh),
            "Sigmoid" => x.unary(Op::Sigmoid),
            "Softsign" => call("softsign", &[x], &[]),
            "Softplus" => call("softplus", &[x], &[]),
            "Affine" => x.times(alpha)?.plus(beta),
            "ScaledTanh" => x.times(beta)?.unary(Op::Tanh)?.times(alpha),
            "LeakyRelu" => call("leaky_relu", &[x], &[alpha]),
            "ThresholdedRelu" => x.greater(alpha)?.select(x, 0),
            "HardSigmoid" => x.times(alpha)?.plus(beta)?.unary(Op::float_clamp(0.0, 1.0)),
            "Elu" => call("elu", &[x], &[alpha]),
            "Celu" => call("celu", &[x], &[alpha]),
            "Selu" => call("selu", &[x], &[beta, alpha]),
            "Clip" => x.max(alpha)?.min(beta),
            _ => x.times(x.times(alpha)?.unary(Op::Sigmoid)?),
        })
    }
}

pub fn activation(cx: Context) -> Result<Value> {
    Activation::new(&cx.node.operator, |name| cx.optional_float(name))?.apply(cx.input(0)?)
}

/// Integer sums stay integers, so that they are rounded once.
pub fn relu(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    match cx.scaled(0) {
        Some((sums, scaling)) if sums.dtype() == DType::I32 && scaling.zero.as_splat() == Some(0.into()) => {
            Ok(Item::Scaled(map(sums, |sums| sums.max(0))?, scaling))
        }
        _ => map(cx.input(0)?, |x| x.max(0)).map(Item::from),
    }
}

pub fn prelu(cx: Context) -> Result<Value> {
    elementwise([cx.input(0)?, cx.input(1)?], |[x, slope]| x.less(0)?.select(x.times(slope)?, x))
}

pub fn gelu(cx: Context) -> Result<Value> {
    let is_approximate = match cx.node.operator.as_str() {
        "Gelu" => cx.choice("approximate", &["none", "tanh"])? == "tanh",
        other => other.ends_with("FastGelu"),
    };
    let x = cx.input(0)?;
    let x = cx.optional(1)?.map_or(Ok(x), |bias| x.plus(bias))?;
    map(x, |x| if is_approximate { call("gelu_tanh", &[x], &[]) } else { tosac_ops::plain_gelu(x) })
}

pub fn clip(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let bound = |name: &str, position: usize| match cx.optional_float(name)? {
        Some(number) => Ok(Some(cx.graph.scalar(x.dtype(), number))),
        None => cx.has(position).then(|| cx.scalar(position)).transpose(),
    };
    let (min, max) = (bound("min", 1)?, bound("max", 2)?);
    let number = |bound: Option<Value>| Some(bound?.data()?.get(0).as_float());
    map(x, |x| match (number(min), number(max)) {
        (Some(min), Some(max)) if x.dtype().is_float() && min <= max => x.unary(Op::float_clamp(min, max)),
        _ => {
            let raised = min.map_or(Ok(x), |min| x.max(min))?;
            max.map_or(Ok(raised), |max| raised.min(max))
        }
    })
}

pub fn shrink(cx: Context) -> Result<Value> {
    let (bias, edge) = (cx.float("bias", 0.0)?, cx.float("lambd", 0.5)?);
    map(cx.input(0)?, |stored| {
        let x = stored.cast(DType::F32)?;
        let shrunk = x.less(-edge)?.select(x.plus(bias)?, x.greater(edge)?.select(x.minus(bias)?, 0)?)?;
        convert(shrunk, stored.dtype())
    })
}

pub fn is_infinite(cx: Context) -> Result<Value> {
    // Nothing equals a NaN.
    let end = |name: &str, end: f64| cx.flag(name, true).map(|wanted| if wanted { end } else { f64::NAN });
    let (low, high) = (end("detect_negative", f64::NEG_INFINITY)?, end("detect_positive", f64::INFINITY)?);
    map(cx.input(0)?, |x| x.equal(low)?.binary(Op::LogicalOr, x.equal(high)?))
}

pub fn choose(cx: Context) -> Result<Value> {
    elementwise([cx.input(0)?, cx.input(1)?, cx.input(2)?], |[condition, yes, no]| condition.select(yes, no))
}

pub fn cast(cx: Context) -> Result<Value> {
    // These concern only floats of 8 bits.
    cx.ignore(&["saturate", "round_mode"]);
    let to = if cx.has(1) { cx.input(1)?.dtype() } else { required(cx.dtype("to")?, "to")? };
    map(cx.stored(0)?.0, |x| convert(x, to))
}

pub fn bitcast(cx: Context) -> Result<Value> {
    let (x, to) = (cx.input(0)?, required(cx.dtype("to")?, "to")?);
    ensure!(x.dtype().size() == to.size(), "{} and {to} differ in width", x.dtype());
    if to == DType::Bool {
        unsupported!("bits read as bool");
    }
    map(x, |x| if x.dtype() == DType::Bool { x.cast(to) } else { x.bitcast(to) })
}

pub fn dropout(cx: Context) -> Result<Vec<Value>> {
    let (x, ratio) = (cx.input(0)?, cx.optional(1)?);
    cx.ignore(&["ratio", "seed"]);
    if !cx.has(2) || cx.known_int(2, "a training mode")? == 0 {
        let mask = if cx.node.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x, cx.graph.scalar(mask, 1).broadcast_to(&x.shape())?]);
    }
    let ratio = ratio.unwrap_or(cx.graph.scalar(DType::F32, 0.5)).reshape(&[])?.cast(DType::F32)?;
    let seed = cx.optional_int("seed")?.map(|seed| seed as f64);
    let kept = random::unit_numbers(cx, &x.shape(), seed)?.at_least(ratio)?;
    let scaled = x.cast(DType::F32)?.over(ratio.subtracted_from(1)?)?.cast(x.dtype())?;
    Ok(vec![kept.select(scaled, 0)?, kept])
}
