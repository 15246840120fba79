//! Workgroups, threads that have nothing to do, and sums over threads.

use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op};
use tosac_opt::index::Index;
use tosac_target::Gpu;

use crate::loops::{Format, Place, Statement, Var};
use crate::schedule::Context;
use crate::schedule::body::Point;
use crate::schedule::memory::Span;
use crate::schedule::nest::Tile;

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

impl Context<'_> {
    /// Runs `body` with the number of a workgroup and of a thread in it.
    pub(super) fn workgroups(
        &mut self,
        groups: usize,
        threads: usize,
        body: impl FnOnce(&mut Self, Index, Index),
    ) {
        self.tasks(&[groups], |cx, group| {
            if threads == 1 {
                return body(cx, group[0].clone(), Index::default());
            }
            let (counter, thread) = cx.b.open_loop(threads);
            body(cx, group[0].clone(), thread);
            cx.b.close_threads(counter);
        });
    }

    /// Runs `body` where `index < bound`.
    pub(super) fn below(&mut self, index: &Index, bound: usize, body: impl FnOnce(&mut Self)) {
        match index.range() {
            (low, _) if low >= bound as i64 => {}
            (_, high) if high < bound as i64 => body(self),
            _ => {
                self.b.open();
                body(self);
                let then = self.b.close();
                self.b.push(Statement::If { index: index.clone(), bound, then, otherwise: Vec::new() });
            }
        }
    }

    /// As [`Self::tile`], for a number that may be past the last tile.
    pub(super) fn tile_if_any(&mut self, tile: Index, extent: usize, size: usize, body: Tile<Self>) {
        self.below(&tile.clone(), extent.div_ceil(size), |cx| cx.tile(tile, extent, size, body));
    }

    /// Gives each thread one tile of `0..extent`.
    pub(super) fn each_tile(&mut self, gpu: &Gpu, extent: usize, size: usize, body: Tile<Self>) {
        let tiles = extent.div_ceil(size);
        let wanted = if tiles >= MOST_THREADS * MOST_THREADS { MOST_THREADS } else { USUAL_THREADS };
        let threads = wanted.min(most_threads(gpu)).min(tiles.next_power_of_two());
        self.workgroups(tiles.div_ceil(threads), threads, |cx, group, thread| {
            cx.tile_if_any(group * threads + thread, extent, size, body);
        });
    }

    /// How many neighbouring results a thread computes from these terms.
    pub(super) fn run_length(&self, terms: usize) -> usize {
        let bytes = self.graph.edge(self.kernel.destination).layout.storage.size();
        if terms <= LIGHT_TERMS { RUN } else { (4 / bytes).max(1) }
    }

    /// Gives each thread a few consecutive points of the kernel's shape.
    pub(super) fn each_run(&mut self, gpu: &Gpu, body: &mut dyn FnMut(&mut Self, &[Vec<Index>])) {
        let (points, run) = (self.kernel.shape.iter().product(), self.run_length(self.kernel.terms().len()));
        self.each_tile(gpu, points, run, &mut |cx, first, count| {
            let points = cx.consecutive(&first, count);
            body(cx, &points);
        });
    }

    /// The coordinates of `count` points from the position `first` on.
    pub(super) fn consecutive(&self, first: &Index, count: usize) -> Vec<Vec<Index>> {
        (0..count).map(|step| (first.clone() + step).coordinates(&self.kernel.shape)).collect()
    }

    pub(super) fn scalar(&mut self, body: &Body, root: Id, at: &[Index], arguments: &[Var]) -> Var {
        self.evaluate(body, root, Point { at, span: Span::SCALAR, part: 0, arguments })
    }

    /// Computes the kernel's result at each point, from the anchor's value there, and then stores them all.
    pub(super) fn results(&mut self, points: &[Vec<Index>], anchors: &[Var]) {
        let (kernel, mut stores) = (self.kernel, Vec::new());
        for (number, at) in points.iter().enumerate() {
            let anchor = anchors.get(number..).unwrap_or_default();
            let offset = kernel.scatter.map(|offset| self.scalar(&kernel.body, offset, at, anchor));
            let value = self.scalar(&kernel.body, kernel.result, at, anchor);
            stores.push((Place { offset, ..self.output(at) }, value));
        }
        stores.into_iter().for_each(|(place, value)| self.put(place, value));
    }

    pub(super) fn get(&mut self, place: Place) -> Var {
        self.b.load(place, Format::Element, 1, 1)
    }

    pub(super) fn put(&mut self, place: Place, value: Var) {
        self.b.push(Statement::Store { place, values: vec![value], count: 1, clamp: None });
    }

    /// Reserves shared memory for `count` values.
    pub(super) fn shared(&mut self, kind: Kind, count: usize) -> Place {
        let storage = match kind {
            Kind::I32 => DType::I32,
            Kind::I64 => DType::I64,
            Kind::F32 => DType::F32,
        };
        let start = self.scratch_bytes;
        self.scratch_bytes += count * storage.size();
        Place { argument: crate::loops::SCRATCH, storage, bytes: start.into(), offset: None }
    }

    /// A mask of whether every index is inside `0..extent`, unless they always are.
    pub(super) fn inside(&mut self, indices: &[(&Index, usize)]) -> Option<Var> {
        let mut masks = Vec::new();
        for &(index, extent) in indices {
            let (low, high) = index.range();
            let sides = [
                (low < 0, Index::from(-1i64) - index.clone(), 0),
                (high >= extent as i64, index.clone(), extent),
            ];
            for (_, index, bound) in sides.into_iter().filter(|side| side.0) {
                let position = self.position(index, Span::SCALAR, 0);
                masks.push(self.b.with(Op::Less, position, bound as i64));
            }
        }
        masks.into_iter().reduce(|a, b| self.b.apply(Op::And, &[a, b]))
    }

    /// `value` where the mask is set, and the literal `otherwise` elsewhere.
    pub(super) fn masked(&mut self, mask: Option<Var>, value: Var, otherwise: i64) -> Var {
        let Some(mask) = mask else { return value };
        let otherwise = self.b.literal(self.b.ty(value), otherwise);
        self.b.apply(Op::Select, &[mask, value, otherwise])
    }

    /// Joins each of `values` over a team. Its first thread then runs `finish` on the totals.
    pub(super) fn fold_over(
        &mut self,
        team: &Team,
        values: &[Var],
        combine: impl Fn(&mut Self, Var, Var) -> Var,
        finish: impl FnOnce(&mut Self, &[Var]),
    ) {
        if team.slices == 1 {
            return finish(self, values);
        }
        let mut own =
            |&value: &Var| self.shared(self.b.ty(value).kind, team.threads).plus(team.thread.clone());
        let places: Vec<Place> = values.iter().map(&mut own).collect();
        let keep = |cx: &mut Self, values: &[Var]| {
            places.iter().zip(values).for_each(|(place, &value)| cx.put(place.clone(), value));
        };
        // The thread's own partial result and those of every `step`th slice after it, up to `left`.
        let join = |cx: &mut Self, left: usize, step: usize| -> Vec<Var> {
            let total = |place: &Place| {
                let first = cx.get(place.clone());
                (step..left).step_by(step).fold(first, |total, slice| {
                    let partial = cx.get(place.plus(slice * team.stride));
                    combine(cx, total, partial)
                })
            };
            places.iter().map(total).collect()
        };
        keep(self, values);
        self.b.barrier();
        let mut left = team.slices;
        while left > RADIX {
            self.below(&team.slice, left / RADIX, |cx| {
                let totals = join(cx, left, left / RADIX);
                keep(cx, &totals);
            });
            self.b.barrier();
            left /= RADIX;
        }
        self.below(&team.slice, 1, |cx| {
            let totals = join(cx, left, 1);
            finish(cx, &totals);
        });
    }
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
