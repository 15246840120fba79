//! Zip archives in memory: .npz files, and the files that are appended to a model.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::{Result, bail, ensure};
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter};

/// Contents by name.
pub type Members = BTreeMap<String, Vec<u8>>;

/// The members that are `wanted`, which together may take `limit` bytes.
pub fn unpack(file: &[u8], limit: u64, wanted: impl Fn(&str) -> bool) -> Result<Members> {
    let archive = ZipArchive::from_slice(file)?;
    let (mut entries, mut members, mut left) = (archive.entries(), Members::new(), limit);
    while let Some(header) = entries.next_entry()? {
        let name = String::from_utf8_lossy(header.file_path().as_bytes()).into_owned();
        if !wanted(&name) {
            continue;
        }
        let (entry, mut content) = (archive.get_entry(header.wayfinder())?, Vec::new());
        let stream: Box<dyn Read> = match header.compression_method() {
            CompressionMethod::Store => Box::new(entry.data()),
            CompressionMethod::Deflate => Box::new(DeflateDecoder::new(entry.data())),
            method => bail!("{name:?} is compressed with {method:?}"),
        };
        let bytes = entry.verifying_reader(stream).take(left + 1).read_to_end(&mut content)? as u64;
        ensure!(bytes <= left, "the archive holds more than the limit of {limit} bytes");
        left -= bytes;
        members.insert(name, content);
    }
    Ok(members)
}

pub fn pack(members: &Members) -> Result<Vec<u8>> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, content) in members {
        let (mut entry, config) = archive.new_file(name).start()?;
        let mut writer = config.wrap(&mut entry);
        writer.write_all(content)?;
        let (_, descriptor) = writer.finish()?;
        entry.finish(descriptor)?;
    }
    Ok(archive.finish()?)
}
