//! Results in tables: long, wide, by day, and the CSV of particular tools.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::dates::{order_shown_by, parse_date};
use super::headings::BENCHMARK;
use super::keys::{self, Keys};
use super::layout::{self, Layout, RunColumns, Shape, says_failure, split_day, stem};
use super::units::{is_time, is_unit, measurement, split_cell, split_heading};
use super::{Batch, Draft, Input, Options, eltwise, hyperfine, merge_samples};
use crate::machine::Machine;
use crate::store::{Measurement, Run};
use crate::table::{Header, Row, TableReader};
use crate::{direction, export, git};

/// Rows of one commit, each stamped with its own time, are one run while they are this close.
pub(super) const SAME_RUN: SignedDuration = SignedDuration::from_mins(30);
const BRACKETS: [char; 4] = ['(', ')', '[', ']'];
/// Summary rows in Google Benchmark's CSV.
const AGGREGATES: [&str; 6] = ["_mean", "_median", "_stddev", "_cv", "_BigO", "_RMS"];

/// A table's text, which may take several readings.
pub(super) struct Source<'a> {
    text: &'a str,
    pub input: &'a Input<'a>,
    pub options: &'a Options,
}

impl Source<'_> {
    pub fn open(&self) -> Result<TableReader<'_>> {
        let is_header =
            |header: &Header| layout::is_header(header) || self.options.extension.knows_table(header);
        let mut table = TableReader::new(self.input.name, self.text.as_bytes(), is_header)?;
        if let Some(mark) = self.options.decimal {
            table.set_decimal_mark(mark);
        }
        Ok(table)
    }
}

/// A comment, or the fence around a pasted table.
pub(super) fn is_comment(row: Row) -> bool {
    (row.text(0).starts_with('#') || row.text(0).starts_with("```"))
        && (1..row.width()).all(|column| row.text(column).is_empty())
}

/// A spreadsheet's line of totals. It lacks what every row of results has, which tells it from a
/// benchmark or a group called `sum`.
fn is_total(row: Row, layout: &Layout) -> bool {
    let labels = ["total", "totals", "grand total", "sum", "average", "mean"];
    let lacks = |column: usize| column == 0 || row.text(column).is_empty();
    labels.iter().any(|label| row.text(0).eq_ignore_ascii_case(label))
        && match layout.shape.benchmark() {
            Some(0) => row.text(0) == "Total" && layout.unit.is_some_and(lacks),
            Some(column) => lacks(column),
            None => layout.run.date.or(layout.run.commit).is_some_and(lacks),
        }
}

/// A second line of headings, which gives the columns' units.
fn is_row_of_units(row: Row) -> bool {
    let cells = || (0..row.width()).map(|column| row.text(column));
    (cells().any(|cell| is_unit(cell.trim_matches(BRACKETS))) || cells().all(|cell| matches!(cell, "" | "-")))
        && !cells().any(|cell| cell.contains(char::is_numeric))
}

/// East Asian keyboards have their own forms of brackets, letters and digits. Separators stay as they are.
fn narrowed(text: &str) -> Cow<'_, str> {
    let narrow = |c: char| {
        let ascii = ('\u{ff01}'..='\u{ff5e}').contains(&c).then(|| char::from((c as u32 - 0xfee0) as u8));
        ascii.filter(|ascii| !",;|\"".contains(*ascii))
    };
    if text.is_ascii() { text.into() } else { text.chars().map(|c| narrow(c).unwrap_or(c)).collect() }
}

pub(super) fn read(text: &str, input: &Input, options: &Options) -> Result<Batch> {
    let source = Source { text: &narrowed(text), input, options };
    let mut table = source.open()?;
    if options.extension.knows_table(table.header()) {
        options.extension.read_table(table, input, options)
    } else if eltwise::is_header(table.header()) {
        Ok(eltwise::read_csv(&mut table, input, options)?.into_batch(input, options))
    } else if hyperfine::is_header(table.header()) {
        Ok(hyperfine::read_csv(&mut table, input)?.into_batch(input, options))
    } else {
        read_results(table, &source)
    }
}

/// What a row says about its run, as text.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Label {
    pub date: String,
    commit: String,
    branch: String,
    machine: Machine,
    target: String,
}

impl Label {
    pub fn of(row: Row, columns: &RunColumns) -> Self {
        let text =
            |column: Option<usize>| column.map(|column| row.text(column).to_owned()).unwrap_or_default();
        Self {
            date: format!("{} {}", text(columns.date), text(columns.clock)).trim().to_owned(),
            commit: text(columns.commit),
            branch: text(columns.branch),
            machine: Machine { name: text(columns.machine), cpu: text(columns.cpu) },
            target: text(columns.target),
        }
    }
}

