//! The most that a machine can compute and move, and how near a kernel comes.

use serde::{Deserialize, Serialize};

/// From this fraction of the memory roof, memory explains the time of a kernel without MACs.
const NEAR_ROOF: f64 = 0.4;

/// A machine's ceilings. Empty when they are unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roofs {
    /// Whether they were measured or are published peaks.
    pub origin: String,
    pub compute: Vec<ComputeRoof>,
    /// From the smallest and fastest memory to the largest.
    pub memory: Vec<MemoryRoof>,
}

/// The peak for one kind of arithmetic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComputeRoof {
    pub name: String,
    pub gmacs: f64,
}

/// The bandwidth of one level of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryRoof {
    pub name: String,
    pub gbs: f64,
    /// The most data that it holds; none for main memory.
    pub capacity: Option<u64>,
}

/// The roof that allows a kernel the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Compute,
    Memory,
    /// The kernel has no MACs to count, and is far below the memory roof.
    Neither,
}

impl Bound {
    pub fn name(self) -> &'static str {
        match self {
            Bound::Compute => "compute",
            Bound::Memory => "memory",
            Bound::Neither => "neither",
        }
    }
}

/// A kernel's rates, in billions of MACs and bytes a second, beside its roofs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roofline {
    pub gmacs: f64,
    pub gbs: f64,
    pub roof_gmacs: Option<f64>,
    pub roof_gbs: Option<f64>,
    pub bound: Option<Bound>,
    /// The fraction of the binding roof that was reached.
    pub of_roof: Option<f64>,
}

impl Roofline {
    /// `None` for a kernel that took no time, or whose work is unknown.
    pub(super) fn new(
        macs: u64,
        bytes: u64,
        duration_ns: f64,
        roof_gmacs: Option<f64>,
        roof_gbs: Option<f64>,
    ) -> Option<Roofline> {
        if duration_ns <= 0.0 || (macs == 0 && bytes == 0) {
            return None;
        }
        let (gmacs, gbs) = (macs as f64 / duration_ns, bytes as f64 / duration_ns);
        let binding = [(Bound::Compute, gmacs, roof_gmacs), (Bound::Memory, gbs, roof_gbs)]
            .into_iter()
            .filter(|&(_, rate, _)| rate > 0.0)
            .filter_map(|(bound, rate, roof)| Some((bound, rate / roof.filter(|&roof| roof > 0.0)?)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let is_unexplained = |share: f64| macs == 0 && share < NEAR_ROOF;
        let (bound, of_roof) = binding
            .map(|(bound, share)| (if is_unexplained(share) { Bound::Neither } else { bound }, share))
            .unzip();
        Some(Roofline { gmacs, gbs, roof_gmacs, roof_gbs, bound, of_roof })
    }
}

impl Roofs {
    pub(super) fn gmacs(&self, name: &str) -> Option<f64> {
        self.compute.iter().find(|roof| roof.name == name).map(|roof| roof.gmacs)
    }

    /// The bandwidth for `bytes`, if each level of memory holds as many of them as it can.
    pub(super) fn gbs(&self, bytes: u64) -> Option<f64> {
        let (bytes, mut placed, mut time) = (bytes.max(1), 0, 0.0);
        for roof in &self.memory {
            let held = roof.capacity.map_or(bytes - placed, |most| most.min(bytes - placed));
            (placed, time) = (placed + held, time + held as f64 / roof.gbs);
        }
        (placed == bytes).then(|| bytes as f64 / time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_spill_from_one_level_of_memory_to_the_next() {
        let level = |gbs, capacity| MemoryRoof { name: String::new(), gbs, capacity };
        let roofs = Roofs { memory: vec![level(8.0, Some(64)), level(2.0, None)], ..Roofs::default() };
        assert_eq!([32, 96].map(|bytes| roofs.gbs(bytes)), [Some(8.0), Some(4.0)]);
        assert_eq!(Roofs::default().gbs(32), None);
    }

    #[test]
    fn the_roof_that_is_nearest_binds() {
        let at = |macs, bytes| Roofline::new(macs, bytes, 100.0, Some(50.0), Some(10.0)).unwrap();
        assert_eq!((at(4000, 100).bound, at(4000, 100).of_roof), (Some(Bound::Compute), Some(0.8)));
        assert_eq!((at(1000, 500).bound, at(1000, 500).of_roof), (Some(Bound::Memory), Some(0.5)));
        assert_eq!((at(0, 500).bound, at(0, 50).bound), (Some(Bound::Memory), Some(Bound::Neither)));
        assert_eq!(Roofline::new(1000, 500, 100.0, None, None).unwrap().bound, None);
    }
}
