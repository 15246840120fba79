//! Random networks, quantized or float, built from the operator sequences that converters write for each layer.

use tosac_ir::DType::{self, F32, I8, I16, I32, U8};
use tosac_ir::{Op, ResizeMode, Result, Rounding, Tensor, TensorType, ValueId};

use super::data::Fill;
use super::generator::Generator;
use super::window::{Convolution, Layer};

/// An NHWC tensor between layers.
#[derive(Clone, Copy)]
struct Activation {
    value: ValueId,
    zero_point: i64,
}

/// The typical size of an activation that uses its type's range well.
fn spread(dtype: DType) -> f64 {
    if dtype == I16 { 9000.0 } else { 60.0 }
}

impl Generator<'_> {
    pub fn network(&mut self, layers: usize) -> Result<()> {
        let dtype = match self.options.dtypes.contains(&I8) && self.one_in(3) {
            true => I8,
            false => self.dtype(|dtype| matches!(dtype, I8 | U8 | I16 | F32)),
        };
        let (batch, channels) = (self.choose(&[1, 1, 1, 2, 3]), self.channels());
        let mut extent = || self.extent().max(self.extent());
        let ty = TensorType::new(dtype, [batch, extent(), extent(), channels]);
        let value = self.input(ty, if dtype.is_float() { Fill::Mixed } else { Fill::whole(dtype) })?;
        let mut history = vec![Activation { value, zero_point: self.activation_zero_point(dtype) }];
        for layer in 0..layers {
            let input = if self.one_in(8) { self.choose(&history) } else { history[layer] };
            let output = self.layer(input, &history)?;
            self.offer(output.value);
            history.push(output);
        }
        Ok(())
    }

    fn layer(&mut self, input: Activation, history: &[Activation]) -> Result<Activation> {
        let TensorType { dtype, shape } = self.ty(input.value);
        let same = |value| Activation { value, ..input };
        match self.rng.u8(..24) {
            0..4 => self.convolution_layer(input, Convolution::Plain, None),
            4..7 => self.convolution_layer(input, Convolution::Pointwise, None),
            7..10 => self.convolution_layer(input, Convolution::Depthwise, None),
            10 => self.convolution_layer(input, Convolution::Transposed, None),
            11 | 12 => {
                let padding = [[0; 2], [self.rng.usize(..2), 1], [self.rng.usize(..2), 1], [0; 2]];
                let padded = same(self.builder.pad(input.value, &padding, input.zero_point)?);
                let kind = self.choose(&[Convolution::Plain, Convolution::Depthwise]);
                self.convolution_layer(padded, kind, None)
            }
            13..16 => {
                // MobileNetV2's block, which has its residual add if the depthwise step keeps the size.
                let wide = self.convolution_layer(input, Convolution::Pointwise, None)?;
                let filtered = self.convolution_layer(wide, Convolution::Depthwise, None)?;
                let narrow = self.convolution_layer(filtered, Convolution::Pointwise, Some(shape[3]))?;
                if self.ty(narrow.value).shape == shape {
                    self.combine(Op::Add, input, narrow)
                } else {
                    Ok(narrow)
                }
            }
            16 | 17 => {
                let alike = history.iter().copied().filter(|other| self.ty(other.value).shape == shape);
                let other = self.choose(&alike.collect::<Vec<_>>());
                let branch = self.convolution_layer(input, Convolution::Pointwise, Some(shape[3]))?;
                match self.choose(&[Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Concat { axis: 3 }]) {
                    Op::Concat { axis } => Ok(same(self.builder.concat(&[other.value, branch.value], axis)?)),
                    op => self.combine(op, other, branch),
                }
            }
            18 | 19 => {
                let zero_point = self.builder.scalar(dtype, input.zero_point, 1);
                let zero_points = self.rng.bool().then_some([zero_point; 2]);
                self.pool(input.value, zero_points).map(same)
            }
            20 => self.nonlinearity(input.value).map(same),
            21 => {
                // Squeeze and excitation.
                let mean = self.mean(input)?;
                let gate = self.convolution_layer(mean, Convolution::Pointwise, Some(shape[3]))?;
                let gate = Activation { value: self.nonlinearity(gate.value)?, ..gate };
                self.combine(Op::Mul, input, gate)
            }
            22 => self.resize(input.value, ResizeMode::Nearest).map(same),
            _ => {
                let flat =
                    self.builder.reshape(input.value, &[shape[0], 1, 1, shape[1..].iter().product()])?;
                self.convolution_layer(same(flat), Convolution::Pointwise, None)
            }
        }
    }

    fn activation_zero_point(&mut self, dtype: DType) -> i64 {
        match dtype {
            I8 | U8 if self.one_in(3) => dtype.int_range().0,
            I8 | U8 => dtype.int_range().0 + self.rng.i64(1..180),
            _ => 0,
        }
    }

    fn convolution_layer(
        &mut self,
        input: Activation,
        kind: Convolution,
        channels: Option<usize>,
    ) -> Result<Activation> {
        let TensorType { dtype, shape } = self.ty(input.value);
        let acc_type = self.accumulator(dtype);
        let Layer { op, weight_shape, channels, depth } = self.convolution(kind, &shape, acc_type, channels);
        let growth = (depth as f64).sqrt();
        let (weight_type, weights, weight_zp) = match dtype {
            F32 => (F32, Fill::Between(-2.0 / growth, 2.0 / growth), 0),
            U8 => (U8, Fill::whole(U8), self.rng.i64(118..138)),
            // Small weights let kernels prove that narrow sums cannot overflow.
            _ if self.one_in(6) => (I8, Fill::Between(-60.0, 60.0), 0),
            _ => (I8, Fill::Between(self.choose(&[-127.0, -128.0]), 127.0), 0),
        };
        let typical = if dtype.is_float() { 1.0 } else { growth * 70.0 * spread(dtype) };
        let bias = match self.one_in(6) {
            true => self.builder.scalar(acc_type, 0, 1),
            false => self.constant(acc_type, &[channels], Fill::Between(-0.2 * typical, 0.6 * typical)),
        };
        let operands = [
            input.value,
            self.constant(weight_type, &weight_shape, weights),
            bias,
            self.builder.scalar(dtype, input.zero_point, 1),
            self.builder.scalar(weight_type, weight_zp, 1),
        ];
        let sums = self.op(op, &operands)?;
        let scales = if dtype == U8 || self.one_in(4) { 1 } else { channels };
        self.output_stage(sums, dtype, typical, scales)
    }

    /// Brings sums of a typical size back to `dtype`, and often applies a ReLU.
    fn output_stage(
        &mut self,
        sums: ValueId,
        dtype: DType,
        typical: f64,
        scales: usize,
    ) -> Result<Activation> {
        let zero_point = self.activation_zero_point(dtype);
        let mut value = sums;
        if dtype.is_integer() {
            let mut scale =
                || spread(dtype) / typical * if self.one_in(8) { 1.0 } else { 0.5 + 1.5 * self.rng.f64() };
            let scales: Vec<f64> = (0..scales).map(|_| scale()).collect();
            value = self.requantize(Activation { value, zero_point: 0 }, &scales, dtype, zero_point)?;
        }
        if self.rng.bool() {
            let relu = match dtype {
                F32 => Op::float_clamp(0.0, self.choose(&[6.0, f64::INFINITY])),
                _ => {
                    let max = dtype.int_range().1;
                    Op::int_clamp(zero_point, self.choose(&[max, (zero_point + 3 * max) / 4]))
                }
            };
            value = self.op(relu, &[value])?;
        }
        Ok(Activation { value, zero_point })
    }

    fn requantize(
        &mut self,
        input: Activation,
        scales: &[f64],
        to: DType,
        zero_point: i64,
    ) -> Result<ValueId> {
        let from = self.ty(input.value).dtype;
        let scale32 = from.bits() <= 32;
        let multiplier_type = if scale32 { I32 } else { I16 };
        let shift = |scale: f64| i64::from(multiplier_type.bits()) - 2 - scale.log2().floor() as i64;
        let multipliers = scales.iter().map(|&scale| (scale * (shift(scale) as f64).exp2()) as i64);
        let operands = [
            input.value,
            self.builder
                .constant(Tensor::from_ints(TensorType::new(multiplier_type, [scales.len()]), multipliers)),
            self.builder.constant(Tensor::from_ints(
                TensorType::new(I8, [scales.len()]),
                scales.iter().copied().map(shift),
            )),
            self.builder.scalar(from, input.zero_point, 1),
            self.builder.scalar(to, zero_point, 1),
        ];
        let rounding = if scale32 && !self.one_in(4) { Rounding::Double } else { Rounding::Single };
        let per_channel = scales.len() > 1;
        self.op(
            Op::Rescale { to, scale32, rounding, per_channel, input_unsigned: false, output_unsigned: false },
            &operands,
        )
    }

    /// Adds, subtracts or multiplies two activations, by way of `i32` if they are quantized.
    fn combine(&mut self, op: Op, first: Activation, second: Activation) -> Result<Activation> {
        let dtype = self.ty(first.value).dtype;
        let headroom = match op {
            Op::Mul => 1.0,
            _ => f64::from(if dtype == I16 { 1 << 14 } else { 1 << 19 }),
        };
        let mut operands = [first.value, second.value];
        if dtype.is_integer() {
            operands[0] = self.requantize(first, &[headroom], I32, 0)?;
            operands[1] = self.requantize(second, &[headroom], I32, 0)?;
            if op != Op::Mul {
                let ratio = 0.2 + 0.8 * self.rng.f64();
                operands[1] =
                    self.requantize(Activation { value: operands[1], zero_point: 0 }, &[ratio], I32, 0)?;
            }
        }
        let typical = spread(dtype) * if op == Op::Mul { spread(dtype) } else { 1.5 * headroom };
        let result = self.builder.elementwise(op, &operands)?;
        self.output_stage(result, dtype, typical, 1)
    }

    fn mean(&mut self, input: Activation) -> Result<Activation> {
        let TensorType { dtype, shape } = self.ty(input.value);
        let pixels = (shape[1] * shape[2]) as f64;
        let mut sums = if dtype.is_float() { input.value } else { self.requantize(input, &[1.0], I32, 0)? };
        for axis in [1, 2] {
            sums = self.op(Op::ReduceSum { axis }, &[sums])?;
        }
        if dtype.is_float() {
            let share = self.builder.scalar_like(sums, 1.0 / pixels);
            sums = self.builder.binary(Op::Mul, sums, share)?;
        }
        self.output_stage(sums, dtype, pixels * spread(dtype), 1)
    }

    fn nonlinearity(&mut self, input: ValueId) -> Result<ValueId> {
        match self.ty(input).dtype {
            F32 => {
                let op = self.choose(&[Op::Sigmoid, Op::Tanh]);
                self.op(op, &[input])
            }
            I16 => {
                let table = self.constant(I16, &[513], Fill::Between(-16384.0, 16383.0));
                let value = self.op(Op::Table, &[input, table])?;
                self.requantize(Activation { value, zero_point: 0 }, &[1.0 / 128.0], I16, 0)
            }
            dtype => {
                let table = self.constant(dtype, &[256], Fill::whole(dtype));
                self.op(Op::Table, &[input, table])
            }
        }
    }
}
