//! The arguments that every command with a model shares.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tosac::{Backend, INTERPRETER, Match, Model, Optimize, Options};
use tosac_formats::tosa::Source;
use tosac_ir::{DType, Module};
use tosac_target::Target;

use crate::data::card::Card;
use crate::device::DeviceArguments;
use crate::{exit, function};

/// The arguments that can no longer change a compiled model.
const SETTLED_BY_COMPILING: [&str; 15] = [
    "dtype",
    "target",
    "backend",
    "threads",
    "shape",
    "matching",
    "signature",
    "optimize",
    "tune",
    "adapter",
    "gpu_limits",
    "cc",
    "cflags",
    "float_abi",
    "device",
];

/// A model file and how to compile it.
#[derive(clap::Args, Clone)]
pub struct ModelArguments {
    /// A .tflite, .onnx, .tosa or .mlir file, or an element-wise function as op:NAME[,PARAMETER=VALUE]...
    pub model: PathBuf,
    /// The element type of op:NAME, such as bf16 or u8 [default: f32, or i32 for integer functions]
    #[arg(long, value_parser = tosac_ops::parse_dtype)]
    pub dtype: Option<DType>,
    /// MODEL is machine code from `compile --emit model`. Trust it as you would a program
    #[arg(long, conflicts_with_all = SETTLED_BY_COMPILING)]
    pub compiled: bool,
    #[command(flatten)]
    pub compiling: CompileArguments,
}

impl ModelArguments {
    pub fn card(&self) -> Card {
        Card::new(self.model.clone(), self.compiling.signature.clone())
    }

    /// The model's graph.
    pub fn module(&self) -> Result<Module> {
        Ok(self.module_with_source()?.0)
    }

    /// The model's graph, and whether it was read from TOSA.
    pub fn module_with_source(&self) -> Result<(Module, Source)> {
        match self.function()? {
            Some(module) => Ok((module, Source::Other)),
            None if self.compiled => {
                Err(exit::usage("this needs the model's graph, which a compiled model lacks"))
            }
            None => Ok(tosac::graph::read_with_source(&self.model, &self.compiling.options())?),
        }
    }

    #[allow(unsafe_code)]
    pub fn compile(&self) -> Result<Model> {
        Ok(match self.function()? {
            Some(module) => tosac::graph::compile(&module, &self.compiling.options())?,
            // SAFETY: with the flag, the user has said that the file is code to be run.
            None if self.compiled => unsafe { Model::load_compiled(&self.model) }?,
            None => Model::load(&self.model, &self.compiling.options())?,
        })
    }

    fn function(&self) -> Result<Option<Module>> {
        match function::spec(&self.model) {
            Some(spec) => function::module(spec, self.dtype, &self.compiling.shape).map(Some),
            None if self.dtype.is_some() => {
                Err(exit::usage("--dtype is for op:NAME; a file has its own types"))
            }
            None => Ok(None),
        }
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Compiling")]
pub struct CompileArguments {
    /// What to compile for. `host` is the best that this machine runs; `interp` is the slow reference
    /// [default: host]
    #[arg(long, value_parser = target_names())]
    pub target: Option<String>,
    /// What writes the machine code [default: native where it exists, unless --cc or --cflags is given]
    #[arg(long, value_enum)]
    pub backend: Option<BackendName>,
    /// The most threads to run on
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=Options::MAX_THREADS as i64))]
    pub threads: u16,
    /// Another shape for an input, such as image=1x96x96x3. A model's only input needs no name
    #[arg(long, value_name = "[NAME=]AxBxC", value_parser = named_shape)]
    pub shape: Vec<(String, Vec<usize>)>,
    /// Whose rounding a quantized .tflite model reproduces
    #[arg(long = "match", value_enum, default_value = "litert")]
    pub matching: Reference,
    /// The signature of a .tflite file to run
    #[arg(long, value_name = "KEY")]
    pub signature: Option<String>,
    /// What to favour [default: size for microcontrollers, else speed]
    #[arg(long, value_enum)]
    pub optimize: Option<Goal>,
    /// Measure a few schedules for each kernel, and keep the fastest in the cache for later runs
    #[arg(long)]
    pub tune: bool,
    /// For --target gpu or opencl: the adapter's number in `tosac doctor`, or part of its name
    /// [default: $TOSAC_ADAPTER, or 0]
    #[arg(long, value_name = "WHICH")]
    pub adapter: Option<String>,
    /// Use less than the adapter offers, such as int64=0,threads=64 [default: $TOSAC_GPU_LIMITS]
    #[arg(long, value_name = "NAME=N,...")]
    pub gpu_limits: Option<String>,
    /// The C backend's compiler [default: $CC, or the first of cc, gcc and clang]
    #[arg(long, value_name = "COMMAND")]
    pub cc: Option<String>,
    /// More flags for the C compiler
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub cflags: Option<String>,
    /// How a Cortex-M target passes and computes floats [default: hard]
    #[arg(long, value_name = "ABI", value_parser = ["hard", "softfp", "soft"])]
    pub float_abi: Option<String>,
    #[command(flatten)]
    pub device: DeviceArguments,
    #[arg(skip)]
    pub expose_variables: bool,
    #[arg(skip = 0_u64)]
    pub random_seed: u64,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum BackendName {
    /// tosac itself, in milliseconds
    Native,
    /// A C compiler
    C,
}

