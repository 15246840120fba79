//! RISC-V microcontrollers.

use crate::flags::flags;
use crate::{Machine, Target};

impl Target {
    /// RV32IMC: plain C, with twice the registers of a Cortex-M and no floating-point unit.
    pub fn riscv32() -> Self {
        Self {
            name: "riscv32".to_owned(),
            machine: Machine::Riscv32,
            c_flags: flags(&["-march=rv32imc", "-mabi=ilp32"]),
            small: true,
            ..Self::generic()
        }
        .with(|target| target.vectors.registers = 27)
    }
}
