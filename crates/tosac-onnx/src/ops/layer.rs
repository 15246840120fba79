//! What convolutions and matrix products share: how their factors become floats or integers, and their sums real.

use tosac_ir::{DType, Tensor};
use tosac_legalize::Value;

use crate::context::Context;
use crate::item::{Item, Scaling};
use crate::layout::elementwise;
use crate::{Result, ensure};

/// One side of a product: floats, or integers with one zero point.
#[derive(Clone, Copy)]
pub struct Factor<'g> {
    pub value: Value<'g>,
    pub zero: i64,
}

impl<'g> From<Value<'g>> for Factor<'g> {
    fn from(value: Value<'g>) -> Self {
        Self { value, zero: 0 }
    }
}

impl<'g> Factor<'g> {
    /// Bytes, and zero points that broadcast against them. Unless those are one known number, they are taken off here.
    pub fn bytes(steps: Value<'g>, zero: Value<'g>) -> Result<Self> {
        ensure!(is_byte(steps), "an input is {}; expected 8-bit integers", steps.ty());
        if let Some(zero) = zero.data().and_then(|data| data.as_splat()) {
            return Ok(Self { value: steps, zero: zero.as_int() });
        }
        let centred = elementwise([steps, zero], |[steps, zero]| {
            steps.cast(DType::I16)?.minus(zero.cast(DType::I16)?)
        })?;
        ensure!(centred.shape() == steps.shape(), "zero points of {} do not fit {}", zero.ty(), steps.ty());
        Ok(centred.into())
    }

    pub fn map(self, change: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Self> {
        Ok(Self { value: change(self.value)?, zero: self.zero })
    }

    pub fn zero_point(self) -> Value<'g> {
        self.value.graph.single(self.value.dtype(), self.zero)
    }

    pub fn sum_type(self) -> DType {
        if self.value.dtype().is_float() { self.value.dtype() } else { DType::I32 }
    }
}

fn is_byte(value: Value) -> bool {
    matches!(value.dtype(), DType::I8 | DType::U8)
}

/// Inputs 0 and 1 of an operator that sums their products. If both have just been dequantized from bytes, it sums
/// the products of those.
pub struct Layer<'g> {
    pub input: Factor<'g>,
    pub weights: Factor<'g>,
    /// From integer sums to real numbers: a list of one scale, or of one for each output channel.
    scales: Option<Value<'g>>,
}

impl<'g> Layer<'g> {
    /// `channel_axis` is the axis of the weights that counts output channels, if one does.
    pub fn read(cx: Context<'g>, channel_axis: Option<usize>) -> Result<Self> {
        let constant = |data: &Tensor| cx.graph.constant(data.clone());
        let is_by_channel = |data: &Tensor| {
            data.elements() == 1
                || channel_axis.and_then(|axis| data.shape().get(axis)) == Some(&data.elements())
        };
        if let (Some((input, first)), Some((weights, second))) = (cx.scaled(0), cx.scaled(1))
            && let Some((scale, zero)) = first.uniform()
            && is_byte(input)
            && is_byte(weights)
            && is_by_channel(&second.scale)
        {
            let scales = constant(&second.scale).along(0, 1)?.times(scale)?;
            let weights = Factor::bytes(weights, constant(&second.zero))?;
            return Ok(Self { input: Factor { value: input, zero }, weights, scales: Some(scales) });
        }
        Ok(Self { input: cx.input(0)?.into(), weights: cx.input(1)?.into(), scales: None })
    }

    /// The real result of `sums`, plus the input `bias` if that is present. `sums` is given a bias that it can start
    /// from, as a list; its result has the output channels on the axis that `channel_axis` gives for its rank.
    pub fn finish(
        &self,
        cx: Context<'g>,
        bias: Option<usize>,
        channel_axis: fn(usize) -> usize,
        sums: impl FnOnce(Option<Value<'g>>) -> Result<Value<'g>>,
    ) -> Result<Item<Value<'g>>> {
        let bias = bias.filter(|&position| cx.has(position));
        let Some(scales) = self.scales else {
            return sums(bias.map(|position| cx.input(position)?.along(0, 1)).transpose()?).map(Item::from);
        };
        let in_steps = bias.and_then(|position| cx.scaled(position)).filter(|(steps, scaling)| {
            let (own, theirs) =
                (scaling.scale.floats(), scales.data().map(|it| it.floats()).unwrap_or_default());
            // Tools round the product of the two scales in different ways.
            let agrees = |at: usize| (own[at % own.len()] / theirs[at % theirs.len()] - 1.0).abs() < 2e-7;
            steps.dtype() == DType::I32
                && scaling.zero.as_splat() == Some(0.into())
                && !theirs.is_empty()
                && (0..own.len().max(theirs.len())).all(agrees)
        });
        let sums = sums(in_steps.as_ref().map(|(steps, _)| steps.along(0, 1)).transpose()?)?;
        let lay = |list: Value<'g>| match list.elements() {
            1 => list.reshape(&[]),
            _ => list.along(channel_axis(sums.rank()), sums.rank()),
        };
        let zero = Tensor::zeros(tosac_ir::TensorType::new(DType::I32, []));
        let scaling = Scaling { scale: cx.learn(lay(scales)?, "a scale")?, zero };
        match bias.filter(|_| in_steps.is_none()) {
            Some(position) => {
                let terms = [scaling.real(sums)?, lay(cx.input(position)?)?];
                elementwise(terms, |[real, bias]| real.plus(bias)).map(Item::from)
            }
            None => Ok(Item::Scaled(sums, scaling)),
        }
    }
}
