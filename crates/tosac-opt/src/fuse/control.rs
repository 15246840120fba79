//! Branches, loops, state and run-time checks, as steps.

use tosac_ir::{Graph, Node, Op, Result, ValueId};

use super::{Fuser, in_place};
use crate::kernel::{Home, Step, TensorId};

impl Fuser<'_> {
    pub(super) fn control(&mut self, node: &Node) -> Result<()> {
        if matches!(node.op, Op::Const { .. } | Op::ConstShape { .. }) {
            return Ok(());
        }
        if let Op::WhileLoop { cond_graph, body_graph } = &node.op {
            return self.while_loop(node, cond_graph, body_graph);
        }
        let (inputs, outputs) = (self.all_tensors(&node.inputs), self.all_tensors(&node.outputs));
        let origin = node.origin.as_ref();
        match &node.op {
            Op::VariableRead { variable, .. } => self.copy(self.state[*variable], outputs[0], origin),
            Op::VariableWrite { variable } => self.copy(inputs[0], self.state[*variable], origin),
            Op::Assert { message } => {
                self.steps.push(Step::Assert { condition: inputs[0], message: message.clone() });
            }
            Op::CondIf { then_graph, else_graph } => {
                let then = self.nested(then_graph, &inputs[1..], &outputs)?;
                let otherwise = self.nested(else_graph, &inputs[1..], &outputs)?;
                self.steps.push(Step::If { condition: inputs[0], then, otherwise });
            }
            _ => unreachable!("{} is not control flow", node.op.name()),
        }
        Ok(())
    }

    /// The results carry the values from one round to the next.
    fn while_loop(&mut self, node: &Node, cond_graph: &Graph, body_graph: &Graph) -> Result<()> {
        let inputs = self.all_tensors(&node.inputs);
        let (mut carried, mut next) = (inputs.clone(), inputs.clone());
        for (at, &result) in node.outputs.iter().enumerate() {
            if body_graph.outputs()[at] == body_graph.inputs()[at] {
                // What the body hands on unchanged stays where it is.
                let tensor = *self.tensors.entry(result).or_insert(inputs[at]);
                self.copy(inputs[at], tensor, node.origin.as_ref());
            } else {
                carried[at] = self.tensor(result);
                next[at] = self.kernels.add(self.graph.ty(result), Home::Temporary);
            }
        }
        self.copy_all(&inputs, &carried, node);
        let condition = self.temporaries(cond_graph);
        let test = self.nested(cond_graph, &carried, &condition)?;
        let mut body = self.nested(body_graph, &carried, &next)?;
        for (&old, new) in carried.iter().zip(&mut next) {
            if old != *new && in_place::overwrite(&mut body, old, *new) {
                *new = old;
            }
        }
        let before = std::mem::replace(&mut self.steps, body);
        self.copy_all(&next, &carried, node);
        let body = std::mem::replace(&mut self.steps, before);
        self.steps.push(Step::While { test, condition: condition[0], body });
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
        Fuser::region(self.kernels, (self.state, self.target), region, inputs, outputs, false)
    }

    fn copy_all(&mut self, from: &[TensorId], to: &[TensorId], node: &Node) {
        from.iter().zip(to).for_each(|(&from, &to)| self.copy(from, to, node.origin.as_ref()));
    }
}
