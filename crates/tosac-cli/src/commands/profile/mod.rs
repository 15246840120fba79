//! `tosac profile`: where the time goes, in a model or in a report of Tenstorrent's profiler.

mod text;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tosac::INTERPRETER;
use tosac::graph::Interface;
use tosac_lab::profile::{self, Comparison, Profile, Roofs, Sampling, tt_metal};
use tosac_track::store::Subject;

use crate::data::samples::{InputArguments, Samples};
use crate::device::{Instrument, probes};
use crate::exit::{Outcome, usage};
use crate::lab::{self, Recording, stream_to};
use crate::model::ModelArguments;
use crate::output;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.index(1).value_name("FILE").help(
    "A model or op:NAME, a CSV file of tt-metal's profiler, or a profile saved with --json"
)))]
pub struct Arguments {
    /// Print the profile as JSON
    #[arg(long)]
    json: bool,
    /// Write a row for each kernel, to the file or else to stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    csv: Option<PathBuf>,
    /// Write a page with a timeline and a roofline plot
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a trace for Perfetto or Chrome
    #[arg(long, visible_alias = "perfetto", value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Show the changes from a baseline: another model, report or saved profile
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// List only the slowest N kernels and layers in the tables; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 100)]
    top: usize,
    /// How long to run a model for
    #[arg(long, default_value = "1", value_parser = crate::numbers::seconds)]
    seconds: Duration,
    /// How far down to measure
    #[arg(long, value_name = "WHAT", value_enum, default_value = "ops")]
    instrument: Instrument,
    /// Measure the machine's roofs again, in place of the cached ones
    #[arg(long)]
    measure_roofs: bool,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    report: ReportArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "tt-metal reports")]
struct ReportArguments {
    /// The reports of the run's other hosts, or its profile_log_device.csv
    #[arg(index = 2, value_name = "MORE.csv")]
    more: Vec<PathBuf>,
    /// Keep what follows the first signpost of this name
    #[arg(long, value_name = "NAME")]
    start_signpost: Option<String>,
    /// Keep what precedes the next signpost of this name
    #[arg(long, value_name = "NAME")]
    end_signpost: Option<String>,
    /// Cover the whole file, as is the default
    #[arg(long, conflicts_with_all = ["start_signpost", "end_signpost"])]
    ignore_signposts: bool,
    /// Keep the operators on these lines of the file: 5-90, 5- or -90
    #[arg(long, value_name = "A-B", value_parser = id_range, allow_hyphen_values = true)]
    id_range: Option<RangeInclusive<usize>>,
    /// List and sum every device's row
    #[arg(long)]
    no_merge_devices: bool,
    /// The chip whose peaks are the roofs: wormhole, blackhole, p100, bh20 or n1
    #[arg(long, value_name = "CHIP")]
    arch: Option<tt_metal::Arch>,
}

fn id_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.trim().parse().ok() };
    let range =
        text.split_once('-').and_then(|(first, last)| Some(bound(first, 0)?..=bound(last, usize::MAX)?));
    range.filter(|range| !range.is_empty()).ok_or("expected a range such as 5-90, 5- or -90")
}

impl ReportArguments {
    fn options(&self) -> tt_metal::Options {
        tt_metal::Options {
            start_signpost: self.start_signpost.clone(),
            end_signpost: self.end_signpost.clone(),
            ids: self.id_range.clone(),
            separate_devices: self.no_merge_devices,
            arch: self.arch,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Model,
    Report,
    Saved,
}

impl Kind {
    fn of(path: &Path) -> Kind {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" | "tsv" | "txt" | "xls" | "xlsx" => Kind::Report,
            "json" => Kind::Saved,
            _ => Kind::Model,
        }
    }
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    arguments.check()?;
    let profile = arguments.profile(&arguments.model.model, &arguments.report.more)?;
    let baseline = arguments.compare.as_ref().map(|path| arguments.profile(path, &[])).transpose()?;
    let comparison = baseline.map(|baseline| Comparison::new(&profile, &baseline)).transpose()?;
    for note in profile.notes.iter().cloned().chain(comparison.iter().flat_map(Comparison::notes)) {
        output::note(output::printable(&note));
    }
    arguments
        .recording
        .record("profile", &profile.target, profile.file.as_ref(), || profile.measurements())?;
    if let Some(path) = &arguments.html {
        let mut page = Vec::new();
        profile::write_page(&profile, comparison.as_ref(), &mut page)?;
        crate::data::write(path, &page)?;
    }
    if let Some(path) = &arguments.trace {
        stream_to(path, |out| profile::write_trace(&profile, out))?;
    }
    if let Some(path) = &arguments.csv {
        stream_to(path, |out| match &comparison {
            Some(comparison) => profile::write_comparison_csv(comparison, out),
            None => profile::write_csv(&profile, out),
        })?;
    }
    let top = (arguments.top > 0).then_some(arguments.top);
    match (&comparison, arguments.json) {
        _ if arguments.streams_to_stdout() > 0 => {}
        (Some(changes), true) => {
            stream_to("-".as_ref(), |out| profile::write_json(changes, changes.unit, out))?
        }
        (None, true) => stream_to("-".as_ref(), |out| profile::write_json(&profile, profile.unit, out))?,
        (Some(changes), false) => output::print(text::comparison(changes, top))?,
        (None, false) => output::print(text::profile(&profile, top))?,
    }
    Ok(Outcome::Success)
}

impl Arguments {
    fn streams_to_stdout(&self) -> usize {
        [&self.csv, &self.trace].into_iter().flatten().filter(|path| *path == Path::new("-")).count()
    }

