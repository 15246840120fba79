//! Running graphs: the order of nodes, control flow and state.

use std::sync::Arc;

use tosac_ir::{Graph, Module, Op, Operand, Result, Tensor, TensorType, ValueId, bail, ensure, infer};

use crate::{contraction, elementwise, fft, layout, ranking, reduce, resize, window};

/// Loop iterations after which [`evaluate`] gives up, so that folding constants cannot hang a compiler.
const FOLDED_ITERATIONS: u64 = 100_000;

/// Computes one operator that touches no variable. An `Assert` that fails is an error.
pub fn evaluate(op: &Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    Machine { variables: &mut [], iterations_left: FOLDED_ITERATIONS }.apply(op, inputs)
}

/// Runs a module, keeping its variables between runs.
#[derive(Clone, Debug)]
pub struct Interpreter {
    module: Arc<Module>,
    variables: Vec<Tensor>,
}

impl Interpreter {
    pub fn new(module: impl Into<Arc<Module>>) -> Result<Self> {
        let module = module.into();
        module.verify()?;
        let mut interpreter = Self { module, variables: Vec::new() };
        interpreter.reset();
        Ok(interpreter)
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The present value of each variable.
    pub fn variables(&self) -> &[Tensor] {
        &self.variables
    }

    /// Gives every variable its initial value.
    pub fn reset(&mut self) {
        let declared = self.module.variables.iter();
        self.variables =
            declared.map(|v| v.initial.clone().unwrap_or_else(|| Tensor::zeros(v.ty.clone()))).collect();
    }

    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, &mut |_, _| {})
    }

    /// As [`Self::run`], showing `observe` each value of the outermost graph as it is made, inputs first.
    pub fn run_observed(
        &mut self,
        inputs: &[Tensor],
        observe: &mut dyn FnMut(ValueId, &Tensor),
    ) -> Result<Vec<Tensor>> {
        let Module { graph, inputs: ports, .. } = &*self.module;
        ensure!(inputs.len() == ports.len(), "the model takes {} inputs, not {}", ports.len(), inputs.len());
        for ((input, &value), port) in inputs.iter().zip(graph.inputs()).zip(ports) {
            let expected = graph.ty(value);
            ensure!(input.ty() == expected, "input {:?} is {}; expected {expected}", port.name, input.ty());
        }
        Machine { variables: &mut self.variables, iterations_left: u64::MAX }.run(
            graph,
            inputs.to_vec(),
            observe,
        )
    }
}

struct Machine<'a> {
    variables: &'a mut [Tensor],
    iterations_left: u64,
}

impl Machine<'_> {
    fn run(
        &mut self,
        graph: &Graph,
        inputs: Vec<Tensor>,
        observe: &mut dyn FnMut(ValueId, &Tensor),
    ) -> Result<Vec<Tensor>> {
        let mut uses_left = graph.use_counts();
        let mut live: Vec<Option<Tensor>> = vec![None; graph.value_count()];
        let read =
            |live: &[Option<Tensor>], value: &ValueId| live[value.index()].clone().expect("a live value");
        for (&value, tensor) in graph.inputs().iter().zip(inputs) {
            observe(value, &tensor);
            live[value.index()] = Some(tensor);
        }
        for node in graph.nodes() {
            let operands: Vec<Tensor> = node.inputs.iter().map(|value| read(&live, value)).collect();
            let results = match (self.apply(&node.op, &operands.iter().collect::<Vec<_>>()), &node.origin) {
                // An assertion's message is complete, and is the same on every target.
                (Err(error), Some(origin)) if !node.op.has_effects() => return Err(error.context(origin)),
                (results, _) => results?,
            };
            for (&value, tensor) in node.outputs.iter().zip(results) {
                observe(value, &tensor);
                live[value.index()] = (uses_left[value.index()] > 0).then_some(tensor);
            }
            for value in &node.inputs {
                uses_left[value.index()] -= 1;
                if uses_left[value.index()] == 0 {
                    live[value.index()] = None;
                }
            }
        }
        Ok(graph.outputs().iter().map(|value| read(&live, value)).collect())
    }

    fn call(&mut self, region: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run(region, inputs, &mut |_, _| {})
    }

    fn variable(&mut self, index: usize) -> Result<&mut Tensor> {
        let Some(variable) = self.variables.get_mut(index) else {
            bail!("variable {index} has no value here")
        };
        Ok(variable)
    }

    fn apply(&mut self, op: &Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        // With all data at hand, this also checks operands that were not constants, such as a shift.
        let operands: Vec<Operand> =
            inputs.iter().map(|data| Operand { ty: data.ty(), constant: Some(data) }).collect();
        let types = infer(op, &operands)?;
        let owned = |tensors: &[&Tensor]| tensors.iter().copied().cloned().collect::<Vec<_>>();
        Ok(match op {
            Op::CondIf { then_graph, else_graph } => {
                let taken = if all_true(inputs[0]) { then_graph } else { else_graph };
                self.call(taken, owned(&inputs[1..]))?
            }
            Op::WhileLoop { cond_graph, body_graph } => {
                let mut values = owned(inputs);
                while all_true(&self.call(cond_graph, values.clone())?[0]) {
                    ensure!(
                        self.iterations_left > 0,
                        "while_loop is still running after {FOLDED_ITERATIONS} iterations"
                    );
                    self.iterations_left -= 1;
                    values = self.call(body_graph, values)?;
                }
                values
            }
            Op::VariableRead { variable, .. } => vec![self.variable(*variable)?.clone()],
            Op::VariableWrite { variable } => {
                *self.variable(*variable)? = inputs[0].clone();
                Vec::new()
            }
            Op::Assert { message } => {
                ensure!(all_true(inputs[0]), "{message}");
                Vec::new()
            }
            _ if types[0].elements() == 0 => types.into_iter().map(Tensor::zeros).collect(),
            Op::Fft2d { inverse, .. } => fft::transform(inputs[0], Some(inputs[1]), *inverse, &types[0]),
            Op::Rfft2d { .. } => fft::transform(inputs[0], None, false, &types[0]),
            _ => vec![compute(op, inputs, types[0].clone())],
        })
    }
}

