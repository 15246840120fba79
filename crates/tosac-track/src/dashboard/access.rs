//! Who may read the results, and who may write.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::http::{self, Refusal};
use crate::{digest, web};

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Access {
    /// Allows writing and reading.
    pub token: String,
    pub read_token: Option<String>,
    /// The user's word that anyone may read.
    pub is_public: bool,
    pub address: IpAddr,
}

/// Whether a request came with the token for writing.
#[derive(Clone, Copy)]
pub(super) struct MayWrite(pub bool);

impl Access {
    /// On loopback only this machine's users can connect. Whoever sets a token for reading wants it asked for.
    pub fn reading_needs_token(&self) -> bool {
        !self.is_public && (self.read_token.is_some() || !self.address.is_loopback())
    }
}

/// A token from the system's random source.
pub fn new_token() -> Result<String> {
    let mut bytes = [0; 32];
    let random = web::cryptography().secure_random;
    random.fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(digest(bytes, 32))
}

fn bears(request: &Request, token: &str) -> bool {
    let authorization = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
    let given = authorization.and_then(|value| value.strip_prefix(b"Bearer ")).unwrap_or_default();
    !given.is_empty() && bool::from(given.ct_eq(token.as_bytes()))
}

/// Stands before every route that reads or writes the database.
pub(super) async fn check_token(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Response {
    let may_write = bears(&request, &access.token);
    let may_read = !access.reading_needs_token()
        || access.read_token.as_ref().is_some_and(|token| bears(&request, token));
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if may_write || (only_reads && may_read) {
        request.extensions_mut().insert(MayWrite(may_write));
        return next.run(request).await;
    }
    http::discard_body(request).await;
    let deed = if only_reads { "reading" } else { "writing" };
    let message = format!("{deed} needs the header Authorization: Bearer TOKEN; tosac sends $TOSAC_TOKEN");
    ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, message)).into_response()
}

/// A page elsewhere can point its own domain at loopback, and would then be allowed to read ours.
fn names_this_machine(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    host.parse::<axum::http::uri::Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_lowercase();
        name == "localhost" || name.ends_with(".localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// Stands before every route, and keeps other sites' pages from using this one.
pub(super) async fn check_origin(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let trusts_this_machine = !access.is_public && !access.reading_needs_token();
    let mut response = if trusts_this_machine && !names_this_machine(&request) {
        Refusal::new(StatusCode::FORBIDDEN, "this server answers to localhost only").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
