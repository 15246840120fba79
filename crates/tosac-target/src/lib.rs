//! Target descriptions, as data.
//!
//! Schedules read these fields and never a target's name. This crate generates no code and starts no
//! program.

mod amx;
mod arm;
mod caches;
mod catalogue;
mod flags;
mod gpu;
mod hexagon;
mod riscv;

pub use caches::Caches;
pub use gpu::{Gpu, Language};
use serde::Serialize;

/// Everything that the compiler knows about a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Target {
    /// The value of `--target`.
    pub name: String,
    /// The kind of processor, which decides the C compiler and the emulator.
    pub machine: Machine,
    /// How vector operations are spelled.
    pub isa: Isa,
    /// What the C compiler needs beyond its defaults.
    pub c_flags: Vec<String>,
    /// What suits gcc alone. These come after `c_flags`.
    pub gcc_flags: Vec<String>,
    pub vectors: Vectors,
    pub multiplies: Multiplies,
    pub rescales: Rescales,
    pub layouts: Layouts,
    pub caches: Caches,
    /// Whether memory and code size come before speed: `--optimize size`.
    pub small: bool,
    /// The adapter, if kernels are shaders rather than C.
    pub gpu: Option<Gpu>,
}

/// What decides the width of a loop and the size of a tile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Vectors {
    /// The lengths on offer, in 32-bit lanes, widest first. `[1]` is scalar code.
    pub lanes: Vec<usize>,
    /// Vector registers, or general ones for scalar code.
    pub registers: usize,
    /// Whether they hold only integers of up to 32 bits. Kernels with other values are then scalar.
    pub integers_only: bool,
    /// Whether memory is fast only in whole vectors. Loops then take as many at a time as fill one with bytes,
    /// and their narrow loads and stores are joined.
    pub whole_accesses: bool,
    /// How the halves of a widened vector share its elements.
    pub pair_order: PairOrder,
    /// The length at which a pair of vectors reads a table of bytes faster by shuffles than by gathers.
    pub shuffled_table_lanes: Option<usize>,
    /// Whether a few permutes look up all the bytes of the widest vector in a table.
    pub packed_tables: bool,
}

/// What decides the inner loop of a convolution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Multiplies {
    /// How activations meet weights.
    pub products: Products,
    /// Integer dot products, fastest first.
    pub dots: Vec<Dot>,
    /// Whether a dot product adds to its accumulator in the same instruction.
    pub dots_accumulate: bool,
    /// Whether there are registers that hold matrices of bytes, as in Intel's AMX.
    pub matrices: bool,
    /// Whether the core adds vectors of integers about three times as fast as it multiplies them.
    pub scarce: bool,
    /// Whether a fused multiply-add is one instruction.
    pub fma: bool,
}

/// What decides how a sum is scaled down to a narrow integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Rescales {
    /// The instruction that shortens fixed-point scaling.
    pub rounding: Rounding,
    /// Whether two conversions and a fused multiply-add cost less than that.
    pub in_floats: bool,
}

/// What decides how tensors lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Layouts {
    /// Whether 8-bit activations may be stored in 16 bits with their zero point taken off.
    pub widen: bool,
    /// Rows, columns and channels of the blocks in which convolutions want their input.
    pub block: Option<[usize; 3]>,
}

/// A kind of processor, with the system that it usually runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Machine {
    /// Whatever the C compiler builds for.
    Any,
    X86_64,
    Aarch64,
    Hexagon,
    CortexM4,
    CortexM55,
    Riscv32,
}

impl Machine {
    pub fn is_microcontroller(self) -> bool {
        matches!(self, Self::CortexM4 | Self::CortexM55 | Self::Riscv32)
    }

    /// Whether this process runs on such a processor, whatever extensions it has.
    pub fn is_native(self) -> bool {
        match self {
            Self::Any => true,
            Self::X86_64 => cfg!(target_arch = "x86_64"),
            Self::Aarch64 => cfg!(target_arch = "aarch64"),
            Self::Hexagon | Self::CortexM4 | Self::CortexM55 | Self::Riscv32 => false,
        }
    }
}

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Isa {
    /// Plain C. Vectors, if the target asks for any, are loops over their lanes.
    Portable,
    /// With AVX-VNNI if dot products accumulate.
    Avx2,
    /// AVX-512 F, BW, DQ, VL and VNNI.
    Avx512,
    /// NEON on 64-bit Arm.
    Neon,
    /// The DSP instructions of Armv7E-M.
    ArmDsp,
    /// Helium, and the DSP instructions.
    Helium,
    /// Hexagon's vector extension.
    Hvx,
}

