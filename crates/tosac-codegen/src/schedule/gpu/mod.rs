//! Schedules for GPUs. A task is a workgroup, and its scratch is the memory that its threads share.
//!
//! A thread computes scalars. It takes neighbouring elements, so that `gpu::words` can join their loads and stores.

mod contraction;
mod operands;
mod reduction;
mod threads;
mod tiling;
mod window;

use tosac_opt::expr::strict_floats;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Kernel, KernelGraph};
use tosac_target::{Gpu, Target};

use super::{Context, Scheduled, legalized};
use crate::Variant;
use crate::loops::Function;

/// The loops of one thread.
pub fn schedule_threads(
    graph: &KernelGraph,
    kernel: &Kernel,
    target: &Target,
    gpu: &Gpu,
) -> (Function, Scheduled) {
    let mut kernel = legalized(graph, kernel, target);
    kernel.rebuild(strict_floats(gpu));
    if let Anchor::Reduction(reduction) = &mut kernel.anchor {
        reduction.rebuild(strict_floats(gpu));
    }
    let mut cx = Context::new(graph, &kernel, target, Variant::default());
    match &kernel.anchor {
        Anchor::None if kernel.scatter.is_some() => cx.gpu_scatter(gpu),
        Anchor::None => cx.each_run(gpu, &mut |cx, points| cx.results(points, &[])),
        Anchor::Reduction(reduction) => cx.gpu_reduction(gpu, reduction),
        Anchor::Contraction(convolution) => cx.gpu_contraction(gpu, convolution),
        Anchor::Window(convolution) => cx.gpu_window(gpu, convolution),
        Anchor::Routine(_) => unreachable!("routines run on the CPU"),
        Anchor::Halo(_) => unreachable!("tensors on a GPU have no halos"),
    }
    let (function, scheduled) = cx.scheduled();
    // Two bindings of one dispatch may not overlap if either is written.
    (function, Scheduled { may_overwrite: Vec::new(), ..scheduled })
}

impl Context<'_> {
    /// Rows that may land on each other are written by one thread, in order.
    fn gpu_scatter(&mut self, gpu: &Gpu) {
        let Kernel { shape, coordinates, .. } = self.kernel;
        let is_apart = |axis: usize| coordinates.iter().any(|it| it.mentions(axis as u32));
        let [parallel, serial] = [true, false].map(|apart| -> Vec<usize> {
            (0..shape.len()).map(|axis| if is_apart(axis) == apart { shape[axis] } else { 1 }).collect()
        });
        self.each_tile(gpu, parallel.iter().product(), 1, &mut |cx, position, _| {
            cx.points(&serial, &[], &mut |cx, turn| {
                let sums = position.coordinates(&parallel).into_iter().zip(turn);
                cx.results(&[sums.map(|(own, turn)| own + turn.clone()).collect::<Vec<Index>>()], &[]);
            });
        });
    }
}
