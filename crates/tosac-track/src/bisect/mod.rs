//! Measures its way to the commit that changed a benchmark.

mod search;

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use search::{Verdict, search};

use crate::detect::relative_change;
use crate::git;
use crate::probe::{self, Probe, Recipe};
use crate::store::median;
use crate::words;

pub struct Request<'a> {
    pub repo: &'a Path,
    pub good: &'a str,
    pub bad: &'a str,
    pub recipe: &'a Recipe,
    /// Which result to follow, if the command prints several.
    pub benchmark: Option<&'a str>,
    /// The most times to run the command in one search.
    pub max_runs: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub commit: String,
    pub subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Found,
    /// The candidates but the last cannot be tested, so they cannot be told apart.
    Untestable,
    TooNoisy,
    NoChange,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Ending,
    /// The first bad commit, when there is only one candidate.
    pub commit: Option<String>,
    pub candidates: Vec<Candidate>,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub percent: Option<f64>,
    pub unit: String,
    /// How often the command ran.
    pub runs: usize,
    pub skipped: Vec<String>,
}

struct Session<'a, P> {
    request: &'a Request<'a>,
    probe: Probe<'a>,
    progress: P,
    unit: String,
    runs: usize,
    skipped: Vec<String>,
}

/// Follows first parents, and then goes into the branch if a merge is to blame.
pub fn bisect(request: &Request, progress: impl FnMut(String)) -> Result<Finding> {
    let repo = request.repo;
    let (good, bad) = (git::resolve(repo, request.good)?, git::resolve(repo, request.bad)?);
    ensure!(good != bad, "the good and the bad commit are the same, {}", words::commit(&good));
    ensure!(
        git::output(repo, &["merge-base", "--is-ancestor", &good, &bad]).is_ok(),
        "the good commit {} is not an ancestor of the bad one, {}",
        words::commit(&good),
        words::commit(&bad)
    );
    let probe = Probe::new(repo, request.recipe)?;
    let mut session = Session { request, probe, progress, unit: String::new(), runs: 0, skipped: Vec::new() };
    let mut finding = session.search(&good, &bad)?;
    while let Some(merge) = finding.commit.clone()
        && let Ok(branch) = git::resolve(repo, &format!("{merge}^2"))
        && let Ok(fork) = git::output(repo, &["merge-base", &format!("{merge}^1"), &branch])
        && fork != branch
    {
        (session.progress)(format!("{} is a merge; searching its branch", words::commit(&merge)));
        match session.search(&fork, &branch) {
            // The branch may have had some other change of its own.
            Ok(inner) if inner.percent.zip(finding.percent).is_some_and(|(own, whole)| own / whole > 0.5) => {
                finding = inner;
            }
            Ok(_) => break,
            Err(error) => {
                (session.progress)(format!("cannot search the branch: {error:#}"));
                break;
            }
        }
    }
    Ok(Finding { runs: session.runs, skipped: session.skipped, ..finding })
}

impl<P: FnMut(String)> Session<'_, P> {
    fn search(&mut self, good: &str, bad: &str) -> Result<Finding> {
        let repo = self.request.repo;
        let listing =
            git::output(repo, &["rev-list", "--first-parent", "--reverse", &format!("{good}..{bad}")])?;
        let commits: Vec<&str> = [good].into_iter().chain(listing.lines()).collect();
        let verdict =
            search(commits.len(), self.request.max_runs, |position| self.sample(commits[position]))?;
        let (ending, range, levels) = match verdict {
            Verdict::Step { last_good, first_bad, before, after, .. } => {
                let ending = if first_bad - last_good == 1 { Ending::Found } else { Ending::Untestable };
                (ending, &commits[last_good + 1..=first_bad], Some((before, after)))
            }
            Verdict::NoChange { before, after } => (Ending::NoChange, &[][..], Some((before, after))),
            Verdict::Undecided { last_good, first_bad } => {
                (Ending::TooNoisy, &commits[last_good + 1..=first_bad], None)
            }
        };
        let candidate = |commit: &&str| {
            let subject =
                git::output(repo, &["log", "-1", "--no-show-signature", "--format=%s", commit, "--"])?;
            Ok(Candidate { commit: (*commit).to_owned(), subject })
        };
        Ok(Finding {
            verdict: ending,
            commit: (ending == Ending::Found).then(|| range[0].to_owned()),
            candidates: range.iter().map(candidate).collect::<Result<_>>()?,
            before: levels.map(|(before, _)| before),
            after: levels.map(|(_, after)| after),
            percent: levels.map(|(before, after)| relative_change(before, after) * 100.0),
            unit: self.unit.clone(),
            runs: 0,
            skipped: Vec::new(),
        })
    }

    fn sample(&mut self, commit: &str) -> Result<Option<f64>> {
        self.runs += 1;
        let result = match self.probe.measure(commit)? {
            Ok(results) => probe::pick(results, self.request.benchmark)?,
            Err(reason) => Err(reason),
        };
        let short = words::commit(commit);
        match result {
            Ok(result) => {
                let value = median(&result.samples).unwrap_or_default();
                (self.progress)(format!(
                    "{short}  {}: {}",
                    result.benchmark,
                    words::value(value, &result.unit)
                ));
                self.unit = result.unit;
                Ok(Some(value))
            }
            Err(reason) => {
                (self.progress)(format!("{short}  skipped: {reason}"));
                self.skipped.push(commit.to_owned());
                Ok(None)
            }
        }
    }
}
