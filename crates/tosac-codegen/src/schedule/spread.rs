//! Covering a kernel's shape with tasks, for schedules that have no order of their own.

use tosac_opt::index::Index;
use tosac_opt::kernel::Kernel;

use crate::loops::Builder;

/// Enough tasks for a few threads to share evenly.
const WANTED_TASKS: usize = 32;
/// Tiles that a task should have when a long row is cut up, so that finding its place costs nothing.
const TILES_IN_A_CHUNK: usize = 16;

/// Runs `body` for tiles of `size` along `axis`, after which all extents are 1. It gets a tile's first point and size.
pub fn spread(
    kernel: &Kernel,
    b: &mut Builder,
    (axis, size): (usize, usize),
    body: &mut dyn FnMut(&mut Builder, &[Index], usize),
) {
    let shape = &kernel.shape;
    let (outer, extent) = (&shape[..axis.min(shape.len())], shape.get(axis).copied().unwrap_or(1));
    let mut row = |b: &mut Builder, at: &[Index], first: Index, length: usize| {
        b.tiles(length, size, &mut |b, start, count| {
            let mut at = [at, &[first.clone() + start]].concat();
            at.resize(shape.len().max(at.len()), Index::default());
            body(b, &at, count);
        });
    };
    let serial = kernel.scatter.is_some();
    let enough = |split: &usize| serial || outer[..*split].iter().product::<usize>() >= WANTED_TASKS;
    if let Some(split) = (0..=outer.len()).find(enough) {
        return b.tasks(&outer[..split], |b, at| {
            b.points(&outer[split..], at, &mut |b, at| row(b, at, Index::default(), extent));
        });
    }
    let least = if kernel.anchor.reads().is_empty() { TILES_IN_A_CHUNK } else { 1 };
    let chunk = size * (extent / size / WANTED_TASKS).max(least);
    b.tasks(&[outer, &[extent.div_ceil(chunk)]].concat(), |b, at| {
        let (number, at) = (at[outer.len()].clone(), &at[..outer.len()]);
        b.tile(number, extent, chunk, &mut |b, first, length| row(b, at, first, length));
    });
}

/// `at`, moved on by `distance` along `axis`.
pub fn moved(at: &[Index], axis: usize, distance: usize) -> Vec<Index> {
    let mut at = at.to_vec();
    at[axis] = at[axis].clone() + distance;
    at
}
