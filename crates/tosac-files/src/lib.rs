//! Files that appear whole or not at all, and reads with a limit.
//!
//! Everything that tosac writes for a user goes through here, so a kill or a full disk leaves the old file as it
//! was. A replaced file keeps its permissions, and a symbolic link its place. Pipes and devices, `/dev/stdout`
//! among them, are written directly. This crate knows no format.

mod draft;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

pub use draft::{Draft, Sealed};

/// As [`std::fs::write`], but whole or not at all.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
    write_with(path, |file| file.write_all(content.as_ref()))
}

/// Streams a file through a buffer. It appears only if `fill` succeeds.
pub fn write_with<E: From<io::Error>>(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let mut draft = Draft::new(path)?;
    fill(&mut draft)?;
    Ok(draft.seal()?.publish()?)
}

/// Writes files that belong together: none is replaced until all are on the disk. An error comes with its file.
pub fn write_together<P: AsRef<Path>>(
    files: impl IntoIterator<Item = (P, impl AsRef<[u8]>)>,
) -> Result<(), (P, io::Error)> {
    let seal = |path: &P, content: &[u8]| {
        let mut draft = Draft::new(path)?;
        draft.write_all(content)?;
        draft.seal()
    };
    let mut sealed = Vec::new();
    for (path, content) in files {
        match seal(&path, content.as_ref()) {
            Ok(file) => sealed.push((path, file)),
            Err(error) => return Err((path, error)),
        }
    }
    sealed.into_iter().try_for_each(|(path, file)| file.publish().map_err(|error| (path, error)))
}

/// The content of a file or a pipe. Past `limit` bytes it is an error of the kind `FileTooLarge`.
pub fn read(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // A pipe reports no length, so the read is bounded too.
    let length = file.metadata()?.len();
    let mut content = Vec::new();
    if length <= limit {
        content.try_reserve_exact(length as usize)?;
        file.take(limit.saturating_add(1)).read_to_end(&mut content)?;
    }
    if length.max(content.len() as u64) > limit {
        let message = format!("the file is larger than the limit of {limit} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(content)
}
