//! The inline functions that kernels are written in, each defined once, on first use.

use std::collections::HashSet;
use std::fmt::Write;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_target::{Dot, Target};

use crate::loops::{Format, Instruction, Type};

/// One operation of the loop IR at one type. Operands are called `a`, `b` and `c`, and an address `p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Helper {
    /// The type is that of the last operand.
    Apply(Op, Type),
    Splat(Type),
    Load {
        storage: DType,
        format: Format,
        lanes: usize,
        count: usize,
    },
    /// With `clamps`, it also takes `low` and `high`.
    Store {
        storage: DType,
        ty: Type,
        parts: usize,
        count: usize,
        clamps: bool,
    },
    Gather {
        storage: DType,
        lanes: usize,
    },
    /// Whether any lane of a mask is set.
    Any(usize),
    Packed(Op, DType, usize),
    Instruction(Instruction),
    Table(usize),
    PackedTable(usize),
    TablePair(usize),
    Extend {
        storage: DType,
        part: usize,
        lanes: usize,
    },
    Dot(Dot, usize),
    /// It takes a second address, `q`.
    CrossedDot(usize),
    Interleave {
        part: usize,
        lanes: usize,
    },
    InterleaveBytes {
        part: usize,
        lanes: usize,
    },
}

/// How an instruction set is written in C.
pub struct Dialect {
    /// What its spellings need in front of them. It defines `TOSAC_PIN(accumulator)`.
    pub header: fn(&Target) -> String,
    /// The body of a helper, or `None` for the portable one.
    pub spell: fn(&mut Library, Helper) -> Option<String>,
}

/// The operands of `op` when its last has the type `ty`.
pub fn operands(op: Op, ty: Type) -> Vec<Type> {
    match op {
        Op::Select => vec![Type { kind: Kind::I32, ..ty }, ty, ty],
        Op::Fma => vec![ty; 3],
        Op::Clz | Op::Sqrt | Op::Floor | Op::Ceil | Op::RoundEven | Op::Convert(_) | Op::Bitcast(_) => {
            vec![ty]
        }
        Op::ToF16 | Op::FromF16 | Op::ToBf16 | Op::FromBf16 => vec![ty],
        _ => vec![ty; 2],
    }
}

impl Helper {
    /// Makes helpers that do the same thing equal.
    fn canonical(mut self) -> Self {
        match &mut self {
            Self::Load { storage, format: Format::Word, .. } => *storage = DType::I32,
            Self::Load { storage, .. }
            | Self::Store { storage, .. }
            | Self::Gather { storage, .. }
            | Self::Extend { storage, .. } => {
                *storage = match *storage {
                    DType::Bool => DType::U8,
                    DType::I4 => DType::I8,
                    DType::F16 | DType::BF16 => DType::U16,
                    DType::U32 => DType::I32,
                    DType::I48 | DType::Shape => DType::I64,
                    other => other,
                }
            }
            _ => {}
        }
        self
    }

    fn name(self) -> String {
        let times = |lanes: usize| if lanes == 1 { String::new() } else { format!("x{lanes}") };
        let partial = |count: usize, whole: usize| {
            if count == whole { String::new() } else { format!("_first{count}") }
        };
        match self {
            Self::Apply(op, ty) => format!("{}_{ty}", op.name()),
            Self::Splat(ty) => format!("splat_{ty}"),
            Self::Load { storage, format, lanes, count } => {
                let what = match format {
                    Format::Element => storage.name(),
                    Format::Word => "word",
                    Format::BytePair => "pair",
                    Format::Half => "half",
                    Format::Columns => "columns",
                };
                format!("load_{what}{}{}", times(lanes), partial(count, lanes))
            }
            Self::Store { storage, ty, parts, count, clamps } => {
                let what =
                    if ty.kind == Kind::F32 && storage != DType::F32 { "half" } else { storage.name() };
                let (pair, clamped) = (times(parts), if clamps { "_clamped" } else { "" });
                format!("store_{what}{}{pair}{}{clamped}", times(ty.lanes), partial(count, parts * ty.lanes))
            }
            Self::Gather { storage, lanes } => format!("gather_{storage}{}", times(lanes)),
            Self::Packed(op, dtype, lanes) => format!("{}_{dtype}x{}", op.name(), lanes * 4 / dtype.size()),
            Self::Instruction(instruction) => instruction.name(),
            Self::Extend { storage, part, lanes } => format!("extend{part}_{storage}{}", times(lanes)),
            Self::Any(lanes) => format!("any{}", times(lanes)),
            Self::Table(lanes) => format!("table{}", times(lanes)),
            Self::PackedTable(lanes) => format!("packed_table{}", times(lanes)),
            Self::TablePair(lanes) => format!("table_pair{}", times(lanes)),
            Self::Dot(dot, lanes) => format!("dot_{dot:?}{}", times(lanes)).to_lowercase(),
            Self::CrossedDot(lanes) => format!("crossed_dot{}", times(lanes)),
            Self::InterleaveBytes { part, lanes } => format!("interleave_bytes{part}_{lanes}"),
            Self::Interleave { part, lanes } => format!("interleave{part}_{lanes}"),
        }
    }

