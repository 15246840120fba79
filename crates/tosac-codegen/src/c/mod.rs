//! The loop IR as C.
//!
//! Every operation is a call of a small inline helper. An instruction set spells the helpers that it has
//! instructions for; all others fall back to portable C, so any loop runs on any target.

mod cortex_m;
mod helper;
mod hvx;
mod instruction;
mod matrix;
mod neon;
mod portable;
mod standalone;
mod x86;

use std::collections::BTreeSet;
use std::fmt::Write;

use helper::{Dialect, Helper, Library};
pub use standalone::{Standalone, standalone};
use tosac_opt::expr::{Kind, Op};
use tosac_target::{Isa, Target};

use crate::loops::{Expr, Function, MatrixStep, Place, SCRATCH, Statement, Type, Var};

/// How far ahead a kernel that streams asks for its operands, so that fetching them overlaps its arithmetic.
const PREFETCH_BYTES: usize = 1024;

fn dialect(isa: Isa) -> Dialect {
    match isa {
        Isa::Hvx => hvx::DIALECT,
        Isa::Portable => portable::DIALECT,
        Isa::Avx2 | Isa::Avx512 => x86::DIALECT,
        Isa::Neon => neon::DIALECT,
        Isa::ArmDsp => cortex_m::DSP,
        Isa::Helium => cortex_m::HELIUM,
    }
}

/// Any of the kernels, after the prelude, make a translation unit.
#[derive(Clone, Debug)]
pub struct KernelSources {
    pub prelude: String,
    pub kernels: Vec<String>,
}

/// Prints functions under their names. `qualifiers` goes in front of each.
pub fn kernel_sources(
    functions: &[Function],
    names: &[String],
    target: &Target,
    qualifiers: &str,
) -> KernelSources {
    let mut library = Library::new(target, dialect(target.isa), portable::spell);
    let print = |(function, name): (&Function, &String)| {
        let mut printer = Printer {
            function,
            library: &mut library,
            text: String::new(),
            used: BTreeSet::new(),
            written: BTreeSet::new(),
        };
        printer.block(&function.body, 1);
        let mut text = format!(
            "{qualifiers}void {name}(void *const *arguments, void *scratch, int32_t begin, int32_t end) {{\n"
        );
        for argument in printer.used {
            let constness = if printer.written.contains(&argument) { "" } else { "const " };
            let _ = match argument {
                SCRATCH => writeln!(text, "  char *const work = (char *)scratch;"),
                _ => writeln!(text, "  {constness}char *const p{argument} = (char *)arguments[{argument}];"),
            };
        }
        let fence = if function.streams { "  TOSAC_END_STREAM();\n" } else { "" };
        format!("{text}  (void)scratch;\n{}{fence}}}\n", printer.text)
    };
    let kernels = functions.iter().zip(names).map(print).collect();
    KernelSources { prelude: library.prelude(), kernels }
}

struct Printer<'a, 't> {
    function: &'a Function,
    library: &'a mut Library<'t>,
    text: String,
    /// The arguments that the text mentions.
    used: BTreeSet<usize>,
    written: BTreeSet<usize>,
}

impl Printer<'_, '_> {
    fn line(&mut self, depth: usize, line: &str) {
        let _ = writeln!(self.text, "{:indent$}{line}", "", indent = 2 * depth);
    }

    fn block(&mut self, statements: &[Statement], depth: usize) {
        for statement in statements {
            let probe = self.function.probe_of(statement);
            probe.inspect(|number| self.line(depth, &format!("TOSAC_LOOP_ENTER({number});")));
            if self.library.target.small
                && matches!(statement, Statement::For { .. } | Statement::Tasks { .. })
            {
                self.line(depth, "TOSAC_ROLLED");
            }
            let line = self.statement(statement, depth);
            self.line(depth, &line);
            probe.inspect(|number| self.line(depth, &format!("TOSAC_LOOP_LEAVE({number});")));
        }
    }

