//! Cheaper formulas for a rescale, each proven equal to it before it is used.
//!
//! A rescale to 8 bits is a staircase with a few hundred steps, and a quantized sum has 65,536 cases. Both are
//! small enough to search for a short formula that is right at every step, or in every case.

use super::staircase::{Line, Staircase};
use super::{Body, Factor, Id, Kind, Op, Range, Rescale, Term};

/// The most steps on either side of zero that are worth fitting a line to.
const MAX_STEPS: u64 = 512;
/// The most values of each operand of a sum.
const MAX_CASES: i64 = 256;

impl Body {
    /// A rescale as a conversion, one or two fused multiply-adds, and a conversion back.
    /// `inputs` bounds the value for each factor, or is empty.
    pub(super) fn rescale_in_floats(&mut self, rescale: &Rescale, inputs: &[Range]) -> Option<Id> {
        let input = self.range(rescale.value).union(Range(0, 0));
        let image = Rescale::image(&rescale.factors, input);
        if rescale.bounds.magnitude() > MAX_STEPS || image.magnitude() > 1 << 30 {
            return None;
        }
        let (mut staircase, mut two_parts) = (Staircase::default(), false);
        let fit = |(channel, &factor): (usize, &Factor)| {
            let input = inputs.get(channel).map_or(input, |own| own.clamped(input));
            let line = staircase.fit(factor, input, rescale.bounds, two_parts)?;
            two_parts |= line.rest != 0.0;
            Some(line)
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
        let sign = if *op == Op::Sub { -1 } else { 1 };
        let largest = Rescale::image(&[*factor], self.range(rescale.value)).magnitude() + 2;
        let shift = 30u32.checked_sub(largest.ilog2()).filter(|_| left.len() > 1 && right.len() > 1)?;
        let slope = |values: &[i64]| {
            let rise = (values[values.len() - 1] - values[0]) as f64 / (values.len() - 1) as f64;
            (rise * factor.multiplier as f64 * 2f64.powi(shift as i32 - factor.shift as i32)).round() as i64
        };
        let (p, q) = (slope(&left), slope(&right) * sign);

        // Each case bounds `r`. Only those near the tightest bound can matter when `p` and `q` move a little.
        const MOVES: [i64; 7] = [0, 1, -1, 2, -2, 3, -3];
        const NEAR: i64 = 12 * MAX_CASES;
        let (mut floors, mut ceilings, Range(bottom, top)) = (Vec::new(), Vec::new(), rescale.bounds);
        let (mut highest, mut lowest) = (i64::MIN + NEAR, i64::MAX - NEAR);
        for (i, &a) in (0..).zip(&left) {
            for (j, &b) in (0..).zip(&right) {
                let wanted = factor.apply(Kind::I32.wrap(a + sign * b)).max(bottom).min(top);
                let least = (wanted << shift) - i * p - j * q;
                let most = least + (1 << shift) - 1;
                if least >= highest - NEAR && wanted > bottom {
                    highest = highest.max(least);
                    floors.push((least, i, j));
                }
                if most <= lowest + NEAR && wanted < top {
                    lowest = lowest.min(most);
                    ceilings.push((most, i, j));
                }
            }
        }
        floors.retain(|case| case.0 >= highest - NEAR);
        ceilings.retain(|case| case.0 <= lowest + NEAR);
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
