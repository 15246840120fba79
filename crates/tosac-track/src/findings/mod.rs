//! Findings: single pieces of news, each with an identity that lasts while its evidence moves.
//!
//! Each night's results may move a faint step by some runs, confirm a further step in an old run,
//! or show a change to have been a spike. Notes and deliveries therefore belong to findings, and a
//! [`Review`] pairs what the history shows now with the findings that are stored.

mod evidence;
mod identity;
mod stored;

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub use evidence::{Change, Direction, Evidence, Failure};
pub use stored::{Conflict, Seen, acknowledge, handling_edits, remove_run, stored_in_run};
pub(crate) use stored::{Stored, all_stored};

use crate::alerts::{self, Alert};
use crate::config::{Config, Pattern};
use crate::detect::Analysis;
use crate::history::{self, Selection};
use crate::store::{Store, history_edits};

/// In the order in which an alert lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Regression,
    Improvement,
    Failure,
    #[serde(rename = "no results")]
    NoResults,
    #[serde(rename = "machine event")]
    MachineEvent,
    /// Runs have stopped coming.
    Stopped,
    /// A note on a whole run, from a database of version 1, that no finding has taken over.
    Alert,
}

impl Kind {
    /// As JSON and the database spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::Failure => "failure",
            Self::NoResults => "no results",
            Self::MachineEvent => "machine event",
            Self::Stopped => "stopped",
            Self::Alert => "alert",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    pub date: Timestamp,
    pub note: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: i64,
    pub kind: Kind,
    /// Empty for news of a whole run.
    pub benchmark: String,
    pub summary: String,
    /// The date of the run that made it known. A small step takes some runs to confirm.
    pub known: Timestamp,
    /// Grows with each acknowledgement and reopening.
    pub version: u32,
    pub acknowledged: Option<Acknowledgement>,
    /// Its evidence is gone, and it is listed only for its note.
    pub withdrawn: bool,
    /// The index of its run in the history.
    #[serde(skip)]
    pub position: usize,
    #[serde(skip)]
    pub evidence: Evidence,
    /// The index and the commit of the last run without it.
    #[serde(skip)]
    pub(crate) last_good: Option<(usize, String)>,
    /// The run in which it first seemed to be.
    #[serde(skip)]
    pub(crate) first_run: i64,
}

impl Finding {
    pub fn is_open(&self) -> bool {
        self.acknowledged.is_none() && !self.withdrawn
    }

    pub fn change(&self) -> Option<&Change> {
        if let Evidence::Change(change) = &self.evidence { Some(change) } else { None }
    }

    /// News of a whole run concerns every benchmark.
    pub fn concerns(&self, benchmarks: &Pattern) -> bool {
        self.benchmark.is_empty() || benchmarks.matches(&self.benchmark)
    }

    pub fn seen(&self) -> Seen {
        Seen { id: self.id, version: self.version }
    }
}

/// Which of an alert's findings to act on when nobody has chosen: the open ones, so that earlier
/// notes stay. With none open, and for reopening, all.
pub fn to_handle(findings: &[&Finding], reopens: bool) -> Vec<Seen> {
    let takes_all = reopens || !findings.iter().any(|finding| finding.is_open());
    findings.iter().filter(|finding| takes_all || finding.is_open()).map(|finding| finding.seen()).collect()
}

/// One testbed's analysis, and its findings in the order of their runs.
#[derive(Clone, Debug)]
pub struct Reviewed {
    pub analysis: Analysis,
    pub findings: Vec<Finding>,
}

impl Reviewed {
    /// Oldest first.
    pub fn alerts(&self) -> Vec<Alert> {
        alerts::of(&self.analysis.history, &self.findings)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Review {
    pub testbeds: Vec<Reviewed>,
    /// The [`history_edits`] that were analysed.
    pub edits: i64,
    /// When the next nightly will be overdue.
    next_overdue: Option<Timestamp>,
}

impl Review {
    /// Analyses the selected testbeds, and stores the findings that are new.
    pub fn load(store: &mut Store, config: &Config, selection: &Selection, now: Timestamp) -> Result<Self> {
        let analyse = |db: &Connection| {
            let analyses = history::load(db, config, selection)?.into_iter().map(Analysis::of);
            anyhow::Ok((history_edits(db)?, analyses.collect::<Vec<_>>()))
        };
        // Imports need not wait for the analysis, unless one overtakes it.
        let early = store.read(analyse)?;
        store.write(|db| {
            let (edits, analyses) = if early.0 == history_edits(db)? { early } else { analyse(db)? };
            let deadlines = analyses.iter().filter_map(|analysis| analysis.history.overdue_at(config));
            let next_overdue = deadlines.filter(|&deadline| deadline > now).min();
            let reviewed = |analysis: Analysis| {
                Ok(Reviewed { findings: identity::identify(db, &analysis, config, now)?, analysis })
            };
            let testbeds = analyses.into_iter().map(reviewed).collect::<Result<_>>()?;
            Ok(Self { testbeds, edits, next_overdue })
        })
    }

    /// Whether loading again could find something else.
    pub fn is_stale(&self, db: &Connection, now: Timestamp) -> Result<bool> {
        Ok(history_edits(db)? != self.edits || self.next_overdue.is_some_and(|deadline| deadline <= now))
    }

    /// Takes over what has been acknowledged or reopened since loading.
    pub fn refresh_handling(&mut self, db: &Connection) -> Result<()> {
        let mut handled: HashMap<i64, Stored> =
            stored::handled(db)?.into_iter().map(|stored| (stored.id, stored)).collect();
        for findings in self.testbeds.iter_mut().map(|testbed| &mut testbed.findings) {
            for finding in findings.iter_mut() {
                if let Some(stored) = handled.remove(&finding.id) {
                    (finding.version, finding.acknowledged) = (stored.version, stored.acknowledged);
                }
            }
            findings.retain(|finding| !finding.withdrawn || finding.acknowledged.is_some());
        }
        Ok(())
    }

    /// The alerts of all testbeds, oldest first.
    pub fn alerts(&self) -> Vec<Alert> {
        let mut alerts: Vec<Alert> = self.testbeds.iter().flat_map(Reviewed::alerts).collect();
        alerts.sort_by_key(|alert| alert.date);
        alerts
    }

    /// The findings that begin in `run`. If there are none, those that have moved away from it since
    /// a message or a link named it.
    pub fn of_run(&self, run: i64) -> Vec<&Finding> {
        let with_runs = self.testbeds.iter().flat_map(|testbed| {
            let runs = &testbed.analysis.history.runs;
            testbed.findings.iter().map(|finding| (runs[finding.position].id, finding))
        });
        let (here, moved): (Vec<_>, Vec<_>) = with_runs
            .filter(|(now, finding)| *now == run || finding.first_run == run)
            .partition(|(now, _)| *now == run);
        if here.is_empty() { moved } else { here }.into_iter().map(|(_, finding)| finding).collect()
    }
}
