//! `tosac completions`.

use anyhow::Result;
use clap::CommandFactory;

use crate::exit::Outcome;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "tosac", &mut script);
    output::write(&script)?;
    Ok(Outcome::Success)
}
