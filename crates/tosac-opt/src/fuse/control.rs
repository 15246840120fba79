//! Branches, loops, state and run-time checks, as steps.

use tosac_ir::{Graph, Node, Op, Result, ValueId};

use super::Fuser;
use crate::kernel::{Home, Step, TensorId};

impl Fuser<'_> {
    pub(super) fn control(&mut self, node: &Node) -> Result<()> {
        if matches!(node.op, Op::Const { .. } | Op::ConstShape { .. }) {
            return Ok(());
        }
        let (inputs, outputs) = (self.all_tensors(&node.inputs), self.all_tensors(&node.outputs));
        let origin = node.origin.as_ref();
        match &node.op {
            Op::VariableRead { variable, .. } => self.copy(self.state[*variable], outputs[0], origin),
            Op::VariableWrite { variable } => self.copy(inputs[0], self.state[*variable], origin),
            Op::Assert { message } => {
                let message = origin.map_or_else(|| message.clone(), |origin| format!("{origin}: {message}"));
                self.steps.push(Step::Assert { condition: inputs[0], message });
            }
            Op::CondIf { then_graph, else_graph } => {
                // An output's tensor may take the shape of what is computed into it; two branches must agree.
                let results = self.temporaries(then_graph);
                let then = self.nested(then_graph, &inputs[1..], &results)?;
                let otherwise = self.nested(else_graph, &inputs[1..], &results)?;
                self.steps.push(Step::If { condition: inputs[0], then, otherwise });
                self.copy_all(&results, &outputs, node);
            }
            Op::WhileLoop { cond_graph, body_graph } => {
                // The results carry the values from one round to the next.
                self.copy_all(&inputs, &outputs, node);
                let (condition, next) = (self.temporaries(cond_graph), self.temporaries(body_graph));
                let test = self.nested(cond_graph, &outputs, &condition)?;
                let changed = |(at, _): &(usize, _)| body_graph.outputs()[*at] != body_graph.inputs()[*at];
                let mut targets = outputs.clone();
                next.iter().enumerate().filter(changed).for_each(|(at, &tensor)| targets[at] = tensor);
                let body = self.nested(body_graph, &outputs, &targets)?;
                let before = std::mem::replace(&mut self.steps, body);
                self.copy_all(&targets, &outputs, node);
                let body = std::mem::replace(&mut self.steps, before);
                self.steps.push(Step::While { test, condition: condition[0], body });
            }
            _ => unreachable!("{} is not control flow", node.op.name()),
        }
        Ok(())
    }

    fn all_tensors(&mut self, values: &[ValueId]) -> Vec<TensorId> {
        values.iter().map(|&value| self.tensor(value)).collect()
    }

    /// A new tensor for each output of `region`.
    fn temporaries(&mut self, region: &Graph) -> Vec<TensorId> {
        region.outputs().iter().map(|&value| self.kernels.add(region.ty(value), Home::Temporary)).collect()
    }

    fn nested(&mut self, region: &Graph, inputs: &[TensorId], outputs: &[TensorId]) -> Result<Vec<Step>> {
        Fuser::region(self.kernels, self.state, region, inputs, outputs)
    }

    fn copy_all(&mut self, from: &[TensorId], to: &[TensorId], node: &Node) {
        from.iter().zip(to).for_each(|(&from, &to)| self.copy(from, to, node.origin.as_ref()));
    }
}
