//! Cheaper formulas for a rescale, each proven equal to it before it is used.
//!
//! A rescale to 8 bits is a staircase with a few hundred steps, and a quantized sum has 65,536 cases. Both are
//! small enough to search for a short formula that is right at every step, or in every case.

use super::{Body, Factor, Id, Kind, Op, Range, Rescale, Term};

/// The most steps on either side of zero that are worth fitting a line to.
const MAX_STEPS: u64 = 512;
/// The most values of each operand of a sum.
const MAX_CASES: i64 = 256;

/// `x · slope + offset`, rounded once to `f32`. With a `rest`, `x · rest + offset` is rounded first.
#[derive(Clone, Copy)]
struct Line {
    slope: f32,
    rest: f32,
    offset: f32,
}

/// What a line must do to have a staircase as its integer part: at `x`, be at least, or below, `level`.
#[derive(Default)]
struct Staircase {
    at_least: Vec<(f64, f64)>,
    below: Vec<(f64, f64)>,
}

impl Staircase {
    /// The magnitudes of `factor.apply(x)`, clamped to `bounds`, against the magnitudes of `x` in `input`.
    fn new(factor: Factor, input: Range, bounds: Range) -> Self {
        let mut staircase = Self::default();
        let sides = [
            (bounds.0.max(0) + 1..=bounds.1, input, factor.rounding(false)),
            (
                (-bounds.1).max(0) + 1..=-bounds.0,
                Range(-input.1, -input.0),
                (1 << factor.shift) - 1 - factor.rounding(true),
            ),
        ];
        for (steps, inputs, rounding) in sides.into_iter().filter(|side| side.1.1 >= 0) {
            let (smallest, largest) = (inputs.0.max(0) as u64, inputs.1 as u64);
            for step in steps {
                // Values from half a unit in the last place under `step` round up to it.
                let level = (step as f64 + f64::from((step as f32).next_down())) / 2.0;
                let needed = (i128::from(step) << factor.shift) - i128::from(rounding);
                let first = u64::try_from(needed).ok().filter(|_| factor.multiplier > 0);
                let first = first.map_or(u64::MAX, |needed| needed.div_ceil(factor.multiplier as u64));
                let as_float = |x: u64| f64::from(x as f32);
                staircase
                    .below
                    .extend((first > smallest).then(|| (as_float((first - 1).min(largest)), level)));
                if first > largest {
                    break;
                }
                staircase.at_least.push((as_float(first.max(smallest)), level));
            }
        }
        staircase
    }

    /// The offsets that suit `slope`: from the first, up to but not including the second. They lie in `0..1`,
    /// so that zero stays zero. The arithmetic is exact for an `f32` slope.
    fn offsets(&self, slope: f64) -> (f64, f64) {
        let gap = |&(x, level): &(f64, f64)| level - x * slope;
        let (larger, smaller) =
            (|a: f64, b: f64| if b > a { b } else { a }, |a: f64, b: f64| if b < a { b } else { a });
        (self.at_least.iter().map(gap).fold(0.0, larger), self.below.iter().map(gap).fold(0.999, smaller))
    }

    fn line(&self, slope: f32, rest: f32) -> Option<Line> {
        // Rounding the inner sum, which is under 2, moves it by less than this.
        let margin = if rest == 0.0 { 0.0 } else { f64::from(f32::EPSILON) / 1.99 };
        let (low, high) = self.offsets(f64::from(slope) + f64::from(rest));
        let offset = ((low + high) / 2.0) as f32;
        (low + margin..high - margin).contains(&offset.into()).then_some(Line { slope, rest, offset })
    }

    fn fit(&self, factor: Factor) -> Option<Line> {
        let exact = factor.multiplier as f64 / 2f64.powi(factor.shift as i32);
        let near = exact as f32;
        let slopes = [near, near.next_down(), near.next_up(), near.next_down().next_down()];
        slopes.into_iter().filter(|&slope| slope >= 0.0).find_map(|slope| self.line(slope, 0.0)).or_else(
            || {
                // The room between the offsets is a concave function of the slope.
                let room = |slope: f64| {
                    let (low, high) = self.offsets(slope);
                    high - low
                };
                let (mut low, mut high) = (exact * (1.0 - 3e-7), exact * (1.0 + 3e-7));
                for _ in 0..16 {
                    let (left, right) = (low + (high - low) * 0.45, low + (high - low) * 0.55);
                    (low, high) = if room(left) < room(right) { (left, high) } else { (low, right) };
                }
                // Rounding the slope down keeps both parts positive, and so the result monotonic.
                let slope = (low as f32).next_down();
                self.line(slope, (low - f64::from(slope)) as f32)
            },
        )
    }
}

