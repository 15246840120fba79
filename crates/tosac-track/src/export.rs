//! The tracker's own file format: the whole history, in a form that `import` reads back.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::findings::{Acknowledgement, Kind, Stored, all_stored};
use crate::store::{Run, find_run, for_each_run, note_edit};
use crate::table::CsvWriter;

pub(crate) const FORMAT: &str = "tosac-track";
const VERSION: u32 = 2;

/// A finding whose runs are indices into the file's.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Kept {
    #[serde(flatten)]
    finding: Stored,
    /// The subscribers who have had it.
    told: Vec<String>,
    /// When it became known, in milliseconds, under each set of rules.
    known: BTreeMap<String, i64>,
}

/// What people and messages did about one run's alert, in version 1.
#[derive(Clone, Debug, Deserialize)]
struct Handling {
    run: i64,
    acknowledged: Option<Acknowledgement>,
    /// Subscriber, benchmark and kind of news.
    #[serde(default)]
    deliveries: Vec<(String, String, Kind)>,
}

impl Handling {
    /// As the schema's second step does it.
    fn findings(&self) -> impl Iterator<Item = Kept> {
        let finding = |kind, benchmark: &str, reach, acknowledged: Option<Acknowledgement>| Stored {
            id: 0,
            run: self.run,
            first_run: self.run,
            kind,
            benchmark: benchmark.to_owned(),
            unit: None,
            reach,
            percent: None,
            summary: format!("{benchmark} {}", kind.name()).trim_start().to_owned(),
            raised: Timestamp::UNIX_EPOCH,
            version: acknowledged.is_some().into(),
            acknowledged,
        };
        let sent = (self.deliveries.iter()).map(move |(subscriber, benchmark, kind)| {
            (finding(*kind, benchmark, 6, None), vec![subscriber.clone()])
        });
        let note = self.acknowledged.clone().map(|it| (finding(Kind::Alert, "", 1, Some(it)), Vec::new()));
        sent.chain(note).map(|(finding, told)| Kept { finding, told, known: BTreeMap::new() })
    }
}

/// All that the database holds besides runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Records {
    findings: Vec<Kept>,
    #[serde(skip_serializing)]
    handling: Vec<Handling>,
    commits: Vec<(String, i64)>,
    renames: Vec<(String, String, String)>,
    subjects: Vec<(String, String, String)>,
}

/// The runs of an export, and the rest.
pub(crate) fn parse(text: &str) -> Result<(Vec<Run>, Records)> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    #[derive(Deserialize)]
    struct Runs {
        runs: Vec<Run>,
    }
    let Version { version } = serde_json::from_str(text)?;
    ensure!((1..=VERSION).contains(&version), "it has version {version}; this tosac reads up to {VERSION}");
    Ok((serde_json::from_str::<Runs>(text)?.runs, serde_json::from_str(text)?))
}

fn rows<T>(db: &Connection, table: &str) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    let mut query = db.prepare(&format!("SELECT * FROM {table}"))?;
    Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

impl Records {
    /// `index_of` gives each run's place in the file.
    fn read(db: &Connection, index_of: &HashMap<i64, i64>) -> Result<Self> {
        let mut findings = BTreeMap::new();
        for stored in all_stored(db)? {
            let run =
                *index_of.get(&stored.run).context("a finding refers to a run that the database lacks")?;
            let first_run = index_of.get(&stored.first_run).copied().unwrap_or(run);
            let finding = Stored { run, first_run, ..stored };
            findings.insert(finding.id, Kept { finding, told: Vec::new(), known: BTreeMap::new() });
        }
        for (id, subscriber) in rows::<(i64, String)>(db, "deliveries")? {
            findings.entry(id).and_modify(|kept| kept.told.push(subscriber));
        }
        for (id, rules, known) in rows::<(i64, String, i64)>(db, "sightings")? {
            findings.entry(id).and_modify(|kept| kept.known.extend([(rules, known)]));
        }
        Ok(Self {
            findings: findings.into_values().collect(),
            handling: Vec::new(),
            commits: rows(db, "commits")?,
            renames: rows(db, "renames")?,
            subjects: rows(db, "subjects")?,
        })
    }

