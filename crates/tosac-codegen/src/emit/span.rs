//! Consecutive elements, and how they sit in vectors.

use tosac_opt::index::Index;
use tosac_target::Target;

/// The counter that runs over the elements of a span. No loop has its number.
pub const LANE: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub lanes: usize,
    pub count: usize,
    /// One vector holds the elements in order. Two or four hold them in the target's pair order.
    pub parts: usize,
}

impl Span {
    pub const SCALAR: Self = Self::single(1, 1);

    pub const fn single(lanes: usize, count: usize) -> Self {
        Self { lanes, count, parts: 1 }
    }

    /// Cuts `count` elements into spans of one vector, each with its first element.
    pub fn cut(target: &Target, count: usize) -> Vec<(usize, Self)> {
        let widest = target.widest();
        let span = |count: usize| Self::single(if count == 1 { 1 } else { target.lanes_for(count) }, count);
        (0..count).step_by(widest).map(|first| (first, span(widest.min(count - first)))).collect()
    }

    /// The position of each element after the first.
    pub fn lane(self) -> Index {
        Index::counter(LANE as usize, self.count)
    }

    /// Which element is in a lane of one of the vectors.
    pub fn element(self, target: &Target, part: usize, lane: usize) -> usize {
        target.vectors.pair_order.element_among(self.parts, self.lanes, part, lane)
    }

    /// The element in each lane, vector after vector. Those from `count` on do not exist.
    pub fn elements(self, target: &Target) -> impl Iterator<Item = usize> {
        (0..self.parts * self.lanes).map(move |at| self.element(target, at / self.lanes, at % self.lanes))
    }
}
