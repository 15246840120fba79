//! The results, in the words that ttperf prints and scripts read.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::Serialize;
use tosac_track::store::Measurement;

use crate::profile::tt_metal::DURATION;

/// How a test ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Status {
    Passed,
    Failed,
    Error,
    /// The profiler wrote no report, or no kernel ran.
    NoReport,
    Timeout,
    /// It was skipped, or failed as expected.
    Skipped,
    /// No test ran.
    #[default]
    Unknown,
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Status::Passed => "PASSED",
            Status::Failed => "FAILED",
            Status::Error => "ERROR",
            Status::NoReport => "ERROR (no CSV)",
            Status::Timeout => "TIMEOUT",
            Status::Skipped => "SKIPPED",
            Status::Unknown => "unknown",
        })
    }
}

impl From<Status> for String {
    fn from(status: Status) -> String {
        status.to_string()
    }
}

/// One test case, over all its repeats.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CaseReport {
    /// The node id, or the operator.
    pub id: String,
    /// Its name in the tracker.
    pub benchmark: String,
    /// What tosac's kernels were compiled for.
    pub target: Option<String>,
    pub status: Status,
    pub configuration: Option<String>,
    /// The median of the samples.
    pub total_ns: Option<f64>,
    /// For each repeat, the plain sum of all kernels on all devices.
    pub samples_ns: Vec<f64>,
    /// The median with devices merged, when there are several.
    pub merged_ns: Option<f64>,
    pub devices: usize,
    pub csv: Option<PathBuf>,
    pub copied_to: Option<PathBuf>,
    /// Why it did not pass: the end of what the test printed.
    pub detail: Option<String>,
}

impl CaseReport {
    /// The node id without its file.
    pub fn label(&self) -> &str {
        self.id.split_once("::").map_or(&self.id, |(_, case)| case)
    }

    /// The test function's name without its prefix.
    fn test_name(&self) -> &str {
        let function = self.label().split('[').next().unwrap_or_default();
        let function = function.rsplit([':', '/']).next().unwrap_or_default().trim_end_matches(".py");
        function.strip_prefix("test_").unwrap_or(function)
    }

    /// The lines that ttperf lacks. They avoid the words of its result line.
    fn extra_lines(&self, f: &mut fmt::Formatter<'_>, indent: &str) -> fmt::Result {
        if let Some(merged) = self.merged_ns {
            writeln!(f, "{indent}With {} devices merged: {merged:.2} ns", self.devices)?;
        }
        if let [_, _, ..] = self.samples_ns[..] {
            let least = self.samples_ns.iter().copied().fold(f64::INFINITY, f64::min);
            let most = self.samples_ns.iter().copied().fold(least, f64::max);
            writeln!(f, "{indent}Median of {} runs, from {least:.2} to {most:.2} ns", self.samples_ns.len())?;
        }
        Ok(())
    }
}

/// Everything that one command profiled.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub name: String,
    /// `tt-metal` or `tosac`: whose kernels were timed.
    pub profiler: &'static str,
    pub passed: bool,
    /// The one case's total. Cases are never summed.
    pub total_ns: Option<f64>,
    pub cases: Vec<CaseReport>,
}

impl Report {
    /// One benchmark for each case that ran, for the tracker.
    pub fn measurements(&self) -> Vec<Measurement> {
        let measurement = |case: &CaseReport| match case.status {
            Status::Passed => Measurement::timed(&case.benchmark, case.samples_ns.clone()),
            status => Measurement::failed(&case.benchmark, status),
        };
        self.cases.iter().filter(|case| case.status != Status::Skipped).map(measurement).collect()
    }

    fn single(&self, f: &mut fmt::Formatter<'_>, case: &CaseReport) -> fmt::Result {
        writeln!(f, "TEST SUMMARY\n{:=<60}", "")?;
        writeln!(f, "Profiler: {}\nTest: {}\nStatus: {}", self.profiler, case.test_name(), case.status)?;
        writeln!(f, "Configuration: {}", case.configuration.as_deref().unwrap_or("Not detected"))?;
        if let Some(csv) = &case.csv {
            writeln!(f, "CSV Path: {}", csv.display())?;
        }
        if let Some(total) = case.total_ns {
            writeln!(f, "{DURATION} total: {total:.2} ns")?;
        }
        case.extra_lines(f, "")?;
        writeln!(f, "{:=<60}", "")?;
        case.copied_to.iter().try_for_each(|copy| writeln!(f, "CSV copied to: {}", copy.display()))
    }

    fn per_case(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "PER-CASE PERFORMANCE SUMMARY ({} cases)\n{:=<60}", self.cases.len(), "")?;
        writeln!(f, "Profiler: {}", self.profiler)?;
        for (index, case) in self.cases.iter().enumerate() {
            if index > 0 {
                writeln!(f, "{:-<60}", "")?;
            }
            writeln!(f, "[{}] {}\n    Status: {}", index + 1, case.label(), case.status)?;
            if let Some(configuration) = &case.configuration {
                writeln!(f, "    Config: {configuration}")?;
            }
            let total = case.total_ns.map_or("n/a".to_owned(), |total| format!("{total:.2} ns"));
            writeln!(f, "    {DURATION}: {total}")?;
            case.extra_lines(f, "    ")?;
            for (title, path) in [("CSV", &case.csv), ("Copied to", &case.copied_to)] {
                path.iter().try_for_each(|path| writeln!(f, "    {title}: {}", path.display()))?;
            }
        }
        writeln!(f, "{:=<60}", "")
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:=<60}", "")?;
        match &self.cases[..] {
            [case] => self.single(f, case),
            _ => self.per_case(f),
        }
    }
}
