//! `tosac track`: the performance tracker.

mod bisect;
mod check;
mod data;
mod findings;
mod notify;
mod serve;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tosac_lab::database;
use tosac_track::commits::{self, Repository};
use tosac_track::config::Config;
use tosac_track::findings::Review;
use tosac_track::history::Selection;
use tosac_track::import::parse_date;
use tosac_track::store::Store;
use tosac_track::{Timestamp, words};

use crate::exit::Outcome;
use crate::lab::Database;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store results, whatever tool wrote them
    Import(data::ImportArguments),
    /// List each benchmark's changes of level, with their commits
    Changes(findings::ListArguments),
    /// List alerts: one for each run in which something happened
    Alerts(findings::AlertArguments),
    /// Mark an alert's findings as seen
    Acknowledge(findings::AcknowledgeArguments),
    /// Write the report of a day or a week
    Report(findings::ReportArguments),
    /// Send subscribers the alerts that they have not had
    Notify(notify::Arguments),
    /// Fail if a pull request is slower than its merge base
    Check(check::Arguments),
    /// Measure commits until the one that changed a benchmark is found
    Bisect(bisect::Arguments),
    /// Serve the dashboard, or write it as a static site
    Serve(serve::Arguments),
    /// List the stored runs
    Runs(data::RunsArguments),
    /// Delete runs
    Remove(data::RemoveArguments),
    /// Rename or merge machines, targets or benchmarks, or correct a unit
    Rename(data::RenameArguments),
    /// Write out the whole history
    Export(data::ExportArguments),
}

#[derive(clap::Args)]
struct Files {
    #[command(flatten)]
    database: Database,
    /// Thresholds and subscribers [default: tosac-track.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Files {
    fn db(&self) -> &Path {
        &self.database.db
    }

    fn open(&self) -> Result<Store> {
        database::open_existing(self.db())
    }

    fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }
}

pub fn run(Arguments { command, files }: Arguments) -> Result<Outcome> {
    match command {
        Command::Import(arguments) => data::import(&files, arguments),
        Command::Changes(arguments) => findings::changes(&files, arguments),
        Command::Alerts(arguments) => findings::alerts(&files, arguments),
        Command::Acknowledge(arguments) => findings::acknowledge(&files, arguments),
        Command::Report(arguments) => findings::report(&files, arguments),
        Command::Notify(arguments) => return notify::run(&files, arguments),
        Command::Check(arguments) => return check::run(&files, arguments),
        Command::Bisect(arguments) => return bisect::run(&files, arguments),
        Command::Serve(arguments) => serve::run(&files, arguments),
        Command::Runs(arguments) => data::runs(&files, arguments),
        Command::Remove(arguments) => data::remove(&files, arguments),
        Command::Rename(arguments) => data::rename(&files, arguments),
        Command::Export(arguments) => data::export(&files, arguments),
    }?;
    Ok(Outcome::Success)
}

fn date(text: &str) -> Result<Timestamp, String> {
    parse_date(text, None).map_err(|_| "expected a date such as 2026-05-16 or 2026-05-16T02:00Z".to_owned())
}

/// Writes to `path`, or to stdout without one.
fn deliver(path: Option<&Path>, text: &str) -> Result<()> {
    match path {
        Some(path) => {
            tosac_files::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => output::print(text),
    }
}

#[derive(clap::Args)]
struct Testbeds {
    /// Only this machine; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// Only this target
    #[arg(long)]
    target: Option<String>,
    /// This branch instead of the trunk
    #[arg(long)]
    branch: Option<String>,
}

impl Testbeds {
    fn selection(&self) -> Selection {
        let pattern = |text: &Option<String>| text.clone().map(Into::into);
        Selection {
            machine: pattern(&self.machine).unwrap_or_default(),
            target: pattern(&self.target).unwrap_or_default(),
            branch: pattern(&self.branch),
        }
    }
}

#[derive(clap::Args)]
struct Detection {
    /// A newest result this far from its level is a change at once [default: 20]
    #[arg(long, value_name = "PERCENT", value_parser = crate::numbers::percent)]
    threshold: Option<f64>,
    /// The smallest lasting step to report [default: 2]
    #[arg(long, value_name = "PERCENT", value_parser = crate::numbers::percent)]
    min_change: Option<f64>,
    /// A checkout of the measured project, for listing and linking commits
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
}

impl Detection {
    fn prepare(&self, files: &Files) -> Result<(Config, Option<Repository>)> {
        let mut config = files.config()?;
        config.threshold = self.threshold.unwrap_or(config.threshold);
        config.min_change = self.min_change.unwrap_or(config.min_change);
        let repository = self.repo.as_deref().map(Repository::open).transpose()?;
        config.commit_url = config.commit_url.or_else(|| repository.as_ref()?.commit_url());
        Ok((config, repository))
    }
}

/// What the commands that analyse the history share.
#[derive(clap::Args)]
struct Scope {
    #[command(flatten)]
    testbeds: Testbeds,
    #[command(flatten)]
    detection: Detection,
}

struct Opened {
    store: Store,
    config: Config,
    repository: Option<Repository>,
}

impl Scope {
    fn open(&self, files: &Files) -> Result<Opened> {
        let (config, repository) = self.detection.prepare(files)?;
        let mut store = files.open()?;
        if let Some(repository) = &repository {
            store.write(|db| commits::learn_order(db, repository.path()))?;
        }
        Ok(Opened { store, config, repository })
    }

    fn review(&self, store: &mut Store, config: &Config) -> Result<Review> {
        let review = Review::load(store, config, &self.testbeds.selection(), Timestamp::now())?;
        note_if_none(&review.testbeds);
        Ok(review)
    }
}

fn note_if_none<T>(testbeds: &[T]) {
    if testbeds.is_empty() {
        output::note("no run matches; `tosac track runs --branch '*'` lists them all");
    }
}

impl Opened {
    fn note_unknown_commits(&self) {
        if let Some(unknown @ 1..) = self.repository.as_ref().map(Repository::unknown_ranges) {
            output::note(format!(
                "the checkout lacks an end of {}; fetch more history",
                words::count(unknown, "range")
            ));
        }
    }
}
