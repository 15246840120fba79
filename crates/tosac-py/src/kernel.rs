//! A compiled model that runs straight on the memory of NumPy arrays.

use std::sync::OnceLock;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyTuple};
use tosac::{DType, Model, Tensor, TensorInfo, Variables};

use crate::array::{Buffers, Dense, Few};
use crate::blocks::{self, LONG_BLOCK};
use crate::instances::{Instances, Worker};
use crate::recording::{self, Untraced};
use crate::{dtype, python_error, value_error};

/// Name, type, shape, scales, zero points and quantized axis.
pub type Port<'py> = (String, Bound<'py, PyArrayDescr>, Vec<usize>, Vec<f32>, Vec<i64>, usize);

pub fn ports<'py>(py: Python<'py>, ends: &[TensorInfo]) -> PyResult<Vec<Port<'py>>> {
    let port = |TensorInfo { name, ty, quantization, .. }: &TensorInfo| {
        let (scales, zero_points, axis) =
            quantization.clone().map(|q| (q.scales, q.zero_points, q.axis)).unwrap_or_default();
        Ok((name.clone(), dtype::to_numpy(py, ty.dtype)?, ty.shape.clone(), scales, zero_points, axis))
    };
    ends.iter().map(port).collect()
}

/// Calls return `None`, having done nothing, for arrays that cannot be used as they are. Python then copies
/// them or explains what is wrong, which keeps both off this path.
#[pyclass(frozen, module = "tosac._native")]
pub struct Kernel {
    instances: Instances,
    /// The same element-wise function for [`LONG_BLOCK`] elements.
    long: OnceLock<Model>,
    input_types: Vec<Py<PyArrayDescr>>,
    output_types: Vec<Py<PyArrayDescr>>,
    /// Whether even a single result comes in a tuple.
    always_tuple: bool,
    untraced: Untraced,
}

pub type Results<'py> = PyResult<Option<Bound<'py, PyAny>>>;

#[pymethods]
impl Kernel {
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Port<'py>>> {
        ports(py, self.model().inputs())
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Port<'py>>> {
        ports(py, self.model().outputs())
    }

    fn target(&self) -> &str {
        self.model().target()
    }

    /// Whether `map` wants a kernel for long blocks before it takes arrays of this size.
    fn lacks_long(&self, elements: usize) -> bool {
        elements >= LONG_BLOCK
            && self.long.get().is_none()
            && self.model().outputs()[0].ty.elements() < LONG_BLOCK
    }

    fn set_long(&self, long: &Self) {
        self.long.get_or_init(|| long.model().clone());
    }

    fn save(&self, py: Python, path: std::path::PathBuf) -> PyResult<()> {
        py.detach(|| self.model().save(path)).map_err(python_error)
    }

    fn reset(&self, py: Python) -> PyResult<()> {
        self.instances.with(py, |worker| worker.instance.reset())
    }

    /// Each variable's name, and whether signatures share it.
    fn variables(&self) -> Vec<(&str, bool)> {
        self.model().variables().iter().map(|info| (info.name.as_str(), info.shared)).collect()
    }

    fn variable<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyBytes>> {
        let value = self.instances.with(py, |worker| worker.instance.variable(position))?;
        Ok(PyBytes::new(py, value.bytes()))
    }

    fn set_variable(&self, py: Python, position: usize, content: &[u8]) -> PyResult<()> {
        let info = self.model().variables().get(position).ok_or_else(|| value_error("no such variable"))?;
        let value = Tensor::from_bytes(info.ty.clone(), content).map_err(value_error)?;
        self.instances.with(py, |worker| worker.instance.set_variable(position, value))
    }

    /// Runs the model on arrays of exactly its shapes.
    fn run<'py>(&self, arrays: &Bound<'py, PyTuple>, out: Option<&Bound<'py, PyAny>>) -> Results<'py> {
        let Some(inputs) = dense(arrays, &self.input_types) else { return Ok(None) };
        if !inputs.iter().zip(self.model().inputs()).all(|(array, info)| array.shape() == info.ty.shape) {
            return Ok(None);
        }
        let shape_of = |index: usize| &self.model().outputs()[index].ty.shape[..];
        let mut profile = None;
        let results = self.call(arrays.py(), &inputs, out, shape_of, |worker, buffers| {
            recording::run(&mut worker.instance, buffers).map(|probed| profile = probed)
        })?;
        if results.is_some() {
            self.untraced.report(self.model(), profile)?;
        }
        Ok(results)
    }

    /// Runs an element-wise model, whose tensors are scalars or blocks of one length, along arrays of any
    /// one shape.
    pub fn map<'py>(&self, arrays: &Bound<'py, PyTuple>, out: Option<&Bound<'py, PyAny>>) -> Results<'py> {
        dense(arrays, &self.input_types).map_or(Ok(None), |inputs| self.map_dense(arrays.py(), &inputs, out))
    }
}

