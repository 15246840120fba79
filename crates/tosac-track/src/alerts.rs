//! Findings as people get them: one alert for each run in which something began.

use jiff::Timestamp;
use serde::Serialize;

use crate::commits::Suspect;
use crate::detect::MachineEvent;
pub use crate::findings::{Acknowledgement, Change, Direction, Failure};
use crate::findings::{Evidence, Finding, Kind};
use crate::history::{History, Testbed};
use crate::words;

/// All that began in one run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Alert {
    /// The run's number, which names the alert.
    pub run: i64,
    pub date: Timestamp,
    pub commit: String,
    /// The earliest commit that any of the findings was last good at.
    pub last_good: Option<String>,
    #[serde(flatten)]
    pub testbed: Testbed,
    pub summary: String,
    pub machine_event: Option<MachineEvent>,
    /// How many runs in a row, from this one, gave no result at all.
    pub empty_runs: usize,
    /// Whether the next run is overdue.
    pub stopped: bool,
    /// Regressions first, the largest first.
    pub changes: Vec<Change>,
    pub failures: Vec<Failure>,
    /// The newest acknowledgement, once no finding is open.
    pub acknowledged: Option<Acknowledgement>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// The run's index in its history.
    #[serde(skip)]
    pub position: usize,
}

/// Groups findings that are in the order of their runs.
pub(crate) fn of(history: &History, findings: &[Finding]) -> Vec<Alert> {
    let alert = |findings: &[Finding]| {
        let position = findings[0].position;
        let (run, testbed) = (&history.runs[position], history.testbed.clone());
        let place = Alert {
            run: run.id,
            date: run.date,
            commit: run.commit.clone(),
            testbed,
            position,
            ..Alert::default()
        };
        place.holding(findings.to_vec())
    };
    findings.chunk_by(|a, b| a.position == b.position).map(alert).collect()
}

impl Alert {
    pub fn count(&self, direction: Direction) -> usize {
        self.changes.iter().filter(|change| change.direction == direction).count()
    }

    /// The alert with only the chosen findings, unless that leaves none.
    pub fn narrowed(mut self, keep: impl FnMut(&Finding) -> bool) -> Option<Self> {
        let findings: Vec<Finding> = std::mem::take(&mut self.findings).into_iter().filter(keep).collect();
        (!findings.is_empty()).then(|| self.holding(findings))
    }

    /// The different acknowledgements of its findings, oldest first.
    pub fn acknowledgements(&self) -> Vec<&Acknowledgement> {
        let mut all: Vec<_> =
            self.findings.iter().filter_map(|finding| finding.acknowledged.as_ref()).collect();
        all.sort_by_key(|it| (it.date, &it.note));
        all.dedup();
        all
    }

    /// The alert of the same run for `findings`.
    fn holding(self, findings: Vec<Finding>) -> Self {
        let Self { run, date, commit, testbed, position, .. } = self;
        let last_good = findings.iter().filter_map(|it| it.last_good.as_ref()).min().map(|it| it.1.clone());
        let mut alert = Self { run, date, commit, testbed, position, last_good, ..Self::default() };
        for finding in &findings {
            match &finding.evidence {
                Evidence::Change(change) => alert.changes.push((**change).clone()),
                Evidence::Failure(failure) => alert.failures.push(failure.clone()),
                Evidence::NoResults(runs) => alert.empty_runs = *runs,
                Evidence::MachineEvent(event) => alert.machine_event = Some(event.clone()),
                Evidence::Stopped => alert.stopped = true,
                Evidence::Withdrawn => {}
            }
        }
        alert.findings = findings;
        alert.summary = alert.summarize();
        if !alert.findings.iter().any(Finding::is_open) {
            alert.acknowledged = alert.acknowledgements().pop().cloned();
        }
        alert
    }

    fn summarize(&self) -> String {
        let (withdrawn, current): (Vec<_>, Vec<_>) = self.findings.iter().partition(|it| it.withdrawn);
        let of_whole_runs = current.iter().filter(|finding| finding.benchmark.is_empty());
        let mut parts: Vec<String> = of_whole_runs.map(|finding| finding.summary.clone()).collect();
        for (kind, noun) in [(Kind::Regression, "regression"), (Kind::Improvement, "improvement")] {
            let mut group = current.iter().filter(|finding| finding.kind == kind);
            if let Some(largest) = group.next() {
                parts.push(format!("{} ({})", words::count(group.count() + 1, noun), largest.summary));
            }
        }
        for (has_reason, state) in [(true, "failing"), (false, "missing")] {
            let mut group = self.failures.iter().filter(|failure| failure.reason.is_some() == has_reason);
            if let Some(first) = group.next() {
                parts.push(format!("{} {state} ({})", group.count() + 1, first.benchmark));
            }
        }
        parts.extend(
            withdrawn.first().map(|first| format!("{} withdrawn ({})", withdrawn.len(), first.summary)),
        );
        parts.join(", ")
    }
}
