//! A binary heap that moves its entries as GCC's library does, which decides the order of equal ones.

use tosac_ir::DType;

use super::Operand;
use super::notation::{Array, Entries, Entry, Value, Variable, Writer};

/// Whether one entry belongs below another.
pub type Order<'w> = fn(Entry<'w>, Entry<'w>) -> Value<'w>;

pub struct Heap<'w> {
    w: &'w Writer,
    entries: Entries<'w>,
    pub length: Variable<'w>,
    is_below: Order<'w>,
}

impl<'w> Heap<'w> {
    pub fn new(w: &'w Writer, capacity: usize, is_below: Order<'w>) -> Self {
        Self { w, entries: Entries::new(w, DType::F32, capacity), length: w.variable(0), is_below }
    }

    /// Puts `entry` at `hole`, or above it as far as `top`.
    fn raise(&self, entry: Entry<'w>, hole: Variable<'w>, top: Value<'w>) {
        let parent = || (hole.get() - 1).max(0) >> 1;
        let rises = || top.less(hole.get()) & (self.is_below)(self.entries.at(parent()), entry);
        self.w.as_long_as(rises, || {
            let parent = parent();
            self.entries.put(hole.get(), self.entries.at(parent));
            hole.set(parent);
        });
        self.entries.put(hole.get(), entry);
    }

    /// Replaces the entry at `top`: its place sinks all the way, and `entry` rises from there.
    fn replace(&self, top: Value<'w>, entry: Entry<'w>) {
        let (hole, last) = (self.w.variable(top), self.length.get() - 1);
        self.w.as_long_as(
            || (hole.get() << 1).less(last),
            || {
                let left = (hole.get() << 1) + 1;
                let right = (left + 1).min(last);
                let child =
                    (self.is_below)(self.entries.at(right), self.entries.at(left)).select(left, right);
                self.entries.put(hole.get(), self.entries.at(child));
                hole.set(child);
            },
        );
        self.raise(entry, hole, top);
    }

    pub fn push(&self, entry: Entry<'w>) {
        let hole = self.w.variable(self.length.get());
        self.length.set(self.length.get() + 1);
        self.raise(entry, hole, self.w.int(0));
    }

    /// The heap must not be empty.
    pub fn pop(&self) -> Entry<'w> {
        let (top, last) = (self.entries.at(0), self.length.get() - 1);
        self.length.set(last);
        self.replace(self.w.int(0), self.entries.at(last));
        top
    }
}

/// [`tosac_ir::Op::HeapSelect`].
pub fn select<'w>(w: &'w Writer, input: Operand<'w>, count: usize, result: Array<'w>) {
    let length = input.shape[1];
    w.tasks(input.shape[0], |row| {
        let entry = |position| Entry { key: input.elements.at(row * length + position), position };
        let heap = Heap::new(w, count, |a, b| b.key.less(a.key));
        w.each(count, |at| heap.entries.put(at, entry(at)));
        heap.length.set(count);
        w.each(count / 2, |step| {
            let top = w.int(count / 2 - 1) - step;
            heap.replace(top, heap.entries.at(top));
        });
        if length > count {
            let beats_top = |keys| heap.entries.keys.at(0).less(keys);
            let offer = |at| {
                let next = entry(at + count);
                w.when(beats_top(next.key), || heap.replace(w.int(0), next));
            };
            w.scan((input.elements.from(row * length + count), length - count), beats_top, offer, |_| {});
        }
        w.each(count, |step| result.put(row * count + (count - 1) - step, heap.pop().position));
    });
}
