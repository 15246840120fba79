//! Measuring the roofs of this machine or of a device, once.

use std::sync::Arc;

use anyhow::Result;
use tosac::device::Launch;
use tosac::{Model, Options};
use tosac_launch::{Device, Runner, Session, Standalone};
use tosac_runtime::{Cache, Key, Toolchain};
use tosac_target::Target;
use tosac_track::machine::Machine;

use super::peaks;
use super::roofs::{ComputeRoof, MemoryRoof, Roofs};

pub(super) const FLOAT: &str = "f32";
pub(super) const INTEGER: &str = "integer";

const SOURCE: &str = include_str!("roofs.c");
/// Main memory, and up to four caches.
const MOST_LEVELS: usize = 5;
/// Two rates of arithmetic, then a capacity and a rate for each level.
const FIGURES: usize = 2 + 2 * MOST_LEVELS;

/// The roofs of `threads` cores of the machine that `model` runs on, from the cache unless `again` is set.
/// A GPU has none, nor has a device that counts anything but time.
pub fn measure_roofs(model: &Model, options: &Options, threads: usize, again: bool) -> Result<Roofs> {
    let (device, unit) = model.device();
    if unit != tosac_launch::Unit::Nanoseconds || model.adapter().is_some() {
        return Ok(Roofs::default());
    }
    let target = Target::by_name(model.target()).unwrap_or_else(Target::host);
    // Only another machine, or a target without machine code, needs a C compiler.
    let is_native = device == Device::Local && tosac_native::runs_here(&target);
    let toolchain = (!is_native).then(|| Toolchain::new(target.clone(), options)).transpose()?;
    let (source, maker) = match &toolchain {
        Some(toolchain) => (SOURCE, toolchain.identity().to_string()),
        None => (include_str!("peaks.rs"), target.name.clone()),
    };
    let threads = threads.min(std::thread::available_parallelism().map_or(1, usize::from));
    let key = Key::of([source, &format!("{} {device} {maker} {threads}", Machine::current())]);
    let cache = Cache::for_user(None).ok();
    let stored = cache.as_ref().filter(|_| !again).and_then(|cache| cache.get(key));
    if let Some(roofs) = stored.and_then(|text| serde_json::from_slice(&text).ok()) {
        return Ok(roofs);
    }
    let figures = match toolchain {
        Some(toolchain) => run(toolchain, device, threads)?,
        None => peaks::measure(&target, threads)?,
    };
    let roofs = roofs_from(&figures, threads);
    if let Some(cache) = cache {
        cache.put(key, &[&serde_json::to_vec(&roofs)?]);
    }
    Ok(roofs)
}

/// The program poses as a model with one output, so the launcher can take it to any device.
fn run(mut toolchain: Toolchain, device: Device, threads: usize) -> Result<Vec<f64>> {
    let header = format!(
        "#define MODEL_ARENA_BYTES 8\n#define MODEL_ARENA_ALIGNMENT 8\n\
         #define ROOF_THREADS {threads}\n#define ROOF_LEVELS {MOST_LEVELS}\n\
         void model_reset(void *arena);\nint model_run(void *arena, double *figures);\n"
    );
    let mut output = [0; FIGURES * size_of::<f64>()];
    let program = Standalone {
        source: SOURCE.to_owned(),
        header,
        input_bytes: Vec::new(),
        output_bytes: vec![output.len()],
        layers: Vec::new(),
        loops: 0,
        stateful: false,
    };
    toolchain.flags.extend(["-O2", "-pthread"].map(String::from));
    let Launch { timeout, log, .. } = Launch::default();
    Session::new(Arc::new(Runner::build(program, toolchain, device, None)?), timeout, log)
        .run(&[], &mut [&mut output])?;
    Ok(output.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect())
}

fn roofs_from(figures: &[f64], threads: usize) -> Roofs {
    let rounded = |rate: f64| (rate * 10.0).round() / 10.0;
    let (compute, memory) = figures.split_at(2);
    let compute_roof =
        |(name, &rate): (&str, &f64)| ComputeRoof { name: name.to_owned(), gmacs: rounded(rate) };
    let memory_roof = |(index, &[capacity, rate]): (usize, &[f64; 2])| MemoryRoof {
        name: if capacity > 0.0 { format!("L{}", index + 1) } else { "DRAM".to_owned() },
        gbs: rounded(rate),
        capacity: (capacity > 0.0).then_some(capacity as u64),
    };
    let levels = memory.as_chunks().0.iter().take_while(|[_, rate]| *rate > 0.0);
    Roofs {
        origin: format!("measured on {threads} core{}", if threads == 1 { "" } else { "s" }),
        compute: [FLOAT, INTEGER].into_iter().zip(compute).map(compute_roof).collect(),
        memory: levels.enumerate().map(memory_roof).collect(),
    }
}
