//! A replacement for ttperf: the kernel time of a pytest test or of one operator.
//!
//! In a tt-metal checkout it drives that project's profiler. Elsewhere it times tosac's own kernels.

mod checkout;
mod pytest;
mod report;
mod settings;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tosac_track::child::{self, Finished};
use tosac_track::store::median;
use tosac_track::table::CsvWriter;

pub use checkout::Checkout;
pub use report::{CaseReport, Report, Status};
pub use settings::{Settings, Subject, Tensors};

use crate::profile::tt_metal::{self, DURATION, OWN_KERNELS, Totals};
use crate::record::{Kernel, Mode, Recording};
use crate::sweep::{self, Case, Recipe, Runner, Verdict};

/// How many lines of a failed test's output are kept.
const DETAIL_LINES: usize = 40;
/// How long one of tosac's operators is timed for.
const OPERATOR_SECONDS: f64 = 0.1;

/// One command.
pub struct Request {
    pub subject: Subject,
    pub name: String,
    pub settings: Settings,
    /// Whose profiler runs. Without one, tosac's kernels are timed.
    pub checkout: Option<Checkout>,
    /// Whether each parametrised case gets a process of its own.
    pub split: bool,
    pub repeat: usize,
    /// For each profiled process.
    pub timeout: Option<Duration>,
    /// Whether the tests' output goes to stderr as it comes.
    pub echo: bool,
    /// Runs tosac's own operators.
    pub runner: Runner,
}

