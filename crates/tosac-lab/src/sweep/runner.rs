//! Running cases, each in a process of its own.

use std::collections::HashSet;
use std::ffi::OsString;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tosac_track::child;

use super::results::{CaseResult, Verdict};
use super::spec::{Case, Recipe, Settings};
use super::worker::{Answer, Job, Task};
use crate::record;
use crate::trace::coverage::Test;

/// Each of the parallel processes checks this many cases before all are timed and reported.
const CASES_PER_ROUND: usize = 4;

/// Starts the processes that run cases.
pub struct Runner {
    /// A command that calls [`work`](super::work) on the path that is added to it.
    pub worker: Vec<OsString>,
    /// How many cases are compiled and checked at once. Timing is always done alone.
    pub jobs: usize,
}

impl Runner {
    /// Runs the cases, and hands each result to `report` in their order. Whatever a case does is its
    /// result; an error means that the sweep itself cannot go on.
    pub fn run(
        &self,
        settings: &Settings,
        cases: &[Case],
        mut report: impl FnMut(CaseResult) -> Result<()>,
    ) -> Result<()> {
        let (target, unit, machine) = super::worker::resolve_target(settings)?;
        let start = |case: &Case| CaseResult {
            case: case.clone(),
            verdict: Verdict::Pass,
            detail: String::new(),
            machine: machine.clone(),
            target: target.clone(),
            unit,
            samples: Vec::new(),
            seconds: 0.0,
            tests: Vec::new(),
        };
        // A board runs one program at a time.
        let jobs = if settings.device.as_ref().is_some_and(|name| name.starts_with("exec:")) {
            1
        } else {
            self.jobs.max(1)
        };
        for round in cases.chunks(jobs.saturating_mul(CASES_PER_ROUND)) {
            let mut results: Vec<CaseResult> = round.iter().map(start).collect();
            self.check_all(settings, jobs, &mut results)?;
            for mut result in results {
                if result.verdict == Verdict::Pass && !matches!(result.case.recipe, Recipe::Command(_)) {
                    self.attempt(settings, Task::Time, &mut result)?;
                }
                report(result)?;
            }
        }
        Ok(())
    }

    fn check_all(&self, settings: &Settings, jobs: usize, results: &mut [CaseResult]) -> Result<()> {
        let processes = jobs.min(results.len());
        let waiting = Mutex::new(results.iter_mut());
        let next = || waiting.lock().ok()?.next();
        let check =
            || std::iter::from_fn(next).try_for_each(|result| self.attempt(settings, Task::Check, result));
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..processes).map(|_| scope.spawn(check)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a sweep thread panicked"))
        })
    }

    fn attempt(&self, settings: &Settings, task: Task, result: &mut CaseResult) -> Result<()> {
        let start = Instant::now();
        let answer = match &result.case.recipe {
            Recipe::Command(command) => run_command(command, settings)?,
            _ => self.ask_worker(&Job { task, settings: settings.clone(), case: result.case.clone() })?,
        };
        result.seconds += start.elapsed().as_secs_f64();
        (result.verdict, result.detail, result.samples) = (answer.verdict, answer.detail, answer.samples);
        result.tests.extend(answer.tests);
        Ok(())
    }

    fn ask_worker(&self, job: &Job) -> Result<Answer> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let path = folder.path().join("job.json");
        std::fs::write(&path, serde_json::to_vec(job)?).context("cannot write a case's file")?;
        let (program, arguments) = self.worker.split_first().context("the worker's command is empty")?;
        let mut command = Command::new(program);
        // What a stopped compiler leaves behind goes with the folder.
        command.args(arguments).arg(&path).env("TMPDIR", folder.path());
        let done = child::run(&mut command, job.limit(), false)?;
        let answer =
            std::fs::read(Job::answer_path(&path)).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Ok(match (done.status, answer) {
            (None, _) => hung(&job.settings),
            (Some(status), Some(answer)) if status.success() => answer,
            (Some(status), _) => {
                Answer::fault(Verdict::Crash, format!("{status}\n{}", child::tail(&done.output, 5)).trim())
            }
        })
    }
}

fn hung(settings: &Settings) -> Answer {
    Answer::fault(Verdict::Hang, format!("stopped after {} s", settings.timeout))
}

/// Runs the user's own tests, which report each model that they run.
fn run_command(line: &str, settings: &Settings) -> Result<Answer> {
    let mut command = Command::new("sh");
    let recording = record::Recording::of(command.args(["-c", line]), record::Mode::Trace)?;
    let done = child::run(&mut command, Duration::try_from_secs_f64(settings.timeout).ok(), true)?;
    let mut tests: Vec<Test> = recording.lines()?;
    let mut seen = HashSet::new();
    tests.retain(|test| seen.insert(test.configuration.hash.clone()));
    let answer = match done.status {
        None => hung(settings),
        Some(status) if !status.success() => Answer::fault(Verdict::Error, status),
        Some(_) if tests.is_empty() => {
            Answer::fault(Verdict::Error, "it ran no model through tosac's Python package")
        }
        Some(_) => Answer::default(),
    };
    Ok(Answer { tests, ..answer })
}
