//! Reductions, with the lanes across the results or along the reduced axis, whichever loads less.
//!
//! Floats are folded in an order that follows from the reduction's extents alone. A short last extent goes term by
//! term. A longer one is dealt out to 16 chains in turn; chain `i` is joined with `i + 8`, and what is left in the same way at
//! the distances 4, 2 and 1.

use tosac_ir::DType;
use tosac_opt::expr::{Id, Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::Reduction;
use tosac_opt::layout::VECTOR_PIXELS;

use super::Schedule;
use super::blocked::{Cell, block_tiles};
use super::map::addresses;
use super::spread::{moved, spread};
use crate::emit::{Frame, Point, Span};
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Statement, Var};

/// Independent accumulators, to hide the latency of combining.
const ACCUMULATORS: usize = 4;
/// Windows up to this size are written out, and a last extent up to this size has one chain.
const UNROLLED_POINTS: usize = 9;
const CHAINS: usize = 16;
/// The chains that one pass across the results takes.
const CHAINS_AT_ONCE: usize = 4;
/// Results of at most this many vectors of terms are folded several at a time, even if registers are short.
const SHORT_ROW: usize = 8;

pub struct Fold<'a> {
    it: &'a Reduction,
    /// The last axis of the results that is longer than one.
    axis: usize,
    /// Whether the lanes share one result's terms. Otherwise each is a result of its own.
    along: bool,
    /// Whether the terms go to [`CHAINS`] chains.
    chained: bool,
    /// Whether one vector's terms are too many for the cache to hold from one group of chains to the next.
    streams: bool,
    /// The length and the number of the vectors in a round.
    lanes: usize,
    vectors: usize,
    /// The results in a tile.
    results: usize,
    /// What is summed, and a constant that each term adds to it.
    term: (Id, i64),
}

impl<'a> Fold<'a> {
    pub fn plan(job: Job, it: &'a Reduction) -> Self {
        Self::choose(job, it, false)
    }

    /// For a kernel with one result for each row, and rows that are long enough for the lanes to run along them.
    pub fn of_rows(job: Job, it: &'a Reduction) -> Self {
        Self { axis: 0, ..Self::choose(job, it, true) }
    }

    fn choose(job: Job, it: &'a Reduction, along: bool) -> Self {
        let (shape, target, points) = (&job.kernel.shape, job.target, it.extents.iter().product::<usize>());
        let axis = shape.iter().rposition(|&extent| extent > 1).unwrap_or(shape.len() - 1);
        let (inner, length) = (shape.len() + it.extents.len() - 1, it.extents[it.extents.len() - 1]);
        let (reads, widest) =
            (addresses(job.graph, &it.body, &it.body.needed(&[it.term])), target.widest() as f64);
        // Loads for one term, when the lanes run along a counter with this extent.
        let cost = |counter: usize, extent: usize| {
            let each =
                |read: &Index| if matches!(read.stride(counter as u32), Some(0 | 1)) { 1.0 } else { widest };
            (1.0 + reads.iter().map(each).sum::<f64>()) / widest.min(extent as f64)
        };
        let ordered = it.body.kind(it.term) == Kind::F32 && target.is_roomy() && target.widest() > 1;
        let chained = ordered && length > UNROLLED_POINTS;
        let along = along
            || chained == ordered && cost(axis, shape[axis]) > cost(inner, length) + widest / points as f64;
        let lanes = if along && !chained { target.lanes_for(length) } else { target.widest() };
        let vectors = match (along, chained) {
            (true, true) => CHAINS / lanes,
            (true, false) if length < 2 * ACCUMULATORS * lanes => 1,
            (false, true) => target.vectors.registers / 8,
            (false, false) if points <= UNROLLED_POINTS && !target.vectors.whole_accesses => 1,
            _ => ACCUMULATORS,
        };
        let results = match along {
            true if target.is_roomy()
                && lanes > 1
                && (points <= SHORT_ROW * lanes
                    || 2 * ACCUMULATORS * vectors <= target.vectors.registers) =>
            {
                ACCUMULATORS
            }
            true => 1,
            false => lanes * vectors,
        };
        let streams = 4 * points * shape[axis].min(lanes * vectors) > target.caches.l2_bytes;
        let is_sum = it.body.kind(it.term) == Kind::I32 && it.body.as_apply(it.combine, Op::Add).is_some();
        let term = it.body.as_offset(it.term).filter(|_| is_sum).unwrap_or((it.term, 0));
        Self { it, axis, along, chained, streams, lanes, vectors, results, term }
    }

