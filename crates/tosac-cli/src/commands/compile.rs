//! `tosac compile`: a model in another form.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tosac::TensorInfo;
use tosac::graph::{Interface, Shipment};
use tosac_codegen::Stage;
use tosac_formats::tosa::{Change, Export, Note};
use tosac_gpu::Format;
use tosac_ir::Module;
use tosac_runtime::Toolchain;
use tosac_target::Target;

use super::inspect::describe;
use crate::data::samples::InputArguments;
use crate::device::{Instrument, probes};
use crate::embed::{Bundle, self_test};
use crate::exit::{Outcome, usage};
use crate::listing::listing;
use crate::model::{BackendName, ModelArguments};
use crate::{data, output};

/// The name is also part of file names.
const LONGEST_NAME: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to write
    #[arg(long, value_enum, value_name = "FORM")]
    emit: Form,
    /// The file to write, or the folder for `c`, `lib` and shaders [default: stdout]
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// The name of the C files, and the prefix of their symbols
    #[arg(long, default_value = "model", value_parser = identifier)]
    name: String,
    /// With `c` or `lib`: add NAME_test.c, which runs the model on --input and checks its outputs
    #[arg(long)]
    self_test: bool,
    /// With `tosa` or `mlir`: accept changes that can alter a result, out of narrow-integers, dropped-checks,
    /// float-rounding, nan-bits and repeated-rows
    #[arg(long, value_name = "CHANGES", value_delimiter = ',')]
    allow: Vec<Change>,
    /// Have the C call macros of yours around kernels or loops
    #[arg(long, value_name = "WHAT", value_enum)]
    instrument: Option<Instrument>,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    model: ModelArguments,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    /// A TOSA 1.0 flatbuffer
    Tosa,
    /// MLIR text in the TOSA dialect
    Mlir,
    /// The kernel graph: what is fused, and each tensor's layout
    Kernels,
    /// Each kernel's loops
    Loops,
    /// The order of calls, and the memory that they use
    Plan,
    /// Machine code with its plan and packed weights, for --compiled
    Model,
    /// NAME.c and NAME.h, which need no heap and no runtime, and NAME.cmake
    C,
    /// The kernels' machine code as assembly; with the C backend, what the compiler makes of that C
    Asm,
    /// That C built: libNAME.a and NAME.h
    Lib,
    /// A GPU's kernels in WGSL, with plan.json and constants.bin
    Wgsl,
    /// The same in SPIR-V, for Vulkan 1.3
    Spirv,
    /// The same in Metal's language
    Msl,
    /// The same in OpenCL C
    Opencl,
}

impl Form {
    fn shaders(self) -> Option<Format> {
        match self {
            Self::Wgsl => Some(Format::Wgsl),
            Self::Spirv => Some(Format::SpirV),
            Self::Msl => Some(Format::Msl),
            Self::Opencl => Some(Format::OpenCl),
            _ => None,
        }
    }
}

fn identifier(text: &str) -> Result<String, String> {
    let is_word = text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_word && text.starts_with(|first: char| first.is_ascii_alphabetic()) && text.len() <= LONGEST_NAME {
        return Ok(text.to_owned());
    }
    Err(format!("expected a letter, then letters, digits and underscores, at most {LONGEST_NAME} in all"))
}

