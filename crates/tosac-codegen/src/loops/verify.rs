//! The rules of the loop IR. Builds with debug assertions check every function, so every test does.
//!
//! 1. A value is defined once, before its uses, in a block that encloses them.
//! 2. An index mentions only the counters of the loops around it.
//! 3. Operands have the types that their operation asks for, and vectors a length that the target has.
//! 4. Places are in the function's arguments, and stores only in the ones that it may write.

use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::{Atom, Index};
use tosac_target::Target;

use super::{Expr, Function, Place, SCRATCH, Statement, Type, Var};

type Verdict = Result<(), String>;

fn require(holds: bool, rule: &str) -> Verdict {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

struct Verifier<'a> {
    function: &'a Function,
    target: &'a Target,
    destination: usize,
    /// By [`Var`]: `None` before its definition, and then whether it is in scope.
    visible: Vec<Option<bool>>,
    counters: Vec<u32>,
}

impl Function {
    /// The arguments from `destination` on may be written.
    pub fn verify(&self, target: &Target, destination: usize) -> Verdict {
        let visible = vec![None; self.types.len()];
        Verifier { function: self, target, destination, visible, counters: Vec::new() }.block(&self.body)
    }
}

impl Verifier<'_> {
    fn block(&mut self, statements: &[Statement]) -> Verdict {
        for statement in statements {
            match statement.blocks().is_empty() {
                true => self.simple(statement).map_err(|rule| format!("{rule}: {statement:?}"))?,
                false => self.nested(statement)?,
            }
        }
        for statement in statements {
            if let Statement::Let(var, _) = statement {
                self.visible[var.0 as usize] = Some(false);
            }
        }
        Ok(())
    }

    fn nested(&mut self, statement: &Statement) -> Verdict {
        let depth = self.counters.len();
        match statement {
            Statement::For { counter, start, end, .. } => {
                self.index(start).and(self.index(end))?;
                require(!self.counters.contains(&counter.id), "a loop hides another's counter")?;
                self.counters.push(counter.id);
            }
            Statement::Tasks { counter, .. } | Statement::Threads { counter, .. } => {
                self.counters.push(counter.id)
            }
            Statement::Given { counter, value, .. } => {
                require(
                    self.ty(*value)? == Type { kind: Kind::I32, lanes: 1 },
                    "a counter is not given an integer",
                )?;
                self.counters.push(counter.id);
            }
            Statement::If { index, .. } => self.index(index)?,
            Statement::IfAny { mask, .. } | Statement::While { condition: mask, .. } => {
                require(self.ty(*mask)?.kind == Kind::I32, "a condition is not a mask")?;
            }
            _ => {}
        }
        statement.blocks().into_iter().try_for_each(|block| self.block(block))?;
        self.counters.truncate(depth);
        Ok(())
    }

    fn simple(&mut self, statement: &Statement) -> Verdict {
        match statement {
            Statement::Let(var, expr) => {
                let ty = self.function.ty(*var);
                require(
                    ty.lanes == 1 || self.target.vectors.lanes.contains(&ty.lanes),
                    "the target has no such vector",
                )?;
                self.expression(expr, ty)?;
                require(self.visible[var.0 as usize].replace(true).is_none(), "a value is defined twice")
            }
            Statement::Set(var, expr) => self.expression(expr, self.ty(*var)?),
            Statement::Prefetch(place, _) => self.place(place),
            Statement::Matrix(step) => step.memory().map_or(Ok(()), |(place, _)| self.place(place)),
            Statement::Pin(var) => self.ty(*var).map(drop),
            Statement::Store { place, values, count, .. } => {
                self.place(place)?;
                require(place.argument >= self.destination, "an operand is written")?;
                let ty = self.ty(values[0])?;
                values
                    .iter()
                    .try_for_each(|&value| require(self.ty(value)? == ty, "the vectors differ in type"))?;
                require(*count <= values.len() * ty.lanes, "there are fewer lanes than elements")
            }
            _ => Ok(()),
        }
    }

    fn expression(&self, expr: &Expr, ty: Type) -> Verdict {
        let operands = expr.operands().into_iter().map(|var| self.ty(var)).collect::<Result<Vec<_>, _>>()?;
        let (scalar, words) = (Type { lanes: 1, ..ty }, Type { kind: Kind::I32, ..ty });
        let all = |ty: Type| operands.iter().all(|&operand| operand == ty);
        let fits = match expr {
            Expr::Literal(_) => true,
            Expr::Position(index) => self.index(index).map(|()| ty.lanes == 1)?,
            Expr::Copy(_) | Expr::MulAdd(_) => all(ty),
            Expr::Splat(_) | Expr::Assemble(_) => all(scalar) && operands.len() <= ty.lanes,
            Expr::Lane(_, lane) => ty == scalar && operands[0].kind == ty.kind && *lane < operands[0].lanes,
            Expr::Shuffle(_, _, picks) => {
                all(ty) && picks.len() == ty.lanes && picks.iter().all(|&it| it < 2 * ty.lanes)
            }
            Expr::Load { place, format, count } => {
                self.place(place).map(|()| format.kind(place.storage) == ty.kind && *count <= ty.lanes)?
            }
            Expr::Gather { place, offsets: indices } | Expr::Table { place, indices } => {
                self.place(place)?;
                self.ty(*indices)? == words
            }
            Expr::TablePair { place, .. } | Expr::PackedTable { place, .. } => {
                self.place(place).map(|()| all(words))?
            }
            Expr::CrossedDot { weights: [first, second], .. } => {
                self.place(first).and(self.place(second)).map(|()| all(words))?
            }
            Expr::Apply(op, _) => {
                let (masks, values) = operands.split_at(usize::from(*op == Op::Select));
                masks.iter().all(|&mask| mask == words)
                    && values.iter().all(|&value| value == values[0])
                    && ty == Type { kind: op.result(values[0].kind), ..values[0] }
            }
            Expr::Instruction(instruction, _) => operands == instruction.operands(),
            Expr::Extend { .. }
            | Expr::Packed(..)
            | Expr::Dot(..)
            | Expr::Interleave { .. }
            | Expr::InterleaveBytes { .. } => ty == words && all(words),
        };
        require(fits, "the types do not fit")
    }

    fn ty(&self, var: Var) -> Result<Type, String> {
        require(self.visible[var.0 as usize] == Some(true), "a value is used outside its scope")?;
        Ok(self.function.ty(var))
    }

    fn place(&self, place: &Place) -> Verdict {
        require(
            place.argument == SCRATCH || place.argument < self.function.arguments,
            "there is no such argument",
        )?;
        place
            .offset
            .map_or(Ok(()), |offset| require(self.ty(offset)?.lanes == 1, "an offset is a vector"))?;
        self.index(&place.bytes)
    }

    fn index(&self, index: &Index) -> Verdict {
        index.terms().iter().try_for_each(|(atom, _)| match atom {
            Atom::Counter(counter) => {
                require(self.counters.contains(&counter.id), "a counter is used outside its loop")
            }
            Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => self.index(inner),
        })
    }
}

