//! Rules of constants, control flow and state.

use super::{Class, Operand, Types, list, same_types};
use crate::{DType, Graph, Op, Result, TensorType, ensure, limits};

pub fn constant(op: &Op, _: &[Operand]) -> Types {
    let (Op::Const { value } | Op::ConstShape { value }) = op else { unreachable!() };
    if matches!(op, Op::ConstShape { .. }) {
        Operand { ty: value.ty(), constant: None }.exactly("the value", DType::Shape, &[value.elements()])?;
    }
    Ok(vec![value.ty().clone()])
}

/// Checks that a region takes `operands`, and returns what it gives.
fn call(name: &str, region: &Graph, operands: &[Operand]) -> Types {
    ensure!(
        region.nesting < limits::MAX_NESTING,
        "regions nest deeper than the limit of {}",
        limits::MAX_NESTING
    );
    same_types(&format!("the inputs of {name}"), &region.types(region.inputs()), &types(operands))?;
    Ok(region.types(region.outputs()))
}

fn types(operands: &[Operand]) -> Vec<TensorType> {
    operands.iter().map(|operand| operand.ty.clone()).collect()
}

fn one_bool(what: &str, types: &[TensorType]) -> Result<()> {
    let fits = matches!(types, [ty] if ty.dtype == DType::Bool && ty.elements() == 1);
    ensure!(fits, "{what} is ({}); expected one bool tensor of one element", list(types));
    Ok(())
}

pub fn cond_if(op: &Op, operands: &[Operand]) -> Types {
    let Op::CondIf { then_graph, else_graph } = op else { unreachable!() };
    one_bool("the condition", &types(&operands[..1]))?;
    let results = call("then_graph", then_graph, &operands[1..])?;
    same_types("the outputs of else_graph", &call("else_graph", else_graph, &operands[1..])?, &results)?;
    Ok(results)
}

pub fn while_loop(op: &Op, operands: &[Operand]) -> Types {
    let Op::WhileLoop { cond_graph, body_graph } = op else { unreachable!() };
    one_bool("the output of cond_graph", &call("cond_graph", cond_graph, operands)?)?;
    let results = call("body_graph", body_graph, operands)?;
    same_types("the outputs of body_graph", &results, &types(operands))?;
    Ok(results)
}

pub fn variable_read(op: &Op, _: &[Operand]) -> Types {
    let Op::VariableRead { ty, .. } = op else { unreachable!() };
    Ok(vec![ty.clone()])
}

pub fn variable_write(_: &Op, operands: &[Operand]) -> Types {
    operands[0].class("input1", Class::Any)?;
    Ok(Vec::new())
}

pub fn assert(_: &Op, operands: &[Operand]) -> Types {
    operands[0].class("the condition", Class::Bool)?;
    Ok(Vec::new())
}
