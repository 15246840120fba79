//! Element-wise work that reads along one axis and writes along another, in squares that turn in the registers.

use tosac_ir::DType;
use tosac_opt::expr::{Id, Kind, Term};
use tosac_opt::index::Index;

use super::Schedule;
use super::spread::moved;
use crate::emit::{Frame, Span, Values, lanes};
use crate::job::Job;
use crate::loops::{Builder, Format, Place, Statement, Var};

/// The body is written out for each row of a square.
const MOST_TERMS: usize = 24;
/// The squares of a task. What it reads of them stays in the cache for the next task.
const SQUARES: usize = 16;
const PACKED_SIDE: usize = 4 * lanes::BLOCK;

pub struct Transposed {
    /// The axis along which `loads` are consecutive.
    axis: usize,
    loads: Vec<Id>,
    side: usize,
    /// Whether it only copies bytes, which then stay packed in squares of [`PACKED_SIDE`].
    packed: bool,
}

impl Transposed {
    pub fn plan(job: Job) -> Option<Self> {
        let (kernel, target, last) = (job.kernel, job.target, job.kernel.shape.len() - 1);
        let written = job.edge(kernel.destination).address(&kernel.coordinates);
        let suits = !(target.small || target.vectors.integers_only || job.fills_blocks())
            && kernel.scatter.is_none()
            && kernel.terms().len() <= MOST_TERMS
            && written.stride(last as u32) == Some(1);
        let reads_along = |id: Id, axis: usize| {
            let Term::Load(tensor, at) = kernel.body.term(id) else { return false };
            let address = job.edge(*tensor).address(at);
            kernel.body.kind(id) != Kind::I64
                && address.stride(axis as u32) == Some(1)
                && !matches!(address.stride(last as u32), Some(0 | 1))
        };
        (0..last).filter(|_| suits).find_map(|axis| {
            let shortest = kernel.shape[axis].min(kernel.shape[last]);
            let side =
                *target.vectors.lanes.iter().find(|lanes| (lanes::BLOCK..=shortest).contains(lanes))?;
            let loads: Vec<Id> = kernel.terms().into_iter().filter(|&id| reads_along(id, axis)).collect();
            let is_byte = |tensor| job.edge(tensor).layout.storage.size() == 1;
            let packed = loads == [kernel.result]
                && kernel.reads().into_iter().chain([kernel.destination]).all(is_byte)
                && target.vectors.lanes.contains(&lanes::BLOCK);
            (!loads.is_empty()).then_some(Self { axis, loads, side, packed })
        })
    }

    fn packed_square(&self, f: &Frame, b: &mut Builder, first: &[Index]) {
        let Term::Load(tensor, coordinates) = f.kernel.body.term(f.kernel.result) else { unreachable!() };
        let row = |number: usize| {
            let place = f.loaded(*tensor, coordinates, &moved(first, first.len() - 1, number));
            b.load(place, Format::Word, lanes::BLOCK, lanes::BLOCK)
        };
        let rows: Vec<Var> = (0..PACKED_SIDE).map(row).collect();
        for (number, column) in lanes::transpose_bytes(b, &rows).into_iter().enumerate() {
            let place = Place { storage: DType::I32, ..f.output(&moved(first, self.axis, number)) };
            b.push(Statement::Store { place, values: vec![column], count: lanes::BLOCK, clamp: None });
        }
    }

    /// Covers a part of the result with squares.
    fn cover(&self, f: &Frame, b: &mut Builder, first: &[Index], counts: [usize; 2]) {
        if self.packed && counts == [PACKED_SIDE; 2] {
            return self.packed_square(f, b, first);
        }
        b.tiles(counts[0], self.side, &mut |b, row, rows| {
            b.tiles(counts[1], self.side, &mut |b, column, columns| {
                let (mut at, last) = (first.to_vec(), first.len() - 1);
                (at[self.axis], at[last]) =
                    (first[self.axis].clone() + row.clone(), first[last].clone() + column);
                self.square(f, b, &at, [rows, columns]);
            });
        });
    }

    /// `counts` are the extents of the square along [`Self::axis`] and along the last axis.
    fn square(&self, f: &Frame, b: &mut Builder, first: &[Index], counts: [usize; 2]) {
        let (last, [read, written]) = (first.len() - 1, counts.map(|count| Span::single(self.side, count)));
        let along = |mut at: Vec<Index>, axis: usize, span: Span| {
            at[axis] = at[axis].clone() + span.lane();
            at
        };
        let mut known = vec![Values::default(); read.count];
        for &id in &self.loads {
            let Term::Load(tensor, coordinates) = f.kernel.body.term(id) else { unreachable!() };
            let row = |number: usize| {
                let at = along(moved(first, last, number % written.count), self.axis, read);
                let loaded = f.load(b, &f.loaded(*tensor, coordinates, &at), read, 0, f.is_padded(*tensor));
                b.splat(loaded, self.side)
            };
            let rows: Vec<Var> = (0..self.side).map(row).collect();
            known
                .iter_mut()
                .zip(lanes::transpose(b, &rows))
                .for_each(|(known, column)| _ = known.insert(id, column));
        }
        for (number, known) in known.into_iter().enumerate() {
            f.finish_knowing(b, &along(moved(first, self.axis, number), last, written), written, &[], known);
        }
    }
}

impl Schedule for Transposed {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (shape, last) = (&f.kernel.shape, f.kernel.shape.len() - 1);
        let side = if self.packed { PACKED_SIDE } else { self.side };
        // The tasks take the axis that is read last, and the one that is written in its place.
        let (mut extents, squares) = (shape.clone(), shape[last].div_ceil(side));
        (extents[self.axis], extents[last]) = (squares.div_ceil(SQUARES), shape[self.axis].div_ceil(side));
        b.tasks(&extents, |b, task| {
            b.tile(task[last].clone(), shape[self.axis], side, &mut |b, row, rows| {
                let start = task[self.axis].clone() * SQUARES;
                b.between(
                    start.clone(),
                    (start + SQUARES).clamped(0, squares as i64),
                    squares,
                    |b, number| {
                        b.tile(number, shape[last], side, &mut |b, column, columns| {
                            let mut first = task.to_vec();
                            (first[self.axis], first[last]) = (row.clone(), column);
                            self.cover(f, b, &first, [rows, columns]);
                        });
                    },
                );
            });
        });
    }
}