#[cfg(test)]
mod tests {
    use tosac_ir::DType;

    use super::super::{Builder, Format};
    use super::*;

    fn place(argument: usize, bytes: Index) -> Place {
        Place { argument, storage: DType::I32, bytes, offset: None }
    }

    fn store(b: &mut Builder, place: Place, value: Var) {
        b.push(Statement::Store { place, values: vec![value], count: 1, clamp: None });
    }

    fn verdict(write: fn(&mut Builder, Var)) -> Verdict {
        let mut b = Builder::default();
        let value = b.load(place(0, Index::default()), Format::Element, 1, 1);
        write(&mut b, value);
        b.finish(2).verify(&Target::generic(), 1)
    }

    #[test]
    fn each_rule_is_named() {
        assert_eq!(verdict(|b, value| store(b, place(1, Index::default()), value)), Ok(()));
        let broken = |write, rule| assert!(verdict(write).unwrap_err().contains(rule), "{rule}");
        broken(|b, value| store(b, place(0, Index::default()), value), "an operand is written");
        broken(|b, value| store(b, place(1, Index::counter(0, 4)), value), "outside its loop");
        broken(
            |b, mut value| {
                b.repeat(2, |b, _| value = b.with(Op::Add, value, 1));
                store(b, place(1, Index::default()), value);
            },
            "outside its scope",
        );
        broken(
            |b, value| {
                let float = b.literal(Type { kind: Kind::F32, lanes: 1 }, 0);
                let sum = b.apply(Op::Add, &[float, value]);
                store(b, place(1, Index::default()), sum);
            },
            "types do not fit",
        );
    }

    #[test]
    fn a_load_is_not_shared_across_a_store_or_into_a_loop() {
        let (mut b, at) = (Builder::default(), place(1, Index::default()));
        let load = |b: &mut Builder| b.load(at.clone(), Format::Element, 1, 1);
        let first = load(&mut b);
        assert_eq!(load(&mut b), first);
        b.repeat(2, |b, _| {
            assert_ne!(load(b), first);
            store(b, at.clone(), first);
        });
        assert_ne!(load(&mut b), first);
    }
}