    /// The type of the result, if there is one.
    pub fn result(self) -> Option<Type> {
        let (kind, lanes) = match self {
            Self::Apply(op, ty) => (op.result(ty.kind), ty.lanes),
            Self::Splat(ty) => (ty.kind, ty.lanes),
            Self::Load { storage, format, lanes, .. } => (format.kind(storage), lanes),
            Self::Gather { storage, lanes } => (Kind::stored(storage), lanes),
            Self::Packed(.., lanes)
            | Self::Dot(_, lanes)
            | Self::CrossedDot(lanes)
            | Self::Interleave { lanes, .. }
            | Self::InterleaveBytes { lanes, .. } => (Kind::I32, lanes),
            Self::Instruction(instruction) => return Some(instruction.operands()[0]),
            Self::Table(lanes)
            | Self::PackedTable(lanes)
            | Self::TablePair(lanes)
            | Self::Extend { lanes, .. } => (Kind::I32, lanes),
            Self::Any(_) => (Kind::I32, 1),
            Self::Store { .. } => return None,
        };
        Some(Type { kind, lanes })
    }

    fn operands(self) -> Vec<Type> {
        let words = |lanes: usize, count: usize| vec![Type { kind: Kind::I32, lanes }; count];
        match self {
            Self::Apply(op, ty) => operands(op, ty),
            Self::Splat(ty) => vec![Type { lanes: 1, ..ty }],
            Self::Instruction(instruction) => instruction.operands(),
            Self::Any(lanes) => words(lanes, 1),
            Self::Load { .. } => Vec::new(),
            Self::Store { ty, parts, .. } => vec![ty; parts],
            Self::Gather { lanes, .. }
            | Self::Table(lanes)
            | Self::PackedTable(lanes)
            | Self::Extend { lanes, .. } => words(lanes, 1),
            Self::Dot(_, lanes) | Self::CrossedDot(lanes) => words(lanes, 3),
            Self::Packed(.., lanes)
            | Self::Interleave { lanes, .. }
            | Self::InterleaveBytes { lanes, .. }
            | Self::TablePair(lanes) => words(lanes, 2),
        }
    }
}

/// The types and helpers that have been used, in an order that compiles.
pub struct Library<'a> {
    pub target: &'a Target,
    dialect: Dialect,
    /// The body of a helper that the dialect does not spell.
    portable: fn(&mut Library, Helper) -> String,
    helpers: HashSet<Helper>,
    declarations: HashSet<String>,
    text: String,
}

impl<'a> Library<'a> {
    pub fn new(target: &'a Target, dialect: Dialect, portable: fn(&mut Library, Helper) -> String) -> Self {
        Self {
            target,
            dialect,
            portable,
            helpers: HashSet::new(),
            declarations: HashSet::new(),
            text: String::new(),
        }
    }

    pub fn prelude(&self) -> String {
        format!("{}\n{}\n{}\n", include_str!("prelude.h"), (self.dialect.header)(self.target), self.text)
    }

    /// Adds a declaration unless it is there already.
    pub fn declare(&mut self, declaration: String) {
        if !self.declarations.contains(&declaration) {
            let _ = writeln!(self.text, "{declaration}");
            self.declarations.insert(declaration);
        }
    }

    /// The C name of a type. For a vector of integers, the same name with a `u` is the unsigned one.
    pub fn ty(&mut self, ty: Type) -> String {
        let (name, bytes) = (ty.to_string(), ty.lanes as i64 * ty.kind.bits() / 8);
        if ty.lanes > 1 {
            self.declare(format!("typedef {} {name} __attribute__((vector_size({bytes})));", ty.kind));
            if ty.kind != Kind::F32 {
                self.declare(format!(
                    "typedef u{} u{} __attribute__((vector_size({bytes})));",
                    ty.kind.bits(),
                    &name[1..]
                ));
            }
        }
        name
    }

    /// The name of a helper, which is defined from now on.
    pub fn need(&mut self, helper: Helper) -> String {
        let helper = helper.canonical();
        if self.helpers.insert(helper) {
            let result = helper.result().map_or_else(|| "void".to_owned(), |ty| self.ty(ty));
            let mut parameters = match helper {
                Helper::Load { .. }
                | Helper::Gather { .. }
                | Helper::Table(_)
                | Helper::PackedTable(_)
                | Helper::TablePair(_) => {
                    vec!["const char *p".to_owned()]
                }
                Helper::CrossedDot(_) => vec!["const char *p, const char *q".to_owned()],
                Helper::Store { .. } => vec!["char *p".to_owned()],
                _ => Vec::new(),
            };
            parameters.extend(
                helper.operands().into_iter().zip('a'..).map(|(ty, name)| format!("{} {name}", self.ty(ty))),
            );
            if matches!(helper, Helper::Store { clamps: true, .. }) {
                parameters.push("i32 low, i32 high".to_owned());
            }
            let body = (self.dialect.spell)(self, helper).unwrap_or_else(|| (self.portable)(self, helper));
            let body = if body.contains('\n') {
                format!("\n  {}\n", body.replace('\n', "\n  "))
            } else {
                format!(" {body} ")
            };
            let _ = writeln!(
                self.text,
                "TOSAC_INLINE {result} {}({}) {{{body}}}",
                helper.name(),
                parameters.join(", ")
            );
        }
        helper.name()
    }
}
