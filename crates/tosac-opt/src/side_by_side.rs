//! Integer convolutions whose channels fill only half a vector, computed two pixels at a time.
//!
//! The pair is one pixel of a convolution with twice the channels and a wider kernel, in which each half of the
//! channels has zeros where only the other looks. Their windows overlap, so that takes fewer dot products.

use tosac_ir::{Tensor, TensorType};

use crate::expr::{Kind, Rescale, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Convolution, Kernel, Step, Weights};

/// Comes before layouts are chosen.
pub fn pair_pixels(steps: &mut [Step], lanes: usize) {
    for step in steps {
        if let Step::Kernel(kernel) = step {
            pair(kernel, lanes);
        }
    }
}

fn pair(kernel: &mut Kernel, lanes: usize) {
    let (Anchor::Contraction(it), &[images, rows, columns, channels]) =
        (&mut kernel.anchor, &kernel.shape[..])
    else {
        return;
    };
    let Weights::Constant(weights) = &it.weights else { return };
    let overlaps = it.dilation[1] == 1 && it.stride[1] < it.kernel[1];
    if !(it.kind == Kind::I32 && 2 * channels == lanes && columns.is_multiple_of(2) && overlaps) {
        return;
    }
    it.weights = Weights::Constant(paired_weights(it, weights));
    (it.bias, it.ranges) = (it.bias.repeat(2), it.ranges.repeat(2));
    (it.kernel[1], it.stride[1]) = (it.kernel[1] + it.stride[1], 2 * it.stride[1]);
    let paired = Index::counter(3, 2 * channels);
    let of_channel = paired.div_rem(channels).1;
    kernel.reshape(&[images, rows, columns / 2, 2 * channels]);
    // With a factor for each of the new channels, a rescale still finds the bounds of its sums.
    kernel.rebuild(|from, into, id, operands| match from.term(id).with_operands(operands) {
        Term::Rescale(rescale) if rescale.channel == of_channel => Some(into.rescale(Rescale {
            factors: rescale.factors.repeat(2).into(),
            channel: paired.clone(),
            ..rescale
        })),
        _ => None,
    });
}

fn paired_weights(it: &Convolution, weights: &Tensor) -> Tensor {
    let (inputs, channels, values) = (it.input.shape[3], it.bias.len(), weights.ints());
    let gap = vec![it.weight_zero_point; it.stride[1] * inputs];
    let rows = || values.chunks(it.kernel[1] * inputs);
    let paired =
        rows().flat_map(|row| [row, &gap].concat()).chain(rows().flat_map(|row| [&gap, row].concat()));
    let shape = [2 * channels, it.kernel[0], it.kernel[1] + it.stride[1], inputs];
    Tensor::from_ints(TensorType::new(weights.dtype(), shape), paired)
}
