//! A binary heap in each row of a matrix, whose entries move as [`Op::HeapSelect`] and [`Op::Suppress`] need.

use tosac_ir::{DType, Op};
use tosac_legalize::{Result, Value, take_from_rows};

/// Two columns, with an element for each row.
#[derive(Clone, Copy)]
pub struct Entry<'g> {
    pub key: Value<'g>,
    pub position: Value<'g>,
}

/// Whether one entry belongs below another.
pub type Order = for<'g> fn(Entry<'g>, Entry<'g>) -> Result<Value<'g>>;

/// The last slot of a row is spare. A row that sits a step out writes there.
#[derive(Clone, Copy)]
pub struct Heap<'g> {
    keys: Value<'g>,
    positions: Value<'g>,
    pub length: Value<'g>,
    is_below: Order,
}

/// A matrix with one element of each row replaced.
pub fn put<'g>(matrix: Value<'g>, slot: Value<'g>, value: Value<'g>) -> Result<Value<'g>> {
    matrix.graph.op(Op::Scatter, &[matrix.around(1)?, slot, value.around(1)?])?.reshape(&matrix.shape())
}

impl<'g> Heap<'g> {
    /// The reverse of [`Self::parts`].
    pub fn of(parts: &[Value<'g>], is_below: Order) -> Self {
        Self { keys: parts[0], positions: parts[1], length: parts[2], is_below }
    }

    pub fn parts(self) -> Vec<Value<'g>> {
        vec![self.keys, self.positions, self.length]
    }

    fn spare(self) -> usize {
        self.keys.shape()[1] - 1
    }

    fn root(self) -> Result<Value<'g>> {
        self.keys.graph.scalar(DType::I32, 0).broadcast_to(&self.length.shape())
    }

    /// The top slot of the rows that are `chosen`, and the spare one of the others.
    pub fn top_where(self, chosen: Value<'g>) -> Result<Value<'g>> {
        chosen.select(self.root()?, self.spare() as i64)
    }

    pub fn at(self, slot: Value<'g>) -> Result<Entry<'g>> {
        Ok(Entry { key: take_from_rows(self.keys, slot)?, position: take_from_rows(self.positions, slot)? })
    }

    pub fn top(self) -> Result<Entry<'g>> {
        self.at(self.root()?)
    }

    fn with(self, slot: Value<'g>, entry: Entry<'g>) -> Result<Self> {
        Ok(Self {
            keys: put(self.keys, slot, entry.key)?,
            positions: put(self.positions, slot, entry.position)?,
            ..self
        })
    }

    /// Moves a hole, once for each level, to the slot that `step` gives from the heap, the hole and `more`.
    fn walk(
        self,
        hole: Value<'g>,
        more: &[Value<'g>],
        step: impl for<'r> Fn(Heap<'r>, Value<'r>, &[Value<'r>]) -> Result<Value<'r>>,
    ) -> Result<(Self, Value<'g>)> {
        let (values, is_below) = ([&self.parts()[..], &[hole], more].concat(), self.is_below);
        let results = hole.graph.repeat(self.spare().ilog2() as usize, &values, |_, carried| {
            let (heap, hole, more) = (Heap::of(carried, is_below), carried[3], &carried[4..]);
            let next = step(heap, hole, more)?;
            Ok([&heap.with(hole, heap.at(next)?)?.parts()[..], &[next], more].concat())
        })?;
        Ok((Self::of(&results, is_below), results[3]))
    }

    /// Puts `entry` at `hole`, or above it as far as `top`.
    fn raise(self, entry: Entry<'g>, hole: Value<'g>, top: Value<'g>) -> Result<Self> {
        let (heap, hole) = self.walk(hole, &[entry.key, entry.position, top], |heap, hole, more| {
            let parent = hole.minus(1)?.shift_right(1)?;
            let rises = (heap.is_below)(heap.at(parent)?, Entry { key: more[0], position: more[1] })?;
            rises.and(hole.greater(more[2])?)?.select(parent, hole)
        })?;
        heap.with(hole, entry)
    }

    /// Replaces the entry at `top`: its place sinks all the way, and `entry` rises from there.
    pub fn replace(self, top: Value<'g>, entry: Entry<'g>) -> Result<Self> {
        let (heap, hole) = self.walk(top, &[], |heap, hole, _| {
            let left = hole.plus(hole)?.plus(1)?;
            let right = left.plus(1)?.min(heap.length.minus(1)?)?;
            let child = (heap.is_below)(heap.at(right)?, heap.at(left)?)?.select(left, right)?;
            left.less(heap.length)?.select(child, hole)
        })?;
        heap.raise(entry, hole, top)
    }

    pub fn push(self, chosen: Value<'g>, entry: Entry<'g>) -> Result<Self> {
        let (hole, length) =
            (chosen.select(self.length, self.spare() as i64)?, self.length.plus(chosen.cast(DType::I32)?)?);
        Self { length, ..self }.raise(entry, hole, self.top_where(chosen)?)
    }

    pub fn pop(self, chosen: Value<'g>) -> Result<Self> {
        let length = self.length.minus(chosen.cast(DType::I32)?)?;
        Self { length, ..self }.replace(self.top_where(chosen)?, self.at(length)?)
    }
}
