//! The few questions that the lab asks of a git checkout, through the user's own `git`.

use std::collections::HashMap;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::config::Config;

/// Runs git in `repo` and returns what it printed, without the final line break.
pub fn output(repo: &Path, arguments: &[&str]) -> Result<String> {
    printed(Command::new("git").stdin(Stdio::null()), repo, arguments)
}

fn printed(git: &mut Command, repo: &Path, arguments: &[&str]) -> Result<String> {
    let output =
        git.arg("-C").arg(repo).args(arguments).output().context("cannot start git; is it installed?")?;
    if !output.status.success() {
        bail!("git failed in {}: {}", repo.display(), String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// The full hash of the commit that `revision` names.
pub fn resolve(repo: &Path, revision: &str) -> Result<String> {
    output(repo, &["rev-parse", "--git-dir"])?;
    output(repo, &["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
        .ok()
        .with_context(|| format!("{revision:?} is not a commit of {}", repo.display()))
}

/// The commit and branch that a measurement belongs to. Either is empty when unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Revision {
    pub commit: String,
    pub branch: String,
}

impl Revision {
    /// `$TOSAC_COMMIT` and `$TOSAC_BRANCH`, or else what is checked out in the working directory.
    pub fn current() -> Self {
        let head = output(Path::new("."), &["rev-parse", "--verify", "HEAD"]).ok();
        let checked_out = || {
            let branch = output(Path::new("."), &["branch", "--show-current"]).unwrap_or_default();
            match &head {
                Some(head) if branch.is_empty() => branch_of(head),
                _ => pull_request_branch()
                    .filter(|_| variable(PULL_REQUEST_SOURCES) == Some(branch.clone()))
                    .unwrap_or(branch),
            }
        };
        Self {
            branch: std::env::var("TOSAC_BRANCH").unwrap_or_else(|_| checked_out()),
            commit: std::env::var("TOSAC_COMMIT").ok().or(head).unwrap_or_default(),
        }
    }
}

/// The branch of a commit that nothing shows to be on any.
pub const DETACHED: &str = "detached";
/// Where GitHub, GitLab and Jenkins name the branch that a pull request comes from.
const PULL_REQUEST_SOURCES: &[&str] =
    &["GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CHANGE_BRANCH"];

/// The first of `names` that is set.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn trunk() -> Vec<String> {
    Config::load(None).unwrap_or_default().trunk
}

/// A fork's `main` is not our trunk.
fn pull_request_branch() -> Option<String> {
    let source = variable(PULL_REQUEST_SOURCES)?;
    Some(if trunk().contains(&source) { format!("pull/{source}") } else { source })
}

/// The branch of a commit that was checked out without one. It is the trunk only if the trunk has
/// that commit, or if CI says so and this is no pull request.
pub(crate) fn branch_of(commit: &str) -> String {
    let listing = [
        "for-each-ref",
        &format!("--contains={commit}"),
        "--format=%(refname)",
        "refs/heads",
        "refs/remotes/origin",
    ];
    let listing = output(Path::new("."), &listing).unwrap_or_default();
    let names = listing
        .lines()
        .filter_map(|it| it.strip_prefix("refs/heads/").or(it.strip_prefix("refs/remotes/origin/")));
    let (trunk, names): (_, Vec<&str>) = (trunk(), names.filter(|name| *name != "HEAD").collect());
    let named_by_ci = || {
        let is_built = variable(&["CI_COMMIT_SHA", "GITHUB_SHA"])? == commit;
        let on_github = || Some(variable(&["GITHUB_REF"])?.strip_prefix("refs/heads/")?.to_owned());
        variable(&["CI_COMMIT_BRANCH"]).or_else(on_github).filter(|_| is_built)
    };
    (trunk.into_iter().find(|branch| names.contains(&branch.as_str())))
        .or_else(pull_request_branch)
        .or_else(named_by_ci)
        .unwrap_or_else(|| (*names.first().unwrap_or(&DETACHED)).to_owned())
}

pub(crate) fn is_hash(name: &str) -> bool {
    name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Dates, in milliseconds, for those of `hashes` that `repo` has. A commit's is later than its
/// parents', even if they were made within one second or by a wrong clock.
pub(crate) fn commit_dates<'a>(repo: &Path, hashes: &'a [String]) -> Result<Vec<(&'a str, i64)>> {
    let ask = |arguments: &[&str], lines: &[&str]| {
        let mut input = tempfile::tempfile()?;
        lines.iter().try_for_each(|line| writeln!(input, "{line}"))?;
        input.rewind()?;
        // A partial clone would otherwise try to download each commit that it lacks.
        printed(Command::new("git").env("GIT_NO_LAZY_FETCH", "1").stdin(input), repo, arguments)
    };
    let names: Vec<&str> = hashes.iter().map(String::as_str).collect();
    let objects = ask(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], &names)?;
    let (names, whole): (Vec<&str>, Vec<&str>) = (names.into_iter().zip(objects.lines()))
        .filter_map(|(name, line)| Some((name, line.strip_suffix(" commit")?)))
        .unzip();
    let seconds = |line: &str| line.split(' ').next()?.parse::<i64>().ok();
    let own_dates = ask(&["rev-list", "--no-walk", "--timestamp", "--stdin"], &whole);
    let Some(oldest) = own_dates.unwrap_or_default().lines().filter_map(seconds).min() else {
        return Ok(Vec::new());
    };
    let since = format!("--max-age={oldest}");
    let walk = ask(
        &["rev-list", "--topo-order", "--reverse", "--timestamp", "--parents", &since, "--stdin"],
        &whole,
    )?;
    let mut dates: HashMap<&str, i64> = HashMap::new();
    for line in walk.lines() {
        let mut commits = line.split(' ').skip(1);
        let (Some(own), Some(commit)) = (seconds(line), commits.next()) else { continue };
        let after_parents = commits.filter_map(|parent| Some(dates.get(parent)? + 1));
        dates.insert(commit, after_parents.fold(own.saturating_mul(1000), i64::max));
    }
    Ok(names.into_iter().zip(whole).filter_map(|(name, commit)| Some((name, *dates.get(commit)?))).collect())
}
