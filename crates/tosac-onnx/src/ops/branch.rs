//! `If`, which stays a branch where its sides agree in shape, and is otherwise the side that it takes.

use std::sync::Arc;

use tosac_ir::{Graph, Op};
use tosac_legalize::Value;

use crate::context::Context;
use crate::item::{Data, Item, Passing, Slot};
use crate::{Result, model, unsupported};

pub type Items<'g> = Vec<Item<Value<'g>>>;

/// What a subgraph reads from outside, on its way into a region.
pub fn capture<'g>(
    cx: Context<'g>,
    subgraph: &model::Graph,
    passing: &mut Passing<'g>,
) -> Result<Vec<Item<Slot>>> {
    Ok(cx.frame.captured_by(subgraph)?.iter().map(|item| item.map(|&value| passing.slot(value))).collect())
}

/// What a region gives, which must be tensors.
pub fn tensors<'g>(items: &[Item<Value<'g>>]) -> Result<Vec<Value<'g>>> {
    let tensor = |item: &Item<Value<'g>>| match item.data()? {
        Data::Tensor(value) => Ok(value),
        _ => unsupported!("sequences or optionals that depend on data, where shapes must be fixed"),
    };
    items.iter().map(tensor).collect()
}

pub fn branch(cx: Context<'_>) -> Result<Items<'_>> {
    let (condition, sides) = (cx.scalar(0)?, [cx.subgraph("then_branch")?, cx.subgraph("else_branch")?]);
    let inline = |holds: bool| {
        let side = sides[usize::from(!holds)];
        cx.frame.call(cx.graph, side, &[], &cx.frame.captured_by(side)?)
    };
    if let Some(known) = condition.known() {
        return inline(known != 0);
    }
    let (session, mut passing) = (cx.frame.session, Passing::default());
    let captured = [capture(cx, sides[0], &mut passing)?, capture(cx, sides[1], &mut passing)?];
    let region = |side: usize| -> Result<Arc<Graph>> {
        let region = cx.graph.nested();
        let passed = region.mirror(&passing.values)?;
        let captured: Items =
            captured[side].iter().map(|item| item.map(|slot| slot.enter(&region, &passed))).collect();
        Ok(Arc::new(region.finish(&tensors(&cx.frame.call(&region, sides[side], &[], &captured)?)?)))
    };
    let results = |graph: &Graph| graph.types(graph.outputs());
    match [0, 1].map(|side| session.lacking.attempt(|| Ok(region(side)))) {
        [Some(Ok(then_graph)), Some(Ok(else_graph))] if results(&then_graph) == results(&else_graph) => {
            let made = cx
                .graph
                .push(Op::CondIf { then_graph, else_graph }, &[&[condition], &passing.values[..]].concat())?;
            Ok(made.into_iter().map(Item::from).collect())
        }
        _ if session.learner.can_cut(cx.graph) => inline(cx.learn_int(condition, "a condition")? != 0),
        // A side that is wrong at these shapes is one that a run must not take.
        ref made @ ([Some(Ok(_)), Some(Err(ref error))] | [Some(Err(ref error)), Some(Ok(_))])
            if error.unsupported().is_empty() =>
        {
            let holds = matches!(made[0], Some(Ok(_)));
            condition
                .equal(i64::from(holds))?
                .assert(format!("the branch that is taken does not fit these shapes: {error}"))?;
            inline(holds)
        }
        _ => {
            region(0).and(region(1))?;
            unsupported!("branches whose results differ in shape, where shapes must be fixed")
        }
    }
}
