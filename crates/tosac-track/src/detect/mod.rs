//! Finds what changed in a history, and in which run.

mod align;
mod events;
mod steps;

use serde::Serialize;

pub use events::{MachineEvent, Outage};
pub use steps::find_steps;
pub(crate) use steps::{noise, to_relative_scale};

use crate::config::Settings;
use crate::history::History;
use crate::store::median;
use align::Segmented;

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
                Segmented::of(index, series.points.iter().filter(|point| !disturbed[point.run]))
            })
            .collect();
        align::align_steps(&mut segmented);

        let mut shifts = Vec::new();
        for Segmented { series: index, runs, values, bounds } in segmented {
            let series = &history.series[index];
            let mut found = lasting_changes(&values, &bounds, &series.settings);
            if !is_out[index] {
                let level_start = found.last().map_or(0, |change| change.index);
                found.extend(newest_excursion(&values, level_start, series.settings.threshold));
            }
            shifts.extend(found.into_iter().map(|Found { index: at, before, after, rule }| Shift {
                series: index,
                run: runs[at],
                last_good_run: runs[at - 1],
                before,
                after,
                rule,
            }));
        }
        shifts.sort_by_key(|shift| shift.run);
        let empty_stretches = events::empty_stretches(&history);
        Self { history, shifts, machine_events, outages, empty_stretches, disturbed }
    }
}

/// A change at `index` of a list of values.
struct Found {
    index: usize,
    before: f64,
    after: f64,
    rule: Rule,
}

fn level_at_start(values: &[f64], points: usize) -> f64 {
    median(&values[..values.len().min(points)]).unwrap_or_default()
}

fn level_at_end(values: &[f64], points: usize) -> f64 {
    median(&values[values.len().saturating_sub(points)..]).unwrap_or_default()
}

fn lasting_changes(values: &[f64], bounds: &[usize], settings: &Settings) -> Vec<Found> {
    let mut found = Vec::new();
    let mut last_reported = level_at_start(&values[..bounds[1]], LEVEL_POINTS);
    for &[previous, index, next] in bounds.array_windows() {
        let (old, new) = (&values[previous..index], &values[index..next]);
        let (before, after) = (level_at_end(old, LEVEL_POINTS), level_at_start(new, LEVEL_POINTS));
        if reaches(relative_change(before, after), settings.min_change) {
            found.push(Found { index, before, after, rule: Rule::Step });
        } else if reaches(relative_change(last_reported, after), DRIFT_FACTOR * settings.min_change) {
            found.push(Found { index, before: last_reported, after, rule: Rule::Drift });
        } else {
            continue;
        }
        last_reported = after;
    }
    found
}

/// The threshold rule. The change is dated to the first run of the excursion, so that the next
/// night's run repeats the same change instead of raising another.
fn newest_excursion(values: &[f64], level_start: usize, threshold: f64) -> Option<Found> {
    let earliest = values.len().saturating_sub(RECENT_POINTS).max(level_start + 1);
    (earliest..values.len()).find_map(|index| {
        let before = level_at_end(&values[level_start..index], RECENT_POINTS);
        let after = level_at_start(&values[index..], RECENT_POINTS);
        let is_past = |&value: &f64| {
            reaches(relative_change(before, value), threshold) && (value > before) == (after > before)
        };
        values[index..].iter().all(is_past).then_some(Found { index, before, after, rule: Rule::Threshold })
    })
}
