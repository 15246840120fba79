//! Depthwise convolutions. A thread takes a few channels of neighbouring pixels, whose windows overlap.

use std::sync::Arc;

use tosac_opt::index::Index;
use tosac_opt::kernel::Convolution;
use tosac_target::Gpu;

use super::operands::{add_product, centred_tap};
use super::threads::{RUN, each_run, each_tile, results};
use crate::emit::{Frame, Span};
use crate::loops::{Builder, Var};
use crate::schedule::Schedule;

/// Larger windows loop over their rows.
const UNROLLED_TAPS: usize = 9;

pub struct Window<'a>(pub &'a Gpu, pub &'a Convolution);

impl Schedule for Window<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (Self(gpu, convolution), Some(filters), &[batch, rows, columns, channels]) =
            (self, f.filters, &f.kernel.shape[..])
        else {
            unreachable!("a window has constant weights and an NHWC result")
        };
        let filters = filters.map(<[i32]>::to_vec);
        let taps = (0..filters[0].len()).flat_map(|tap| filters.iter().map(move |filter| filter[tap].into()));
        let weights: Arc<[i64]> = taps.collect();
        let (bias, kind) = (Arc::from(&convolution.bias[..]), convolution.kind);
        let [height, width] = convolution.kernel;
        let mut convolve = |b: &mut Builder, points: &[Vec<Index>]| {
            let mut start = |at: &Vec<Index>| {
                let bias = f.parameter(b, (&bias, kind), at[3].clone(), Span::SCALAR, 0);
                b.accumulator(bias)
            };
            let sums: Vec<Var> = points.iter().map(&mut start).collect();
            let row = |b: &mut Builder, row: Index| {
                for column in 0..width {
                    let tap = [row.clone(), column.into()];
                    for (at, &sum) in points.iter().zip(&sums) {
                        let value = centred_tap(f, b, convolution, at, &tap, &at[3]);
                        let position = Index::linear(&tap, &convolution.kernel) * channels + at[3].clone();
                        let weight = f.parameter(b, (&weights, kind), position, Span::SCALAR, 0);
                        add_product(b, false, sum, value, weight);
                    }
                }
            };
            match height * width <= UNROLLED_TAPS {
                true => (0..height).for_each(|number| row(b, number.into())),
                false => b.repeat(height, row),
            }
            results(f, b, points, &sums);
        };

        let runs = batch * rows * columns * channels / RUN;
        if channels % RUN != 0 || columns % 2 != 0 || runs < 2 * gpu.busy_threads {
            return each_run(f.job, b, gpu, &mut convolve);
        }
        each_tile(b, gpu, runs / 2, 1, &mut |b, number, _| {
            let at = number.coordinates(&[batch, rows, columns / 2, channels / RUN]);
            let point = |step: usize| {
                let (column, channel) =
                    (at[2].clone() * 2usize + step / RUN, at[3].clone() * RUN + step % RUN);
                vec![at[0].clone(), at[1].clone(), column, channel]
            };
            convolve(b, &(0..2 * RUN).map(point).collect::<Vec<_>>());
        });
    }
}
