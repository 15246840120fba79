//! The performance tracker: from imported results to alerts that name a commit.
//!
//! It tracks any project, so it knows nothing of the compiler, of profiles or of sweeps; those come
//! in through an [`Extension`]. It parses no command line.
//!
//! Changes are worked out afresh from the measurements, so that a new setting or a late result never
//! leaves a stale verdict. Only their identity is stored, with what people did about them.

pub mod alerts;
pub mod bisect;
mod category;
pub mod check;
pub mod child;
pub mod commits;
pub mod config;
pub mod dashboard;
pub mod detect;
mod direction;
pub mod document;
pub mod export;
mod extension;
pub mod findings;
pub mod git;
pub mod history;
pub mod http;
pub mod import;
pub mod machine;
pub mod machines;
pub mod notify;
pub mod probe;
pub mod report;
pub mod store;
pub mod table;
pub mod text;
pub mod web;
pub mod words;

pub use extension::{Extension, Plain};
pub use jiff::Timestamp;
use sha2::{Digest, Sha256};

/// A short stable name for `bytes`: `digits` hexadecimal digits of their SHA-256.
pub fn digest(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    Sha256::digest(bytes).iter().take(digits / 2).map(|byte| format!("{byte:02x}")).collect()
}
