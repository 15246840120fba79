//! `tosac bench`: the time of a whole run, from the caller's input to the caller's output.

use std::time::{Duration, Instant};

use anyhow::Result;
use tosac::unstable::{self, Timing};

use crate::data::samples::{InputArguments, Samples};
use crate::exit::Outcome;
use crate::model::ModelArguments;
use crate::output;
use crate::table::thousands;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to measure
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[cfg(feature = "lab")]
    #[command(flatten)]
    recording: crate::lab::Recording,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    model: ModelArguments,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, 0 or more")
}

#[derive(serde::Serialize)]
struct Report<'a> {
    model: String,
    target: &'a str,
    threads: u16,
    #[serde(flatten)]
    timing: Timing,
    /// From the file to a model that can run.
    compile_s: f64,
    cached: bool,
    arena_bytes: Option<usize>,
}

pub fn run(mut arguments: Arguments) -> Result<Outcome> {
    arguments.model.compiling = arguments.model.compiling.without_fallback();
    let start = Instant::now();
    let model = arguments.model.compile()?;
    let compile_s = start.elapsed().as_secs_f64();
    let inputs = Samples::open(&arguments.inputs, model.inputs())?.get(0)?;
    let report = Report {
        model: arguments.model.model.display().to_string(),
        target: model.target(),
        threads: arguments.model.compiling.threads,
        timing: unstable::time_runs(&mut model.instance()?, &inputs, arguments.seconds)?,
        compile_s,
        cached: unstable::was_cached(&model),
        arena_bytes: unstable::plan(&model).map(|plan| plan.arena_bytes),
    };
    if arguments.json { output::print_json(&report) } else { output::print(report.text()) }?;
    #[cfg(feature = "lab")]
    {
        let target = tosac_lab::profile::series_target(report.target, report.threads.into());
        let name = crate::lab::model_name(&arguments.model);
        let median = tosac_lab::store::Measurement::timed(name, vec![1000.0 * report.timing.median_us]);
        arguments.recording.record("bench", &target, || vec![median])?;
    }
    Ok(Outcome::Success)
}

impl Report<'_> {
    fn text(&self) -> String {
        let Timing { runs, min_us, median_us, p90_us, .. } = self.timing;
        let (target, threads, runs) = (self.target, self.threads, thousands(runs as u64));
        let source = if self.cached { " (from the cache)" } else { "" };
        let mut lines = vec![
            format!("fastest  {min_us:.1} us"),
            format!("median   {median_us:.1} us"),
            format!("90 %     {p90_us:.1} us"),
            format!("runs     {runs} on {target}, {threads} thread(s)"),
            format!("compile  {:.3} s{source}", self.compile_s),
        ];
        lines.extend(self.arena_bytes.map(|bytes| format!("arena    {} bytes", thousands(bytes as u64))));
        lines.join("\n")
    }
}
