//! What the command, the lab and the Python package need beyond the stable interface. It may change.

mod compare;
mod oracle;
mod timing;

use std::path::Path;

pub use compare::{Difference, Layers, difference, tolerances};
pub use oracle::{Expected, Oracle};
pub use timing::{Measurement, Timing, measure, time_runs};
pub use tosac_codegen::{Program, Stage, plan};
pub use tosac_formats::{tflite, tosa};
use tosac_ir::Module;
pub use tosac_launch::{Device, Level, Unit};
pub use tosac_runtime::{Cache, CallProfile, LoopProfile, Profile, Span, Toolchain};
pub use tosac_target::{Language, Machine, Target};

pub use crate::generate::{Probes, generate, target};
pub use crate::gpu::{for_export, on_adapter};
pub use crate::interface::Interface;
pub use crate::launch::{Launch, layer_name, usual_device};
pub use crate::model::INTERPRETER;
use crate::model::{Code, Route};
use crate::{DType, Instance, Model, Options, Result, Tensor, TensorInfo, source};

/// The graph of a model file, with the options' shapes, signature and rounding.
pub fn read(path: &Path, options: &Options) -> Result<Module> {
    Ok(read_with_source(path, options)?.0)
}

/// As [`read`], also saying whether the file was TOSA, which export needs to know.
pub fn read_with_source(path: &Path, options: &Options) -> Result<(Module, tosa::Source)> {
    let bytes = source::read_file(path)?;
    Ok((parse(&bytes, options).map_err(|error| error.in_file(path))?, source::origin(&bytes)))
}

/// As [`read`], from the file's content.
pub fn parse(bytes: &[u8], options: &Options) -> Result<Module> {
    source::parse(bytes, &options.reading)
}

/// Compiles a graph. Its C text is generated each time, and the built library comes from the cache.
pub fn compile(module: &Module, options: &Options) -> Result<Model> {
    Model::from_module(module, options)
}

/// As [`compile`], for a target that is described rather than named.
pub fn compile_for(module: &Module, target: Target, options: &Options) -> Result<Model> {
    Route::to(target, options)?.compile(module, options)
}

/// The calls, layers and memory of a compiled model. The interpreter has none.
pub fn plan(model: &Model) -> Option<&plan::Plan> {
    match &model.code {
        Code::Interpreted(_) => None,
        Code::Native(executable) => Some(executable.plan()),
        Code::Launched(launched) => Some(&launched.plan),
        Code::Gpu(executable) => Some(executable.plan()),
    }
}

/// Whether anything lasts from one run of an instance to the next.
pub fn has_state(model: &Model) -> bool {
    match &model.code {
        Code::Interpreted(module) => !module.variables.is_empty(),
        _ => plan(model).is_some_and(|plan| !plan.reset.is_empty()),
    }
}

/// The name of the GPU that a model runs on.
pub fn adapter(model: &Model) -> Option<&str> {
    if let Code::Gpu(executable) = &model.code { Some(&executable.adapter().name) } else { None }
}

/// Where a model runs, and what the durations of its measurements and profiles count.
pub fn device(model: &Model) -> (Device, Unit) {
    match &model.code {
        Code::Launched(launched) => (launched.runner.device().clone(), launched.runner.unit()),
        _ => (Device::Local, Unit::Nanoseconds),
    }
}

/// Whether the whole model came from the cache.
pub fn was_cached(model: &Model) -> bool {
    model.cached
}

/// Runs the model once, and records when each thread worked on each call. A device gives each
/// layer's sum as one call, in the unit that [`device`] names.
pub fn profile(instance: &mut Instance, inputs: &[Tensor]) -> Result<Profile> {
    instance.with_tensors(inputs, Instance::profile).map(|(_, profile)| profile)
}

/// As [`profile`], on the caller's buffers.
pub fn profile_into(instance: &mut Instance, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
    instance.profile(inputs, outputs)
}

/// Seeded noise: floats from -1 to 1, narrow integers over their range, and wide ones from 0 to 1000,
/// since those are mostly counts and indices.
pub fn random_inputs(inputs: &[TensorInfo], seed: u64) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    let noise = |info: &TensorInfo| {
        let (ty, elements) = (info.ty.clone(), 0..info.ty.elements());
        let dtype: DType = ty.dtype;
        if dtype.is_float() {
            return Tensor::from_floats(ty, elements.map(|_| 2.0 * random.f64() - 1.0));
        }
        let (low, high) = if dtype.size() <= 2 { dtype.int_range() } else { (0, 1000) };
        Tensor::from_ints(ty, elements.map(|_| random.i64(low..=high)))
    };
    inputs.iter().map(noise).collect()
}
