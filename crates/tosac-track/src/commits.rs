//! The commits between a last good and a first bad one, ranked by how they relate to a benchmark.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;
use serde::Serialize;

use crate::alerts::{Alert, Change};
use crate::git;
use crate::store::note_edit;

/// Longer ranges are cut to their newest commits.
const MAX_COMMITS: usize = 1000;
/// How many of an alert's benchmarks, the most changed first, have a say in its ranking.
const MAX_BENCHMARKS: usize = 20;

/// Words in benchmark names that say nothing about the code under test.
const FILLER: [&str; 9] = ["test", "tests", "bench", "benchmark", "benchmarks", "bm", "py", "tflite", "op"];

#[derive(Clone, Debug, Serialize)]
pub struct Suspect {
    pub commit: String,
    pub author: String,
    pub subject: String,
    /// Only its order means anything. Below 1, nothing ties the commit to the benchmark.
    pub score: f64,
    /// The files that bear the benchmark's name.
    pub files: Vec<String>,
}

struct File {
    path: String,
    name_words: BTreeSet<String>,
    folder_words: BTreeSet<String>,
    /// How likely a file of this kind is to change speed.
    weight: f64,
}

struct Commit {
    hash: String,
    author: String,
    subject: String,
    subject_words: BTreeSet<String>,
    files: Vec<File>,
}

/// Splits at punctuation and at the humps of camel case.
fn words_of(text: &str) -> BTreeSet<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for character in text.chars() {
        if after_lower && character.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = character.is_lowercase();
        spaced.extend(character.to_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| if word == "bw" { "backward" } else { word }.to_owned()).collect()
}

impl File {
    fn new(path: &str) -> Self {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let (name_words, folder_words) = (words_of(stem), words_of(folder));
        let has = |word: &str| name_words.contains(word) || folder_words.contains(word);
        let weight = if matches!(extension, "md" | "rst" | "png" | "svg") || has("docs") || has("github") {
            0.05
        } else if has("test") || has("tests") {
            0.4
        } else {
            1.0
        };
        Self { path: path.to_owned(), name_words, folder_words, weight }
    }

    /// How strongly the path names `word`. `conv2d.rs` is a weaker match for `conv` than `conv.rs`.
    fn mentions(&self, word: &str) -> f64 {
        if self.name_words.contains(word) {
            4.0
        } else if self.folder_words.contains(word) {
            2.5
        } else if word.len() >= 4 && self.name_words.iter().any(|name| name.starts_with(word)) {
            1.5
        } else {
            0.0
        }
    }
}

impl Commit {
    fn mentions(&self, word: &str) -> f64 {
        let in_files = self.files.iter().map(|file| file.mentions(word) * file.weight).fold(0.0, f64::max);
        in_files + if self.subject_words.contains(word) { 2.0 * self.weight() } else { 0.0 }
    }

    fn weight(&self) -> f64 {
        self.files.iter().map(|file| file.weight).fold(0.0, f64::max)
    }
}

/// Stores the order of those measured commits that the checkout `repo` has, inside the caller's
/// transaction. A folder that is no checkout has none.
pub fn learn_order(db: &Connection, repo: &Path) -> Result<()> {
    let mut query = db.prepare_cached("SELECT git_commit FROM runs EXCEPT SELECT git_commit FROM commits")?;
    let mut hashes: Vec<String> = query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    hashes.retain(|name| git::is_hash(name));
    if hashes.is_empty() {
        return Ok(());
    }
    // One commit dated in the future would stay the newest until then.
    let tomorrow = (Timestamp::now() + SignedDuration::from_hours(24)).as_millisecond();
    for (commit, date) in git::commit_dates(repo, &hashes).unwrap_or_default() {
        if date < tomorrow {
            db.prepare_cached("INSERT INTO commits VALUES (?, ?)")?.execute((commit, date))?;
            note_edit(db)?;
        }
    }
    Ok(())
}

/// Ranks commits of one checkout, asking git once for each range.
pub struct Repository {
    path: PathBuf,
    ranges: HashMap<(String, String), Option<Vec<Commit>>>,
}

