//! The tracker's own file format: the whole history, in a form that `import` reads back.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::alerts::{self, Acknowledgement};
use crate::store::{Run, find_run, for_each_run};
use crate::table::CsvWriter;

pub(crate) const FORMAT: &str = "tosac-track";
const VERSION: u32 = 1;

/// What people and messages did about one run's alert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handling {
    /// An index into the file's runs.
    run: usize,
    acknowledged: Option<Acknowledgement>,
    /// Subscriber, benchmark and kind of news.
    #[serde(default)]
    deliveries: Vec<(String, String, String)>,
}

#[derive(Deserialize)]
pub(crate) struct Archive {
    version: u32,
    pub runs: Vec<Run>,
    #[serde(default)]
    pub handling: Vec<Handling>,
}

impl Archive {
    pub fn parse(text: &str) -> Result<Self> {
        let archive: Self = serde_json::from_str(text)?;
        ensure!(archive.version == VERSION, "it has version {}; this tosac reads {VERSION}", archive.version);
        Ok(archive)
    }
}

impl Handling {
    /// Stores this, once `runs` are stored.
    pub fn restore(&self, db: &Connection, runs: &[Run]) -> Result<()> {
        let run = runs.get(self.run).with_context(|| format!("there is no run at index {}", self.run))?;
        let id = find_run(db, run)?.context("a run vanished during its transaction")?;
        if self.acknowledged.is_some() {
            alerts::acknowledge(db, id, self.acknowledged.as_ref())?;
        }
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, ?)")?;
        for (subscriber, benchmark, news) in &self.deliveries {
            insert.execute((subscriber, id, benchmark, news))?;
        }
        Ok(())
    }
}

/// Writes everything as JSON, one run to a line.
pub fn write_json(db: &Connection, mut output: impl Write) -> Result<()> {
    let mut acknowledgements = alerts::acknowledgements(db)?;
    let mut deliveries: HashMap<i64, Vec<_>> = HashMap::new();
    let mut query = db.prepare("SELECT subscriber, benchmark, news, run_id FROM deliveries")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        deliveries.entry(row.get(3)?).or_default().push((row.get(0)?, row.get(1)?, row.get(2)?));
    }

    write!(output, r#"{{"format":"{FORMAT}","version":{VERSION},"runs":["#)?;
    let mut handling = Vec::new();
    let mut index = 0;
    for_each_run(db, |id, run| {
        output.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        output.write_all(&serde_json::to_vec(&run)?)?;
        let (acknowledged, deliveries) = (acknowledgements.remove(&id), deliveries.remove(&id));
        if acknowledged.is_some() || deliveries.is_some() {
            handling.push(Handling { run: index, acknowledged, deliveries: deliveries.unwrap_or_default() });
        }
        index += 1;
        Ok(())
    })?;
    writeln!(output, "\n],\"handling\":{}}}", serde_json::to_string(&handling)?)?;
    Ok(output.flush()?)
}

/// Writes one row for each sample and each failure.
pub fn write_csv(db: &Connection, output: impl Write) -> Result<()> {
    let mut csv = CsvWriter::new(output);
    let run_columns = ["date", "commit", "branch", "machine", "cpu", "target"];
    csv.row(run_columns.into_iter().chain(["benchmark", "category", "unit", "value", "failure"]))?;
    for_each_run(db, |_, run| {
        let date = run.date.to_string();
        for result in &run.results {
            let of_run = [&date, &run.commit, &run.branch, &run.machine.name, &run.machine.cpu, &run.target];
            let shared = of_run.into_iter().chain([&result.benchmark, &result.category, &result.unit]);
            let samples = result.samples.iter().map(|sample| [sample.to_string(), String::new()]);
            for last_two in samples.chain(result.failure.clone().map(|failure| [String::new(), failure])) {
                csv.row(shared.clone().chain(&last_two))?;
            }
        }
        Ok(())
    })?;
    Ok(csv.finish()?.flush()?)
}
