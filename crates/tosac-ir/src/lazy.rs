//! Constants that take no memory of their own: parts of a mapped file, and cheap functions of other constants.
//!
//! Weights pass through the compiler this way, and are read a part at a time when they are packed.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::file::Mapping;
use crate::{Blocks, DType, Op, Tensor, TensorType};

/// Smaller results are worked out at once.
const LEAST_ELEMENTS: usize = 1 << 8;
/// Elements in each of [`Tensor::parts`].
const PART_ELEMENTS: usize = 1 << 16;

/// Where a tensor's bytes come from.
#[derive(Clone)]
pub(crate) enum Source {
    Mapped {
        file: Arc<Mapping>,
        bytes: Range<usize>,
    },
    /// Some of another tensor's elements.
    Part {
        whole: Tensor,
        start: usize,
    },
    /// A byte from every `bits` of `packed`, the lowest first.
    Unpacked {
        packed: Tensor,
        bits: u32,
        signed: bool,
    },
    Widened(Narrow),
    Blocks(Blocks),
    /// Work that has been done before: see [`Tensor::derive`].
    Repeated(Arc<LazyLock<Tensor, Box<dyn FnOnce() -> Tensor + Send + Sync>>>),
    /// `matrices` holds matrices of `rows` by `columns`, and each is transposed.
    Transposed {
        matrices: Tensor,
        rows: usize,
        columns: usize,
    },
}

/// The smaller elements that an `f32` tensor is made from. Element `i` is `stored[i]` times
/// `scales[i / run % scales.len()]`, or `stored[i]` itself if there are no scales.
#[derive(Clone, Debug)]
pub struct Narrow {
    /// Of `f16`, `bf16`, `i8` or `u8`.
    pub stored: Tensor,
    pub scales: Arc<[f32]>,
    pub run: usize,
}

impl Narrow {
    fn write(&self, range: Range<usize>, into: &mut [f32]) {
        fn convert<T: Copy + Into<f32>>(from: &[T], into: &mut [f32]) {
            into.iter_mut().zip(from).for_each(|(slot, &value)| *slot = value.into());
        }
        let stored = self.stored.part(range.clone());
        match stored.dtype() {
            DType::F16 => stored.as_slice::<f16>().convert_to_f32_slice(into),
            DType::BF16 => convert(stored.as_slice::<bf16>(), into),
            DType::I8 => convert(stored.as_slice::<i8>(), into),
            _ => convert(stored.as_slice::<u8>(), into),
        }
        let mut at = range.start;
        while at < range.end && !self.scales.is_empty() {
            let (end, scale) =
                ((at + 1).next_multiple_of(self.run), self.scales[at / self.run % self.scales.len()]);
            into[at - range.start..end.min(range.end) - range.start]
                .iter_mut()
                .for_each(|value| *value *= scale);
            at = end;
        }
    }
}

impl Source {
    /// The bytes, if they lie somewhere as they are.
    pub fn in_place(&self, ty: &TensorType) -> Option<&[u8]> {
        match self {
            Self::Mapped { file, bytes } => Some(&file.bytes[bytes.clone()]),
            Self::Part { whole, start } => Some(&whole.at_hand()?[start * ty.dtype.size()..][..ty.bytes()]),
            _ => None,
        }
    }

    /// Writes the elements in `range`, each of `size` bytes.
    pub fn write(&self, range: Range<usize>, size: usize, into: &mut [u8]) {
        match self {
            Self::Mapped { file, bytes } => {
                into.copy_from_slice(&file.bytes[bytes.start + range.start * size..][..into.len()]);
            }
            Self::Part { whole, start } => whole.write_part(start + range.start..start + range.end, into),
            &Self::Unpacked { ref packed, bits, signed } => {
                let (packed, bits) = (packed.bytes(), bits as usize);
                for (slot, position) in into.iter_mut().zip(range) {
                    let at_top = packed[position * bits / 8] << (8 - bits - position * bits % 8);
                    *slot = if signed { (at_top as i8 >> (8 - bits)) as u8 } else { at_top >> (8 - bits) };
                }
            }
            Self::Repeated(result) => result.write_part(range, into),
            Self::Widened(narrow) => narrow.write(range, bytemuck::cast_slice_mut(into)),
            Self::Blocks(blocks) => blocks.write(range, bytemuck::cast_slice_mut(into)),
            &Self::Transposed { ref matrices, rows, columns } => {
                let transpose = match size {
                    1 => transpose::<1>,
                    2 => transpose::<2>,
                    4 => transpose::<4>,
                    _ => transpose::<8>,
                };
                transpose(matrices.bytes(), [rows, columns], range.start, into);
            }
        }
    }

