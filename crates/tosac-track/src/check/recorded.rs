//! A check of given results against the stored history, which also supplies each series' noise.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rusqlite::Connection;

use super::{Check, Row, Status, critical_value};
use crate::detect::{Analysis, noise, reaches, relative_change, to_relative_scale};
use crate::git::{self, is_hash};
use crate::history::Series;
use crate::import::merge_samples;
use crate::machine::Machine;
use crate::store::{Measurement, Run, for_each_run, median};
use crate::words;

/// How far back from the merge base to look for measured commits.
const MAX_ANCESTORS: usize = 10_000;
/// Shorter hashes are not matched.
const SHORT_HASH: usize = 7;
/// The noise comes from this many values, and the level from the last few of them.
const NOISE_POINTS: usize = 200;
const LEVEL_POINTS: usize = 5;
/// With fewer values the noise is unknown, and the threshold rule decides.
const MIN_POINTS: usize = 5;
/// A change must be this much larger than the series' worst spike: real noise has long tails.
const SPIKE_MARGIN: f64 = 1.5;
/// One series' past is too short to show its tails, but a suite's series have them in common. So a
/// change must also be this much larger than the worst recent spike of all but a twentieth of them.
const SHARED_SPIKE_MARGIN: f64 = 1.75;
const SHARED_SPIKE_POINTS: usize = 50;

/// A merge base and the commits that lead to it.
pub struct Ancestry {
    base: String,
    /// By the start of the hash: each whole hash, and how many commits lie between it and the base.
    commits: HashMap<String, Vec<(String, usize)>>,
}

fn abbreviated(commit: &str) -> &str {
    if is_hash(commit) { &commit[..SHORT_HASH] } else { commit }
}

impl Ancestry {
    pub fn in_repository(repo: &Path, base: &str) -> Result<Self> {
        let listing = git::output(repo, &["rev-list", &format!("--max-count={MAX_ANCESTORS}"), base, "--"])?;
        Ok(Self::of(listing.lines()))
    }

    /// Without a repository, the runs before the last one of commit `base` stand for its ancestors.
    pub fn in_history(analyses: &[Analysis], base: &str) -> Option<Self> {
        analyses.iter().find_map(|analysis| {
            let runs = &analysis.history.runs;
            let last = runs.iter().rposition(|run| is_same_commit(&run.commit, base))?;
            Some(Self::of(runs[..=last].iter().rev().map(|run| run.commit.as_str())))
        })
    }

    /// The base comes first.
    fn of<'a>(commits: impl IntoIterator<Item = &'a str>) -> Self {
        let mut ancestry = Self { base: String::new(), commits: HashMap::new() };
        for (distance, commit) in commits.into_iter().enumerate() {
            if distance == 0 {
                commit.clone_into(&mut ancestry.base);
            }
            ancestry
                .commits
                .entry(abbreviated(commit).to_owned())
                .or_default()
                .push((commit.to_owned(), distance));
        }
        ancestry
    }

    fn distance(&self, commit: &str) -> Option<usize> {
        let mut similar = self.commits.get(abbreviated(commit))?.iter();
        similar.find(|(ancestor, _)| is_same_commit(ancestor, commit)).map(|(_, distance)| *distance)
    }
}

fn is_same_commit(a: &str, b: &str) -> bool {
    a == b || (is_hash(a) && is_hash(b) && (a.starts_with(b) || b.starts_with(a)))
}

/// The runs recorded for `commit`.
pub fn stored_runs(db: &Connection, commit: &str) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for_each_run(db, |_, run| {
        runs.extend(is_same_commit(&run.commit, commit).then_some(run));
        Ok(())
    })?;
    Ok(runs)
}

/// One testbed's history, seen from the merge base.
struct Baseline<'a> {
    analysis: &'a Analysis,
    /// For each run, its commit's distance from the base, if it is an ancestor.
    distances: Vec<Option<usize>>,
    nearest: usize,
}

