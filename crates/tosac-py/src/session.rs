//! Models at any shape: ONNX for `tosac.onnxruntime`, and .tflite for `tosac.interpreter`.

use std::path::PathBuf;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use tosac::{DType, Tensor, TensorType};
use tosac_onnx::{Container, Data, Extent, Port};

use crate::array::{Buffers, Dense};
use crate::dtype::{numpy_name, to_numpy};
use crate::loading::Options;
use crate::{python_error, value_error};

/// A name, a type as ONNX Runtime spells it, the NumPy type of the elements if there is one, and a shape.
type Described = (String, String, Option<&'static str>, Vec<Py<PyAny>>);

#[pyclass(frozen, module = "tosac._native")]
pub struct Session(tosac::Session);

impl Session {
    fn file(&self) -> &tosac_onnx::Model {
        self.0.onnx().expect("no other is opened")
    }
}

#[pymethods]
impl Session {
    /// Reads a model from its bytes or its path.
    #[new]
    fn new(source: &Bound<PyAny>, options: &Options, seed: u64) -> PyResult<Self> {
        let (py, options) = (source.py(), options.options.clone().seed(seed));
        let session = match source.cast::<PyBytes>().map(|content| content.as_bytes()) {
            Ok(content) => py.detach(|| tosac::Session::from_bytes(content, &options)),
            Err(_) => {
                source.extract().map(|path: PathBuf| py.detach(|| tosac::Session::load(path, &options)))?
            }
        };
        let session = session.map_err(python_error)?;
        session.onnx().ok_or_else(|| value_error("this is a .tflite model; expected ONNX"))?;
        Ok(Self(session))
    }

    /// The inputs, the outputs, and the inputs that have defaults.
    fn ports(&self, py: Python) -> PyResult<[Vec<Described>; 3]> {
        let file = self.file();
        let all =
            |ports: Vec<&Port>| ports.into_iter().map(|port| describe(py, port)).collect::<PyResult<_>>();
        let (inputs, outputs) = (all(file.inputs().collect())?, all(file.outputs().iter().collect())?);
        Ok([inputs, outputs, all(file.inputs_with_defaults().collect())?])
    }

    /// By the names of ONNX Runtime's `ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (metadata, fields) = (&self.file().metadata, PyDict::new(py));
        fields.set_item("producer_name", &metadata.producer)?;
        fields.set_item("graph_name", &metadata.graph_name)?;
        fields.set_item("domain", &metadata.domain)?;
        fields.set_item("description", &metadata.description)?;
        fields.set_item("graph_description", &metadata.graph_description)?;
        fields.set_item("version", metadata.version.unwrap_or(i64::MAX))?;
        let properties = metadata.properties.iter().cloned().collect::<std::collections::BTreeMap<_, _>>();
        fields.set_item("custom_metadata_map", properties)?;
        Ok(fields)
    }

    /// One line for each thing that is not supported at any shape.
    fn unsupported(&self) -> Vec<String> {
        self.file().unsupported()
    }

    /// How many compiled graphs it holds.
    fn variants(&self) -> usize {
        self.0.variants()
    }

    /// Each input and output is a dense array, a list of them or `None`. `wanted` are positions of outputs.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(String, Bound<'py, PyAny>)>,
        wanted: Vec<usize>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let file = self.file();
        let data = |(name, value): (String, Bound<'py, PyAny>)| {
            let port = file.inputs().chain(file.inputs_with_defaults()).find(|port| port.name == name);
            let port = port.ok_or_else(|| value_error(format!("there is no input {name:?}")))?;
            let tensor = |array| to_tensor(array, port, port.element.dtype().map_err(value_error)?);
            let data = match value.cast::<PyList>() {
                Ok(list) => Data::Sequence(list.iter().map(tensor).collect::<PyResult<_>>()?),
                Err(_) if value.is_none() => Data::Absent,
                Err(_) => Data::Tensor(tensor(value)?),
            };
            Ok((name, data))
        };
        let inputs = inputs.into_iter().map(data).collect::<PyResult<Vec<_>>>()?;
        let outputs = py.detach(|| self.0.run_data(&inputs)).map_err(python_error)?;
        let object = |position: usize| match outputs.get(position) {
            Some(Data::Tensor(tensor)) => to_array(py, tensor),
            Some(Data::Sequence(tensors)) => {
                let arrays =
                    tensors.iter().map(|tensor| to_array(py, tensor)).collect::<PyResult<Vec<_>>>()?;
                Ok(PyList::new(py, arrays)?.into_any())
            }
            Some(Data::Absent) => Ok(py.None().into_bound(py)),
            None => Err(value_error(format!("there is no output {position}"))),
        };
        wanted.into_iter().map(object).collect()
    }
}

