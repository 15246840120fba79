//! Decides which stored finding, if any, each observation is.
//!
//! Both claim that something holds for a stretch of runs. They are one finding if the stretches
//! overlap and the sizes agree. So a step that moves stays itself, while a spike that was waved
//! through never covers for a step that comes after it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::Connection;

use super::evidence::{Evidence, Observation};
use super::stored::{self, Stored};
use super::{Finding, Kind};
use crate::config::Config;
use crate::detect::Analysis;
use crate::history::History;
use crate::words;

/// Evidence never moves by more runs than this.
const MAX_REACH: usize = 50;
/// Sizes agree unless one is more than twice the other and this many percent besides.
const SIZE_SLACK: f64 = 5.0;

/// A stored finding, and the index of its run.
struct Earlier {
    run: usize,
    row: Stored,
}

impl Earlier {
    fn may_be(&self, seen: &Observation, overdue: Option<Timestamp>) -> bool {
        let Self { run, row } = self;
        if seen.kind == Kind::Stopped {
            // Runs that were themselves long past when they arrived have not ended the silence.
            return *run == seen.run || overdue.is_some_and(|overdue| overdue <= row.raised);
        }
        let overlaps = seen.run.max(*run) < seen.end.min(seen.run + MAX_REACH).min(run + row.reach as usize);
        let sizes_agree = row
            .percent
            .zip(seen.percent)
            .is_none_or(|(old, new)| old.abs().max(new.abs()) <= 2.0 * old.abs().min(new.abs()) + SIZE_SLACK);
        row.unit.as_ref().is_none_or(|unit| unit == seen.unit)
            && overlaps
            && (sizes_agree || *run == seen.run && row.reach > 1)
    }
}

/// For each observation, its index in `earlier`. The nearest pairs come first.
fn pair(observations: &[Observation], earlier: &[Earlier], overdue: Option<Timestamp>) -> Vec<Option<usize>> {
    let mut by_subject: HashMap<(Kind, &str), Vec<usize>> = HashMap::new();
    for (index, Earlier { row, .. }) in earlier.iter().enumerate() {
        by_subject.entry((row.kind, &row.benchmark)).or_default().push(index);
    }
    let mut candidates = Vec::new();
    for (number, seen) in observations.iter().enumerate() {
        let same_subject = by_subject.get(&(seen.kind, seen.benchmark)).into_iter().flatten();
        for &index in same_subject.filter(|&&index| earlier[index].may_be(seen, overdue)) {
            candidates.push((earlier[index].run.abs_diff(seen.run), index, number));
        }
    }
    candidates.sort_unstable();
    let (mut pairs, mut taken) = (vec![None; observations.len()], HashSet::new());
    for (_, index, number) in candidates {
        if pairs[number].is_none() && taken.insert(index) {
            pairs[number] = Some(index);
        }
    }
    pairs
}

fn silence(history: &History) -> Option<Observation<'static>> {
    let last = history.runs.len().checked_sub(1)?;
    let summary = format!("no run since {}", words::date(history.newest_date()?));
    let observation = Observation::of_runs(Kind::Stopped, last, last + 1, summary, Evidence::Stopped);
    Some(Observation { last_good_run: None, ..observation })
}

