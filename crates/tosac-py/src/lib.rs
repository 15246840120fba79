//! `tosac._native`, the native half of the Python package in `python/`.
//!
//! It owns the crossing between NumPy arrays and compiled models. Friendly argument handling is left to the
//! Python half, and nothing here is public to users. `python/tosac/_native.pyi` lists what it offers.

mod array;
mod blocks;
mod builder;
mod describe;
mod dispatch;
mod dtype;
#[cfg(feature = "generate")]
mod generator;
mod instances;
mod kernel;
mod loading;
#[cfg_attr(not(feature = "lab"), path = "not_recording.rs")]
mod recording;
mod session;

use std::ffi::OsString;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use tosac::ErrorKind;

fn python_error(error: tosac::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Io => PyOSError::new_err(error.to_string()),
        ErrorKind::Model | ErrorKind::Options | ErrorKind::Input => value_error(error),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Runs the command line and returns its exit status. `own_command` starts another such process.
#[pyfunction(name = "main")]
fn run_command(py: Python, arguments: Vec<OsString>, own_command: Vec<OsString>) -> u8 {
    tosac_cli::set_own_command(own_command);
    py.detach(|| tosac_cli::main(arguments))
}

#[pyfunction]
fn set_fallback_compiler(command: String) {
    tosac_runtime::Compiler::set_fallback(command);
}

// Forking safely relies on the GIL: see `instances`.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::builder::{Builder, Value, functions, uses_positions};
    #[pymodule_export]
    use super::describe::describe;
    #[pymodule_export]
    use super::dispatch::Dispatcher;
    #[cfg(feature = "generate")]
    #[pymodule_export]
    use super::generator::{Generator, Reply};
    #[pymodule_export]
    use super::instances::{after_fork_in_child, after_fork_in_parent, before_fork};
    #[pymodule_export]
    use super::kernel::Kernel;
    #[pymodule_export]
    use super::loading::{Graph, Options, Variables, compile_file, load_compiled};
    #[pymodule_export]
    use super::recording::is_recording;
    #[pymodule_export]
    use super::session::{Session, Stages};
    #[pymodule_export]
    use super::{run_command, set_fallback_compiler};

    #[pymodule_export]
    const LONG_BLOCK: usize = super::blocks::LONG_BLOCK;
    #[pymodule_export]
    const STREAMED_BYTES: usize = super::dispatch::STREAMED_BYTES;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
