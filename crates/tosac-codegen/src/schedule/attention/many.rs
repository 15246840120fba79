//! Attention with a query in each lane. Keys and values are read where they lie, an element at a time, and the
//! softmax never leaves its lane.

use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::Attention;

use super::{Stretch, Task, floats, sums};
use crate::emit::lanes::transpose;
use crate::emit::products::multiply_add;
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Type, Var};
use crate::schedule::Schedule;

/// Keys whose weights stay in the nearest cache while they meet every part of the values.
const KEYS_AT_ONCE: usize = 64;
const MOST_ROWS: usize = 12;

pub struct Many<'a> {
    it: &'a Attention,
    lanes: usize,
    /// Queries in a task.
    width: usize,
}

/// The scratch of a task. Each is rows of a number for each query.
struct Tile<'a> {
    task: Task<'a>,
    head: Index,
    first: Index,
    count: usize,
    lanes: usize,
    vectors: usize,
    /// Keys, or elements of a value, whose sums are in registers together.
    rows: usize,
    queries: &'a Place,
    scores: &'a Place,
    results: &'a Place,
}

impl<'a> Many<'a> {
    pub fn plan(job: Job, it: &'a Attention) -> Self {
        let (tokens, lanes) = (it.queries.shape[2], job.target.lanes_for(it.queries.shape[2]));
        let most = if job.target.vectors.registers >= 32 { 4 } else { 2 };
        let vectors = tokens.div_ceil(lanes);
        Self { it, lanes, width: vectors.div_ceil(vectors.div_ceil(most)) * lanes }
    }
}

impl Schedule for Many<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self { it, lanes, width } = *self;
        let ([batch, heads, tokens, size], elements) = (it.queries.shape, it.values.shape[3]);
        let [queries, scores, results] = [size, it.length(), elements].map(|rows| floats(f, b, rows * width));
        let turned = floats(f, b, lanes * lanes);
        b.tasks(&[batch, heads, tokens.div_ceil(width)], |b, at| {
            b.tile(at[2].clone(), tokens, width, &mut |b, first, count| {
                let (shared, vectors) = (at[1].div_rem(heads / it.keys.shape[1]).0, count.div_ceil(lanes));
                let free = f.target.vectors.registers - vectors - 2;
                let tile = Tile {
                    task: Task::new((f, it), b, [at[0].clone(), shared], (&first, count)),
                    head: at[1].clone(),
                    first,
                    count,
                    lanes,
                    vectors,
                    rows: (free / vectors).min(MOST_ROWS),
                    queries: &queries,
                    scores: &scores,
                    results: &results,
                };
                tile.turn_queries(b);
                let largest = sums(b, vectors, lanes, f32::NEG_INFINITY);
                tile.task.stretches.iter().for_each(|stretch| tile.score(b, stretch, &largest));
                let (totals, zeros) = (sums(b, vectors, lanes, 0.0), sums(b, vectors, lanes, 0.0));
                b.repeat(elements, |b, row| tile.put(b, &results, row, &zeros));
                tile.task.stretches.iter().for_each(|stretch| tile.weigh(b, stretch, &largest, &totals));
                tile.finish(b, &totals, &turned);
            });
        });
    }
}

