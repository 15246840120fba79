//! Workgroups, threads that have nothing to do, and sums over threads.

use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op};
use tosac_opt::index::Index;
use tosac_target::Gpu;

use crate::emit::{Frame, Point, Span};
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Place, Statement, Tile, Type, Var};

/// Neighbouring elements that a thread takes: a word of bytes, or one load of four words.
pub const RUN: usize = 4;
/// A whole number of every vendor's subgroups.
pub const USUAL_THREADS: usize = 64;
/// Larger workgroups only leave the device fewer to choose from.
const MOST_THREADS: usize = 256;
/// A body with more terms is not bound by memory, so it is repeated only to fill a word.
const LIGHT_TERMS: usize = 48;
/// Partial results that one thread joins between two barriers.
const RADIX: usize = 8;

/// The greatest power of two that is no more than `bound`, or one.
pub fn power_within(bound: usize) -> usize {
    1 << bound.max(1).ilog2()
}

pub fn most_threads(gpu: &Gpu) -> usize {
    power_within(gpu.threads.min(MOST_THREADS))
}

/// The threads that share the terms of the same results.
pub struct Team {
    pub threads: usize,
    pub thread: Index,
    pub slices: usize,
    pub slice: Index,
    /// From one of them to the next.
    pub stride: usize,
}

/// Runs `body` with the number of a workgroup and of a thread in it.
pub fn workgroups(
    b: &mut Builder,
    groups: usize,
    threads: usize,
    body: impl FnOnce(&mut Builder, Index, Index),
) {
    b.tasks(&[groups], |b, group| {
        if threads == 1 {
            return body(b, group[0].clone(), Index::default());
        }
        let (counter, thread) = b.open_loop(threads);
        body(b, group[0].clone(), thread);
        b.close_threads(counter);
    });
}

/// As [`Builder::tile`], for a number that may be past the last tile.
pub fn tile_if_any(b: &mut Builder, tile: Index, extent: usize, size: usize, body: Tile) {
    b.below(&tile.clone(), extent.div_ceil(size), |b| b.tile(tile, extent, size, body));
}

/// Gives each thread one tile of `0..extent`.
pub fn each_tile(b: &mut Builder, gpu: &Gpu, extent: usize, size: usize, body: Tile) {
    let tiles = extent.div_ceil(size);
    let wanted = if tiles >= MOST_THREADS * MOST_THREADS { MOST_THREADS } else { USUAL_THREADS };
    let threads = wanted.min(most_threads(gpu)).min(tiles.next_power_of_two());
    workgroups(b, tiles.div_ceil(threads), threads, |b, group, thread| {
        tile_if_any(b, group * threads + thread, extent, size, body);
    });
}

/// How many neighbouring results a thread computes from these terms.
pub fn run_length(job: Job, terms: usize) -> usize {
    let bytes = job.result_storage().size();
    if terms <= LIGHT_TERMS { RUN } else { (4 / bytes).max(1) }
}

/// Gives each thread a few consecutive points of the kernel's shape.
pub fn each_run(job: Job, b: &mut Builder, gpu: &Gpu, body: &mut dyn FnMut(&mut Builder, &[Vec<Index>])) {
    let (points, run) = (job.kernel.shape.iter().product(), run_length(job, job.kernel.terms().len()));
    each_tile(b, gpu, points, run, &mut |b, first, count| {
        let points = consecutive(job, &first, count);
        body(b, &points);
    });
}

/// The coordinates of `count` points from the position `first` on.
pub fn consecutive(job: Job, first: &Index, count: usize) -> Vec<Vec<Index>> {
    (0..count).map(|step| (first.clone() + step).coordinates(&job.kernel.shape)).collect()
}

pub fn scalar(f: &Frame, b: &mut Builder, body: &Body, root: Id, at: &[Index], arguments: &[Var]) -> Var {
    f.evaluate(b, body, root, Point { at, span: Span::SCALAR, part: 0, arguments })
}

