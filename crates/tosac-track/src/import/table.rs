//! Results in tables: long, wide, by day, and the CSV of particular tools.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};

use super::dates::{order_shown_by, parse_date};
use super::layout::{self, Layout, RunColumns, Shape, split_day};
use super::units::{measurement, split_cell, split_heading};
use super::{Batch, Draft, Input, Options, eltwise, merge_samples};
use crate::machine::Machine;
use crate::store::{Measurement, Run};
use crate::table::{Header, Row, TableReader};

/// Rows of one commit, each stamped with its own time, are one run while they are this close.
const SAME_RUN: SignedDuration = SignedDuration::from_mins(30);
const FAILURE_WORDS: [&str; 7] = ["fail", "error", "crash", "timeout", "timed out", "hang", "oom"];
/// Summary rows in Google Benchmark's CSV.
const AGGREGATES: [&str; 6] = ["_mean", "_median", "_stddev", "_cv", "_BigO", "_RMS"];

fn open<'a>(text: &'a str, input: &Input, options: &Options) -> Result<TableReader<'a>> {
    let is_header = |header: &Header| layout::is_header(header) || options.extension.knows_table(header);
    let mut table = TableReader::new(input.name, text.as_bytes(), is_header)?;
    if let Some(mark) = options.decimal {
        table.set_decimal_mark(mark);
    }
    Ok(table)
}

fn is_comment(row: Row) -> bool {
    row.text(0).starts_with('#') && (1..row.width()).all(|column| row.text(column).is_empty())
}

pub(super) fn read(text: &str, input: &Input, options: &Options) -> Result<Batch> {
    let mut table = open(text, input, options)?;
    if options.extension.knows_table(table.header()) {
        return options.extension.read_table(table, input, options);
    }
    let mut batch = if eltwise::is_header(table.header()) {
        eltwise::read_csv(&mut table, input, options)?.into_batch(input, options)
    } else {
        read_results(&mut table, input, options)?
    };
    batch.warnings.extend(table.guess().map(|guess| format!("{guess}; if that is wrong, pass --decimal")));
    Ok(batch)
}

/// What a row says about its run, as text.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Label {
    date: String,
    commit: String,
    branch: String,
    machine: Machine,
    target: String,
}

impl Label {
    fn of(row: Row, columns: &RunColumns) -> Self {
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

fn says_failure(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit()) && {
        let text = text.to_lowercase();
        FAILURE_WORDS.iter().any(|word| text.starts_with(word))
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

/// How the cells of one column of a wide table turned out.
#[derive(Default)]
struct Tally {
    numbers: usize,
    others: usize,
    first_error: Option<anyhow::Error>,
}

struct Gatherer<'a> {
    layout: Layout,
    header: Header,
    default_unit: &'a str,
    groups: Groups,
    tallies: BTreeMap<usize, Tally>,
}

impl Gatherer<'_> {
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
        let unit_of = |heading| row_unit.or(split_heading(heading).1).unwrap_or(self.default_unit);
        let name_in = |column| text(Some(column)).ok_or_else(|| row.error(column, "should name a benchmark"));
        let category = text(self.layout.category).unwrap_or_default();
        let in_category = |result| Measurement { category: category.to_string(), ..result };
        let label = Label::of(row, &self.layout.run);
        match &self.layout.shape {
            &Shape::Long { benchmark, value } => {
                let (name, unit) = (name_in(benchmark)?, unit_of(&headings[value]));
                let failure =
                    text(self.layout.failure).or(text(self.layout.status).filter(|text| says_failure(text)));
                let result = match failure {
                    Some(reason) => Some(Measurement {
                        failure: Some(reason.into()),
                        ..measurement(name, Vec::new(), unit)
                    }),
                    None => read_cell(row, value, name, unit)?,
                };
                self.groups.results(label, row.line()).extend(result.map(in_category));
            }
            Shape::ByDay { benchmark, days } => {
                let name = name_in(*benchmark)?;
                for &column in days {
                    let (date, commit) = split_day(&headings[column]);
                    let label = Label { date: date.to_owned(), commit: commit.to_owned(), ..label.clone() };
                    let result = read_cell(row, column, name, unit_of(""))?;
                    self.groups.results(label, 1).extend(result.map(in_category));
                }
            }
            Shape::Wide { benchmarks } => {
                let results = self.groups.results(label, row.line());
                results.reserve(benchmarks.len());
                for &column in benchmarks {
                    let heading = &headings[column];
                    // `wait_ms` keeps its name; `wait (ms)` loses the brackets.
                    let name = if heading.ends_with([')', ']']) { split_heading(heading).0 } else { heading };
                    let tally = self.tallies.entry(column).or_default();
                    match read_cell(row, column, name, unit_of(heading)) {
                        Ok(result) => {
                            tally.numbers += usize::from(result.is_some());
                            results.extend(result);
                        }
                        Err(error) => {
                            tally.others += 1;
                            tally.first_error.get_or_insert(error);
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
        for (column, tally) in std::mem::take(&mut self.tallies) {
            let Some(error) = tally.first_error else { continue };
            if tally.numbers >= tally.others {
                return Err(error);
            }
            let name = &self.header.names()[column];
            for (_, _, results) in &mut self.groups.groups {
                results.retain(|result| result.benchmark != *name);
            }
            warnings.push(format!("left out the column {name:?}, which holds text"));
        }
        Ok(warnings)
    }
}

fn read_results(table: &mut TableReader, input: &Input, options: &Options) -> Result<Batch> {
    let header = table.header().clone();
    let has = |names: &[&str]| names.iter().all(|name| header.find(name).is_some());
    let mut gatherer = None;
    while let Some(row) = table.next_row()? {
        if is_comment(row)
            || has(&["real_time", "cpu_time"]) && AGGREGATES.iter().any(|end| row.text(0).ends_with(end))
        {
            continue;
        }
        let gatherer = match &mut gatherer {
            Some(gatherer) => gatherer,
            None => {
                let is_hyperfine = has(&["command", "mean", "user", "system"]);
                gatherer.insert(Gatherer {
                    layout: Layout::of(input.name, &header, row)?,
                    header: header.clone(),
                    default_unit: if is_hyperfine {
                        "s"
                    } else {
                        options.unit.as_deref().unwrap_or_default()
                    },
                    groups: Groups::default(),
                    tallies: BTreeMap::new(),
                })
            }
        };
        gatherer.add(row)?;
    }
    let mut gatherer = gatherer.with_context(|| format!("{} has no rows of results", input.name))?;
    let warnings = gatherer.settle_columns()?;
    let Gatherer { layout, groups: Groups { mut groups, .. }, .. } = gatherer;
    ensure!(
        groups.iter().any(|(_, _, results)| !results.is_empty()),
        "{} has no number in any row",
        input.name
    );

    let format = match layout.shape {
        Shape::Long { .. } => "long table",
        Shape::Wide { .. } => "wide table",
        Shape::ByDay { .. } => "table by day",
    };
    if let [(label, _, results)] = groups.as_mut_slice()
        && *label == Label::default()
    {
        let batch = Draft::of(format, merge_samples(std::mem::take(results))).into_batch(input, options);
        return Ok(Batch { warnings, ..batch });
    }
    let has_dates = layout.run.date.is_some() || matches!(layout.shape, Shape::ByDay { .. });
    let mut runs = into_runs(groups, has_dates, input, options)?;
    if has_dates && matches!(layout.shape, Shape::Long { .. }) {
        runs = join_close_runs(runs);
    }
    Ok(Batch { format, runs, warnings, ..Batch::default() })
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
