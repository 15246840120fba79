//! Integer expressions over loop counters: the coordinates and addresses of tensor elements.
//!
//! An [`Index`] is a sum of scaled atoms in a normal form. Every counter has a known extent, so divisions
//! that a reshape or a blocked layout introduces often cancel, and what is left tells a schedule whether an
//! access is contiguous.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// A counter that takes the values `0..extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Counter {
    pub id: u32,
    pub extent: usize,
}

/// A term that is not linear in anything smaller. Dividends are never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Counter(Counter),
    Div(Arc<Index>, i64),
    Mod(Arc<Index>, i64),
    Clamp(Arc<Index>, i64, i64),
}

/// `constant + Σ coefficient · atom`, with the atoms sorted and distinct.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Counter(counter) => (0, counter.extent as i64 - 1),
            Self::Div(index, divisor) => (index.range().0 / divisor, index.range().1 / divisor),
            Self::Mod(_, modulus) => (0, modulus - 1),
            Self::Clamp(_, low, high) => (*low, *high),
        }
    }

    fn mentions(&self, id: u32) -> bool {
        match self {
            Self::Counter(counter) => counter.id == id,
            Self::Div(index, _) | Self::Mod(index, _) | Self::Clamp(index, ..) => index.mentions(id),
        }
    }
}

impl Index {
    /// The counter `id`, or zero if it takes only that value.
    pub fn counter(id: usize, extent: usize) -> Self {
        match extent {
            0 | 1 => Self::default(),
            _ => Self::atom(Atom::Counter(Counter { id: id as u32, extent })),
        }
    }

    /// One counter for each extent, numbered from `first`.
    pub fn counters(first: usize, extents: &[usize]) -> Vec<Self> {
        extents.iter().enumerate().map(|(axis, &extent)| Self::counter(first + axis, extent)).collect()
    }

