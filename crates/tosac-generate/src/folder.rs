//! The text files of a model's folder.

use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The largest tokenizers are a quarter of this.
const MOST_BYTES: u64 = 128 << 20;

/// A file's text, or `None` if there is no such file.
pub fn optional_text(path: &Path) -> Result<Option<String>> {
    let bytes = match tosac_files::read(path, MOST_BYTES) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::Io(format!("cannot read {}: {error}", path.display()))),
    };
    let not_text = |_| Error::in_file(path, "it is not UTF-8 text; save it as UTF-8");
    let mut text = String::from_utf8(bytes).map_err(not_text)?;
    if text.starts_with('\u{FEFF}') {
        text.remove(0);
    }
    if text.starts_with("version https://git-lfs") {
        return Err(Error::in_file(path, "it is only a pointer of Git LFS; run `git lfs pull`"));
    }
    Ok(Some(text))
}

pub fn text(path: &Path) -> Result<String> {
    let advice = "expected a folder as ONNX Runtime GenAI's model builder writes it";
    optional_text(path)?.ok_or_else(|| Error::Io(format!("there is no {}; {advice}", path.display())))
}

pub fn parse<T: DeserializeOwned>(path: &Path, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::in_file(path, error))
}
