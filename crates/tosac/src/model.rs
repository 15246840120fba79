//! A compiled model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tosac_ir::{Module, Port, Quantization, TensorType, ValueId};
use tosac_runtime::Executable;

use crate::native::{self, Toolchain};
use crate::{ErrorKind, Instance, Options, Result, source};

/// The name of the target that needs no C compiler.
pub const INTERPRETER: &str = "interp";

/// An input or output of a model. It prints as `"name" i8[1,28,28,1]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorInfo {
    pub name: String,
    pub ty: TensorType,
    pub quantization: Option<Quantization>,
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.name, self.ty)
    }
}

/// A model's inputs and outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
}

impl Interface {
    pub fn of(module: &Module) -> Self {
        let describe = |ports: &[Port], values: &[ValueId]| {
            let ends = ports.iter().cloned().zip(module.graph.types(values));
            ends.map(|(Port { name, quantization }, ty)| TensorInfo { name, ty, quantization }).collect()
        };
        Self {
            inputs: describe(&module.inputs, module.graph.inputs()),
            outputs: describe(&module.outputs, module.graph.outputs()),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Code {
    Interpreted(Arc<Module>),
    Native(Arc<Executable>),
}

/// A model that is ready to run. Clones share its code and weights.
#[derive(Clone)]
pub struct Model {
    pub(crate) interface: Arc<Interface>,
    pub(crate) code: Code,
    pub(crate) target: String,
    pub(crate) threads: usize,
    /// Whether all of it came from the cache.
    pub(crate) cached: bool,
}

impl Model {
    /// Reads and compiles a .tflite, .tosa or MLIR text file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(&source::read_file(path)?, options).map_err(|error| error.in_file(path))
    }

    /// Compiles the content of such a file.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        match choose_toolchain(options)? {
            Some(toolchain) => native::compile_file(bytes, &toolchain, options),
            None => Ok(Self::interpreted(source::parse(bytes, &options.reading)?)),
        }
    }

    pub(crate) fn from_module(module: &Module, options: &Options) -> Result<Self> {
        module.verify().map_err(|error| ErrorKind::Model.error(error))?;
        match choose_toolchain(options)? {
            Some(toolchain) => native::compile(module, &toolchain, options, None),
            None => Ok(Self::interpreted(module.clone())),
        }
    }

    fn interpreted(module: Module) -> Self {
        let interface = Arc::new(Interface::of(&module));
        let code = Code::Interpreted(Arc::new(module));
        Self { interface, code, target: INTERPRETER.to_owned(), threads: 1, cached: false }
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.interface.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.interface.outputs
    }

    /// The target that the model runs on, such as `x86-avx2`. It is `interp` if no C compiler was found.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// A new instance, in the model's initial state.
    pub fn instance(&self) -> Result<Instance> {
        Instance::new(self)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Model");
        fields.field("target", &self.target).field("interface", &self.interface).finish_non_exhaustive()
    }
}

/// `None` chooses the interpreter.
fn choose_toolchain(options: &Options) -> Result<Option<Toolchain>> {
    if !(1..=Options::MAX_THREADS).contains(&options.threads) {
        let message = format!("threads is {}; expected 1 to {}", options.threads, Options::MAX_THREADS);
        return Err(ErrorKind::Options.error(message));
    }
    if options.target.as_deref() == Some(INTERPRETER) {
        return Ok(None);
    }
    match Toolchain::new(native::target(options)?, options) {
        Err(tosac_runtime::Error::NoCompiler { .. }) if options.target.is_none() => Ok(None),
        toolchain => Ok(Some(toolchain?)),
    }
}