impl From<BackendName> for Backend {
    fn from(name: BackendName) -> Self {
        match name {
            BackendName::Native => Self::Native,
            BackendName::C => Self::C,
        }
    }
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Goal {
    Speed,
    /// The least memory and code
    Size,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Reference {
    /// LiteRT's reference kernels
    Litert,
    /// TensorFlow Lite for Microcontrollers
    Micro,
}

impl Default for CompileArguments {
    /// What an empty command line gives.
    fn default() -> Self {
        let matches =
            <Self as clap::Args>::augment_args(clap::Command::new("tosac")).get_matches_from(["tosac"]);
        clap::FromArgMatches::from_arg_matches(&matches).expect("every argument has a default")
    }
}

impl CompileArguments {
    pub fn options(&self) -> Options {
        let matching = match self.matching {
            Reference::Litert => Match::LiteRt,
            Reference::Micro => Match::Micro,
        };
        let mut options = Options::new().threads(self.threads.into()).matching(matching).tune(self.tune);
        options = options.expose_variables(self.expose_variables).seed(self.random_seed);
        for (name, shape) in &self.shape {
            options = options.shape(name, shape.clone());
        }
        options = self.target.iter().fold(options, Options::target);
        options = self.backend.into_iter().map(Backend::from).fold(options, Options::backend);
        options = self.signature.iter().fold(options, Options::signature);
        options = self.adapter.iter().fold(options, Options::adapter);
        options = self.gpu_limits.iter().fold(options, Options::gpu_limits);
        options = self.cc.iter().fold(options, Options::cc);
        options = match self.optimize {
            Some(Goal::Speed) => options.optimize(Optimize::Speed),
            Some(Goal::Size) => options.optimize(Optimize::Size),
            None => options,
        };
        let float_abi = self.float_abi.iter().map(|abi| format!("-mfloat-abi={abi}"));
        let cflags: Vec<String> = float_abi.chain(self.cflags.clone()).collect();
        options.cflags(cflags.join(" ")).launch(self.device.launch()).on_progress(progress_bar())
    }
}

pub fn target_names() -> clap::builder::PossibleValuesParser {
    let compiled = Target::named().map(|target| target.name);
    ["host".to_owned(), INTERPRETER.to_owned()].into_iter().chain(compiled).into()
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, extents) = text.rsplit_once('=').unwrap_or(("", text));
    let shape: Result<_, _> =
        extents.split_terminator(['x', ',']).map(|extent| extent.trim().parse()).collect();
    Ok((name.to_owned(), shape.map_err(|_| "expected whole numbers, such as 1x96x96x3")?))
}

/// A bar on a terminal's stderr, which appears only once the C compiler starts.
fn progress_bar() -> impl Fn(usize, usize) + Send + Sync {
    let bar = OnceLock::new();
    move |done, steps| {
        let bar = bar.get_or_init(|| {
            let style = ProgressStyle::with_template("{spinner} compiling {bar:24} {pos}/{len} {elapsed}");
            let bar = ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear);
            bar.set_style(style.expect("the template is valid"));
            if !bar.is_hidden() {
                bar.enable_steady_tick(Duration::from_millis(100));
            }
            bar
        });
        bar.set_position(done as u64);
        if done == steps {
            bar.finish_and_clear();
        }
    }
}
