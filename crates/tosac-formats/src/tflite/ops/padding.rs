//! Padding, and the moves between space and batch, which pad or crop.

use tosac_ir::{DType, Op};
use tosac_legalize::{Value, crop, dilate_axis, element, sizes};

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

/// An operand that gives `[before, after]` for each of `axes`.
fn amounts(cx: Context, position: usize, axes: usize) -> Result<Vec<[usize; 2]>> {
    Ok(cx.sizes(position, "paddings", 2 * axes)?.as_chunks().0.to_vec())
}

/// The stored value that stands for 0 in the output.
fn real_zero(cx: Context) -> Result<i64> {
    Ok(if cx.is_quantized()? {
        cx.output()?.quantization.zero_points.first().copied().unwrap_or(0)
    } else {
        0
    })
}

/// PAD and PADV2.
pub fn pad(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    let filler = if cx.has(2) { cx.scalar_input(2)? } else { cx.graph.scalar(x.dtype(), real_zero(cx)?) };
    let listed = cx.input(1)?;
    if listed.data().is_some() || cx.can_cut() {
        return x.pad(&amounts(cx, 1, x.rank())?, filler);
    }
    // The output's shape gives only the sum of each axis's two amounts, so the input's place is found at run time.
    ensure!(listed.elements() == 2 * x.rank(), "it has paddings of {} for {}", listed.ty(), x.ty());
    x.shape().into_iter().enumerate().try_fold(x, |x, (axis, extent)| {
        let (before, after) = (element(listed, 2 * axis)?, element(listed, 2 * axis + 1)?);
        before.min(after)?.at_least(0)?.assert("a padding is negative".to_owned())?;
        let padded = cx.static_count(before.plus(after)?.plus(extent as i64)?, axis, "a padded extent")?;
        if padded == extent {
            return Ok(x);
        }
        // Indices are clamped, so all that fall outside the input read a filler at its side.
        let sources = cx.graph.iota(padded, 0, 1)?.minus(before.cast(DType::I32)?)?.plus(1)?;
        x.pad_axis(axis, [1, 1], filler)?.take(axis, sources)
    })
}

pub fn mirror_pad(cx: Context) -> Result<Value> {
    let mut x = cx.input(0)?;
    // A reflection leaves out the edge itself.
    let skip = usize::from(cx.option::<u8>("mode")? == 0);
    for (axis, [before, after]) in amounts(cx, 1, x.rank())?.into_iter().enumerate() {
        let (extent, most) = (x.shape()[axis], before.max(after));
        if most == 0 {
            continue;
        }
        ensure!(most + skip <= extent, "cannot mirror {most} elements of axis {axis}, which has {extent}");
        let mirror = |start, size| x.slice_axis(axis, start, size)?.unary(Op::Reverse { axis });
        x = cx.graph.concat(&[mirror(skip, before)?, x, mirror(extent - skip - after, after)?], axis)?;
    }
    Ok(x)
}

pub fn dilate(cx: Context) -> Result<Value> {
    let (x, filler) = (cx.input(0)?, cx.scalar_input(2)?);
    let steps = cx.sizes(1, "dilations", x.rank())?;
    steps.into_iter().enumerate().try_fold(x, |x, (axis, step)| dilate_axis(x, axis, step, filler))
}

pub fn stablehlo_pad(cx: Context) -> Result<Value> {
    let (mut x, filler) = (cx.input(0)?, cx.scalar_input(1)?);
    let (before, after) =
        (cx.option_list::<i64>("edge_padding_low")?, cx.option_list::<i64>("edge_padding_high")?);
    let between = sizes(&cx.option_list::<i64>("interior_padding")?, "a padding")?;
    let fits = [before.len(), after.len(), between.len()] == [x.rank(); 3];
    ensure!(fits, "it does not have one of each padding for each axis of {}", x.ty());
    // All axes are padded at once, so that the tensor is copied once.
    let (mut added, mut cropped) = (Vec::new(), Vec::new());
    for axis in 0..x.rank() {
        x = dilate_axis(x, axis, between[axis] + 1, filler)?;
        for (amounts, sign) in [(&mut added, 1), (&mut cropped, -1)] {
            let sides = [before[axis], after[axis]].map(|side| side.saturating_mul(sign).max(0));
            let sides = sizes(&sides, "a padding")?;
            amounts.push([sides[0], sides[1]]);
        }
    }
    cropped.into_iter().enumerate().try_fold(x.pad(&added, filler)?, |x, (axis, sides)| crop(x, axis, sides))
}

/// The block's extent along each spatial axis. Those follow the batch, and at least one axis follows them.
fn block(cx: Context) -> Result<Vec<usize>> {
    let (x, block) = (cx.input(0)?, sizes(&cx.ints(1, "a block shape")?, "a block")?);
    ensure!(
        block.len() < x.rank() && !block.contains(&0),
        "blocks of {block:?} do not fit the input {}",
        x.ty()
    );
    Ok(block)
}

pub fn space_to_batch(cx: Context) -> Result<Value> {
    let (x, block) = (cx.input(0)?, block(cx)?);
    let axes = block.len();
    let mut padding = [vec![[0, 0]], amounts(cx, 2, axes)?].concat();
    padding.resize(x.rank(), [0, 0]);
    let padded = x.pad(&padding, real_zero(cx)?)?;
    let mut shape = padded.shape();
    let divides = shape[1..].iter().zip(&block).all(|(extent, size)| extent % size == 0);
    ensure!(divides, "the padded input {} does not divide into blocks of {block:?}", padded.ty());

    let mut split = vec![shape[0]];
    for (extent, &size) in shape[1..].iter_mut().zip(&block) {
        *extent /= size;
        split.extend([*extent, size]);
    }
    split.push(shape[axes + 1..].iter().product());
    let order: Vec<usize> =
        (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1)).collect();
    let moved = padded.reshape(&split)?.transpose(&order)?;
    shape[0] *= block.iter().product::<usize>();
    moved.reshape(&shape)
}

pub fn batch_to_space(cx: Context) -> Result<Value> {
    let (x, block) = (cx.input(0)?, block(cx)?);
    let (axes, mut shape) = (block.len(), x.shape());
    let copies = block.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    ensure!(shape[0] % copies == 0, "a batch of {} does not divide into blocks of {block:?}", shape[0]);
    shape[0] /= copies;

    let split = [&block[..], &shape[..=axes], &[shape[axes + 1..].iter().product()]].concat();
    let interleaved = (0..axes).flat_map(|axis| [axes + 1 + axis, axis]);
    let order: Vec<usize> = [axes].into_iter().chain(interleaved).chain([2 * axes + 1]).collect();
    let moved = x.reshape(&split)?.transpose(&order)?;
    for (extent, size) in shape[1..].iter_mut().zip(&block) {
        *extent *= size;
    }
    (1..).zip(amounts(cx, 2, axes)?).try_fold(moved.reshape(&shape)?, |x, (axis, sides)| crop(x, axis, sides))
}
