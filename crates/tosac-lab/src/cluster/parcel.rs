//! Values as compressed JSON in ConfigMaps, which hold 1 MiB each.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What goes into one ConfigMap. Its base64 form still fits a request.
pub(super) const PIECE_BYTES: usize = 700 << 10;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

pub(super) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&serde_json::to_vec(value)?)?;
    Ok(encoder.finish()?)
}

pub(super) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    let mut json = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .context("it is damaged or incomplete")?;
    ensure!((json.len() as u64) < MAX_UNPACKED_BYTES, "it unpacks to more than 1 GiB");
    serde_json::from_slice(&json).context("it is not what this version of tosac writes")
}