/// The shape of a convolution's multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Products {
    /// A word of activations is repeated across a vector.
    Repeated,
    /// An instruction picks one lane from a vector of activations.
    ByLane,
    /// As `ByLane`, and bytes also multiply as 2x8 by 8x2 matrices.
    Matrix,
    /// A whole vector of byte products is added to a scalar.
    Across,
    /// A word of byte weights is unpacked into two pairs of 16 bits.
    Unpacked,
}

/// An instruction that rounds as it drops bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Rounding {
    None,
    /// A shift by a signed amount.
    Shift,
    /// The upper half of a product.
    MultiplyHigh,
}

/// An instruction that multiplies the integers packed in each 32-bit lane and adds them to that lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub enum Dot {
    /// Two signed 16-bit activations by two signed 16-bit weights.
    I16,
    /// Four unsigned 8-bit activations by four signed 8-bit weights.
    U8,
    /// Four signed 8-bit activations by four signed 8-bit weights.
    I8,
    /// As `U8`, but each 16-bit half of the lane gains two of the products, whose sum must fit it.
    Halves,
}

impl Dot {
    /// Products per lane.
    pub fn group(self) -> usize {
        match self {
            Self::I16 => 2,
            Self::U8 | Self::I8 | Self::Halves => 4,
        }
    }
}

/// The order in which widening and narrowing cost no shuffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum PairOrder {
    /// The first vector holds the first half.
    Halves,
    /// The vectors take turns, this many elements at a time: 4 on x86.
    Runs(usize),
}

impl PairOrder {
    /// Which of `2 * lanes` consecutive elements sits in `lane` of vector `part`.
    pub fn element(self, lanes: usize, part: usize, lane: usize) -> usize {
        self.element_among(2, lanes, part, lane)
    }

    /// The same for `parts` vectors.
    pub fn element_among(self, parts: usize, lanes: usize, part: usize, lane: usize) -> usize {
        let run = match self {
            Self::Halves => lanes,
            Self::Runs(run) => run.min(lanes),
        };
        lane / run * parts * run + part * run + lane % run
    }
}

impl Target {
    /// The widest vector, in 32-bit lanes.
    pub fn widest(&self) -> usize {
        self.vectors.lanes[0]
    }

    /// The narrowest vector that holds `elements`, or else the widest.
    pub fn lanes_for(&self, elements: usize) -> usize {
        self.vectors.lanes.iter().copied().rfind(|&lanes| lanes >= elements).unwrap_or(self.widest())
    }

    /// The same machine with a change to its description.
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The same machine under `--optimize size` or, if not `small`, `--optimize speed`.
    pub fn optimized(self, small: bool) -> Self {
        Self { small, layouts: Layouts { widen: self.layouts.widen && !small, ..self.layouts }, ..self }
    }

    /// Whether convolutions copy the input rows that they need to a workspace, in place of asking for a layout.
    pub fn stages_rows(&self) -> bool {
        self.layouts.block.is_none()
            && (self.small || matches!(self.multiplies.products, Products::Across | Products::Unpacked))
    }

    /// Whether it is a processor that could run tosac itself.
    pub fn is_general(&self) -> bool {
        matches!(self.machine, Machine::Any | Machine::X86_64 | Machine::Aarch64) && self.gpu.is_none()
    }

    /// Whether code is made for speed on such a processor, with its caches and its memory.
    pub fn is_roomy(&self) -> bool {
        self.is_general() && !self.small
    }

    /// Whether four vectors become one of bytes, and back, in their pair order, with registers enough to work so.
    pub fn packs_fours(&self) -> bool {
        self.vectors.pair_order == PairOrder::Runs(4) && self.vectors.registers >= 32
    }

    pub fn multiplies_by_lane(&self) -> bool {
        matches!(self.multiplies.products, Products::ByLane | Products::Matrix)
    }

    /// The alignment of buffers: a cache line where there are vectors and caches.
    pub fn alignment(&self) -> usize {
        match &self.gpu {
            Some(gpu) => gpu.alignment,
            None if self.widest() == 1 || self.machine.is_microcontroller() => 8,
            None => (4 * self.widest()).max(64),
        }
    }
}
