//! Random element-wise operators and reductions.

use tosac_ir::{DType, Op, Result, Rounding, TensorType, ValueId};

use super::data::Fill;
use super::generator::{Generator, any, number};

const ANY_RANK: [usize; 2] = [0, 6];

impl Generator<'_> {
    pub fn elementwise(&mut self) -> Result<ValueId> {
        let nan_mode = self.nan_mode();
        let extremes = [Op::Maximum { nan_mode }, Op::Minimum { nan_mode }];
        match self.rng.u8(..if self.has_floats() { 20 } else { 14 }) {
            0 | 1 => self.uniform(&[Op::Add, Op::Sub, Op::Mul, Op::Abs], number),
            2 => self.uniform(&extremes, number),
            3 => self
                .uniform(&[Op::BitwiseAnd, Op::BitwiseOr, Op::BitwiseXor, Op::BitwiseNot], DType::is_integer),
            4 => self.uniform(&[Op::IntDiv, Op::Clz], DType::is_integer),
            5 => self.uniform(&[Op::LogicalAnd, Op::LogicalOr, Op::LogicalXor, Op::LogicalNot], |t| {
                t == DType::Bool
            }),
            6 => self.shift(),
            7 => self.comparison(),
            8 => {
                let input = self.pick(ANY_RANK, false, number)?;
                let dtype = self.ty(input).dtype;
                if self.rng.bool() {
                    let op = self.clamp(dtype);
                    return self.op(op, &[input]);
                }
                let operands = [input, self.zero_point(dtype), self.zero_point(dtype)];
                self.op(Op::Negate, &operands)
            }
            9 | 10 => self.conversion(),
            11 | 12 => self.rescale(),
            13 => self.table(),
            14 | 15 => self.uniform(
                &[Op::Erf, Op::Sigmoid, Op::Tanh, Op::Cos, Op::Sin, Op::Exp, Op::Fma],
                DType::is_float,
            ),
            16 | 17 => self.on_positive_numbers(),
            18 => {
                let operands = [self.pick(ANY_RANK, true, DType::is_float)?];
                let op = self.choose(&[Op::Ceil, Op::Floor, Op::RoundEven]);
                self.op(op, &operands)
            }
            _ => self.on_special_floats(),
        }
    }

    /// One of `ops` on operands of one type.
    fn uniform(&mut self, ops: &[Op], fits: impl Fn(DType) -> bool) -> Result<ValueId> {
        let op = self.choose(ops);
        let mut operands = vec![self.pick(ANY_RANK, false, fits)?];
        let TensorType { dtype, shape } = self.ty(operands[0]);
        match op {
            Op::Fma => {
                let shapes = [self.narrowed(&shape), self.narrowed(&shape)];
                operands.extend([
                    self.fresh(dtype, &shapes[0], Fill::Mixed)?,
                    self.fresh(dtype, &shapes[1], Fill::Mixed)?,
                ]);
            }
            _ if op.operand_names().len() > 1 => operands.push(self.partner(dtype, &shape, false)?),
            _ => {}
        }
        self.rng.shuffle(&mut operands);
        if op == Op::Mul && dtype == DType::I32 && self.rng.bool() {
            operands.push(self.constant(DType::I8, &[1], Fill::Between(1.0, 63.0)));
            return self.op(op, &operands);
        }
        self.builder.elementwise(op, &operands)
    }

    fn shift(&mut self) -> Result<ValueId> {
        let input = self.pick(ANY_RANK, false, DType::is_integer)?;
        let TensorType { dtype, shape } = self.ty(input);
        let shape = self.narrowed(&shape);
        let width = f64::from(dtype.bits());
        let fill = self.choose(&[Fill::Between(0.0, width - 1.0), Fill::Between(-1.0, width + 1.0)]);
        let amount = self.fresh(dtype, &shape, fill)?;
        let [plain, rounding] = [false, true].map(|round| Op::ArithmeticRightShift { round });
        let op = self.choose(&[plain, rounding, Op::LogicalLeftShift, Op::LogicalRightShift]);
        self.op(op, &[input, amount])
    }

    /// A comparison, and often a choice that it makes.
    fn comparison(&mut self) -> Result<ValueId> {
        let op = self.choose(&[Op::Equal, Op::Greater, Op::GreaterEqual]);
        let first = self.pick(ANY_RANK, true, if op == Op::Equal { any } else { number })?;
        let TensorType { dtype, shape } = self.ty(first);
        let second = self.partner(dtype, &shape, true)?;
        let condition = self.op(op, &[first, second])?;
        if self.one_in(3) {
            return Ok(condition);
        }
        let shape = self.ty(condition).shape;
        let other = self.partner(dtype, &shape, false)?;
        self.op(Op::Select, &[condition, first, other])
    }

    fn clamp(&mut self, dtype: DType) -> Op {
        let bounds = Fill::Mixed.tensor(&TensorType::new(dtype, [2]), &mut self.rng);
        let (a, b) = (bounds.get(0), bounds.get(1));
        let ordered = if dtype.is_float() { a.as_float() <= b.as_float() } else { a.as_int() <= b.as_int() };
        let (min, max) = if ordered { (a, b) } else { (b, a) };
        Op::Clamp { min, max, nan_mode: self.nan_mode() }
    }

    fn conversion(&mut self) -> Result<ValueId> {
        if self.one_in(5) {
            // Random bits would be NaNs and subnormals, which targets may treat differently: those of a float are used.
            let from = self.dtype(|dtype| matches!(dtype.bits(), 8 | 16 | 32));
            let shape = self.shape(2);
            let input = self.input(TensorType::new(from, shape), Fill::Mixed)?;
            let others = DType::ALL.into_iter().filter(|to| to.is_integer() && to.bits() == from.bits());
            let allowed: Vec<DType> =
                others.filter(|to| to.is_signed() || self.options.dtypes.contains(to)).collect();
            let to = self.choose(&allowed);
            let bits = self.op(Op::Bitcast { to }, &[input])?;
            let cleared = self.builder.scalar_like(bits, -4);
            let bits = self.op(Op::BitwiseAnd, &[bits, cleared])?;
            return self.op(Op::Bitcast { to: from }, &[bits]);
        }
        let to = self.dtype(any);
        let mut input = self.pick(ANY_RANK, !to.is_float(), any)?;
        if self.ty(input).dtype.is_float() && self.rng.bool() {
            // Quantization, which reaches more of an integer's range.
            let step = self.rng.f64() / 16.0 + 0.001;
            let step = self.builder.scalar_like(input, step);
            input = self.op(Op::Div, &[input, step])?;
        }
        self.op(Op::Cast { to }, &[input])
    }

    fn rescale(&mut self) -> Result<ValueId> {
        let input = self.pick(ANY_RANK, false, DType::is_integer)?;
        let TensorType { dtype: from, shape } = self.ty(input);
        let to = self.dtype(DType::is_integer);
        let scale32 = from.bits() <= 32 && !self.one_in(4);
        let rounding = if scale32 && self.rng.bool() { Rounding::Double } else { Rounding::Single };
        let per_channel = !shape.is_empty() && self.rng.bool();
        let channels = [if per_channel { shape[shape.len() - 1] } else { 1 }];
        let [input_unsigned, output_unsigned] =
            [from, to].map(|t| matches!(t, DType::I8 | DType::I16) && self.one_in(5));

        let multiplier_type = if scale32 { DType::I32 } else { DType::I16 };
        let largest = multiplier_type.int_range().1 as f64;
        // A multiplier of one half makes ties common.
        let half = (largest + 1.0) / 2.0;
        let fills = [Fill::Between(half, largest), Fill::Between(half, half), Fill::Between(0.0, largest)];
        let fill = self.choose(&fills);
        let multiplier = self.constant(multiplier_type, &channels, fill);
        let fitting =
            (f64::from(multiplier_type.bits() + from.bits()) - f64::from(to.bits())).clamp(8.0, 58.0);
        let fill = if self.one_in(4) {
            Fill::Between(2.0, 62.0)
        } else {
            Fill::Between(fitting - 6.0, fitting + 2.0)
        };
        let operands = [
            input,
            multiplier,
            self.constant(DType::I8, &channels, fill),
            self.zero_point(from),
            self.zero_point(to),
        ];
        self.op(
            Op::Rescale { to, scale32, rounding, per_channel, input_unsigned, output_unsigned },
            &operands,
        )
    }

    fn table(&mut self) -> Result<ValueId> {
        if self.one_in(3) {
            let (dtype, entries, shape) = (self.dtype(any), self.rng.usize(1..100), self.shape(2));
            let index_type = self.dtype(DType::is_integer);
            let index =
                self.input(TensorType::new(index_type, shape), Fill::Between(-3.0, entries as f64 + 3.0))?;
            let table = self.fresh(dtype, &[entries], Fill::Mixed)?;
            return self.op(Op::Lookup, &[table, index]);
        }
        let input =
            self.pick(ANY_RANK, false, |dtype| matches!(dtype, DType::I8 | DType::U8 | DType::I16))?;
        let table = match self.ty(input).dtype {
            DType::I16 => self.constant(DType::I16, &[513], Fill::Between(-16384.0, 16383.0)),
            dtype => {
                let dtype = if self.one_in(3) { self.dtype(any) } else { dtype };
                self.constant(dtype, &[256], Fill::Mixed)
            }
        };
        self.op(Op::Table, &[input, table])
    }

    /// Functions that need an argument above zero.
    fn on_positive_numbers(&mut self) -> Result<ValueId> {
        let input = self.pick(ANY_RANK, false, DType::is_float)?;
        let TensorType { dtype, shape } = self.ty(input);
        let operands = [self.op(Op::Abs, &[input])?, self.builder.scalar_like(input, 0.25)];
        let positive = self.op(Op::Add, &operands)?;
        match self.choose(&[Op::Log, Op::Reciprocal, Op::Rsqrt, Op::Sqrt, Op::Div, Op::Pow]) {
            Op::Div => {
                let dividend = self.partner(dtype, &shape, false)?;
                self.op(Op::Div, &[dividend, positive])
            }
            Op::Pow => {
                let shape = self.narrowed(&shape);
                let exponent = self.fresh(dtype, &shape, Fill::Between(-2.5, 2.5))?;
                self.op(Op::Pow, &[positive, exponent])
            }
            op => self.op(op, &[positive]),
        }
    }

    /// An operator whose result on NaNs and infinities is defined. That is an output; a mask of it is returned.
    fn on_special_floats(&mut self) -> Result<ValueId> {
        let ty = TensorType::new(self.dtype(DType::is_float), [1, self.extent() + 1, 2, self.channels()]);
        let nan_mode = self.nan_mode();
        let (axis, to) = (self.rng.usize(1..4), self.dtype(any));
        let choices = [
            Op::Maximum { nan_mode },
            Op::Minimum { nan_mode },
            Op::ArgMax { axis, nan_mode },
            Op::ReduceMax { axis, nan_mode },
            Op::ReduceMin { axis, nan_mode },
            Op::MaxPool2d { kernel: [2, 2], stride: [1, 1], pad: [0, 1, 1, 0], nan_mode },
            Op::Cast { to },
            Op::Cast { to: DType::I32 },
            Op::GreaterEqual,
            self.clamp(ty.dtype),
        ];
        let op = self.choose(&choices);
        let operands = op.operand_names().iter().map(|_| self.input(ty.clone(), Fill::Special));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let result = self.op(op, &operands)?;
        self.outputs.push(result);
        self.op(Op::Equal, &[operands[0], operands[0]])
    }

    pub fn reduction(&mut self) -> Result<ValueId> {
        let kind = self.rng.u8(..8);
        let input = self.pick([1, 6], kind == 2, |dtype| (dtype == DType::Bool) == (kind < 2))?;
        let (axis, nan_mode) = (self.rng.usize(..self.ty(input).rank()), self.nan_mode());
        let op = match kind {
            0 => Op::ReduceAll { axis },
            1 => Op::ReduceAny { axis },
            2 => Op::ArgMax { axis, nan_mode },
            3 => Op::ReduceMax { axis, nan_mode },
            4 => Op::ReduceMin { axis, nan_mode },
            5 => {
                // Long products overflow as floats, and run out of bits as integers.
                let factors = self.builder.slice_axis(input, axis, 0, self.ty(input).shape[axis].min(4))?;
                return self.op(Op::ReduceProduct { axis }, &[factors]);
            }
            _ => Op::ReduceSum { axis },
        };
        self.op(op, &[input])
    }
}
