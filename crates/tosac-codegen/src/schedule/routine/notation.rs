//! Writes the loop IR as ordinary imperative code: values with operators, variables, arrays, branches and loops.

use std::cell::RefCell;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;

use crate::loops::{Builder, Expr, Format, Place, SCRATCH, Statement, Type, Var};

const INT: Type = Type { kind: Kind::I32, lanes: 1 };

pub struct Writer {
    b: RefCell<Builder>,
    lanes: usize,
}

/// A scalar or a vector that never changes. A comparison gives -1 or 0.
#[derive(Clone, Copy)]
pub struct Value<'w> {
    w: &'w Writer,
    var: Var,
}

#[derive(Clone, Copy)]
pub struct Variable<'w>(Value<'w>);

/// Memory from some element on.
#[derive(Clone, Copy)]
pub struct Array<'w> {
    w: &'w Writer,
    argument: usize,
    pub storage: DType,
    bytes: usize,
    offset: Option<Value<'w>>,
}

/// A value, or a number that takes the kind of the value that it meets.
pub trait Term<'w>: Copy {
    fn value(self, w: &'w Writer, kind: Kind) -> Value<'w>;
}

impl<'w> Term<'w> for Value<'w> {
    fn value(self, _: &'w Writer, _: Kind) -> Value<'w> {
        self
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl<'w> Term<'w> for $type {
            fn value(self, w: &'w Writer, kind: Kind) -> Value<'w> {
                let bits = if kind == Kind::F32 { (self as f32).to_bits().into() } else { self as i64 };
                w.make(|b| b.literal(Type { kind, lanes: 1 }, bits))
            }
        }
    )*};
}

numbers!(i32, i64, usize, f32);

impl Writer {
    /// `lanes` is the width of the vectors to use.
    pub fn new(b: Builder, lanes: usize) -> Self {
        Self { b: RefCell::new(b), lanes }
    }

    /// Hands the builder back.
    pub fn finish(&self) -> Builder {
        self.b.take()
    }

    /// The lanes in which to walk over `length` elements of this type.
    pub fn lanes(&self, storage: DType, length: usize) -> usize {
        if storage.size() == 4 && length >= self.lanes { self.lanes } else { 1 }
    }

    fn make(&self, build: impl FnOnce(&mut Builder) -> Var) -> Value<'_> {
        Value { w: self, var: build(&mut self.b.borrow_mut()) }
    }

    pub fn int<'w>(&'w self, number: impl Term<'w>) -> Value<'w> {
        number.value(self, Kind::I32)
    }

    /// A variable that starts as an `i32` number, or as any value.
    pub fn variable<'w>(&'w self, initial: impl Term<'w>) -> Variable<'w> {
        let initial = self.int(initial);
        Variable(self.make(|b| b.accumulator(initial.var)))
    }

    pub fn argument(&self, argument: usize, storage: DType) -> Array<'_> {
        Array { w: self, argument, storage, bytes: 0, offset: None }
    }

    pub fn scratch(&self, storage: DType, length: usize) -> Array<'_> {
        let place = self.b.borrow_mut().scratch(storage, (length * storage.size()).next_multiple_of(8));
        Array { bytes: place.bytes.offset() as usize, ..self.argument(SCRATCH, storage) }
    }

    fn block(&self, body: impl FnOnce()) -> Vec<Statement> {
        self.b.borrow_mut().open();
        body();
        self.b.borrow_mut().close()
    }

    /// Runs `body` if any lane of `mask` is set.
    pub fn when(&self, mask: Value, body: impl FnOnce()) {
        let body = self.block(body);
        self.b.borrow_mut().push(Statement::IfAny { mask: mask.var, body });
    }

    pub fn as_long_as<'w>(&'w self, holds: impl Fn() -> Value<'w>, body: impl FnOnce()) {
        let condition = self.variable(holds());
        let body = self.block(|| {
            body();
            condition.set(holds());
        });
        self.b.borrow_mut().push(Statement::While { condition: condition.0.var, body });
    }

    /// Runs `body` for `start..end`, which only the run decides.
    pub fn between<'w>(&'w self, start: impl Term<'w>, end: impl Term<'w>, body: impl FnOnce(Value<'w>)) {
        let at = self.variable(start);
        self.as_long_as(
            || at.get().less(end),
            || {
                body(at.get());
                at.set(at.get() + 1);
            },
        );
    }

    /// Runs `body` for `0..extent`.
    pub fn each<'w>(&'w self, extent: usize, body: impl FnOnce(Value<'w>)) {
        if extent > 0 {
            let (counter, index) = self.b.borrow_mut().open_loop(extent);
            body(self.make(|b| b.value(INT, Expr::Position(index))));
            self.b.borrow_mut().close_loop(counter, Index::default(), extent.into());
        }
    }

    pub fn tasks<'w>(&'w self, extent: usize, body: impl FnOnce(Value<'w>)) {
        let (counter, index) = self.b.borrow_mut().open_loop(extent);
        body(self.make(|b| b.value(INT, Expr::Position(index))));
        self.b.borrow_mut().close_tasks(counter);
    }

    /// Walks over a row by vectors. Where any element of one `passes`, `visit` gets each position in it.
    /// After each vector, `then` learns whether that was the last.
    pub fn scan<'w>(
        &'w self,
        (row, length): (Array<'w>, usize),
        passes: impl FnOnce(Value<'w>) -> Value<'w>,
        visit: impl FnOnce(Value<'w>),
        then: impl FnOnce(Value<'w>),
    ) {
        let lanes = self.lanes(row.storage, length);
        self.each(length.div_ceil(lanes), |number| {
            let (first, end) = (number * lanes, (number * lanes + lanes).min(length));
            self.when(passes(row.vector(end - lanes, lanes)), || match lanes {
                1 => visit(first),
                _ => self.between(first, end, visit),
            });
            then(end.equal(length));
        });
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident: $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, other: impl Term<'w>) -> Self {
            self.apply(Op::$op, other)
        }
    )*};
}

