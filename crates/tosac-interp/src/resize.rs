//! Resizing of images.

use tosac_ir::{ResizeMode, Tensor, TensorType};

/// Along one axis, the two source positions around an output position, and their weights, which sum to `scale_n`.
type Neighbours = [(usize, i64); 2];

pub fn resize(mode: ResizeMode, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let (input, scale, offset) = (inputs[0], inputs[1].ints(), inputs[2].ints());
    let &[batch, height, width, channels] = input.shape() else { unreachable!() };
    let neighbours = |axis: usize, position: usize| -> Neighbours {
        let (unit, last) = (scale[2 * axis], input.shape()[axis + 1] as i64 - 1);
        let source = position as i64 * scale[2 * axis + 1] + offset[axis];
        let (before, fraction) = (source.div_euclid(unit), source.rem_euclid(unit));
        [(before, unit - fraction), (before + 1, fraction)]
            .map(|(at, weight)| (at.clamp(0, last) as usize, weight))
    };
    let (rows, columns) = (ty.shape[1], ty.shape[2]);
    let pixels = (0..batch * rows * columns).map(|pixel| {
        (pixel / (rows * columns), neighbours(0, pixel / columns % rows), neighbours(1, pixel % columns))
    });
    let start = |image: usize, y: usize, x: usize| ((image * height + y) * width + x) * channels;

    if mode == ResizeMode::Nearest {
        let nearest = |[before, after]: Neighbours| if after.1 >= before.1 { after.0 } else { before.0 };
        let size = ty.dtype.size();
        let copy = |(image, ys, xs)| {
            &input.bytes()[start(image, nearest(ys), nearest(xs)) * size..][..channels * size]
        };
        return Tensor::from_slice(ty, &pixels.map(copy).collect::<Vec<_>>().concat());
    }
    let corners = pixels.flat_map(|(image, ys, xs)| {
        let corners = [(ys[0], xs[0]), (ys[0], xs[1]), (ys[1], xs[0]), (ys[1], xs[1])]
            .map(|((y, y_weight), (x, x_weight))| (start(image, y, x), y_weight * x_weight));
        (0..channels).map(move |channel| corners.map(|(start, weight)| (start + channel, weight)))
    });
    if ty.dtype.is_float() {
        let (values, unit) = (input.floats(), (scale[0] * scale[2]) as f64);
        let term = |&(at, weight): &(usize, i64)| values[at] * weight as f64;
        return Tensor::from_floats(ty, corners.map(|corners| corners.iter().map(term).sum::<f64>() / unit));
    }
    let values = input.ints();
    let add = |sum: i64, &(at, weight): &(usize, i64)| sum.wrapping_add(values[at].wrapping_mul(weight));
    Tensor::from_ints(ty, corners.map(|corners| corners.iter().fold(0, add)))
}
