//! Random control flow and state. Only integers pass through them, so no error bound has to follow.

use std::sync::Arc;

use tosac_ir::{Builder, DType, Graph, Op, Result, TensorType, ValueId, Variable};

use super::data::Fill;
use super::generator::Generator;

impl Generator<'_> {
    pub fn control(&mut self) -> Result<ValueId> {
        let first = self.pick([0, 6], false, DType::is_integer)?;
        let ty = self.ty(first);
        let pair = [first, self.fresh(ty.dtype, &ty.shape, Fill::Mixed)?];
        let mut builder = std::mem::take(&mut self.builder);
        let kind = self.rng.u8(..4);
        let results = self.pair_step(&mut builder, pair, kind, 0);
        self.builder = builder;
        let [first, second] = results?;
        self.offer(first);
        Ok(second)
    }

    /// Turns two values of one type into two others.
    fn pair_step(
        &mut self,
        builder: &mut Builder,
        pair: [ValueId; 2],
        kind: u8,
        depth: u8,
    ) -> Result<[ValueId; 2]> {
        let [a, b] = pair;
        let ty = builder.ty(a).clone();
        let results = match kind {
            0 if depth < 2 => {
                let corners =
                    pair.map(|value| builder.slice(value, &vec![0; ty.rank()], &vec![1; ty.rank()]));
                let condition = builder.op(Op::Greater, &corners.into_iter().collect::<Result<Vec<_>>>()?)?;
                let (then_graph, else_graph) =
                    (self.region(&ty, depth, false)?, self.region(&ty, depth, false)?);
                builder.push(Op::CondIf { then_graph, else_graph }, &[condition, a, b])?
            }
            1 if depth < 2 => {
                let count = builder.scalar(DType::I32, self.rng.i64(0..5), 0);
                let (cond_graph, body_graph) = (counter_is_positive(&ty)?, self.region(&ty, depth, true)?);
                builder.push(Op::WhileLoop { cond_graph, body_graph }, &[a, b, count])?
            }
            2 => {
                // The old value is used after the write, which must not have changed it.
                let variable = self.variable(&ty);
                let old = builder.op(Op::VariableRead { variable, ty: ty.clone() }, &[])?;
                let new = builder.op(Op::Add, &[old, a])?;
                builder.push(Op::VariableWrite { variable }, &[new])?;
                vec![
                    builder.op(Op::BitwiseXor, &[old, b])?,
                    builder.op(Op::VariableRead { variable, ty }, &[])?,
                ]
            }
            3 => {
                let larger = builder.op(Op::Maximum { nan_mode: self.nan_mode() }, &pair)?;
                let holds = builder.op(Op::GreaterEqual, &[larger, a])?;
                builder.push(Op::Assert { message: "a \"maximum\" is 100% */ no less".into() }, &[holds])?;
                vec![larger, a]
            }
            // Swapping is hard for a loop that keeps each value in one buffer.
            4 => vec![b, a],
            _ => {
                let op = self.choose(&[Op::Add, Op::Sub, Op::BitwiseXor]);
                let mixed = builder.op(op, &pair)?;
                if ty.rank() > 0 && self.rng.bool() {
                    vec![builder.op(Op::Reverse { axis: ty.rank() - 1 }, &[mixed])?, a]
                } else {
                    vec![a, mixed]
                }
            }
        };
        Ok([results[0], results[1]])
    }

    /// A graph from two values to two, which also counts a third down if it is a loop's body.
    fn region(&mut self, ty: &TensorType, depth: u8, counted: bool) -> Result<Arc<Graph>> {
        let mut builder = Builder::new();
        let mut pair = [builder.input(ty.clone())?, builder.input(ty.clone())?];
        for _ in 0..self.rng.u8(..3) {
            let kind = self.rng.u8(..9);
            pair = self.pair_step(&mut builder, pair, kind, depth + 1)?;
        }
        let mut outputs = pair.to_vec();
        if counted {
            let operands =
                [builder.input(TensorType::new(DType::I32, []))?, builder.scalar(DType::I32, 1, 0)];
            outputs.push(builder.op(Op::Sub, &operands)?);
        }
        Ok(Arc::new(builder.finish(&outputs)))
    }

    fn variable(&mut self, ty: &TensorType) -> usize {
        if let Some(index) = self.variables.iter().position(|variable| variable.ty == *ty) {
            return index;
        }
        let initial = self.rng.bool().then(|| Fill::Mixed.tensor(ty, &mut self.rng));
        self.variables.push(Variable {
            name: format!("state{}", self.variables.len()),
            ty: ty.clone(),
            initial,
            shared: false,
        });
        self.variables.len() - 1
    }
}

fn counter_is_positive(ty: &TensorType) -> Result<Arc<Graph>> {
    let mut builder = Builder::new();
    builder.input(ty.clone())?;
    builder.input(ty.clone())?;
    let operands = [builder.input(TensorType::new(DType::I32, []))?, builder.scalar(DType::I32, 0, 0)];
    let positive = builder.op(Op::Greater, &operands)?;
    Ok(Arc::new(builder.finish(&[positive])))
}
