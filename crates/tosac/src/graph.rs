//! Models as graphs: reading a file as far as one, and compiling one that a program has built or changed.

use std::path::Path;

use tosac_formats::tosa;
use tosac_ir::Module;
use tosac_target::Target;

pub use crate::interface::Interface;
use crate::route::Route;
pub use crate::saved::Shipment;
pub use crate::source::{is_onnx, read_onnx};
use crate::{Model, Options, Result, source};

/// The graph of a model file, with the options' shapes, signature and rounding.
pub fn read(path: &Path, options: &Options) -> Result<Module> {
    Ok(read_with_source(path, options)?.0)
}

/// As [`read`], also saying whether the file was TOSA, which export needs to know.
pub fn read_with_source(path: &Path, options: &Options) -> Result<(Module, tosa::Source)> {
    if is_onnx(path) {
        let module = source::legalize_onnx(&source::read_onnx(path)?, &options.reading);
        return Ok((module.map_err(|error| error.in_file(path))?, tosa::Source::Other));
    }
    source::with_file(path, |bytes| Ok((parse(bytes, options)?, source::origin(bytes))))
}

/// As [`read`], from the file's content.
pub fn parse(bytes: &[u8], options: &Options) -> Result<Module> {
    source::parse(bytes, &options.reading)
}

/// Compiles a graph.
pub fn compile(module: &Module, options: &Options) -> Result<Model> {
    Model::from_module(module, options)
}

/// As [`compile`], for a target that is described rather than named.
pub fn compile_for(module: &Module, target: Target, options: &Options) -> Result<Model> {
    Route::to(target, options)?.compile(module, options).map(Model)
}
