//! Random data movement.

use tosac_ir::{DType, Op, Result, TensorType, ValueId};

use super::data::Fill;
use super::generator::{Generator, any};

impl Generator<'_> {
    pub fn layout(&mut self) -> Result<ValueId> {
        let kind = self.rng.u8(..11);
        if kind >= 9 {
            return self.indexed(kind == 9);
        }
        let input = self.pick([1, 6], false, any)?;
        let TensorType { dtype, mut shape } = self.ty(input);
        let axis = self.rng.usize(..shape.len());
        match kind {
            0 | 1 => {
                let mut parts = vec![input; if self.one_in(4) { 2 } else { 1 }];
                for _ in 0..self.rng.u8(1..3) {
                    shape[axis] = self.rng.usize(1..6);
                    parts.push(self.fresh(dtype, &shape, Fill::Mixed)?);
                }
                if self.one_in(8) {
                    parts.push(self.builder.slice_axis(input, axis, 0, 0)?);
                }
                self.rng.shuffle(&mut parts);
                self.builder.concat(&parts, axis)
            }
            2 => {
                let padding: Vec<usize> =
                    (0..2 * shape.len()).map(|_| self.choose(&[0, 0, 0, 1, 2])).collect();
                let operands = [input, self.builder.shape(&padding), self.constant(dtype, &[1], Fill::Mixed)];
                self.op(Op::Pad, &operands)
            }
            3 => {
                let (mut left, mut extents) = (self.ty(input).elements(), Vec::new());
                for _ in 0..self.rng.u8(..4) {
                    let divisors: Vec<usize> =
                        (1..=left.min(16)).filter(|&n| left.is_multiple_of(n)).collect();
                    extents.push(self.choose(&divisors));
                    left /= extents[extents.len() - 1];
                }
                extents.push(left);
                let reshaped = self.builder.reshape(input, &extents)?;
                if self.one_in(3) { self.op(Op::Identity, &[reshaped]) } else { Ok(reshaped) }
            }
            4 => self.op(Op::Reverse { axis }, &[input]),
            5 => {
                let size: Vec<usize> =
                    shape.iter().map(|&n| if self.rng.bool() { n } else { self.rng.usize(1..=n) }).collect();
                let start: Vec<usize> =
                    shape.iter().zip(&size).map(|(n, size)| self.rng.usize(..=n - size)).collect();
                self.builder.slice(input, &start, &size)
            }
            6 => {
                let mut multiples: Vec<usize> = shape.iter().map(|_| self.choose(&[1, 1, 1, 2])).collect();
                multiples[axis] = self.rng.usize(2..4);
                self.builder.tile(input, &multiples)
            }
            _ => {
                let mut perms: Vec<usize> = (0..shape.len()).collect();
                self.rng.shuffle(&mut perms);
                self.op(Op::Transpose { perms }, &[input])
            }
        }
    }

    /// A gather or a scatter, some of whose indices are out of range.
    fn indexed(&mut self, gather: bool) -> Result<ValueId> {
        let values = self.pick([3, 3], false, any)?;
        let TensorType { dtype, shape } = self.ty(values);
        let (count, index_type) =
            (self.extent(), if self.one_in(4) { self.dtype(DType::is_integer) } else { DType::I32 });
        let fill = if self.one_in(6) { Fill::Mixed } else { Fill::Between(-1.0, shape[1] as f64) };
        let indices = self.fresh(index_type, &[shape[0], count], fill)?;
        if gather {
            return self.op(Op::Gather, &[values, indices]);
        }
        let rows = self.fresh(dtype, &[shape[0], count, shape[2]], Fill::Mixed)?;
        self.op(Op::Scatter, &[values, indices, rows])
    }
}