fn all_true(condition: &Tensor) -> bool {
    !condition.bytes().contains(&0)
}

/// An operator with one result, of the type `ty`, which is not empty.
fn compute(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    match op {
        Op::Const { value } | Op::ConstShape { value } => value.clone(),
        Op::Identity | Op::Reshape => inputs[0].reshaped(ty.shape),
        Op::Bitcast { to } => inputs[0].bitcast(*to),

        Op::Conv2d { .. }
        | Op::Conv3d { .. }
        | Op::DepthwiseConv2d { .. }
        | Op::TransposeConv2d { .. }
        | Op::MatMul { .. } => contraction::contract(op, inputs, ty),
        Op::AvgPool2d { .. } => window::average_pool(op, inputs, ty),
        Op::MaxPool2d { nan_mode, .. } => window::max_pool(op, inputs[0], *nan_mode, ty),
        Op::Resize { mode } => resize::resize(*mode, inputs, ty),

        Op::Attention { .. } => crate::transformer::attention(op, inputs, ty),
        Op::RoundedDense { block } => crate::transformer::rounded_dense(inputs[0], inputs[1], *block, ty),

        Op::ArgMax { axis, nan_mode } => reduce::argmax(inputs[0], *axis, *nan_mode, ty),
        Op::ReduceAll { axis }
        | Op::ReduceAny { axis }
        | Op::ReduceMax { axis, .. }
        | Op::ReduceMin { axis, .. }
        | Op::ReduceProduct { axis }
        | Op::ReduceSum { axis } => reduce::reduce(op, inputs[0], *axis, ty),

        Op::RunningSum { exclusive, reverse } => reduce::running_sum(inputs[0], *exclusive, *reverse),
        Op::ScatterReduce { combine } => reduce::scatter(*combine, inputs[0], inputs[1], inputs[2]),

        Op::TopK { count } => ranking::top_k(inputs[0], *count, ty),
        Op::HeapSelect { count } => ranking::heap_select(inputs[0], *count, ty),
        Op::Suppress { .. } => ranking::suppress(op, inputs, ty),

        Op::Concat { axis } => layout::concat(inputs, *axis, ty),
        Op::Pad => layout::pad(inputs[0], inputs[1], inputs[2], ty),
        Op::Reverse { axis } => layout::reverse(inputs[0], *axis),
        Op::Slice => layout::slice(inputs[0], inputs[1], ty),
        Op::Tile => layout::tile(inputs[0], ty),
        Op::Transpose { perms } => layout::transpose(inputs[0], perms, ty),
        Op::Gather => layout::gather(inputs[0], inputs[1], ty),
        Op::Scatter => layout::scatter(inputs[0], inputs[1], inputs[2]),
        Op::Select => layout::select(inputs[0], inputs[1], inputs[2], ty),
        Op::Lookup => layout::lookup(inputs[0], inputs[1], 0, ty),

        Op::Table => elementwise::table(inputs[0], inputs[1], ty),
        Op::Cast { .. } => elementwise::cast(inputs[0], ty),
        Op::Rescale { .. } => elementwise::rescale(op, inputs, ty),
        _ if inputs[0].dtype().is_float() => elementwise::floats(op, inputs, ty),
        _ => elementwise::integers(op, inputs, ty),
    }
}
