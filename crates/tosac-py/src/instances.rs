//! Lends a model's instances to Python threads.
//!
//! The lock is taken only while the GIL is held. A `fork` from Python holds the GIL too, so a child never
//! inherits it locked; what the child lacks is any instance that another thread had borrowed.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tosac::{Instance, Model, Tensor};

use crate::python_error;

/// How long a thread sleeps before it asks again for the one instance of a model with state.
const TURN: Duration = Duration::from_micros(50);

/// An instance, and the buffers in which it pads the short arrays of an element-wise call.
pub struct Worker {
    pub instance: Instance,
    pub padded_inputs: Vec<Tensor>,
    pub padded_outputs: Vec<Tensor>,
}

#[derive(Default)]
struct Shelf {
    idle: Vec<Worker>,
    /// For a model with state, the process in which its instance was last borrowed.
    borrower: Option<u32>,
}

/// A model without state gets an instance for each thread that calls it at once. One with state has a single
/// instance, and threads take turns.
pub struct Instances {
    pub model: Model,
    has_state: bool,
    shelf: Mutex<Shelf>,
}

impl Instances {
    pub fn new(model: Model) -> Self {
        Self { has_state: tosac::unstable::has_state(&model), model, shelf: Mutex::default() }
    }

    /// Does `work` with the GIL released.
    pub fn with(
        &self,
        py: Python,
        work: impl FnOnce(&mut Worker) -> tosac::Result<()> + Send,
    ) -> PyResult<()> {
        let mut worker = self.borrow(py)?;
        let result = py.detach(|| work(&mut worker));
        self.shelf().idle.push(worker);
        result.map_err(python_error)
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn borrow(&self, py: Python) -> PyResult<Worker> {
        let process = self.has_state.then(std::process::id);
        loop {
            let mut shelf = self.shelf();
            let in_use_here = shelf.idle.is_empty() && process.is_some() && shelf.borrower == process;
            if !in_use_here {
                let worker = shelf.idle.pop().map_or_else(|| self.new_worker(), Ok)?;
                shelf.borrower = process;
                return Ok(worker);
            }
            drop(shelf);
            py.detach(|| std::thread::sleep(TURN));
            py.check_signals()?;
        }
    }

    fn new_worker(&self) -> PyResult<Worker> {
        let instance = self.model.instance().map_err(python_error)?;
        Ok(Worker { instance, padded_inputs: Vec::new(), padded_outputs: Vec::new() })
    }
}
