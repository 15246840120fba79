//! Builds the regions of loops and branches.

use std::sync::Arc;

use tosac_ir::{DType, Graph, Op, Tensor};

use crate::{Emitter, Result, Term, Value, unsupported};

/// A counted loop of up to this many rounds is written out.
const MAX_UNROLLED: usize = 4;

/// A constant that belongs to no graph, so that it can be used on both sides of a region's edge.
#[derive(Clone)]
pub struct Constant(pub Tensor);

impl Constant {
    /// `what` names the value in the error for one that is not constant.
    pub fn of(value: Value, what: &str) -> Result<Self> {
        match value.data() {
            Some(data) => Ok(Self(data)),
            None => unsupported!("{what} computed at run time"),
        }
    }
}

impl<'g> Term<'g> for &Constant {
    fn beside(self, first: Value<'g>) -> Value<'g> {
        first.graph.constant(self.0.clone())
    }
}

impl Emitter {
    /// Adds an input of the type of each value of the graph around this one.
    pub fn mirror(&self, values: &[Value]) -> Result<Vec<Value<'_>>> {
        values.iter().map(|value| self.input(value.ty())).collect()
    }

    /// Replaces `values` by `body` of them for as long as `test` of them is true.
    pub fn while_loop(&self, test: Graph, body: Graph, values: &[Value]) -> Result<Vec<Value<'_>>> {
        self.push(Op::WhileLoop { cond_graph: Arc::new(test), body_graph: Arc::new(body) }, values)
    }

    /// Replaces `values` `rounds` times by `body` of them and of the number of the round, an `i32` of rank 0.
    pub fn repeat<'g>(
        &'g self,
        rounds: usize,
        values: &[Value<'g>],
        body: impl for<'r> Fn(Value<'r>, &[Value<'r>]) -> Result<Vec<Value<'r>>>,
    ) -> Result<Vec<Value<'g>>> {
        if rounds <= MAX_UNROLLED {
            let round = |values: Vec<Value<'g>>, round| body(self.scalar(DType::I32, round as i64), &values);
            return (0..rounds).try_fold(values.to_vec(), round);
        }
        let values = [&[self.scalar(DType::I32, 0)], values].concat();
        let (test, step) = (self.nested(), self.nested());
        let goes_on = test.mirror(&values)?[0].less(rounds as i64)?;
        let carried = step.mirror(&values)?;
        let mut next = body(carried[0], &carried[1..])?;
        next.insert(0, carried[0].plus(1)?);
        Ok(self.while_loop(test.finish(&[goes_on]), step.finish(&next), &values)?.split_off(1))
    }
}

impl<'g> Value<'g> {
    /// The part at `index`, which has rank 0, along the first axis.
    pub fn row(self, index: Self) -> Result<Self> {
        match index.data() {
            Some(index) => self.slice_axis(0, index.get(0).as_int() as usize, 1)?.reshape(&self.shape()[1..]),
            None => self.take(0, index),
        }
    }

    /// The same tensor with `row` at `index` along the first axis.
    pub fn with_row(self, index: Self, row: Self) -> Result<Self> {
        let (shape, width) = (self.shape(), row.elements());
        if shape[0] == 1 {
            return row.reshape(&shape);
        }
        let rows = self.reshape(&[1, shape[0], width])?;
        self.graph
            .op(Op::Scatter, &[rows, index.reshape(&[1, 1])?, row.reshape(&[1, 1, width])?])?
            .reshape(&shape)
    }
}
