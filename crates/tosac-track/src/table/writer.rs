//! CSV in which users' text stays text.

use std::io::Write;

use anyhow::Result;

/// Whether a spreadsheet would evaluate the cell. Numbers such as `-3.5` are harmless.
pub(super) fn looks_like_formula(cell: &str) -> bool {
    let starts_badly = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    starts_badly && !cell.parse::<f64>().is_ok_and(f64::is_finite)
}

/// Writes comma-separated UTF-8. A cell that a spreadsheet would run as a formula gets a leading
/// apostrophe, which [`TableReader`](super::TableReader) takes off again.
pub struct CsvWriter<W: Write> {
    csv: csv::Writer<W>,
}

impl<W: Write> CsvWriter<W> {
    pub fn new(output: W) -> Self {
        Self { csv: csv::WriterBuilder::new().flexible(true).from_writer(output) }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        for cell in cells {
            let cell = cell.as_ref();
            if looks_like_formula(cell) {
                self.csv.write_field(format!("'{cell}"))?;
            } else {
                self.csv.write_field(cell)?;
            }
        }
        Ok(self.csv.write_record(None::<&[u8]>)?)
    }

    /// Flushes, and hands the output back.
    pub fn finish(self) -> Result<W> {
        Ok(self.csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }
}
