//! Findings as people get them: one alert for each run in which something happened.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::commits::Suspect;
use crate::config::{Config, Pattern};
use crate::detect::{Analysis, MachineEvent, Outage, Rule, Shift, relative_change};
use crate::history::{self, Selection, Testbed};
use crate::store::Store;
use crate::words;

const MAX_NOTE_BYTES: usize = 2000;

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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub date: Timestamp,
    pub note: String,
}

/// All that began in one run.
#[derive(Clone, Debug, Serialize)]
pub struct Alert {
    /// The run's number, which names the alert.
    pub run: i64,
    pub date: Timestamp,
    pub commit: String,
    /// The earliest commit that any of the findings was last good at.
    pub last_good: Option<String>,
    #[serde(flatten)]
    pub testbed: Testbed,
    pub summary: String,
    pub machine_event: Option<MachineEvent>,
    /// How many runs in a row, from this one, gave no result at all.
    pub empty_runs: usize,
    /// Regressions first, the largest first.
    pub changes: Vec<Change>,
    pub failures: Vec<Failure>,
    pub acknowledged: Option<Acknowledgement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// The run's index in its history.
    #[serde(skip)]
    pub position: usize,
}

impl Alert {
    pub fn count(&self, direction: Direction) -> usize {
        self.changes.iter().filter(|change| change.direction == direction).count()
    }

    /// Whether anything got worse.
    pub fn is_bad_news(&self) -> bool {
        self.empty_runs > 0 || !self.failures.is_empty() || self.count(Direction::Regression) > 0
    }

    /// The alert with only the chosen findings, unless that leaves nothing to say.
    pub fn narrowed(mut self, benchmark: &Pattern, keep: impl Fn(&Change) -> bool) -> Option<Self> {
        self.changes.retain(|change| benchmark.matches(&change.benchmark) && keep(change));
        self.failures.retain(|failure| benchmark.matches(&failure.benchmark));
        self.summary = self.summarize();
        (!self.summary.is_empty()).then_some(self)
    }

    fn summarize(&self) -> String {
        let mut parts = Vec::new();
        if let Some(event) = &self.machine_event {
            parts.push(format!(
                "machine event: {} moved by about {} for {} and came back",
                words::count(event.benchmarks, "benchmark"),
                words::percent(event.percent),
                words::count(event.runs.len(), "run"),
            ));
        }
        if self.empty_runs > 0 {
            parts.push(format!("no results in {}", words::count(self.empty_runs, "run")));
        }
        for (direction, noun) in
            [(Direction::Regression, "regression"), (Direction::Improvement, "improvement")]
        {
            if let Some(largest) = self.changes.iter().find(|change| change.direction == direction) {
                let count = words::count(self.count(direction), noun);
                parts.push(format!("{count} ({} {})", largest.benchmark, words::percent(largest.percent)));
            }
        }
        for (has_reason, state) in [(true, "failing"), (false, "missing")] {
            let mut group = self.failures.iter().filter(|failure| failure.reason.is_some() == has_reason);
            if let Some(first) = group.next() {
                parts.push(format!("{} {state} ({})", group.count() + 1, first.benchmark));
            }
        }
        parts.join(", ")
    }
}

impl Analysis {
    /// Loads and analyses the selected testbeds.
    pub fn load(store: &Store, config: &Config, selection: &Selection) -> Result<Vec<Self>> {
        Ok(store.read(|db| history::load(db, config, selection))?.into_iter().map(Self::of).collect())
    }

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
        }
    }

    /// The alerts, oldest first.
    pub fn alerts(&self, acknowledgements: &HashMap<i64, Acknowledgement>) -> Vec<Alert> {
        #[derive(Default)]
        struct Findings<'a> {
            shifts: Vec<&'a Shift>,
            outages: Vec<&'a Outage>,
            machine_event: Option<&'a MachineEvent>,
            empty_runs: usize,
        }
        let mut by_run: BTreeMap<usize, Findings> = BTreeMap::new();
        for shift in &self.shifts {
            by_run.entry(shift.run).or_default().shifts.push(shift);
        }
        for outage in self.outages.iter().filter(|outage| !outage.is_flapping) {
            by_run.entry(outage.run).or_default().outages.push(outage);
        }
        for event in &self.machine_events {
            by_run.entry(event.runs[0]).or_default().machine_event = Some(event);
        }
        for &(run, length) in &self.empty_stretches {
            by_run.entry(run).or_default().empty_runs = length;
        }
        let runs = &self.history.runs;
        let alert = |(position, findings): (usize, Findings)| {
            let last_good = (findings.shifts.iter().map(|shift| shift.last_good_run))
                .chain(findings.outages.iter().filter_map(|outage| outage.last_good_run))
                .min()
                .or(position.checked_sub(1));
            let mut changes: Vec<Change> = findings.shifts.iter().map(|shift| self.change(shift)).collect();
            changes.sort_by(|a, b| {
                let is_good = |change: &Change| change.direction == Direction::Improvement;
                is_good(a).cmp(&is_good(b)).then(b.percent.abs().total_cmp(&a.percent.abs()))
            });
            let run = &runs[position];
            let alert = Alert {
                run: run.id,
                date: run.date,
                commit: run.commit.clone(),
                last_good: last_good.map(|run| runs[run].commit.clone()),
                testbed: self.history.testbed.clone(),
                summary: String::new(),
                machine_event: findings.machine_event.cloned(),
                empty_runs: findings.empty_runs,
                changes,
                failures: findings.outages.iter().map(|outage| self.failure(outage)).collect(),
                acknowledged: acknowledgements.get(&run.id).cloned(),
                suspects: Vec::new(),
                position,
            };
            Alert { summary: alert.summarize(), ..alert }
        };
        by_run.into_iter().map(alert).collect()
    }
}

/// The alerts of several testbeds, oldest first.
pub fn all(db: &Connection, analyses: &[Analysis]) -> Result<Vec<Alert>> {
    let acknowledgements = acknowledgements(db)?;
    let mut alerts: Vec<Alert> =
        analyses.iter().flat_map(|analysis| analysis.alerts(&acknowledgements)).collect();
    alerts.sort_by_key(|alert| alert.date);
    Ok(alerts)
}

/// By run.
pub fn acknowledgements(db: &Connection) -> Result<HashMap<i64, Acknowledgement>> {
    let mut query = db.prepare("SELECT run_id, date_ms, note FROM acknowledgements")?;
    let rows = query.query_and_then([], |row| {
        Ok((
            row.get(0)?,
            Acknowledgement { date: Timestamp::from_millisecond(row.get(1)?)?, note: row.get(2)? },
        ))
    })?;
    rows.collect()
}

/// Marks the alert of `run` as seen, or with `None` opens it again.
pub fn acknowledge(db: &Connection, run: i64, acknowledgement: Option<&Acknowledgement>) -> Result<()> {
    ensure!(db.prepare("SELECT 1 FROM runs WHERE id = ?")?.exists([run])?, "there is no run {run}");
    match acknowledgement {
        Some(Acknowledgement { date, note }) => {
            ensure!(
                note.len() <= MAX_NOTE_BYTES,
                "a note of {} bytes; the limit is {MAX_NOTE_BYTES}",
                note.len()
            );
            db.execute("REPLACE INTO acknowledgements VALUES (?, ?, ?)", (run, date.as_millisecond(), note))?
        }
        None => db.execute("DELETE FROM acknowledgements WHERE run_id = ?", [run])?,
    };
    Ok(())
}
