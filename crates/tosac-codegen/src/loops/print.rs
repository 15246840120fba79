//! The loop IR as text.

use std::fmt::{self, Display, Formatter};

use tosac_opt::expr::Kind;

use super::{Expr, Format, Function, MatrixStep, Place, Statement, Type, Var};

impl Display for Var {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { write!(f, "{}", self.kind) } else { write!(f, "{}x{}", self.kind, self.lanes) }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}[{}]", self.storage, self.pointer(), self.bytes)?;
        self.offset.map_or(Ok(()), |offset| write!(f, "[{offset}]"))
    }
}

impl Place {
    /// The name of the argument.
    pub fn pointer(&self) -> String {
        if self.argument == super::SCRATCH { "work".to_owned() } else { format!("p{}", self.argument) }
    }
}

impl Var {
    /// `v1, v2, v3`.
    pub fn list(vars: &[Self]) -> String {
        vars.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

fn expression(expr: &Expr, ty: Type) -> String {
    match expr {
        Expr::Literal(bits) if ty.kind == Kind::F32 => format!("{:?}", f32::from_bits(*bits as u32)),
        Expr::Literal(value) => value.to_string(),
        Expr::Position(index) => index.to_string(),
        Expr::Copy(var) => var.to_string(),
        Expr::Splat(var) => format!("splat {var}"),
        Expr::Assemble(lanes) => format!("[{}]", Var::list(lanes)),
        Expr::Lane(var, lane) => format!("{var}[{lane}]"),
        Expr::Shuffle(a, b, picks) => format!("shuffle {a}, {b} {picks:?}"),
        Expr::Load { place, format, count } => {
            let format = match format {
                Format::Element => "",
                Format::Word => " as words",
                Format::BytePair => " as pairs",
                Format::Half => " as floats",
                Format::Columns => " as columns",
            };
            let partial = if *count < ty.lanes { format!(" first {count}") } else { String::new() };
            format!("load {place}{format}{partial}")
        }
        Expr::Gather { place, offsets } => format!("gather {place} at {offsets}"),
        Expr::Table { place, indices } => format!("table {place} at {indices}"),
        Expr::PackedTable { place, indices } => format!("packed table {place} at {indices}"),
        Expr::TablePair { place, indices } => format!("table {place} at {}", Var::list(indices)),
        Expr::Extend { storage, part, words } => format!("extend {storage} {words} part {part}"),
        Expr::Apply(op, operands) => format!("{} {}", op.name(), Var::list(operands)),
        Expr::Packed(op, dtype, operands) => format!("{} packed {dtype} {}", op.name(), Var::list(operands)),
        Expr::Instruction(instruction, operands) => format!("{} {}", instruction.name(), Var::list(operands)),
        Expr::Dot(dot, operands) => format!("dot {dot:?} {}", Var::list(operands)),
        Expr::CrossedDot { weights: [first, second], operands } => {
            format!("crossed dot {} with {first}, {second}", Var::list(operands))
        }
        Expr::MulAdd(operands) => format!("multiply-add {}", Var::list(operands)),
        Expr::InterleaveBytes { part, a, b } => format!("interleave bytes {a}, {b} part {part}"),
        Expr::Interleave { part, a, b } => format!("interleave {a}, {b} part {part}"),
    }
}

impl Function {
    fn block(&self, f: &mut Formatter<'_>, statements: &[Statement], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for statement in statements {
            f.write_str(&indent)?;
            match statement {
                Statement::Let(var, expr) => {
                    writeln!(f, "{var}: {} = {}", self.ty(*var), expression(expr, self.ty(*var)))
                }
                Statement::Set(var, expr) => writeln!(f, "{var} = {}", expression(expr, self.ty(*var))),
                Statement::Prefetch(place, level) => {
                    writeln!(f, "prefetch {place} to level {}", *level as u8)
                }
                Statement::Matrix(step) => match step {
                    MatrixStep::Begin(_) => writeln!(f, "begin matrices"),
                    MatrixStep::Load { register, place, stride } => {
                        writeln!(f, "m{register} = rows {stride} apart from {place}")
                    }
                    MatrixStep::Store { register, place, stride } => {
                        writeln!(f, "store m{register} in rows {stride} apart from {place}")
                    }
                    MatrixStep::Multiply([sums, left, right]) => {
                        writeln!(f, "m{sums} += m{left} by m{right}")
                    }
                    MatrixStep::End => writeln!(f, "end matrices"),
                },
                Statement::Pin(var) => writeln!(f, "pin {var}"),
                Statement::Store { place, values, count, clamp } => {
                    let clamp =
                        clamp.map(|it| format!(" clamped to {}..={}", it.0, it.1)).unwrap_or_default();
                    writeln!(f, "store {count} of {}{clamp} in {place}", Var::list(values))
                }
                Statement::For { counter, start, end, body } => {
                    writeln!(f, "for i{} in {start}..{end}", counter.id)?;
                    self.block(f, body, depth + 1)
                }
                Statement::Tasks { counter, body } => {
                    writeln!(f, "for i{} in {} tasks", counter.id, counter.extent)?;
                    self.block(f, body, depth + 1)
                }
                Statement::Given { counter, value, body } => {
                    writeln!(f, "given i{} = {value}", counter.id)?;
                    self.block(f, body, depth + 1)
                }
                Statement::Threads { counter, body } => {
                    writeln!(f, "for i{} in {} threads", counter.id, counter.extent)?;
                    self.block(f, body, depth + 1)
                }
                Statement::Barrier => writeln!(f, "barrier"),
                Statement::IfAny { mask, body } => {
                    writeln!(f, "if any {mask}")?;
                    self.block(f, body, depth + 1)
                }
                Statement::While { condition, body } => {
                    writeln!(f, "while {condition}")?;
                    self.block(f, body, depth + 1)
                }
                Statement::If { index, bound, then, otherwise } => {
                    writeln!(f, "if {index} < {bound}")?;
                    self.block(f, then, depth + 1)?;
                    writeln!(f, "{indent}else")?;
                    self.block(f, otherwise, depth + 1)
                }
            }?;
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.block(f, &self.body, 1)
    }
}
