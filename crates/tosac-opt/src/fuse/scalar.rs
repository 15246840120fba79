//! Arithmetic on the graph's element types in terms of the three machine kinds.

use tosac_ir::{DType, NanMode, Scalar, Tensor, TensorType};

use crate::expr::{Body, Id, Kind, Op, Range, Term};
use crate::kernel::stored_elements;

/// The kind that holds a value of this type while it is computed with.
pub fn kind(dtype: DType) -> Kind {
    if dtype.is_float() { Kind::F32 } else { Kind::stored(dtype) }
}

/// What a load of this value gives.
pub fn stored_bits(dtype: DType, value: Scalar) -> i64 {
    stored_elements(&Tensor::splat(TensorType::new(dtype, [1]), value))[0]
}

impl Body {
    pub(super) fn scalar(&mut self, dtype: DType, value: Scalar) -> Id {
        match dtype {
            DType::Bool => self.int(Kind::I32, -i64::from(value.as_int() != 0)),
            _ if dtype.is_float() => self.float(dtype.round(value.as_float()) as f32),
            _ => self.int(kind(dtype), value.as_int()),
        }
    }

    /// The value of what was loaded from memory.
    pub(super) fn decode(&mut self, loaded: Id, dtype: DType) -> Id {
        match dtype {
            DType::Bool => {
                let zero = self.int(Kind::I32, 0);
                self.apply(Op::Less, &[zero, loaded])
            }
            DType::F16 => self.apply(Op::FromF16, &[loaded]),
            DType::BF16 => self.apply(Op::FromBf16, &[loaded]),
            _ => loaded,
        }
    }

    /// What to store for a value.
    pub(super) fn encode(&mut self, value: Id, dtype: DType) -> Id {
        match dtype {
            DType::Bool => self.with(Op::And, value, 1),
            DType::F16 => self.apply(Op::ToF16, &[value]),
            DType::BF16 => self.apply(Op::ToBf16, &[value]),
            _ => value,
        }
    }

    /// Wraps an integer, or rounds a float, into `dtype`.
    pub(super) fn fit(&mut self, value: Id, dtype: DType) -> Id {
        if dtype.is_float() {
            let stored = self.encode(value, dtype);
            return self.decode(stored, dtype);
        }
        let value = self.convert(value, kind(dtype));
        let spare = kind(dtype).bits() - i64::from(dtype.bits());
        let (low, high) = dtype.int_range();
        if spare == 0 || dtype == DType::Bool || self.range(value).within(Range(low, high)) {
            value
        } else if dtype.is_signed() {
            let raised = self.with(Op::Shl, value, spare);
            self.with(Op::Shr, raised, spare)
        } else {
            self.with(Op::And, value, high)
        }
    }

    /// An integer as a signed term with the same value: `u32` takes 64 bits unless it is known to be small.
    pub(super) fn signed(&mut self, value: Id, dtype: DType) -> Id {
        if dtype != DType::U32 || self.range(value).0 >= 0 {
            return value;
        }
        let wide = self.convert(value, Kind::I64);
        self.with(Op::And, wide, u32::MAX.into())
    }

    /// The exact result of `op` on two integers, in the narrowest kind that holds it.
    pub(super) fn exact(&mut self, op: Op, a: Id, b: Id) -> Id {
        let operands = [self.convert(a, Kind::I64), self.convert(b, Kind::I64)];
        let wide = self.apply(op, &operands);
        self.narrowest(wide)
    }

    /// An integer in 32 bits if it fits.
    pub(super) fn narrowest(&mut self, value: Id) -> Id {
        if self.range(value).within(Kind::I32.range()) { self.convert(value, Kind::I32) } else { value }
    }

    /// An integer limited to the values of `dtype`, and held as that type is.
    pub(super) fn saturate(&mut self, value: Id, dtype: DType) -> Id {
        let (low, high) = dtype.int_range();
        let clamped = self.clamp(value, Range(low, high));
        self.convert(clamped, kind(dtype))
    }

    /// A comparison that respects unsigned types.
    pub(super) fn compare(&mut self, op: Op, a: Id, b: Id, dtype: DType) -> Id {
        let operands = [a, b].map(|value| self.ordered(value, dtype));
        self.apply(op, &operands)
    }

    /// Maps `u32` to and from the `i32` with the same place in the order.
    fn ordered(&mut self, value: Id, dtype: DType) -> Id {
        if dtype == DType::U32 { self.with(Op::Xor, value, i32::MIN.into()) } else { value }
    }

