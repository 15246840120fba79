//! `Loop` and `Scan`. One stays a loop if its shapes are the same in every round, and is otherwise written out.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, sizes};

use super::branch::{Items, capture, tensors};
use super::sequence::stack;
use super::zeros;
use crate::context::Context;
use crate::item::{Data, Item, Passing};
use crate::layout::move_axis;
use crate::model::Graph;
use crate::walk::Progress;
use crate::{Extent, Result, ensure, invalid, unsupported};

/// A loop of up to this many rounds is written out in any case.
const MAX_UNROLLED: i64 = 4;

struct Loop<'g> {
    cx: Context<'g>,
    body: &'g Graph,
    /// The most rounds, as an `i64` of rank 0.
    limit: Value<'g>,
    /// Whether there is a first round.
    begins: Value<'g>,
    states: Items<'g>,
    /// For `Scan`, whose body takes a row of each, and neither the round's number nor a condition.
    scanned: Option<Vec<Value<'g>>>,
}

/// What the body gives.
struct Round<'r> {
    goes_on: Value<'r>,
    states: Items<'r>,
    rows: Vec<Value<'r>>,
}

impl<'g> Loop<'g> {
    fn round<'r>(
        &self,
        cx: Context<'r>,
        number: Value<'r>,
        states: &[Item<Value<'r>>],
        scanned: &[Value<'r>],
        captured: &[Item<Value<'r>>],
    ) -> Result<Round<'r>> {
        let (graph, is_scan) = (number.graph, self.scanned.is_some());
        let mut goes_on = graph.scalar(DType::Bool, 1);
        let mut inputs: Items = if is_scan { Vec::new() } else { vec![number.into(), goes_on.into()] };
        // Some exporters declare those two with one axis.
        for (input, port) in inputs.iter_mut().zip(&self.body.inputs) {
            *input = input.tensor()?.expand_rank(port.shape.as_ref().map_or(0, Vec::len))?.into();
        }
        inputs.extend_from_slice(states);
        for rows in scanned {
            inputs.push(rows.row(number.cast(DType::I32)?)?.into());
        }
        let mut made = cx.frame.call(graph, self.body, &inputs, captured)?;
        ensure!(made.len() >= usize::from(!is_scan) + states.len(), "its body has too few outputs");
        if !is_scan {
            goes_on = made.remove(0).tensor()?.reshape(&[])?;
        }
        let rows = tensors(&made.split_off(states.len()))?;
        Ok(Round { goes_on, states: made, rows })
    }

    fn row_ports(&self) -> &'g [crate::Port] {
        let skipped = usize::from(self.scanned.is_none()) + self.states.len();
        self.body.outputs.get(skipped..).unwrap_or_default()
    }

