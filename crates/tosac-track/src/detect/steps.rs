//! Change-point detection for one series.
//!
//! The series is fitted with constant levels so as to minimise the squared residuals, in units of
//! the local noise, plus a price for each step. Each residual is capped, so a spike costs less than
//! the two steps that would explain it, however tall it is. Levels come from a grid, which makes the
//! best fit a shortest path, and only a few dozen levels are ever in contention: time is linear.

use crate::store::median;

/// The most that one point can cost, in squared deviations.
const CAP: f64 = 11.0;
/// The price of a step. With [`CAP`], a new level takes three runs to establish, and one that is
/// left again takes five.
const STEP_COST: f64 = 24.0;
/// The least relative noise assumed, so that exact counts have a scale too.
const NOISE_FLOOR: f64 = 1e-3;
/// Noise is estimated for blocks of this many points, each from the points within `NOISE_REACH`.
const NOISE_BLOCK: usize = 25;
const NOISE_REACH: usize = 75;

/// Maps values to a scale on which equal differences are equal relative changes.
pub(crate) fn to_relative_scale(values: &[f64]) -> Vec<f64> {
    if values.iter().all(|&value| value > 0.0) {
        return values.iter().map(|value| value.ln()).collect();
    }
    let size = values.iter().map(|value| value.abs() / values.len() as f64).sum::<f64>();
    values.iter().map(|value| value / size.clamp(f64::MIN_POSITIVE, f64::MAX)).collect()
}

/// The standard deviation of the noise on scaled values, unmoved by steps and spikes.
pub(crate) fn noise(scaled: &[f64]) -> f64 {
    // Neighbours resemble each other when a machine drifts; a longer lag counts that as noise too.
    let lag = (scaled.len() / 25).clamp(1, 4);
    let mut gaps: Vec<f64> = scaled.iter().zip(scaled.iter().skip(lag)).map(|(a, b)| (a - b).abs()).collect();
    if gaps.is_empty() {
        return NOISE_FLOOR;
    }
    let rank = (gaps.len() - 1) * 2 / 3;
    let typical = *gaps.select_nth_unstable_by(rank, f64::total_cmp).1;
    gaps.retain(|&gap| gap <= 4.0 * typical);
    let variance = gaps.iter().map(|gap| gap * gap).sum::<f64>() / (2 * gaps.len()) as f64;
    variance.sqrt().max(NOISE_FLOOR)
}

/// The noise around each point.
pub(crate) fn local_noise(scaled: &[f64]) -> Vec<f64> {
    let mut deviations = Vec::with_capacity(scaled.len());
    for start in (0..scaled.len()).step_by(NOISE_BLOCK) {
        let end = (start + NOISE_BLOCK).min(scaled.len());
        let around = &scaled[start.saturating_sub(NOISE_REACH)..(end + NOISE_REACH).min(scaled.len())];
        // An estimate from few points may be much too low.
        let caution = 1.0 + 5.0 / around.len() as f64;
        deviations.resize(end, noise(around) * caution);
    }
    deviations
}

/// The cheapest fit so far that ends at `level`.
#[derive(Clone, Copy)]
struct Fit {
    level: f64,
    cost: f64,
    /// Where its last segment starts.
    start: usize,
}

/// The index at which each level after the first begins.
fn best_fit(scaled: &[f64]) -> Vec<usize> {
    let mut fits: Vec<Fit> = Vec::new();
    let mut best_start = Vec::with_capacity(scaled.len());
    let mut best_cost = 0.0;
    for (index, (&value, deviation)) in scaled.iter().zip(local_noise(scaled)).enumerate() {
        let fresh_cost = best_cost + STEP_COST;
        fits.retain(|fit| fit.cost <= fresh_cost);

        // Spacings are powers of two, so that the grids for different noise share their levels.
        let spacing = (deviation / 3.0).log2().floor().exp2();
        let reach = CAP.sqrt() * deviation;
        let lowest = ((value - reach) / spacing).ceil() * spacing;
        let count = ((2.0 * reach / spacing) as u32).min(u64::BITS);
        let mut present = 0_u64;
        for fit in &fits {
            let slot = (fit.level - lowest) / spacing;
            if slot < f64::from(count) && slot == f64::from(slot as u32) {
                present |= 1 << slot as u32;
            }
        }
        // A level that is new here may also be the first, with every earlier point a spike.
        let as_first = STEP_COST + CAP * index as f64;
        let (cost, start) = if as_first < fresh_cost { (as_first, 0) } else { (fresh_cost, index) };
        for slot in (0..count).filter(|slot| present & (1 << slot) == 0) {
            fits.push(Fit { level: lowest + f64::from(slot) * spacing, cost, start });
        }

        let mut best = Fit { level: value, cost: f64::INFINITY, start: 0 };
        for fit in &mut fits {
            let residual = (value - fit.level) / deviation;
            fit.cost += (residual * residual).min(CAP);
            if fit.cost < best.cost {
                best = *fit;
            }
        }
        best_cost = best.cost;
        best_start.push(best.start);
    }

    let mut starts = Vec::new();
    let mut end = scaled.len();
    while end > 0 && best_start[end - 1] > 0 {
        end = best_start[end - 1];
        starts.push(end);
    }
    starts.reverse();
    starts
}

