//! The loop IR, schedules, the memory plan and the printers.
//!
//! It knows no file format, thread or toolchain, and does no I/O.

pub mod plan;
