//! Reading images at positions that are computed at run time.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::{Value, checked_indices, sizes};

use super::gather::part;
use super::product::multiply;
use super::shape::with_axis;
use super::volume;
use super::window::Window;
use crate::context::Context;
use crate::layout::{channels_first, channels_last, permute};
use crate::{Result, ensure};

/// A whole coordinate along one axis, as a float, and how much it counts.
#[derive(Clone, Copy)]
struct Tap<'g> {
    index: Value<'g>,
    weight: Value<'g>,
}

impl<'g> Tap<'g> {
    fn linear(position: Value<'g>) -> Result<Vec<Self>> {
        let below = position.unary(Op::Floor)?;
        let past = position.minus(below)?;
        Ok(vec![
            Self { index: below, weight: past.subtracted_from(1)? },
            Self { index: below.plus(1)?, weight: past },
        ])
    }

    fn cubic(position: Value<'g>) -> Result<Vec<Self>> {
        let below = position.unary(Op::Floor)?;
        let tap = |step: i64| {
            let index = below.plus(step)?;
            let distance = position.minus(index)?.unary(Op::Abs)?;
            let terms =
                if matches!(step, 0 | 1) { [1.25, -2.25, 0.0, 1.0] } else { [-0.75, 3.75, -6.0, 3.0] };
            let highest = position.graph.scalar(DType::F32, terms[0]);
            Ok(Self {
                index,
                weight: terms[1..].iter().try_fold(highest, |sum, &term| sum.times(distance)?.plus(term))?,
            })
        };
        (-1..=2).map(tap).collect()
    }

    /// A tap outside the image counts for nothing.
    fn zero_outside(self, extent: usize) -> Result<Self> {
        let is_inside = self.index.at_least(0)?.and(self.index.less(extent as i64)?)?;
        Ok(Self { weight: is_inside.select(self.weight, 0)?, ..self })
    }
}

/// For each choice of one tap along each axis, the weighted pixels of the images that `numbers` name. The channels
/// are a further axis at the end. Taps are clamped to the image.
fn weighted_pixels<'g>(
    images: Value<'g>,
    numbers: Value<'g>,
    taps: &[Vec<Tap<'g>>],
) -> Result<Vec<Value<'g>>> {
    let shape = images.shape();
    ensure!(images.elements() > 0, "its input {} is empty", images.ty());
    let mut choices = vec![(numbers, images.graph.scalar(DType::F32, 1))];
    for (taps, &extent) in taps.iter().zip(&shape[2..]) {
        let further = |(&(pixel, weight), tap): (&(Value<'g>, Value<'g>), &Tap<'g>)| {
            let index = tap.index.cast(DType::I32)?.clamp(0, extent as i64 - 1)?;
            Ok((pixel.times(extent as i64)?.plus(index)?, weight.times(tap.weight)?))
        };
        let pairs = choices.iter().flat_map(|choice| taps.iter().map(move |tap| (choice, tap)));
        choices = pairs.map(further).collect::<Result<_>>()?;
    }
    let pixels = channels_last(images)?.reshape(&[images.elements() / shape[1], shape[1]])?;
    let read = |(pixel, weight): (Value<'g>, Value<'g>)| {
        pixels.take(0, pixel)?.times(with_axis(weight, weight.rank())?)
    };
    choices.into_iter().map(read).collect()
}

fn total<'g>(terms: &[Value<'g>]) -> Result<Value<'g>> {
    terms[1..].iter().try_fold(terms[0], |sum, &term| sum.plus(term))
}