    /// The last states, and then each other output of all rounds, stacked.
    fn run(&self) -> Result<Items<'g>> {
        let is_short =
            self.limit.known().is_some_and(|limit| limit <= MAX_UNROLLED) && self.begins.known().is_some();
        let session = self.cx.frame.session;
        let is_under_way = session.is_outermost() && session.progress.borrow().is_some();
        match (!is_under_way).then(|| session.lacking.attempt(|| self.as_region())).flatten() {
            Some(region) if region.may_stop || !is_short => region.finish(self),
            _ => self.written_out(),
        }
    }

    /// After a cut, the next stage takes up the model's own loop at the round that it has reached.
    fn written_out(&self) -> Result<Items<'g>> {
        let (cx, session) = (self.cx, self.cx.frame.session);
        let resumes = session.is_outermost() && session.learner.can_cut(cx.graph);
        let (mut goes_on, mut states) = (self.begins, self.states.clone());
        let mut rows = vec![Vec::new(); self.row_ports().len()];
        let reached = session.progress.borrow().clone().filter(|_| resumes);
        let rounds = match reached {
            Some(Progress { rounds, draws, items }) => {
                session.draws.set(draws);
                let items: Items = items.iter().map(|item| item.map(|&id| cx.graph.value(id))).collect();
                let (carried, stacked) = items[1..].split_at(states.len());
                (goes_on, states) = (items[0].tensor()?, carried.to_vec());
                rows = stacked.iter().map(|it| Ok(it.data()?.tensors().to_vec())).collect::<Result<_>>()?;
                rounds
            }
            None => 0..cx.learn_int(self.limit, "a number of rounds")?,
        };
        let (captured, scanned) =
            (cx.frame.captured_by(self.body)?, self.scanned.as_deref().unwrap_or_default());
        for number in rounds.clone() {
            // Only a stop needs the record, and making it in each round would take time for all rounds so far.
            let draws = session.draws.get();
            let attempt = || {
                if cx.learn_int(goes_on, "the end of a loop whose shapes change")? == 0 {
                    return Ok(None);
                }
                self.round(cx, cx.graph.scalar(DType::I64, number), &states, scanned, &captured).map(Some)
            };
            let outcome = attempt();
            if resumes && number > 0 && session.learner.has_stopped() {
                let stacked = rows.iter().map(|rows| Item::Data(Data::Sequence(rows.clone())));
                let items = [goes_on.into()].into_iter().chain(states.iter().cloned()).chain(stacked);
                let items = items.map(|item| item.map(|value| value.id)).collect();
                session.progress.replace(Some(Progress { rounds: number..rounds.end, draws, items }));
            }
            let Some(round) = outcome? else { break };
            ensure!(session.lacking.is_empty(), "its body is not supported");
            rows.iter_mut().zip(round.rows).for_each(|(list, row)| list.push(row));
            (goes_on, states) = (round.goes_on, round.states);
            if resumes {
                session.learner.settle();
            }
        }
        for (rows, port) in rows.iter().zip(self.row_ports()) {
            let extent = |extent: &Extent| if let Extent::Fixed(extent) = extent { *extent } else { 0 };
            let none: Vec<usize> = [0].into_iter().chain(port.shape.iter().flatten().map(extent)).collect();
            states.push(
                if rows.is_empty() { zeros(cx.graph, port.element.dtype()?, &none) } else { stack(rows, 0) }?
                    .into(),
            );
        }
        Ok(states)
    }

    /// The body as a graph of its own.
    fn as_region(&self) -> Result<Region<'g>> {
        let (cx, states, mut passing) = (self.cx, tensors(&self.states)?, Passing::default());
        let captured = capture(cx, self.body, &mut passing)?;
        let scanned: Vec<_> = self.scanned.iter().flatten().map(|&rows| passing.slot(rows)).collect();
        let region = cx.graph.nested();
        let number = region.input(self.limit.ty())?;
        let (before, passed) = (region.mirror(&states)?, region.mirror(&passing.values)?);
        let captured: Items =
            captured.iter().map(|item| item.map(|slot| slot.enter(&region, &passed))).collect();
        let scanned: Vec<Value> = scanned.iter().map(|slot| slot.enter(&region, &passed)).collect();
        let round = self.round(
            cx,
            number,
            &before.iter().copied().map(Item::from).collect::<Items>(),
            &scanned,
            &captured,
        )?;
        let (after, may_stop) = (tensors(&round.states)?, round.goes_on.known() != Some(1));
        if before.iter().zip(&after).any(|(before, after)| before.ty() != after.ty()) {
            unsupported!("shapes that change");
        }
        if may_stop && !round.rows.is_empty() && !cx.frame.session.learner.can_cut(cx.graph) {
            unsupported!("outputs of each round, where the rounds are not counted");
        }
        let body = region.finish(&[&[round.goes_on], &after[..], &round.rows].concat());
        Ok(Region { body, states, passed: passing.values, may_stop })
    }
}

/// A body that takes the round's number, the states and `passed`, and gives a condition, the states and the rows.
struct Region<'g> {
    body: tosac_ir::Graph,
    states: Vec<Value<'g>>,
    passed: Vec<Value<'g>>,
    may_stop: bool,
}

