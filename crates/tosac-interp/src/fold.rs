//! Folding constants: which operators are worth computing while compiling.

use tosac_ir::{DType, Op, Operand, Result, Tensor, TensorType, infer};

use crate::evaluate;

/// Operand elements times result elements of a window or a product that is still worth interpreting.
const MAX_WORK: usize = 1 << 32;

/// An operator on constants that is worth replacing by its results.
pub struct Folding<'a> {
    op: &'a Op,
    operands: &'a [Tensor],
    results: Vec<TensorType>,
}

impl<'a> Folding<'a> {
    /// Folding may make up to `grown` elements from fewer. Beyond that, a kernel that broadcasts is smaller.
    pub fn of(op: &'a Op, operands: &'a [Tensor], grown: usize) -> Result<Option<Self>> {
        if operands.is_empty() || !op.regions().is_empty() || !op.is_pure() {
            return Ok(None);
        }
        let described: Vec<_> =
            operands.iter().map(|data| Operand { ty: data.ty(), constant: Some(data) }).collect();
        let results = infer(op, &described)?;
        let read: usize = operands.iter().map(Tensor::elements).sum();
        let written: usize = results.iter().map(TensorType::elements).sum();
        // Padded weights must stay constants, and neither kernels nor TOSA take an empty operand.
        let must = *op == Op::Pad && written <= read.saturating_mul(64)
            || operands.iter().any(|data| data.elements() == 0 && data.dtype() != DType::Shape)
                && !matches!(op, Op::Attention { .. });
        let slow = matches!(op, Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. })
            || matches!(op, Op::TransposeConv2d { .. } | Op::AvgPool2d { .. } | Op::MaxPool2d { .. })
            || matches!(op, Op::MatMul { .. } | Op::Fft2d { .. } | Op::Rfft2d { .. })
            || matches!(op, Op::Attention { .. } | Op::RoundedDense { .. });
        let cheap = written <= grown.max(2 * read) && !(slow && read.saturating_mul(written) > MAX_WORK);
        Ok((must || cheap).then_some(Self { op, operands, results }))
    }

    pub fn results(&self) -> &[TensorType] {
        &self.results
    }

    /// Weights that are only widened, scaled or transposed stay as they are until they are packed.
    pub fn run(self) -> Result<Vec<Tensor>> {
        if let Some(result) = self.results.first().and_then(|ty| Tensor::deferred(self.op, self.operands, ty))
        {
            return Ok(vec![result]);
        }
        if self.results.len() != 1 || matches!(self.op, Op::Identity | Op::Reshape | Op::Bitcast { .. }) {
            return evaluate(self.op, &self.operands.iter().collect::<Vec<_>>());
        }
        // A model that is compiled for another shape folds the same weights again.
        let op = self.op.clone();
        let work =
            move |operands: &[Tensor]| Ok(evaluate(&op, &operands.iter().collect::<Vec<_>>())?.remove(0));
        Ok(vec![Tensor::derive(self.operands, self.op, work)?])
    }
}
