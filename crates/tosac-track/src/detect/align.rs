//! Lets series vote on where their steps lie.
//!
//! Noise blurs the place of a small step by a few runs. One commit that slows a hundred operators
//! would so be spread over several runs, each with an alert and an innocent commit of its own.

use std::collections::HashMap;

use super::steps::{Sides, find_steps, split_stairs, to_relative_scale};
use crate::history::Point;

/// How far a step may move, in points of its series.
const REACH: usize = 5;
/// Only a run with at least this many steps in one direction draws others.
const CROWD: usize = 4;

/// One series, cut at its steps.
pub(super) struct Segmented {
    pub series: usize,
    pub runs: Vec<usize>,
    pub values: Vec<f64>,
    pub scaled: Vec<f64>,
    /// Zero, the index of each step, and the number of values.
    pub bounds: Vec<usize>,
}

impl Segmented {
    pub fn of<'a>(series: usize, points: impl Iterator<Item = &'a Point>, threshold: f64) -> Self {
        let (runs, values): (Vec<usize>, Vec<f64>) = points.map(|point| (point.run, point.value)).unzip();
        let bounds: Vec<usize> = [0].into_iter().chain(find_steps(&values)).chain([values.len()]).collect();
        let scaled = to_relative_scale(&values);
        Self { series, runs, values, bounds: split_stairs(&scaled, &bounds, threshold), scaled }
    }

    /// The start, the step and the end of the two segments around the step at `bounds[number]`.
    fn around(&self, number: usize) -> [usize; 3] {
        [self.bounds[number - 1], self.bounds[number], self.bounds[number + 1]]
    }

    fn rises(&self, number: usize) -> bool {
        let [previous, start, next] = self.around(number);
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        mean(&self.values[start..next]) > mean(&self.values[previous..start])
    }
}

/// Moves each step to its likeliest place, taking the others' steps as the prior.
pub(super) fn align_steps(all: &mut [Segmented]) {
    let mut votes: HashMap<(usize, bool), usize> = HashMap::new();
    for series in all.iter() {
        for number in 1..series.bounds.len() - 1 {
            *votes.entry((series.runs[series.bounds[number]], series.rises(number))).or_default() += 1;
        }
    }
    for series in all {
        for number in 1..series.bounds.len() - 1 {
            let (around @ [previous, start, next], rises) = (series.around(number), series.rises(number));
            let votes_at = |index: usize| votes.get(&(series.runs[index], rises)).copied().unwrap_or(0);
            // The step's own vote is no evidence for it.
            let own = (votes_at(start) as f64 - 1.0).max(0.1);
            let nearby = start.saturating_sub(REACH).max(previous + 1)..next.min(start + REACH + 1);
            let gains = nearby.filter(|&index| votes_at(index) >= CROWD && index != start).map(|index| {
                let cost = Sides::of(&series.scaled, around).cost_of_moving(&series.scaled, start, index);
                (index, 2.0 * (votes_at(index) as f64 / own).ln() - cost)
            });
            if let Some((index, _)) = gains.filter(|(_, gain)| *gain > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
            {
                series.bounds[number] = index;
            }
        }
    }
}