impl<'g> Region<'g> {
    fn finish(self, whole: &Loop<'g>) -> Result<Items<'g>> {
        let (cx, count) = (whole.cx, self.states.len());
        let row_types = self.body.types(&self.body.outputs()[1 + count..]);
        let mut stacks = Vec::new();
        if !row_types.is_empty() {
            // One that may stop early runs once more, to count its rounds.
            let rounds = if self.may_stop {
                self.repeat(whole, &[])?[0]
            } else {
                whole.begins.select(whole.limit, 0)?
            };
            let rounds = cx.learn_int(rounds, "a number of rounds")?;
            let rounds = sizes(&[rounds.max(0)], "a number of rounds")?;
            let blank =
                |ty: &tosac_ir::TensorType| zeros(cx.graph, ty.dtype, &[&rounds[..], &ty.shape].concat());
            stacks = row_types.iter().map(blank).collect::<Result<_>>()?;
            if rounds == [0] {
                return Ok(self.states.into_iter().chain(stacks).map(Item::from).collect());
            }
        }
        Ok(self.repeat(whole, &stacks)?.into_iter().skip(1).map(Item::from).collect())
    }

    /// The number of rounds, the last states, and `stacks` with a row from each round.
    fn repeat(&self, whole: &Loop<'g>, stacks: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let (cx, count) = (whole.cx, self.states.len());
        let control = [cx.graph.scalar(DType::I64, 0), whole.begins, whole.limit];
        let values = [&control[..], &self.states, stacks, &self.passed].concat();
        let (test, step) = (cx.graph.nested(), cx.graph.nested());
        let (seen, carried) = (test.mirror(&values)?, step.mirror(&values)?);
        let (states, rest) = carried[control.len()..].split_at(count);
        let (stacks, passed) = rest.split_at(stacks.len());
        let arguments: Vec<_> =
            [&carried[..1], states, passed].concat().iter().map(|value| value.id).collect();
        let made = step.with_builder(|builder| builder.inline(&self.body, &arguments))?;
        let made: Vec<Value> = made.into_iter().map(|id| step.value(id)).collect();
        let mut next = [&[carried[0].plus(1)?, made[0], carried[2]], &made[1..=count]].concat();
        for (stack, &row) in stacks.iter().zip(&made[1 + count..]) {
            next.push(stack.with_row(carried[0].cast(DType::I32)?, row)?);
        }
        let (goes_on, kept) = (seen[0].less(seen[2])?.and(seen[1])?, next.len());
        let results =
            cx.graph.while_loop(test.finish(&[goes_on]), step.finish(&[&next, passed].concat()), &values)?;
        Ok([&results[..1], &results[control.len()..kept]].concat())
    }
}

pub fn general(cx: Context<'_>) -> Result<Items<'_>> {
    let limit =
        if cx.has(0) { cx.scalar(0)?.cast(DType::I64)? } else { cx.graph.scalar(DType::I64, i64::MAX) };
    let begins = if cx.has(1) { cx.scalar(1)? } else { cx.graph.scalar(DType::Bool, 1) };
    Loop { cx, body: cx.subgraph("body")?, limit, begins, states: cx.items_from(2), scanned: None }.run()
}

pub fn scan(cx: Context<'_>) -> Result<Items<'_>> {
    if cx.node.opset < 9 {
        unsupported!("the batched form of opset 8");
    }
    let (body, count) = (cx.subgraph("body")?, cx.count("num_scan_inputs", None)?);
    let Some(states) = cx.items.len().checked_sub(count) else {
        invalid!("it has fewer than {count} inputs")
    };
    let lists = ["input_axes", "input_directions", "output_axes", "output_directions"];
    let lists = lists.iter().map(|name| cx.ints(&format!("scan_{name}"))).collect::<Result<Vec<_>>>()?;
    let setting =
        |list: usize, at: usize| lists[list].as_ref().and_then(|list| list.get(at)).copied().unwrap_or(0);
    fn directed(rows: Value, direction: i64) -> Result<Value> {
        if direction == 0 { Ok(rows) } else { rows.unary(Op::Reverse { axis: 0 }) }
    }
    let rows = |at: usize| {
        let x = cx.input(states + at)?;
        directed(move_axis(x, x.axis(setting(0, at))?, 0)?, setting(1, at))
    };
    let scanned = (0..count).map(rows).collect::<Result<Vec<_>>>()?;
    let length = scanned[0].shape()[0];
    ensure!(scanned.iter().all(|rows| rows.shape()[0] == length), "its inputs differ in length");
    let (limit, begins) = (cx.graph.scalar(DType::I64, length as i64), cx.graph.scalar(DType::Bool, 1));
    let initial = (0..states).map(|position| cx.item(position)).collect();
    let mut results = Loop { cx, body, limit, begins, states: initial, scanned: Some(scanned) }.run()?;
    for (at, result) in results[states..].iter_mut().enumerate() {
        let rows = directed(result.tensor()?, setting(3, at))?;
        *result = move_axis(rows, 0, rows.axis(setting(2, at))?)?.into();
    }
    Ok(results)
}