    fn scalar(&self, f: &Frame, b: &mut Builder, root: Id, arguments: &[Var]) -> Var {
        f.evaluate(b, &self.it.body, root, Point { at: &[], span: Span::SCALAR, part: 0, arguments })
    }

    fn identity(&self, f: &Frame, b: &mut Builder, lanes: usize) -> Var {
        let identity = self.scalar(f, b, self.it.identity, &[]);
        b.splat(identity, lanes)
    }

    fn start(&self, f: &Frame, b: &mut Builder, lanes: usize) -> Var {
        let identity = self.identity(f, b, lanes);
        b.accumulator(identity)
    }

    fn combine(&self, f: &Frame, b: &mut Builder, first: Var, second: Var) -> Var {
        self.scalar(f, b, self.it.combine, &[first, second])
    }

    fn accumulate(&self, f: &Frame, b: &mut Builder, accumulator: Var, term: Var) {
        let combined = self.combine(f, b, accumulator, term);
        b.push(Statement::Set(accumulator, Expr::Copy(combined)));
    }

    /// Joins the first half of `values` with the second, until one is left.
    fn halve(&self, f: &Frame, b: &mut Builder, mut values: Vec<Var>) -> Var {
        while values.len() > 1 {
            let upper = values.split_off(values.len() / 2);
            values = values
                .into_iter()
                .zip(upper)
                .map(|(lower, upper)| self.combine(f, b, lower, upper))
                .collect();
        }
        values[0]
    }

    /// The terms for a span whose lanes run along `axis` from `at`.
    fn terms(&self, f: &Frame, b: &mut Builder, mut at: Vec<Index>, axis: usize, span: Span) -> Var {
        at[axis] = at[axis].clone() + span.lane();
        let term =
            f.evaluate(b, &self.it.body, self.term.0, Point { at: &at, span, part: 0, arguments: &[] });
        b.splat(term, span.lanes)
    }

    fn finish(&self, f: &Frame, b: &mut Builder, (at, axis): (&[Index], usize), span: Span, total: Var) {
        let result = match Kind::I32
            .wrap(self.term.1.wrapping_mul(self.it.extents.iter().product::<usize>() as i64))
        {
            0 => total,
            added => b.with(Op::Add, total, added),
        };
        f.finish(b, at, axis, span, &[result]);
    }

