//! Tensors that hold data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use half::{bf16, f16};

use crate::file::Mapping;
use crate::lazy::Source;
use crate::notes::Notes;
use crate::types::round_to_odd;
use crate::{DType, Result, Scalar, TensorType, ensure};

const _: () = assert!(cfg!(target_endian = "little"), "tensors are viewed in place as little-endian numbers");

/// Shapes, scales and the like are copied even from a mapped file.
const LEAST_SHARED_BYTES: usize = 256;

/// A type and its data: little-endian, and shared between clones until one is changed. Equality compares bits.
///
/// A model's constant may lie in its file, or be worked out only when it is read: see [`Self::part`]. All other
/// data is aligned to eight bytes.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    data: Arc<Data>,
}

#[derive(Clone)]
struct Data {
    /// Always set if there is no source.
    words: OnceLock<Vec<u64>>,
    source: Option<Source>,
    notes: OnceLock<Arc<Notes>>,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (Arc::ptr_eq(&self.data, &other.data) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.ty, self.bytes()).hash(hasher);
    }
}

impl Tensor {
    pub fn zeros(ty: TensorType) -> Self {
        let words = vec![0; ty.bytes().div_ceil(8)].into();
        Self { ty, data: Arc::new(Data { words, source: None, notes: OnceLock::new() }) }
    }

    pub(crate) fn from_source(ty: TensorType, source: Source) -> Self {
        Self {
            ty,
            data: Arc::new(Data { words: OnceLock::new(), source: Some(source), notes: OnceLock::new() }),
        }
    }

