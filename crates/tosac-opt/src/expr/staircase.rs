//! A line in `f32` whose integer part is a rescale's result, for every input.

use super::{Factor, Range};

/// Up to here, every integer is an `f32`.
const EXACT: u64 = 1 << 24;

/// `x · slope + offset`, rounded once to `f32`. With a `rest`, `x · rest + offset` is rounded first.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub slope: f32,
    pub rest: f32,
    pub offset: f32,
}

/// What a line must do to have a staircase as its integer part. It is kept between channels for its memory.
#[derive(Default)]
pub struct Staircase {
    /// The factor itself.
    exact: f64,
    /// At `x`, the line must be at least, or below, `level`.
    at_least: Vec<(f64, f64)>,
    below: Vec<(f64, f64)>,
    /// Most steps lie between two neighbouring inputs that `f32` holds. These are the upper ones, and the offsets,
    /// less one half, with which the exact slope just reaches each step there. Such small numbers need only `f32`.
    firsts: Vec<f32>,
    gaps: Vec<f32>,
    /// No term of a gap at the exact slope is larger.
    largest_term: f64,
    remainders: Vec<i32>,
}

/// How far under `step` a value may be and still round up to it: half a unit in the last place.
fn rounding_up(step: i32) -> f32 {
    f32::from_bits(((step as f32).to_bits() - 1) & 0x7f80_0000) * (f32::EPSILON / 2.0)
}

impl Staircase {
    /// A line for `factor.apply(x)`, clamped to `bounds`, for each `x` in `input`. Both sides of zero are fitted by
    /// their magnitudes. `two_parts` says that a line with a `rest` costs nothing more.
    pub fn fit(&mut self, factor: Factor, input: Range, bounds: Range, two_parts: bool) -> Option<Line> {
        self.exact = factor.multiplier as f64 / (1u64 << factor.shift) as f64;
        self.at_least.clear();
        self.below.clear();
        self.firsts.clear();
        self.gaps.clear();
        self.largest_term = self.exact;
        let mirrored = (1 << factor.shift) - 1 - factor.rounding(true);
        self.add_side(factor, factor.rounding(false), input, bounds);
        self.add_side(factor, mirrored, Range(-input.1, -input.0), Range(-bounds.1, -bounds.0));

        let near = self.exact as f32;
        let slopes = [near, near.next_down(), near.next_up(), near.next_down().next_down()];
        let mut slopes = slopes.into_iter().filter(|&slope| slope >= 0.0);
        (two_parts.then(|| self.split_line(self.exact)).flatten())
            .or_else(|| slopes.find_map(|slope| self.line(slope, 0.0)))
            .or_else(|| self.search())
    }

    fn add_side(&mut self, factor: Factor, rounding: i64, inputs: Range, bounds: Range) {
        if inputs.1 < 0 {
            return;
        }
        let (smallest, largest) = (inputs.0.max(0) as u64, inputs.1 as u64);
        let reached = |x: u64| (x as i64 * factor.multiplier + rounding) >> factor.shift;
        let lowest = bounds.0.max(0) + 1;
        let (start, end) = (lowest.max(reached(smallest) + 1), bounds.1.min(reached(largest.min(EXACT))));
        if start <= end {
            self.add_run(factor, rounding, start as i32, (end - start + 1) as usize);
        }
        // Of the steps that every input has passed, only the highest matters.
        let passed = Some((start - 1).min(bounds.1)).filter(|&step| step >= lowest);
        for step in passed.into_iter().chain(start.max(end + 1)..=bounds.1) {
            let level = step as f64 - f64::from(rounding_up(step as i32));
            let needed = (i128::from(step) << factor.shift) - i128::from(rounding);
            let first = u64::try_from(needed).ok().filter(|_| factor.multiplier > 0);
            let first = first.map_or(u64::MAX, |needed| needed.div_ceil(factor.multiplier as u64));
            let as_float = |x: u64| f64::from(x as f32);
            self.below.extend((first > smallest).then(|| (as_float((first - 1).min(largest)), level)));
            if first > largest {
                break;
            }
            self.at_least.push((as_float(first.max(smallest)), level));
        }
    }

    /// Adds `count` ordinary steps. How far the first input past each overshoots it is a remainder of the
    /// multiplier, which moves by the same amount from each step to the next.
    fn add_run(&mut self, Factor { multiplier, shift, .. }: Factor, rounding: i64, start: i32, count: usize) {
        let (modulus, remainders) = (multiplier as i32, &mut self.remainders);
        let wrapped = |difference: i32| difference + (difference >> 31 & modulus);
        let mut fall = ((1 << shift) % multiplier) as i32;
        remainders.resize(count, 0);
        remainders[0] = (rounding - (i64::from(start) << shift)).rem_euclid(multiplier) as i32;
        let mut known = 1;
        while known < count {
            let (earlier, later) = remainders.split_at_mut(known);
            later.iter_mut().zip(earlier).for_each(|(later, earlier)| *later = wrapped(*earlier - fall));
            (known, fall) = (2 * known, wrapped(fall - (modulus - fall)));
        }
        let unit = 1.0 / (1u64 << shift) as f64;
        let (nudge, unit, inverse) =
            ((rounding as f64 * unit - 0.5) as f32, unit as f32, self.exact.recip() as f32);
        self.largest_term = self.largest_term.max(nudge.abs().into());
        let earlier = self.gaps.len();
        self.firsts.resize(earlier + count, 0.0);
        self.gaps.resize(earlier + count, 0.0);
        let slots = self.firsts[earlier..].iter_mut().zip(&mut self.gaps[earlier..]);
        for (number, ((first, gap), &remainder)) in slots.zip(&*remainders).enumerate() {
            let (step, short) = (start + number as i32, nudge - remainder as f32 * unit);
            (*first, *gap) = ((step as f32 - 0.5 - short) * inverse, short - rounding_up(step));
        }
    }