    fn atom(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], constant: 0 }
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.constant
    }

    /// `(dividend, modulus)` if the index is nothing but a remainder.
    pub fn as_remainder(&self) -> Option<(&Self, usize)> {
        match &self.terms[..] {
            [(Atom::Mod(dividend, modulus), 1)] if self.constant == 0 => Some((dividend, *modulus as usize)),
            _ => None,
        }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Inclusive bounds on the value.
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, coefficient)| {
            let (a, b) = atom.range();
            let (a, b) = (a * coefficient, b * coefficient);
            (low + a.min(b), high + a.max(b))
        })
    }

    pub fn mentions(&self, id: u32) -> bool {
        self.terms.iter().any(|(atom, _)| atom.mentions(id))
    }

    /// How much the index grows when counter `id` grows by one, if that is always the same.
    pub fn stride(&self, id: u32) -> Option<i64> {
        let mut stride = 0;
        for (atom, coefficient) in self.terms.iter().filter(|(atom, _)| atom.mentions(id)) {
            stride += matches!(atom, Atom::Counter(_)).then_some(coefficient)?;
        }
        Some(stride)
    }

    /// The number of divisions and clamps, nested ones included.
    pub fn complexity(&self) -> usize {
        let cost = |atom: &Atom| match atom {
            Atom::Counter(_) => 0,
            Atom::Div(index, _) | Atom::Mod(index, _) | Atom::Clamp(index, ..) => 1 + index.complexity(),
        };
        self.terms.iter().map(|(atom, _)| cost(atom)).sum()
    }

    /// Replaces each counter for which `value` gives an index, and simplifies.
    pub fn substitute(&self, value: &dyn Fn(Counter) -> Option<Self>) -> Self {
        let mut sum = Self::from(self.constant);
        for (atom, coefficient) in &self.terms {
            let replaced = match atom {
                Atom::Counter(counter) => {
                    let Some(replaced) = value(*counter) else {
                        sum.add_term(atom.clone(), *coefficient);
                        continue;
                    };
                    replaced
                }
                Atom::Div(index, divisor) => index.substitute(value).div_rem(*divisor as usize).0,
                Atom::Mod(index, modulus) => index.substitute(value).div_rem(*modulus as usize).1,
                Atom::Clamp(index, low, high) => index.substitute(value).clamped(*low, *high),
            };
            sum = sum + replaced * *coefficient;
        }
        sum
    }

    /// Replaces counter `n` with `coordinates[n]`.
    pub fn at(&self, coordinates: &[Self]) -> Self {
        self.substitute(&|counter| coordinates.get(counter.id as usize).cloned())
    }

    /// Replaces counter `id` with a constant.
    pub fn fix(&self, id: u32, value: usize) -> Self {
        self.substitute(&|counter| (counter.id == id).then(|| Self::from(value)))
    }

    /// The quotient, rounded down, and the remainder.
    pub fn div_rem(&self, divisor: usize) -> (Self, Self) {
        let divisor = divisor.max(1) as i64;
        let (whole, rest) = self.split(divisor);
        if rest.range().1 < divisor {
            return (whole, rest);
        }
        // With `rest = factor · coarse + fine` and `fine < factor`, only `coarse` needs dividing.
        let factors = rest.terms.iter().map(|(_, coefficient)| gcd(coefficient.abs(), divisor));
        for factor in factors.filter(|&factor| factor > 1) {
            let (coarse, fine) = rest.split(factor);
            if fine.range().1 < factor {
                let (quotient, remainder) = coarse.div_rem((divisor / factor) as usize);
                return (whole + quotient, remainder * factor + fine);
            }
        }
        let rest = Arc::new(rest);
        (whole + Self::atom(Atom::Div(rest.clone(), divisor)), Self::atom(Atom::Mod(rest, divisor)))
    }

    /// `(whole, rest)` with `self = divisor · whole + rest` and the least value of `rest` in `0..divisor`.
    fn split(&self, divisor: i64) -> (Self, Self) {
        let (mut whole, rest): (Vec<_>, Vec<_>) =
            self.terms.iter().cloned().partition(|(_, coefficient)| coefficient % divisor == 0);
        whole.iter_mut().for_each(|(_, coefficient)| *coefficient /= divisor);
        let mut rest = Self { terms: rest, constant: self.constant };
        let carried = rest.range().0.div_euclid(divisor);
        rest.constant -= carried * divisor;
        (Self { terms: whole, constant: carried }, rest)
    }

    /// The nearest value in `low..=high`.
    pub fn clamped(&self, low: i64, high: i64) -> Self {
        let (least, most) = self.range();
        let (low, high) = (least.clamp(low, high), most.clamp(low, high));
        if (low, high) == (least, most) {
            self.clone()
        } else if low == high {
            Self::from(low)
        } else {
            Self::atom(Atom::Clamp(Arc::new(self.clone()), low, high))
        }
    }

    /// The row-major position of `coordinates` in `shape`.
    pub fn linear(coordinates: &[Self], shape: &[usize]) -> Self {
        let step = |sum: Self, (coordinate, &extent): (&Self, &usize)| sum * extent + coordinate.clone();
        coordinates.iter().zip(shape).fold(Self::default(), step)
    }

    /// The coordinates of this row-major position in `shape`.
    pub fn coordinates(&self, shape: &[usize]) -> Vec<Self> {
        let mut coordinates = vec![Self::default(); shape.len()];
        let mut rest = self.clone();
        let outermost = shape.iter().position(|&extent| extent > 1).unwrap_or(shape.len());
        for axis in (outermost..shape.len()).rev() {
            if axis == outermost {
                coordinates[axis] = rest.clone();
            } else {
                (rest, coordinates[axis]) = rest.div_rem(shape[axis]);
            }
        }
        coordinates
    }

    fn add_term(&mut self, atom: Atom, coefficient: i64) {
        match self.terms.binary_search_by(|(known, _)| known.cmp(&atom)) {
            Ok(at) if self.terms[at].1 == -coefficient => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 += coefficient,
            Err(at) => self.terms.insert(at, (atom, coefficient)),
        }
    }

    /// Turns one `k · c · (e / k) + c · (e % k)` back into `c · e`.
    fn recombined(mut self) -> Self {
        for (at, (atom, coefficient)) in self.terms.iter().enumerate() {
            let Atom::Mod(index, modulus) = atom else { continue };
            let quotient = (Atom::Div(index.clone(), *modulus), coefficient * modulus);
            if let Some(other) = self.terms.iter().position(|term| *term == quotient) {
                let whole = (**index).clone() * *coefficient;
                self.terms.remove(at.max(other));
                self.terms.remove(at.min(other));
                return self + whole;
            }
        }
        self
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl From<usize> for Index {
    fn from(constant: usize) -> Self {
        Self::from(constant as i64)
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        let other = other.into();
        self.constant += other.constant;
        if self.terms.is_empty() {
            self.terms = other.terms;
        } else {
            other.terms.into_iter().for_each(|(atom, coefficient)| self.add_term(atom, coefficient));
        }
        self.recombined()
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(other.into().mul(-1i64))
    }
}

impl Mul<i64> for Index {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        if factor == 0 {
            return Self::default();
        }
        self.terms.iter_mut().for_each(|(_, coefficient)| *coefficient *= factor);
        self.constant *= factor;
        self
    }
}