/// Results gathered by run, in the order of the file.
#[derive(Default)]
struct Groups {
    index_of: HashMap<Label, usize>,
    /// With the line on which each was first seen.
    groups: Vec<(Label, u64, Vec<Measurement>)>,
}

impl Groups {
    fn results(&mut self, label: Label, line: u64) -> &mut Vec<Measurement> {
        let index = *self.index_of.entry(label).or_insert_with_key(|label| {
            self.groups.push((label.clone(), line, Vec::new()));
            self.groups.len() - 1
        });
        &mut self.groups[index].2
    }
}

/// The measurement in one cell, if it holds any. A unit in the cell wins over `unit`.
fn read_cell(row: Row, column: usize, benchmark: &str, unit: &str) -> Result<Option<Measurement>> {
    let text = row.text(column);
    if says_failure(text) {
        return Ok(Some(Measurement {
            failure: Some(text.to_owned()),
            ..measurement(benchmark, Vec::new(), unit)
        }));
    }
    let (number, own_unit) = split_cell(text);
    Ok(row
        .number_in(column, number)?
        .map(|value| measurement(benchmark, vec![value], own_unit.unwrap_or(unit))))
}

/// What a heading says, and how the cells under it turned out.
#[derive(Default)]
struct Column {
    name: String,
    unit: String,
    higher_is_better: Option<bool>,
    numbers: usize,
    others: usize,
    first_error: Option<anyhow::Error>,
}

impl Column {
    fn new(heading: &str, default_unit: &str) -> Self {
        let (bare, unit) = split_heading(heading);
        // `wait_ms` keeps its name; `wait (ms)` loses the brackets.
        let name = if heading.ends_with([')', ']']) { bare } else { heading };
        // A column such as `TOPS` or `speedup` is no time, whatever the other columns are.
        let is_no_time = is_time(default_unit) && direction::is_rate_or_gain(heading);
        let unit = unit.unwrap_or(if is_no_time { "" } else { default_unit });
        let higher_is_better = direction::of_name(heading);
        Self { name: name.to_owned(), unit: unit.to_owned(), higher_is_better, ..Self::default() }
    }

    /// In a long table the heading, such as `accuracy`, says what the unit may not.
    fn direct(&self, mut result: Measurement) -> Measurement {
        if self.higher_is_better.is_some() && direction::of_unit(&result.unit).is_none() {
            let is_implied = Some(direction::is_higher_better(&result.benchmark, "", None))
                == self.higher_is_better
                && direction::is_settled(&result.benchmark, &result.unit);
            result.higher_is_better =
                result.higher_is_better.or(self.higher_is_better.filter(|_| !is_implied));
        }
        result
    }
}

struct Gatherer {
    layout: Layout,
    header: Header,
    keys: Keys,
    /// Our own export is taken as it is.
    is_export: bool,
    groups: Groups,
    columns: Vec<Column>,
}

