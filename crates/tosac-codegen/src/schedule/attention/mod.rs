//! Attention in one kernel. A task keeps the scores of its few queries in the scratch, and no others ever exist.
//!
//! A dot product is one chain of FMAs, and so is each sum over the keys, in the order of their positions. The bits
//! therefore do not depend on the tile, nor on which keys are past ones. Only the keys that a task can see are read.

mod few;
mod many;

use tosac_ir::DType;
use tosac_opt::expr::{Id, Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Attention, View};

use super::Schedule;
use crate::emit::{Frame, Point, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Type, Var};

const INT: Type = Type { kind: Kind::I32, lanes: 1 };

pub fn plan<'a>(job: Job, it: &'a Attention) -> Box<dyn Schedule + 'a> {
    match it.queries.shape[2] * 4 < job.target.widest() || it.queries.shape[2] == 1 {
        true => Box::new(few::Few::plan(job, it)),
        false => Box::new(many::Many::plan(job, it)),
    }
}

/// The past keys and values of one head, or its new ones.
struct Stretch<'a> {
    keys: &'a View,
    values: &'a View,
    /// The position of its first key.
    start: Var,
    /// The keys of its own that the task sees.
    seen: [Var; 2],
    /// Whether those are always all.
    is_whole: bool,
    /// Whether some of them may come after a query.
    is_new: bool,
}

/// What both schedules know inside a task.
struct Task<'a> {
    f: &'a Frame<'a>,
    it: &'a Attention,
    image: Index,
    /// The head of the keys and values.
    shared: Index,
    /// The position of the first query.
    position: Var,
    stretches: Vec<Stretch<'a>>,
}

impl<'a> Task<'a> {
    /// For `count` queries from `first` on.
    fn new(
        (f, it): (&'a Frame<'a>, &'a Attention),
        b: &mut Builder,
        [image, shared]: [Index; 2],
        (first, count): (&Index, usize),
    ) -> Self {
        let (capacity, new) = (it.length() - it.keys.shape[2], it.keys.shape[2]);
        let [zero, mut past] = [0, capacity].map(|number| b.literal(INT, number as i64));
        if let Some(counts) = it.past.as_ref().and_then(|past| past.count) {
            let given = b.load(f.input(counts, image.clone()), Format::Element, 1, 1);
            let raised = b.with(Op::Max, given, 0);
            past = b.apply(Op::Min, &[raised, past]);
        }
        let token = f.position(b, first.clone(), Span::SCALAR, 0);
        let position = b.apply(Op::Add, &[past, token]);
        let mut from = |start: Var| {
            if it.window == 0 {
                return zero;
            }
            let distance = b.apply(Op::Sub, &[position, start]);
            let earliest = b.with(Op::Sub, distance, it.window as i64 - 1);
            b.with(Op::Max, earliest, 0)
        };
        let firsts = [from(zero), from(past)];
        let mut end = b.literal(INT, new as i64);
        let sees_all = !it.causal || first.range().0 as usize + count >= new;
        if !sees_all {
            let after = b.with(Op::Add, token, count as i64);
            end = b.apply(Op::Min, &[after, end]);
        }
        let earlier = it.past.iter().map(|it_past| Stretch {
            keys: &it_past.keys,
            values: &it_past.values,
            start: zero,
            seen: [firsts[0], past],
            is_whole: it.window == 0 && it_past.count.is_none(),
            is_new: false,
        });
        let (keys, values, is_whole) = (&it.keys, &it.values, it.window == 0 && sees_all);
        let own = Stretch { keys, values, start: past, seen: [firsts[1], end], is_whole, is_new: true };
        Self { f, it, image, shared, position, stretches: earlier.chain([own]).collect() }
    }

    /// An element of a view, whose third coordinate is `row` more than `at` says.
    fn element(&self, b: &mut Builder, view: &View, at: [Index; 3], row: Option<Var>) -> Place {
        let [head, token, last] = at;
        let place = self.f.input(view.tensor, view.position.at(&[self.image.clone(), head, token, last]));
        let stride = view.position.stride(2).expect("a view's rows are evenly spaced") as usize;
        row.map_or(place.clone(), |row| b.further(&place, row, stride))
    }

    fn evaluate(&self, b: &mut Builder, root: Id, arguments: &[Var]) -> Var {
        self.f.evaluate(b, &self.it.body, root, Point { at: &[], span: Span::SCALAR, part: 0, arguments })
    }
}

/// Vectors of `lanes` sums that start from `value`.
fn sums(b: &mut Builder, count: usize, lanes: usize, value: f32) -> Vec<Var> {
    let initial = b.literal(Type { kind: Kind::F32, lanes }, value.to_bits().into());
    (0..count).map(|_| b.accumulator(initial)).collect()
}

fn floats(f: &Frame, b: &mut Builder, count: usize) -> Place {
    f.scratch(b, DType::F32, 4 * count)
}
