//! Small tables, read by a target's own instruction or by shuffles for both vectors of a pair at once.
//! A gather takes several times as long.

use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Range, Term};
use tosac_opt::kernel::{Home, stored_elements};

use super::body::{Point, Values};
use super::{Frame, rare};
use crate::loops::{Builder, Expr, Place, Type, Var};

/// A look-up that can be shuffled.
struct Lookup {
    /// The term that is looked up, less `shift` and before any clamp: the ends of the table do the clamping.
    index: Id,
    shift: i64,
    /// For each `i8`, the entry less the least one.
    entries: Place,
}

impl Frame<'_> {
    /// For the two vectors of a span, the values of the look-ups that `root` needs and of their indices.
    pub(super) fn shuffled_lookups(&self, b: &mut Builder, root: Id, points: [Point; 2]) -> [Values; 2] {
        let (body, lanes) = (&self.kernel.body, points[0].span.lanes);
        let mut values = [Values::default(), Values::default()];
        let needed = body.needed(&[root]);
        // What a skipped branch computes is not known outside it.
        if self.target.vectors.shuffled_table_lanes != Some(lanes) || !rare::find(body, &needed).is_empty() {
            return values;
        }
        let ty = Type { kind: Kind::I32, lanes };
        for id in needed {
            let Some(Lookup { index, shift, entries }) = self.lookup(b, body, id) else { continue };
            let indices = [0, 1].map(|part| {
                let index = self.evaluate_with(b, body, index, points[part], &mut values[part]);
                let index = b.splat(index, lanes);
                if shift == 0 { index } else { b.with(Op::Add, index, shift) }
            });
            let (found, zero) = (b.value(ty, Expr::TablePair { place: entries, indices }), b.literal(ty, 0));
            for (part, values) in values.iter_mut().enumerate() {
                let entry = b.value(ty, Expr::Interleave { part, a: found, b: zero });
                values.insert(id, b.with(Op::Add, entry, body.range(id).0));
            }
        }
        values
    }

    fn lookup(&self, b: &mut Builder, body: &Body, id: Id) -> Option<Lookup> {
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
        let entries = b.shared_table(
            table.bytes().as_ptr().addr(),
            [first as usize, (most - least) as usize, 0],
            |b| {
                let stored = stored_elements(table);
                let entry =
                    |at: i64| stored.get((first + at.min(most - least)) as usize).map_or(0, |it| it - lowest);
                self.table(b, DType::U8, (0..256).map(|byte| shuffled_byte(byte, entry)))
            },
        );
        Some(Lookup { index, shift, entries })
    }

    /// The low bytes of a gather from at most 256 constants, given those of its offsets.
    pub(super) fn packed_lookup(&self, b: &mut Builder, id: Id, indices: Var) -> Option<Var> {
        let body = &self.kernel.body;
        let Term::Gather { tensor, base, offset } = body.term(id) else { return None };
        let (Home::Constant(table), Range(least, most)) = (&self.edge(*tensor).home, body.range(*offset))
        else {
            return None;
        };
        let first =
            base.as_constant().filter(|_| self.target.vectors.packed_tables && most - least <= 255)? + least;
        let place =
            b.shared_table(table.bytes().as_ptr().addr(), [first as usize, least as usize, 256], |b| {
                let entries = stored_elements(table);
                let entry = |byte: i64| {
                    entries.get((first + (byte - least).rem_euclid(256)) as usize).map_or(0, |it| *it)
                };
                self.table(b, DType::U8, (0..256).map(entry))
            });
        Some(b.value(b.ty(indices), Expr::PackedTable { place, indices }))
    }

    /// Whether the kernel looks up in a table that pairs of vectors can shuffle.
    pub fn shuffles_lookups(&self) -> bool {
        let is_shuffled = |id| self.lookup(&mut Builder::default(), &self.kernel.body, id).is_some();
        self.target.vectors.shuffled_table_lanes == Some(self.target.widest())
            && self.result_storage().size() <= 2
            && self.kernel.terms().into_iter().any(is_shuffled)
    }

    /// A gather from at most 256 constants, one byte of the entries at a time, for a target with byte tables.
    pub(super) fn byte_table(&self, b: &mut Builder, body: &Body, id: Id, offsets: Var) -> Option<Var> {
        let Term::Gather { tensor, base, offset } = body.term(id) else { return None };
        let (Home::Constant(table), Range(least, most)) =
            (&self.graph.edge(*tensor).home, body.range(*offset))
        else {
            return None;
        };
        let (ty, first) = (b.ty(offsets), base.as_constant()? + least);
        if !self.target.vectors.integers_only || ty.lanes == 1 || most - least > 255 {
            return None;
        }
        let lowest = body.range(id).0;
        let bytes = (body.range(id).1 - lowest).max(1).ilog2() as usize / 8 + 1;
        let planes =
            b.shared_table(table.bytes().as_ptr().addr(), [first as usize, lowest as usize, bytes], |b| {
                let entries = stored_elements(table);
                let entry = |at: usize| entries.get(first as usize + at).map_or(0, |entry| entry - lowest);
                self.table(b, DType::U8, (0..bytes * 256).map(|at| entry(at % 256) >> (at / 256 * 8)))
            });
        let indices = b.with(Op::Sub, offsets, least);
        let mut sum = b.literal(ty, lowest);
        for byte in 0..bytes {
            let place = planes.plus(byte * 256);
            let found = b.value(Type { kind: Kind::I32, ..ty }, Expr::Table { place, indices });
            let placed = b.with(Op::Shl, found, 8 * byte as i64);
            sum = b.apply(Op::Add, &[sum, placed]);
        }
        Some(sum)
    }
}

/// A byte of the table as [`Expr::TablePair`] wants it. `entry` takes the index plus 128.
fn shuffled_byte(byte: i64, entry: impl Fn(i64) -> i64) -> i64 {
    let (row, half, column) = (byte / 32, byte / 16 % 2, byte % 16);
    let at = 128 * half + 16 * row + column;
    entry(at) ^ if row == 0 { 0 } else { entry(at - 16) }
}
