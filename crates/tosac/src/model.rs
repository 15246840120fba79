//! A compiled model.

use std::fmt;
use std::path::Path;

use tosac_codegen::plan::Plan;
use tosac_ir::Module;
use tosac_launch::{Device, Unit};

use crate::code::{Code, Compiled};
use crate::interface::{TensorInfo, VariableInfo};
use crate::route::Route;
use crate::stages::Front;
use crate::state::Variables;
use crate::{ErrorKind, Instance, Options, Result, source};

/// A model that is ready to run. Clones share its code and weights.
#[derive(Clone)]
pub struct Model(pub(crate) Compiled);

impl Model {
    /// Reads and compiles a .tflite, .onnx, .tosa or MLIR text file. It never takes a [saved](Self::save) model.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        if source::is_onnx(path) {
            let model = source::read_onnx(path)?;
            let compile = || Self::from_module(&source::legalize_onnx(&model, &options.reading)?, options);
            return model.with_weights(compile).map_err(|error| error.in_file(path));
        }
        source::with_file(path, |bytes| Self::from_bytes(bytes, options))
    }

    /// Compiles the content of such a file.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        let route = Route::choose(options)?;
        route.compile(&source::parse(bytes, &options.reading)?, options).map(Self)
    }

    pub(crate) fn from_module(module: &Module, options: &Options) -> Result<Self> {
        module.verify().map_err(|error| ErrorKind::Model.error(error))?;
        Route::choose(options)?.compile(module, options).map(Self)
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.interface.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.interface.outputs
    }

    /// The variables that an [`Instance`] can read and set: those that signatures share, or all with
    /// [`Options::expose_variables`].
    pub fn variables(&self) -> &[VariableInfo] {
        &self.0.interface.variables
    }

    /// The target that the model runs on, such as `x86-avx2`.
    pub fn target(&self) -> &str {
        &self.0.target
    }

    /// The most threads that an instance uses.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// The name of the GPU that it runs on.
    pub fn adapter(&self) -> Option<&str> {
        if let Code::Gpu(executable) = &self.0.code { Some(&executable.adapter().name) } else { None }
    }

    /// Whether anything lasts from one run of an instance to the next.
    pub fn has_state(&self) -> bool {
        match &self.0.code {
            Code::Interpreted(module) => !module.variables.is_empty(),
            _ => self.plan().is_some_and(|plan| !plan.reset.is_empty()),
        }
    }

    /// Whether the C backend found its kernels in the cache.
    pub fn was_cached(&self) -> bool {
        self.0.cached
    }

    /// A new instance, in the model's initial state.
    pub fn instance(&self) -> Result<Instance> {
        self.instance_sharing(&Variables::new())
    }

    /// A new instance that shares variables with those of the file's other signatures.
    pub fn instance_sharing(&self, variables: &Variables) -> Result<Instance> {
        Instance::new(&self.0, variables)
    }
}

/// What the compiler made of the model. Like the modules of this crate, these follow its inner types.
impl Model {
    /// The calls, layers and memory. The interpreter has none.
    pub fn plan(&self) -> Option<&Plan> {
        match &self.0.code {
            Code::Interpreted(_) => None,
            Code::Native(executable) => Some(executable.plan()),
            Code::Launched(launched) => Some(&launched.plan),
            Code::Gpu(executable) => Some(executable.plan()),
        }
    }

    /// Where it runs, and what the durations of its measurements and profiles count.
    pub fn device(&self) -> (Device, Unit) {
        match &self.0.code {
            Code::Launched(launched) => (launched.runner.device().clone(), launched.runner.unit()),
            _ => (Device::Local, Unit::Nanoseconds),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Model");
        fields.field("target", &self.0.target).field("interface", &self.0.interface).finish_non_exhaustive()
    }
}
