//! Findings in the database, and what people do about them. Writers run inside the caller's transaction.

use std::fmt;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::{Deserialize, Serialize};

use super::{Acknowledgement, Kind};
use crate::config::Config;
use crate::history::{self, Selection};
use crate::store;

const MAX_NOTE_BYTES: usize = 2000;

/// A row of `findings`; its schema describes the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub id: i64,
    pub run: i64,
    pub first_run: i64,
    pub kind: Kind,
    pub benchmark: String,
    pub unit: Option<String>,
    pub reach: u32,
    pub percent: Option<f64>,
    pub summary: String,
    pub raised: Timestamp,
    pub version: u32,
    pub acknowledged: Option<Acknowledgement>,
}

fn select(db: &Connection, condition: &str, values: impl Params) -> Result<Vec<Stored>> {
    let mut query = db.prepare_cached(&format!("SELECT * FROM findings WHERE {condition} ORDER BY id"))?;
    let rows = query.query_and_then(values, |row| {
        let date = row.get::<_, Option<i64>>(11)?.map(Timestamp::from_millisecond).transpose()?;
        let note = row.get(12)?;
        Ok(Stored {
            id: row.get(0)?,
            run: row.get(1)?,
            first_run: row.get(2)?,
            kind: serde_json::from_value(row.get::<_, String>(3)?.into())?,
            benchmark: row.get(4)?,
            unit: row.get(5)?,
            reach: row.get(6)?,
            percent: row.get(7)?,
            summary: row.get(8)?,
            raised: Timestamp::from_millisecond(row.get(9)?)?,
            version: row.get(10)?,
            acknowledged: date.map(|date| Acknowledgement { date, note }),
        })
    })?;
    rows.collect()
}

pub(crate) fn all_stored(db: &Connection) -> Result<Vec<Stored>> {
    select(db, "true", [])
}

pub(super) fn handled(db: &Connection) -> Result<Vec<Stored>> {
    select(db, "version > 0", [])
}

impl Stored {
    pub(crate) fn in_run(db: &Connection, run: i64) -> Result<Vec<Self>> {
        select(db, "run_id = ?", [run])
    }

    /// Writes the row. With the id 0 it is a new one, and gets its id.
    pub(crate) fn save(&mut self, db: &Connection) -> Result<()> {
        let mut upsert = db.prepare_cached(
            "INSERT INTO findings VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
             ON CONFLICT DO UPDATE SET (run_id, unit, reach, percent, summary, version, acknowledged_ms, note)
                                     = (?2, ?6, ?7, ?8, ?9, ?11, ?12, ?13)",
        )?;
        let note = self.acknowledged.as_ref().map_or("", |it| &it.note);
        ensure!(
            note.len() <= MAX_NOTE_BYTES,
            "a note of {} bytes; the limit is {MAX_NOTE_BYTES}",
            note.len()
        );
        upsert.execute(params![
            self.id,
            self.run,
            self.first_run,
            self.kind.name(),
            self.benchmark,
            self.unit,
            self.reach,
            self.percent,
            self.summary,
            self.raised.as_millisecond(),
            self.version,
            self.acknowledged.as_ref().map(|it| it.date.as_millisecond()),
            note
        ])?;
        if self.id == 0 {
            self.id = db.last_insert_rowid();
        }
        Ok(())
    }

    pub(super) fn set_acknowledgement(&mut self, acknowledgement: Option<Acknowledgement>) {
        self.acknowledged = acknowledgement;
        self.version = self.version.saturating_add(1);
    }
}

/// A finding as someone last saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seen {
    pub id: i64,
    pub version: u32,
}

/// Someone else has acknowledged or reopened this finding since it was seen.
#[derive(Debug)]
pub struct Conflict {
    summary: String,
    acknowledged: Option<Acknowledgement>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.acknowledged {
            Some(theirs) => write!(f, "{} was acknowledged meanwhile: {:?}", self.summary, theirs.note),
            None => write!(f, "{} was reopened meanwhile", self.summary),
        }
    }
}

impl std::error::Error for Conflict {}

/// Marks findings as dealt with, or with `None` opens them again. Fails with a [`Conflict`] rather
/// than overwrite a note that the caller has not seen.
pub fn acknowledge(
    db: &Connection,
    findings: &[Seen],
    acknowledgement: Option<&Acknowledgement>,
) -> Result<()> {
    for Seen { id, version } in findings {
        let found = select(db, "id = ?", [id])?.pop();
        let mut stored = found.with_context(|| format!("there is no finding {id}"))?;
        ensure!(
            stored.version == *version,
            Conflict { summary: stored.summary, acknowledged: stored.acknowledged }
        );
        stored.set_acknowledgement(acknowledgement.cloned());
        stored.save(db)?;
    }
    Ok(())
}

/// What was once found in `run` and has no note, with its benchmark, whether or not it still shows.
pub fn stored_in_run(db: &Connection, run: i64) -> Result<Vec<(Seen, String)>> {
    let rows = Stored::in_run(db, run)?.into_iter();
    let open = rows.filter(|row| row.acknowledged.is_none() && row.kind != Kind::Alert);
    Ok(open.map(|row| (Seen { id: row.id, version: row.version }, row.benchmark)).collect())
}

/// A number that changes with every acknowledgement and reopening.
pub fn handling_edits(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT coalesce(sum(version), 0) FROM findings", [], |row| row.get(0))?)
}

/// When `finding` became known under `rules`. If it never has, that is `now`.
pub(super) fn known(db: &Connection, finding: i64, rules: &str, now: Timestamp) -> Result<Timestamp> {
    let mut find = db.prepare_cached("SELECT known_ms FROM sightings WHERE finding_id = ? AND rules = ?")?;
    if let Some(known) = find.query_row((finding, rules), |row| row.get(0)).optional()? {
        return Ok(Timestamp::from_millisecond(known)?);
    }
    db.prepare_cached("INSERT INTO sightings VALUES (?, ?, ?)")?.execute((
        finding,
        rules,
        now.as_millisecond(),
    ))?;
    Ok(now)
}

/// Notes that a testbed has been reviewed up to `newest`, and gives how far it had been before.
pub(super) fn mark_reviewed(
    db: &Connection,
    rules: &str,
    testbed: &str,
    newest: Timestamp,
) -> Result<Option<Timestamp>> {
    let mut find = db.prepare_cached("SELECT date_ms FROM reviews WHERE rules = ? AND testbed = ?")?;
    let before = find.query_row((rules, testbed), |row| row.get(0)).optional()?;
    if before != Some(newest.as_millisecond()) {
        db.execute("REPLACE INTO reviews VALUES (?, ?, ?)", (rules, testbed, newest.as_millisecond()))?;
    }
    Ok(before.map(Timestamp::from_millisecond).transpose()?)
}

/// Deletes a run, and returns whether there was one. Its findings pass to the next run, where
/// their evidence will now begin; those of the newest run are kept for their notes alone.
pub fn remove_run(db: &Connection, config: &Config, run: i64) -> Result<bool> {
    if !Stored::in_run(db, run)?.is_empty() {
        for runs in history::runs(db, config, &Selection::everything())?.values() {
            let Some(at) = runs.iter().position(|it| it.id == run) else { continue };
            let next = runs.get(at + 1);
            if let Some(heir) = next.or(runs[..at].last()) {
                let sql =
                    "UPDATE findings SET run_id = ?, reach = iif(?, max(reach - 1, 0), 0) WHERE run_id = ?";
                db.execute(sql, (heir.id, next.is_some(), run))?;
            }
        }
    }
    store::remove_run(db, run)
}
