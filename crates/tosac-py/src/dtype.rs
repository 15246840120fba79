//! Element types, as NumPy knows them.

use numpy::PyArrayDescr;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tosac_ir::DType;

/// The NumPy type that stores elements of `dtype`.
pub fn numpy_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I4 | DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I48 | DType::I64 | DType::Shape => "int64",
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
    }
}

pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    if dtype == DType::BF16 {
        // Importing it teaches NumPy the name.
        py.import("ml_dtypes")?;
    }
    PyArrayDescr::new(py, numpy_name(dtype))
}

/// The type of the element-wise library that a NumPy type stands for.
pub fn from_numpy(descriptor: &Bound<PyArrayDescr>) -> PyResult<DType> {
    let name: String = descriptor.getattr("name")?.extract()?;
    tosac_ops::parse_dtype(&name).map_err(|_| {
        PyTypeError::new_err(format!(
            "arrays of {name} are not supported; convert with astype to float32, float16, bfloat16, bool, \
             or an integer type of up to 32 bits"
        ))
    })
}