pub fn run(mut arguments: Arguments) -> Result<Outcome> {
    let is_c = matches!(arguments.emit, Form::C | Form::Lib);
    if (is_c || arguments.emit.shaders().is_some()) && arguments.output.is_none() {
        let form = format!("{:?}", arguments.emit).to_lowercase();
        return Err(usage(format!("--emit {form} writes several files: name their folder with -o")));
    }
    if arguments.self_test && !is_c {
        return Err(usage("--self-test goes with --emit c or --emit lib"));
    }
    if !arguments.allow.is_empty() && !matches!(arguments.emit, Form::Tosa | Form::Mlir) {
        return Err(usage("--allow goes with --emit tosa or --emit mlir"));
    }
    arguments.refuse_idle_flags()?;
    arguments.model.fit_to(&arguments.inputs)?;
    let (module, source) = arguments.model.module_with_source()?;
    let export = || {
        let failure = || format!("cannot export {}", arguments.model.model.display());
        let export = Export::new(&module, source).with_context(failure)?;
        check_allowed(export.notes(), &arguments.allow).with_context(failure)?;
        export.notes().iter().for_each(|note| output::note(output::printable(&note.text)));
        anyhow::Ok(export)
    };
    let stage = |stage| anyhow::Ok(arguments.generate(&module)?.emit(stage).into_bytes());
    let content = match arguments.emit {
        Form::Tosa => export()?.to_flatbuffer()?,
        Form::Mlir => export()?.to_mlir().into_bytes(),
        Form::Kernels => stage(Stage::Kernels)?,
        Form::Loops => stage(Stage::Loops)?,
        Form::Plan => stage(Stage::Plan)?,
        Form::Asm if arguments.is_native()? => {
            let program = arguments.generate(&module)?;
            listing(&tosac::generate::machine_code(&program), program.target().machine).into_bytes()
        }
        Form::Asm => arguments.bundle(&module)?.assembly(&arguments.toolchain()?)?,
        Form::Model => return arguments.write_model(&module).map(|()| Outcome::Success),
        Form::C | Form::Lib => return arguments.write_folder(&module).map(|()| Outcome::Success),
        Form::Wgsl | Form::Spirv | Form::Msl | Form::Opencl => {
            return arguments.write_shaders(&module).map(|()| Outcome::Success);
        }
    };
    match arguments.output.as_deref().filter(|&path| path != Path::new("-")) {
        Some(path) => data::write(path, &content)?,
        None => output::write(&content)?,
    }
    Ok(Outcome::Success)
}

/// Refuses an export that can change a result in a way that was not asked for.
fn check_allowed(notes: &[Note], allowed: &[Change]) -> Result<()> {
    let is_refused = |note: &&Note| note.change.is_some_and(|change| !allowed.contains(&change));
    let lines: String = notes
        .iter()
        .filter(is_refused)
        .map(|note| format!("\n  {}", output::printable(&note.to_string())))
        .collect();
    let needed =
        Change::ALL.into_iter().filter(|&change| notes.iter().any(|note| note.change == Some(change)));
    let names = needed.map(Change::name).collect::<Vec<_>>().join(",");
    anyhow::ensure!(
        lines.is_empty(),
        "as TOSA its results can change:{lines}\nto accept that, add --allow {names}"
    );
    Ok(())
}

impl Arguments {
    /// A flag that the form has no use for would leave the user believing that it took effect.
    fn refuse_idle_flags(&self) -> Result<()> {
        let (compiling, form) = (&self.model.compiling, format!("{:?}", self.emit).to_lowercase());
        let is_graph = matches!(self.emit, Form::Tosa | Form::Mlir);
        let has_threads = matches!(self.emit, Form::Kernels | Form::Loops | Form::Plan | Form::Model);
        let problem = if compiling.threads > 1 && matches!(self.emit, Form::C | Form::Lib | Form::Asm) {
            format!("--emit {form} gives code that starts no thread, so it takes no --threads")
        } else if compiling.threads > 1 && !has_threads {
            format!("--threads has no effect on --emit {form}")
        } else if is_graph && (compiling.tune || self.instrument.is_some()) {
            format!("--emit {form} writes no kernels, so it takes neither --tune nor --instrument")
        } else if self.emit == Form::Model && (self.output.is_none() || self.instrument.is_some()) {
            "--emit model needs a file, named with -o, and takes no --instrument".to_owned()
        } else if matches!(self.emit, Form::C | Form::Lib) && compiling.backend == Some(BackendName::Native) {
            format!("--emit {form} is the C backend's; the native one has --emit model")
        } else if self.inputs.is_given() && !self.self_test {
            "--input goes with --self-test".to_owned()
        } else {
            return Ok(());
        };
        Err(usage(problem))
    }

