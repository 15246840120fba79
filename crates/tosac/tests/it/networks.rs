//! Seeded networks whose samples never meet, so that the same one can be built for any batch. Their images are wide
//! enough for layers to share a loop.

use tosac_ir::{Builder, DType, Module, Op, Result, Tensor, TensorType, ValueId};

struct Network {
    b: Builder,
    rng: fastrand::Rng,
    dtype: DType,
}

/// `dtype` is `f32` or `i8`.
pub fn network(seed: u64, dtype: DType, batch: usize) -> Module {
    let mut net = Network { b: Builder::new(), rng: fastrand::Rng::with_seed(seed), dtype };
    let columns = if net.rng.bool() { net.rng.usize(24..40) } else { net.rng.usize(1..12) };
    let shape = [batch, net.rng.usize(1..20), columns, net.channels()];
    let input = net.b.input(TensorType::new(dtype, shape)).unwrap();
    let result = (0..4).fold(input, |x, _| net.block(x).unwrap());
    Module::new(net.b.finish(&[result]))
}

impl Network {
    fn channels(&mut self) -> usize {
        self.rng.choice([1, 3, 4, 8, 16, 20, 24, 32, 40, 72]).unwrap()
    }

    fn shape(&self, x: ValueId) -> Vec<usize> {
        self.b.ty(x).shape.clone()
    }

    /// The result of `text`, in which the operands are `%0` and so on.
    fn apply(&mut self, operands: &[ValueId], text: &str) -> Result<ValueId> {
        let inputs: Vec<_> =
            operands.iter().enumerate().map(|(at, &it)| format!("%{at}: {}", self.b.ty(it))).collect();
        let graph = format!("graph({}) {{ {text} return %y }}", inputs.join(", ")).parse()?;
        Ok(self.b.inline(&graph, operands)?[0])
    }

    fn noise(&mut self, dtype: DType, shape: &[usize], size: f64) -> ValueId {
        let ty = TensorType::new(dtype, shape);
        let values: Vec<f64> = (0..ty.elements()).map(|_| (2.0 * self.rng.f64() - 1.0) * size).collect();
        self.b.constant(Tensor::from_floats(ty, values))
    }

    /// Depthwise unless it is given its channels.
    fn convolve(
        &mut self,
        x: ValueId,
        channels: Option<usize>,
        taps: usize,
        stride: usize,
    ) -> Result<ValueId> {
        let (shape, dilation) = (self.shape(x), if self.rng.u8(..8) == 0 { 2 } else { 1 });
        let reach = (taps - 1) * dilation;
        let after = |extent: usize| reach - reach / 2 + (stride - (extent - 1) % stride) % stride;
        let pad = [reach / 2, after(shape[1]), reach / 2, after(shape[2])];
        let geometry = format!("pad = {pad:?}, stride = {:?}, dilation = {:?}", [stride; 2], [dilation; 2]);
        let (name, weights, depth) = match channels {
            Some(channels) => ("conv2d", [channels, taps, taps, shape[3]], taps * taps * shape[3]),
            None => ("depthwise_conv2d", [taps, taps, shape[3], 1], taps * taps),
        };
        let channels = channels.unwrap_or(shape[3]);
        if self.dtype == DType::F32 {
            let operands = [
                x,
                self.noise(DType::F32, &weights, 2.0 / (depth as f64).sqrt()),
                self.noise(DType::F32, &[channels], 0.5),
            ];
            return self.apply(
                &operands,
                &format!("%y = {name} %0, %1, %2, f32[1](0), f32[1](0) {{{geometry}, acc_type = f32}}"),
            );
        }
        let operands =
            [x, self.noise(DType::I8, &weights, 128.0), self.noise(DType::I32, &[channels], 3000.0)];
        let (zero, weight_zero, shift) =
            (self.rng.i8(-20..20), self.rng.choice([0, 0, 9]).unwrap(), 37 + depth.ilog2() / 2);
        let text = format!(
            "%sum = {name} %0, %1, %2, i8[1]({zero}), i8[1]({weight_zero}) {{{geometry}, acc_type = i32}}
             %y = rescale %sum, i32[1](1300000000), i8[1]({shift}), i32[1](0), i8[1](-7)
                 {{to = i8, scale32 = true, rounding = double}}"
        );
        self.apply(&operands, &text)
    }

    fn depthwise(&mut self, x: ValueId, stride: usize) -> Result<ValueId> {
        let taps = self.rng.choice([2, 3, 3, 3, 5]).unwrap();
        self.convolve(x, None, taps, stride)
    }

    fn block(&mut self, x: ValueId) -> Result<ValueId> {
        let (shape, channels) = (self.shape(x), self.channels());
        match self.rng.u8(..if self.dtype == DType::F32 { 10 } else { 5 }) {
            0 => {
                let (taps, stride) = self.rng.choice([(1, 1), (3, 1), (3, 1), (3, 2)]).unwrap();
                self.convolve(x, Some(channels), taps, stride)
            }
            1 => self.depthwise(x, 2),
            2 | 3 => {
                let wide = self.convolve(x, Some(channels), 1, 1)?;
                let spread = self.depthwise(wide, 1)?;
                let narrow = self.convolve(spread, Some(shape[3]), 1, 1)?;
                self.b.binary(Op::Sub, narrow, x)
            }
            4 => {
                let (spread, more) = (self.depthwise(x, 1)?, self.rng.usize(..9));
                let padded = self.b.pad(x, &[[0, 0], [0, 0], [0, 0], [0, more]], 0)?;
                let mixed = self.convolve(spread, Some(shape[3] + more), 1, 1)?;
                self.b.binary(Op::Sub, mixed, padded)
            }
            5 => {
                let y = self.convolve(x, Some(channels), 1, 1)?;
                self.apply(&[y], "%gate = sigmoid %0  %y = mul %0, %gate, i8[1](0)")
            }
            6 => {
                let text = "%rows = reduce_sum %0 {axis = 1}  %all = reduce_sum %rows {axis = 2}
                            %gate = tanh %all  %y = mul %0, %gate, i8[1](0)";
                let scaled = self.apply(&[x], text)?;
                self.convolve(scaled, Some(channels), 1, 1)
            }
            7 | 8 => {
                let axis = self.rng.usize(1..4);
                let softmax = format!(
                    "%most = reduce_max %0 {{axis = {axis}}}  %less = sub %0, %most  %each = exp %less
                     %sum = reduce_sum %each {{axis = {axis}}}  %share = reciprocal %sum  %y = mul %each, %share, i8[1](0)"
                );
                self.apply(&[x], &softmax)
            }
            _ => {
                let rows = self.b.reshape(x, &[shape[0] * shape[1], shape[2], shape[3]])?;
                let columns = self.b.transpose(rows, &[0, 2, 1])?;
                let scores = self
                    .apply(&[rows, columns], "%y = matmul %0, %1, f32[1](0), f32[1](0) {acc_type = f32}")?;
                self.b.reshape(scores, &[shape[0], shape[1], shape[2], shape[2]])
            }
        }
    }
}
