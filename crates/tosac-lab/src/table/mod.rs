//! Tables as people and spreadsheets save them, and CSV that is safe to open in a spreadsheet.

mod number;
mod reader;
mod writer;

pub use number::DecimalMark;
pub use reader::{Header, Row, TableReader, decode_text, simplify};
pub use writer::CsvWriter;
