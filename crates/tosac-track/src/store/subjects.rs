//! Benchmarks that are named after a file, as a model's are.
//!
//! The first file of a name keeps it, wherever it is copied to and however often it is rebuilt in
//! its place. Another file of that name gets as many of its folders as tell the two apart.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::digest;

/// A large file is known by its size, and by this much from its start, middle and end.
const SAMPLE_BYTES: u64 = 128 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// In a checkout it starts with the checkout's folder, so that it is the same on every runner.
    path: String,
    digest: String,
}

impl Subject {
    /// `None` for what is no plain file.
    pub fn of_file(path: &Path) -> Option<Self> {
        let size = path.metadata().ok().filter(|it| it.is_file())?.len();
        let sample = || -> io::Result<Vec<u8>> {
            let (mut file, mut bytes) = (File::open(path)?, size.to_le_bytes().to_vec());
            for start in [0, size / 2, size.saturating_sub(SAMPLE_BYTES)] {
                file.seek(SeekFrom::Start(start))?;
                (&file).take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        // The file itself may be a link into a store that names files by their contents.
        let whole = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?);
        let above_checkout = whole.ancestors().find(|it| it.join(".git").exists()).and_then(Path::parent);
        let kept = above_checkout.and_then(|above| whole.strip_prefix(above).ok()).unwrap_or(&whole);
        Some(Self { path: kept.to_string_lossy().into_owned(), digest: digest(sample().ok()?, 32) })
    }

    /// The folders that go before the file's name in this database, and a remark if that is news.
    /// It runs inside the caller's transaction.
    pub fn claim(&self, db: &Connection) -> Result<(String, Option<String>)> {
        let file = self.path.rsplit('/').next().unwrap_or_default();
        let mut query = db.prepare_cached("SELECT name, path, digest FROM subjects ORDER BY length(name)")?;
        let mut namesakes: Vec<(String, String, String)> =
            query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        namesakes.retain(|(name, ..)| name.rsplit('/').next() == Some(file));
        let folders = |name: &str| name[..name.len() - file.len()].to_owned();
        let known =
            namesakes.iter().find(|it| it.1 == self.path).or(namesakes.iter().find(|it| it.2 == self.digest));
        if let Some((name, ..)) = known {
            db.execute("UPDATE subjects SET digest = ? WHERE name = ?", (&self.digest, name))?;
            return Ok((folders(name), None));
        }
        let endings = self.path.rmatch_indices('/').map(|(at, _)| self.path[at + 1..].to_owned());
        let mut names = endings.chain([self.path.clone(), format!("{}/{file}", self.digest)]);
        let name =
            names.find(|name| namesakes.iter().all(|it| it.0 != *name)).unwrap_or_else(|| file.to_owned());
        db.execute("INSERT INTO subjects VALUES (?, ?, ?)", (&name, &self.path, &self.digest))?;
        let remark = namesakes
            .first()
            .map(|(_, other, _)| format!("{file} already stands for {other}; this one is stored as {name}"));
        Ok((folders(&name), remark))
    }
}