/// The findings of one testbed. It stores the new ones, and where the others have moved to.
pub(super) fn identify(
    db: &Connection,
    analysis: &Analysis,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>> {
    let (history, rules) = (&analysis.history, config.rules());
    let Some(newest) = history.newest_date() else { return Ok(Vec::new()) };
    let mut earlier = Vec::new();
    for (run, info) in history.runs.iter().enumerate() {
        earlier.extend(Stored::in_run(db, info.id)?.into_iter().map(|row| Earlier { run, row }));
    }
    let overdue = history.overdue_at(config).filter(|&deadline| deadline <= now);
    let mut observations = analysis.observations();
    observations.extend(overdue.and_then(|_| silence(history)));
    let pairs = pair(&observations, &earlier, overdue);

    // What the last review did not show became known with a later run.
    let not_before = stored::mark_reviewed(db, &rules, &history.testbed.id(), newest)?.map(|reviewed| {
        history.runs.iter().map(|run| run.date).filter(|&date| date > reviewed).min().unwrap_or(newest)
    });
    let paired: HashSet<usize> = pairs.iter().flatten().copied().collect();
    let mut gone: Vec<&Earlier> =
        earlier.iter().enumerate().filter(|(index, _)| !paired.contains(index)).map(|(_, it)| it).collect();
    gone.retain(|it| it.row.acknowledged.is_some());
    let (mut findings, mut handed_on) = (Vec::new(), HashSet::new());
    for (seen, before) in observations.into_iter().zip(pairs) {
        let before = before.map(|index| &earlier[index].row);
        if seen.kind == Kind::Stopped && before.is_none() && history.is_archive(config, now) {
            continue;
        }
        let mut row = row_for(&seen, before, history, now);
        let shown = history.runs[seen.known_run].reached;
        if row.version == 0 {
            for giver in gone.iter().filter(|giver| giver.covers(&seen, before, shown)) {
                row.set_acknowledgement(giver.row.acknowledged.clone());
            }
        }
        if before != Some(&row) {
            row.save(db)?;
        }
        let givers = gone.iter().filter(|giver| giver.covers(&seen, before, shown));
        handed_on.extend(givers.filter(|it| it.row.acknowledged == row.acknowledged).map(|it| it.row.id));
        let known = match overdue {
            Some(overdue) if seen.kind == Kind::Stopped => overdue,
            _ => stored::known(db, row.id, &rules, not_before.map_or(shown, |date| date.max(shown)))?,
        };
        let last_good = seen.last_good_run.map(|run| (run, history.runs[run].commit.clone()));
        findings.push(Finding { last_good, ..finding(row, seen.run, known, seen.evidence) });
    }

    for Earlier { run, row } in gone {
        let mut row = row.clone();
        if handed_on.contains(&row.id) {
            row.set_acknowledgement(None);
            row.save(db)?;
            continue;
        } else if row.kind == Kind::Alert && row.reach > 0 {
            // It has had its chance to hand its note on.
            row.reach = 0;
            row.save(db)?;
        }
        findings.push(finding(row, *run, history.runs[*run].date, Evidence::Withdrawn));
    }
    let size = |finding: &Finding| finding.change().map_or(0.0, |change| change.percent.abs());
    findings
        .sort_by(|a, b| (a.position, a.kind).cmp(&(b.position, b.kind)).then(size(b).total_cmp(&size(a))));
    Ok(findings)
}

impl Earlier {
    /// Whether this finding, which is gone, leaves its note to `seen`. A wave of changes does so to
    /// the machine event that it turns out to be, and a whole run's note to what was known by then.
    fn covers(&self, seen: &Observation, before: Option<&Stored>, shown: Timestamp) -> bool {
        match self.row.kind {
            Kind::Regression | Kind::Improvement => seen.kind == Kind::MachineEvent && seen.run == self.run,
            Kind::Alert => {
                let was_here = seen.run == self.run || before.is_some_and(|row| row.run == self.row.run);
                let was_known = self.row.acknowledged.as_ref().is_some_and(|it| shown <= it.date);
                self.row.reach > 0 && was_here && was_known && seen.kind != Kind::Stopped
            }
            _ => false,
        }
    }
}

fn row_for(seen: &Observation, before: Option<&Stored>, history: &History, now: Timestamp) -> Stored {
    let run = history.runs[seen.run].id;
    Stored {
        id: before.map_or(0, |row| row.id),
        run,
        first_run: before.map_or(run, |row| row.first_run),
        kind: seen.kind,
        benchmark: seen.benchmark.to_owned(),
        unit: Some(seen.unit.to_owned()),
        reach: (seen.end - seen.run).min(MAX_REACH) as u32,
        percent: seen.percent,
        summary: seen.summary.clone(),
        raised: before.map_or(now, |row| row.raised),
        version: before.map_or(0, |row| row.version),
        acknowledged: before.and_then(|row| row.acknowledged.clone()),
    }
}

fn finding(row: Stored, position: usize, known: Timestamp, mut evidence: Evidence) -> Finding {
    let Stored { id, first_run, kind, benchmark, summary, version, acknowledged, .. } = row;
    match &mut evidence {
        Evidence::Change(change) => change.finding = Some(id),
        Evidence::Failure(failure) => failure.finding = Some(id),
        _ => {}
    }
    let withdrawn = matches!(evidence, Evidence::Withdrawn);
    let last_good = None;
    Finding {
        id,
        kind,
        benchmark,
        summary,
        known,
        version,
        acknowledged,
        withdrawn,
        position,
        evidence,
        last_good,
        first_run,
    }
}
