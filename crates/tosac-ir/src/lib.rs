//! Types, the operator table, the graph and its verifier.
//!
//! The IR is a small superset of TOSA 1.0, described row by row in [`Op`]. A [`Graph`] can only be made by a
//! [`Builder`], which checks each operator as it is added, so every graph that exists is valid.
//!
//! Graphs, modules and tensors print with `Display` and parse with `FromStr`, in a text meant for tests:
//! `graph(%x: i32[2]) { %y = add %x, i32[1](5)  return %y }`.
//!
//! It knows no file format and no target.
//!
//! ```
//! use tosac_ir::{Builder, DType, Op, TensorType};
//!
//! let mut builder = Builder::new();
//! let x = builder.input(TensorType::new(DType::I32, [2, 3]))?;
//! let one = builder.scalar(DType::I32, 1, 2);
//! let sum = builder.op(Op::Add, &[x, one])?;
//! let graph = builder.finish(&[sum]);
//! assert_eq!(graph.ty(sum).to_string(), "i32[2,3]");
//! # Ok::<(), tosac_ir::Error>(())
//! ```

mod attribute;
mod blocks;
mod builder;
mod error;
mod file;
mod graph;
mod infer;
mod lazy;
pub mod limits;
mod module;
mod notes;
mod op;
mod tensor;
mod text;
mod types;

pub use attribute::Attribute;
pub use blocks::Blocks;
pub use builder::Builder;
pub use error::{Error, Result};
pub use file::FileBytes;
pub use graph::{Graph, Node, NodeId, Origin, ValueId};
pub use infer::{Operand, infer};
pub use lazy::Narrow;
pub use module::{Module, Port, Quantization, Variable};
pub use notes::{Digest, Digester};
pub use op::{Combine, NanMode, Op, ResizeMode, Rounding};
pub use tensor::Tensor;
pub use types::{DType, Scalar, TensorType};
