//! Reads .tflite files and legalizes them into the graph IR.
//!
//! Exactness is settled here: each operator becomes the explicit integer arithmetic of the reference kernel
//! that [`Reference`] names, so no later stage knows TFLite.

mod constants;
mod context;
mod fixed_point;
mod flexbuffer;
mod legalize;
mod model;
mod names;
mod ops;
mod options;
mod quantization;
mod read;
mod sparse;
mod table;

use tosac_legalize::{Result, ensure, invalid, unsupported};

pub use model::{
    BlockQuantization, ElementType, Model, Operator, Quantization, Signature, SparseDimension, Sparsity,
    Subgraph, Tensor,
};
pub use read::is_tflite;
pub use table::operators_markdown;
pub use tosac_legalize::Error;

/// Whose bits to reproduce. The two round some operators differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reference {
    /// LiteRT's reference kernels.
    #[default]
    LiteRt,
    /// TFLite Micro's.
    Micro,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub reference: Reference,
    /// The signature to run, which then gives the inputs and outputs their names and order.
    /// Without one they are the first subgraph's, named after their tensors.
    pub signature: Option<String>,
    /// New shapes for inputs. An input is given by its tensor's name, its name in a signature or its position
    /// (`"0"`); a model's only input also by `""`.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Tensors of the subgraph to return after its outputs, by their index in the file.
    pub extra_outputs: Vec<usize>,
}

/// Reads and legalizes a file.
pub fn load(file: &[u8], options: &Options) -> Result<tosac_ir::Module, Error> {
    Model::read(file)?.legalize(options)
}
