//! Vector loads and stores at any index: contiguous where the index proves it, and lane by lane otherwise.

use std::sync::Arc;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Home, TensorId};

use super::Context;
use crate::loops::{Expr, Format, Place, Statement, Type, Var};

/// The counter that runs over the elements of a vector. No loop has its number.
pub const LANE: u32 = 1 << 20;

/// Consecutive elements, and how they sit in vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub lanes: usize,
    pub count: usize,
    /// Whether two vectors hold them in the target's pair order. Otherwise one holds them in order.
    pub paired: bool,
}

impl Span {
    pub const SCALAR: Self = Self { lanes: 1, count: 1, paired: false };

    /// The position of each element after the first.
    pub fn lane(self) -> Index {
        Index::counter(LANE as usize, self.count)
    }

    pub fn parts(self) -> usize {
        1 + usize::from(self.paired)
    }
}

impl Context<'_> {
    /// Which of a span's elements is in a lane of one of its vectors.
    pub(super) fn element(&self, span: Span, part: usize, lane: usize) -> usize {
        if span.paired { self.target.vectors.pair_order.element(span.lanes, part, lane) } else { lane }
    }

    /// Cuts `count` elements into spans of one vector, each with its first element.
    pub(super) fn spans(&self, count: usize) -> Vec<(usize, Span)> {
        let widest = self.target.widest();
        let span = |count: usize| Span {
            lanes: if count == 1 { 1 } else { self.target.lanes_for(count) },
            count,
            paired: false,
        };
        (0..count).step_by(widest).map(|first| (first, span(widest.min(count - first)))).collect()
    }

    /// Whether a kernel may read a little past the end of this tensor.
    pub(super) fn is_padded(&self, tensor: TensorId) -> bool {
        !matches!(self.graph.edge(tensor).home, Home::Input(_) | Home::Output(_))
    }

    /// Four bytes of a tensor in the arena or the constants.
    pub(super) fn word(&mut self, place: Place) -> Var {
        match place.bytes.div_rem(4).1.as_constant() {
            Some(0) => self.b.load(Place { storage: DType::I32, ..place }, Format::Element, 1, 1),
            _ => self.b.load(place, Format::Word, 1, 1),
        }
    }

    /// One vector of a span. It is a scalar if `place` is the same for all lanes.
    pub(super) fn load(&mut self, place: &Place, span: Span, part: usize, padded: bool) -> Var {
        let at = |element: usize| Place { bytes: place.bytes.fix(LANE, element), ..place.clone() };
        let Span { lanes, count, .. } = span;
        match place.bytes.stride(LANE) {
            Some(0) => self.b.load(at(0), Format::Element, 1, 1),
            Some(stride) if stride == place.storage.size() as i64 => {
                let mut vector = |first: usize| {
                    let count = if padded { lanes } else { lanes.min(count - first) };
                    self.b.load(at(first), Format::Element, lanes, count)
                };
                if !span.paired {
                    return vector(0);
                }
                let (first, second) = (vector(0), vector(if count > lanes { lanes } else { 0 }));
                self.b.shuffle(first, second, (0..lanes).map(|lane| self.element(span, part, lane)).collect())
            }
            _ => self.assemble(span, part, |cx, _, element| cx.b.load(at(element), Format::Element, 1, 1)),
        }
    }

    /// One vector of a span, from the scalar that `make` gives for each lane and its element.
    pub(super) fn assemble(
        &mut self,
        span: Span,
        part: usize,
        mut make: impl FnMut(&mut Self, usize, usize) -> Var,
    ) -> Var {
        let elements: Vec<usize> = (0..span.lanes).map(|lane| self.element(span, part, lane)).collect();
        let used = elements.into_iter().enumerate().filter(|&(_, element)| element < span.count);
        let scalars: Vec<Var> = used.map(|(lane, element)| make(self, lane, element)).collect();
        let ty = Type { lanes: span.lanes, ..self.b.ty(scalars[0]) };
        if span.lanes == 1 { scalars[0] } else { self.b.value(ty, Expr::Assemble(scalars)) }
    }

    /// One vector of `values[index]`. Where it can be, the table is stored in the order that pairs want.
    pub(super) fn parameter(
        &mut self,
        values: &Arc<[i64]>,
        kind: Kind,
        index: Index,
        span: Span,
        part: usize,
    ) -> Var {
        // A vector that wraps around the table is consecutive in a copy of it that goes on for longer.
        let wrapping = index
            .as_remainder()
            .filter(|(dividend, period)| dividend.stride(LANE) == Some(1) && *period == values.len());
        let (index, length) = match wrapping {
            Some((dividend, period)) => {
                (dividend.fix(LANE, 0).div_rem(period).1 + span.lane(), period + 2 * self.target.widest())
            }
            None => (index.clone(), values.len()),
        };
        let (first, width) = (index.fix(LANE, 0), 2 * span.lanes);
        let ordered = span.paired
            && length == values.len()
            && index.stride(LANE) == Some(1)
            && first.div_rem(width).1.as_constant() == Some(0);
        let key = (values.as_ptr(), if ordered { span.lanes } else { length << 8 });
        if !self.tables.contains_key(&key) {
            let storage = match kind {
                Kind::I32 if self.target.widest() == 1 && self.target.gpu.is_none() => {
                    narrowest(Range::of(values.iter().copied()))
                }
                Kind::I32 => DType::I32,
                Kind::I64 => DType::I64,
                Kind::F32 => DType::F32,
            };
            let position =
                |at: usize| at / width * width + self.element(span, at % width / span.lanes, at % span.lanes);
            let table: Vec<i64> = match ordered {
                true => (0..values.len().next_multiple_of(width))
                    .map(|at| *values.get(position(at)).unwrap_or(&0))
                    .collect(),
                false => values.iter().copied().cycle().take(length).collect(),
            };
            let place = self.constant(storage, table);
            self.tables.insert(key, place);
        }
        let table = self.tables[&key].clone();
        match ordered {
            true => {
                self.b.load(table.plus(first + part * span.lanes), Format::Element, span.lanes, span.lanes)
            }
            false => self.load(&table.plus(index), span, part, true),
        }
    }

    /// Stores a span's vectors.
    pub(super) fn store(&mut self, place: &Place, span: Span, values: &[Var], clamp: Option<Range>) {
        let at = |element: usize| Place { bytes: place.bytes.fix(LANE, element), ..place.clone() };
        let Span { lanes, count, .. } = span;
        let mut values: Vec<Var> = values.iter().map(|&value| self.b.splat(value, lanes)).collect();
        if let (DType::F16, &[value]) = (place.storage, &values[..])
            && let Expr::Apply(Op::ToF16, float) = self.b.definition(value)
        {
            values.clone_from(float);
        }
        let contiguous = place.bytes.stride(LANE) == Some(place.storage.size() as i64);
        if contiguous && (!span.paired || place.storage.size() <= 2) {
            return self.b.push(Statement::Store { place: at(0), values, count, clamp });
        }
        let mut holders = vec![0; lanes * span.parts()];
        (0..holders.len())
            .for_each(|holder| holders[self.element(span, holder / lanes, holder % lanes)] = holder);
        for first in (0..count).step_by(if contiguous { lanes } else { 1 }) {
            let (value, count) = match contiguous {
                true => (
                    self.b.shuffle(values[0], values[1], holders[first..first + lanes].to_vec()),
                    lanes.min(count - first),
                ),
                false => (self.b.lane(values[holders[first] / lanes], holders[first] % lanes), 1),
            };
            self.b.push(Statement::Store { place: at(first), values: vec![value], count, clamp });
        }
    }
}

/// The smallest signed type that holds a range of 32-bit values.
pub fn narrowest(range: Range) -> DType {
    [DType::I8, DType::I16]
        .into_iter()
        .find(|&dtype| range.within(Range::stored(dtype)))
        .unwrap_or(DType::I32)
}
