//! Which output channel is in which lane of a contraction's accumulators, and where its weights are.

use tosac_opt::expr::Term;
use tosac_opt::index::Index;
use tosac_target::Target;

use crate::emit::Span;
use crate::job::Job;

/// From this many products in a sum, narrowing the results costs too little to restrict the tiles for.
const DEEP: usize = 256;

/// How channels lie in vectors. It follows from the weights and the result's type, so that every shape of a model
/// reads the same packed weights, whatever its tiles.
#[derive(Clone, Copy)]
pub struct Panels {
    pub lanes: usize,
    /// The most vectors in a span.
    pub parts: usize,
    /// Whether even a short span has that many.
    pub whole: bool,
    /// The channels of a panel, whose weights take turns. A tile takes one panel or, for few pixels, several.
    pub width: Option<usize>,
    /// Whether the last channels fill no more than half a vector, and two pixels share that.
    pub twins: bool,
}

impl Panels {
    pub fn of(job: Job, depth: usize) -> Self {
        let (target, size, kernel) = (job.target, job.result_storage().size(), job.kernel);
        let reads = || {
            kernel
                .terms()
                .into_iter()
                .any(|id| matches!(kernel.body.term(id), Term::Load(..) | Term::Gather { .. }))
        };
        let parts = match size {
            _ if target.widest() == 1 || target.vectors.whole_accesses => 1,
            3.. => 1,
            _ if target.packs_fours() && depth >= DEEP => 1,
            1 if target.packs_fours() && !reads() => 4,
            _ => 2,
        };
        Self { lanes: target.lanes_for(kernel.shape[3]), parts, whole: false, width: None, twins: false }
    }

    /// The spans of `count` channels, each with its first channel.
    pub fn spans(self, count: usize) -> Vec<(usize, Span)> {
        let (mut spans, mut first) = (Vec::new(), 0);
        while first < count {
            let fills = |&parts: &usize| {
                parts <= self.parts && (self.whole || count - first > (parts - 1) * self.lanes)
            };
            let parts = [4, 2].into_iter().find(fills).unwrap_or(1);
            spans.push((
                first,
                Span { lanes: self.lanes, count: (count - first).min(parts * self.lanes), parts },
            ));
            first += parts * self.lanes;
        }
        spans
    }

    /// Whether the last vector of a block of `count` channels is shared by two pixels.
    pub fn ends_in_twins(self, count: usize) -> bool {
        self.twins && !count.is_multiple_of(self.lanes)
    }

    /// How many vectors hold `count` channels.
    pub fn vectors(self, count: usize) -> usize {
        count.div_ceil(self.lanes).next_multiple_of(if self.whole { self.parts } else { 1 })
    }

    /// The channel in each lane of each panel.
    pub fn channels(self, target: &Target, count: usize) -> Vec<Vec<Option<usize>>> {
        let lanes = |(first, span): (usize, Span)| {
            let period = if self.ends_in_twins(span.count) { self.lanes / 2 } else { usize::MAX };
            span.elements(target).map(move |it| (it % period < span.count).then_some(first + it % period))
        };
        let lanes: Vec<_> = self.spans(count).into_iter().flat_map(lanes).collect();
        lanes.chunks(self.width.expect("a tile has been chosen")).map(<[_]>::to_vec).collect()
    }

    /// Lanes from the start of the weights to those of vector `column` in one of `rounds`, for the `count` channels
    /// from `first` on.
    pub fn position(
        self,
        (first, count): (&Index, usize),
        column: usize,
        round: Index,
        rounds: usize,
    ) -> Index {
        let width = self.width.expect("a tile has been chosen");
        let start = column * self.lanes / width * width;
        let vectors = self.vectors(width.min(count - start));
        (first.clone() + start) * rounds + round * (vectors * self.lanes) + (column * self.lanes - start)
    }
}
