//! Non-maximum suppression. Past one look at each score, its cost follows the boxes that are above the floor.

use tosac_ir::{DType, Op};
use tosac_opt::expr::Kind;

use super::Operand;
use super::heap::{Heap, Order};
use super::notation::{Array, Entry, Value, Writer};

/// Top, left, bottom, right and area.
type Sides<T> = [T; 5];

fn sides(corners: Array<'_>) -> Sides<Value<'_>> {
    let [y1, x1, y2, x2] = [0, 1, 2, 3].map(|at| corners.at(at));
    let (top, left, bottom, right) = (y2.min(y1), x2.min(x1), y2.max(y1), x2.max(x1));
    [top, left, bottom, right, (bottom - top) * (right - left)]
}

/// The intersection over union. A box without area overlaps nothing.
fn overlap<'w>(a: Sides<Value<'w>>, b: Sides<Value<'w>>) -> Value<'w> {
    let shared = |low: usize| {
        let length = b[low + 2].min(a[low + 2]) - b[low].max(a[low]);
        length.like(0).max(length)
    };
    let intersection = shared(0) * shared(1);
    (a[4].at_most(0) | b[4].at_most(0)).select(a[4].like(0), intersection / (a[4] + b[4] - intersection))
}

/// `e` to a power that is not positive, to within two units in the last place.
fn exponential(x: Value) -> Value {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // The logarithm of 2, as a part whose multiples are exact and the rest.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = x.like(-110).max(x);
    let raised = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = LN_2.into_iter().fold(x, |rest, part| rest - (raised - ROUNDER) * part);
    let series = (1..=7).rev().fold(x.like(1), |sum, term| sum * rest * (1.0 / term as f32) + 1);
    // The power of two comes in halves, since the result may be subnormal.
    let exponent = raised.bitcast(Kind::I32) - i64::from(ROUNDER.to_bits());
    let halves = [exponent >> 1, exponent - (exponent >> 1)];
    halves.into_iter().fold(series, |product, half| product * ((half + 127) << 23).bitcast(Kind::F32))
}

pub fn suppress<'w>(w: &'w Writer, op: &Op, operands: &[Operand<'w>], result: Array<'w>) {
    let Op::Suppress { limit, inclusive, heap_ties } = *op else {
        unreachable!("{} is no routine", op.name())
    };
    let &[batch, classes, boxes] = operands[1].shape else { unreachable!() };
    let order: Order = match heap_ties {
        true => |a, b| a.key.less(b.key),
        false => |a, b| a.key.less(b.key) | a.key.equal(b.key) & b.position.less(a.position),
    };
    let most = limit.min(boxes);
    let lanes = w.lanes(DType::F32, most);
    w.tasks(batch * classes, |row| {
        let (max_overlap, floor) = (operands[2].elements.at(0), operands[3].elements.at(0));
        let too_much = |it: Value<'w>| if inclusive { max_overlap.at_most(it) } else { max_overlap.less(it) };
        // Sigma, and for each box how many kept ones have lowered its score.
        let soft = operands.get(4).map(|sigma| (sigma.elements.at(0), w.scratch(DType::I32, boxes)));
        let (corners, scores) =
            (operands[0].elements.from(row / classes * (4 * boxes)), operands[1].elements.from(row * boxes));
        let (numbers, waiting) = (result.from(row * (2 * limit)), Heap::new(w, boxes, order));
        let enter = |position| {
            let key = scores.at(position);
            w.when(floor.less(key), || {
                soft.inspect(|(_, compared)| compared.put(position, 0));
                waiting.push(Entry { key, position });
            });
        };
        w.scan((scores, boxes), |keys| floor.less(keys), enter, |_| {});

        // The last kept box is repeated to fill a vector.
        let (kept, count) = ([(); 5].map(|()| w.scratch(DType::F32, most + lanes)), w.variable(0));
        let consider = |Entry { key, position }: Entry<'w>| {
            let own = sides(corners.from(position * 4));
            let overlaps = |at: Value<'w>, lanes| overlap(own, kept.map(|side| side.vector(at, lanes)));
            let first = soft.map_or(w.int(0), |(_, compared)| compared.at(position));
            let (at, is_clear) = (w.variable(first), w.variable(-1));
            w.as_long_as(
                || is_clear.get() & at.get().less(count.get()),
                || {
                    w.when(too_much(overlaps(at.get(), lanes)), || is_clear.set(0));
                    at.set(at.get() + lanes);
                },
            );
            w.when(is_clear.get(), || {
                let (score, slot) = (w.variable(key), count.get());
                if let Some((sigma, compared)) = soft {
                    let rate = sigma.like(-0.5f32) / sigma;
                    w.between(0, sigma.like(0).less(sigma) & (slot - first), |back| {
                        let it = overlaps(slot - 1 - back, 1);
                        w.when(!it.equal(0), || score.set(score.get() * exponential(rate * it * it)));
                    });
                    compared.put(position, slot);
                }
                let (score, is_kept) = (score.get(), score.get().equal(key));
                w.when(is_kept, || {
                    kept.into_iter().zip(own).for_each(|(side, own)| side.put(slot, own.splat(lanes)));
                    numbers.put(slot, position);
                    numbers.put(slot + limit, key.bitcast(Kind::I32));
                    count.set(slot + 1);
                });
                // A kept box that is put back has a negative position. All it does is to move the others.
                if heap_ties || soft.is_some() {
                    w.when(floor.less(score), || {
                        waiting.push(Entry { key: score, position: position ^ is_kept })
                    });
                }
            });
        };
        w.as_long_as(
            || count.get().less(most) & w.int(0).less(waiting.length.get()),
            || {
                let next = waiting.pop();
                w.when(w.int(0).at_most(next.position), || consider(next));
            },
        );
        w.between(count.get(), limit, |slot| {
            numbers.put(slot, -1);
            numbers.put(slot + limit, 0);
        });
    });
}
