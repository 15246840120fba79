//! Attention for one token at a time, as in decoding. The heads that share keys are one task, so each is read once.
//!
//! Scores have a key in each lane, and results an element of the values.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Attention, View};

use super::{Stretch, Task, floats, sums};
use crate::emit::lanes::{across, transpose};
use crate::emit::products::{CACHE_LINE, multiply_add};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Level, Place, Statement, Var};
use crate::schedule::Schedule;

/// A long cache comes from memory, which delivers more from several pages at once. So keys and values are asked for
/// from this many tiles at a time.
const WAYS: usize = 4;

pub struct Few<'a> {
    it: &'a Attention,
    lanes: usize,
    /// Heads in a task.
    heads: usize,
}

struct Heads<'a> {
    task: Task<'a>,
    lanes: usize,
    token: Index,
    /// Each head, and its row of scores.
    rows: Vec<(Index, Place)>,
}

impl<'a> Few<'a> {
    pub fn plan(job: Job, it: &'a Attention) -> Self {
        let (group, most) = (it.queries.shape[1] / it.keys.shape[1], job.target.vectors.registers / 4);
        let heads = (1..=most).rfind(|&heads| group.is_multiple_of(heads)).unwrap_or(1);
        Self { it, lanes: job.target.widest(), heads }
    }
}

impl Schedule for Few<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (&Self { it, lanes, heads }, [batch, all, tokens, _]) = (self, self.it.queries.shape);
        let scores: Vec<Place> =
            (0..heads).map(|_| floats(f, b, it.length() + it.queries.shape[2] + lanes)).collect();
        b.tasks(&[batch, all / heads, tokens], |b, at| {
            let shared = at[1].div_rem(all / heads / it.keys.shape[1]).0;
            let rows = (0..heads).map(|head| at[1].clone() * heads + head).zip(scores).collect();
            Task::run((f, it), b, [at[0].clone(), shared], (&at[2], 1), |b, task| {
                let heads = Heads { task, lanes, token: at[2].clone(), rows };
                heads.task.stretches.iter().for_each(|stretch| heads.score(b, stretch));
                heads.weigh(b);
                let vectors = ((f.target.vectors.registers - 3) / self.heads - 1).clamp(1, 8);
                b.tiles(it.values.shape[3], lanes << vectors.ilog2(), &mut |b, first, count| {
                    heads.sum(b, first, count)
                });
            });
        });
    }
}

