//! Whole files, with errors that name them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    tosac_files::read(path, limit).with_context(|| format!("cannot read {}", path.display()))
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    write_together([(path.to_owned(), content)])
}

/// None replaces an older file unless all can be written.
pub fn write_together(files: impl IntoIterator<Item = (PathBuf, impl AsRef<[u8]>)>) -> Result<()> {
    tosac_files::write_together(files)
        .or_else(|(path, error)| Err(error).context(format!("cannot write {}", path.display())))
}

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make the folder {}", path.display()))
}
