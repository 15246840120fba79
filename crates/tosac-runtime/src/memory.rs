//! Zeroed, aligned memory straight from the system, on huge pages where they help.
//!
//! With debug assertions, and so in every test, pages that cannot be read or written follow it.
#![allow(unsafe_code)]

use memmap2::MmapMut;

use crate::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;
/// Less than this fits in the first-level TLB on ordinary pages.
const LEAST_FOR_HUGE_PAGES: usize = 256 << 10;
/// A multiple of every system's page.
const GUARD: usize = if cfg!(all(unix, debug_assertions)) { 64 << 10 } else { 0 };

pub(crate) struct Memory {
    mapping: MmapMut,
    start: usize,
}

impl Memory {
    pub fn zeroed(bytes: usize, alignment: usize) -> Result<Self> {
        let huge = cfg!(target_os = "linux") && bytes >= LEAST_FOR_HUGE_PAGES;
        let alignment = alignment.max(if huge { HUGE_PAGE } else { 1 }).max(GUARD);
        let rounded = bytes.div_ceil(alignment).saturating_add(1).saturating_mul(alignment);
        let mut mapping = MmapMut::map_anon(rounded.saturating_add(GUARD))
            .map_err(Error::io(format!("allocate {bytes} bytes")))?;
        #[cfg(target_os = "linux")]
        if huge {
            // A system without huge pages refuses, and ordinary pages serve.
            let _ = mapping.advise(memmap2::Advice::HugePage);
        }
        let start = mapping.as_ptr().align_offset(alignment);
        guard(&mut mapping[rounded..]).map_err(Error::io("protect a guard page"))?;
        Ok(Self { mapping, start })
    }

    fn end(&self) -> usize {
        self.mapping.len() - GUARD
    }

    pub fn holds(&self, bytes: usize, alignment: usize) -> bool {
        self.end() - self.start >= bytes
            && (self.mapping.as_ptr().addr() + self.start).is_multiple_of(alignment)
    }

    /// The starts of an arena, and of scratch that begins `scratch_offset` after it. Where there is a guard they change
    /// places, so that the arena ends at it.
    pub fn divide(&mut self, arena_bytes: usize, scratch_offset: usize) -> [*mut u8; 2] {
        let offsets = match GUARD {
            0 => [self.start, self.start + scratch_offset],
            _ => [self.end() - arena_bytes, self.start],
        };
        let base = self.mapping.as_mut_ptr();
        offsets.map(|offset| base.wrapping_add(offset))
    }
}

fn guard(pages: &mut [u8]) -> std::io::Result<()> {
    if pages.is_empty() {
        return Ok(());
    }
    #[cfg(unix)]
    {
        // SAFETY: these are whole pages of a mapping of our own, and they are never used again.
        let status = unsafe { libc::mprotect(pages.as_mut_ptr().cast(), pages.len(), libc::PROT_NONE) };
        if status != 0 {
            return Err(std::io::Error::last_os_error());
        }
    }
    Ok(())
}

#[cfg(all(test, unix, debug_assertions))]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn the_byte_after_an_arena_cannot_be_read() {
        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the system only reads the byte, and reports an address that it cannot read.
        let is_readable = |byte: *mut u8| unsafe { libc::write(writer.as_raw_fd(), byte.cast(), 1) } == 1;
        for bytes in [64, 4096, 3 << 20] {
            let mut memory = Memory::zeroed(bytes + 128, 64).unwrap();
            let [arena, _] = memory.divide(bytes, bytes);
            assert!(is_readable(arena.wrapping_add(bytes - 1)) && !is_readable(arena.wrapping_add(bytes)));
        }
    }
}
