//! Which nodes a sweep may run on, and why not the others.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tosac_target::{Machine, Target};

const ARCHITECTURE: &str = "kubernetes.io/arch";
/// Node Feature Discovery's labels for instruction sets start with this.
const CPU_FEATURE: &str = "feature.node.kubernetes.io/cpu-cpuid.";

/// What a target's compiler flag needs of the processor. F16C has no label by default, and every
/// processor with AVX2 has it.
const FEATURES: [(&str, &str); 9] = [
    ("-mavx2", "AVX2"),
    ("-mfma", "FMA3"),
    ("-mavx512f", "AVX512F"),
    ("-mavx512bw", "AVX512BW"),
    ("-mavx512dq", "AVX512DQ"),
    ("-mavx512vl", "AVX512VL"),
    ("-mavx512vnni", "AVX512VNNI"),
    ("+dotprod", "ASIMDDP"),
    ("+i8mm", "I8MM"),
];

/// What a sweep asks of a node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// When not empty, only these.
    pub nodes: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// An extended resource, of which each shard takes one.
    pub device: Option<String>,
    /// The keys of taints that do not keep shards away.
    pub tolerated: Vec<String>,
    /// The target that is swept, as `--target` spells it.
    pub target: String,
    /// Whether the code runs on a board or an emulator, so that the node's processor does not matter.
    pub runs_elsewhere: bool,
}

/// The labels of a node that can run the target. `host` runs anywhere, and so do emulated targets.
fn labels_for(placement: &Placement) -> Vec<(String, String)> {
    let name = placement.target.as_str();
    let Some(mut target) = Target::by_name(name).filter(|_| name != "host" && !placement.runs_elsewhere)
    else {
        return Vec::new();
    };
    if name == "aarch64" {
        // It stands for the best variant that the node has.
        target.c_flags.clear();
    }
    let architecture = match target.machine {
        Machine::X86_64 => "amd64",
        Machine::Aarch64 => "arm64",
        _ => return Vec::new(),
    };
    let needed = FEATURES.iter().filter(|(flag, _)| target.c_flags.iter().any(|used| used.contains(flag)));
    let features = needed.map(|(_, feature)| (format!("{CPU_FEATURE}{feature}"), "true".to_owned()));
    [(ARCHITECTURE.to_owned(), architecture.to_owned())].into_iter().chain(features).collect()
}

/// What we need to know of a node. It is small, since the extender keeps one for every node.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeFacts {
    pub name: String,
    labels: BTreeMap<String, String>,
    is_cordoned: bool,
    is_ready: bool,
    /// The keys of taints that repel pods.
    taints: Vec<String>,
    /// The resources of which it has any.
    resources: Vec<String>,
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let mut conditions = status.conditions.into_iter().flatten();
        let taints = spec.taints.into_iter().flatten().filter(|taint| taint.effect != "PreferNoSchedule");
        let resources = status.allocatable.into_iter().flatten().filter(|(_, amount)| amount.0 != "0");
        Self {
            name: node.metadata.name.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            is_cordoned: spec.unschedulable == Some(true),
            is_ready: !conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True"),
            taints: taints.map(|taint| taint.key).collect(),
            resources: resources.map(|(name, _)| name).collect(),
        }
    }
}

/// A placement, prepared for judging many nodes.
pub(super) struct Judge<'a> {
    placement: &'a Placement,
    for_target: Vec<(String, String)>,
}

impl Placement {
    pub(super) fn judge(&self) -> Judge<'_> {
        Judge { placement: self, for_target: labels_for(self) }
    }

    /// Device plugins' nodes are usually tainted with the resource's name.
    fn tolerated_keys(&self) -> impl Iterator<Item = &String> {
        self.tolerated.iter().chain(&self.device)
    }

    pub(super) fn node_selector(&self) -> BTreeMap<String, String> {
        self.labels.clone().into_iter().chain(labels_for(self)).collect()
    }

    pub(super) fn tolerations(&self) -> Value {
        self.tolerated_keys().map(|key| json!({"key": key, "operator": "Exists"})).collect()
    }

    /// Names go through the scheduler, unlike a pod's `nodeName`, which would land on a cordoned node.
    pub(super) fn node_affinity(&self) -> Option<Value> {
        let term =
            |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let terms: Value = self.nodes.iter().map(term).collect();
        (!self.nodes.is_empty())
            .then(|| json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}))
    }
}

impl Judge<'_> {
    /// Every reason to turn down the node called `name`, of which no more may be known.
    pub fn objections(&self, name: &str, node: Option<&NodeFacts>) -> Vec<String> {
        let placement = self.placement;
        if !placement.nodes.is_empty() && !placement.nodes.iter().any(|named| named == name) {
            return vec!["not named by --node".to_owned()];
        }
        let Some(node) = node else { return Vec::new() };
        let mut objections = Vec::new();
        if node.is_cordoned {
            objections.push("cordoned".to_owned());
        }
        if !node.is_ready {
            objections.push("not ready".to_owned());
        }
        // Kubernetes repeats both of those as taints.
        let repeats = |key: &str| !objections.is_empty() && key.starts_with("node.kubernetes.io/");
        let taints = node
            .taints
            .iter()
            .filter(|key| !repeats(key) && !placement.tolerated_keys().any(|ours| ours == *key));
        let taints: Vec<String> = taints.map(|key| format!("tainted with {key}")).collect();
        objections.extend(taints);
        let lacks = |key: &String, value: &String| node.labels.get(key) != Some(value);
        let unmet = placement.labels.iter().filter(|(key, value)| lacks(key, value));
        objections.extend(unmet.map(|(key, value)| format!("lacks the label {key}={value}")));
        if let Some(device) = placement.device.as_ref().filter(|device| !node.resources.contains(device)) {
            objections.push(format!("has no {device}"));
        }
        let missing = self.for_target.iter().filter(|(key, value)| lacks(key, value));
        let missing: Vec<&str> =
            missing.map(|(key, value)| key.strip_prefix(CPU_FEATURE).unwrap_or(value)).collect();
        if !missing.is_empty() {
            let is_labelled = node.labels.keys().any(|key| key.starts_with(CPU_FEATURE));
            let hint = if is_labelled { "" } else { " (it has no labels of Node Feature Discovery)" };
            objections.push(format!("lacks {} for {}{hint}", missing.join(", "), placement.target));
        }
        objections
    }
}
