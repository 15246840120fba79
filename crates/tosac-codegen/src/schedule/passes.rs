//! Reductions of rows and the maps that use them, in one pass over memory: norms, softmax, and quantization by row.
//!
//! A task takes a few rows through every kernel in turn, and what lies between the kernels stays in the scratch.
//! Nothing is recognised by name, and every result is the same chain of operations as without it.

use tosac_opt::expr::{Body, Id, Term};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Home, Kernel, KernelGraph};
use tosac_target::Target;

use super::map::{Map, addresses};
use super::reduction::Fold;
use crate::emit::{Frame, Ring};
use crate::loops::Builder;

const MOST_KERNELS: usize = 8;
/// Rows that go through the kernels together, so that their chains of sums overlap.
const ROWS: usize = 4;
/// Shorter rows are folded with a row in each lane.
const LEAST_COLUMNS: usize = 32;

/// The rows of a pass that starts with this kernel, and their length.
pub fn extents(first: &Kernel) -> Option<[usize; 2]> {
    let Anchor::Reduction(it) = &first.anchor else { return None };
    let [columns] = it.extents[..] else { return None };
    Some([first.shape.iter().product(), columns])
}

/// The kernel over a matrix of so many rows.
pub fn by_rows(kernel: &Kernel, rows: usize) -> Kernel {
    let mut kernel = kernel.clone();
    kernel.reshape(&[rows, kernel.shape.iter().product::<usize>() / rows]);
    kernel
}

/// How many of `kernels`, which follow each other, are one pass from the first on. `uses` counts the kernels that read
/// or write each tensor.
pub fn length(
    graph: &KernelGraph,
    kernels: &[&Kernel],
    uses: &[usize],
    target: &Target,
    threads: usize,
) -> usize {
    let Some([rows, columns]) = extents(kernels[0]).filter(|_| target.is_roomy() && target.widest() > 1)
    else {
        return 1;
    };
    let is_shared = rows >= ROWS * threads || threads == 1 || 4 * rows * columns <= target.caches.l1_bytes;
    if columns < LEAST_COLUMNS || 4 * ROWS * columns > target.caches.l2_bytes / 4 || !is_shared {
        return 1;
    }
    let mut chain: Vec<Kernel> = Vec::new();
    for kernel in kernels.iter().take(MOST_KERNELS) {
        let points = kernel.shape.iter().product::<usize>();
        let fits = match &kernel.anchor {
            Anchor::Reduction(it) => it.window.is_none() && extents(kernel) == Some([rows, columns]),
            Anchor::None => points == rows || points == rows * columns,
            _ => false,
        };
        match (fits && kernel.scatter.is_none())
            .then(|| by_rows(kernel, rows))
            .filter(|it| follows(graph, &chain, it))
        {
            Some(kernel) => chain.push(kernel),
            None => break,
        }
    }
    let is_closed = |&length: &usize| {
        let (chain, last) = (&chain[..length], chain[length - 1].destination);
        let is_inside = |kernel: &Kernel| {
            let (edge, readers) = (
                graph.edge(kernel.destination),
                chain.iter().filter(|it| it.reads().contains(&kernel.destination)),
            );
            edge.home == Home::Temporary
                && edge.layout.is_dense()
                && edge.ty.elements() == rows * kernel.shape[1]
                && edge.address(&kernel.coordinates)
                    == Index::linear(&Index::counters(0, &kernel.shape), &kernel.shape)
                && uses[kernel.destination.0] == 1 + readers.count()
        };
        chain[..length - 1].iter().all(is_inside)
            && chain.iter().all(|kernel| !kernel.reads().contains(&last))
    };
    (2..=chain.len()).rfind(is_closed).unwrap_or(1)
}

/// Whether `kernel` runs along its rows, and reads of each earlier result only the row that it is at.
fn follows(graph: &KernelGraph, earlier: &[Kernel], kernel: &Kernel) -> bool {
    let in_step = |body: &Body, terms: Vec<Id>, along: u32| {
        let is_own_row = |id: &Id| {
            let Some(writer) = earlier.iter().find(|it| body.term(*id).tensor() == Some(it.destination))
            else {
                return true;
            };
            let Term::Load(tensor, at) = body.term(*id) else { return false };
            graph.edge(*tensor).address(at).div_rem(writer.shape[1]).0 == Index::counter(0, kernel.shape[0])
        };
        terms.iter().all(is_own_row)
            && addresses(graph, body, &terms)
                .iter()
                .all(|address| matches!(address.stride(along), Some(0 | 1)))
    };
    let written = graph.edge(kernel.destination).address(&kernel.coordinates);
    matches!(written.stride(1), Some(0 | 1))
        && in_step(&kernel.body, kernel.terms(), 1)
        && match &kernel.anchor {
            Anchor::Reduction(it) => in_step(&it.body, it.body.needed(&[it.term]), 2),
            _ => true,
        }
}

/// Reserves a task's rows of the result of each kernel but the last.
pub fn rings(graph: &KernelGraph, chain: &[&Kernel], target: &Target, b: &mut Builder) -> Vec<Ring> {
    let ring = |kernel: &&Kernel| {
        let (tensor, width) = (kernel.destination, kernel.shape[1]);
        let storage = graph.edge(tensor).layout.storage;
        let place = b.scratch(storage, (ROWS * width * storage.size()).next_multiple_of(target.alignment()));
        Ring { tensor, place, rows: ROWS, pitch: width, is_flat: true }
    };
    chain[..chain.len() - 1].iter().map(ring).collect()
}

pub fn emit(frames: &[Frame], b: &mut Builder) {
    let rows = frames[0].kernel.shape[0];
    b.tasks(&[rows.div_ceil(ROWS)], |b, at| {
        b.tile(at[0].clone(), rows, ROWS, &mut |b, first, count| {
            for f in frames {
                match &f.kernel.anchor {
                    Anchor::Reduction(it) => {
                        Fold::of_rows(f.job, it).rows(f, b, &[first.clone(), Index::default()], count)
                    }
                    _ => Map::plan(f.job).rows(f, b, &first, count),
                }
            }
        });
    });
}