pub fn grid_sample<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (x, grid, shape) = (cx.input(0)?, cx.input(1)?, cx.shape(0)?);
    let (rank, aligns) = (shape.len(), cx.flag("align_corners", false)?);
    let fits = (3..=5).contains(&rank) && grid.rank() == rank && grid.shape()[rank - 1] == rank - 2;
    ensure!(fits && grid.shape()[0] == shape[0], "it has a grid of {} for {}", grid.ty(), x.ty());
    let mode = cx.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = cx.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let taps = |axis: usize| {
        // The mirrors, and the ends of the grid, are at the centres of the outermost pixels or at their edges.
        let margin = if aligns { 0.0 } else { 0.5 };
        let width = shape[axis] as f64 - 1.0 + 2.0 * margin;
        let position = part(grid, rank - 1, rank - 1 - axis)?.plus(1)?.times(width / 2.0)?.minus(margin)?;
        let taps = match mode {
            "nearest" => {
                vec![Tap { index: position.unary(Op::RoundEven)?, weight: cx.graph.scalar(DType::F32, 1) }]
            }
            "cubic" | "bicubic" => Tap::cubic(position)?,
            _ => Tap::linear(position)?,
        };
        let padded = |tap: Tap<'g>| match padding {
            "zeros" => tap.zero_outside(shape[axis]),
            "reflection" if width > 0.0 => {
                let moved = tap.index.plus(margin)?;
                let phase = moved.minus(moved.over(2.0 * width)?.unary(Op::Floor)?.times(2.0 * width)?)?;
                Ok(Tap { index: phase.minus(width)?.unary(Op::Abs)?.subtracted_from(width - margin)?, ..tap })
            }
            _ => Ok(tap),
        };
        taps.into_iter().map(padded).collect()
    };
    let taps = (2..rank).map(taps).collect::<Result<Vec<_>>>()?;
    channels_first(total(&weighted_pixels(x, cx.graph.iota(shape[0], 0, rank - 1)?, &taps)?)?)
}

pub fn affine_grid(cx: Context) -> Result<Value> {
    let (theta, size) = (cx.input(0)?, sizes(&cx.known_ints(1, "a size")?, "an extent")?);
    let ([batch, axes, columns], aligns) = (theta.extents("theta")?, cx.flag("align_corners", false)?);
    ensure!(size.len() == axes + 2 && columns == axes + 1, "it has {} for the size {size:?}", theta.ty());
    let column = |at: usize| part(theta, 2, at)?.reshape(&[&[batch], &vec![1; axes][..], &[axes]].concat());
    (0..axes).try_fold(column(axes)?, |sum, at| {
        let extent = size[axes + 1 - at];
        let coordinate = |index: usize| match aligns {
            true => 2.0 * index as f64 / (extent as f64 - 1.0).max(1.0) - 1.0,
            false => (2.0 * index as f64 + 1.0) / extent as f64 - 1.0,
        };
        sum.plus(
            cx.graph
                .generate(DType::F32, &[extent], coordinate)?
                .along(axes - at, axes + 2)?
                .times(column(at)?)?,
        )
    })
}

/// Its samples lie by region, row and column of bins, and row and column within the bin.
pub fn roi_align<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (x, regions, numbers) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let ([batch, _, image @ ..], [count, corners]) =
        (x.extents::<4>("the input")?, regions.extents("the regions")?);
    ensure!(
        corners == 4 && numbers.shape() == [count],
        "it has regions of {} in images {}",
        regions.ty(),
        numbers.ty()
    );
    let mappings = ["half_pixel", "output_half_pixel"];
    let is_centred =
        cx.node.opset >= 16 && cx.choice("coordinate_transformation_mode", &mappings)? == "half_pixel";
    let (bins, ratio) = (
        [cx.count("output_height", Some(1))?, cx.count("output_width", Some(1))?],
        cx.int("sampling_ratio", 0)?,
    );
    let corners =
        regions.times(cx.float("spatial_scale", 1.0)?)?.minus(if is_centred { 0.5 } else { 0.0 })?;
    let (mut taps, mut samples) = (Vec::new(), cx.graph.scalar(DType::F32, 1));
    let mut is_used = cx.graph.scalar(DType::Bool, 1);
    for axis in 0..2 {
        let (start, end) =
            (part(corners, 1, 1 - axis)?.along(0, 5)?, part(corners, 1, 3 - axis)?.along(0, 5)?);
        let length = if is_centred { end.minus(start)? } else { end.minus(start)?.max(1)? };
        let bin = length.over(bins[axis] as i64)?;
        let each = if ratio > 0 {
            cx.graph.scalar(DType::F32, ratio).expand_rank(5)?
        } else {
            bin.unary(Op::Ceil)?.max(0)?
        };
        let most =
            each.unary(Op::ReduceMax { axis: 0, nan_mode: NanMode::Ignore })?.max(1)?.cast(DType::I32)?;
        let most = sizes(&[cx.learn_int(most, "a number of samples")?.max(1)], "a number of samples")?[0];
        let within = cx.graph.iota(most, 3 + axis, 5)?.cast(DType::F32)?;
        let bin_start = cx.graph.iota(bins[axis], 1 + axis, 5)?.cast(DType::F32)?.times(bin)?.plus(start)?;
        let position = bin_start.plus(within.plus(0.5)?.times(bin)?.over(each.max(1)?)?)?;
        let is_near =
            position.at_least(-1)?.and(position.greater(image[axis] as i64)?.unary(Op::LogicalNot)?)?;
        let near = |tap: Tap<'g>| Ok(Tap { weight: is_near.select(tap.weight, 0)?, ..tap });
        let inside = position.max(0)?.min(image[axis] as i64 - 1)?;
        taps.push(Tap::linear(inside)?.into_iter().map(near).collect::<Result<Vec<_>>>()?);
        (samples, is_used) = (samples.times(each)?, is_used.and(within.less(each)?)?);
    }
    let terms = weighted_pixels(x, checked_indices(numbers, &[batch])?.along(0, 5)?, &taps)?;
    let (is_used, samples) = (with_axis(is_used, 5)?, with_axis(samples, 5)?);
    let pooled = if cx.choice("mode", &["avg", "max"])? == "avg" {
        is_used.select(total(&terms)?, 0)?.sum(3)?.sum(4)?.over(samples.max(1)?)?
    } else {
        let best = is_used
            .select(terms[1..].iter().try_fold(terms[0], |best, &term| best.max(term))?, f64::NEG_INFINITY)?;
        let largest = |axis| Op::ReduceMax { axis, nan_mode: NanMode::Propagate };
        samples.greater(0)?.select(best.unary(largest(3))?.unary(largest(4))?, 0)?
    };
    channels_first(pooled.reshape(&[count, bins[0], bins[1], x.shape()[1]])?)
}

