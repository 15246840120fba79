//! Lists and small tables, as people type them and spreadsheets save them.

use anyhow::{Result, ensure};

/// The largest label or truth file.
pub const MOST_BYTES: u64 = 64 << 20;
/// How far down a header may be.
pub const MOST_TITLE_LINES: usize = 10;

/// What spreadsheets put between cells.
pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// What a column of classes is usually called.
const CLASS_HEADINGS: [&str; 9] =
    ["label", "class", "classes", "name", "category", "truth", "target", "classname", "displayname"];

pub struct Line {
    /// From 1.
    pub number: usize,
    /// Without space or empty cells at its ends.
    pub text: String,
}

/// All lines of UTF-8 text, or of the UTF-16 that Windows tools write.
pub fn lines(file: &[u8]) -> Result<Vec<Line>> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(file);
    ensure!(!is_damaged && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    let line = |(number, text): (usize, &str)| {
        let is_padding = |character: char| character.is_whitespace() || SEPARATORS.contains(&character);
        // A lone separator is a class of a model that reads text.
        let text = if text.trim().len() == 1 { text.trim() } else { text.trim_matches(is_padding) };
        Line { number, text: text.to_owned() }
    };
    let text = text.trim_end_matches('\u{1A}').replace("\r\n", "\n");
    Ok((1..).zip(text.split_terminator(['\n', '\r'])).map(line).collect())
}

impl Line {
    /// Whether it is empty, or an empty row of a table.
    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|character| character == '"' || SEPARATORS.contains(&character))
    }

    /// The cells between separators. A space separates only the first cell from the rest.
    pub fn cells(&self, separator: char) -> Vec<String> {
        let text = self.text.as_str();
        if separator == ' ' {
            return text.splitn(2, char::is_whitespace).map(unquoted).collect();
        }
        if !text.contains('"') {
            return text.split(separator).map(|cell| cell.trim().to_owned()).collect();
        }
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator as u8).has_headers(false).buffer_capacity(text.len());
        let record = builder.from_reader(text.as_bytes()).into_records().flatten().next().unwrap_or_default();
        record.iter().map(unquoted).collect()
    }
}

/// A cell without its quotes, if it has them.
pub fn unquoted(text: &str) -> String {
    let text = text.trim();
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let inner = inner.filter(|inner| !inner.replace("\"\"", "").contains('"'));
    inner.map_or_else(|| text.to_owned(), |inner| inner.trim().replace("\"\"", "\""))
}

/// A whole number, which pandas may have written as `7.0`.
pub fn whole_number(text: &str) -> Option<usize> {
    let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
    digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

pub fn is_class_heading(cell: &str) -> bool {
    let letters: String = cell.chars().filter(|character| character.is_alphanumeric()).collect();
    let word = letters.to_lowercase();
    CLASS_HEADINGS.iter().any(|heading| word == *heading || word.strip_suffix('s') == Some(heading))
}
