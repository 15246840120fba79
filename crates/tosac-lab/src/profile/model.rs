//! A profile as data: what every reader produces and every output shows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tosac_launch::Unit;

use super::roofs::{Roofline, Roofs};

/// Where the time of one run went. Fields named `_ns` hold [`Profile::unit`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    /// The model or the file that was profiled.
    pub name: String,
    /// Tells the model's file from others of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<tosac_track::store::Subject>,
    /// What it ran on.
    pub machine: String,
    /// The target or the chip, as the tracker names it.
    pub target: String,
    /// The part of a report that was kept, such as `after "decode", lines 5-90`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<String>,
    pub unit: Unit,
    /// The sum over [`Profile::ops`].
    pub total_ns: f64,
    /// A whole run without probes, timed between the profiled runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprofiled_ns: Option<f64>,
    /// The sum over every device's rows, where several devices were merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_devices_ns: Option<f64>,
    /// How many runs the durations are the medians of.
    pub runs: usize,
    pub roofs: Roofs,
    /// The names of the timeline's rows: cores, or devices.
    pub lanes: Vec<String>,
    /// What a reader of the figures should know: assumptions, and rows left out.
    pub notes: Vec<String>,
    pub by_operator: Vec<Group>,
    /// Empty for a report that names only operators.
    pub by_layer: Vec<LayerSum>,
    /// Work that stayed on the host. It is no part of the total.
    pub host: Vec<Group>,
    pub signposts: Vec<Signpost>,
    /// The kernels, in the order that they ran.
    pub ops: Vec<Op>,
}

/// One kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Op {
    /// The source operator's index in the model, or the line of the profiler's file.
    pub id: usize,
    /// The model's own name for the layer.
    pub name: String,
    pub operator: String,
    /// The other source operators that the kernel computes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fused: Vec<String>,
    /// The kind of kernel, such as `contraction`. One layer may need several.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub schedule: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub duration_ns: f64,
    /// The fraction of the total.
    pub share: f64,
    /// Idle time since the kernel before.
    pub gap_ns: f64,
    pub macs: u64,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roofline: Option<Roofline>,
    /// How many cores the kernel ran on.
    pub core_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Box<Balance>>,
    /// The spread over devices, for an operator that ran on several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<Box<Balance>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<Slice>,
    /// What lies inside the kernel: its loops, or the processors of a Tensix core.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

impl Op {
    /// The operator with those fused into it, such as `CONV_2D+ADD`.
    pub fn operators(&self) -> String {
        std::iter::once(&self.operator).chain(&self.fused).map(String::as_str).collect::<Vec<_>>().join("+")
    }

    /// The index of its layer. Kernels that have only their operator's name belong to none.
    fn layer(&self) -> Option<usize> {
        (self.name != self.operator).then_some(self.id)
    }
}

/// The busy time of the cores (or devices) that shared one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Balance {
    pub count: usize,
    pub min_ns: f64,
    pub max_ns: f64,
    pub mean_ns: f64,
    /// How long the average core was idle while the kernel ran.
    pub waiting_ns: f64,
    /// How much longer the busiest core worked than the average one: 0.25 is 25 %.
    pub imbalance: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowest: Option<String>,
    /// Set when the load is uneven.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Balance {
    /// The time that a perfect spread would save.
    pub fn lost_ns(&self) -> f64 {
        self.max_ns - self.mean_ns
    }
}

/// A stretch of one kernel on one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub lane: usize,
    /// From the start of the kernel.
    pub offset_ns: f64,
    pub duration_ns: f64,
    /// How many tiles of the output it computed, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles: Option<usize>,
}

/// A measured piece of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub name: String,
    pub duration_ns: f64,
    /// How often it was entered in one run.
    pub count: u64,
}

/// A named point of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signpost {
    pub name: String,
    /// How many of the profile's kernels came before it.
    pub position: usize,
}

/// All calls of one operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub operator: String,
    pub count: usize,
    pub duration_ns: f64,
    pub share: f64,
}

