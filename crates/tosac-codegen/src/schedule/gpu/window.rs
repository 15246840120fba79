//! Depthwise convolutions. A thread takes a few channels of neighbouring pixels, whose windows overlap.

use std::sync::Arc;

use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::Gpu;

use super::threads::RUN;
use crate::loops::Var;
use crate::schedule::Context;
use crate::schedule::memory::Span;
use crate::schedule::weights::Centred;

/// Larger windows loop over their rows.
const UNROLLED_TAPS: usize = 9;

impl Context<'_> {
    pub(super) fn gpu_window(&mut self, gpu: &Gpu, convolution: &Convolution) {
        let (Weights::Constant(weights), &[batch, rows, columns, channels]) =
            (&convolution.weights, &self.kernel.shape[..])
        else {
            unreachable!("a window has constant weights and an NHWC result")
        };
        let weights: Arc<[i64]> =
            Centred::new(convolution, weights).values.into_iter().map(i64::from).collect();
        let (bias, kind) = (Arc::from(&convolution.bias[..]), convolution.kind);
        let [height, width] = convolution.kernel;
        let mut convolve = |cx: &mut Self, points: &[Vec<Index>]| {
            let mut start = |at: &Vec<Index>| {
                let bias = cx.parameter(&bias, kind, at[3].clone(), Span::SCALAR, 0);
                cx.b.accumulator(bias)
            };
            let sums: Vec<Var> = points.iter().map(&mut start).collect();
            let row = |cx: &mut Self, row: Index| {
                for column in 0..width {
                    let tap = [row.clone(), column.into()];
                    for (at, &sum) in points.iter().zip(&sums) {
                        let value = cx.centred_tap(convolution, at, &tap, &at[3]);
                        let position = Index::linear(&tap, &convolution.kernel) * channels + at[3].clone();
                        let weight = cx.parameter(&weights, kind, position, Span::SCALAR, 0);
                        cx.add_product(false, sum, value, weight);
                    }
                }
            };
            match height * width <= UNROLLED_TAPS {
                true => (0..height).for_each(|number| row(cx, number.into())),
                false => cx.repeat(height, row),
            }
            cx.results(points, &sums);
        };

        let runs = batch * rows * columns * channels / RUN;
        if channels % RUN != 0 || columns % 2 != 0 || runs < 2 * gpu.busy_threads {
            return self.each_run(gpu, &mut convolve);
        }
        self.each_tile(gpu, runs / 2, 1, &mut |cx, number, _| {
            let at = number.coordinates(&[batch, rows, columns / 2, channels / RUN]);
            let point = |step: usize| {
                let (column, channel) =
                    (at[2].clone() * 2usize + step / RUN, at[3].clone() * RUN + step % RUN);
                vec![at[0].clone(), at[1].clone(), column, channel]
            };
            convolve(cx, &(0..2 * RUN).map(point).collect::<Vec<_>>());
        });
    }
}
