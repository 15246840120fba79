//! Sweeps in the lab's database. The functions that write run inside the caller's transaction.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde_json::json;
use tosac_track::machine::Machine;
use tosac_track::store::{Differing, machine_id, record_runs};

use super::results::{CaseResult, Results};
use super::spec::{Case, Spec, Sweep};
use crate::trace::coverage::Test;
use crate::trace::{configuration_at, digest, insert_configuration};

fn parsed<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context("the database holds a damaged sweep")
}

fn newest(db: &Connection, condition: &str, value: &str) -> Result<Option<Sweep>> {
    let query = format!("SELECT header FROM sweeps WHERE {condition} ORDER BY date_ms DESC, rowid DESC");
    let header: Option<String> = db.query_row(&query, [value], |row| row.get(0)).optional()?;
    header.as_deref().map(parsed).transpose()
}

fn insert_sweep(db: &Connection, sweep: &Sweep) -> Result<()> {
    let Sweep { id, key, suite, date, settings, .. } = sweep;
    let header = serde_json::to_string(sweep)?;
    // Workers know better than the submitter which commit they measure.
    db.prepare_cached(
        "INSERT INTO sweeps VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET header = excluded.header
         WHERE NOT EXISTS (SELECT 1 FROM sweep_results WHERE sweep = excluded.id)",
    )?
    .execute(params![id, key, suite, settings.target, date.as_millisecond(), header])?;
    Ok(())
}

/// Gives `spec` its id, and stores the sweep.
///
/// With `resume`, it joins the newest sweep of the same key, if that lacks any of the spec's cases:
/// so a killed sweep goes on, and its shards share one sweep.
pub fn begin(db: &Connection, spec: &mut Spec, resume: bool) -> Result<()> {
    let sweep = &mut spec.sweep;
    if let Some(earlier) = newest(db, "key = ?", &sweep.key)?.filter(|_| resume) {
        let finished = finished_cases(db, &earlier.id)?;
        if spec.cases.iter().any(|case| !finished.contains(&case.id)) {
            (sweep.id, sweep.date) = (earlier.id, earlier.date);
            return Ok(());
        }
    }
    // Shards that start on one day from empty databases get one id, and so merge on import.
    let day = sweep.date.as_second() / 86_400;
    for attempt in 0_u64.. {
        sweep.id = digest(&json!([sweep.key, day, attempt]))[..12].to_owned();
        if newest(db, "id = ?", &sweep.id)?.is_none() {
            break;
        }
    }
    insert_sweep(db, sweep)
}

