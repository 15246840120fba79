//! TFLite Micro's Signal operators, which turn sound into features and back.
//!
//! Their arithmetic is C's, so it wraps in the type that the reference holds each value in. A `u64` is the `i64`
//! with the same bits.

mod butterflies;
pub mod filter_bank;
pub mod fourier;
pub mod noise;
pub mod samples;
pub mod streams;

use std::ops::RangeInclusive;

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::flexbuffer::NumberMap;
use crate::tflite::{ElementType, Result, ensure};

/// The name of an option, and the whole numbers that it may be.
type Setting = (&'static str, RangeInclusive<usize>);

const MOST: usize = i32::MAX as usize;

/// The operator's options, which must be these and no others: the reference finds each by its place among them.
fn settings<const N: usize>(cx: Context, wanted: [Setting; N]) -> Result<[usize; N]> {
    let (options, mut values) = (NumberMap::read(cx.operator.custom_options)?, [0; N]);
    for (value, (name, range)) in values.iter_mut().zip(&wanted) {
        let (found, least, most) = (options.get(name, None)?, range.start(), range.end());
        *value = found as usize;
        let expected = if least == most { least.to_string() } else { format!("{least} to {most}") };
        let fits = *value as f64 == found && range.contains(value);
        ensure!(fits, "its option {name} is {found}; expected {expected}");
    }
    let (count, names) = (options.count(), wanted.map(|(name, _)| name).join(", "));
    ensure!(count == N, "it has {count} options; expected only {names}");
    Ok(values)
}

/// The option that repeats the file's code for the type of the input.
fn type_option(cx: Context) -> Result<Setting> {
    let code = cx.tensor(0)?.element as usize;
    Ok(("T", code..=code))
}

/// An input that must have rank 1 and this type.
fn list<'g>(cx: Context<'g>, position: usize, element: ElementType, what: &str) -> Result<Value<'g>> {
    let (value, found) = (cx.input(position)?, cx.tensor(position)?.element);
    ensure!(
        found == element && value.rank() == 1,
        "input {position} ({what}) is {found}{:?}; expected {element} of rank 1",
        value.shape()
    );
    Ok(value)
}

/// The first input with its leading axes joined, so that `RANK - 1` others follow, and what they were.
fn rows<const RANK: usize>(cx: Context<'_>) -> Result<(Value<'_>, [usize; RANK], Vec<usize>)> {
    let (input, inner) = (cx.input(0)?, RANK - 1);
    ensure!(input.elements() > 0, "its input {} is empty", input.ty());
    ensure!(input.rank() >= inner, "its input is {}; expected rank {inner} or more", input.ty());
    let mut outer = input.shape();
    let last = outer.split_off(outer.len() - inner);
    let joined = input.reshape(&[&[outer.iter().product()], &last[..]].concat())?;
    Ok((joined, joined.extents("the input")?, outer))
}

/// The `u32` of the bits of an `i64` from `lowest` up.
fn bits_from(wide: Value, lowest: usize) -> Result<Value> {
    wide.binary(Op::LogicalRightShift, lowest as i64)?.cast(DType::U32)
}

/// The place of the highest set bit of a `u32` that is not 0, and the `count` bits under it. Both are `i32`.
fn octave_and_fraction(x: Value<'_>, count: i64) -> Result<[Value<'_>; 2]> {
    let zeros = x.unary(Op::Clz)?.bit_and(31)?;
    let fraction = x.shift_left(zeros)?.shift_right(31 - count)?.bit_and((1 << count) - 1)?;
    Ok([zeros.subtracted_from(31)?.cast(DType::I32)?, fraction.cast(DType::I32)?])
}

/// The elements of a list at `positions`.
fn look_up<'g>(table: Value<'g>, positions: Value<'g>) -> Result<Value<'g>> {
    table.graph.op(Op::Lookup, &[table, positions])
}
