//! The choices of a contraction: the type of its weights, its tile, and the order of its loops.

use tosac_ir::DType;
use tosac_opt::expr::Kind;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::Dot;

use super::{Contraction, Surplus};
use crate::emit::crossed;
use crate::job::Job;
use crate::schedule::panels::Panels;
use crate::schedule::tile::{MANY_PIXELS, Problem};

/// With so few pixels, reading the weights costs more than multiplying by them.
const FEW_PIXELS: usize = 2;
/// Weights are widened ahead of the run only while that takes less than this. Larger ones keep the model's size.
const MOST_WIDENED_BYTES: usize = 256 << 10;
/// Tiles that repay fetching a block of weights again.
const LEAST_BAND_TILES: usize = 8;
/// A byte from another core's cache costs about as much as this many bytes of weights in a stream.
const WEIGHTS_PER_MOVED_BYTE: usize = 6;
/// Summing a pixel's activations along the run takes about as many instructions as this many rounds of a column.
const ROUNDS_FOR_A_TOTAL: usize = 5;

impl<'a> Contraction<'a> {
    /// Unless `may_flatten`, no tile goes past the end of a row.
    pub fn plan(job: Job<'a>, it: &'a Convolution, may_flatten: bool) -> Self {
        let Convolution { input, kernel: [rows, columns], .. } = it;
        let (shape, layout) = (&job.kernel.shape, job.edge(input.tensor).layout);
        let (all, channels) = (shape[0] * shape[1] * shape[2], shape[3]);
        let (taps, run) = match it.dilation[1] == 1 && layout.block.is_none() {
            true => ([*rows, 1], columns * input.shape[3]),
            false => ([*rows, *columns], input.shape[3]),
        };
        let (depth, constant) = (taps[0] * taps[1] * run, matches!(it.weights, Weights::Constant(_)));
        let flat = may_flatten && is_flat(job, it) && (constant || shape[0] == 1);
        let crossed = if constant && all > FEW_PIXELS { crossed::rounds(job, it, run) } else { 0 };
        let storage = if crossed > 0 { DType::I16 } else { storage(job, it, depth * channels, run) };
        let group = it.dot.map_or(1 + usize::from(storage == DType::I4), Dot::group);
        let steps = taps[0] * taps[1] * run.div_ceil(group);

        let mut panels = Panels::of(job, depth);
        if !constant && group > 1 {
            // Two rows of the matrix are interleaved into a pair of vectors.
            panels =
                Panels { lanes: job.target.lanes_for(channels.div_ceil(2)), parts: 2, whole: true, ..panels };
        }
        let shift = if it.dot.is_some() && storage == DType::I8 { job.summary.shift_into_bytes() } else { 0 };
        let runs_on = layout.block.is_none() && job.is_padded(input.tensor) && job.target.widest() > 1;
        let columns = steps * channels.div_ceil(4 * panels.lanes);
        let surplus = match (crossed, shift) {
            (0, 0) => Surplus::None,
            (0, _) if runs_on && columns > ROUNDS_FOR_A_TOTAL * taps[0] * taps[1] => Surplus::Shift,
            (0, _) => Surplus::Column,
            _ => Surplus::Crossed(crossed),
        };
        // A pixel's activation is loaded for its other vectors anyway, and blending two takes no multiplier.
        panels.twins = constant
            && (surplus == Surplus::None && job.target.packs_fours() && channels > panels.lanes)
            && panels.spans(channels).last().is_some_and(|(_, span)| span.count <= panels.lanes / 2);
        let problem = Problem {
            target: job.target,
            convolution: it,
            pixels: if flat { all } else { shape[2] },
            channels,
            steps,
            extra: usize::from(surplus == Surplus::Column),
            panels,
            crossed: crossed > 0,
            widened: it.kind == Kind::F32 && storage != DType::F32,
            rank: job.variant.tile,
        };
        // Shared weights lie in the blocks that suit a large image, whatever this one's size.
        let usual = job
            .packs_alike()
            .then(|| Problem { pixels: MANY_PIXELS, rank: 0, ..problem }.best_tile().channels());
        panels.width = usual.filter(|_| constant);
        let tile = Problem { panels, ..problem }.best_tile();
        panels.width = panels.width.or(Some(tile.channels()));
        let mut plan =
            Self { it, tile, panels, taps, run, group, storage, shift, surplus, flat, bands: None };
        plan.bands = plan.bands(job, if constant { depth * channels * storage.size() } else { 0 });
        plan
    }

