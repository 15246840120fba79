//! Schedules: each kind of kernel as a plan, and that plan as loops. They own tiling and borders, and ask the
//! target only for its sizes and instructions.
//!
//! A plan is a small value that is made from a [`Job`] alone. It names the weights that it wants as recipes, and
//! writes its loops into the builder of whoever asks.

mod attention;
pub mod bands;
mod blocked;
mod contraction;
mod dots;
mod gpu;
mod halo;
pub mod map;
mod matrices;
mod padded;
mod panels;
pub mod passes;
mod reduction;
mod routine;
mod spread;
mod table;
mod tile;
mod transposed;
mod window;
mod winograd;

use tosac_opt::index::Index;
use tosac_opt::kernel::Anchor;

use crate::emit::Frame;
use crate::job::Job;
use crate::loops::Builder;
use crate::pack::{Recipe, TableRecipe};

pub trait Schedule {
    /// How its weights are packed. [`Frame::weights`] then has a place for each.
    fn recipes(&self, _: Job) -> Vec<Recipe> {
        Vec::new()
    }

    /// The same for weights in blocks.
    fn table(&self) -> Option<TableRecipe> {
        None
    }

    /// Writes the tasks that compute the whole kernel.
    fn emit(&self, f: &Frame, b: &mut Builder);

    /// The multiplications that feed its sums.
    fn multiplications(&self, job: Job) -> u64 {
        job.kernel.macs()
    }

    /// Whether the anchor has read its input wherever the result would cover it.
    fn overwrites_input(&self, _: &Frame) -> bool {
        false
    }
}

/// A schedule that can share its loop over rows with others.
pub trait Rows: Schedule {
    /// Writes the loops that compute one row of one image.
    fn emit_row(&self, f: &Frame, b: &mut Builder, image: &Index, row: &Index);
}

/// The first schedule that suits the job.
pub fn plan<'a>(job: Job<'a>) -> Box<dyn Schedule + 'a> {
    match &job.kernel.anchor {
        Anchor::Routine(it) => Box::new(routine::Steps(it)),
        Anchor::Attention(it) => attention::plan(job, it),
        Anchor::Table(it) => table::plan(job, it),
        _ if let Some(adapter) = &job.target.gpu => gpu::plan(job, adapter),
        Anchor::None if let Some(plan) = transposed::Transposed::plan(job) => Box::new(plan),
        Anchor::None => Box::new(map::Map::plan(job)),
        Anchor::Halo(sides) => Box::new(halo::Halo(*sides)),
        Anchor::Reduction(it) => Box::new(reduction::Fold::plan(job, it)),
        Anchor::Contraction(it) if matrices::suits(job, it) => Box::new(matrices::Matrices::plan(job, it)),
        Anchor::Contraction(it) if winograd::suits(job, it) => Box::new(winograd::Winograd::plan(job, it)),
        Anchor::Contraction(it) if padded::suits(job) && !contraction::keeps_narrow(job, it) => {
            Box::new(padded::Contraction::plan(job, it))
        }
        Anchor::Contraction(it) if dots::suits(job, it) => Box::new(dots::Dots::plan(job, it)),
        Anchor::Contraction(it) => Box::new(contraction::Contraction::plan(job, it, true)),
        Anchor::Window(it) if padded::suits(job) => Box::new(padded::Window::plan(job, it)),
        Anchor::Window(it) if blocked::suits(job, it) => Box::new(blocked::Window::plan(job, it)),
        Anchor::Window(it) => Box::new(window::Window::plan(job, it)),
    }
}