    /// [`Op::Min`] or [`Op::Max`] with the graph's meaning.
    pub(super) fn extreme(&mut self, op: Op, a: Id, b: Id, dtype: DType, nan_mode: NanMode) -> Id {
        if !dtype.is_float() {
            let operands = [a, b].map(|value| self.ordered(value, dtype));
            let extreme = self.apply(op, &operands);
            return self.ordered(extreme, dtype);
        }
        // The machine's operation gives its second operand when either is a NaN.
        let is_number = |value| self.as_float(value).is_some_and(|value| !value.is_nan());
        let (other, number) = if is_number(a) { (b, a) } else { (a, b) };
        match (is_number(number), nan_mode) {
            (true, NanMode::Propagate) => self.apply(op, &[number, other]),
            (true, NanMode::Ignore) => self.apply(op, &[other, number]),
            (false, _) => {
                // It also gives its second for two zeros, where the graph's maximum gives its first.
                let (a, b) = if op == Op::Max { (b, a) } else { (a, b) };
                let tested = if nan_mode == NanMode::Propagate { a } else { b };
                let ordinary = self.apply(Op::Equal, &[tested, tested]);
                let extreme = self.apply(op, &[a, b]);
                self.apply(Op::Select, &[ordinary, extreme, a])
            }
        }
    }

    /// An integer operation on the bits of a float.
    pub(super) fn on_bits(&mut self, op: Op, value: Id, bits: i64) -> Id {
        let integer = self.apply(Op::Bitcast(Kind::I32), &[value]);
        let changed = self.with(op, integer, bits);
        self.apply(Op::Bitcast(Kind::F32), &[changed])
    }

    pub(super) fn cast(&mut self, value: Id, from: DType, to: DType) -> Id {
        if from == to {
            return value;
        }
        if to == DType::Bool {
            let zero = self.with(Op::Equal, value, 0);
            return self.with(Op::Xor, zero, -1);
        }
        let value = if from == DType::Bool { self.with(Op::And, value, 1) } else { value };
        let value = match (from.is_float(), to.is_float()) {
            (true, true) => value,
            (true, false) => return self.float_to_int(value, to),
            (false, true) => self.int_to_float(value, from, to),
            (false, false) if kind(to) == Kind::I64 => self.signed(value, from),
            (false, false) => value,
        };
        self.fit(value, to)
    }

    fn int_to_float(&mut self, value: Id, from: DType, to: DType) -> Id {
        if from == DType::U32 && to == DType::F32 {
            // Both halves convert exactly, so only their sum rounds.
            let halves = [self.with(Op::ShrUnsigned, value, 16), self.with(Op::And, value, 0xffff)];
            let [high, low] = halves.map(|half| self.convert(half, Kind::F32));
            let high = self.with(Op::Mul, high, 1 << 16);
            return self.apply(Op::Add, &[high, low]);
        }
        let mut value = self.signed(value, from);
        let magnitude = self.range(value).magnitude();
        // Rounding to `f32` on the way to `bf16` must not make a tie: a large value's low bits become one.
        for least in (24..64).step_by(8).filter(|&least| to == DType::BF16 && magnitude > 1 << least) {
            let sticky = self.sticky(value, least - 15);
            let limited = self.clamp(value, Range(-(1 << least), 1 << least));
            let small = self.apply(Op::Equal, &[limited, value]);
            value = self.apply(Op::Select, &[small, value, sticky]);
        }
        self.convert(value, Kind::F32)
    }

    /// Clears the low `bits`, and sets the next one if any of them was set.
    fn sticky(&mut self, value: Id, bits: i64) -> Id {
        let mask = (1 << bits) - 1;
        let low = self.with(Op::And, value, mask);
        let carried = self.with(Op::Add, low, mask);
        let marked = self.apply(Op::Or, &[value, carried]);
        self.with(Op::And, marked, !mask)
    }

    fn float_to_int(&mut self, value: Id, to: DType) -> Id {
        let (low, high) = to.int_range();
        // The largest `f32` that the type holds.
        let top = if high < 1 << 24 { high as f32 } else { (high as f32).next_down() };
        let is_number = self.apply(Op::Equal, &[value, value]);
        let (zero, bottom, largest) = (self.float(0.0), self.float(low as f32), self.float(top));
        let number = self.apply(Op::Select, &[is_number, value, zero]);
        let raised = self.apply(Op::Max, &[number, bottom]);
        let limited = self.apply(Op::Min, &[raised, largest]);
        let rounded = self.apply(Op::RoundEven, &[limited]);
        let wide = if to == DType::U32 { Kind::I64 } else { kind(to) };
        let integer =
            self.insert(Term::Apply(Op::Convert(wide), vec![rounded]), wide, Range(low, top as i64));
        let integer = self.convert(integer, kind(to));
        if top as i64 == high {
            return integer;
        }
        let (beyond, high) = (self.apply(Op::Less, &[largest, value]), self.int(kind(to), high));
        self.apply(Op::Select, &[beyond, high, integer])
    }
}