    /// Probes are macros, so they need C.
    fn is_native(&self) -> Result<bool> {
        let options = self.model.compiling.options();
        let backend = tosac::generate::backend(&tosac::generate::target(&options)?, &options)?;
        Ok(backend == tosac::Backend::Native && self.instrument.is_none())
    }

    fn generate(&self, module: &Module) -> Result<tosac_codegen::Program> {
        let options = self.model.compiling.options();
        let mut target = tosac::generate::target(&options)?;
        if let Some(format) = self.emit.shaders() {
            let speaks =
                |target: &Target| target.gpu.as_ref().is_some_and(|gpu| gpu.language == format.language());
            target = Target::gpus().into_iter().find(speaks).expect("each language has a target");
            if let Some(named) = self.model.compiling.target.as_ref().filter(|&named| *named != target.name) {
                return Err(usage(format!("these shaders are for --target {}, not {named}", target.name)));
            }
        }
        Ok(tosac::generate::generate(
            module,
            &tosac::generate::for_export(target, &options)?,
            &options,
            probes(self.instrument),
        )?)
    }

    fn write_model(&self, module: &Module) -> Result<()> {
        let shipment = Shipment::new(module, &self.model.compiling.options())?;
        let path =
            self.output.as_deref().filter(|&path| path != Path::new("-")).unwrap_or(Path::new("/dev/stdout"));
        tosac_files::write_with(path, |file| shipment.write(file))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn write_shaders(&self, module: &Module) -> Result<()> {
        let (program, interface) = (self.generate(module)?, Interface::of(module));
        let ends = |infos: &[TensorInfo]| infos.iter().map(describe).collect::<Value>();
        let header = json!({ "inputs": ends(&interface.inputs), "outputs": ends(&interface.outputs) });
        let format = self.emit.shaders().expect("the form is a shading language");
        let folder = self.write_files(&tosac_gpu::export(&program, format, header)?)?;
        let kernels = program.plan.kernels.len();
        output::print(format!(
            "wrote  {kernels} kernels, plan.json and constants.bin to {}",
            folder.display()
        ))
    }

    /// Gives the folder.
    fn write_files(&self, files: &[(String, Vec<u8>)]) -> Result<PathBuf> {
        let folder = self.output.clone().unwrap_or_default();
        data::make_folder(&folder)?;
        data::write_together(files.iter().map(|(file, content)| (folder.join(file), content)))?;
        Ok(folder)
    }

    fn toolchain(&self) -> Result<Toolchain> {
        let options = self.model.compiling.options();
        Ok(Toolchain::new(tosac::generate::target(&options)?, &options)?)
    }

    fn bundle(&self, module: &Module) -> Result<Bundle> {
        Bundle::new(&self.generate(module)?, &self.name)
    }

    /// Everything is made before anything is written, so a failure leaves the folder as it was.
    fn write_folder(&self, module: &Module) -> Result<()> {
        let (bundle, name) = (self.bundle(module)?, &self.name);
        let mut files = vec![(format!("{name}.h"), bundle.header.clone().into_bytes())];
        let footprint = if self.emit == Form::Lib {
            let (library, footprint) = bundle.library(&self.toolchain()?)?;
            files.push((format!("lib{name}.a"), library));
            footprint
        } else {
            files.push((format!("{name}.c"), bundle.source.clone().into_bytes()));
            files.push((format!("{name}.cmake"), bundle.cmake.clone().into_bytes()));
            // Flash is what decides whether a model fits. Writing C needs no toolchain, so this is best effort.
            let toolchain = self.toolchain().ok().filter(|it| it.target.machine.is_microcontroller());
            toolchain
                .and_then(|it| bundle.library(&it).ok())
                .map_or(bundle.footprint, |(_, measured)| measured)
        };
        if self.self_test {
            let harness = self_test::harness(module, name, &self.inputs, &self.model.card())?;
            files.push((format!("{name}_test.c"), harness.into_bytes()));
        }
        let folder = self.write_files(&files)?;
        let written: Vec<String> =
            files.iter().map(|(file, _)| folder.join(file).display().to_string()).collect();
        output::print(format!("wrote  {}\n{footprint}", written.join(", ")))
    }
}
