//! Leaves a function with values of 32 bits, and with loads and stores of whole words where that can be proven.
//!
//! Narrow neighbours are cut from one load, and joined for one store. Floats pass through memory as their bits.

use std::collections::HashSet;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op, Range};
use tosac_opt::index::Index;

use super::halves::Halves;
use super::integers::WORD;
use crate::loops::{Builder, Expr, Format, Function, Place, Statement, Var};

/// In the result, a narrow store has its place's position in the variable [`Place::offset`], in bytes.
pub fn lower(function: &Function) -> Function {
    let set = |statement: &Statement| if let Statement::Set(var, _) = statement { Some(*var) } else { None };
    let mut lowering = Lowering {
        function,
        b: Builder::default(),
        accumulators: function.statements().into_iter().filter_map(set).collect(),
        values: vec![Vec::new(); function.types.len()],
    };
    lowering.block(&function.body);
    let lowered = lowering.b.finish(function.arguments);
    Function { tasks: function.tasks, bindings: function.bindings.clone(), ..lowered }
}

struct Lowering<'a> {
    function: &'a Function,
    b: Builder,
    accumulators: HashSet<Var>,
    /// By old [`Var`]: the new one, or its two halves.
    values: Vec<Vec<Var>>,
}

impl Lowering<'_> {
    /// The value, or its lower half.
    fn one(&self, var: Var) -> Var {
        self.values[var.0 as usize][0]
    }

    fn two(&self, var: Var) -> Halves {
        [0, 1].map(|half| self.values[var.0 as usize][half])
    }

    fn block(&mut self, statements: &[Statement]) {
        let is_store = |statement: &Statement| matches!(statement, Statement::Store { .. });
        for run in statements.chunk_by(|a, b| is_store(a) && is_store(b)) {
            match &run[0] {
                Statement::Store { .. } => self.stores(run),
                Statement::Let(var, expr) => {
                    let mut parts = self.expression(expr, self.function.ty(*var).kind);
                    if self.accumulators.contains(var) {
                        parts = parts.into_iter().map(|part| self.b.accumulator(part)).collect();
                    }
                    self.values[var.0 as usize] = parts;
                }
                Statement::Set(var, expr) => {
                    let parts = self.expression(expr, self.function.ty(*var).kind);
                    for (&held, part) in self.values[var.0 as usize].iter().zip(parts) {
                        self.b.push(Statement::Set(held, Expr::Copy(part)));
                    }
                }
                Statement::Barrier => self.b.barrier(),
                Statement::Pin(_) => {}
                nest => {
                    let mut nest = nest.clone();
                    if let Statement::IfAny { mask, .. } = &mut nest {
                        *mask = self.one(*mask);
                    }
                    for block in nest.blocks_mut() {
                        self.b.open();
                        self.block(block);
                        *block = self.b.close();
                    }
                    self.b.push(nest);
                }
            }
        }
    }

    fn expression(&mut self, expr: &Expr, kind: Kind) -> Vec<Var> {
        let ty = crate::loops::Type { kind, lanes: 1 };
        vec![match expr {
            Expr::Literal(value) if kind == Kind::I64 => return self.b.long(*value).to_vec(),
            Expr::Literal(bits) => self.b.literal(ty, *bits),
            Expr::Position(index) => self.position(index),
            Expr::Copy(var) => {
                return self.values[var.0 as usize].iter().map(|&it| self.b.settled(it)).collect();
            }
            Expr::Load { place, format, .. } => return self.load(place, *format),
            Expr::Apply(op, operands)
                if operands.iter().any(|&it| self.function.ty(it).kind == Kind::I64) =>
            {
                return self.apply_to_longs(*op, operands);
            }
            Expr::Apply(op, operands) => return self.apply(*op, operands),
            Expr::Dot(dot, operands) => self.b.value(ty, Expr::Dot(*dot, operands.map(|it| self.one(it)))),
            Expr::MulAdd(operands) => self.b.value(ty, Expr::MulAdd(operands.map(|it| self.one(it)))),
            _ => unreachable!("a thread computes scalars"),
        }]
    }

    fn position(&mut self, index: &Index) -> Var {
        match index.as_constant() {
            Some(value) => self.b.int(value),
            None => self.b.value(WORD, Expr::Position(index.clone())),
        }
    }

    fn apply(&mut self, op: Op, operands: &[Var]) -> Vec<Var> {
        let operands: Vec<Var> = operands.iter().map(|&operand| self.one(operand)).collect();
        let is_float = self.b.ty(operands[0]).kind == Kind::F32;
        vec![match (op, &operands[..]) {
            (Op::Convert(Kind::I64), &[a]) if is_float => return self.b.float_to_long(a).to_vec(),
            (Op::Convert(Kind::I64), &[a]) => return self.b.extended(a).to_vec(),
            (Op::Convert(kind), &[a]) if kind == self.b.ty(a).kind => self.b.settled(a),
            (Op::Bitcast(kind), &[a]) => self.b.bitcast(kind, a),
            (Op::Select, &[mask, a, b]) => self.b.choose(mask, a, b),
            (_, &[a, b]) if !is_float => self.b.of(op, a, b),
            _ => self.b.apply(op, &operands),
        }]
    }

    fn apply_to_longs(&mut self, op: Op, operands: &[Var]) -> Vec<Var> {
        match (op, operands) {
            (Op::Select, &[mask, a, b]) => {
                self.b.choose_long(self.one(mask), self.two(a), self.two(b)).to_vec()
            }
            (Op::Convert(Kind::F32), &[a]) => vec![self.b.long_to_float(self.two(a))],
            (Op::Convert(Kind::I32), &[a]) => vec![self.b.settled(self.one(a))],
            (Op::Clz, &[a]) => vec![self.b.leading_zeros(self.two(a)), self.b.int(0)],
            (_, &[a]) => self.expression(&Expr::Copy(a), Kind::I64),
            (Op::Equal | Op::Less | Op::LessEqual, &[a, b]) => {
                vec![self.b.compare_longs(op, self.two(a), self.two(b))]
            }
            _ => self.b.of_longs(op, self.two(operands[0]), self.two(operands[1])).to_vec(),
        }
    }

    /// The first word of an element that has whole words.
    fn first_word(&mut self, place: &Place) -> Place {
        let offset = place.offset.map(|it| self.b.by(Op::Mul, self.one(it), place.storage.size() as i64 / 4));
        Place { storage: DType::I32, offset, ..place.clone() }
    }

    /// The position of a narrow element, in bytes.
    fn byte(&mut self, place: &Place) -> Var {
        let base = self.position(&place.bytes);
        let Some(offset) = place.offset else { return base };
        let offset = self.b.by(Op::Mul, self.one(offset), place.storage.size() as i64);
        self.b.of(Op::Add, base, offset)
    }

    fn load(&mut self, place: &Place, format: Format) -> Vec<Var> {
        let size = format.bytes(place.storage);
        if size >= 4 {
            let (first, kind) = (self.first_word(place), format.kind(place.storage));
            let words: Vec<Var> =
                (0..size / 4).map(|at| self.b.load(first.plus(at), Format::Element, 1, 1)).collect();
            return if kind == Kind::F32 { vec![self.b.bitcast(kind, words[0])] } else { words };
        }
        let (word, byte) = place.bytes.div_rem(4);
        let (bytes, offset, byte) = match place.offset {
            None => (word * 4usize, None, self.position(&byte)),
            Some(_) => {
                let byte = self.byte(place);
                (Index::default(), Some(self.b.by(Op::Shr, byte, 2)), self.b.by(Op::And, byte, 3))
            }
        };
        let word = self.b.load(
            Place { argument: place.argument, storage: DType::I32, bytes, offset },
            Format::Element,
            1,
            1,
        );
        let (spare, below) = (32 - 8 * size as i64, self.b.by(Op::Shl, byte, 3));
        let above = self.b.by(Op::Xor, below, spare);
        let at_top = self.b.of(Op::Shl, word, above);
        vec![self.b.by(
            if Range::stored(place.storage).0 < 0 { Op::Shr } else { Op::ShrUnsigned },
            at_top,
            spare,
        )]
    }

    /// Stores that follow each other. They still do in the result.
    fn stores(&mut self, run: &[Statement]) {
        let parts = |statement: &Statement| match statement {
            Statement::Store { place, values, .. } => (place.clone(), values[0]),
            _ => unreachable!("the run has only stores"),
        };
        let (run, mut lowered) = (run.iter().map(parts).collect::<Vec<_>>(), Vec::new());
        let mut rest = &run[..];
        while let Some((place, value)) = rest.first() {
            let (size, mut taken) = (place.storage.size(), 1);
            if size >= 4 {
                let first = self.first_word(place);
                for (at, part) in self.values[value.0 as usize].clone().into_iter().enumerate() {
                    lowered.push((first.plus(at), self.b.bitcast(Kind::I32, part)));
                }
            } else if starts_group(rest.iter().map(|store| &store.0), 4) {
                taken = 4 / size;
                let word = self.pack(&rest[..taken], 8 * size as i64);
                lowered.push((Place { storage: DType::I32, ..place.clone() }, word));
            } else {
                let place =
                    Place { bytes: Index::default(), offset: Some(self.byte(place)), ..place.clone() };
                lowered.push((place, self.one(*value)));
            }
            rest = &rest[taken..];
        }
        for (place, value) in lowered {
            self.b.push(Statement::Store { place, values: vec![value], count: 1, clamp: None });
        }
    }

    fn pack(&mut self, stores: &[(Place, Var)], bits: i64) -> Var {
        let zero = self.b.int(0);
        stores.iter().zip(0..).fold(zero, |word, ((_, value), at)| {
            let own = self.b.by(Op::And, self.one(*value), (1 << bits) - 1);
            let moved = self.b.by(Op::Shl, own, at * bits);
            self.b.of(Op::Or, word, moved)
        })
    }
}

/// Whether the first places fill an aligned group of `bytes`, in order.
pub fn starts_group<'a>(mut places: impl Iterator<Item = &'a Place>, bytes: usize) -> bool {
    places.next().is_some_and(|first| {
        let aligned = first.offset.is_none() && first.bytes.div_rem(bytes).1.as_constant() == Some(0);
        aligned && (1..bytes / first.storage.size()).all(|step| places.next() == Some(&first.plus(step)))
    })
}
