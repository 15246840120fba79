//! Choosing how a model comes to run, and taking it there.

use std::sync::Arc;

use tosac_ir::Module;
use tosac_launch::Device;
use tosac_runtime::Toolchain;
use tosac_target::Target;

use crate::backend::Maker;
use crate::code::{Code, Compiled};
use crate::device::{Probes, usual_device};
use crate::launch::Launched;
use crate::{ErrorKind, INTERPRETER, Options, Result, generate, gpu, native, state, tune};

pub(crate) enum Route {
    Interpreted,
    Native(Maker),
    Launched(Box<Toolchain>, Device),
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
    pub fn choose(options: &Options) -> Result<Self> {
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
        match named.unwrap_or_else(|| usual_device(&target)) {
            Device::Local if !target.runs_here() => {
                refuse(format!("this machine's processor lacks the instructions of {}", target.name))
            }
            // Probes around loops call the runner, so the model then gets a process of its own.
            Device::Local if options.launch.probes != Probes::Loops => {
                Ok(Self::Native(Maker::new(target, options)?))
            }
            _ if threads > 1 => {
                refuse(format!("threads is {threads}, but a device, or probes around loops, allow one"))
            }
            device => {
                device.check(&target)?;
                Ok(Self::Launched(Box::new(Toolchain::new(target, options)?), device))
            }
        }
    }

    pub fn compile(self, module: &Module, options: &Options) -> Result<Compiled> {
        let (module, interface) = state::expose(module, options.reading.expose_variables)?;
        let module = &*module;
        let (target, code) = match self {
            Self::Native(maker) => return native::compile(module, interface, &maker, options),
            Self::Interpreted => {
                check_interpretable(module)?;
                (INTERPRETER.to_owned(), Code::Interpreted(Arc::new(module.detached())))
            }
            Self::Gpu(adapter) => {
                (Target::on(adapter.gpu.clone()).name, Code::Gpu(gpu::compile(module, &adapter, options)?))
            }
            Self::Launched(toolchain, device) => {
                let target = toolchain.target.name.clone();
                (target, Code::Launched(Arc::new(Launched::build(module, *toolchain, device, options)?)))
            }
        };
        Ok(Compiled { interface: Arc::new(interface), code, target, threads: 1, cached: false })
    }
}
