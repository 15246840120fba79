//! Inputs for a model whose real ones are not at hand.

use tosac_ir::{DType, Tensor};

use crate::interface::TensorInfo;

/// Seeded noise: floats from -1 to 1, narrow integers over their range, and wide ones from 0 to 1000,
/// since those are mostly counts and indices.
pub fn random_inputs(inputs: &[TensorInfo], seed: u64) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let noise = |info: &TensorInfo| {
        let (ty, elements) = (info.ty.clone(), 0..info.ty.elements());
        let dtype: DType = ty.dtype;
        if dtype.is_float() {
            return Tensor::from_floats(ty, elements.map(|_| 2.0 * random.f64() - 1.0));
        }
        let (low, high) = if dtype.size() <= 2 { dtype.int_range() } else { (0, 1000) };
        Tensor::from_ints(ty, elements.map(|_| random.i64(low..=high)))
    };
    inputs.iter().map(noise).collect()
}
