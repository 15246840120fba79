//! The way TensorFlow's converter writes an item into a list, as in the loop of every Keras recurrent layer.
//!
//! It slices off the items before the position and those after it, and concatenates them around the new item.
//! The slices change shape from round to round, but the three operators together do not.

use std::collections::{HashMap, HashSet};

use tosac_ir::DType;
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Operator, Result, Subgraph, ensure};

/// The list writes of one subgraph.
#[derive(Default)]
pub struct ListWrites<'g> {
    /// The slices before and after the item, by the tensor that their concatenation makes.
    slices: HashMap<usize, [&'g Operator<'g>; 2]>,
    /// The results of those slices.
    parts: HashSet<usize>,
}

impl<'g> ListWrites<'g> {
    pub fn find(subgraph: &'g Subgraph<'g>) -> Self {
        let named = |name: &'g str| {
            let fits = move |operator: &&Operator| operator.inputs.len() == 3 && operator.outputs.len() == 1;
            subgraph
                .operators
                .iter()
                .filter(move |operator| operator.name == name && !operator.is_custom)
                .filter(fits)
        };
        let slices: HashMap<usize, &Operator> =
            named("SLICE").map(|slice| (slice.outputs[0], slice)).collect();
        let mut uses = HashMap::<usize, usize>::new();
        for &tensor in
            subgraph.operators.iter().flat_map(|op| op.inputs.iter().flatten()).chain(&subgraph.outputs)
        {
            *uses.entry(tensor).or_default() += 1;
        }
        let sole_slice =
            |tensor: Option<usize>| slices.get(&tensor?).filter(|slice| uses[&slice.outputs[0]] == 1);
        // Whether a slice's start and size are stored in the file.
        let stored = |slice: &Operator| {
            [1, 2].map(|at| slice.inputs[at].is_some_and(|tensor| subgraph.tensors[tensor].is_constant()))
        };

        let mut writes = Self::default();
        for join in named("CONCATENATION") {
            if let (Some(&head), Some(&tail)) = (sole_slice(join.inputs[0]), sole_slice(join.inputs[2]))
                && head.inputs[0] == tail.inputs[0]
                && [stored(head), stored(tail)] == [[true, false], [false, true]]
                && join.options.first_unread(0) == Ok(None)
                && [head, tail].iter().all(|slice| slice.options.first_unread(0) == Ok(None))
                && [join, head, tail].iter().all(|operator| operator.unreadable.is_none())
            {
                writes.slices.insert(join.outputs[0], [head, tail]);
                writes.parts.extend([head.outputs[0], tail.outputs[0]]);
            }
        }
        writes
    }

    /// The slices, which are legalized only when their concatenation is.
    pub fn waiting(&self) -> impl Iterator<Item = &'g Operator<'g>> {
        self.slices.values().flatten().copied()
    }

    /// Legalizes the operator of `cx` if it is part of a list write, and says whether it was. `ordinary`
    /// legalizes an operator that stands alone.
    pub fn lower(&self, cx: Context<'g>, ordinary: fn(Context) -> Result<()>) -> Result<bool> {
        let &[output] = &cx.operator.outputs[..] else { return Ok(false) };
        let Some(slices) = self.slices.get(&output) else { return Ok(self.parts.contains(&output)) };
        let [head, tail] = slices.map(|operator| Context { operator, ..cx });
        if head.input(2)?.data().is_some() && tail.input(1)?.data().is_some() {
            // The position has turned out to be constant, so these are ordinary operators.
            ordinary(head)?;
            ordinary(tail)?;
            return Ok(false);
        }
        cx.frame.bind(output, write(head, tail, cx.input(1)?)?);
        Ok(true)
    }
}

fn write<'g>(head: Context<'g>, tail: Context<'g>, item: Value<'g>) -> Result<Value<'g>> {
    let (list, graph) = (head.input(0)?, item.graph);
    let (shape, rank) = (list.shape(), list.rank());
    ensure!(
        rank > 0 && item.shape() == [&[1], &shape[1..]].concat(),
        "it writes {} into the list {}; expected one item",
        item.ty(),
        list.ty(),
    );
    let operand = |cx: Context<'g>, position| cx.input(position)?.cast(DType::I32)?.reshape(&[rank]);
    let (head_size, tail_start) = (operand(head, 2)?, operand(tail, 1)?);
    let index = head_size.slice_axis(0, 0, 1)?;

    // Only the run shows whether the slices are everything before and after one item.
    let first = graph.iota(rank, 0, 1)?.equal(0)?;
    let conditions = [
        operand(head, 1)?.equal(0)?,
        head_size.equal(first.select(index, -1)?)?,
        tail_start.equal(first.select(index.plus(1)?, 0)?)?,
        operand(tail, 2)?.equal(-1)?,
        index.at_least(0)?,
    ];
    let holds = conditions.into_iter().try_fold(index.less(shape[0] as i64)?, Value::and)?;
    holds.assert(format!("expected slices that surround one item of the list {}", list.ty()))?;
    list.with_row(index, item)
}
