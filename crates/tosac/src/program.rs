//! One call of the code generator, as the options ask for it.

use tosac_codegen::{Program, Shelf, Shelved, Variant};
use tosac_ir::Module;
use tosac_target::Target;

use crate::device::Probes;
use crate::{ErrorKind, Match, Optimize, Options, Result};

pub(crate) fn with_variants(
    module: &Module,
    target: &Target,
    options: &Options,
    probes: Probes,
    variants: &[Variant],
) -> Result<Program> {
    let (target, choices) = setting(target, options, probes, variants);
    tosac_codegen::compile(module, &target, &choices).map_err(|error| ErrorKind::Model.error(error))
}

pub(crate) fn with_shelf(
    shelf: &Shelf,
    module: &Module,
    target: &Target,
    options: &Options,
) -> Result<Shelved> {
    let (target, choices) = setting(target, options, Probes::None, &[]);
    tosac_codegen::compile_with(shelf, module, &target, &choices)
        .map_err(|error| ErrorKind::Model.error(error))
}

fn setting(
    target: &Target,
    options: &Options,
    probes: Probes,
    variants: &[Variant],
) -> (Target, tosac_codegen::Options) {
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
    (target.clone().optimized(small), choices)
}
