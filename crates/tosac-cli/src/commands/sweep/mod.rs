//! `tosac sweep`: testing and timing many operator configurations, and judging how many are tested.

#[cfg(feature = "cluster")]
mod cluster;
mod coverage;
mod report;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use tosac_lab::database;
use tosac_lab::sweep::{self, Results};

use crate::exit::Outcome;
use crate::lab::{self, Database};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check and time each traced configuration, or each case of a grid
    Run(Box<run::Arguments>),
    /// Compare what the tests ran with what the traced models use
    Coverage(Box<coverage::Arguments>),
    /// Write a sweep's results as JSON
    Export {
        /// The sweep's id [default: the newest]
        id: Option<String>,
        /// Where to write them
        #[arg(long, short, value_name = "FILE", default_value = "-")]
        output: PathBuf,
    },
    /// Store exported results, such as those of shards. Known ones are passed over
    Import {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Run one case for `sweep run`
    #[command(hide = true)]
    Case { job: PathBuf },
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let db = &arguments.database.db;
    match arguments.command {
        Command::Run(arguments) => return run::run(&arguments, db),
        Command::Coverage(arguments) => return coverage::run(&arguments, db),
        Command::Export { id, output } => {
            let results =
                database::open_existing(db)?.read(|db| sweep::export(db, &id.unwrap_or_default()))?;
            lab::stream_to(&output, |out| results.write(out))?;
        }
        Command::Import { files } => {
            let all: Vec<Results> = files.iter().map(|path| Results::read(path)).collect::<Result<_>>()?;
            let new: usize =
                database::open(db)?.write(|db| all.iter().map(|results| sweep::import(db, results)).sum())?;
            let count: usize = all.iter().map(|file| file.results.len()).sum();
            output::print(format!("{count} results; {new} are new"))?;
        }
        #[cfg(feature = "cluster")]
        Command::Cluster(command) => return command.run(db),
        Command::Case { job } => sweep::work(&job)?,
    }
    Ok(Outcome::Success)
}
