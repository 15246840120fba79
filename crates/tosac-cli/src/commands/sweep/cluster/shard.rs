//! `sweep shard`, which a pod runs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tosac_lab::cluster::worker::{self, Outbox};
use tosac_lab::cluster::{Cluster, Connection};

use crate::lab;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    spec: PathBuf,
    #[arg(long, env = "JOB_COMPLETION_INDEX")]
    index: usize,
    #[arg(long)]
    upload: Option<String>,
    #[arg(long)]
    jobs: Option<usize>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let variable = |name: &str| std::env::var(name).with_context(|| format!("cannot read ${name}"));
    let spec = worker::read_shard(&arguments.spec, arguments.index)?;
    let outbox = match arguments.upload {
        Some(url) => Outbox::Tracker { url, token: variable("TOSAC_TOKEN")?.trim().to_owned() },
        None => {
            let connection =
                Connection { namespace: Some(variable("TOSAC_NAMESPACE")?), ..Connection::default() };
            Outbox::ConfigMaps {
                job_uid: variable("TOSAC_JOB_UID")?,
                cluster: Box::new(Cluster::connect(&connection)?),
            }
        }
    };
    worker::run(&spec, &lab::runner(arguments.jobs)?, &outbox, |result| {
        output::note(printable(&format!("{}: {}", result.verdict, result.case.name)));
    })
}
