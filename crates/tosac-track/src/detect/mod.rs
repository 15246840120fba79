//! Finds what changed in a history, and in which run.

mod align;
mod events;
mod steps;

use anyhow::Result;
use serde::Serialize;

pub use events::{MachineEvent, Outage};
pub use steps::find_steps;
pub(crate) use steps::{noise, to_relative_scale};

use crate::config::{Config, Settings};
use crate::history::{self, History, Selection};
use crate::store::{Store, median};
use align::Segmented;
use steps::Sides;

/// A level is the median of at most this many values next to a change.
const LEVEL_POINTS: usize = 50;
/// The threshold rule compares with the median of this many values, and looks this far back for
/// the run in which the newest value's excursion began.
const RECENT_POINTS: usize = 10;
/// Steps too small to report are reported once they add up to this many times the minimum.
const DRIFT_FACTOR: f64 = 2.5;

/// How a change was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// A lasting new level.
    Step,
    /// The newest value is past the threshold. Later runs confirm it or show it to be a spike.
    Threshold,
    /// The last of several small steps. The level before is that before the first.
    Drift,
}

/// A change of level in one series. Runs are indices into the history's.
#[derive(Clone, Debug, PartialEq)]
pub struct Shift {
    pub series: usize,
    pub run: usize,
    pub last_good_run: usize,
    /// The run with which it could first be told from noise.
    pub known_run: usize,
    /// The first run past the new level.
    pub end_run: usize,
    /// The run in which a later change brought the old level back.
    pub recovered_run: Option<usize>,
    pub before: f64,
    pub after: f64,
    pub rule: Rule,
}

/// The change from `before` to `after` as a fraction; infinite from zero.
pub fn relative_change(before: f64, after: f64) -> f64 {
    if before == after { 0.0 } else { (after - before) / before.abs() }
}

/// Whether the size of `change` reaches `limit`, allowing for rounding: 100 to 120 is 20 %.
pub(crate) fn reaches(change: f64, limit: f64) -> bool {
    change != 0.0 && change.abs() >= limit * (1.0 - 1e-9)
}

/// A history with all that was found in it. Muted series contribute nothing.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub history: History,
    pub shifts: Vec<Shift>,
    pub machine_events: Vec<MachineEvent>,
    pub outages: Vec<Outage>,
    /// The first run and the length of each stretch of runs without any result.
    pub empty_stretches: Vec<(usize, usize)>,
    /// For each run, whether it is part of a machine event.
    pub disturbed: Vec<bool>,
}

impl Analysis {
    /// Loads and analyses the selected testbeds.
    pub fn load(store: &Store, config: &Config, selection: &Selection) -> Result<Vec<Self>> {
        Ok(store.read(|db| history::load(db, config, selection))?.into_iter().map(Self::of).collect())
    }

    pub fn of(history: History) -> Self {
        let machine_events = events::machine_events(&history);
        let mut disturbed = vec![false; history.runs.len()];
        machine_events.iter().flat_map(|event| &event.runs).for_each(|&run| disturbed[run] = true);
        let mut outages = events::outages(&history);
        outages.retain(|outage| !history.series[outage.series].settings.mute);
        let mut is_out = vec![false; history.series.len()];
        outages.iter().for_each(|outage| is_out[outage.series] = outage.recovered_run.is_none());

        let mut segmented: Vec<Segmented> = (history.series.iter().enumerate())
            .filter(|(_, series)| !series.settings.mute)
            .map(|(index, series)| {
                let points = series.points.iter().filter(|point| !disturbed[point.run]);
                Segmented::of(index, points, series.settings.threshold)
            })
            .collect();
        align::align_steps(&mut segmented);

        let mut shifts = Vec::new();
        for series in &segmented {
            let (runs, settings) = (&series.runs, &history.series[series.series].settings);
            let mut found = lasting_changes(series, settings);
            if !is_out[series.series] {
                let level_start = found.last().map_or(0, |change| change.index);
                found.extend(newest_excursions(&series.values, level_start, settings.threshold));
            }
            for (number, change) in found.iter().enumerate() {
                let later = &found[number + 1..];
                let recovery = later.iter().find(|next| change.is_undone_by(next, settings.min_change));
                shifts.push(Shift {
                    series: series.series,
                    run: runs[change.index],
                    last_good_run: runs[change.index - 1],
                    known_run: runs[change.known],
                    end_run: later.first().map_or(runs[runs.len() - 1] + 1, |next| runs[next.index]),
                    recovered_run: recovery.map(|next| runs[next.index]),
                    before: change.before,
                    after: change.after,
                    rule: change.rule,
                });
            }
        }
        shifts.sort_by_key(|shift| shift.run);
        let empty_stretches = events::empty_stretches(&history);
        Self { history, shifts, machine_events, outages, empty_stretches, disturbed }
    }
}

