//! From files and graphs to kernels.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tosac::graph::Interface;
use tosac::{Match, Model};
use tosac_formats::tflite;
use tosac_ir::Module;
use tosac_target::Target;

use crate::kernel::{Kernel, Port, ports};
use crate::recording::Untraced;
use crate::{python_error, value_error};

type Shapes = Vec<(String, Vec<usize>)>;

/// The variables that the signatures of one file share. Give it to `compile` for each of them.
#[pyclass(frozen, module = "tosac")]
pub struct Variables(tosac::Variables);

#[pymethods]
impl Variables {
    #[new]
    fn new() -> Self {
        Self(tosac::Variables::new())
    }
}

/// How to compile.
#[pyclass(frozen, module = "tosac._native")]
pub struct Options {
    pub options: tosac::Options,
    variables: Option<tosac::Variables>,
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (target, threads, cc = None, tune = false, backend = None))]
    fn new(
        target: Option<String>,
        threads: i64,
        cc: Option<String>,
        tune: bool,
        backend: Option<&str>,
    ) -> PyResult<Self> {
        let most = tosac::Options::MAX_THREADS;
        let Some(threads) = usize::try_from(threads).ok().filter(|threads| (1..=most).contains(threads))
        else {
            return Err(value_error(format!("threads is {threads}; expected 1 to {most}")));
        };
        let options = tosac::Options::new().threads(threads).tune(tune);
        let backend = backend.map(str::parse).transpose().map_err(python_error)?;
        let options = backend.into_iter().fold(options, tosac::Options::backend);
        let options = target.iter().fold(options, tosac::Options::target);
        Ok(Self { options: cc.iter().fold(options, tosac::Options::cc), variables: None })
    }

    /// The same options, for this GPU if one is named.
    fn on(&self, adapter: Option<String>) -> Self {
        Self {
            options: adapter.iter().fold(self.options.clone(), tosac::Options::adapter),
            variables: self.variables.clone(),
        }
    }

    /// The same options, for models that share `variables`. With `exposed`, all of theirs can be read and set.
    fn sharing(&self, variables: &Variables, exposed: bool) -> Self {
        Self { options: self.options.clone().expose_variables(exposed), variables: Some(variables.0.clone()) }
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
        let untraced = Untraced::new(|| Some(module(self.options.clone()))).map_err(python_error)?;
        Kernel::new(py, model, self.variables.clone().unwrap_or_default(), always_tuple, untraced)
    }
}

/// Compiles a model from its bytes or its path.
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
        let module = |options| tosac::graph::parse(content, &complete(options));
        return options.kernel(source.py(), always_tuple, compile, module);
    }
    let path: PathBuf = source.extract()?;
    let compile = |options| Model::load(&path, &complete(options));
    options
        .kernel(source.py(), always_tuple, compile, |options| tosac::graph::read(&path, &complete(options)))
}

/// Loads a saved model, which the caller has said is trusted code.
#[pyfunction]
#[allow(unsafe_code)]
pub fn load_compiled(py: Python, path: PathBuf, variables: Option<&Variables>) -> PyResult<Kernel> {
    // SAFETY: the Python function's name and documentation pass the conditions on to its caller.
    let model = py.detach(|| unsafe { Model::load_compiled(path) }).map_err(python_error)?;
    let untraced = Untraced::new(|| None).map_err(python_error)?;
    Kernel::new(py, model, variables.map(|it| it.0.clone()).unwrap_or_default(), false, untraced)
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
        let options =
            tflite::Options { signature, shapes, extra_outputs, share_variables: true, ..Default::default() };
        py.detach(|| tflite::load(content, &options)).map(Self).map_err(value_error)
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Port<'py>>> {
        ports(py, &Interface::of(&self.0).outputs)
    }

    fn compile(&self, py: Python, options: &Options, always_tuple: bool) -> PyResult<Kernel> {
        options.kernel(
            py,
            always_tuple,
            |options| tosac::graph::compile(&self.0, &options),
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
        let compile = |options| tosac::graph::compile_for(&self.0, streaming, &options);
        options.kernel(py, always_tuple, compile, |_| Ok(self.0.clone())).map(Some)
    }
}
