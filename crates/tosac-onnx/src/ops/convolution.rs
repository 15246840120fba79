//! Convolutions in one to three dimensions: plain, grouped, depthwise and transposed.

use tosac_ir::Op;
use tosac_legalize::{Value, sizes, spread_and_pad};

use super::elementwise::Activation;
use super::layer::{Factor, Layer};
use super::window::{Window, at_least_two, auto_pad, numbers};
use crate::context::Context;
use crate::item::Item;
use crate::layout::{self, channels_first, channels_last, elementwise, permute};
use crate::{Result, ensure, unsupported};

pub fn conv(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let layer = Layer::read(cx, Some(0))?;
    layer.finish(cx, Some(2), |_| 1, |bias| convolve(cx, layer.input, layer.weights, bias))
}

/// A convolution, a sum and an activation in one.
pub fn fused(cx: Context) -> Result<Value> {
    let mut result = conv(cx)?.tensor()?;
    if let Some(other) = cx.optional(3)? {
        result = elementwise([result, other], |[a, b]| a.plus(b))?;
    }
    let mut parameters = cx.floats("activation_params")?.unwrap_or_default().into_iter();
    let Some(name) = cx.optional_text("activation")? else { return Ok(result) };
    Activation::new(name, |_| Ok(parameters.next()))?.apply(result)
}

/// The extents of the image and of the kernel, and the number of groups.
fn geometry(cx: Context, input: Value, weights: Value) -> Result<(Vec<usize>, Vec<usize>, usize)> {
    let fits = input.rank() >= 3 && weights.rank() == input.rank();
    ensure!(fits, "it has weights of {} for the input {}", weights.ty(), input.ty());
    if input.rank() > 5 {
        unsupported!("more than three dimensions");
    }
    let kernel = weights.shape().split_off(2);
    if let Some(stated) = cx.ints("kernel_shape")?.filter(|stated| !stated.is_empty()) {
        ensure!(
            sizes(&stated, "an extent")? == kernel,
            "its kernel is {stated:?}, but its weights {}",
            weights.ty()
        );
    }
    Ok((input.shape().split_off(2), kernel, cx.count("group", Some(1))?))
}

/// The sums of the convolution that the attributes describe.
pub fn convolve<'g>(
    cx: Context<'g>,
    input: Factor<'g>,
    weights: Factor<'g>,
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let (image, kernel, groups) = geometry(cx, input.value, weights.value)?;
    Filter { weights, bias, groups }.slide(input, &Window::read(cx, &image, &kernel)?)
}

struct Filter<'g> {
    /// By output channel, input channel of the group, and tap.
    weights: Factor<'g>,
    bias: Option<Value<'g>>,
    groups: usize,
}

/// Channels last, and at least two axes before them.
fn as_image(x: Value) -> Result<Value> {
    let (x, mut shape) = (channels_last(x)?, x.shape());
    if shape.len() > 3 {
        return Ok(x);
    }
    shape = vec![shape[0], 1, shape[2], shape[1]];
    x.reshape(&shape)
}

