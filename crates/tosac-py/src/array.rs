//! NumPy arrays as plain bytes.
#![allow(unsafe_code)]

use std::ffi::c_int;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// The arrays of one call, which seldom need the heap.
pub type Few<T> = smallvec::SmallVec<[T; 4]>;

/// An aligned row-major array whose elements are plain data. Holding it keeps the memory alive.
pub struct Dense<'py> {
    pub array: Bound<'py, PyUntypedArray>,
    start: *mut u8,
    bytes: usize,
    writable: bool,
}

impl<'py> Dense<'py> {
    /// `None` unless `object` is such an array of `dtype`, which must be a type of numbers.
    pub fn of(object: Bound<'py, PyAny>, dtype: &Bound<'py, PyArrayDescr>) -> Option<Self> {
        let array = object.cast_into::<PyUntypedArray>().ok()?;
        let usable = array.dtype().is_equiv_to(dtype) && array.is_c_contiguous() && array.is_aligned();
        // SAFETY: `array` is a live NumPy array and this thread holds the GIL.
        let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (start, writable) = (fields.data.cast(), fields.flags & NPY_ARRAY_WRITEABLE != 0);
        usable.then(|| Self { start, bytes: array.len() * dtype.itemsize(), writable, array })
    }

    /// A new array whose elements are not yet set.
    pub fn empty(shape: &[usize], dtype: &Bound<'py, PyArrayDescr>) -> PyResult<Self> {
        let (py, extents) = (dtype.py(), shape.as_ptr().cast_mut().cast());
        // SAFETY: NumPy only reads `shape.len()` extents, which have the size of its own. It takes over the
        // reference to the type that it is given, and returns a new reference or null.
        let object = unsafe {
            let array = PY_ARRAY_API.PyArray_Empty(
                py,
                shape.len() as c_int,
                extents,
                dtype.clone().into_dtype_ptr(),
                0,
            );
            Bound::from_owned_ptr_or_err(py, array)?
        };
        Ok(Self::of(object, dtype).expect("a new array is dense"))
    }

    pub fn shape(&self) -> &[usize] {
        self.array.shape()
    }

    fn overlaps(&self, other: &Self) -> bool {
        let end = |array: &Self| array.start.addr() + array.bytes;
        self.start.addr() < end(other) && other.start.addr() < end(self)
    }

    /// An empty array may have a null pointer, which a slice may not.
    fn as_slice_pointer(&self) -> *mut [u8] {
        let start = if self.bytes == 0 { std::ptr::dangling_mut() } else { self.start };
        std::ptr::slice_from_raw_parts_mut(start, self.bytes)
    }
}

pub struct Buffers<'a> {
    pub inputs: Few<&'a [u8]>,
    pub outputs: Few<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    /// `None` if an output is read-only, or shares memory with any other of the arrays.
    ///
    /// As with NumPy's own functions, it is for the program not to change the arrays from another thread.
    pub fn borrow<'py>(inputs: &'a [Dense<'py>], outputs: &'a mut [Dense<'py>]) -> Option<Self> {
        for (index, output) in outputs.iter().enumerate() {
            if !output.writable || inputs.iter().chain(&outputs[..index]).any(|other| output.overlaps(other))
            {
                return None;
            }
        }
        // SAFETY: the arrays keep their memory alive for `'a`, and any byte that is written is borrowed once.
        unsafe {
            Some(Self {
                inputs: inputs.iter().map(|array| &*array.as_slice_pointer()).collect(),
                outputs: outputs.iter().map(|array| &mut *array.as_slice_pointer()).collect(),
            })
        }
    }
}
