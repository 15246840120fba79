//! Runs and their measurements: the tracker's input, whoever measured them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::Renames;
use crate::git::Revision;
use crate::machine::Machine;
use crate::words;

/// The longest name of a benchmark, machine, target, commit or branch.
const MAX_NAME_BYTES: usize = 2000;

/// Benchmarks measured together: one commit, on one machine, for one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Runs of one machine and target that share a key are one run, as a sweep's shards are.
    /// Without one, the date, commit and branch together are the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub date: Timestamp,
    #[serde(default)]
    pub commit: String,
    #[serde(default)]
    pub branch: String,
    #[serde(default)]
    pub machine: Machine,
    #[serde(default)]
    pub target: String,
    /// What measured it, such as `sweep`, `bench` or `hyperfine`.
    #[serde(default)]
    pub source: String,
    pub results: Vec<Measurement>,
}

impl Run {
    /// An empty run dated now, on this machine, at the current commit.
    pub fn here(source: &str, target: &str) -> Self {
        let Revision { commit, branch } = Revision::current();
        Self {
            key: None,
            date: Timestamp::now(),
            commit,
            branch,
            machine: Machine::current(),
            target: target.to_owned(),
            source: source.to_owned(),
            results: Vec::new(),
        }
    }

    pub(crate) fn effective_key(&self) -> String {
        self.key.clone().unwrap_or_else(|| self.default_key())
    }

    fn default_key(&self) -> String {
        format!("{} {} {}", self.date.as_millisecond(), self.commit, self.branch)
    }
}

/// One benchmark's samples in one run, or why there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub benchmark: String,
    /// `ns` for every time; empty when unknown.
    #[serde(default)]
    pub unit: String,
    /// Only if a source or a user has said it; otherwise the unit and the name decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub higher_is_better: Option<bool>,
    /// A group to filter by. When empty, the tracker derives one from the name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub category: String,
    #[serde(default)]
    pub samples: Vec<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Measurement {
    /// Times in nanoseconds.
    pub fn timed(benchmark: impl Into<String>, samples: Vec<f64>) -> Self {
        Self { benchmark: benchmark.into(), unit: "ns".to_owned(), samples, ..Self::default() }
    }

    pub(crate) fn has_negative_time(&self) -> bool {
        self.unit == "ns" && self.samples.iter().any(|&sample| sample < 0.0)
    }

    /// A benchmark that should have given a time.
    pub fn failed(benchmark: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { failure: Some(reason.into()), ..Self::timed(benchmark, Vec::new()) }
    }
}

/// What to do with a result that contradicts the stored one of its benchmark and run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Differing {
    #[default]
    Refuse,
    /// It is a correction.
    Replace,
    /// It holds further samples.
    Add,
}

/// What a call to [`record_runs`] changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recorded {
    pub new_runs: usize,
    pub new_results: usize,
    /// Results that gained samples or a failure, or were replaced.
    pub updated_results: usize,
    pub known_results: usize,
}

impl std::iter::Sum for Recorded {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            new_runs: a.new_runs + b.new_runs,
            new_results: a.new_results + b.new_results,
            updated_results: a.updated_results + b.updated_results,
            known_results: a.known_results + b.known_results,
        })
    }
}

/// The middle value, or the mean of the middle two.
pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// The row of `machine`, made if it is new.
pub fn machine_id(db: &Connection, machine: &Machine) -> Result<i64> {
    let mut upsert = db.prepare_cached(
        "INSERT INTO machines (name, cpu) VALUES (?, ?) ON CONFLICT DO UPDATE SET name = name RETURNING id",
    )?;
    Ok(upsert.query_row((&machine.name, &machine.cpu), |row| row.get(0))?)
}