    /// Stores what the database lacks, once `runs` are stored.
    pub fn restore(&self, db: &Connection, runs: &[Run]) -> Result<()> {
        let id_of = |index: i64| {
            let run = usize::try_from(index).ok().and_then(|index| runs.get(index));
            let run = run.with_context(|| format!("there is no run at index {index}"))?;
            find_run(db, run)?.context("a run vanished during its transaction")
        };
        // Evidence moves, but a finding's first run does not.
        let mut present: HashMap<_, Vec<Stored>> = HashMap::new();
        for stored in all_stored(db)? {
            present
                .entry((stored.first_run, stored.kind, stored.benchmark.clone()))
                .or_default()
                .push(stored);
        }
        let keeps_ids = present.is_empty();
        let old = self.handling.iter().flat_map(Handling::findings);
        for Kept { finding, told, known } in self.findings.iter().cloned().chain(old) {
            let (run, first_run) = (id_of(finding.run)?, id_of(finding.first_run)?);
            let namesakes = present.entry((first_run, finding.kind, finding.benchmark.clone())).or_default();
            let is_same = |stored: &Stored| {
                finding.unit.is_none()
                    || stored.unit == finding.unit && stored.raised == finding.raised
                    || stored.unit == finding.unit && stored.run == run && !keeps_ids
            };
            let id = match namesakes.iter_mut().find(|stored| is_same(stored)) {
                Some(stored) => {
                    if stored.version == 0 {
                        (stored.version, stored.acknowledged) = (finding.version, finding.acknowledged);
                        stored.save(db)?;
                    }
                    stored.id
                }
                None => {
                    let mut stored =
                        Stored { id: if keeps_ids { finding.id } else { 0 }, run, first_run, ..finding };
                    stored.save(db)?;
                    namesakes.push_mut(stored).id
                }
            };
            for subscriber in told {
                db.prepare_cached("INSERT OR IGNORE INTO deliveries VALUES (?, ?)")?
                    .execute((id, subscriber))?;
            }
            for (rules, date) in known {
                db.prepare_cached("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)")?
                    .execute((id, rules, date))?;
            }
        }
        for (commit, date) in &self.commits {
            db.prepare_cached("INSERT OR IGNORE INTO commits VALUES (?, ?)")?.execute((commit, date))?;
        }
        for (table, rows) in [("renames", &self.renames), ("subjects", &self.subjects)] {
            let mut insert = db.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)"))?;
            rows.iter().try_for_each(|(a, b, c)| insert.execute((a, b, c)).map(drop))?;
        }
        note_edit(db)
    }
}

/// Writes everything as JSON, one run to a line.
pub fn write_json(db: &Connection, mut output: impl Write) -> Result<()> {
    write!(output, r#"{{"format":"{FORMAT}","version":{VERSION},"runs":["#)?;
    let mut index_of = HashMap::new();
    for_each_run(db, |id, run| {
        output.write_all(if index_of.is_empty() { b"\n" } else { b",\n" })?;
        output.write_all(&serde_json::to_vec(&run)?)?;
        index_of.insert(id, index_of.len() as i64);
        Ok(())
    })?;
    // The records' fields continue the object that is open.
    writeln!(output, "\n],{}", &serde_json::to_string(&Records::read(db, &index_of)?)?[1..])?;
    Ok(output.flush()?)
}

const CSV_HEADINGS: [&str; 12] = [
    "date",
    "commit",
    "branch",
    "machine",
    "cpu",
    "target",
    "benchmark",
    "category",
    "unit",
    "value",
    "failure",
    "better",
];

/// Version 1 lacked the last column.
pub(crate) fn is_csv_header(names: &[String]) -> bool {
    names == CSV_HEADINGS || names == &CSV_HEADINGS[..11]
}

/// Writes one row for each sample and each failure.
pub fn write_csv(db: &Connection, output: impl Write) -> Result<()> {
    let mut csv = CsvWriter::new(output);
    csv.row(CSV_HEADINGS)?;
    for_each_run(db, |_, run| {
        let date = run.date.to_string();
        for result in &run.results {
            let of_run = [&date, &run.commit, &run.branch, &run.machine.name, &run.machine.cpu, &run.target];
            let shared = of_run.into_iter().chain([&result.benchmark, &result.category, &result.unit]);
            let better = result.higher_is_better.map_or("", |higher| if higher { "higher" } else { "lower" });
            let samples = result.samples.iter().map(|sample| [sample.to_string(), String::new()]);
            for last_two in samples.chain(result.failure.clone().map(|failure| [String::new(), failure])) {
                csv.row(shared.clone().chain(&last_two).map(String::as_str).chain([better]))?;
            }
        }
        Ok(())
    })?;
    Ok(csv.finish()?.flush()?)
}
