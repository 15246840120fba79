//! Tenstorrent's chips and their published peaks.

use std::str::FromStr;

use super::rows::{FIDELITIES, OpsFile, Row};
use crate::profile::roofs::{ComputeRoof, MemoryRoof, Roofline, Roofs};

/// A chip, told apart as far as its peaks differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arch(&'static Chip);

#[derive(Debug, PartialEq)]
struct Chip {
    title: &'static str,
    spellings: &'static [&'static str],
    worker_cores: usize,
    dram_banks: usize,
    dram_gbs: f64,
    /// One core's peak at each of [`FIDELITIES`].
    core_gmacs: [f64; 4],
}

/// A Blackhole core does 2048 MACs a cycle at the lowest fidelity, and one more pass for each step up.
const fn blackhole_gmacs(ghz: f64) -> [f64; 4] {
    [2048.0 * ghz, 2048.0 * ghz / 2.0, 2048.0 * ghz / 3.0, 2048.0 * ghz / 4.0]
}

const BLACKHOLE_GHZ: f64 = 1.35;

const WORMHOLE: Chip = Chip {
    title: "Wormhole",
    spellings: &["wormhole", "wormhole_b0", "n150", "n300"],
    worker_cores: 64,
    dram_banks: 12,
    dram_gbs: 288.0,
    // The published 262, 148 and 74 TFLOP/s are for 72 cores.
    core_gmacs: [131_000.0 / 72.0, 74_000.0 / 72.0, 37_000.0 / 54.0, 37_000.0 / 72.0],
};

const BLACKHOLE: Chip = Chip {
    title: "Blackhole P150",
    spellings: &["blackhole", "p150", "p150a", "p150b", "p150c"],
    worker_cores: 110,
    dram_banks: 8,
    dram_gbs: 512.0,
    core_gmacs: blackhole_gmacs(BLACKHOLE_GHZ),
};

const CHIPS: [Chip; 5] = [
    WORMHOLE,
    BLACKHOLE,
    Chip {
        title: "Blackhole P100",
        spellings: &["p100", "p100a"],
        dram_banks: 7,
        dram_gbs: 448.0,
        ..BLACKHOLE
    },
    Chip { title: "Blackhole, 20 cores", spellings: &["bh20"], worker_cores: 20, ..BLACKHOLE },
    Chip {
        title: "N1",
        spellings: &["n1"],
        worker_cores: 20,
        dram_gbs: 120.0,
        core_gmacs: blackhole_gmacs(0.65),
        ..BLACKHOLE
    },
];

/// What `tosac ttperf` names as the chip in the reports that it writes itself. It has no peaks.
const TOSAC: Chip = Chip { title: "tosac's kernels", spellings: &[OWN_KERNELS], dram_gbs: 0.0, ..WORMHOLE };
pub(crate) const OWN_KERNELS: &str = "tosac";

impl FromStr for Arch {
    type Err = String;

    fn from_str(name: &str) -> Result<Arch, String> {
        let known =
            CHIPS.iter().chain([&TOSAC]).find(|chip| chip.spellings.contains(&name.to_lowercase().as_str()));
        known.map(Arch).ok_or_else(|| {
            format!("unknown chip {name:?}; the chips are {}", CHIPS.map(|chip| chip.spellings[0]).join(", "))
        })
    }
}

/// The chip that the user chose, that the file names, or that its clock suggests; and its name for
/// people, which says how much of that is a guess.
pub(super) fn identify(
    chosen: Option<Arch>,
    file: Option<&OpsFile>,
    notes: &mut Vec<String>,
) -> (Arch, String) {
    let named = file.and_then(|file| file.arch.as_deref());
    if chosen.is_none() && named.is_some_and(|name| name.eq_ignore_ascii_case(BLACKHOLE.spellings[0])) {
        notes
            .push("the file names only the chip's family, so the roofs assume a P150; see --arch".to_owned());
        return (Arch(&BLACKHOLE), "Blackhole".to_owned());
    }
    if let Some(arch) = chosen.or(named.and_then(|name| name.parse().ok())) {
        return (arch, arch.title().to_owned());
    }
    let clock = file.and_then(|file| file.clock_ghz).unwrap_or(1.0);
    let (chip, family) = if (clock - BLACKHOLE_GHZ).abs() < 0.05 {
        (&BLACKHOLE, "Blackhole")
    } else {
        (&WORMHOLE, "Wormhole")
    };
    notes.push(format!("the file names no known chip, so the roofs assume {}; see --arch", chip.title));
    (Arch(chip), format!("{family} (a guess)"))
}

impl Arch {
    pub(super) fn title(self) -> &'static str {
        self.0.title
    }

    pub(super) fn worker_cores(self) -> usize {
        self.0.worker_cores
    }

    /// One whole chip's peaks, at the fidelities that `rows` use.
    pub(super) fn roofs(self, cores: usize, rows: &[Row]) -> Roofs {
        if *self.0 == TOSAC {
            return Roofs::default();
        }
        let used = (0..FIDELITIES.len()).filter(|&index| rows.iter().any(|row| row.fidelity == Some(index)));
        let roof = |index: usize| ComputeRoof {
            name: FIDELITIES[index].to_owned(),
            gmacs: self.0.core_gmacs[index] * cores as f64,
        };
        Roofs {
            origin: format!(
                "published peaks of {cores} cores of {}; bytes count DRAM traffic only",
                self.title()
            ),
            compute: used.map(roof).collect(),
            memory: vec![MemoryRoof { name: "DRAM".to_owned(), gbs: self.0.dram_gbs, capacity: None }],
        }
    }

    /// An operator against the peak of the cores that it used, at its own fidelity.
    pub(super) fn roofline(self, row: &Row) -> Option<Roofline> {
        let cores = if row.is_dram_sharded { self.0.dram_banks } else { row.op.core_count };
        let gmacs = row.fidelity.map(|index| self.0.core_gmacs[index] * cores as f64);
        Roofline::new(row.op.macs, row.op.bytes, row.op.duration_ns, gmacs, Some(self.0.dram_gbs))
    }
}
