//! Rules of the operators that work element by element.

use super::{Class, Operand, Types, single};
use crate::{DType, Op, Result, Rounding, Scalar, bail, ensure};

fn broadcast(operands: &[Operand]) -> Result<Vec<usize>> {
    let mut shape = operands[0].ty.shape.clone();
    for operand in &operands[1..] {
        let rank = operand.ty.rank();
        ensure!(rank == shape.len(), "ranks {} and {rank} differ", shape.len());
        for (axis, (extent, &other)) in shape.iter_mut().zip(&operand.ty.shape).enumerate() {
            if *extent == 1 {
                *extent = other;
            }
            ensure!(
                other == 1 || other == *extent,
                "extents {extent} and {other} of axis {axis} do not broadcast"
            );
        }
    }
    Ok(shape)
}

/// Operands and result share one element type of `class`.
fn uniform(op: &Op, operands: &[Operand], class: Class) -> Types {
    let names = op.operand_names();
    let dtype = operands[0].class(names[0], class)?;
    for (operand, name) in operands.iter().zip(names) {
        operand.one_of(name, &[dtype])?;
    }
    single(dtype, broadcast(operands)?)
}

pub fn bools(op: &Op, operands: &[Operand]) -> Types {
    uniform(op, operands, Class::Bool)
}

pub fn floats(op: &Op, operands: &[Operand]) -> Types {
    uniform(op, operands, Class::Float)
}

pub fn integers(op: &Op, operands: &[Operand]) -> Types {
    uniform(op, operands, Class::Integer)
}

pub fn numbers(op: &Op, operands: &[Operand]) -> Types {
    uniform(op, operands, Class::Number)
}

pub fn compare(op: &Op, operands: &[Operand]) -> Types {
    let class = if matches!(op, Op::Equal) { Class::Any } else { Class::Number };
    Ok(vec![uniform(op, operands, class)?[0].with_dtype(DType::Bool)])
}

pub fn select(_: &Op, operands: &[Operand]) -> Types {
    operands[0].class("input1", Class::Bool)?;
    let dtype = operands[1].class("input2", Class::Any)?;
    operands[2].one_of("input3", &[dtype])?;
    single(dtype, broadcast(operands)?)
}

pub fn clamp(op: &Op, operands: &[Operand]) -> Types {
    let Op::Clamp { min, max, .. } = *op else { unreachable!() };
    let dtype = operands[0].class("input", Class::Number)?;
    match (min, max) {
        (Scalar::Int(low), Scalar::Int(high)) if dtype.is_integer() => {
            let fits = dtype.wrap(low) == low && dtype.wrap(high) == high;
            ensure!(fits, "the bounds {min} and {max} do not both fit {dtype}");
            ensure!(low <= high, "max {max} is below min {min}");
        }
        (Scalar::Float(low), Scalar::Float(high)) if dtype.is_float() => {
            ensure!(!low.is_nan() && !high.is_nan(), "the bounds are {min} and {max}; neither may be NaN");
            ensure!(low <= high, "max {max} is below min {min}");
        }
        _ => bail!("the bounds {min} and {max} are not of the input's type, {dtype}"),
    }
    numbers(op, operands)
}

pub fn mul(op: &Op, operands: &[Operand]) -> Types {
    let mut results = numbers(op, &operands[..2])?;
    let dtype = results[0].dtype;
    operands[2].exactly("shift", DType::I8, &[1])?;
    operands[2].within("shift", 0, if dtype == DType::I32 { 63 } else { 0 })?;
    if dtype.is_integer() && matches!(dtype.bits(), 8 | 16) {
        results[0].dtype = DType::I32;
    }
    Ok(results)
}

pub fn negate(op: &Op, operands: &[Operand]) -> Types {
    let results = numbers(op, &operands[..1])?;
    operands[1].zero_point("input1_zp", results[0].dtype)?;
    operands[2].zero_point("output_zp", results[0].dtype)?;
    Ok(results)
}

pub fn table(_: &Op, operands: &[Operand]) -> Types {
    let (input, table) = (operands[0], operands[1]);
    input.one_of("input1", &[DType::I8, DType::U8, DType::I16])?;
    if input.ty.dtype == DType::I16 {
        table.exactly("table", DType::I16, &[513])?;
        return Ok(vec![input.ty.with_dtype(DType::I32)]);
    }
    let dtype = table.class("table", Class::Any)?;
    table.exactly("table", dtype, &[256])?;
    Ok(vec![input.ty.with_dtype(dtype)])
}

pub fn lookup(_: &Op, operands: &[Operand]) -> Types {
    let (table, index) = (operands[0], operands[1]);
    ensure!(table.extents("table")? != [0], "the table is empty");
    index.class("index", Class::Integer)?;
    Ok(vec![index.ty.with_dtype(table.class("table", Class::Any)?)])
}

pub fn cast(op: &Op, operands: &[Operand]) -> Types {
    let Op::Cast { to } = *op else { unreachable!() };
    operands[0].class("input", Class::Any)?;
    Ok(vec![operands[0].ty.with_dtype(to)])
}

pub fn bitcast(op: &Op, operands: &[Operand]) -> Types {
    let Op::Bitcast { to } = *op else { unreachable!() };
    let from = operands[0].class("input", Class::Number)?;
    ensure!(from.bits() == to.bits(), "{from} has {} bits, but {to} has {}", from.bits(), to.bits());
    Ok(vec![operands[0].ty.with_dtype(to)])
}

pub fn rescale(op: &Op, operands: &[Operand]) -> Types {
    let Op::Rescale { to, scale32, rounding, per_channel, input_unsigned, output_unsigned } = *op else {
        unreachable!()
    };
    let [input, multiplier, shift, input_zp, output_zp] = operands else { unreachable!() };
    let from = input.class("input", Class::Integer)?;
    ensure!(to.is_integer(), "the result is {to}; expected an integer type");
    ensure!(scale32 || rounding == Rounding::Single, "double rounding needs scale32");
    ensure!(
        !input_unsigned || !from.to_unsigned().is_signed(),
        "input_unsigned is set, but {from} has no unsigned form"
    );
    ensure!(
        !output_unsigned || !to.to_unsigned().is_signed(),
        "output_unsigned is set, but {to} has no unsigned form"
    );
    let channels = match input.ty.shape.last() {
        Some(&channels) if per_channel => channels,
        None if per_channel => bail!("per_channel is set, but the input has rank 0"),
        _ => 1,
    };
    multiplier.exactly("multiplier", if scale32 { DType::I32 } else { DType::I16 }, &[channels])?;
    shift.exactly("shift", DType::I8, &[channels])?;
    shift.within("shift", 0, 62)?;
    input_zp.zero_point("input_zp", from)?;
    output_zp.zero_point("output_zp", to)?;
    Ok(vec![input.ty.with_dtype(to)])
}