impl Kernel {
    /// As `map`, where a Python number may stand for a scalar if its type holds it.
    pub fn map_numbers<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Results<'py> {
        let py = arguments.py();
        let operand = |((argument, dtype), info): ((Bound<'py, PyAny>, &Py<PyArrayDescr>), &TensorInfo)| {
            if info.ty.rank() > 0 {
                return Dense::of(argument, dtype.bind(py));
            }
            let number =
                argument.is_exact_instance_of::<PyFloat>() || argument.is_exact_instance_of::<PyInt>();
            let (number, ty) = (argument.extract::<f64>().ok().filter(|_| number)?, info.ty.dtype);
            // The narrow floats' rounding is left to NumPy.
            let is_held = if ty.is_float() {
                ty == DType::F32 && (number as f32).is_finite()
            } else {
                number.fract() == 0.0 && (ty.int_range().0 as f64..=ty.int_range().1 as f64).contains(&number)
            };
            let bytes =
                if ty.is_float() { (number as f32).to_bits() } else { number as i64 as u32 }.to_le_bytes();
            let mut scalar = Dense::empty(&[], dtype.bind(py)).ok().filter(|_| is_held && ty.size() <= 4)?;
            Buffers::borrow(&[], std::slice::from_mut(&mut scalar))?.outputs[0]
                .copy_from_slice(&bytes[..ty.size()]);
            Some(scalar)
        };
        let operands = arguments.iter().zip(&self.input_types).zip(self.model().inputs()).map(operand);
        match operands.collect::<Option<Few<_>>>() {
            Some(inputs) if arguments.len() == self.input_types.len() => self.map_dense(py, &inputs, out),
            _ => Ok(None),
        }
    }

    fn map_dense<'py>(
        &self,
        py: Python<'py>,
        inputs: &[Dense<'py>],
        out: Option<&Bound<'py, PyAny>>,
    ) -> Results<'py> {
        let Some(shape) = inputs.iter().map(Dense::shape).find(|shape| !shape.is_empty()) else {
            return Ok(None);
        };
        let fits = |(array, info): (&Dense, &TensorInfo)| match info.ty.rank() {
            0 => array.shape().is_empty(),
            _ => array.shape() == shape,
        };
        if !inputs.iter().zip(self.model().inputs()).all(fits) {
            return Ok(None);
        }
        let (model, elements) = (self.model(), shape.iter().product());
        if self.lacks_long(elements) {
            return Ok(None);
        }
        let long = self.long.get().filter(|_| elements >= LONG_BLOCK);
        self.call(
            py,
            inputs,
            out,
            |_| shape,
            |worker, buffers| blocks::run(model, long, worker, buffers, elements),
        )
    }

    pub fn new(
        py: Python,
        model: Model,
        variables: Variables,
        always_tuple: bool,
        untraced: Untraced,
    ) -> PyResult<Self> {
        let types = |ends: &[TensorInfo]| -> PyResult<_> {
            ends.iter().map(|info| Ok(dtype::to_numpy(py, info.ty.dtype)?.unbind())).collect()
        };
        let (input_types, output_types) = (types(model.inputs())?, types(model.outputs())?);
        Ok(Self {
            instances: Instances::new(model, variables),
            long: OnceLock::new(),
            input_types,
            output_types,
            always_tuple,
            untraced,
        })
    }

    fn model(&self) -> &Model {
        &self.instances.model
    }

    fn call<'py, 'shape>(
        &self,
        py: Python<'py>,
        inputs: &[Dense<'py>],
        out: Option<&Bound<'py, PyAny>>,
        shape_of: impl Fn(usize) -> &'shape [usize],
        work: impl FnOnce(&mut Worker, Buffers) -> tosac::Result<()> + Send,
    ) -> Results<'py> {
        let outputs = match out {
            Some(out) => self.given_outputs(out),
            None => {
                let empty =
                    |(index, dtype): (_, &Py<PyArrayDescr>)| Dense::empty(shape_of(index), dtype.bind(py));
                Some(self.output_types.iter().enumerate().map(empty).collect::<PyResult<_>>()?)
            }
        };
        let fits =
            |outputs: &Few<Dense>| (0..outputs.len()).all(|index| outputs[index].shape() == shape_of(index));
        let Some(mut outputs) = outputs.filter(fits) else { return Ok(None) };
        let Some(buffers) = Buffers::borrow(inputs, &mut outputs) else { return Ok(None) };
        self.instances.with(py, |worker| work(worker, buffers))?;
        Ok(Some(match &outputs[..] {
            [only] if !self.always_tuple => only.array.clone().into_any(),
            all => PyTuple::new(py, all.iter().map(|output| &output.array))?.into_any(),
        }))
    }

    fn given_outputs<'py>(&self, out: &Bound<'py, PyAny>) -> Option<Few<Dense<'py>>> {
        if let Ok(tuple) = out.cast::<PyTuple>() {
            return dense(tuple, &self.output_types);
        }
        if let Ok(list) = out.cast::<PyList>() {
            return dense(&list.to_tuple(), &self.output_types);
        }
        let [dtype] = &self.output_types[..] else { return None };
        Some(smallvec::smallvec![Dense::of(out.clone(), dtype.bind(out.py()))?])
    }
}

fn dense<'py>(arrays: &Bound<'py, PyTuple>, dtypes: &[Py<PyArrayDescr>]) -> Option<Few<Dense<'py>>> {
    if arrays.len() != dtypes.len() {
        return None;
    }
    arrays.iter().zip(dtypes).map(|(array, dtype)| Dense::of(array, dtype.bind(arrays.py()))).collect()
}
