//! Compiling for this machine, through the cache.
//!
//! The cache has two levels. A model file leads straight to its plan, its constants and the key of its
//! library, which skips the whole compiler. A library is keyed by its C text, so models that differ only
//! in their weights share it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tosac_codegen::Program;
use tosac_codegen::plan::Plan;
use tosac_ir::Module;
use tosac_runtime::{Build, Executable, Key, Library, Toolchain};
use tosac_target::Target;

use crate::generate::{Probes, generate};
use crate::model::{Code, Interface};
use crate::{Model, Options, Result, source};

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
        let (inputs, outputs) = self.interface.sizes();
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

pub(crate) fn compile_file(bytes: &[u8], toolchain: &Toolchain, options: &Options) -> Result<Model> {
    let target = &toolchain.target;
    let setting = (env!("TOSAC_BUILD"), &options.reading, options.optimize, target, toolchain.identity());
    let key = Key::of([format!("model {setting:?}").as_bytes(), bytes]);
    match from_cache(key, target, options) {
        Some(model) => Ok(model),
        None => compile(&source::parse(bytes, &options.reading)?, toolchain, options, Some(key)),
    }
}

fn from_cache(key: Key, target: &Target, options: &Options) -> Option<Model> {
    let cache = options.cache()?;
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
    let Toolchain { target, compiler, flags, .. } = toolchain;
    let program = generate(module, target, options, Probes::None)?;
    let sources = program.kernel_sources();
    let build = Build { compiler, flags, prelude: &sources.prelude, kernels: &sources.kernels };
    let Program { plan, constants, .. } = program;
    let cache = options.cache();
    let library = build.load(cache.as_ref(), &*options.progress.0)?;
    let entry = Entry { interface: Interface::of(module), plan, library: build.key().to_bytes() };
    if let (Some(cache), Some(key), Ok(line)) = (cache, key, serde_json::to_vec(&entry)) {
        cache.put(key, &[&line, b"\n", &constants]);
    }
    entry.into_model(library, &constants, target, options.threads)
}
