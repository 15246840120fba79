//! The legalization of each operator. A function takes the operator's context and returns its results.
//!
//! Whether a scale is worked out in `f32` or in `f64` follows the reference kernel, because it shows in results.

pub mod activation;
pub mod arithmetic;
pub mod block_scaled;
pub mod comparison;
pub mod complex;
pub mod control;
pub mod convert;
pub mod convolution;
pub mod curve;
pub mod dense;
pub mod detection;
pub mod dynamic;
pub mod extreme;
pub mod gather;
pub mod layer;
pub mod list;
pub mod mediapipe;
pub mod normalize;
pub mod padding;
pub mod pool;
pub mod positions;
pub mod recurrent;
pub mod reduce;
pub mod resize;
pub mod resource;
pub mod rounding;
pub mod scatter;
pub mod shape;
pub mod signal;
pub mod slice;
pub mod stablehlo;
pub mod suppression;
pub mod top_k;
pub mod unary;
pub mod window;

use tosac_legalize::Value;

use super::Result;

/// A function of the element-wise library.
fn library<'g>(name: &str, operands: &[Value<'g>]) -> Result<Value<'g>> {
    tosac_ops::call(name, operands, &[])
}
