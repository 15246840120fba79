//! The machine-level element-wise operations, shared by kernel bodies and the loop IR.

use std::fmt;

use tosac_ir::DType;

/// The type of a value in a register. Narrower integers are held extended, `u32` as its bits, 16-bit floats
/// as `f32`, and a truth value as a mask: -1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    I32,
    I64,
    F32,
}

impl Kind {
    /// What a load from memory of this type gives. 16-bit floats load as their bits.
    pub fn stored(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            _ if dtype.size() == 8 => Self::I64,
            _ => Self::I32,
        }
    }

    pub fn bits(self) -> i64 {
        if self == Self::I64 { 64 } else { 32 }
    }

    /// Every value of an integer kind.
    pub fn range(self) -> Range {
        if self == Self::I64 { Range(i64::MIN, i64::MAX) } else { Range(i32::MIN.into(), i32::MAX.into()) }
    }

    /// The low bits of `value`, sign-extended.
    pub fn wrap(self, value: i64) -> i64 {
        if self == Self::I64 { value } else { (value as i32).into() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F32 => "f32",
        })
    }
}

/// Inclusive bounds on an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range(pub i64, pub i64);

impl Range {
    /// What a load from memory of this type can give.
    pub fn stored(dtype: DType) -> Self {
        match dtype {
            DType::Bool | DType::U8 => Self(0, 255),
            DType::I4 | DType::I8 => Self(-128, 127),
            DType::I16 => Self(-32768, 32767),
            DType::U16 | DType::F16 | DType::BF16 => Self(0, 65535),
            _ => Kind::stored(dtype).range(),
        }
    }

    /// The smallest range that holds all of `values`.
    pub fn of(values: impl IntoIterator<Item = i64>) -> Self {
        values.into_iter().map(|value| Self(value, value)).reduce(Self::union).unwrap_or(Self(0, 0))
    }

    pub fn within(self, outer: Self) -> bool {
        outer.0 <= self.0 && self.1 <= outer.1
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn shifted(self, by: i64) -> Self {
        Self(self.0.saturating_add(by), self.1.saturating_add(by))
    }

    /// The image of this range under clamping to `bounds`.
    pub fn clamped(self, bounds: Self) -> Self {
        Self(self.0.clamp(bounds.0, bounds.1), self.1.clamp(bounds.0, bounds.1))
    }

    pub fn magnitude(self) -> u64 {
        self.0.unsigned_abs().max(self.1.unsigned_abs())
    }
}

/// An operation on one lane. Integers wrap, and floats round to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Op {
    Add,
    Sub,
    Mul,
    /// IEEE for floats. Integers round towards zero, and dividing by zero gives zero.
    Div,
    /// `a < b ? a : b`, so the second operand wins against a NaN on either side.
    Min,
    /// `a > b ? a : b`.
    Max,
    And,
    Or,
    Xor,
    /// The amount of a shift is less than the width.
    Shl,
    Shr,
    /// Shifts in zeros.
    ShrUnsigned,
    Clz,
    /// `(a · b) >> 32` of 32-bit operands.
    MulHigh,
    /// `(a · b + 2^30) >> 31` of 32-bit operands, with `b` not negative.
    MulQ31,
    /// `(a · b + 2^31) >> 32` of 32-bit operands. Only for targets that have it.
    MulHighRounded,
    /// `a · 2^b` with `b` from -31 to 0, rounded half up. Only for targets that have it.
    ShlRounded,
    Equal,
    Less,
    LessEqual,
    /// `mask ? a : b`.
    Select,
    Fma,
    Sqrt,
    Floor,
    Ceil,
    RoundEven,
    /// C's conversion. A float is in the range of the integer, and is rounded towards zero.
    Convert(Kind),
    Bitcast(Kind),
    /// The bits of the nearest `f16`.
    ToF16,
    FromF16,
    /// The bits of the nearest `bf16`. Legalized before the loop IR.
    ToBf16,
    FromBf16,
}

