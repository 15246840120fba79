//! Two profiles side by side.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use anyhow::{Result, ensure};
use imara_diff::{Algorithm, Diff, Interner};
use serde::Serialize;

use super::Unit;
use super::model::{Group, LayerSum, Op, Profile};

/// A profile against a baseline.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub name: String,
    pub baseline: String,
    pub unit: Unit,
    pub total_ns: f64,
    pub baseline_ns: f64,
    /// The relative change of the total: 0.1 is 10 % slower than the baseline.
    pub change: Option<f64>,
    /// Whole runs without probes, where both sides have them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprofiled: Option<Pair>,
    /// What a reader should know of the baseline's figures.
    pub baseline_notes: Vec<String>,
    /// The largest difference first, as in `by_layer`.
    pub by_operator: Vec<Pair>,
    pub by_layer: Vec<Pair>,
    /// The profile's kernels in order, then those that only the baseline has.
    pub ops: Vec<Pair>,
}

/// One kernel, layer or operator on both sides.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Pair {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_id: Option<usize>,
    pub name: String,
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub schedule: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Set, with `baseline_outputs`, where the baseline's tensors have other types or lie elsewhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub baseline_inputs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub baseline_outputs: Vec<String>,
    pub duration_ns: Option<f64>,
    pub baseline_ns: Option<f64>,
    pub change: Option<f64>,
}

impl Pair {
    fn new(name: &str, operator: &str, [duration_ns, baseline_ns]: [Option<f64>; 2]) -> Pair {
        let change = duration_ns.zip(baseline_ns).and_then(|(now, before)| change(now, before));
        let (name, operator) = (name.to_owned(), operator.to_owned());
        Pair { name, operator, duration_ns, baseline_ns, change, ..Pair::default() }
    }

    fn of_kernels(op: &Op, sides: [Option<&Op>; 2]) -> Pair {
        let other = sides[1].filter(|before| (&before.inputs, &before.outputs) != (&op.inputs, &op.outputs));
        let [id, baseline_id] = sides.map(|side| side.map(|op| op.id));
        Pair {
            id,
            baseline_id,
            schedule: op.schedule.clone(),
            inputs: op.inputs.clone(),
            outputs: op.outputs.clone(),
            baseline_inputs: other.map(|op| op.inputs.clone()).unwrap_or_default(),
            baseline_outputs: other.map(|op| op.outputs.clone()).unwrap_or_default(),
            ..Pair::new(&op.name, &op.operator, sides.map(|side| side.map(|op| op.duration_ns)))
        }
    }

    fn of_layers(layer: &LayerSum, sides: [Option<&LayerSum>; 2]) -> Pair {
        let [id, baseline_id] = sides.map(|side| side?.id);
        let durations = sides.map(|side| side.map(|sum| sum.duration_ns));
        Pair { id, baseline_id, ..Pair::new(&layer.name, &layer.operator, durations) }
    }

    fn of_operators(group: &Group, sides: [Option<&Group>; 2]) -> Pair {
        Pair::new(&group.operator, &group.operator, sides.map(|side| side.map(|sum| sum.duration_ns)))
    }

    /// The time gained or lost, with an absent side as zero.
    pub fn difference_ns(&self) -> f64 {
        self.duration_ns.unwrap_or(0.0) - self.baseline_ns.unwrap_or(0.0)
    }

    /// Puts the larger difference first.
    pub(super) fn order(&self, other: &Pair) -> std::cmp::Ordering {
        other.difference_ns().abs().total_cmp(&self.difference_ns().abs())
    }
}

fn change(now: f64, before: f64) -> Option<f64> {
    (before > 0.0).then(|| now / before - 1.0)
}

