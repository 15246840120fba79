//! What the lab's two servers, the dashboard and the scheduler extender, have in common.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

/// A client that sends its request more slowly than this loses the connection.
const HEADER_TIME: Duration = Duration::from_secs(30);
const BODY_TIME: Duration = Duration::from_secs(300);
const DISCARD_TIME: Duration = Duration::from_secs(2);

pub type Reply = Result<Response, Refusal>;

/// Becomes `{"error": MESSAGE}`.
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// The request's fault, unless it was the database that failed.
    pub fn of_input(error: anyhow::Error) -> Self {
        Self::unless_ours(StatusCode::BAD_REQUEST, error)
    }

    pub fn of_lookup(error: anyhow::Error) -> Self {
        Self::unless_ours(StatusCode::NOT_FOUND, error)
    }

    fn unless_ours(status: StatusCode, error: anyhow::Error) -> Self {
        if error.is::<rusqlite::Error>() { error.into() } else { Self::new(status, format!("{error:#}")) }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, json_reply(serde_json::json!({"error": self.message}).to_string())).into_response()
    }
}

pub fn json_reply(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

/// Runs work that waits for the database, or computes, away from the thread that serves connections.
pub async fn blocking(work: impl FnOnce() -> Reply + Send + 'static) -> Reply {
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
}

/// Many clients read no answer until they have sent everything, and would see only a broken pipe.
pub async fn discard_body(request: Request) {
    if request.headers().contains_key(header::EXPECT) {
        return;
    }
    let mut body = request.into_body();
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

pub async fn read_body(request: Request, limit: usize) -> Result<Bytes, Refusal> {
    let too_large =
        || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit for a body is {limit} bytes"));
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > limit as u64) {
        discard_body(request).await;
        return Err(too_large());
    }
    match timeout(BODY_TIME, http_body_util::Limited::new(request.into_body(), limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(Refusal::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}")))
        }
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive")),
    }
}

/// Serves until Ctrl-C or SIGTERM, which a container's first process must handle itself.
/// A write that has begun is finished first.
pub fn serve(listener: TcpListener, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = interrupt.recv() => return Ok(()),
                _ = terminate.recv() => return Ok(()),
            };
            let Ok((stream, _)) = accepted else {
                // Out of descriptors, most likely, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
            tokio::spawn(
                builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone())),
            );
        }
    })
}
