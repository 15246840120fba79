//! Reads other tools' results, whatever their format, as runs.

mod criterion;
mod dates;
mod eltwise;
mod harness;
mod json;
mod layout;
mod table;
mod units;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use walkdir::WalkDir;

pub use dates::{DateOrder, parse_date};
pub use json::Node;
pub use units::measurement;
pub(crate) use units::{PRINTED_NUMBER, last_number};

use crate::export::{self, Records};
use crate::git::Revision;
use crate::machine::Machine;
use crate::store::{Measurement, Recorded, Run, record_runs};
use crate::table::{DecimalMark, refuse_workbook};
use crate::text::{self, Encoding};
use crate::{Extension, digest};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// What the user says about the results. It overrides what a file says, except for the unit.
#[derive(Clone, Default)]
pub struct Options {
    pub machine: Option<String>,
    pub target: Option<String>,
    pub commit: Option<String>,
    pub branch: Option<String>,
    pub date: Option<Timestamp>,
    /// For values whose table names no unit.
    pub unit: Option<String>,
    /// Goes before every benchmark's name, with a slash.
    pub prefix: Option<String>,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<DecimalMark>,
    pub encoding: Option<&'static Encoding>,
    pub extension: &'static dyn Extension,
    /// Where a harness ran, if its output does not say. Histories do not take this.
    pub local: Option<(Machine, Revision)>,
}

/// Stores runs together with what else their file holds.
pub type Keeper = Box<dyn Fn(&Connection) -> Result<Recorded> + Send>;

/// The contents of one file.
#[derive(Default)]
pub struct Batch {
    pub format: &'static str,
    pub runs: Vec<Run>,
    pub warnings: Vec<String>,
    /// Of an export.
    records: Option<Records>,
    /// The digest of a file that has no date of its own.
    undated: Option<String>,
    keeper: Option<Keeper>,
}

/// One run of a harness, with whatever its output says about it.
#[derive(Default)]
pub struct Draft {
    pub format: &'static str,
    pub date: Option<Timestamp>,
    pub revision: Option<Revision>,
    pub machine: Option<Machine>,
    pub target: String,
    pub results: Vec<Measurement>,
}

impl Draft {
    pub fn of(format: &'static str, results: Vec<Measurement>) -> Self {
        Self { format, results, ..Self::default() }
    }

    pub fn into_batch(self, input: &Input, options: &Options) -> Batch {
        let (local_machine, local_revision) = options.local.clone().unwrap_or_default();
        let revision = self.revision.unwrap_or(local_revision);
        let commit = options.commit.clone().unwrap_or(revision.commit);
        let date = options.date.or(self.date);
        let undated = date.is_none().then(|| digest(input.bytes, 32));
        let run = Run {
            key: undated.as_ref().map(|content| format!("{content} {commit}")),
            date: date.unwrap_or(input.modified),
            commit,
            branch: revision.branch,
            machine: self.machine.unwrap_or(local_machine),
            target: self.target,
            source: self.format.to_owned(),
            results: self.results,
        };
        Batch { format: self.format, runs: vec![run], undated, ..Batch::default() }
    }
}

/// A file that is being imported.
pub struct Input<'a> {
    pub name: &'a str,
    bytes: &'a [u8],
    modified: Timestamp,
}

/// Reads a file, a folder of files, or with `-` the standard input.
pub fn read_path(path: &Path, options: &Options) -> Result<Vec<Batch>> {
    if !path.is_dir() {
        return Ok(vec![read_file(path, options)?]);
    }
    let mut files = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name() {
        let entry = entry.with_context(|| format!("cannot list {}", path.display()))?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    if let Some((results, modified)) = criterion::read_folder(&files)? {
        let input = Input { name: "", bytes: &serde_json::to_vec(&results)?, modified };
        return Ok(vec![options.apply(Draft::of("criterion", results).into_batch(&input, options))]);
    }
    // The Eltwise tracker keeps an index, and a CSV digest beside each JSON file.
    let wanted = |file: &&std::path::PathBuf| match file.extension().and_then(|extension| extension.to_str())
    {
        Some("json") => !file.ends_with("index.json"),
        Some("csv" | "tsv") => !file.with_extension("json").exists(),
        _ => false,
    };
    let batches: Vec<Batch> =
        files.iter().filter(wanted).map(|file| read_file(file, options)).collect::<Result<_>>()?;
    ensure!(!batches.is_empty(), "{} holds no .json, .csv or .tsv file", path.display());
    Ok(batches)
}

fn read_file(path: &Path, options: &Options) -> Result<Batch> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let mut read = || -> Result<Timestamp> {
        let too_large = "it is larger than the limit of 1 GiB; import it in parts";
        if name == "-" {
            let count = std::io::stdin().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(count as u64 <= MAX_FILE_BYTES, too_large);
            return Ok(Timestamp::now());
        }
        let file = std::fs::File::open(path)?;
        let metadata = file.metadata()?;
        ensure!(metadata.len() <= MAX_FILE_BYTES, too_large);
        ensure!((file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64) <= MAX_FILE_BYTES, too_large);
        Ok(metadata.modified()?.try_into()?)
    };
    let modified = read().with_context(|| format!("cannot read {name}"))?;
    read_input(&Input { name: &name, bytes: &bytes, modified }, options)
}

/// Reads results that are already in memory. Errors call them `name`.
pub fn read_bytes(name: &str, bytes: &[u8], options: &Options) -> Result<Batch> {
    read_input(&Input { name, bytes, modified: Timestamp::now() }, options)
}