/// Finds each item of one list a partner in another, by ever looser keys.
struct Pairing<'a, T> {
    now: &'a [T],
    before: &'a [T],
    partners: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a, T> Pairing<'a, T> {
    fn new(now: &'a [T], before: &'a [T]) -> Self {
        Self { now, before, partners: vec![None; now.len()], taken: vec![false; before.len()] }
    }

    /// Pairs as a diff of the two lists would, so that one of several equal items can come or go
    /// without shifting the rest.
    fn aligned<Key: Eq + Hash>(now: &'a [T], before: &'a [T], key: impl Fn(&'a T) -> Key) -> Self {
        let (mut interner, mut diff, mut pairing) =
            (Interner::new(0), Diff::default(), Self::new(now, before));
        let [old, new] = [before, now]
            .map(|items| items.iter().map(|item| interner.intern(key(item))).collect::<Vec<_>>());
        diff.compute_with(Algorithm::Myers, &old, &new, interner.num_tokens());
        let kept = (0..before.len()).filter(|&index| !diff.is_removed(index as u32));
        for (index, partner) in (0..now.len()).filter(|&index| !diff.is_added(index as u32)).zip(kept) {
            (pairing.partners[index], pairing.taken[partner]) = (Some(partner), true);
        }
        pairing
    }

    /// Pairs those that are still alone and have equal keys, in order.
    fn by<Key: Eq + Hash>(mut self, key: impl Fn(&'a T) -> Key) -> Self {
        let mut waiting: HashMap<Key, VecDeque<usize>> = HashMap::new();
        for (index, item) in self.before.iter().enumerate().filter(|&(index, _)| !self.taken[index]) {
            waiting.entry(key(item)).or_default().push_back(index);
        }
        for (item, partner) in self.now.iter().zip(&mut self.partners).filter(|(_, found)| found.is_none()) {
            *partner = waiting.get_mut(&key(item)).and_then(VecDeque::pop_front);
            if let Some(index) = *partner {
                self.taken[index] = true;
            }
        }
        self
    }

    fn pairs(self, pair: fn(&T, [Option<&T>; 2]) -> Pair) -> Vec<Pair> {
        let paired = (self.now.iter().zip(self.partners))
            .map(|(item, partner)| pair(item, [Some(item), partner.map(|index| &self.before[index])]));
        let gone = self.before.iter().zip(self.taken).filter(|(_, taken)| !taken);
        paired.chain(gone.map(|(item, _)| pair(item, [None, Some(item)]))).collect()
    }
}

/// The extents of each tensor, without its type and place: `1,32` of `BFLOAT16[1,32]@L1`.
fn extents(tensors: &[String]) -> Vec<&str> {
    tensors.iter().map(|tensor| tensor.split(['[', ']']).nth(1).unwrap_or(tensor)).collect()
}

fn identity(op: &Op) -> (&str, &str, Vec<&str>, Vec<&str>) {
    (&op.operator, &op.name, extents(&op.inputs), extents(&op.outputs))
}

impl Comparison {
    /// Pairs kernels of one name and the same extents, by their place in the run where there are several.
    pub fn new(profile: &Profile, baseline: &Profile) -> Result<Comparison> {
        ensure!(
            profile.unit == baseline.unit,
            "{} is measured in {} and {} in {}: they cannot be compared",
            profile.name,
            profile.unit.name(),
            baseline.name,
            baseline.unit.name(),
        );
        let ops = Pairing::aligned(&profile.ops, &baseline.ops, |op| (identity(op), &op.schedule))
            .by(|op| (identity(op), &op.schedule))
            .by(identity)
            .pairs(Pair::of_kernels);
        let mut by_layer = Pairing::new(&profile.by_layer, &baseline.by_layer)
            .by(|layer| (&layer.operator, &layer.name, layer.id))
            .by(|layer| (&layer.operator, &layer.name))
            .pairs(Pair::of_layers);
        let mut by_operator = Pairing::new(&profile.by_operator, &baseline.by_operator)
            .by(|group| &group.operator)
            .pairs(Pair::of_operators);
        by_layer.sort_by(Pair::order);
        by_operator.sort_by(Pair::order);
        let whole = Pair::new("unprofiled", "", [profile.unprofiled_ns, baseline.unprofiled_ns]);
        Ok(Comparison {
            name: profile.title(),
            baseline: baseline.title(),
            unit: profile.unit,
            total_ns: profile.total_ns,
            baseline_ns: baseline.total_ns,
            change: change(profile.total_ns, baseline.total_ns),
            unprofiled: whole.change.is_some().then_some(whole),
            baseline_notes: baseline
                .notes
                .iter()
                .filter(|note| !profile.notes.contains(note))
                .cloned()
                .collect(),
            by_operator,
            by_layer,
            ops,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(ops: &[(&str, &str, f64)]) -> Profile {
        let op = |&(name, shape, duration_ns): &(&str, &str, f64)| Op {
            name: name.into(),
            operator: name.into(),
            inputs: vec![shape.into()],
            duration_ns,
            ..Op::default()
        };
        let mut profile = Profile { ops: ops.iter().map(op).collect(), ..Profile::default() };
        profile.summarise();
        profile
    }

    #[test]
    fn an_inserted_kernel_does_not_shift_the_pairs_after_it() {
        let before =
            profile(&[("Matmul", "a", 10.0), ("Move", "a", 3.0), ("Matmul", "b", 20.0), ("Add", "a", 4.0)]);
        let now =
            profile(&[("Matmul", "c", 5.0), ("Matmul", "a", 15.0), ("Matmul", "b", 20.0), ("Add", "b", 2.0)]);
        let comparison = Comparison::new(&now, &before).unwrap();
        let sides: Vec<_> = comparison.ops.iter().map(|pair| (pair.duration_ns, pair.baseline_ns)).collect();
        let expected = [
            (Some(5.0), None),
            (Some(15.0), Some(10.0)),
            (Some(20.0), Some(20.0)),
            (Some(2.0), None),
            (None, Some(3.0)),
            (None, Some(4.0)),
        ];
        assert_eq!(sides, expected);
        assert_eq!(comparison.ops[1].change, Some(0.5));
        assert_eq!(comparison.by_operator[0].difference_ns(), 10.0);
    }

    #[test]
    fn a_kernel_keeps_its_partner_in_another_type_and_never_in_another_shape() {
        let before = profile(&[("Matmul", "BF16[64,64]@DRAM", 90.0), ("Matmul", "BF16[8,8]@DRAM", 10.0)]);
        let now = profile(&[("Matmul", "BF8[8,8]@L1", 5.0), ("Matmul", "BF16[64,32]@DRAM", 40.0)]);
        let pairs = Comparison::new(&now, &before).unwrap().ops;
        assert_eq!(pairs.iter().map(|pair| pair.change).collect::<Vec<_>>(), [Some(-0.5), None, None]);
        assert_eq!(pairs[0].baseline_inputs, ["BF16[8,8]@DRAM"]);
    }

    #[test]
    fn counts_are_not_compared_with_time() {
        let counted = Profile { unit: Unit::Packets, ..Profile::default() };
        assert!(Comparison::new(&counted, &Profile::default()).is_err());
    }
}
