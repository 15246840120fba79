//! The tosac command.
//!
//! It owns arguments, files and tables, and holds no compiler logic.

mod commands;
mod data;
mod deadline;
mod device;
mod embed;
pub mod exit;
mod function;
#[cfg(feature = "lab")]
mod lab;
mod listing;
mod model;
mod numbers;
mod onnx;
pub mod output;
pub mod staged;
pub mod table;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::Parser;

/// Compile and run neural networks with the reference's exact bits.
#[derive(Parser)]
#[command(name = "tosac", bin_name = "tosac", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

static OWN_COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

/// Says how to start the command again, for a host such as Python whose executable is not `tosac`.
pub fn set_own_command(words: Vec<OsString>) {
    OWN_COMMAND.get_or_init(|| words);
}

fn own_command() -> std::io::Result<Vec<OsString>> {
    OWN_COMMAND.get().cloned().map_or_else(|| Ok(vec![std::env::current_exe()?.into()]), Ok)
}

/// Runs the command and returns its exit status: 0 success, 1 a failure or finding, 2 wrong usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match Arguments::try_parse_from(arguments) {
        Ok(arguments) => exit::status(arguments.command.run()),
        Err(error) => {
            // Help that cannot be written has no reader to complain to.
            let _ = error.print();
            if error.use_stderr() { exit::USAGE } else { 0 }
        }
    }
}
