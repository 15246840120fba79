//! The file of a compiled model.
//!
//! | bytes | hold |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 64 | the build of tosac that wrote it, as text and then zeros |
//! | 3 x 8 | the lengths of the description, the code and the constants |
//! | any | the description, the code, zeros up to a page, the constants, and a page of zeros for kernels that read ahead |
//! | 32 | the BLAKE3 hash of all that |
//!
//! The first two stay as they are in every version, so that any can say which wrote a file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;
use tosac_codegen::Constants;

use crate::{Error, Result};

/// No model file starts like it, and a transfer as text changes it.
pub const MAGIC: &[u8] = b"\x89tosac\r\n";
const BUILD_BYTES: usize = 64;
const HEADER_BYTES: usize = MAGIC.len() + BUILD_BYTES + 3 * size_of::<u64>();
/// Every system maps files on a multiple of this, and no plan asks for more alignment.
const PAGE: usize = 4096;

pub fn write(
    file: &mut dyn Write,
    build: &str,
    description: &[u8],
    code: &[u8],
    constants: &Constants,
) -> io::Result<()> {
    let mut header = [MAGIC, build.as_bytes()].concat();
    header.resize(MAGIC.len() + BUILD_BYTES, 0);
    header.extend(
        [description.len(), code.len(), constants.len()].iter().flat_map(|&it| (it as u64).to_le_bytes()),
    );
    let (zeros, before) = ([0; PAGE], HEADER_BYTES + description.len() + code.len());
    let front = [&header, description, code, &zeros[..before.next_multiple_of(PAGE) - before]];
    let mut hasher = blake3::Hasher::new();
    for part in front.into_iter().chain(constants.parts()).chain([&zeros[..]]) {
        hasher.update(part);
        file.write_all(part)?;
    }
    file.write_all(hasher.finalize().as_bytes())
}

/// A file that is whole, and of this build. The hash finds damage, and says nothing of who wrote it.
pub struct Saved {
    mapping: Arc<Mmap>,
    description: Range<usize>,
    code: Range<usize>,
    constants: Range<usize>,
}

impl Saved {
    /// # Safety
    /// Nothing may write to the file while the result or its constants live.
    pub unsafe fn map(file: &File, build: &str) -> Result<Self> {
        // SAFETY: the caller promises that the bytes do not change.
        let mapping = unsafe { Mmap::map(file) }.map_err(Error::io("map the file"))?;
        let refuse = |reason: String| Err(Error::Saved(reason));
        let Some(rest) = mapping.strip_prefix(MAGIC) else {
            return refuse("this is not a compiled model; `tosac compile --emit model` makes one".into());
        };
        let damaged = || Error::Saved("the compiled model is damaged or cut short; compile it again".into());
        let (writer, rest) = rest.split_at_checked(BUILD_BYTES).ok_or_else(damaged)?;
        let writer = String::from_utf8_lossy(writer);
        let writer = writer.trim_end_matches('\0');
        if writer != build {
            let writer = writer.escape_debug();
            return refuse(format!(
                "the model was compiled by tosac {writer}, and this is {build}; compile it again"
            ));
        }
        let layout = || {
            let lengths = rest.as_chunks().0.first_chunk::<3>()?;
            let [description, code, constants] =
                lengths.map(|it| usize::try_from(u64::from_le_bytes(it)).ok());
            let from = |start: usize, length: Option<usize>| Some(start..start.checked_add(length?)?);
            let description = from(HEADER_BYTES, description)?;
            let code = from(description.end, code)?;
            let constants = from(code.end.checked_next_multiple_of(PAGE)?, constants)?;
            let (content, hash) = mapping.split_at_checked(constants.end.checked_add(PAGE)?)?;
            (blake3::hash(content) == *hash).then_some((description, code, constants))
        };
        let (description, code, constants) = layout().ok_or_else(damaged)?;
        Ok(Self { mapping: Arc::new(mapping), description, code, constants })
    }

    pub fn description(&self) -> &[u8] {
        &self.mapping[self.description.clone()]
    }

    pub fn code(&self) -> &[u8] {
        &self.mapping[self.code.clone()]
    }

    /// They stay in the file, so processes that load it share them.
    pub fn constants(&self) -> Constants {
        Constants::inside(self.mapping.clone(), self.constants.clone())
    }
}