    /// The same for all clones and reshapes of a tensor, and for no other that is alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.data).addr()
    }

    pub(crate) fn source(&self) -> Option<&Source> {
        self.data.source.as_ref()
    }

    pub(crate) fn notes(&self) -> &Notes {
        self.data.notes.get_or_init(Arc::default)
    }

    /// The same elements, known by other notes. It is a copy if anything else holds the data.
    pub(crate) fn noted(mut self, notes: Arc<Notes>) -> Self {
        if self.source().is_some_and(|source| !matches!(source, Source::Repeated(_))) {
            self = self.detached();
        }
        Arc::make_mut(&mut self.data).notes = notes.into();
        self
    }

    /// The bytes, unless they have yet to be worked out.
    #[inline]
    pub(crate) fn at_hand(&self) -> Option<&[u8]> {
        match self.data.words.get() {
            Some(words) => Some(&bytemuck::cast_slice(words)[..self.ty.bytes()]),
            None => self.source()?.in_place(&self.ty),
        }
    }

    /// The bytes in memory of the tensor's own, which it keeps from then on.
    fn own_bytes(&self) -> &[u8] {
        let words = self.data.words.get_or_init(|| {
            let mut words = vec![0; self.ty.bytes().div_ceil(8)];
            let into = &mut bytemuck::cast_slice_mut(&mut words)[..self.ty.bytes()];
            self.source().expect("the words have a source").write(
                0..self.elements(),
                self.dtype().size(),
                into,
            );
            words
        });
        &bytemuck::cast_slice(words)[..self.ty.bytes()]
    }

    /// A tensor whose elements all equal `value`.
    pub fn splat(ty: TensorType, value: impl Into<Scalar>) -> Self {
        let count = ty.elements();
        match value.into() {
            Scalar::Int(value) => Self::from_ints(ty, std::iter::repeat_n(value, count)),
            Scalar::Float(value) => Self::from_floats(ty, std::iter::repeat_n(value, count)),
        }
    }

    /// Takes stored elements from outside, checking the limits and the length. They are copied unless they lie in a
    /// mapped [`crate::FileBytes`]. Spare bits of `bool`, `i4` and `i48` elements are made canonical, as
    /// [`DType::wrap`] does.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        ty.check()?;
        ensure!(
            bytes.len() == ty.bytes(),
            "tensor {ty} needs {} bytes of data, not {}",
            ty.bytes(),
            bytes.len()
        );
        let has_spare_bits = matches!(ty.dtype, DType::Bool | DType::I4 | DType::I48);
        Ok(
            match (bytes.len() >= LEAST_SHARED_BYTES && !has_spare_bits)
                .then(|| Mapping::around(bytes))
                .flatten()
            {
                Some((file, start)) => {
                    Self::from_source(ty, Source::Mapped { file, bytes: start..start + bytes.len() })
                }
                None => Self::from_slice(ty, bytes),
            },
        )
    }

    /// Copies stored elements. Panics unless `values` has exactly the bytes of `ty`.
    pub fn from_slice<T: Pod>(ty: TensorType, values: &[T]) -> Self {
        let mut tensor = Self::zeros(ty);
        tensor.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        if matches!(tensor.dtype(), DType::Bool | DType::I4 | DType::I48) {
            return Self::from_ints(tensor.ty.clone(), tensor.ints());
        }
        tensor
    }

    /// Wraps each value into an integer type, or rounds it into a float type. Panics on a wrong count.
    pub fn from_ints(ty: TensorType, values: impl IntoIterator<Item = i64>) -> Self {
        let dtype = ty.dtype;
        if dtype.is_float() {
            return Self::from_floats(ty, values.into_iter().map(|value| value as f64).collect::<Vec<_>>());
        }
        let values = values.into_iter().map(|value| dtype.wrap(value));
        match dtype.size() {
            1 => Self::collect(ty, values.map(|value| value as i8)),
            2 => Self::collect(ty, values.map(|value| value as i16)),
            4 => Self::collect(ty, values.map(|value| value as i32)),
            _ => Self::collect(ty, values),
        }
    }

    /// Rounds each value into a float type, or truncates and wraps it into an integer type. Panics on a wrong count.
    pub fn from_floats(ty: TensorType, values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter();
        match ty.dtype {
            DType::F16 => Self::collect(ty, values.map(|value| f16::from_f32(round_to_odd(value)))),
            DType::BF16 => Self::collect(ty, values.map(|value| bf16::from_f32(round_to_odd(value)))),
            DType::F32 => Self::collect(ty, values.map(|value| value as f32)),
            _ => Self::from_ints(ty, values.map(|value| value as i64).collect::<Vec<_>>()),
        }
    }

    fn collect<T: Pod>(ty: TensorType, mut values: impl Iterator<Item = T>) -> Self {
        let mut tensor = Self::zeros(ty);
        for slot in tensor.as_mut_slice() {
            *slot = values.next().expect("fewer values than the tensor has elements");
        }
        assert!(values.next().is_none(), "more values than {} has elements", tensor.ty);
        tensor
    }

    #[inline]
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    pub fn elements(&self) -> usize {
        self.ty.elements()
    }

    pub fn bytes(&self) -> &[u8] {
        self.at_hand().unwrap_or_else(|| self.own_bytes())
    }

    /// The data for writing, copied first if it is shared. Keep `bool`, `i4` and `i48` elements in range.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if self.source().is_some() {
            *self = self.detached();
        }
        let data = Arc::make_mut(&mut self.data);
        data.notes.take();
        let words = data.words.get_mut().expect("words without a source are set");
        &mut bytemuck::cast_slice_mut(words)[..self.ty.bytes()]
    }

    /// The elements as stored. Panics unless `T` has their size.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        assert_eq!(size_of::<T>(), self.dtype().size(), "wrong element size for {}", self.ty);
        bytemuck::try_cast_slice(self.bytes()).unwrap_or_else(|_| bytemuck::cast_slice(self.own_bytes()))
    }

    /// As [`Self::as_slice`] and [`Self::bytes_mut`].
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        assert_eq!(size_of::<T>(), self.dtype().size(), "wrong element size for {}", self.ty);
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    fn widen<T: Pod + Into<W>, W>(&self) -> Vec<W> {
        self.as_slice::<T>().iter().map(|&value| value.into()).collect()
    }

    /// Every element as an integer; floats are truncated and saturated.
    pub fn ints(&self) -> Vec<i64> {
        match self.dtype() {
            DType::I4 | DType::I8 => self.widen::<i8, _>(),
            DType::Bool | DType::U8 => self.widen::<u8, _>(),
            DType::I16 => self.widen::<i16, _>(),
            DType::U16 => self.widen::<u16, _>(),
            DType::I32 => self.widen::<i32, _>(),
            DType::U32 => self.widen::<u32, _>(),
            DType::I48 | DType::I64 | DType::Shape => self.widen::<i64, _>(),
            DType::F16 | DType::BF16 | DType::F32 => {
                self.floats().into_iter().map(|value| value as i64).collect()
            }
        }
    }

    /// Every element as a float.
    pub fn floats(&self) -> Vec<f64> {
        match self.dtype() {
            DType::F16 => self.widen::<f16, _>(),
            DType::BF16 => self.widen::<bf16, _>(),
            DType::F32 => self.widen::<f32, _>(),
            _ => self.ints().into_iter().map(|value| value as f64).collect(),
        }
    }

    /// The element at a row-major position.
    pub fn get(&self, index: usize) -> Scalar {
        match self.dtype() {
            DType::I4 | DType::I8 => Scalar::Int(self.as_slice::<i8>()[index].into()),
            DType::Bool | DType::U8 => Scalar::Int(self.as_slice::<u8>()[index].into()),
            DType::I16 => Scalar::Int(self.as_slice::<i16>()[index].into()),
            DType::U16 => Scalar::Int(self.as_slice::<u16>()[index].into()),
            DType::I32 => Scalar::Int(self.as_slice::<i32>()[index].into()),
            DType::U32 => Scalar::Int(self.as_slice::<u32>()[index].into()),
            DType::I48 | DType::I64 | DType::Shape => Scalar::Int(self.as_slice::<i64>()[index]),
            DType::F16 => Scalar::Float(self.as_slice::<f16>()[index].into()),
            DType::BF16 => Scalar::Float(self.as_slice::<bf16>()[index].into()),
            DType::F32 => Scalar::Float(self.as_slice::<f32>()[index].into()),
        }
    }

    /// The one value that every element has, if there is one.
    pub fn as_splat(&self) -> Option<Scalar> {
        let size = self.dtype().size();
        let is_splat = |bytes: &[u8]| bytes[size..] == bytes[..bytes.len() - size];
        if let Some(bytes) = self.at_hand() {
            return (!bytes.is_empty() && is_splat(bytes)).then(|| self.get(0));
        }
        self.remember("splat", || {
            let first = self.part(0..self.elements().min(1));
            let is_like_first =
                |part: Self| is_splat(part.bytes()) && part.bytes().starts_with(first.bytes());
            (self.elements() > 0 && self.parts().all(is_like_first)).then(|| first.get(0))
        })
    }

    /// The same data in another shape. Panics unless that has as many elements.
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        let ty = TensorType::new(self.dtype(), shape);
        assert_eq!(ty.elements(), self.elements(), "cannot reshape {} to {ty}", self.ty);
        Self { ty, data: Arc::clone(&self.data) }
    }

    /// The same data as another type. Panics unless that has as many bits.
    pub fn bitcast(&self, dtype: DType) -> Self {
        assert_eq!(dtype.bits(), self.dtype().bits(), "cannot view {} as {dtype}", self.ty);
        self.viewed_as(dtype)
    }

    pub(crate) fn viewed_as(&self, dtype: DType) -> Self {
        Self { ty: self.ty.with_dtype(dtype), data: Arc::clone(&self.data) }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