impl Mul<usize> for Index {
    type Output = Self;

    fn mul(self, factor: usize) -> Self {
        self * factor as i64
    }
}

/// Prints as a C expression, with counters called `i0`, `i1` and so on.
impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (atom, coefficient)) in self.terms.iter().enumerate() {
            f.write_str(match (at, *coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            if coefficient.abs() != 1 {
                write!(f, "{} * ", coefficient.abs())?;
            }
            match atom {
                Atom::Counter(counter) => write!(f, "i{}", counter.id),
                Atom::Div(index, divisor) => write!(f, "quot({index}, {divisor})"),
                Atom::Mod(index, modulus) => write!(f, "rem({index}, {modulus})"),
                Atom::Clamp(index, low, high) => write!(f, "clip({index}, {low}, {high})"),
            }?;
        }
        match self.constant {
            constant if self.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant if constant < 0 => write!(f, " - {}", -constant),
            constant => write!(f, " + {constant}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_and_its_inverse_cancel() {
        let position = Index::counter(0, 210);
        let shape = [2, 1, 3, 5, 7];
        assert_eq!(Index::linear(&position.coordinates(&shape), &shape), position);
        let coordinates = Index::counters(0, &shape);
        assert_eq!(Index::linear(&coordinates, &shape).coordinates(&shape), coordinates);
    }

    #[test]
    fn a_vector_inside_a_block_is_contiguous() {
        let channel = Index::counter(0, 12) * 8usize + Index::counter(1, 8);
        let (block, inside) = channel.div_rem(32);
        assert_eq!((block * 2048usize + inside).stride(1), Some(1));
    }

    #[test]
    fn simplification_keeps_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let extents = [rng.usize(1..7), rng.usize(1..7), rng.usize(1..7)];
            let weights = [rng.i64(-12..13), rng.i64(-12..13), rng.i64(-12..13)];
            let (offset, first, second) = (rng.i64(-20..20), rng.i64(1..13), rng.i64(1..7));
            let terms = Index::counters(0, &extents).into_iter().zip(weights);
            let sum = terms.fold(Index::from(offset), |sum, (counter, weight)| sum + counter * weight);
            let (quotient, remainder) = sum.div_rem(first as usize);
            let index = quotient.div_rem(second as usize).1 * 100i64 + remainder.clamped(1, 5);

            let point = extents.map(|extent| rng.i64(0..extent as i64));
            let value = offset + point.iter().zip(weights).map(|(x, weight)| x * weight).sum::<i64>();
            let want = value.div_euclid(first).rem_euclid(second) * 100 + value.rem_euclid(first).clamp(1, 5);
            assert_eq!(index.at(&point.map(Index::from)).as_constant(), Some(want), "{index}");
            assert!((index.range().0..=index.range().1).contains(&want), "{index}");
        }
    }
}
