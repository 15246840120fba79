//! `tosac sweep run`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tosac_lab::database;
use tosac_lab::sweep::{self, Case, Grid, Recipe, Results, Settings, Shard, Spec, Verdict};
use tosac_track::store::Store;

use super::report::{PROGRESS_INTERVAL, report};
use crate::commands::trace::Selection;
use crate::exit::Outcome;
use crate::lab;
use crate::numbers::seconds;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run a TOML grid, or `elementwise` for the whole library, in place of the traced configurations
    #[arg(long, value_name = "FILE", group = "suite", conflicts_with = "model")]
    grid: Option<PathBuf>,
    /// Run a shell command, such as a pytest suite, and trace the models that it runs
    #[arg(long, group = "suite", conflicts_with_all = ["model", "op", "shard", "target", "threads", "cc", "backend"])]
    command: Option<String>,
    /// Run one stored case or traced configuration, and store nothing
    #[arg(long, value_name = "ID", group = "suite", conflicts_with_all = ["model", "op", "shard"])]
    case: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Run only the Ith of N parts, counting from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Start again, even if the same sweep was left unfinished
    #[arg(long)]
    fresh: bool,
    /// What to compile for
    #[arg(long, default_value = "host", value_parser = crate::model::target_names())]
    target: String,
    /// Where to run: qemu, ssh://USER@HOST, adb://SERIAL or exec:COMMAND [default: qemu for a foreign target]
    #[arg(long, conflicts_with = "command")]
    device: Option<tosac_launch::Device>,
    /// For --target gpu or opencl: the adapter's number in `tosac doctor`, or part of its name
    #[arg(long, value_name = "WHICH")]
    adapter: Option<String>,
    /// The most threads that a case runs on
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=tosac::Options::MAX_THREADS as i64))]
    threads: u16,
    /// What writes the machine code [default: native where it exists, unless --cc is given]
    #[arg(long, value_parser = ["native", "c"])]
    backend: Option<String>,
    /// The C backend's compiler [default: $CC, or the first of cc, gcc and clang]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// How long to time each case for [default: 0.02]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// After how long a case has hung [default: 120, and no limit for --command]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// How many cases are compiled and checked at once; each is timed alone [default: all cores]
    #[arg(long, short, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    kubernetes: super::cluster::RunArguments,
}

pub fn run(arguments: &Arguments, db: &Path) -> Result<Outcome> {
    let (mut store, mut spec) = arguments.prepare(db)?;
    #[cfg(feature = "cluster")]
    if arguments.kubernetes.is_wanted()? {
        let &Arguments { fresh, jobs, json, .. } = arguments;
        return arguments.kubernetes.run(store, spec, super::cluster::Common { db, fresh, jobs, json });
    }
    if let Some(shard) = arguments.shard {
        spec.keep_shard(shard);
    }
    store.write(|db| sweep::begin(db, &mut spec, !arguments.fresh))?;
    run_here(&mut store, &spec, arguments.jobs.map(usize::from))?;
    report(&store, &spec, db, arguments.json)
}

impl Arguments {
    fn settings(&self) -> Settings {
        let usual = Settings::default();
        let timeout = if self.command.is_some() { f64::MAX } else { usual.timeout };
        Settings {
            target: self.target.clone(),
            threads: self.threads.into(),
            device: self.device.as_ref().map(ToString::to_string),
            adapter: self.adapter.clone(),
            backend: self.backend.clone(),
            cc: self.cc.clone(),
            seconds: self.seconds.map_or(usual.seconds, |it| it.as_secs_f64()),
            timeout: self.timeout.map_or(timeout, |it| it.as_secs_f64()),
        }
    }

    /// The whole sweep, and where its results go.
    fn prepare(&self, db: &Path) -> Result<(Store, Spec)> {
        let (store, suite, cases) = if let Some(path) = &self.grid {
            let cases = self.grid_cases(path)?;
            (database::open(db)?, format!("grid {}", path.display()), cases)
        } else if let Some(command) = &self.command {
            (
                database::open(db)?,
                format!("command {command}"),
                vec![Case::new(Recipe::Command(command.clone()))],
            )
        } else if let Some(id) = &self.case {
            let case = database::open_existing(db)?.read(|db| sweep::find_case(db, id))?;
            // An imported result must not be a way to have a command run.
            ensure!(
                !matches!(case.recipe, Recipe::Command(_)),
                "that case is a command: run it with --command"
            );
            (database::in_memory()?, "case".to_owned(), vec![case])
        } else {
            let store = database::open_existing(db)?;
            let trace = self.selection.load(&store)?;
            let cases = Case::all_of(&trace);
            ensure!(!cases.is_empty(), "all these configurations are tt-metal's, which tosac cannot run");
            if cases.len() < trace.iter().len() {
                output::note(format!(
                    "{} configurations of tt-metal are not run",
                    trace.iter().len() - cases.len()
                ));
            }
            (store, "traces".to_owned(), cases)
        };
        let suite = [&[suite], &self.selection.model[..], &self.selection.op].concat().join(" ");
        Ok((store, Spec::new(suite, self.settings(), cases)))
    }

    fn grid_cases(&self, path: &Path) -> Result<Vec<Case>> {
        let Grid { mut cases, left_out } = Grid::read(path)?;
        if let Some(first) = left_out.first() {
            output::note(format!(
                "the library lacks {} of the grid's pairs, such as {first}",
                left_out.len()
            ));
        }
        let wanted = &self.selection.op;
        for name in wanted {
            ensure!(cases.iter().any(|case| case.operator() == name), "the grid has no operator {name:?}");
        }
        cases.retain(|case| wanted.is_empty() || wanted.iter().any(|name| case.operator() == name));
        Ok(cases)
    }
}

/// Runs the cases that have no result yet, and stores each result as it comes.
pub fn run_here(store: &mut Store, spec: &Spec, jobs: Option<usize>) -> Result<()> {
    let finished = store.read(|db| sweep::finished_cases(db, &spec.sweep.id))?;
    let left: Vec<Case> = spec.cases.iter().filter(|case| !finished.contains(&case.id)).cloned().collect();
    let (count, mut done) = (spec.cases.len(), spec.cases.len() - left.len());
    if done > 0 {
        output::note(format!("resuming sweep {}: {done} of {count} cases are done", spec.sweep.id));
    }
    let bar = ProgressBar::new(count as u64).with_position(done as u64);
    bar.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} cases, {eta} left {wide_msg}")?);
    let (mut failed, mut last_line) = (0, Instant::now());
    let outcome = lab::runner(jobs)?.run(&spec.sweep.settings, &left, |result| {
        done += 1;
        failed += usize::from(result.verdict != Verdict::Pass);
        bar.set_message(format!("({failed} failed) {}", printable(&result.case.name)));
        bar.inc(1);
        if bar.is_hidden() && last_line.elapsed() >= PROGRESS_INTERVAL {
            output::note(format!("{done} of {count} cases are done, {failed} failed"));
            last_line = Instant::now();
        }
        let results = Results { sweep: spec.sweep.clone(), results: vec![result] };
        store.write(|db| sweep::import(db, &results)).map(drop)
    });
    bar.finish_and_clear();
    outcome
}
