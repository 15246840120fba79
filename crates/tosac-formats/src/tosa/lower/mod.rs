//! Rewrites a module into strict TOSA 1.0, keeping its results wherever TOSA can express them.
//!
//! Types that TOSA lacks are held in parts of types that it has (see [`value::part_types`]), operators that it lacks
//! are composed from others, and what it leaves unpredictable but the IR defines is guarded. Whatever changes a
//! type at the model's ends, or may change a result, is put in a note.

mod convert;
mod elementwise;
mod float;
mod heap;
mod layout;
mod ordered;
mod range;
mod rescale;
mod rules;
mod value;
mod wide;
mod window;

use std::cell::RefCell;
use std::sync::Arc;

use tosac_ir::DType::{self, BF16, Bool, F16, F32, I4, I8, I32, I48, I64, U8};
use tosac_ir::{
    Error, Graph, Module, Node, Op, Port, Result, Tensor, TensorType, ValueId, Variable, ensure, limits,
};

use super::strict::MAX_RANK;
use super::{Change, Note};
use rules::RULES;
use value::{Lowering, Shared, Value, part_types};

/// Widened to eight bytes, tensors up to this size stay within the IR's limits.
const MAX_ELEMENTS: usize = limits::MAX_BYTES / 8;
/// More nodes than any one operator becomes.
const NODES_OF_ONE_OPERATOR: usize = limits::MAX_NODES / 2;

/// The module in strict TOSA, and the notes.
pub fn lower(module: &Module, from_tosa: bool) -> Result<(Module, Vec<Note>)> {
    module.verify()?;
    let (graph, shared) =
        (module.graph.pruned(), Shared { rules: RULES, from_tosa, notes: RefCell::default() });
    let lowering = Lowering::new(&shared);
    let stays_opaque = opaque_values(&graph);

    let mut inputs = Vec::new();
    for (&input, port) in graph.inputs().iter().zip(&module.inputs) {
        inputs.push(enter(&lowering, port, graph.ty(input), stays_opaque[input.index()])?);
    }
    // The reference model orders operators by their data alone, so each variable is read first and written last.
    let (mut variables, mut state) = (Vec::new(), Vec::new());
    for variable in &module.variables {
        check_size(&variable.ty)?;
        let initial =
            lowering.constant(variable.initial.clone().unwrap_or_else(|| Tensor::zeros(variable.ty.clone())));
        let (planes, mut reads) = (to_planes(initial), Vec::new());
        for (index, plane) in planes.iter().enumerate() {
            reads.push(lowering.native(Op::VariableRead { variable: variables.len(), ty: plane.ty() }, &[]));
            let suffix = if planes.len() > 1 { format!(".byte{index}") } else { String::new() };
            variables.push(Variable {
                name: variable.name.clone() + &suffix,
                ty: plane.ty(),
                initial: plane.data(),
                shared: false,
            });
        }
        state.push(if reads.is_empty() { initial } else { from_planes(&reads, variable.ty.dtype) });
    }

    let results = body(&lowering, &graph, inputs, &mut state)?;
    lowering.set_origin(None);
    for (variable, plane) in state.into_iter().flat_map(to_planes).enumerate() {
        lowering.push(Op::VariableWrite { variable }, &[plane]);
    }
    let outputs = (results.into_iter().zip(&module.outputs).zip(graph.outputs()))
        .map(|((result, port), &output)| leave(result, port, is_widened(&graph, output)));
    let graph = lowering.finish(&outputs.collect::<Result<Vec<_>>>()?)?;
    let lowered = Module { graph, inputs: module.inputs.clone(), outputs: module.outputs.clone(), variables };
    Ok((lowered, shared.notes.take()))
}

fn check_size(ty: &TensorType) -> Result<()> {
    ensure!(
        ty.elements() <= MAX_ELEMENTS && ty.rank() <= MAX_RANK,
        "tensor {ty} is past export's limits of {MAX_ELEMENTS} elements and rank {MAX_RANK}",
    );
    Ok(())
}

