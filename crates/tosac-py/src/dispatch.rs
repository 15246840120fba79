//! The start of every element-wise call. A Python frame costs as much as a cheap kernel on 16 KiB.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::kernel::{Kernel, Results};

/// An `out` of this size would not stay in any cache, so it gets a kernel that does not read it into one first.
pub const STREAMED_BYTES: usize = 32 << 20;
const MOST_SHORTCUTS: usize = 8;

/// A block kernel that has served a call with nothing but positional operands.
struct Shortcut {
    kernel: Py<Kernel>,
    /// Whether its scalars came as Python numbers.
    numbers: bool,
}

/// Tries its shortcuts, and leaves any other call to its subclass's `_call`.
#[pyclass(frozen, subclass, module = "tosac._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// The latest first. It is locked only under the GIL, and never during a call.
    shortcuts: Mutex<Vec<Arc<Shortcut>>>,
    /// Whether `_call` has something to check before any shortcut.
    guarded: AtomicBool,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let out = keywords.map(|keywords| keywords.get_item(intern!(py, "out"))).transpose()?.flatten();
        let is_plain = keywords.map_or(0, |keywords| keywords.len()) == usize::from(out.is_some());
        if is_plain
            && !this.get().guarded.load(Ordering::Relaxed)
            && let Some(results) = this.get()._try_shortcuts(arguments, out.as_ref())?
        {
            return Ok(results);
        }
        this.call_method(intern!(py, "_call"), arguments, keywords)
    }

    fn _try_shortcuts<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Results<'py> {
        let array = out.and_then(|out| out.cast::<PyUntypedArray>().ok());
        if array.is_some_and(|array| array.len() * array.dtype().itemsize() >= STREAMED_BYTES) {
            return Ok(None);
        }
        let (out, mut position) = (out.filter(|out| !out.is_none()), 0);
        loop {
            let Some(shortcut) = self.shortcuts().get(position).cloned() else { return Ok(None) };
            let map = if shortcut.numbers { Kernel::map_numbers } else { Kernel::map };
            if let Some(results) = map(shortcut.kernel.get(), arguments, out)? {
                if position > 0 {
                    self.put_first(shortcut);
                }
                return Ok(Some(results));
            }
            position += 1;
        }
    }

    fn _add_shortcut(&self, kernel: Py<Kernel>, numbers: bool) {
        self.put_first(Arc::new(Shortcut { kernel, numbers }));
    }

    fn _drop_shortcuts(&self) {
        self.shortcuts().clear();
    }

    fn _guard(&self, guarded: bool) {
        self.guarded.store(guarded, Ordering::Relaxed);
    }
}

impl Dispatcher {
    fn shortcuts(&self) -> MutexGuard<'_, Vec<Arc<Shortcut>>> {
        self.shortcuts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn put_first(&self, shortcut: Arc<Shortcut>) {
        let mut shortcuts = self.shortcuts();
        shortcuts.retain(|other| !other.kernel.is(&shortcut.kernel) || other.numbers != shortcut.numbers);
        shortcuts.insert(0, shortcut);
        shortcuts.truncate(MOST_SHORTCUTS);
    }
}
