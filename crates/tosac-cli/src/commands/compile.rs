//! `tosac compile`: a model in another form.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tosac::unstable::tosa::Export;

use crate::exit::Outcome;
use crate::model::ModelArguments;
use crate::{data, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write
    #[arg(long, value_enum)]
    emit: Emit,
    /// The file to write [default: stdout]
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArguments,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Emit {
    /// A TOSA 1.0 flatbuffer
    Tosa,
    /// MLIR text in the TOSA dialect
    Mlir,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let content = match arguments.emit {
        Emit::Tosa => export(&arguments.model)?.to_flatbuffer()?,
        Emit::Mlir => export(&arguments.model)?.to_mlir().into_bytes(),
    };
    match &arguments.output {
        Some(path) => data::write(path, &content)?,
        None => output::write(&content)?,
    }
    Ok(Outcome::Success)
}

/// The model as strict TOSA. The user is told what that changes.
fn export(model: &ModelArguments) -> Result<Export> {
    let (module, source) = model.module_with_source()?;
    let export =
        Export::new(&module, source).with_context(|| format!("cannot export {}", model.model.display()))?;
    export.notes().iter().for_each(|note| output::note(output::printable(note)));
    Ok(export)
}
