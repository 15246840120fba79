//! Keeps the extender's knowledge up to date.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLockWriteGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use tosac_track::config::Config;
use tosac_track::history::{self, Selection};
use tosac_track::machines::{self, MachineRecord};
use tosac_track::store::{Store, history_edits};
use tosac_track::web;

use super::{Knowledge, Shared};
use crate::cluster::api::{Cluster, Connection};

const DATABASE_POLL: Duration = Duration::from_secs(1);
const TRACKER_POLL: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(5);

/// Where the nodes' noise and baselines come from.
pub enum RecordSource {
    Database(Store),
    /// The address of `tosac track serve`.
    Tracker(String),
}

fn edit(knowledge: &Shared) -> RwLockWriteGuard<'_, Knowledge> {
    knowledge.write().unwrap_or_else(PoisonError::into_inner)
}

impl RecordSource {
    /// `None` if nothing has changed since `seen`.
    fn fetch(&self, seen: &mut Option<i64>) -> Result<Option<HashMap<String, MachineRecord>>> {
        match self {
            Self::Database(store) => store.read(|db| {
                let edits = Some(history_edits(db)?);
                if edits == *seen {
                    return Ok(None);
                }
                let histories = history::load(db, &Config::default(), &Selection::everything())?;
                *seen = edits;
                Ok(Some(machines::records(&histories)))
            }),
            Self::Tracker(url) => {
                #[derive(Deserialize)]
                struct Piece {
                    machines: HashMap<String, MachineRecord>,
                }
                let address = format!("{}/data/machines.json", url.trim_end_matches('/'));
                let fetch = || {
                    let body =
                        web::with_retries(0, || web::fetch(&address))?.context("it is not a tracker")?;
                    anyhow::Ok(Some(serde_json::from_slice::<Piece>(&body)?.machines))
                };
                fetch().with_context(|| format!("cannot fetch the machines' records from {url}"))
            }
        }
    }
}

/// A tracker that is down must not keep pods from being scheduled, so even its first failure only warns.
pub(super) fn follow_records(source: RecordSource, knowledge: Shared, warn: fn(String)) -> Result<()> {
    let pause = if matches!(source, RecordSource::Tracker(_)) { TRACKER_POLL } else { DATABASE_POLL };
    let mut seen = None;
    let mut refresh = move || {
        let start = Instant::now();
        match source.fetch(&mut seen) {
            Ok(records) => records.into_iter().for_each(|records| edit(&knowledge).records = records),
            Err(error) => warn(format!("{error:#}")),
        }
        start.elapsed()
    };
    refresh();
    let keep_refreshing = move || {
        let mut cost = Duration::ZERO;
        loop {
            std::thread::sleep(pause.max(cost * 5));
            cost = refresh();
        }
    };
    std::thread::Builder::new().spawn(keep_refreshing).map(drop).context("cannot start a thread")
}

pub(super) fn follow_nodes(connection: &Connection, knowledge: Shared, warn: fn(String)) -> Result<()> {
    let cluster = Cluster::connect(connection)?;
    let mut version = Some(list_nodes(&cluster, &knowledge)?);
    let keep_watching = move || {
        loop {
            let start = version.take().map_or_else(|| list_nodes(&cluster, &knowledge), Ok);
            match start.and_then(|start| cluster.runtime.block_on(watch_nodes(&cluster, start, &knowledge))) {
                Ok(reached) => version = Some(reached),
                Err(error) => {
                    warn(format!("lost sight of the nodes: {error:#}"));
                    std::thread::sleep(RETRY);
                }
            }
        }
    };
    std::thread::Builder::new().spawn(keep_watching).map(drop).context("cannot start a thread")
}

/// Gives the version to watch from.
fn list_nodes(cluster: &Cluster, knowledge: &Shared) -> Result<String> {
    let api = Api::<Node>::all(cluster.client.clone());
    let list = cluster.call("list nodes", async || api.list(&ListParams::default()).await)?;
    edit(knowledge).nodes = list.items.into_iter().map(|node| (node.name_any(), node.into())).collect();
    Ok(list.metadata.resource_version.unwrap_or_default())
}

/// Applies changes until the server ends the watch, and gives the version reached.
async fn watch_nodes(cluster: &Cluster, mut version: String, knowledge: &Shared) -> Result<String> {
    let api = Api::<Node>::all(cluster.client.clone());
    let mut events = Box::pin(api.watch(&WatchParams::default(), &version.clone()).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                version = node.resource_version().unwrap_or_default();
                edit(knowledge).nodes.insert(node.name_any(), node.into());
            }
            WatchEvent::Deleted(node) => {
                version = node.resource_version().unwrap_or_default();
                edit(knowledge).nodes.remove(&node.name_any());
            }
            WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => bail!("{}", status.message),
        }
    }
    Ok(version)
}
