//! Toolchains, the cache, loading and worker threads.
//!
//! It takes machine code or C text, and a plan, and runs them. It knows no operator, tensor type or model file.

mod build;
mod cache;
mod compiler;
mod cross;
mod executor;
mod flatten;
mod folder;
mod library;
mod memory;
mod pages;
mod pool;
mod profile;
pub mod saved;
mod sharing;
mod toolchain;

pub use build::{Build, Progress};
pub use cache::{Cache, Key};
pub use compiler::{Compiler, Family, split_words};
pub use executor::{Executable, Executor, Workspace};
pub use folder::WorkFolder;
pub use library::Library;
pub use profile::{CallProfile, LoopProfile, Profile, Span};
pub use toolchain::{Choices, LAST_FLAGS, Toolchain};

/// Why kernels could not be built, loaded or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no C compiler found (tried {tried}); install {packages}, or name one with --cc")]
    NoCompiler { tried: String, packages: &'static str },
    #[error("cannot use the C compiler `{command}`: {reason}")]
    BadCompiler { command: String, reason: String },
    #[error("cannot split `{0}` into words: a quote is not closed")]
    Quoting(String),
    #[error("`{command}` failed ({status}):\n{log}")]
    Compile { command: String, status: String, log: String },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: std::io::Error },
    #[error("cannot load the compiled kernels: {0}")]
    Load(String),
    /// The file of a compiled model cannot be used.
    #[error("{0}")]
    Saved(String),
    /// A check that the model makes on its own data failed.
    #[error("{0}")]
    Assertion(String),
}

impl Error {
    /// For `map_err`: what could not be done, such as `write m.c`.
    pub fn io(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
