//! What turns a program's loops into something that runs in this process.

use tosac_codegen::Program;
use tosac_native::MachineCode;
use tosac_runtime::{Key, Library, Toolchain};
use tosac_target::Target;

use crate::{Backend, ErrorKind, Options, Result};

/// The backend of a target: the one that the options name or imply, else machine code wherever it can be written.
pub fn backend(target: &Target, options: &Options) -> Result<Backend> {
    let names_compiler = options.toolchain.cc.is_some() || !options.toolchain.cflags.trim().is_empty();
    match options.backend {
        Some(Backend::Native) if !tosac_native::supports(target) => {
            Err(ErrorKind::Options.error(format!("the target {} has no native backend", target.name)))
        }
        Some(named) => Ok(named),
        None if names_compiler || !tosac_native::supports(target) => Ok(Backend::C),
        None if target.runs_here() && !tosac_native::runs_here(target) => Ok(Backend::C),
        None => Ok(Backend::Native),
    }
}

/// A program's kernels, for a target that has the native backend.
pub fn machine_code(program: &Program) -> MachineCode {
    tosac_native::compile(program.functions(), &program.plan.kernels, program.target())
}

/// A backend that is ready for one target.
pub(crate) enum Maker {
    Native(Box<Target>),
    C(Box<Toolchain>),
}

/// Kernels that are written, but not yet built or loaded.
pub(crate) enum Draft<'a> {
    Native(MachineCode),
    C(&'a Toolchain, tosac_codegen::KernelSources),
}

impl Maker {
    pub fn new(target: Target, options: &Options) -> Result<Self> {
        match backend(&target, options)? {
            Backend::C => Ok(Self::C(Box::new(Toolchain::new(target, options)?))),
            Backend::Native if tosac_native::runs_here(&target) => Ok(Self::Native(Box::new(target))),
            Backend::Native => {
                Err(ErrorKind::Options
                    .error(format!("this machine cannot run native code for {}", target.name)))
            }
        }
    }

    pub fn target(&self) -> &Target {
        match self {
            Self::Native(target) => target,
            Self::C(toolchain) => &toolchain.target,
        }
    }

    pub fn draft(&self, program: &Program) -> Draft<'_> {
        match self {
            Self::Native(_) => Draft::Native(machine_code(program)),
            Self::C(toolchain) => Draft::C(toolchain, program.kernel_sources()),
        }
    }
}

impl Draft<'_> {
    /// Equal kernels have the same key.
    pub fn key(&self) -> Key {
        match self {
            Self::Native(code) => Key::of([&code.bytes]),
            Self::C(toolchain, sources) => toolchain.build(sources).key(),
        }
    }

    /// What a C compiler builds goes through the cache. Machine code is written faster than it could be read back.
    pub fn load(&self, options: &Options) -> Result<Library> {
        Ok(match self {
            Self::Native(code) => Library::from_code(code)?,
            Self::C(toolchain, sources) => {
                toolchain.build(sources).load(options.cache().as_ref(), &*options.progress.0)?
            }
        })
    }
}