/// A .tflite model, for runs in which a shape depends on data.
#[pyclass(frozen, module = "tosac._native")]
pub struct Stages(tosac::Session);

impl Stages {
    /// Calls `work` with the arrays as tensors, each named by its position.
    fn with_inputs<T: Send>(
        &self,
        py: Python,
        arrays: Vec<Bound<PyAny>>,
        work: impl FnOnce(&[(&str, Tensor)]) -> tosac::Result<T> + Send,
    ) -> PyResult<T> {
        let inputs = &self.0.tflite().expect("no other is opened").inputs;
        let names: Vec<String> = (0..inputs.len()).map(|position| position.to_string()).collect();
        let tensors =
            arrays.into_iter().zip(inputs).map(|(array, (port, ty))| to_tensor(array, &port.name, ty.dtype));
        let named: Vec<_> =
            names.iter().map(String::as_str).zip(tensors.collect::<PyResult<Vec<_>>>()?).collect();
        py.detach(|| work(&named)).map_err(python_error)
    }
}

#[pymethods]
impl Stages {
    #[new]
    fn new(py: Python, content: &[u8], options: &Options, signature: Option<String>) -> PyResult<Self> {
        let options = signature.iter().fold(options.options.clone(), tosac::Options::signature);
        let session = py.detach(|| tosac::Session::from_bytes(content, &options)).map_err(python_error)?;
        session.tflite().ok_or_else(|| value_error("this is not a .tflite model"))?;
        Ok(Self(session))
    }

    /// Whether a shape depends on the elements of inputs like these.
    fn depends_on_data(&self, py: Python, arrays: Vec<Bound<PyAny>>) -> PyResult<bool> {
        self.with_inputs(py, arrays, |named| {
            self.0
                .depends_on_data(&named.iter().map(|(name, it)| (*name, it.ty().clone())).collect::<Vec<_>>())
        })
    }

    fn run<'py>(&self, py: Python<'py>, arrays: Vec<Bound<'py, PyAny>>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.with_inputs(py, arrays, |named| self.0.run(named))?.iter().map(|it| to_array(py, it)).collect()
    }
}

fn describe(py: Python, port: &Port) -> PyResult<Described> {
    let mut ty = format!("tensor({})", port.element);
    if port.container == Container::Sequence {
        ty = format!("seq({ty})");
    }
    if port.is_optional {
        ty = format!("optional({ty})");
    }
    let extent = |extent: &Extent| {
        Ok(match extent {
            Extent::Fixed(extent) => extent.into_pyobject(py)?.into_any().unbind(),
            Extent::Named(name) => name.into_pyobject(py)?.into_any().unbind(),
            Extent::Unknown => py.None(),
        })
    };
    let shape = port.shape.iter().filter(|_| port.container == Container::Tensor).flatten().map(extent);
    Ok((port.name.clone(), ty, port.element.dtype().ok().map(numpy_name), shape.collect::<PyResult<_>>()?))
}

fn to_tensor(array: Bound<PyAny>, port: &impl std::fmt::Display, dtype: DType) -> PyResult<Tensor> {
    let descriptor = to_numpy(array.py(), dtype)?;
    let given = array.cast::<PyUntypedArray>()?.dtype();
    let mismatch = || PyTypeError::new_err(format!("input {port} was given an array of {given}"));
    let dense = [Dense::of(array, &descriptor).ok_or_else(mismatch)?];
    let bytes = Buffers::borrow(&dense, &mut []).expect("nothing is written").inputs[0];
    Tensor::from_bytes(TensorType::new(dtype, dense[0].shape()), bytes).map_err(value_error)
}

fn to_array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let mut dense = [Dense::empty(tensor.shape(), &to_numpy(py, tensor.dtype())?)?];
    Buffers::borrow(&[], &mut dense).expect("the array is new").outputs[0].copy_from_slice(tensor.bytes());
    let [dense] = dense;
    Ok(dense.array.into_any())
}