/// A convolution whose taps are each moved by an offset.
pub fn deformable<'g>(cx: Context<'g>) -> Result<Value<'g>> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let ([batch, channels, image @ ..], [outputs, depth, kernel @ ..]) =
        (x.extents::<4>("the input")?, weights.extents::<4>("the weights")?);
    let (groups, sets) = (cx.count("group", Some(1))?, cx.count("offset_group", Some(1))?);
    let fits = channels == groups * depth && outputs % groups == 0 && channels % sets == 0;
    ensure!(fits, "{} and {} do not make {groups} groups with {sets} offsets", x.ty(), weights.ty());
    cx.ignore(&["kernel_shape"]);
    let windows = Window::read(cx, &image, &kernel)?;
    // Samples lie by image and set of offsets, by the tap's row and column, and by the output's.
    let grid = [batch * sets, kernel[0], kernel[1], windows[0].places, windows[1].places];
    let offsets = cx.input(2)?.reshape(&[grid[0], grid[1], grid[2], 2, grid[3], grid[4]])?;
    let taps = |axis: usize| {
        let window = windows[axis];
        let taps = cx.graph.iota(window.kernel, 1 + axis, 5)?.times(window.dilation as i64)?;
        let regular = cx.graph.iota(window.places, 3 + axis, 5)?.times(window.stride as i64)?.plus(taps)?;
        let position =
            regular.minus(window.padding[0] as i64)?.cast(DType::F32)?.plus(part(offsets, 3, axis)?)?;
        Tap::linear(position)?
            .into_iter()
            .map(|tap| tap.zero_outside(image[axis]))
            .collect::<Result<Vec<_>>>()
    };
    let images = x.reshape(&[grid[0], channels / sets, image[0], image[1]])?;
    let mut samples = total(&weighted_pixels(images, cx.graph.iota(grid[0], 0, 5)?, &[taps(0)?, taps(1)?])?)?;
    if let Some(mask) = cx.optional(4)? {
        samples = samples.times(with_axis(mask.reshape(&grid)?, 5)?)?;
    }
    let length = depth * volume(&kernel);
    let columns =
        permute(samples, &[0, 5, 1, 2, 3, 4])?.reshape(&[batch, groups, length, volume(&grid[3..])])?;
    let sums = multiply(weights.reshape(&[groups, outputs / groups, length])?, columns)?;
    let sums = sums.reshape(&[batch, outputs, grid[3], grid[4]])?;
    cx.optional(3)?.map_or(Ok(sums), |bias| sums.plus(bias.along(1, 4)?))
}
