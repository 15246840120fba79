//! Bytes as text: UTF-8, or the UTF-16 that a byte-order mark announces. Nothing is guessed.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow};
pub use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Follows "it" or a line's number in a message.
pub(crate) const NOT_UTF8: &str = "is not UTF-8 text; save the file as UTF-8";

/// `input` in UTF-8. Bytes that claim to be UTF-8 already pass unchecked, so that the reader can
/// say where they are not.
pub(crate) fn decoder(input: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

/// All of `input`. `encoding` is what the user says that it has, if not UTF-8.
pub fn decode(input: impl Read, encoding: Option<&'static Encoding>) -> Result<String> {
    let mut bytes = Vec::new();
    decoder(input, encoding).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        anyhow!("line {} {NOT_UTF8}", valid.iter().filter(|&&byte| byte == b'\n').count() + 1)
    })
}

pub fn read(path: &Path) -> Result<String> {
    decode(std::fs::File::open(path)?, None)
}
