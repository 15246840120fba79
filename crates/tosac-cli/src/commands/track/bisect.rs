//! `tosac track bisect`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tosac_track::alerts::Direction;
use tosac_track::bisect::{self, Ending, Finding, Request};
use tosac_track::detect::Analysis;
use tosac_track::probe::Recipe;
use tosac_track::{import, words};

use super::{Files, Testbeds};
use crate::exit::{Outcome, usage};
use crate::numbers::seconds;
use crate::output::{self, printable};

/// How to measure a commit, apart from the command itself.
#[derive(clap::Args)]
pub struct Measuring {
    /// A shell command to run once after each checkout
    #[arg(long, value_name = "COMMAND", requires = "command")]
    build: Option<String>,
    /// Time the command, whatever it prints
    #[arg(long, requires = "command")]
    wall_time: bool,
    /// Give up on a build or a run that takes longer
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "command")]
    timeout: Option<Duration>,
}

impl Measuring {
    pub fn recipe(&self, command: &str, reading: import::Options) -> Recipe {
        Recipe {
            build: self.build.clone(),
            command: command.to_owned(),
            wall_time: self.wall_time,
            timeout: self.timeout,
            reading,
        }
    }
}

pub fn show_progress(line: String) {
    // Progress that nobody reads is no reason to stop.
    let _ = writeln!(std::io::stderr(), "{}", printable(&line));
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A shell command that prints a number or a benchmark's results; a commit where it fails is skipped
    #[arg(long)]
    command: String,
    /// A commit at the old level [default: that of the benchmark's newest regression]
    #[arg(long, value_name = "COMMIT")]
    good: Option<String>,
    /// A commit at the new level [default: that regression's, or HEAD with --good]
    #[arg(long, value_name = "COMMIT")]
    bad: Option<String>,
    /// The result to follow, if the command prints several
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
    /// The checkout, which is left as it is
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// Stop after running the command about this often
    #[arg(long, value_name = "N", default_value = "300")]
    max_runs: usize,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    testbeds: Testbeds,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn range(files: &Files, arguments: &Arguments) -> Result<(String, String)> {
    if let Some(good) = &arguments.good {
        return Ok((good.clone(), arguments.bad.clone().unwrap_or_else(|| "HEAD".to_owned())));
    }
    let Some(benchmark) = &arguments.benchmark else {
        return Err(usage(
            "give the range with --good and --bad, or name a tracked benchmark with --benchmark",
        ));
    };
    let analyses = Analysis::load(&files.open()?, &files.config()?, &arguments.testbeds.selection())?;
    let change = (analyses.iter())
        .flat_map(|analysis| analysis.shifts.iter().map(|shift| analysis.change(shift)))
        .filter(|change| change.benchmark == *benchmark)
        .max_by_key(|change| (change.direction == Direction::Regression, change.date))
        .with_context(|| format!("the history shows no change of {benchmark:?}; give --good and --bad"))?;
    output::note(format!(
        "bisecting the change of {} on {}",
        words::percent(change.percent),
        words::date(change.date)
    ));
    Ok((change.last_good, arguments.bad.clone().unwrap_or(change.commit)))
}

pub fn run(files: &Files, arguments: Arguments) -> Result<Outcome> {
    let (good, bad) = range(files, &arguments)?;
    let request = Request {
        repo: &arguments.repo,
        good: &good,
        bad: &bad,
        recipe: &arguments
            .measuring
            .recipe(&arguments.command, import::Options { extension: &tosac_lab::Lab, ..Default::default() }),
        benchmark: arguments.benchmark.as_deref(),
        max_runs: arguments.max_runs,
    };
    let finding = bisect::bisect(&request, show_progress)?;
    if arguments.json { output::print_json(&finding) } else { output::print(text(&finding)) }?;
    Ok(if finding.verdict == Ending::Found { Outcome::Success } else { Outcome::Finding })
}

fn text(finding: &Finding) -> String {
    let mut lines = vec![
        match finding.verdict {
            Ending::Found => "The first commit at the new level is:",
            Ending::Untestable => {
                "The change is in one of these commits; all but the last cannot be measured:"
            }
            Ending::TooNoisy => "Too noisy for a verdict; raise --max-runs. The change is likeliest in:",
            Ending::NoChange => "The good and the bad commit differ by no more than the noise.",
        }
        .to_owned(),
    ];
    lines.extend(finding.candidates.iter().map(|it| printable(&format!("  {} {}", it.commit, it.subject))));
    if let (Some(before), Some(after), Some(percent)) = (finding.before, finding.after, finding.percent) {
        let [before, after] = [before, after].map(|value| words::value(value, &finding.unit));
        lines.push(printable(&format!("{before} before, {after} after: {}", words::percent(percent))));
    }
    lines.push(format!(
        "{}, {} skipped",
        words::count(finding.runs, "run"),
        words::count(finding.skipped.len(), "commit")
    ));
    lines.join("\n")
}