impl<'a> Baseline<'a> {
    fn find(analyses: &'a [Analysis], ancestry: &Ancestry, machine: &Machine, target: &str) -> Option<Self> {
        let matching = analyses.iter().filter(|analysis| {
            analysis.history.testbed.machine() == *machine && analysis.history.testbed.target == target
        });
        let baselines = matching.filter_map(|analysis| {
            let distances: Vec<Option<usize>> = (analysis.history.runs.iter().zip(&analysis.disturbed))
                .map(|(run, disturbed)| ancestry.distance(&run.commit).filter(|_| !disturbed))
                .collect();
            Some(Self { analysis, nearest: distances.iter().flatten().copied().min()?, distances })
        });
        baselines.min_by_key(|baseline| baseline.nearest)
    }

    /// The series' values up to the base, in the order of their commits.
    fn values(&self, series: &Series) -> Vec<f64> {
        let mut points: Vec<(usize, f64)> = series
            .points
            .iter()
            .filter_map(|point| Some((self.distances[point.run]?, point.value)))
            .collect();
        points.sort_by_key(|(distance, _)| std::cmp::Reverse(*distance));
        points[points.len().saturating_sub(NOISE_POINTS)..].iter().map(|(_, value)| *value).collect()
    }

    /// The runs of the nearest measured commit in which the series has a value.
    fn runs_at_base(&self, series: &Series) -> impl Iterator<Item = usize> {
        series.points.iter().map(|point| point.run).filter(|&run| self.distances[run] == Some(self.nearest))
    }

    /// By unit, since counts do not scatter as times do.
    fn shared_spikes(&self) -> HashMap<&str, f64> {
        let mut spikes: HashMap<&str, Vec<f64>> = HashMap::new();
        for series in self.analysis.history.series.iter().filter(|series| !series.settings.mute) {
            let values = self.values(series);
            let recent = to_relative_scale(&values[values.len().saturating_sub(SHARED_SPIKE_POINTS)..]);
            spikes.entry(&series.unit).or_default().push(worst_spike(&recent));
        }
        let upper = |mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            all[(all.len() - 1) * 19 / 20]
        };
        spikes.into_iter().map(|(unit, all)| (unit, upper(all))).collect()
    }

    fn rows(&self, results: &[Measurement]) -> Vec<Row> {
        let known: HashMap<(&str, &str), &Series> = self
            .analysis
            .history
            .series
            .iter()
            .map(|series| ((&*series.benchmark, &*series.unit), series))
            .collect();
        let shared_spikes = self.shared_spikes();
        let mut rows = Vec::new();
        for result in results {
            let new = Row {
                after: median(&result.samples),
                ..Row::of(&result.benchmark, &result.unit, Status::New)
            };
            match (known.get(&(&*result.benchmark, &*result.unit)), new.after) {
                (Some(series), _) if series.settings.mute => {}
                (Some(series), Some(after)) => {
                    let suite = Suite { benchmarks: results.len(), spike: shared_spikes[&*series.unit] };
                    rows.push(judge(new, series, &self.values(series), after, suite));
                }
                (Some(series), None) if self.runs_at_base(series).next().is_some() => {
                    let before = self.values(series).last().copied();
                    rows.push(Row {
                        status: Status::Failing,
                        before,
                        failure: result.failure.clone(),
                        ..new
                    });
                }
                (_, Some(_)) => rows.push(new),
                // It failed at the base too.
                (_, None) => {}
            }
        }
        let present: HashSet<(&str, &str)> = results.iter().map(|it| (&*it.benchmark, &*it.unit)).collect();
        let (here, absent): (Vec<&Series>, Vec<&Series>) = self
            .analysis
            .history
            .series
            .iter()
            .partition(|it| present.contains(&(&*it.benchmark, &*it.unit)));
        // Another suite, which was measured in runs of its own, is not missed.
        let suite: HashSet<usize> = here.iter().flat_map(|series| self.runs_at_base(series)).collect();
        for series in absent.into_iter().filter(|series| !series.settings.mute) {
            if self.runs_at_base(series).any(|run| suite.contains(&run)) {
                let before = self.values(series).last().copied();
                rows.push(Row { before, ..Row::of(&series.benchmark, &series.unit, Status::Missing) });
            }
        }
        rows
    }
}

/// The largest distance of a value from the median of the five around it, which a step does not raise.
fn worst_spike(scaled: &[f64]) -> f64 {
    let spike = |window: &[f64]| (window[2] - median(window).unwrap_or_default()).abs();
    scaled.windows(5).map(spike).fold(0.0, f64::max)
}

struct Suite {
    benchmarks: usize,
    spike: f64,
}