/// Whether a value only moves and widens integers that fit `i32`, as the result of ARG_MAX does.
fn is_widened(graph: &Graph, mut value: ValueId) -> bool {
    while matches!(graph.ty(value).dtype, I48 | I64) {
        match graph.producer(value).map(|id| graph.node(id)) {
            Some(Node { op: Op::Const { value }, .. }) => {
                return value.ints().into_iter().all(|element| I32.wrap(element) == element);
            }
            Some(Node {
                op: Op::Cast { .. } | Op::Identity | Op::Reshape | Op::Slice | Op::Tile | Op::Transpose { .. },
                inputs,
                ..
            }) => value = inputs[0],
            _ => return false,
        }
    }
    let dtype = graph.ty(value).dtype;
    !dtype.is_float() && dtype != DType::U32
}

/// What is known of a wide integer at the model's ends.
#[derive(Clone, Copy)]
struct Width {
    /// It can be TOSA's own `i4` or `i48`.
    is_opaque: bool,
    /// Every value fits `i32`.
    fits: bool,
}

/// The type that stands for `ty` at the model's ends.
fn port_type(shared: &Shared, end: &str, port: &Port, ty: &TensorType, width: Width) -> Result<DType> {
    let name = &port.name;
    check_size(ty)?;
    ensure!(ty.elements() > 0, "{end} {name:?} is {ty}, but TOSA has no empty tensors");
    let (dtype, change, how) = match ty.dtype {
        I4 | I48 if width.is_opaque => return Ok(ty.dtype),
        I4 => (I8, None, ""),
        I48 | I64 if width.fits => (I32, None, ", with the same values"),
        I48 | I64 => (I32, Some(Change::NarrowIntegers), "; its values must fit"),
        other => (other.to_signed(), None, ", with the same bits"),
    };
    if dtype != ty.dtype {
        shared.note(change, format!("{end} {name:?} is {dtype} instead of {}{how}", ty.dtype));
    }
    Ok(dtype)
}

fn enter<'a>(lowering: &'a Lowering<'a>, port: &Port, ty: &TensorType, is_opaque: bool) -> Result<Value<'a>> {
    let width = Width { is_opaque, fits: false };
    let input = lowering.input(ty.with_dtype(port_type(lowering.shared, "input", port, ty, width)?));
    Ok(if ty.dtype == U8 {
        Value::join(U8, &[rescale::change_sign(input, true)])
    } else {
        input.cast(ty.dtype)
    })
}

fn leave<'a>(value: Value<'a>, port: &Port, fits: bool) -> Result<Value<'a>> {
    let width = Width { is_opaque: !value.is_in_parts(), fits };
    let dtype = port_type(value.lowering.shared, "output", port, &value.ty(), width)?;
    Ok(if value.dtype() == U8 { rescale::change_sign(value.parts()[0], false) } else { value.cast(dtype) })
}

/// TOSA's variables are `i8`, `f16` or `f32`, so a wider integer is kept in one for each of its bytes.
fn to_planes(value: Value) -> Vec<Value> {
    match value.dtype() {
        _ if value.ty().elements() == 0 => Vec::new(),
        F16 | F32 => vec![value],
        BF16 => vec![value.cast(F32)],
        Bool => vec![value.cast(I8)],
        dtype => {
            (0..dtype.bits().div_ceil(8)).map(|byte| (value >> (8 * i64::from(byte))).cast(I8)).collect()
        }
    }
}

fn from_planes<'a>(planes: &[Value<'a>], dtype: DType) -> Value<'a> {
    let place = |(plane, byte): (&Value<'a>, i64)| (plane.cast(dtype) & 0xff) << (8 * byte);
    match planes {
        [only] => only.cast(dtype),
        _ => planes.iter().zip(0..).map(place).reduce(|low, high| low | high).expect("there are planes"),
    }
}

