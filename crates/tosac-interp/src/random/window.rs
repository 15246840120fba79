//! Random contractions, pools, resizing and Fourier transforms.

use tosac_ir::DType::{self, BF16, F16, F32, I4, I8, I16, I32, I48, I64, U8};
use tosac_ir::{Op, ResizeMode, Result, TensorType, ValueId};

use super::data::Fill;
use super::generator::{Generator, any, number};

/// Whether convolutions and average pools take the type.
pub fn is_activation(dtype: DType) -> bool {
    matches!(dtype, I8 | U8 | I16 | F16 | BF16 | F32)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Convolution {
    Plain,
    Pointwise,
    Depthwise,
    Transposed,
}

/// A convolution before its operands are drawn.
pub struct Layer {
    pub op: Op,
    pub weight_shape: Vec<usize>,
    pub channels: usize,
    /// The number of products in one sum.
    pub depth: usize,
}

/// A window's kernel, stride, dilation and paddings, for each spatial axis.
struct Window<const AXES: usize> {
    kernel: [usize; AXES],
    stride: [usize; AXES],
    dilation: [usize; AXES],
    pad: Vec<usize>,
}

impl<const AXES: usize> Window<AXES> {
    fn pad<const SIDES: usize>(&self) -> [usize; SIDES] {
        std::array::from_fn(|side| self.pad[side])
    }
}

impl Generator<'_> {
    pub fn window(&mut self) -> Result<ValueId> {
        match self.rng.u8(..12) {
            0..4 => {
                let input = self.pick([4, 4], false, is_activation)?;
                let kinds = [Convolution::Plain, Convolution::Depthwise, Convolution::Transposed];
                let (kind, acc_type) = (self.choose(&kinds), self.accumulator(self.ty(input).dtype));
                let layer = self.convolution(kind, &self.ty(input).shape, acc_type, None);
                self.convolve(input, layer, acc_type)
            }
            4 => self.conv3d(),
            5 | 6 => self.matmul(),
            7 | 8 => {
                let average = self.rng.bool();
                let input = self.pick([4, 4], false, if average { is_activation } else { number })?;
                let dtype = self.ty(input).dtype;
                let zero_points = average.then(|| [self.zero_point(dtype), self.zero_point(dtype)]);
                self.pool(input, zero_points)
            }
            9 if self.options.dtypes.contains(&F32) => self.fft(),
            _ => {
                let mode = self.choose(&[ResizeMode::Nearest, ResizeMode::Bilinear]);
                let input =
                    self.pick([4, 4], false, if mode == ResizeMode::Nearest { any } else { is_activation })?;
                self.resize(input, mode)
            }
        }
    }

    pub fn accumulator(&mut self, input: DType) -> DType {
        match input {
            I8 | U8 => I32,
            I16 if self.options.dtypes.contains(&I64) => self.choose(&[I32, I48, I64]),
            I16 => I48,
            F16 => self.choose(&[F16, F32]),
            _ => F32,
        }
    }

    fn weight_type(&mut self, input: DType) -> DType {
        match input {
            _ if input.is_float() => input,
            _ if self.one_in(4) => {
                self.dtype(|dtype| matches!(dtype, I4 | I8 | U8) || (dtype, input) == (I16, I16))
            }
            U8 => U8,
            _ => I8,
        }
    }

    fn draw_window<const AXES: usize>(&mut self, extents: &[usize], dilated: bool) -> Window<AXES> {
        let square = !self.one_in(3);
        let mut draw = |choices: &[usize]| {
            let first = self.choose(choices);
            std::array::from_fn(|_| if square { first } else { self.choose(choices) })
        };
        let kernel: [usize; AXES] = draw(if AXES == 2 { &[1, 2, 3, 3, 3, 3, 4, 5] } else { &[1, 2, 3] });
        let stride = draw(&[1, 1, 1, 1, 2, 2, 3]);
        let dilation: [usize; AXES] = draw(if dilated { &[1, 1, 1, 1, 1, 2, 3] } else { &[1] });
        let (style, mut pad) = (self.rng.u8(..4), Vec::new());
        for axis in 0..AXES {
            let (extent, span) = (extents[axis], (kernel[axis] - 1) * dilation[axis] + 1);
            let same = ((extent - 1) / stride[axis] * stride[axis] + span).saturating_sub(extent);
            let sides = match style {
                0 => [0, 0],
                1 => [0, 0].map(|_| self.rng.usize(..span + usize::from(dilated))),
                _ => [same / 2, same - same / 2],
            };
            pad.extend(if sides[0] + extent + sides[1] < span { [same / 2, same - same / 2] } else { sides });
        }
        Window { kernel, stride, dilation, pad }
    }

    /// Draws a convolution of an NHWC input. `channels` fixes the output channels where the kind allows it.
    pub fn convolution(
        &mut self,
        kind: Convolution,
        input: &[usize],
        acc_type: DType,
        channels: Option<usize>,
    ) -> Layer {
        let mut window = self.draw_window::<2>(&input[1..3], true);
        if kind == Convolution::Pointwise {
            window = Window { kernel: [1, 1], stride: [1, 1], dilation: [1, 1], pad: vec![0; 4] };
        }
        let (Window { kernel: [height, width], stride, dilation, .. }, pad) = (&window, window.pad());
        let (taps, stride, dilation, local_bound) = (height * width, *stride, *dilation, false);
        let channels = channels.unwrap_or_else(|| self.channels());
        let weight_shape = vec![channels, *height, *width, input[3]];
        match kind {
            Convolution::Depthwise => {
                let multiplier =
                    if input[3] > self.options.max_channels { 1 } else { self.choose(&[1, 1, 1, 1, 2, 3]) };
                let op = Op::DepthwiseConv2d { pad, stride, dilation, acc_type, local_bound };
                let weight_shape = vec![*height, *width, input[3], multiplier];
                Layer { op, weight_shape, channels: input[3] * multiplier, depth: taps }
            }
            Convolution::Transposed => {
                let stride = if input[1].max(input[2]) > self.options.max_extent { [1, 1] } else { stride };
                let out_pad =
                    [height, height, width, width].map(|&size| self.rng.i64((1 - size as i64) / 2..=1));
                let op = Op::TransposeConv2d { out_pad, stride, acc_type, local_bound };
                Layer { op, weight_shape, channels, depth: taps.div_ceil(stride[0] * stride[1]) * input[3] }
            }
            _ => {
                let op = Op::Conv2d { pad, stride, dilation, acc_type, local_bound };
                Layer { op, weight_shape, channels, depth: taps * input[3] }
            }
        }
    }

    /// Weights are mostly constants, as in models, but need not be.
    fn weights(&mut self, dtype: DType, shape: &[usize]) -> Result<ValueId> {
        let fill = if dtype.is_float() { Fill::Between(-0.5, 0.5) } else { Fill::Mixed };
        if self.one_in(4) {
            self.input(TensorType::new(dtype, shape), fill)
        } else {
            Ok(self.constant(dtype, shape, fill))
        }
    }

    fn convolve(&mut self, input: ValueId, layer: Layer, acc_type: DType) -> Result<ValueId> {
        let dtype = self.ty(input).dtype;
        let weight_type = self.weight_type(dtype);
        let biases = if self.one_in(4) { 1 } else { layer.channels };
        let operands = [
            input,
            self.weights(weight_type, &layer.weight_shape)?,
            self.weights(if dtype.is_float() { dtype } else { acc_type }, &[biases])?,
            self.zero_point(dtype),
            self.zero_point(weight_type),
        ];
        self.op(layer.op, &operands)
    }

    fn conv3d(&mut self) -> Result<ValueId> {
        let input = self.pick([5, 5], false, is_activation)?;
        let TensorType { dtype, shape } = self.ty(input);
        let (window, acc_type) = (self.draw_window::<3>(&shape[1..4], true), self.accumulator(dtype));
        let Window { kernel, stride, dilation, .. } = window;
        let op = Op::Conv3d { pad: window.pad(), stride, dilation, acc_type, local_bound: self.rng.bool() };
        let (channels, depth) = (self.channels(), kernel.iter().product::<usize>() * shape[4]);
        let weight_shape = [&[channels], &kernel[..], &shape[4..]].concat();
        self.convolve(input, Layer { op, weight_shape, channels, depth }, acc_type)
    }

    fn matmul(&mut self) -> Result<ValueId> {
        let a = self.pick([3, 3], false, is_activation)?;
        let TensorType { dtype, shape } = self.ty(a);
        let b_type = if self.rng.bool() { dtype } else { self.weight_type(dtype) };
        let b_shape = [shape[0], shape[2], self.channels()];
        let fill = if dtype.is_float() { Fill::Between(-0.5, 0.5) } else { Fill::Mixed };
        let operands =
            [a, self.fresh(b_type, &b_shape, fill)?, self.zero_point(dtype), self.zero_point(b_type)];
        let acc_type = self.accumulator(dtype);
        self.op(Op::MatMul { acc_type }, &operands)
    }

    /// An average pool if there are zero points, and otherwise a max pool.
    pub fn pool(&mut self, input: ValueId, zero_points: Option<[ValueId; 2]>) -> Result<ValueId> {
        let TensorType { dtype, shape } = self.ty(input);
        let mut window = self.draw_window::<2>(&shape[1..3], false);
        if self.one_in(5) {
            window =
                Window { kernel: [shape[1], shape[2]], stride: [1, 1], dilation: [1, 1], pad: vec![0; 4] };
        }
        let (kernel, stride, pad) = (window.kernel, window.stride, window.pad());
        let Some([input_zp, output_zp]) = zero_points else {
            let nan_mode = self.nan_mode();
            return self.op(Op::MaxPool2d { kernel, stride, pad, nan_mode }, &[input]);
        };
        let acc_type = if dtype.is_float() { self.accumulator(dtype) } else { I32 };
        self.op(Op::AvgPool2d { kernel, stride, pad, acc_type }, &[input, input_zp, output_zp])
    }

    pub fn resize(&mut self, input: ValueId, mode: ResizeMode) -> Result<ValueId> {
        let (mut scale, mut offsets, mut borders) = (Vec::new(), Vec::new(), Vec::new());
        for &extent in &self.ty(input).shape[1..3] {
            let denominator = self.rng.i64(1..5);
            let growth = if extent > self.options.max_extent { 1 } else { 3 };
            let numerator = self.rng.i64(1..=growth * denominator);
            let offset = self.rng.i64(-numerator..numerator);
            let shortest = offset - (extent as i64 - 1) * numerator;
            scale.extend([numerator, denominator]);
            offsets.push(offset);
            borders.push(self.rng.i64(-numerator..numerator).max(shortest));
        }
        let [scale, offset, border] =
            [scale, offsets, borders].map(|numbers| self.builder.signed_shape(&numbers));
        self.op(Op::Resize { mode }, &[input, scale, offset, border])
    }

    fn fft(&mut self) -> Result<ValueId> {
        let ty = TensorType::new(F32, [self.rng.usize(1..3), 1 << self.rng.u8(..4), 1 << self.rng.u8(..6)]);
        let (inverse, local_bound) = (self.rng.bool(), self.rng.bool());
        let op = self.choose(&[Op::Fft2d { inverse, local_bound }, Op::Rfft2d { local_bound }]);
        let operands = op.operand_names().iter().map(|_| self.input(ty.clone(), Fill::Mixed));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let parts = self.builder.push(op, &operands)?;
        self.offer(parts[0]);
        Ok(parts[1])
    }
}
