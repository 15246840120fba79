//! Reporting to `tosac ttperf` and `tosac sweep run --command`, when one of them started this process.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tosac::{Instance, Model};
use tosac_ir::Module;
use tosac_lab::record::{Mode, Recorder};
use tosac_runtime::Profile;

use crate::array::Buffers;

/// Whether calls are reported, and so must run kernels of their own shapes.
#[pyfunction]
pub fn is_recording() -> bool {
    Recorder::get().is_some()
}

fn is_in(mode: Mode) -> bool {
    Recorder::get().is_some_and(|recorder| recorder.mode() == mode)
}

/// Runs the model, with probes if its kernels' times are wanted.
pub fn run(instance: &mut Instance, mut buffers: Buffers) -> tosac::Result<Option<Profile>> {
    if is_in(Mode::Kernels) {
        return tosac::measure::profile_into(instance, &buffers.inputs, &mut buffers.outputs).map(Some);
    }
    instance.run_into(&buffers.inputs, &mut buffers.outputs).map(|()| None)
}

/// A model's graph, kept until its first run if it is to be traced. It is locked only under the GIL.
pub struct Untraced(Mutex<Option<Module>>);

impl Untraced {
    /// A saved model has no graph.
    pub fn new(module: impl FnOnce() -> Option<tosac::Result<Module>>) -> tosac::Result<Self> {
        Ok(Self(Mutex::new(is_in(Mode::Trace).then(module).flatten().transpose()?)))
    }

    /// Tells the recorder, if there is one, of a run that has ended.
    pub fn report(&self, model: &Model, profile: Option<Profile>) -> PyResult<()> {
        let Some(recorder) = Recorder::get() else { return Ok(()) };
        let module = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let reported = match (module, profile) {
            (Some(module), _) => recorder.module(&module),
            (None, Some(profile)) => recorder.run(model, &profile),
            (None, None) => Ok(()),
        };
        reported.map_err(|error| PyRuntimeError::new_err(format!("{error:#}")))
    }
}
