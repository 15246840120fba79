//! Graph rewrites: constants are folded, views cancel, and every operator becomes one that has a kernel.
//!
//! A rule sees one operator whose operands are already in the new graph. It builds the replacement there, or
//! declines with `None`. Passes repeat until no rule applies.

mod attention;
mod convolution;
mod fold;
mod fourier;
mod gelu;
mod interval;
pub mod limits;
mod loops;
mod pattern;
mod quantize;
mod reduce;
mod resize;
mod tables;
mod transformer;
mod transposed;
mod views;

use foldhash::{HashMap, HashMapExt};
use tosac_ir::{Builder, Error, Graph, Node, Op, Result, Tensor, TensorType, ValueId};
use tosac_legalize::{Emitter, Value};

/// More passes than any chain of rules needs; reaching it is a bug, not a property of a model.
const MAX_PASSES: usize = 64;
/// Constants up to this size are merged when they are equal, so that their users can be. Larger ones must be
/// the very same.
const MAX_MERGED_ELEMENTS: usize = 16;

type Replacement = Result<Option<Vec<ValueId>>>;
type Rule = fn(&mut Site) -> Replacement;

/// These find functions that models write out, before other rules take their parts apart.
const RECOGNISERS: [Rule; 3] = [attention::recognise, gelu::recognise, views::identity];

const RULES: [Rule; 22] = [
    fold::empty_results,
    fold::constants,
    fold::known_branch,
    views::identity,
    views::merge,
    views::sink_transposes,
    convolution::in_f32,
    convolution::variable_bias,
    convolution::absorb_padding,
    convolution::reshape_into_conv2d,
    transposed::transposed,
    attention::split_past,
    transformer::round_apart,
    reduce::merge,
    reduce::argmax,
    reduce::assert_all,
    quantize::rounded_cast,
    tables::compose,
    loops::carry_unreshaped,
    resize::separate,
    fourier::butterflies,
    transcendental,
];

/// An operator that is about to be added to the new graph.
struct Site<'a> {
    builder: &'a mut Builder,
    op: &'a Op,
    inputs: &'a [ValueId],
    results: &'a [TensorType],
    /// For each operand, whether this is its only use.
    sole: Vec<bool>,
}

impl Site<'_> {
    fn ty(&self, operand: usize) -> TensorType {
        self.builder.ty(self.inputs[operand]).clone()
    }

    fn constant(&self, operand: usize) -> Option<Tensor> {
        self.builder.constant_value(self.inputs[operand]).cloned()
    }

    fn producer(&self, operand: usize) -> Option<Node> {
        let graph = self.builder.graph();
        graph.producer(self.inputs[operand]).map(|id| graph.node(id).clone())
    }

    /// Adds `op` on this operator's operands, with some of them changed.
    fn rebuilt(&mut self, op: Op, changes: &[(usize, ValueId)]) -> Result<ValueId> {
        let mut inputs = self.inputs.to_vec();
        changes.iter().for_each(|&(operand, value)| inputs[operand] = value);
        self.builder.op(op, &inputs)
    }

    /// The replacement that `build` makes of the operands, if any.
    fn fluently(
        &mut self,
        build: impl for<'g> FnOnce(&[Value<'g>]) -> tosac_legalize::Result<Option<Value<'g>>>,
    ) -> Replacement {
        Emitter::extend(self.builder, |graph| {
            let built = build(&self.inputs.iter().map(|&id| graph.value(id)).collect::<Vec<_>>());
            built.map(|it| it.map(|value| vec![value.id])).map_err(|error| Error::new(error.to_string()))
        })
    }
}

fn one(value: Result<ValueId>) -> Replacement {
    value.map(|value| Some(vec![value]))
}

fn transcendental(site: &mut Site) -> Replacement {
    Ok(tosac_ops::expand(site.builder, site.op, site.inputs)?.map(|value| vec![value]))
}

/// An equivalent graph that holds only operators with kernels.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    simplify_for(graph, true)
}

