//! Qualcomm's Hexagon DSP.

use crate::flags::flags;
use crate::{Dot, Isa, Machine, Target};

impl Target {
    /// Hexagon v66 with 128-byte vectors, which hold only integers.
    pub fn hexagon() -> Self {
        Self {
            name: "hexagon".to_owned(),
            isa: Isa::Hvx,
            c_flags: flags(&["-mv66", "-mhvx", "-mhvx-length=128b"]),
            ..Self::hexagon_scalar()
        }
        .with(|target| {
            (target.vectors.lanes, target.vectors.registers) = (vec![32], 32);
            target.vectors.integers_only = true;
            target.vectors.whole_accesses = true;
            target.multiplies.dots = vec![Dot::U8];
            target.multiplies.dots_accumulate = true;
            target.layouts.block = Some([8, 8, 32]);
        })
    }

    /// Hexagon v66 without vectors: plain C.
    pub fn hexagon_scalar() -> Self {
        Self {
            name: "hexagon-scalar".to_owned(),
            machine: Machine::Hexagon,
            c_flags: flags(&["-mv66"]),
            ..Self::generic()
        }
    }
}
