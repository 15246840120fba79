//! Works out from a table's headings which column means what.

use anyhow::{Context, Result, bail};

use super::Options;
use super::dates::is_date;
use super::headings::{
    BENCHMARK, BOOKKEEPING, COMMIT, COUNTED_PARAMETERS, COUNTERS, DATE, LIKELY_PARAMETERS, PARAMETERS,
    STATISTICS, VALUE, may_be_parameter,
};
use super::keys::plain;
use super::units::{is_unit, split_cell, split_heading};
use crate::table::{DecimalMark, Header, Row, simplify};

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
    /// A row is one sample of each of these columns.
    Long { benchmark: usize, values: Vec<usize> },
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
    pub better: Option<usize>,
    /// The columns that become part of each benchmark's name.
    pub keys: Vec<usize>,
    /// Those that may be further keys, for all that their headings say.
    pub unsettled: Vec<usize>,
}

/// Splits a heading such as `2025-07-16 (0eedd04)` into its date and commit.
pub(super) fn split_day(heading: &str) -> (&str, &str) {
    let bracketed = heading.strip_suffix(')').and_then(|open| open.rsplit_once('('));
    bracketed.map_or((heading, ""), |(date, commit)| (date.trim(), commit.trim()))
}

impl Layout {
    /// `first` is the first row, which settles what a heading such as `time` or `cpu` means.
    pub fn of(name: &str, header: &Header, first: Row, options: &Options) -> Result<Self> {
        let chosen = |names: &[String]| -> Result<Vec<usize>> {
            let find = |wanted: &String| {
                header.find(wanted).with_context(|| format!("{name} has no column {wanted:?}"))
            };
            names.iter().map(find).collect()
        };
        let (mut keys, values) = (chosen(&options.keys)?, chosen(&options.values)?);
        let ignored: Vec<usize> = options.ignored.iter().filter_map(|name| header.find(name)).collect();
        // What the user has placed has no other meaning.
        let (whole, header) = (header, &header.without(&[&keys[..], &values, &ignored].concat()));
        let is_number = |column: usize| looks_like_number(first.text(column));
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
        let better = header.find("better").filter(|&column| !is_number(column));
        let taken = [run.date, run.clock, run.commit, run.branch, run.machine, run.cpu, run.target];
        let taken =
            [&taken[..], &[unit, category, failure, status, better, benchmark.filter(|_| is_long)]].concat();
        let heading = |column: usize| whole.names()[column].as_str();
        let is_word =
            |column| !is_number(column) && first.number(column).is_err() && !says_failure(first.text(column));
        let whole_number = |column| plain(first.text(column)).parse::<u64>().ok();
        let is_bookkeeping = |column| match heading(column) {
            heading if COUNTERS.has(heading) => {
                is_long || whole_number(column).is_some_and(|it| it <= 1) || is_word(column)
            }
            heading => {
                BOOKKEEPING.has(heading) || simplify(heading) == "build" && whole_number(column).is_some()
            }
        };
        let is_parameter = |&column: &usize| match heading(column) {
            heading if COUNTED_PARAMETERS.has(heading) => is_long || whole_number(column).is_some(),
            heading => {
                PARAMETERS.has(heading) && (is_long || is_word(column)) || heading.starts_with("parameter_")
            }
        };
        let (parameters, mut free): (Vec<usize>, Vec<usize>) = (0..header.names().len())
            .filter(|&column| !taken.contains(&Some(column)) && !simplify(&header.names()[column]).is_empty())
            .filter(|&column| !is_bookkeeping(column))
            .partition(is_parameter);
        keys.extend(parameters);

        let shape = if let Some(benchmark) = benchmark.filter(|_| is_long) {
            free.retain(|&column| !DATE.iter().any(|name| simplify(name) == simplify(heading(column))));
            let is_named = |column: usize, name: &str| simplify(stem(heading(column))) == simplify(name);
            let named = VALUE.iter().find_map(|name| free.iter().copied().find(|&it| is_named(it, name)));
            // Beside a column that has a unit, `size` is a setting. Otherwise it may be the figure.
            let has_unit =
                |&column: &usize| split_heading(heading(column)).1.is_some() || is_unit(heading(column));
            let is_setting = |column| {
                LIKELY_PARAMETERS.has(heading(column)) && (is_word(column) || free.iter().any(has_unit))
            };
            let figures = free.iter().copied().filter(|&column| !is_setting(column));
            let days: Vec<usize> =
                free.iter().copied().filter(|&column| is_date(split_day(heading(column)).0)).collect();
            match (named, figures.collect::<Vec<_>>().as_slice()) {
                _ if !values.is_empty() => Shape::Long { benchmark, values },
                _ if !days.is_empty() => Shape::ByDay { benchmark, days },
                (Some(value), _) | (None, &[value]) => Shape::Long { benchmark, values: vec![value] },
                _ => bail!(
                    "{name} has no column \"value\"; name one with --value. Its columns are {}",
                    whole.names().join(", ")
                ),
            }
        } else if (run.date.or(run.commit).is_some() || !keys.is_empty())
            && !(free.is_empty() && values.is_empty())
        {
            Shape::Wide { benchmarks: if values.is_empty() { free.clone() } else { values } }
        } else {
            bail!(
                "{name} is in no known format. A table needs the columns \"benchmark\" and \"value\", \
                 or \"date\" or \"commit\" and one for each benchmark"
            );
        };
        free.retain(|&column| match &shape {
            Shape::Wide { benchmarks } if benchmarks.contains(&column) => {
                options.values.is_empty() && (may_be_parameter(heading(column)) || is_word(column))
            }
            Shape::Wide { .. } => !is_number(column) || may_be_parameter(heading(column)),
            _ => !shape.figures().contains(&column) && !STATISTICS.has(stem(heading(column))),
        });
        Ok(Self { run, shape, unit, category, failure, status, better, keys, unsettled: free })
    }

    /// Makes keys of `columns`.
    pub fn add_keys(&mut self, columns: &[usize]) {
        self.keys.extend(columns);
        self.unsettled.retain(|column| !columns.contains(column));
        if let Shape::Wide { benchmarks } = &mut self.shape {
            benchmarks.retain(|column| !columns.contains(column));
        }
    }
}

impl Shape {
    /// The columns that hold measurements.
    pub fn figures(&self) -> &[usize] {
        let (Self::Long { values: columns, .. }
        | Self::Wide { benchmarks: columns }
        | Self::ByDay { days: columns, .. }) = self;
        columns
    }

    pub fn benchmark(&self) -> Option<usize> {
        match self {
            Self::Long { benchmark, .. } | Self::ByDay { benchmark, .. } => Some(*benchmark),
            Self::Wide { .. } => None,
        }
    }
}

/// A heading without its unit or any other remark in brackets.
pub(super) fn stem(heading: &str) -> &str {
    split_heading(heading.split(['(', '[']).next().unwrap_or_default().trim()).0
}

pub(super) fn looks_like_number(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.parse(split_cell(cell).0).is_some())
}

pub(super) fn says_failure(text: &str) -> bool {
    const WORDS: [&str; 7] = ["fail", "error", "crash", "timeout", "timed out", "hang", "oom"];
    !text.starts_with(|c: char| c.is_ascii_digit()) && {
        let text = text.to_lowercase();
        WORDS.iter().any(|word| text.starts_with(word))
    }
}
