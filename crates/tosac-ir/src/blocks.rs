//! Weights that are quantized in blocks, as language models have them. A graph sees their `f32` values.

use std::ops::Range;

use half::f16;

use crate::lazy::Source;
use crate::{DType, Result, Tensor, TensorType, ensure};

/// Element `i` is `(steps[i] - zeros[i / size]) * scales[i / size]`.
#[derive(Clone, Debug)]
pub struct Blocks {
    /// Of `i8` or `u8`, each within `bits`.
    pub steps: Tensor,
    /// 4 or 8.
    pub bits: usize,
    pub size: usize,
    /// Of `f32`.
    pub scales: Tensor,
    /// Of the steps' type. Without them, zero is the middle of the steps' range.
    pub zeros: Option<Tensor>,
}

impl Blocks {
    /// The middle of the range, among unsigned steps.
    pub fn middle(&self) -> u8 {
        1 << (self.bits - 1)
    }

    /// What makes a step or a zero unsigned when it is added.
    pub fn lift(&self) -> u8 {
        if self.steps.dtype().is_signed() { self.middle() } else { 0 }
    }

    /// The smallest float type that holds every scale exactly.
    pub fn scale_type(&self) -> DType {
        let all = |holds: fn(&[f32]) -> bool| self.scales.parts().all(|part| holds(part.as_slice()));
        self.scales.remember("type", || {
            if all(|scales| scales.iter().fold(0, |bits, it| bits | it.to_bits()) as u16 == 0) {
                DType::BF16
            } else if all(|scales| scales.iter().all(|&it| f16::from_f32(it).to_f32() == it)) {
                DType::F16
            } else {
                DType::F32
            }
        })
    }

    /// The blocks that hold the elements in `range`.
    pub(crate) fn around(&self, range: &Range<usize>) -> Range<usize> {
        range.start / self.size..range.end.div_ceil(self.size)
    }

    pub(crate) fn write(&self, range: Range<usize>, into: &mut [f32]) {
        let (blocks, lift) = (self.around(&range), self.lift());
        let (steps, scales) = (self.steps.part(range.clone()), self.scales.part(blocks.clone()));
        let zeros = self.zeros.as_ref().map(|zeros| zeros.part(blocks.clone()));
        let (scales, zeros) = (scales.as_slice::<f32>(), zeros.as_ref().map(Tensor::bytes));
        for ((slot, step), at) in into.iter_mut().zip(steps.bytes()).zip(range) {
            let block = at / self.size - blocks.start;
            let zero = zeros.map_or(self.middle(), |zeros| zeros[block].wrapping_add(lift));
            *slot = (f32::from(step.wrapping_add(lift)) - f32::from(zero)) * scales[block];
        }
    }
}

impl Tensor {
    /// The values of `blocks`, in the shape of its steps. They are worked out only if they are read.
    pub fn from_blocks(blocks: Blocks) -> Result<Self> {
        let Blocks { steps, bits, size, scales, zeros } = &blocks;
        ensure!(
            matches!(steps.dtype(), DType::I8 | DType::U8) && matches!(bits, 4 | 8),
            "blocks cannot hold {} of {bits} bits",
            steps.ty()
        );
        ensure!(
            scales.dtype() == DType::F32 && scales.elements().checked_mul(*size) == Some(steps.elements()),
            "scales of {} do not fit {} in blocks of {size}",
            scales.ty(),
            steps.ty()
        );
        ensure!(
            zeros.iter().all(|it| it.dtype() == steps.dtype() && it.elements() == scales.elements()),
            "the zero points do not fit scales of {}",
            scales.ty()
        );
        let ty = TensorType::new(DType::F32, steps.shape());
        ty.check()?;
        Ok(Self::from_source(ty, Source::Blocks(blocks)))
    }

    /// The blocks that these `f32`s are made from.
    pub fn blocks(&self) -> Option<&Blocks> {
        let (DType::F32, Some(Source::Blocks(blocks))) = (self.dtype(), self.source()) else { return None };
        Some(blocks)
    }
}
