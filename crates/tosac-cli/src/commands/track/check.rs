//! `tosac track check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tosac_track::check::{self, Ancestry, Check};
use tosac_track::commits::Repository;
use tosac_track::config::Config;
use tosac_track::detect::Analysis;
use tosac_track::git;
use tosac_track::history::Selection;
use tosac_track::{import, words};

use super::Files;
use super::bisect::{Measuring, show_progress};
use super::data::Reading;
use crate::exit::Outcome;
use crate::numbers::percent;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pull request's results, which are not stored [default: those stored for the head commit]
    #[arg(value_name = "FILE", conflicts_with = "command")]
    paths: Vec<PathBuf>,
    /// Measure both commits with this shell command, and use no database
    #[arg(long)]
    command: Option<String>,
    /// The branch that the pull request goes into [default: the one that CI names, or the trunk]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// The pull request's commit
    #[arg(long, value_name = "COMMIT", default_value = "HEAD")]
    head: String,
    /// The checkout. Without one, --base names a stored commit
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// Fail on a slowdown beyond both this and the noise [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    threshold: Option<f64>,
    /// Pass although benchmarks of the base are absent
    #[arg(long)]
    allow_missing: bool,
    /// With --command, the most times to measure each commit
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u16).range(3..))]
    max_rounds: u16,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    reading: Reading,
    /// Also append the Markdown summary to this file, such as $GITHUB_STEP_SUMMARY
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Print JSON instead of Markdown
    #[arg(long)]
    json: bool,
}

impl Arguments {
    /// The merge base and the head.
    fn commits(&self, config: &Config) -> Result<(String, String)> {
        let head = git::resolve(&self.repo, &self.head)?;
        Ok((check::merge_base(&self.repo, self.base.as_deref(), &head, config)?, head))
    }
}

pub fn run(files: &Files, arguments: Arguments) -> Result<Outcome> {
    let mut config = files.config()?;
    config.check_threshold = arguments.threshold.unwrap_or(config.check_threshold);
    config.commit_url = config.commit_url.or_else(|| Repository::open(&arguments.repo).ok()?.commit_url());
    let mut check = match &arguments.command {
        Some(command) => {
            let (base, head) = arguments.commits(&config)?;
            if !git::output(&arguments.repo, &["status", "--porcelain", "--untracked-files=no"])
                .unwrap_or_default()
                .is_empty()
            {
                output::note("changes that are not committed are not measured");
            }
            let (recipe, rounds) = (
                arguments.measuring.recipe(command, arguments.reading.options()),
                arguments.max_rounds.into(),
            );
            check::by_measuring(&arguments.repo, [&base, &head], &recipe, rounds, &config, show_progress)?
        }
        None => against_history(files, &arguments, &config)?,
    };
    if arguments.allow_missing {
        check.allow_missing();
    }
    let summary = check.summary(&config).markdown();
    if let Some(path) = &arguments.summary {
        let file = std::fs::File::options().create(true).append(true).open(path);
        let written = file.and_then(|mut file| file.write_all(summary.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let printed = if arguments.json { output::print_json(&check) } else { output::print(summary) };
    // A reader that leaves early must not turn a failed gate into a success.
    if check.passed { printed.map(|()| Outcome::Success) } else { Ok(Outcome::Finding) }
}

fn against_history(files: &Files, arguments: &Arguments, config: &Config) -> Result<Check> {
    let mut store = files.open()?;
    let analyses = Analysis::load(&store, config, &Selection::everything())?;
    let (ancestry, head) = match arguments.commits(config) {
        Ok((base, head)) => {
            ensure!(
                base != head || !arguments.paths.is_empty(),
                "{} is its own merge base, so there is nothing to compare; name an earlier commit with --base",
                words::commit(&head)
            );
            (Ancestry::in_repository(&arguments.repo, &base)?, head)
        }
        Err(error) => {
            let stored = arguments.base.as_ref().and_then(|base| Ancestry::in_history(&analyses, base));
            (stored.ok_or(error)?, arguments.head.clone())
        }
    };
    let options = arguments.reading.options();
    let mut runs = Vec::new();
    for path in &arguments.paths {
        for mut batch in import::read_path(path, &options)? {
            store.rehearse(|db| batch.align(db))?;
            batch.warnings.iter().for_each(|warning| output::note(printable(warning)));
            runs.extend(batch.runs);
        }
    }
    if arguments.paths.is_empty() {
        runs = store.read(|db| check::stored_runs(db, &head))?;
        runs.retain(|run| options.machine.iter().all(|name| *name == run.machine.name));
        runs.retain(|run| options.target.iter().all(|target| *target == run.target));
    }
    ensure!(
        runs.iter().any(|run| !run.results.is_empty()),
        "there are no results for {}; give files, import them first, or measure with --command",
        words::commit(&head)
    );
    check::against_history(&analyses, &ancestry, &head, runs)
}
