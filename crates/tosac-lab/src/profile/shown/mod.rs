//! A profile in words and tables. The command prints these and the page draws them, so the two agree.

mod changes;
mod figures;
mod tables;

use serde::Serialize;

use super::Unit;

/// A headline figure.
#[derive(Clone, Debug, Serialize)]
pub struct Figure {
    pub title: &'static str,
    /// Empty where the remark is all that there is to say.
    pub value: String,
    pub remark: String,
    tone: Option<Tone>,
}

impl Figure {
    fn new(title: &'static str, value: String, remark: String) -> Figure {
        Figure { title, value, remark, tone: None }
    }
}

/// A table, without the columns that no row fills.
#[derive(Clone, Debug, Serialize)]
pub struct Sheet {
    key: &'static str,
    pub title: &'static str,
    pub columns: Vec<(&'static str, Content)>,
    rows: Vec<Row>,
    /// How many rows there would be without a limit.
    pub of: usize,
    /// What the rows that a limit keeps have in common, such as `slowest`.
    #[serde(skip)]
    pub kept: &'static str,
}

/// What a column holds, which says how it is aligned and how far it may be shortened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Number,
    /// A number that takes its row's tone.
    Change,
    Share,
    Text,
    Operator,
    Name,
    Shapes,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Tone {
    Worse,
    Better,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Row {
    cells: Vec<Cell>,
    /// The position of the kernel that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tone: Option<Tone>,
}

/// What is shown, and for a figure the number to sort by.
#[derive(Clone, Debug, Default, Serialize)]
struct Cell(String, #[serde(skip_serializing_if = "Option::is_none")] Option<f64>);

impl Cell {
    fn text(text: impl Into<String>) -> Cell {
        Cell(text.into(), None)
    }

    /// Empty without a value.
    fn figure(value: impl Into<Option<f64>>, show: impl FnOnce(f64) -> String) -> Cell {
        let value = value.into();
        Cell(value.map(show).unwrap_or_default(), value)
    }

    fn whole(value: impl Into<Option<usize>>) -> Cell {
        Cell::figure(value.into().map(|value| value as f64), |value| value.to_string())
    }

    fn duration(value: impl Into<Option<f64>>, unit: Unit) -> Cell {
        Cell::figure(value, |value| unit.show(value))
    }

    /// The layer's name, where it says more than the operator.
    fn layer(name: &str, operator: &str) -> Cell {
        Cell::text(if name == operator { "" } else { own_name(name) })
    }

    fn shapes(inputs: &[String], outputs: &[String]) -> Cell {
        if inputs.is_empty() && outputs.is_empty() {
            return Cell::default();
        }
        Cell::text(format!("{} -> {}", inputs.join(" "), outputs.join(" ")))
    }
}

/// A heading, what is under it, and how to fill its cell.
type Column<'a, T> = (&'static str, Content, &'a dyn Fn(&T) -> Cell);

impl Sheet {
    /// The first `most` of `items`. `about` gives a row all but its cells.
    fn new<T>(
        [key, title, kept]: [&'static str; 3],
        items: &[T],
        most: Option<usize>,
        columns: &[Column<T>],
        about: impl Fn(&T) -> Row,
    ) -> Sheet {
        let listed = &items[..items.len().min(most.unwrap_or(usize::MAX))];
        let filled = columns.iter().filter(|(_, _, cell)| listed.iter().any(|item| !cell(item).0.is_empty()));
        let filled: Vec<&Column<T>> = filled.collect();
        let row = |item| Row { cells: filled.iter().map(|(_, _, cell)| cell(item)).collect(), ..about(item) };
        Sheet {
            key,
            title,
            columns: filled.iter().map(|&&(heading, content, _)| (heading, content)).collect(),
            rows: listed.iter().map(row).collect(),
            of: items.len(),
            kept,
        }
    }

    /// The text of each row's cells.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = &str>> {
        self.rows.iter().map(|row| row.cells.iter().map(|cell| cell.0.as_str()))
    }
}

/// Converters join the names of all that they fused with semicolons. The first is the layer's own.
pub(super) fn own_name(name: &str) -> &str {
    name.split(';').find(|part| !part.is_empty()).unwrap_or(name)
}

fn percent(fraction: f64) -> String {
    format!("{:.1} %", 100.0 * fraction)
}

/// Counts are never called time.
fn duration_heading(unit: Unit) -> &'static str {
    if unit == Unit::Nanoseconds { "time" } else { unit.name() }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