    /// The offsets that suit `slope`: from the first, up to but not including the second. They lie in `0..1`,
    /// so that zero stays zero.
    fn offsets(&self, slope: f64) -> (f64, f64) {
        let gap = |&(x, level): &(f64, f64)| level - x * slope;
        let (low, high) = (
            self.at_least.iter().map(gap).fold(0.0, f64::max),
            self.below.iter().map(gap).fold(0.999, f64::min),
        );
        let Some(&last) = self.gaps.last() else { return (low, high) };

        let error = (self.exact - slope) as f32;
        let first = last + self.firsts[self.firsts.len() - 1] * error;
        let (mut least, mut most) = ([first; 8], [first; 8]);
        let mut note = |gaps: &[f32], firsts: &[f32]| {
            for (((least, most), gap), x) in least.iter_mut().zip(&mut most).zip(gaps).zip(firsts) {
                let gap = gap + x * error;
                (*least, *most) =
                    (if gap < *least { gap } else { *least }, if gap > *most { gap } else { *most });
            }
        };
        let ((gaps, spare_gaps), (firsts, spare_firsts)) =
            (self.gaps.as_chunks::<8>(), self.firsts.as_chunks::<8>());
        gaps.iter().zip(firsts).for_each(|(gaps, firsts)| note(gaps, firsts));
        note(spare_gaps, spare_firsts);
        let (least, most) = (least.into_iter().fold(first, f32::min), most.into_iter().fold(first, f32::max));
        // Each gap is a few roundings from its true value. What the error of the slope adds is under 2^-11.
        let doubt = (2.0 * self.largest_term + 1.0 / 2048.0) * 4.0 * f64::from(f32::EPSILON);
        (low.max(0.5 + f64::from(most) + doubt), high.min(0.5 + f64::from(least) + slope - doubt))
    }

    fn line(&self, slope: f32, rest: f32) -> Option<Line> {
        // Rounding the inner sum, which is under 2, moves it by less than this.
        let margin = if rest == 0.0 { 0.0 } else { f64::from(f32::EPSILON) / 1.99 };
        let (low, high) = self.offsets(f64::from(slope) + f64::from(rest));
        let offset = ((low + high) / 2.0) as f32;
        (low + margin..high - margin).contains(&offset.into()).then_some(Line { slope, rest, offset })
    }

    /// Rounding the slope down keeps both parts positive, and so the result monotonic.
    fn split_line(&self, slope: f64) -> Option<Line> {
        let upper = (slope as f32).next_down();
        (upper > 0.0).then(|| self.line(upper, (slope - f64::from(upper)) as f32))?
    }

    /// The room between the offsets is a concave function of the slope.
    fn search(&self) -> Option<Line> {
        let room = |slope: f64| {
            let (low, high) = self.offsets(slope);
            high - low
        };
        let (mut low, mut high) = (self.exact * (1.0 - 3e-7), self.exact * (1.0 + 3e-7));
        for _ in 0..16 {
            let (left, right) = (low + (high - low) * 0.45, low + (high - low) * 0.55);
            (low, high) = if room(left) < room(right) { (left, high) } else { (low, right) };
        }
        self.split_line(low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both functions are monotonic, so the inputs on either side of each step decide.
    #[test]
    fn a_line_is_right_at_every_step() {
        let (mut rng, mut staircase, mut found) = (fastrand::Rng::with_seed(0), Staircase::default(), 0);
        for trial in 0..3000 {
            let multiplier = rng.i64(1 << 30..1 << 31) & -1 << if trial % 4 == 0 { rng.u32(..31) } else { 0 };
            let factor = Factor { multiplier, shift: rng.i64(29..52), double: rng.bool() };
            let (reach, zero) = (1 << rng.u32(4..29), rng.i64(-128..128));
            let (one, other) = (rng.i64(-reach..reach), rng.i64(-reach..reach));
            let (input, bounds) = (Range(one.min(other), one.max(other)), Range(-128 - zero, 127 - zero));
            let bounds = if trial % 3 == 0 { Range(bounds.1.min(rng.i64(0..9)), bounds.1) } else { bounds };
            let Some(Line { slope, rest, offset }) = staircase.fit(factor, input, bounds, rng.bool()) else {
                continue;
            };
            found += 1;
            let ties = |step: i64| {
                let (mut low, mut high) = (input.0, input.1);
                while low < high {
                    let middle = (low + high) >> 1;
                    (low, high) =
                        if factor.apply(middle) < step { (middle + 1, high) } else { (low, middle) };
                }
                [low - 1, low]
            };
            for x in (bounds.0..=bounds.1)
                .flat_map(ties)
                .chain([0, input.0, input.1])
                .map(|x| x.clamp(input.0, input.1))
            {
                let inner = (x as f32).mul_add(rest, offset.copysign(x as f32));
                let got = ((x as f32).mul_add(slope, inner) as i64).clamp(bounds.0, bounds.1);
                assert_eq!(got, factor.apply(x).clamp(bounds.0, bounds.1), "{factor:?} of {x}");
            }
        }
        assert!(found > 2000, "{found}");
    }
}
