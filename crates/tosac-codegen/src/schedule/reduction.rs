//! Reductions, with the lanes across the results or along the reduced axis, whichever loads less.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::Reduction;
use tosac_opt::layout::VECTOR_PIXELS;

use super::Context;
use super::blocked::Cell;
use super::body::Point;
use super::map::addresses;
use super::memory::Span;
use crate::loops::{Expr, Statement, Var};

/// Independent accumulators, to hide the latency of combining.
const ACCUMULATORS: usize = 4;
/// Windows up to this size are written out.
const UNROLLED_POINTS: usize = 9;

impl Context<'_> {
    pub(super) fn reduction(&mut self, reduction: &Reduction) {
        let shape = &self.kernel.shape;
        let axis = shape.iter().rposition(|&extent| extent > 1).unwrap_or(shape.len() - 1);
        let (inner, length) =
            (shape.len() + reduction.extents.len() - 1, reduction.extents[reduction.extents.len() - 1]);
        let reads = addresses(self.graph, &reduction.body, &reduction.body.needed(&[reduction.term]));
        let lanes = self.target.widest() as f64;
        // Loads for one term, when the lanes run along a counter with this extent.
        let cost = |counter: usize, extent: usize| {
            let each =
                |read: &Index| if matches!(read.stride(counter as u32), Some(0 | 1)) { 1.0 } else { lanes };
            (1.0 + reads.iter().map(each).sum::<f64>()) / lanes.min(extent as f64)
        };
        let folding_lanes = lanes / reduction.extents.iter().product::<usize>() as f64;
        if cost(axis, shape[axis]) <= cost(inner, length) + folding_lanes {
            self.across(reduction, axis);
        } else {
            self.along(reduction, axis);
        }
    }

    fn identity(&mut self, reduction: &Reduction, lanes: usize) -> Var {
        let point = Point { at: &[], span: Span::SCALAR, part: 0, arguments: &[] };
        let identity = self.evaluate(&reduction.body, reduction.identity, point);
        self.b.splat(identity, lanes)
    }

    fn combine(&mut self, reduction: &Reduction, a: Var, b: Var) -> Var {
        self.evaluate(
            &reduction.body,
            reduction.combine,
            Point { at: &[], span: Span::SCALAR, part: 0, arguments: &[a, b] },
        )
    }

    fn accumulate(&mut self, reduction: &Reduction, accumulator: Var, term: Var) {
        let combined = self.combine(reduction, accumulator, term);
        self.b.push(Statement::Set(accumulator, Expr::Copy(combined)));
    }

    /// The terms for a span whose lanes run along `axis` from `at`.
    fn terms(
        &mut self,
        reduction: &Reduction,
        mut at: Vec<Index>,
        axis: usize,
        first: Index,
        span: Span,
    ) -> Var {
        at[axis] = at[axis].clone() + first + span.lane();
        let term =
            self.evaluate(&reduction.body, reduction.term, Point { at: &at, span, part: 0, arguments: &[] });
        self.b.splat(term, span.lanes)
    }

    /// Each lane is a result of its own.
    fn across(&mut self, reduction: &Reduction, axis: usize) {
        if self.fills_blocks() {
            return self.block_tiles(VECTOR_PIXELS, &mut |cx, cells| cx.reduce_cells(reduction, cells, 3));
        }
        let short = reduction.extents.iter().product::<usize>() <= UNROLLED_POINTS;
        let vectors = if short && !self.target.vectors.whole_accesses { 1 } else { ACCUMULATORS };
        self.spread(axis, self.target.widest() * vectors, &mut |cx, first, count| {
            let cell = |(start, span): (usize, Span)| {
                let mut at = first.to_vec();
                at[axis] = first[axis].clone() + start;
                (at, span)
            };
            let cells: Vec<Cell> = cx.spans(count).into_iter().map(cell).collect();
            cx.reduce_cells(reduction, &cells, axis);
        });
    }

    fn reduce_cells(&mut self, reduction: &Reduction, cells: &[Cell], axis: usize) {
        let (extents, points) = (&reduction.extents, reduction.extents.iter().product::<usize>());
        let term = |cx: &mut Self, inner: &[Index], (at, span): &Cell| {
            cx.terms(reduction, [at, inner].concat(), axis, Index::default(), *span)
        };
        let mut results = Vec::new();
        for cell in cells {
            if points <= UNROLLED_POINTS {
                let terms: Vec<Var> =
                    (0..points).map(|at| term(self, &Index::from(at).coordinates(extents), cell)).collect();
                results.extend(terms.into_iter().reduce(|a, b| self.combine(reduction, a, b)));
            } else {
                let identity = self.identity(reduction, cell.1.lanes);
                results.push(self.b.accumulator(identity));
            }
        }
        if points > UNROLLED_POINTS {
            self.points(extents, &[], &mut |cx, inner| {
                for (&accumulator, cell) in results.iter().zip(cells) {
                    let term = term(cx, inner, cell);
                    cx.accumulate(reduction, accumulator, term);
                }
            });
        }
        cells.iter().zip(results).for_each(|((at, span), result)| self.finish(at, axis, *span, &[result]));
    }

    /// The lanes share one result's terms, and are folded together at the end.
    fn along(&mut self, reduction: &Reduction, axis: usize) {
        let (&length, outer) = reduction.extents.split_last().expect("something is reduced");
        let lanes = self.target.lanes_for(length);
        let vectors = if length >= 2 * ACCUMULATORS * lanes { ACCUMULATORS } else { 1 };
        self.spread(axis, 1, &mut |cx, first, _| {
            let identity = cx.identity(reduction, lanes);
            let accumulators: Vec<Var> = (0..vectors).map(|_| cx.b.accumulator(identity)).collect();
            cx.points(outer, first, &mut |cx, outer| {
                cx.tiles(length, lanes * vectors, &mut |cx, start, count| {
                    for (&accumulator, skipped) in accumulators.iter().zip((0..count).step_by(lanes)) {
                        let span = Span { lanes, count: lanes.min(count - skipped), paired: false };
                        let at = [outer, &[Index::default()]].concat();
                        let mut term = cx.terms(reduction, at, outer.len(), start.clone() + skipped, span);
                        if span.count < lanes {
                            let whole = Span { count: lanes, ..span };
                            let numbers = cx.position(whole.lane(), whole, 0);
                            let real = cx.b.with(Op::Less, numbers, span.count as i64);
                            term = cx.b.apply(Op::Select, &[real, term, identity]);
                        }
                        cx.accumulate(reduction, accumulator, term);
                    }
                });
            });
            let mut folded =
                accumulators.into_iter().reduce(|a, b| cx.combine(reduction, a, b)).unwrap_or(identity);
            for distance in (0..lanes.ilog2()).rev().map(|level| 1 << level) {
                let swapped = cx.b.shuffle(folded, folded, (0..lanes).map(|lane| lane ^ distance).collect());
                folded = cx.combine(reduction, folded, swapped);
            }
            let result = cx.b.lane(folded, 0);
            cx.finish(first, axis, Span::SCALAR, &[result]);
        });
    }
}
