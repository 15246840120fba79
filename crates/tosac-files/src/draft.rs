//! A file that is written beside its place, and then renamed.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// A file being written. Dropping it leaves the path as it was.
pub struct Draft {
    file: BufWriter<File>,
    /// Absent for a pipe or a device.
    place: Option<PathBuf>,
    /// Absent while the file has none.
    name: Option<TempPath>,
}

/// A whole file on the disk that has not yet taken its place.
#[must_use]
pub struct Sealed(Option<(TempPath, PathBuf)>);

impl Draft {
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        let buffered = |file| BufWriter::with_capacity(1 << 16, file);
        let Some(place) = replaceable(path.as_ref())? else {
            return Ok(Self { file: buffered(File::create(path)?), place: None, name: None });
        };
        // A rename would replace a read-only file without a word.
        let old = match File::options().write(true).open(&place) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            old => Some(old?.metadata()?),
        };
        let (file, name) = match nameless::create(folder_of(&place)) {
            Some(file) => (file, None),
            None => beside(&place, |path| File::create_new(path)).map(|(file, name)| (file, Some(name)))?,
        };
        old.map(|old| inherit(&file, &old)).transpose()?;
        Ok(Self { file: buffered(file), place: Some(place), name })
    }

    /// Ends the writing. A full disk shows here at the latest.
    pub fn seal(self) -> io::Result<Sealed> {
        let file = self.file.into_inner()?;
        let Some(place) = self.place else { return Ok(Sealed(None)) };
        file.sync_data()?;
        let name = match self.name {
            Some(name) => name,
            None => beside(&place, |path| nameless::link(&file, path))?.1,
        };
        Ok(Sealed(Some((name, place))))
    }
}

impl Sealed {
    /// Puts the file in its place.
    pub fn publish(self) -> io::Result<()> {
        self.0.map_or(Ok(()), |(name, place)| Ok(name.persist(place)?))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Where the links from `path` end, if a plain file is or may be there.
fn replaceable(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let folder = folder_of(&path).canonicalize()?;
        // These stand for open files, which their owners would not find again after a rename.
        if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
            break;
        }
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_symlink() => path = folder.join(fs::read_link(&path)?),
            Ok(found) if !found.is_file() => break,
            _ => return Ok(Some(path)),
        }
    }
    Ok(None)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Calls `make` with a free, hidden name in the folder of `place`.
fn beside<T>(place: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".partial-").make_in(folder_of(place), make)?.into_parts())
}

fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, and only a member to a group.
        let _ = fchown(file, Some(old.uid()), None);
        let _ = fchown(file, None, Some(old.gid()));
    }
    file.set_permissions(old.permissions())
}

/// Files that get a name only once they are whole, so that a kill leaves nothing behind.
#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    const OPEN_FILES: &str = "/proc/self/fd";

    /// `None` if the file system has no such files.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?;
        Path::new(OPEN_FILES).exists().then(|| file.into())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let open = format!("{OPEN_FILES}/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
