//! Qualcomm's Hexagon DSP.

use crate::catalogue::flags;
use crate::{Dot, Isa, Machine, Target};

impl Target {
    /// Hexagon v66 with 128-byte vectors, which hold only integers.
    pub fn hexagon() -> Self {
        Self {
            name: "hexagon".to_owned(),
            isa: Isa::Hvx,
            c_flags: flags(&["-mv66", "-mhvx", "-mhvx-length=128b"]),
            lanes: vec![32],
            registers: 32,
            dots: vec![Dot::U8],
            dots_accumulate: true,
            integer_vectors: true,
            block: Some([8, 8, 32]),
            ..Self::hexagon_scalar()
        }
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

    /// Whether a block has as many channels as a vector has lanes, so that a vector of bytes is four pixels.
    pub fn packs_pixels(&self) -> bool {
        self.block.is_some_and(|block| block[2] == self.widest())
    }
}