    /// Each lane of `cells`, which run along `axis`, is a result of its own.
    fn across(&self, f: &Frame, b: &mut Builder, cells: &[Cell], axis: usize) {
        let (extents, points) = (&self.it.extents, self.it.extents.iter().product::<usize>());
        let term = |b: &mut Builder, inner: &[Index], (at, span): &Cell| {
            self.terms(f, b, [at, inner].concat(), axis, *span)
        };
        let start =
            |b: &mut Builder| cells.iter().map(|cell| self.start(f, b, cell.1.lanes)).collect::<Vec<Var>>();
        let add = |b: &mut Builder, inner: &[Index], sums: &[Var]| {
            for (&sum, cell) in sums.iter().zip(cells) {
                let term = term(b, inner, cell);
                self.accumulate(f, b, sum, term);
            }
        };
        let results = if points <= UNROLLED_POINTS {
            let result = |cell: &Cell| {
                let terms: Vec<Var> =
                    (0..points).map(|at| term(b, &Index::from(at).coordinates(extents), cell)).collect();
                terms.into_iter().reduce(|first, second| self.combine(f, b, first, second))
            };
            cells.iter().filter_map(result).collect()
        } else if !self.chained {
            // Integers may be joined in any order, so where results are few, each has several accumulators.
            let is_free =
                f.target.is_roomy() && self.it.body.kind(self.it.term) != Kind::F32 && cells[0].1.lanes > 1;
            let ways = if is_free { (2 * ACCUMULATORS / cells.len()).max(1) } else { 1 };
            let (&length, outer) = extents.split_last().expect("something is reduced");
            let sums: Vec<Vec<Var>> = (0..1 << ways.min(length).ilog2()).map(|_| start(b)).collect();
            b.points(outer, &[], &mut |b, outer| {
                b.tiles(length, sums.len(), &mut |b, first, count| {
                    (0..count).for_each(|way| add(b, &[outer, &[first.clone() + way]].concat(), &sums[way]));
                });
            });
            (0..cells.len()).map(|cell| self.halve(f, b, sums.iter().map(|it| it[cell]).collect())).collect()
        } else if self.streams {
            self.in_one_pass(f, b, cells, &term)
        } else {
            let (&length, outer) = extents.split_last().expect("something is reduced");
            // The chains from `first` on that are four apart.
            let pass = |b: &mut Builder, first: Index| -> Vec<Var> {
                let chains: Vec<Vec<Var>> = (0..CHAINS_AT_ONCE).map(|_| start(b)).collect();
                b.points(outer, &[], &mut |b, outer| {
                    b.tiles(length, CHAINS, &mut |b, round, _| {
                        for (number, sums) in chains.iter().enumerate() {
                            let position = round.clone() + number * (CHAINS / CHAINS_AT_ONCE) + first.clone();
                            b.below(&position, length, |b| {
                                add(b, &[outer, std::slice::from_ref(&position)].concat(), sums)
                            });
                        }
                    });
                });
                (0..cells.len())
                    .map(|cell| self.halve(f, b, chains.iter().map(|sums| sums[cell]).collect()))
                    .collect()
            };
            let both = |b: &mut Builder, half: &dyn Fn(&mut Builder, Index) -> Vec<Var>| {
                let totals = start(b);
                b.repeat(2, |b, number| {
                    half(b, number)
                        .into_iter()
                        .zip(&totals)
                        .for_each(|(it, &total)| self.accumulate(f, b, total, it));
                });
                totals
            };
            both(b, &|b, odd| both(b, &|b, upper| pass(b, upper * 2usize + odd.clone())))
        };
        cells
            .iter()
            .zip(results)
            .for_each(|((at, span), result)| self.finish(f, b, (at, axis), *span, result));
    }

    /// The same chains as in [`Self::across`], but all at once, in the scratch.
    fn in_one_pass(
        &self,
        f: &Frame,
        b: &mut Builder,
        cells: &[Cell],
        term: &dyn Fn(&mut Builder, &[Index], &Cell) -> Var,
    ) -> Vec<Var> {
        let (&length, outer) = self.it.extents.split_last().expect("something is reduced");
        let all = f.scratch(b, DType::F32, 4 * CHAINS * cells.len() * self.lanes);
        let place = |chain: Index, cell: usize| all.plus((chain * cells.len() + cell) * self.lanes);
        let get = |b: &mut Builder, chain: Index, cell: usize| {
            b.load(place(chain, cell), Format::Element, cells[cell].1.lanes, cells[cell].1.lanes)
        };
        let set = |b: &mut Builder, chain: &Index, value: &dyn Fn(&mut Builder, usize) -> Var| {
            for (cell, (_, span)) in cells.iter().enumerate() {
                let values = vec![value(b, cell)];
                b.push(Statement::Store {
                    place: place(chain.clone(), cell),
                    values,
                    count: span.lanes,
                    clamp: None,
                });
            }
        };
        b.repeat(CHAINS, |b, chain| set(b, &chain, &|b, cell| self.identity(f, b, cells[cell].1.lanes)));
        b.points(outer, &[], &mut |b, outer| {
            b.tiles(length, CHAINS, &mut |b, round, count| {
                b.repeat(count, |b, chain| {
                    set(b, &chain, &|b, cell| {
                        let term = term(b, &[outer, &[round.clone() + chain.clone()]].concat(), &cells[cell]);
                        let sum = get(b, chain.clone(), cell);
                        self.combine(f, b, sum, term)
                    });
                });
            });
        });
        let total = |cell: usize| {
            let chains = (0..CHAINS).map(|chain| get(b, chain.into(), cell)).collect();
            self.halve(f, b, chains)
        };
        (0..cells.len()).map(total).collect()
    }

