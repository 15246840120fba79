//! The two-dimensional Fourier transform, as the sums that define it, one axis after the other.

use std::f64::consts::TAU;

use tosac_ir::{Tensor, TensorType};

type Complex = [f64; 2];

/// `cos` and `sin` of `step / count` turns. At quarter turns they are exactly 0 and ±1, as TOSA requires.
fn unit_root(step: usize, count: usize) -> Complex {
    if (4 * step).is_multiple_of(count) {
        return [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]][4 * step / count];
    }
    let angle = TAU * step as f64 / count as f64;
    [libm::cos(angle), libm::sin(angle)]
}

/// Transforms along an axis of `extent` elements that lie `stride` apart.
fn along(values: &[Complex], extent: usize, stride: usize, sign: f64) -> Vec<Complex> {
    let roots: Vec<Complex> = (0..extent).map(|step| unit_root(step, extent)).collect();
    let result = |offset: usize| {
        let frequency = offset / stride % extent;
        (0..extent).fold([0.0; 2], |sum, position| {
            let [real, imag] = values[offset - frequency * stride + position * stride];
            let [cos, sin] = roots[position * frequency % extent];
            [sum[0] + real * cos + imag * sin * sign, sum[1] + imag * cos - real * sin * sign]
        })
    };
    (0..values.len()).map(result).collect()
}

/// The real and the imaginary part, each cut to the columns of `ty`.
pub fn transform(real: &Tensor, imag: Option<&Tensor>, inverse: bool, ty: &TensorType) -> Vec<Tensor> {
    let &[_, height, width] = real.shape() else { unreachable!() };
    let imag = imag.map_or_else(|| vec![0.0; real.elements()], Tensor::floats);
    let values: Vec<Complex> = real.floats().into_iter().zip(imag).map(Complex::from).collect();
    let sign = if inverse { -1.0 } else { 1.0 };
    let values = along(&along(&values, width, 1, sign), height, width, sign);
    let kept = values.chunks(width).flat_map(|row| &row[..ty.shape[2]]);
    (0..2).map(|part| Tensor::from_floats(ty.clone(), kept.clone().map(|value| value[part]))).collect()
}
