//! `sweep extender`, which serves the scheduler.

use std::net::{IpAddr, TcpListener};
use std::path::Path;

use anyhow::{Context, Result};
use tosac_lab::cluster::extender::{self, RecordSource};
use tosac_track::store::Store;

use super::Address;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// The address to listen on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port; 0 picks a free one
    #[arg(long, default_value = "8643")]
    port: u16,
    /// Take the nodes' records from this tracker instead of the database
    #[arg(long, value_name = "URL")]
    tracker: Option<String>,
    /// Turn down nodes whose timings vary from run to run by more than this
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = crate::numbers::percent)]
    max_noise: f64,
    /// Watch the cluster's nodes, so that a request with only names is judged in full
    #[arg(long)]
    watch_nodes: bool,
    #[command(flatten)]
    address: Address,
}

pub fn serve(arguments: Arguments, db: &Path) -> Result<()> {
    let Arguments { host, port, tracker, max_noise, watch_nodes, address } = arguments;
    let records = match tracker {
        Some(url) => RecordSource::Tracker(url),
        None if db.exists() => RecordSource::Database(Store::open(db)?),
        None => {
            output::note(format!("there is no database at {}, so no node has a record", db.display()));
            RecordSource::Database(Store::in_memory()?)
        }
    };
    let cluster = (watch_nodes || address.kubeconfig.is_some() || address.context.is_some())
        .then(|| address.connection());
    let listener =
        TcpListener::bind((host, port)).with_context(|| format!("cannot listen on port {port} of {host}"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let warn = |warning: String| output::note(printable(&warning));
    extender::serve(
        listener,
        extender::Options { records, cluster, max_noise },
        || drop(output::print(url)),
        warn,
    )
}
