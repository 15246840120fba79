//! Element types, tensor types and scalars.

use std::fmt;
use std::hash::{Hash, Hasher};

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{Result, ensure, limits};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// Sign-extended to one byte.
    I4,
    I8,
    I16,
    I32,
    /// Sign-extended to eight bytes.
    I48,
    I64,
    U8,
    U16,
    U32,
    F16,
    BF16,
    F32,
    /// An element of a TOSA shape, stored as `i64`. A shape of rank `n` has the type `shape[n]`.
    Shape,
}

impl DType {
    pub const ALL: [DType; 14] = {
        use DType::*;
        [Bool, I4, I8, I16, I32, I48, I64, U8, U16, U32, F16, BF16, F32, Shape]
    };

    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I4 => "i4",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I48 => "i48",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::Shape => "shape",
        }
    }

    /// Bits that carry the value.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I4 => 4,
            Self::I8 | Self::U8 => 8,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I48 => 48,
            Self::I64 | Self::Shape => 64,
        }
    }

    /// Bytes of one element, as stored.
    #[inline]
    pub const fn size(self) -> usize {
        (self.bits() as usize).div_ceil(8).next_power_of_two()
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// Whether this is a signed or unsigned integer, which `Bool` and `Shape` are not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool | Self::Shape)
    }

    /// Whether the type has negative values, as floats do.
    #[inline]
    pub const fn is_signed(self) -> bool {
        !matches!(self, Self::Bool | Self::U8 | Self::U16 | Self::U32)
    }

    /// The unsigned type of the same width, or `self` if there is none.
    pub const fn to_unsigned(self) -> Self {
        match self {
            Self::I8 => Self::U8,
            Self::I16 => Self::U16,
            Self::I32 => Self::U32,
            other => other,
        }
    }

    /// The signed type of the same width.
    pub const fn to_signed(self) -> Self {
        match self {
            Self::U8 => Self::I8,
            Self::U16 => Self::I16,
            Self::U32 => Self::I32,
            other => other,
        }
    }

    /// The least and the greatest value of a type that is not a float.
    #[inline]
    pub const fn int_range(self) -> (i64, i64) {
        let unused = 64 - self.bits();
        if self.is_signed() {
            (i64::MIN >> unused, i64::MAX >> unused)
        } else {
            (0, (u64::MAX >> unused) as i64)
        }
    }

    /// The value of this type that has the low bits of `value`. For `Bool`, whether `value` is not zero.
    #[inline]
    pub const fn wrap(self, value: i64) -> i64 {
        let unused = 64 - self.bits();
        match self {
            Self::Bool => (value != 0) as i64,
            Self::U8 | Self::U16 | Self::U32 => ((value as u64) << unused >> unused) as i64,
            _ => value << unused >> unused,
        }
    }

    /// The value of this float type that is nearest to `value`, with ties to even.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::F16 => f16::from_f32(round_to_odd(value)).to_f64(),
            Self::BF16 => bf16::from_f32(round_to_odd(value)).to_f64(),
            _ => f64::from(value as f32),
        }
    }
}

/// Narrows so that a second rounding, to a shorter type, gives what one direct rounding would.
pub(crate) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let overshot = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | 1)
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// An element type and a static shape. Elements lie in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The same shape with other elements.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, self.shape.clone())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, or `usize::MAX` if that overflows.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> Vec<usize> {
        (0..self.rank()).map(|axis| self.shape[axis + 1..].iter().product()).collect()
    }

    /// Checks the type against [`limits`]. Do this before allocating for a type that came from a file.
    pub fn check(&self) -> Result<()> {
        let rank = self.rank();
        ensure!(rank <= limits::MAX_RANK, "a tensor has rank {rank}; the limit is {}", limits::MAX_RANK);
        // An empty tensor's other extents still become loop bounds and strides.
        let span = self.shape.iter().fold(1_usize, |product, &extent| product.saturating_mul(extent.max(1)));
        ensure!(
            span <= limits::MAX_ELEMENTS && self.bytes() <= limits::MAX_BYTES,
            "tensor {self} is too large; the limits are {} elements and {} bytes",
            limits::MAX_ELEMENTS,
            limits::MAX_BYTES,
        );
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        f.pad(&format!("{}[{}]", self.dtype, extents.join(",")))
    }
}

/// One element of any type. Equality compares bits: a NaN equals itself, and 0.0 differs from -0.0.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Int(i64),
    Float(f64),
}

impl Scalar {
    /// The value as an integer; a float is truncated and saturated.
    pub fn as_int(self) -> i64 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    pub fn as_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    fn key(self) -> (bool, u64) {
        match self {
            Self::Int(value) => (false, value as u64),
            Self::Float(value) => (true, value.to_bits()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Self {
        Self::Int(value.into())
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::Float(value.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            // No element type is wider than f32, whose shortest spelling is easier to read.
            Self::Float(value) if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
