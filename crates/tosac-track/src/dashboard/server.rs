//! The dashboard over HTTP. Anyone who can connect may read; writing takes the token.

use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post, put};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::{ASSETS, PAGE, Site};
use crate::findings::{self, Acknowledgement};
use crate::http::{self, Refusal, Reply, blocking, json_reply};
use crate::store::Store;
use crate::{Extension, digest, import, web};

const MAX_NOTE_BODY: usize = 16 << 10;
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct ServerOptions {
    pub database: PathBuf,
    pub token: String,
    pub max_upload_bytes: usize,
}

struct Server {
    site: Mutex<Site>,
    /// Writes have a connection of their own, so that pages load during a large upload.
    writer: Mutex<Store>,
    options: ServerOptions,
    extension: &'static dyn Extension,
    on_loopback: bool,
}

type Shared = State<Arc<Server>>;

/// A token from the system's random source.
pub fn new_token() -> Result<String> {
    let mut bytes = [0; 32];
    let random = web::cryptography().secure_random;
    random.fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(digest(bytes, 32))
}

/// Serves until Ctrl-C or SIGTERM. `ready` is called once the history is analysed.
pub fn serve(
    mut site: Site,
    listener: TcpListener,
    options: ServerOptions,
    ready: impl FnOnce(),
) -> Result<()> {
    site.refresh()?;
    let server = Arc::new(Server {
        extension: site.extension,
        site: Mutex::new(site),
        writer: Mutex::new(Store::open(&options.database)?),
        on_loopback: listener.local_addr()?.ip().is_loopback(),
        options,
    });
    let mut routes = Router::new()
        .route("/", get(Html(PAGE)))
        .route("/healthz", get("ok\n"))
        .route("/data/{name}", get(data))
        .route("/api/upload", post(upload))
        .route("/api/sweeps/{id}", get(sweep_results))
        .route("/api/alerts/{run}/acknowledgement", put(acknowledge).delete(acknowledge));
    for (name, media_type, contents) in ASSETS {
        routes = routes.route(&format!("/{name}"), get(([(header::CONTENT_TYPE, media_type)], contents)));
    }
    ready();
    http::serve(listener, routes.layer(from_fn_with_state(Arc::clone(&server), guard)).with_state(server))
}

/// A page elsewhere can point its own domain at loopback, and would then be allowed to read ours.
fn names_this_machine(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    host.parse::<axum::http::uri::Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_lowercase();
        name == "localhost" || name.ends_with(".localhost") || name.parse::<IpAddr>().is_ok()
    })
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
    let token = authorization.and_then(|value| value.strip_prefix(b"Bearer ")).unwrap_or_default();
    let may_write = !token.is_empty() && bool::from(token.ct_eq(server.options.token.as_bytes()));
    let mut response = if server.on_loopback && !names_this_machine(&request) {
        Refusal::new(StatusCode::FORBIDDEN, "this server answers to localhost only").into_response()
    } else if !may_write && !matches!(*request.method(), Method::GET | Method::HEAD) {
        let refusal =
            Refusal::new(StatusCode::UNAUTHORIZED, "writing needs the header Authorization: Bearer TOKEN");
        http::discard_body(request).await;
        ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn data(State(server): Shared, Path(name): Path<String>) -> Reply {
    blocking(move || {
        let mut site = server.site.lock().unwrap_or_else(PoisonError::into_inner);
        let piece = site.data(name.trim_end_matches(".json"))?;
        piece.map(json_reply).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "there is no such data"))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UploadQuery {
    machine: Option<String>,
    target: Option<String>,
    commit: Option<String>,
    branch: Option<String>,
    date: Option<String>,
    unit: Option<String>,
    prefix: Option<String>,
}

async fn upload(State(server): Shared, Query(query): Query<UploadQuery>, request: Request) -> Reply {
    let body = http::read_body(request, server.options.max_upload_bytes).await?;
    blocking(move || {
        let UploadQuery { machine, target, commit, branch, date, unit, prefix } = query;
        let date =
            date.map(|text| import::parse_date(&text, None).map_err(|problem| anyhow!("{text:?} {problem}")));
        let date = date.transpose().map_err(Refusal::of_input)?;
        let options = import::Options {
            machine,
            target,
            commit,
            branch,
            date,
            unit,
            prefix,
            extension: server.extension,
            ..Default::default()
        };
        let mut batch = import::read_bytes("the upload", &body, &options).map_err(Refusal::of_input)?;
        let mut writer = server.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let recorded = writer.write(|db| batch.store(db)).map_err(Refusal::of_input)?;
        Ok(json_reply(
            json!({"format": batch.format, "recorded": recorded, "warnings": batch.warnings}).to_string(),
        ))
    })
    .await
}

async fn sweep_results(State(server): Shared, Path(id): Path<String>) -> Reply {
    blocking(move || {
        let site = server.site.lock().unwrap_or_else(PoisonError::into_inner);
        let results = site.store.read(|db| site.extension.sweep(db, &id)).map_err(Refusal::of_lookup)?;
        Ok(json_reply(results.to_string()))
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Note {
    note: String,
}

async fn acknowledge(State(server): Shared, Path(run): Path<i64>, request: Request) -> Reply {
    let reopens = request.method() == Method::DELETE;
    let body = http::read_body(request, MAX_NOTE_BODY).await?;
    blocking(move || {
        let Note { note } = match &body[..] {
            [] => Note::default(),
            json => serde_json::from_slice(json).map_err(|error| Refusal::of_input(error.into()))?,
        };
        let acknowledgement = (!reopens).then(|| Acknowledgement { date: Timestamp::now(), note });
        let site = &mut *server.site.lock().unwrap_or_else(PoisonError::into_inner);
        site.refresh()?;
        site.review.refresh_handling(site.store.db())?;
        let seen = findings::to_handle(&site.review.of_run(run), reopens);
        if seen.is_empty() {
            return Err(Refusal::of_input(anyhow!("run {run} has no alert")));
        }
        site.store
            .write(|db| findings::acknowledge(db, &seen, acknowledgement.as_ref()))
            .map_err(Refusal::of_input)?;
        Ok(json_reply(json!({"acknowledged": acknowledgement}).to_string()))
    })
    .await
}
