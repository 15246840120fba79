//! Traces in the lab's database.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Row, params};

use super::configuration::{Configuration, Trace};

/// What [`add`] stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Added {
    pub models: usize,
    pub configurations: usize,
    /// Those that no stored model used before.
    pub new: usize,
}

/// Stores a trace, inside the caller's transaction. It replaces earlier traces of the same models.
pub fn add(db: &Connection, trace: &Trace) -> Result<Added> {
    let known = db
        .prepare("SELECT DISTINCT configuration FROM uses")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<BTreeSet<String>, _>>()?;
    let models: BTreeSet<&String> = trace.iter().flat_map(|traced| traced.uses.keys()).collect();
    for model in &models {
        db.execute("DELETE FROM uses WHERE model = ?", [model])?;
    }
    for traced in trace.iter() {
        insert_configuration(db, &traced.configuration)?;
        for (model, &count) in &traced.uses {
            let count = i64::try_from(count).unwrap_or(i64::MAX);
            db.prepare_cached("INSERT INTO uses VALUES (?, ?, ?)")?
                .execute(params![model, traced.configuration.hash, count])
                .with_context(|| format!("two operators share the hash {:?}", traced.configuration.hash))?;
        }
    }
    let new = trace.iter().filter(|traced| !known.contains(&traced.configuration.hash)).count();
    Ok(Added { models: models.len(), configurations: trace.iter().len(), new })
}

/// Forgets which configurations `model` uses.
pub fn remove(db: &Connection, model: &str) -> Result<()> {
    let removed = db.execute("DELETE FROM uses WHERE model = ?", [model])?;
    ensure!(removed > 0, "no traced model is called {model:?}; see `tosac trace list`");
    Ok(())
}

pub(crate) fn insert_configuration(db: &Connection, configuration: &Configuration) -> Result<()> {
    let Configuration { hash, operator, arguments, extra } = configuration;
    db.prepare_cached("INSERT OR IGNORE INTO configurations VALUES (?, ?, ?, ?)")?.execute(params![
        hash,
        operator,
        arguments.to_string(),
        serde_json::to_string(extra)?
    ])?;
    Ok(())
}

/// Reads a row that starts with the columns of `configurations`.
pub(crate) fn configuration_at(row: &Row) -> Result<Configuration> {
    let damaged = "the database holds a damaged configuration";
    Ok(Configuration {
        hash: row.get(0)?,
        operator: row.get(1)?,
        arguments: serde_json::from_str(&row.get::<_, String>(2)?).context(damaged)?,
        extra: serde_json::from_str(&row.get::<_, String>(3)?).context(damaged)?,
    })
}

/// Every configuration that a stored model uses.
pub fn load(db: &Connection) -> Result<Trace> {
    let mut query = db.prepare(
        "SELECT configurations.*, model, count FROM uses JOIN configurations ON hash = configuration",
    )?;
    let mut rows = query.query([])?;
    let mut trace = Trace::default();
    while let Some(row) = rows.next()? {
        trace.insert(configuration_at(row)?, &row.get::<_, String>(4)?, row.get::<_, i64>(5)?.unsigned_abs());
    }
    Ok(trace)
}
