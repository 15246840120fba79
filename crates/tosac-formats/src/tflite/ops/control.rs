//! Operators that run other subgraphs: branches, loops and composites.

use std::sync::Arc;

use tosac_ir::{DType, Graph, Op, TensorType};
use tosac_legalize::{Emitter, Value, sizes};

use crate::tflite::context::Context;
use crate::tflite::{ElementType, Result, ensure, invalid, unsupported};

/// The index of the subgraph that an option names.
pub fn callee(cx: Context, option: &str) -> Result<usize> {
    let (index, count) = (cx.option::<i32>(option)?, cx.frame.session.model.subgraphs.len());
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => invalid!("it refers to subgraph {index}, but there are {count}"),
    }
}

/// A condition as a `bool` of rank 0.
fn condition<'g>(values: &[Value<'g>]) -> Result<Value<'g>> {
    match values {
        [value] if value.dtype() == DType::Bool && value.elements() == 1 => value.reshape(&[]),
        _ => invalid!("its condition is {}; expected one bool", describe(&types(values))),
    }
}

fn known(condition: Value) -> Option<bool> {
    condition.data().map(|data| data.get(0).as_int() != 0)
}

fn types(values: &[Value]) -> Vec<TensorType> {
    values.iter().map(|value| value.ty()).collect()
}

fn describe(types: &[TensorType]) -> String {
    format!("({})", types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", "))
}

/// What a region is given. Constants are copied into it, where they can be weights, shapes or resource handles.
struct Arguments<'g> {
    values: Vec<Value<'g>>,
    /// Whether each is copied rather than passed.
    copied: Vec<bool>,
}

impl<'g> Arguments<'g> {
    /// Of `all`, which has one entry for each argument, those that are passed.
    fn passed<'r>(&self, all: &[Value<'r>]) -> Vec<Value<'r>> {
        all.iter().zip(&self.copied).filter(|(_, copied)| !**copied).map(|(value, _)| *value).collect()
    }

    fn inside<'r>(&self, region: &'r Emitter) -> Result<Vec<Value<'r>>> {
        let bring = |(value, &copied): (&Value, &bool)| match value.data() {
            Some(data) if copied => Ok(region.constant(data)),
            _ => region.input(value.ty()),
        };
        self.values.iter().zip(&self.copied).map(bring).collect()
    }
}

pub fn composite(cx: Context) -> Result<Vec<Value>> {
    cx.frame.session.call(cx.graph, callee(cx, "decomposition_subgraph_index")?, &cx.inputs()?)
}

pub fn branch(cx: Context) -> Result<Vec<Value>> {
    let (condition, values) = (condition(&[cx.input(0)?])?, cx.inputs()?.split_off(1));
    let branches = [callee(cx, "then_subgraph_index")?, callee(cx, "else_subgraph_index")?];
    if let Some(holds) = known(condition) {
        return cx.frame.session.call(cx.graph, branches[usize::from(!holds)], &values);
    }
    let arguments = Arguments { copied: values.iter().map(|value| value.data().is_some()).collect(), values };
    let region = |subgraph: usize| -> Result<Arc<Graph>> {
        let region = cx.graph.nested();
        let results = cx.frame.session.call(&region, subgraph, &arguments.inside(&region)?)?;
        Ok(Arc::new(region.finish(&results)))
    };
    let as_branch = || either(region(branches[0])?, region(branches[1])?);
    let op = if cx.can_cut() { cx.frame.session.lacking.attempt(as_branch) } else { Some(as_branch()?) };
    match op {
        Some(op) => cx.graph.push(op, &[vec![condition], arguments.passed(&arguments.values)].concat()),
        None => {
            let holds = known(cx.learnt(condition, "a condition")?) == Some(true);
            cx.frame.session.call(cx.graph, branches[usize::from(!holds)], &arguments.values)
        }
    }
}

/// An index that is out of range chooses the last branch.
pub fn case(cx: Context) -> Result<Vec<Value>> {
    let (index, values) = (cx.scalar_input(0)?, cx.inputs()?.split_off(1));
    let branches = sizes(&cx.option_list::<i32>("branch_subgraph_indices")?, "a subgraph")?;
    ensure!(index.dtype() == DType::I32 && !branches.is_empty(), "it needs an i32 index and a branch");
    let chosen = index.bitcast(DType::U32)?.min(branches.len() as i64 - 1)?;
    if let Some(chosen) = chosen.data() {
        return cx.frame.session.call(cx.graph, branches[chosen.get(0).as_int() as usize], &values);
    }
    let arguments = Arguments { copied: values.iter().map(|value| value.data().is_some()).collect(), values };
    choose(cx, chosen, &branches, &arguments)
}