impl Repository {
    pub fn open(path: &Path) -> Result<Self> {
        git::output(path, &["rev-parse", "--git-dir"])?;
        Ok(Self { path: path.to_owned(), ranges: HashMap::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A link to this repository's commits, if its origin is a forge that we know.
    pub fn commit_url(&self) -> Option<String> {
        let origin = git::output(&self.path, &["remote", "get-url", "origin"]).ok()?;
        ["github.com", "gitlab.com", "codeberg.org"].iter().find_map(|host| {
            // What precedes the host may be a password.
            let project = origin.split_once(host)?.1.strip_prefix([':', '/'])?;
            Some(format!("https://{host}/{}/commit/{{commit}}", project.trim_end_matches(".git")))
        })
    }

    /// Asks git again next time, for a checkout that may have fetched more.
    pub fn forget(&mut self) {
        self.ranges.clear();
    }

    /// How many of the ranges asked for had an end that the checkout lacks.
    pub fn unknown_ranges(&self) -> usize {
        self.ranges.values().filter(|range| range.is_none()).count()
    }

    pub fn explain_change(&mut self, change: &mut Change) {
        change.suspects = self.suspects(&change.last_good, &change.commit, &[&change.benchmark]);
    }

    pub fn explain_alert(&mut self, alert: &mut Alert) {
        let changed = alert.changes.iter().map(|change| change.benchmark.as_str());
        let failed = alert.failures.iter().map(|failure| failure.benchmark.as_str());
        let benchmarks: Vec<&str> = failed.chain(changed).take(MAX_BENCHMARKS).collect();
        if let Some(good) = alert.last_good.as_ref().filter(|_| !benchmarks.is_empty()) {
            alert.suspects = self.suspects(good, &alert.commit, &benchmarks);
        }
    }

    /// The commits after `good` up to `bad`, likeliest first; none if the checkout lacks either.
    pub fn suspects(&mut self, good: &str, bad: &str, benchmarks: &[&str]) -> Vec<Suspect> {
        let range = self.ranges.entry((good.to_owned(), bad.to_owned()));
        let Some(commits) = range.or_insert_with(|| read_range(&self.path, good, bad)) else {
            return Vec::new();
        };
        let mut words: BTreeSet<String> = benchmarks.iter().flat_map(|name| words_of(name)).collect();
        words.retain(|word| !FILLER.contains(&word.as_str()) && !word.starts_with(|c: char| c.is_numeric()));
        // Any commit that touches code may be the cause, and ranks above one that cannot.
        let mut scores: Vec<f64> = commits.iter().map(|commit| commit.weight() / 2.0).collect();
        for word in &words {
            let mentions: Vec<f64> = commits.iter().map(|commit| commit.mentions(word)).collect();
            // A word that every commit has tells them apart less.
            let share =
                mentions.iter().filter(|&&strength| strength > 0.0).count() as f64 / commits.len() as f64;
            for (score, strength) in scores.iter_mut().zip(mentions) {
                *score += strength * (1.0 - share / 2.0);
            }
        }
        let suspect = |(commit, score): (&Commit, f64)| Suspect {
            commit: commit.hash.clone(),
            author: commit.author.clone(),
            subject: commit.subject.clone(),
            // A sweeping change touches a file of the right name by chance.
            score: (score / (1.0 + commit.files.len() as f64 / 100.0) * 100.0).round() / 100.0,
            files: (commit.files.iter())
                .filter(|file| words.iter().any(|word| file.mentions(word) > 0.0))
                .take(5)
                .map(|file| file.path.clone())
                .collect(),
        };
        let mut suspects: Vec<Suspect> = commits.iter().zip(scores).map(suspect).collect();
        suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
        suspects
    }
}

fn read_range(repo: &Path, good: &str, bad: &str) -> Option<Vec<Commit>> {
    if good.is_empty() || bad.is_empty() {
        return Some(Vec::new());
    }
    // Git allows no NUL in any of these fields, so it can separate them.
    let arguments = [
        "-c",
        "core.quotePath=false",
        "log",
        "--no-merges",
        "--no-renames",
        "--no-show-signature",
        "--name-only",
        "--format=%x00%H%x00%an%x00%s%x00",
        &format!("--max-count={MAX_COMMITS}"),
        "--end-of-options",
        &format!("{good}..{bad}"),
        "--",
    ];
    let log = git::output(repo, &arguments).ok()?;
    let fields: Vec<&str> = log.split('\0').skip(1).collect();
    let commit = |[hash, author, subject, files]: &[&str; 4]| Commit {
        hash: (*hash).to_owned(),
        author: (*author).to_owned(),
        subject: (*subject).to_owned(),
        subject_words: words_of(subject),
        files: files.lines().filter(|path| !path.is_empty()).map(File::new).collect(),
    };
    Some(fields.as_chunks().0.iter().map(commit).collect())
}