/// For each value, whether it can be TOSA's own `i4` or `i48`, which few operators take.
fn opaque_values(graph: &Graph) -> Vec<bool> {
    let mut opaque = vec![true; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let is_zero = |value: ValueId| graph.constant(value).is_some_and(|data| data.ints() == [0]);
        for (position, input) in node.inputs.iter().enumerate() {
            opaque[input.index()] &= match node.op {
                Op::Identity => opaque[node.outputs[0].index()],
                Op::Rescale { to, scale32, .. } => {
                    graph.ty(*input).dtype == I48 && !scale32 && to.bits() <= 32 && is_zero(node.inputs[3])
                }
                Op::Conv2d { .. }
                | Op::Conv3d { .. }
                | Op::DepthwiseConv2d { .. }
                | Op::TransposeConv2d { .. } => {
                    let is_native = [3, 4]
                        .iter()
                        .all(|&zp| graph.ty(node.inputs[zp]).dtype == I8 || is_zero(node.inputs[zp]));
                    let types = (
                        graph.ty(node.inputs[0]).dtype,
                        graph.ty(node.inputs[1]).dtype,
                        graph.ty(node.outputs[0]).dtype,
                    );
                    let is_listed = matches!(types, (I8, I4, I32) | (DType::I16, I8, I48));
                    position < 3
                        && is_native
                        && is_listed
                        && (types.2 == I32 || opaque[node.outputs[0].index()])
                }
                _ => false,
            };
        }
    }
    opaque
}

/// For each value, whether an integer or a boolean is computed from it.
fn deciding_values(graph: &Graph) -> Vec<bool> {
    let mut deciding = vec![false; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        if node.outputs.iter().any(|&output| deciding[output.index()] || !graph.ty(output).dtype.is_float()) {
            node.inputs.iter().for_each(|input| deciding[input.index()] = true);
        }
    }
    deciding
}

/// Lowers a graph's nodes. `state` holds the present value of each variable.
fn body<'a>(
    lowering: &'a Lowering<'a>,
    graph: &Graph,
    inputs: Vec<Value<'a>>,
    state: &mut Vec<Value<'a>>,
) -> Result<Vec<Value<'a>>> {
    let (stays_opaque, deciding) = (opaque_values(graph), deciding_values(graph));
    let mut values = vec![None; graph.value_count()];
    graph.inputs().iter().zip(inputs).for_each(|(input, value)| values[input.index()] = Some(value));
    let all = |values: &[Option<Value<'a>>], ids: &[ValueId]| {
        ids.iter().filter_map(|id| values[id.index()]).collect()
    };
    for node in graph.nodes() {
        lowering.set_origin(node.origin.clone());
        lowering.keeps_i48.set(node.outputs.iter().all(|output| stays_opaque[output.index()]));
        lowering.decides_integer.set(node.outputs.iter().any(|output| deciding[output.index()]));
        let results = lower_node(lowering, graph, node, all(&values, &node.inputs), state);
        let results = results.and_then(|results| lowering.failure().map(|()| results));
        let results = results.map_err(|error| node.origin.iter().fold(error, Error::context))?;
        node.outputs.iter().zip(results).for_each(|(output, value)| values[output.index()] = Some(value));
    }
    Ok(all(&values, graph.outputs()))
}

fn lower_node<'a>(
    lowering: &'a Lowering<'a>,
    graph: &Graph,
    node: &Node,
    operands: Vec<Value<'a>>,
    state: &mut Vec<Value<'a>>,
) -> Result<Vec<Value<'a>>> {
    ensure!(
        lowering.nodes() < limits::MAX_NODES - NODES_OF_ONE_OPERATOR,
        "the graph becomes too large as TOSA"
    );
    let types = graph.types(&node.outputs);
    node.inputs.iter().chain(&node.outputs).try_for_each(|&value| check_size(graph.ty(value)))?;
    Ok(match &node.op {
        Op::Const { value } | Op::ConstShape { value } => vec![lowering.constant(value.clone())],
        Op::VariableRead { variable, .. } => vec![state[*variable]],
        Op::VariableWrite { variable } => {
            state[*variable] = operands[0];
            Vec::new()
        }
        Op::Assert { message } => {
            lowering
                .shared
                .note(Some(Change::DroppedChecks), format!("a check at run time is left out: {message}"));
            Vec::new()
        }
        Op::CondIf { .. } | Op::WhileLoop { .. } => control_flow(lowering, &node.op, operands, types, state)?,
        _ if types[0].elements() == 0 => {
            types.into_iter().map(|ty| lowering.constant(Tensor::zeros(ty))).collect()
        }
        Op::Fft2d { .. } | Op::Rfft2d { .. } => lowering.push(node.op.clone(), &operands),
        op => match ordered::as_loops(op, &graph.types(&node.inputs), node.origin.clone())
            .map_err(|it| Error::new(it.to_string()))?
        {
            Some(loops) => body(lowering, &loops, operands, state)?,
            None => vec![lowering.emit(op.clone(), &operands)],
        },
    })
}

