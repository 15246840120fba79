//! Neighbouring layers in one loop over rows, so that the tensors between them never leave the cache.
//!
//! A task is a band of the last layer's rows. Before each row, the layer before it makes the rows that this one still
//! lacks, and so on up the chain. A tensor between two of them is a ring of its latest rows in the scratch. Only the
//! rows above a band are computed twice. Every result is the same chain of operations as without it.

use tosac_opt::expr::Term;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Anchor, Convolution, Home, Kernel, KernelGraph, TensorId, Weights};
use tosac_target::{Products, Target};

use super::contraction::Contraction;
use super::map::Map;
use super::window::Window;
use super::{Rows, winograd};
use crate::Variant;
use crate::emit::{Frame, Ring};
use crate::job::Job;
use crate::loops::Builder;
use crate::pack::Summary;

/// A tensor is worth a ring from this fraction of the second-level cache on.
const LARGE: usize = 4;
/// Narrower rows leave a contraction's tiles part empty.
const LEAST_COLUMNS: usize = 24;
/// Rows of a band for each that it computes again.
const ROWS_PER_REPEAT: usize = 8;
/// A longer function no longer stays in the instruction cache.
const MOST_LAYERS: usize = 6;

fn convolution(kernel: &Kernel) -> Option<&Convolution> {
    match &kernel.anchor {
        Anchor::Contraction(it) | Anchor::Window(it) if matches!(it.weights, Weights::Constant(_)) => {
            Some(it)
        }
        _ => None,
    }
}

/// How many of `kernels`, which follow each other, share a loop from the first on. `uses` counts the kernels that read
/// or write each tensor.
pub fn length(
    graph: &KernelGraph,
    kernels: &[&Kernel],
    uses: &[usize],
    target: &Target,
    threads: usize,
) -> usize {
    let summary = Summary::of(None);
    let job = |kernel| Job {
        graph,
        kernel,
        target,
        summary: &summary,
        variant: Variant::default(),
        threads,
        model_bytes: 0,
    };
    let has_rows = |kernel| {
        let job: Job = job(kernel);
        target.is_roomy()
            && (target.multiplies.products == Products::Repeated
                && target.layouts.block.is_none()
                && target.widest() > 1)
            && match &kernel.anchor {
                // Such as a squeeze-and-excite scaling, or a resize. Only the first layer can be one.
                Anchor::None => {
                    matches!(kernel.shape[..], [_, _, _, channels] if channels >= 2 * target.widest())
                }
                Anchor::Contraction(it) => convolution(kernel).is_some() && !winograd::suits(job, it),
                _ => convolution(kernel).is_some(),
            }
            && kernel.shape[2] >= LEAST_COLUMNS
    };
    let feeds = |at: &usize| {
        let pair = &kernels[at - 1..];
        let (edge, input) =
            (graph.edge(pair[0].destination), convolution(pair[1]).filter(|it| it.stride[0] <= it.reach(0)));
        input.is_some_and(|it| it.input.tensor == pair[0].destination && edge.ty.shape == it.input.shape)
            && (edge.home == Home::Temporary && edge.layout.is_dense() && job(pair[0]).fills_destination())
            && edge.bytes() >= target.caches.l2_bytes / LARGE * threads
    };
    let kernels = &kernels[..kernels.iter().take(MOST_LAYERS).take_while(|kernel| has_rows(kernel)).count()];
    let longest = 1 + (1..kernels.len()).take_while(feeds).count();
    let holds = |chain: &[&Kernel]| {
        let rings = (0..chain.len() - 1)
            .map(|at| Some(ring_rows(chain, at, uses)? * row_bytes(graph, chain[at].destination)));
        let weights = chain.iter().filter_map(|kernel| match &convolution(kernel)?.weights {
            Weights::Constant(weights) => {
                Some(weights.elements() * graph.edge(convolution(kernel)?.input.tensor).layout.storage.size())
            }
            Weights::Activation(_) => None,
        });
        let windows = chain[1..].iter().filter_map(|kernel| convolution(kernel));
        let repeats: usize = windows.map(|it| it.reach(0).saturating_sub(it.stride[0])).sum();
        let Kernel { shape: last, destination, .. } = chain[chain.len() - 1];
        rings
            .sum::<Option<usize>>()
            .is_some_and(|rings| rings + weights.sum::<usize>() <= target.caches.l2_bytes / 2)
            && chain.iter().all(|kernel| kernel.scatter.is_none() && !kernel.reads().contains(destination))
            && (threads == 1 || last[0] * last[1] >= threads * (1 + ROWS_PER_REPEAT * repeats))
    };
    // A chain ends where least goes to memory. What is wider after that starts the next one.
    let lengths =
        (1..=longest.min(kernels.len())).rev().filter(|&length| length == 1 || holds(&kernels[..length]));
    lengths.min_by_key(|&length| graph.edge(kernels[length - 1].destination).bytes()).unwrap_or(1)
}