impl Group {
    /// Totals by operator, the largest first.
    pub(super) fn collect<'a>(calls: impl Iterator<Item = (&'a str, f64)>) -> Vec<Group> {
        let mut sums: BTreeMap<&str, (usize, f64)> = BTreeMap::new();
        for (operator, duration) in calls {
            let (count, sum) = sums.entry(operator).or_default();
            *count += 1;
            *sum += duration;
        }
        let total = sums.values().map(|(_, sum)| sum).sum();
        let mut groups: Vec<Group> = sums
            .into_iter()
            .map(|(operator, (count, duration_ns))| Group {
                operator: operator.to_owned(),
                count,
                duration_ns,
                share: fraction(duration_ns, total),
            })
            .collect();
        groups.sort_by(|a, b| b.duration_ns.total_cmp(&a.duration_ns));
        groups
    }
}

/// All kernels of one of the model's layers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LayerSum {
    /// None for the kernels that no layer asked for, which are summed by their kind.
    pub id: Option<usize>,
    pub name: String,
    pub operator: String,
    pub count: usize,
    pub duration_ns: f64,
    pub share: f64,
    /// The position of its slowest kernel.
    #[serde(skip)]
    pub(super) slowest: usize,
}

impl LayerSum {
    /// The largest first.
    fn collect(ops: &[Op], total_ns: f64) -> Vec<LayerSum> {
        if ops.iter().all(|op| op.layer().is_none()) {
            return Vec::new();
        }
        let mut sums = BTreeMap::new();
        for (position, op) in ops.iter().enumerate() {
            let sum = sums.entry((op.layer(), &op.name)).or_insert_with(|| LayerSum {
                id: op.layer(),
                name: op.name.clone(),
                operator: op.operator.clone(),
                slowest: position,
                ..LayerSum::default()
            });
            sum.count += 1;
            sum.duration_ns += op.duration_ns;
            sum.share = fraction(sum.duration_ns, total_ns);
            if op.duration_ns > ops[sum.slowest].duration_ns {
                sum.slowest = position;
            }
        }
        let mut sums: Vec<LayerSum> = sums.into_values().collect();
        sums.sort_by(|a, b| b.duration_ns.total_cmp(&a.duration_ns));
        sums
    }
}

/// `part / whole`, and zero for an empty whole.
pub(super) fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Profile {
    /// Derives the total, the shares and the totals by operator and layer from the kernels.
    pub(super) fn summarise(&mut self) {
        self.total_ns = self.ops.iter().fold(0.0, |sum, op| sum + op.duration_ns);
        for op in &mut self.ops {
            op.share = fraction(op.duration_ns, self.total_ns);
        }
        self.by_operator = Group::collect(self.ops.iter().map(|op| (op.operator.as_str(), op.duration_ns)));
        self.by_layer = LayerSum::collect(&self.ops, self.total_ns);
    }

    /// What ran where, and which part of it this is.
    pub fn title(&self) -> String {
        let cut = self.cut.as_ref().map(|cut| format!(", {cut},")).unwrap_or_default();
        format!("{}{cut} on {}", self.name, self.machine)
    }

    /// The positions of the `count` slowest kernels, in the order that they ran.
    pub(super) fn slowest(&self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.ops.len()).collect();
        order.sort_by(|&a, &b| self.ops[b].duration_ns.total_cmp(&self.ops[a].duration_ns));
        order.truncate(count);
        order.sort_unstable();
        order
    }

    /// The positions of the kernels with an uneven load, those that lose the most time to it first.
    pub(super) fn uneven(&self) -> Vec<(usize, &Balance)> {
        let mut found: Vec<(usize, &Balance)> = (self.ops.iter().enumerate())
            .flat_map(|(at, op)| {
                [&op.cores, &op.devices].into_iter().flatten().map(move |load| (at, &**load))
            })
            .filter(|(_, load)| load.cause.is_some())
            .collect();
        found.sort_by(|(_, a), (_, b)| b.lost_ns().total_cmp(&a.lost_ns()));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_show_three_figures_and_counts_are_not_time() {
        let shown = [12.0, 999.6, 1250.0, 45_670.0, 999_206_798.0].map(|value| Unit::Nanoseconds.show(value));
        assert_eq!(shown, ["12 ns", "1.00 µs", "1.25 µs", "45.7 µs", "999 ms"]);
        assert_eq!(Unit::Packets.show(3_400_000.0), "3.40 M");
    }
}
