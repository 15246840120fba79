//! Timing whole runs, and the calls in them.

use std::time::{Duration, Instant};

use tosac_launch::Unit;
use tosac_runtime::Profile;

pub use crate::noise::random_inputs;
use crate::{ErrorKind, Instance, Result, Tensor};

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

/// What many runs on the same inputs cost.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub unit: Unit,
    /// One for each run, the least first.
    pub counts: Vec<u64>,
    /// The most stack that a run used, where the device can tell.
    pub stack_bytes: Option<u64>,
}

impl Measurement {
    /// The count that this percentage of the runs stayed within.
    pub fn percentile(&self, percent: usize) -> u64 {
        self.counts[(self.counts.len() - 1) * percent / 100]
    }

    /// `None` if the counts are not times.
    pub fn timing(&self) -> Option<Timing> {
        let [min_us, median_us, p90_us, max_us] =
            [0, 50, 90, 100].map(|at| self.percentile(at) as f64 / 1000.0);
        let runs = self.counts.len();
        (self.unit == Unit::Nanoseconds).then_some(Timing { runs, min_us, median_us, p90_us, max_us })
    }
}

/// Runs the model on the same buffers for about `duration`. An emulator, whose counts repeat, runs it once.
pub fn measure(instance: &mut Instance, inputs: &[Tensor], duration: Duration) -> Result<Measurement> {
    let action = |instance: &mut Instance, inputs: &[&[u8]], outputs: &mut [&mut [u8]]| {
        if let Some((unit, reply)) = instance.measure_remotely(inputs, duration).transpose()? {
            return Ok(Measurement { unit, counts: reply.counts, stack_bytes: reply.stack_bytes });
        }
        // The first run touches all the memory.
        instance.run_into(inputs, outputs)?;
        let (mut counts, origin) = (Vec::new(), Instant::now());
        while counts.len() < LEAST_RUNS || (origin.elapsed() < duration && counts.len() < MOST_RUNS) {
            let start = Instant::now();
            instance.run_into(inputs, outputs)?;
            counts.push(start.elapsed().as_nanos() as u64);
        }
        Ok(Measurement { unit: Unit::Nanoseconds, counts, stack_bytes: None })
    };
    let (_, mut measurement) = instance.with_tensors(inputs, action)?;
    measurement.counts.sort_unstable();
    Ok(measurement)
}

/// As [`measure`], where only a time will do.
pub fn time_runs(instance: &mut Instance, inputs: &[Tensor], duration: Duration) -> Result<Timing> {
    let measurement = measure(instance, inputs, duration)?;
    let no_clock =
        || ErrorKind::Options.error(format!("the device counts {}, not time", measurement.unit.name()));
    measurement.timing().ok_or_else(no_clock)
}

/// Runs the model once, and records when each thread worked on each call. A device gives each
/// layer's sum as one call, in the unit that [`Model::device`](crate::Model::device) names.
pub fn profile(instance: &mut Instance, inputs: &[Tensor]) -> Result<Profile> {
    instance.with_tensors(inputs, Instance::profile).map(|(_, profile)| profile)
}

/// As [`profile`], on the caller's buffers.
pub fn profile_into(instance: &mut Instance, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<Profile> {
    instance.profile(inputs, outputs)
}