fn row_bytes(graph: &KernelGraph, tensor: TensorId) -> usize {
    let edge = graph.edge(tensor);
    edge.ty.shape[2] * edge.ty.shape[3] * edge.layout.storage.size()
}

/// The rows of the result of layer `at` that are needed at once, if only the chain reads it, and in step.
fn ring_rows(chain: &[&Kernel], at: usize, uses: &[usize]) -> Option<usize> {
    let (tensor, mut rows) = (chain[at].destination, convolution(chain[at + 1])?.reach(0));
    // How far this layer is ahead of a later one, while they have the same rows.
    let (mut ahead, mut users) = (Some(0), 1);
    for (distance, kernel) in chain[at + 1..].iter().enumerate() {
        let it = convolution(kernel)?;
        let level =
            it.stride[0] == 1 && it.input.shape[1] == kernel.shape[1] && it.input.pad[0] < it.reach(0);
        ahead = ahead.filter(|_| level).map(|ahead| ahead + it.reach(0) - 1 - it.input.pad[0]);
        for term in
            kernel.terms().into_iter().map(|id| kernel.body.term(id)).filter(|it| it.tensor() == Some(tensor))
        {
            let in_step =
                matches!(term, Term::Load(_, at) if at[..2] == Index::counters(0, &kernel.shape[..2]));
            rows = rows.max(ahead.filter(|_| in_step)? + 1);
        }
        users += usize::from(kernel.reads().contains(&tensor));
        if distance > 0 && it.input.tensor == tensor {
            return None;
        }
    }
    (users == uses[tensor.0]).then(|| rows.next_power_of_two())
}

/// The schedule of a layer that [`length`] has counted.
pub fn plan<'a>(job: Job<'a>) -> Box<dyn Rows + 'a> {
    match &job.kernel.anchor {
        Anchor::Contraction(it) => Box::new(Contraction::plan(job, it, false)),
        Anchor::Window(it) => Box::new(Window::plan(job, it)),
        _ => Box::new(Map::plan(job)),
    }
}

/// Reserves a ring for the result of each layer but the last.
pub fn rings(
    graph: &KernelGraph,
    chain: &[&Kernel],
    uses: &[usize],
    target: &Target,
    b: &mut Builder,
) -> Vec<Ring> {
    let ring = |at: usize| {
        let (tensor, rows) =
            (chain[at].destination, ring_rows(chain, at, uses).expect("the chain was checked"));
        // An odd number of lines keeps the rows out of each other's cache sets.
        let pitch = (row_bytes(graph, tensor).div_ceil(target.alignment()) | 1) * target.alignment();
        let storage = graph.edge(tensor).layout.storage;
        Ring {
            tensor,
            place: b.scratch(storage, rows * pitch),
            rows,
            pitch: pitch / storage.size(),
            is_flat: false,
        }
    };
    (0..chain.len() - 1).map(ring).collect()
}

pub fn emit(layers: &[(&dyn Rows, Frame)], b: &mut Builder) {
    let last = layers[layers.len() - 1].1;
    let (images, rows) = (last.kernel.shape[0], last.kernel.shape[1]);
    let bands = if images.is_multiple_of(last.threads) { 1 } else { last.threads.min(rows) };
    b.tasks(&[images, bands], |b, task| {
        let cut = |band: Index| (band * rows).div_rem(bands).0;
        let first = cut(task[1].clone());
        emit_rows(layers, b, &task[0], [first.clone(), cut(task[1].clone() + 1usize)], first);
    });
}

/// The rows `start..end` of the last of `layers`, whose first in this task is `first`.
fn emit_rows(
    layers: &[(&dyn Rows, Frame)],
    b: &mut Builder,
    image: &Index,
    [start, end]: [Index; 2],
    first: Index,
) {
    let Some(((schedule, f), before)) = layers.split_last() else { return };
    b.between(start, end, f.kernel.shape[1], |b, row| {
        if let Some(it) = convolution(f.kernel) {
            let top = |row: &Index| it.source(0, row.clone(), Index::default());
            let inside = |row: Index| row.clamped(0, it.input.shape[1] as i64);
            let kept = (row.clone() - first.clone()).clamped(0, 1) * it.reach(0).saturating_sub(it.stride[0]);
            let lacking = [top(&row) + kept, top(&row) + it.reach(0)].map(inside);
            emit_rows(before, b, image, lacking, inside(top(&first)));
        }
        schedule.emit_row(f, b, image, &row);
    });
}
