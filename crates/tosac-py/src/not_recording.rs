//! In the place of `recording`, in a build without the lab.

use pyo3::prelude::*;
use tosac::{Instance, Model};
use tosac_ir::Module;
use tosac_runtime::Profile;

use crate::array::Buffers;

#[pyfunction]
pub fn is_recording() -> bool {
    false
}

pub fn run(instance: &mut Instance, mut buffers: Buffers) -> tosac::Result<Option<Profile>> {
    instance.run_into(&buffers.inputs, &mut buffers.outputs).map(|()| None)
}

pub struct Untraced;

impl Untraced {
    pub fn new(_: impl FnOnce() -> Option<tosac::Result<Module>>) -> tosac::Result<Self> {
        Ok(Self)
    }

    pub fn report(&self, _: &Model, _: Option<Profile>) -> PyResult<()> {
        Ok(())
    }
}
