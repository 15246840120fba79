//! Runs and measures compiled models on emulators and devices.
//!
//! It links a model's standalone C with a small runner, starts that on the device, and exchanges inputs,
//! outputs and counts with it. It knows no operator, tensor type or model file.

mod board;
mod connection;
mod device;
mod protocol;
mod runner;
mod session;
mod unit;

use std::sync::Arc;

pub use device::Device;
pub use protocol::{Probe, Reply};
pub use runner::{Runner, Standalone};
pub use session::Session;
pub use unit::{Unit, show_count};

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,
    /// Includes what the device and its tools write to stderr.
    Warning,
    /// Includes what the device prints.
    Info,
    /// Includes the launcher's own commands.
    Debug,
}

/// Receives each line of the device's log.
pub type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// Why a model could not be run on a device.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The device's name is wrong, or it cannot run this target.
    #[error("{0}")]
    Unsuitable(String),
    #[error(transparent)]
    Toolchain(#[from] tosac_runtime::Error),
    /// The device crashed, hung or was lost.
    #[error("{0}")]
    Device(String),
    /// A check that the model makes on its own data failed. This is the status of its C function.
    #[error("the model stopped with status {0}")]
    Status(u32),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
