//! Kernels without an anchor: element-wise work and copies.

use tosac_opt::expr::{Body, Id, Term};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Kernel, KernelGraph};
use tosac_opt::layout::{VECTOR_PIXELS, border};

use super::Context;
use super::body::Point;
use super::run::Origin;

/// Bodies with at most this many terms handle several vectors in each round of their loop.
const SHORT_BODY: usize = 12;
/// The same for packed vectors, whose sign extensions and literals are terms but no work.
const SHORT_PACKED_BODY: usize = 20;
/// Up to this many terms, a kernel with enough points to repay the code interleaves several vectors.
const LONG_BODY: usize = 96;
const LEAST_CHAINED_POINTS: usize = 4096;

/// The position of everything that `terms` read.
pub fn addresses(graph: &KernelGraph, body: &Body, terms: &[Id]) -> Vec<Index> {
    let address = |&id: &Id| match body.term(id) {
        Term::Load(tensor, at) => Some(graph.edge(*tensor).address(at)),
        Term::Parameter(_, index) | Term::Gather { base: index, .. } => Some(index.clone()),
        _ => None,
    };
    terms.iter().filter_map(address).collect()
}

/// Joins neighbouring axes wherever no address needs a division for it, so that inner loops are long.
///
/// Parameters that repeat after a few elements are the exception, where those would leave vectors part empty.
pub fn merge_axes(graph: &KernelGraph, kernel: &mut Kernel, lanes: usize) {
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

impl Context<'_> {
    pub(super) fn map(&mut self) {
        if self.fills_blocks() {
            return self.block_tiles(VECTOR_PIXELS, &mut |cx, cells| {
                cells.iter().for_each(|(at, span)| cx.finish(at, 3, *span, &[]));
            });
        }
        let (axis, lanes) = (self.kernel.shape.len() - 1, self.target.widest());
        let terms = self.kernel.terms().len();
        let unrolls = !(self.target.small || self.target.vectors.whole_accesses);
        let chained = lanes > 1
            && unrolls
            && (SHORT_BODY + 1..=LONG_BODY).contains(&terms)
            && self.kernel.shape.iter().product::<usize>() >= LEAST_CHAINED_POINTS;
        let vectors = if chained || self.target.vectors.whole_accesses || lanes > 1 && terms <= SHORT_BODY {
            4
        } else {
            1
        };
        let packed_vectors = if unrolls && terms <= SHORT_PACKED_BODY { 4 } else { 1 };
        let round = self.packed_width(axis).map_or(0, |width| width * packed_vectors).max(lanes * vectors);
        self.spread(axis, round, &mut |cx, first, count| {
            let from = |start: usize| {
                let mut at = first.to_vec();
                at[axis] = first[axis].clone() + start;
                at
            };
            let mut done = 0;
            while let Some(packed) = cx.finish_packed(&from(done), axis, count - done) {
                done += packed;
            }
            let mut chains = Vec::new();
            for (start, span) in cx.spans(count - done) {
                if chained {
                    cx.b.open();
                }
                cx.finish(&from(done + start), axis, span, &[]);
                chains.extend(chained.then(|| cx.b.close()));
            }
            cx.b.interleave(chains);
        });
    }

    /// Fills the sides of the destination's halo with the result, which is a literal.
    pub(super) fn halo(&mut self, [top, bottom, left, right]: [usize; 4]) {
        let kernel = self.kernel;
        let blocked = self.graph.edge(kernel.destination).layout.block.is_some();
        self.tasks(&[], |cx, _| {
            for (start, size) in border(&kernel.shape, &[[0, 0], [top, bottom], [left, right], [0, 0]]) {
                // Unless there are blocks, a row's pixels follow each other.
                let (columns, run) = if blocked { (size[2], size[3]) } else { (1, size[2] * size[3]) };
                cx.points(&[size[0], size[1], columns], &[], &mut |cx, pixel| {
                    if let (Term::Literal(bits), false) = (kernel.body.term(kernel.result), blocked) {
                        let at = pixel.iter().zip(&start).map(|(at, &start)| at.clone() + start);
                        let at: Vec<Index> = at.chain([Index::default()]).collect();
                        return cx.write_run(&cx.destination(&at), Origin::Literal(*bits), run);
                    }
                    cx.tiles(run, cx.target.widest(), &mut |cx, first, count| {
                        let span = cx.spans(count)[0].1;
                        let mut at: Vec<Index> =
                            pixel.iter().zip(&start).map(|(at, &start)| at.clone() + start).collect();
                        at.push(first + span.lane());
                        let point = Point { at: &at, span, part: 0, arguments: &[] };
                        let value = cx.evaluate(&kernel.body, kernel.result, point);
                        let place = cx.destination(&at);
                        cx.store(&place, span, &[value], None);
                    });
                });
            }
        });
    }
}