/// Rebuilds values of `types` from their parts.
fn assemble<'a>(
    lowering: &'a Lowering<'a>,
    types: &[TensorType],
    mut next: impl FnMut(TensorType) -> Value<'a>,
) -> Vec<Value<'a>> {
    let value = |ty: &TensorType| match ty.elements() {
        0 => lowering.constant(Tensor::zeros(ty.clone())),
        _ => Value::join(
            ty.dtype,
            &part_types(ty.dtype).into_iter().map(|dtype| next(ty.with_dtype(dtype))).collect::<Vec<_>>(),
        ),
    };
    types.iter().map(value).collect()
}

fn disassemble<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<Value<'a>> {
    values.into_iter().filter(|value| value.ty().elements() > 0).flat_map(Value::parts).collect()
}

/// Regions take and give parts. If they use variables, the state passes through them as further values.
fn control_flow<'a>(
    lowering: &'a Lowering<'a>,
    op: &Op,
    mut operands: Vec<Value<'a>>,
    mut results: Vec<TensorType>,
    state: &mut Vec<Value<'a>>,
) -> Result<Vec<Value<'a>>> {
    let (mut has_state, mut condition_writes) = (false, false);
    for (position, region) in op.regions().into_iter().enumerate() {
        region.walk(&mut |_, node| {
            let writes = matches!(node.op, Op::VariableWrite { .. });
            has_state |= writes || matches!(node.op, Op::VariableRead { .. });
            condition_writes |= writes && position == 0 && matches!(op, Op::WhileLoop { .. });
        });
    }
    ensure!(!condition_writes, "a loop's condition writes a variable, which export does not support");
    let state_types: Vec<TensorType> = state.iter().filter(|_| has_state).map(|value| value.ty()).collect();
    let region = |graph: &Graph, returns_state: bool| {
        let inner = Lowering::new(lowering.shared);
        let inputs = assemble(&inner, &graph.types(graph.inputs()), |ty| inner.input(ty));
        let mut state = assemble(&inner, &state_types, |ty| inner.input(ty));
        let outputs = body(&inner, graph, inputs, &mut state)?;
        inner
            .finish(&disassemble(outputs.into_iter().chain(state.into_iter().filter(|_| returns_state))))
            .map(Arc::new)
    };
    let op = match op {
        Op::CondIf { then_graph, else_graph } => {
            Op::CondIf { then_graph: region(then_graph, true)?, else_graph: region(else_graph, true)? }
        }
        Op::WhileLoop { cond_graph, body_graph } => {
            Op::WhileLoop { cond_graph: region(cond_graph, false)?, body_graph: region(body_graph, true)? }
        }
        _ => unreachable!("{} has no regions", op.name()),
    };
    let nested: usize = op.regions().iter().map(|region| region.total_nodes()).sum();
    ensure!(
        lowering.nodes() + nested < limits::MAX_NODES - NODES_OF_ONE_OPERATOR,
        "the graph becomes too large as TOSA"
    );

    let count = results.len();
    operands.extend(state.iter().filter(|_| has_state));
    results.extend(state_types);
    let mut parts = lowering.push(op, &disassemble(operands)).into_iter();
    let mut values = assemble(lowering, &results, |_| parts.next().expect("the regions give each part"));
    if has_state {
        *state = values.split_off(count);
    }
    Ok(values)
}