fn judge(row: Row, series: &Series, values: &[f64], after: f64, suite: Suite) -> Row {
    let (Some(&last), Some(level)) =
        (values.last(), median(&values[values.len().saturating_sub(LEVEL_POINTS)..]))
    else {
        return row;
    };
    let settings = &series.settings;
    let limit = if values.len() < MIN_POINTS {
        settings.threshold
    } else {
        let scaled = to_relative_scale(values);
        // The level is itself uncertain, and a robust estimate of noise is worth fewer points.
        let deviation = noise(&scaled) * (1.0 + 1.5 / LEVEL_POINTS as f64).sqrt();
        let by_chance = critical_value(0.6 * (values.len() - 1) as f64, suite.benchmarks) * deviation;
        // However little is known, a huge change must fail.
        let ceiling = settings.threshold.ln_1p().max(8.0 * deviation);
        let spike = (SPIKE_MARGIN * worst_spike(&scaled)).max(SHARED_SPIKE_MARGIN * suite.spike);
        by_chance.max(spike).min(ceiling).exp_m1()
    };
    let limit = limit.max(settings.check_threshold);
    // A trunk that has only just moved by more than noise can explain is at its new level already.
    if reaches(relative_change(level, last), limit) {
        let counts = reaches(relative_change(last, after), limit);
        return row.compared(last, after, limit, counts, series.higher_is_better);
    }
    // After a smaller move either may be the true level, and a change must show against both.
    let (from_level, from_last) = (relative_change(level, after), relative_change(last, after));
    let is_moving = reaches(relative_change(level, last), limit / 2.0);
    let counts = reaches(from_level, limit)
        && reaches(from_last, if is_moving { limit } else { limit / 2.0 })
        && from_level.signum() == from_last.signum();
    let before = if is_moving && from_last.abs() < from_level.abs() { last } else { level };
    row.compared(before, after, limit, counts, series.higher_is_better)
}

/// `machine` as the history has it, where only one of the two names the processor.
fn machine_among(analyses: &[Analysis], machine: Machine) -> Machine {
    let known: HashSet<Machine> =
        analyses.iter().map(|analysis| analysis.history.testbed.machine()).collect();
    let mut namesakes = known.iter().filter(|other| other.name == machine.name && !other.name.is_empty());
    match (namesakes.next(), namesakes.next()) {
        (Some(only), None) if only.cpu.is_empty() || machine.cpu.is_empty() => only.clone(),
        _ => machine,
    }
}

/// Compares `runs`, which are those of commit `head`, with what the same machines measured before.
pub fn against_history(
    analyses: &[Analysis],
    ancestry: &Ancestry,
    head: &str,
    runs: Vec<Run>,
) -> Result<Check> {
    let mut places: BTreeMap<(Machine, String), Vec<Measurement>> = BTreeMap::new();
    for run in runs {
        places.entry((machine_among(analyses, run.machine), run.target)).or_default().extend(run.results);
    }
    let several = places.len() > 1;
    let (mut notes, mut rows) = (Vec::new(), Vec::new());
    for ((machine, target), results) in places {
        let place = if target.is_empty() { machine.to_string() } else { format!("{machine}, {target}") };
        let Some(baseline) = Baseline::find(analyses, ancestry, &machine, &target) else {
            let known: Vec<String> =
                analyses.iter().take(5).map(|analysis| analysis.history.testbed.label()).collect();
            bail!(
                "neither the merge base {} nor an ancestor was measured on {place}. The database has: {}. \
                 Import a run of the base, or measure both commits with --command",
                words::commit(&ancestry.base),
                if known.is_empty() { "nothing".to_owned() } else { known.join("; ") }
            );
        };
        if baseline.nearest > 0 {
            let distance = words::count(baseline.nearest, "commit");
            notes.push(format!(
                "The merge base was not measured on {place}; the baseline is {distance} older."
            ));
        }
        let mut own = baseline.rows(&merge_samples(results));
        ensure!(
            own.iter().any(|row| !matches!(row.status, Status::New | Status::Missing)),
            "none of the benchmarks has a baseline with the same name and unit on {place}"
        );
        own.iter_mut().filter(|_| several).for_each(|row| row.benchmark += &format!(" on {place}"));
        rows.extend(own);
    }
    Ok(Check::new(&ancestry.base, head, notes, rows))
}
