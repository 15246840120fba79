//! The performance lab: profiles, traces, sweeps and the tracker.
//!
//! It parses no command line.
