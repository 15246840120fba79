//! What a sweep runs, as data.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tosac::device::usual_device;
use tosac_ir::{DType, Module};
use tosac_launch::Device;
use tosac_target::Target;
use tosac_track::git::Revision;

use crate::trace::{Configuration, Trace, digest};

/// How every case of a sweep is compiled and timed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// As `--target` spells it. `host` is resolved where the case runs.
    pub target: String,
    pub threads: usize,
    /// As `--device` spells it, if not the target's usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// As `--adapter` spells it, if not the default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    /// As `--backend` spells it, if one is named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The C compiler, if not the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cc: Option<String>,
    /// How long each case is timed for.
    pub seconds: f64,
    /// After this many seconds a case counts as hung.
    pub timeout: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            target: "host".to_owned(),
            threads: 1,
            device: None,
            adapter: None,
            backend: None,
            cc: None,
            seconds: 0.02,
            timeout: 120.0,
        }
    }
}

impl Settings {
    /// Where cases for `target`, which is resolved, run.
    pub(super) fn device_for(&self, target: &str) -> Device {
        let named = self.device.as_ref().and_then(|name| name.parse().ok());
        named.or_else(|| Target::by_name(target).as_ref().map(usual_device)).unwrap_or(Device::Local)
    }
}

/// How to build a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// A model's configuration, with weights drawn like the model's.
    Traced(Box<Configuration>),
    /// A function of the element-wise library, such as `leaky_relu,negative_slope=0.2`. The last shape
    /// stands for all further operands.
    Library { function: String, dtype: DType, shapes: Vec<Vec<usize>> },
    /// A shell command whose use of tosac is traced.
    Command(String),
}

/// One test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// The same in every database. For a traced case it is the configuration's hash.
    pub id: String,
    /// Its benchmark in the tracker.
    pub name: String,
    pub recipe: Recipe,
}

impl Case {
    pub fn new(recipe: Recipe) -> Case {
        let (id, name) = match &recipe {
            Recipe::Traced(traced) => {
                let signature: String = traced.signature().chars().take(200).collect();
                (traced.hash.clone(), format!("{} {signature} #{}", traced.operator, traced.short_hash()))
            }
            Recipe::Library { function, dtype, shapes } => {
                let shown =
                    |shape: &Vec<usize>| shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
                let name =
                    format!("{function} {dtype} {}", shapes.iter().map(shown).collect::<Vec<_>>().join(" "));
                (digest(&json!(["library", name])), name)
            }
            Recipe::Command(command) => (digest(&json!(["command", command])), command.clone()),
        };
        Case { id, name, recipe }
    }

    /// A case for each configuration of the trace that tosac can run.
    pub fn all_of(trace: &Trace) -> Vec<Case> {
        let runnable =
            trace.iter().map(|traced| &traced.configuration).filter(|it| it.extra.weights.is_some());
        runnable.map(|configuration| Case::new(Recipe::Traced(Box::new(configuration.clone())))).collect()
    }

    /// The operator or function that it tests.
    pub fn operator(&self) -> &str {
        match &self.recipe {
            Recipe::Traced(configuration) => &configuration.operator,
            Recipe::Library { function, .. } => function.split(',').next().unwrap_or_default(),
            Recipe::Command(_) => "command",
        }
    }

    /// The model that the case runs.
    pub fn module(&self) -> Result<Module> {
        match &self.recipe {
            Recipe::Traced(configuration) => configuration.module(),
            Recipe::Library { function, dtype, shapes } => {
                let last = shapes.last().context("the case has no shape")?;
                let mut shapes = shapes.iter();
                Ok(tosac_ops::module(function, Some(*dtype), |_| shapes.next().unwrap_or(last).clone())?)
            }
            Recipe::Command(_) => bail!("a command is no model"),
        }
    }
}