impl<'w> Value<'w> {
    fn kind(self) -> Kind {
        self.w.b.borrow().ty(self.var).kind
    }

    fn apply(self, op: Op, other: impl Term<'w>) -> Self {
        let other = other.value(self.w, self.kind());
        self.w.make(|b| b.apply(op, &[self.var, other.var]))
    }

    methods! {
        less: Less;
        at_most: LessEqual;
        equal: Equal;
        /// `other` wins against a NaN on either side.
        min: Min;
        /// `other` wins against a NaN on either side.
        max: Max;
        shift_in_zeros: ShrUnsigned;
    }

    /// A number of this value's kind.
    pub fn like(self, number: impl Term<'w>) -> Self {
        number.value(self.w, self.kind())
    }

    /// `self ? chosen : otherwise`.
    pub fn select(self, chosen: Self, otherwise: impl Term<'w>) -> Self {
        let otherwise = chosen.like(otherwise);
        self.w.make(|b| b.apply(Op::Select, &[self.var, chosen.var, otherwise.var]))
    }

    pub fn bitcast(self, to: Kind) -> Self {
        self.w.make(|b| b.apply(Op::Bitcast(to), &[self.var]))
    }

    /// The low 32 bits of an integer.
    pub fn low_word(self) -> Self {
        if self.kind() == Kind::I32 {
            self
        } else {
            self.w.make(|b| b.apply(Op::Convert(Kind::I32), &[self.var]))
        }
    }

    pub fn splat(self, lanes: usize) -> Self {
        self.w.make(|b| b.splat(self.var, lanes))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident: $op:ident;)*) => {$(
        impl<'w, T: Term<'w>> std::ops::$trait<T> for Value<'w> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Op::$op, other)
            }
        }
    )*};
}

operators! {
    Add add: Add;
    Sub sub: Sub;
    Mul mul: Mul;
    Div div: Div;
    BitAnd bitand: And;
    BitOr bitor: Or;
    BitXor bitxor: Xor;
    Shl shl: Shl;
    Shr shr: Shr;
}

impl std::ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

impl<'w> Variable<'w> {
    pub fn get(self) -> Value<'w> {
        self.0.w.make(|b| b.value(b.ty(self.0.var), Expr::Copy(self.0.var)))
    }

    pub fn set(self, value: impl Term<'w>) {
        let value = self.0.like(value);
        self.0.w.b.borrow_mut().push(Statement::Set(self.0.var, Expr::Copy(value.var)));
    }
}

impl<'w> Array<'w> {
    /// The array that starts at `position` of this one.
    pub fn from(self, position: impl Term<'w>) -> Self {
        let position = self.w.int(position);
        Self { offset: Some(self.offset.map_or(position, |offset| offset + position)), ..self }
    }

    fn place(self, position: impl Term<'w>) -> Place {
        let offset = self.from(position).offset.map(|it| it.var);
        Place { argument: self.argument, storage: self.storage, bytes: self.bytes.into(), offset }
    }

    pub fn at(self, position: impl Term<'w>) -> Value<'w> {
        self.vector(position, 1)
    }

    pub fn vector(self, position: impl Term<'w>, lanes: usize) -> Value<'w> {
        let place = self.place(position);
        self.w.make(|b| b.load(place, Format::Element, lanes, lanes))
    }

    /// Stores a scalar, or all lanes of a vector.
    pub fn put(self, position: impl Term<'w>, value: impl Term<'w>) {
        let (place, value) = (self.place(position), value.value(self.w, Kind::stored(self.storage)).var);
        let count = self.w.b.borrow().ty(value).lanes;
        self.w.b.borrow_mut().push(Statement::Store { place, values: vec![value], count, clamp: None });
    }
}

/// A key, and the position that it came from.
#[derive(Clone, Copy)]
pub struct Entry<'w> {
    pub key: Value<'w>,
    pub position: Value<'w>,
}

/// A list of entries in the scratch.
#[derive(Clone, Copy)]
pub struct Entries<'w> {
    pub keys: Array<'w>,
    pub positions: Array<'w>,
}

impl<'w> Entries<'w> {
    pub fn new(w: &'w Writer, keys: DType, length: usize) -> Self {
        Self { keys: w.scratch(keys, length), positions: w.scratch(DType::I32, length) }
    }

    pub fn from(self, slot: impl Term<'w>) -> Self {
        Self { keys: self.keys.from(slot), positions: self.positions.from(slot) }
    }

    pub fn at(self, slot: impl Term<'w>) -> Entry<'w> {
        Entry { key: self.keys.at(slot), position: self.positions.at(slot) }
    }

    pub fn put(self, slot: impl Term<'w>, entry: Entry<'w>) {
        self.keys.put(slot, entry.key);
        self.positions.put(slot, entry.position);
    }
}
