//! The largest keys of each row, in time that is linear in its length.
//!
//! The best so far set a floor, and most of a row is passed over by vectors that hold nothing up to it. Every move
//! is stable, so equal keys stay in order.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Range};

use super::Operand;
use super::notation::{Array, Entries, Entry, Term, Value, Variable, Writer};

/// Up to this many are kept in order by insertion.
const MOST_INSERTED: usize = 32;
/// A pass of the radix sort goes by one byte.
const BUCKETS: usize = 256;

pub fn top_k<'w>(w: &'w Writer, input: Operand<'w>, count: usize, result: Array<'w>) {
    let length = input.shape[1];
    w.tasks(input.shape[0], |row| {
        let keys = input.elements.from(row * length);
        let floor = w.variable(input.range.0.value(w, Kind::stored(keys.storage)));
        let search = Search { w, keys, length, count, range: input.range, floor, held: w.variable(0) };
        let best = if count <= MOST_INSERTED { search.by_insertion() } else { search.by_sorting() };
        w.each(count, |at| result.put(row * count + at, best.positions.at(at)));
    });
}

struct Search<'w> {
    w: &'w Writer,
    keys: Array<'w>,
    length: usize,
    count: usize,
    range: Range,
    /// Keys below this cannot be among the best.
    floor: Variable<'w>,
    held: Variable<'w>,
}

impl<'w> Search<'w> {
    fn passes(&self, keys: Value<'w>) -> Value<'w> {
        self.floor.get().at_most(keys)
    }

    /// Lets only keys pass that beat the last of `best`, or that nothing can beat.
    fn raise_floor(&self, best: Entries<'w>) {
        let last = best.keys.at(self.count - 1);
        self.floor.set(last.less(self.range.1).select(last + 1, last));
    }

    fn by_insertion(&self) -> Entries<'w> {
        let Self { w, keys, count, held, .. } = *self;
        // Before the list is a key that nothing beats, and after it is room for the one that falls out.
        let best = Entries::new(w, keys.storage, count + 2).from(1);
        best.keys.put(-1, self.range.1);
        let insert = |position| {
            let key = keys.at(position);
            w.when(self.passes(key), || {
                let hole = w.variable(held.get());
                w.as_long_as(
                    || best.keys.at(hole.get() - 1).less(key),
                    || {
                        let slot = hole.get();
                        best.put(slot, best.at(slot - 1));
                        hole.set(slot - 1);
                    },
                );
                best.put(hole.get(), Entry { key, position });
                held.set((held.get() + 1).min(count));
                w.when(held.get().equal(count), || self.raise_floor(best));
            });
        };
        w.scan((keys, self.length), |keys| self.passes(keys), insert, |_| {});
        best
    }

    /// Raises the floor by bisection, until not many more keys than are wanted reach it. Vectors count them quicker
    /// than one could sort even a few.
    fn guess_floor(&self, lanes: usize) {
        let Self { w, keys, length, count, floor, .. } = *self;
        let (ceiling, reached, sums) =
            (w.variable(self.range.1), w.variable(length), w.scratch(DType::I32, lanes));
        let is_open = || floor.get().less(ceiling.get()) & w.int(count + count / 4).less(reached.get());
        w.as_long_as(is_open, || {
            let (low, high) = (floor.get(), ceiling.get());
            let (middle, tally) = ((low | high) - ((low ^ high) >> 1), w.variable(w.int(0).splat(lanes)));
            let bar = middle.splat(lanes);
            w.each(length / (2 * lanes), |at| {
                let [first, second] =
                    [0, lanes].map(|skip| bar.at_most(keys.vector(at * (2 * lanes) + skip, lanes)));
                tally.set(tally.get() - (first + second));
            });
            sums.put(0, tally.get());
            let total = (1..lanes).fold(sums.at(0), |total, lane| total + sums.at(lane));
            let is_enough = w.int(count).at_most(total);
            floor.set(is_enough.select(middle, low));
            ceiling.set(is_enough.select(high, middle - 1));
            reached.set(is_enough.select(total, reached.get()));
        });
    }

    /// Gathers a few times as many as are wanted, sorts them, keeps the best, and goes on.
    fn by_sorting(&self) -> Entries<'w> {
        let Self { w, keys, length, count, held, .. } = *self;
        let full = (3 * count).max(BUCKETS).min(length);
        let lanes = w.lanes(keys.storage, length);
        if lanes > 1 && length > full {
            self.guess_floor(lanes);
        }
        let half = full + lanes;
        // The list is in one half of these, and each pass moves it to the other.
        let (both, start) = (Entries::new(w, keys.storage, 2 * half), w.variable(0));
        let append = |position| {
            let key = keys.at(position);
            both.put(start.get() + held.get(), Entry { key, position });
            held.set(held.get() - self.passes(key));
        };
        let prune = |is_last| {
            w.when(w.int(full).at_most(held.get()) | is_last, || {
                let (top, bottom) = (self.range.1, self.range.0);
                let bits = u64::BITS - top.abs_diff(bottom).leading_zeros();
                let shift = w.variable(self.floor.get().like(0));
                w.each(bits.div_ceil(8) as usize, |_| {
                    let (from, by) = (start.get(), shift.get());
                    let byte =
                        |key: Value<'w>| (key.like(top) - key).shift_in_zeros(by).low_word() & (BUCKETS - 1);
                    distribute(w, both.from(from), both.from(from ^ half), held.get(), byte);
                    start.set(from ^ half);
                    shift.set(by + 8);
                });
                held.set(count);
                self.raise_floor(both.from(start.get()));
            });
        };
        w.scan((keys, length), |keys| self.passes(keys), append, prune);
        both.from(start.get())
    }
}

/// Copies `length` entries in the order of their keys' buckets.
fn distribute<'w>(
    w: &'w Writer,
    from: Entries<'w>,
    to: Entries<'w>,
    length: Value<'w>,
    bucket: impl Fn(Value<'w>) -> Value<'w>,
) {
    let (slots, lanes) = (w.scratch(DType::I32, BUCKETS), w.lanes(DType::I32, BUCKETS));
    let take_slot = |key| {
        let bucket = bucket(key);
        let slot = slots.at(bucket);
        slots.put(bucket, slot + 1);
        slot
    };
    w.each(BUCKETS / lanes, |at| slots.put(at * lanes, w.int(0).splat(lanes)));
    w.between(0, length, |at| _ = take_slot(from.keys.at(at)));
    let total = w.variable(0);
    w.each(BUCKETS, |at| {
        let (first, size) = (total.get(), slots.at(at));
        slots.put(at, first);
        total.set(first + size);
    });
    w.between(0, length, |at| {
        let entry = from.at(at);
        to.put(take_slot(entry.key), entry);
    });
}
