//! Files kept between runs, named by a hash of all that went into them.
//!
//! The cache is disposable, so nothing here fails: an entry that cannot be read or is damaged is a miss,
//! and one that cannot be written is dropped. An entry appears by a rename, whole or not at all, and ends
//! with a checksum. Entries hold code that is run, so only a folder private to the user is trusted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const DEFAULT_LIMIT_MB: u64 = 2048;
/// Entries live one level down, so that trimming never meets a file of the user's.
const SUBFOLDER: &str = "entries-v1";
const PARTIAL_PREFIX: &str = "partial-";
/// A partial file this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// The name of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(blake3::Hash);

impl Key {
    /// The hash of a list of parts. Where one part ends and the next begins counts too.
    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        Self(hasher.finalize())
    }

    pub fn to_bytes(self) -> [u8; 32] {
        self.0.into()
    }
}

/// A folder of entries with a bound on its size. The least recently used go first.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
}

impl Cache {
    /// The cache in `root`, else where the environment says, with the limit of `TOSAC_CACHE_MB`.
    /// The error says why there is none.
    pub fn for_user(root: Option<&Path>) -> Result<Self, String> {
        let limit_mb = match std::env::var("TOSAC_CACHE_MB") {
            Ok(text) => {
                text.parse().map_err(|_| format!("TOSAC_CACHE_MB is `{text}`, not a whole number"))?
            }
            Err(_) => DEFAULT_LIMIT_MB,
        };
        if limit_mb == 0 {
            return Err("TOSAC_CACHE_MB is 0".into());
        }
        let root = root.map(Path::to_owned).or_else(default_root).ok_or("HOME is not set")?;
        Self::open(&root, limit_mb.saturating_mul(1 << 20))
    }

    /// Opens or makes a cache in `root`. The error says why it cannot be used.
    pub fn open(root: &Path, limit_bytes: u64) -> Result<Self, String> {
        let folder = root.join(SUBFOLDER);
        make_private(&folder).map_err(|error| format!("{}: {error}", folder.display()))?;
        Ok(Self { folder, limit_bytes })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    pub fn used_bytes(&self) -> u64 {
        self.files().iter().map(|file| file.bytes).sum()
    }

    pub(crate) fn path(&self, key: Key) -> PathBuf {
        self.folder.join(key.0.to_hex().as_str())
    }

    /// The entry's content, if it is there and whole.
    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        let mut content = fs::read(&path).ok()?;
        let checksum = content.split_off(content.len().checked_sub(blake3::OUT_LEN)?);
        if checksum_of(key, &[&content]) != *checksum {
            return None;
        }
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(content)
    }

    /// Stores the parts, joined, if there is room.
    pub fn put(&self, key: Key, parts: &[&[u8]]) {
        if parts.iter().map(|part| part.len() as u64).sum::<u64>() <= self.limit_bytes {
            let _ = self.write(key, parts);
            self.trim();
        }
    }

    fn write(&self, key: Key, parts: &[&[u8]]) -> io::Result<()> {
        let mut file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(&self.folder)?;
        for part in parts {
            file.write_all(part)?;
        }
        file.write_all(checksum_of(key, parts).as_bytes())?;
        file.persist(self.path(key))?;
        Ok(())
    }

    fn trim(&self) {
        let mut files = self.files();
        files.sort_by_key(|file| std::cmp::Reverse(file.used));
        let mut newer_bytes = 0;
        for file in files {
            let unwanted = if file.partial {
                file.used.elapsed().is_ok_and(|age| age > ABANDONED)
            } else {
                newer_bytes += file.bytes;
                newer_bytes > self.limit_bytes
            };
            if unwanted {
                let _ = fs::remove_file(file.path);
            }
        }
    }

    fn files(&self) -> Vec<Stored> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let partial = entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX);
            Some(Stored {
                path: entry.path(),
                bytes: metadata.len(),
                used: metadata.modified().ok()?,
                partial,
            })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect()
    }
}

struct Stored {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
    partial: bool,
}

/// Covers the key too, so that an entry under the wrong name counts as damaged.
fn checksum_of(key: Key, parts: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(key.0.as_bytes());
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

fn default_root() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let under_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    variable("TOSAC_CACHE_DIR").or_else(|| {
        let caches = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        Some(caches.or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("tosac"))
    })
}

#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::symlink_metadata(folder)?;
    let ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
    if ours && metadata.mode() & 0o022 == 0 {
        Ok(())
    } else {
        Err(io::Error::other("it is not a folder that this user alone can write"))
    }
}

#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}
