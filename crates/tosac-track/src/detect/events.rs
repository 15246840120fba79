//! What happened to whole runs: the machine misbehaved, or benchmarks failed or dropped out.

use std::collections::HashMap;

use serde::Serialize;

use super::steps::{local_noise, to_relative_scale};
use crate::history::History;
use crate::store::median;

/// With fewer series than this, "nearly everything moved" says nothing about the machine.
const MIN_SERIES: usize = 5;
const NEARLY_ALL: f64 = 0.8;
/// A series has moved when it is this many deviations, and this far, from its last value.
const MOVE_DEVIATIONS: f64 = 3.0;
const MIN_MOVE: f64 = 0.02;
/// A shift that lasts longer is a change like any other.
const MAX_EVENT_RUNS: usize = 4;
/// An outage within `RELAPSE_RUNS` of a recovery is news only once it has lasted `FLAP_RUNS`.
const RELAPSE_RUNS: usize = 10;
const FLAP_RUNS: usize = 3;

/// Runs in which nearly every series moved the same way, and after which they came back.
#[derive(Clone, Debug, Serialize)]
pub struct MachineEvent {
    /// The change of the typical series.
    pub percent: f64,
    pub benchmarks: usize,
    /// Indices into the history's runs.
    #[serde(skip)]
    pub runs: Vec<usize>,
}

/// One series' result in one run, on the relative scale.
struct Reading {
    series: usize,
    value: f64,
    least_move: f64,
}

fn readings_by_run(history: &History) -> Vec<Vec<Reading>> {
    let mut runs: Vec<Vec<Reading>> = history.runs.iter().map(|_| Vec::new()).collect();
    for (index, series) in history.series.iter().enumerate() {
        let values: Vec<f64> = series.points.iter().map(|point| point.value).collect();
        let scaled = to_relative_scale(&values);
        // A rate falls when a time rises.
        let sign = if series.higher_is_better { -1.0 } else { 1.0 };
        for ((point, value), deviation) in series.points.iter().zip(&scaled).zip(local_noise(&scaled)) {
            // In a short series the event itself would pass for noise.
            let deviation = if scaled.len() < 8 { deviation.min(0.03) } else { deviation };
            let least_move = (MOVE_DEVIATIONS * deviation).max(MIN_MOVE);
            runs[point.run].push(Reading { series: index, value: sign * value, least_move });
        }
    }
    runs
}

pub(super) fn machine_events(history: &History) -> Vec<MachineEvent> {
    let runs = readings_by_run(history);
    let mut last: Vec<Option<f64>> = vec![None; history.series.len()];
    let mut in_event = vec![false; runs.len()];
    let mut events = Vec::new();
    for run in 0..runs.len() {
        if in_event[run] {
            continue;
        }
        if let Some(event) = event_at(&runs, run, &last) {
            event.runs.iter().for_each(|&run| in_event[run] = true);
            events.push(event);
        } else {
            runs[run].iter().for_each(|reading| last[reading.series] = Some(reading.value));
        }
    }
    events
}

fn event_at(runs: &[Vec<Reading>], first: usize, last: &[Option<f64>]) -> Option<MachineEvent> {
    let shift = |reading: &Reading| Some(reading.value - last[reading.series]?);
    let shifts: Vec<f64> = runs[first].iter().filter_map(shift).collect();
    let typical = median(&shifts).filter(|_| shifts.len() >= MIN_SERIES)?;
    let mut moved = vec![false; last.len()];
    for reading in &runs[first] {
        moved[reading.series] = shift(reading).is_some_and(|by| by * typical.signum() > reading.least_move);
    }
    let benchmarks = moved.iter().filter(|&&moved| moved).count();
    if (benchmarks as f64) < NEARLY_ALL * shifts.len() as f64 {
        return None;
    }
    let mut event = MachineEvent { percent: typical.exp_m1() * 100.0, benchmarks, runs: vec![first] };
    for (run, readings) in runs.iter().enumerate().skip(first + 1) {
        let later: Vec<f64> =
            readings.iter().filter(|reading| moved[reading.series]).filter_map(shift).collect();
        if later.len() * 2 < benchmarks {
            // A run of some other suite.
            continue;
        }
        if median(&later)?.abs() < typical.abs() / 3.0 {
            return Some(event);
        }
        event.runs.push(run);
        if event.runs.len() > MAX_EVENT_RUNS {
            break;
        }
    }
    None
}

