//! MLIR text in the TOSA dialect, in and out.
//!
//! The reader takes the generic form and the custom forms of LLVM 21 and later. The writer uses the generic form,
//! since it is the one that all those versions agree on.

mod attribute;
mod convert;
mod cursor;
mod document;
mod parser;
mod types;
mod write;

use tosac_ir::{Error, Module, Result, ensure};

use crate::tosa::{Export, Options, import};

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";

/// Whether a file looks like MLIR, as text or as bytecode.
pub fn is_mlir(file: &[u8]) -> bool {
    const OPENINGS: [&str; 8] =
        ["module", "builtin.", "func.", "tosa.", "\"builtin.", "\"func.", "\"tosa.", "!"];
    let opens = |text: &str| {
        let start = cursor::Cursor::new(text).ahead();
        OPENINGS.iter().any(|opening| start.starts_with(opening))
            || start.starts_with("#loc")
            || start.starts_with("#map")
    };
    file.starts_with(BYTECODE_MAGIC) || file.utf8_chunks().next().is_some_and(|chunk| opens(chunk.valid()))
}

/// Reads and checks MLIR text.
pub fn load(file: &[u8], options: &Options) -> Result<Module> {
    ensure!(
        !file.starts_with(BYTECODE_MAGIC),
        "this is MLIR bytecode; turn it into text with `tosa-opt MODEL.mlirbc -o MODEL.mlir` (pip install tosa-tools)",
    );
    let text = str::from_utf8(file).map_err(|error| {
        let line = file[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
        Error::new(format!("line {line}: the text is not UTF-8"))
    })?;
    let read = || import(&convert::program(document::parse(text)?, options.function.as_deref())?, options);
    read().map_err(|error| match sign_of_version_0(text) {
        Some((line, word)) => Error::new(format!(
            "the text is of TOSA 0.x (line {line} has `{word}`); convert the model again for TOSA 1.0"
        )),
        None => error,
    })
}

impl Export {
    pub fn to_mlir(&self) -> String {
        write::write(self.module())
    }
}

/// The first line with an operator or an attribute that TOSA 1.0 dropped, and that word.
fn sign_of_version_0(text: &str) -> Option<(usize, &str)> {
    const OPERATORS: [&str; 2] = ["tosa.fully_connected", "tosa.div"];
    const ATTRIBUTES: &str = "quantization_info new_shape multiples double_round min_int min_fp out_shape \
        input_zp output_zp multiplier shift start border";
    (1..).zip(text.lines()).filter(|(_, line)| line.contains("tosa.")).find_map(|(number, line)| {
        let in_word = |character: char| character.is_alphanumeric() || "_.%".contains(character);
        let operator = line.split(|character| !in_word(character)).find(|word| OPERATORS.contains(word));
        let mut keys = line.split_inclusive('=').filter_map(|before| {
            before.strip_suffix('=')?.trim_end().rsplit(|character| !in_word(character)).next()
        });
        let is_old = |key: &&str| {
            ATTRIBUTES.split(' ').any(|old| old == *key) || (*key == "value" && line.contains("tosa.const"))
        };
        Some((number, operator.or_else(|| keys.find(is_old))?))
    })
}

/// The dialect's names for attributes, where they are not the IR's.
const RENAMED: [(&str, &str); 4] =
    [("min_val", "min"), ("max_val", "max"), ("rounding_mode", "rounding"), ("values", "value")];

/// The dialect's enumerators and the IR's words for them. Single rounding is within what `INEXACT_ROUND` allows.
const ENUMERATORS: [(&str, &str); 7] = [
    ("PROPAGATE", "propagate"),
    ("IGNORE", "ignore"),
    ("SINGLE_ROUND", "single"),
    ("DOUBLE_ROUND", "double"),
    ("INEXACT_ROUND", "single"),
    ("NEAREST_NEIGHBOR", "nearest"),
    ("BILINEAR", "bilinear"),
];
