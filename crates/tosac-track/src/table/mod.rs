//! Tables as people and spreadsheets save them, and CSV that is safe to open in a spreadsheet.

mod number;
mod reader;
mod writer;

pub use number::DecimalMark;
pub(crate) use reader::refuse_workbook;
pub use reader::{Header, Row, TableReader, simplify};
pub use writer::CsvWriter;
