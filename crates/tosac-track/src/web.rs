//! Requests that the lab sends: webhooks, uploads and questions to a tracker.

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Body, Proxy};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// A sweep's results may be large, and the link slow.
const MAX_REPLY_BYTES: u64 = 1 << 30;
const FETCH_TIME: Duration = Duration::from_secs(600);
/// The longest that a server may ask us to wait.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Why one attempt to send something failed.
pub enum SendError {
    /// Worth another attempt, after the wait that the server asked for, if it did.
    Passing(anyhow::Error, Option<Duration>),
    Final(anyhow::Error),
}

/// Calls `attempt` up to `retries` more times, waiting 0.5 s at first and twice as long each time.
pub fn with_retries<T>(retries: u32, mut attempt: impl FnMut() -> Result<T, SendError>) -> Result<T> {
    let mut wait = Duration::from_millis(500);
    let mut left = retries;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(SendError::Passing(_, asked)) if left > 0 => {
                std::thread::sleep(asked.unwrap_or(wait).min(MAX_WAIT))
            }
            Err(SendError::Passing(error, _) | SendError::Final(error)) => return Err(error),
        }
        wait = (wait * 2).min(MAX_WAIT);
        left -= 1;
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Whether `host` is this machine, which no proxy can reach for us.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// The environment's proxy for `url`. `HTTPS_PROXY` is not meant for plain HTTP.
fn proxy_for(url: &str) -> Option<Proxy> {
    let uri: Uri = url.parse().ok()?;
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_meant = uri.scheme_str() == Some("https")
        || ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].iter().any(is_set);
    Proxy::try_from_env().filter(|_| is_meant && !uri.host().is_some_and(is_loopback))
}

/// Redirects are not followed: they would take the body, and any token, somewhere unplanned.
fn agent(url: &str, patience: Duration) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography()))
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .proxy(proxy_for(url))
        .timeout_connect(Some(TIMEOUT))
        .timeout_global(Some(patience))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("tosac/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

/// The body of a successful response. Errors leave out the address, which may be a secret.
fn accepted(response: Result<Response<Body>, ureq::Error>) -> Result<Body, SendError> {
    let mut response = response.map_err(|error| match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            SendError::Final(anyhow!("the address is not valid"))
        }
        other => SendError::Passing(other.into(), None),
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(response.into_body());
    }
    let mut start = Vec::new();
    // The status says enough if the rest cannot be had.
    let _ = response.body_mut().as_reader().take(300).read_to_end(&mut start);
    let error = anyhow!("the server answered {status}: {:?}", String::from_utf8_lossy(&start).trim());
    if !status.is_server_error() && !matches!(status.as_u16(), 408 | 429) {
        return Err(SendError::Final(error));
    }
    let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
    Err(SendError::Passing(error, seconds.map(Duration::from_secs)))
}

pub fn post_json(url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<(), SendError> {
    let request = agent(url, TIMEOUT).post(url).content_type("application/json");
    accepted(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body))
        .map(drop)
}

/// Asks a tracker, with `$TOSAC_TOKEN` if that is set. `None` if it has no such thing.
pub fn fetch(url: &str) -> Result<Option<Vec<u8>>, SendError> {
    let mut request = agent(url, FETCH_TIME).get(url);
    if let Ok(token) = std::env::var("TOSAC_TOKEN") {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    let response = request.call();
    match response.as_ref().map(|response| response.status().as_u16()) {
        Ok(404) => return Ok(None),
        Ok(401) => return Err(SendError::Final(anyhow!("it wants its token; set $TOSAC_TOKEN to that"))),
        _ => {}
    }
    let body = accepted(response)?.into_with_config().limit(MAX_REPLY_BYTES).read_to_vec();
    body.map(Some).map_err(|error| match error {
        ureq::Error::BodyExceedsLimit(_) => {
            SendError::Final(anyhow!("the reply is larger than the limit of 1 GiB"))
        }
        other => SendError::Passing(anyhow!("the reply broke off: {other}"), None),
    })
}
