//! The performance lab: profiles, traces, sweeps and the tracker.
//!
//! It parses no command line.

pub mod git;
pub mod machine;
pub mod profile;
pub mod store;
pub mod table;
