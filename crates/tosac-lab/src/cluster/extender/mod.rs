//! A scheduler extender for what stock rules cannot know: how quiet each node has been, and which
//! nodes measured the baseline.
//!
//! Requests are answered from memory. Threads of their own keep that up to date.

mod decide;
mod sources;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, RwLock};

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{get, post};
use tosac_track::http::{self, Refusal, Reply, blocking, json_reply};
use tosac_track::machines::MachineRecord;

pub use sources::RecordSource;

use super::api::Connection;
use super::placement::NodeFacts;

/// Whole Node objects of a large cluster come to tens of megabytes.
const MAX_BODY_BYTES: usize = 256 << 20;

pub struct Options {
    pub records: RecordSource,
    /// For watching nodes. Without it, a request that gives only names is judged by name and noise.
    pub cluster: Option<Connection>,
    /// Percent. Noisier nodes get no timing shard.
    pub max_noise: f64,
}

/// What is known of the nodes, by name.
#[derive(Default)]
struct Knowledge {
    records: HashMap<String, MachineRecord>,
    nodes: HashMap<String, NodeFacts>,
    max_noise: f64,
}

type Shared = Arc<RwLock<Knowledge>>;

/// Serves until Ctrl-C or SIGTERM. `warn` hears of sources that fail; their last answer stays in use.
pub fn serve(listener: TcpListener, options: Options, ready: impl FnOnce(), warn: fn(String)) -> Result<()> {
    let knowledge = Arc::new(RwLock::new(Knowledge { max_noise: options.max_noise, ..Knowledge::default() }));
    sources::follow_records(options.records, Arc::clone(&knowledge), warn)?;
    if let Some(connection) = &options.cluster {
        sources::follow_nodes(connection, Arc::clone(&knowledge), warn)?;
    }
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/filter", post(|state, request| answer(state, request, Knowledge::filter)))
        .route("/prioritize", post(|state, request| answer(state, request, Knowledge::prioritize)));
    ready();
    http::serve(listener, routes.with_state(knowledge))
}

async fn answer(
    State(knowledge): State<Shared>,
    request: Request,
    verb: fn(&Knowledge, &[u8]) -> Result<String>,
) -> Reply {
    let body = http::read_body(request, MAX_BODY_BYTES).await?;
    blocking(move || {
        let knowledge = knowledge.read().unwrap_or_else(std::sync::PoisonError::into_inner);
        verb(&knowledge, &body).map(json_reply).map_err(Refusal::of_input)
    })
    .await
}
