//! The names of a classifier's classes, and the true class of each sample.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tosac::DType;

use super::npy;

/// Class names by index. Without any, classes go by their numbers.
#[derive(Default)]
pub struct Labels(Vec<String>);

impl Labels {
    /// Reads one name a line. Lines may all start with their index.
    pub fn read(path: &Path, classes: usize) -> Result<Self> {
        let mut names = lines(&super::read(path)?).with_context(|| path.display().to_string())?;
        if names.len() != classes {
            names.retain(|name| !name.is_empty());
        }
        let unnumbered = names.iter().enumerate().map(|(index, line)| without_index(line, index));
        if let Some(unnumbered) = unnumbered.collect() {
            names = unnumbered;
        }
        // Half of ImageNet's classifiers have an extra first class, and label files follow either half.
        if names.len() == classes + 1 && names[0].eq_ignore_ascii_case("background") {
            names.remove(0);
        }
        let (path, count) = (path.display(), names.len());
        ensure!(count == classes, "{path} has {count} labels, but the model scores {classes} classes");
        Ok(Self(names))
    }

    pub fn name(&self, class: usize) -> Option<&str> {
        self.0.get(class).map(String::as_str)
    }

    /// The class that a name or a number stands for.
    pub fn class(&self, text: &str, classes: usize) -> Result<usize> {
        let named = self.0.iter().position(|name| name == text);
        let named = named.or_else(|| self.0.iter().position(|name| name.eq_ignore_ascii_case(text)));
        let class = named.or_else(|| text.parse().ok().filter(|&class| class < classes));
        class.with_context(|| format!("{text:?} is neither one of --labels nor a class below {classes}"))
    }

    /// Reads classes from a .npy file of integers, or from text with one name or number a line.
    pub fn read_truth(&self, path: &Path, classes: usize) -> Result<Vec<usize>> {
        let file = super::read(path)?;
        let read = || {
            if file.starts_with(npy::MAGIC) {
                return classes_in_array(&npy::Array::parse(&file)?, classes);
            }
            let lines = lines(&file)?;
            let entries = (1..).zip(&lines).filter(|(_, line)| !line.is_empty());
            let class = |(number, line)| self.class(line, classes).with_context(|| format!("line {number}"));
            entries.map(|(number, line): (usize, _)| class((number, line.as_str()))).collect()
        };
        read().with_context(|| path.display().to_string())
    }
}

fn classes_in_array(array: &npy::Array<'_>, classes: usize) -> Result<Vec<usize>> {
    let types = [DType::I8, DType::U8, DType::I16, DType::U16, DType::I32, DType::U32];
    let dtype = types.into_iter().find(|&dtype| array.holds(dtype)).unwrap_or(DType::I64);
    let class = |value: i64| {
        let class = usize::try_from(value).ok().filter(|&class| class < classes);
        class.with_context(|| format!("{value} is not a class below {classes}"))
    };
    array.to_tensor(dtype)?.ints().into_iter().map(class).collect()
}

fn without_index(line: &str, index: usize) -> Option<String> {
    const SEPARATORS: [char; 5] = [' ', '\t', ':', ',', ';'];
    let name = line.strip_prefix(&index.to_string())?.strip_prefix(SEPARATORS)?;
    Some(name.trim_start().to_owned())
}

/// The trimmed lines of UTF-8 text, or of the UTF-16 that Windows tools write.
fn lines(file: &[u8]) -> Result<Vec<String>> {
    let from_utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match file {
        [0xFF, 0xFE, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(file.to_vec()).ok(),
    };
    let Some(text) = text.filter(|text| !text.contains('\0')) else {
        bail!("it is not UTF-8 text; save it as UTF-8");
    };
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    Ok(text.split_terminator(['\n', '\r']).map(|line| line.trim().to_owned()).collect())
}
