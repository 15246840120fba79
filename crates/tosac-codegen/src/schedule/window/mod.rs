//! Depthwise convolutions: a few pixels of a row at a time, with the lanes along the channels.
//!
//! There is no halo. Taps past the left and right edges are left out when the code is written. Taps past the
//! top and bottom are skipped by a loop or, where several taps share a dot product, meet weights of zero.

mod grouped;

use tosac_ir::DType;
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Dot;

use super::{Rows, Schedule};
use crate::emit::products::{accumulator_storage, multiply_add, packed};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Place, Var};
use crate::pack::{Form, Recipe, Run};

/// The most cells in a tile.
const MOST_CELLS: usize = 8;

/// A row and a column of the kernel.
type Tap = (usize, usize);

pub struct Window<'a> {
    it: &'a Convolution,
    /// The taps that share each product.
    groups: Vec<Vec<Tap>>,
    /// Vectors in a span: as many as a product has taps.
    parts: usize,
    /// Output rows at the top and at the bottom that have weights of their own.
    special_rows: [usize; 2],
    /// The pixels that lie side by side in a span, where one has too few channels to fill it.
    fold: usize,
    /// Cells in a tile.
    width: usize,
}

/// Neighbouring pixels that one span computes. Only a cell of one pixel meets the padding.
#[derive(Clone, Copy)]
struct Cell {
    /// From the tile's first column.
    column: usize,
    pixels: usize,
}

/// Some cells of a row, for one block of channels.
struct Tile<'a> {
    /// The image, the row, and the first column and channel.
    at: [Index; 4],
    cells: &'a [Cell],
    channels: usize,
    lanes: usize,
    /// The block's, for this kind of row.
    weights: Place,
    bias: Place,
}

fn is_inside(it: &Convolution, axis: usize, output: usize, tap: usize) -> bool {
    (0..it.input.shape[1 + axis] as i64).contains(&it.source(axis, output.into(), tap.into()).offset())
}

/// How many of `extent` outputs, at the start and at the end of `axis`, have taps in the padding.
fn edges(it: &Convolution, axis: usize, extent: usize) -> [usize; 2] {
    let meets_padding = |output: &usize| {
        !(is_inside(it, axis, *output, 0) && is_inside(it, axis, *output, it.kernel[axis] - 1))
    };
    let leading = (0..extent).take_while(meets_padding).count();
    [leading, (leading..extent).rev().take_while(meets_padding).count()]
}

