//! Element-wise work on 8- and 16-bit integers that stay packed in their words, so that a vector holds four or
//! two times as many.
//!
//! Only the low bits of each term are computed. That is all that sums, products and bit operations need; an
//! operation that orders its operands also needs their ranges to fit the narrow type.
//!
//! `bf16` stays in its words too. It is the upper half of an `f32`, so shifts and masks part the even elements
//! from the odd ones and join them again, and no element moves between lanes.

use foldhash::{HashMap, HashMapExt};
use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Range, Term};
use tosac_opt::index::Index;

use super::{Frame, LANE, Point, Span};
use crate::loops::{Builder, Expr, Format, Place, Statement, Type, Var};

/// A longer `bf16` body gains too little from being written out twice.
const MOST_TERMS_IN_HALVES: usize = 64;

/// One vector of packed elements.
struct Packing {
    /// The signed type of the elements' width.
    signed: DType,
    words: Type,
    at: Vec<Index>,
    values: HashMap<Id, Var>,
}

impl Packing {
    fn bits(&self) -> i64 {
        self.signed.bits().into()
    }

    /// Multiplies an element into every place of a word.
    fn spreader(&self) -> i64 {
        i64::from(u32::MAX) / ((1 << self.bits()) - 1)
    }

    /// The narrow type that holds every value of `range`.
    fn holding(&self, range: Range) -> Option<DType> {
        [self.signed, self.signed.to_unsigned()].into_iter().find(|&dtype| range.within(Range::stored(dtype)))
    }
}

/// The first element's place, if it has this size and the others follow it.
fn contiguous(place: &Place, size: usize) -> Option<Place> {
    let fits = place.storage.size() == size && place.bytes.stride(LANE) == Some(size as i64);
    fits.then(|| Place { bytes: place.bytes.fix(LANE, 0), ..place.clone() })
}

