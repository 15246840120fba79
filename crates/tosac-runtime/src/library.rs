//! Compiled kernels, loaded into this process.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::Path;

use crate::{Cache, Error, Key, Result};

/// The C type of every kernel.
pub(crate) type Kernel =
    unsafe extern "C" fn(arguments: *const *mut c_void, scratch: *mut c_void, begin: i32, end: i32);

/// A shared library of kernels.
pub struct Library(libloading::Library);

impl Library {
    /// The library that an earlier [`Build`](crate::Build) left under `key`, if it is still whole.
    pub fn from_cache(cache: &Cache, key: Key) -> Option<Self> {
        cache.get(key)?;
        // The loader ignores the checksum at the end of the file.
        Self::open(&cache.path(key)).ok()
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        // SAFETY: the file was built from generated kernels, which have no initialisers to run.
        unsafe { libloading::Library::new(path) }.map(Self).map_err(describe)
    }

    /// The pointer is valid while the library lives.
    pub(crate) fn kernel(&self, name: &str) -> Result<Kernel> {
        // SAFETY: a plan names only functions of this type.
        unsafe { self.0.get::<Kernel>(name.as_bytes()) }.map(|symbol| *symbol).map_err(describe)
    }
}

fn describe(error: libloading::Error) -> Error {
    Error::Load(std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
}
