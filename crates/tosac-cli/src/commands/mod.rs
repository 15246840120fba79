//! The subcommands. Each has a module with its `Arguments` and a `run` that takes them.

mod completions;

// The lab's commands: each of their lines in this file carries `#[cfg(feature = "lab")]`.

use anyhow::Result;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Completions(arguments) => completions::run(arguments),
        }
    }
}
