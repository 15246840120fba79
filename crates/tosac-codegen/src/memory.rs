//! The arena: gives each buffer an offset so that buffers which are alive together do not overlap.
//!
//! It sees only sizes and lifetimes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A buffer that is alive during some steps.
#[derive(Clone, Debug)]
pub struct Request {
    pub bytes: usize,
    pub alive: RangeInclusive<usize>,
}

/// The offset of each request, and the size of the whole. The best of a few greedy orders.
pub fn plan(requests: &[Request], alignment: usize) -> (Vec<usize>, usize) {
    type Rank = fn(&Request) -> (usize, usize);
    let orders: [Rank; 3] = [
        |request| (usize::MAX - request.bytes, *request.alive.start()),
        |request| (*request.alive.start(), 0),
        |request| {
            (usize::MAX - request.bytes.saturating_mul(request.alive.clone().count()), *request.alive.start())
        },
    ];
    let plans = orders.into_iter().map(|key| {
        let mut order: Vec<usize> = (0..requests.len()).collect();
        order.sort_by_key(|&at| key(&requests[at]));
        place(requests, &order, alignment)
    });
    plans.min_by_key(|(_, size)| *size).unwrap_or_default()
}

/// As [`plan`], for several threads. Buffers that share memory also share their middle, so that each half is
/// always written by the same threads, and need not move between their caches.
pub fn plan_centred(requests: &[Request], alignment: usize) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&at| (usize::MAX - requests[at].bytes, *requests[at].alive.start()));
    // For each region: its start, its size, and the last step of each of its buffers by their first.
    let mut regions: Vec<(usize, usize, BTreeMap<usize, usize>)> = Vec::new();
    let (mut offsets, mut size) = (vec![0; requests.len()], 0);
    for at in order {
        let (bytes, alive) = (requests[at].bytes.next_multiple_of(alignment), &requests[at].alive);
        let is_free = |taken: &BTreeMap<usize, usize>| {
            taken.range(..=alive.end()).next_back().is_none_or(|(_, last)| last < alive.start())
        };
        let number = regions.iter().position(|(.., taken)| is_free(taken)).unwrap_or_else(|| {
            regions.push((size, bytes, BTreeMap::new()));
            size += bytes;
            regions.len() - 1
        });
        let (start, room, taken) = &mut regions[number];
        taken.insert(*alive.start(), *alive.end());
        offsets[at] = *start + (*room - bytes) / 2 / alignment * alignment;
    }
    (offsets, size)
}

/// Puts each request, in turn, into the lowest gap that it fits.
fn place(requests: &[Request], order: &[usize], alignment: usize) -> (Vec<usize>, usize) {
    let steps = requests.iter().map(|request| request.alive.end() + 1).max().unwrap_or(0);
    // For each step, the sorted and merged spans that are taken.
    let mut taken: Vec<Vec<(usize, usize)>> = vec![Vec::new(); steps];
    let (mut offsets, mut size) = (vec![0; requests.len()], 0);
    for &at in order {
        let (bytes, alive) = (requests[at].bytes.next_multiple_of(alignment), requests[at].alive.clone());
        let mut busy = taken[alive.clone()].concat();
        busy.sort_unstable();
        let mut offset = 0;
        for (start, end) in busy {
            if offset + bytes <= start {
                break;
            }
            offset = offset.max(end);
        }
        for spans in &mut taken[alive] {
            spans.insert(spans.partition_point(|span| span.0 < offset), (offset, offset + bytes));
            spans.dedup_by(|next, span| {
                next.0 <= span.1 && {
                    span.1 = span.1.max(next.1);
                    true
                }
            });
        }
        offsets[at] = offset;
        size = size.max(offset + bytes);
    }
    (offsets, size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_only_two_buffers() {
        let chain: Vec<_> = (0..10).map(|step| Request { bytes: 64, alive: step..=step + 1 }).collect();
        assert_eq!(plan(&chain, 8).1, 128);
    }

    #[test]
    fn for_threads_a_smaller_buffer_lies_in_the_middle_of_a_larger_one() {
        let chain =
            [(0, 256), (1, 64), (2, 128)].map(|(step, bytes)| Request { bytes, alive: step..=step + 1 });
        assert_eq!(plan_centred(&chain, 8), (vec![0, 256, 64], 320));
    }

    #[test]
    fn buffers_that_live_together_never_overlap() {
        let mut rng = fastrand::Rng::with_seed(2);
        for planner in [plan, plan_centred].repeat(100) {
            let request = |_| {
                let first = rng.usize(..20);
                Request { bytes: rng.usize(1..500), alive: first..=first + rng.usize(..6) }
            };
            let requests: Vec<_> = (0..30).map(request).collect();
            let (offsets, size) = planner(&requests, 16);
            for (a, first) in requests.iter().enumerate() {
                assert!(offsets[a] % 16 == 0 && offsets[a] + first.bytes <= size);
                for (b, second) in requests.iter().enumerate().take(a) {
                    let together = first.alive.start() <= second.alive.end()
                        && second.alive.start() <= first.alive.end();
                    let apart =
                        offsets[a] + first.bytes <= offsets[b] || offsets[b] + second.bytes <= offsets[a];
                    assert!(!together || apart);
                }
            }
        }
    }
}