impl Gatherer {
    fn add(&mut self, row: Row) -> Result<()> {
        let headings = self.header.names();
        if let Some(extra) = (headings.len()..row.width()).find(|&column| !row.text(column).is_empty()) {
            return Err(
                row.error(extra, "lies beyond the last heading; does a cell hold an unquoted separator?")
            );
        }
        let text =
            |column: Option<usize>| column.map(|column| row.text(column)).filter(|text| !text.is_empty());
        let row_unit = text(self.layout.unit);
        let unit_of = |column: usize| row_unit.unwrap_or(&self.columns[column].unit);
        let name_in = |column| text(Some(column)).ok_or_else(|| row.error(column, "should name a benchmark"));
        let category = text(self.layout.category).unwrap_or_default();
        let stated = match text(self.layout.better).map(str::to_lowercase).as_deref() {
            Some("higher" | "more" | "bigger") => Some(true),
            Some("lower" | "less" | "smaller") => Some(false),
            Some(_) => bail!(row.error(self.layout.better.unwrap_or_default(), "should be higher or lower")),
            None => None,
        };
        let in_category =
            |result| Measurement { category: category.to_owned(), higher_is_better: stated, ..result };
        let read_cell = |column, name: &str, unit: &str| match read_cell(row, column, name, unit)? {
            Some(result) if result.has_negative_time() && !self.is_export => {
                Err(row.error(column, "is a negative time; leave the cell empty, or write \"failed\""))
            }
            result => Ok(result),
        };
        let (label, keys) = (Label::of(row, &self.layout.run), self.keys.of(row));
        match &self.layout.shape {
            Shape::Long { benchmark, values } => {
                let name = name_in(*benchmark)?;
                let failure =
                    text(self.layout.failure).or(text(self.layout.status).filter(|text| says_failure(text)));
                let results = self.groups.results(label, row.line());
                for &value in values {
                    let (heading, unit) = (&headings[value], unit_of(value));
                    let name = match values.len() {
                        1 => format!("{name}{keys}"),
                        _ => format!("{name} {}{keys}", stem(heading)),
                    };
                    let result = match failure {
                        Some(reason) => Some(Measurement {
                            failure: Some(reason.into()),
                            ..measurement(name, Vec::new(), unit)
                        }),
                        None => read_cell(value, &name, unit)?,
                    };
                    results.extend(result.map(in_category).map(|result| self.columns[value].direct(result)));
                }
            }
            Shape::ByDay { benchmark, days } => {
                let name = format!("{}{keys}", name_in(*benchmark)?);
                for &column in days {
                    let (date, commit) = split_day(&headings[column]);
                    let commit = if git::is_hash(commit) { commit.to_lowercase() } else { commit.to_owned() };
                    let label = Label { date: date.to_owned(), commit, ..label.clone() };
                    let result = read_cell(column, &name, unit_of(column))?;
                    self.groups.results(label, 1).extend(result.map(in_category));
                }
            }
            Shape::Wide { benchmarks } => {
                let results = self.groups.results(label, row.line());
                results.reserve(benchmarks.len());
                for &column in benchmarks {
                    let own = &mut self.columns[column];
                    match read_cell(column, &format!("{}{keys}", own.name), row_unit.unwrap_or(&own.unit)) {
                        Ok(result) => {
                            own.numbers += usize::from(result.is_some());
                            results.extend(result);
                        }
                        // A number that cannot be taken is never a word.
                        Err(error) if layout::looks_like_number(row.text(column)) => return Err(error),
                        Err(error) => {
                            own.others += 1;
                            own.first_error.get_or_insert(error);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A column of words is not a benchmark; a word in a column of numbers is an error.
    fn settle_columns(&mut self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for Column { name, numbers, others, first_error, .. } in std::mem::take(&mut self.columns) {
            let Some(error) = first_error else { continue };
            if numbers >= others {
                return Err(error);
            }
            for (_, _, results) in &mut self.groups.groups {
                results.retain(|result| result.benchmark != name);
            }
            warnings.push(format!("left out the column {name:?}, which holds text"));
        }
        Ok(warnings)
    }
}

fn read_results(mut table: TableReader, source: &Source) -> Result<Batch> {
    let (Source { input, options, .. }, header) = (source, table.header().clone());
    let is_google = ["real_time", "cpu_time"].iter().all(|name| header.find(name).is_some());
    let names = header.find_any(BENCHMARK);
    let is_left_out = |row: Row| {
        is_comment(row)
            || row.text(names.unwrap_or(0)).is_empty() && is_row_of_units(row)
            || is_google && AGGREGATES.iter().any(|end| row.text(0).ends_with(end))
    };
    let mut units: Vec<String> = Vec::new();
    let mut layout = loop {
        let row = table.next_row()?.with_context(|| format!("{} has no rows of results", input.name))?;
        if !is_left_out(row) {
            break Layout::of(input.name, &header, row, options)?;
        } else if is_row_of_units(row) {
            units =
                (0..row.width()).map(|column| row.text(column).trim_matches(BRACKETS).to_owned()).collect();
        }
    };
    // Google Benchmark's names are whole, and its further columns are counters.
    let mut warnings = if is_google { Vec::new() } else { keys::settle(source, &header, &mut layout)? };
    let mut table = source.open()?;
    table.set_number_columns(layout.shape.figures());
    let is_export = export::is_csv_header(header.names());
    let is_doubtful = matches!(&layout.shape, Shape::Long { values, .. } if direction::is_doubtful(&header.names()[values[0]]));
    let is_hyperfine = ["command", "mean", "user", "system"].iter().all(|name| header.find(name).is_some());
    let default_unit = if is_hyperfine { "s" } else { options.unit.as_deref().unwrap_or_default() };
    let column = |(index, heading): (usize, &String)| {
        Column::new(
            heading,
            units
                .get(index)
                .filter(|unit| !matches!(unit.as_str(), "" | "-"))
                .map_or(default_unit, |unit| unit),
        )
    };
    let mut gatherer = Gatherer {
        keys: Keys::new(&header, &layout.keys),
        columns: header.names().iter().enumerate().map(column).collect(),
        groups: Groups::default(),
        layout,
        header,
        is_export,
    };
    while let Some(row) = table.next_row()? {
        if !is_left_out(row) && !is_total(row, &gatherer.layout) {
            gatherer.add(row)?;
        }
    }
    // A night on which nothing ran is a row of empty cells, and is news.
    let may_be_empty = matches!(gatherer.layout.shape, Shape::Wide { .. })
        && gatherer.layout.run.date.is_some()
        && gatherer.columns.iter().all(|column| column.others == 0);
    warnings.extend(gatherer.settle_columns()?);
    let Gatherer { layout, groups: Groups { mut groups, .. }, .. } = gatherer;
    ensure!(
        may_be_empty || groups.iter().any(|(_, _, results)| !results.is_empty()),
        "{} has no number in any row",
        input.name
    );

    lend_units(&mut groups);
    let format = match layout.shape {
        Shape::Long { .. } => "long table",
        Shape::Wide { .. } => "wide table",
        Shape::ByDay { .. } => "table by day",
    };
    if let [(label, _, results)] = groups.as_mut_slice()
        && *label == Label::default()
    {
        let batch = Draft::of(format, merge_samples(std::mem::take(results))).into_batch(input, options);
        return Ok(Batch { warnings, is_doubtful, ..batch });
    }
    let has_dates = layout.run.date.is_some() || matches!(layout.shape, Shape::ByDay { .. });
    let mut runs = into_runs(groups, has_dates, input, options)?;
    if has_dates && matches!(layout.shape, Shape::Long { .. }) {
        runs = join_close_runs(runs);
    }
    if matches!(layout.shape, Shape::Wide { .. }) && options.values.is_empty() {
        keys::refuse_settings(input.name, runs.iter().map(|run| run.results.as_slice()))?;
    }
    Ok(Batch { format, runs, warnings, is_export, is_doubtful, ..Batch::default() })
}

/// Where cells carry their own unit, one that says `failed` has none. It belongs to the same series.
fn lend_units(groups: &mut [(Label, u64, Vec<Measurement>)]) {
    let lacks_unit = |result: &Measurement| result.samples.is_empty() && result.unit.is_empty();
    let results = || groups.iter().flat_map(|(_, _, results)| results);
    let needy: HashSet<&String> = results().filter(|it| lacks_unit(it)).map(|it| &it.benchmark).collect();
    let lenders = results().filter(|it| !it.samples.is_empty() && needy.contains(&it.benchmark));
    let units: HashMap<String, String> = lenders.map(|it| (it.benchmark.clone(), it.unit.clone())).collect();
    for result in groups.iter_mut().flat_map(|(_, _, results)| results).filter(|it| lacks_unit(it)) {
        result.unit = units.get(&result.benchmark).cloned().unwrap_or_default();
    }
}

fn into_runs(
    groups: Vec<(Label, u64, Vec<Measurement>)>,
    has_dates: bool,
    input: &Input,
    options: &Options,
) -> Result<Vec<Run>> {
    let order =
        options.date_order.or_else(|| order_shown_by(groups.iter().map(|(label, ..)| label.date.as_str())));
    let mut runs = Vec::new();
    for (label, line, results) in groups {
        let (key, date) = if has_dates {
            let place = |problem| anyhow!("{}, line {line}: {:?} {problem}", input.name, label.date);
            (None, parse_date(&label.date, order).map_err(place)?)
        } else if label.commit.is_empty() {
            (Some(super::digest(input.bytes, 32)), input.modified)
        } else {
            (Some(format!("{} {}", label.commit, label.branch)), input.modified)
        };
        let Label { commit, branch, machine, target, .. } = label;
        let results = merge_samples(results);
        runs.push(Run { key, date, commit, branch, machine, target, source: "table".to_owned(), results });
    }
    // Runs of one day keep the order of the file, whichever way that goes.
    if runs.is_sorted_by(|a, b| a.date >= b.date)
        && runs.first().map(|run| run.date) > runs.last().map(|run| run.date)
    {
        runs.reverse();
    }
    runs.sort_by_key(|run| run.date);
    Ok(runs)
}

fn join_close_runs(runs: Vec<Run>) -> Vec<Run> {
    let mut joined: Vec<Run> = Vec::new();
    // For each place and commit: its newest run, the time of that run's last row, and its benchmarks.
    let mut open: HashMap<_, (usize, Timestamp, HashSet<String>)> = HashMap::new();
    for run in runs {
        let place = (run.machine.clone(), run.target.clone(), run.branch.clone(), run.commit.clone());
        let names: HashSet<String> = run.results.iter().map(|result| result.benchmark.clone()).collect();
        match open.get_mut(&place) {
            Some((index, last, known))
                if run.date.duration_since(*last) <= SAME_RUN && known.is_disjoint(&names) =>
            {
                *last = run.date;
                known.extend(names);
                joined[*index].results.extend(run.results);
            }
            _ => {
                open.insert(place, (joined.len(), run.date, names));
                joined.push(run);
            }
        }
    }
    joined
}
