//! Depthwise convolutions: a few pixels of a row at a time, with the lanes along the channels.
//!
//! There is no halo. Taps past the left and right edges are left out when the code is written. Taps past the
//! top and bottom are skipped by a loop or, where two taps share a dot product, meet weights of zero.

use std::collections::BTreeMap;

use tosac_ir::DType;
use tosac_opt::expr::Kind;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};

use super::Context;
use super::memory::Span;
use super::weights::{Centred, accumulator_storage};
use crate::loops::{Expr, Format, Place, Type, Var};

/// A row and a column of the kernel.
type Tap = (usize, usize);

/// A window's loops.
struct Nest<'a> {
    convolution: &'a Convolution,
    /// The taps that share each product: one or two.
    groups: Vec<Vec<Tap>>,
    /// Output rows at the top and at the bottom that have weights of their own.
    special_rows: [usize; 2],
    /// For each kind of row, block after block, each group's vectors in turn.
    weights: Place,
    /// Channels, counting the lanes that the last block leaves empty.
    padded_channels: usize,
    bias: Place,
}

/// The input position along `axis` for an output position and a tap.
fn source(it: &Convolution, axis: usize, output: Index, tap: Index) -> Index {
    output * it.stride[axis] + tap * it.dilation[axis] - it.input.pad[2 * axis]
}

fn is_inside(it: &Convolution, axis: usize, output: usize, tap: usize) -> bool {
    (0..it.input.shape[1 + axis] as i64).contains(&source(it, axis, output.into(), tap.into()).offset())
}

/// How many of `extent` outputs, at the start and at the end of `axis`, have taps in the padding.
fn edges(it: &Convolution, axis: usize, extent: usize) -> [usize; 2] {
    let meets_padding = |output: &usize| {
        !(is_inside(it, axis, *output, 0) && is_inside(it, axis, *output, it.kernel[axis] - 1))
    };
    let leading = (0..extent).take_while(meets_padding).count();
    [leading, (leading..extent).rev().take_while(meets_padding).count()]
}

/// Pairs of rows first: neighbouring pixels then share their interleaved operands.
fn tap_pairs([rows, columns]: [usize; 2]) -> Vec<Vec<Tap>> {
    let vertical =
        (0..rows / 2).flat_map(|pair| (0..columns).map(move |x| vec![(2 * pair, x), (2 * pair + 1, x)]));
    let last_row: Vec<Tap> = (0..columns * (rows % 2)).map(|x| (rows - 1, x)).collect();
    vertical.chain(last_row.chunks(2).map(<[Tap]>::to_vec)).collect()
}

