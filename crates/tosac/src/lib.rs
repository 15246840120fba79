//! Load, compile and run neural networks, with the exact bits of their reference implementation.
//!
//! A [`Model`] is a compiled .tflite, .onnx, .tosa or .mlir file: immutable, cheap to clone and shared between
//! threads. An [`Instance`] of it owns the working memory, the state and the worker threads. A [`Session`] runs
//! an .onnx or .tflite file at any shape.
//!
//! ```
//! use tosac::{Model, Options, Tensor};
//!
//! # std::env::set_current_dir("../..")?;
//! # let cache = tempfile::tempdir()?;
//! let options = Options::new().threads(2);
//! # let options = options.cache_dir(cache.path());
//! let model = Model::load("examples/digits/digits.tflite", &options)?;
//! let blank = Tensor::zeros(model.inputs()[0].ty.clone());
//! let outputs = model.instance()?.run(&[blank])?;
//! let scores: &[i8] = outputs[0].as_slice();
//! assert_eq!(scores.len(), 10);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On x86-64 and AArch64, compiling writes machine code and needs no other program. Other processors need a C
//! compiler: see [`Backend`].
//!
//! This is the only crate of tosac with a stable interface: the items at its root. Its modules are for tools that
//! work with the compiler, and follow the types of the crates below. It knows no command line and prints nothing.

mod backend;
pub mod check;
mod code;
pub mod device;
mod error;
pub mod generate;
mod gpu;
pub mod graph;
mod instance;
mod interface;
mod launch;
pub mod measure;
mod model;
mod native;
mod noise;
mod options;
mod program;
mod route;
mod saved;
mod session;
mod source;
mod stages;
mod state;
mod tune;

pub use error::{Error, ErrorKind, Result};
pub use instance::Instance;
pub use interface::{TensorInfo, VariableInfo};
pub use model::Model;
pub use options::{Backend, INTERPRETER, Match, Optimize, Options};
pub use session::Session;
pub use state::Variables;
pub use tosac_ir::{DType, Quantization, Tensor, TensorType};
pub use tosac_legalize::Data;
