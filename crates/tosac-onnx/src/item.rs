//! What a name of the model stands for.

use tosac_ir::{DType, Tensor};
pub use tosac_legalize::{Data, Passing, Slot};
use tosac_legalize::{Emitter, Value};

use crate::model::Constant;
use crate::{Element, Result, invalid, layout, unsupported};

#[derive(Clone)]
pub enum Item<V> {
    Data(Data<V>),
    /// Integers that are narrower than the bytes which hold them.
    Narrow(V, Element),
    /// Real numbers that are still integers, so that their user may be an integer kernel.
    Scaled(V, Scaling),
    /// A constant of a type that no graph can hold.
    Foreign(Element),
    /// The result of something that is not supported, and has been noted.
    Missing,
}

/// `real = scale * (step - zero)`. Both are constants that broadcast against the steps.
#[derive(Clone, PartialEq)]
pub struct Scaling {
    /// `f32`, and above 0.
    pub scale: Tensor,
    /// `i32`.
    pub zero: Tensor,
}

impl Scaling {
    /// The scale and the zero point, if all elements share them.
    pub fn uniform(&self) -> Option<(f32, i64)> {
        let is_scalar = self.scale.shape().is_empty() && self.zero.shape().is_empty();
        is_scalar.then(|| (self.scale.get(0).as_float() as f32, self.zero.get(0).as_int()))
    }

    pub fn real<'g>(&self, steps: Value<'g>) -> Result<Value<'g>> {
        let [scale, zero] = [&self.scale, &self.zero].map(|data| steps.graph.constant(data.clone()));
        dequantize(steps, scale, zero)
    }
}

/// `scale * (steps - zero)` as `f32`.
pub fn dequantize<'g>(steps: Value<'g>, scale: Value<'g>, zero: Value<'g>) -> Result<Value<'g>> {
    layout::elementwise([steps, scale, zero], |[steps, scale, zero]| {
        let is_centred = zero.data().is_some_and(|data| data.as_splat() == Some(0.into()));
        let centred =
            if is_centred { steps } else { steps.cast(DType::I32)?.minus(zero.cast(DType::I32)?)? };
        centred.cast(DType::F32)?.times(scale.cast(DType::F32)?)
    })
}

impl<V> From<V> for Item<V> {
    fn from(value: V) -> Self {
        Self::Data(Data::Tensor(value))
    }
}

impl<V> Item<V> {
    pub const ABSENT: Self = Self::Data(Data::Absent);

    pub fn map<W>(&self, mut change: impl FnMut(&V) -> W) -> Item<W> {
        match self {
            Self::Data(data) => Item::Data(data.map(change)),
            Self::Narrow(value, element) => Item::Narrow(change(value), *element),
            Self::Scaled(value, scaling) => Item::Scaled(change(value), scaling.clone()),
            Self::Foreign(element) => Item::Foreign(*element),
            Self::Missing => Item::Missing,
        }
    }
}

impl<'g> Item<Value<'g>> {
    pub fn constant(graph: &'g Emitter, constant: &Constant) -> Self {
        match &constant.tensor {
            Some(tensor) => Self::of_type(graph.constant(tensor.clone()), constant.element),
            None => Self::Foreign(constant.element),
        }
    }

    pub fn of_type(value: Value<'g>, element: Element) -> Self {
        if element.narrow_bits().is_some() { Self::Narrow(value, element) } else { value.into() }
    }

    /// As a model would give it.
    pub fn data(&self) -> Result<Data<Value<'g>>> {
        match self {
            Self::Data(data) => Ok(data.clone()),
            Self::Scaled(steps, scaling) => scaling.real(*steps).map(Data::Tensor),
            Self::Narrow(_, element) => unsupported!("the type {element} outside quantization"),
            Self::Foreign(element) => unsupported!("the type {element}"),
            Self::Missing => invalid!("it depends on something that is not supported"),
        }
    }

    pub fn tensor(&self) -> Result<Value<'g>> {
        match self.data()? {
            Data::Tensor(value) => Ok(value),
            Data::Sequence(_) => invalid!("it is a sequence; expected a tensor"),
            Data::Absent => invalid!("it is missing"),
        }
    }
}
