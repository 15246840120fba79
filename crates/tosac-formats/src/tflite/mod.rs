//! Reads .tflite files and legalizes them into the graph IR.
//!
//! Exactness is settled here: each operator becomes the explicit integer arithmetic of the reference kernel
//! that [`Reference`] names, so no later stage knows TFLite.

mod constants;
mod context;
mod fixed_point;
mod flexbuffer;
mod frame;
mod legalize;
mod metadata;
mod model;
mod names;
mod open_shapes;
mod ops;
mod options;
mod quantization;
mod read;
mod sparse;
mod stage;
mod table;

use tosac_legalize::{Result, ensure, invalid, unsupported};

pub use metadata::{Metadata, Normalization};
pub use model::{
    BlockQuantization, ElementType, Model, Operator, Quantization, Signature, SparseDimension, Sparsity,
    Subgraph, Tensor,
};
pub use read::is_tflite;
pub use stage::{EntryPoint, Rest};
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
    /// Marks resource variables as shared even if there is one entry point, which may be compiled for other shapes.
    pub share_variables: bool,
}

/// Reads and legalizes a file.
pub fn load(file: &[u8], options: &Options) -> Result<tosac_ir::Module, Error> {
    let model = Model::read(file)?;
    let explain = |error| open_shapes::blame(&model, options, &error).unwrap_or(error);
    let mut module = model.legalize(options).map_err(explain)?;
    if !options.share_variables && !model.has_several_entry_points() {
        module.variables.iter_mut().for_each(|variable| variable.shared = false);
    }
    Ok(module)
}
