//! Choosing a token from logits.

use crate::{Error, Result, Settings};

/// A token whose logit, over the temperature, is this far below the best has a chance below one in 10^13.
const HOPELESS: f64 = -30.0;

pub struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    random: fastrand::Rng,
    /// Tokens with their logits, and later with their weights.
    candidates: Vec<(u32, f64)>,
}

impl Sampler {
    pub fn new(settings: &Settings, seed: u64) -> Result<Self> {
        let Settings { temperature, top_k, top_p, .. } = *settings;
        let fault = if !(temperature >= 0.0 && temperature.is_finite()) {
            format!("the temperature is {temperature}; expected 0 or more")
        } else if !(top_p > 0.0 && top_p <= 1.0) {
            format!("top-p is {top_p}; expected more than 0 and at most 1")
        } else if top_k == Some(0) {
            "top-k is 0; expected 1 or more".to_owned()
        } else {
            let (top_k, random) = (top_k.unwrap_or(usize::MAX), fastrand::Rng::with_seed(seed));
            return Ok(Self { temperature, top_k, top_p, random, candidates: Vec::new() });
        };
        Err(Error::Input(fault))
    }

    /// `None` if a logit is NaN or the largest is infinite.
    pub fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        let largest = largest(logits)?;
        if self.temperature == 0.0 {
            return logits.iter().position(|&logit| logit == largest).map(|token| token as u32);
        }
        let (candidates, largest) = (&mut self.candidates, f64::from(largest));
        let floor = largest + HOPELESS * self.temperature;
        candidates.clear();
        candidates.extend((0..).zip(logits.iter().map(|&it| f64::from(it))).filter(|it| it.1 >= floor));
        // A total order, so that the choice does not depend on how the library sorts.
        let best_first = |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if self.top_k < candidates.len() {
            candidates.select_nth_unstable_by(self.top_k, best_first);
            candidates.truncate(self.top_k);
            candidates.sort_unstable_by(best_first);
        }
        // The system's `exp` differs between machines.
        candidates.iter_mut().for_each(|it| it.1 = libm::exp((it.1 - largest) / self.temperature));
        if self.top_p < 1.0 {
            let total = total(candidates);
            // Those below this weigh less together than what is cut off, so they need no sorting.
            let least = ((1.0 - self.top_p) * total / candidates.len() as f64).min(1.0);
            candidates.retain(|it| it.1 >= least);
            candidates.sort_unstable_by(best_first);
            candidates.truncate(reaching(candidates, self.top_p * total) + 1);
        }
        Some(candidates[reaching(candidates, self.random.f64() * total(candidates))].0)
    }
}

fn total(candidates: &[(u32, f64)]) -> f64 {
    candidates.iter().map(|it| it.1).sum()
}

/// The position of the candidate with which the weights so far reach `weight`.
fn reaching(candidates: &[(u32, f64)], weight: f64) -> usize {
    let mut sum = 0.0;
    let reaches = |it: &(u32, f64)| {
        sum += it.1;
        sum >= weight
    };
    candidates.iter().position(reaches).unwrap_or(candidates.len() - 1)
}

fn largest(logits: &[f32]) -> Option<f32> {
    // Independent lanes, which become vectors.
    let (mut lanes, larger) = ([f32::NEG_INFINITY; 16], |a: f32, b: f32| if b > a { b } else { a });
    let (rounds, rest) = logits.as_chunks::<16>();
    for round in rounds {
        lanes = std::array::from_fn(|lane| larger(lanes[lane], round[lane]));
    }
    let largest = lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger);
    let has_nan = logits.iter().fold(false, |found, logit| found | logit.is_nan());
    (largest.is_finite() && !has_nan).then_some(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks how often each token is drawn, from logits whose chances are 0.1, 0.4, 0, 0.3 and 0.2.
    fn check(temperature: f64, top_k: Option<usize>, top_p: f64, weights: [f64; 5]) {
        const DRAWS: usize = 20_000;
        let logits = [0.1f32, 0.4, 0.0, 0.3, 0.2].map(|chance| chance.ln() + 7.0);
        let settings = Settings { temperature, top_k, top_p, ..Settings::default() };
        let (mut sampler, mut counts) = (Sampler::new(&settings, 1).unwrap(), [0.0; 5]);
        (0..DRAWS).for_each(|_| counts[sampler.choose(&logits).unwrap() as usize] += 1.0);
        for (count, weight) in counts.into_iter().zip(weights) {
            let chance = weight / weights.iter().sum::<f64>();
            let deviation = (DRAWS as f64 * chance * (1.0 - chance)).sqrt();
            assert!((count - DRAWS as f64 * chance).abs() <= 4.0 * deviation, "{counts:?} for {weights:?}");
        }
    }

    #[test]
    fn chances_are_raised_to_one_over_the_temperature() {
        check(1.0, None, 1.0, [1.0, 4.0, 0.0, 3.0, 2.0]);
        check(0.5, None, 1.0, [1.0, 16.0, 0.0, 9.0, 4.0]);
        check(0.0, None, 1.0, [0.0, 1.0, 0.0, 0.0, 0.0]);
        check(1e-300, None, 1.0, [0.0, 1.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn top_p_keeps_the_fewest_that_reach_it_of_those_that_top_k_left() {
        check(1.0, Some(3), 1.0, [0.0, 4.0, 0.0, 3.0, 2.0]);
        check(1.0, None, 0.75, [0.0, 4.0, 0.0, 3.0, 2.0]);
        check(1.0, Some(3), 0.75, [0.0, 4.0, 0.0, 3.0, 0.0]);
        check(1.0, None, 1e-9, [0.0, 1.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn a_tie_goes_to_the_first_token_and_a_nan_to_none() {
        let mut sampler = Sampler::new(&Settings::default(), 0).unwrap();
        let mut logits = [0.0; 40];
        (logits[19], logits[35]) = (2.0, 2.0);
        assert_eq!(sampler.choose(&logits), Some(19));
        logits[3] = f32::NAN;
        assert_eq!(sampler.choose(&logits), None);
    }
}
