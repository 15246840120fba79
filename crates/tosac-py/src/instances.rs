//! Lends a model's instances to Python threads.
//!
//! The lock is taken only while the GIL is held. A `fork` from Python holds the GIL too, so a child never
//! inherits it locked. The child lacks any instance that another thread had borrowed, so a `fork` first waits
//! until no model with state is running.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tosac::{Instance, Model, Tensor, Variables};

use crate::python_error;

/// How long a thread sleeps before it asks again for the one instance of a model with state.
const TURN: Duration = Duration::from_micros(50);

/// Borrowed instances with state, and threads that are about to fork. Both change only under the GIL.
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

#[pyfunction]
pub fn before_fork(py: Python) {
    FORKING.fetch_add(1, Relaxed);
    while RUNNING.load(Relaxed) > 0 {
        py.detach(|| std::thread::sleep(TURN));
    }
}

#[pyfunction]
pub fn after_fork_in_parent() {
    FORKING.fetch_sub(1, Relaxed);
}

#[pyfunction]
pub fn after_fork_in_child() {
    FORKING.store(0, Relaxed);
}

/// An instance, and the buffers in which it pads the short arrays of an element-wise call.
pub struct Worker {
    pub instance: Instance,
    /// For long blocks, once it has met them.
    pub long: Option<Instance>,
    pub padded_inputs: Vec<Tensor>,
    pub padded_outputs: Vec<Tensor>,
}

/// Counts in [`RUNNING`] while it lives.
struct Running;

impl Running {
    fn new() -> Self {
        RUNNING.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

#[derive(Default)]
struct Shelf {
    #[allow(clippy::vec_box, reason = "a worker moves twice in each call")]
    idle: Vec<Box<Worker>>,
    /// For a model with state, the process in which its instance was last borrowed.
    borrower: Option<u32>,
}

/// A model without state gets an instance for each thread that calls it at once. One with state has a single
/// instance, and threads take turns.
pub struct Instances {
    pub model: Model,
    has_state: bool,
    variables: Variables,
    shelf: Mutex<Shelf>,
}

impl Instances {
    pub fn new(model: Model, variables: Variables) -> Self {
        Self { has_state: model.has_state(), model, variables, shelf: Mutex::default() }
    }

    /// Does `work` with the GIL released.
    pub fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Worker) -> tosac::Result<T> + Send,
    ) -> PyResult<T> {
        let mut worker = self.borrow(py)?;
        let _running = self.has_state.then(Running::new);
        let result = py.detach(|| work(&mut worker));
        self.shelf().idle.push(worker);
        result.map_err(python_error)
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn borrow(&self, py: Python) -> PyResult<Box<Worker>> {
        let process = self.has_state.then(std::process::id);
        loop {
            let mut shelf = self.shelf();
            let in_use = shelf.idle.is_empty() && shelf.borrower.is_some();
            if in_use && shelf.borrower != process {
                // Only a `fork` from C passes Python's hooks by.
                return Err(PyRuntimeError::new_err(
                    "the model's state was lost: the process forked while it ran",
                ));
            }
            if !in_use && (!self.has_state || FORKING.load(Relaxed) == 0) {
                let worker = shelf.idle.pop().map_or_else(|| self.new_worker(), Ok)?;
                shelf.borrower = process;
                return Ok(worker);
            }
            drop(shelf);
            py.detach(|| std::thread::sleep(TURN));
            py.check_signals()?;
        }
    }

    fn new_worker(&self) -> PyResult<Box<Worker>> {
        let instance = self.model.instance_sharing(&self.variables).map_err(python_error)?;
        Ok(Box::new(Worker { instance, long: None, padded_inputs: Vec::new(), padded_outputs: Vec::new() }))
    }
}
