//! The stored runs, arranged as series that may be compared.

mod cadence;
mod order;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::Serialize;

use crate::config::{Config, Pattern, Settings};
use crate::machine::Machine;
use crate::store::Processors;
use crate::{category, digest, direction};

/// A machine, a target and a line of development. Results are compared only within one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Testbed {
    #[serde(rename = "machine")]
    pub machine_name: String,
    pub cpu: String,
    pub target: String,
    /// Empty for the trunk.
    pub branch: String,
}

impl Testbed {
    pub fn machine(&self) -> Machine {
        Machine { name: self.machine_name.clone(), cpu: self.cpu.clone() }
    }

    /// The same in every database, for addresses.
    pub fn id(&self) -> String {
        digest([&*self.machine_name, &self.cpu, &self.target, &self.branch].join("\0"), 10)
    }

    pub fn label(&self) -> String {
        let mut label = self.machine().to_string();
        for (lead, part) in [(", ", &self.target), (", branch ", &self.branch)] {
            if !part.is_empty() {
                label.extend([lead, part]);
            }
        }
        label
    }
}

#[derive(Clone, Debug)]
pub struct RunInfo {
    pub id: i64,
    pub date: Timestamp,
    /// The date of its place in the history, which never goes backwards. It is earlier than `date`
    /// for an old commit that was measured late.
    pub reached: Timestamp,
    pub commit: String,
    /// Where a checkout has placed the commit among the others.
    committed_ms: Option<i64>,
    /// Whether it is one machine's share of a sweep. Its other benchmarks ran elsewhere.
    pub is_share: bool,
    /// See [`Run::key`](crate::store::Run::key).
    pub key: String,
}

/// A value in the run at this index of [`History::runs`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub run: usize,
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Series {
    /// The benchmark's row in the database.
    pub id: i64,
    pub benchmark: String,
    pub unit: String,
    pub category: String,
    pub higher_is_better: bool,
    pub settings: Settings,
    pub points: Vec<Point>,
    /// The runs in which it gave no value, and why.
    pub failures: Vec<(usize, String)>,
}

impl Series {
    pub fn value_at(&self, run: usize) -> Option<f64> {
        let index = self.points.binary_search_by_key(&run, |point| point.run).ok()?;
        Some(self.points[index].value)
    }

    pub fn failure_at(&self, run: usize) -> Option<&str> {
        let index = self.failures.binary_search_by_key(&run, |(run, _)| *run).ok()?;
        Some(&self.failures[index].1)
    }
}

/// Everything measured on one testbed: runs in the order of their commits, series by name.
#[derive(Clone, Debug)]
pub struct History {
    pub testbed: Testbed,
    pub runs: Vec<RunInfo>,
    pub series: Vec<Series>,
}

/// Which testbeds to load.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub machine: Pattern,
    pub target: Pattern,
    /// `None` is the trunk alone.
    pub branch: Option<Pattern>,
}

impl Selection {
    pub fn everything() -> Self {
        Self { branch: Some(Pattern::default()), ..Self::default() }
    }

    fn holds(&self, testbed: &Testbed, stored_branch: &str) -> bool {
        self.machine.matches(&testbed.machine_name)
            && self.target.matches(&testbed.target)
            && self.branch.as_ref().map_or(testbed.branch.is_empty(), |branch| branch.matches(stored_branch))
    }
}

/// The runs of the selected testbeds, without their results.
pub(crate) fn runs(
    db: &Connection,
    config: &Config,
    selection: &Selection,
) -> Result<BTreeMap<Testbed, Vec<RunInfo>>> {
    let mut testbeds: BTreeMap<Testbed, Vec<RunInfo>> = BTreeMap::new();
    let processors = Processors::load(db)?;
    let mut query = db.prepare(
        "SELECT runs.id, runs.date_ms, git_commit, name, cpu, target, branch,
                source = 'sweep' AND count(*) OVER (PARTITION BY key) > 1, key, commits.date_ms
         FROM runs JOIN machines ON machines.id = machine_id LEFT JOIN commits USING (git_commit)
         ORDER BY runs.date_ms, runs.id",
    )?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let (id, stored_branch): (i64, String) = (row.get(0)?, row.get(6)?);
        let branch =
            if config.trunk.contains(&stored_branch) { String::new() } else { stored_branch.clone() };
        let Machine { name, cpu } = processors.complete(Machine { name: row.get(3)?, cpu: row.get(4)? }, id);
        let testbed = Testbed { machine_name: name, cpu, target: row.get(5)?, branch };
        if selection.holds(&testbed, &stored_branch) {
            let date = Timestamp::from_millisecond(row.get(1)?)?;
            let run = RunInfo {
                id,
                date,
                reached: date,
                commit: row.get(2)?,
                committed_ms: row.get(9)?,
                is_share: row.get(7)?,
                key: row.get(8)?,
            };
            testbeds.entry(testbed).or_default().push(run);
        }
    }
    Ok(testbeds.into_iter().map(|(testbed, runs)| (testbed, order::by_commit(runs))).collect())
}

/// Loads the selected testbeds. Call it inside [`Store::read`](crate::store::Store::read).
pub fn load(db: &Connection, config: &Config, selection: &Selection) -> Result<Vec<History>> {
    let testbeds = runs(db, config, selection)?.into_iter();
    testbeds.map(|(testbed, runs)| load_series(db, config, testbed, runs)).collect()
}

fn load_series(db: &Connection, config: &Config, testbed: Testbed, runs: Vec<RunInfo>) -> Result<History> {
    let mut series: Vec<Series> = Vec::new();
    let mut index_of = HashMap::new();
    let mut query = db.prepare_cached("SELECT benchmark_id, value, failure FROM results WHERE run_id = ?")?;
    for (run, info) in runs.iter().enumerate() {
        let mut rows = query.query([info.id])?;
        while let Some(row) = rows.next()? {
            let id: i64 = row.get(0)?;
            let index = *index_of.entry(id).or_insert(series.len());
            if index == series.len() {
                series.push(empty_series(db, config, &testbed, id)?);
            }
            match row.get(1)? {
                Some(value) => series[index].points.push(Point { run, value }),
                None => series[index].failures.push((run, row.get(2)?)),
            }
        }
    }
    series.sort_by(|a, b| (&a.benchmark, &a.unit).cmp(&(&b.benchmark, &b.unit)));
    Ok(History { testbed, runs, series })
}

fn empty_series(db: &Connection, config: &Config, testbed: &Testbed, id: i64) -> Result<Series> {
    let (benchmark, unit, higher_is_better, stored_category): (String, String, Option<bool>, String) = db
        .prepare_cached("SELECT name, unit, higher_is_said_better, category FROM benchmarks WHERE id = ?")?
        .query_row([id], |row| row.try_into())
        .context("a result refers to a benchmark that the database lacks")?;
    let settings = config.settings(&benchmark, &testbed.machine_name, &testbed.target);
    let category = (settings.category.clone())
        .or(Some(stored_category).filter(|category| !category.is_empty()))
        .unwrap_or_else(|| category::of(&benchmark));
    let higher_is_better =
        direction::is_higher_better(&benchmark, &unit, settings.higher_is_better.or(higher_is_better));
    Ok(Series {
        id,
        benchmark,
        unit,
        category,
        higher_is_better,
        settings,
        points: Vec::new(),
        failures: Vec::new(),
    })
}