/// The ids of the cases that the sweep has results for.
pub fn finished_cases(db: &Connection, sweep: &str) -> Result<HashSet<String>> {
    let mut query = db.prepare("SELECT sweep_case FROM sweep_results WHERE sweep = ?")?;
    Ok(query.query_map([sweep], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// By case id, the seconds that each case took when it last ran.
pub fn costs(db: &Connection) -> Result<HashMap<String, f64>> {
    let mut query =
        db.prepare("SELECT sweep_case, seconds, max(rowid) FROM sweep_results GROUP BY sweep_case")?;
    Ok(query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

/// Stores the results that the sweep lacks, here and for the tracker, and says how many those were.
pub fn import(db: &Connection, results: &Results) -> Result<usize> {
    let sweep = &results.sweep;
    insert_sweep(db, sweep)?;
    let mut new = 0;
    for result in &results.results {
        let CaseResult { case, verdict, detail, machine, target, unit, samples, seconds, tests } = result;
        db.prepare_cached("INSERT OR IGNORE INTO sweep_cases VALUES (?, ?, ?)")?.execute(params![
            case.id,
            case.name,
            serde_json::to_string(&case.recipe)?
        ])?;
        let (machine, samples) = (machine_id(db, machine)?, serde_json::to_string(samples)?);
        let inserted = db
            .prepare_cached("INSERT OR IGNORE INTO sweep_results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![
                sweep.id,
                case.id,
                verdict.to_string(),
                detail,
                machine,
                target,
                unit.name(),
                samples,
                seconds
            ])?;
        if inserted == 0 {
            continue;
        }
        new += 1;
        for test in tests {
            insert_configuration(db, &test.configuration)?;
            db.prepare_cached("INSERT OR IGNORE INTO sweep_tests VALUES (?, ?, ?, ?)")?.execute(params![
                sweep.id,
                case.id,
                test.configuration.hash,
                test.name
            ])?;
        }
        record_runs(db, result.as_run(sweep).as_slice(), Differing::Add)?;
    }
    Ok(new)
}

/// Reads a row that starts with the columns of `sweep_cases`.
fn case_at(row: &Row) -> Result<Case> {
    Ok(Case { id: row.get(0)?, name: row.get(1)?, recipe: parsed(&row.get::<_, String>(2)?)? })
}

const TESTS: &str = "SELECT configurations.*, name, verdict = 'mismatch'
    FROM sweep_tests JOIN configurations ON hash = configuration JOIN sweep_results USING (sweep, sweep_case)";

fn test_at(row: &Row) -> Result<Test> {
    Ok(Test { configuration: configuration_at(row)?, name: row.get(4)?, failed: row.get(5)? })
}

/// The results of the sweep whose id starts with `id`: of the newest sweep, for an empty one.
pub fn export(db: &Connection, id: &str) -> Result<Results> {
    let Some(sweep) = newest(db, "substr(id, 1, length(?1)) = ?1", id)? else {
        ensure!(id.is_empty(), "the database holds no sweep {id:?}");
        bail!("the database holds no sweep yet; start one with `tosac sweep run`");
    };
    let mut tests = db.prepare(&format!("{TESTS} WHERE sweep = ? AND sweep_case = ?"))?;
    let mut query = db.prepare(
        "SELECT sweep_cases.*, verdict, detail, machines.name, cpu, target, samples, seconds, unit
         FROM sweep_results JOIN sweep_cases ON sweep_cases.id = sweep_case JOIN machines ON machines.id = machine_id
         WHERE sweep = ? ORDER BY sweep_cases.name",
    )?;
    let results = query.query_and_then([&sweep.id], |row| {
        let case = case_at(row)?;
        anyhow::Ok(CaseResult {
            verdict: serde_json::from_value(row.get::<_, String>(3)?.into())?,
            detail: row.get(4)?,
            machine: Machine { name: row.get(5)?, cpu: row.get(6)? },
            target: row.get(7)?,
            samples: parsed(&row.get::<_, String>(8)?)?,
            seconds: row.get(9)?,
            unit: serde_json::from_value(row.get::<_, String>(10)?.into())?,
            tests: tests.query_and_then([&sweep.id, &case.id], test_at)?.collect::<Result<_>>()?,
            case,
        })
    })?;
    let results = results.collect::<Result<_>>()?;
    Ok(Results { sweep, results })
}

/// The stored case, or else the traced configuration, whose id starts with `id`.
pub fn find_case(db: &Connection, id: &str) -> Result<Case> {
    let id = id.trim_start_matches('#');
    let mut query = db.prepare("SELECT * FROM sweep_cases WHERE substr(id, 1, length(?1)) = ?1 LIMIT 2")?;
    let mut found: Vec<Case> = query.query_and_then([id], case_at)?.collect::<Result<_>>()?;
    if found.is_empty() {
        found = Case::all_of(&crate::trace::load(db)?);
        found.retain(|case| case.id.starts_with(id));
    }
    ensure!(found.len() <= 1, "several cases start with {id:?}; give more of the id");
    found.pop().with_context(|| format!("the database holds no case {id:?}"))
}

/// What each suite tested when it last ran on each target, or on `target` alone.
pub fn latest_tests(db: &Connection, target: Option<&str>) -> Result<Vec<Test>> {
    // Shards that ran apart are several sweeps with one key; each case counts with its newest result.
    let mut query = db.prepare(&format!(
        "WITH newest AS (SELECT key, max(date_ms) FROM sweeps GROUP BY suite, target),
              counted AS (
                  SELECT sweep, sweep_case, max(date_ms) FROM sweep_results JOIN sweeps ON id = sweep
                  WHERE key IN (SELECT key FROM newest) AND (?1 IS NULL OR ?1 IN (sweeps.target, sweep_results.target))
                  GROUP BY key, sweep_case)
         {TESTS} JOIN counted USING (sweep, sweep_case) ORDER BY name"
    ))?;
    query.query_and_then([target], test_at)?.collect()
}
