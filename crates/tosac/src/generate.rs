//! From a graph to C text and a plan.

use tosac_codegen::Program;
use tosac_ir::Module;
use tosac_target::Target;

use crate::model::INTERPRETER;
use crate::{ErrorKind, Match, Optimize, Options, Result};

/// With this variable set, `x86-avx512` runs through scalar C, to test it on a machine that has only AVX2.
const STAND_IN: &str = "TOSAC_AVX512_STAND_IN";

/// The target that the options name.
pub fn target(options: &Options) -> Result<Target> {
    let name = options.target.as_deref().unwrap_or("host");
    if name == Target::x86_avx512().name && std::env::var_os(STAND_IN).is_some() {
        return Ok(Target::x86_avx512_stand_in());
    }
    Target::by_name(name).ok_or_else(|| {
        let names: Vec<String> = Target::all().into_iter().map(|target| target.name).collect();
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

/// Compiles a graph as far as C text.
pub fn generate(module: &Module, target: &Target, options: &Options, probes: Probes) -> Result<Program> {
    let rounding = match options.reading.matching {
        Match::LiteRt => "litert",
        Match::Micro => "micro",
    };
    let choices = tosac_codegen::Options {
        instrument: probes != Probes::None,
        instrument_loops: probes == Probes::Loops,
        rounding: rounding.to_owned(),
    };
    let small = options.optimize.map_or(target.small, |goal| goal == Optimize::Size);
    tosac_codegen::compile(module, &target.clone().optimized(small), &choices)
        .map_err(|error| ErrorKind::Model.error(error))
}
