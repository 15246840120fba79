//! Timing whole runs.

use std::time::{Duration, Instant};

use crate::{Instance, Result, Tensor};

const LEAST_RUNS: usize = 3;
/// Bounds the memory that the times of a very short model take.
const MOST_RUNS: usize = 20_000_000;

/// The spread of a model's run time.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Timing {
    pub runs: usize,
    pub min_us: f64,
    pub median_us: f64,
    pub p90_us: f64,
    pub max_us: f64,
}

/// Runs the model on the same buffers for about `duration`, after one run that touches all its memory.
pub fn time_runs(instance: &mut Instance, inputs: &[Tensor], duration: Duration) -> Result<Timing> {
    let measure = |instance: &mut Instance, inputs: &[&[u8]], outputs: &mut [&mut [u8]]| {
        instance.run_into(inputs, outputs)?;
        let (mut times, origin) = (Vec::new(), Instant::now());
        while times.len() < LEAST_RUNS || (origin.elapsed() < duration && times.len() < MOST_RUNS) {
            let start = Instant::now();
            instance.run_into(inputs, outputs)?;
            times.push(start.elapsed().as_nanos() as u64);
        }
        Ok(times)
    };
    let (_, mut times) = instance.with_tensors(inputs, measure)?;
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100] as f64 / 1000.0;
    Ok(Timing { runs: times.len(), min_us: at(0), median_us: at(50), p90_us: at(90), max_us: at(100) })
}
