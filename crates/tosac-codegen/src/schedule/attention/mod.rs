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
    start: Index,
    /// The first of its own keys that the task sees, and how many it sees.
    seen: [Index; 2],
    is_past: bool,
}

/// What both schedules know inside a task.
struct Task<'a> {
    f: &'a Frame<'a>,
    it: &'a Attention,
    image: Index,
    /// The head of the keys and values.
    shared: Index,
    /// The position of the first query.
    position: Index,
    stretches: Vec<Stretch<'a>>,
}

impl<'a> Task<'a> {
    /// Runs `body` for `count` queries from `first` on.
    fn run(
        (f, it): (&'a Frame<'a>, &'a Attention),
        b: &mut Builder,
        [image, shared]: [Index; 2],
        (first, count): (&Index, usize),
        body: impl FnOnce(&mut Builder, Self),
    ) {
        let (capacity, new) = (it.length() - it.keys.shape[2], it.keys.shape[2]);
        let counts =
            it.past.as_ref().and_then(|past| past.count).map(|counts| f.input(counts, image.clone()));
        let with_past = |b: &mut Builder, past: Index| {
            let position = past.clone() + first.clone();
            let stretch = |keys: &'a View, values, start: Index, end: Index, is_past| {
                let within = |index: Index| index.clamped(0, keys.shape[2] as i64);
                let earliest = within(position.clone() - start.clone() + 1usize - it.window);
                let first = if it.window > 0 { earliest } else { Index::default() };
                Stretch { keys, values, start, seen: [first.clone(), within(end - first)], is_past }
            };
            let end = if it.causal { (first.clone() + count).clamped(0, new as i64) } else { new.into() };
            let earlier =
                it.past.iter().map(|it| stretch(&it.keys, &it.values, Index::default(), past.clone(), true));
            let stretches =
                earlier.chain([stretch(&it.keys, &it.values, past.clone(), end, false)]).collect();
            body(b, Self { f, it, image, shared, position, stretches });
        };
        let Some(counts) = counts else { return with_past(b, capacity.into()) };
        let given = b.load(counts, Format::Element, 1, 1);
        let raised = b.with(Op::Max, given, 0);
        let past = b.with(Op::Min, raised, capacity as i64);
        b.given(past, capacity + 1, with_past);
    }

    fn element(&self, view: &View, [head, token, last]: [Index; 3]) -> Place {
        self.f.input(view.tensor, view.position.at(&[self.image.clone(), head, token, last]))
    }

    /// An element of the keys or the values.
    fn of_key(&self, view: &View, key: Index, element: Index) -> Place {
        self.element(view, [self.shared.clone(), key, element])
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