impl Heads<'_> {
    fn row(&self, b: &mut Builder, view: &View, key: Index, element: Index, span: Span) -> Var {
        b.load(self.task.of_key(view, key, element), Format::Element, span.lanes, span.count)
    }

    /// While `count` elements of a tile of keys are multiplied, asks for as many of the values of its group of tiles,
    /// and of the next group's keys.
    fn ask_ahead(&self, b: &mut Builder, stretch: &Stretch, key: &Index, element: &Index, count: usize) {
        let line = CACHE_LINE / 4;
        let (group, tile) = key.div_rem(self.lanes).0.div_rem(WAYS);
        for number in 0..(self.lanes * count).div_ceil(line) {
            for (view, ahead, level) in
                [(stretch.keys, 1usize, Level::First), (stretch.values, 0, Level::Second)]
            {
                let [.., rows, size] = view.shape;
                if rows > 2 * WAYS * self.lanes && view.position.stride(2) == Some(size as i64) {
                    let first = ((group.clone() + ahead) * WAYS + number % WAYS) * self.lanes;
                    let within =
                        (tile.clone() * size + element.clone()) * (self.lanes / WAYS) + number / WAYS * line;
                    b.push(Statement::Prefetch(self.task.of_key(view, first, within), level));
                }
            }
        }
    }

    fn score(&self, b: &mut Builder, stretch: &Stretch) {
        let task @ Task { f, it, .. } = &self.task;
        b.steps(&stretch.seen, self.lanes, &mut |b, key, keys| {
            let span = Span::single(if keys == 1 { 1 } else { self.lanes }, keys);
            let dots = sums(b, self.rows.len(), span.lanes, 0.0);
            b.tiles(stretch.keys.shape[3], span.lanes, &mut |b, element, elements| {
                let row = |at: usize| {
                    self.row(
                        b,
                        stretch.keys,
                        key.clone() + at.min(keys - 1),
                        element.clone(),
                        Span::single(span.lanes, elements),
                    )
                };
                let rows: Vec<Var> = (0..span.lanes).map(row).collect();
                if keys == self.lanes && keys > 1 {
                    self.ask_ahead(b, stretch, &key, &element, elements);
                }
                for (at, column) in transpose(b, &rows).into_iter().take(elements).enumerate() {
                    for ((head, _), &dot) in self.rows.iter().zip(&dots) {
                        let place = task
                            .element(&it.queries, [head.clone(), self.token.clone(), element.clone() + at]);
                        let query = b.load(place, Format::Element, 1, 1);
                        multiply_add(b, None, dot, query, column);
                    }
                }
            });
            let position = stretch.start.clone() + key;
            for ((head, scores), &dot) in self.rows.iter().zip(&dots) {
                let bias = it.bias.as_ref().map(|bias| {
                    let place = task
                        .element(bias, [head.clone(), position.clone() + span.lane(), self.token.clone()]);
                    f.load(b, &place, span, 0, false)
                });
                let score = task.evaluate(b, it.score, &[dot, bias.unwrap_or(dot)]);
                b.store(scores.plus(position.clone()), score);
            }
        });
    }

    /// Turns the scores into weights. Those of the last vector's spare lanes are 0.
    fn weigh(&self, b: &mut Builder) {
        let (task, lanes) = (&self.task, self.lanes);
        let Stretch { start, seen: [first, count], .. } = task.stretches.last().expect("there are new keys");
        let end = start.clone() + first.clone() + count.clone();
        let count = task.stretches.iter().fold(Index::default(), |count, it| count + it.seen[1].clone());
        let (first, vectors) = (end.clone() - count.clone(), (count + (lanes - 1)).div_rem(lanes).0);
        let largest = sums(b, self.rows.len(), lanes, f32::NEG_INFINITY);
        self.rows
            .iter()
            .zip(&largest)
            .for_each(|((_, scores), &never)| b.store(scores.plus(end.clone()), never));
        let each = |b: &mut Builder, body: &mut dyn FnMut(&mut Builder, usize, Place, Var)| {
            b.steps(&[Index::default(), vectors.clone()], 1, &mut |b, vector, _| {
                for (head, (_, scores)) in self.rows.iter().enumerate() {
                    let place = scores.plus(first.clone() + vector.clone() * lanes);
                    let scores = b.load(place.clone(), Format::Element, lanes, lanes);
                    body(b, head, place, scores);
                }
            });
        };
        each(b, &mut |b, head, _, scores| b.update(largest[head], Op::Max, scores));
        let largest: Vec<Var> = largest.into_iter().map(|vector| across(b, Op::Max, vector)).collect();
        each(b, &mut |b, head, place, scores| {
            let weights = task.evaluate(b, task.it.weight, &[scores, largest[head]]);
            b.store(place, weights);
        });
    }

    /// The results for `count` elements of the values.
    fn sum(&self, b: &mut Builder, first: Index, count: usize) {
        let (task, lanes, heads) = (&self.task, self.lanes, self.rows.len());
        let spans: Vec<_> =
            (0..count).step_by(lanes).map(|at| (at, Span::single(lanes, lanes.min(count - at)))).collect();
        let (totals, results) = (sums(b, heads, lanes, 0.0), sums(b, heads * spans.len(), lanes, 0.0));
        for stretch in &task.stretches {
            b.steps(&stretch.seen, 1, &mut |b, key, _| {
                let weight = |((_, scores), &total): (&(Index, Place), &Var)| {
                    let weight =
                        b.load(scores.plus(stretch.start.clone() + key.clone()), Format::Element, 1, 1);
                    b.update(total, Op::Add, weight);
                    weight
                };
                let weights: Vec<Var> = self.rows.iter().zip(&totals).map(weight).collect();
                for (&(at, span), results) in spans.iter().zip(results.chunks(heads)) {
                    let values = self.row(b, stretch.values, key.clone(), first.clone() + at, span);
                    results
                        .iter()
                        .zip(&weights)
                        .for_each(|(&sum, &weight)| multiply_add(b, None, sum, weight, values));
                }
            });
        }
        for (number, ((head, _), total)) in self.rows.iter().zip(totals).enumerate() {
            let total = b.current(total);
            for (&(at, span), results) in spans.iter().zip(results.chunks(heads)) {
                let result = task.evaluate(b, task.it.result, &[results[number], total]);
                let at = [task.image.clone(), self.token.clone(), head.clone(), first.clone() + at];
                task.f.finish(b, &at, 3, span, &[result]);
            }
        }
    }
}
