//! Requests that the lab sends: webhooks and uploads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ureq::tls::{RootCerts, TlsConfig};

pub const TIMEOUT: Duration = Duration::from_secs(30);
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

/// Redirects are not followed: they would take the body, and any token, somewhere unplanned.
pub fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography()))
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("tosac/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

/// The body of a successful response. Errors leave out the address, which may be a secret.
pub fn body_of(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<String, SendError> {
    let mut response = response.map_err(|error| match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            SendError::Final(anyhow!("the address is not valid"))
        }
        other => SendError::Passing(other.into(), None),
    })?;
    let status = response.status();
    let body = response.body_mut().read_to_string().unwrap_or_default();
    if status.is_success() {
        return Ok(body);
    }
    let error =
        anyhow!("the server answered {status}: {:?}", body.trim().chars().take(300).collect::<String>());
    if !status.is_server_error() && !matches!(status.as_u16(), 408 | 429) {
        return Err(SendError::Final(error));
    }
    let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
    Err(SendError::Passing(error, seconds.map(Duration::from_secs)))
}

pub fn post_json(url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<String, SendError> {
    let request = agent().post(url).content_type("application/json");
    body_of(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body))
}