/// Stores runs, inside the caller's [`Store::write`](super::Store::write).
///
/// Recording the same run again changes nothing, and recording more of it adds only what is new.
pub fn record_runs(db: &Connection, runs: &[Run], differing: Differing) -> Result<Recorded> {
    let runs = Renames::load(db)?.applied(runs);
    let mut recorded = Recorded::default();
    let mut benchmark_ids = HashMap::new();
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)")?;
    for run in runs.iter() {
        let run_id = run_id(db, run, &mut recorded)?;
        for result in &run.results {
            let name = &result.benchmark;
            ensure!(result.samples.iter().all(|x| x.is_finite()), "{name:?} has a sample that is not finite");
            ensure!(
                !result.samples.is_empty() || result.failure.is_some(),
                "{name:?} has neither samples nor a failure"
            );
            let id = match benchmark_ids.get(&(name, &result.unit)) {
                Some(&id) => id,
                None => *benchmark_ids.entry((name, &result.unit)).or_insert(benchmark_id(db, result)?),
            };
            let (value, samples) = stored_form(&result.samples)?;
            if insert.execute(params![run_id, id, value, samples, result.failure])? == 1 {
                recorded.new_results += 1;
            } else if merge_result(db, run_id, id, result, differing)
                .with_context(|| format!("{name:?} in the run of {}", words::date(run.date)))?
            {
                recorded.updated_results += 1;
            } else {
                recorded.known_results += 1;
            }
        }
    }
    if recorded.new_runs + recorded.new_results + recorded.updated_results > 0 {
        note_edit(db)?;
    }
    Ok(recorded)
}

/// Deletes a run with its results. Returns whether there was one.
pub(crate) fn remove_run(db: &Connection, id: i64) -> Result<bool> {
    note_edit(db)?;
    Ok(db.execute("DELETE FROM runs WHERE id = ?", [id])? > 0)
}

pub(crate) fn note_edit(db: &Connection) -> Result<()> {
    Ok(db.execute("UPDATE history_edits SET count = count + 1", []).map(drop)?)
}

/// A number that changes whenever runs or results do.
pub fn history_edits(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT count FROM history_edits", [], |row| row.get(0))?)
}

/// The row of `run`, if it has been recorded.
pub fn find_run(db: &Connection, run: &Run) -> Result<Option<i64>> {
    let mut find = db.prepare_cached(
        "SELECT runs.id FROM runs JOIN machines ON machines.id = machine_id
         WHERE name = ? AND cpu = ? AND target = ? AND key = ?",
    )?;
    let identity = (&run.machine.name, &run.machine.cpu, &run.target, run.effective_key());
    Ok(find.query_row(identity, |row| row.get(0)).optional()?)
}

pub(super) fn check_length(what: &str, name: &str) -> Result<()> {
    ensure!(name.len() <= MAX_NAME_BYTES, "a {what} of {} bytes; the limit is {MAX_NAME_BYTES}", name.len());
    Ok(())
}

fn run_id(db: &Connection, run: &Run, recorded: &mut Recorded) -> Result<i64> {
    check_length("machine name", &run.machine.name)?;
    check_length("target", &run.target)?;
    check_length("commit", &run.commit)?;
    check_length("branch", &run.branch)?;
    if let Some(id) = find_run(db, run)? {
        return Ok(id);
    }
    let machine = machine_id(db, &run.machine)?;
    db.prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        machine,
        run.target,
        run.effective_key(),
        run.date.as_millisecond(),
        run.commit,
        run.branch,
        run.source
    ])?;
    recorded.new_runs += 1;
    Ok(db.last_insert_rowid())
}

fn benchmark_id(db: &Connection, result: &Measurement) -> Result<i64> {
    ensure!(!result.benchmark.is_empty(), "a result has no benchmark name");
    check_length("benchmark name", &result.benchmark)?;
    let mut upsert = db.prepare_cached(
        "INSERT INTO benchmarks VALUES (NULL, ?1, ?2, ?4, ?3)
         ON CONFLICT DO UPDATE
         SET category = iif(?4 = '', category, ?4), higher_is_said_better = coalesce(?3, higher_is_said_better)
         RETURNING id",
    )?;
    let values = params![result.benchmark, result.unit, result.higher_is_better, result.category];
    Ok(upsert.query_row(values, |row| row.get(0))?)
}

fn stored_form(samples: &[f64]) -> Result<(Option<f64>, Option<String>)> {
    let list = (samples.len() > 1).then(|| serde_json::to_string(samples)).transpose()?;
    Ok((median(samples), list))
}

/// Reads a row that starts with `value, samples`.
fn stored_samples(row: &Row) -> Result<Vec<f64>> {
    match row.get::<_, Option<String>>(1)? {
        Some(list) => serde_json::from_str(&list).context("the database holds damaged samples"),
        None => Ok(Vec::from_iter(row.get::<_, Option<f64>>(0)?)),
    }
}

