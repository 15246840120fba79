//! Measuring this machine's roofs, once.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tosac::Options;
use tosac::unstable::{Target, Toolchain};
use tosac_runtime::{Cache, Key, work_folder};

use super::roofs::{ComputeRoof, MemoryRoof, Roofs};
use crate::machine::Machine;

pub(super) const FLOAT: &str = "f32";
pub(super) const INTEGER: &str = "integer";

const SOURCE: &str = include_str!("roofs.c");
/// Main memory is measured over this much, or over four times the last cache if that is less.
const MOST_BYTES: u64 = 256 << 20;

/// The roofs of `threads` cores of this machine, from the cache unless `again` is set.
pub fn measure_roofs(options: &Options, threads: usize, again: bool) -> Result<Roofs> {
    let Toolchain { target, compiler, mut flags, .. } = Toolchain::new(Target::host(), options)?;
    let threads = threads.min(std::thread::available_parallelism().map_or(1, usize::from));
    let key =
        Key::of([SOURCE, &format!("{} {} {flags:?} {threads}", Machine::current(), compiler.identity())]);
    let cache = Cache::for_user(None).ok();
    let stored = cache.as_ref().filter(|_| !again).and_then(|cache| cache.get(key));
    if let Some(roofs) = stored.and_then(|text| serde_json::from_slice(&text).ok()) {
        return Ok(roofs);
    }

    let folder = work_folder()?;
    let (source, program) = (folder.path().join("roofs.c"), folder.path().join("roofs"));
    std::fs::write(&source, SOURCE)?;
    flags.extend(["-O2", "-std=gnu11", "-ffp-contract=fast", "-pthread", "-o"].map(String::from));
    compiler.run(flags.iter().map(OsStr::new).chain([program.as_os_str(), source.as_os_str()]))?;

    let levels = levels(&target, threads as u64);
    let mut command = Command::new(&program);
    command.arg(threads.to_string()).args(levels.iter().map(|level| level.probe_bytes.to_string()));
    let done = command.output().context("cannot start the program that measures the roofs")?;
    ensure!(done.status.success(), "the program that measures the roofs ended with {}", done.status);
    let rates: Vec<f64> =
        String::from_utf8_lossy(&done.stdout).lines().map(str::parse).collect::<Result<_, _>>()?;
    let (compute, memory) = rates.split_at_checked(2).context("the roofs were not all measured")?;
    let compute_roof = |(name, &gmacs): (&str, &f64)| ComputeRoof { name: name.to_owned(), gmacs };
    let memory_roof =
        |(level, &gbs): (Level, &f64)| MemoryRoof { name: level.name, gbs, capacity: level.capacity };
    let roofs = Roofs {
        origin: format!("measured on {threads} core{}", if threads == 1 { "" } else { "s" }),
        compute: [FLOAT, INTEGER].into_iter().zip(compute).map(compute_roof).collect(),
        memory: levels.into_iter().zip(memory).map(memory_roof).collect(),
    };
    if let Some(cache) = cache {
        cache.put(key, &[&serde_json::to_vec(&roofs)?]);
    }
    Ok(roofs)
}

struct Level {
    name: String,
    /// For all threads together.
    capacity: Option<u64>,
    /// Each thread's buffer: well inside this level, and too large for the one before.
    probe_bytes: u64,
}

/// The first two caches belong to one core each, and any others are shared.
fn levels(target: &Target, threads: u64) -> Vec<Level> {
    let mut sizes = cache_sizes();
    if sizes.is_empty() {
        sizes = vec![target.l1_bytes as u64, target.l2_bytes as u64, 16 << 20];
    }
    let mut levels = Vec::new();
    let mut capacity = 0;
    for (index, &size) in sizes.iter().enumerate() {
        let smaller = capacity;
        capacity = if index < 2 { size * threads } else { size };
        let probe_bytes = if index < 2 { size / 2 } else { (4 * smaller).min(capacity / 2) / threads };
        levels.push(Level { name: format!("L{}", index + 1), capacity: Some(capacity), probe_bytes });
    }
    let probe_bytes = (4 * capacity).min(MOST_BYTES) / threads;
    levels.push(Level { name: "DRAM".to_owned(), capacity: None, probe_bytes });
    levels
}

/// The data caches as Linux lists them, the smallest first.
fn cache_sizes() -> Vec<u64> {
    let read = |index: u32, name: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()
    };
    let size = |index| {
        read(index, "type").filter(|kind| kind.trim() != "Instruction")?;
        Some(read(index, "size")?.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10)
    };
    (0..8).filter_map(size).collect()
}