impl<'a> Window<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let (shape, parts) = (&job.kernel.shape, it.dot.map_or(1, Dot::group));
        let (groups, special_rows) = match it.dot {
            Some(_) => (grouped::groups(it.kernel, parts), edges(it, 0, shape[1])),
            None => (
                (0..it.kernel[0]).flat_map(|y| (0..it.kernel[1]).map(move |x| vec![(y, x)])).collect(),
                [0, 0],
            ),
        };
        let block = parts * job.target.widest();
        let side_by_side = it.stride[1] == 1
            && job.edge(it.input.tensor).layout.block.is_none()
            && job.is_padded(it.input.tensor)
            && job.edge(job.kernel.destination).layout.block.is_none()
            && job.fills_destination();
        let fold = if side_by_side && block.is_multiple_of(shape[3]) && shape[2] * shape[3] >= 4 * block {
            block / shape[3]
        } else {
            1
        };
        // Plain products keep every cell's sum until the last row, in half of the registers.
        let most =
            if it.dot.is_some() { MOST_CELLS } else { MOST_CELLS.min(job.target.vectors.registers / 2) };
        let others = [most * 3 / 4, most / 2, most * 5 / 4];
        let width =
            job.variant.tile.checked_sub(1).and_then(|rank| others.get(rank)).map_or(most, |&it| it.max(1));
        Self { it, groups, parts, special_rows, fold, width }
    }

    /// The span of a block of `channels`.
    fn span(&self, job: Job, channels: usize) -> Span {
        let count = channels * self.fold;
        Span { lanes: job.target.lanes_for(count.div_ceil(self.parts)), count, parts: self.parts }
    }

    /// The channel in each lane, block after block.
    fn panels(&self, job: Job) -> Vec<Vec<Option<usize>>> {
        let (channels, block) = (job.kernel.shape[3], self.parts * job.target.widest());
        let panel = |first: usize| {
            let span = self.span(job, block.min(channels - first));
            span.elements(job.target).map(|it| (it < span.count).then_some((first + it) % channels)).collect()
        };
        (0..channels).step_by(block).map(panel).collect()
    }

    /// For each kind of output row, which rows of the kernel have weights.
    fn kinds(&self, job: Job) -> Vec<Vec<bool>> {
        let (it, rows, [top, bottom]) = (self.it, job.kernel.shape[1], self.special_rows);
        let kind =
            |row: usize| (0..it.kernel[0]).map(|y| it.dot.is_none() || is_inside(it, 0, row, y)).collect();
        (0..rows).filter(|&row| row <= top || row >= rows - bottom).map(kind).collect()
    }

    /// By kind of row and then by lane. Bytes keep their zero point, which this takes off again.
    fn bias(&self, f: &Frame, b: &mut Builder, kinds: &[Vec<bool>]) -> Place {
        let (it, lanes) = (self.it, self.panels(f.job).concat());
        let zero_point = it.input.fill - f.edge(it.input.tensor).layout.offset;
        let by_row = |weights: &[i32]| {
            weights.chunks(it.kernel[1]).map(|row| i64::from(row.iter().sum::<i32>())).collect()
        };
        let sums: Option<Vec<Vec<i64>>> =
            f.filters.filter(|_| it.dot.is_some() && zero_point != 0).map(|it| it.map(by_row));
        let bias = |kind: &[bool], channel: usize| {
            let rows = sums.iter().flat_map(|sums| sums[channel].iter().zip(kind));
            it.bias[channel] - zero_point * rows.filter(|(_, used)| **used).map(|(sum, _)| sum).sum::<i64>()
        };
        let values =
            kinds.iter().flat_map(|kind| lanes.iter().map(|it| it.map_or(0, |channel| bias(kind, channel))));
        f.table(b, accumulator_storage(it.kind), values)
    }

    /// The cells of a row, and the part of them that is whole and clear of the padding.
    fn cells(&self, columns: usize) -> (Vec<Cell>, std::ops::Range<usize>) {
        let [left, right] = edges(self.it, 1, columns);
        let (single, end) = (|column| Cell { column, pixels: 1 }, columns - right);
        let inner =
            (left..end).step_by(self.fold).map(|column| Cell { column, pixels: self.fold.min(end - column) });
        let cells = (0..left).map(single).chain(inner).chain((end..columns).map(single)).collect();
        (cells, left..left + (end - left) / self.fold)
    }

    /// How far right of the tile's first tap a cell's tap is, unless it falls in the padding.
    fn distance(&self, tile: &Tile, cell: usize, x: usize) -> Option<usize> {
        let (it, column) = (self.it, tile.cells[cell].column);
        let inside =
            tile.at[2].as_constant().is_none_or(|first| is_inside(it, 1, first as usize + column, x));
        inside.then_some(column * it.stride[1] + x * it.dilation[1])
    }

    /// The first element of the tile's block in an input row, `distance` right of its first tap.
    fn input(&self, f: &Frame, tile: &Tile, row: Index, distance: usize) -> Place {
        let column = self.it.source(1, tile.at[2].clone(), Index::default()) + distance;
        f.pixel(&self.it.input, &[tile.at[0].clone(), row, column, tile.at[3].clone()])
    }

    fn start(&self, b: &mut Builder, tile: &Tile) -> Vec<Var> {
        let bias: Vec<Var> =
            (0..self.parts).map(|part| packed(b, &tile.bias, part, tile.lanes, None)).collect();
        bias.into_iter().map(|bias| b.accumulator(bias)).collect()
    }

    fn finish(&self, f: &Frame, b: &mut Builder, tile: &Tile, cell: usize, sums: &[Var]) {
        let (Cell { column, pixels }, [image, row, first, channel]) = (tile.cells[cell], tile.at.clone());
        let span = Span { lanes: tile.lanes, count: pixels * tile.channels, parts: self.parts };
        let (pixel, lane) = span.lane().div_rem(tile.channels);
        f.finish_at(b, &[image, row, first + column + pixel, channel + lane], span, sums);
    }

    /// One product for each tap, in the order of the rows and then of the columns.
    fn single_taps(&self, f: &Frame, b: &mut Builder, tile: &Tile) {
        let (it, [rows, columns], row) = (self.it, self.it.kernel, &tile.at[1]);
        let sums: Vec<Var> = tile.cells.iter().map(|_| self.start(b, tile)[0]).collect();
        let taps = (0..sums.len()).flat_map(|cell| (0..columns).map(move |x| (cell, x)));
        let mut taps: Vec<_> =
            taps.filter_map(|(cell, x)| Some((self.distance(tile, cell, x)?, cell, x))).collect();
        taps.sort_unstable();
        // The first tap at or below input row `limit`.
        let reaching = |limit: usize| {
            let above = Index::from(limit + it.dilation[0] - 1) - it.source(0, row.clone(), Index::default());
            above.div_rem(it.dilation[0]).0.clamped(0, rows as i64)
        };
        let span = Span::single(tile.lanes, tile.channels * self.fold);
        b.between(reaching(0), reaching(it.input.shape[1]), rows, |b, y| {
            let (weights, row) =
                (tile.weights.plus(y.clone() * (columns * tile.lanes)), it.source(0, row.clone(), y));
            for shared in taps.chunk_by(|first, next| first.0 == next.0) {
                let place = self.input(f, tile, row.clone(), shared[0].0).plus(span.lane());
                let loaded = f.load(b, &place, span, 0, f.is_padded(it.input.tensor));
                let value = f.less(b, loaded, it.input.tensor, it.input.fill);
                for &(_, cell, x) in shared {
                    let weight = packed(b, &weights, x, tile.lanes, None);
                    multiply_add(b, None, sums[cell], value, weight);
                }
            }
        });
        b.forget();
        sums.iter().enumerate().for_each(|(cell, &sum)| self.finish(f, b, tile, cell, &[sum]));
    }
}

