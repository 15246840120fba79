//! Where a window stands along the spatial axes of an image.

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

pub struct Window<const AXES: usize> {
    pub stride: [usize; AXES],
    pub dilation: [usize; AXES],
    /// Whether the image is padded so that the window takes `ceil(extent / stride)` places.
    same: bool,
}

/// A window along one axis.
#[derive(Clone, Copy)]
pub struct Placement {
    pub places: usize,
    pub padding: [usize; 2],
}

impl<const AXES: usize> Window<AXES> {
    /// Reads the options that have these field numbers. The padding is field 0 of every such operator.
    pub fn read(cx: Context, strides: [usize; AXES], dilations: Option<[usize; AXES]>) -> Result<Self> {
        let padding = cx.option(0, 0u8)?;
        ensure!(padding <= 1, "{padding} is not the code of a padding");
        Ok(Self {
            stride: cx.positive(strides, 0, "stride")?,
            dilation: dilations.map_or(Ok([1; AXES]), |fields| cx.positive(fields, 1, "dilation"))?,
            same: padding == 0,
        })
    }

    /// How far a kernel of this size reaches along `axis`.
    pub fn span(&self, axis: usize, size: usize) -> usize {
        size.saturating_sub(1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    pub fn place(&self, image: [usize; AXES], kernel: [usize; AXES]) -> [Placement; AXES] {
        std::array::from_fn(|axis| {
            let (extent, stride, span) = (image[axis], self.stride[axis], self.span(axis, kernel[axis]));
            let places = if self.same { extent } else { (extent + 1).saturating_sub(span) }.div_ceil(stride);
            let reach = (places.saturating_sub(1) * stride).saturating_add(span);
            let total = if self.same { reach.saturating_sub(extent) } else { 0 };
            Placement { places, padding: [total / 2, total - total / 2] }
        })
    }
}

/// The paddings in the IR's order. `SIDES` is twice the number of axes.
pub fn sides<const SIDES: usize>(placements: &[Placement]) -> [usize; SIDES] {
    std::array::from_fn(|side| placements[side / 2].padding[side % 2])
}