    /// The terms of `count` results from `first` on, each folded into one vector.
    fn along(&self, f: &Frame, b: &mut Builder, first: &[Index], count: usize) -> Vec<Var> {
        let ((&length, outer), lanes) =
            (self.it.extents.split_last().expect("something is reduced"), self.lanes);
        let identity = self.identity(f, b, lanes);
        let accumulators: Vec<Var> = (0..count * self.vectors).map(|_| b.accumulator(identity)).collect();
        b.points(outer, first, &mut |b, outer| {
            b.tiles(length, lanes * self.vectors, &mut |b, start, count| {
                for (at, &accumulator) in accumulators.iter().enumerate() {
                    let (row, skipped) =
                        (moved(outer, self.axis, at / self.vectors), at % self.vectors * lanes);
                    let span = Span::single(lanes, lanes.min(count.saturating_sub(skipped)));
                    if span.count == 0 {
                        continue;
                    }
                    let mut term =
                        self.terms(f, b, [row, vec![start.clone() + skipped]].concat(), outer.len(), span);
                    if span.count < lanes {
                        let whole = Span::single(lanes, lanes);
                        let numbers = f.position(b, whole.lane(), whole, 0);
                        let real = b.with(Op::Less, numbers, span.count as i64);
                        term = b.apply(Op::Select, &[real, term, identity]);
                    }
                    self.accumulate(f, b, accumulator, term);
                }
            });
        });
        accumulators.chunks(self.vectors).map(|own| self.halve(f, b, own.to_vec())).collect()
    }

    /// Computes `count` results from `first` on, with the lanes along each one's terms.
    pub fn rows(&self, f: &Frame, b: &mut Builder, first: &[Index], count: usize) {
        let mut vectors = Vec::new();
        for done in (0..count).step_by(self.results) {
            vectors.extend(self.along(f, b, &moved(first, self.axis, done), self.results.min(count - done)));
        }
        let results = self.fold_lanes(f, b, vectors);
        let (span, results) = if count == 1 {
            (Span::SCALAR, b.lane(results, 0))
        } else {
            (Span::single(self.lanes, count), results)
        };
        self.finish(f, b, (first, self.axis), span, results);
    }

    /// Folds the lanes of each of `vectors`, upper half into lower, and gives the results in the lanes of one.
    fn fold_lanes(&self, f: &Frame, b: &mut Builder, mut vectors: Vec<Var>) -> Var {
        let (lanes, count) = (self.lanes, vectors.len());
        // Each result has `2 * half` lanes before a step, and `half` after it.
        for half in (0..lanes.ilog2()).rev().map(|level| 1usize << level) {
            let mut join = |pair: &[Var]| {
                let [lower, upper] = [0, half].map(|side| match *pair {
                    [only] if count == 1 => b.shuffle(only, only, (0..lanes).map(|it| it ^ side).collect()),
                    _ => b.shuffle(
                        pair[0],
                        pair[pair.len() - 1],
                        (0..lanes).map(|it| it + it / half * half + side).collect(),
                    ),
                });
                self.combine(f, b, lower, upper)
            };
            vectors = vectors.chunks(2).map(&mut join).collect();
        }
        vectors[0]
    }
}

impl Schedule for Fold<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        if self.along {
            return spread(f.kernel, b, (self.axis, self.results), &mut |b, first, count| {
                self.rows(f, b, first, count)
            });
        }
        if f.fills_blocks() {
            return block_tiles(f.job, b, VECTOR_PIXELS, &mut |b, cells| self.across(f, b, cells, 3));
        }
        spread(f.kernel, b, (self.axis, self.results), &mut |b, first, count| {
            let spans = Span::cut(f.target, count).into_iter();
            let cells: Vec<Cell> =
                spans.map(|(start, span)| (moved(first, self.axis, start), span)).collect();
            self.across(f, b, &cells, self.axis);
        });
    }
}
