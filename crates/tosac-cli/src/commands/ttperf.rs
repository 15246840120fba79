//! `tosac ttperf`: ttperf's command line, for tt-metal's kernels or for our own.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tosac_lab::ttperf::{Checkout, Event, Request, Settings, Subject};

use crate::exit::{Outcome, usage};
use crate::lab::{self, Recording};
use crate::output::{self, printable};

#[derive(clap::Args)]
#[command(version, arg_required_else_help = true)]
#[command(override_usage = "tosac ttperf [OPTIONS] [PROFILE_NAME] [pytest] <TEST | OPERATOR>")]
#[command(after_help = "Defaults come from .ttperf.yaml, here or in the home directory.")]
pub struct Arguments {
    /// A test file, folder or node id, or an operator's name; and a name for the profile, if wanted
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// List the operators that can be named
    #[arg(long, short)]
    list_ops: bool,
    /// Show the tests' output as it comes
    #[arg(long, short)]
    debug: bool,
    /// Show each command that is started
    #[arg(long, short)]
    verbose: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
    /// The shape of an operator's tensors [default: 1,1,32,32]
    #[arg(long)]
    shape: Option<String>,
    /// bfloat16, float32, int32 or another element type [default: bfloat16]
    #[arg(long)]
    dtype: Option<String>,
    /// tile or row_major [default: tile]
    #[arg(long)]
    layout: Option<String>,
    /// dram or l1 [default: dram]
    #[arg(long, value_name = "MEMORY", overrides_with_all = ["dram", "l1"])]
    memory_config: Option<String>,
    /// The same as --memory-config dram
    #[arg(long, overrides_with_all = ["memory_config", "l1"])]
    dram: bool,
    /// The same as --memory-config l1
    #[arg(long, overrides_with_all = ["memory_config", "dram"])]
    l1: bool,
    /// Copy each report to this folder
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Profile all parametrised cases in one process
    #[arg(long)]
    no_split: bool,
    /// Profile each case N times, and report the median
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Stop a profiled process after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = crate::numbers::seconds)]
    timeout: Option<Duration>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    recording: Recording,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    if arguments.list_ops {
        output::print(operators())?;
        return Ok(Outcome::Success);
    }
    let request = arguments.request()?;
    output::note(match &request.checkout {
        Some(checkout) => format!("profiling with tt-metal's profiler in {}", checkout.root().display()),
        None => "no tt-metal checkout found: profiling tosac's kernels on this machine".to_owned(),
    });
    let report = request.run(&|event| match event {
        Event::Case { number, count, label } if count > 1 && !arguments.quiet => {
            remark(&printable(&format!("[{number}/{count}] {label}")));
        }
        Event::Starting(command) if arguments.verbose || arguments.debug => remark(&format!("{command:?}")),
        _ => {}
    })?;
    for case in &report.cases {
        if let Some(detail) = &case.detail {
            let shown = if arguments.debug { detail.lines().last().unwrap_or_default() } else { detail };
            remark(&format!("{} ended as {}:\n{shown}", printable(case.label()), case.status));
        }
    }
    if arguments.json { output::print_json(&report) } else { output::print(&report) }?;
    let target = report.cases.iter().find_map(|case| case.target.as_deref()).unwrap_or(report.profiler);
    arguments.recording.record("ttperf", target, None, || report.measurements())?;
    Ok(if report.passed { Outcome::Success } else { Outcome::Finding })
}

fn remark(text: &str) {
    // Progress that cannot be written has no reader.
    let _ = writeln!(std::io::stderr(), "{text}");
}

impl Arguments {
    fn request(&self) -> Result<Request> {
        let as_usage = |error: anyhow::Error| usage(format!("{error:#}"));
        let (subject, name) = Subject::from_words(&self.words).map_err(as_usage)?;
        let shorthand = [(self.dram, "dram"), (self.l1, "l1")].into_iter().find(|(given, _)| *given);
        let flags = Settings {
            shape: self.shape.clone(),
            dtype: self.dtype.clone(),
            layout: self.layout.clone(),
            memory_config: self.memory_config.clone().or(shorthand.map(|(_, memory)| memory.to_owned())),
            output_dir: self.output_dir.clone(),
        };
        let checkout = Checkout::find()?;
        let settings = flags.clone().or(Settings::defaults()?);
        match &subject {
            Subject::Test(_) if flags.is_custom() => {
                output::note("the shape, type, layout and memory apply to a named operator, not to a test");
            }
            Subject::Test(_) => {}
            Subject::Operator(operator) => {
                settings.tensors(operator).map_err(as_usage)?;
                if checkout.is_none() && (flags.layout.is_some() || flags.memory_config.is_some()) {
                    output::note("the layout and the memory mean nothing to tosac's kernels");
                }
            }
        }
        Ok(Request {
            subject,
            name,
            settings,
            checkout,
            split: !self.no_split,
            repeat: self.repeat.into(),
            timeout: self.timeout,
            echo: self.debug,
            runner: lab::runner(Some(1))?,
        })
    }
}

fn operators() -> String {
    let mut names: Vec<&str> = tosac_ops::functions()
        .flat_map(|function| function.aliases.iter().copied().chain([function.name]))
        .collect();
    names.sort_unstable();
    let line = |row: &[&str]| {
        row.iter().map(|name| format!("  {name:<22}")).collect::<String>().trim_end().to_owned()
    };
    let rows: Vec<String> = names.chunks(4).map(line).collect();
    format!(
        "{}\n\nTotal: {} operations supported\nIn a tt-metal checkout, any ttnn operator can be named.",
        rows.join("\n"),
        names.len(),
    )
}
