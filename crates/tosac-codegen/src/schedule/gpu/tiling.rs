//! The shape of a contraction's workgroups, from the adapter's limits.

use tosac_target::Gpu;

use super::threads::{RUN, USUAL_THREADS, most_threads, power_within};

/// `batches` products of `rows` by `words` and `words` by `columns` matrices.
#[derive(Clone, Copy)]
pub struct Size {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub words: usize,
}

/// A workgroup has `slices · down · across` threads. Each keeps `rows` by [`RUN`] sums in registers.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub down: usize,
    pub across: usize,
    /// Threads that share the same sums, each over its own words.
    pub slices: usize,
    /// The words of each row and column that are in shared memory at a time, if operands pass through it.
    pub staged: Option<usize>,
}

/// The cost of loading a word from a buffer, in multiplications.
const LOAD_COST: f64 = 8.0;

impl Tiling {
    pub fn choose(gpu: &Gpu, size: Size) -> Self {
        let fills_device = 4 * size.threads(RUN) >= gpu.busy_threads && size.rows >= 4 * RUN;
        let staged = (gpu.fast_shared && fills_device).then(|| Self::staged(gpu, size));
        staged.flatten().unwrap_or_else(|| Self::direct(gpu, size))
    }

    pub fn threads(self) -> usize {
        self.slices * self.down * self.across
    }

    pub fn height(self) -> usize {
        self.down * self.rows
    }

    pub fn width(self) -> usize {
        self.across * RUN
    }

    /// The words that a workgroup takes in one round of its loop.
    pub fn depth(self) -> usize {
        self.staged.unwrap_or(self.slices * RUN)
    }

    /// Workgroups along the batches, rows and columns.
    pub fn groups(self, size: Size) -> [usize; 3] {
        [size.batches, size.rows.div_ceil(self.height()), size.columns.div_ceil(self.width())]
    }

    /// The tile with the least work, padding and loads included, that still gives the device enough workgroups.
    fn staged(gpu: &Gpu, size: Size) -> Option<Self> {
        let powers = |bound: usize| (0..=bound.ilog2()).map(|power| 1 << power);
        let mut candidates = Vec::new();
        for threads in powers(most_threads(gpu)).filter(|&it| it >= USUAL_THREADS.min(most_threads(gpu))) {
            for (across, depth) in powers(threads).flat_map(|across| [(across, 2 * RUN), (across, 4 * RUN)]) {
                let tiling =
                    Self { rows: RUN, down: threads / across, across, slices: 1, staged: Some(depth) };
                let bytes = 4 * (tiling.height() * (depth + 1) + depth * tiling.width());
                // Several workgroups share a compute unit's memory, to hide each other's barriers.
                candidates.extend((2 * bytes <= gpu.shared_bytes).then_some(tiling));
            }
        }
        let cost = |tiling: &Self| {
            let (height, width) = (tiling.height() as f64, tiling.width() as f64);
            let rounds = size.words.div_ceil(tiling.depth());
            let each =
                (rounds * (tiling.depth() + 2)) as f64 * (height * width + LOAD_COST * (height + width));
            let at_once = (gpu.busy_threads / tiling.threads()).max(1);
            each * tiling.groups(size).iter().product::<usize>().next_multiple_of(at_once) as f64
        };
        candidates.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// Threads load for themselves, and split the words between them if they are too few.
    fn direct(gpu: &Gpu, size: Size) -> Self {
        let (most, rows) = (most_threads(gpu), power_within(size.rows.min(RUN)));
        let across = size.columns.div_ceil(RUN).next_power_of_two().min(most).min(8);
        let room = most.min(gpu.shared_bytes / (4 * rows * RUN));
        let wanted = (gpu.busy_threads / size.threads(rows)).min(size.words / (2 * RUN));
        let slices = power_within(wanted.max(size.words / 16_384).min(room / across));
        let threads = USUAL_THREADS.min(if slices > 1 { power_within(room) } else { most });
        let spare = (threads / (slices * across)).max(1);
        let down = spare.min(size.rows.div_ceil(rows).next_power_of_two());
        let across = (across * spare / down).min(size.columns.div_ceil(RUN).next_power_of_two());
        Self { rows, down, across, slices, staged: None }
    }
}

impl Size {
    /// Threads, if each takes this many rows.
    fn threads(self, rows: usize) -> usize {
        self.batches * self.rows.div_ceil(rows) * self.columns.div_ceil(RUN)
    }
}
