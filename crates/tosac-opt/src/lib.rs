//! Graph rewrites, range analysis and the kernel graph: fusion and layouts.
//!
//! It knows no file format, no loop and no instruction.

mod channel_pad;
pub mod expr;
mod fuse;
mod guard;
pub mod index;
pub mod kernel;
pub mod layout;
mod likeness;
mod place;
mod print;
mod recompute;
mod rewrite;
mod side_by_side;
mod verify;

pub use likeness::Likeness;
pub use rewrite::limits::without_limits;
pub use rewrite::simplify;
use tosac_ir::{Module, Result};
use tosac_target::Target;

/// Decides which kernels compute `module` on `target`, and how their tensors lie in memory.
pub fn kernel_graph(module: &Module, target: &Target) -> Result<kernel::KernelGraph> {
    let graph = rewrite::simplify_for(&module.graph, target.is_general())?;
    let mut kernels = fuse::fuse(&graph, &module.variables, target)?;
    if target.is_roomy() && target.widest() >= 8 {
        side_by_side::pair_pixels(&mut kernels.steps, target.widest());
    }
    match target.gpu {
        Some(_) => {
            guard::guard_windows(&mut kernels.steps);
            recompute::recompute_small_maps(&mut kernels);
        }
        None => place::choose_layouts(&mut kernels, target)?,
    }
    if target.is_roomy() && target.widest() > 1 {
        channel_pad::fuse_channel_pads(&mut kernels, target.widest());
    }
    debug_assert_eq!(kernels.verify(), Ok(()), "in\n{kernels}");
    Ok(kernels)
}
