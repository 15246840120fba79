//! A transposed convolution is one ordinary convolution for each phase of its stride, interleaved.

use std::ops::Range;

use tosac_ir::{DType, Op, Result, Tensor, TensorType, ValueId};

use super::convolution::{conv2d, zero_point};
use super::{Replacement, Site, one};

/// Phases along one axis that are computed together, and how many taps they leave out at the front.
type Group = (Range<usize>, usize);

struct Phases {
    /// By the phase's row and column, the output channel, the tap's row and column, and the input channel.
    filters: ValueId,
    pad: [usize; 4],
    acc_type: DType,
}

pub fn transposed(site: &mut Site) -> Replacement {
    let Op::TransposeConv2d { out_pad, stride, acc_type, .. } = *site.op else { return Ok(None) };
    let (input, weights, result) = (site.ty(0).shape, site.ty(1).shape, &site.results[0].shape);
    let (channels, taps) = (weights[0], [0, 1].map(|axis| weights[1 + axis].div_ceil(stride[axis])));
    let (mut pad, mut skipped) = ([0; 4], [0; 4]);
    for axis in 0..2 {
        // The first and last block of `stride` outputs that the result touches.
        let (step, before) = (stride[axis] as i64, out_pad[2 * axis]);
        let (first, last) =
            ((-before).div_euclid(step), (result[1 + axis] as i64 - 1 - before).div_euclid(step));
        let leading = taps[axis] as i64 - 1 - first;
        pad[2 * axis] = leading.max(0) as usize;
        pad[2 * axis + 1] = (last + 1 - input[1 + axis] as i64).max(0) as usize;
        skipped[1 + axis] = ((-before).rem_euclid(step) - leading.min(0) * step) as usize;
    }
    let (fill, b) = (zero_point(site, 4)?, &mut *site.builder);
    let missing = [0, 1].map(|axis| taps[axis] * stride[axis] - weights[1 + axis]);
    let mut filters = b.pad(site.inputs[1], &[[0, 0], [0, missing[0]], [0, missing[1]], [0, 0]], fill)?;
    filters = b.reshape(filters, &[channels, taps[0], stride[0], taps[1], stride[1], weights[3]])?;
    filters = b.transpose(filters, &[2, 4, 0, 1, 3, 5])?;
    for axis in [3, 4] {
        filters = b.op(Op::Reverse { axis }, &[filters])?;
    }
    // A missing tap may be a weight of zero, except in floats, where it would turn an infinity into a NaN.
    let [down, across] = [0, 1].map(|axis| match (missing[axis], stride[axis]) {
        (short @ 1.., all) if acc_type.is_float() => vec![(0..all - short, 0), (all - short..all, 1)],
        (_, all) => vec![(0..all, 0)],
    });
    let (phases, mut rows) = (Phases { filters, pad, acc_type }, Vec::new());
    for row in &down {
        let parts =
            across.iter().map(|column| phases.convolve(site, [row, column])).collect::<Result<_>>()?;
        rows.push(joined(site, parts, 4)?);
    }
    let split = joined(site, rows, 3)?;
    let (b, shape) = (&mut *site.builder, &site.results[0].shape);
    let (rows, columns) = (b.ty(split).shape[1], b.ty(split).shape[2]);
    let interleaved = b.transpose(split, &[0, 1, 3, 2, 4, 5])?;
    let whole = b.reshape(interleaved, &[input[0], rows * stride[0], columns * stride[1], channels])?;
    one(b.slice(whole, &skipped, shape))
}

fn joined(site: &mut Site, parts: Vec<ValueId>, axis: usize) -> Result<ValueId> {
    if let [only] = parts[..] { Ok(only) } else { site.builder.op(Op::Concat { axis }, &parts) }
}

impl Phases {
    /// The results by image, row and column of blocks, row and column of phases, and channel.
    fn convolve(&self, site: &mut Site, [(rows, above), (columns, left)]: [&Group; 2]) -> Result<ValueId> {
        let (input, all, pad) = (site.ty(0).shape, site.builder.ty(self.filters).shape.clone(), self.pad);
        let blocks =
            [0, 1].map(|axis| input[1 + axis] + pad[2 * axis] + pad[2 * axis + 1] + 1 - all[3 + axis]);
        let (taps, phases) = ([all[3] - above, all[4] - left], rows.len() * columns.len());
        let (bias, channels) = (repeated_bias(site, phases)?, phases * all[2]);
        let (shape, b) = ([input[0], blocks[0], blocks[1], channels], &mut *site.builder);
        let sums = if taps.contains(&0) {
            let count = b.ty(bias).elements();
            let pixel = b.reshape(bias, &[1, 1, 1, count])?;
            b.tile(pixel, &[shape[0], shape[1], shape[2], channels / count])?
        } else {
            let size = [rows.len(), columns.len(), all[2], taps[0], taps[1], all[5]];
            let filters = b.slice(self.filters, &[rows.start, columns.start, 0, *above, *left, 0], &size)?;
            let filters = b.reshape(filters, &[channels, taps[0], taps[1], all[5]])?;
            let sums =
                site.rebuilt(conv2d(pad, [1, 1], [1, 1], self.acc_type), &[(1, filters), (2, bias)])?;
            site.builder.slice(sums, &[0, *above, *left, 0], &shape)?
        };
        site.builder.reshape(sums, &[shape[0], shape[1], shape[2], rows.len(), columns.len(), all[2]])
    }
}

fn repeated_bias(site: &mut Site, phases: usize) -> Result<ValueId> {
    let (bias, b) = (site.ty(2), &mut *site.builder);
    match b.constant_value(site.inputs[2]).cloned() {
        _ if bias.elements() == 1 => Ok(site.inputs[2]),
        Some(data) => {
            let ty = TensorType::new(bias.dtype, [phases * bias.elements()]);
            ty.check()?;
            Ok(b.constant(Tensor::from_bytes(ty, &data.bytes().repeat(phases))?))
        }
        None => b.tile(site.inputs[2], &[phases]),
    }
}
