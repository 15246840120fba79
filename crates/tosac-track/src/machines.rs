//! How trustworthy each machine's timings have been, for deciding where to measure next.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::detect::{noise, to_relative_scale};
use crate::history::History;
use crate::store::median;

/// A series' noise comes from its newest values, so that a repaired machine is soon trusted again.
const RECENT_POINTS: usize = 20;
const MIN_POINTS: usize = 5;
/// The newest run may be that of the sweep being placed, whose baseline is then the one before.
const RUNS_KEPT: usize = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MachineRecord {
    /// The run-to-run deviation of its typical series; `None` until it has enough runs.
    pub noise_percent: Option<f64>,
    /// Its newest runs of the trunk, for each target.
    pub runs: Vec<RecentRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecentRun {
    pub target: String,
    pub date: Timestamp,
    /// Shared by the machines that took part in one sweep.
    pub key: String,
}

impl RecentRun {
    /// `target` is as `--target` spells it: a run's own may add a thread count or a device, and resolves `host`.
    pub fn is_for(&self, target: &str) -> bool {
        target == "host" || self.target.split([',', ' ']).next() == Some(target)
    }
}

/// By machine name.
pub fn records<'a>(histories: impl IntoIterator<Item = &'a History>) -> HashMap<String, MachineRecord> {
    let mut found: HashMap<&str, (Vec<f64>, Vec<RecentRun>)> = HashMap::new();
    for history in histories {
        let testbed = &history.testbed;
        let (deviations, runs) = found.entry(&testbed.machine_name).or_default();
        for series in history.series.iter().filter(|series| series.points.len() >= MIN_POINTS) {
            let recent: Vec<f64> =
                series.points.iter().rev().take(RECENT_POINTS).map(|point| point.value).collect();
            deviations.push(100.0 * noise(&to_relative_scale(&recent)));
        }
        let newest = history.runs.iter().rev().take(if testbed.branch.is_empty() { RUNS_KEPT } else { 0 });
        runs.extend(newest.map(|run| RecentRun {
            target: testbed.target.clone(),
            date: run.date,
            key: run.key.clone(),
        }));
    }
    let record =
        |(deviations, runs): (Vec<f64>, _)| MachineRecord { noise_percent: median(&deviations), runs };
    found.into_iter().map(|(name, parts)| (name.to_owned(), record(parts))).collect()
}
