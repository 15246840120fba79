//! A kernel's element-wise terms as vector code. A term that is the same in all lanes stays a scalar.

use foldhash::HashMap;
use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Range, Term};
use tosac_opt::index::Index;

use super::rare::{self, Rare};
use super::{Frame, LANE, Span};
use crate::loops::{Builder, Expr, Format, Operands, Place, Statement, Type, Var};

/// Where a body is evaluated: one vector of a span.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    /// The value of each counter. One of them includes the span's lane.
    pub at: &'a [Index],
    pub span: Span,
    pub part: usize,
    pub arguments: &'a [Var],
}

/// The terms that have been computed at a point.
pub type Values = HashMap<Id, Var>;

impl Frame<'_> {
    pub fn evaluate(&self, b: &mut Builder, body: &Body, root: Id, point: Point) -> Var {
        self.evaluate_with(b, body, root, point, &mut Values::default())
    }

    pub(super) fn evaluate_with(
        &self,
        b: &mut Builder,
        body: &Body,
        root: Id,
        point: Point,
        values: &mut Values,
    ) -> Var {
        let needed = body.needed(&[root]);
        let rare = rare::find(body, &needed);
        let is_common = |id: &Id| rare.iter().all(|work| !work.terms.contains(id));
        // What skippable work reads may come later in the body than its first select, so that goes first.
        for work in &rare {
            let before: Vec<Id> = work.needed(body).into_iter().filter(is_common).collect();
            self.evaluate_terms(b, body, &before, point, values);
            self.evaluate_if_chosen(b, body, work, point, values);
        }
        self.evaluate_terms(
            b,
            body,
            &needed.into_iter().filter(is_common).collect::<Vec<_>>(),
            point,
            values,
        );
        values[&root]
    }

    /// Computes the work and its selects only if some lane of its mask is set.
    fn evaluate_if_chosen(
        &self,
        b: &mut Builder,
        body: &Body,
        work: &Rare,
        point: Point,
        values: &mut Values,
    ) {
        let lanes = point.span.lanes;
        let mut holder = |&select: &Id| {
            let otherwise = b.splat(values[&body.term(select).operands()[2]], lanes);
            b.accumulator(otherwise)
        };
        let holders: Vec<Var> = work.selects.iter().map(&mut holder).collect();
        b.open();
        self.evaluate_terms(b, body, &work.terms, point, values);
        self.evaluate_terms(b, body, &work.selects, point, values);
        for (&id, holder) in work.selects.iter().zip(holders) {
            let value = b.splat(values[&id], lanes);
            b.push(Statement::Set(holder, Expr::Copy(value)));
            values.insert(id, holder);
        }
        let body = b.close();
        b.push(Statement::IfAny { mask: values[&work.mask], body });
    }

    /// Adds to `values` those of `terms` that it lacks.
    fn evaluate_terms(&self, b: &mut Builder, body: &Body, terms: &[Id], point: Point, values: &mut Values) {
        let Point { at, span, part, .. } = point;
        for &id in terms {
            if values.contains_key(&id) {
                continue;
            }
            let (kind, term) = (body.kind(id), body.term(id));
            let operands: Operands = term.operands().iter().map(|operand| values[operand]).collect();
            let value = match term {
                Term::Literal(bits) => b.literal(Type { kind, lanes: 1 }, *bits),
                Term::Argument(number) => point.arguments[*number],
                Term::Parameter(table, index) => self.parameter(b, (table, kind), index.at(at), span, part),
                Term::Position(index) => self.position(b, index.at(at), span, part),
                Term::Load(tensor, coordinates) => {
                    let place = self.loaded(*tensor, coordinates, at);
                    self.load(b, &place, span, part, self.is_padded(*tensor))
                }
                Term::Gather { .. } if let Some(found) = self.byte_table(b, body, id, operands[0]) => found,
                Term::Gather { tensor, base, .. } => self.gather(
                    b,
                    self.input(*tensor, base.at(at)),
                    operands[0],
                    point,
                    self.is_padded(*tensor),
                ),
                Term::Apply(op, _) => b.apply(*op, &operands),
                Term::Clamp(value, bounds) => {
                    let range = body.range(*value);
                    let sides =
                        [(Op::Max, bounds.0, range.0 < bounds.0), (Op::Min, bounds.1, range.1 > bounds.1)];
                    let binding = sides.into_iter().filter(|&(.., binds)| binds);
                    binding.fold(operands[0], |value, (op, bound, _)| b.with(op, value, bound))
                }
                Term::Rescale(_) => unreachable!("the body is legalized"),
            };
            values.insert(id, value);
        }
    }

    pub fn position(&self, b: &mut Builder, index: Index, span: Span, part: usize) -> Var {
        let scalar =
            |b: &mut Builder, index| b.value(Type { kind: Kind::I32, lanes: 1 }, Expr::Position(index));
        match index.mentions(LANE) {
            true => self.assemble(b, span, part, |b, _, element| scalar(b, index.fix(LANE, element))),
            false => scalar(b, index),
        }
    }

    /// Lanes past a span's count hold anything, so their offsets are never followed.
    fn gather(
        &self,
        b: &mut Builder,
        place: Place,
        offsets: Var,
        Point { span, part, .. }: Point,
        padded: bool,
    ) -> Var {
        if b.ty(offsets).lanes == 1 {
            return self.load(b, &Place { offset: Some(offsets), ..place }, span, part, padded);
        }
        let full = span.count == span.lanes * span.parts;
        if full && !place.bytes.mentions(LANE) && (padded || place.storage.size() >= 4) {
            let ty = Type { kind: Kind::stored(place.storage), lanes: span.lanes };
            return b.value(ty, Expr::Gather { place, offsets });
        }
        self.assemble(b, span, part, |b, lane, element| {
            let offset = Some(b.lane(offsets, lane));
            b.load(
                Place { bytes: place.bytes.fix(LANE, element), offset, ..place.clone() },
                Format::Element,
                1,
                1,
            )
        })
    }

    /// Computes and stores the kernel's result for a span that starts at `first` and runs along `axis`.
    /// `anchor` has the anchor's value for each of the span's vectors, if there is one.
    pub fn finish(&self, b: &mut Builder, first: &[Index], axis: usize, span: Span, anchor: &[Var]) {
        let mut at = first.to_vec();
        at[axis] = first[axis].clone() + span.lane();
        self.finish_at(b, &at, span, anchor);
    }

    /// As [`Self::finish`], for coordinates that include the span's lane.
    pub fn finish_at(&self, b: &mut Builder, at: &[Index], span: Span, anchor: &[Var]) {
        self.finish_knowing(b, at, span, anchor, Values::default());
    }

    /// As [`Self::finish_at`], given some terms of a span of one vector.
    pub fn finish_knowing(&self, b: &mut Builder, at: &[Index], span: Span, anchor: &[Var], known: Values) {
        let (kernel, mut place) = (self.kernel, self.output(at));
        let (root, added, clamp) = self.split_clamp(place.storage);
        let point = |part| Point { at, span, part, arguments: anchor.get(part..).unwrap_or_default() };
        place.offset = kernel.scatter.map(|offset| self.evaluate(b, &kernel.body, offset, point(0)));
        // A later vector of a short span may hold no element. Then the first stands in for it.
        let used = |part: usize| if span.element(self.target, part, 0) < span.count { part } else { 0 };
        let parts: Vec<usize> = (0..span.parts).map(used).collect();
        let mut known = match parts[..] {
            [0, 1] => self.shuffled_lookups(b, root, [point(0), point(1)]).into(),
            _ => vec![known; span.parts],
        };
        let mut result = |part: usize| {
            let value = self.evaluate_with(b, &kernel.body, root, point(part), &mut known[part]);
            if added == 0 { value } else { b.with(Op::Add, value, added) }
        };
        let values: Vec<Var> = parts.into_iter().map(&mut result).collect();
        // A block has room for a whole vector of channels, and whole vectors merge into one store.
        let roomy = span.lanes > 1
            && self.fills_blocks()
            && !at[..3].iter().any(|it| it.mentions(LANE))
            && place.bytes.stride(LANE).is_some();
        if roomy && span.parts == 1 {
            let place = Place { bytes: place.bytes.fix(LANE, 0), ..place };
            let values = vec![b.splat(values[0], span.lanes)];
            return b.push(Statement::Store { place, values, count: span.lanes, clamp });
        }
        self.store(b, &place, span, &values, clamp);
    }

    /// A last clamp costs less after narrowing. Gives the term before it, what to add to that, and the bounds.
    fn split_clamp(&self, storage: DType) -> (Id, i64, Option<Range>) {
        let (body, result) = (&self.kernel.body, self.kernel.result);
        let (clamped, added) = body.as_offset(result).unwrap_or((result, 0));
        if let Term::Clamp(value, bounds) = *body.term(clamped)
            && matches!(storage, DType::I8 | DType::U8 | DType::I16)
            && body.range(value).shifted(added).within(Kind::I32.range())
        {
            return (value, added, Some(bounds.shifted(added).clamped(Range::stored(storage))));
        }
        (result, 0, None)
    }
}
