//! Bisection with noisy measurements.
//!
//! Every place where the step could lie keeps a probability, given all the samples so far, and the
//! next measurement goes where it halves that probability. A misleading sample therefore costs a few
//! more measurements, where a plain bisection would never look at that half again.

use anyhow::{Result, bail};

use crate::detect::to_relative_scale;
use crate::store::median;

/// Samples taken on each visit to a commit. A visit may cost a build; a sample does not.
const SAMPLES_PER_VISIT: usize = 3;
/// The ends must be this many standard errors apart before the search starts.
const ENDS_APART: f64 = 4.5;
const CONFIDENCE: f64 = 0.9999;
/// Student's t with so few degrees of freedom takes little notice of one wild sample.
const TAIL_FREEDOM: f64 = 4.0;
const NOISE_FLOOR: f64 = 1e-4;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The step lies after position `last_good` and no later than `first_bad`. Nothing between
    /// them can be tested.
    Step { last_good: usize, first_bad: usize, before: f64, after: f64 },
    /// The ends do not differ by more than the noise.
    NoChange { before: f64, after: f64 },
    /// The samples ran out with the step likeliest within these positions.
    Undecided { last_good: usize, first_bad: usize },
}

struct Search<M> {
    measure: M,
    samples: Vec<Vec<f64>>,
    untestable: Vec<bool>,
    taken: usize,
}

/// Looks for the step among positions `0..count`. `measure` gives one sample, or `None` for a
/// position that cannot be tested. It takes about `budget` samples at most.
pub fn search(
    count: usize,
    budget: usize,
    measure: impl FnMut(usize) -> Result<Option<f64>>,
) -> Result<Verdict> {
    let mut search =
        Search { measure, samples: vec![Vec::new(); count], untestable: vec![false; count], taken: 0 };
    let last = count - 1;
    // Taking turns keeps a machine that warms up from passing for a change.
    loop {
        for (end, name) in [(0, "good"), (last, "bad")] {
            search.visit(end)?;
            if search.samples[end].is_empty() {
                bail!("the {name} commit cannot be measured");
            }
        }
        let (before, after) = search.levels(1);
        if search.samples[0].len() >= 2 * SAMPLES_PER_VISIT && search.ends_differ() {
            break;
        } else if search.taken * 3 >= budget || search.untestable[0] || search.untestable[last] {
            return Ok(Verdict::NoChange { before, after });
        }
    }

    loop {
        let gaps = search.gaps();
        let best =
            gaps.iter().copied().max_by(|a, b| a.probability.total_cmp(&b.probability)).unwrap_or_default();
        let next = if best.probability < CONFIDENCE {
            search.most_telling(&gaps)
        } else {
            // A busy spell can shift all the samples of one visit, so each side is seen twice.
            let is_unconfirmed = |&side: &usize| search.samples[side].len() < 2 * SAMPLES_PER_VISIT;
            [best.last_good, best.first_bad]
                .into_iter()
                .filter(|&side| !search.untestable[side])
                .find(is_unconfirmed)
        };
        match next {
            Some(position) if search.taken < budget => search.visit(position)?,
            _ if best.probability >= CONFIDENCE => {
                let Gap { last_good, first_bad, .. } = best;
                let (before, after) = search.levels(first_bad);
                return Ok(Verdict::Step { last_good, first_bad, before, after });
            }
            _ => {
                let mut likely = gaps.iter().filter(|gap| gap.probability > 0.01 / gaps.len() as f64);
                let last_good = likely.clone().next().map_or(0, |gap| gap.last_good);
                let first_bad = likely.next_back().map_or(last, |gap| gap.first_bad);
                return Ok(Verdict::Undecided { last_good, first_bad });
            }
        }
    }
}

/// A place for the step: between two positions that can be tested, with none between them.
#[derive(Clone, Copy, Default)]
struct Gap {
    last_good: usize,
    first_bad: usize,
    probability: f64,
}

/// The samples on the relative scale, with the levels and the noise of a step at one place.
struct Model {
    scaled: Vec<Vec<f64>>,
    good: f64,
    bad: f64,
    deviation: f64,
}

