//! The store: every constant that kernels read, held once in the process for as long as any program uses it.
//!
//! A block is found by a digest of its source and its recipe, so signatures, shapes, thread counts and separate loads
//! of a model all share it.

use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use memmap2::MmapMut;
use tosac_ir::{Digest, Digester, Error, Result, Tensor};

use super::{Filters, Recipe, TableRecipe};

/// No target's vectors ask for more alignment, or read further past a constant.
const ALIGNMENT: usize = 128;
const SLACK: usize = 256;
const HUGE_PAGE: usize = 2 << 20;
/// Less than this fits in the first-level TLB on ordinary pages.
const LEAST_FOR_HUGE_PAGES: usize = 256 << 10;

type Key = Digest;
type Memory = dyn AsRef<[u8]> + Send + Sync;
type Blocks = HashMap<Key, (Weak<Memory>, Range<usize>)>;

static STORE: LazyLock<Mutex<Blocks>> = LazyLock::new(Mutex::default);

/// Something that a call reads, before it is in the store.
#[derive(Clone)]
pub enum Piece {
    Bytes(Vec<u8>),
    Tensor(Tensor),
    Packed(Filters, Arc<Recipe>),
    Table(Tensor, TableRecipe),
}

impl Piece {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Tensor(tensor) => tensor.ty().bytes(),
            Self::Packed(_, recipe) => recipe.bytes(),
            Self::Table(_, recipe) => recipe.bytes(),
        }
    }

    pub fn key(&self) -> Key {
        let mut digest = Digester::default();
        std::mem::discriminant(self).hash(&mut digest);
        match self {
            Self::Bytes(bytes) => bytes.hash(&mut digest),
            Self::Tensor(tensor) => tensor.hash_source(&mut digest),
            Self::Packed(Filters { tensor, reading }, recipe) => {
                (recipe, reading, tensor.dtype()).hash(&mut digest);
                tensor.hash_source(&mut digest);
            }
            Self::Table(tensor, recipe) => {
                recipe.hash(&mut digest);
                tensor.hash_source(&mut digest);
            }
        }
        digest.digest()
    }

    /// Lets go of the pages of the model's file that the piece is made from.
    fn release(&self) {
        if let Self::Tensor(tensor) | Self::Table(tensor, _) | Self::Packed(Filters { tensor, .. }, _) = self
        {
            tensor.release();
        }
    }

    fn write(self, mut into: &mut [u8]) {
        match &self {
            Self::Bytes(bytes) => into.copy_from_slice(bytes),
            Self::Tensor(tensor) => {
                for part in tensor.parts() {
                    into.split_off_mut(..part.ty().bytes())
                        .expect("it has the size")
                        .copy_from_slice(part.bytes());
                    part.release();
                }
            }
            Self::Packed(filters, recipe) => recipe.pack(filters, into),
            Self::Table(tensor, recipe) => recipe.pack(tensor, into),
        }
        self.release();
    }
}

/// The pieces of one program, each with the offset that it has when they are laid end to end.
#[derive(Default)]
pub struct Pieces {
    pieces: Vec<(usize, Key, Piece)>,
    offsets: HashMap<Key, usize>,
    end: usize,
}

impl Pieces {
    /// The offset of `piece`, or of an equal one.
    pub fn add(&mut self, piece: Piece, alignment: usize) -> usize {
        let key = piece.key();
        // Otherwise a second signature or shape would hold all of the file beside the packed weights.
        if STORE
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&key)
            .is_some_and(|(memory, _)| memory.strong_count() > 0)
        {
            piece.release();
        }
        *self.offsets.entry(key).or_insert_with_key(|&key| {
            let offset = self.end.next_multiple_of(alignment);
            self.end = offset + piece.bytes();
            self.pieces.push((offset, key, piece));
            offset
        })
    }

    pub fn end(&self) -> usize {
        self.end
    }

    /// Finds each piece in the store, or packs it there. Laid end to end, they are followed by zeros up to `len`.
    pub fn store(self, len: usize) -> Result<Constants> {
        let locked = || STORE.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut blocks, mut missing, mut size) = (Vec::new(), Vec::new(), 0);
        let store = locked();
        // An empty piece has the offset of the next.
        for (offset, key, piece) in self.pieces.into_iter().filter(|(.., piece)| piece.bytes() > 0) {
            match store.get(&key).and_then(|(memory, range)| Some((memory.upgrade()?, range.clone()))) {
                Some((memory, range)) => blocks.push(Block { offset, memory, range }),
                None => {
                    let range = size..size + piece.bytes();
                    size = range.end.next_multiple_of(ALIGNMENT);
                    missing.push((offset, key, piece, range));
                }
            }
        }
        drop(store);
        if !missing.is_empty() {
            let mut slab = Slab::zeroed(
                size + SLACK,
                missing.iter().any(|it| matches!(it.2, Piece::Packed(..) | Piece::Table(..))),
            )?;
            let write = |(offset, key, piece, range): (usize, Key, Piece, Range<usize>)| {
                piece.write(&mut slab.mapping[slab.start..][range.clone()]);
                (offset, key, range)
            };
            let written: Vec<_> = missing.into_iter().map(write).collect();
            let (memory, mut store): (Arc<Memory>, _) = (Arc::new(slab), locked());
            store.retain(|_, (memory, _)| memory.strong_count() > 0);
            for (offset, key, range) in written {
                store.insert(key, (Arc::downgrade(&memory), range.clone()));
                blocks.push(Block { offset, memory: memory.clone(), range });
            }
        }
        blocks.sort_by_key(|block| block.offset);
        Ok(Constants { blocks, len })
    }
}

