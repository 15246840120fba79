//! Results in and out: `import`, `export`, `runs`, `remove` and `rename`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::json;
use tosac_lab::database;
use tosac_track::findings::remove_run;
use tosac_track::git::{self, Revision};
use tosac_track::import::{self, DateOrder};
use tosac_track::machine::Machine;
use tosac_track::store::{Differing, Recorded, rename};
use tosac_track::table::DecimalMark;
use tosac_track::text::Encoding;
use tosac_track::{Timestamp, commits, export, history, words};

use super::{Files, Testbeds, date};
use crate::exit::usage;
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Better {
    Higher,
    Lower,
}

#[derive(Clone, Copy, ValueEnum)]
enum Remedy {
    /// The file corrects the stored results
    Replace,
    /// The file holds further samples
    Add,
}

/// How to read result files.
#[derive(clap::Args)]
pub struct Reading {
    /// The machine that measured them [default: what the file says, or this one for a harness's output]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// Its processor, where several have gone by that name
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    /// The target, board setting or shape that they were measured for
    #[arg(long)]
    target: Option<String>,
    /// The unit of values whose table names none, such as ns, ms or ops/s
    #[arg(long)]
    unit: Option<String>,
    /// Put this before each benchmark's name
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,
    /// Which way is better, for results whose unit and name do not say
    #[arg(long, value_name = "WAY")]
    better: Option<Better>,
    /// A table's column that tells benchmarks apart, as a shape does
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// A table's column of results
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    value: Vec<String>,
    /// A table's column to leave out
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    ignore: Vec<String>,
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
            cpu: self.cpu.clone(),
            higher_is_better: self.better.map(|better| better == Better::Higher),
            keys: self.key.clone(),
            values: self.value.clone(),
            ignored: self.ignore.clone(),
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
    /// What to do with results that differ from the stored ones of their run [default: stop]
    #[arg(long, value_name = "WHAT")]
    differing: Option<Remedy>,
    #[command(flatten)]
    reading: Reading,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

pub fn import(files: &Files, arguments: ImportArguments) -> Result<()> {
    let ImportArguments { paths, commit, branch, date, differing, reading, json } = arguments;
    let differing = match differing {
        Some(Remedy::Replace) => Differing::Replace,
        Some(Remedy::Add) => Differing::Add,
        None => Differing::Refuse,
    };
    let options =
        import::Options { commit, branch, date, differing, config: files.config()?, ..reading.options() };
    let (mut batches, mut ranges) = (Vec::new(), Vec::new());
    for path in &paths {
        let start = batches.len();
        batches.extend(import::read_path(path, &options)?);
        ranges.push(start..batches.len());
    }
    let counts = database::open(files.db())?.write(|db| {
        let counts = import::store_all(db, &mut batches, &options)?;
        commits::learn_order(db, Path::new("."))?;
        Ok(counts)
    })?;
    batches
        .iter()
        .flat_map(|batch| &batch.warnings)
        .take(10)
        .for_each(|warning| output::note(printable(warning)));
    if batches.iter().flat_map(|batch| &batch.runs).any(|run| run.branch == git::DETACHED) {
        output::note(
            "the commit is on no branch, so it is kept apart from the trunk; --branch says otherwise",
        );
    }
    if json {
        return output::print_json(&counts.into_iter().sum::<Recorded>());
    }
    for (path, range) in paths.iter().zip(ranges) {
        let format = match &batches[range.clone()] {
            [only] => only.format.to_owned(),
            all => words::count(all.len(), "file"),
        };
        let counts: Recorded = counts[range].iter().copied().sum();
        let update = if differing == Differing::Replace { "replaced" } else { "with more samples" };
        let (runs, results) =
            (words::count(counts.new_runs, "new run"), words::count(counts.new_results, "new result"));
        let mut line = format!("{} ({format}): {runs}, {results}", printable(&path.to_string_lossy()));
        for (count, state) in [(counts.updated_results, update), (counts.known_results, "already stored")] {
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Named {
    /// Its name, or its name and processor as `track runs` shows them
    Machine,
    Target,
    Benchmark,
    /// The stored values were really in the new unit. '' stands for none
    Unit,
}

#[derive(clap::Args)]
pub struct RenameArguments {
    what: Named,
    old: String,
    /// If it is taken, the two histories merge
    new: String,
    /// For a unit: only of these benchmarks; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
}

pub fn rename(files: &Files, RenameArguments { what, old, new, benchmark }: RenameArguments) -> Result<()> {
    if benchmark.is_some() && what != Named::Unit {
        return Err(usage("--benchmark is for renaming a unit"));
    }
    let runs = files.open()?.write(|db| match what {
        Named::Machine => rename::machine(db, &old, &new),
        Named::Target => rename::target(db, &old, &new),
        Named::Benchmark => rename::benchmark(db, &old, &new),
        Named::Unit => rename::unit(db, &benchmark.map(Into::into).unwrap_or_default(), &old, &new),
    })?;
    output::print(format!("renamed it in {}", words::count(runs, "run")))
}