impl<M: FnMut(usize) -> Result<Option<f64>>> Search<M> {
    fn visit(&mut self, position: usize) -> Result<()> {
        for _ in 0..SAMPLES_PER_VISIT {
            let Some(sample) = (self.measure)(position)? else {
                self.untestable[position] = true;
                break;
            };
            self.taken += 1;
            self.samples[position].push(sample);
        }
        Ok(())
    }

    fn levels(&self, first_bad: usize) -> (f64, f64) {
        levels(&self.samples, first_bad)
    }

    fn model(&self, first_bad: usize) -> Model {
        let mut all = to_relative_scale(&self.samples.concat()).into_iter();
        let scaled: Vec<Vec<f64>> =
            self.samples.iter().map(|own| all.by_ref().take(own.len()).collect()).collect();
        let (good, bad) = levels(&scaled, first_bad);
        let distances: Vec<f64> = (scaled.iter().enumerate())
            .flat_map(|(position, own)| {
                own.iter().map(move |x| (x - if position < first_bad { good } else { bad }).abs())
            })
            .collect();
        // The mean distance, with wild samples drawn in, and scaled to a standard deviation.
        let bound = 5.0 * median(&distances).unwrap_or_default();
        let mean = distances.iter().map(|distance| distance.min(bound)).sum::<f64>() / distances.len() as f64;
        let deviation = (1.25 * mean * (1.0 + 3.0 / distances.len() as f64)).max(NOISE_FLOOR);
        Model { scaled, good, bad, deviation }
    }

    fn ends_differ(&self) -> bool {
        let model = self.model(1);
        // A median scatters a quarter more than a mean.
        let standard_error = 1.25 * model.deviation * (2.0 / self.samples[0].len() as f64).sqrt();
        (model.bad - model.good).abs() > ENDS_APART * standard_error
    }

    fn gaps(&self) -> Vec<Gap> {
        // The two levels come from whichever split of the samples leaves the least noise.
        let splits = (1..self.samples.len()).filter(|&position| !self.samples[position].is_empty());
        let models = splits.map(|first_bad| self.model(first_bad));
        let model =
            models.min_by(|a, b| a.deviation.total_cmp(&b.deviation)).unwrap_or_else(|| self.model(1));
        let log_density = |sample: f64, level: f64| {
            let deviations = (sample - level) / model.deviation;
            -(TAIL_FREEDOM + 1.0) / 2.0 * (deviations * deviations / TAIL_FREEDOM).ln_1p()
        };
        let testable: Vec<usize> = (0..self.samples.len())
            .filter(|&at| !self.untestable[at] || !self.samples[at].is_empty())
            .collect();
        let mut log_likelihood = 0.0;
        let mut gaps = Vec::new();
        for &[last_good, first_bad] in testable.array_windows() {
            let own = model.scaled[last_good].iter();
            log_likelihood +=
                own.map(|&x| log_density(x, model.good) - log_density(x, model.bad)).sum::<f64>();
            let probability = log_likelihood + ((first_bad - last_good) as f64).ln();
            gaps.push(Gap { last_good, first_bad, probability });
        }
        let highest = gaps.iter().map(|gap| gap.probability).fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = gaps.iter().map(|gap| (gap.probability - highest).exp()).sum();
        gaps.iter_mut().for_each(|gap| gap.probability = (gap.probability - highest).exp() / total);
        gaps
    }

    /// The position that is most nearly as likely to be good as bad.
    fn most_telling(&self, gaps: &[Gap]) -> Option<usize> {
        let chances = gaps.iter().scan(0.0, |is_bad: &mut f64, gap| {
            *is_bad += gap.probability;
            Some((gap.first_bad, (*is_bad - 0.5).abs()))
        });
        let inner = chances.take(gaps.len() - 1).filter(|(position, _)| !self.untestable[*position]);
        inner.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(position, _)| position)
    }
}

fn levels(samples: &[Vec<f64>], first_bad: usize) -> (f64, f64) {
    let level = |side: &[Vec<f64>]| median(&side.concat()).unwrap_or_default();
    (level(&samples[..first_bad]), level(&samples[first_bad..]))
}
