//! Reads flatbuffer tables by field number, checking every access.
//!
//! The `flatbuffers` crate reads only through `unsafe` accessors that trust an earlier verification
//! against a generated schema. We declare no schema, so each read checks its own bounds instead.

use std::marker::PhantomData;

/// An offset or a length in the file points outside it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the file is truncated or corrupt: it refers to byte {position} but has {length} bytes")]
pub struct OutOfBounds {
    position: usize,
    length: usize,
}

impl From<OutOfBounds> for tosac_legalize::Error {
    fn from(error: OutOfBounds) -> Self {
        Self::invalid(error.to_string())
    }
}

type Result<T> = std::result::Result<T, OutOfBounds>;

fn span(file: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    let end = start.saturating_add(length);
    file.get(start..end).ok_or(OutOfBounds { position: end, length: file.len() })
}

/// A little-endian number that a table or a vector can hold.
pub trait Number: Copy {
    /// Decodes exactly `size_of::<Self>()` bytes.
    fn decode(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn decode(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|index| bytes[index]))
            }
        }
    )*};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32);

impl Number for bool {
    fn decode(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}

fn read<T: Number>(file: &[u8], position: usize) -> Result<T> {
    span(file, position, size_of::<T>()).map(T::decode)
}

/// Where the forward offset stored at `position` points.
fn follow(file: &[u8], position: usize) -> Result<usize> {
    Ok(position.saturating_add(read::<u32>(file, position)? as usize))
}

/// A vector of numbers, known to lie inside the file.
#[derive(Clone, Copy)]
pub struct Vector<'a, T> {
    bytes: &'a [u8],
    element: PhantomData<T>,
}

impl<'a, T: Number> Vector<'a, T> {
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = T> {
        self.bytes.chunks_exact(size_of::<T>()).map(T::decode)
    }

    pub fn to_vec(self) -> Vec<T> {
        self.iter().collect()
    }
}

/// One table. The default is a table with no fields, which reads as every field's default.
#[derive(Clone, Copy, Default)]
pub struct Table<'a> {
    file: &'a [u8],
    position: usize,
    /// The vtable past its header: one 16-bit offset per field.
    offsets: &'a [u8],
}

impl std::fmt::Debug for Table<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "table at byte {}", self.position)
    }
}

impl<'a> Table<'a> {
    pub fn root(file: &'a [u8]) -> Result<Self> {
        Self::at(file, follow(file, 0)?)
    }

    fn at(file: &'a [u8], position: usize) -> Result<Self> {
        let back = read::<i32>(file, position)?;
        let vtable = usize::try_from(position as i64 - i64::from(back)).unwrap_or(usize::MAX);
        let length = usize::from(read::<u16>(file, vtable)?);
        let offsets = span(file, vtable, length)?.get(4..).unwrap_or_default();
        Ok(Self { file, position, offsets })
    }

    fn locate(&self, field: usize) -> Option<usize> {
        let offset = u16::decode(self.offsets.get(2 * field..2 * field + 2)?);
        (offset != 0).then(|| self.position + usize::from(offset))
    }

    /// The first field that the table holds, of those numbered `first` or more.
    pub fn first_field_from(&self, first: usize) -> Option<usize> {
        (first..self.offsets.len() / 2).find(|&field| self.locate(field).is_some())
    }

    /// Whether the table is in a file, and not the default.
    pub fn is_present(&self) -> bool {
        !self.file.is_empty()
    }

    pub fn number<T: Number>(&self, field: usize, default: T) -> Result<T> {
        self.locate(field).map_or(Ok(default), |position| read(self.file, position))
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        self.locate(field).map(|position| Self::at(self.file, follow(self.file, position)?)).transpose()
    }

    /// The position and bytes of a vector's elements. An absent vector is empty.
    fn elements(&self, field: usize, element_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(position) = self.locate(field) else { return Ok((0, &[])) };
        let header = follow(self.file, position)?;
        let count = read::<u32>(self.file, header)? as usize;
        Ok((header + 4, span(self.file, header + 4, count.saturating_mul(element_size))?))
    }

    pub fn vector<T: Number>(&self, field: usize) -> Result<Vector<'a, T>> {
        Ok(Vector { bytes: self.elements(field, size_of::<T>())?.1, element: PhantomData })
    }

    /// A vector of bytes, or a string before it is checked for UTF-8.
    pub fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.elements(field, 1)?.1)
    }

    /// A vector of strings, before they are checked for UTF-8.
    pub fn strings(&self, field: usize) -> Result<impl Iterator<Item = Result<&'a [u8]>> + use<'a>> {
        let (start, offsets) = self.elements(field, 4)?;
        let file = self.file;
        Ok((0..offsets.len() / 4).map(move |index| {
            let header = follow(file, start + 4 * index)?;
            span(file, header.saturating_add(4), read::<u32>(file, header)? as usize)
        }))
    }

    pub fn tables(&self, field: usize) -> Result<impl ExactSizeIterator<Item = Result<Self>> + use<'a>> {
        let (start, offsets) = self.elements(field, 4)?;
        let file = self.file;
        Ok((0..offsets.len() / 4).map(move |index| Self::at(file, follow(file, start + 4 * index)?)))
    }
}
