//! Which of the models' configurations are tested exactly, which only with other arguments, and
//! which not at all.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::configuration::{Configuration, Trace, Traced};
use super::difference::{Difference, differences, normalised};
use super::digest;

/// Looking for the nearest test stops after this many of one operator.
const MOST_CANDIDATES: usize = 500;

/// A configuration that a test ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    pub configuration: Configuration,
    /// Whether the test is known to have given a wrong result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

impl Test {
    /// The configurations of a trace of tests, each named by the first test that ran it.
    pub fn all_of(trace: &Trace) -> Vec<Test> {
        let test = |traced: &Traced| Test {
            name: traced.uses.keys().next().cloned().unwrap_or_default(),
            configuration: traced.configuration.clone(),
            failed: false,
        };
        trace.iter().map(test).collect()
    }
}

/// How a number of configurations is covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub configurations: usize,
    /// A test ran the operator with the same arguments.
    pub exact: usize,
    /// A test ran the operator on the same element types: the exact and the differing together.
    pub exercised: usize,
    pub differing: usize,
    pub missing: usize,
    /// Exact ones with a test that gave a wrong result.
    pub failing: usize,
}

impl Counts {
    /// The exact share, from 0 to 100.
    pub fn exact_percent(&self) -> f64 {
        100.0 * self.exact as f64 / self.configurations.max(1) as f64
    }

    /// The exact share in words. It is rounded down, so that 100 % means all.
    pub fn exact_share(&self) -> String {
        format!("{:.1} %", (1000 * self.exact / self.configurations.max(1)) as f64 / 10.0)
    }

    fn count(&mut self, finding: &Finding) {
        self.configurations += 1;
        match finding {
            Finding::Exact { .. } => self.exact += 1,
            Finding::Differing { .. } => self.differing += 1,
            Finding::Missing => self.missing += 1,
        }
        self.exercised = self.exact + self.differing;
        self.failing += usize::from(matches!(finding, Finding::Exact { failed: true }));
    }
}

/// A configuration without an exact test.
#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub hash: String,
    pub operator: String,
    pub signature: String,
    pub models: Vec<String>,
    /// The test that comes nearest; none for a missing configuration.
    pub nearest_test: Option<String>,
    pub differences: Vec<Difference>,
}

/// Models' configurations against tests'.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Coverage {
    #[serde(flatten)]
    pub total: Counts,
    pub by_model: BTreeMap<String, Counts>,
    pub by_operator: BTreeMap<String, Counts>,
    /// The most used first.
    pub gaps: Vec<Gap>,
}

enum Finding<'a> {
    Exact { failed: bool },
    Differing { nearest: &'a Test, differences: Vec<Difference> },
    Missing,
}

/// The name under which a model's operator and the library's function meet.
fn family(operator: &str) -> String {
    match operator {
        "logistic" => "sigmoid".to_owned(),
        _ => tosac_ops::find(operator)
            .or_else(|_| tosac_ops::find(&operator.replace('_', "")))
            .map_or_else(|_| operator.replace("::", "."), |function| function.name.to_owned()),
    }
}

/// Tests with their normalised arguments.
type Candidates<'a> = Vec<(&'a Test, Value)>;

/// Tests, arranged for each way that a configuration finds them.
#[derive(Default)]
struct Index<'a> {
    /// By family and the hash of the configuration that they were made from, which is the only one they count for.
    derived: HashMap<(String, &'a str), Candidates<'a>>,
    /// By family and element types.
    free: HashMap<(String, Vec<&'a str>), Candidates<'a>>,
    /// By family and the digest of the arguments, whether any such test failed.
    exact: HashMap<(String, String), bool>,
}

impl<'a> Index<'a> {
    fn new(tests: &'a [Test]) -> Self {
        let mut index = Index::default();
        for test in tests {
            let configuration = &test.configuration;
            let (family, arguments) = (family(&configuration.operator), normalised(&configuration.arguments));
            if let Some(source) = &configuration.extra.sweep_source_hash {
                index.derived.entry((family, source)).or_default().push((test, arguments));
            } else {
                *index.exact.entry((family.clone(), digest(&arguments))).or_default() |= test.failed;
                index
                    .free
                    .entry((family, configuration.operand_types()))
                    .or_default()
                    .push((test, arguments));
            }
        }
        index
    }

    fn find(&self, configuration: &'a Configuration, ignored: &[String]) -> Finding<'a> {
        let (family, arguments) = (family(&configuration.operator), normalised(&configuration.arguments));
        if let Some(&failed) = self.exact.get(&(family.clone(), digest(&arguments))) {
            return Finding::Exact { failed };
        }
        let derived = self.derived.get(&(family.clone(), configuration.hash.as_str()));
        let free = self.free.get(&(family, configuration.operand_types()));
        // A match that rests on ignored fields could be any of the tests.
        let most = if ignored.is_empty() { MOST_CANDIDATES } else { usize::MAX };
        let compared = derived.into_iter().chain(free).flatten().take(most).map(|(test, other)| {
            let mut found = differences(&arguments, other);
            found.retain(|difference| !ignored.iter().any(|name| difference.is_named(name)));
            (*test, found)
        });
        match compared.min_by_key(|(test, found)| (found.len(), !test.failed)) {
            Some((test, found)) if found.is_empty() => Finding::Exact { failed: test.failed },
            Some((nearest, differences)) => Finding::Differing { nearest, differences },
            None => Finding::Missing,
        }
    }
}

impl Coverage {
    /// Differences in the `ignored` categories or fields do not count.
    pub fn new(models: &Trace, tests: &[Test], ignored: &[String]) -> Coverage {
        let index = Index::new(tests);
        let mut coverage = Coverage::default();
        let mut most_used_first: Vec<&Traced> = models.iter().collect();
        most_used_first.sort_by_key(|traced| {
            std::cmp::Reverse(traced.uses.values().copied().fold(0, u64::saturating_add))
        });
        for Traced { configuration, uses } in most_used_first {
            let finding = index.find(configuration, ignored);
            coverage.total.count(&finding);
            coverage.by_operator.entry(configuration.operator.clone()).or_default().count(&finding);
            for model in uses.keys() {
                coverage.by_model.entry(model.clone()).or_default().count(&finding);
            }
            let (nearest_test, differences) = match finding {
                Finding::Exact { .. } => continue,
                Finding::Differing { nearest, differences } => (Some(nearest.name.clone()), differences),
                Finding::Missing => (None, Vec::new()),
            };
            coverage.gaps.push(Gap {
                hash: configuration.hash.clone(),
                operator: configuration.operator.clone(),
                signature: configuration.signature(),
                models: uses.keys().cloned().collect(),
                nearest_test,
                differences,
            });
        }
        coverage
    }

    /// The stored models against the stored tests, on `target` or on any.
    pub fn stored(db: &rusqlite::Connection, target: Option<&str>) -> anyhow::Result<Coverage> {
        Ok(Coverage::new(&super::load(db)?, &crate::sweep::latest_tests(db, target)?, &[]))
    }
}