impl Body {
    /// A rescale as a conversion, one or two fused multiply-adds, and a conversion back.
    /// `inputs` bounds the value for each factor, or is empty.
    pub(super) fn rescale_in_floats(&mut self, rescale: &Rescale, inputs: &[Range]) -> Option<Id> {
        let input = self.range(rescale.value).union(Range(0, 0));
        let image = Rescale::image(&rescale.factors, input);
        if rescale.bounds.magnitude() > MAX_STEPS || image.magnitude() > 1 << 30 {
            return None;
        }
        let fit = |(channel, &factor): (usize, &Factor)| {
            let input = inputs.get(channel).map_or(input, |own| own.clamped(input));
            Staircase::new(factor, input, rescale.bounds).fit(factor)
        };
        let lines: Vec<Line> = rescale.factors.iter().enumerate().map(fit).collect::<Option<_>>()?;
        let mut list = |part: fn(&Line) -> f32| {
            self.parameter(Kind::F32, lines.iter().map(|line| part(line).to_bits().into()), &rescale.channel)
        };
        let (slope, rest, mut offset) =
            (list(|line| line.slope), list(|line| line.rest), list(|line| line.offset));
        let x = self.convert(rescale.value, Kind::F32);
        if rescale.bounds.0 < 0 {
            // Conversion rounds towards zero, so a negative value is the mirror image of a positive one.
            let sign = self.with(Op::And, rescale.value, i32::MIN.into());
            let bits = self.apply(Op::Bitcast(Kind::I32), &[offset]);
            let signed = self.apply(Op::Or, &[bits, sign]);
            offset = self.apply(Op::Bitcast(Kind::F32), &[signed]);
        }
        if lines.iter().any(|line| line.rest != 0.0) {
            offset = self.apply(Op::Fma, &[x, rest, offset]);
        }
        let scaled = self.apply(Op::Fma, &[x, slope, offset]);
        // Past the steps that were fitted, the line may be a little off.
        let slack = |bound: i64| bound.abs() / 1024 + 1;
        let range = Range(image.0 - slack(image.0), image.1 + slack(image.1));
        let whole = self.insert(Term::Apply(Op::Convert(Kind::I32), vec![scaled]), Kind::I32, range);
        Some(self.clamp(whole, rescale.bounds))
    }

    /// The narrow term that `id` is a function of, and the function's value for each of that term's.
    fn tabulate(&self, id: Id, depth: usize) -> Option<(Id, Vec<i64>)> {
        let range = self.range(id);
        if range.1.checked_sub(range.0)? < MAX_CASES {
            return Some((id, (range.0..=range.1).collect()));
        }
        let (leaf, values) = self.tabulate(*self.term(id).operands().first()?, depth.checked_sub(1)?)?;
        let apply = |value: i64| match self.term(id) {
            Term::Rescale(it) if it.factors.len() == 1 => {
                Some(it.factors[0].apply(value).clamp(it.bounds.0, it.bounds.1))
            }
            Term::Apply(op, operands) if operands.len() == 2 => {
                op.evaluate(self.kind(id), value, self.as_int(operands[1])?)
            }
            _ => None,
        };
        Some((leaf, values.into_iter().map(apply).collect::<Option<_>>()?))
    }

    /// The rescaled sum or difference of two rescaled 8-bit values, as `(a · p + b · q + r) >> shift`.
    pub(super) fn rescale_sum(&mut self, rescale: &Rescale) -> Option<Id> {
        let ([factor], Term::Apply(op @ (Op::Add | Op::Sub), operands)) =
            (&rescale.factors[..], self.term(rescale.value))
        else {
            return None;
        };
        let ((a, left), (b, right)) = (self.tabulate(operands[0], 4)?, self.tabulate(operands[1], 4)?);
        let exact =
            |i: usize, j: usize| factor.apply(op.evaluate(Kind::I32, left[i], right[j]).unwrap_or_default());
        let largest = Rescale::image(&[*factor], self.range(rescale.value)).magnitude() + 2;
        let shift = 30u32.checked_sub(largest.ilog2()).filter(|_| left.len() > 1 && right.len() > 1)?;
        let slope = |values: &[i64]| {
            let rise = (values[values.len() - 1] - values[0]) as f64 / (values.len() - 1) as f64;
            (rise * factor.multiplier as f64 * 2f64.powi(shift as i32 - factor.shift as i32)).round() as i64
        };
        let (p, q) = (slope(&left), slope(&right) * if *op == Op::Sub { -1 } else { 1 });

        // Each case bounds `r`. Only those near the tightest bound can matter when `p` and `q` move a little.
        const MOVES: [i64; 7] = [0, 1, -1, 2, -2, 3, -3];
        let (mut floors, mut ceilings) = (Vec::new(), Vec::new());
        for (i, j) in (0..left.len()).flat_map(|i| (0..right.len()).map(move |j| (i, j))) {
            let (wanted, i, j) = (exact(i, j).clamp(rescale.bounds.0, rescale.bounds.1), i as i64, j as i64);
            let least = (wanted << shift) - i * p - j * q;
            floors.extend((wanted > rescale.bounds.0).then_some((least, i, j)));
            ceilings.extend((wanted < rescale.bounds.1).then_some((least + (1 << shift) - 1, i, j)));
        }
        let (highest, lowest) = (floors.iter().max()?.0, ceilings.iter().min()?.0);
        floors.retain(|case| case.0 >= highest - 12 * MAX_CASES);
        ceilings.retain(|case| case.0 <= lowest + 12 * MAX_CASES);
        let (p, q, r) = MOVES.into_iter().flat_map(|dp| MOVES.map(|dq| (dp, dq))).find_map(|(dp, dq)| {
            let bound = |&(bound, i, j): &(i64, i64, i64)| bound - i * dp - j * dq;
            let r = floors.iter().map(bound).max()?;
            (r <= ceilings.iter().map(bound).min()?).then_some((p + dp, q + dq, r))
        })?;
        let (spans, starts) =
            ([left.len() as i64 - 1, right.len() as i64 - 1], [self.range(a).0, self.range(b).0]);
        let corners = Range::of([r, r + spans[0] * p, r + spans[1] * q, r + spans[0] * p + spans[1] * q]);
        corners.within(Kind::I32.range()).then_some(())?;
        let products = [self.with(Op::Mul, a, p), self.with(Op::Mul, b, q)];
        let sum = self.apply(Op::Add, &products);
        let sum = self.with(Op::Add, sum, r - starts[0] * p - starts[1] * q);
        let scaled = self.with(Op::Shr, sum, shift.into());
        Some(self.clamp(scaled, rescale.bounds))
    }
}
