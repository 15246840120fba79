//! The performance lab: profiles, traces, sweeps and the tracker.
//!
//! It parses no command line.

mod child;
#[cfg(feature = "cluster")]
pub mod cluster;
pub mod dashboard;
pub mod git;
mod http;
pub mod machine;
pub mod profile;
pub mod record;
pub mod store;
pub mod sweep;
pub mod table;
pub mod trace;
pub mod track;
pub mod ttperf;