    /// Prints all of a statement but its last line, which is returned.
    fn statement(&mut self, statement: &Statement, depth: usize) -> String {
        let mut nested = |opening: String, body: &[Statement]| {
            self.line(depth, &opening);
            self.block(body, depth + 1);
            "}".to_owned()
        };
        match statement {
            Statement::For { counter, start, end, body } => {
                nested(format!("for (ptrdiff_t i{0} = {start}; i{0} < {end}; i{0}++) {{", counter.id), body)
            }
            Statement::Tasks { counter, body } => {
                nested(format!("for (ptrdiff_t i{0} = begin; i{0} < end; i{0}++) {{", counter.id), body)
            }
            Statement::Given { counter, value, body } => {
                nested(format!("{{ const ptrdiff_t i{} = {value};", counter.id), body)
            }
            Statement::IfAny { mask, body } => {
                let any = self.library.need(Helper::Any(self.function.ty(*mask).lanes));
                self.line(depth, &format!("if ({any}({mask})) {{"));
                self.block(body, depth + 1);
                "}".to_owned()
            }
            Statement::While { condition, body } => nested(format!("while ({condition}) {{"), body),
            Statement::If { index, bound, then, otherwise } => {
                nested(format!("if ({index} < {bound}) {{"), then);
                nested("} else {".to_owned(), otherwise)
            }
            Statement::Let(var, expr) => {
                let ty = self.function.ty(*var);
                let ahead = match expr {
                    Expr::Load { place, .. } if self.function.streams && ty.lanes > 1 => {
                        let address = format!("(uintptr_t)({}) + {PREFETCH_BYTES}", self.address(place));
                        format!(" __builtin_prefetch((const char *)({address}));")
                    }
                    _ => String::new(),
                };
                format!("{} {var} = {};{ahead}", self.library.ty(ty), self.expression(expr, ty))
            }
            Statement::Set(var, expr) => {
                format!("{var} = {};", self.expression(expr, self.function.ty(*var)))
            }
            Statement::Threads { .. } | Statement::Barrier => unreachable!("a task in C has one thread"),
            // Vectors need the extensions of GNU C anyway.
            Statement::Prefetch(..) if self.library.target.widest() == 1 => ";".to_owned(),
            Statement::Prefetch(place, level) => {
                format!("__builtin_prefetch({}, 0, {});", self.address(place), 4 - *level as u8)
            }
            Statement::Matrix(step) => {
                if let MatrixStep::Store { place, .. } = step {
                    self.written.insert(place.argument);
                }
                let spell = if self.library.target.isa == Isa::Portable {
                    matrix::portable
                } else {
                    matrix::instruction
                };
                spell(step, &step.memory().map(|(place, _)| self.address(place)).unwrap_or_default())
            }
            Statement::Pin(var) => format!("TOSAC_PIN({var});"),
            Statement::Store { place, values, count, clamp } => {
                self.written.insert(place.argument);
                let (storage, ty) = (place.storage, self.function.ty(values[0]));
                let helper = Helper::Store {
                    storage,
                    ty,
                    parts: values.len(),
                    count: *count,
                    clamps: clamp.is_some(),
                };
                let bounds = clamp.map(|it| format!(", {}, {}", it.0, it.1)).unwrap_or_default();
                let (name, address, values) =
                    (self.library.need(helper), self.address(place), Var::list(values));
                match count * storage.size() {
                    bytes if self.function.streams && bytes % 16 == 0 => format!(
                        "{{ char line[{bytes}]; {name}(line, {values}{bounds}); TOSAC_STREAM({address}, line, {bytes}); }}"
                    ),
                    _ => format!("{name}({address}, {values}{bounds});"),
                }
            }
        }
    }

    fn address(&mut self, place: &Place) -> String {
        self.used.insert(place.argument);
        let offset = place.offset.map(|offset| format!(" + {} * (ptrdiff_t){offset}", place.storage.size()));
        match (place.bytes.as_constant(), offset) {
            (Some(0), None) => place.pointer(),
            (_, offset) => format!("{} + ({}{})", place.pointer(), place.bytes, offset.unwrap_or_default()),
        }
    }

