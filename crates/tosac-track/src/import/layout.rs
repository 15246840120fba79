//! Works out from a table's headings which column means what.

use anyhow::{Result, bail};

use super::dates::is_date;
use super::units::split_heading;
use crate::table::{Header, Row, simplify};

const DATE: &[&str] =
    &["date", "datetime", "timestamp", "measurement date", "run date", "commit date", "day", "when"];
const COMMIT: &[&str] = &[
    "commit",
    "commit id",
    "commit hash",
    "commit sha",
    "git commit",
    "git commit id",
    "git sha",
    "sha",
    "revision",
    "rev",
];
const BENCHMARK: &[&str] = &[
    "benchmark",
    "benchmark name",
    "operation name",
    "operation",
    "operator",
    "op",
    "name",
    "test name",
    "test",
    "bench",
    "case",
    "command",
    "series",
    "metric",
];
/// In order of preference.
const VALUE: &[&str] = &[
    "value",
    "median",
    "mean",
    "average",
    "avg",
    "average duration",
    "real time",
    "duration",
    "time",
    "latency",
    "elapsed",
    "runtime",
    "result",
    "measurement",
    "score",
    "throughput",
    "ns",
    "us",
    "ms",
    "seconds",
];
/// Columns about a run that hold no measurement, even when they hold numbers.
const BOOKKEEPING: &[&str] = &[
    "",
    "source",
    "note",
    "notes",
    "comment",
    "comments",
    "author",
    "message",
    "subject",
    "id",
    "run",
    "run id",
    "build",
    "index",
    "row",
    "no",
    "unnamed 0",
];

/// Whether a row can be the header of a table of results.
pub(super) fn is_header(header: &Header) -> bool {
    let filled = header.names().iter().filter(|name| !name.is_empty()).count();
    filled >= 2 && [DATE, COMMIT, BENCHMARK].iter().any(|names| header.find_any(names).is_some())
}

/// Columns that say which run a row belongs to.
pub(super) struct RunColumns {
    pub date: Option<usize>,
    /// The time of day, where it has a column of its own.
    pub clock: Option<usize>,
    pub commit: Option<usize>,
    pub branch: Option<usize>,
    pub machine: Option<usize>,
    pub cpu: Option<usize>,
    pub target: Option<usize>,
}

pub(super) enum Shape {
    /// A row is one sample.
    Long { benchmark: usize, value: usize },
    /// A row is a run, and these columns are its benchmarks.
    Wide { benchmarks: Vec<usize> },
    /// A row is a benchmark, and these columns are days.
    ByDay { benchmark: usize, days: Vec<usize> },
}

pub(super) struct Layout {
    pub run: RunColumns,
    pub shape: Shape,
    pub unit: Option<usize>,
    pub category: Option<usize>,
    pub failure: Option<usize>,
    pub status: Option<usize>,
}

/// Splits a heading such as `2025-07-16 (0eedd04)` into its date and commit.
pub(super) fn split_day(heading: &str) -> (&str, &str) {
    let bracketed = heading.strip_suffix(')').and_then(|open| open.rsplit_once('('));
    bracketed.map_or((heading, ""), |(date, commit)| (date.trim(), commit.trim()))
}

impl Layout {
    /// `first` is the first row, which settles what a heading such as `time` or `cpu` means.
    pub fn of(name: &str, header: &Header, first: Row) -> Result<Self> {
        let is_number = |column: usize| first.number(column).is_ok_and(|number| number.is_some());
        let benchmark = header.find_any(BENCHMARK);
        let is_long = benchmark.is_some_and(|column| !is_number(column) || header.find("value").is_some());
        // In a wide table, a number under such a heading is a benchmark of that name.
        let label = |names: &[&str]| header.find_any(names).filter(|&column| is_long || !is_number(column));
        let time = header.find("time").filter(|&column| {
            first.text(column).contains(':') || is_date(first.text(column)) && !is_number(column)
        });
        let date = header.find_any(DATE);
        let run = RunColumns {
            date: date.or(time),
            clock: time.filter(|_| date.is_some()),
            commit: header.find_any(COMMIT).or_else(|| label(&["hash", "version"])),
            branch: label(&["branch"]),
            machine: label(&["machine", "host", "hostname", "testbed", "board", "device", "runner"]),
            cpu: header.find("cpu").filter(|&column| !is_number(column)),
            target: label(&["target"]),
        };
        let (unit, category) = (label(&["unit", "units", "time unit"]), label(&["category", "group"]));
        let (failure, status) =
            (label(&["failure", "error message", "error"]), label(&["status", "outcome"]));
        let failure = failure.filter(|&column| !is_number(column));
        let taken = [run.date, run.clock, run.commit, run.branch, run.machine, run.cpu, run.target];
        let taken = [&taken[..], &[unit, category, failure, status, benchmark.filter(|_| is_long)]].concat();
        let heading = |column: usize| header.names()[column].as_str();
        let free: Vec<usize> = (0..header.names().len())
            .filter(|&column| !taken.contains(&Some(column)))
            .filter(|&column| !BOOKKEEPING.iter().any(|name| simplify(name) == simplify(heading(column))))
            .collect();

        let shape = if let Some(benchmark) = benchmark.filter(|_| is_long) {
            let is_named = |column: usize, name: &str| {
                let stem = heading(column).split(['(', '[']).next().unwrap_or_default();
                simplify(split_heading(stem.trim()).0) == simplify(name)
            };
            let named =
                VALUE.iter().find_map(|name| free.iter().copied().find(|&column| is_named(column, name)));
            let days: Vec<usize> =
                free.iter().copied().filter(|&column| is_date(split_day(heading(column)).0)).collect();
            match (named, free.as_slice()) {
                _ if !days.is_empty() => Shape::ByDay { benchmark, days },
                (Some(value), _) | (None, &[value]) => Shape::Long { benchmark, value },
                _ => bail!("{name} has no column \"value\"; its columns are {}", header.names().join(", ")),
            }
        } else if run.date.or(run.commit).is_some() && !free.is_empty() {
            Shape::Wide { benchmarks: free }
        } else {
            bail!(
                "{name} is in no known format. A table needs the columns \"benchmark\" and \"value\", \
                 or \"date\" or \"commit\" and one for each benchmark"
            );
        };
        Ok(Self { run, shape, unit, category, failure, status })
    }
}
