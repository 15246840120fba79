//! Statements as the text of a shader. What differs between the languages is a [`Syntax`].

use std::collections::HashMap;
use std::fmt::Write;

use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::{Atom, Index};

use crate::loops::{Binding, Expr, Function, Place, SCRATCH, Statement, Type, Var};

/// How a buffer is seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Elements {
    Words,
    Quads,
    /// Words of which different threads may write parts.
    Shared,
}

/// What comes before a kernel's statements.
pub struct Signature<'a> {
    pub name: &'a str,
    pub threads: usize,
    pub buffers: Vec<(Binding, Elements)>,
    pub scratch_words: usize,
}

/// In templates, `{0}`, `{1}` and `{2}` stand for operands.
pub trait Syntax {
    /// What starts the prelude.
    fn header(&self) -> &'static str;
    /// Functions with their names. Each uses only those before it.
    fn helpers(&self) -> Vec<(&'static str, &'static str)>;
    /// Up to the first statement, with `workgroup` and `thread_number` defined, and buffers named by [`Place::pointer`].
    fn opening(&self, signature: &Signature) -> String;
    /// What comes before the ` = ` of a definition.
    fn declare(&self, name: &str, ty: Type, changes: bool) -> String;
    fn literal(&self, kind: Kind, bits: i64) -> String;
    /// The template of an operation whose last operand is of this kind.
    fn operation(&self, op: Op, kind: Kind) -> &'static str;
    fn multiply_add(&self, kind: Kind) -> &'static str;
    /// The template of a quotient or remainder of an index, which is not negative.
    fn unsigned(&self, operator: char) -> String;
    fn quad(&self, words: &str) -> String;
    /// The templates of a load and of a store, for [`Elements::Shared`].
    fn shared_word(&self) -> [&'static str; 2];
    /// Stores the low `bytes` of `value`, at a position in bytes.
    fn narrow_store(&self, buffer: &str, position: &str, value: &str, bytes: usize) -> String;
    fn barrier(&self) -> &'static str;
}

/// The templates that need no [`Syntax`]. Those of `Div`, `Min` and `Max` are for integers.
pub fn in_both_languages(op: Op) -> &'static str {
    match op {
        Op::Div => "quotient({0}, {1})",
        Op::Min => "min({0}, {1})",
        Op::Max => "max({0}, {1})",
        Op::And => "{0} & {1}",
        Op::Or => "{0} | {1}",
        Op::Xor => "{0} ^ {1}",
        Op::Floor => "floor({0})",
        Op::Ceil => "ceil({0})",
        _ => unreachable!("{op:?} does not reach a shader"),
    }
}

/// The header, and the helpers that the kernels need.
pub fn prelude(kernels: &[String], syntax: &dyn Syntax) -> String {
    let mut text = String::new();
    for (name, definition) in syntax.helpers().into_iter().rev() {
        let call = format!("{name}(");
        if kernels.iter().chain([&text]).any(|user| user.contains(&call)) {
            text = format!("{definition}\n{text}");
        }
    }
    format!("{}{text}", syntax.header())
}

pub fn kernel(function: &Function, name: &str, syntax: &dyn Syntax) -> String {
    let mut printer = Printer {
        function,
        syntax,
        text: String::new(),
        elements: HashMap::new(),
        names: (0..function.types.len() as u32).map(|var| Var(var).to_string()).collect(),
        accumulators: vec![false; function.types.len()],
        atoms: Vec::new(),
        atom_count: 0,
    };
    let mut scratch_words = 0;
    for statement in function.statements() {
        match statement {
            Statement::Set(var, _) => printer.accumulators[var.0 as usize] = true,
            Statement::Let(_, Expr::Load { place, count, .. }) | Statement::Store { place, count, .. } => {
                if place.argument == SCRATCH && matches!(statement, Statement::Store { .. }) {
                    scratch_words = scratch_words.max(place.bytes.range().1 as usize / 4 + 1);
                } else if place.storage.size() < 4 {
                    printer.elements.insert(place.argument, Elements::Shared);
                } else if *count == 4 {
                    printer.elements.insert(place.argument, Elements::Quads);
                }
            }
            _ => {}
        }
    }
    let buffers = function.bindings.iter().map(|&it| (it, printer.elements(it.argument))).collect();
    printer.block(&function.body);
    let opening = syntax.opening(&Signature { name, threads: function.threads(), buffers, scratch_words });
    format!("{opening}{}}}\n", printer.text)
}

fn fill(template: &str, operands: &[&str]) -> String {
    let replace =
        |text: String, (number, operand): (usize, &&str)| text.replace(&format!("{{{number}}}"), operand);
    operands.iter().enumerate().fold(template.to_owned(), replace)
}

struct Printer<'a> {
    function: &'a Function,
    syntax: &'a dyn Syntax,
    text: String,
    elements: HashMap<usize, Elements>,
    /// By [`Var`]. A literal is its own name.
    names: Vec<String>,
    accumulators: Vec<bool>,
    /// For each open block, the divisions and clamps that it has computed.
    atoms: Vec<HashMap<Atom, String>>,
    atom_count: usize,
}