    /// The inner of the two loops streams its operand again for every round of the outer one. With the weights outside,
    /// a band's input stays in the cache. Threads get bands of their own, so that each reads what it wrote in the
    /// last layer, unless that would make all of them fetch far larger weights.
    fn bands(&self, job: Job, weights: usize) -> Option<usize> {
        let (shape, caches) = (&job.kernel.shape, job.target.caches);
        let (all, activations) = (shape[0] * shape[1] * shape[2], job.edge(self.it.input.tensor).bytes());
        // Each block would sum the pixels' surplus again.
        let near = if self.surplus == Surplus::Shift { caches.l2_bytes / 2 } else { caches.l1_bytes };
        let heavy =
            weights > activations.min(caches.l2_bytes / 2).max(near) && shape[3] > self.tile.channels();
        let (tiles, moved) = (all / self.tile.pixels, activations + job.edge(job.kernel.destination).bytes());
        let by_pixels = tiles >= 2 * job.threads && weights <= WEIGHTS_PER_MOVED_BYTE * moved;
        let cached = activations.div_ceil(caches.l2_bytes / 2).min(tiles / LEAST_BAND_TILES).max(1);
        let bands = cached.next_multiple_of(if by_pixels { job.threads } else { 1 });
        (heavy != job.variant.other_order || all <= self.tile.pixels)
            .then(|| bands.min(if self.flat { all } else { shape[0] * shape[1] }))
    }
}

/// Whether the windows of all pixels follow each other at even distances.
pub fn is_flat(job: Job, it: &Convolution) -> bool {
    let shape = &job.kernel.shape[..3];
    let at = Index::counter(0, shape.iter().product()).coordinates(shape);
    let [row, column] = [0, 1].map(|axis| it.source(axis, at[1 + axis].clone(), Index::default()));
    let corner = job
        .edge(it.input.tensor)
        .layout
        .address(&it.input.shape, &[at[0].clone(), row, column, Index::default()]);
    corner.complexity() == 0 && !job.fills_blocks()
}

/// Whether float weights are so many that they stay in the smaller type that the model has them in. Only this schedule
/// widens them as it goes.
pub fn keeps_narrow(job: Job, it: &Convolution) -> bool {
    let Weights::Constant(weights) = &it.weights else { return false };
    job.target.is_roomy() && it.kind == Kind::F32 && storage(job, it, weights.elements(), 1) != DType::F32
}

/// The type in which `count` weights are packed.
fn storage(job: Job, it: &Convolution, count: usize, run: usize) -> DType {
    let Weights::Constant(weights) = &it.weights else { return DType::I16 };
    let streams = job.kernel.shape[..3].iter().product::<usize>() <= FEW_PIXELS
        && 2 * count > job.target.caches.l1_bytes;
    let is_large = |size: usize| job.target.widest() > 1 && (streams || count * size > MOST_WIDENED_BYTES);
    match (it.dot, weights.dtype()) {
        (Some(Dot::I16), _) if !is_large(2) => DType::I16,
        (Some(_), _) => DType::I8,
        (None, _) if it.kind != Kind::F32 || !is_large(4) => job.summary.storage(it.kind),
        (None, DType::I4) if run.is_multiple_of(2) && it.weight_zero_point == 0 => DType::I4,
        (None, DType::I4 | DType::I8) if it.weight_zero_point == 0 => DType::I8,
        (None, DType::F16) => DType::F16,
        (None, DType::I4 | DType::I8 | DType::U8) => DType::I16,
        (None, _) => DType::F32,
    }
}