/// A step on the way, for those who watch.
pub enum Event<'a> {
    Case { number: usize, count: usize, label: &'a str },
    Starting(&'a Command),
}

/// One profiled process.
#[derive(Default)]
struct Attempt {
    status: Status,
    totals: Option<Totals>,
    csv: Option<PathBuf>,
    /// For tosac's kernels, which come without a report.
    kernels: Vec<Kernel>,
    detail: String,
}

impl Request {
    /// Profiles every case. A test that fails is part of the report, not an error.
    pub fn run(&self, tell: &dyn Fn(Event)) -> Result<Report> {
        let cases = match (&self.subject, &self.checkout) {
            (Subject::Test(target), _) => self.tests(target, tell)?,
            (Subject::Operator(operator), Some(_)) => vec![self.device_operator(operator, tell)?],
            (Subject::Operator(operator), None) => vec![self.own_operator(operator)?],
        };
        Ok(Report {
            name: self.name.clone(),
            profiler: if self.checkout.is_some() { "tt-metal" } else { "tosac" },
            passed: cases.iter().all(|case| case.status == Status::Passed),
            total_ns: if let [only] = &cases[..] { only.total_ns } else { None },
            cases,
        })
    }

    fn tests(&self, target: &str, tell: &dyn Fn(Event)) -> Result<Vec<CaseReport>> {
        let ids = if self.split { pytest::collect(target)? } else { vec![target.to_owned()] };
        let case = |(index, id): (usize, &String)| {
            let label = id.split_once("::").map_or(id.as_str(), |(_, label)| label);
            tell(Event::Case { number: index + 1, count: ids.len(), label });
            let name =
                if ids.len() == 1 { self.name.clone() } else { format!("{}_{}", self.name, suffix(label)) };
            // Labels that differ only in punctuation must not share a file.
            let file = if ids.len() == 1 { name.clone() } else { format!("{name}_{}", index + 1) };
            self.repeated(id, &file, || self.profile(&name, id, None, tell))
        };
        ids.iter().enumerate().map(case).collect()
    }

    /// Profiles a ttnn operator through a test that is written for it.
    fn device_operator(&self, operator: &str, tell: &dyn Fn(Event)) -> Result<CaseReport> {
        let is_name = operator.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "{operator:?} is neither a test that exists nor the name of an operator");
        let tensors = self.settings.tensors(operator)?;
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let file = folder.path().join("test_eltwise_operations.py");
        std::fs::write(&file, include_str!("operator_test.py").replace("@operator@", operator))?;
        let target = format!("{}::TestEltwiseOperations::test_{operator}", file.display());
        let mut case =
            self.repeated(operator, &self.name, || self.profile(&self.name, &target, Some(&tensors), tell))?;
        if self.settings.is_custom() {
            let spelled = tensors.spelled().map(|(key, value)| format!("{key}={value}"));
            case.configuration = Some(format!("{} (custom)", spelled.join(", ")));
            case.benchmark = format!("{operator} {}", tensors.spelled().map(|(_, value)| value).join(" "));
        }
        Ok(case)
    }

    /// Checks a function of the element-wise library against the interpreter, and times it.
    fn own_operator(&self, operator: &str) -> Result<CaseReport> {
        let function = tosac_ops::find(operator.split(',').next().unwrap_or_default())?;
        let mut tensors = self.settings.tensors(operator)?;
        if self.settings.dtype.is_none() && !function.dtypes.contains(&tensors.dtype) {
            tensors.dtype = function.dtypes[0];
        }
        let [(_, shape), (_, dtype), ..] = tensors.spelled();
        let recipe = Recipe::Library {
            function: operator.to_owned(),
            dtype: tensors.dtype,
            shapes: vec![tensors.shape],
        };
        let case = Case::new(recipe);
        case.module()?;
        let timeout = self.timeout.map_or(f64::MAX, |limit| limit.as_secs_f64());
        let settings = sweep::Settings { seconds: OPERATOR_SECONDS, timeout, ..sweep::Settings::default() };
        let attempt = || {
            let mut attempt = Attempt::default();
            self.runner.run(&settings, std::slice::from_ref(&case), |result| {
                let status = match result.verdict {
                    Verdict::Pass => Status::Passed,
                    Verdict::Mismatch => Status::Failed,
                    Verdict::Error | Verdict::Crash => Status::Error,
                    Verdict::Hang => Status::Timeout,
                };
                let (operator, target) = (operator.to_owned(), result.target);
                let kernel = median(&result.samples).map(|duration_ns| Kernel {
                    operator,
                    target,
                    cores: 1,
                    duration_ns,
                });
                attempt = Attempt::of_kernels(status, Vec::from_iter(kernel), result.detail);
                Ok(())
            })?;
            Ok(attempt)
        };
        let configuration = Some(format!("shape={shape}, dtype={dtype}"));
        Ok(CaseReport {
            configuration,
            benchmark: case.name.clone(),
            ..self.repeated(operator, &self.name, attempt)?
        })
    }

    /// Runs one pytest process under the profiler.
    fn profile(
        &self,
        name: &str,
        target: &str,
        tensors: Option<&Tensors>,
        tell: &dyn Fn(Event),
    ) -> Result<Attempt> {
        let run = |command: &mut Command| {
            tell(Event::Starting(command));
            child::run(command, self.timeout, self.echo)
        };
        let Some(checkout) = &self.checkout else {
            let mut command = pytest::command(target);
            let recording = Recording::of(&mut command, Mode::Kernels)?;
            let done = run(&mut command)?;
            let mut attempt = Attempt::of_kernels(status_of(&done), recording.lines()?, done.output);
            if attempt.status == Status::Passed && attempt.kernels.is_empty() {
                attempt.status = Status::NoReport;
                attempt.detail += "\nThe test ran no kernel through tosac's Python package.";
            }
            return Ok(attempt);
        };
        let mut command = checkout.command(name, target)?;
        for (key, value) in tensors.into_iter().flat_map(Tensors::spelled) {
            command.env(format!("TTPERF_CUSTOM_{}", key.to_uppercase()), value);
        }
        Ok(Attempt::of_device(run(&mut command)?))
    }

    /// Repeats an attempt for as long as it passes. `file` names the report that tosac writes itself.
    fn repeated(&self, id: &str, file: &str, attempt: impl Fn() -> Result<Attempt>) -> Result<CaseReport> {
        let mut case = CaseReport { id: id.to_owned(), benchmark: id.to_owned(), ..CaseReport::default() };
        let (mut merged, mut last) = (Vec::new(), Attempt::default());
        for _ in 0..self.repeat {
            last = attempt()?;
            if let Some(totals) = last.totals.take() {
                case.samples_ns.push(totals.sum_ns);
                case.configuration = totals.configuration;
                case.devices = totals.merged.map_or(1, |(_, devices)| devices);
                merged.extend(totals.merged.map(|(total, _)| total));
            }
            if last.status != Status::Passed {
                case.detail = Some(child::tail(&last.detail, DETAIL_LINES));
                break;
            }
        }
        if let Some(folder) = &self.settings.output_dir {
            let kept = last.keep_report(folder, file);
            case.copied_to =
                kept.with_context(|| format!("cannot copy the report to {}", folder.display()))?;
        }
        Ok(CaseReport {
            status: last.status,
            total_ns: median(&case.samples_ns),
            merged_ns: median(&merged),
            target: last.kernels.pop().map(|kernel| kernel.target),
            csv: last.csv,
            ..case
        })
    }
}

