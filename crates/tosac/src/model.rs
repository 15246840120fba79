//! A compiled model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tosac_ir::Module;
use tosac_launch::Device;
use tosac_runtime::{Executable, Toolchain};
use tosac_target::Target;

use crate::generate::Probes;
use crate::interface::{Interface, TensorInfo, VariableInfo};
use crate::launch::{self, Launched};
use crate::state::{self, Variables};
use crate::{ErrorKind, Instance, Options, Result, generate, gpu, native, source, tune};

/// The name of the target that needs no C compiler.
pub const INTERPRETER: &str = "interp";

#[derive(Clone)]
pub(crate) enum Code {
    Interpreted(Arc<Module>),
    Native(Arc<Executable>),
    Launched(Arc<Launched>),
    Gpu(Arc<tosac_gpu::Executable>),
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
        match Route::choose(options)? {
            Route::Native(toolchain) => native::compile_file(bytes, &toolchain, options),
            route => route.compile(&source::parse(bytes, &options.reading)?, options),
        }
    }

    pub(crate) fn from_module(module: &Module, options: &Options) -> Result<Self> {
        module.verify().map_err(|error| ErrorKind::Model.error(error))?;
        Route::choose(options)?.compile(module, options)
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.interface.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.interface.outputs
    }

    /// The variables that an [`Instance`] can read and set: those that signatures share, or all with
    /// [`Options::expose_variables`].
    pub fn variables(&self) -> &[VariableInfo] {
        &self.interface.variables
    }

    /// The target that the model runs on, such as `x86-avx2`. It is `interp` if no C compiler was found.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// A new instance, in the model's initial state.
    pub fn instance(&self) -> Result<Instance> {
        self.instance_sharing(&Variables::new())
    }

    /// A new instance that shares variables with those of the file's other signatures.
    pub fn instance_sharing(&self, variables: &Variables) -> Result<Instance> {
        Instance::new(self, variables)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Model");
        fields.field("target", &self.target).field("interface", &self.interface).finish_non_exhaustive()
    }
}

/// How a model comes to run.
pub(crate) enum Route {
    Interpreted,
    Native(Toolchain),
    Launched(Toolchain, Device),
    Gpu(tosac_gpu::Adapter),
}

/// The interpreter holds each element in eight bytes, several times over, and takes seconds for this many.
const MOST_INTERPRETED_ELEMENTS: usize = 1 << 24;

/// Refuses a model that would keep the interpreter busy for minutes, unless the user has raised the limit.
fn check_interpretable(module: &Module) -> Result<()> {
    const VARIABLE: &str = "TOSAC_INTERP_ELEMENTS";
    let not_a_number = |_| ErrorKind::Options.error(format!("${VARIABLE} is not a whole number"));
    let most = std::env::var(VARIABLE)
        .map_or(Ok(MOST_INTERPRETED_ELEMENTS), |it| it.parse().map_err(not_a_number))?;
    let mut refusal = None;
    module.graph.walk(&mut |graph, node| {
        let computed = node.inputs.iter().chain(&node.outputs).filter(|&&value| graph.constant(value).is_none());
        if let Some(ty) = computed.map(|&value| graph.ty(value)).find(|ty| ty.elements() > most) {
            let place = node.origin.as_ref().map_or_else(|| node.op.name().to_owned(), ToString::to_string);
            refusal.get_or_insert(format!(
                "{place}: {ty} is past the interpreter's limit of {most} elements; use another target, or raise ${VARIABLE}"
            ));
        }
    });
    refusal.map_or(Ok(()), |message| Err(ErrorKind::Model.error(message)))
}

fn refuse(message: String) -> Result<Route> {
    Err(ErrorKind::Options.error(message))
}

impl Route {
    fn choose(options: &Options) -> Result<Self> {
        let threads = options.threads;
        if !(1..=Options::MAX_THREADS).contains(&threads) {
            return refuse(format!("threads is {threads}; expected 1 to {}", Options::MAX_THREADS));
        }
        if options.target.as_deref() == Some(INTERPRETER) {
            return match &options.launch.device {
                _ if options.tune => refuse("the interpreter has no schedules for tuning".to_owned()),
                None | Some(Device::Local) => Ok(Self::Interpreted),
                Some(device) => refuse(format!("the interpreter runs in this process, not on {device}")),
            };
        }
        Self::to(generate::target(options)?, options)
    }

    pub fn to(target: Target, options: &Options) -> Result<Self> {
        gpu::check(&target, options)?;
        if let Some(limits) = &target.gpu {
            return Ok(Self::Gpu(gpu::open(limits, options)?));
        }
        tune::check(&target, options)?;
        let (threads, named) = (options.threads, options.launch.device.clone());
        match named.unwrap_or_else(|| launch::usual_device(&target)) {
            Device::Local if !target.runs_here() => {
                refuse(format!("this machine's processor lacks the instructions of {}", target.name))
            }
            // Probes around loops call the runner, so the model then gets a process of its own.
            Device::Local if options.launch.probes != Probes::Loops => {
                match Toolchain::new(target, options) {
                    Err(tosac_runtime::Error::NoCompiler { .. }) if options.target.is_none() => {
                        Ok(Self::Interpreted)
                    }
                    toolchain => Ok(Self::Native(toolchain?)),
                }
            }
            _ if threads > 1 => {
                refuse(format!("threads is {threads}, but a device, or probes around loops, allow one"))
            }
            device => {
                device.check(&target)?;
                Ok(Self::Launched(Toolchain::new(target, options)?, device))
            }
        }
    }

    pub fn compile(self, module: &Module, options: &Options) -> Result<Model> {
        let (module, interface) = state::expose(module, options.reading.expose_variables)?;
        let module = &*module;
        let (target, code) = match self {
            Self::Native(toolchain) => return native::compile(module, interface, &toolchain, options, None),
            Self::Interpreted => {
                check_interpretable(module)?;
                (INTERPRETER.to_owned(), Code::Interpreted(Arc::new(module.clone())))
            }
            Self::Gpu(adapter) => {
                (Target::on(adapter.gpu.clone()).name, Code::Gpu(gpu::compile(module, &adapter, options)?))
            }
            Self::Launched(toolchain, device) => {
                let target = toolchain.target.name.clone();
                (target, Code::Launched(Arc::new(Launched::build(module, toolchain, device, options)?)))
            }
        };
        Ok(Model { interface: Arc::new(interface), code, target, threads: 1, cached: false })
    }
}
