//! Reductions. Where there are too few results to fill the device, a team of threads shares each one.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::Reduction;
use tosac_target::Gpu;

use super::threads::{
    Team, USUAL_THREADS, consecutive, fold_over, inside, most_threads, nearest_in_run, power_within, results,
    run_length, scalar, tile_if_any, workgroups,
};
use crate::emit::Frame;
use crate::job::Job;
use crate::loops::{Builder, Expr, Statement, Var};
use crate::schedule::Schedule;
use crate::schedule::map::addresses;

/// Windows up to this size are written out.
const UNROLLED_POINTS: usize = 9;
/// Rounds of its loop that a thread should have before it shares them, and beyond which it does on any device.
const ROUNDS: [usize; 2] = [4, 1024];
/// Neighbouring threads that read neighbouring results' terms.
const NEIGHBOURS: usize = 8;

pub struct Fold<'a> {
    reduction: &'a Reduction,
    /// Whether neighbouring threads share a result, rather than take neighbouring ones.
    along: bool,
    /// The results of a thread, and the terms that it takes of each in a round.
    run: usize,
    step: usize,
    /// The threads that share a result, and the teams of them in a workgroup.
    slices: usize,
    together: usize,
}

impl<'a> Fold<'a> {
    pub fn plan(job: Job, gpu: &Gpu, reduction: &'a Reduction) -> Self {
        let (shape, Reduction { extents, body, .. }) = (&job.kernel.shape, reduction);
        let [points, length] = [shape, extents].map(|extents| extents.iter().product::<usize>());
        let terms = body.needed(&[reduction.term]);
        let innermost = (shape.len() + extents.len() - 1) as u32;
        let along =
            addresses(job.graph, body, &terms).iter().all(|at| matches!(at.stride(innermost), Some(0 | 1)));

        let run = if along { 1 } else { run_length(job, terms.len()).min(points) };
        let step = match length {
            0..=UNROLLED_POINTS => length.max(1),
            _ if along => run_length(job, terms.len()),
            _ => 1,
        };
        let (runs, steps) = (points.div_ceil(run), length.div_ceil(step));
        let most = most_threads(gpu);
        let together = if along { 1 } else { NEIGHBOURS.min(runs.next_power_of_two()).min(most) };
        let room = most.min(gpu.shared_bytes / (8 * run)) / together;
        let wanted = (gpu.busy_threads / runs).min(steps / ROUNDS[0]).max(steps / ROUNDS[1]);
        let slices = power_within(wanted.min(room));
        let together = match slices {
            1 => USUAL_THREADS.min(most),
            _ => (USUAL_THREADS / slices).clamp(together, power_within(together * room / slices)),
        };
        Self { reduction, along, run, step, slices, together: together.min(runs.next_power_of_two()) }
    }
}

impl Schedule for Fold<'_> {
    fn emit(&self, f: &Frame, b: &mut Builder) {
        let Self { reduction, along, run, step, slices, together } = *self;
        let (shape, Reduction { extents, body, .. }) = (&f.kernel.shape, reduction);
        let [points, length] = [shape, extents].map(|extents| extents.iter().product::<usize>());
        let (runs, steps) = (points.div_ceil(run), length.div_ceil(step));
        let combine =
            |b: &mut Builder, first, second| scalar(f, b, body, reduction.combine, &[], &[first, second]);
        workgroups(b, runs.div_ceil(together), together * slices, |b, group, thread| {
            let (quotient, remainder) = thread.div_rem(if along { slices } else { together });
            let (own, slice, stride) =
                if along { (quotient, remainder, 1) } else { (remainder, quotient, together) };
            let own = group * together + own;
            let identity = scalar(f, b, body, reduction.identity, &[], &[]);
            let totals: Vec<Var> = (0..run).map(|_| b.accumulator(identity)).collect();
            b.repeat(steps.div_ceil(slices), |b, round| {
                let number = round * slices + slice.clone();
                for (element, &total) in totals.iter().enumerate() {
                    let at = nearest_in_run(&own, run, element, points).coordinates(shape);
                    for turn in 0..step {
                        let inner = nearest_in_run(&number, step, turn, length).coordinates(extents);
                        let mut term = scalar(f, b, body, reduction.term, &[&at[..], &inner].concat(), &[]);
                        let position: Index = number.clone() * step + turn;
                        if let Some(real) = inside(b, &[(&position, length)]) {
                            term = b.apply(Op::Select, &[real, term, identity]);
                        }
                        let joined = combine(b, total, term);
                        b.push(Statement::Set(total, Expr::Copy(joined)));
                    }
                }
            });
            let team = Team { threads: together * slices, thread, slices, slice, stride };
            fold_over(b, &team, &totals, combine, |b, totals| {
                tile_if_any(b, own, points, run, &mut |b, first, count| {
                    results(f, b, &consecutive(f.job, &first, count), totals);
                });
            });
        });
    }
}
