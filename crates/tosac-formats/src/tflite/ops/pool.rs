//! Pooling. The reference works on stored integers, whatever their scale and zero point.

use tosac_ir::{DType, NanMode, Op};
use tosac_legalize::Value;

use super::activation::Activation;
use super::window::{Window, sides};
use crate::tflite::Result;
use crate::tflite::context::Context;

struct Pool {
    kernel: [usize; 2],
    stride: [usize; 2],
    pad: [usize; 4],
}

impl Pool {
    fn read(cx: Context) -> Result<Self> {
        let (window, kernel) =
            (Window::read(cx)?, cx.positive(["filter_height", "filter_width"], "window size")?);
        let [_, height, width, _] = cx.input(0)?.extents("the input")?;
        Ok(Self { kernel, stride: window.stride, pad: sides(&window.place([height, width], kernel)) })
    }

    fn average<'g>(&self, x: Value<'g>) -> Result<Value<'g>> {
        let &Self { kernel, stride, pad } = self;
        let (dtype, shape) = (x.dtype(), x.shape());
        // TOSA divides by a reciprocal that is too large by 2^-30 of itself. That takes ties away from zero,
        // and changes nothing else while it is less than the distance from any other mean to a tie.
        let count = kernel[0].min(shape[1]) * kernel[1].min(shape[2]);
        if dtype.is_integer() && count >= 1 << (28 - dtype.bits()) {
            return self.average_by_division(x);
        }
        let (zero, acc_type) =
            (x.graph.single(dtype, 0), if dtype.is_float() { DType::F32 } else { DType::I32 });
        x.graph.op(Op::AvgPool2d { kernel, stride, pad, acc_type }, &[x, zero, zero])
    }

    fn average_by_division<'g>(&self, x: Value<'g>) -> Result<Value<'g>> {
        let (&Self { kernel, stride, pad }, graph, shape) = (self, x.graph, x.shape());
        let window_sums = |x: Value<'g>| {
            let ones = graph.generate(DType::I8, &[kernel[0], kernel[1], x.shape()[3], 1], |_| 1)?;
            let op = Op::DepthwiseConv2d {
                pad,
                stride,
                dilation: [1; 2],
                acc_type: DType::I48,
                local_bound: false,
            };
            let zeros = [DType::I48, x.dtype(), DType::I8].map(|dtype| graph.single(dtype, 0));
            graph.op(op, &[x, ones, zeros[0], zeros[1], zeros[2]])?.cast(DType::I64)
        };
        let sums = window_sums(x)?;
        let counts = window_sums(graph.scalar(DType::I8, 1).broadcast_to(&[1, shape[1], shape[2], 1])?)?;
        let half = counts.shift_right(1)?;
        sums.greater(0)?.select(sums.plus(half)?, sums.minus(half)?)?.over(counts)?.cast(x.dtype())
    }
}

fn activate<'g>(cx: Context<'g>, pooled: Value<'g>) -> Result<Value<'g>> {
    match Activation::read(cx)? {
        activation if activation == Activation::None || pooled.dtype().is_float() => {
            activation.limit(pooled, DType::F32)
        }
        activation => activation.apply_quantized(pooled, cx.output_affine()?),
    }
}

pub fn average(cx: Context) -> Result<Value> {
    activate(cx, Pool::read(cx)?.average(cx.input(0)?)?)
}

pub fn max(cx: Context) -> Result<Value> {
    let Pool { kernel, stride, pad } = Pool::read(cx)?;
    let mut x = cx.input(0)?;
    let nan_mode = NanMode::Ignore;
    x = x.unary(Op::MaxPool2d { kernel, stride, pad, nan_mode })?;
    if x.dtype().is_float() {
        // The search starts from the least finite number, which a window of NaNs leaves in place.
        x = x.unary(Op::Clamp { min: f32::MIN.into(), max: f32::INFINITY.into(), nan_mode })?;
    }
    activate(cx, x)
}

pub fn l2(cx: Context) -> Result<Value> {
    let x = cx.input(0)?;
    activate(cx, Pool::read(cx)?.average(x.times(x)?)?.unary(Op::Sqrt)?)
}
