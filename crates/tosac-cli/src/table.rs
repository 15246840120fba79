//! Aligned columns for the terminal.

use std::fmt::{self, Display};

use crate::output::printable;

/// Rows of text under a header.
///
/// ```
/// let mut table = tosac_cli::table::Table::new(["layer", ">us"]);
/// table.row(["conv", "120.5"]);
/// assert_eq!(table.to_string(), "layer     us\nconv   120.5\n");
/// ```
pub struct Table {
    flush_right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` makes its column flush right, for numbers.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let (flush_right, header) = headings
            .into_iter()
            .map(|heading| (heading.starts_with('>'), heading.trim_start_matches('>').to_owned()))
            .unzip();
        Self { flush_right, rows: vec![header] }
    }

    /// Adds a row. It may have fewer cells than there are columns.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell.to_string())).collect());
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.flush_right.len()).map(widest).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), &flush_right) in row.iter().zip(&widths).zip(&self.flush_right) {
                let padding = " ".repeat(width - cell.chars().count());
                line.extend(if flush_right { [&*padding, cell, "  "] } else { [cell, &*padding, "  "] });
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A count with its thousands apart, such as `1,048,576`.
pub fn thousands(count: u64) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}
