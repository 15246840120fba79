//! Measures any commit with the user's own commands, in a worktree apart from their checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::import;
use crate::store::Measurement;
use crate::{child, git};

/// Set by Ctrl-C, so that worktrees are removed on the way out. A second signal ends us at once.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // Without the handlers a worktree is left for `git worktree prune`, and no more.
        let _ = signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag));
        let _ = signal_hook::flag::register(signal, Arc::clone(&flag));
    }
    flag
});

/// How to measure a commit. The commands are run by `sh` at the top of the worktree.
#[derive(Clone, Default)]
pub struct Recipe {
    /// Runs once after each checkout.
    pub build: Option<String>,
    /// Prints results in a format that `import` reads, or a number, or nothing.
    pub command: String,
    /// Times the command, whatever it prints.
    pub wall_time: bool,
    pub timeout: Option<Duration>,
    /// How to read what it prints.
    pub reading: import::Options,
}

/// What came of trying a commit. An `Err` inside says why the commit cannot be tested.
pub type Attempt<T> = Result<Result<T, String>>;

/// A temporary worktree, removed when dropped.
pub struct Probe<'a> {
    repo: PathBuf,
    folder: TempDir,
    recipe: &'a Recipe,
    /// The commit that is checked out and built.
    ready: Option<String>,
}

impl<'a> Probe<'a> {
    pub fn new(repo: &Path, recipe: &'a Recipe) -> Result<Self> {
        LazyLock::force(&INTERRUPTED);
        let folder =
            tempfile::Builder::new().prefix("tosac-").tempdir().context("cannot make a temporary folder")?;
        let probe = Self { repo: repo.to_owned(), folder, recipe, ready: None };
        git::output(
            repo,
            &["worktree", "add", "--detach", "--no-checkout", &probe.tree().to_string_lossy()],
        )?;
        Ok(probe)
    }

    fn tree(&self) -> PathBuf {
        self.folder.path().join("tree")
    }

    /// Runs the command once at `commit`, a full hash.
    pub fn measure(&mut self, commit: &str) -> Attempt<Vec<Measurement>> {
        if self.ready.as_deref() != Some(commit) {
            self.ready = None;
            // Ignored files stay, so that builds are incremental.
            git::output(&self.tree(), &["checkout", "--quiet", "--force", "--detach", commit])?;
            if self.tree().join(".gitmodules").exists() {
                git::output(&self.tree(), &["submodule", "update", "--init", "--recursive"])?;
            }
            if let Some(build) = &self.recipe.build
                && let Err(reason) = self.run("the build", build, commit)?
            {
                return Ok(Err(reason));
            }
            self.ready = Some(commit.to_owned());
        }
        let outcome = self.run("the command", &self.recipe.command, commit)?;
        match outcome {
            Ok((_, elapsed)) if self.recipe.wall_time => {
                results_in(&[], elapsed, &self.recipe.reading).map(Ok)
            }
            Ok((printed, elapsed)) => results_in(&printed, elapsed, &self.recipe.reading).map(Ok),
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// What the script printed on stdout, and how long it took.
    fn run(&self, what: &str, script: &str, commit: &str) -> Attempt<(Vec<u8>, Duration)> {
        let stdout = self.folder.path().join("stdout");
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec sh -c "$1" >"$2""#, "sh", script]).arg(&stdout);
        command.current_dir(self.tree()).env("TOSAC_COMMIT", commit);
        let start = Instant::now();
        let finished = child::run(&mut command, self.recipe.timeout, false)?;
        let elapsed = start.elapsed();
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        let ending = match finished.status {
            Some(status) if status.success() => return Ok(Ok((std::fs::read(stdout)?, elapsed))),
            Some(status) => format!("ended with {status}"),
            None => "ran out of time".to_owned(),
        };
        let last_words: String = child::tail(&finished.output, 1).chars().take(200).collect();
        Ok(Err(format!("{what} {ending}{}{last_words}", if last_words.is_empty() { "" } else { ": " })))
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        // The folder goes either way, and git then forgets the worktree in its own time.
        let _ = git::output(&self.repo, &["worktree", "remove", "--force", &self.tree().to_string_lossy()]);
    }
}

fn results_in(printed: &[u8], elapsed: Duration, options: &import::Options) -> Result<Vec<Measurement>> {
    match import::read_bytes("the command's output", printed, options) {
        Ok(batch) => Ok(import::merge_samples(batch.runs.into_iter().flat_map(|run| run.results).collect())),
        // Its last number would stand for all of its benchmarks.
        Err(error) if import::starts_as_table(printed) => Err(error),
        Err(_) => {
            let wall_time = || Measurement::timed("wall time", vec![elapsed.as_nanos() as f64]);
            Ok(vec![import::last_number(&String::from_utf8_lossy(printed)).unwrap_or_else(wall_time)])
        }
    }
}

/// The result called `benchmark`, or the only one.
pub fn pick(mut results: Vec<Measurement>, benchmark: Option<&str>) -> Attempt<Measurement> {
    let named = benchmark.and_then(|name| results.iter().position(|result| result.benchmark == name));
    let is_plain =
        |result: &Measurement| matches!(result.benchmark.as_str(), "wall time" | import::PRINTED_NUMBER);
    let result = match (named, benchmark, results.as_slice()) {
        (Some(index), _, _) => results.swap_remove(index),
        (None, _, [only]) if benchmark.is_none() || is_plain(only) => results.swap_remove(0),
        (None, Some(name), _) => return Ok(Err(format!("the command printed no result for {name:?}"))),
        (None, None, all) => {
            let names: Vec<&str> = all.iter().take(5).map(|result| result.benchmark.as_str()).collect();
            bail!("the command printed {} results, such as {names:?}; choose with --benchmark", all.len())
        }
    };
    Ok(if result.samples.is_empty() { Err(result.failure.unwrap_or_default()) } else { Ok(result) })
}