    fn check(&self) -> Result<()> {
        if self.streams_to_stdout() + usize::from(self.json) > 1 {
            return Err(usage("only one output can go to stdout; give --csv a file"));
        }
        let read = || [&self.model.model].into_iter().chain(&self.report.more).chain(&self.compare);
        for written in [&self.csv, &self.html, &self.trace].into_iter().flatten() {
            let is_same = |input: &PathBuf| {
                written.canonicalize().is_ok_and(|it| input.canonicalize().ok() == Some(it))
            };
            if read().any(is_same) {
                return Err(usage(format!("{} is an input, and would be overwritten", written.display())));
            }
        }
        let is_for_reports = self.report.options() != tt_metal::Options::default();
        if is_for_reports && !read().any(|path| Kind::of(path) == Kind::Report) {
            return Err(usage(
                "signposts, --id-range, --no-merge-devices and --arch are for tt-metal's reports",
            ));
        }
        if !self.report.more.is_empty() && Kind::of(&self.model.model) != Kind::Report {
            return Err(usage(
                "only tt-metal's reports come as several files; for two profiles, use --compare",
            ));
        }
        Ok(())
    }

    fn profile(&self, path: &Path, more: &[PathBuf]) -> Result<Profile> {
        match Kind::of(path) {
            Kind::Saved => profile::read_json(path),
            Kind::Report => tt_metal::read(&[&[path.to_owned()], more].concat(), &self.report.options()),
            Kind::Model => {
                let mut compiling = self.model.compiling.clone();
                compiling.device.probes = probes(Some(self.instrument));
                let mut model = ModelArguments { model: path.to_owned(), compiling, ..self.model.clone() };
                model.fit_to(&self.inputs)?;
                let mut profile = self.run_model(&model)?;
                profile.target += &lab::build_flags(&model.compiling);
                Ok(Profile { file: Subject::of_file(path), ..profile })
            }
        }
    }

    fn run_model(&self, arguments: &ModelArguments) -> Result<Profile> {
        let (name, threads) = (lab::model_name(arguments), arguments.compiling.threads.into());
        let with_loops = matches!(self.instrument, Instrument::Loops);
        let sampling = Sampling { name: &name, inputs: &[], threads, duration: self.seconds, with_loops };
        if with_loops && arguments.compiled {
            return Err(usage("a compiled model has no probes around its loops"));
        }
        if arguments.compiling.target.as_deref() == Some(INTERPRETER) {
            if with_loops {
                return Err(usage("the interpreter has no loops to instrument"));
            }
            let module = arguments.module()?;
            let inputs =
                Samples::open(&self.inputs, &Interface::of(&module).inputs, &arguments.card())?.get(0)?;
            return profile::profile_interpreter(&module, &Sampling { inputs: &inputs, ..sampling });
        }
        let model = arguments.compile()?;
        let (threads, sampling) = (model.threads(), Sampling { threads: model.threads(), ..sampling });
        let inputs = Samples::open(&self.inputs, model.inputs(), &arguments.card())?.get(0)?;
        let roofs =
            profile::measure_roofs(&model, &arguments.compiling.options(), threads, self.measure_roofs);
        let roofs = roofs.unwrap_or_else(|error| {
            output::note(format!("the machine's roofs are unknown: {error:#}"));
            Roofs::default()
        });
        profile::profile_model(&model, roofs, &Sampling { inputs: &inputs, ..sampling })
    }
}
