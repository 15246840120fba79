//! Chooses the micro-tile of a contraction from a model of its inner loop.

use tosac_opt::expr::Kind;
use tosac_opt::kernel::Convolution;
use tosac_opt::layout::VECTOR_PIXELS;
use tosac_target::Target;

use super::panels::Panels;

/// `pixels` by `vectors` accumulators, each of `lanes` output channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MicroTile {
    pub pixels: usize,
    pub vectors: usize,
    pub lanes: usize,
}

impl MicroTile {
    pub fn channels(self) -> usize {
        self.vectors * self.lanes
    }

    /// The products of one round, for a tile that may be cut short. The larger side passes through one register.
    pub fn order(rows: usize, columns: usize) -> Vec<(usize, usize)> {
        let mut order: Vec<_> =
            (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))).collect();
        if rows < columns {
            order.sort_by_key(|&(_, column)| column);
        }
        order
    }
}

/// The matrix product that a tile has to cover.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub target: &'a Target,
    pub convolution: &'a Convolution,
    /// Pixels that one row of tiles covers.
    pub pixels: usize,
    pub channels: usize,
    /// Rounds of the inner loop.
    pub steps: usize,
    /// Accumulators that each pixel needs beside its vectors.
    pub extra: usize,
    pub panels: Panels,
    /// Whether most products are crossed.
    pub crossed: bool,
    /// Whether each vector of weights is converted after it is loaded.
    pub widened: bool,
    /// How many better tiles to pass over.
    pub rank: usize,
}

/// The pixels for which the blocks of shared weights are chosen. Most tiles divide it.
pub const MANY_PIXELS: usize = 840;

/// Cycles from one fused multiply-add to the next on the same accumulator.
const LATENCY: f64 = 4.0;

impl Problem<'_> {
    /// Whether multiplying and adding is one instruction, which needs no register for the product.
    fn is_fused(&self) -> bool {
        match self.convolution.kind {
            Kind::F32 => self.target.multiplies.fma,
            _ => self.convolution.dot.is_some() && self.target.multiplies.dots_accumulate,
        }
    }

    /// The smaller side of the tile stays in registers while the other passes through one. A crossed product
    /// needs two activations and two sums.
    fn fits(&self, pixels: usize, vectors: usize) -> bool {
        let columns = vectors + self.extra;
        let operands = if self.crossed { 4 } else { pixels.min(columns) + 1 + usize::from(!self.is_fused()) };
        pixels * columns + operands <= self.target.vectors.registers
    }

    /// Whether tiles of this height start at whole vectors of a block, and stay inside it.
    fn is_aligned(&self, pixels: usize) -> bool {
        !self.target.vectors.whole_accesses
            || [VECTOR_PIXELS, 2 * VECTOR_PIXELS].contains(&pixels)
            || pixels == self.pixels.min(2 * VECTOR_PIXELS)
    }

    /// Cycles for one tile, on a core with two multipliers and two load ports.
    fn tile_cycles(&self, pixels: usize, channels: usize) -> f64 {
        let vectors = self.panels.vectors(channels);
        let shared = if self.panels.ends_in_twins(channels) { pixels / 2 } else { 0 };
        let columns = vectors + self.extra;
        // Crossed products take their weights straight from memory.
        let (products, loads) =
            ((pixels * columns - shared) as f64, (pixels + if self.crossed { 1 } else { columns }) as f64);
        let least = if self.is_fused() { LATENCY } else { 1.0 };
        // Loads and conversions also compete with arithmetic for the front end.
        let step = (products / 2.0).max(loads / 2.0).max(least)
            + loads / 8.0
            + if self.widened { columns as f64 / 2.0 } else { 0.0 };
        let stores = vectors.div_ceil(self.panels.parts);
        // Each vector has a bias and parameters of its own, which the pixels share.
        let epilogue = pixels * (vectors + 2 * stores) + 6 * vectors + 12;
        self.steps as f64 * step + epilogue as f64
    }

    fn cycles(&self, tile: MicroTile) -> f64 {
        let sizes = |extent: usize, size: usize| [(extent / size, size), (1, extent % size)];
        let mut total = 0.0;
        for (rows, pixels) in sizes(self.pixels, tile.pixels) {
            for (blocks, channels) in sizes(self.channels, tile.vectors * tile.lanes) {
                if pixels > 0 && channels > 0 {
                    total += (rows * blocks) as f64 * self.tile_cycles(pixels, channels);
                }
            }
        }
        // Each remainder is more code to compile and to keep in the cache.
        let remainders =
            [self.pixels % tile.pixels, self.channels % (tile.vectors * tile.lanes) / tile.lanes];
        total * (1.0 + 0.01 * remainders.iter().filter(|&&rest| rest > 0).count() as f64)
    }

    pub fn best_tile(&self) -> MicroTile {
        self.cheapest(|tile| self.cycles(tile))
    }

    /// The best tile for a schedule that computes a whole one even for the last few pixels.
    pub fn best_whole_tile(&self) -> MicroTile {
        self.cheapest(|tile| Self { pixels: self.pixels.next_multiple_of(tile.pixels), ..*self }.cycles(tile))
    }

    fn cheapest(&self, cycles: impl Fn(MicroTile) -> f64) -> MicroTile {
        let (most, Panels { lanes, parts, width, .. }) = (self.target.vectors.registers / 2, self.panels);
        let (all, mut tiles) = (self.panels.vectors(self.channels), Vec::new());
        // No block ends inside a span or a panel.
        let parts = width.map_or(parts, |width| width / lanes);
        for vectors in (1..=all.min(most)).filter(|&vectors| vectors.is_multiple_of(parts) || vectors == all)
        {
            let heights = (1..=self.pixels.min(most + 4))
                .filter(|&pixels| self.fits(pixels, vectors) && self.is_aligned(pixels));
            tiles.extend(
                heights.map(|pixels| MicroTile { pixels, vectors, lanes }).map(|tile| (cycles(tile), tile)),
            );
        }
        tiles.sort_by(|a, b| a.0.total_cmp(&b.0));
        tiles
            .get(self.rank)
            .or(tiles.first())
            .map_or(MicroTile { pixels: 1, vectors: parts, lanes }, |it| it.1)
    }
}
