//! A program's kernels, as code in this process.

use tosac_codegen::Program;
use tosac_runtime::{Key, Library, Toolchain};

use crate::{Options, Result};

/// The name of a program's kernels in the cache.
pub(crate) fn library_key(program: &Program, toolchain: &Toolchain) -> Key {
    toolchain.build(&program.kernel_sources()).key()
}

/// A program's kernels, built or from the cache, and their name there.
pub(crate) fn library(program: &Program, toolchain: &Toolchain, options: &Options) -> Result<(Library, Key)> {
    let sources = program.kernel_sources();
    let build = toolchain.build(&sources);
    Ok((build.load(options.cache().as_ref(), &*options.progress.0)?, build.key()))
}
