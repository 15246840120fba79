//! TOSA's fixed-point scaling as one term, and its lowering to 32-bit multiplies.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Body, Id, Kind, Op, Range, Term};
use crate::index::Index;

/// The factor `multiplier / 2^shift`, with `0 <= multiplier < 2^31` and `1 <= shift <= 62`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    pub multiplier: i64,
    pub shift: i64,
    /// Whether the product is first rounded to 31 fewer bits. That only matters for longer shifts.
    pub double: bool,
}

/// A layer has a factor for each channel, and its term is hashed each time that a body is rebuilt.
impl Hash for Factor {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_i64(self.multiplier);
    }

    fn hash_slice<H: Hasher>(factors: &[Self], hasher: &mut H) {
        hasher.write_i64(factors.iter().fold(0, |hash: i64, it| hash.rotate_left(5) ^ it.multiplier));
    }
}

impl Factor {
    /// The scaled value. It never decreases as `value` grows.
    pub fn apply(self, value: i64) -> i64 {
        (value * self.multiplier + self.rounding(value < 0)) >> self.shift
    }

    /// What is added to the product before the shift.
    pub(super) fn rounding(self, negative: bool) -> i64 {
        let nudge = if self.rounds_twice() { 1 << 30 } else { 0 };
        ((1 << self.shift) >> 1) + if negative { -nudge } else { nudge }
    }

    pub(super) fn rounds_twice(self) -> bool {
        self.double && self.shift > 31
    }
}

/// `clamp(factors[channel].apply(value), bounds)` of a 32-bit value. Before the clamp it fits 32 bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rescale {
    pub value: Id,
    pub factors: Arc<[Factor]>,
    pub channel: Index,
    pub bounds: Range,
}

impl Rescale {
    /// Bounds on the scaled value before the clamp.
    pub fn image(factors: &[Factor], input: Range) -> Range {
        Range::of(factors.iter().flat_map(|factor| [factor.apply(input.0), factor.apply(input.1)]))
    }
}

impl Body {
    pub fn rescale(&mut self, mut rescale: Rescale) -> Id {
        let first = rescale.factors[0];
        if rescale.factors.iter().all(|&factor| factor == first) {
            (rescale.factors, rescale.channel) = (Arc::new([first]), Index::default());
            if first.multiplier % (1 << first.shift) == 0 && !first.rounds_twice() {
                let product = self.with(Op::Mul, rescale.value, first.multiplier >> first.shift);
                return self.clamp(product, rescale.bounds);
            }
        }
        rescale.bounds = Rescale::image(&rescale.factors, self.range(rescale.value)).clamped(rescale.bounds);
        let range = rescale.bounds;
        self.insert(Term::Rescale(rescale), Kind::I32, range)
    }

    /// A rescale in terms of integer operations.
    pub(super) fn lower_rescale(&mut self, rescale: &Rescale) -> Id {
        let scaled = self
            .rescale_narrow(rescale)
            .or_else(|| self.rescale_high(rescale))
            .or_else(|| self.rescale_q31(rescale))
            .unwrap_or_else(|| self.scale_wide(rescale.value, &rescale.factors, &rescale.channel));
        let scaled = self.convert(scaled, Kind::I32);
        self.clamp(scaled, self.binding_bounds(rescale))
    }

    /// The bounds, opened on each side where no value reaches past them.
    fn binding_bounds(&self, rescale: &Rescale) -> Range {
        let (image, bounds) = (Rescale::image(&rescale.factors, self.range(rescale.value)), rescale.bounds);
        let any = Kind::I32.range();
        Range(
            if bounds.0 > image.0 { bounds.0 } else { any.0 },
            if bounds.1 < image.1 { bounds.1 } else { any.1 },
        )
    }

    fn per_factor(&mut self, rescale: &Rescale, value: impl Fn(Factor) -> i64) -> Id {
        self.parameter(Kind::I32, rescale.factors.iter().map(|&factor| value(factor)), &rescale.channel)
    }

    /// -1 where double rounding nudges the other way, unless the clamp hides all such values.
    fn negative(&mut self, rescale: &Rescale) -> Option<Id> {
        let matters = rescale.bounds.0 < 0 && self.range(rescale.value).0 < 0;
        (matters && rescale.factors.iter().any(|factor| factor.rounds_twice())).then(|| {
            let sign = self.with(Op::Shr, rescale.value, 31);
            let twice = self.per_factor(rescale, |factor| -i64::from(factor.rounds_twice()));
            self.apply(Op::And, &[sign, twice])
        })
    }

