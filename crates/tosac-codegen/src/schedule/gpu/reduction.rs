//! Reductions. Where there are too few results to fill the device, a team of threads shares each one.

use tosac_opt::expr::Op;
use tosac_opt::index::Index;
use tosac_opt::kernel::Reduction;
use tosac_target::Gpu;

use super::threads::{Team, USUAL_THREADS, most_threads, nearest_in_run, power_within};
use crate::loops::{Expr, Statement, Var};
use crate::schedule::Context;
use crate::schedule::map::addresses;

/// Windows up to this size are written out.
const UNROLLED_POINTS: usize = 9;
/// Rounds of its loop that a thread should have before it shares them, and beyond which it does on any device.
const ROUNDS: [usize; 2] = [4, 1024];
/// Neighbouring threads that read neighbouring results' terms.
const NEIGHBOURS: usize = 8;

impl Context<'_> {
    pub(super) fn gpu_reduction(&mut self, gpu: &Gpu, reduction: &Reduction) {
        let (shape, Reduction { extents, body, .. }) = (&self.kernel.shape, reduction);
        let [points, length] = [shape, extents].map(|extents| extents.iter().product::<usize>());
        let terms = body.needed(&[reduction.term]);
        let innermost = (shape.len() + extents.len() - 1) as u32;
        let along =
            addresses(self.graph, body, &terms).iter().all(|at| matches!(at.stride(innermost), Some(0 | 1)));

        let run = if along { 1 } else { self.run_length(terms.len()).min(points) };
        let step = match length {
            0..=UNROLLED_POINTS => length.max(1),
            _ if along => self.run_length(terms.len()),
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
        let together = together.min(runs.next_power_of_two());

        let combine = |cx: &mut Self, a, b| cx.scalar(body, reduction.combine, &[], &[a, b]);
        self.workgroups(runs.div_ceil(together), together * slices, |cx, group, thread| {
            let (quotient, remainder) = thread.div_rem(if along { slices } else { together });
            let (own, slice, stride) =
                if along { (quotient, remainder, 1) } else { (remainder, quotient, together) };
            let own = group * together + own;
            let identity = cx.scalar(body, reduction.identity, &[], &[]);
            let totals: Vec<Var> = (0..run).map(|_| cx.b.accumulator(identity)).collect();
            cx.repeat(steps.div_ceil(slices), |cx, round| {
                let number = round * slices + slice.clone();
                for (element, &total) in totals.iter().enumerate() {
                    let at = nearest_in_run(&own, run, element, points).coordinates(shape);
                    for turn in 0..step {
                        let inner = nearest_in_run(&number, step, turn, length).coordinates(extents);
                        let mut term = cx.scalar(body, reduction.term, &[&at[..], &inner].concat(), &[]);
                        let position: Index = number.clone() * step + turn;
                        if let Some(real) = cx.inside(&[(&position, length)]) {
                            term = cx.b.apply(Op::Select, &[real, term, identity]);
                        }
                        let joined = combine(cx, total, term);
                        cx.b.push(Statement::Set(total, Expr::Copy(joined)));
                    }
                }
            });
            let team = Team { threads: together * slices, thread, slices, slice, stride };
            cx.fold_over(&team, &totals, combine, |cx, totals| {
                cx.tile_if_any(own, points, run, &mut |cx, first, count| {
                    cx.results(&cx.consecutive(&first, count), totals);
                });
            });
        });
    }
}