/// A result that holds all of the stored one has grown, and one that the stored one holds is known.
/// Any other differs. Returns whether the stored one changed.
fn merge_result(
    db: &Connection,
    run: i64,
    benchmark: i64,
    result: &Measurement,
    differing: Differing,
) -> Result<bool> {
    let mut find = db.prepare_cached(
        "SELECT value, samples, failure FROM results WHERE run_id = ? AND benchmark_id = ?",
    )?;
    let mut rows = find.query((run, benchmark))?;
    let row = rows.next()?.context("a result vanished during its transaction")?;
    let old_samples = stored_samples(row)?;
    let old_failure: Option<String> = row.get(2)?;
    drop(rows);

    let mut samples = old_samples.clone();
    let mut unmatched: HashMap<u64, usize> = HashMap::new();
    for sample in &samples {
        *unmatched.entry(sample.to_bits()).or_default() += 1;
    }
    for &sample in &result.samples {
        match unmatched.get_mut(&sample.to_bits()) {
            Some(count) if *count > 0 => *count -= 1,
            _ => samples.push(sample),
        }
    }
    let mut failure = old_failure.as_ref().or(result.failure.as_ref());
    let adds = samples.len() > old_samples.len() || failure != old_failure.as_ref();
    let lacks =
        unmatched.values().any(|&count| count > 0) || old_failure.is_some() && result.failure.is_none();
    match differing {
        Differing::Replace if lacks => (samples, failure) = (result.samples.clone(), result.failure.as_ref()),
        Differing::Refuse if lacks && adds => {
            let shown = |samples: &[f64]| {
                median(samples).map_or("a failure".to_owned(), |it| {
                    format!("{it} {}", result.unit).trim_end().to_owned()
                })
            };
            bail!(
                "it is stored as {}, and is now {}; pass --differing replace for a correction, or \
                 --differing add for further samples",
                shown(&old_samples),
                shown(&result.samples)
            );
        }
        _ if !adds => return Ok(false),
        _ => {}
    }
    let (value, list) = stored_form(&samples)?;
    db.prepare_cached("REPLACE INTO results VALUES (?, ?, ?, ?, ?)")?
        .execute(params![run, benchmark, value, list, failure])?;
    Ok(true)
}

/// Visits every stored run and its row, oldest first. Recording them elsewhere gives the same history.
pub fn for_each_run(db: &Connection, mut visit: impl FnMut(i64, Run) -> Result<()>) -> Result<()> {
    for (id, run) in runs_without_results(db)? {
        visit(id, Run { results: results_of(db, id)?, ..run })?;
    }
    Ok(())
}

pub(super) fn runs_without_results(db: &Connection) -> Result<Vec<(i64, Run)>> {
    let mut runs = db.prepare(
        "SELECT runs.id, key, date_ms, git_commit, branch, name, cpu, target, source
         FROM runs JOIN machines ON machines.id = machine_id ORDER BY date_ms, runs.id",
    )?;
    let rows = runs.query_and_then([], |row| {
        let mut run = Run {
            key: None,
            date: Timestamp::from_millisecond(row.get(2)?)?,
            commit: row.get(3)?,
            branch: row.get(4)?,
            machine: Machine { name: row.get(5)?, cpu: row.get(6)? },
            target: row.get(7)?,
            source: row.get(8)?,
            results: Vec::new(),
        };
        run.key = Some(row.get(1)?).filter(|key| *key != run.default_key());
        Ok((row.get(0)?, run))
    })?;
    rows.collect()
}

pub(super) fn results_of(db: &Connection, run: i64) -> Result<Vec<Measurement>> {
    let mut results = db.prepare_cached(
        "SELECT value, samples, failure, name, unit, higher_is_said_better, category
         FROM results JOIN benchmarks ON benchmarks.id = benchmark_id WHERE run_id = ? ORDER BY name, unit",
    )?;
    let measurements = results.query_and_then([run], |row| {
        Ok(Measurement {
            samples: stored_samples(row)?,
            failure: row.get(2)?,
            benchmark: row.get(3)?,
            unit: row.get(4)?,
            higher_is_better: row.get(5)?,
            category: row.get(6)?,
        })
    })?;
    measurements.collect()
}
