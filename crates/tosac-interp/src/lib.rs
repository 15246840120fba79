//! Each operator as the specification states it.
//!
//! It is the oracle for generated code, so it stays plain and knows no optimisation. Integers are computed in
//! 64 bits and wrapped to their type. Floats are computed in `f64` and rounded once for each operator.
//!
//! ```
//! use tosac_ir::{DType, Op, Tensor, TensorType};
//!
//! let x = Tensor::from_ints(TensorType::new(DType::I8, [2]), [100, -3]);
//! let sum = tosac_interp::evaluate(&Op::Add, &[&x, &x])?;
//! assert_eq!(sum[0].ints(), [-56, -6]);
//! # Ok::<(), tosac_ir::Error>(())
//! ```

mod contraction;
mod elementwise;
mod fft;
mod fold;
mod layout;
mod machine;
mod number;
pub mod random;
mod ranking;
mod reduce;
mod resize;
mod transformer;
mod window;

pub use fold::Folding;
pub use machine::{Interpreter, evaluate};