impl Op {
    /// The result's kind, given the kind of the last operand.
    pub fn result(self, operand: Kind) -> Kind {
        match self {
            Self::Equal | Self::Less | Self::LessEqual | Self::ToF16 | Self::ToBf16 => Kind::I32,
            Self::FromF16 | Self::FromBf16 => Kind::F32,
            Self::Convert(to) | Self::Bitcast(to) => to,
            _ => operand,
        }
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor | Self::Equal)
    }

    /// A lower-case name, which is also an identifier.
    pub fn name(self) -> String {
        let debug = format!("{self:?}");
        debug.to_lowercase().replace('(', "_").replace(')', "")
    }

    /// The result on integer operands of `kind`, for the binary operations that have one.
    pub fn evaluate(self, kind: Kind, a: i64, b: i64) -> Option<i64> {
        let amount = (b & (kind.bits() - 1)) as u32;
        Some(kind.wrap(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a << amount,
            Self::Shr => a >> amount,
            Self::ShrUnsigned if kind == Kind::I32 => (a as u32 >> amount).into(),
            Self::ShrUnsigned => (a as u64 >> amount) as i64,
            Self::MulHigh => (a * b) >> 32,
            Self::MulQ31 => (a * b + (1 << 30)) >> 31,
            Self::Equal => -i64::from(a == b),
            Self::Less => -i64::from(a < b),
            Self::LessEqual => -i64::from(a <= b),
            _ => return None,
        }))
    }

    /// Bounds on an integer result of `kind`. `None` if it may wrap or nothing is known.
    pub(super) fn range(self, kind: Kind, operands: &[Range]) -> Option<Range> {
        let a = operands[0];
        let b = operands.get(1).copied().unwrap_or(a);
        let corners = |f: fn(i128, i128) -> i128| {
            let values = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| f(x.into(), y.into()));
            let low = i64::try_from(*values.iter().min()?).ok()?;
            Some(Range(low, i64::try_from(*values.iter().max()?).ok()?))
        };
        let proper_amount = b.within(Range(0, kind.bits() - 1));
        let ones = |range: Range| (u64::MAX.checked_shr(range.1.leading_zeros()).unwrap_or(0)) as i64;
        let range = match self {
            Self::Add => corners(|x, y| x + y)?,
            Self::Sub => corners(|x, y| x - y)?,
            Self::Mul => corners(|x, y| x * y)?,
            Self::Div if b.0 > 0 => corners(|x, y| x / y)?,
            Self::Min => corners(i128::min)?,
            Self::Max => corners(i128::max)?,
            Self::And if a.0 >= 0 && b.0 >= 0 => Range(0, a.1.min(b.1)),
            Self::And if a.0 >= 0 || b.0 >= 0 => Range(0, if a.0 >= 0 { a.1 } else { b.1 }),
            Self::And | Self::Or | Self::Xor => {
                let both = a.union(b);
                let high = ones(Range(0, both.1.max(!both.0).max(0)));
                Range(if both.0 < 0 { !high } else { 0 }, high)
            }
            Self::Shl if proper_amount => corners(|x, y| x << y)?,
            Self::Shr if proper_amount => corners(|x, y| x >> y)?,
            Self::ShrUnsigned if proper_amount && a.0 >= 0 => corners(|x, y| x >> y)?,
            Self::ShrUnsigned if proper_amount && b.0 > 0 => Range(0, kind.range().1 >> (b.0 - 1)),
            Self::Clz => Range(0, kind.bits()),
            Self::MulHigh => corners(|x, y| (x * y) >> 32)?,
            Self::MulQ31 => corners(|x, y| (x * y + (1 << 30)) >> 31)?,
            Self::Equal | Self::Less | Self::LessEqual => Range(-1, 0),
            Self::Select => b.union(operands[2]),
            Self::ToF16 | Self::ToBf16 => Range(0, 65535),
            _ => return None,
        };
        range.within(kind.range()).then_some(range)
    }
}
