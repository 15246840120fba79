//! The choices that a user makes about a model.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tosac_runtime::{Cache, Choices};

use crate::device::Launch;
use crate::error::{Error, ErrorKind};

/// The name of the target that generates no code.
pub const INTERPRETER: &str = "interp";

/// Whose results a quantized .tflite model reproduces. The two round some operators differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Match {
    /// LiteRT's reference kernels.
    #[default]
    LiteRt,
    /// TensorFlow Lite for Microcontrollers.
    Micro,
}

/// What to favour where the two conflict. Results do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimize {
    Speed,
    /// The least memory and code.
    Size,
}

/// What turns a model's loops into machine code. Results do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// tosac itself, in milliseconds. It serves x86-64 from AVX2 on, and AArch64.
    Native,
    /// A C compiler, whose results are kept in the cache.
    C,
}

impl std::str::FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "native" => Ok(Self::Native),
            "c" => Ok(Self::C),
            _ => {
                Err(ErrorKind::Options
                    .error(format!("the backend is {name:?}; expected \"native\" or \"c\"")))
            }
        }
    }
}

/// The options that decide which graph a file becomes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub shapes: Vec<(String, Vec<usize>)>,
    pub signature: Option<String>,
    pub matching: Match,
    pub expose_variables: bool,
    pub seed: u64,
}

#[derive(Clone)]
pub(crate) struct Progress(pub Arc<dyn Fn(usize, usize) + Send + Sync>);

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Progress")
    }
}

/// How to compile and run a model. The default is the best code for this machine, on one thread.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) reading: Reading,
    pub(crate) target: Option<String>,
    pub(crate) threads: usize,
    pub(crate) optimize: Option<Optimize>,
    pub(crate) tune: bool,
    pub(crate) backend: Option<Backend>,
    pub(crate) adapter: Option<String>,
    pub(crate) gpu_limits: Option<String>,
    pub(crate) toolchain: Choices,
    pub(crate) launch: Launch,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) progress: Progress,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            reading: Reading::default(),
            target: None,
            threads: 1,
            optimize: None,
            tune: false,
            backend: None,
            adapter: None,
            gpu_limits: None,
            toolchain: Choices::default(),
            launch: Launch::default(),
            cache_dir: None,
            progress: Progress(Arc::new(|_, _| {})),
        }
    }
}

impl Options {
    /// The most threads that one instance may use.
    pub const MAX_THREADS: usize = 256;

    pub fn new() -> Self {
        Self::default()
    }

    /// `host`, `interp`, `generic`, `x86-avx2` and so on.
    pub fn target(self, name: impl Into<String>) -> Self {
        Self { target: Some(name.into()), ..self }
    }

    /// For the targets `gpu` and `opencl`, which need this crate's feature `gpu`: the adapter's number, or part of
    /// its name. The default is `$TOSAC_ADAPTER`, or a discrete GPU before any other.
    pub fn adapter(self, choice: impl Into<String>) -> Self {
        Self { adapter: Some(choice.into()), ..self }
    }

    /// Uses less than the adapter offers, such as `int64=0,threads=64`. The default is `$TOSAC_GPU_LIMITS`.
    pub fn gpu_limits(self, limits: impl Into<String>) -> Self {
        Self { gpu_limits: Some(limits.into()), ..self }
    }

    /// The most threads that each instance uses, the caller's included. Results do not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Compiles for another shape of the input with this name. A model's only input may go unnamed.
    pub fn shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.reading.shapes.push((input.into(), shape.into()));
        self
    }

    /// Runs this signature of a .tflite file, with the signature's names for inputs and outputs.
    pub fn signature(mut self, key: impl Into<String>) -> Self {
        self.reading.signature = Some(key.into());
        self
    }

    /// Chooses the numbers of an ONNX model's random operators. They differ from one run to the next.
    pub fn seed(mut self, seed: u64) -> Self {
        self.reading.seed = seed;
        self
    }

    /// Lets an instance read and set all its variables, which costs a copy of them in each run.
    pub fn expose_variables(mut self, all: bool) -> Self {
        self.reading.expose_variables = all;
        self
    }

    pub fn matching(mut self, reference: Match) -> Self {
        self.reading.matching = reference;
        self
    }

    /// The default is size for microcontrollers, and speed for the rest.
    pub fn optimize(self, goal: Optimize) -> Self {
        Self { optimize: Some(goal), ..self }
    }

    /// Measures a few schedules for each kernel, and keeps the fastest in the cache. Later compilations for as
    /// many threads use them, with or without this option. Results do not depend on it.
    pub fn tune(self, tune: bool) -> Self {
        Self { tune, ..self }
    }

    /// The default is [`Backend::Native`] wherever it exists, unless a C compiler or flags for one are named.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// The C compiler: a path, or a command with a shell's quoting. The default is `$CC`, or a search.
    pub fn cc(mut self, command: impl Into<String>) -> Self {
        self.toolchain.cc = Some(command.into());
        self
    }

    /// More flags for the C compiler, with a shell's quoting.
    pub fn cflags(mut self, flags: impl Into<String>) -> Self {
        self.toolchain.cflags = flags.into();
        self
    }

    /// Where the C backend's libraries and the results of tuning are kept. The default is `$TOSAC_CACHE_DIR`, or the user's cache folder.
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(folder.into()), ..self }
    }

    /// Called, from any thread, with the steps done and the steps in all while the C compiler works.
    pub fn on_progress(self, report: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Progress(Arc::new(report)), ..self }
    }

    /// Where and how to run a model outside this process.
    pub fn launch(self, launch: Launch) -> Self {
        Self { launch, ..self }
    }

    pub(crate) fn cache(&self) -> Option<Cache> {
        Cache::for_user(self.cache_dir.as_deref()).ok()
    }
}

#[doc(hidden)]
impl From<&Options> for Choices {
    fn from(options: &Options) -> Self {
        options.toolchain.clone()
    }
}
