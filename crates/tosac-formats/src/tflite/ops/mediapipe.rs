//! MediaPipe's custom operators.

use tosac_ir::{DType, Op};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure, invalid};

const SAME: i32 = 1;
const VALID: i32 = 2;

/// Convolution2DTransposeBias. Its options are three little-endian integers: the padding and two strides.
pub fn transpose_conv_with_bias(cx: Context) -> Result<Value> {
    let numbers: Vec<i32> =
        cx.operator.custom_options.as_chunks().0.iter().take(3).copied().map(i32::from_le_bytes).collect();
    let [padding @ (SAME | VALID), across @ (1..), down @ (1..)] = numbers[..] else {
        invalid!("its options are {numbers:?}; expected a padding of 1 or 2 and two strides of at least 1");
    };
    let (input, weights, bias) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let ([_, image @ .., _], [_, kernel @ .., _]) =
        (input.extents::<4>("the input")?, weights.extents::<4>("the filter")?);
    ensure!(!image.contains(&0), "its input {} is empty", input.ty());
    let (stride, declared) = ([down as usize, across as usize], &cx.output()?.shape);

    let mut out_pad = [0; 4];
    for axis in (0..2).filter(|_| padding == SAME) {
        // Several extents shrink to the input's. The file's choice holds unless the input has been resized.
        let fitting = declared.get(axis + 1).filter(|extent| extent.div_ceil(stride[axis]) == image[axis]);
        let extent = fitting.map_or(image[axis] * stride[axis], |&extent| extent);
        let excess = ((image[axis] - 1) * stride[axis] + kernel[axis]) as i64 - extent as i64;
        let before = excess.max(0) / 2;
        (out_pad[2 * axis], out_pad[2 * axis + 1]) = (-before, before - excess);
    }
    let zero = cx.graph.single(DType::F32, 0);
    let op = Op::TransposeConv2d { out_pad, stride, acc_type: DType::F32, local_bound: false };
    cx.graph.op(op, &[input, weights, bias, zero, zero])
}
