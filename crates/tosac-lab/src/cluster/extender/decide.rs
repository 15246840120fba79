//! The scheduler's two questions, in both forms of its protocol: whole nodes, or only their names.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Knowledge;
use crate::cluster::placement::{NodeFacts, Placement};
use crate::cluster::{PLACEMENT_ANNOTATION, ROLE_LABEL, SWEEP_LABEL};

/// The scheduler's scale ends at 10.
const BASELINE_POINTS: f64 = 4.0;
const QUIET_POINTS: f64 = 6.0;

/// Current schedulers capitalise the keys; older ones, and most examples, do not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Question<'a> {
    #[serde(alias = "pod")]
    pod: Pod,
    #[serde(alias = "nodes", borrow)]
    nodes: Option<NodeList<'a>>,
    #[serde(alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Pod {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

/// Nodes go back as they came, with fields that we have never heard of.
#[derive(Serialize, Deserialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Filtered<'a> {
    nodes: Option<NodeList<'a>>,
    node_names: Option<Vec<&'a str>>,
    /// Under this key the scheduler knows that evicting pods would not help.
    failed_and_unresolvable_nodes: BTreeMap<&'a str, String>,
    error: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Priority<'a> {
    host: &'a str,
    score: u8,
}

struct Candidate<'a> {
    name: Cow<'a, str>,
    facts: Option<Cow<'a, NodeFacts>>,
    original: Option<&'a RawValue>,
}

impl Question<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        Some(self.pod.metadata.labels.as_ref()?.get(key)?)
    }

    /// `None` for a pod that is not a shard.
    fn placement(&self) -> Result<Option<Placement>> {
        let annotation = self.pod.metadata.annotations.as_ref().and_then(|all| all.get(PLACEMENT_ANNOTATION));
        let parse = |json: &String| {
            serde_json::from_str(json).with_context(|| format!("cannot read {PLACEMENT_ANNOTATION}"))
        };
        annotation.map(parse).transpose()
    }

    fn candidates<'a>(&'a self, knowledge: &'a Knowledge) -> Result<Vec<Candidate<'a>>> {
        if let Some(names) = &self.node_names {
            let named = |name: &'a String| Candidate {
                name: name.into(),
                facts: knowledge.nodes.get(name).map(Cow::Borrowed),
                original: None,
            };
            return Ok(names.iter().map(named).collect());
        }
        let whole = |&original: &&'a RawValue| {
            let facts =
                NodeFacts::from(serde_json::from_str::<Node>(original.get()).context("cannot read a node")?);
            Ok(Candidate {
                name: facts.name.clone().into(),
                facts: Some(Cow::Owned(facts)),
                original: Some(original),
            })
        };
        self.nodes
            .as_ref()
            .context("the request has neither Nodes nor NodeNames")?
            .items
            .iter()
            .flatten()
            .map(whole)
            .collect()
    }
}

fn parse(body: &[u8]) -> Result<Question<'_>> {
    serde_json::from_slice(body).context("this is not a scheduler's request")
}

impl Knowledge {
    fn noise(&self, node: &str) -> Option<f64> {
        self.records.get(node)?.noise_percent
    }

    pub(super) fn filter(&self, body: &[u8]) -> Result<String> {
        let question = parse(body)?;
        let placement = match question.placement() {
            Ok(placement) => placement,
            Err(error) => {
                return Ok(serde_json::to_string(&Filtered {
                    error: format!("{error:#}"),
                    ..Filtered::default()
                })?);
            }
        };
        let judge = placement.as_ref().map(Placement::judge);
        let is_timed = question.label(ROLE_LABEL) != Some("shard");
        let candidates = question.candidates(self)?;
        let (mut passed, mut answer) = (Vec::new(), Filtered::default());
        for candidate in &candidates {
            let mut objections = Vec::new();
            if let Some(judge) = &judge {
                objections = judge.objections(&candidate.name, candidate.facts.as_deref());
                let too_noisy =
                    self.noise(&candidate.name).filter(|&noise| is_timed && noise > self.max_noise);
                objections
                    .extend(too_noisy.map(|noise| {
                        format!("its timings vary by {noise:.1} %, above {} %", self.max_noise)
                    }));
            }
            if objections.is_empty() {
                passed.push(candidate);
            } else {
                answer.failed_and_unresolvable_nodes.insert(&candidate.name, objections.join("; "));
            }
        }
        if question.node_names.is_some() {
            answer.node_names = Some(passed.iter().map(|candidate| &*candidate.name).collect());
        } else {
            answer.nodes =
                Some(NodeList { items: passed.iter().map(|candidate| candidate.original).collect() });
        }
        Ok(serde_json::to_string(&answer)?)
    }

    pub(super) fn prioritize(&self, body: &[u8]) -> Result<String> {
        let question = parse(body)?;
        let (placement, candidates) = (question.placement()?, question.candidates(self)?);
        let sweep = question.label(SWEEP_LABEL).unwrap_or_default();
        let runs_of = |node: &str| {
            let runs = self.records.get(node).into_iter().flat_map(|record| &record.runs);
            // The sweep's own first shards are not its baseline.
            runs.filter(|run| run.key != sweep && placement.as_ref().is_some_and(|it| run.is_for(&it.target)))
        };
        let baseline = self.records.keys().flat_map(|node| runs_of(node)).max_by_key(|run| run.date);
        let quietest = candidates
            .iter()
            .filter_map(|candidate| self.noise(&candidate.name))
            .fold(f64::INFINITY, f64::min);
        let score = |node: &str| {
            // A node without a record ranks with one that is twice as noisy as the best.
            let quietness =
                self.noise(node).map_or(0.5, |noise| if noise > quietest { quietest / noise } else { 1.0 });
            let measured_baseline =
                runs_of(node).any(|run| baseline.is_some_and(|baseline| baseline.key == run.key));
            (QUIET_POINTS * quietness + if measured_baseline { BASELINE_POINTS } else { 0.0 }).round() as u8
        };
        let priorities: Vec<Priority> = (candidates.iter())
            .map(|Candidate { name, .. }| Priority {
                host: name,
                score: if placement.is_some() { score(name) } else { 0 },
            })
            .collect();
        Ok(serde_json::to_string(&priorities)?)
    }
}
