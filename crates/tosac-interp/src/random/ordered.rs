//! Random operators whose results depend on an order.

use tosac_ir::{Combine, DType, Op, Result, TensorType, ValueId};

use super::data::Fill;
use super::generator::{Generator, number};

impl Generator<'_> {
    pub fn ordered(&mut self) -> Result<ValueId> {
        match self.rng.u8(..if self.has_floats() { 8 } else { 5 }) {
            0 | 1 => self.scatter_reduce(),
            2 => {
                let input =
                    self.pick([3, 3], true, |it| matches!(it, DType::I32 | DType::I64 | DType::F32))?;
                let (exclusive, reverse) = (self.rng.bool(), self.rng.bool());
                self.op(Op::RunningSum { exclusive, reverse }, &[input])
            }
            3 | 4 => {
                let (dtype, shape) = (self.choose(&[DType::I32, DType::I64]), self.rows(700));
                let fill = self.choose(&[Fill::Mixed, Fill::Between(-9.0, 9.0)]);
                let (input, count) = (self.input(TensorType::new(dtype, shape), fill)?, self.count(shape[1]));
                self.op(Op::TopK { count }, &[input])
            }
            5 => {
                let shape = self.rows(40);
                let (input, count) = (self.scores(&shape)?, self.count(shape[1]));
                self.op(Op::HeapSelect { count }, &[input])
            }
            _ => self.suppress(),
        }
    }

    fn rows(&mut self, longest: usize) -> [usize; 2] {
        let longest = self.choose(&[9, longest, longest]);
        [self.rng.usize(1..4), self.rng.usize(1..=longest)]
    }

    fn count(&mut self, length: usize) -> usize {
        let most = self.choose(&[5, 70, 70]);
        self.rng.usize(1..=most).min(length)
    }

    /// Floats that are often equal.
    fn scores(&mut self, shape: &[usize]) -> Result<ValueId> {
        let scores = self.input(TensorType::new(DType::F32, shape), Fill::Special)?;
        if self.rng.bool() { self.op(Op::Floor, &[scores]) } else { Ok(scores) }
    }

    fn scatter_reduce(&mut self) -> Result<ValueId> {
        let values = self.pick([3, 3], true, number)?;
        let (TensorType { dtype, shape }, count) = (self.ty(values), self.extent());
        let index_type = if self.one_in(4) { self.dtype(DType::is_integer) } else { DType::I32 };
        let indices = self.fresh(index_type, &[shape[0], count], Fill::Between(-1.0, shape[1] as f64))?;
        let rows = self.fresh(dtype, &[shape[0], count, shape[2]], Fill::Mixed)?;
        let combine = self.choose(&[Combine::Sum, Combine::Product, Combine::Max, Combine::Min]);
        self.op(Op::ScatterReduce { combine }, &[values, indices, rows])
    }

    /// Without a sigma, since implementations may round its exponential differently.
    fn suppress(&mut self) -> Result<ValueId> {
        let (batch, [classes, count]) = (self.rng.usize(1..3), self.rows(50));
        let boxes = self.fresh(DType::F32, &[batch, count, 4], Fill::Mixed)?;
        let scores = self.scores(&[batch, classes, count])?;
        let max_overlap = self.fresh(DType::F32, &[1], Fill::Between(0.05, 0.7))?;
        let floor = self.fresh(DType::F32, &[1], Fill::Between(-5.0, 2.0))?;
        let (limit, inclusive, heap_ties) = (self.rng.usize(1..24), self.rng.bool(), self.rng.bool());
        self.op(Op::Suppress { limit, inclusive, heap_ties }, &[boxes, scores, max_overlap, floor])
    }
}
