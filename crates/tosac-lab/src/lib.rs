//! The performance lab: profiles, traces, sweeps and the tracker.
//!
//! It parses no command line.

mod child;
pub mod git;
pub mod machine;
pub mod profile;
pub mod record;
pub mod store;
pub mod sweep;
pub mod table;
pub mod trace;
pub mod ttperf;
