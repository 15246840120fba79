//! Operators that put elements in order.

use std::cmp::Reverse;

use tosac_ir::{Op, Tensor, TensorType};

pub fn top_k(input: &Tensor, count: usize, ty: TensorType) -> Tensor {
    let positions = |row: &[i64]| {
        let mut order: Vec<usize> = (0..row.len()).collect();
        order.sort_by_key(|&at| Reverse(row[at]));
        order.into_iter().take(count).map(|at| at as i64)
    };
    Tensor::from_ints(ty, input.ints().chunks(input.shape()[1]).flat_map(positions))
}

/// A binary heap that moves its entries as GCC's library does, which decides the order of equal ones.
struct Heap<T, F> {
    entries: Vec<T>,
    /// Whether one entry belongs below another.
    is_below: F,
}

impl<T: Copy, F: Fn(T, T) -> bool> Heap<T, F> {
    /// Puts `entry` at `hole`, or above it as far as `top`.
    fn raise(&mut self, entry: T, mut hole: usize, top: usize) {
        while hole > top && (self.is_below)(self.entries[(hole - 1) / 2], entry) {
            self.entries[hole] = self.entries[(hole - 1) / 2];
            hole = (hole - 1) / 2;
        }
        self.entries[hole] = entry;
    }

    /// Replaces the entry at `top`: its place sinks all the way, and `entry` rises from there.
    fn replace(&mut self, top: usize, entry: T) {
        let mut hole = top;
        while let Some(&left) = self.entries.get(2 * hole + 1) {
            let takes_right =
                self.entries.get(2 * hole + 2).is_some_and(|&right| !(self.is_below)(right, left));
            let child = 2 * hole + 1 + usize::from(takes_right);
            self.entries[hole] = self.entries[child];
            hole = child;
        }
        self.raise(entry, hole, top);
    }

    fn push(&mut self, entry: T) {
        self.entries.push(entry);
        self.raise(entry, self.entries.len() - 1, 0);
    }

    fn pop(&mut self) -> Option<T> {
        let (top, last) = (*self.entries.first()?, self.entries.pop()?);
        if !self.entries.is_empty() {
            self.replace(0, last);
        }
        Some(top)
    }
}

pub fn heap_select(input: &Tensor, count: usize, ty: TensorType) -> Tensor {
    let positions = |row: &[f32]| {
        let mut heap = Heap { entries: (0..count).collect(), is_below: |a: usize, b: usize| row[a] > row[b] };
        (0..count / 2).rev().for_each(|top| heap.replace(top, heap.entries[top]));
        for at in count..row.len() {
            if row[at] > row[heap.entries[0]] {
                heap.replace(0, at);
            }
        }
        let worst_first: Vec<usize> = std::iter::from_fn(|| heap.pop()).collect();
        worst_first.into_iter().rev().map(|at| at as i64)
    };
    Tensor::from_ints(ty, input.as_slice::<f32>().chunks(input.shape()[1]).flat_map(positions))
}

/// The intersection over union of two boxes. One without area overlaps nothing.
fn overlap(boxes: [[f32; 4]; 2]) -> f32 {
    let lesser = |a: f32, b: f32| if b < a { b } else { a };
    let greater = |a: f32, b: f32| if b > a { b } else { a };
    let [a, b] =
        boxes.map(|[y1, x1, y2, x2]| [lesser(y1, y2), lesser(x1, x2), greater(y1, y2), greater(x1, x2)]);
    let areas = [a, b].map(|[top, left, bottom, right]| (bottom - top) * (right - left));
    if areas[0] <= 0.0 || areas[1] <= 0.0 {
        return 0.0;
    }
    let shared = |low: usize| greater(lesser(a[low + 2], b[low + 2]) - greater(a[low], b[low]), 0.0);
    let intersection = shared(0) * shared(1);
    intersection / (areas[0] + areas[1] - intersection)
}

#[derive(Clone, Copy)]
struct Candidate {
    number: usize,
    score: f32,
    /// How many of the kept boxes it has been compared with. `None` once it is kept itself.
    compared: Option<usize>,
}

pub fn suppress(op: &Op, inputs: &[&Tensor], ty: TensorType) -> Tensor {
    let Op::Suppress { limit, inclusive, heap_ties } = *op else { unreachable!() };
    let setting = |at: usize| inputs.get(at).map_or(0.0, |input| input.as_slice::<f32>()[0]);
    let (max_overlap, floor, sigma) = (setting(2), setting(3), setting(4));
    let is_below = |a: Candidate, b: Candidate| {
        a.score < b.score || !heap_ties && a.score == b.score && a.number > b.number
    };
    let (classes, count) = (inputs[1].shape()[1], inputs[1].shape()[2]);
    let mut result = Vec::new();
    for (row, scores) in inputs[1].as_slice::<f32>().chunks(count).enumerate() {
        let boxes = &inputs[0].as_slice::<f32>().as_chunks().0[row / classes * count..];
        let (mut waiting, mut kept) = (Heap { entries: Vec::new(), is_below }, Vec::<Candidate>::new());
        for (number, &score) in scores.iter().enumerate().filter(|(_, score)| **score > floor) {
            waiting.push(Candidate { number, score, compared: Some(0) });
        }
        while kept.len() < limit
            && let Some(next) = waiting.pop()
        {
            let Some(compared) = next.compared else { continue };
            let overlaps =
                kept[compared..].iter().rev().map(|it| overlap([boxes[next.number], boxes[it.number]]));
            if overlaps.clone().any(|overlap| overlap > max_overlap || inclusive && overlap == max_overlap) {
                continue;
            }
            let weights = overlaps.filter(|_| sigma > 0.0).map(|it| (-0.5 / sigma * it * it).exp());
            let score = weights.fold(next.score, |score, weight| score * weight);
            if score > floor {
                waiting.push(Candidate {
                    score,
                    compared: (score != next.score).then_some(kept.len()),
                    ..next
                });
            }
            kept.extend((score == next.score).then_some(next));
        }
        result.extend((0..limit).map(|at| kept.get(at).map_or(-1, |it| it.number as i64)));
        result.extend((0..limit).map(|at| kept.get(at).map_or(0, |it| i64::from(it.score.to_bits()))));
    }
    Tensor::from_ints(ty, result)
}
