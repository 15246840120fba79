//! From a graph to C text and a plan.

use tosac_codegen::{Program, Variant};
use tosac_ir::Module;
use tosac_runtime::Toolchain;
use tosac_target::Target;

use crate::model::INTERPRETER;
use crate::{ErrorKind, Match, Optimize, Options, Result, gpu, tune};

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

/// What standalone C marks the start and end of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probes {
    None,
    Layers,
    /// Layers, and the outer loops in them.
    Loops,
}

/// Compiles a graph as far as C text. Unless the options ask for tuning, the text does not depend on the cache.
pub fn generate(module: &Module, target: &Target, options: &Options, probes: Probes) -> Result<Program> {
    gpu::check(target, options)?;
    if !options.tune {
        return with_variants(module, target, options, probes, &[]);
    }
    tune::check(target, options)?;
    let untuned = with_variants(module, target, options, Probes::None, &[])?;
    let winners = tune::winners(module, &untuned, &Toolchain::new(target.clone(), options)?, options)?;
    with_variants(module, target, options, probes, &winners.unwrap_or_default())
}

pub(crate) fn with_variants(
    module: &Module,
    target: &Target,
    options: &Options,
    probes: Probes,
    variants: &[Variant],
) -> Result<Program> {
    let rounding = match options.reading.matching {
        Match::LiteRt => "litert",
        Match::Micro => "micro",
    };
    let choices = tosac_codegen::Options {
        instrument: probes != Probes::None,
        instrument_loops: probes == Probes::Loops,
        rounding: rounding.to_owned(),
        variants: variants.to_vec(),
        threads: options.threads,
    };
    let small = options.optimize.map_or(target.small, |goal| goal == Optimize::Size);
    tosac_codegen::compile(module, &target.clone().optimized(small), &choices)
        .map_err(|error| ErrorKind::Model.error(error))
}
