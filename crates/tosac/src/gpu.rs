//! Compiling for a GPU. The drivers keep compiled shaders in caches of their own.

use std::sync::Arc;

use tosac_codegen::KernelSources;
use tosac_gpu::{Adapter, Executable};
use tosac_ir::Module;
use tosac_launch::Device;
use tosac_runtime::Toolchain;
use tosac_target::{Gpu, Target};

use crate::device::Probes;
use crate::interface::Interface;
use crate::program::with_variants;
use crate::{ErrorKind, Options, Result};

/// What the options say, or else the environment.
fn setting(given: &Option<String>, variable: &str) -> Option<String> {
    given.clone().or_else(|| std::env::var(variable).ok()).filter(|text| !text.is_empty())
}

fn restricted(gpu: Gpu, options: &Options) -> Result<Gpu> {
    let limits = setting(&options.gpu_limits, "TOSAC_GPU_LIMITS").unwrap_or_default();
    gpu.restricted(&limits).map_err(|error| ErrorKind::Options.error(error))
}

/// The adapter that the options pick for a GPU target, with their limits.
pub(crate) fn open(gpu: &Gpu, options: &Options) -> Result<Adapter> {
    let mut adapter = Adapter::open(gpu.language, setting(&options.adapter, "TOSAC_ADAPTER").as_deref())?;
    adapter.gpu = restricted(adapter.gpu, options)?;
    Ok(adapter)
}

/// A GPU target with the limits of the adapter that the options pick. Any other target stays as it is.
pub fn on_adapter(target: Target, options: &Options) -> Result<Target> {
    let Some(gpu) = &target.gpu else { return Ok(target) };
    Ok(Target::on(open(gpu, options)?.gpu))
}

/// As [`on_adapter`] if the options name an adapter. Otherwise the limits stay portable, and no driver is needed.
pub fn for_export(target: Target, options: &Options) -> Result<Target> {
    match &target.gpu {
        Some(gpu) if options.adapter.is_none() => Ok(Target::on(restricted(gpu.clone(), options)?)),
        _ => on_adapter(target, options),
    }
}

/// Refuses the options that a GPU target has no use for, and those that only it has.
pub(crate) fn check(target: &Target, options: &Options) -> Result<()> {
    let name = &target.name;
    let problem = match (&target.gpu, &options.launch.device) {
        (None, _) if options.adapter.is_some() || options.gpu_limits.is_some() => {
            format!("an adapter and its limits are for the targets gpu and opencl, not for {name}")
        }
        (None, _) => return Ok(()),
        (_, Some(device)) if *device != Device::Local => {
            format!("{name} runs in this process, not on {device}")
        }
        _ if options.tune => {
            format!("the schedules of {name} come from the adapter's limits, and are not tuned")
        }
        _ if options.launch.probes == Probes::Loops => {
            format!("{name} can time whole kernels, but not loops")
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::Options.error(problem))
}

pub(crate) fn compile(module: &Module, adapter: &Adapter, options: &Options) -> Result<Arc<Executable>> {
    let program = with_variants(module, &Target::on(adapter.gpu.clone()), options, Probes::None, &[])?;
    let build = |sources: &KernelSources| {
        Toolchain::new(Target::generic(), options)?.build(sources).load(options.cache().as_ref(), &|_, _| {})
    };
    options.progress.0(0, 1);
    let executable = Executable::new(adapter, program, Interface::of(module).sizes(), &build);
    options.progress.0(1, 1);
    Ok(executable?)
}
