//! The lab's one SQLite file: opening, migrating, transactions, and the runs that every area records.

mod processors;
pub mod rename;
mod runs;
mod schema;
mod subjects;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use rusqlite::Connection;
use rusqlite::{ErrorCode, TransactionBehavior};

pub(crate) use processors::Processors;
pub(crate) use rename::Renames;
pub use runs::{
    Differing, Measurement, Recorded, Run, find_run, for_each_run, history_edits, machine_id, median,
    record_runs,
};
pub(crate) use runs::{note_edit, remove_run};
pub use schema::Area;
pub use subjects::Subject;

use crate::commits;

/// Where commands keep the database unless `--db` or `$TOSAC_DB` says otherwise.
pub const DEFAULT_PATH: &str = "tosac.db";

/// How long a writer waits for another, which may be in the middle of a large import.
const WRITER_PATIENCE: Duration = Duration::from_secs(300);

/// An open lab database at the current schema version.
pub struct Store {
    db: Connection,
}

impl Store {
    /// Opens `path`, creating or migrating it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            if let Some(folder) = path.parent() {
                std::fs::create_dir_all(folder)?;
            }
            Self::prepare(Connection::open(path)?)
        };
        open().with_context(|| format!("cannot open the database {}", path.display()))
    }

    /// For commands that only read, where an empty answer would hide a mistyped path.
    pub fn open_existing(path: &Path) -> Result<Self> {
        ensure!(path.exists(), "there is no database at {}; name one with --db", path.display());
        Self::open(path)
    }

    /// A database that lasts as long as the value.
    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    fn prepare(db: Connection) -> Result<Self> {
        db.busy_timeout(WRITER_PATIENCE)?;
        db.pragma_update(None, "foreign_keys", true)?;
        Self { db }.with(schema::AREAS)
    }

    /// Makes or migrates further tables, which another part of the program keeps in the same file.
    pub fn with(mut self, areas: &[Area]) -> Result<Self> {
        if schema::is_outdated(&self.db, areas)? {
            self.enable_write_ahead_log()?;
            self.write(|db| schema::migrate(db, areas))?;
        }
        Ok(self)
    }

    /// The log lets readers carry on during an import. SQLite does not apply its busy timeout to
    /// this switch, so processes that create the file at the same moment retry here.
    fn enable_write_ahead_log(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.db.pragma_update(None, "journal_mode", "wal") {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && start.elapsed() < WRITER_PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                other => return Ok(other?),
            }
        }
    }

    /// The connection, for single queries.
    pub fn db(&self) -> &Connection {
        &self.db
    }

    /// Runs several queries against one state of the file.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let transaction = self.db.unchecked_transaction()?;
        work(&transaction)
    }

    /// Runs `work` as one transaction: all of it is kept, or, after an error or a kill, none.
    pub fn write<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }

    /// Runs `work` and undoes what it wrote.
    pub fn rehearse<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        work(&transaction)
    }

    /// [`record_runs`] in a transaction of its own, for runs of the working directory's checkout.
    pub fn record(&mut self, runs: &[Run]) -> Result<Recorded> {
        self.write(|db| {
            let recorded = record_runs(db, runs, Differing::Add)?;
            commits::learn_order(db, Path::new("."))?;
            Ok(recorded)
        })
    }
}
