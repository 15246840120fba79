//! Schedules for GPUs. A task is a workgroup, and its scratch is the memory that its threads share.
//!
//! A thread computes scalars. It takes neighbouring elements, so that `gpu::words` can join their loads and stores.

mod contraction;
mod operands;
mod reduction;
mod threads;
mod tiling;
mod window;

use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Kernel};
use tosac_target::Gpu;

use self::threads::{each_run, each_tile, results};
use super::Schedule;
use crate::emit::Frame;
use crate::job::Job;
use crate::loops::Builder;

pub fn plan<'a>(job: Job<'a>, gpu: &'a Gpu) -> Box<dyn Schedule + 'a> {
    match &job.kernel.anchor {
        Anchor::None if job.kernel.scatter.is_some() => Box::new(Scatter(gpu)),
        Anchor::None => Box::new(Map(gpu)),
        Anchor::Reduction(it) => Box::new(reduction::Fold::plan(job, gpu, it)),
        Anchor::Contraction(it) => Box::new(contraction::Contraction::plan(job, gpu, it)),
        Anchor::Window(it) => Box::new(window::Window(gpu, it)),
        Anchor::Routine(_) => unreachable!("routines run on the CPU"),
        Anchor::Attention(_) | Anchor::Table(_) => unreachable!("on a GPU they are plain operators"),
        Anchor::Halo(_) => unreachable!("tensors on a GPU have no halos"),
    }
}

struct Map<'a>(&'a Gpu);

impl Schedule for Map<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        each_run(f.job, b, self.0, &mut |b, points| results(f, b, points, &[]));
    }
}

/// Rows that may land on each other are written by one thread, in order.
struct Scatter<'a>(&'a Gpu);

impl Schedule for Scatter<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Kernel { shape, coordinates, .. } = f.kernel;
        let is_apart = |axis: usize| coordinates.iter().any(|it| it.mentions(axis as u32));
        let [parallel, serial] = [true, false].map(|apart| -> Vec<usize> {
            (0..shape.len()).map(|axis| if is_apart(axis) == apart { shape[axis] } else { 1 }).collect()
        });
        each_tile(b, self.0, parallel.iter().product(), 1, &mut |b, position, _| {
            b.points(&serial, &[], &mut |b, turn| {
                let sums = position.coordinates(&parallel).into_iter().zip(turn);
                results(f, b, &[sums.map(|(own, turn)| own + turn.clone()).collect::<Vec<Index>>()], &[]);
            });
        });
    }
}
