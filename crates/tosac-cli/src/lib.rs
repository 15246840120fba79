//! The tosac command.
//!
//! It owns arguments, files and tables, and holds no compiler logic.

use std::ffi::OsString;

use clap::Parser;

/// Compile and run neural networks with the reference's exact bits.
#[derive(Parser)]
#[command(name = "tosac", version)]
struct Arguments {}

/// Runs the command and returns its exit status: 0 success, 1 a failure or finding, 2 wrong usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments {} = Arguments::parse_from(arguments);
    0
}
