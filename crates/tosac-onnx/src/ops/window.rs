//! How a window moves over an image.

use tosac_legalize::sizes;

use crate::context::Context;
use crate::{Result, ensure};

/// A window along one axis.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    /// How far the last place hangs over the padding, where the number of places is rounded up.
    pub overhang: usize,
    pub places: usize,
}

/// An attribute with `count` numbers that are not negative.
pub fn numbers(cx: Context, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let Some(listed) = cx.ints(name)?.filter(|listed| !listed.is_empty()) else {
        return Ok(vec![default; count]);
    };
    ensure!(listed.len() == count, "it has {} {name}; expected {count}", listed.len());
    sizes(&listed, name)
}

impl Window {
    pub const POINT: Self =
        Self { kernel: 1, stride: 1, dilation: 1, padding: [0, 0], overhang: 0, places: 1 };

    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The windows as the attributes state them, before they are laid on an image.
    pub fn stated(cx: Context, kernel: &[usize]) -> Result<Vec<Self>> {
        let axes = kernel.len();
        let (strides, dilations) = (numbers(cx, "strides", axes, 1)?, numbers(cx, "dilations", axes, 1)?);
        let pads = numbers(cx, "pads", 2 * axes, 0)?;
        let is_moving = [kernel, &strides, &dilations].iter().all(|list| !list.contains(&0));
        ensure!(
            is_moving,
            "it has a kernel of {kernel:?}, strides of {strides:?} and dilations of {dilations:?}"
        );
        let window = |axis: usize| Self {
            kernel: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            padding: [pads[axis], pads[axes + axis]],
            ..Self::POINT
        };
        Ok((0..axes).map(window).collect())
    }

    pub fn read(cx: Context, image: &[usize], kernel: &[usize]) -> Result<Vec<Self>> {
        ensure!(image.len() == kernel.len(), "it has a kernel of {kernel:?} for an image of {image:?}");
        let (mut windows, rule, rounds_up) =
            (Self::stated(cx, kernel)?, auto_pad(cx)?, cx.flag("ceil_mode", false)?);
        for (window, &extent) in windows.iter_mut().zip(image) {
            let (span, stride) = (window.span(), window.stride);
            let needed = (extent.div_ceil(stride).saturating_sub(1) * stride + span).saturating_sub(extent);
            window.padding = match rule {
                "NOTSET" => window.padding,
                "VALID" => [0, 0],
                "SAME_UPPER" => [needed / 2, needed - needed / 2],
                _ => [needed - needed / 2, needed / 2],
            };
            let padded = window.padding[0] + extent + window.padding[1];
            let reach = padded + if rounds_up { stride - 1 } else { 0 };
            ensure!(span <= reach, "the kernel spans {span}, but the padded input only {padded}");
            window.places = (reach - span) / stride + 1;
            // A window must begin in the image or in the padding before it.
            if rounds_up && window.places > 1 && (window.places - 1) * stride >= window.padding[0] + extent {
                window.places -= 1;
            }
            window.overhang = ((window.places - 1) * stride + span).saturating_sub(padded);
        }
        Ok(windows)
    }

    /// The padding that the places reach.
    pub fn sides(&self) -> [usize; 2] {
        [self.padding[0], self.padding[1] + self.overhang]
    }
}

pub fn auto_pad(cx: Context) -> Result<&'static str> {
    cx.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// The windows of an image with one axis, as those of an image with one row.
pub fn at_least_two(windows: &[Window]) -> Vec<Window> {
    [&[Window::POINT; 2][windows.len().min(2)..], windows].concat()
}
