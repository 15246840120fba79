//! Depthwise convolutions: a few pixels of a row at a time, which share the loads of their taps.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Range};
use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;

use super::{Image, Pixel, covering};
use crate::emit::products::{accumulator_storage, multiply_add};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Instruction, Place, Statement, Var};
use crate::pack::{Form, Recipe, Run};
use crate::schedule::Schedule;

/// Kernels with more taps keep a loop over their rows.
const UNROLLED_TAPS: usize = 9;
const MOST_PIXELS: usize = 8;

pub struct Window<'a> {
    image: Image<'a>,
    /// Whether eight `i16` are multiplied into two vectors, rather than one vector by another.
    long: bool,
    /// The pixels and the channels of a tile.
    size: usize,
    block: usize,
}

impl Schedule for Window<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let Convolution { kernel: [rows, columns], kind, .. } = *self.image.convolution;
        vec![Recipe {
            panels: Recipe::panels_in_order(job.kernel.shape[3], self.block, self.block),
            slots: Run::padded(rows, columns, 1),
            group: 1,
            storage: if self.long { DType::I16 } else { job.summary.storage(kind) },
            form: Form::Shifted(0),
        }]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (it, channels) = (self.image.convolution, f.kernel.shape[3]);
        let bias = |channel: usize| f.summary.bias(it, channel % channels, self.image.zero_point);
        let bias =
            f.table(b, accumulator_storage(it.kind), (0..channels.next_multiple_of(self.block)).map(bias));
        self.image.cover(f, b, (self.size, None), &mut |b, pixels, _, count| {
            b.tiles(count, self.block, &mut |b, channel, width| {
                self.tile(f, b, &bias, pixels, (&channel, width))
            });
        });
    }

    fn overwrites_input(&self, f: &Frame) -> bool {
        self.image.stays_behind(f)
    }
}

impl<'a> Window<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        let (target, image) = (job.target, Image::of(job, it, job.edge(it.input.tensor).layout.storage, 0));
        let long = target.multiplies_by_lane()
            && (it.kind, image.storage, image.padded) == (Kind::I32, DType::I16, true)
            && job.summary.range.within(Range::stored(DType::I16));
        let (parts, [rows, columns]) = (1 + usize::from(long), it.kernel);
        // A row of weights, an activation and a product stay in registers beside the sums.
        let reserved = if target.widest() == 1 { 9 } else { 5 };
        let most = (target.vectors.registers.saturating_sub(reserved) / parts).clamp(1, MOST_PIXELS);
        let tile_cost = |pixels: usize| {
            let loads = columns + (pixels * columns).min((pixels - 1) * it.stride[1] + columns);
            (rows * (loads + pixels * columns * parts) + 7 * pixels * parts + 10) as f64
        };
        let cost = |&size: &usize| covering(target, image.length, size, tile_cost);
        let size = (1..=most.min(image.length)).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(1);
        Self { image, long, size, block: parts * target.widest() }
    }

    fn tile(
        &self,
        f: &Frame,
        b: &mut Builder,
        bias: &Place,
        pixels: &[Pixel],
        (channel, width): (&Index, usize),
    ) {
        let (lanes, [rows, columns]) = (f.target.widest(), self.image.convolution.kernel);
        b.forget();
        let mut start = |part: usize| {
            let bias = b.load(bias.plus(channel.clone() + part * lanes), Format::Element, lanes, lanes);
            b.accumulator(bias)
        };
        let sums: Vec<Vec<Var>> =
            pixels.iter().map(|_| (0..width.div_ceil(lanes)).map(&mut start).collect()).collect();
        let row = |b: &mut Builder, y: Index| self.row(f, b, (pixels, &sums), (channel, width), y);
        if f.target.small || rows * columns > UNROLLED_TAPS {
            b.repeat(rows, row);
        } else {
            (0..rows).for_each(|y| row(b, y.into()));
        }
        b.forget();
        pixels.iter().zip(&sums).for_each(|(pixel, sums)| pixel.finish(f, b, (channel, width), sums));
    }

    /// Adds the taps in row `y` of the kernel, in the order of the input.
    fn row(
        &self,
        f: &Frame,
        b: &mut Builder,
        (pixels, sums): (&[Pixel], &[Vec<Var>]),
        (channel, width): (&Index, usize),
        y: Index,
    ) {
        let (it, lanes) = (self.image.convolution, f.target.widest());
        let [rows, columns] = it.kernel;
        let mut taps: Vec<_> =
            (0..pixels.len()).flat_map(|pixel| (0..columns).map(move |x| (pixel, x))).collect();
        taps.sort_by_key(|&(pixel, x)| pixel * it.stride[1] + x * it.dilation[1]);
        for (pixel, x) in taps {
            let input = pixels[pixel].corner.plus(self.image.tap(y.clone(), x.into()) + channel.clone());
            let weights = f.weights[0]
                .plus(channel.clone() * (rows * columns) + (y.clone() * columns + x) * self.block);
            if self.long {
                let [activation, weight] =
                    [input, weights].map(|place| b.load(place, Format::Word, lanes, lanes));
                for (part, &sum) in sums[pixel].iter().enumerate() {
                    let multiply = Instruction::MulLong { part, lane: None };
                    b.push(Statement::Set(sum, Expr::Instruction(multiply, vec![sum, activation, weight])));
                }
            } else {
                let span = Span::single(lanes, width);
                let activation = f.load(b, &input.plus(span.lane()), span, 0, self.image.padded);
                let weight = b.load(weights, Format::Element, lanes, lanes);
                multiply_add(b, None, sums[pixel][0], activation, weight);
            }
        }
    }
}