/// A change at `index` of a list of values.
struct Found {
    index: usize,
    /// The index of the value that shows it.
    known: usize,
    before: f64,
    after: f64,
    rule: Rule,
}

impl Found {
    fn is_undone_by(&self, later: &Self, min_change: f64) -> bool {
        let (whole, left) =
            (relative_change(self.before, self.after), relative_change(self.before, later.after));
        left * whole.signum() < min_change.min(whole.abs() / 2.0)
    }
}

fn level_at_start(values: &[f64], points: usize) -> f64 {
    median(&values[..values.len().min(points)]).unwrap_or_default()
}

fn level_at_end(values: &[f64], points: usize) -> f64 {
    median(&values[values.len().saturating_sub(points)..]).unwrap_or_default()
}

fn lasting_changes(Segmented { values, scaled, bounds, .. }: &Segmented, settings: &Settings) -> Vec<Found> {
    let mut found = Vec::new();
    let mut last_reported = level_at_start(&values[..bounds[1]], LEVEL_POINTS);
    for &around @ [previous, index, next] in bounds.array_windows() {
        let (old, new) = (&values[previous..index], &values[index..next]);
        let (before, after) = (level_at_end(old, LEVEL_POINTS), level_at_start(new, LEVEL_POINTS));
        let (before, rule) = if reaches(relative_change(before, after), settings.min_change) {
            (before, Rule::Step)
        } else if reaches(relative_change(last_reported, after), DRIFT_FACTOR * settings.min_change) {
            (last_reported, Rule::Drift)
        } else {
            continue;
        };
        let confirming = Sides::of(scaled, around).points_to_confirm(&scaled[index..next]) - 1;
        let is_past = |&value: &f64| reaches(relative_change(before, value), settings.threshold);
        let known = index + new[..confirming].iter().position(is_past).unwrap_or(confirming);
        found.push(Found { index, known, before, after, rule });
        last_reported = after;
    }
    found
}

/// The threshold rule. A change is dated to the first run of its excursion, and holds while the
/// values stay half way there, so that each night's run repeats it instead of raising another.
fn newest_excursion(values: &[f64], level_start: usize, threshold: f64) -> Option<Found> {
    let earliest = values.len().saturating_sub(RECENT_POINTS).max(level_start + 1);
    (earliest..values.len()).find_map(|known| {
        let (before, first) = (level_at_end(&values[level_start..known], RECENT_POINTS), values[known]);
        let is_past = |value: f64, limit: f64| {
            reaches(relative_change(before, value), limit) && (value > before) == (first > before)
        };
        if !is_past(first, threshold) || !values[known..].iter().all(|&value| is_past(value, threshold / 2.0))
        {
            return None;
        }
        let had_begun = |&&value: &&f64| is_past(value, relative_change(before, first).abs() * 0.6);
        let index = known - values[earliest..known].iter().rev().take(2).take_while(had_begun).count();
        let after = level_at_start(&values[index..], RECENT_POINTS);
        Some(Found { index, known, before, after, rule: Rule::Threshold })
    })
}

/// A further move the same way, on top of one that is not yet confirmed, is a change of its own.
fn newest_excursions(values: &[f64], mut level_start: usize, threshold: f64) -> Vec<Found> {
    let mut found: Vec<Found> = Vec::new();
    while let Some(next) = newest_excursion(values, level_start, threshold) {
        if let Some(last) = found.last_mut() {
            if (next.after > next.before) != (last.after > last.before) {
                break;
            }
            last.after = level_at_start(&values[last.index..next.index], RECENT_POINTS);
            last.known = last.known.min(next.index - 1);
        }
        level_start = next.index;
        found.push(next);
    }
    found
}
