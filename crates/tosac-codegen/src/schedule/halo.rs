//! Fills the sides of the destination's halo with the result, which is a literal.

use tosac_opt::expr::Term;
use tosac_opt::index::Index;
use tosac_opt::layout::border;

use super::Schedule;
use crate::emit::run::Content;
use crate::emit::{Frame, Point, Span};
use crate::loops::Builder;

/// Top, bottom, left and right.
pub struct Halo(pub [usize; 4]);

impl Schedule for Halo {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (kernel, [top, bottom, left, right]) = (f.kernel, self.0);
        let blocked = f.edge(kernel.destination).layout.block.is_some();
        b.tasks(&[], |b, _| {
            for (start, size) in border(&kernel.shape, &[[0, 0], [top, bottom], [left, right], [0, 0]]) {
                // Unless there are blocks, a row's pixels follow each other.
                let (columns, run) = if blocked { (size[2], size[3]) } else { (1, size[2] * size[3]) };
                b.points(&[size[0], size[1], columns], &[], &mut |b, pixel| {
                    let at = |channel: Index| -> Vec<Index> {
                        pixel
                            .iter()
                            .zip(&start)
                            .map(|(at, &start)| at.clone() + start)
                            .chain([channel])
                            .collect()
                    };
                    if let (Term::Literal(bits), false) = (kernel.body.term(kernel.result), blocked) {
                        return f.write_run(
                            b,
                            &f.destination(&at(Index::default())),
                            Content::Literal(*bits),
                            run,
                        );
                    }
                    b.tiles(run, f.target.widest(), &mut |b, first, count| {
                        let span = Span::cut(f.target, count)[0].1;
                        let at = at(first + span.lane());
                        let value = f.evaluate(
                            b,
                            &kernel.body,
                            kernel.result,
                            Point { at: &at, span, part: 0, arguments: &[] },
                        );
                        f.store(b, &f.destination(&at), span, &[value], None);
                    });
                });
            }
        });
    }
}
