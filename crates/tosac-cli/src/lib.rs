//! The tosac command.
//!
//! It owns arguments, files and tables, and holds no compiler logic.

mod commands;
mod data;
pub mod exit;
mod function;
mod model;
pub mod output;
pub mod table;

use std::ffi::OsString;

use clap::Parser;

/// Compile and run neural networks with the reference's exact bits.
#[derive(Parser)]
#[command(name = "tosac", bin_name = "tosac", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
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