impl Printer<'_> {
    fn elements(&self, argument: usize) -> Elements {
        self.elements.get(&argument).copied().unwrap_or(Elements::Words)
    }

    fn name(&self, var: Var) -> &str {
        &self.names[var.0 as usize]
    }

    fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.atoms.len());
    }

    fn define_word(&mut self, name: &str, value: &str) {
        self.line(&format!("{} = {value};", self.syntax.declare(name, super::integers::WORD, false)));
    }

    fn block(&mut self, statements: &[Statement]) {
        self.atoms.push(HashMap::new());
        statements.iter().for_each(|statement| self.statement(statement));
        self.atoms.pop();
    }

    fn nest(&mut self, opening: &str, body: &[Statement]) {
        self.line(&format!("{opening} {{"));
        self.block(body);
        self.line("}");
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(var, Expr::Literal(bits)) => {
                self.names[var.0 as usize] = self.syntax.literal(self.function.ty(*var).kind, *bits);
            }
            Statement::Let(var, expr) => {
                let (ty, value) = (self.function.ty(*var), self.expression(expr));
                let declaration = self.syntax.declare(self.name(*var), ty, self.accumulators[var.0 as usize]);
                self.line(&format!("{declaration} = {value};"));
            }
            Statement::Set(var, expr) => {
                let value = self.expression(expr);
                self.line(&format!("{var} = {value};"));
            }
            Statement::Store { place, values, .. } => {
                let line = self.store(place, values[0]);
                self.line(&format!("{line};"));
            }
            Statement::Tasks { counter, body } | Statement::Threads { counter, body } => {
                let own =
                    if matches!(statement, Statement::Tasks { .. }) { "workgroup" } else { "thread_number" };
                self.define_word(&format!("i{}", counter.id), own);
                body.iter().for_each(|statement| self.statement(statement));
            }
            Statement::For { counter, start, end, body } => {
                let (name, start, end) = (format!("i{}", counter.id), self.index(start), self.index(end));
                let declaration = self.syntax.declare(&name, super::integers::WORD, true);
                self.nest(&format!("for ({declaration} = {start}; {name} < {end}; {name}++)"), body);
            }
            Statement::IfAny { mask, body } => self.nest(&format!("if ({} != 0)", self.name(*mask)), body),
            Statement::While { .. } => unreachable!("a loop whose length depends on data runs on the CPU"),
            Statement::If { index, bound, then, otherwise } => {
                let index = self.index(index);
                self.nest(&format!("if ({index} < {bound})"), then);
                if !otherwise.is_empty() {
                    self.nest("else", otherwise);
                }
            }
            Statement::Barrier => self.line(self.syntax.barrier()),
            Statement::Pin(_) | Statement::Prefetch(..) => {}
            Statement::Matrix(_) | Statement::Given { .. } => unreachable!("no schedule of a GPU writes it"),
        }
    }

    fn store(&mut self, place: &Place, value: Var) -> String {
        if let (bytes @ ..4, Some(position)) = (place.storage.size(), place.offset) {
            return self.syntax.narrow_store(&place.pointer(), self.name(position), self.name(value), bytes);
        }
        let shared = self.elements(place.argument) == Elements::Shared;
        let template = if shared { self.syntax.shared_word()[1] } else { "{0} = {1}" };
        fill(template, &[&self.element(place), self.name(value)])
    }

    fn element(&mut self, place: &Place) -> String {
        let bytes = if self.elements(place.argument) == Elements::Quads { 16 } else { 4 };
        let index = self.index(&place.bytes.div_rem(bytes).0);
        let offset = place.offset.map(|offset| format!(" + {}", self.name(offset))).unwrap_or_default();
        format!("{}[{index}{offset}]", place.pointer())
    }

    fn expression(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Position(index) => return self.index(index),
            Expr::Load { place, .. } => {
                let shared = self.elements(place.argument) == Elements::Shared;
                return fill(
                    if shared { self.syntax.shared_word()[0] } else { "{0}" },
                    &[&self.element(place)],
                );
            }
            _ => {}
        }
        let operands = expr.operands();
        let names: Vec<&str> = operands.iter().map(|&operand| self.name(operand)).collect();
        let kind = self.function.ty(operands[operands.len() - 1]).kind;
        match expr {
            Expr::Copy(_) => names[0].to_owned(),
            Expr::Lane(_, lane) => format!("{}.{}", names[0], &"xyzw"[*lane..=*lane]),
            Expr::Assemble(_) => self.syntax.quad(&names.join(", ")),
            Expr::Apply(op, _) => fill(self.syntax.operation(*op, kind), &names),
            Expr::MulAdd(_) => fill(self.syntax.multiply_add(kind), &names),
            Expr::Dot(..) => format!("dot_bytes({})", names.join(", ")),
            _ => unreachable!("the function has only words"),
        }
    }

    fn index(&mut self, index: &Index) -> String {
        let mut terms: Vec<String> = Vec::new();
        for (atom, coefficient) in index.terms() {
            let atom = self.atom(atom);
            terms.push(if *coefficient == 1 { atom } else { format!("{coefficient} * {atom}") });
        }
        if index.offset() != 0 || terms.is_empty() {
            terms.push(index.offset().to_string());
        }
        terms.join(" + ").replace("+ -", "- ")
    }

    fn atom(&mut self, atom: &Atom) -> String {
        if let Some(known) = self.atoms.iter().find_map(|block| block.get(atom)) {
            return known.clone();
        }
        let value = match atom {
            Atom::Counter(counter) => return format!("i{}", counter.id),
            Atom::Div(index, by) => fill(&self.syntax.unsigned('/'), &[&self.index(index), &by.to_string()]),
            Atom::Mod(index, by) => fill(&self.syntax.unsigned('%'), &[&self.index(index), &by.to_string()]),
            Atom::Clamp(index, low, high) => format!("clamp({}, {low}, {high})", self.index(index)),
        };
        let name = format!("a{}", self.atom_count);
        self.atom_count += 1;
        self.define_word(&name, &value);
        self.atoms.last_mut().expect("a block is open").insert(atom.clone(), name.clone());
        name
    }
}
