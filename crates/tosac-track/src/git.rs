//! The few questions that the lab asks of a git checkout, through the user's own `git`.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// Runs git in `repo` and returns what it printed, without the final line break.
pub fn output(repo: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git")
        .arg("-C")
        .arg(repo)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .context("cannot start git; is it installed?")?;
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
        let ask = |variable, arguments: &[&str]| {
            std::env::var(variable).or_else(|_| output(Path::new("."), arguments)).unwrap_or_default()
        };
        Self {
            commit: ask("TOSAC_COMMIT", &["rev-parse", "--verify", "HEAD"]),
            branch: ask("TOSAC_BRANCH", &["branch", "--show-current"]),
        }
    }
}
