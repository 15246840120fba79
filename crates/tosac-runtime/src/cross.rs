//! What it takes to build C for each kind of machine from another, as data.

use tosac_target::Machine;

use crate::{Compiler, Result};

const CLANGS: [&str; 5] = ["clang-21", "clang-20", "clang-19", "clang-18", "clang"];

/// Where the C library comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    /// Either compiler finds it.
    System,
    /// It comes with gcc, from which clang borrows it.
    OfGcc,
    /// There may be none, so tosac supplies the two headers that models use.
    Missing,
}

pub struct Cross {
    /// What clang calls the machine.
    pub triple: &'static str,
    /// The compilers that are made for it. On a microcontroller they link for clang too.
    own: &'static [&'static str],
    prefers_clang: bool,
    /// What to install from Debian.
    packages: &'static str,
    pub library: Library,
}

impl Cross {
    pub fn of(machine: Machine) -> Self {
        let usual =
            |triple, own, packages, library| Self { triple, own, prefers_clang: false, packages, library };
        match machine {
            Machine::Any | Machine::X86_64 => {
                usual("x86_64-linux-gnu", &["x86_64-linux-gnu-gcc"], "clang", Library::System)
            }
            Machine::Aarch64 => usual(
                "aarch64-linux-gnu",
                &["aarch64-linux-gnu-gcc"],
                "gcc-aarch64-linux-gnu",
                Library::System,
            ),
            Machine::Hexagon => Self {
                prefers_clang: true,
                ..usual(
                    "hexagon-unknown-linux-musl",
                    &["hexagon-clang"],
                    "clang-19 and lld-19",
                    Library::Missing,
                )
            },
            Machine::CortexM4 => usual(
                "arm-none-eabi",
                &["arm-none-eabi-gcc"],
                "gcc-arm-none-eabi and libnewlib-arm-none-eabi",
                Library::OfGcc,
            ),
            // clang makes much better use of Helium.
            Machine::CortexM55 => Self { prefers_clang: true, ..Self::of(Machine::CortexM4) },
            Machine::Riscv32 => usual(
                "riscv32-unknown-elf",
                &[
                    "riscv64-unknown-elf-gcc",
                    "riscv32-unknown-elf-gcc",
                    "riscv-none-elf-gcc",
                    "riscv32-esp-elf-gcc",
                ],
                "gcc-riscv64-unknown-elf",
                Library::Missing,
            ),
        }
    }

    pub fn usual_compiler(&self) -> Result<Compiler> {
        let order = if self.prefers_clang { [&CLANGS, self.own] } else { [self.own, &CLANGS] };
        Compiler::first_of(&order.concat(), self.packages)
    }

    pub fn own_compiler(&self) -> Result<Compiler> {
        Compiler::first_of(self.own, self.packages)
    }
}
