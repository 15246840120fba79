//! The loop IR, schedules, the memory plan and the printers.
//!
//! It knows no file format, thread or toolchain, and does no I/O.

mod c;
mod describe;
mod emit;
mod gpu;
mod job;
mod link;
pub mod loops;
mod lower;
mod memory;
mod pack;
pub mod plan;
mod schedule;
mod shelf;
mod variant;

use std::fmt::Write;
use std::sync::Arc;

pub use c::{KernelSources, Standalone};
pub use pack::Constants;
pub use shelf::{Built, Code, Shelf};
use tosac_ir::{Error, Module, Port, Result, TensorType};
use tosac_opt::kernel::KernelGraph;
use tosac_target::Target;
pub use variant::Variant;

/// Choices that do not come from the target.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Standalone C calls the macros `TOSAC_ENTER(layer)` and `TOSAC_LEAVE(layer)` around each kernel.
    pub instrument: bool,
    /// Kernels call `TOSAC_LOOP_ENTER(number)` and `TOSAC_LOOP_LEAVE(number)` around their outer loops.
    pub instrument_loops: bool,
    /// The name of the reference that the module rounds like, for the header of standalone C.
    pub rounding: String,
    /// By [`plan::Call::layer`]. Layers past its end get the cost model's schedule.
    pub variants: Vec<Variant>,
    /// How many threads the tasks and the arena should suit. Any number gives the same bits.
    pub threads: usize,
}

/// A stage that [`Program::emit`] prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Kernels,
    Loops,
    Plan,
}

/// A compiled module, ready for a C compiler.
pub struct Program {
    pub plan: plan::Plan,
    /// What [`plan::Address::Constant`] points into.
    pub constants: Constants,
    /// For each kernel, the names of the loops that have probes, by their numbers.
    pub probed_loops: Vec<Vec<String>>,
    kernels: KernelGraph,
    functions: Vec<loops::Function>,
    inputs: Vec<(Port, TensorType)>,
    outputs: Vec<(Port, TensorType)>,
    target: Target,
    options: Options,
}

pub fn compile(module: &Module, target: &Target, options: &Options) -> Result<Program> {
    module.verify()?;
    let kernels = tosac_opt::kernel_graph(module, target)?;
    let link::Linked { plan, constants, mut functions, .. } = link::link(&kernels, target, options, None)?;
    let probe = |function: &mut loops::Function| {
        if options.instrument_loops { function.probe_loops() } else { Vec::new() }
    };
    let probed_loops = functions.iter_mut().map(probe).collect();
    let typed = |ports: &[Port], values| ports.iter().cloned().zip(module.graph.types(values)).collect();
    let (inputs, outputs) =
        (typed(&module.inputs, module.graph.inputs()), typed(&module.outputs, module.graph.outputs()));
    Ok(Program {
        plan,
        constants,
        probed_loops,
        kernels,
        functions,
        inputs,
        outputs,
        target: target.clone(),
        options: options.clone(),
    })
}

/// A compiled module whose kernels are on a [`Shelf`].
pub struct Shelved {
    pub plan: plan::Plan,
    pub constants: Constants,
    /// In the order of [`plan::Plan::kernels`].
    pub code: Vec<Arc<Code>>,
    /// Holding these keeps them on the shelf.
    pub kernels: Vec<Arc<Built>>,
}

/// As [`compile`], for a processor. Only the kernels that the shelf lacks are lowered, and those are built at once.
pub fn compile_with(shelf: &Shelf, module: &Module, target: &Target, options: &Options) -> Result<Shelved> {
    module.verify()?;
    shelf.tidy();
    let link::Linked { plan, constants, code, built, .. } =
        link::link(&tosac_opt::kernel_graph(module, target)?, target, options, Some(shelf))?;
    Ok(Shelved { plan, constants, code, kernels: built })
}

impl Program {
    /// In the order of [`plan::Plan::kernels`].
    pub fn functions(&self) -> &[loops::Function] {
        &self.functions
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The kernels as C, with the symbols [`plan::Plan::kernels`]. No weight is in it.
    pub fn kernel_sources(&self) -> KernelSources {
        c::kernel_sources(&self.functions, &self.plan.kernels, &self.target, "")
    }

    /// The kernels of a GPU target, in its language. One that falls back to the CPU has no text here.
    pub fn shaders(&self) -> Option<KernelSources> {
        Some(gpu::shaders(&self.functions, &self.plan.kernels, self.target.gpu.as_ref()?))
    }

    /// One kernel as C. This is how a GPU target's layer falls back to the CPU.
    pub fn kernel_source(&self, kernel: usize) -> KernelSources {
        c::kernel_sources(
            &self.functions[kernel..=kernel],
            &self.plan.kernels[kernel..=kernel],
            &self.target,
            "",
        )
    }

    /// The whole model as C, with the functions `NAME_reset` and `NAME_run`.
    pub fn standalone(&self, name: &str) -> Result<Standalone> {
        if self.target.gpu.is_some() {
            return Err(Error::new(format!("the target {} runs shaders, not C", self.target.name)));
        }
        c::standalone(self, name, None)
    }

    /// As [`Self::standalone`], with C text that supplies the kernels in some other way.
    pub fn standalone_around(&self, name: &str, kernels: String) -> Result<Standalone> {
        c::standalone(self, name, Some(kernels))
    }

    pub fn emit(&self, stage: Stage) -> String {
        match stage {
            Stage::Kernels => self.kernels.to_string(),
            Stage::Plan => self.plan.to_string(),
            Stage::Loops => self.plan.kernels.iter().zip(&self.functions).fold(
                String::new(),
                |mut text, (name, function)| {
                    let _ = write!(text, "kernel {name}\n{function}");
                    text
                },
            ),
        }
    }
}
