//! Compiling for this machine.
//!
//! For the C backend, the cache has two levels. A model file leads straight to its plan, its constants and the key of its
//! library, which skips the whole compiler. A library is keyed by its C text, so models that differ only
//! in their weights share it. Each number of threads has an entry of its own, and so has a tuned model.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tosac_codegen::plan::Plan;
use tosac_codegen::{Constants, Program};
use tosac_ir::Module;
use tosac_runtime::{Executable, Key, Library};
use tosac_target::Target;

use crate::backend::Maker;
use crate::code::{Code, Compiled};
use crate::device::Probes;
use crate::interface::Interface;
use crate::program::with_variants;
use crate::{Options, Result, source, state, tune};

/// The first line of a model's entry in the cache. The constants follow it.
#[derive(Serialize, Deserialize)]
struct Entry {
    interface: Interface,
    plan: Plan,
    library: [u8; 32],
}

impl Entry {
    fn into_compiled(
        self,
        library: Library,
        constants: Constants,
        target: &Target,
        threads: usize,
    ) -> Result<Compiled> {
        let (inputs, outputs) = self.interface.sizes();
        let code = Code::Native(Arc::new(Executable::new(library, self.plan, constants, inputs, outputs)?));
        Ok(Compiled {
            interface: Arc::new(self.interface),
            code,
            target: target.name.clone(),
            threads,
            cached: false,
        })
    }
}

pub(crate) fn compile_file(bytes: &[u8], maker: &Maker, options: &Options) -> Result<Compiled> {
    let parsed = |key| {
        let module = source::parse(bytes, &options.reading)?;
        let (module, interface) = state::expose(&module, options.reading.expose_variables)?;
        compile(&module, interface, maker, options, key)
    };
    let Maker::C(toolchain) = maker else { return parsed(None) };
    let target = maker.target();
    let setting = (
        env!("TOSAC_BUILD"),
        &options.reading,
        options.optimize,
        options.threads,
        target,
        toolchain.identity(),
    );
    let key = Key::of([format!("model {setting:?}").as_bytes(), bytes]);
    let untuned = || from_cache(key, target, options).filter(|_| !options.tune);
    match from_cache(tuned_key(key), target, options).or_else(untuned) {
        Some(model) => Ok(model),
        None => parsed(Some(key)),
    }
}

fn tuned_key(key: Key) -> Key {
    Key::of([b"tuned".as_slice(), &key.to_bytes()])
}

fn from_cache(key: Key, target: &Target, options: &Options) -> Option<Compiled> {
    let cache = options.cache()?;
    let stored = cache.get(key)?;
    let (line, constants) = stored.split_at(stored.iter().position(|&byte| byte == b'\n')? + 1);
    let entry: Entry = serde_json::from_slice(line).ok()?;
    let library = Library::from_cache(&cache, Key::from_bytes(entry.library))?;
    let constants = Constants::copied(constants.to_vec()).ok()?;
    let model = entry.into_compiled(library, constants, target, options.threads).ok()?;
    Some(Compiled { cached: true, ..model })
}

/// With a key, the whole model is left in the cache under it.
pub(crate) fn compile(
    module: &Module,
    interface: Interface,
    maker: &Maker,
    options: &Options,
    key: Option<Key>,
) -> Result<Compiled> {
    let target = maker.target();
    let (mut program, mut key) = (with_variants(module, target, options, Probes::None, &[])?, key);
    let mut draft = maker.draft(&program);
    if let Some(winners) = tune::winners(module, &program, &draft, maker, options)? {
        program = with_variants(module, target, options, Probes::None, &winners)?;
        (program.plan.tuned, draft) = (true, maker.draft(&program));
        key = key.map(tuned_key);
    }
    let (library, library_key) = (draft.load(options)?, draft.key());
    let Program { plan, constants, .. } = program;
    let entry = Entry { interface, plan, library: library_key.to_bytes() };
    if let Some(key) = key
        && let (Some(cache), Ok(line)) = (options.cache(), serde_json::to_vec(&entry))
    {
        cache.put(key, &[vec![&line[..], b"\n"], constants.parts()].concat());
    }
    entry.into_compiled(library, constants, target, options.threads)
}
