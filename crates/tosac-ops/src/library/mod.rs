//! The table of element-wise functions, one file for each family.
//!
//! A row is `name | alias... (parameters): TYPES => formula;` under a doc comment that becomes the user's
//! documentation. A parameter is an operand unless it names another method of `Call`. `TYPES as dtype` also
//! binds the operands' stored type. An `f32` result is narrowed to the operands' float type.

use tosac_ir::{DType, Result, bail};

use crate::Function;

macro_rules! parameter {
    ($name:ident $(stored)? $(= $default:expr)?) => { parameter!($name, Operand $(, Number($default))?) };
    ($name:ident condition) => { parameter!($name, Condition) };
    ($name:ident setting = $default:expr) => { parameter!($name, Setting, Number($default)) };
    ($name:ident element_type = $default:expr) => { parameter!($name, Type, Type($default)) };
    ($name:ident, $kind:ident $(, $variant:ident($default:expr))?) => {
        $crate::Parameter {
            name: stringify!($name),
            kind: $crate::ParameterKind::$kind,
            default: first!($(Some($crate::Argument::$variant($default)),)? None),
        }
    };
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

macro_rules! family {
    ($title:literal; $(
        $(#[doc = $doc:literal])+
        $name:ident $(| $alias:ident)* ($($parameter:ident $(: $kind:ident)? $(= $default:expr)?),+):
        $dtypes:ident $(as $dtype:ident)? => $formula:expr;
    )+) => {
        pub const FAMILY: super::Family = super::Family {
            title: $title,
            functions: &[$($crate::Function {
                name: stringify!($name),
                aliases: &[$(stringify!($alias)),*],
                parameters: &[$(parameter!($parameter $($kind)? $(= $default)?)),+],
                dtypes: super::$dtypes,
                doc_lines: &[$($doc),+],
                formula: |call| {
                    $(let $dtype = call.dtype;)?
                    $(let $parameter = first!($(call.$kind(),)? call.operand());)+
                    $formula
                },
            }),+],
        };
    };
}

mod activation;
mod arithmetic;
mod logic;
mod selection;
mod transcendental;

use DType::{BF16, Bool, F16, F32, I8, I16, I32, U8, U16, U32};

const FLOAT: &[DType] = &[F32, F16, BF16];
const INTEGER: &[DType] = &[I32, U32, I16, U16, I8, U8];
const BITS: &[DType] = &[I32, U32, I16, U16, I8, U8, Bool];
const NUMBER: &[DType] = &[F32, F16, BF16, I32, U32, I16, U16, I8, U8];
pub(crate) const ANY: &[DType] = &[F32, F16, BF16, I32, U32, I16, U16, I8, U8, Bool];

/// Related functions, under a heading for the documentation.
pub struct Family {
    pub title: &'static str,
    pub functions: &'static [Function],
}

pub fn families() -> &'static [Family] {
    &[arithmetic::FAMILY, logic::FAMILY, transcendental::FAMILY, activation::FAMILY, selection::FAMILY]
}

pub fn functions() -> impl Iterator<Item = &'static Function> {
    families().iter().flat_map(|family| family.functions)
}

/// The function with this name or alias. The error suggests similar names.
pub fn find(name: &str) -> Result<&'static Function> {
    if let Some(found) =
        functions().find(|function| function.name == name || function.aliases.contains(&name))
    {
        return Ok(found);
    }
    let stem: String = name.to_lowercase().chars().take(3).collect();
    let similar: Vec<&str> =
        functions().map(|function| function.name).filter(|n| n.contains(&stem)).collect();
    if similar.is_empty() {
        bail!("no element-wise function is called {name:?}; docs/elementwise.md lists them");
    }
    bail!("no element-wise function is called {name:?}; similar ones are {}", similar.join(", "))
}