/// Computes the kernel's result at each point, from the anchor's value there, and then stores them all.
pub fn results(f: &Frame, b: &mut Builder, points: &[Vec<Index>], anchors: &[Var]) {
    let (kernel, mut stores) = (f.kernel, Vec::new());
    for (number, at) in points.iter().enumerate() {
        let anchor = anchors.get(number..).unwrap_or_default();
        let offset = kernel.scatter.map(|offset| scalar(f, b, &kernel.body, offset, at, anchor));
        let value = scalar(f, b, &kernel.body, kernel.result, at, anchor);
        stores.push((Place { offset, ..f.output(at) }, value));
    }
    stores.into_iter().for_each(|(place, value)| put(b, place, value));
}

pub fn get(b: &mut Builder, place: Place) -> Var {
    b.load(place, Format::Element, 1, 1)
}

pub fn put(b: &mut Builder, place: Place, value: Var) {
    b.push(Statement::Store { place, values: vec![value], count: 1, clamp: None });
}

/// Reserves shared memory for `count` values.
pub fn shared(b: &mut Builder, kind: Kind, count: usize) -> Place {
    let storage = match kind {
        Kind::I32 => DType::I32,
        Kind::I64 => DType::I64,
        Kind::F32 => DType::F32,
    };
    b.scratch(storage, count * storage.size())
}

/// A mask of whether every index is inside `0..extent`, unless they always are.
pub fn inside(b: &mut Builder, indices: &[(&Index, usize)]) -> Option<Var> {
    let mut masks = Vec::new();
    for &(index, extent) in indices {
        let (low, high) = index.range();
        let sides = [
            (low < 0, Index::from(-1i64) - index.clone(), 0),
            (high >= extent as i64, index.clone(), extent),
        ];
        for (_, index, bound) in sides.into_iter().filter(|side| side.0) {
            let position = b.value(Type { kind: Kind::I32, lanes: 1 }, Expr::Position(index));
            masks.push(b.with(Op::Less, position, bound as i64));
        }
    }
    masks.into_iter().reduce(|first, next| b.apply(Op::And, &[first, next]))
}

/// `value` where the mask is set, and the literal `otherwise` elsewhere.
pub fn masked(b: &mut Builder, mask: Option<Var>, value: Var, otherwise: i64) -> Var {
    let Some(mask) = mask else { return value };
    let otherwise = b.literal(b.ty(value), otherwise);
    b.apply(Op::Select, &[mask, value, otherwise])
}

/// Joins each of `values` over a team. Its first thread then runs `finish` on the totals.
pub fn fold_over(
    b: &mut Builder,
    team: &Team,
    values: &[Var],
    combine: impl Fn(&mut Builder, Var, Var) -> Var,
    finish: impl FnOnce(&mut Builder, &[Var]),
) {
    if team.slices == 1 {
        return finish(b, values);
    }
    let mut own = |&value: &Var| {
        let kind = b.ty(value).kind;
        shared(b, kind, team.threads).plus(team.thread.clone())
    };
    let places: Vec<Place> = values.iter().map(&mut own).collect();
    let keep = |b: &mut Builder, values: &[Var]| {
        places.iter().zip(values).for_each(|(place, &value)| put(b, place.clone(), value));
    };
    // The thread's own partial result and those of every `step`th slice after it, up to `left`.
    let join = |b: &mut Builder, left: usize, step: usize| -> Vec<Var> {
        let total = |place: &Place| {
            let first = get(b, place.clone());
            (step..left).step_by(step).fold(first, |total, slice| {
                let partial = get(b, place.plus(slice * team.stride));
                combine(b, total, partial)
            })
        };
        places.iter().map(total).collect()
    };
    keep(b, values);
    b.barrier();
    let mut left = team.slices;
    while left > RADIX {
        b.below(&team.slice, left / RADIX, |b| {
            let totals = join(b, left, left / RADIX);
            keep(b, &totals);
        });
        b.barrier();
        left /= RADIX;
    }
    b.below(&team.slice, 1, |b| {
        let totals = join(b, left, 1);
        finish(b, &totals);
    });
}

/// The nearest of `0..extent`.
pub fn nearest(index: &Index, extent: usize) -> Index {
    index.clamped(0, (extent as i64 - 1).max(0))
}

/// Element `step` of the run with this number, or the nearest one in `0..extent`. The run is clamped first, which
/// keeps its elements provably next to each other.
pub fn nearest_in_run(run: &Index, size: usize, step: usize, extent: usize) -> Index {
    nearest(&(nearest(run, extent.div_ceil(size)) * size + step), extent)
}