/// The levels on both sides of a step, and the noise there.
pub(super) struct Sides {
    before: f64,
    after: f64,
    deviation: f64,
}

impl Sides {
    /// The step is at `start`, and its segments span `previous..next`.
    pub fn of(scaled: &[f64], [previous, start, next]: [usize; 3]) -> Self {
        let (from, to) = (previous.max(start.saturating_sub(NOISE_REACH)), next.min(start + NOISE_REACH));
        let level = |range: &[f64]| median(range).unwrap_or_default();
        let deviation = noise(&scaled[from..to]);
        Self { before: level(&scaled[from..start]), after: level(&scaled[start..to]), deviation }
    }

    /// 0 at the old level, 1 at the new.
    fn progress(&self, value: f64) -> f64 {
        (value - self.before) / (self.after - self.before)
    }

    fn fits_neither(&self, value: f64) -> bool {
        [self.before, self.after].iter().all(|level| (value - level).abs() > CAP.sqrt() * self.deviation)
    }

    /// How much better `value` fits the new level than the old, in squared deviations.
    fn gain(&self, value: f64, cap: f64) -> f64 {
        let cost = |level: f64| ((value - level) / self.deviation).powi(2).min(cap);
        cost(self.before) - cost(self.after)
    }

    /// How much worse the step fits at `moved` than at `start`. The cap grows with the step, so that
    /// a point which is plainly on one side of a tall step is never taken for a spike on the other.
    pub fn cost_of_moving(&self, scaled: &[f64], start: usize, moved: usize) -> f64 {
        let cap = CAP.max(((self.after - self.before) / self.deviation).powi(2));
        let between = scaled[start.min(moved)..start.max(moved)].iter();
        let if_later: f64 = between.map(|&value| self.gain(value, cap)).sum();
        if moved > start { if_later } else { -if_later }
    }

    /// How many of the `new` level's points it takes to pay for the step.
    pub fn points_to_confirm(&self, new: &[f64]) -> usize {
        let mut gained = 0.0;
        let pays = |&value: &f64| {
            gained += self.gain(value, CAP);
            gained > STEP_COST
        };
        new.iter().position(pays).map_or(new.len(), |index| index + 1)
    }
}

/// Points that fit neither side cost the same wherever the step goes. Each joins the nearer level,
/// so that the step lies where most of the change happened.
fn settle(scaled: &[f64], around @ [previous, start, next]: [usize; 3]) -> usize {
    let sides = Sides::of(scaled, around);
    let is_stray =
        |value: f64, is_new: bool| sides.fits_neither(value) && (sides.progress(value) >= 0.5) == is_new;
    let earlier =
        scaled[previous + 1..start].iter().rev().take(2).take_while(|&&it| is_stray(it, true)).count();
    let later = scaled[start..next - 1].iter().take(2).take_while(|&&it| is_stray(it, false)).count();
    if later > 0 { start + later } else { start - earlier }
}

/// The first index of each lasting new level, however small the step to it.
pub fn find_steps(values: &[f64]) -> Vec<usize> {
    let scaled = to_relative_scale(values);
    let mut starts = best_fit(&scaled);
    for index in 0..starts.len() {
        let previous = index.checked_sub(1).map_or(0, |before| starts[before]);
        let next = starts.get(index + 1).copied().unwrap_or(scaled.len());
        starts[index] = settle(&scaled, [previous, starts[index], next]);
    }
    starts
}

/// Two large changes in quick succession fit as one step with a point or two half way up. If both
/// halves reach `threshold`, each is a step of its own, with its own commit.
pub(super) fn split_stairs(scaled: &[f64], bounds: &[usize], threshold: f64) -> Vec<usize> {
    let mut split = vec![0];
    for &[_, start, next] in bounds.array_windows() {
        let previous = split[split.len() - 1];
        let sides = Sides::of(scaled, [previous, start, next]);
        let is_between = |&&value: &&f64| {
            let nearer = (value - sides.before).abs().min((value - sides.after).abs());
            (0.0..1.0).contains(&sides.progress(value))
                && sides.fits_neither(value)
                && nearer >= threshold.ln_1p()
        };
        let earlier = scaled[previous + 1..start].iter().rev().take(2).take_while(is_between).count();
        let later = scaled[start..next - 1].iter().take(2).take_while(is_between).count();
        split.push(start - earlier);
        split.extend((earlier + later > 0).then_some(start + later));
    }
    split.extend(bounds.last());
    split
}
