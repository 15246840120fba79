//! Buffers that touch a page which cannot be read or written.
#![allow(unsafe_code)]

use memmap2::MmapMut;

/// A multiple of every system's page.
const GUARD: usize = 64 << 10;

pub struct Guarded {
    mapping: MmapMut,
    start: usize,
    length: usize,
}

impl Guarded {
    /// A copy of `content` that ends right at a guard, or else starts right after one.
    pub fn new(content: &[u8], at_end: bool) -> Self {
        let (length, room) = (content.len(), content.len().next_multiple_of(GUARD));
        let mut mapping = MmapMut::map_anon(room + 2 * GUARD).unwrap();
        let start = GUARD + if at_end { room - length } else { 0 };
        mapping[start..][..length].copy_from_slice(content);
        for guard in [0, GUARD + room] {
            // SAFETY: the pages are this mapping's, and no slice that is handed out covers them.
            let status =
                unsafe { libc::mprotect(mapping.as_mut_ptr().add(guard).cast(), GUARD, libc::PROT_NONE) };
            assert_eq!(status, 0);
        }
        Self { mapping, start, length }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.mapping[self.start..][..self.length]
    }
}
