//! A check that measures both commits itself, in turns, until the noise allows a verdict.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{Check, Row, Status, critical_value};
use crate::config::Config;
use crate::detect::{reaches, relative_change, to_relative_scale};
use crate::machine::Machine;
use crate::probe::{Probe, Recipe};
use crate::store::median;
use crate::{direction, words};

/// The verdict is considered after this many rounds, and again at each multiple.
const ROUNDS_PER_LOOK: usize = 5;
const BASE: usize = 0;
const HEAD: usize = 1;

/// One benchmark's value in each round, for the base and the head.
#[derive(Default)]
struct Rounds {
    values: [Vec<f64>; 2],
    head_failure: Option<String>,
    higher_is_better: Option<bool>,
}

/// Runs `recipe` at both commits, each in a worktree, for at most `max_rounds` rounds.
pub fn by_measuring(
    repo: &Path,
    commits: [&str; 2],
    recipe: &Recipe,
    max_rounds: usize,
    config: &Config,
    mut progress: impl FnMut(String),
) -> Result<Check> {
    let mut probes = [Probe::new(repo, recipe)?, Probe::new(repo, recipe)?];
    let mut benchmarks: BTreeMap<(String, String), Rounds> = BTreeMap::new();
    let machine = Machine::current();
    let mut round = 0;
    loop {
        round += 1;
        progress(format!("round {round}"));
        // Whichever goes second may find the caches warm or the processor hot.
        for side in [round % 2, 1 - round % 2] {
            let results = match probes[side].measure(commits[side])? {
                Ok(results) => results,
                Err(reason) => bail!("cannot measure {}: {reason}", words::commit(commits[side])),
            };
            for result in results {
                let rounds = benchmarks.entry((result.benchmark, result.unit)).or_default();
                rounds.values[side].extend(median(&result.samples));
                rounds.higher_is_better = result.higher_is_better;
                if side == HEAD && result.samples.is_empty() {
                    rounds.head_failure = result.failure;
                }
            }
        }
        if round % ROUNDS_PER_LOOK != 0 && round < max_rounds {
            continue;
        }
        let mut rows = Vec::new();
        let mut undecided = 0;
        for ((name, unit), rounds) in &benchmarks {
            let settings = config.settings(name, &machine.name, "");
            if !settings.mute {
                let said = settings.higher_is_better.or(rounds.higher_is_better);
                ensure!(
                    said.is_some() || direction::is_settled(name, unit),
                    "nothing says whether more of {name:?} is better or worse; pass --better higher or lower"
                );
                let higher_is_better = direction::is_higher_better(name, unit, said);
                let row = Row::of(name, unit, Status::New);
                let (row, is_open) =
                    rounds.judge(row, settings.check_threshold, higher_is_better, benchmarks.len());
                undecided += usize::from(is_open);
                rows.push(row);
            }
        }
        if undecided == 0 || round >= max_rounds {
            let mut notes = vec![format!("Measured in {} on {machine}.", words::count(round, "round"))];
            if undecided > 0 {
                notes.push(format!(
                    "Too noisy to rule out a regression: {}.",
                    words::count(undecided, "benchmark")
                ));
            }
            return Ok(Check::new(commits[BASE], commits[HEAD], notes, rows));
        }
    }
}

fn mean_and_variance_of_mean(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0) / count)
}

impl Rounds {
    /// The row, and whether more rounds might yet show a regression.
    fn judge(&self, row: Row, threshold: f64, higher_is_better: bool, benchmarks: usize) -> (Row, bool) {
        let (before, after) =
            match (median(&self.values[BASE]), median(&self.values[HEAD]), &self.head_failure) {
                (Some(before), Some(after), _) => (before, after),
                (None, after, _) => return (Row { after, ..row }, false),
                (before, None, failure) => {
                    let status = if failure.is_some() { Status::Failing } else { Status::Missing };
                    return (Row { status, before, failure: failure.clone(), ..row }, false);
                }
            };
        let scaled = to_relative_scale(&self.values.concat());
        let (base, head) = scaled.split_at(self.values[BASE].len());
        let ((base_mean, base_variance), (head_mean, head_variance)) =
            (mean_and_variance_of_mean(base), mean_and_variance_of_mean(head));
        let standard_error = (base_variance + head_variance).sqrt();
        let noise = critical_value(scaled.len() as f64 - 2.0, benchmarks) * standard_error;
        let change = relative_change(before, after);
        let counts = reaches(change, threshold) && (head_mean - base_mean) * change.signum() > noise;
        let worsening = if higher_is_better { base_mean - head_mean } else { head_mean - base_mean };
        let is_open = !counts && worsening + 3.0 * standard_error > threshold.ln_1p();
        (row.compared(before, after, noise.exp_m1().max(threshold), counts, higher_is_better), is_open)
    }
}