fn read_input(input: &Input, options: &Options) -> Result<Batch> {
    refuse_workbook(input.name, input.bytes)?;
    let text = text::decode(input.bytes, options.encoding)
        .map_err(|error| anyhow!("{}, {error}, or pass --encoding windows-1252 or the like", input.name))?;
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(200).collect();
    let batch = if start.starts_with(&format!("{{\"format\":\"{}\"", export::FORMAT)) {
        read_archive(&text).with_context(|| format!("cannot import {}", input.name))?
    } else if ["{", "[{", "[]"].iter().any(|opening| start.starts_with(opening)) {
        read_json(&text, input, options).with_context(|| format!("cannot import {}", input.name))?
    } else if let Some(results) = criterion::read_console(&text) {
        Draft::of("criterion", results).into_batch(input, options)
    } else {
        table::read(&text, input, options)?
    };
    Ok(options.apply(batch))
}

fn read_archive(text: &str) -> Result<Batch> {
    let (runs, records) = export::parse(text)?;
    Ok(Batch { format: "tosac export", runs, records: Some(records), ..Batch::default() })
}

fn read_json(text: &str, input: &Input, options: &Options) -> Result<Batch> {
    let value = json::parse(text)?;
    let root = json::Node::root(&value);
    if root.get("format").optional_text() == Some(export::FORMAT) {
        return read_archive(text);
    }
    if let Some(batch) = options.extension.read_json(&root, input, options)? {
        return Ok(batch);
    }
    let readers = [
        eltwise::read_json,
        harness::google_benchmark,
        harness::pytest_benchmark,
        harness::hyperfine,
        criterion::read_estimates,
        harness::name_value_list,
        harness::bencher,
    ];
    for reader in readers {
        if let Some(draft) = reader(&root, input, options)? {
            return Ok(draft.into_batch(input, options));
        }
    }
    bail!(
        "it is JSON, but not that of tosac, the Eltwise tracker, Google Benchmark, pytest-benchmark, \
         criterion, hyperfine or Bencher"
    )
}

impl Options {
    fn apply(&self, mut batch: Batch) -> Batch {
        let replace = |field: &mut String, value: &Option<String>| {
            value.iter().for_each(|value| field.clone_from(value))
        };
        for run in &mut batch.runs {
            replace(&mut run.machine.name, &self.machine);
            replace(&mut run.target, &self.target);
            replace(&mut run.commit, &self.commit);
            replace(&mut run.branch, &self.branch);
            run.date = self.date.unwrap_or(run.date);
            if let Some(prefix) = &self.prefix {
                run.results
                    .iter_mut()
                    .for_each(|result| result.benchmark.insert_str(0, &format!("{prefix}/")));
            }
        }
        batch
    }
}

impl Batch {
    /// Runs that `keeper` stores. It must have applied the options itself.
    pub fn kept_by(format: &'static str, runs: Vec<Run>, keeper: Keeper) -> Self {
        Self { format, runs, keeper: Some(keeper), ..Self::default() }
    }

    /// Stores the batch, inside the caller's transaction.
    pub fn store(&mut self, db: &Connection) -> Result<Recorded> {
        if let Some(keeper) = &self.keeper {
            return keeper(db);
        }
        if let (Some(content), [run]) = (&self.undated, self.runs.as_mut_slice()) {
            // The same file, untouched, is the same run even though the checkout has moved on.
            let mut find =
                db.prepare_cached("SELECT key FROM runs WHERE date_ms = ? AND key LIKE ? || ' %'")?;
            let known = find.query_row((run.date.as_millisecond(), content), |row| row.get(0)).optional()?;
            run.key = known.or(run.key.take());
        }
        let recorded = record_runs(db, &self.runs)?;
        self.records.iter().try_for_each(|records| records.restore(db, &self.runs))?;
        if recorded.new_results > 0 {
            self.warn_of_split_series(db)?;
        }
        Ok(recorded)
    }

    fn warn_of_split_series(&mut self, db: &Connection) -> Result<()> {
        let mut query = db.prepare_cached(
            "SELECT name FROM benchmarks GROUP BY name HAVING count(*) > 1 AND min(unit) = ''",
        )?;
        let split: BTreeSet<String> = query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let mut results = self.runs.iter().flat_map(|run| &run.results);
        if let Some(result) = results.find(|result| split.contains(&result.benchmark)) {
            self.warnings.push(format!(
                "{:?} is stored both with and without a unit, as two series; give tables theirs with --unit",
                result.benchmark
            ));
        }
        Ok(())
    }
}

/// Gathers the results of one benchmark into one, keeping their order.
pub(crate) fn merge_samples(results: Vec<Measurement>) -> Vec<Measurement> {
    // Most runs repeat no benchmark, and copying a wide one costs more than reading it did.
    let mut names = HashSet::with_capacity(results.len());
    if results.iter().all(|result| names.insert(&result.benchmark)) {
        return results;
    }
    let mut merged: Vec<Measurement> = Vec::with_capacity(results.len());
    let mut index_of = HashMap::new();
    for result in results {
        let index = *index_of.entry((result.benchmark.clone(), result.unit.clone())).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(earlier) => {
                earlier.samples.extend(result.samples);
                earlier.failure = earlier.failure.take().or(result.failure);
            }
            None => merged.push(result),
        }
    }
    merged
}
