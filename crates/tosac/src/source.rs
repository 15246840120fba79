//! From a model file to a graph.

use std::fs::File;
use std::path::Path;

use tosac_formats::{mlir, tflite, tosa};
use tosac_ir::{FileBytes, Module};

use crate::options::{Match, Reading};
use crate::{ErrorKind, Result};

/// The largest model file.
const MAX_FILE_BYTES: u64 = 4 << 30;

const PYTORCH: &str =
    "a PyTorch model; export it with `torch.onnx.export(module, sample_inputs, \"model.onnx\")`";
const EXPORTED: &str =
    "a PyTorch model; export it with `torch.onnx.export(torch.export.load(path), f=\"model.onnx\")`";
const KERAS: &str = "a Keras model; convert it to .tflite with \
    `tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(path)).convert()`";

/// Formats that tosac does not read, by extension, each with a way to one that it does.
const FOREIGN: [(&str, &str); 5] =
    [("pt2", EXPORTED), ("pt", PYTORCH), ("pth", PYTORCH), ("keras", KERAS), ("h5", KERAS)];

pub(crate) fn read_file(path: &Path) -> Result<FileBytes> {
    let unreadable = |error| ErrorKind::Io.error(format!("cannot read {}: {error}", path.display()));
    let refuse = |reason: &str| Err(ErrorKind::Model.error(reason).in_file(path));
    let file = File::open(path).map_err(unreadable)?;
    let extension = path.extension().unwrap_or_default();
    if let Some((_, advice)) = FOREIGN.iter().find(|(foreign, _)| extension.eq_ignore_ascii_case(foreign)) {
        return refuse(&format!("this is {advice}"));
    }
    FileBytes::open(file, MAX_FILE_BYTES).or_else(|error| match error.kind() {
        std::io::ErrorKind::FileTooLarge => refuse(&error.to_string()),
        _ => Err(unreadable(error)),
    })
}

/// Whether a file is named as ONNX. Such a file may keep its weights in others beside it.
pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// An ONNX file as it stands, to be legalized for shapes of the caller's choice.
pub fn read_onnx(path: &Path) -> Result<tosac_onnx::Model> {
    tosac_onnx::Model::read_file(read_file(path)?, Some(path))
        .map_err(|error| ErrorKind::Model.error(error).in_file(path))
}

pub(crate) fn legalize_onnx(model: &tosac_onnx::Model, reading: &Reading) -> Result<Module> {
    if let Some(key) = &reading.signature {
        return Err(ErrorKind::Model.error(format!("an ONNX model has no signatures, such as {key:?}")));
    }
    let options = tosac_onnx::Options { shapes: reading.shapes.clone(), seed: reading.seed };
    model.legalize(&options).map_err(|error| ErrorKind::Model.error(error))
}

/// What `work` makes of a file's bytes, unless the file was written to meanwhile.
pub(crate) fn with_file<T>(path: &Path, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let bytes = read_file(path)?;
    let result = work(&bytes);
    bytes.check_unchanged().map_err(|error| ErrorKind::Io.error(error).in_file(path))?;
    result.map_err(|error| error.in_file(path))
}

/// Whether a file is TOSA already, in either of its formats.
pub(crate) fn origin(bytes: &[u8]) -> tosa::Source {
    if tosa::is_tosa(bytes) || mlir::is_mlir(bytes) { tosa::Source::Tosa } else { tosa::Source::Other }
}

pub(crate) fn tflite_options(reading: &Reading) -> tflite::Options {
    tflite::Options {
        reference: match reading.matching {
            Match::LiteRt => tflite::Reference::LiteRt,
            Match::Micro => tflite::Reference::Micro,
        },
        signature: reading.signature.clone(),
        shapes: reading.shapes.clone(),
        extra_outputs: Vec::new(),
        share_variables: reading.expose_variables,
    }
}

/// Reads a model of any format, told by its content.
pub(crate) fn parse(bytes: &[u8], reading: &Reading) -> Result<Module> {
    match bytes.get(4..8) {
        Some(b"TFL3") => {
            tflite::load(bytes, &tflite_options(reading)).map_err(|error| ErrorKind::Model.error(error))
        }
        _ if origin(bytes) == tosa::Source::Tosa => {
            let options =
                tosa::Options { shapes: reading.shapes.clone(), function: reading.signature.clone() };
            let load = if tosa::is_tosa(bytes) { tosa::load } else { mlir::load };
            load(bytes, &options).map_err(|error| ErrorKind::Model.error(error))
        }
        _ if bytes.starts_with(tosac_runtime::saved::MAGIC) => Err(ErrorKind::Model.error(
            "this is a compiled model, which is code: if you trust it, run it with --compiled or `load_compiled`",
        )),
        _ if tosac_onnx::is_onnx(bytes) => {
            let model = tosac_onnx::Model::read(bytes.to_vec().into(), None);
            legalize_onnx(&model.map_err(|error| ErrorKind::Model.error(error))?, reading)
        }
        _ if bytes.is_empty() => Err(ErrorKind::Model.error("the file is empty")),
        _ => Err(ErrorKind::Model.error("this is not a .tflite, .onnx, .tosa or MLIR text file")),
    }
}