fn status_of(done: &Finished) -> Status {
    done.status.map_or(Status::Timeout, |_| pytest::status(&done.output))
}

/// A case's parameters, or else its name, as part of a file name.
fn suffix(label: &str) -> String {
    let parameters = label.split_once('[').map_or(label, |(_, parameters)| parameters);
    let words: Vec<&str> =
        parameters.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "case".to_owned() } else { words.join("_").chars().take(80).collect() }
}

impl Attempt {
    fn of_device(done: Finished) -> Attempt {
        let status = status_of(&done);
        let csv = checkout::report_path(&done.output).filter(|_| status != Status::Timeout);
        let totals = csv.as_deref().context("the profiler named no report").and_then(tt_metal::totals);
        match totals {
            Ok(totals) => {
                Attempt { status, totals: Some(totals), csv, detail: done.output, kernels: Vec::new() }
            }
            Err(_) if matches!(status, Status::Timeout | Status::Skipped) => {
                Attempt { status, detail: done.output, ..Attempt::default() }
            }
            Err(error) => Attempt {
                status: Status::NoReport,
                detail: format!("{}\n{error:#}", done.output),
                ..Attempt::default()
            },
        }
    }

    fn of_kernels(status: Status, kernels: Vec<Kernel>, detail: String) -> Attempt {
        let sum_ns = kernels.iter().map(|kernel| kernel.duration_ns).sum();
        let is_whole = !kernels.is_empty() && status != Status::Timeout;
        let totals = is_whole.then(|| Totals { sum_ns, ..Totals::default() });
        Attempt { status, totals, csv: None, kernels, detail }
    }

    /// Copies the profiler's report to `folder`, or writes tosac's kernels there in the same form.
    fn keep_report(&self, folder: &Path, name: &str) -> Result<Option<PathBuf>> {
        std::fs::create_dir_all(folder)?;
        if let Some((csv, file)) = self.csv.as_ref().and_then(|csv| Some((csv, csv.file_name()?))) {
            let copy = folder.join(file);
            tosac_files::write_with(&copy, |out| {
                std::io::copy(&mut std::fs::File::open(csv)?, out).map(drop)
            })?;
            return Ok(Some(copy));
        }
        if self.kernels.is_empty() {
            return Ok(None);
        }
        let path = folder
            .join(format!("ops_perf_results_{}.csv", name.replace(|c: char| !c.is_alphanumeric(), "_")));
        let mut csv = CsvWriter::new(Vec::new());
        csv.row(["OP CODE", "OP TYPE", "DEVICE ID", "DEVICE ARCH", "CORE COUNT", DURATION])?;
        for Kernel { operator, cores, duration_ns, .. } in &self.kernels {
            csv.row([
                operator,
                "tt_dnn_device",
                "0",
                OWN_KERNELS,
                &cores.to_string(),
                &duration_ns.to_string(),
            ])?;
        }
        tosac_files::write(&path, csv.finish()?)?;
        Ok(Some(path))
    }
}
