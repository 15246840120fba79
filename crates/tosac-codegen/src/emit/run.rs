//! Copying and filling runs of consecutive elements, in whole words where the alignment allows it.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};

use super::{Frame, Span};
use crate::loops::{Builder, Format, Place, Statement, Type};

/// Where a run of elements comes from.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    /// One integer, or the bits of one float.
    Literal(i64),
    /// Elements from which this offset is taken.
    Memory(&'a Place, i64),
}

impl Frame<'_> {
    /// Writes `count` elements in rising order, to an argument that lies in the arena.
    pub fn write_run(&self, b: &mut Builder, to: &Place, content: Content, count: usize) {
        let size = to.storage.size();
        let as_words = match content {
            _ if size > 4 || to.bytes.div_rem(4).1.as_constant() != Some(0) => None,
            Content::Literal(value) => {
                let mask = (1 << (8 * size)) - 1;
                Some(Content::Literal(Kind::I32.wrap((value & mask) * (i64::from(u32::MAX) / mask))))
            }
            Content::Memory(from, offset) => (offset == 0 && from.storage.size() == size).then_some(content),
        };
        let mut done = 0;
        if let Some(content) = as_words {
            let words = count * size / 4;
            self.write_vectors(b, &Place { storage: DType::I32, ..to.clone() }, content, words, Format::Word);
            done = words * 4 / size;
        }
        let content = match content {
            Content::Memory(from, offset) => Content::Memory(&from.plus(done), offset),
            literal => literal,
        };
        self.write_vectors(b, &to.plus(done), content, count - done, Format::Element);
        b.forget();
    }

    fn write_vectors(&self, b: &mut Builder, to: &Place, content: Content, count: usize, format: Format) {
        let round = if self.target.widest() == 1 { 4 } else { 2 * self.target.widest() };
        b.tiles(count, round, &mut |b, first, count| {
            for (start, span) in Span::cut(self.target, count) {
                let at = first.clone() + start;
                let value = match content {
                    Content::Literal(bits) => {
                        b.literal(Type { kind: Kind::stored(to.storage), lanes: span.lanes }, bits)
                    }
                    Content::Memory(from, offset) => {
                        let bytes = from.bytes.clone() + at.clone() * format.bytes(from.storage);
                        let loaded = b.load(Place { bytes, ..from.clone() }, format, span.lanes, span.count);
                        if offset == 0 { loaded } else { b.with(Op::Sub, loaded, offset) }
                    }
                };
                b.push(Statement::Store {
                    place: to.plus(at),
                    values: vec![value],
                    count: span.count,
                    clamp: None,
                });
            }
        });
    }
}