impl Frame<'_> {
    /// The elements in a packed vector along `axis`, if the kernel can be computed in such vectors.
    pub fn packed_width(&self, axis: usize) -> Option<usize> {
        let (shape, bytes) = (&self.kernel.shape, 4 * self.target.widest());
        let mut first = Index::counters(0, shape);
        first[axis] = Index::counter(axis, shape[axis].div_ceil(bytes)) * bytes;
        self.finish_packed(&mut Builder::default(), &first, axis, shape[axis])
    }

    /// Computes and stores one packed vector, which starts at `first` and runs along `axis`, and returns how many
    /// elements that was. Declines if that is more than `most`, or if a term needs whole lanes.
    pub fn finish_packed(&self, b: &mut Builder, first: &[Index], axis: usize, most: usize) -> Option<usize> {
        let size = self.graph.edge(self.kernel.destination).layout.storage.size();
        let reads_halves = |id: &Id| match self.kernel.body.term(*id) {
            Term::Load(tensor, _) => self.graph.edge(*tensor).layout.storage.size() == 2,
            _ => false,
        };
        // Bytes that are made from 16-bit elements, such as their comparisons, are computed at that width.
        let narrows =
            size == 1 && !self.target.vectors.whole_accesses && self.kernel.terms().iter().any(reads_halves);
        let (lanes, stored, size) = (self.target.widest(), size, if narrows { 2 } else { size });
        let count = lanes * 4 / size;
        if lanes == 1 || size > 2 || count > most || self.kernel.scatter.is_some() {
            return None;
        }
        let mut at = first.to_vec();
        at[axis] = first[axis].clone() + Index::counter(LANE as usize, count);
        let signed = if size == 1 { DType::I8 } else { DType::I16 };
        let mut packing =
            Packing { signed, words: Type { kind: Kind::I32, lanes }, at, values: HashMap::new() };
        let place = contiguous(&self.output(&packing.at), stored)?;
        // In order, so that nothing recurses. A term that declines matters only if the result needs it.
        for id in self.kernel.terms() {
            if let Some(value) = self.packed_term(b, &packing, id) {
                packing.values.insert(id, value);
            }
        }
        let mut words =
            packing.values.get(&self.kernel.result).copied().or_else(|| self.in_halves(b, &packing))?;
        if narrows {
            let upper = b.with(Op::ShrUnsigned, words, 8);
            let bytes = [b.with(Op::And, words, 0xff), b.with(Op::And, upper, 0xff00)];
            words = b.apply(Op::Or, &bytes);
        }
        let place = Place { storage: if narrows { DType::U16 } else { DType::I32 }, ..place };
        b.push(Statement::Store { place, values: vec![words], count: lanes, clamp: None });
        Some(count)
    }

    /// A `bf16` result, from the body run once on the even elements and once on the odd ones.
    fn in_halves(&self, b: &mut Builder, packing: &Packing) -> Option<Var> {
        let (old, terms) = (&self.kernel.body, self.kernel.terms());
        let is_bf16 = self.graph.edge(self.kernel.destination).layout.storage == DType::BF16;
        if !is_bf16 || terms.len() > MOST_TERMS_IN_HALVES {
            return None;
        }
        let (mut body, mut arguments) = (Body::default(), Vec::new());
        let mut halves: HashMap<Id, [Id; 2]> = HashMap::new();
        for id in terms {
            let operands = |half: usize| old.term(id).operands().iter().map(|it| halves[it][half]).collect();
            let operands: [Vec<Id>; 2] = [0, 1].map(operands);
            let both = match old.term(id) {
                Term::Load(..) if old.range(id) == Range::stored(DType::BF16) => {
                    let word = body.insert(Term::Argument(arguments.len()), Kind::I32, Kind::I32.range());
                    arguments.push(*packing.values.get(&id)?);
                    [body.with(Op::And, word, 0xffff), body.with(Op::ShrUnsigned, word, 16)]
                }
                Term::Literal(_) | Term::Apply(..) | Term::Clamp(..) => {
                    operands.map(|operands| body.copy(old, id, &operands))
                }
                _ => return None,
            };
            halves.insert(id, both);
        }
        let [even, odd] = halves[&self.kernel.result];
        let placed = [body.with(Op::And, even, 0xffff), body.with(Op::Shl, odd, 16)];
        let joined = body.apply(Op::Or, &placed);
        let lanes = packing.words.lanes;
        let span = Span::single(lanes, lanes);
        let words = self.evaluate(b, &body, joined, Point { at: &[], span, part: 0, arguments: &arguments });
        Some(b.splat(words, lanes))
    }

    fn packed_term(&self, b: &mut Builder, packing: &Packing, id: Id) -> Option<Var> {
        let body = &self.kernel.body;
        match body.term(id) {
            _ if body.kind(id) != Kind::I32 => None,
            Term::Literal(value) => Some(self.packed_literal(b, packing, *value)),
            Term::Load(tensor, coordinates) => {
                let place = self.loaded(*tensor, coordinates, &packing.at);
                let lanes = packing.words.lanes;
                if place.bytes.mentions(LANE) {
                    return Some(b.load(
                        contiguous(&place, packing.signed.size())?,
                        Format::Word,
                        lanes,
                        lanes,
                    ));
                }
                let scalar = b.load(place, Format::Element, 1, 1);
                let element = b.with(Op::And, scalar, (1 << packing.bits()) - 1);
                let word = b.with(Op::Mul, element, packing.spreader());
                Some(b.splat(word, lanes))
            }
            Term::Clamp(inner, bounds) => {
                let range = body.range(*inner);
                let (mut value, dtype) =
                    (*packing.values.get(inner)?, packing.holding(range.union(*bounds))?);
                for (op, bound, binds) in
                    [(Op::Max, bounds.0, range.0 < bounds.0), (Op::Min, bounds.1, range.1 > bounds.1)]
                {
                    if binds {
                        let bound = self.packed_literal(b, packing, bound);
                        value = b.value(packing.words, Expr::Packed(op, dtype, [value, bound]));
                    }
                }
                Some(value)
            }
            Term::Gather { offset, .. } if packing.bits() == 8 => {
                self.packed_lookup(b, id, *packing.values.get(offset)?)
            }
            Term::Apply(op, operands) => self.packed_operation(b, packing, *op, operands),
            _ => None,
        }
    }

    fn packed_operation(&self, b: &mut Builder, packing: &Packing, op: Op, operands: &[Id]) -> Option<Var> {
        let body = &self.kernel.body;
        let value = |id: &Id| packing.values.get(id).copied();
        let is_amount =
            |id: Id, amounts: std::ops::Range<i64>| body.as_int(id).is_some_and(|it| amounts.contains(&it));
        let dtype = match (op, operands) {
            (Op::And | Op::Or | Op::Xor, [x, y]) => return Some(b.apply(op, &[value(x)?, value(y)?])),
            (Op::Select, [mask, x, y]) => {
                let difference = b.apply(Op::Xor, &[value(x)?, value(y)?]);
                let chosen = b.apply(Op::And, &[difference, value(mask)?]);
                return Some(b.apply(Op::Xor, &[chosen, value(y)?]));
            }
            // Extending the sign changes no low bit.
            (Op::Shr, &[raised, amount])
                if is_amount(amount, 0..33 - packing.bits())
                    && let Some([inner, same]) = body.as_apply(raised, Op::Shl)
                    && *same == amount =>
            {
                return value(inner);
            }
            (Op::Add | Op::Sub | Op::Mul, _) => packing.signed.to_unsigned(),
            (Op::Shl, &[_, amount]) if is_amount(amount, 0..packing.bits()) => packing.signed.to_unsigned(),
            (Op::Shr, &[a, amount]) if is_amount(amount, 0..packing.bits()) => {
                packing.holding(body.range(a))?
            }
            (Op::ShrUnsigned, &[a, _]) if body.range(a).0 >= 0 => {
                return self.packed_operation(b, packing, Op::Shr, operands);
            }
            // A magnitude. The least value's wraps to itself, which has the right low bits.
            (Op::Max, &[a, negated])
                if let Some(&[zero, same]) = body.as_apply(negated, Op::Sub)
                    && same == a
                    && body.as_int(zero) == Some(0)
                    && packing.holding(body.range(a)) == Some(packing.signed) =>
            {
                packing.signed
            }
            (Op::Min | Op::Max | Op::Equal | Op::Less | Op::LessEqual, &[x, y]) => {
                packing.holding(body.range(x).union(body.range(y)))?
            }
            _ => return None,
        };
        Some(b.value(packing.words, Expr::Packed(op, dtype, [value(&operands[0])?, value(&operands[1])?])))
    }

    fn packed_literal(&self, b: &mut Builder, packing: &Packing, value: i64) -> Var {
        b.literal(
            packing.words,
            Kind::I32.wrap(packing.signed.to_unsigned().wrap(value) * packing.spreader()),
        )
    }
}
