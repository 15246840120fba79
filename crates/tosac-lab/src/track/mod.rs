//! The performance tracker: from imported results to alerts that name a commit.
//!
//! The database holds only measurements and what people did about them. Changes and alerts are
//! worked out afresh from those, so that a new setting or a late result never leaves a stale verdict.

pub mod alerts;
pub mod bisect;
pub(crate) mod category;
pub mod check;
pub mod commits;
pub mod config;
pub mod detect;
pub mod document;
pub mod export;
pub mod history;
pub mod import;
pub mod machines;
pub mod notify;
pub mod probe;
pub mod report;
pub(crate) mod web;
pub mod words;

pub use jiff::Timestamp;
use sha2::{Digest, Sha256};

/// A short stable name for `bytes`: `digits` hexadecimal digits of their SHA-256.
pub(crate) fn digest(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    Sha256::digest(bytes).iter().take(digits / 2).map(|byte| format!("{byte:02x}")).collect()
}
