//! A model file's bytes, mapped so that its constants need no copy.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use memmap2::Mmap;

/// A smaller file is read, which is as quick and leaves nothing to go wrong later.
const LEAST_MAPPED_BYTES: u64 = 1 << 20;
/// Each mapping keeps its file open, and a process may open only so many. Further files are read.
const MAX_MAPPINGS: usize = 64;
/// A multiple of the page size of every machine.
const PAGE: usize = 1 << 16;

/// The live mappings, so that a slice is enough to share one, whichever reader it has passed through.
static MAPPINGS: Mutex<Vec<Weak<Mapping>>> = Mutex::new(Vec::new());

pub(crate) struct Mapping {
    pub bytes: Mmap,
    file: File,
    stamp: Stamp,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl Mapping {
    /// The mapping that `bytes` are part of, and where they start in it.
    pub fn around(bytes: &[u8]) -> Option<(Arc<Self>, usize)> {
        let mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
        mappings.iter().filter_map(Weak::upgrade).find_map(|mapping| {
            let start = bytes.as_ptr().addr().checked_sub(mapping.bytes.as_ptr().addr())?;
            (start < mapping.bytes.len() && bytes.len() <= mapping.bytes.len() - start)
                .then_some((mapping, start))
        })
    }

    /// Takes the pages around `range` out of this process's memory. They are read again when they are touched.
    pub fn release(&self, range: Range<usize>) {
        // The page that holds the end stays, since what follows is usually read next.
        let [start, end] = [range.start, range.end].map(|position| position / PAGE * PAGE);
        #[cfg(unix)]
        if start < end {
            // SAFETY: the mapping is a read-only view of a file, so its pages come back with the same bytes.
            // The advice may fail, which only leaves them in memory.
            let _ = unsafe {
                self.bytes.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
            };
        }
    }
}

#[derive(Clone)]
enum Content {
    Read(Arc<Vec<u8>>),
    Mapped(Arc<Mapping>),
}

/// The bytes of a file. [`crate::Tensor::from_bytes`] shares any part of them that is mapped, and does not copy it.
///
/// A mapping is not disturbed when its file is removed, or replaced by renaming another. Writing into the file shows
/// through, so read the tensors only while compiling, and ask [`Self::check_unchanged`] before and after.
#[derive(Clone)]
pub struct FileBytes(Content);

impl FileBytes {
    /// Maps or reads a file of at most `limit` bytes.
    pub fn open(file: File, limit: u64) -> io::Result<Self> {
        let too_large = || {
            io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("the file is larger than the limit of {limit} bytes"),
            )
        };
        let stamp = stamp(&file)?;
        if stamp.0 > limit {
            return Err(too_large());
        }
        let mappings = || MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
        mappings().retain(|earlier| earlier.strong_count() > 0);
        let is_worth_mapping = stamp.0 >= LEAST_MAPPED_BYTES && mappings().len() < MAX_MAPPINGS;
        // SAFETY: nothing in this process writes to the file. Another process that does so breaks the promise in the
        // type's description, as it does for every runtime that maps its weights.
        let mapped = is_worth_mapping.then(|| unsafe { Mmap::map(&file) });
        if let Some(Ok(bytes)) = mapped {
            let mapping = Arc::new(Mapping { bytes, file, stamp });
            mappings().push(Arc::downgrade(&mapping));
            return Ok(Self(Content::Mapped(mapping)));
        }
        // A pipe reports no length, so the read is bounded too.
        let mut bytes = Vec::with_capacity(stamp.0 as usize);
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(Self(Content::Read(bytes.into()))) }
    }

    /// Fails if the file is mapped and has been written to since it was opened.
    pub fn check_unchanged(&self) -> io::Result<()> {
        match &self.0 {
            Content::Mapped(mapping) if stamp(&mapping.file)? != mapping.stamp => {
                Err(io::Error::other("the file has been written to since it was opened; load it again"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self.0, Content::Mapped(_))
    }
}

impl From<Vec<u8>> for FileBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Content::Read(bytes.into()))
    }
}

impl AsRef<[u8]> for FileBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Content::Read(bytes) => bytes,
            Content::Mapped(mapping) => &mapping.bytes,
        }
    }
}
