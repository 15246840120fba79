//! ONNX's element types.

use std::fmt;

use tosac_ir::DType::{self, BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U16, U32};

use crate::{Result, unsupported};

/// By code: the name, and the type that holds such elements in a graph.
const ELEMENTS: [(&str, Option<DType>); 27] = [
    ("undefined", None),
    ("float", Some(F32)),
    ("uint8", Some(U8)),
    ("int8", Some(I8)),
    ("uint16", Some(U16)),
    ("int16", Some(I16)),
    ("int32", Some(I32)),
    ("int64", Some(I64)),
    ("string", None),
    ("bool", Some(Bool)),
    ("float16", Some(F16)),
    ("double", None),
    ("uint32", Some(U32)),
    ("uint64", None),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(BF16)),
    ("float8e4m3fn", None),
    ("float8e4m3fnuz", None),
    ("float8e5m2", None),
    ("float8e5m2fnuz", None),
    ("uint4", Some(U8)),
    ("int4", Some(I8)),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", Some(U8)),
    ("int2", Some(I8)),
];

/// An element type, by its code. It prints as ONNX spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element(pub(crate) i64);

impl Element {
    pub(crate) const UNDEFINED: Self = Self(0);

    pub(crate) fn of(dtype: DType) -> Self {
        Self(ELEMENTS.iter().position(|(_, held)| *held == Some(dtype)).unwrap_or(0) as i64)
    }

    fn row(self) -> Option<(&'static str, Option<DType>)> {
        ELEMENTS.get(usize::try_from(self.0).ok()?).copied()
    }

    /// The bits of an integer that is narrower than the byte which holds it.
    pub(crate) fn narrow_bits(self) -> Option<usize> {
        match self.0 {
            21 | 22 => Some(4),
            25 | 26 => Some(2),
            _ => None,
        }
    }

    /// The type that holds these elements, which for narrow integers is a byte.
    pub(crate) fn holder(self) -> Result<DType> {
        match self.row() {
            Some((_, Some(dtype))) => Ok(dtype),
            _ => unsupported!("the type {self}"),
        }
    }

    /// The same type in a graph, if there is one.
    pub fn dtype(self) -> Result<DType> {
        if self.narrow_bits().is_some() {
            unsupported!("the type {self} outside quantization");
        }
        self.holder()
    }

    /// The least and the greatest value of an integer type.
    pub(crate) fn range(self) -> Result<(i64, i64)> {
        let dtype = self.holder()?;
        let ((least, greatest), unused) = (dtype.int_range(), self.narrow_bits().map_or(0, |bits| 8 - bits));
        Ok((least >> unused, greatest >> unused))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some((name, _)) => f.pad(name),
            None => write!(f, "number {}", self.0),
        }
    }
}