    /// Releases what the elements in `range` are made from, as far as other elements do not need it.
    fn release(&self, range: Range<usize>, size: usize) {
        let release = |tensor: &Tensor, range| {
            if let Some(source) = tensor.source() {
                source.release(range, tensor.dtype().size());
            }
        };
        match self {
            Self::Mapped { file, bytes } => {
                file.release(bytes.start + range.start * size..bytes.start + range.end * size)
            }
            Self::Part { whole, start } => release(whole, start + range.start..start + range.end),
            Self::Unpacked { packed, bits, .. } => {
                release(packed, range.start * *bits as usize / 8..range.end * *bits as usize / 8)
            }
            Self::Repeated(_) => {}
            Self::Widened(narrow) => release(&narrow.stored, range),
            Self::Blocks(blocks) => {
                blocks.zeros.iter().chain([&blocks.scales]).for_each(|it| release(it, blocks.around(&range)));
                release(&blocks.steps, range)
            }
            Self::Transposed { matrices, rows, columns } => {
                let each = rows * columns;
                release(matrices, range.start.next_multiple_of(each)..range.end / each * each)
            }
        }
    }
}

/// Fills `into` with the transposed matrices' elements, from number `first` on.
fn transpose<const SIZE: usize>(
    matrices: &[u8],
    [rows, columns]: [usize; 2],
    mut first: usize,
    into: &mut [u8],
) {
    let (from, mut into) = (matrices.as_chunks::<SIZE>().0, into.as_chunks_mut::<SIZE>().0);
    while !into.is_empty() {
        let (matrix, column, row) = (first / (rows * columns), first / rows % columns, first % rows);
        let (line, rest) = into.split_at_mut((rows - row).min(into.len()));
        let elements = from[(matrix * rows + row) * columns + column..].iter().step_by(columns);
        line.iter_mut().zip(elements).for_each(|(slot, element)| *slot = *element);
        (first, into) = (first + line.len(), rest);
    }
}

/// The sizes of the two neighbouring groups of axes that `perms` swaps, if it does only that and they come last.
fn swapped_groups(shape: &[usize], perms: &[usize]) -> Option<[usize; 2]> {
    let moved: Vec<usize> = perms.iter().copied().filter(|&axis| shape[axis] != 1).collect();
    let mut sorted = moved.clone();
    sorted.sort_unstable();
    let kept = moved.iter().zip(&sorted).take_while(|(moved, sorted)| moved == sorted).count();
    let (moved, sorted) = (&moved[kept..], &sorted[kept..]);
    let (rows, columns) = sorted.split_at(sorted.iter().position(|axis| Some(axis) == moved.first())?);
    ([columns, rows].concat() == moved)
        .then(|| [rows, columns].map(|axes| axes.iter().map(|&axis| shape[axis]).product()))
}

impl Tensor {
    /// Bytes from `bits` each of `packed`, which are 2 or 4, the lowest first. Panics if `packed` is too short.
    pub fn unpacked(ty: TensorType, packed: Self, bits: u32) -> Self {
        assert!(ty.dtype.size() == 1 && packed.dtype().size() == 1 && matches!(bits, 2 | 4));
        assert!(
            ty.elements() <= packed.elements() * (8 / bits as usize),
            "{} is too short for {ty}",
            packed.ty()
        );
        let signed = ty.dtype.is_signed();
        Self::from_source(ty, Source::Unpacked { packed, bits, signed })
    }

    /// The result of `op`, of the type `ty`, if it is large and can wait until it is read.
    pub fn deferred(op: &Op, operands: &[Self], ty: &TensorType) -> Option<Self> {
        let first = operands.first().filter(|first| first.elements() == ty.elements())?;
        let source = match op {
            _ if ty.elements() < LEAST_ELEMENTS => return None,
            Op::Reshape => return Some(first.reshaped(ty.shape.as_slice())),
            Op::Cast { to: DType::F32 }
                if matches!(first.dtype(), DType::F16 | DType::BF16 | DType::I8 | DType::U8) =>
            {
                Source::Widened(Narrow { stored: first.clone(), scales: Arc::default(), run: 1 })
            }
            Op::Mul => {
                let (narrow, scales) = (first.narrow().filter(|it| it.scales.is_empty())?, &operands[1]);
                let long: Vec<usize> = (0..ty.rank()).filter(|&axis| scales.shape()[axis] > 1).collect();
                let (start, end) =
                    (long.first().map_or(0, |&axis| axis), long.last().map_or(0, |axis| axis + 1));
                (scales.shape()[start..end] == ty.shape[start..end]).then_some(())?;
                let run = ty.shape[end..].iter().product();
                Source::Widened(Narrow { scales: scales.as_slice().into(), run, ..narrow })
            }
            Op::Transpose { perms } => match swapped_groups(first.shape(), perms) {
                Some(sides) if let Some(matrices) = first.untransposed(sides) => {
                    return Some(matrices.reshaped(ty.shape.as_slice()));
                }
                Some([rows, columns]) => first.transposed(rows, columns),
                None if perms.iter().filter(|&&axis| first.shape()[axis] != 1).is_sorted() => {
                    return Some(first.reshaped(ty.shape.as_slice()));
                }
                None => return None,
            },
            _ => return None,
        };
        Some(Self::from_source(ty.clone(), source))
    }

    /// What this is the transpose of, if it is matrices with these sides.
    fn untransposed(&self, sides: [usize; 2]) -> Option<&Self> {
        let Source::Transposed { matrices, rows, columns } = self.source()? else { return None };
        ([*columns, *rows] == sides && matrices.dtype() == self.dtype()).then_some(matrices)
    }

