//! Weights in blocks, in panels of rows. A panel has its scales, then any zero points, and then its steps.
//!
//! In each part the rows take turns: a scale each, a zero point each, or a word of unsigned steps, the first lowest.

use half::{bf16, f16};
use tosac_ir::{Blocks, DType, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableRecipe {
    pub rows: usize,
    pub depth: usize,
    /// Rows in a panel.
    pub panel: usize,
    pub bits: usize,
    /// Weights in a block.
    pub size: usize,
    /// The smallest float type that holds every scale exactly.
    pub scales: DType,
    pub has_zeros: bool,
}

fn blocks(table: &Tensor) -> &Blocks {
    table.blocks().expect("a table is in blocks")
}

impl TableRecipe {
    pub fn new(table: &Tensor, panel: usize) -> Self {
        let (Blocks { bits, size, zeros, .. }, scales) = (blocks(table), blocks(table).scale_type());
        let (rows, depth) = (table.shape()[0], table.shape()[1]);
        Self { rows, depth, panel, bits: *bits, size: *size, scales, has_zeros: zeros.is_some() }
    }

    /// Steps in a word.
    pub fn per_word(&self) -> usize {
        32 / self.bits
    }

    /// The words of a row.
    pub fn words(&self) -> usize {
        self.depth / self.per_word()
    }

    /// The blocks of a row.
    pub fn blocks(&self) -> usize {
        self.depth / self.size
    }

    /// Where in a panel the zero points start and the steps start, and where it ends.
    pub fn offsets(&self) -> [usize; 3] {
        let zeros = self.panel * self.blocks() * self.scales.size();
        let steps = (zeros + self.panel * self.blocks() * usize::from(self.has_zeros))
            .next_multiple_of(4 * self.panel);
        [zeros, steps, steps + 4 * self.panel * self.words()]
    }

    pub fn bytes(&self) -> usize {
        self.rows.div_ceil(self.panel) * self.offsets()[2]
    }

    /// Packs `table` into zeroed memory of [`Self::bytes`].
    pub fn pack(&self, table: &Tensor, into: &mut [u8]) {
        let (blocks, [zeros, steps, end]) = (blocks(table), self.offsets());
        let (lift, middle) = (blocks.lift(), blocks.middle());
        // Lifting a step flips its highest bit.
        let flip = u32::from_le_bytes([if self.bits == 4 { lift * 0x11 } else { lift }; 4]);
        for (first, into) in (0..self.rows).step_by(self.panel).zip(into.chunks_mut(end)) {
            let (rest, into_steps) = into.split_at_mut(steps);
            let (into_scales, into_zeros) = rest.split_at_mut(zeros);
            let part =
                |all: &Tensor, each: usize| all.part(first * each..self.rows.min(first + self.panel) * each);
            let steps = match blocks.steps.nibbles() {
                Some(nibbles) if self.bits == 4 => part(nibbles, self.depth / 2),
                _ if self.bits == 4 => in_nibbles(&part(&blocks.steps, self.depth)),
                _ => part(&blocks.steps, self.depth),
            };
            let unsigned = |word: &[u8; 4]| (u32::from_le_bytes(*word) ^ flip).to_le_bytes();
            self.turn(steps.bytes().as_chunks().0, self.words(), into_steps, unsigned);
            let (scales, each) = (part(&blocks.scales, self.blocks()), self.blocks());
            let floats: &[f32] = scales.as_slice();
            match self.scales {
                DType::BF16 => self.turn(floats, each, into_scales, |it| bf16::from_f32(*it).to_le_bytes()),
                DType::F16 => self.turn(floats, each, into_scales, |it| f16::from_f32(*it).to_le_bytes()),
                _ => self.turn(floats, each, into_scales, |it| it.to_le_bytes()),
            }
            if let Some(zeros) = &blocks.zeros {
                let unsigned = |zero: &u8| [zero.wrapping_add(lift) & (middle - 1 + middle)];
                self.turn(part(zeros, self.blocks()).bytes(), each, into_zeros, unsigned);
            }
            [steps, scales].iter().for_each(Tensor::release);
        }
    }

    /// Writes one part of a panel, from its rows of `each` elements.
    fn turn<T, const SIZE: usize>(
        &self,
        rows: &[T],
        each: usize,
        into: &mut [u8],
        stored: impl Fn(&T) -> [u8; SIZE],
    ) {
        let panel = &mut into.as_chunks_mut().0[..self.panel * each];
        for (lane, row) in rows.chunks(each).enumerate() {
            panel
                .chunks_exact_mut(self.panel)
                .zip(row)
                .for_each(|(slots, element)| slots[lane] = stored(element));
        }
    }
}

fn in_nibbles(steps: &Tensor) -> Tensor {
    let pairs = steps.bytes().as_chunks().0.iter();
    let bytes: Vec<u8> = pairs.map(|[low, high]| low & 15 | high << 4).collect();
    Tensor::from_slice(tosac_ir::TensorType::new(DType::U8, [bytes.len()]), &bytes)
}
