//! The targets that tosac ships, and which of them this machine runs.

use crate::flags::{GCC_VECTOR_FLAGS, GCC_X86_FLAG, flags};
use crate::{
    Caches, Dot, Isa, Layouts, Machine, Multiplies, PairOrder, Products, Rescales, Rounding, Target, Vectors,
    amx, arm,
};

impl Target {
    /// Every target that runs C, the most portable first.
    pub fn all() -> Vec<Self> {
        vec![
            Self::generic(),
            Self::x86_avx2(),
            Self::x86_avxvnni(),
            Self::x86_avx512(),
            Self::x86_amx(),
            Self::aarch64(),
            Self::aarch64_neon(),
            Self::aarch64_dotprod(),
            Self::aarch64_i8mm(),
            Self::hexagon_scalar(),
            Self::hexagon(),
            Self::cortex_m4(),
            Self::cortex_m55(),
            Self::riscv32(),
        ]
    }

    /// Every target that has a name: those that run C, and then the GPUs.
    pub fn named() -> impl Iterator<Item = Self> {
        Self::all().into_iter().chain(Self::gpus())
    }

    /// The target called `name`. `host` is the best one that this machine runs.
    pub fn by_name(name: &str) -> Option<Self> {
        match name {
            "host" => Some(Self::host()),
            _ => Self::named().find(|target| target.name == name),
        }
    }

    /// The fastest target that this machine runs, with the costs and the caches of its core.
    pub fn host() -> Self {
        let fastest = Self::all().into_iter().rfind(Self::runs_here).unwrap_or_else(Self::generic);
        fastest.with(|target| {
            target.multiplies.scarce = is_early_zen();
            target.caches = target.caches.of_this_machine();
        })
    }

    /// Whether this machine's processor has the target's instructions.
    pub fn runs_here(&self) -> bool {
        match self.isa {
            Isa::Portable => self.machine.is_native(),
            Isa::Avx2 => has_avx2() && (!self.multiplies.dots_accumulate || has_avx_vnni()),
            Isa::Avx512 => has_avx2() && has_avx512() && (!self.multiplies.matrices || amx::is_granted()),
            Isa::Neon => arm::has_neon_for(self),
            Isa::ArmDsp | Isa::Helium | Isa::Hvx => false,
        }
    }

    /// Plain C99 for any processor.
    pub fn generic() -> Self {
        Self {
            name: "generic".to_owned(),
            machine: Machine::Any,
            isa: Isa::Portable,
            c_flags: flags(&[]),
            gcc_flags: Vec::new(),
            vectors: Vectors {
                lanes: vec![1],
                registers: 14,
                integers_only: false,
                whole_accesses: false,
                pair_order: PairOrder::Halves,
                shuffled_table_lanes: None,
                packed_tables: false,
            },
            multiplies: Multiplies {
                products: Products::Repeated,
                dots: Vec::new(),
                dots_accumulate: false,
                matrices: false,
                scarce: false,
                fma: false,
            },
            rescales: Rescales { rounding: Rounding::None, in_floats: false },
            layouts: Layouts { widen: false, block: None },
            caches: Caches { l1_bytes: 32 << 10, l2_bytes: 256 << 10, streams_from_bytes: None },
            small: false,
            gpu: None,
        }
    }

    /// x86-64 with AVX2, FMA and F16C.
    pub fn x86_avx2() -> Self {
        let generic = Self::generic();
        Self {
            name: "x86-avx2".to_owned(),
            machine: Machine::X86_64,
            isa: Isa::Avx2,
            c_flags: flags(&["-mavx2", "-mfma", "-mf16c", "-Wno-psabi"]),
            gcc_flags: GCC_VECTOR_FLAGS.into_iter().chain([GCC_X86_FLAG]).map(String::from).collect(),
            vectors: Vectors {
                lanes: vec![8, 4],
                registers: 16,
                pair_order: PairOrder::Runs(4),
                shuffled_table_lanes: Some(8),
                ..generic.vectors
            },
            multiplies: Multiplies { dots: vec![Dot::I16, Dot::Halves], fma: true, ..generic.multiplies },
            rescales: Rescales { in_floats: true, ..generic.rescales },
            layouts: Layouts { widen: true, block: None },
            caches: Caches { l2_bytes: 512 << 10, streams_from_bytes: Some(32 << 20), ..generic.caches },
            ..generic
        }
    }

    /// x86-64 with AVX2 and AVX-VNNI, whose dot products take bytes.
    pub fn x86_avxvnni() -> Self {
        Self { name: "x86-avxvnni".to_owned(), ..Self::x86_avx2() }.with(|target| {
            target.c_flags.push("-mavxvnni".to_owned());
            target.multiplies.dots = vec![Dot::U8, Dot::I16];
            target.multiplies.dots_accumulate = true;
            target.caches.l2_bytes = 1 << 20;
        })
    }

    /// x86-64 with AVX-512 and VNNI.
    pub fn x86_avx512() -> Self {
        let (Self { multiplies, caches, .. }, avx2) = (Self::x86_avxvnni(), Self::x86_avx2());
        let vectors = Vectors { lanes: vec![16, 8, 4], registers: 32, packed_tables: true, ..avx2.vectors };
        let mut target =
            Self { name: "x86-avx512".to_owned(), isa: Isa::Avx512, vectors, multiplies, caches, ..avx2 };
        let extensions = ["f", "bw", "dq", "vl", "vnni"];
        target.c_flags.extend(extensions.map(|extension| format!("-mavx512{extension}")));
        target
    }

    /// x86-64 with AVX-512, VNNI and AMX, under Linux.
    pub fn x86_amx() -> Self {
        Self { name: "x86-amx".to_owned(), ..Self::x86_avx512() }.with(|target| {
            target.multiplies.matrices = true;
            target.caches.l2_bytes = 2 << 20;
        })
    }
}

#[cfg(target_arch = "x86_64")]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

#[cfg(target_arch = "x86_64")]
fn has_avx_vnni() -> bool {
    is_x86_feature_detected!("avxvnni")
}

#[cfg(target_arch = "x86_64")]
fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vnni")
}

/// Zen 1 and Zen 2 have one multiplier for vectors of integers. They are family 23, which no Intel processor is.
#[cfg(target_arch = "x86_64")]
fn is_early_zen() -> bool {
    static FAMILY: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        let signature = std::arch::x86_64::__cpuid(1).eax;
        (signature >> 8 & 0xf) + (signature >> 20 & 0xff)
    });
    *FAMILY == 23
}

#[cfg(not(target_arch = "x86_64"))]
fn is_early_zen() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
fn has_avx2() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
fn has_avx_vnni() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
fn has_avx512() -> bool {
    false
}