impl Context<'_> {
    fn window_span(&self, it: &Convolution, count: usize) -> Span {
        let paired = it.dot.is_some();
        Span { lanes: self.target.lanes_for(if paired { count.div_ceil(2) } else { count }), count, paired }
    }

    pub(super) fn window(&mut self, it: &Convolution) {
        let shape = &self.kernel.shape;
        let parts = 1 + usize::from(it.dot.is_some());
        let block = self.target.widest() * parts;
        let nest = self.plan_window(it, block);
        // Half of the registers hold accumulators. Even tiles keep the last one of a row from being a stub.
        let most = (self.target.vectors.registers / 2 / parts).min(8);
        let others = [most * 3 / 4, most / 2, most * 5 / 4];
        let most =
            self.variant.tile.checked_sub(1).and_then(|rank| others.get(rank)).map_or(most, |&it| it.max(1));
        let width = shape[2].div_ceil(shape[2].div_ceil(most));
        let [left, right] = edges(it, 1, shape[2]);
        let first = left.div_ceil(width);
        let plain = ((shape[2] - right) / width).saturating_sub(first);
        self.tasks(&shape[..2], |cx, row| {
            let tile = |cx: &mut Self, column: Index, pixels: usize| {
                cx.tiles(shape[3], block, &mut |cx, channel, count| {
                    let at = [row[0].clone(), row[1].clone(), column.clone(), channel];
                    cx.window_tile(&nest, &at, pixels, cx.window_span(it, count));
                });
            };
            for (number, column) in (0..shape[2]).step_by(width).enumerate() {
                if number == first && plain > 0 {
                    cx.repeat(plain, |cx, number| tile(cx, number * width + column, width));
                } else if !(first..first + plain).contains(&number) {
                    tile(cx, column.into(), width.min(shape[2] - column));
                }
            }
        });
    }

    fn plan_window<'c>(&mut self, it: &'c Convolution, block: usize) -> Nest<'c> {
        let Weights::Constant(weights) = &it.weights else { unreachable!("a window's weights are constant") };
        let (rows, channels, centred) =
            (self.kernel.shape[1], self.kernel.shape[3], Centred::new(it, weights));
        let blocks = self.blocks(channels, block, |count| vec![(0, self.window_span(it, count))]);
        let bias = self.per_lane(accumulator_storage(it.kind), &blocks, |channel| it.bias[channel]);
        let singles =
            || (0..it.kernel[0]).flat_map(|y| (0..it.kernel[1]).map(move |x| vec![(y, x)])).collect();
        let (groups, storage, special_rows) = match it.dot {
            Some(_) => (tap_pairs(it.kernel), DType::I16, edges(it, 0, rows)),
            None => (singles(), centred.storage(it.kind), [0, 0]),
        };
        let [top, bottom] = special_rows;
        let mut packed = Vec::new();
        for row in (0..rows).filter(|&row| row <= top || row >= rows - bottom) {
            let weight = |channel: usize, (y, x): Tap| match it.dot.is_none() || is_inside(it, 0, row, y) {
                true => centred.values[(y * it.kernel[1] + x) * channels + channel].into(),
                false => 0,
            };
            for (block, group) in
                blocks.iter().flat_map(|block| groups.iter().map(move |group| (block, group)))
            {
                for &channel in &block.channels {
                    let slots = 0..it.dot.map_or(1, |dot| dot.group());
                    packed.extend(
                        slots.map(|slot| channel.zip(group.get(slot)).map_or(0, |(c, &tap)| weight(c, tap))),
                    );
                }
            }
        }
        let padded_channels = blocks.iter().map(|block| block.channels.len()).sum();
        Nest {
            convolution: it,
            groups,
            special_rows,
            weights: self.constant(storage, packed),
            padded_channels,
            bias,
        }
    }

    fn window_tile(&mut self, nest: &Nest, at: &[Index; 4], pixels: usize, span: Span) {
        self.b.forget();
        let bias = nest.bias.plus(at[3].clone());
        let initial: Vec<Var> =
            (0..span.parts()).map(|part| self.packed(&bias, part, span.lanes, None)).collect();
        let mut start = |_| initial.iter().map(|&value| self.b.accumulator(value)).collect::<Vec<Var>>();
        let sums: Vec<Vec<Var>> = (0..pixels).map(&mut start).collect();
        if span.paired {
            self.paired_taps(nest, at, span, &sums);
        } else {
            self.single_taps(nest, at, span, &sums);
        }
        self.b.forget();
        for (pixel, sums) in sums.iter().enumerate() {
            self.finish(&[at[0].clone(), at[1].clone(), at[2].clone() + pixel, at[3].clone()], 3, span, sums);
        }
    }

    /// How far right of the tile's first tap a pixel's tap is, unless it falls in the padding.
    fn distance(it: &Convolution, first: &Index, pixel: usize, x: usize) -> Option<usize> {
        let inside = first.as_constant().is_none_or(|first| is_inside(it, 1, first as usize + pixel, x));
        inside.then_some(pixel * it.stride[1] + x * it.dilation[1])
    }

    fn single_taps(&mut self, nest: &Nest, at: &[Index; 4], span: Span, sums: &[Vec<Var>]) {
        let (it, [rows, columns]) = (nest.convolution, nest.convolution.kernel);
        // The first tap at or below input row `row`.
        let reaching = |row: usize| {
            let above =
                Index::from(row + it.dilation[0] - 1) - source(it, 0, at[1].clone(), Index::default());
            above.div_rem(it.dilation[0]).0.clamped(0, rows as i64)
        };
        self.between(reaching(0), reaching(it.input.shape[1]), rows, |cx, y| {
            let weights =
                nest.weights.plus(at[3].clone() * (rows * columns) + y.clone() * (columns * span.lanes));
            let taps = (0..sums.len()).flat_map(|pixel| (0..columns).map(move |x| (pixel, x)));
            let mut taps: Vec<_> = taps
                .filter_map(|(pixel, x)| Some((Self::distance(it, &at[2], pixel, x)?, pixel, x)))
                .collect();
            taps.sort_unstable();
            let (row, left) =
                (source(it, 0, at[1].clone(), y), source(it, 1, at[2].clone(), Index::default()));
            for (distance, pixel, x) in taps {
                let place = cx.pixel(
                    &it.input,
                    &[at[0].clone(), row.clone(), left.clone() + distance, at[3].clone() + span.lane()],
                );
                let loaded = cx.load(&place, span, 0, cx.is_padded(it.input.tensor));
                let (value, weight) = (
                    cx.less(loaded, it.input.tensor, it.input.fill),
                    cx.packed(&weights, x, span.lanes, None),
                );
                cx.multiply_add(None, sums[pixel][0], value, weight);
            }
        });
    }

    fn paired_taps(&mut self, nest: &Nest, at: &[Index; 4], span: Span, sums: &[Vec<Var>]) {
        let (it, [top, bottom]) = (nest.convolution, nest.special_rows.map(|rows| rows as i64));
        let last_plain = (self.kernel.shape[1] as i64 - 1 - bottom).max(top);
        let kind = at[1].clamped(0, top) + (at[1].clone() - last_plain).clamped(0, bottom);
        let weights =
            nest.weights.plus((kind * nest.padded_channels + at[3].clone()) * (2 * nest.groups.len()));

        // For each interleaved operand, in the order of the input: the pixels and groups that use it.
        let mut operands: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
        for (number, group) in nest.groups.iter().enumerate() {
            for pixel in 0..sums.len() {
                let tap = |&(y, x): &Tap| Self::distance(it, &at[2], pixel, x).map(|distance| (y, distance));
                // A lone tap has a weight of zero beside it, so any partner does. Take one that is there anyway.
                let shared = || {
                    (pixel + 2 < sums.len() && it.stride[1] == 1)
                        .then(|| tap(&(group[0].0, group[0].1 + 1)))?
                };
                let (a, b) = (tap(&group[0]), group.get(1).map_or_else(shared, tap));
                if let Some(order) = a.or(b.filter(|_| group.len() == 2)) {
                    operands.entry((order, a, b)).or_default().push((pixel, number));
                }
            }
        }
        let ty = Type { kind: Kind::I32, lanes: span.lanes };
        for ((_, a, b), users) in operands {
            let [a, b] = [a, b].map(|tap| match tap {
                None => self.b.literal(ty, 0),
                Some((y, distance)) => {
                    let row = source(it, 0, at[1].clone(), y.into()).clamped(0, it.input.shape[1] as i64 - 1);
                    let column = source(it, 1, at[2].clone(), Index::default()) + distance;
                    let place = self.pixel(&it.input, &[at[0].clone(), row, column, at[3].clone()]);
                    self.b.load(place, Format::Word, span.lanes, span.lanes)
                }
            });
            for part in [0, 1] {
                let pairs = self.b.value(ty, Expr::Interleave { part, a, b });
                for &(pixel, group) in &users {
                    let weight = self.packed(&weights, 2 * group + part, span.lanes, it.dot);
                    self.multiply_add(it.dot, sums[pixel][part], pairs, weight);
                }
            }
        }
    }
}