    /// One factor whose multiplier has so few significant bits that the product fits 32.
    fn rescale_narrow(&mut self, rescale: &Rescale) -> Option<Id> {
        let [factor] = rescale.factors[..] else { return None };
        let spare = i64::from(factor.multiplier.trailing_zeros()).min(factor.shift - 1).min(30);
        let largest =
            self.range(rescale.value).magnitude() as i64 * factor.multiplier + factor.rounding(false);
        if largest >> spare > i32::MAX.into() || factor.shift - spare > 31 {
            return None;
        }
        let product = self.with(Op::Mul, rescale.value, factor.multiplier >> spare);
        let mut sum = self.with(Op::Add, product, factor.rounding(false) >> spare);
        if let Some(negative) = self.negative(rescale) {
            let nudge = self.with(Op::And, negative, -(1 << (31 - spare)));
            sum = self.apply(Op::Add, &[sum, nudge]);
        }
        Some(self.with(Op::Shr, sum, factor.shift - spare))
    }

    /// `value << (least - shift)` for the factors whose shift is under `least`, if it always fits.
    fn raised(&mut self, rescale: &Rescale, least: i64) -> Option<Id> {
        let most = rescale.factors.iter().map(|factor| (least - factor.shift).max(0)).max()?;
        let range = self.range(rescale.value);
        Range(range.0 << most.min(31), range.1 << most.min(31)).within(Kind::I32.range()).then_some(())?;
        (most < 31).then(|| {
            let amount = self.per_factor(rescale, |factor| (least - factor.shift).max(0));
            self.apply(Op::Shl, &[rescale.value, amount])
        })
    }

    /// Single rounding: the product's low half lies wholly below the rounding bit.
    fn rescale_high(&mut self, rescale: &Rescale) -> Option<Id> {
        if rescale.factors.iter().any(|factor| factor.rounds_twice() && factor.multiplier != 0) {
            return None;
        }
        let value = self.raised(rescale, 33)?;
        let multiplier = self.per_factor(rescale, |factor| factor.multiplier);
        let high = self.apply(Op::MulHigh, &[value, multiplier]);
        Some(self.rounding_shift(rescale, high, 32, 1))
    }

    /// Double rounding: a rounding doubling multiply, then a shift with ties away from zero.
    fn rescale_q31(&mut self, rescale: &Rescale) -> Option<Id> {
        let highest = self.range(rescale.value).1.max(0);
        let fits = |factor: &Factor| {
            let sum = (highest * factor.multiplier + factor.rounding(false)) >> 31;
            factor.shift <= 31 || factor.double && sum <= i32::MAX.into()
        };
        rescale.factors.iter().all(fits).then_some(())?;
        let value = self.raised(rescale, 31)?;
        let multiplier = self.per_factor(rescale, |factor| factor.multiplier);
        let mut product = self.apply(Op::MulQ31, &[value, multiplier]);
        if let Some(negative) = self.negative(rescale) {
            product = self.apply(Op::Add, &[product, negative]);
        }
        Some(self.rounding_shift(rescale, product, 31, 0))
    }

    /// Shifts out, rounding half up, the bits that remain after `done`; at least `least` of them.
    fn rounding_shift(&mut self, rescale: &Rescale, value: Id, done: i64, least: i64) -> Id {
        let remaining = move |factor: Factor| (factor.shift - done).max(least);
        let half = self.per_factor(rescale, |factor| (1 << remaining(factor)) >> 1);
        let amount = self.per_factor(rescale, remaining);
        let sum = self.apply(Op::Add, &[value, half]);
        self.apply(Op::Shr, &[sum, amount])
    }

    /// The definition itself, in 64 bits.
    pub fn scale_wide(&mut self, value: Id, factors: &[Factor], channel: &Index) -> Id {
        let mut list =
            |of: fn(Factor) -> i64| self.parameter(Kind::I64, factors.iter().map(|&f| of(f)), channel);
        let (multiplier, shift) = (list(|f| f.multiplier), list(|f| f.shift));
        let (below, above) = (list(|f| f.rounding(true)), list(|f| f.rounding(false)));
        let negative = self.with(Op::Less, value, 0);
        let rounding = self.apply(Op::Select, &[negative, below, above]);
        let value = self.convert(value, Kind::I64);
        let product = self.apply(Op::Mul, &[value, multiplier]);
        let sum = self.apply(Op::Add, &[product, rounding]);
        self.apply(Op::Shr, &[sum, shift])
    }
}
