//! The performance lab's instruments: profiles, traces and sweeps, here or on a cluster.
//!
//! Their results go to `tosac-track`, which keeps the history. It parses no command line.

#[cfg(feature = "cluster")]
pub mod cluster;
pub mod database;
pub mod profile;
pub mod record;
pub mod sweep;
pub mod trace;
mod tracking;
pub mod ttperf;

pub use tracking::Lab;
