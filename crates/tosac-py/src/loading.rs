//! From files and graphs to kernels.

use std::path::PathBuf;

use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tosac::unstable::{self, INTERPRETER, Interface, Target};
use tosac::{Match, Model};
use tosac_formats::tflite;
use tosac_ir::{Builder, Module, Op, Tensor};

use crate::kernel::{Kernel, Port, ports};
use crate::recording::Untraced;
use crate::{python_error, value_error};

type Shapes = Vec<(String, Vec<usize>)>;

/// How to compile.
#[pyclass(frozen, module = "tosac._native")]
pub struct Options {
    options: tosac::Options,
    may_fall_back: bool,
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (target, threads, cc = None, tune = false))]
    fn new(target: Option<String>, threads: i64, cc: Option<String>, tune: bool) -> PyResult<Self> {
        let most = tosac::Options::MAX_THREADS;
        let Some(threads) = usize::try_from(threads).ok().filter(|threads| (1..=most).contains(threads))
        else {
            return Err(value_error(format!("threads is {threads}; expected 1 to {most}")));
        };
        let options = tosac::Options::new().threads(threads).tune(tune);
        let options = target.iter().fold(options, tosac::Options::target);
        Ok(Self { options: cc.iter().fold(options, tosac::Options::cc), may_fall_back: target.is_none() })
    }

    /// The same options, for this GPU if one is named.
    fn on(&self, adapter: Option<String>) -> Self {
        Self { options: adapter.iter().fold(self.options.clone(), tosac::Options::adapter), ..*self }
    }
}

impl Options {
    fn kernel(
        &self,
        py: Python,
        always_tuple: bool,
        compile: impl FnOnce(tosac::Options) -> tosac::Result<Model> + Send,
        module: impl FnOnce(tosac::Options) -> tosac::Result<Module>,
    ) -> PyResult<Kernel> {
        let model = py.detach(|| compile(self.options.clone())).map_err(python_error)?;
        if self.may_fall_back && model.target() == INTERPRETER {
            let message = c"no C compiler found, so tosac uses its slow interpreter: pip install 'tosac[cc]'";
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), message, 2)?;
        }
        let untraced = Untraced::new(|| module(self.options.clone())).map_err(python_error)?;
        Kernel::new(py, model, always_tuple, untraced)
    }
}

/// Compiles a model from its bytes or its path. A cached model is not even parsed.
#[pyfunction]
#[pyo3(signature = (source, options, shapes, signature, *, micro = false, always_tuple = false))]
pub fn compile_file(
    source: &Bound<PyAny>,
    options: &Options,
    shapes: Shapes,
    signature: Option<String>,
    micro: bool,
    always_tuple: bool,
) -> PyResult<Kernel> {
    let complete = |options: tosac::Options| {
        let options =
            shapes.iter().cloned().fold(options, |options, (name, shape)| options.shape(name, shape));
        let options = signature.iter().fold(options, tosac::Options::signature);
        options.matching(if micro { Match::Micro } else { Match::LiteRt })
    };
    if let Ok(content) = source.cast::<PyBytes>() {
        let content = content.as_bytes();
        let compile = |options| Model::from_bytes(content, &complete(options));
        let module = |options| unstable::parse(content, &complete(options));
        return options.kernel(source.py(), always_tuple, compile, module);
    }
    let path: PathBuf = source.extract()?;
    let compile = |options| Model::load(&path, &complete(options));
    options.kernel(source.py(), always_tuple, compile, |options| unstable::read(&path, &complete(options)))
}

/// A model that has not been compiled.
#[pyclass(frozen, module = "tosac._native")]
pub struct Graph(pub Module);

#[pymethods]
impl Graph {
    /// Legalizes a .tflite file. `extra_outputs` are tensor indices to return after the outputs.
    #[staticmethod]
    fn from_tflite(
        py: Python,
        content: &[u8],
        shapes: Shapes,
        signature: Option<String>,
        extra_outputs: Vec<usize>,
    ) -> PyResult<Self> {
        let options = tflite::Options { signature, shapes, extra_outputs, ..Default::default() };
        py.detach(|| tflite::load(content, &options)).map(Self).map_err(value_error)
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Port<'py>>> {
        ports(py, &Interface::of(&self.0).outputs)
    }

    /// The name and initial bytes of each variable.
    fn variables(&self) -> Vec<(&str, Vec<u8>)> {
        let initial = |variable: &tosac_ir::Variable| {
            variable.initial.clone().unwrap_or_else(|| Tensor::zeros(variable.ty.clone())).bytes().to_vec()
        };
        self.0.variables.iter().map(|variable| (variable.name.as_str(), initial(variable))).collect()
    }

    /// The same model with each variable also as a further input, its value before a run, and a further
    /// output, its value after.
    fn with_external_state(&self) -> PyResult<Self> {
        external_state(&self.0).map(Self).map_err(value_error)
    }

    fn compile(&self, py: Python, options: &Options, always_tuple: bool) -> PyResult<Kernel> {
        options.kernel(
            py,
            always_tuple,
            |options| unstable::compile(&self.0, &options),
            |_| Ok(self.0.clone()),
        )
    }

    /// A kernel for the named target that stores its results past the cache, however small they are. `None` if
    /// the target cannot do that here.
    fn compile_streamed(
        &self,
        py: Python,
        options: &Options,
        target: &str,
        always_tuple: bool,
    ) -> PyResult<Option<Kernel>> {
        let target =
            Target::by_name(target).filter(|it| it.caches.streams_from_bytes.is_some() && it.runs_here());
        let Some(target) = target else { return Ok(None) };
        let streaming = target.with(|it| it.caches.streams_from_bytes = Some(0));
        let compile = |options| unstable::compile_for(&self.0, streaming, &options);
        options.kernel(py, always_tuple, compile, |_| Ok(self.0.clone())).map(Some)
    }
}

fn external_state(module: &Module) -> tosac_ir::Result<Module> {
    let Module { graph, mut inputs, mut outputs, variables } = module.clone();
    let mut builder = Builder::new();
    let operands: Vec<_> =
        graph.types(graph.inputs()).into_iter().map(|ty| builder.input(ty)).collect::<Result<_, _>>()?;
    for (index, variable) in variables.iter().enumerate() {
        let before = builder.input(variable.ty.clone())?;
        builder.push(Op::VariableWrite { variable: index }, &[before])?;
        inputs.push(tosac_ir::Port::new(&variable.name));
    }
    let mut results = builder.inline(&graph, &operands)?;
    for (index, variable) in variables.iter().enumerate() {
        results.push(builder.op(Op::VariableRead { variable: index, ty: variable.ty.clone() }, &[])?);
        outputs.push(tosac_ir::Port::new(&variable.name));
    }
    Ok(Module { graph: builder.finish(&results), inputs, outputs, variables })
}
