//! Resource variables. A handle is a constant number, so every access is resolved at compile time.
//!
//! In a file with several signatures, another may have run before this one. Whether a variable has been assigned,
//! and whether an initializer has run, are then variables too.

use std::sync::Arc;

use tosac_ir::{DType, Graph, Op, TensorType, Variable};
use tosac_legalize::Value;

use super::control::callee;
use crate::tflite::context::Context;
use crate::tflite::frame::Resources;
use crate::tflite::{Result, invalid, unsupported};

/// Adds a variable to the module, and returns its index.
fn declare(cx: Context, name: String, ty: TensorType) -> Result<usize> {
    cx.graph.reserve(&ty)?;
    let mut variables = cx.frame.session.variables.borrow_mut();
    variables.push(Variable { name, ty, initial: None, shared: true });
    Ok(variables.len() - 1)
}

fn has_company(cx: Context) -> bool {
    cx.frame.session.model.has_several_entry_points()
}

/// Gives a handle its variable.
fn declare_resource(cx: Context, handle: usize, name: &str, ty: TensorType) -> Result<usize> {
    let (resources, variable) = (&cx.frame.session.resources, declare(cx, name.to_owned(), ty)?);
    resources.borrow_mut().entries[handle].1 = Some(variable);
    if has_company(cx) {
        let flag = declare(cx, format!("{name} is assigned"), TensorType::new(DType::Bool, []))?;
        resources.borrow_mut().assigned.insert(handle, flag);
    }
    Ok(variable)
}

pub fn handle(cx: Context) -> Result<Value> {
    let key = [cx.option_bytes("container")?, cx.option_bytes("shared_name")?];
    let Resources { handles, entries, .. } = &mut *cx.frame.session.resources.borrow_mut();
    let handle = *handles.entry(key.map(<[u8]>::to_vec)).or_insert_with(|| {
        let name = if key[0].is_empty() { key[1].to_vec() } else { key.join(&b'/') };
        entries.push((String::from_utf8_lossy(&name).into_owned(), None));
        entries.len() - 1
    });
    Ok(cx.graph.scalar(DType::I32, handle as i64))
}

/// The handle that is the first input, with its entry.
fn resolve(cx: Context) -> Result<(usize, String, Option<usize>)> {
    let handle = cx.int(0, "a resource handle")? as usize;
    match cx.frame.session.resources.borrow().entries.get(handle) {
        Some((name, variable)) => Ok((handle, name.clone(), *variable)),
        None => invalid!("input 0 is not the result of a VAR_HANDLE"),
    }
}

pub fn read(cx: Context) -> Result<Value> {
    let (handle, name, variable) = resolve(cx)?;
    let too_early = format!("it reads the variable {name:?} before anything assigns it");
    let variable = match variable {
        Some(variable) => variable,
        None if has_company(cx) => declare_resource(cx, handle, &name, cx.output()?.declared_type()?)?,
        None => invalid!("{too_early}"),
    };
    if let Some(&flag) = cx.frame.session.resources.borrow().assigned.get(&handle) {
        let ty = TensorType::new(DType::Bool, []);
        cx.graph.op(Op::VariableRead { variable: flag, ty }, &[])?.assert(too_early)?;
    }
    let ty = cx.frame.session.variables.borrow()[variable].ty.clone();
    cx.graph.op(Op::VariableRead { variable, ty }, &[])
}

pub fn assign(cx: Context) -> Result<Vec<Value>> {
    let (session, value, (handle, name, variable)) = (cx.frame.session, cx.input(1)?, resolve(cx)?);
    let variable = variable.map_or_else(|| declare_resource(cx, handle, &name, value.ty()), Ok)?;
    let ty = session.variables.borrow()[variable].ty.clone();
    if ty != value.ty() {
        unsupported!("the variable {name:?}, which changes from {ty} to {}", value.ty());
    }
    if let Some(&flag) = session.resources.borrow().assigned.get(&handle) {
        cx.graph.push(Op::VariableWrite { variable: flag }, &[cx.graph.scalar(DType::Bool, 1)])?;
    }
    cx.graph.push(Op::VariableWrite { variable }, &[value])
}

/// Runs a subgraph in the first run after a reset. One that only assigns constants becomes initial values.
pub fn call_once(cx: Context) -> Result<Vec<Value>> {
    let (session, subgraph) = (cx.frame.session, callee(cx, "init_subgraph_index")?);
    let earlier = session.resources.borrow().initializers.get(&subgraph).copied();
    if earlier == Some(None) {
        return Ok(Vec::new());
    }
    let (region, known_variables) = (cx.graph.nested(), session.variables.borrow().len());
    session.call(&region, subgraph, &[])?;
    let setup = region.finish(&[]);
    if let Some(values) = initial_values(&setup, known_variables).filter(|_| !has_company(cx)) {
        for (variable, value) in values {
            session.variables.borrow_mut()[variable].initial = Some(value);
        }
        session.resources.borrow_mut().initializers.insert(subgraph, None);
        return Ok(Vec::new());
    }

    let ty = TensorType::new(DType::Bool, []);
    let new_flag = || declare(cx, format!("subgraph {subgraph} has run"), ty.clone());
    let variable = earlier.flatten().map_or_else(new_flag, Ok)?;
    session.resources.borrow_mut().initializers.insert(subgraph, Some(variable));
    let has_run = cx.graph.op(Op::VariableRead { variable, ty }, &[])?;
    cx.graph.push(Op::CondIf { then_graph: Arc::default(), else_graph: Arc::new(setup) }, &[has_run])?;
    cx.graph.push(Op::VariableWrite { variable }, &[cx.graph.scalar(DType::Bool, 1)])
}

/// The constants that `setup` assigns, if it does nothing else and no earlier operator has met their variables.
fn initial_values(setup: &Graph, known_variables: usize) -> Option<Vec<(usize, tosac_ir::Tensor)>> {
    let work = setup.nodes().iter().filter(|node| !matches!(node.op, Op::Const { .. }));
    work.map(|node| match node.op {
        Op::VariableWrite { variable } if variable >= known_variables => {
            Some((variable, setup.constant(node.inputs[0])?.clone()))
        }
        _ => None,
    })
    .collect()
}
