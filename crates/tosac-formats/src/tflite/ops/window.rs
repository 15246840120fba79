//! Where a window stands along the spatial axes of an image.

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

const STRIDES: [&str; 3] = ["stride_d", "stride_h", "stride_w"];
const DILATIONS: [&str; 3] = ["dilation_d_factor", "dilation_h_factor", "dilation_w_factor"];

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
    pub fn read(cx: Context) -> Result<Self> {
        let last = |names: [&'static str; 3]| std::array::from_fn(|axis| names[3 - AXES + axis]);
        let (strides, dilations) = (last(STRIDES), last(DILATIONS));
        let is_dilated = cx.operator.options.has(DILATIONS[2]);
        let padding = cx.option::<u8>("padding")?;
        ensure!(padding <= 1, "{padding} is not the code of a padding");
        Ok(Self {
            stride: cx.positive(strides, "stride")?,
            dilation: if is_dilated { cx.positive(dilations, "dilation")? } else { [1; AXES] },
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
