//! The key-value cache. It has room for the whole context and never moves, and only the pages in use are resident.

use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};
use tosac::TensorType;

use crate::{Error, Result};

/// One input of the cache, of the type `[..., context, head size]`: a plane of rows for each head.
pub struct Past {
    /// A spare plane, and then the heads.
    memory: MmapMut,
    row_bytes: usize,
    plane_bytes: usize,
    planes: usize,
}

impl Past {
    pub fn new(ty: &TensorType) -> Result<Self> {
        let [outer @ .., context, head_size] = &ty.shape[..] else { unreachable!("a cache has rows") };
        let (row_bytes, planes) = (head_size * ty.dtype.size(), outer.iter().product::<usize>());
        let plane_bytes = context * row_bytes;
        let refused = |error| Error::Io(format!("cannot allocate {ty} for the cache: {error}"));
        let memory = MmapOptions::new()
            .len((1 + planes) * plane_bytes)
            .no_reserve_swap()
            .map_anon()
            .map_err(refused)?;
        // The first row of each head would otherwise take a whole huge page.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::NoHugePage);
        Ok(Self { memory, row_bytes, plane_bytes, planes })
    }

    /// The tensor with each plane's first token at the row `shift`. The rows before it mean nothing.
    pub fn shifted(&self, shift: usize) -> &[u8] {
        &self.memory[self.plane_bytes - shift * self.row_bytes..][..self.planes * self.plane_bytes]
    }

    /// Fills `rows` of each plane from the start of the same plane of `new`.
    pub fn write(&mut self, rows: Range<usize>, new: &[u8]) {
        let (start, length) = (rows.start * self.row_bytes, rows.len() * self.row_bytes);
        let planes = self.memory.chunks_exact_mut(self.plane_bytes).skip(1);
        for (plane, new) in planes.zip(new.chunks_exact(new.len() / self.planes)) {
            plane[start..][..length].copy_from_slice(&new[..length]);
        }
    }
}