/// Only a `general` processor has kernels for attention and for weights in blocks.
pub(crate) fn simplify_for(graph: &Graph, general: bool) -> Result<Graph> {
    let mut graph = limits::drop_needless(graph.pruned())?;
    let has = |wanted: fn(&Op) -> bool| graph.nodes().iter().any(|node| wanted(&node.op));
    if has(|op| *op == Op::Erf) || has(|op| *op == Op::Exp) && has(|op| matches!(op, Op::MatMul { .. })) {
        graph = pass(&graph, &RECOGNISERS[usize::from(!general)..], None)?.0.pruned();
    }
    let rules: Vec<Rule> =
        RULES.into_iter().chain((!general).then_some(transformer::take_apart as Rule)).collect();
    let mut regions = Some(general);
    for _ in 0..MAX_PASSES {
        let (next, changed) = pass(&graph, &rules, regions.take())?;
        graph = next.pruned();
        if !changed {
            return Ok(graph);
        }
    }
    Err(Error::new(format!("the graph still changes after {MAX_PASSES} passes of rewriting")))
}

/// What each of `values` has become in a new graph.
fn renamed(moved: &[Option<ValueId>], values: &[ValueId]) -> Vec<ValueId> {
    values.iter().map(|value| moved[value.index()].expect("a value comes before its uses")).collect()
}

/// One walk over `graph`, which simplifies its regions if told for what. Says whether any rule applied.
fn pass(graph: &Graph, rules: &[Rule], regions: Option<bool>) -> Result<(Graph, bool)> {
    let mut builder = Builder::new();
    let mut moved: Vec<Option<ValueId>> = vec![None; graph.value_count()];
    for &input in graph.inputs() {
        moved[input.index()] = Some(builder.input(graph.ty(input).clone())?);
    }
    let mut constants: HashMap<&Tensor, ValueId> = HashMap::new();
    let mut large: HashMap<(usize, &TensorType), ValueId> = HashMap::new();
    let mut known: HashMap<(Op, Vec<ValueId>), Vec<ValueId>> = HashMap::new();
    let (counts, mut changed) = (graph.use_counts(), false);
    for node in graph.nodes() {
        builder.set_origin(node.origin.clone());
        // Most nodes are constants, to which no rule applies.
        if let Op::Const { value } | Op::ConstShape { value } = &node.op {
            let add = || builder.constant(value.clone());
            moved[node.outputs[0].index()] = Some(match value.elements() <= MAX_MERGED_ELEMENTS {
                true => *constants.entry(value).or_insert_with(add),
                false => *large.entry((value.identity(), value.ty())).or_insert_with(add),
            });
            continue;
        }
        let op = match regions {
            Some(general) => node.op.map_regions(|region| simplify_for(region, general))?,
            None => node.op.clone(),
        };
        let key = (op, renamed(&moved, &node.inputs));
        let mergeable = key.0.regions().is_empty() && key.0.is_pure();
        let outputs = if let Some(outputs) = mergeable.then(|| known.get(&key)).flatten() {
            outputs.clone()
        } else {
            let (results, sole) =
                (graph.types(&node.outputs), node.inputs.iter().map(|it| counts[it.index()] == 1));
            let mut site = Site {
                builder: &mut builder,
                op: &key.0,
                inputs: &key.1,
                results: &results,
                sole: sole.collect(),
            };
            let placed = |error: Error| node.origin.iter().fold(error, Error::context);
            let replacement =
                rules.iter().find_map(|rule| rule(&mut site).transpose()).transpose().map_err(placed)?;
            changed |= replacement.is_some();
            let outputs =
                replacement.map_or_else(|| builder.push(key.0.clone(), &key.1).map_err(placed), Ok)?;
            if mergeable {
                known.insert(key, outputs.clone());
            }
            outputs
        };
        node.outputs.iter().zip(outputs).for_each(|(old, new)| moved[old.index()] = Some(new));
    }
    Ok((builder.finish(&renamed(&moved, graph.outputs())), changed))
}