/// Runs the one of `branches` that has the number `chosen`. They are halved, so that regions nest only a little.
fn choose<'g>(
    cx: Context<'g>,
    chosen: Value<'g>,
    branches: &[usize],
    arguments: &Arguments<'g>,
) -> Result<Vec<Value<'g>>> {
    if let &[only] = branches {
        return cx.frame.session.call(chosen.graph, only, &arguments.values);
    }
    let (lower, upper) = branches.split_at(branches.len() / 2);
    let region = |branches: &[usize], skipped: usize| -> Result<Arc<Graph>> {
        let region = chosen.graph.nested();
        let chosen = region.input(chosen.ty())?.minus(skipped as i64)?;
        let arguments = Arguments { values: arguments.inside(&region)?, copied: arguments.copied.clone() };
        Ok(Arc::new(region.finish(&choose(cx, chosen, branches, &arguments)?)))
    };
    let op = either(region(lower, 0)?, region(upper, lower.len())?)?;
    let operands =
        [vec![chosen.less(lower.len() as i64)?, chosen], arguments.passed(&arguments.values)].concat();
    chosen.graph.push(op, &operands)
}

fn either(then_graph: Arc<Graph>, else_graph: Arc<Graph>) -> Result<Op> {
    let [first, second] = [&then_graph, &else_graph].map(|graph| graph.types(graph.outputs()));
    if first != second {
        unsupported!("branches whose results differ: {} and {}", describe(&first), describe(&second));
    }
    Ok(Op::CondIf { then_graph, else_graph })
}

/// A loop stays a loop if its shapes are the same in every round. Otherwise it is written out, with a cut
/// for each test that depends on data.
pub fn while_loop(cx: Context) -> Result<Vec<Value>> {
    let (session, test, body) =
        (cx.frame.session, callee(cx, "cond_subgraph_index")?, callee(cx, "body_subgraph_index")?);
    // The next stage takes up the entry point's own loop at the round that it has reached.
    let resumes = cx.can_cut() && session.is_outermost();
    let mut values = match session.carried.borrow().as_ref().filter(|_| resumes) {
        Some(carried) => carried.iter().map(|&id| cx.graph.value(id)).collect(),
        None => cx.inputs()?,
    };
    if let Some(results) = session.lacking.attempt(|| as_loop(cx, test, body, &values)) {
        return Ok(results);
    }
    loop {
        cx.graph.count_operator()?;
        // The test is tried in a region of its own, so that its effects happen once however it turns out.
        let (trial, copied) = (cx.graph.nested(), vec![true; values.len()]);
        let arguments = Arguments { values: values.clone(), copied }.inside(&trial)?;
        if !cx.can_cut() && known(condition(&session.call(&trial, test, &arguments)?)?).is_none() {
            return as_loop(cx, test, body, &values);
        }
        let goes_on = condition(&session.call(cx.graph, test, &values)?)?;
        if known(cx.learnt(goes_on, "the end of a loop whose shapes change")?) != Some(true) {
            return Ok(values);
        }
        values = session.call(cx.graph, body, &values)?;
        if !session.lacking.is_empty() {
            return Ok(values);
        }
        if resumes {
            session.carried.replace(Some(values.iter().map(|value| value.id).collect()));
            session.learner.settle();
        }
    }
}

fn as_loop<'g>(cx: Context<'g>, test: usize, body: usize, values: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let session = cx.frame.session;
    let subgraph = &session.model.subgraphs[body];
    let (inputs, outputs, count) = (&subgraph.inputs, &subgraph.outputs, values.len());
    ensure!(
        inputs.len() == count && outputs.len() == count,
        "it carries {count} values, but its body has {} inputs and {} outputs",
        inputs.len(),
        outputs.len(),
    );
    let stays = |at: usize| {
        inputs[at] == outputs[at] || subgraph.tensors[inputs[at]].element == ElementType::Resource
    };
    let copied = (0..count).map(|at| stays(at) && values[at].data().is_some()).collect();
    let arguments = Arguments { values: values.to_vec(), copied };

    let (test_region, body_region) = (cx.graph.nested(), cx.graph.nested());
    let goes_on = condition(&session.call(&test_region, test, &arguments.inside(&test_region)?)?)?;
    let next = session.call(&body_region, body, &arguments.inside(&body_region)?)?;
    for (at, (before, after)) in values.iter().zip(&next).enumerate() {
        if before.ty() != after.ty() {
            unsupported!("a loop of unknown length that turns {} into {}", before.ty(), after.ty());
        }
        if arguments.copied[at] && before.data() != after.data() {
            unsupported!("a resource handle that changes in a loop");
        }
    }
    let (test, body) = (test_region.finish(&[goes_on]), body_region.finish(&arguments.passed(&next)));
    let mut results = cx.graph.while_loop(test, body, &arguments.passed(values))?.into_iter();
    let result = |(&value, &copied): (&Value<'g>, &bool)| if copied { Some(value) } else { results.next() };
    Ok(values.iter().zip(&arguments.copied).filter_map(result).collect())
}
