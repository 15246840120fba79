//! What compiling a model gives.

use std::sync::Arc;

use tosac_ir::Module;
use tosac_runtime::Executable;

use crate::interface::Interface;
use crate::launch::Launched;

#[derive(Clone)]
pub(crate) enum Code {
    Interpreted(Arc<Module>),
    Native(Arc<Executable>),
    Launched(Arc<Launched>),
    Gpu(Arc<tosac_gpu::Executable>),
}

#[derive(Clone)]
pub(crate) struct Compiled {
    pub interface: Arc<Interface>,
    pub code: Code,
    pub target: String,
    pub threads: usize,
    /// Whether the C backend found its kernels in the cache.
    pub cached: bool,
}
