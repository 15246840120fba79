//! Integer contractions with few output channels and long runs: each channel is a dot product of whole vectors, and
//! the lanes are added up at the end.

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::Dot;

use super::Schedule;
use crate::emit::products::{multiply_add, packed, totals};
use crate::emit::{Frame, Span};
use crate::job::Job;
use crate::loops::{Builder, Format, Type, Var};
use crate::pack::{Form, Recipe, Run};

const MOST_CHANNELS: usize = 8;
/// Instructions that start, fold and narrow a channel's sum.
const OVERHEAD: usize = 6;
/// Independent sums that keep the multipliers busy.
const BUSY_SUMS: usize = 8;

pub struct Dots<'a> {
    it: &'a Convolution,
    /// The consecutive elements under each row of the kernel, and how many of them a vector holds.
    run: usize,
    width: usize,
}

pub fn suits(job: Job, it: &Convolution) -> bool {
    let (Some(dot), Weights::Constant(_)) = (it.dot, &it.weights) else { return false };
    let (Dots { run, width, .. }, shape) = (Dots::plan(job, it), &job.kernel.shape);
    // A tile with one accumulator for each of a few pixels waits for itself.
    let waiting = BUSY_SUMS.div_ceil(shape[0] * shape[1] * shape[2]);
    let pays = shape[3] * (it.kernel[0] * run.div_ceil(width) + OVERHEAD)
        < it.kernel[0] * run / dot.group() * waiting;
    pays && shape[3] <= MOST_CHANNELS.min(job.target.widest())
        && (job.target.widest() > 1 && it.dilation[1] == 1)
        && (dot == Dot::I16 || job.summary.shift_into_bytes() == 0)
        && job.edge(it.input.tensor).layout.block.is_none()
        && job.is_padded(it.input.tensor)
        && !job.target.vectors.whole_accesses
}

impl<'a> Dots<'a> {
    pub fn plan(job: Job, it: &'a Convolution) -> Self {
        Self {
            it,
            run: it.kernel[1] * it.input.shape[3],
            width: job.target.widest() * it.dot.map_or(1, Dot::group),
        }
    }
}

impl Schedule for Dots<'_> {
    fn recipes(&self, job: Job) -> Vec<Recipe> {
        let channels = job.kernel.shape[3];
        vec![Recipe {
            panels: Recipe::panels_in_order(channels, channels, 1),
            slots: Run::padded(self.it.kernel[0], self.run, self.width),
            group: self.width,
            storage: if self.it.dot == Some(Dot::I16) { DType::I16 } else { DType::I8 },
            form: Form::Shifted(0),
        }]
    }

    fn emit(&self, f: &Frame, b: &mut Builder) {
        let (it, lanes, channels) = (self.it, f.target.widest(), f.kernel.shape[3]);
        let (zero_point, rounds) =
            (it.input.fill - f.edge(it.input.tensor).layout.offset, self.run.div_ceil(self.width));
        let bias = f.table(b, DType::I32, (0..lanes).map(|at| f.summary.bias(it, at % channels, zero_point)));
        b.tasks(&f.kernel.shape[..3], |b, pixel| {
            let zero = b.literal(Type { kind: Kind::I32, lanes }, 0);
            let sums: Vec<Var> = (0..channels).map(|_| b.accumulator(zero)).collect();
            b.points(&[it.kernel[0], rounds], &[], &mut |b, at| {
                let place =
                    f.under(it, pixel, &[at[0].clone(), Index::default()], at[1].clone() * self.width);
                let activations = b.load(place, Format::Word, lanes, lanes);
                let weights =
                    f.weights[0].plus(Index::linear(at, &[it.kernel[0], rounds]) * (channels * self.width));
                for (channel, &sum) in sums.iter().enumerate() {
                    let weights = packed(b, &weights, channel, lanes, it.dot);
                    multiply_add(b, it.dot, sum, activations, weights);
                }
            });
            let terms = [totals(b, &sums)[0], packed(b, &bias, 0, lanes, None)];
            let results = b.apply(Op::Add, &terms);
            f.finish(b, &[pixel, &[Index::default()]].concat(), 3, Span::single(lanes, channels), &[results]);
        });
    }
}
