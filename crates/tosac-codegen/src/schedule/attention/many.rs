//! Attention with a query in each lane. Keys and values are read where they lie, an element at a time, and the
//! softmax never leaves its lane.

use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::Attention;

use super::{Stretch, Task, floats, sums};
use crate::emit::lanes::transpose;
use crate::emit::products::{CACHE_LINE, multiply_add};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Level, Place, Statement, Type, Var};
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
                let rows = (free / vectors).min(MOST_ROWS);
                Task::run((f, it), b, [at[0].clone(), shared], (&first, count), |b, task| {
                    let (head, first, [queries, scores, results]) =
                        (at[1].clone(), first.clone(), [&queries, &scores, &results]);
                    Tile { task, head, first, count, lanes, vectors, rows, queries, scores, results }
                        .attend(b, &turned);
                });
            });
        });
    }
}

impl Tile<'_> {
    fn attend(&self, b: &mut Builder, turned: &Place) {
        let Self { task, vectors, lanes, .. } = self;
        self.turn_queries(b);
        let largest = sums(b, *vectors, *lanes, f32::NEG_INFINITY);
        task.stretches.iter().for_each(|stretch| self.score(b, stretch, &largest));
        let [totals, zeros] = [(); 2].map(|()| sums(b, *vectors, *lanes, 0.0));
        b.repeat(task.it.values.shape[3], |b, row| self.put(b, self.results, row, &zeros));
        task.stretches.iter().for_each(|stretch| self.weigh(b, stretch, &largest, &totals));
        self.finish(b, &totals, turned);
    }

    fn pitch(&self) -> usize {
        self.vectors * self.lanes
    }

    fn get(&self, b: &mut Builder, rows: &Place, row: Index) -> Vec<Var> {
        let row = rows.plus(row * self.pitch());
        (0..self.vectors)
            .map(|at| b.load(row.plus(at * self.lanes), Format::Element, self.lanes, self.lanes))
            .collect()
    }

    fn put(&self, b: &mut Builder, rows: &Place, row: Index, vectors: &[Var]) {
        let row = rows.plus(row * self.pitch());
        vectors.iter().enumerate().for_each(|(at, &vector)| b.store(row.plus(at * self.lanes), vector));
    }

    /// Spare lanes repeat the last query.
    fn turn_queries(&self, b: &mut Builder) {
        let (view, lanes) = (&self.task.it.queries, self.lanes);
        b.tiles(self.count, lanes, &mut |b, query, queries| {
            b.tiles(view.shape[3], lanes, &mut |b, element, elements| {
                let row = |at: usize| {
                    let token = self.first.clone() + query.clone() + at.min(queries - 1);
                    let place = self.task.element(view, [self.head.clone(), token, element.clone()]);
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
    fn round(&self, b: &mut Builder, sums: &[Var], vectors: &[Var], place: impl Fn(usize) -> Place) {
        for (row, sums) in sums.chunks(self.vectors).enumerate() {
            let element = b.load(place(row), Format::Element, 1, 1);
            sums.iter().zip(vectors).for_each(|(&sum, &vector)| multiply_add(b, None, sum, element, vector));
        }
    }

    fn score(&self, b: &mut Builder, stretch: &Stretch, largest: &[Var]) {
        let (task, size) = (&self.task, stretch.keys.shape[3]);
        b.steps(&stretch.seen, self.rows, &mut |b, key, keys| {
            let dots = sums(b, keys * self.vectors, self.lanes, 0.0);
            b.tiles(size, CACHE_LINE / 4, &mut |b, first, count| {
                // Rows may lie far apart, where the processor does not look ahead by itself.
                for row in 0..keys {
                    b.push(Statement::Prefetch(
                        task.of_key(stretch.keys, key.clone() + keys + row, first.clone()),
                        Level::First,
                    ));
                }
                b.repeat(count, |b, element| {
                    let element = first.clone() + element;
                    let queries = self.get(b, self.queries, element.clone());
                    self.round(b, &dots, &queries, |row| {
                        task.of_key(stretch.keys, key.clone() + row, element.clone())
                    });
                });
            });
            for (row, dots) in dots.chunks(self.vectors).enumerate() {
                let position = stretch.start.clone() + key.clone() + row;
                let vectors: Vec<Var> = dots
                    .iter()
                    .enumerate()
                    .map(|(at, &dot)| self.masked(b, dot, (&position, stretch.is_past), at))
                    .collect();
                self.put(b, self.scores, position, &vectors);
                vectors.iter().zip(largest).for_each(|(&score, &largest)| b.update(largest, Op::Max, score));
            }
        });
    }

    /// The scores of one vector of queries, for the key at `position`.
    fn masked(&self, b: &mut Builder, dot: Var, (position, is_past): (&Index, bool), vector: usize) -> Var {
        let (task @ Task { f, it, .. }, first) = (&self.task, vector * self.lanes);
        let (span, whole) = (
            Span::single(self.lanes, self.lanes.min(self.count - first)),
            Span::single(self.lanes, self.lanes),
        );
        let bias = it.bias.as_ref().map(|bias| {
            let at = [self.head.clone(), position.clone(), self.first.clone() + first + span.lane()];
            f.load(b, &task.element(bias, at), span, 0, false)
        });
        let score = task.evaluate(b, it.score, &[dot, bias.unwrap_or(dot)]);
        // The query whose own key this is, and the first for which it is too old.
        let own = position.clone() - task.position.clone();
        let edges = [
            (it.causal && !is_past).then(|| (own.clone(), false)),
            (it.window > 0).then(|| (own + it.window, true)),
        ];
        edges.into_iter().flatten().fold(score, |score, (edge, sees_below)| {
            let [queries, edge] = [whole.lane() + first, edge].map(|index| f.position(b, index, whole, 0));
            let never = b.literal(Type { kind: Kind::F32, lanes: 1 }, f32::NEG_INFINITY.to_bits().into());
            let is_below = b.apply(Op::Less, &[queries, edge]);
            b.apply(Op::Select, &if sees_below { [is_below, score, never] } else { [is_below, never, score] })
        })
    }

    /// Turns scores into weights, and adds the weighted values to the results.
    fn weigh(&self, b: &mut Builder, stretch: &Stretch, largest: &[Var], totals: &[Var]) {
        let (task, [first, count]) = (&self.task, &stretch.seen);
        b.steps(
            &[Index::default(), (count.clone() + (KEYS_AT_ONCE - 1)).div_rem(KEYS_AT_ONCE).0],
            1,
            &mut |b, block, _| {
                let block = [
                    first.clone() + block.clone() * KEYS_AT_ONCE,
                    (count.clone() - block * KEYS_AT_ONCE).clamped(0, KEYS_AT_ONCE as i64),
                ];
                b.steps(&block, 1, &mut |b, key, _| {
                    let position = stretch.start.clone() + key;
                    let scores = self.get(b, self.scores, position.clone());
                    let weight = |(&score, &largest)| task.evaluate(b, task.it.weight, &[score, largest]);
                    let weights: Vec<Var> = scores.iter().zip(largest).map(weight).collect();
                    self.put(b, self.scores, position, &weights);
                    weights.iter().zip(totals).for_each(|(&weight, &total)| b.update(total, Op::Add, weight));
                });
                b.tiles(stretch.values.shape[3], self.rows, &mut |b, element, rows| {
                    let so_far: Vec<Var> =
                        (0..rows).flat_map(|row| self.get(b, self.results, element.clone() + row)).collect();
                    let sums: Vec<Var> = so_far.into_iter().map(|sum| b.accumulator(sum)).collect();
                    b.steps(&block, 1, &mut |b, key, _| {
                        let next = task.of_key(
                            stretch.values,
                            key.clone() + KEYS_AT_ONCE,
                            element.clone() + (rows - 1),
                        );
                        b.push(Statement::Prefetch(next, Level::Second));
                        let weights = self.get(b, self.scores, stretch.start.clone() + key.clone());
                        self.round(b, &sums, &weights, |row| {
                            task.of_key(stretch.values, key.clone(), element.clone() + row)
                        });
                    });
                    for (row, sums) in sums.chunks(self.vectors).enumerate() {
                        self.put(b, self.results, element.clone() + row, sums);
                    }
                });
            },
        );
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