impl Schedule for Window<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let (kinds, columns) = (self.kinds(job), self.it.kernel[1]);
        let slots = kinds.iter().flat_map(|kind| {
            let taps = self.groups.iter().flat_map(|group| (0..self.parts).map(|slot| group.get(slot)));
            taps.map(move |tap| tap.filter(|(y, _)| kind[*y]).map(|(y, x)| y * columns + x))
        });
        let storage = match self.it.dot {
            None => job.summary.storage(self.it.kind),
            Some(Dot::I16) => DType::I16,
            Some(_) => DType::I8,
        };
        vec![Recipe {
            panels: self.panels(job),
            slots: Run::all(slots),
            group: self.parts,
            storage,
            form: Form::Shifted(0),
        }]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        b.tasks(&f.kernel.shape[..2], |b, at| self.emit_row(f, b, &at[0], &at[1]));
    }
}

impl Rows for Window<'_> {
    fn emit_row(&self, f: &Frame, b: &mut Builder, image: &Index, row: &Index) {
        let (shape, kinds, [top, bottom]) =
            (&f.kernel.shape, self.kinds(f.job), self.special_rows.map(|it| it as i64));
        let last_plain = (shape[1] as i64 - 1 - bottom).max(top);
        let kind = row.clamped(0, top) + (row.clone() - last_plain).clamped(0, bottom);
        let all_lanes: usize = self.panels(f.job).iter().map(Vec::len).sum();
        let (bias, slots) =
            (self.bias(f, b, &kinds).plus(kind.clone() * all_lanes), self.groups.len() * self.parts);
        let all_channels = |b: &mut Builder, column: Index, cells: &[Cell]| {
            let cells: Vec<Cell> =
                cells.iter().map(|it| Cell { column: it.column - cells[0].column, ..*it }).collect();
            b.tiles(shape[3], self.parts * f.target.widest(), &mut |b, channel, channels| {
                let lanes = self.span(f.job, channels).lanes;
                let earlier = channel.clone() * kinds.len() + kind.clone() * (self.parts * lanes);
                let (weights, bias) = (f.weights[0].plus(earlier * slots), bias.plus(channel.clone()));
                let at = [image.clone(), row.clone(), column.clone(), channel];
                let tile = Tile { at, cells: &cells, channels, lanes, weights, bias };
                b.forget();
                if self.it.dot.is_some() {
                    self.grouped_taps(f, b, &tile)
                } else {
                    self.single_taps(f, b, &tile)
                }
            });
        };
        // Even tiles keep the last one of a row from being a stub.
        let (cells, plain) = self.cells(shape[2]);
        let width = cells.len().div_ceil(cells.len().div_ceil(self.width));
        let looped = plain.start.div_ceil(width)..plain.end / width;
        for (number, cells) in cells.chunks(width).enumerate() {
            if !looped.contains(&number) {
                all_channels(b, cells[0].column.into(), cells);
            } else if number == looped.start {
                b.repeat(looped.len(), |b, tile| {
                    all_channels(b, tile * (width * self.fold) + cells[0].column, cells)
                });
            }
        }
    }
}
