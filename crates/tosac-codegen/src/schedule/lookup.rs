//! Tables of bytes, read by shuffles for both vectors of a pair at once. A gather takes several times as long.

use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Range, Term};
use tosac_opt::kernel::{Home, stored_elements};

use super::Context;
use super::body::{Point, Values};
use super::rare;
use crate::loops::{Expr, Place, Type};

/// A look-up that can be shuffled.
struct Lookup {
    /// The term that is looked up, less `shift` and before any clamp: the ends of the table do the clamping.
    index: Id,
    shift: i64,
    /// For each `i8`, the entry less the least one.
    entries: Place,
}

impl Context<'_> {
    /// For the two vectors of a span, the values of the look-ups that `root` needs and of their indices.
    pub(super) fn shuffled_lookups(&mut self, root: Id, points: [Point; 2]) -> [Values; 2] {
        let (body, lanes) = (&self.kernel.body, points[0].span.lanes);
        let mut values = [Values::new(), Values::new()];
        let needed = body.needed(&[root]);
        // What a skipped branch computes is not known outside it.
        if self.target.vectors.shuffled_table_lanes != Some(lanes) || !rare::find(body, &needed).is_empty() {
            return values;
        }
        let ty = Type { kind: Kind::I32, lanes };
        for id in needed {
            let Some(Lookup { index, shift, entries }) = self.lookup(body, id) else { continue };
            let indices = [0, 1].map(|part| {
                let index = self.evaluate_with(body, index, points[part], &mut values[part]);
                let index = self.b.splat(index, lanes);
                if shift == 0 { index } else { self.b.with(Op::Add, index, shift) }
            });
            let (a, b) =
                (self.b.value(ty, Expr::TablePair { place: entries, indices }), self.b.literal(ty, 0));
            for (part, values) in values.iter_mut().enumerate() {
                let entry = self.b.value(ty, Expr::Interleave { part, a, b });
                values.insert(id, self.b.with(Op::Add, entry, body.range(id).0));
            }
        }
        values
    }

    fn lookup(&mut self, body: &Body, id: Id) -> Option<Lookup> {
        let Term::Gather { tensor, base, offset } = body.term(id) else { return None };
        let Home::Constant(table) = &self.graph.edge(*tensor).home else { return None };
        let (Range(least, most), Range(lowest, highest)) = (body.range(*offset), body.range(id));
        if body.kind(id) != Kind::I32 || most - least > 255 || highest - lowest > 255 {
            return None;
        }
        let (inner, added) = body.as_offset(*offset).unwrap_or((*offset, 0));
        let shift = added - least - 128;
        let index = match *body.term(inner) {
            Term::Clamp(value, _) if body.range(value).shifted(shift).within(Kind::I32.range()) => value,
            _ => inner,
        };
        let first = base.as_constant()? + least;
        let key = (table.bytes().as_ptr().cast(), (first * 256 + most - least) as usize);
        if !self.tables.contains_key(&key) {
            let stored = stored_elements(table);
            let entry =
                |at: i64| stored.get((first + at.min(most - least)) as usize).map_or(0, |it| it - lowest);
            let place = self.constant(DType::U8, (0..256).map(|byte| shuffled_byte(byte, entry)));
            self.tables.insert(key, place);
        }
        Some(Lookup { index, shift, entries: self.tables[&key].clone() })
    }
}

/// A byte of the table as [`Expr::TablePair`] wants it. `entry` takes the index plus 128.
fn shuffled_byte(byte: i64, entry: impl Fn(i64) -> i64) -> i64 {
    let (row, half, column) = (byte / 32, byte / 16 % 2, byte % 16);
    let at = 128 * half + 16 * row + column;
    entry(at) ^ if row == 0 { 0 } else { entry(at - 16) }
}
