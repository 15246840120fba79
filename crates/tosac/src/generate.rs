//! From a graph to kernels and a plan, without building or running them.

use tosac_codegen::Program;
use tosac_ir::Module;
use tosac_target::Target;

use crate::backend::Maker;
pub use crate::backend::{backend, machine_code};
use crate::device::Probes;
pub use crate::gpu::{for_export, on_adapter};
use crate::program::with_variants;
use crate::{ErrorKind, INTERPRETER, Options, Result, gpu, tune};

/// The target that the options name.
pub fn target(options: &Options) -> Result<Target> {
    let name = options.target.as_deref().unwrap_or("host");
    Target::by_name(name).ok_or_else(|| {
        let names: Vec<String> = Target::named().map(|target| target.name).collect();
        let problem = if name == INTERPRETER { "generates no code" } else { "does not exist" };
        let names = names.join(", ");
        ErrorKind::Options
            .error(format!("the target {name:?} {problem}; the compiled ones are host, {names}"))
    })
}

/// Compiles a graph as far as C text. Unless the options ask for tuning, the text does not depend on the cache.
pub fn generate(module: &Module, target: &Target, options: &Options, probes: Probes) -> Result<Program> {
    gpu::check(target, options)?;
    if !options.tune {
        return with_variants(module, target, options, probes, &[]);
    }
    tune::check(target, options)?;
    let untuned = with_variants(module, target, options, Probes::None, &[])?;
    let maker = Maker::new(target.clone(), options)?;
    let winners = tune::winners(module, &untuned, &maker.draft(&untuned), &maker, options)?;
    with_variants(module, target, options, probes, &winners.unwrap_or_default())
}
