//! The versioned schema. Each area has its own list of steps, so that areas can grow
//! apart. A released step never changes: append another.

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension};

/// Tables that belong together, with the steps that make them, oldest first.
pub struct Area {
    pub name: &'static str,
    pub steps: &'static [&'static str],
}

/// The tracker's own. An area may refer to tables of those above it.
pub(super) const AREAS: &[Area] = &[
    Area { name: "runs", steps: &[include_str!("schema/runs_1.sql"), include_str!("schema/runs_2.sql")] },
    Area { name: "track", steps: &[include_str!("schema/track_1.sql"), include_str!("schema/track_2.sql")] },
];

/// "TOSA" in SQLite's header marks the file as ours.
const APPLICATION_ID: i32 = 0x544f_5341;

/// Whether `migrate` has anything to do. Refuses files of other programs and of newer versions.
pub(super) fn is_outdated(db: &Connection, areas: &[Area]) -> Result<bool> {
    // One statement, so that both answers come from one state of a file that may be being created.
    let (id, tables): (i32, i64) = db.query_row(
        "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id",
        [],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    if id != APPLICATION_ID {
        ensure!(id == 0 && tables == 0, "it is another program's SQLite file");
        return Ok(true);
    }
    let mut outdated = false;
    for Area { name, steps } in areas {
        outdated |= version(db, name, steps.len())? < steps.len();
    }
    Ok(outdated)
}

/// Applies the missing steps. The caller holds a write transaction.
pub(super) fn migrate(db: &Connection, areas: &[Area]) -> Result<()> {
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS schema_versions (area TEXT PRIMARY KEY, version INTEGER NOT NULL)",
    )?;
    areas.iter().try_for_each(|area| migrate_area(db, area.name, area.steps))
}

fn migrate_area(db: &Connection, area: &str, steps: &[&str]) -> Result<()> {
    for (done, step) in steps.iter().enumerate().skip(version(db, area, steps.len())?) {
        let version = u32::try_from(done + 1)?;
        db.execute_batch(step).with_context(|| format!("cannot bring {area} to version {version}"))?;
        db.execute("INSERT OR REPLACE INTO schema_versions VALUES (?, ?)", (area, version))?;
    }
    Ok(())
}

fn version(db: &Connection, area: &str, newest: usize) -> Result<usize> {
    let found: Option<u32> = db
        .query_row("SELECT version FROM schema_versions WHERE area = ?", [area], |row| row.get(0))
        .optional()?;
    let found = found.unwrap_or(0) as usize;
    ensure!(
        found <= newest,
        "a newer tosac wrote it: {area} is at version {found}, and this one reads {newest}"
    );
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_steps_keep_rows_and_older_programs_refuse_the_result() {
        let db = Connection::open_in_memory().unwrap();
        migrate(&db, AREAS).unwrap();
        let steps = ["CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2"];
        migrate_area(&db, "test", &steps[..1]).unwrap();
        migrate_area(&db, "test", &steps).unwrap();
        assert_eq!(db.query_row("SELECT sum(a + b) FROM t", [], |row| row.get::<_, i64>(0)).unwrap(), 3);
        let error = migrate_area(&db, "test", &steps[..1]).unwrap_err();
        assert!(error.to_string().contains("newer tosac"), "{error}");
    }
}
