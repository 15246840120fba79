//! Depthwise convolutions: a few pixels of a row at a time, which share the loads of their taps.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};

use super::super::Context;
use super::super::memory::Span;
use super::super::weights::{Centred, accumulator_storage};
use super::{Image, Pixel, covering};
use crate::loops::{Expr, Format, Instruction, Place, Statement, Var};

/// Kernels with more taps keep a loop over their rows.
const UNROLLED_TAPS: usize = 9;
const MOST_PIXELS: usize = 8;

/// A window's loops.
struct Nest<'a> {
    image: Image<'a>,
    /// Whether eight `i16` are multiplied into two vectors, rather than one vector by another.
    long: bool,
    /// Channels of a tile.
    block: usize,
    /// By block, then tap and channel.
    weights: Place,
    bias: Place,
}

impl Context<'_> {
    pub(in crate::schedule) fn padded_window(&mut self, it: &Convolution) {
        let Weights::Constant(weights) = &it.weights else { unreachable!("a window's weights are constant") };
        let (centred, channels, taps) =
            (Centred::new(it, weights), self.kernel.shape[3], it.kernel[0] * it.kernel[1]);
        let image = self.image(it, self.graph.edge(it.input.tensor).layout.storage, 0);
        let long = self.target.multiplies_by_lane()
            && (it.kind, image.storage, image.padded) == (Kind::I32, DType::I16, true)
            && centred.range.within(Range::stored(DType::I16));
        let parts = 1 + usize::from(long);
        let block = parts * self.target.widest();
        let weight = |tap: usize, channel: usize| {
            if channel < channels { centred.values[tap * channels + channel].into() } else { 0 }
        };
        let order = (0..channels).step_by(block).flat_map(|first| (0..taps).map(move |tap| (first, tap)));
        let packed =
            order.flat_map(|(first, tap)| (first..first + block).map(move |channel| weight(tap, channel)));
        let weights = self.constant(if long { DType::I16 } else { centred.storage(it.kind) }, packed);

        // Activations that keep their zero point add `zero point · Σ weights`, which the bias takes off again.
        let bias = (0..channels.next_multiple_of(block)).map(|channel| {
            let sum: i64 = (0..taps).map(|tap| weight(tap, channel)).sum();
            it.bias.get(channel).map_or(0, |bias| bias.wrapping_sub(sum.wrapping_mul(image.zero_point)))
        });
        let bias = self.constant(accumulator_storage(it.kind), bias);

        let nest = Nest { image, long, block, weights, bias };
        let size = self.choose_pixels(&nest.image, parts);
        self.cover(&nest.image, size, None, &mut |cx, pixels, _, count| {
            cx.tiles(count, block, &mut |cx, channel, width| {
                cx.window_pixels(&nest, pixels, &channel, width)
            });
        });
    }

    /// A row of weights, an activation and a product stay in registers beside the sums.
    fn choose_pixels(&self, image: &Image, parts: usize) -> usize {
        let ([rows, columns], stride) = (image.convolution.kernel, image.convolution.stride[1]);
        let reserved = if self.target.widest() == 1 { 9 } else { 5 };
        let most = (self.target.vectors.registers.saturating_sub(reserved) / parts).clamp(1, MOST_PIXELS);
        let tile_cost = |pixels: usize| {
            let loads = columns + (pixels * columns).min((pixels - 1) * stride + columns);
            (rows * (loads + pixels * columns * parts) + 7 * pixels * parts + 10) as f64
        };
        let cost = |&size: &usize| covering(image.length, size, self.remainder_penalty(), tile_cost);
        (1..=most.min(image.length)).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(1)
    }

    fn window_pixels(&mut self, nest: &Nest, pixels: &[Pixel], channel: &Index, width: usize) {
        let (lanes, [rows, columns]) = (self.target.widest(), nest.image.convolution.kernel);
        self.b.forget();
        let mut start = |part: usize| {
            let bias =
                self.b.load(nest.bias.plus(channel.clone() + part * lanes), Format::Element, lanes, lanes);
            self.b.accumulator(bias)
        };
        let sums: Vec<Vec<Var>> =
            pixels.iter().map(|_| (0..width.div_ceil(lanes)).map(&mut start).collect()).collect();
        let row = |cx: &mut Self, y: Index| cx.window_row(nest, pixels, (channel, width), y, &sums);
        if self.target.small || rows * columns > UNROLLED_TAPS {
            self.repeat(rows, row);
        } else {
            (0..rows).for_each(|y| row(self, y.into()));
        }
        self.b.forget();
        for (pixel, sums) in pixels.iter().zip(&sums) {
            self.finish_pixel(pixel, channel, width, sums);
        }
    }

    /// Adds the taps in row `y` of the kernel, in the order of the input.
    fn window_row(
        &mut self,
        nest: &Nest,
        pixels: &[Pixel],
        (channel, width): (&Index, usize),
        y: Index,
        sums: &[Vec<Var>],
    ) {
        let (it, lanes) = (nest.image.convolution, self.target.widest());
        let [rows, columns] = it.kernel;
        let mut taps: Vec<_> =
            (0..pixels.len()).flat_map(|pixel| (0..columns).map(move |x| (pixel, x))).collect();
        taps.sort_by_key(|&(pixel, x)| pixel * it.stride[1] + x * it.dilation[1]);
        for (pixel, x) in taps {
            let input = pixels[pixel].corner.plus(nest.image.tap(y.clone(), x.into()) + channel.clone());
            let weights = nest
                .weights
                .plus(channel.clone() * (rows * columns) + (y.clone() * columns + x) * nest.block);
            if nest.long {
                let [activation, weight] =
                    [input, weights].map(|place| self.b.load(place, Format::Word, lanes, lanes));
                for (part, &sum) in sums[pixel].iter().enumerate() {
                    let multiply = Instruction::MulLong { part, lane: None };
                    self.b.push(Statement::Set(
                        sum,
                        Expr::Instruction(multiply, vec![sum, activation, weight]),
                    ));
                }
            } else {
                let span = Span { lanes, count: width, paired: false };
                let activation = self.load(&input.plus(span.lane()), span, 0, nest.image.padded);
                let weight = self.b.load(weights, Format::Element, lanes, lanes);
                self.multiply_add(None, sums[pixel][0], activation, weight);
            }
        }
    }
}
