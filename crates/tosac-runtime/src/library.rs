//! Compiled kernels, loaded into this process.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::Write;
use std::path::Path;

use tosac_native::{MachineCode, Symbol};

use crate::pages::Pages;
use crate::{Cache, Error, Key, Result};

/// With this variable at 1, `perf` is told the names of kernels in machine code.
const PERF_MAP: &str = "TOSAC_PERF_MAP";

/// The C type of every kernel.
pub(crate) type Kernel =
    unsafe extern "C" fn(arguments: *const *mut c_void, scratch: *mut c_void, begin: i32, end: i32);

/// Kernels, as machine code of tosac's own or as a shared library.
pub struct Library(Origin);

enum Origin {
    Shared(libloading::Library),
    Own(Pages, Vec<Symbol>),
}

impl Library {
    /// The code is trusted to be [`tosac_native::compile`]'s, for a target that runs here.
    pub fn from_code(code: &MachineCode) -> Result<Self> {
        let action = "make memory for machine code (the C backend needs none)";
        let pages = Pages::holding(&code.bytes).map_err(Error::io(action))?;
        if std::env::var_os(PERF_MAP).is_some_and(|value| value == "1") {
            tell_perf(&pages, &code.kernels)?;
        }
        Ok(Self(Origin::Own(pages, code.kernels.clone())))
    }

    /// The library that an earlier [`Build`](crate::Build) left under `key`, if it is still whole.
    pub fn from_cache(cache: &Cache, key: Key) -> Option<Self> {
        cache.get(key)?;
        // The loader ignores the checksum at the end of the file.
        Self::open(&cache.path(key)).ok()
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        // SAFETY: the file was built from generated kernels, which have no initialisers to run.
        unsafe { libloading::Library::new(path) }
            .map(|library| Self(Origin::Shared(library)))
            .map_err(describe)
    }

    pub(crate) fn machine_code(&self) -> Option<MachineCode> {
        let Origin::Own(pages, symbols) = &self.0 else { return None };
        Some(MachineCode { bytes: pages.bytes().to_vec(), kernels: symbols.clone() })
    }

    /// The kernel with this number and name in the plan. The pointer is valid while the library lives.
    pub(crate) fn kernel(&self, number: usize, name: &str) -> Result<Kernel> {
        match &self.0 {
            Origin::Shared(library) => {
                // SAFETY: a plan names only functions of this type.
                unsafe { library.get::<Kernel>(name.as_bytes()) }.map(|symbol| *symbol).map_err(describe)
            }
            Origin::Own(pages, symbols) => {
                let symbol = symbols.get(number).filter(|symbol| symbol.name == name);
                let entry = symbol.and_then(|symbol| pages.bytes().get(symbol.start..symbol.end));
                let entry = entry.ok_or_else(|| Error::Load(format!("the code has no kernel {name}")))?;
                // SAFETY: the pages can be run, and a symbol starts a function of this type.
                Ok(unsafe { std::mem::transmute::<*const u8, Kernel>(entry.as_ptr()) })
            }
        }
    }
}

/// Adds to the file in which `perf` looks for the names of generated code.
fn tell_perf(pages: &Pages, symbols: &[Symbol]) -> Result<()> {
    let (path, base) = (format!("/tmp/perf-{}.map", std::process::id()), pages.bytes().as_ptr().addr());
    let line =
        |Symbol { name, start, end }: &Symbol| format!("{:x} {:x} {name}\n", base + start, end - start);
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW);
    let text: String = symbols.iter().map(line).collect();
    let written =
        options.create(true).append(true).open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(Error::io(format!("write {path}")))
}

fn describe(error: libloading::Error) -> Error {
    Error::Load(std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
}
