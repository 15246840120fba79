//! The tracker's database, with the tables of traces and sweeps beside its own.

use std::path::Path;

use anyhow::{Context, Result};
use tosac_track::store::{Area, Store};

const AREAS: &[Area] = &[Area { name: "sweeps", steps: &[include_str!("sweeps_1.sql")] }];

fn completed(store: Store, path: &Path) -> Result<Store> {
    store.with(AREAS).with_context(|| format!("cannot open the database {}", path.display()))
}

/// See [`Store::open`].
pub fn open(path: &Path) -> Result<Store> {
    completed(Store::open(path)?, path)
}

/// See [`Store::open_existing`].
pub fn open_existing(path: &Path) -> Result<Store> {
    completed(Store::open_existing(path)?, path)
}

pub fn in_memory() -> Result<Store> {
    Store::in_memory()?.with(AREAS)
}