/// Aligned memory straight from the system, on huge pages where they help.
struct Slab {
    mapping: MmapMut,
    start: usize,
}

impl Slab {
    /// Each shape of a model may have constants of its own, so only weights are worth filling up a huge page for.
    fn zeroed(bytes: usize, has_weights: bool) -> Result<Self> {
        let huge = cfg!(target_os = "linux")
            && bytes >= if has_weights { LEAST_FOR_HUGE_PAGES } else { 4 * HUGE_PAGE };
        let (size, alignment) =
            if huge { (bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE, HUGE_PAGE) } else { (bytes, 1) };
        let mapping = MmapMut::map_anon(size)
            .map_err(|error| Error::new(format!("cannot allocate {bytes} bytes for the weights: {error}")))?;
        #[cfg(target_os = "linux")]
        if huge {
            // A system without huge pages refuses, and ordinary pages serve.
            let _ = mapping.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { start: mapping.as_ptr().align_offset(alignment), mapping })
    }
}

impl AsRef<[u8]> for Slab {
    fn as_ref(&self) -> &[u8] {
        &self.mapping[self.start..]
    }
}

#[derive(Clone)]
struct Block {
    offset: usize,
    memory: Arc<Memory>,
    range: Range<usize>,
}

/// What [`crate::plan::Address::Constant`] points into. Clones share the memory.
#[derive(Clone, Default)]
pub struct Constants {
    /// By offset.
    blocks: Vec<Block>,
    len: usize,
}

impl Constants {
    /// A copy of bytes that [`Self::parts`] gave.
    pub fn copied(bytes: Vec<u8>) -> Result<Self> {
        let (mut pieces, len) = (Pieces::default(), bytes.len());
        pieces.add(Piece::Bytes(bytes), 1);
        pieces.store(len)
    }

    /// The bytes that [`Self::parts`] gave, where they lie. They must start on the plan's alignment.
    pub fn inside(memory: Arc<Memory>, range: Range<usize>) -> Self {
        Self { len: range.len(), blocks: vec![Block { offset: 0, memory, range }] }
    }

    /// Their size when they are laid end to end.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The constant at an offset that a plan holds, and what a kernel may read after it.
    pub fn at(&self, offset: usize) -> &[u8] {
        #[repr(align(128))]
        struct Nothing([u8; SLACK]);
        match self.blocks[..self.blocks.partition_point(|block| block.offset <= offset)].last() {
            Some(Block { offset: start, memory, range }) if offset - start < range.len() => {
                &(**memory).as_ref()[range.start + offset - start..]
            }
            _ => &Nothing([0; SLACK]).0,
        }
    }

    /// The constants end to end, with the zeros between them.
    pub fn parts(&self) -> Vec<&[u8]> {
        let (mut parts, mut reached) = (Vec::new(), 0);
        let blocks = self.blocks.iter().map(|it| (it.offset, &(*it.memory).as_ref()[it.range.clone()]));
        for (offset, bytes) in blocks.chain([(self.len, &[][..])]) {
            parts
                .extend((reached..offset).step_by(SLACK).map(|from| &[0; SLACK][..SLACK.min(offset - from)]));
            parts.push(bytes);
            reached = offset + bytes.len();
        }
        parts
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.parts().concat()
    }
}