impl<'g> Filter<'g> {
    /// Applies `op` to each group, or once with weights for a depthwise one.
    fn apply(&self, input: Factor<'g>, op: Op, depthwise: Option<Op>) -> Result<Value<'g>> {
        let (graph, groups, rank) = (input.value.graph, self.groups, input.value.rank());
        let (channels, shape) = (input.value.shape()[1], self.weights.value.shape());
        let (outputs, depth) = (shape[0], shape[1]);
        ensure!(
            channels == groups * depth && outputs % groups == 0 && outputs > 0,
            "the input has {channels} channels, which do not make {groups} groups for the weights {}",
            self.weights.value.ty(),
        );
        let bias = self.bias.unwrap_or(graph.single(input.sum_type(), 0));
        ensure!(
            self.bias.is_none() || bias.shape() == [outputs],
            "its bias is {}; expected {outputs} elements",
            bias.ty()
        );
        let (image, zeros) = (as_image(input.value)?, [input.zero_point(), self.weights.zero_point()]);
        let (last, share) = (image.rank() - 1, outputs / groups);
        let sums = match depthwise.filter(|_| groups > 1 && depth == 1) {
            Some(op) => {
                let rows = if rank == 3 { 1 } else { shape[2] };
                let taps = self.weights.value.reshape(&[groups, share, rows, shape[rank - 1]])?;
                graph.op(op, &[image, permute(taps, &[2, 3, 0, 1])?, bias, zeros[0], zeros[1]])?
            }
            None => {
                let filters = as_image(self.weights.value)?;
                let convolve_group = |group: usize| {
                    let part = |all: Value<'g>| all.slice_axis(0, group * share, share);
                    let (image, bias) =
                        (image.slice_axis(last, group * depth, depth)?, self.bias.map_or(Ok(bias), part)?);
                    graph.op(op.clone(), &[image, part(filters)?, bias, zeros[0], zeros[1]])
                };
                graph.concat(&(0..groups).map(convolve_group).collect::<Result<Vec<_>>>()?, last)?
            }
        };
        let made = sums.shape();
        channels_first(if rank == 3 { sums.reshape(&[made[0], made[2], made[3]])? } else { sums })
    }

    fn slide(&self, input: Factor<'g>, windows: &[Window]) -> Result<Value<'g>> {
        fn fields<const N: usize, const SIDES: usize>(
            windows: &[Window],
        ) -> ([usize; SIDES], [usize; N], [usize; N]) {
            let pad = std::array::from_fn(|side| windows[side / 2].padding[side % 2]);
            (
                pad,
                std::array::from_fn(|axis| windows[axis].stride),
                std::array::from_fn(|axis| windows[axis].dilation),
            )
        }
        let (acc_type, local_bound) = (input.sum_type(), false);
        if windows.len() == 3 {
            let (pad, stride, dilation) = fields(windows);
            return self.apply(input, Op::Conv3d { pad, stride, dilation, acc_type, local_bound }, None);
        }
        let (pad, stride, dilation) = fields(&at_least_two(windows));
        let depthwise = Op::DepthwiseConv2d { pad, stride, dilation, acc_type, local_bound };
        self.apply(input, Op::Conv2d { pad, stride, dilation, acc_type, local_bound }, Some(depthwise))
    }
}

pub fn conv_transpose(cx: Context<'_>) -> Result<Item<Value<'_>>> {
    let layer = Layer::read(cx, (cx.count("group", Some(1))? == 1).then_some(1))?;
    layer.finish(cx, Some(2), |_| 1, |bias| convolve_transposed(cx, layer.input, layer.weights, bias))
}

/// For each axis, what is cut from either end of all that the kernel reaches. A negative amount is added.
fn crops(cx: Context, image: &[usize], windows: &[Window]) -> Result<Vec<[i64; 2]>> {
    let (axes, rule) = (image.len(), auto_pad(cx)?);
    let (added, stated) =
        (numbers(cx, "output_padding", axes, 0)?, cx.ints("output_shape")?.unwrap_or_default());
    ensure!([0, axes, axes + 2].contains(&stated.len()), "its output shape {stated:?} is not of {axes} axes");
    let stated = sizes(&stated[stated.len().saturating_sub(axes)..], "an extent")?;
    let crop = |axis: usize| {
        let (window, added) = (windows[axis], added[axis] as i64);
        let full = (image[axis].saturating_sub(1) * window.stride + window.span()) as i64 + added;
        let wanted =
            stated.get(axis).copied().or(rule.starts_with("SAME").then(|| image[axis] * window.stride));
        let [before, after] = match (wanted.map(|wanted| full - wanted as i64), rule) {
            (Some(total @ ..0), _) => [0, if stated.is_empty() { 0 } else { total }],
            (Some(total), "SAME_UPPER") => [total / 2, total - total / 2],
            (Some(total), _) => [total - total / 2, total / 2],
            (None, "VALID") => [0, 0],
            (None, _) => window.padding.map(|side| side as i64),
        };
        [before, after - added]
    };
    Ok((0..axes).map(crop).collect())
}

fn convolve_transposed<'g>(
    cx: Context<'g>,
    mut input: Factor<'g>,
    weights: Factor<'g>,
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let (image, kernel, groups) = geometry(cx, input.value, weights.value)?;
    let (windows, shape) = (Window::stated(cx, &kernel)?, weights.value.shape());
    let crops = crops(cx, &image, &windows)?;
    ensure!(shape[0] % groups == 0, "the weights {} do not make {groups} groups", weights.value.ty());
    let weights = weights.map(|all| {
        let grouped = all.reshape(&[groups, shape[0] / groups, shape[1], super::volume(&kernel)])?;
        layout::reshape(
            permute(grouped, &[0, 2, 1, 3])?,
            &[&[groups * shape[1], shape[0] / groups], &kernel[..]].concat(),
        )
    })?;
    let is_plain = |(window, crop): (&Window, &[i64; 2])| {
        window.dilation == 1 && crop[0].max(crop[1]) < window.kernel as i64
    };
    if kernel.len() <= 2 && (groups == 1 || shape[0] > groups) && windows.iter().zip(&crops).all(is_plain) {
        let (flat, crops) = (at_least_two(&windows), [&[[0, 0]; 2][crops.len()..], &crops].concat());
        let (out_pad, stride) =
            (std::array::from_fn(|side| -crops[side / 2][side % 2]), [flat[0].stride, flat[1].stride]);
        let op = Op::TransposeConv2d { out_pad, stride, acc_type: input.sum_type(), local_bound: false };
        return Filter { weights, bias, groups }.apply(input, op, None);
    }
    // Otherwise it is a plain convolution of the input spread out by the strides, with the kernel turned round.
    let (mut weights, filler) = (weights, input.zero_point());
    for (axis, (window, crop)) in (2..).zip(windows.iter().zip(crops)) {
        let sides = crop.map(|crop| window.span() as i64 - 1 - crop);
        let spread = |x, axis| spread_and_pad(x, axis, window.stride, sides, filler);
        input = input.map(|x| layout::along(x, axis, spread))?;
        weights = weights.map(|all| all.unary(Op::Reverse { axis }))?;
    }
    let plain: Vec<Window> =
        windows.iter().map(|&window| Window { stride: 1, padding: [0, 0], ..window }).collect();
    Filter { weights, bias, groups }.slide(input, &plain)
}
