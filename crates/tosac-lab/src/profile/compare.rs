//! Two profiles side by side.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Unit;
use super::model::{Op, Profile};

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
    pub by_operator: Vec<Pair>,
    /// The profile's kernels in order, then those that only the baseline has.
    pub ops: Vec<Pair>,
}

/// One kernel or operator on both sides.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pair {
    pub name: String,
    pub operator: String,
    pub duration_ns: Option<f64>,
    pub baseline_ns: Option<f64>,
    pub change: Option<f64>,
}

impl Pair {
    fn new(name: &str, operator: &str, duration_ns: Option<f64>, baseline_ns: Option<f64>) -> Pair {
        let change = duration_ns.zip(baseline_ns).and_then(|(now, before)| change(now, before));
        Pair { name: name.to_owned(), operator: operator.to_owned(), duration_ns, baseline_ns, change }
    }

    /// The time gained or lost, with an absent side as zero.
    pub fn difference_ns(&self) -> f64 {
        self.duration_ns.unwrap_or(0.0) - self.baseline_ns.unwrap_or(0.0)
    }
}

fn change(now: f64, before: f64) -> Option<f64> {
    (before > 0.0).then(|| now / before - 1.0)
}

impl Comparison {
    /// Pairs kernels by name and shapes, and what is left by name alone, each in running order.
    pub fn new(profile: &Profile, baseline: &Profile) -> Result<Comparison> {
        ensure!(
            profile.unit == baseline.unit,
            "{} is measured in {} and {} in {}: they cannot be compared",
            profile.name,
            profile.unit.name(),
            baseline.name,
            baseline.unit.name(),
        );
        let mut partners = vec![None; profile.ops.len()];
        let mut taken = vec![false; baseline.ops.len()];
        for with_shapes in [true, false] {
            let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
            for (index, op) in baseline.ops.iter().enumerate().filter(|&(index, _)| !taken[index]) {
                waiting.entry(identity(op, with_shapes)).or_default().push_back(index);
            }
            for (op, partner) in profile.ops.iter().zip(&mut partners).filter(|(_, found)| found.is_none()) {
                *partner = waiting.get_mut(&identity(op, with_shapes)).and_then(VecDeque::pop_front);
                if let Some(index) = *partner {
                    taken[index] = true;
                }
            }
        }
        let paired = profile.ops.iter().zip(partners).map(|(op, partner)| {
            let before = partner.map(|index| baseline.ops[index].duration_ns);
            Pair::new(&op.name, &op.operator, Some(op.duration_ns), before)
        });
        let gone = (baseline.ops.iter().zip(taken))
            .filter(|(_, taken)| !taken)
            .map(|(op, _)| Pair::new(&op.name, &op.operator, None, Some(op.duration_ns)));
        let label = |side: &Profile| format!("{} on {}", side.name, side.machine);
        Ok(Comparison {
            name: label(profile),
            baseline: label(baseline),
            unit: profile.unit,
            total_ns: profile.total_ns,
            baseline_ns: baseline.total_ns,
            change: change(profile.total_ns, baseline.total_ns),
            by_operator: by_operator(profile, baseline),
            ops: paired.chain(gone).collect(),
        })
    }
}

fn identity(op: &Op, with_shapes: bool) -> (&str, &str, &[String], &[String]) {
    match with_shapes {
        true => (&op.operator, &op.name, &op.inputs, &op.outputs),
        false => (&op.operator, &op.name, &[], &[]),
    }
}

fn by_operator(profile: &Profile, baseline: &Profile) -> Vec<Pair> {
    let mut sides: BTreeMap<&str, [Option<f64>; 2]> = BTreeMap::new();
    for (side, groups) in [&profile.by_operator, &baseline.by_operator].into_iter().enumerate() {
        for group in groups {
            sides.entry(&group.operator).or_default()[side] = Some(group.duration_ns);
        }
    }
    let mut pairs: Vec<Pair> = sides
        .into_iter()
        .map(|(operator, [now, before])| Pair::new(operator, operator, now, before))
        .collect();
    pairs.sort_by(|a, b| b.difference_ns().abs().total_cmp(&a.difference_ns().abs()));
    pairs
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
            (Some(2.0), Some(4.0)),
            (None, Some(3.0)),
        ];
        assert_eq!(sides, expected);
        assert_eq!(comparison.ops[1].change, Some(0.5));
        assert_eq!(comparison.by_operator[0].difference_ns(), 10.0);
    }

    #[test]
    fn counts_are_not_compared_with_time() {
        let counted = Profile { unit: Unit::Packets, ..Profile::default() };
        assert!(Comparison::new(&counted, &Profile::default()).is_err());
    }
}
