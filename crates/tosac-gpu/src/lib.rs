//! Adapters, and running a plan's shaders on one.
//!
//! It takes shader text and a plan. It knows no operator, tensor type or model file.

mod adapter;
mod driver;
mod executable;
mod executor;
mod export;
mod fallback;
#[cfg(feature = "drivers")]
mod opencl;
#[cfg(feature = "drivers")]
mod translate;
#[cfg(feature = "drivers")]
mod webgpu;

pub use adapter::{Adapter, adapters};
pub use driver::{Class, Description};
pub use executable::Executable;
pub use executor::Executor;
pub use export::{Format, export};

/// Why shaders could not be built or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this build of tosac has no GPU drivers; build it with the feature `gpu`")]
    NotBuilt,
    /// No adapter, or none that the user's words pick.
    #[error("{0}")]
    NoAdapter(String),
    #[error("the GPU has too little memory: {0}")]
    Memory(String),
    #[error("the GPU was lost ({0}); load the model again to use it")]
    Lost(String),
    #[error("the GPU's driver failed to {action}: {cause}")]
    Driver { action: &'static str, cause: String },
    #[error(
        "a GPU cannot be used after a fork from a process that had opened one; start processes by spawning them"
    )]
    Forked,
    /// From a kernel that falls back to the CPU, or from a check that the model makes on its own data.
    #[error(transparent)]
    Host(#[from] tosac_runtime::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
