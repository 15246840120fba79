//! Reads other tools' results, whatever their format, as runs.

mod criterion;
mod dates;
mod eltwise;
mod harness;
mod headings;
mod hyperfine;
mod joining;
mod json;
mod keys;
mod layout;
mod query;
mod table;
mod units;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use rusqlite::Connection;
use walkdir::WalkDir;

pub use dates::{DateOrder, parse_date};
pub use joining::store_all;
pub use json::Node;
pub use query::Query;
pub use units::measurement;
pub(crate) use units::{PRINTED_NUMBER, last_number};

use crate::config::Config;
use crate::direction;
use crate::export::{self, Records};
use crate::git::Revision;
use crate::machine::Machine;
use crate::store::{Differing, Measurement, Recorded, Run, Subject};
use crate::table::{DecimalMark, TableReader, refuse_workbook};
use crate::text::{self, Encoding};
use crate::{Extension, digest};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// What the user says about the results. It overrides what a file says, except for the unit.
#[derive(Clone, Default)]
pub struct Options {
    pub machine: Option<String>,
    pub cpu: Option<String>,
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
    /// For results whose unit and name do not say.
    pub higher_is_better: Option<bool>,
    /// A table's columns that tell benchmarks apart, that hold the results, and that do neither.
    pub keys: Vec<String>,
    pub values: Vec<String>,
    pub ignored: Vec<String>,
    pub differing: Differing,
    /// Its rules may say which way is better.
    pub config: Config,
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
    /// The file, for messages.
    pub name: String,
    pub format: &'static str,
    pub runs: Vec<Run>,
    pub warnings: Vec<String>,
    /// What the database once held is taken back without questions.
    is_export: bool,
    /// Whether a heading such as `score` leaves it open which way is better.
    is_doubtful: bool,
    /// For each run, the machine's name and the target before the options replaced them.
    stated_places: Vec<(String, String)>,
    /// The file that the benchmarks are named after.
    subject: Option<Subject>,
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
    /// The file that the results are named after.
    pub subject: Option<Subject>,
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
        Batch { format: self.format, runs: vec![run], undated, subject: self.subject, ..Batch::default() }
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
        let batch = Draft::of("criterion", results).into_batch(&input, options);
        return Ok(vec![options.apply(Batch { name: path.display().to_string(), ..batch })]);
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

/// Whether the first line has the headings of a table of results.
pub(crate) fn starts_as_table(bytes: &[u8]) -> bool {
    let table = TableReader::new("", bytes, layout::is_header);
    table.is_ok_and(|table| table.preamble().is_empty() && layout::is_header(table.header()))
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
    Ok(options.apply(Batch { name: input.name.to_owned(), ..batch }))
}

fn read_archive(text: &str) -> Result<Batch> {
    let (runs, records) = export::parse(text)?;
    Ok(Batch { format: "tosac export", runs, records: Some(records), is_export: true, ..Batch::default() })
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
        hyperfine::read_json,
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
            batch.stated_places.push((run.machine.name.clone(), run.target.clone()));
            replace(&mut run.machine.name, &self.machine);
            replace(&mut run.machine.cpu, &self.cpu);
            replace(&mut run.target, &self.target);
            replace(&mut run.commit, &self.commit);
            replace(&mut run.branch, &self.branch);
            run.date = self.date.unwrap_or(run.date);
            if let Some(prefix) = &self.prefix {
                run.results
                    .iter_mut()
                    .for_each(|result| result.benchmark.insert_str(0, &format!("{prefix}/")));
                batch.subject = None;
            }
        }
        if let Some(higher) = self.higher_is_better {
            let mut results: Vec<&mut Measurement> =
                batch.runs.iter_mut().flat_map(|run| &mut run.results).collect();
            let is_open = |it: &Measurement| {
                direction::of_unit(&it.unit).or_else(|| direction::of_name(&it.benchmark)).is_none()
            };
            // It is meant for those that do not say. If all do, it overrules them.
            if results.iter().any(|result| is_open(result)) {
                results.retain(|result| is_open(result));
            } else if results.iter().any(|result| result.unit != "ns") {
                results.retain(|result| result.unit != "ns");
            }
            results.into_iter().for_each(|result| result.higher_is_better = Some(higher));
        }
        batch
    }
}

impl Batch {
    /// Runs that `keeper` stores. It must have applied the options itself.
    pub fn kept_by(format: &'static str, runs: Vec<Run>, keeper: Keeper) -> Self {
        Self { format, runs, keeper: Some(keeper), ..Self::default() }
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
