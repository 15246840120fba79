//! What a program adds to the tracker: formats of its own, and more for the dashboard to serve.

use anyhow::{Result, bail};
use rusqlite::Connection;
use serde_json::Value;

use crate::import::{Batch, Input, Node, Options};
use crate::table::{Header, TableReader};

/// Every method declines unless it is overridden.
pub trait Extension: Sync {
    /// Reads JSON that is the program's own.
    fn read_json(&self, _root: &Node, _input: &Input, _options: &Options) -> Result<Option<Batch>> {
        Ok(None)
    }

    /// Whether a table with this header is for [`Extension::read_table`].
    fn knows_table(&self, _header: &Header) -> bool {
        false
    }

    fn read_table(&self, _table: TableReader, input: &Input, _options: &Options) -> Result<Batch> {
        bail!("{} is in no known format", input.name)
    }

    /// The targets on which sweeps have run.
    fn swept_targets(&self, _db: &Connection) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The target that a sweep would name for a series' `target`.
    fn swept_target<'a>(&self, target: &'a str) -> &'a str {
        target
    }

    /// The data of the dashboard's coverage page, on one target or on any. It is a JSON object.
    fn coverage(&self, _db: &Connection, _target: Option<&str>) -> Result<Value> {
        Ok(serde_json::json!({"configurations": 0}))
    }

    /// The results of the sweep `id`, for whoever submitted it.
    fn sweep(&self, _db: &Connection, id: &str) -> Result<Value> {
        bail!("the database holds no sweep {id:?}")
    }
}

/// The tracker alone.
pub struct Plain;

impl Extension for Plain {}

impl Default for &'static dyn Extension {
    fn default() -> Self {
        &Plain
    }
}
