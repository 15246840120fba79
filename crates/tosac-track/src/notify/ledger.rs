//! What each subscriber has been told.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use rusqlite::Connection;

use crate::alerts::{Alert, Direction};
use crate::history::History;

/// New data can move the estimate of where a step lies by a few runs. It is still the same news.
const SAME_CHANGE_RUNS: usize = 5;

/// An alert's findings, as benchmark and kind of news.
fn news_of(alert: &Alert) -> Vec<(&str, &'static str)> {
    let changes = alert.changes.iter().map(|change| match change.direction {
        Direction::Regression => (change.benchmark.as_str(), "regression"),
        Direction::Improvement => (change.benchmark.as_str(), "improvement"),
    });
    let failures = alert.failures.iter().map(|failure| (failure.benchmark.as_str(), "failure"));
    let empty = (alert.empty_runs > 0).then_some(("", "no results"));
    let event = alert.machine_event.as_ref().map(|_| ("", "machine event"));
    changes.chain(failures).chain(empty).chain(event).collect()
}

/// Those of one history's `alerts` that tell `subscriber` something new.
///
/// An alert is sent again only for a kind of news that it did not have before: a regression in a
/// run that was reported for an improvement, and not each further regression confirmed in it.
pub(super) fn untold(
    db: &Connection,
    subscriber: &str,
    history: &History,
    alerts: Vec<Alert>,
) -> Result<Vec<Alert>> {
    let position_of: HashMap<i64, usize> =
        history.runs.iter().enumerate().map(|(at, run)| (run.id, at)).collect();
    let mut told: HashSet<(usize, String, String)> = HashSet::new();
    let mut query =
        db.prepare_cached("SELECT run_id, benchmark, news FROM deliveries WHERE subscriber = ?")?;
    let mut rows = query.query([subscriber])?;
    while let Some(row) = rows.next()? {
        if let Some(&position) = position_of.get(&row.get(0)?) {
            told.insert((position, row.get(1)?, row.get(2)?));
        }
    }
    let runs_told: HashSet<usize> = told.iter().map(|(position, ..)| *position).collect();
    let current: HashSet<(usize, &str, &str)> = (alerts.iter())
        .flat_map(|alert| {
            news_of(alert).into_iter().map(|(benchmark, news)| (alert.position, benchmark, news))
        })
        .collect();

    let is_known = |position: usize, benchmark: &str, news: &str| {
        let was_told = |at: usize| told.contains(&(at, benchmark.to_owned(), news.to_owned()));
        let mut nearby = position.saturating_sub(SAME_CHANGE_RUNS)..=position + SAME_CHANGE_RUNS;
        was_told(position) || nearby.any(|at| was_told(at) && !current.contains(&(at, benchmark, news)))
    };
    let is_due = |alert: &Alert| {
        let news = news_of(alert);
        let mut kinds: BTreeSet<&str> = news.iter().map(|(_, kind)| *kind).collect();
        for (benchmark, kind) in news {
            if is_known(alert.position, benchmark, kind) {
                kinds.remove(kind);
            }
        }
        // What was reported as a wave of changes is not reported again on turning out to be the machine.
        let was_told_as_changes = alert.machine_event.is_some() && runs_told.contains(&alert.position);
        !(kinds.is_empty() || was_told_as_changes)
    };
    let due: Vec<bool> = alerts.iter().map(is_due).collect();
    Ok(alerts.into_iter().zip(due).filter_map(|(alert, due)| due.then_some(alert)).collect())
}

pub(super) fn record(db: &Connection, subscriber: &str, alerts: &[Alert]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?, ?)")?;
    for alert in alerts {
        for (benchmark, news) in news_of(alert) {
            insert.execute((subscriber, alert.run, benchmark, news))?;
        }
    }
    Ok(())
}

/// Names a message by its news, so that a receiver can drop one that arrives twice.
pub(super) fn message_id(subscriber: &str, alerts: &[Alert]) -> String {
    let news = alerts.iter().flat_map(|alert| {
        news_of(alert).into_iter().map(|(benchmark, kind)| format!("{} {benchmark} {kind}\n", alert.run))
    });
    crate::digest(format!("{subscriber}{}", news.collect::<String>()), 32)
}
