//! The gate for a pull request: its results against those of its merge base.

mod measured;
mod recorded;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

pub use measured::by_measuring;
pub use recorded::{Ancestry, against_history, stored_runs};

use crate::alerts::Direction;
use crate::config::Config;
use crate::detect::relative_change;
use crate::document::{Block, Document, Text};
use crate::git;
use crate::report::{commit_text, percent_text};
use crate::words;

/// The chance allowed that noise alone fails a check, shared out among its benchmarks.
const FALSE_ALARMS: f64 = 0.001;
const MAX_ROWS: usize = 50;

/// How many standard errors noise may explain when `benchmarks` are tested at once.
fn critical_value(degrees_of_freedom: f64, benchmarks: usize) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom.max(1.0))
        .map_or(f64::INFINITY, |t| -t.inverse_cdf(FALSE_ALARMS / benchmarks.max(1) as f64))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Failing,
    Regression,
    Missing,
    Improvement,
    New,
    Unchanged,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub benchmark: String,
    pub status: Status,
    pub unit: String,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub percent: Option<f64>,
    /// The smallest change, in percent, that would count.
    pub limit: Option<f64>,
    pub failure: Option<String>,
}

impl Row {
    fn of(benchmark: &str, unit: &str, status: Status) -> Self {
        let (benchmark, unit) = (benchmark.to_owned(), unit.to_owned());
        Self { benchmark, status, unit, before: None, after: None, percent: None, limit: None, failure: None }
    }

    /// `limit` is a fraction, and `counts` whether the change is past it.
    fn compared(self, before: f64, after: f64, limit: f64, counts: bool, higher_is_better: bool) -> Self {
        let status = match Direction::of(before, after, higher_is_better) {
            _ if !counts => Status::Unchanged,
            Direction::Regression => Status::Regression,
            Direction::Improvement => Status::Improvement,
        };
        let percent = Some(relative_change(before, after) * 100.0);
        Self { status, before: Some(before), after: Some(after), percent, limit: Some(limit * 100.0), ..self }
    }

    fn cells(&self) -> Vec<Text> {
        let value = |value: Option<f64>| {
            value.map(|value| words::value(value, &self.unit)).unwrap_or_default().into()
        };
        let percent = self.percent.unwrap_or_default();
        let change = match self.status {
            Status::Failing => format!("fails: {}", self.failure.as_deref().unwrap_or_default()).into(),
            Status::Regression => percent_text(percent, Direction::Regression),
            Status::Improvement => percent_text(percent, Direction::Improvement),
            Status::Missing => "missing".into(),
            Status::New => "new".into(),
            Status::Unchanged => words::percent(percent).into(),
        };
        let limit = self.limit.map(|limit| format!("{limit:.1} %")).unwrap_or_default();
        vec![self.benchmark.as_str().into(), value(self.before), value(self.after), change, limit.into()]
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub passed: bool,
    pub base: String,
    pub head: String,
    pub notes: Vec<String>,
    /// The worst news first.
    pub benchmarks: Vec<Row>,
}

impl Check {
    fn new(base: &str, head: &str, notes: Vec<String>, mut benchmarks: Vec<Row>) -> Self {
        let size = |row: &Row| row.percent.unwrap_or_default().abs();
        benchmarks.sort_by(|a, b| a.status.cmp(&b.status).then(size(b).total_cmp(&size(a))));
        let passed = benchmarks.iter().all(|row| row.status > Status::Missing);
        Self { passed, base: base.to_owned(), head: head.to_owned(), notes, benchmarks }
    }

    /// For a pull request that removes benchmarks, or that measures only some.
    pub fn allow_missing(&mut self) {
        self.passed = self.benchmarks.iter().all(|row| row.status >= Status::Missing);
    }

    pub fn summary(&self, config: &Config) -> Document {
        let with = |status| self.benchmarks.iter().filter(move |row| row.status == status);
        let mut document =
            Document::new(format!("Performance check {}", if self.passed { "passed" } else { "failed" }));
        let counts = format!(
            ": {}, {} failing, {}, {} unchanged.",
            words::count(with(Status::Regression).count(), "regression"),
            with(Status::Failing).count(),
            words::count(with(Status::Improvement).count(), "improvement"),
            with(Status::Unchanged).count(),
        );
        let (head, base) = (commit_text(config, &self.head), commit_text(config, &self.base));
        document.blocks.push(Block::Paragraph(vec![
            head,
            " against its merge base ".into(),
            base,
            counts.into(),
        ]));
        self.notes.iter().for_each(|note| document.paragraph(note.as_str()));
        if let missing @ 1.. = with(Status::Missing).count() {
            let advice = if self.passed { "" } else { " If that is meant, pass --allow-missing." };
            document.paragraph(format!(
                "Measured at the base and absent here: {}.{advice}",
                words::count(missing, "benchmark")
            ));
        }
        let headings = ["Benchmark", ">Base", ">Head", ">Change", ">Limit"];
        let changed = self.benchmarks.iter().filter(|row| row.status != Status::Unchanged);
        document.table(&headings, changed.map(Row::cells), MAX_ROWS);
        if with(Status::Unchanged).next().is_some() {
            document.heading("Within their limits");
            document.table(&headings, with(Status::Unchanged).map(Row::cells), 10);
        }
        document
    }
}

/// Where `head` left `base`. Without a `base`: the pull request's target on GitHub or GitLab,
/// or else the trunk.
pub fn merge_base(repo: &Path, base: Option<&str>, head: &str, config: &Config) -> Result<String> {
    let base = match base {
        Some(base) => git::resolve(repo, base)
            .or_else(|error| git::resolve(repo, &format!("origin/{base}")).or(Err(error)))?,
        None => {
            let targets = ["GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"].map(std::env::var);
            (targets.into_iter().flatten().chain(config.trunk.iter().cloned()))
                .flat_map(|branch| [format!("origin/{branch}"), branch])
                .find_map(|branch| git::resolve(repo, &branch).ok())
                .context("cannot find the trunk; name the branch to compare with, with --base")?
        }
    };
    git::output(repo, &["merge-base", &base, head])
        .ok()
        .context("the two commits have no common ancestor; in a shallow clone, run `git fetch --unshallow`")
}
