//! The subcommands. Each has a module with its `Arguments` and a `run` that takes them.

mod bench;
mod check;
mod completions;
mod inspect;
mod run;

// The lab's commands: each of their lines in this file carries `#[cfg(feature = "lab")]`.

use anyhow::Result;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a model on files, or on random data
    Run(run::Arguments),
    /// Show a model's inputs, outputs, operators and memory
    Inspect(inspect::Arguments),
    /// Time a model
    Bench(bench::Arguments),
    /// Compare a target with the interpreter, and name the first layer that differs
    Check(check::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Run(arguments) => run::run(arguments),
            Self::Inspect(arguments) => inspect::run(arguments),
            Self::Bench(arguments) => bench::run(arguments),
            Self::Check(arguments) => check::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
        }
    }
}
