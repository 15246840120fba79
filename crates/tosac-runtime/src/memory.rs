//! Zeroed, aligned memory straight from the system, on huge pages where they help.

use memmap2::MmapMut;

use crate::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;
/// Less than this fits in the first-level TLB on ordinary pages.
const LEAST_FOR_HUGE_PAGES: usize = 256 << 10;

pub(crate) struct Memory {
    mapping: MmapMut,
    start: usize,
}

impl Memory {
    pub fn zeroed(bytes: usize, alignment: usize) -> Result<Self> {
        let huge = cfg!(target_os = "linux") && bytes >= LEAST_FOR_HUGE_PAGES;
        let alignment = alignment.max(if huge { HUGE_PAGE } else { 1 });
        let rounded = bytes.div_ceil(alignment).saturating_add(1).saturating_mul(alignment);
        let mapping = MmapMut::map_anon(rounded).map_err(Error::io(format!("allocate {bytes} bytes")))?;
        #[cfg(target_os = "linux")]
        if huge {
            // A system without huge pages refuses, and ordinary pages serve.
            let _ = mapping.advise(memmap2::Advice::HugePage);
        }
        let start = mapping.as_ptr().align_offset(alignment);
        Ok(Self { mapping, start })
    }

    pub fn holds(&self, bytes: usize, alignment: usize) -> bool {
        self.mapping.len() - self.start >= bytes
            && self.mapping[self.start..].as_ptr().addr().is_multiple_of(alignment)
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.start)
    }
}