    fn literal(&mut self, kind: Kind, bits: i64) -> String {
        match kind {
            Kind::F32 if f32::from_bits(bits as u32).is_finite() => {
                format!("{:?}f", f32::from_bits(bits as u32))
            }
            Kind::F32 => {
                let helper = Helper::Apply(Op::Bitcast(Kind::F32), Type { kind: Kind::I32, lanes: 1 });
                format!("{}({})", self.library.need(helper), self.literal(Kind::I32, Kind::I32.wrap(bits)))
            }
            _ if bits == kind.range().0 => format!("INT{}_MIN", kind.bits()),
            _ => bits.to_string(),
        }
    }

    fn expression(&mut self, expr: &Expr, ty: Type) -> String {
        let (helper, arguments) = match expr {
            Expr::Literal(bits) if ty.lanes == 1 => return self.literal(ty.kind, *bits),
            Expr::Position(index) => return format!("(i32)({index})"),
            Expr::Copy(var) => return var.to_string(),
            Expr::Assemble(lanes) => return format!("({ty}){{{}}}", Var::list(lanes)),
            Expr::Lane(var, lane) => return format!("{var}[{lane}]"),
            Expr::Shuffle(a, b, picks) => {
                let mask = self
                    .library
                    .ty(Type { kind: if ty.kind == Kind::I64 { Kind::I64 } else { Kind::I32 }, ..ty });
                let picks: Vec<String> = picks.iter().map(usize::to_string).collect();
                return format!("TOSAC_SHUFFLE({mask}, {a}, {b}, {})", picks.join(", "));
            }
            Expr::Literal(bits) => (Helper::Splat(ty), self.literal(ty.kind, *bits)),
            Expr::Splat(var) => (Helper::Splat(ty), var.to_string()),
            Expr::Load { place, format, count } => (
                Helper::Load { storage: place.storage, format: *format, lanes: ty.lanes, count: *count },
                self.address(place),
            ),
            Expr::Gather { place, offsets } => (
                Helper::Gather { storage: place.storage, lanes: ty.lanes },
                format!("{}, {offsets}", self.address(place)),
            ),
            Expr::Table { place, indices } => {
                (Helper::Table(ty.lanes), format!("{}, {indices}", self.address(place)))
            }
            Expr::PackedTable { place, indices } => {
                (Helper::PackedTable(ty.lanes), format!("{}, {indices}", self.address(place)))
            }
            Expr::TablePair { place, indices } => {
                (Helper::TablePair(ty.lanes), format!("{}, {}", self.address(place), Var::list(indices)))
            }
            Expr::Extend { storage, part, words } => {
                (Helper::Extend { storage: *storage, part: *part, lanes: ty.lanes }, words.to_string())
            }
            Expr::Apply(op, operands) => {
                (Helper::Apply(*op, self.function.ty(operands[operands.len() - 1])), Var::list(operands))
            }
            Expr::Packed(op, dtype, operands) => (Helper::Packed(*op, *dtype, ty.lanes), Var::list(operands)),
            Expr::Instruction(instruction, operands) => {
                (Helper::Instruction(*instruction), Var::list(operands))
            }
            Expr::Dot(dot, operands) => (Helper::Dot(*dot, ty.lanes), Var::list(operands)),
            Expr::CrossedDot { weights: [first, second], operands } => (
                Helper::CrossedDot(ty.lanes),
                format!("{}, {}, {}", self.address(first), self.address(second), Var::list(operands)),
            ),
            Expr::MulAdd(_) => unreachable!("it is resolved for a processor"),
            Expr::InterleaveBytes { part, a, b } => {
                (Helper::InterleaveBytes { part: *part, lanes: ty.lanes }, format!("{a}, {b}"))
            }
            Expr::Interleave { part, a, b } => {
                (Helper::Interleave { part: *part, lanes: ty.lanes }, format!("{a}, {b}"))
            }
        };
        format!("{}({arguments})", self.library.need(helper))
    }
}
