//! Padding as a test of the coordinates, for targets on which a halo would cost a dispatch.

use crate::expr::{Body, Id, Kind, Op, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Source, Step};

/// Makes every reduction over a padded window read only inside its tensor. Convolutions do that themselves.
pub fn guard_windows(steps: &mut [Step]) {
    for step in steps {
        match step {
            Step::Kernel(kernel) => {
                let Anchor::Reduction(reduction) = &mut kernel.anchor else { continue };
                let Some(window) = reduction.window.take().filter(|it| it.pad != [0; 4]) else { continue };
                reduction.rebuild(|from, into, id, _| match from.term(id) {
                    Term::Load(tensor, at) if *tensor == window.tensor => {
                        Some(guarded(into, &window, at, from.kind(id), from.range(id)))
                    }
                    _ => None,
                });
            }
            Step::If { then: first, otherwise: second, .. }
            | Step::While { test: first, body: second, .. } => {
                guard_windows(first);
                guard_windows(second);
            }
            Step::Assert { .. } => {}
        }
    }
}

fn guarded(body: &mut Body, window: &Source, at: &[Index], kind: Kind, range: Range) -> Id {
    let nearest: Vec<Index> =
        at.iter().zip(window.shape).map(|(at, extent)| at.clamped(0, extent as i64 - 1)).collect();
    let mut inside = body.int(Kind::I32, -1);
    for pair in at.iter().zip(&nearest).filter(|(wanted, nearest)| wanted != nearest) {
        let positions = [pair.0, pair.1].map(|index| {
            let (low, high) = index.range();
            body.insert(Term::Position(index.clone()), Kind::I32, Range(low, high))
        });
        let same = body.apply(Op::Equal, &positions);
        inside = body.apply(Op::And, &[inside, same]);
    }
    let loaded = body.insert(Term::Load(window.tensor, nearest), kind, range);
    let fill = body.literal(kind, window.fill);
    body.apply(Op::Select, &[inside, loaded, fill])
}
