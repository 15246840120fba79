//! Sweeps on Kubernetes: `sweep run --cluster`, `attach`, `cancel`, `extender` and the pods' `shard`.

mod extender;
mod gather;
mod shard;
mod submit;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gather::Gathering;
pub use submit::{Common, RunArguments};
use tosac_lab::cluster::{Cluster, Connection};
use tosac_lab::database;
use tosac_lab::sweep;

use super::report::report;
use crate::exit::Outcome;

const HEADING: &str = "Kubernetes";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow a sweep that runs on Kubernetes, and gather its results
    Attach {
        /// The sweep's id [default: the only one in the namespace]
        id: Option<String>,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        gathering: Gathering,
        /// Print the results as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a sweep from Kubernetes, with any results that were not gathered
    Cancel {
        /// The sweep's id
        id: String,
        #[command(flatten)]
        address: Address,
    },
    /// Serve a scheduler extender that prefers quiet nodes for shards
    Extender(extender::Arguments),
    /// Run one shard inside its pod
    #[command(hide = true)]
    Shard(shard::Arguments),
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Address {
    /// The kubeconfig [default: $KUBECONFIG, a pod's own account, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
}

impl Address {
    fn connection(&self) -> Connection {
        Connection {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
        }
    }

    fn connect(&self) -> Result<Cluster> {
        Cluster::connect(&self.connection())
    }
}

impl Command {
    pub fn run(self, db: &Path) -> Result<Outcome> {
        match self {
            Self::Attach { id, address, gathering, json } => {
                let cluster = address.connect()?;
                let spec = cluster.spec(&id.map_or_else(|| only_sweep(&cluster), Ok)?)?;
                let mut store = database::open(db)?;
                store.write(|db| {
                    sweep::import(db, &sweep::Results { sweep: spec.sweep.clone(), results: Vec::new() })
                })?;
                gathering.gather(&cluster, &mut store, &spec)?;
                return report(&store, &spec, db, json);
            }
            Self::Cancel { id, address } => {
                let cluster = address.connect()?;
                ensure!(cluster.sweeps()?.contains(&id), "the namespace holds no sweep {id:?}");
                cluster.remove(&id)?;
            }
            Self::Extender(arguments) => extender::serve(arguments, db)?,
            Self::Shard(arguments) => shard::run(arguments)?,
        }
        Ok(Outcome::Success)
    }
}

fn only_sweep(cluster: &Cluster) -> Result<String> {
    match cluster.sweeps()?.as_slice() {
        [] => bail!("the namespace holds no sweep"),
        [only] => Ok(only.clone()),
        several => bail!("the namespace holds the sweeps {}; name one", several.join(", ")),
    }
}