    /// Narrow elements are moved before they are widened, where their scales can follow.
    fn transposed(&self, rows: usize, columns: usize) -> Source {
        let moved = self.narrow().and_then(|narrow| {
            let run = match (narrow.scales.len(), narrow.run) {
                (count, run) if count <= 1 || run.is_multiple_of(rows * columns) => run,
                scaled if scaled == (columns, 1) => rows,
                scaled if scaled == (rows, columns) => 1,
                _ => return None,
            };
            let stored =
                Self::from_source(narrow.stored.ty().clone(), narrow.stored.transposed(rows, columns));
            Some(Source::Widened(Narrow { stored, run, ..narrow }))
        });
        moved.unwrap_or_else(|| Source::Transposed { matrices: self.clone(), rows, columns })
    }

    /// The smaller elements that these `f32`s are made from, in the same shape.
    pub fn narrow(&self) -> Option<Narrow> {
        let (DType::F32, Some(Source::Widened(narrow))) = (self.dtype(), self.source()) else { return None };
        Some(Narrow { stored: narrow.stored.reshaped(self.shape()), ..narrow.clone() })
    }

    /// The bytes that these were unpacked from, two from each.
    pub fn nibbles(&self) -> Option<&Self> {
        if let Source::Unpacked { packed, bits: 4, .. } = self.source()? { Some(packed) } else { None }
    }

    /// The same numbers as `i4`, if they are bytes that were unpacked from four signed bits or fewer.
    pub fn as_i4(&self) -> Option<Self> {
        let fits = match self.source()? {
            Source::Unpacked { signed, .. } => *signed,
            Source::Transposed { matrices, .. } => matrices.as_i4().is_some(),
            _ => false,
        };
        (fits && self.dtype() == DType::I8).then(|| self.viewed_as(DType::I4))
    }

    /// The elements in `range`, with rank 1. Reading them works out no others.
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.elements(),
            "{range:?} is outside {}",
            self.ty()
        );
        let ty = TensorType::new(self.dtype(), [range.len()]);
        Self::from_source(ty, Source::Part { whole: self.clone(), start: range.start })
    }

    /// All elements in order, in parts that fit a cache.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let count = self.elements();
        (0..count).step_by(PART_ELEMENTS).map(move |start| self.part(start..count.min(start + PART_ELEMENTS)))
    }

    fn write_part(&self, range: Range<usize>, into: &mut [u8]) {
        let size = self.dtype().size();
        match (self.at_hand(), self.source()) {
            (None, Some(source)) => source.write(range, size, into),
            _ => into.copy_from_slice(&self.bytes()[range.start * size..range.end * size]),
        }
    }

    /// Hashes what the bytes are made from, without working them out. Equal hashes mean equal bytes.
    pub fn hash_source(&self, hasher: &mut impl Hasher) {
        let made_from = match self.source() {
            Some(Source::Unpacked { packed, bits, signed }) => {
                (1u8, bits, signed, self.elements()).hash(hasher);
                packed
            }
            Some(Source::Widened(Narrow { stored, scales, run })) => {
                (2u8, stored.dtype(), bytemuck::cast_slice::<f32, u8>(scales), run).hash(hasher);
                stored
            }
            Some(Source::Blocks(Blocks { steps, bits, size, scales, zeros })) => {
                (4u8, steps.dtype(), bits, size, zeros.is_some()).hash(hasher);
                zeros.iter().chain([scales]).for_each(|it| it.hash_source(hasher));
                steps
            }
            Some(Source::Part { whole, start: 0 }) if whole.elements() == self.elements() => whole,
            Some(Source::Transposed { matrices, rows, columns }) => {
                (3u8, matrices.dtype(), rows, columns).hash(hasher);
                matrices
            }
            _ => return (0u8, self.digest_of_bytes()).hash(hasher),
        };
        made_from.hash_source(hasher);
    }

    /// The stored tensor that this one is made from, which outlives it.
    pub(crate) fn root(&self) -> &Self {
        match self.source() {
            Some(Source::Unpacked { packed: from, .. } | Source::Transposed { matrices: from, .. }) => {
                from.root()
            }
            Some(Source::Widened(narrow)) => narrow.stored.root(),
            Some(Source::Blocks(blocks)) => blocks.steps.root(),
            Some(Source::Part { whole, .. }) if whole.elements() == self.elements() => whole.root(),
            _ => self,
        }
    }

    /// Takes the file's pages that hold this tensor out of memory. They come back if it is read again.
    pub fn release(&self) {
        if let Some(source) = self.source() {
            source.release(0..self.elements(), self.dtype().size());
        }
    }

    /// The same elements, in memory that depends on no file.
    pub fn detached(&self) -> Self {
        let Some(source) = self.source() else { return self.clone() };
        let mut copy = Self::zeros(self.ty().clone());
        source.write(0..self.elements(), self.dtype().size(), copy.bytes_mut());
        self.release();
        copy
    }
}
