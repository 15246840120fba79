//! Columns that say what was measured, such as a shape. Rows that differ in one are different
//! benchmarks, and pooling them as samples would hide a regression of all but the middle one.

use std::collections::HashMap;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::dates::{DateOrder, parse_date};
use super::headings::{VALUE, may_be_parameter};
use super::layout::{Layout, Shape, stem};
use super::table::{Label, SAME_RUN, Source};
use super::units::split_heading;
use crate::direction;
use crate::store::Measurement;
use crate::table::{Header, Row, simplify};

/// A spreadsheet or a data frame may write the setting 4 as `4.0`.
pub(super) fn plain(cell: &str) -> &str {
    let whole = cell.strip_suffix(".0");
    whole.filter(|digits| digits.parse::<u64>().is_ok()).unwrap_or(cell)
}

/// Spells a row's keys as `/dtype=bf16/shape=32x32`, whatever the order and case of the headings.
pub(super) struct Keys(Vec<(String, usize)>);

impl Keys {
    pub fn new(header: &Header, columns: &[usize]) -> Self {
        let name = |column: usize| {
            let heading = header.names()[column].to_lowercase();
            heading
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty())
                .collect::<Vec<_>>()
                .join("_")
        };
        let mut keys: Vec<(String, usize)> = columns.iter().map(|&column| (name(column), column)).collect();
        keys.sort();
        keys.dedup();
        Self(keys)
    }

    pub fn of(&self, row: Row) -> String {
        let filled = self
            .0
            .iter()
            .map(|(name, column)| (name, plain(row.text(*column))))
            .filter(|it| !it.1.is_empty());
        filled.map(|(name, cell)| format!("/{name}={cell}")).collect()
    }
}

/// Those of `candidates` in which two rows of one benchmark and run differ, each with such a row's line.
fn telling(source: &Source, layout: &Layout, candidates: &[usize]) -> Result<Vec<(usize, u64)>> {
    let mut found: Vec<(usize, u64)> = Vec::new();
    if candidates.is_empty() {
        return Ok(found);
    }
    let mut table = source.open()?;
    let keys = Keys::new(table.header(), &layout.keys);
    let mut previous: HashMap<(Label, String), (String, Vec<String>)> = HashMap::new();
    while let Some(row) = table.next_row()? {
        let mut label = Label::of(row, &layout.run);
        // The rows of a long table may each have their own time.
        let date = if matches!(layout.shape, Shape::Long { .. }) {
            std::mem::take(&mut label.date)
        } else {
            String::new()
        };
        let name =
            format!("{}{}", layout.shape.benchmark().map_or("", |column| row.text(column)), keys.of(row));
        let cells: Vec<String> = candidates.iter().map(|&column| row.text(column).to_owned()).collect();
        let Some((earlier_date, earlier)) = previous.insert((label, name), (date.clone(), cells.clone()))
        else {
            continue;
        };
        let differing = candidates.iter().zip(cells.iter().zip(earlier)).filter(|(_, (a, b))| *a != b);
        let new: Vec<_> = differing.filter(|(column, _)| found.iter().all(|it| it.0 != **column)).collect();
        if !new.is_empty() && is_same_run(&date, &earlier_date) {
            found.extend(new.into_iter().map(|(&column, _)| (column, row.line())));
        }
    }
    Ok(found)
}

fn is_same_run(date: &str, other: &str) -> bool {
    let are_close = |order| {
        let read = |text| parse_date(text, Some(order)).ok();
        let gap = |(a, b): (Timestamp, Timestamp)| a.duration_since(b).abs();
        read(date).zip(read(other)).map(gap).is_some_and(|gap| gap <= SAME_RUN)
    };
    date == other || are_close(DateOrder::DayFirst) || are_close(DateOrder::MonthFirst)
}

/// Decides on the columns whose headings leave it open, and gives remarks for the user.
pub(super) fn settle(source: &Source, header: &Header, layout: &mut Layout) -> Result<Vec<String>> {
    let heading = |column: usize| header.names()[column].as_str();
    let mut likely = layout.unsettled.clone();
    likely.retain(|&column| may_be_parameter(heading(column)));
    let keys: Vec<usize> = telling(source, layout, &likely)?.into_iter().map(|(column, _)| column).collect();
    layout.add_keys(&keys);

    let is_measure = |&column: &usize| {
        let heading = heading(column);
        split_heading(heading).1.is_some()
            || direction::of_name(heading).is_some()
            || VALUE.iter().any(|name| simplify(name) == simplify(stem(heading)))
    };
    let (mut measures, unknown): (Vec<usize>, Vec<usize>) =
        layout.unsettled.iter().copied().partition(is_measure);
    if let Some(&(column, line)) = telling(source, layout, &unknown)?.first() {
        bail!(
            "{0}, line {line}: the column {1:?} differs from an earlier row of the same benchmark and run; \
             pass --key {1:?} if it tells benchmarks apart, or else --ignore {1:?}",
            source.input.name,
            heading(column),
        );
    }
    measures.retain(|column| !layout.shape.figures().contains(column) && source.options.values.is_empty());
    let left_out =
        |column| format!("left out the column {:?}; --value chooses what to track", heading(column));
    Ok(measures.into_iter().map(left_out).collect())
}

/// In a wide table with several rows for a run, a column that goes through the same widely spaced
/// whole numbers each time is more likely a setting than a benchmark.
pub(super) fn refuse_settings<'a>(name: &str, runs: impl Iterator<Item = &'a [Measurement]>) -> Result<()> {
    let mut sequences: HashMap<&str, Option<&[f64]>> = HashMap::new();
    for result in runs.filter(|results| results.len() > 1).flatten().filter(|it| it.samples.len() > 1) {
        let sequence = sequences.entry(&result.benchmark).or_insert(Some(&result.samples));
        *sequence = sequence.filter(|earlier| *earlier == result.samples);
    }
    let is_setting = |values: &[f64]| {
        let (least, most) = values.iter().fold((f64::MAX, 0.0_f64), |(a, b), &it| (a.min(it), b.max(it)));
        values.iter().all(|value| value.fract() == 0.0) && most > least && most >= 2.0 * least
    };
    let settings = sequences.into_iter().filter(|(_, values)| values.is_some_and(is_setting));
    let smallest = settings
        .min_by_key(|(benchmark, values)| (values.map(|it| it.iter().sum::<f64>() as i64), *benchmark));
    if let Some((benchmark, _)) = smallest {
        let heading = benchmark.split_once('/').filter(|it| it.1.contains('=')).map_or(benchmark, |it| it.0);
        bail!(
            "{name} has several rows for a run, and its column {heading:?} looks like a setting; \
             pass --key {heading:?} if it is one, or else name the columns of results with --value"
        );
    }
    Ok(())
}
