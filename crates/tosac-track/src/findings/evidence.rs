//! What an analysis shows, in the terms in which people get it.

use jiff::Timestamp;
use serde::Serialize;

use super::Kind;
use crate::commits::Suspect;
use crate::detect::{Analysis, MachineEvent, Outage, Rule, Shift, relative_change};
use crate::history::Testbed;
use crate::words;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Regression,
    Improvement,
}

impl Direction {
    pub fn of(before: f64, after: f64, higher_is_better: bool) -> Self {
        if (after > before) == higher_is_better { Self::Improvement } else { Self::Regression }
    }
}

/// One benchmark's move to a new level.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub benchmark: String,
    /// The first commit measured at the new level.
    pub commit: String,
    /// The last commit measured at the old one.
    pub last_good: String,
    pub before: f64,
    pub after: f64,
    /// Infinite, and so `null` in JSON, for a change from zero.
    pub percent: f64,
    pub unit: String,
    pub direction: Direction,
    pub rule: Rule,
    pub category: String,
    pub date: Timestamp,
    pub run: i64,
    /// When a later change brought the old level back.
    pub recovered: Option<Timestamp>,
    /// Its id, within an alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<i64>,
    #[serde(flatten)]
    pub testbed: Testbed,
    /// The commits after `last_good` up to `commit`, likeliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
}

/// A benchmark that started to fail or went missing.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub benchmark: String,
    /// `None` for one that is missing.
    pub reason: Option<String>,
    pub last_good: Option<String>,
    pub recovered: Option<Timestamp>,
    /// Its id, within an alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Evidence {
    Change(Box<Change>),
    Failure(Failure),
    /// This many runs in a row gave no result at all.
    NoResults(usize),
    MachineEvent(MachineEvent),
    /// No run has followed this one in time.
    Stopped,
    Withdrawn,
}

/// Evidence that has no identity yet. Runs are indices into the history's.
pub(super) struct Observation<'a> {
    pub kind: Kind,
    pub benchmark: &'a str,
    pub unit: &'a str,
    pub run: usize,
    /// The first run in which it no longer holds.
    pub end: usize,
    pub last_good_run: Option<usize>,
    /// The run with which it shows, as far as that can be told afterwards.
    pub known_run: usize,
    pub percent: Option<f64>,
    pub summary: String,
    pub evidence: Evidence,
}

impl Observation<'_> {
    pub fn of_runs(kind: Kind, run: usize, end: usize, summary: String, evidence: Evidence) -> Self {
        let last_good_run = run.checked_sub(1);
        let (benchmark, unit) = ("", "");
        Self {
            kind,
            benchmark,
            unit,
            run,
            end,
            last_good_run,
            known_run: run,
            percent: None,
            summary,
            evidence,
        }
    }
}

impl Analysis {
    pub fn change(&self, shift: &Shift) -> Change {
        let (series, runs) = (&self.history.series[shift.series], &self.history.runs);
        Change {
            benchmark: series.benchmark.clone(),
            commit: runs[shift.run].commit.clone(),
            last_good: runs[shift.last_good_run].commit.clone(),
            before: shift.before,
            after: shift.after,
            percent: relative_change(shift.before, shift.after) * 100.0,
            unit: series.unit.clone(),
            direction: Direction::of(shift.before, shift.after, series.higher_is_better),
            rule: shift.rule,
            category: series.category.clone(),
            date: runs[shift.run].date,
            run: runs[shift.run].id,
            recovered: shift.recovered_run.map(|run| runs[run].date),
            finding: None,
            testbed: self.history.testbed.clone(),
            suspects: Vec::new(),
        }
    }

    fn failure(&self, outage: &Outage) -> Failure {
        let runs = &self.history.runs;
        Failure {
            benchmark: self.history.series[outage.series].benchmark.clone(),
            reason: outage.failure.clone(),
            last_good: outage.last_good_run.map(|run| runs[run].commit.clone()),
            recovered: outage.recovered_run.map(|run| runs[run].date),
            finding: None,
        }
    }

    pub(super) fn observations(&self) -> Vec<Observation<'_>> {
        let history = &self.history;
        let changes = self.shifts.iter().map(|shift| {
            let (series, change) = (&history.series[shift.series], self.change(shift));
            Observation {
                kind: match change.direction {
                    Direction::Regression => Kind::Regression,
                    Direction::Improvement => Kind::Improvement,
                },
                benchmark: &series.benchmark,
                unit: &series.unit,
                run: shift.run,
                end: shift.end_run,
                last_good_run: Some(shift.last_good_run),
                known_run: shift.known_run,
                percent: Some(change.percent).filter(|percent| percent.is_finite()),
                summary: format!("{} {}", series.benchmark, words::percent(change.percent)),
                evidence: Evidence::Change(Box::new(change)),
            }
        });
        let failures = self.outages.iter().filter_map(|outage| {
            let series = &history.series[outage.series];
            let state = if outage.failure.is_some() { "failing" } else { "missing" };
            Some(Observation {
                known_run: outage.known_run?,
                kind: Kind::Failure,
                benchmark: &series.benchmark,
                unit: &series.unit,
                run: outage.run,
                end: outage.recovered_run.unwrap_or(history.runs.len()),
                last_good_run: outage.last_good_run,
                percent: None,
                summary: format!("{} {state}", series.benchmark),
                evidence: Evidence::Failure(self.failure(outage)),
            })
        });
        let empty = self.empty_stretches.iter().map(|&(run, length)| {
            let summary = format!("no results in {}", words::count(length, "run"));
            Observation::of_runs(Kind::NoResults, run, run + length, summary, Evidence::NoResults(length))
        });
        let events = self.machine_events.iter().map(|event| {
            let summary = format!(
                "machine event: {} moved by about {} for {} and came back",
                words::count(event.benchmarks, "benchmark"),
                words::percent(event.percent),
                words::count(event.runs.len(), "run"),
            );
            let (run, end) = (event.runs[0], event.runs[event.runs.len() - 1] + 1);
            Observation::of_runs(Kind::MachineEvent, run, end, summary, Evidence::MachineEvent(event.clone()))
        });
        changes.chain(failures).chain(empty).chain(events).collect()
    }
}
