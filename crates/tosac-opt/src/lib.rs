//! Graph rewrites, range analysis and the kernel graph: fusion and layouts.
//!
//! It knows no file format, no loop and no instruction.

pub mod expr;
mod fuse;
pub mod index;
pub mod kernel;
pub mod layout;
mod place;
mod print;
mod rewrite;

pub use rewrite::simplify;
use tosac_ir::{Module, Result};
use tosac_target::Target;

/// Decides which kernels compute `module` on `target`, and how their tensors lie in memory.
pub fn kernel_graph(module: &Module, target: &Target) -> Result<kernel::KernelGraph> {
    let graph = simplify(&module.graph)?;
    let mut kernels = fuse::fuse(&graph, &module.variables)?;
    place::choose_layouts(&mut kernels, target)?;
    Ok(kernels)
}
