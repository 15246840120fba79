//! The dashboard over HTTP.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::Html;
use axum::routing::{get, post, put};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::access::{Access, MayWrite, check_origin, check_token};
use super::{ASSET_FOLDER, ASSETS, PAGE, Site};
use crate::findings::{self, Acknowledgement, Conflict, Seen};
use crate::http::{self, Refusal, Reply, blocking, json_reply};
use crate::store::Store;
use crate::{Extension, import};

/// Room for a note, and for an alert about a hundred thousand benchmarks.
const MAX_HANDLING_BODY: usize = 4 << 20;

pub struct ServerOptions {
    pub database: PathBuf,
    pub max_upload_bytes: usize,
}

struct Server {
    site: Mutex<Site>,
    /// Writes have a connection of their own, so that pages load during a large upload.
    writer: Mutex<Store>,
    options: ServerOptions,
    extension: &'static dyn Extension,
}

type Shared = State<Arc<Server>>;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves until Ctrl-C or SIGTERM. `ready` is called once the history is analysed.
pub fn serve(
    mut site: Site,
    listener: TcpListener,
    access: Access,
    options: ServerOptions,
    ready: impl FnOnce(),
) -> Result<()> {
    site.refresh()?;
    let (access, writer) = (Arc::new(access), Mutex::new(Store::open(&options.database)?));
    let server = Server { extension: site.extension, site: Mutex::new(site), writer, options };
    let mut routes = Router::new()
        .route("/data/{name}", get(data))
        .route("/api/upload", post(upload))
        .route("/api/sweeps/{id}", get(sweep_results))
        .route("/api/alerts/{run}/acknowledgement", put(acknowledge).delete(acknowledge))
        .route_layer(from_fn_with_state(Arc::clone(&access), check_token))
        .with_state(Arc::new(server))
        // These hold no results. The page must load for anyone, to ask for the token.
        .route("/", get(Html(PAGE)))
        .route("/healthz", get("ok\n"));
    for (name, media_type, contents) in ASSETS {
        let asset = get(([(header::CONTENT_TYPE, media_type)], contents));
        routes = routes.route(&format!("/{ASSET_FOLDER}/{name}"), asset);
    }
    ready();
    http::serve(listener, routes.layer(from_fn_with_state(access, check_origin)))
}

async fn data(State(server): Shared, Path(name): Path<String>, request: Request) -> Reply {
    let may_write = matches!(request.extensions().get(), Some(MayWrite(true)));
    blocking(move || {
        let (mut site, name) = (locked(&server.site), name.trim_end_matches(".json"));
        // Only these two move on to a newer state, so that a page can finish loading the one it began.
        if matches!(name, "index" | "machines") {
            site.refresh()?;
        }
        let piece = site.piece(name)?;
        let mut piece = piece.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "there is no such data"))?;
        if name == "index" {
            piece["may_write"] = may_write.into();
        }
        Ok(json_reply(piece.to_string()))
    })
    .await
}

async fn upload(State(server): Shared, Query(query): Query<import::Query>, request: Request) -> Reply {
    let body = http::read_body(request, server.options.max_upload_bytes).await?;
    blocking(move || {
        let config = locked(&server.site).config.clone();
        let ours = import::Options { extension: server.extension, config, ..Default::default() };
        let options = query.options(ours).map_err(Refusal::of_input)?;
        let mut batch = import::read_bytes("the upload", &body, &options).map_err(Refusal::of_input)?;
        let mut writer = locked(&server.writer);
        let stored = writer.write(|db| import::store_all(db, std::slice::from_mut(&mut batch), &options));
        let recorded = stored.map_err(Refusal::of_input)?.pop();
        Ok(json_reply(
            json!({"format": batch.format, "recorded": recorded, "warnings": batch.warnings}).to_string(),
        ))
    })
    .await
}

async fn sweep_results(State(server): Shared, Path(id): Path<String>) -> Reply {
    blocking(move || {
        let results = locked(&server.site).store.read(|db| server.extension.sweep(db, &id));
        Ok(json_reply(results.map_err(Refusal::of_lookup)?.to_string()))
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Handling {
    note: String,
    /// As the sender saw them. By default they are those that `track acknowledge RUN` would take.
    findings: Option<Vec<Seen>>,
}

async fn acknowledge(State(server): Shared, Path(run): Path<i64>, request: Request) -> Reply {
    let reopens = request.method() == Method::DELETE;
    let body = http::read_body(request, MAX_HANDLING_BODY).await?;
    blocking(move || {
        let Handling { note, findings } = match &body[..] {
            [] => Handling::default(),
            json => serde_json::from_slice(json).map_err(|error| Refusal::of_input(error.into()))?,
        };
        let seen = match findings {
            Some(seen) => seen,
            None => {
                let mut site = locked(&server.site);
                site.refresh()?;
                findings::to_handle(&site.review.of_run(run), reopens)
            }
        };
        if seen.is_empty() {
            return Err(Refusal::of_input(anyhow!("run {run} has no alert")));
        }
        let acknowledgement = (!reopens).then(|| Acknowledgement { date: Timestamp::now(), note });
        match locked(&server.writer).write(|db| findings::acknowledge(db, &seen, acknowledgement.as_ref())) {
            Ok(()) => Ok(json_reply(json!({"acknowledged": acknowledgement}).to_string())),
            Err(error) if error.is::<Conflict>() => {
                Err(Refusal::new(StatusCode::CONFLICT, error.to_string()))
            }
            Err(error) => Err(Refusal::of_input(error)),
        }
    })
    .await
}