/// A series that stopped giving values.
#[derive(Clone, Debug)]
pub struct Outage {
    pub series: usize,
    /// The first run without a value.
    pub run: usize,
    pub last_good_run: Option<usize>,
    /// `None` when the benchmark is simply absent.
    pub failure: Option<String>,
    /// The run in which it gave a value again.
    pub recovered_run: Option<usize>,
    /// The run with which it is news. `None` for a short relapse of a benchmark that has just been out.
    pub known_run: Option<usize>,
}

/// A benchmark is missed only by a run that holds most of the others from its last run, so that
/// different suites can take turns on one machine.
pub(super) fn outages(history: &History) -> Vec<Outage> {
    let members = members_by_run(history);
    let mut last_seen: Vec<Option<usize>> = vec![None; history.series.len()];
    let mut last_good = last_seen.clone();
    let mut open: Vec<Option<usize>> = last_seen.clone();
    let mut outages: Vec<Outage> = Vec::new();
    for (run, present) in members.iter().enumerate() {
        let mut carried_over: HashMap<usize, usize> = HashMap::new();
        for &series in present {
            if let Some(earlier) = last_seen[series].replace(run) {
                *carried_over.entry(earlier).or_default() += 1;
            }
        }
        let absent = (carried_over.iter())
            .filter(|&(&earlier, &count)| count * 2 >= members[earlier].len() && !history.runs[run].is_share)
            .flat_map(|(&earlier, _)| members[earlier].iter().map(move |&series| (series, earlier)))
            .filter(|&(series, earlier)| last_seen[series] == Some(earlier))
            .map(|(series, _)| series);
        for series in present.iter().copied().chain(absent) {
            if history.series[series].value_at(run).is_some() {
                last_good[series] = Some(run);
                if let Some(index) = open[series].take() {
                    outages[index].recovered_run = Some(run);
                }
            } else if open[series].is_none() {
                open[series] = Some(outages.len());
                let failure = history.series[series].failure_at(run).map(str::to_owned);
                outages.push(Outage {
                    series,
                    run,
                    last_good_run: last_good[series],
                    failure,
                    recovered_run: None,
                    known_run: Some(run),
                });
            }
        }
    }
    outages.sort_by_key(|outage| (outage.run, outage.series));
    let mut last_recovery = vec![None; history.series.len()];
    for outage in &mut outages {
        let earlier = std::mem::replace(&mut last_recovery[outage.series], outage.recovered_run);
        let length = outage.recovered_run.unwrap_or(history.runs.len()) - outage.run;
        if earlier.is_some_and(|run| outage.run - run <= RELAPSE_RUNS) {
            outage.known_run = (length >= FLAP_RUNS).then_some(outage.run + FLAP_RUNS - 1);
        }
    }
    outages
}

fn members_by_run(history: &History) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); history.runs.len()];
    for (index, series) in history.series.iter().enumerate() {
        let failed = series.failures.iter().map(|(run, _)| *run);
        series.points.iter().map(|point| point.run).chain(failed).for_each(|run| members[run].push(index));
    }
    members
}

/// Each stretch of runs that hold no result at all, as its first run and its length.
pub(super) fn empty_stretches(history: &History) -> Vec<(usize, usize)> {
    let members = members_by_run(history);
    let mut stretches = Vec::new();
    let mut first = 0;
    for stretch in members.chunk_by(|a, b| a.is_empty() == b.is_empty()) {
        if stretch[0].is_empty() {
            stretches.push((first, stretch.len()));
        }
        first += stretch.len();
    }
    stretches
}
