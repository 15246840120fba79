//! Stand-ins for weights. A trace keeps four numbers about each, in place of its elements.

use serde::{Deserialize, Serialize};
use tosac_ir::{Tensor, TensorType};

/// How a tensor's finite elements are distributed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    pub deviation: f64,
}

impl Spread {
    pub(super) fn of(tensor: &Tensor) -> Spread {
        let mut values = tensor.floats();
        values.retain(|value| value.is_finite());
        let Some(&first) = values.first() else { return Spread::default() };
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        Spread {
            min: values.iter().copied().fold(first, f64::min),
            max: values.iter().copied().fold(first, f64::max),
            mean,
            deviation: (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt(),
        }
    }

    /// A tensor with about this distribution, which keeps a layer's results inside its quantized range.
    /// Both extremes occur, since they decide whether a kernel can overflow.
    pub(super) fn draw(&self, ty: TensorType, random: &mut fastrand::Rng) -> Tensor {
        // The sum of three uniform numbers is bell-shaped, with a deviation of one half.
        let mut bell = || 2.0 * (random.f64() + random.f64() + random.f64() - 1.5);
        let mut values: Vec<f64> = (0..ty.elements())
            .map(|_| (self.mean + self.deviation * bell()).max(self.min).min(self.max))
            .collect();
        if let [first, .., last] = &mut values[..] {
            (*first, *last) = (self.min, self.max);
        }
        if !ty.dtype.is_float() {
            values.iter_mut().for_each(|value| *value = value.round());
        }
        Tensor::from_floats(ty, values)
    }
}
