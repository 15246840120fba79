//! Kernels without an anchor: element-wise work and copies.

use tosac_opt::expr::{Body, Id, Term};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Kernel, KernelGraph};
use tosac_opt::layout::VECTOR_PIXELS;

use super::blocked::block_tiles;
use super::spread::{moved, spread};
use super::{Rows, Schedule};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Level, Statement};

/// Bodies with at most this many terms handle several vectors in each round of their loop.
const SHORT_BODY: usize = 12;
/// The same for packed vectors, whose sign extensions and literals are terms but no work.
const SHORT_PACKED_BODY: usize = 20;
/// Up to this many terms, a kernel with enough points to repay the code interleaves several vectors.
const LONG_BODY: usize = 96;
/// The same where 32 registers hold more values. Without it, `pow` waits for its own results.
const LONG_BODY_IN_32: usize = 256;
const LEAST_CHAINED_POINTS: usize = 4096;
const LINE_BYTES: usize = 64;
const BYTES_AHEAD: usize = 1024;

/// The position of everything that `terms` read.
pub fn addresses(graph: &KernelGraph, body: &Body, terms: &[Id]) -> Vec<Index> {
    let address = |&id: &Id| match body.term(id) {
        Term::Load(tensor, at) => Some(graph.edge(*tensor).address(at)),
        Term::Parameter(_, index) | Term::Gather { base: index, .. } => Some(index.clone()),
        _ => None,
    };
    terms.iter().filter_map(address).collect()
}

/// Joins a map's neighbouring axes wherever no address needs a division for it, so that inner loops are long.
///
/// Parameters that repeat after a few elements are the exception, where those would leave vectors part empty.
pub fn merge_axes(graph: &KernelGraph, kernel: &mut Kernel, lanes: usize) {
    if !matches!(kernel.anchor, Anchor::None) {
        return;
    }
    let is_parameter = |id: &Id| matches!(kernel.body.term(*id), Term::Parameter(..));
    let (parameters, others): (Vec<Id>, Vec<Id>) = kernel.terms().into_iter().partition(is_parameter);
    let [parameters, mut all] = [parameters, others].map(|terms| addresses(graph, &kernel.body, &terms));
    let repeats = |index: &Index| {
        let short = |period: usize| period < 4 * lanes && !period.is_multiple_of(lanes);
        index.as_remainder().is_some_and(|(dividend, period)| dividend.complexity() == 0 && short(period))
    };
    all.push(graph.edge(kernel.destination).address(&kernel.coordinates));
    let cost = |shape: &[usize]| {
        let old = Index::linear(&Index::counters(0, shape), shape).coordinates(&kernel.shape);
        let parameters = parameters.iter().map(|index| index.at(&old)).filter(|index| !repeats(index));
        all.iter()
            .map(|address| address.at(&old))
            .chain(parameters)
            .map(|index| index.complexity())
            .sum::<usize>()
    };
    let edge = graph.edge(kernel.destination);
    if kernel.scatter.is_some() || edge.layout.block.is_some() && kernel.shape.len() == 4 {
        return;
    }
    let mut shape: Vec<usize> = kernel.shape.iter().copied().filter(|&extent| extent > 1).collect();
    for axis in (1..shape.len()).rev() {
        let mut merged = shape.clone();
        merged[axis - 1] *= merged.remove(axis);
        if cost(&merged) <= cost(&shape) {
            shape = merged;
        }
    }
    if shape.is_empty() {
        shape.push(1);
    }
    kernel.reshape(&shape);
}

pub struct Map {
    /// Whether the statements of a round's vectors take turns.
    chained: bool,
    /// The vectors in a round, of lanes and of packed elements.
    vectors: usize,
    packed_vectors: usize,
    /// Whether the result's lines are fetched early. A store that straddles two absent lines waits for each in turn.
    prefetches: bool,
}

