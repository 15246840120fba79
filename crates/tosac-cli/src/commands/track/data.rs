//! Results in and out: `import`, `export`, `runs` and `remove`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::json;
use tosac_lab::database;
use tosac_track::findings::remove_run;
use tosac_track::git::Revision;
use tosac_track::import::{self, Batch, DateOrder};
use tosac_track::machine::Machine;
use tosac_track::store::Recorded;
use tosac_track::table::DecimalMark;
use tosac_track::text::Encoding;
use tosac_track::{Timestamp, commits, export, history, words};

use super::{Files, Testbeds, date};
use crate::lab;
use crate::output::{self, printable};
use crate::table::Table;

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

/// How to read result files.
#[derive(clap::Args)]
pub struct Reading {
    /// The machine that measured them [default: what the file says, or this one for a harness's output]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// The target, board setting or shape that they were measured for
    #[arg(long)]
    target: Option<String>,
    /// The unit of values whose table names none, such as ns, ms or ops/s
    #[arg(long)]
    unit: Option<String>,
    /// Put this before each benchmark's name
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,
    /// How to read a date such as 01/02/2026
    #[arg(long, value_name = "ORDER")]
    date_order: Option<Order>,
    /// How to read a number such as 1,234
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// The encoding of text that is not UTF-8 or UTF-16, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252 or shift_jis")
}

impl Reading {
    pub fn options(&self) -> import::Options {
        import::Options {
            machine: self.machine.clone(),
            target: self.target.clone(),
            unit: self.unit.clone(),
            prefix: self.prefix.clone(),
            date_order: self.date_order.map(|order| match order {
                Order::Dmy => DateOrder::DayFirst,
                Order::Mdy => DateOrder::MonthFirst,
            }),
            decimal: self.decimal.map(|mark| match mark {
                Decimal::Point => DecimalMark::Point,
                Decimal::Comma => DecimalMark::Comma,
            }),
            encoding: self.encoding,
            extension: &tosac_lab::Lab,
            local: Some((Machine::current(), Revision::current())),
            ..import::Options::default()
        }
    }
}

#[derive(clap::Args)]
pub struct ImportArguments {
    /// Files or folders of results; - is the standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The commit that was measured [default: what the file says, or the one checked out]
    #[arg(long)]
    commit: Option<String>,
    /// Its branch
    #[arg(long)]
    branch: Option<String>,
    /// When it was measured [default: what the file says, or when it was written]
    #[arg(long, value_parser = date)]
    date: Option<Timestamp>,
    #[command(flatten)]
    reading: Reading,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

pub fn import(files: &Files, arguments: ImportArguments) -> Result<()> {
    let ImportArguments { paths, commit, branch, date, reading, json } = arguments;
    let options = import::Options { commit, branch, date, ..reading.options() };
    let mut sources: Vec<(&Path, Vec<Batch>)> = paths
        .iter()
        .map(|path| Ok((path.as_path(), import::read_path(path, &options)?)))
        .collect::<Result<_>>()?;
    let counts: Vec<Recorded> = database::open(files.db())?.write(|db| {
        let store = |(path, batches): &mut (&Path, Vec<Batch>)| {
            let counts: Result<Recorded> = batches.iter_mut().map(|batch| batch.store(db)).sum();
            counts.with_context(|| format!("cannot import {}", path.display()))
        };
        let counts = sources.iter_mut().map(store).collect::<Result<_>>()?;
        commits::learn_order(db, Path::new("."))?;
        Ok(counts)
    })?;
    let warnings = sources.iter().flat_map(|(_, batches)| batches).flat_map(|batch| &batch.warnings);
    warnings.take(10).for_each(|warning| output::note(printable(warning)));
    if json {
        return output::print_json(&counts.into_iter().sum::<Recorded>());
    }
    for ((path, batches), counts) in sources.iter().zip(counts) {
        let format = match batches.as_slice() {
            [only] => only.format.to_owned(),
            all => words::count(all.len(), "file"),
        };
        let (runs, results) =
            (words::count(counts.new_runs, "new run"), words::count(counts.new_results, "new result"));
        let mut line = format!("{} ({format}): {runs}, {results}", printable(&path.to_string_lossy()));
        for (count, state) in
            [(counts.updated_results, "with more samples"), (counts.known_results, "already stored")]
        {
            if count > 0 {
                line += &format!(", {count} {state}");
            }
        }
        output::print(line)?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct ExportArguments {
    /// Write CSV, one sample to a row [default: JSON, which keeps everything]
    #[arg(long)]
    csv: bool,
    /// Write to this file; a name ending in .csv means --csv
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn export(files: &Files, arguments: ExportArguments) -> Result<()> {
    let store = files.open()?;
    let as_csv =
        arguments.csv || arguments.output.iter().any(|path| path.extension().is_some_and(|end| end == "csv"));
    let path = arguments.output.as_deref().unwrap_or(Path::new("-"));
    ensure!(
        path.canonicalize().ok() != files.db().canonicalize().ok(),
        "{} is the database itself",
        path.display()
    );
    lab::stream_to(path, |output| {
        store.read(|db| if as_csv { export::write_csv(db, output) } else { export::write_json(db, output) })
    })
}

#[derive(clap::Args)]
pub struct RunsArguments {
    #[command(flatten)]
    testbeds: Testbeds,
    /// Print the runs as JSON
    #[arg(long)]
    json: bool,
}

pub fn runs(files: &Files, arguments: RunsArguments) -> Result<()> {
    let config = files.config()?;
    let histories = files.open()?.read(|db| history::load(db, &config, &arguments.testbeds.selection()))?;
    let mut table = Table::new([">run", "date", "commit", ">results", ">failures", "machine"]);
    let mut list = Vec::new();
    for history in &histories {
        let (mut results, mut failures) = (vec![0; history.runs.len()], vec![0; history.runs.len()]);
        for series in &history.series {
            series.points.iter().for_each(|point| results[point.run] += 1);
            series.failures.iter().for_each(|(run, _)| failures[*run] += 1);
        }
        let testbed = &history.testbed;
        for ((run, results), failures) in history.runs.iter().zip(results).zip(failures) {
            let commit = words::commit(&run.commit).to_owned();
            let counts = [results, failures].map(|count: usize| count.to_string());
            table.row(
                [run.id.to_string(), words::date(run.date), commit]
                    .into_iter()
                    .chain(counts)
                    .chain([testbed.label()]),
            );
            list.push(json!({
                "run": run.id, "date": run.date, "commit": run.commit, "results": results, "failures": failures,
                "machine": testbed.machine_name, "cpu": testbed.cpu, "target": testbed.target, "branch": testbed.branch,
            }));
        }
    }
    if arguments.json { output::print_json(&list) } else { output::print(table) }
}

#[derive(clap::Args)]
pub struct RemoveArguments {
    /// Their numbers, as `track runs` lists them
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<i64>,
}

pub fn remove(files: &Files, arguments: RemoveArguments) -> Result<()> {
    let config = files.config()?;
    files.open()?.write(|db| {
        for &run in &arguments.runs {
            ensure!(remove_run(db, &config, run)?, "there is no run {run}; nothing was removed");
        }
        Ok(())
    })?;
    output::print(format!("removed {}", words::count(arguments.runs.len(), "run")))
}
