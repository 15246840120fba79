//! Vector loads and stores at any index: contiguous where the index proves it, and lane by lane otherwise.

use std::sync::Arc;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::TensorId;

use super::{Frame, LANE, Span};
use crate::loops::{Builder, Expr, Format, Place, Statement, Type, Var};
use crate::pack::narrowest;

/// Four bytes of a tensor in the arena or the constants.
pub fn word(b: &mut Builder, place: Place) -> Var {
    match place.bytes.div_rem(4).1.as_constant() {
        Some(0) => b.load(Place { storage: DType::I32, ..place }, Format::Element, 1, 1),
        _ => b.load(place, Format::Word, 1, 1),
    }
}

/// One vector from the lanes of one, two or four that are laid end to end.
fn pick(b: &mut Builder, vectors: &[Var], picks: &[usize]) -> Var {
    let lanes = picks.len();
    match *vectors {
        [only] => b.shuffle(only, only, picks.to_vec()),
        [first, second] => b.shuffle(first, second, picks.to_vec()),
        _ => {
            let within: Vec<usize> = picks.iter().map(|pick| pick % (2 * lanes)).collect();
            let [low, high] = [&vectors[..2], &vectors[2..]].map(|half| pick(b, half, &within));
            b.shuffle(low, high, (0..lanes).map(|lane| lane + picks[lane] / (2 * lanes) * lanes).collect())
        }
    }
}

impl Frame<'_> {
    /// One vector of a span. It is a scalar if `place` is the same for all lanes.
    pub fn load(&self, b: &mut Builder, place: &Place, span: Span, part: usize, padded: bool) -> Var {
        let at = |element: usize| Place { bytes: place.bytes.fix(LANE, element), ..place.clone() };
        let Span { lanes, count, parts } = span;
        match place.bytes.stride(LANE) {
            Some(0) => b.load(at(0), Format::Element, 1, 1),
            Some(stride) if stride == place.storage.size() as i64 => {
                let vector = |number: usize| {
                    let first = if number * lanes < count { number * lanes } else { 0 };
                    b.load(
                        at(first),
                        Format::Element,
                        lanes,
                        if padded { lanes } else { lanes.min(count - first) },
                    )
                };
                let vectors: Vec<Var> = (0..parts).map(vector).collect();
                pick(
                    b,
                    &vectors,
                    &(0..lanes).map(|lane| span.element(self.target, part, lane)).collect::<Vec<_>>(),
                )
            }
            _ => self.assemble(b, span, part, |b, _, element| b.load(at(element), Format::Element, 1, 1)),
        }
    }

    /// What was loaded from `tensor`, less its zero point.
    pub fn less(&self, b: &mut Builder, loaded: Var, tensor: TensorId, zero_point: i64) -> Var {
        match zero_point - self.edge(tensor).layout.offset {
            0 => loaded,
            rest => b.with(Op::Sub, loaded, rest),
        }
    }

    /// One vector of a span, from the scalar that `make` gives for each lane and its element.
    pub(super) fn assemble(
        &self,
        b: &mut Builder,
        span: Span,
        part: usize,
        mut make: impl FnMut(&mut Builder, usize, usize) -> Var,
    ) -> Var {
        let elements = (0..span.lanes).map(|lane| (lane, span.element(self.target, part, lane)));
        let used = elements.filter(|&(_, element)| element < span.count);
        let scalars: Vec<Var> = used.map(|(lane, element)| make(b, lane, element)).collect();
        let ty = Type { lanes: span.lanes, ..b.ty(scalars[0]) };
        if span.lanes == 1 { scalars[0] } else { b.value(ty, Expr::Assemble(scalars)) }
    }

    /// One vector of `values[index]`. Where it can be, the table is stored in the order that the span wants.
    pub fn parameter(
        &self,
        b: &mut Builder,
        (values, kind): (&Arc<[i64]>, Kind),
        index: Index,
        span: Span,
        part: usize,
    ) -> Var {
        // A vector that wraps around the table is consecutive in a copy of it that goes on for longer.
        let wrapping = index
            .as_remainder()
            .filter(|(dividend, period)| dividend.stride(LANE) == Some(1) && *period == values.len());
        let (index, length) = match wrapping {
            Some((dividend, period)) => (
                dividend.fix(LANE, 0).div_rem(period).1 + span.lane(),
                period + span.parts.max(2) * self.target.widest(),
            ),
            None => (index.clone(), values.len()),
        };
        let (first, width) = (index.fix(LANE, 0), span.parts * span.lanes);
        let ordered = span.parts > 1
            && index.stride(LANE) == Some(1)
            && first.div_rem(width).1.as_constant() == Some(0);
        let form = if ordered { [length, span.parts, span.lanes] } else { [length, 0, 0] };
        let table = b.shared_table(values.as_ptr().addr(), form, |b| {
            let storage = match kind {
                Kind::I32 if self.target.widest() == 1 && self.target.gpu.is_none() => {
                    narrowest(Range::of(values.iter().copied()))
                }
                Kind::I32 => DType::I32,
                Kind::I64 => DType::I64,
                Kind::F32 => DType::F32,
            };
            let positions: Vec<usize> = match ordered {
                true => (0..length)
                    .step_by(width)
                    .flat_map(|at| span.elements(self.target).map(move |it| at + it))
                    .collect(),
                false => (0..length).collect(),
            };
            self.table(b, storage, positions.into_iter().map(|at| values[at % values.len()]))
        });
        match ordered {
            true => b.load(table.plus(first + part * span.lanes), Format::Element, span.lanes, span.lanes),
            false => self.load(b, &table.plus(index), span, part, true),
        }
    }

    /// Stores a span's vectors.
    pub fn store(&self, b: &mut Builder, place: &Place, span: Span, values: &[Var], clamp: Option<Range>) {
        let at = |element: usize| Place { bytes: place.bytes.fix(LANE, element), ..place.clone() };
        let Span { lanes, count, parts } = span;
        let mut values: Vec<Var> = values.iter().map(|&value| b.splat(value, lanes)).collect();
        if let (DType::F16, &[value]) = (place.storage, &values[..])
            && let Expr::Apply(Op::ToF16, float) = b.definition(value)
        {
            values.clone_from(float);
        }
        let contiguous = place.bytes.stride(LANE) == Some(place.storage.size() as i64);
        if contiguous && (parts == 1 || parts * place.storage.size() <= 4) {
            return b.push(Statement::Store { place: at(0), values, count, clamp });
        }
        let mut holders = vec![0; lanes * parts];
        span.elements(self.target).enumerate().for_each(|(holder, element)| holders[element] = holder);
        for first in (0..count).step_by(if contiguous { lanes } else { 1 }) {
            let (value, count) = match contiguous {
                true => (pick(b, &values, &holders[first..first + lanes]), lanes.min(count - first)),
                false => (b.lane(values[holders[first] / lanes], holders[first] % lanes), 1),
            };
            b.push(Statement::Store { place: at(first), values: vec![value], count, clamp });
        }
    }
}