impl Map {
    pub fn plan(job @ Job { kernel, target, .. }: Job) -> Self {
        let (terms, has_vectors, whole) =
            (kernel.terms().len(), target.widest() > 1, target.vectors.whole_accesses);
        let unrolls = !(target.small || whole);
        let longest = if target.vectors.registers >= 32 { LONG_BODY_IN_32 } else { LONG_BODY };
        let chained = has_vectors
            && unrolls
            && (SHORT_BODY + 1..=longest).contains(&terms)
            && kernel.shape.iter().product::<usize>() >= LEAST_CHAINED_POINTS;
        let (bytes, caches) = (job.edge(kernel.destination).bytes(), target.caches);
        let is_cached =
            caches.streams_from_bytes.is_some_and(|most| (caches.l1_bytes..most).contains(&bytes));
        Self {
            prefetches: is_cached && kernel.shape.len() == 1 && kernel.scatter.is_none(),
            chained,
            vectors: if chained || whole || has_vectors && terms <= SHORT_BODY { 4 } else { 1 },
            packed_vectors: if unrolls && terms <= SHORT_PACKED_BODY { 4 } else { 1 },
        }
    }

    /// Some rows of a kernel whose shape is a matrix.
    pub fn rows(&self, f: &Frame, b: &mut Builder, first: &Index, count: usize) {
        if f.kernel.shape[1] == 1 {
            return self.in_lanes(f, b, (&[first.clone(), Index::default()], 0), count);
        }
        b.repeat(count, |b, row| {
            b.tiles(f.kernel.shape[1], f.target.widest() * self.vectors, &mut |b, column, count| {
                self.in_lanes(f, b, (&[first.clone() + row.clone(), column], 1), count);
            });
        });
    }

    /// The `count` results from `first` on, one in each lane.
    fn in_lanes(&self, f: &Frame, b: &mut Builder, (first, axis): (&[Index], usize), count: usize) {
        let mut chains = Vec::new();
        for (start, span) in Span::cut(f.target, count) {
            let finish = |b: &mut Builder| f.finish(b, &moved(first, axis, start), axis, span, &[]);
            if self.chained { chains.push(b.block(finish)) } else { finish(b) }
        }
        b.interleave(chains);
    }
}

impl Schedule for Map {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        if f.fills_blocks() {
            return block_tiles(f.job, b, VECTOR_PIXELS, &mut |b, cells| {
                cells.iter().for_each(|(at, span)| f.finish(b, at, 3, *span, &[]));
            });
        }
        let (axis, in_pairs) = (f.kernel.shape.len() - 1, f.kernel.scatter.is_none() && f.shuffles_lookups());
        let packed = f.packed_width(axis).map_or(0, |width| width * self.packed_vectors);
        spread(f.kernel, b, (axis, packed.max(f.target.widest() * self.vectors)), &mut |b, first, count| {
            if self.prefetches {
                let place = f.output(first);
                let (size, lines) = (place.storage.size(), count * place.storage.size() / LINE_BYTES);
                for line in 0..lines {
                    b.push(Statement::Prefetch(
                        place.plus((BYTES_AHEAD + line * LINE_BYTES) / size),
                        Level::First,
                    ));
                }
            }
            let mut done = 0;
            while let Some(packed) = f.finish_packed(b, &moved(first, axis, done), axis, count - done) {
                done += packed;
            }
            let pair = Span { lanes: f.target.widest(), count: 2 * f.target.widest(), parts: 2 };
            while in_pairs && count - done >= pair.count {
                f.finish(b, &moved(first, axis, done), axis, pair, &[]);
                done += pair.count;
            }
            self.in_lanes(f, b, (&moved(first, axis, done), axis), count - done);
        });
    }
}

impl Rows for Map {
    fn emit_row(&self, f: &Frame, b: &mut Builder, image: &Index, row: &Index) {
        b.repeat(f.kernel.shape[2], |b, column| {
            b.tiles(f.kernel.shape[3], f.target.widest() * self.vectors, &mut |b, channel, count| {
                self.in_lanes(f, b, (&[image.clone(), row.clone(), column.clone(), channel], 3), count);
            });
        });
    }
}
