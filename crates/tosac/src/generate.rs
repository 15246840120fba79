//! From a graph to C text and a plan.

use tosac_ir::Module;
use tosac_target::Target;

use crate::model::INTERPRETER;
use crate::{ErrorKind, Options, Result};

/// The target that the options name.
pub fn target(options: &Options) -> Result<Target> {
    let name = options.target.as_deref().unwrap_or("host");
    Target::by_name(name).ok_or_else(|| {
        let names: Vec<String> = Target::all().into_iter().map(|target| target.name).collect();
        let problem = if name == INTERPRETER { "generates no code" } else { "does not exist" };
        let names = names.join(", ");
        ErrorKind::Options
            .error(format!("the target {name:?} {problem}; the compiled ones are host, {names}"))
    })
}

/// With `probes`, the standalone C marks the start and end of each layer.
pub fn generate(_: &Module, target: &Target, _: &Options, _probes: bool) -> Result<Program> {
    Err(ErrorKind::Options.error(format!("the target {} has no code generator; use interp", target.name)))
}

pub struct Program {
    pub plan: tosac_codegen::plan::Plan,
    pub constants: Vec<u8>,
}
pub struct KernelSources {
    pub prelude: String,
    pub kernels: Vec<String>,
}
pub struct Standalone {
    pub source: String,
    pub header: String,
}
pub enum Stage {
    Kernels,
    Loops,
    Plan,
}
impl Program {
    pub fn kernel_sources(&self) -> KernelSources {
        todo!()
    }
    pub fn standalone(&self, _: &str) -> Standalone {
        todo!()
    }
    pub fn emit(&self, _: Stage) -> String {
        todo!()
    }
}
