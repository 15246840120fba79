//! Compiled models in files, to be shipped without the model that they came from.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tosac_codegen::plan::Plan;
use tosac_codegen::{Constants, Program};
use tosac_ir::Module;
use tosac_native::{MachineCode, Symbol};
use tosac_runtime::saved::{self, Saved};
use tosac_runtime::{Executable, Library};
use tosac_target::Target;

use crate::backend::machine_code;
use crate::code::{Code, Compiled};
use crate::device::Probes;
use crate::interface::Interface;
use crate::{Backend, ErrorKind, Model, Options, Result, generate, state};

/// The version, and a hash of the compiler's sources.
const BUILD: &str = env!("TOSAC_BUILD");

/// All that the file holds beside code and constants.
#[derive(Serialize, Deserialize)]
struct Description {
    target: String,
    threads: usize,
    interface: Interface,
    plan: Plan,
    kernels: Vec<Symbol>,
}

/// A compiled model that is ready to be written. It may be for another machine than this one.
pub struct Shipment {
    description: Description,
    code: Vec<u8>,
    constants: Constants,
}

impl Shipment {
    /// Compiles a graph for the options' target, without loading it.
    pub fn new(module: &Module, options: &Options) -> Result<Self> {
        let target = generate::target(options)?;
        if !tosac_native::supports(&target) || generate::backend(&target, options)? != Backend::Native {
            return Err(not_native(&target.name));
        }
        let (module, interface) = state::expose(module, options.reading.expose_variables)?;
        let program = generate::generate(&module, &target, options, Probes::None)?;
        let MachineCode { bytes, kernels } = machine_code(&program);
        let Program { mut plan, constants, .. } = program;
        plan.tuned = options.tune;
        let description =
            Description { target: target.name, threads: options.threads, interface, plan, kernels };
        Ok(Self { description, code: bytes, constants })
    }

    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        saved::write(file, BUILD, &serde_json::to_vec(&self.description)?, &self.code, &self.constants)
    }
}

fn not_native(target: &str) -> crate::Error {
    ErrorKind::Options.error(format!(
        "only the native backend's code can be saved, which this model for {target} does not have; C goes with `--emit c`"
    ))
}

impl Model {
    /// Writes the code, the plan and the packed weights to a file for [`Model::load_compiled`].
    /// The model must have [`Backend::Native`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let Compiled { interface, code: Code::Native(executable), target, threads, .. } = &self.0 else {
            return Err(not_native(self.target()));
        };
        let MachineCode { bytes, kernels } = executable.machine_code().ok_or_else(|| not_native(target))?;
        let (interface, plan) = (Interface::clone(interface), executable.plan().clone());
        let description = Description { target: target.clone(), threads: *threads, interface, plan, kernels };
        let shipment = Shipment { description, code: bytes, constants: executable.constants().clone() };
        tosac_files::write_with(&path, |file| shipment.write(file)).map_err(|error| {
            ErrorKind::Io.error(format!("cannot write {}: {error}", path.as_ref().display()))
        })
    }

    /// Loads the machine code that [`Model::save`] or `tosac compile --emit model` wrote, with its number of
    /// threads. The weights stay in the file, which is mapped.
    ///
    /// A file that is damaged, or made by another version or for another processor, is an error.
    ///
    /// # Safety
    /// The file is a program: trust it as you would a shared library. Nothing may write to it while the model or
    /// an instance lives. Replacing it by a rename, as `save` does, is fine.
    pub unsafe fn load_compiled(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |error| ErrorKind::Io.error(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        if !file.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable(io::Error::other(
                "a compiled model is mapped, so it must be a plain file",
            )));
        }
        // SAFETY: the caller promises that the file does not change.
        let saved = unsafe { Saved::map(&file, BUILD) };
        saved
            .map_err(Into::into)
            .and_then(|saved| load(&saved))
            .map(Self)
            .map_err(|error| error.in_file(path))
    }
}

fn load(saved: &Saved) -> Result<Compiled> {
    let Description { target, threads, interface, plan, kernels } =
        serde_json::from_slice(saved.description())
            .map_err(|error| ErrorKind::Model.error(format!("the compiled model is damaged: {error}")))?;
    if !Target::by_name(&target).is_some_and(|it| it.runs_here() && tosac_native::runs_here(&it)) {
        let host = Target::host().name;
        let message = format!("the model was compiled for {target}, which this machine ({host}) cannot run");
        return Err(ErrorKind::Model.error(message));
    }
    let library = Library::from_code(&MachineCode { bytes: saved.code().to_vec(), kernels })?;
    let (inputs, outputs) = interface.sizes();
    let code = Code::Native(Arc::new(Executable::new(library, plan, saved.constants(), inputs, outputs)?));
    Ok(Compiled { interface: Arc::new(interface), code, target, threads, cached: false })
}