impl Tile<'_> {
    fn pitch(&self) -> usize {
        self.vectors * self.lanes
    }

    fn get(&self, b: &mut Builder, rows: &Place, row: impl Into<Index>) -> Vec<Var> {
        let row = rows.plus(row.into() * self.pitch());
        (0..self.vectors)
            .map(|at| b.load(row.plus(at * self.lanes), Format::Element, self.lanes, self.lanes))
            .collect()
    }

    fn put(&self, b: &mut Builder, rows: &Place, row: impl Into<Index>, vectors: &[Var]) {
        let row = rows.plus(row.into() * self.pitch());
        vectors.iter().enumerate().for_each(|(at, &vector)| b.store(row.plus(at * self.lanes), vector));
    }

    /// Spare lanes repeat the last query.
    fn turn_queries(&self, b: &mut Builder) {
        let (view, lanes) = (&self.task.it.queries, self.lanes);
        b.tiles(self.count, lanes, &mut |b, query, queries| {
            b.tiles(view.shape[3], lanes, &mut |b, element, elements| {
                let row = |at: usize| {
                    let token = self.first.clone() + query.clone() + at.min(queries - 1);
                    let place = self.task.element(b, view, [self.head.clone(), token, element.clone()], None);
                    b.load(place, Format::Element, lanes, elements)
                };
                let rows: Vec<Var> = (0..lanes).map(row).collect();
                for (at, column) in transpose(b, &rows).into_iter().take(elements).enumerate() {
                    b.store(self.queries.plus((element.clone() + at) * self.pitch() + query.clone()), column);
                }
            });
        });
    }

    /// Every sum of row `r` gains its lanes of `vectors` times the element at `place(r)`.
    fn round(
        &self,
        b: &mut Builder,
        sums: &[Var],
        vectors: &[Var],
        place: impl Fn(&mut Builder, usize) -> Place,
    ) {
        for (row, sums) in sums.chunks(self.vectors).enumerate() {
            let place = place(b, row);
            let element = b.load(place, Format::Element, 1, 1);
            sums.iter().zip(vectors).for_each(|(&sum, &vector)| multiply_add(b, None, sum, element, vector));
        }
    }

    fn score(&self, b: &mut Builder, stretch: &Stretch, largest: &[Var]) {
        let (task, [.., extent, size]) = (&self.task, stretch.keys.shape);
        let rest = if stretch.is_whole { extent % self.rows } else { 1 };
        let sizes: Vec<usize> =
            [self.rows, rest].into_iter().filter(|it| (1..=extent).contains(it)).collect();
        b.steps(stretch.seen, &sizes, &mut |b, key, keys| {
            let dots = sums(b, keys * self.vectors, self.lanes, 0.0);
            let first = task.element(
                b,
                stretch.keys,
                [task.shared.clone(), Index::default(), Index::default()],
                Some(key),
            );
            let stride = stretch.keys.position.stride(2).unwrap_or(0) as usize;
            b.repeat(size, |b, element| {
                let queries = self.get(b, self.queries, element.clone());
                self.round(b, &dots, &queries, |_, row| first.plus(element.clone() + row * stride));
            });
            let position = b.apply(Op::Add, &[stretch.start, key]);
            let scores = b.further(self.scores, position, self.pitch());
            for (row, dots) in dots.chunks(self.vectors).enumerate() {
                let score = |(at, &dot)| self.masked(b, stretch, dot, (position, row), at);
                let vectors: Vec<Var> = dots.iter().enumerate().map(score).collect();
                self.put(b, &scores, row, &vectors);
                vectors.iter().zip(largest).for_each(|(&score, &largest)| b.update(largest, Op::Max, score));
            }
        });
    }

    /// The scores of one vector of queries, for the key that is `row` after `position`.
    fn masked(
        &self,
        b: &mut Builder,
        stretch: &Stretch,
        dot: Var,
        (position, row): (Var, usize),
        vector: usize,
    ) -> Var {
        let (task @ Task { f, it, .. }, first) = (&self.task, vector * self.lanes);
        let span = Span::single(self.lanes, self.lanes.min(self.count - first));
        let bias = it.bias.as_ref().map(|bias| {
            let at = [self.head.clone(), row.into(), self.first.clone() + first + span.lane()];
            let place = task.element(b, bias, at, Some(position));
            f.load(b, &place, span, 0, false)
        });
        let mut score = task.evaluate(b, it.score, &[dot, bias.unwrap_or(dot)]);
        if it.causal && stretch.is_new || it.window > 0 {
            let lanes = f.position(
                b,
                Span::single(self.lanes, self.lanes).lane(),
                Span::single(self.lanes, self.lanes),
                0,
            );
            let apart = b.apply(Op::Sub, &[position, task.position]);
            // The lane of the query whose own key this is.
            let own = b.with(Op::Add, apart, row as i64 - first as i64);
            let past_window = b.with(Op::Add, own, it.window as i64);
            let unseen = [
                (it.causal && stretch.is_new).then(|| b.apply(Op::Less, &[lanes, own])),
                (it.window > 0).then(|| b.apply(Op::LessEqual, &[past_window, lanes])),
            ];
            let never = b.literal(Type { kind: Kind::F32, lanes: 1 }, f32::NEG_INFINITY.to_bits().into());
            score = unseen
                .into_iter()
                .flatten()
                .fold(score, |score, mask| b.apply(Op::Select, &[mask, never, score]));
        }
        score
    }

    /// Turns scores into weights, and adds the weighted values to the results.
    fn weigh(&self, b: &mut Builder, stretch: &Stretch, largest: &[Var], totals: &[Var]) {
        let (task, [first, end]) = (&self.task, stretch.seen);
        let scores = |b: &mut Builder, key: Var| {
            let position = b.apply(Op::Add, &[stretch.start, key]);
            b.further(self.scores, position, self.pitch())
        };
        let beyond = b.with(Op::Add, end, KEYS_AT_ONCE as i64 - 1);
        b.steps([first, beyond], &[KEYS_AT_ONCE], &mut |b, first, keys| {
            let next = b.with(Op::Add, first, keys as i64);
            let block = [first, b.apply(Op::Min, &[next, end])];
            b.steps(block, &[1], &mut |b, key, _| {
                let place = scores(b, key);
                let scores = self.get(b, &place, 0usize);
                let weight = |(&score, &largest)| task.evaluate(b, task.it.weight, &[score, largest]);
                let weights: Vec<Var> = scores.iter().zip(largest).map(weight).collect();
                self.put(b, &place, 0usize, &weights);
                weights.iter().zip(totals).for_each(|(&weight, &total)| b.update(total, Op::Add, weight));
            });
            b.tiles(stretch.values.shape[3], self.rows, &mut |b, element, rows| {
                let so_far: Vec<Var> =
                    (0..rows).flat_map(|row| self.get(b, self.results, element.clone() + row)).collect();
                let sums: Vec<Var> = so_far.into_iter().map(|sum| b.accumulator(sum)).collect();
                b.steps(block, &[1], &mut |b, key, _| {
                    let place = scores(b, key);
                    let weights = self.get(b, &place, 0usize);
                    self.round(b, &sums, &weights, |b, row| {
                        let at = [task.shared.clone(), Index::default(), element.clone() + row];
                        task.element(b, stretch.values, at, Some(key))
                    });
                });
                for (row, sums) in sums.chunks(self.vectors).enumerate() {
                    self.put(b, self.results, element.clone() + row, sums);
                }
            });
        });
    }

    /// Each square of the results turns into `turned`, whose rows the kernel's own terms then take.
    fn finish(&self, b: &mut Builder, totals: &[Var], turned: &Place) {
        let (task @ Task { f, it, .. }, lanes, width) =
            (&self.task, self.lanes, self.task.it.values.shape[3]);
        let totals: Vec<Var> = totals.iter().map(|&total| b.current(total)).collect();
        // This puts the division before the loop.
        totals.iter().for_each(|&total| _ = task.evaluate(b, it.result, &[total, total]));
        b.repeat(width, |b, row| {
            let sums = self.get(b, self.results, row.clone());
            let result = |(&sum, &total)| task.evaluate(b, it.result, &[sum, total]);
            let results: Vec<Var> = sums.iter().zip(&totals).map(result).collect();
            self.put(b, self.results, row, &results);
        });
        b.tiles(self.count, lanes, &mut |b, query, queries| {
            b.tiles(width, lanes, &mut |b, element, elements| {
                let row = |at: usize| {
                    let row = element.clone() + at.min(elements - 1);
                    b.load(
                        self.results.plus(row * self.pitch() + query.clone()),
                        Format::Element,
                        lanes,
                        lanes,
                    )
                };
                let rows: Vec<Var> = (0..lanes).map(row).collect();
                for (at, column) in transpose(b, &rows).into_iter().take(queries).enumerate() {
                    b.store(turned.plus(at * lanes), column);
                }
                b.repeat(queries, |b, at| {
                    let result = b.load(turned.plus(at.clone() * lanes), Format::Element, lanes, lanes);
                    let token = self.first.clone() + query.clone() + at;
                    let at = [task.image.clone(), token, self.head.clone(), element.clone()];
                    f.finish(b, &at, 3, Span::single(lanes, elements), &[result]);
                });
            });
        });
    }
}
