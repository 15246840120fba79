//! Attention for one token at a time, as in decoding. The heads that share keys are one task, so each is read once.
//!
//! Scores have a key in each lane, and results an element of the values.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Attention, View};

use super::{Stretch, Task, floats, sums};
use crate::emit::lanes::{across, transpose};
use crate::emit::products::multiply_add;
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Statement, Var};
use crate::schedule::Schedule;

const CACHE_LINE: usize = 16;
/// How many rows ahead keys and values are asked for. A long cache comes from memory.
const ROWS_AHEAD: usize = 16;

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
        let scores: Vec<Place> = (0..heads).map(|_| floats(f, b, it.length() + lanes)).collect();
        b.tasks(&[batch, all / heads, tokens], |b, at| {
            let shared = at[1].div_rem(all / heads / it.keys.shape[1]).0;
            let task = Task::new((f, it), b, [at[0].clone(), shared], (&at[2], 1));
            let rows = (0..heads).map(|head| at[1].clone() * heads + head).zip(scores).collect();
            let heads = Heads { task, lanes, token: at[2].clone(), rows };
            heads.task.stretches.iter().for_each(|stretch| heads.score(b, stretch));
            heads.weigh(b);
            let vectors = ((f.target.vectors.registers - 3) / self.heads - 1).clamp(1, 8);
            b.tiles(it.values.shape[3], lanes << vectors.ilog2(), &mut |b, first, count| {
                heads.sum(b, first, count)
            });
        });
    }
}

impl Heads<'_> {
    fn row(&self, b: &mut Builder, view: &View, key: Var, [later, element]: [Index; 2], span: Span) -> Var {
        let place = self.task.element(b, view, [self.task.shared.clone(), later, element.clone()], Some(key));
        if view.shape[2] > 2 * ROWS_AHEAD && element.offset() as usize % CACHE_LINE < span.lanes {
            let stride = view.position.stride(2).unwrap_or(0) as usize;
            b.push(Statement::Prefetch(place.plus(ROWS_AHEAD * stride)));
        }
        b.load(place, Format::Element, span.lanes, span.count)
    }

    fn score(&self, b: &mut Builder, stretch: &Stretch) {
        let (task @ Task { f, it, .. }, [.., extent, size]) = (&self.task, stretch.keys.shape);
        let sizes = if (2..=extent).contains(&self.lanes) { vec![self.lanes, 1] } else { vec![1] };
        b.steps(stretch.seen, &sizes, &mut |b, key, keys| {
            let dots = sums(b, self.rows.len(), keys, 0.0);
            b.tiles(size, keys, &mut |b, element, elements| {
                let span = Span::single(keys, elements);
                let rows: Vec<Var> = match keys {
                    1 => {
                        let at = [task.shared.clone(), Index::default(), element.clone()];
                        let place = task.element(b, stretch.keys, at, Some(key));
                        vec![b.load(place, Format::Element, 1, 1)]
                    }
                    _ => (0..keys)
                        .map(|row| self.row(b, stretch.keys, key, [row.into(), element.clone()], span))
                        .collect(),
                };
                for (at, column) in transpose(b, &rows).into_iter().take(elements).enumerate() {
                    for ((head, _), &dot) in self.rows.iter().zip(&dots) {
                        let at = [head.clone(), self.token.clone(), element.clone() + at];
                        let place = task.element(b, &it.queries, at, None);
                        let query = b.load(place, Format::Element, 1, 1);
                        multiply_add(b, None, dot, query, column);
                    }
                }
            });
            let (position, span) = (b.apply(Op::Add, &[stretch.start, key]), Span::single(keys, keys));
            for ((head, scores), &dot) in self.rows.iter().zip(&dots) {
                let bias = it.bias.as_ref().map(|bias| {
                    let place = task.element(
                        b,
                        bias,
                        [head.clone(), span.lane(), self.token.clone()],
                        Some(position),
                    );
                    f.load(b, &place, span, 0, false)
                });
                let (score, place) =
                    (task.evaluate(b, it.score, &[dot, bias.unwrap_or(dot)]), b.further(scores, position, 1));
                b.store(place, score);
            }
        });
    }

    /// Turns the scores into weights. Those of the last vector's spare lanes are 0.
    fn weigh(&self, b: &mut Builder) {
        let (task, lanes) = (&self.task, self.lanes);
        let new = task.stretches.last().expect("there are new keys");
        let [first, end] = new.seen.map(|key| b.apply(Op::Add, &[new.start, key]));
        let first = match &task.stretches[..] {
            [past, _] => {
                let sees_past = b.apply(Op::Less, &past.seen);
                b.apply(Op::Select, &[sees_past, past.seen[0], first])
            }
            _ => first,
        };
        let (largest, beyond) =
            (sums(b, self.rows.len(), lanes, f32::NEG_INFINITY), b.with(Op::Add, end, lanes as i64 - 1));
        for ((_, scores), &never) in self.rows.iter().zip(&largest) {
            let place = b.further(scores, end, 1);
            b.store(place, never);
        }
        let each = |b: &mut Builder, body: &mut dyn FnMut(&mut Builder, usize, Place, Var)| {
            b.steps([first, beyond], &[lanes], &mut |b, position, _| {
                for (head, (_, scores)) in self.rows.iter().enumerate() {
                    let place = b.further(scores, position, 1);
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
            b.steps(stretch.seen, &[1], &mut |b, key, _| {
                let position = b.apply(Op::Add, &[stretch.start, key]);
                let weight = |((_, scores), &total): (&(Index, Place), &Var)| {
                    let place = b.further(scores, position, 1);
                    let weight = b.load(place, Format::Element, 1, 1);
                    b.update(total, Op::Add, weight);
                    weight
                };
                let weights: Vec<Var> = self.rows.iter().zip(&totals).map(weight).collect();
                for (&(at, span), results) in spans.iter().zip(results.chunks(heads)) {
                    let values =
                        self.row(b, stretch.values, key, [Index::default(), first.clone() + at], span);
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
