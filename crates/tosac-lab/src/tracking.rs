//! What the tracker learns from the lab: its commands' JSON, tt-metal's reports, sweeps and coverage.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::Value;
use tosac_launch::Device;
use tosac_track::import::{Batch, Draft, Input, Node, Options, measurement};
use tosac_track::store::Recorded;
use tosac_track::table::{Header, TableReader};
use tosac_track::{Extension, Timestamp};

use crate::profile::{self, tt_metal};
use crate::sweep::{self, Results};
use crate::trace::coverage::Coverage;

/// The lab's extension of the tracker. Its database must come from [`crate::database`].
pub struct Lab;

impl Extension for Lab {
    fn read_json(&self, root: &Node, input: &Input, options: &Options) -> Result<Option<Batch>> {
        if root.has("sweep") && root.has("results") {
            let results = Results::deserialize(root.value).context("it is not a whole export of a sweep")?;
            return Ok(Some(sweep_batch(results, options)));
        }
        Ok(read_measured(root, input)?.map(|draft| draft.into_batch(input, options)))
    }

    fn knows_table(&self, header: &Header) -> bool {
        tt_metal::is_ops_header(header)
    }

    fn read_table(&self, table: TableReader, input: &Input, options: &Options) -> Result<Batch> {
        let profile = tt_metal::read_table(&file_name(input.name), table)?;
        let draft = Draft::of("tt-metal", profile.measurements());
        Ok(Draft { date: date_in_name(input.name), target: profile.target, ..draft }
            .into_batch(input, options))
    }

    fn swept_targets(&self, db: &Connection) -> Result<Vec<String>> {
        let mut query = db.prepare("SELECT DISTINCT target FROM sweep_results ORDER BY target")?;
        Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// A series' target goes on with threads, an adapter or a device.
    fn swept_target<'a>(&self, target: &'a str) -> &'a str {
        target.split([',', ' ']).next().unwrap_or(target)
    }

    fn coverage(&self, db: &Connection, target: Option<&str>) -> Result<Value> {
        let coverage = Coverage::stored(db, target)?;
        let mut page = serde_json::to_value(&coverage)?;
        page["share"] = coverage.total.exact_share().into();
        Ok(page)
    }

    fn sweep(&self, db: &Connection, id: &str) -> Result<Value> {
        Ok(serde_json::to_value(sweep::export(db, id)?)?)
    }
}

fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// tt-metal names its reports `ops_perf_results_NAME_2025_02_16_18_11_10.csv`.
fn date_in_name(name: &str) -> Option<Timestamp> {
    let stem = name.rsplit_once('.')?.0;
    let stamp = stem.get(stem.len().checked_sub(19)?..)?;
    Timestamp::strptime("%Y_%m_%d_%H_%M_%S%z", format!("{stamp}+0000")).ok()
}

/// A sweep's results are stored with their verdicts.
fn sweep_batch(mut all: Results, options: &Options) -> Batch {
    let replace =
        |field: &mut String, value: &Option<String>| value.iter().for_each(|it| field.clone_from(it));
    all.sweep.date = options.date.unwrap_or(all.sweep.date);
    replace(&mut all.sweep.revision.commit, &options.commit);
    replace(&mut all.sweep.revision.branch, &options.branch);
    for result in &mut all.results {
        replace(&mut result.machine.name, &options.machine);
        replace(&mut result.machine.cpu, &options.cpu);
        replace(&mut result.target, &options.target);
    }
    let runs = all.results.iter().filter_map(|result| result.as_run(&all.sweep)).collect();
    let keep = move |db: &Connection| {
        let count_runs = || db.query_row("SELECT count(*) FROM runs", [], |row| row.get::<_, u32>(0));
        let runs_before = count_runs()?;
        let new_results = sweep::import(db, &all)?;
        let (new_runs, known_results) =
            ((count_runs()? - runs_before) as usize, all.results.len() - new_results);
        Ok(Recorded { new_runs, new_results, known_results, ..Recorded::default() })
    };
    Batch::kept_by("tosac sweep", runs, Box::new(keep))
}

/// What `bench` and `profile` print with `--json`.
fn read_measured(root: &Node, input: &Input) -> Result<Option<Draft>> {
    // Names and targets are those that `--db` would have recorded.
    let threads = root.value["threads"].as_u64().unwrap_or(1) as usize;
    let text = |key| root.get(key).optional_text().unwrap_or_default();
    let device = text("device").parse().unwrap_or(Device::Local);
    let target = profile::series_target(text("target"), root.value["adapter"].as_str(), threads, &device);
    // Boards count cycles, and emulators instructions or packets.
    let figures = ["median_us", "median_cycles", "instructions", "packets"];
    if let Some(key) = figures.into_iter().find(|key| root.value[key].is_number()) {
        // A tosac without the lab, or an older one, prints no series.
        let series = root.get("series");
        let file = file_name(root.get("model").optional_text().unwrap_or(input.name));
        let model = series.get("benchmark").optional_text().unwrap_or(&file);
        let target = series.get("target").optional_text().map_or(target, str::to_owned);
        let subject = Deserialize::deserialize(series.get("file").value)?;
        let result = measurement(model, vec![root.get(key).number()?], key.trim_start_matches("median_"));
        return Ok(Some(Draft { target, subject, ..Draft::of("tosac bench", vec![result]) }));
    }
    if root.has("ops") && root.has("lanes") {
        let profile = profile::from_json(root.value.clone())?;
        let results = profile.measurements();
        return Ok(Some(Draft {
            target: profile.target,
            subject: profile.file,
            ..Draft::of("tosac profile", results)
        }));
    }
    Ok(None)
}