/// One sweep, which all of its shards share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub id: String,
    /// Equal for sweeps of the same cases, settings and commit.
    pub key: String,
    /// Where the cases came from. For coverage, a suite's newest sweep replaces its older ones.
    pub suite: String,
    pub date: Timestamp,
    pub revision: Revision,
    pub settings: Settings,
}

/// A sweep and its cases: all that a worker needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub sweep: Sweep,
    pub cases: Vec<Case>,
}

impl Spec {
    /// A sweep of the current commit, dated now. [`begin`](super::begin) gives it its id.
    pub fn new(suite: String, settings: Settings, cases: Vec<Case>) -> Spec {
        let revision = Revision::current();
        let ids: Vec<&str> = cases.iter().map(|case| case.id.as_str()).collect();
        let key = digest(&json!([
            suite,
            settings.target,
            settings.threads,
            settings.device,
            settings.cc,
            revision.commit,
            ids
        ]));
        let adapter = settings.adapter.clone();
        let mut spec = Spec {
            sweep: Sweep { id: key.clone(), key, suite, date: Timestamp::now(), revision, settings },
            cases,
        };
        adapter.iter().for_each(|adapter| spec.distinguish(adapter));
        spec
    }

    /// Keeps it from resuming a sweep that differs in `by`, such as the image that it runs in.
    pub fn distinguish(&mut self, by: &str) {
        self.sweep.key = digest(&json!([self.sweep.key, by]));
    }

    /// Keeps every `count`th case. It needs no history, so separate machines agree on the split.
    pub fn keep_shard(&mut self, shard: Shard) {
        let cases = std::mem::take(&mut self.cases);
        self.cases = cases.into_iter().skip(shard.index - 1).step_by(shard.count).collect();
    }

    /// Splits into `count` specs that take about equally long, given each case's earlier cost in
    /// seconds. A case without one is taken to be typical.
    pub fn balanced(&self, count: usize, costs: &HashMap<String, f64>) -> Vec<Spec> {
        let known: Vec<f64> = self.cases.iter().filter_map(|case| costs.get(&case.id).copied()).collect();
        let typical = tosac_track::store::median(&known).unwrap_or(1.0);
        let cost = |case: &Case| costs.get(&case.id).copied().unwrap_or(typical);
        let mut longest_first: Vec<&Case> = self.cases.iter().collect();
        longest_first.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        let mut shards = vec![(0.0_f64, Vec::new()); count.max(1)];
        for case in longest_first {
            if let Some((load, cases)) = shards.iter_mut().min_by(|a, b| a.0.total_cmp(&b.0)) {
                *load += cost(case);
                cases.push(case.clone());
            }
        }
        shards.into_iter().map(|(_, cases)| Spec { sweep: self.sweep.clone(), cases }).collect()
    }
}

/// One of several equal parts, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let numbers =
            text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Shard { index, count }),
            _ => Err("expected I/N with I from 1 to N, such as 2/5"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(count: usize) -> Spec {
        let cases = (0..count).map(|number| Case::new(Recipe::Command(number.to_string()))).collect();
        Spec::new("test".into(), Settings::default(), cases)
    }

    fn names(spec: &Spec) -> String {
        spec.cases.iter().map(|case| case.name.as_str()).collect()
    }

    #[test]
    fn shards_take_turns() {
        let shard = |text: &str| {
            let mut spec = spec(7);
            spec.keep_shard(text.parse().unwrap());
            names(&spec)
        };
        assert_eq!(["1/3", "2/3", "3/3"].map(shard), ["036", "14", "25"]);
        assert!(["0/3", "4/3", "1/0", "2"].iter().all(|text| text.parse::<Shard>().is_err()));
    }

    #[test]
    fn a_slow_case_gets_a_shard_to_itself() {
        let spec = spec(5);
        let costs =
            [(0, 1.0), (1, 9.0), (2, 1.0), (3, 2.0)].map(|(at, cost)| (spec.cases[at].id.clone(), cost));
        assert_eq!(spec.balanced(2, &costs.into()).iter().map(names).collect::<Vec<_>>(), ["1", "3402"]);
    }
}
