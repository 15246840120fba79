//! What each subscriber has been told.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::Connection;

use crate::alerts::Alert;
use crate::findings::{Finding, Kind};

pub(super) struct Told {
    findings: HashSet<i64>,
    /// The runs in which the subscriber was told of changes.
    changed_runs: HashSet<i64>,
}

impl Told {
    pub fn load(db: &Connection, subscriber: &str) -> Result<Self> {
        let mut query = db.prepare_cached(
            "SELECT id, run_id, kind IN ('regression', 'improvement')
             FROM deliveries JOIN findings ON id = finding_id WHERE subscriber = ?",
        )?;
        let rows: Vec<(i64, i64, bool)> =
            query.query_map([subscriber], |row| row.try_into())?.collect::<Result<_, _>>()?;
        Ok(Self {
            findings: rows.iter().map(|row| row.0).collect(),
            changed_runs: rows.iter().filter(|row| row.2).map(|row| row.1).collect(),
        })
    }

    /// What was reported as a wave of changes is not reported again on turning out to be the machine.
    pub fn covers(&self, finding: &Finding, run: i64) -> bool {
        self.findings.contains(&finding.id)
            || finding.kind == Kind::MachineEvent && self.changed_runs.contains(&run)
    }
}

fn ids(alerts: &[Alert]) -> impl Iterator<Item = i64> {
    alerts.iter().flat_map(|alert| &alert.findings).map(|finding| finding.id)
}

pub(super) fn record(db: &Connection, subscriber: &str, alerts: &[Alert]) -> Result<()> {
    // A finding may have gone with its last run while the message was under way.
    let mut insert =
        db.prepare_cached("INSERT OR IGNORE INTO deliveries SELECT id, ? FROM findings WHERE id = ?")?;
    Ok(ids(alerts).try_for_each(|id| insert.execute((subscriber, id)).map(drop))?)
}

/// Names a message by its news, so that a receiver can drop one that arrives twice. The dates keep
/// two databases, which both count from 1, apart.
pub(super) fn message_id(subscriber: &str, alerts: &[Alert]) -> String {
    let findings = alerts.iter().flat_map(|alert| &alert.findings);
    let mut news: Vec<String> =
        findings.map(|it| format!("{} {} {}", it.id, it.known, it.benchmark)).collect();
    news.sort();
    crate::digest(format!("{subscriber}{}", news.join("\n")), 32)
}
