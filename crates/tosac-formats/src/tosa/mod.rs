//! TOSA 1.0: .tosa flatbuffers in and out, and all that they share with MLIR text.
//!
//! A file is first read into a plain `Program`, which one importer checks and turns into a module. Before either
//! format is written, [`Export`] rewrites what the IR has beyond TOSA.

mod change;
mod import;
mod lower;
pub(crate) mod program;
mod read;
pub(crate) mod schema;
mod strict;
mod write;

use tosac_ir::{Module, Result};

pub use change::{Change, Note};
pub(crate) use import::import;
pub use read::is_tosa;
pub use strict::Requirements;
pub(crate) use write::Names;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// New shapes for inputs, each given by its name or its position (`"0"`); a model's only input also by `""`.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// The function to run, in an MLIR file that has several. The default is `main`, or the only public one.
    pub function: Option<String>,
}

/// Reads and checks a .tosa file.
pub fn load(file: &[u8], options: &Options) -> Result<Module> {
    if let Some(function) = options.function.as_deref().filter(|&function| function != "main") {
        tosac_ir::bail!("there is no function {function:?}: a .tosa file has only \"main\"");
    }
    import(&read::read(file)?, options)
}

/// A module rewritten as strict TOSA 1.0, ready to be written in either format.
#[derive(Clone, Debug)]
pub struct Export {
    module: Module,
    requirements: Requirements,
    notes: Vec<Note>,
}

/// Where a module comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A TOSA file, whose operators are kept as they are.
    Tosa,
    /// Anything else. It may rely on what the IR defines and TOSA leaves unpredictable, such as a shift by the
    /// width, so such operators are guarded.
    Other,
}

impl Export {
    pub fn new(module: &Module, source: Source) -> Result<Self> {
        let (module, notes) = lower::lower(module, source == Source::Tosa)?;
        Ok(Self { requirements: strict::requirements(&module)?, module, notes })
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Each way in which the types of the model's ends changed, or its results may.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    pub fn to_flatbuffer(&self) -> Result<Vec<u8>> {
        write::write(&self.module)
    }
}

/// What a TOSA file needs as it stands, or what any other model needs once it is exported.
pub fn requirements(module: &Module, source: Source) -> Result<Requirements> {
    match source {
        Source::Tosa => strict::requirements(module),
        Source::Other => Ok(Export::new(module, source)?.requirements),
    }
}
