//! Compiling for this machine, through the cache.
//!
//! The cache has two levels. A model file leads straight to its plan, its constants and the key of its
//! library, which skips the whole compiler. A library is keyed by its C text, so models that differ only
//! in their weights share it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tosac_codegen::plan::Plan;
use tosac_codegen::{KernelSources, Program};
use tosac_ir::Module;
use tosac_runtime::{Build, Cache, Compiler, Executable, Key, Library, split_words};
use tosac_target::Target;

use crate::model::{Code, INTERPRETER, Interface};
use crate::{ErrorKind, Model, Options, Result, TensorInfo, source};

/// Come after the user's flags, which must not change a result.
const EXACT_FLAGS: [&str; 3] = ["-fno-fast-math", "-fno-math-errno", "-ffp-contract=off"];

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

/// A target, and the C compiler and flags that build for it.
pub struct Toolchain {
    pub target: Target,
    pub compiler: Compiler,
    pub flags: Vec<String>,
}

impl Toolchain {
    pub fn new(target: Target, options: &Options) -> tosac_runtime::Result<Self> {
        let compiler = Compiler::for_host(options.cc.as_deref())?;
        let mut flags = [target.c_flags.clone(), split_words(&options.cflags)?].concat();
        flags.extend(EXACT_FLAGS.map(String::from));
        Ok(Self { target, compiler, flags })
    }
}

/// The first line of a model's entry in the cache. The constants follow it.
#[derive(Serialize, Deserialize)]
struct Entry {
    interface: Interface,
    plan: Plan,
    library: [u8; 32],
}

impl Entry {
    fn into_model(
        self,
        library: Library,
        constants: &[u8],
        target: &Target,
        threads: usize,
    ) -> Result<Model> {
        let sizes = |ends: &[TensorInfo]| ends.iter().map(|info| info.ty.bytes()).collect();
        let (inputs, outputs) = (sizes(&self.interface.inputs), sizes(&self.interface.outputs));
        let code = Code::Native(Arc::new(Executable::new(library, self.plan, constants, inputs, outputs)?));
        Ok(Model {
            interface: Arc::new(self.interface),
            code,
            target: target.name.clone(),
            threads,
            cached: false,
        })
    }
}

fn open_cache(options: &Options) -> Option<Cache> {
    Cache::for_user(options.cache_dir.as_deref()).ok()
}

pub(crate) fn compile_file(bytes: &[u8], toolchain: &Toolchain, options: &Options) -> Result<Model> {
    let Toolchain { target, compiler, flags } = toolchain;
    let setting = (env!("TOSAC_BUILD"), &options.reading, target, compiler.identity(), flags);
    let key = Key::of([format!("model {setting:?}").as_bytes(), bytes]);
    match from_cache(key, target, options) {
        Some(model) => Ok(model),
        None => compile(&source::parse(bytes, &options.reading)?, toolchain, options, Some(key)),
    }
}

fn from_cache(key: Key, target: &Target, options: &Options) -> Option<Model> {
    let cache = open_cache(options).filter(|_| target.runs_here())?;
    let stored = cache.get(key)?;
    let (line, constants) = stored.split_at(stored.iter().position(|&byte| byte == b'\n')? + 1);
    let entry: Entry = serde_json::from_slice(line).ok()?;
    let library = Library::from_cache(&cache, Key::from_bytes(entry.library))?;
    let model = entry.into_model(library, constants, target, options.threads).ok()?;
    Some(Model { cached: true, ..model })
}

/// With a key, the whole model is left in the cache under it.
pub(crate) fn compile(
    module: &Module,
    toolchain: &Toolchain,
    options: &Options,
    key: Option<Key>,
) -> Result<Model> {
    let Toolchain { target, compiler, flags } = toolchain;
    if !target.runs_here() {
        let message =
            format!("this machine's processor lacks the instructions of the target {}", target.name);
        return Err(ErrorKind::Options.error(message));
    }
    let program = tosac_codegen::compile(module, target, &tosac_codegen::Options::default())
        .map_err(|error| ErrorKind::Model.error(error))?;
    let (KernelSources { prelude, kernels }, Program { plan, constants, .. }) =
        (program.kernel_sources(), program);
    let build = Build { compiler, flags, prelude: &prelude, kernels: &kernels };
    let cache = open_cache(options);
    let library = build.load(cache.as_ref(), &*options.progress.0)?;
    let entry = Entry { interface: Interface::of(module), plan, library: build.key().to_bytes() };
    if let (Some(cache), Some(key), Ok(line)) = (cache, key, serde_json::to_vec(&entry)) {
        cache.put(key, &[&line, b"\n", &constants]);
    }
    entry.into_model(library, &constants, target, options.threads)
}
