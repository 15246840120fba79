//! Schedules for blocked tensors in which one vector of bytes is four pixels of a row.

use std::collections::BTreeMap;

use tosac_ir::DType;
use tosac_opt::expr::{Body, Id, Kind, Op, Range, Term};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Home, Weights, stored_elements};
use tosac_opt::layout::VECTOR_PIXELS;

use super::Context;
use super::memory::Span;
use super::weights::Centred;
use crate::loops::{Expr, Format, Type, Var};

/// A span and the point where it starts.
pub type Cell = (Vec<Index>, Span);

/// Four weights of each channel, one for each pixel of a vector: the kernel's columns that they come from.
type Pattern = [Option<usize>; VECTOR_PIXELS];

impl Context<'_> {
    /// Whether the kernel computes a blocked destination point for point, with a vector for a block's channels.
    pub(super) fn fills_blocks(&self) -> bool {
        let (kernel, edge) = (self.kernel, self.graph.edge(self.kernel.destination));
        self.target.vectors.whole_accesses
            && edge.layout.block.is_some()
            && kernel.shape == edge.ty.shape
            && kernel.coordinates == Index::counters(0, &kernel.shape)
    }

    /// Covers the shape in tiles of `pixels` by one block of channels. A task is one row of blocks.
    pub(super) fn block_tiles(&mut self, pixels: usize, body: &mut dyn FnMut(&mut Self, &[Cell])) {
        let (shape, lanes) = (&self.kernel.shape, self.target.widest());
        let rows = self.target.layouts.block.map_or(1, |block| block[0]);
        self.tasks(&[shape[0], shape[1].div_ceil(rows)], |cx, task| {
            let top = task[1].clone() * rows;
            let height = (Index::from(shape[1]) - top.clone()).clamped(0, rows as i64);
            cx.tiles(shape[3], lanes, &mut |cx, channel, count| {
                cx.between(Index::default(), height.clone(), rows.min(shape[1]), |cx, row| {
                    cx.tiles(shape[2], pixels, &mut |cx, column, width| {
                        let at = |pixel: usize| {
                            vec![
                                task[0].clone(),
                                top.clone() + row.clone(),
                                column.clone() + pixel,
                                channel.clone(),
                            ]
                        };
                        let cells: Vec<Cell> = (0..width)
                            .map(|pixel| (at(pixel), Span { lanes, count, paired: false }))
                            .collect();
                        body(cx, &cells);
                    });
                });
            });
        });
    }

    /// A depthwise convolution on dot products of four bytes. Each input vector is turned so that a lane holds
    /// four neighbouring pixels of one channel, and meets weights that sit at the pixels which an output wants.
    pub(super) fn blocked_window(&mut self, it: &Convolution) {
        let Weights::Constant(weights) = &it.weights else { unreachable!("a window's weights are constant") };
        let (channels, lanes, [rows, columns]) = (self.kernel.shape[3], self.target.widest(), it.kernel);
        let (centred, layout) = (Centred::new(it, weights), self.graph.edge(it.input.tensor).layout);
        let weight =
            |channel: usize, y: usize, x: usize| centred.values[(y * columns + x) * channels + channel];
        // The vectors that a pixel of a tile reads, counted from the one at the tile's first column of the halo.
        let patterns_of = |pixel: usize| {
            let mut patterns: BTreeMap<usize, Pattern> = BTreeMap::new();
            for x in 0..columns {
                let column = pixel * it.stride[1] + x * it.dilation[1] + layout.halo[2] - it.input.pad[2];
                patterns.entry(column / VECTOR_PIXELS).or_default()[column % VECTOR_PIXELS] = Some(x);
            }
            patterns
        };
        let mut patterns: Vec<Pattern> =
            (0..VECTOR_PIXELS).flat_map(|pixel| patterns_of(pixel).into_values()).collect();
        patterns.sort_unstable();
        patterns.dedup();
        // A weight that its zero point takes out of a byte's range is the sum of several bytes.
        let pieces =
            (1..).find(|count| centred.range.within(Range(-128 * count, 127 * count))).unwrap_or(1) as usize;
        let piece = |weight: i32, number: usize| {
            (0..=number)
                .fold((weight, 0), |(rest, _), _| (rest - rest.clamp(-128, 127), rest.clamp(-128, 127)))
                .1
        };

        let blocks = self.blocks(channels, lanes, |count| vec![(0, Span { lanes, count, paired: false })]);
        let bias = self.per_lane(DType::I32, &blocks, |channel| {
            let sum: i64 =
                (0..rows * columns).map(|tap| i64::from(weight(channel, tap / columns, tap % columns))).sum();
            it.bias[channel] - sum * (it.input.fill - layout.offset)
        });
        let mut packed = Vec::new();
        for (block, y) in blocks.iter().flat_map(|block| (0..rows).map(move |y| (block, y))) {
            for (pattern, number) in
                patterns.iter().flat_map(|pattern| (0..pieces).map(move |number| (pattern, number)))
            {
                let taps = block.channels.iter().flat_map(|channel| pattern.map(|x| channel.zip(x)));
                packed.extend(
                    taps.map(|tap| tap.map_or(0, |(channel, x)| piece(weight(channel, y, x), number).into())),
                );
            }
        }
        let (packed, row_vectors) = (self.constant(DType::I8, packed), patterns.len() * pieces);

        self.block_tiles(2 * VECTOR_PIXELS, &mut |cx, cells| {
            let first = &cells[0].0;
            let initial = cx.packed(&bias.plus(first[3].clone()), 0, lanes, None);
            let sums: Vec<Var> = cells.iter().map(|_| cx.b.accumulator(initial)).collect();
            let weights = packed.plus(first[3].clone() * (rows * row_vectors * VECTOR_PIXELS));
            for y in 0..rows {
                let row = first[1].clone() * it.stride[0] + y * it.dilation[0] - it.input.pad[0];
                for (pixel, &sum) in sums.iter().enumerate() {
                    for (vector, pattern) in patterns_of(pixel) {
                        let column =
                            first[2].clone() * it.stride[1] + vector * VECTOR_PIXELS - layout.halo[2];
                        let place =
                            cx.pixel(&it.input, &[first[0].clone(), row.clone(), column, first[3].clone()]);
                        let pixels = cx.b.load(place, Format::Columns, lanes, lanes);
                        let start =
                            y * row_vectors + patterns.partition_point(|known| *known < pattern) * pieces;
                        for number in start..start + pieces {
                            let weight = cx.packed(&weights, number, lanes, it.dot);
                            cx.multiply_add(it.dot, sum, pixels, weight);
                        }
                    }
                }
            }
            cells.iter().zip(sums).for_each(|((at, span), sum)| cx.finish(at, 3, *span, &[sum]));
        });
    }

    /// A gather from at most 256 constants, one byte of the entries at a time, for a target with byte tables.
    pub(super) fn byte_table(&mut self, body: &Body, id: Id, offsets: Var) -> Option<Var> {
        let Term::Gather { tensor, base, offset } = body.term(id) else { return None };
        let (Home::Constant(table), Range(least, most)) =
            (&self.graph.edge(*tensor).home, body.range(*offset))
        else {
            return None;
        };
        let (ty, first) = (self.b.ty(offsets), base.as_constant()? + least);
        if !self.target.vectors.integers_only || ty.lanes == 1 || most - least > 255 {
            return None;
        }
        let lowest = body.range(id).0;
        let bytes = (body.range(id).1 - lowest).max(1).ilog2() as usize / 8 + 1;
        let key = (table.bytes().as_ptr().cast(), first as usize);
        if !self.tables.contains_key(&key) {
            let entries = stored_elements(table);
            let entry = |at: usize| entries.get(first as usize + at).map_or(0, |entry| entry - lowest);
            let planes =
                self.constant(DType::U8, (0..bytes * 256).map(|at| entry(at % 256) >> (at / 256 * 8)));
            self.tables.insert(key, planes);
        }
        let indices = self.b.with(Op::Sub, offsets, least);
        let mut sum = self.b.literal(ty, lowest);
        for byte in 0..bytes {
            let place = self.tables[&key].plus(byte * 256);
            let found = self.b.value(Type { kind: Kind::I32, ..ty }, Expr::Table { place, indices });
            let placed = self.b.with(Op::Shl, found, 8 * byte as i64);
            sum = self.b.apply(Op::Add, &[sum, placed]);
        }
        Some(sum)
    }
}
