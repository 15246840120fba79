//! Arm's application processors and microcontrollers.

use crate::flags::flags;
use crate::{Dot, Isa, Machine, Products, Rounding, Target};

impl Target {
    /// What `--target aarch64` means: the best that this processor has or, from another kind of machine,
    /// the dot products that most cores since the Cortex-A55 have.
    pub fn aarch64() -> Self {
        let variants = [Self::aarch64_i8mm(), Self::aarch64_dotprod(), Self::aarch64_neon()];
        let best = variants.into_iter().find(Self::runs_here).unwrap_or_else(Self::aarch64_dotprod);
        Self { name: "aarch64".to_owned(), ..best }
    }

    /// Any 64-bit Arm processor. It multiplies 8-bit values in 16 bits.
    pub fn aarch64_neon() -> Self {
        Self { name: "aarch64-neon".to_owned(), machine: Machine::Aarch64, isa: Isa::Neon, ..Self::generic() }
            .with(|target| {
                (target.vectors.lanes, target.vectors.registers) = (vec![4], 32);
                target.multiplies.products = Products::ByLane;
                target.multiplies.dots_accumulate = true;
                target.multiplies.fma = true;
                target.rescales.rounding = Rounding::Shift;
                target.layouts.widen = true;
            })
    }

    /// 64-bit Arm with `sdot`.
    pub fn aarch64_dotprod() -> Self {
        Self {
            name: "aarch64-dotprod".to_owned(),
            c_flags: flags(&["-march=armv8.2-a+dotprod"]),
            ..Self::aarch64_neon()
        }
        .with(|target| target.multiplies.dots = vec![Dot::I8])
    }

    /// 64-bit Arm with `sdot` and `smmla`.
    pub fn aarch64_i8mm() -> Self {
        Self {
            name: "aarch64-i8mm".to_owned(),
            c_flags: flags(&["-march=armv8.2-a+dotprod+i8mm"]),
            ..Self::aarch64_dotprod()
        }
        .with(|target| target.multiplies.products = Products::Matrix)
    }

    /// Armv7E-M: the DSP instructions work on pairs of 16 bits in the general registers.
    pub fn cortex_m4() -> Self {
        Self {
            name: "cortex-m4".to_owned(),
            machine: Machine::CortexM4,
            isa: Isa::ArmDsp,
            c_flags: flags(&["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"]),
            small: true,
            ..Self::generic()
        }
        .with(|target| {
            target.multiplies.products = Products::Unpacked;
            target.rescales.rounding = Rounding::MultiplyHigh;
        })
    }

    /// Armv8.1-M with Helium.
    pub fn cortex_m55() -> Self {
        Self {
            name: "cortex-m55".to_owned(),
            machine: Machine::CortexM55,
            isa: Isa::Helium,
            c_flags: flags(&["-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"]),
            small: true,
            ..Self::generic()
        }
        .with(|target| {
            (target.vectors.lanes, target.vectors.registers) = (vec![4], 8);
            target.multiplies.products = Products::Across;
            target.multiplies.fma = true;
            target.rescales.rounding = Rounding::Shift;
        })
    }
}

/// Whether this processor has NEON and the extensions that `target` uses.
#[cfg(target_arch = "aarch64")]
pub(crate) fn has_neon_for(target: &Target) -> bool {
    use std::arch::is_aarch64_feature_detected;
    (target.multiplies.dots.is_empty() || is_aarch64_feature_detected!("dotprod"))
        && (target.multiplies.products != Products::Matrix || is_aarch64_feature_detected!("i8mm"))
}

#[cfg(not(target_arch = "aarch64"))]
pub(crate) fn has_neon_for(_target: &Target) -> bool {
    false
}
