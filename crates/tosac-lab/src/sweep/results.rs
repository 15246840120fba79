//! What came of a sweep's cases.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tosac_track::child::quoted;
use tosac_track::machine::Machine;
use tosac_track::store::{Measurement, Run};

use super::spec::{Case, Recipe, Settings, Sweep};
use crate::profile::Unit;
use crate::trace::coverage::Test;

/// How a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Pass,
    /// The target's result is not the interpreter's.
    Mismatch,
    /// The case could not be built, or its command failed.
    Error,
    Crash,
    /// It was stopped at the time limit.
    Hang,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One case on one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub case: Case,
    pub verdict: Verdict,
    /// What went wrong.
    #[serde(default)]
    pub detail: String,
    pub machine: Machine,
    /// The target that it ran on, with `host` resolved.
    pub target: String,
    /// What the samples count. Under an emulator it is not time.
    #[serde(default)]
    pub unit: Unit,
    /// The cost of one run, several times over.
    #[serde(default)]
    pub samples: Vec<f64>,
    /// What the case cost, compiling included.
    pub seconds: f64,
    /// The configurations that it was seen to run.
    #[serde(default)]
    pub tests: Vec<Test>,
}

impl CaseResult {
    /// A command that runs this case again, alone. `db` is where the result was stored.
    pub fn reproduction(&self, settings: &Settings, db: &Path) -> String {
        if let Recipe::Command(command) = &self.case.recipe {
            return command.clone();
        }
        let id: String = self.case.id.chars().take(12).collect();
        let mut line = format!("tosac sweep run --case {} --target {}", quoted(&id), quoted(&self.target));
        if settings.threads != 1 {
            line += &format!(" --threads {}", settings.threads);
        }
        if let Some(device) = &settings.device {
            line += &format!(" --device {}", quoted(device));
        }
        if let Some(adapter) = &settings.adapter {
            line += &format!(" --adapter {}", quoted(adapter));
        }
        if let Some(backend) = &settings.backend {
            line += &format!(" --backend {}", quoted(backend));
        }
        if let Some(cc) = &settings.cc {
            line += &format!(" --cc {}", quoted(cc));
        }
        if settings.timeout != Settings::default().timeout {
            line += &format!(" --timeout {}", settings.timeout);
        }
        line + " --db " + &quoted(&db.to_string_lossy())
    }

    /// The result as the tracker takes it. `None` for a case that is not timed.
    pub(crate) fn as_run(&self, sweep: &Sweep) -> Option<Run> {
        let measurement = match self.verdict {
            _ if matches!(self.case.recipe, Recipe::Command(_)) => return None,
            Verdict::Pass if self.samples.is_empty() => return None,
            Verdict::Pass => Measurement::timed(&self.case.name, self.samples.clone()),
            verdict => Measurement::failed(&self.case.name, format!("{verdict}: {}", self.detail)),
        };
        Some(Run {
            key: Some(sweep.id.clone()),
            date: sweep.date,
            commit: sweep.revision.commit.clone(),
            branch: sweep.revision.branch.clone(),
            machine: self.machine.clone(),
            target: crate::profile::series_target(
                &self.target,
                sweep.settings.adapter.as_deref(),
                sweep.settings.threads,
                &sweep.settings.device_for(&self.target),
            ) + &sweep.settings.cc.as_ref().map(|cc| format!(", --cc {cc}")).unwrap_or_default(),
            source: "sweep".to_owned(),
            results: vec![Measurement {
                category: self.case.operator().to_owned(),
                unit: self.unit.name().to_owned(),
                ..measurement
            }],
        })
    }
}

/// Some or all of a sweep's results, as they travel between databases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub sweep: Sweep,
    pub results: Vec<CaseResult>,
}

impl Results {
    /// Writes one line of JSON.
    pub fn write(&self, mut out: impl std::io::Write) -> Result<()> {
        serde_json::to_writer(&mut out, self)?;
        writeln!(out)?;
        Ok(out.flush()?)
    }

    /// Reads what `tosac sweep export` wrote.
    pub fn read(path: &Path) -> Result<Results> {
        let read = || anyhow::Ok(serde_json::from_str(&tosac_track::text::read(path)?)?);
        read().with_context(|| format!("cannot read the sweep results {}", path.display()))
    }
}
