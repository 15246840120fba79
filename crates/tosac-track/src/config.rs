//! The tracker's settings. They live in a file, under version control, and not in the database.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::{digest, text};

/// Read from the working directory when no other file is named.
const DEFAULT_FILE: &str = "tosac-track.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Percent. A newest result this far from its level is a change at once.
    pub threshold: f64,
    /// Percent. Smaller lasting steps are not reported.
    pub min_change: f64,
    /// Percent. `check` fails on slowdowns beyond both this and the noise.
    pub check_threshold: f64,
    /// Hours without a run after which the nightly has stopped. By default its rhythm decides.
    pub max_silence: Option<f64>,
    /// Branches that continue the main history. Runs without a branch do too.
    pub trunk: Vec<String>,
    /// A link to a commit, with `{commit}` for its hash.
    pub commit_url: Option<String>,
    /// Where messages send their readers.
    pub dashboard_url: Option<String>,
    pub series: Vec<SeriesRule>,
    pub smtp: Smtp,
    #[serde(rename = "subscriber")]
    pub subscribers: Vec<Subscriber>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            threshold: 20.0,
            min_change: 2.0,
            check_threshold: 5.0,
            max_silence: None,
            trunk: vec!["main".to_owned(), "master".to_owned()],
            commit_url: None,
            dashboard_url: None,
            series: Vec::new(),
            smtp: Smtp::default(),
            subscribers: Vec::new(),
        }
    }
}

/// Overrides for the series that match. Later rules win.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SeriesRule {
    pub benchmark: Pattern,
    pub machine: Pattern,
    pub target: Pattern,
    pub threshold: Option<f64>,
    pub min_change: Option<f64>,
    pub check_threshold: Option<f64>,
    pub higher_is_better: Option<bool>,
    pub category: Option<String>,
    /// Keeps the series on the dashboard and out of every alert and check.
    pub mute: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Smtp {
    pub url: Option<String>,
    pub from: Option<String>,
}

/// Someone to tell. An address that starts with `$` is read from that environment variable.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subscriber {
    pub webhook: Option<String>,
    pub slack: Option<String>,
    pub email: Option<String>,
    pub benchmark: Pattern,
    pub machine: Pattern,
    /// Percent. The smallest regression worth a message; `inf` for none.
    pub regression: f64,
    /// Percent. The same for improvements.
    pub improvement: f64,
}

/// A name with `*` and `?` for wildcards. The default matches everything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "String")]
pub struct Pattern(Option<WildMatch>);

impl From<String> for Pattern {
    fn from(pattern: String) -> Self {
        Self(Some(WildMatch::new(&pattern)))
    }
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|pattern| pattern.matches(name))
    }
}

/// What applies to one series. Sizes are fractions.
#[derive(Clone, Debug)]
pub struct Settings {
    pub threshold: f64,
    pub min_change: f64,
    pub check_threshold: f64,
    pub higher_is_better: Option<bool>,
    pub category: Option<String>,
    pub mute: bool,
}

impl Config {
    /// Reads `path`, or `tosac-track.toml` if there is one, or gives the defaults.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists())) else {
            return Ok(Self::default());
        };
        let read = || Self::parse(&text::read(path)?);
        read().with_context(|| format!("cannot read the settings in {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text)?;
        let mut percents = vec![config.threshold, config.min_change, config.check_threshold];
        for rule in &config.series {
            percents.extend([rule.threshold, rule.min_change, rule.check_threshold].into_iter().flatten());
        }
        for (index, subscriber) in config.subscribers.iter().enumerate() {
            percents.extend([subscriber.regression, subscriber.improvement]);
            let addresses = [&subscriber.webhook, &subscriber.slack, &subscriber.email].into_iter().flatten();
            ensure!(addresses.count() == 1, "subscriber {} needs one of webhook, slack and email", index + 1);
        }
        for percent in percents {
            ensure!(percent >= 0.0, "{percent} is not a size of change: give a percentage of 0 or more");
        }
        ensure!(config.max_silence.is_none_or(|hours| hours > 0.0), "max_silence must be more than 0 hours");
        for url in [&config.commit_url, &config.dashboard_url].into_iter().flatten() {
            ensure!(is_web_address(url), "{url:?} does not start with http:// or https://");
        }
        let has_placeholder = config.commit_url.as_ref().is_none_or(|url| url.contains("{commit}"));
        ensure!(has_placeholder, "commit_url needs {{commit}} where the hash goes");
        Ok(config)
    }

    pub fn settings(&self, benchmark: &str, machine: &str, target: &str) -> Settings {
        let rules: Vec<&SeriesRule> = (self.series.iter().rev())
            .filter(|rule| rule.benchmark.matches(benchmark))
            .filter(|rule| rule.machine.matches(machine) && rule.target.matches(target))
            .collect();
        let fraction = |field: fn(&SeriesRule) -> Option<f64>, default: f64| {
            rules.iter().find_map(|rule| field(rule)).unwrap_or(default) / 100.0
        };
        Settings {
            threshold: fraction(|rule| rule.threshold, self.threshold),
            min_change: fraction(|rule| rule.min_change, self.min_change),
            check_threshold: fraction(|rule| rule.check_threshold, self.check_threshold),
            higher_is_better: rules.iter().find_map(|rule| rule.higher_is_better),
            category: rules.iter().find_map(|rule| rule.category.clone()),
            mute: rules.iter().find_map(|rule| rule.mute).unwrap_or(false),
        }
    }

    /// A name for all that decides what is found.
    pub(crate) fn rules(&self) -> String {
        let of_rule = |rule: &SeriesRule| {
            let patterns = [&rule.benchmark, &rule.machine, &rule.target]
                .map(|it| it.0.as_ref().map(WildMatch::pattern));
            serde_json::json!([patterns, rule.threshold, rule.min_change, rule.higher_is_better, rule.mute])
        };
        let series: Vec<_> = self.series.iter().map(of_rule).collect();
        digest(serde_json::json!([self.threshold, self.min_change, series]).to_string(), 12)
    }

    /// The page of `commit`, if a link is set and the commit is a hash.
    pub fn commit_link(&self, commit: &str) -> Option<String> {
        let is_hash = !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.commit_url.as_ref().filter(|_| is_hash).map(|url| url.replace("{commit}", commit))
    }
}

pub fn is_web_address(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}
