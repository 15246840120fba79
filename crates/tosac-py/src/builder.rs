//! The element-wise library, and graphs made of its functions.

use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tosac_ir::{Module, Tensor, TensorType, ValueId};
use tosac_ops::{Argument, Function, Parameter, ParameterKind};

use crate::loading::Graph;
use crate::{dtype, value_error};

/// Every function of the library, described for `_library.py`.
#[pyfunction]
pub fn functions(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let describe = |family: &str, function: &Function| {
        let parameters: PyResult<Vec<_>> = function.parameters.iter().map(|p| parameter(py, p)).collect();
        let entry = PyDict::new(py);
        entry.set_item("name", function.name)?;
        entry.set_item("family", family)?;
        entry.set_item("doc", function.doc())?;
        entry.set_item("aliases", function.aliases)?;
        entry
            .set_item("dtypes", function.dtypes.iter().copied().map(dtype::numpy_name).collect::<Vec<_>>())?;
        entry.set_item("parameters", parameters?)?;
        Ok(entry)
    };
    let families = tosac_ops::families().iter();
    families
        .flat_map(|family| family.functions.iter().map(|function| describe(family.title, function)))
        .collect()
}

fn parameter(py: Python, parameter: &Parameter) -> PyResult<(&'static str, &'static str, Py<PyAny>)> {
    let kind = match parameter.kind {
        ParameterKind::Operand => "operand",
        ParameterKind::Condition => "condition",
        ParameterKind::Setting => "setting",
        ParameterKind::Type => "type",
    };
    let default = match parameter.default {
        Some(Argument::Number(number)) => number.into_py_any(py)?,
        Some(Argument::Type(dtype)) => dtype::numpy_name(dtype).into_py_any(py)?,
        _ => py.None(),
    };
    Ok((parameter.name, kind, default))
}

#[pyfunction]
pub fn uses_positions(name: &str) -> bool {
    tosac_ops::find(name).is_ok_and(Function::uses_positions)
}

/// A value of the graph that a `Builder` is making.
#[pyclass(frozen, module = "tosac._native")]
pub struct Value {
    id: ValueId,
    ty: TensorType,
}

#[pymethods]
impl Value {
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::to_numpy(py, self.ty.dtype)
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.ty.shape.clone()
    }
}

#[pyclass(module = "tosac._native")]
#[derive(Default)]
pub struct Builder {
    builder: tosac_ir::Builder,
    steps: usize,
}

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn input(&mut self, dtype: &Bound<PyArrayDescr>, shape: Vec<usize>) -> PyResult<Value> {
        let id =
            self.builder.input(TensorType::new(dtype::from_numpy(dtype)?, shape)).map_err(value_error)?;
        Ok(self.value(id))
    }

    fn constant(&mut self, dtype: &Bound<PyArrayDescr>, shape: Vec<usize>, data: &[u8]) -> PyResult<Value> {
        let tensor = Tensor::from_bytes(TensorType::new(dtype::from_numpy(dtype)?, shape), data);
        let id = self.builder.constant(tensor.map_err(value_error)?);
        Ok(self.value(id))
    }

    /// Each argument is a `Value`, a number, a NumPy type, or `None` for the default.
    fn apply(&mut self, name: &str, arguments: Vec<Bound<PyAny>>) -> PyResult<Value> {
        let function = tosac_ops::find(name).map_err(|error| PyTypeError::new_err(error.to_string()))?;
        let arguments = arguments.iter().map(argument).collect::<PyResult<Vec<_>>>()?;
        function.check(&self.builder, &arguments).map_err(|error| PyTypeError::new_err(error.to_string()))?;
        self.builder.set_origin(Some(function.origin(self.steps)));
        self.steps += 1;
        let id = function.apply(&mut self.builder, &arguments).map_err(value_error)?;
        Ok(self.value(id))
    }

    fn finish(&self, outputs: Vec<PyRef<Value>>) -> Graph {
        let outputs: Vec<ValueId> = outputs.iter().map(|output| output.id).collect();
        Graph(Module::new(self.builder.clone().finish(&outputs).pruned()))
    }
}

impl Builder {
    fn value(&self, id: ValueId) -> Value {
        Value { id, ty: self.builder.ty(id).clone() }
    }
}

fn argument(object: &Bound<PyAny>) -> PyResult<Argument> {
    Ok(if object.is_none() {
        Argument::Default
    } else if let Ok(value) = object.cast::<Value>() {
        Argument::Tensor(value.get().id)
    } else if let Ok(descriptor) = object.cast::<PyArrayDescr>() {
        Argument::Type(dtype::from_numpy(descriptor)?)
    } else {
        Argument::Number(object.extract()?)
    })
}
