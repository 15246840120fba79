//! What the runner stands on, for each machine and device: its start-up code, its link and its counter.

use tosac_target::{Machine, Target};

use crate::{Device, Error, Result, Unit};

const POSIX: &str = include_str!("c/posix.c");
const SEMIHOSTING: &str = include_str!("c/semihosting.c");
const CORTEX_M: &str = include_str!("c/cortex_m.c");
const MICROCONTROLLER: &str = include_str!("c/microcontroller.c");
const RISCV32: &str = include_str!("c/riscv32.c");
const AARCH64: &str = include_str!("c/aarch64.c");
const HEXAGON: &str = include_str!("c/hexagon.c");
const MEMORY: &str = include_str!("c/memory.c");
const MATHEMATICS: &str = include_str!("c/mathematics.c");
const HEXAGON_ARITHMETIC: &str =
    concat!(include_str!("c/mathematics.c"), include_str!("c/hexagon_arithmetic.c"));
const ROOMY_STACK: &str = "#define TOSAC_STACK_BYTES 65536";

/// Makes QEMU's whole-system emulator a quiet pipe to the program.
const QEMU_SYSTEM: &str = "-nodefaults -display none -nic none -semihosting-config enable=on,target=native";

pub(crate) struct Board {
    /// C text ahead of the runner's, in order.
    pub platform: Vec<&'static str>,
    /// C text that stands in for a missing library, each compiled alone.
    pub support: Vec<&'static str>,
    /// The linker's arguments after the objects.
    pub link: Vec<String>,
    /// Whether it is linked with the script for processors without a system.
    pub bare_metal: bool,
    /// The emulator's command, up to the program's path.
    pub emulator: Vec<String>,
    /// The Debian package that holds the emulator.
    pub package: &'static str,
    pub unit: Unit,
    /// Steps of the counter in a thousand units.
    pub steps_per_thousand: u64,
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

impl Board {
    pub fn new(target: &Target, device: &Device) -> Result<Self> {
        let refuse =
            |reason: &str| Err(Error::Unsuitable(format!("{device} cannot run {}: {reason}", target.name)));
        let emulated = *device == Device::Qemu;
        match target.machine {
            Machine::Any | Machine::X86_64 if emulated => {
                refuse("the emulator is for the aarch64, hexagon, cortex-m and riscv32 targets")
            }
            Machine::Hexagon if device.is_remote() => refuse(
                "a phone's DSP is reached only through its vendor's RPC; link the position-independent code of \
                 `compile --emit lib` into an RPC library, or use qemu or exec:COMMAND",
            ),
            machine if machine.is_microcontroller() && device.is_remote() => refuse(
                "a microcontroller has no shell; use qemu, or exec:COMMAND with the board's own script",
            ),
            Machine::Aarch64 if emulated => Ok(Self::aarch64(target)),
            Machine::Any | Machine::X86_64 | Machine::Aarch64 => {
                Ok(Self::posix(device.is_remote() || !target.machine.is_native()))
            }
            Machine::Hexagon => Ok(Self::hexagon(emulated)),
            // The boards' clocks are 25 and 32 MHz, and `shift=5` makes an instruction take 32 ns.
            Machine::CortexM4 if emulated => Ok(Self::mps("mps2-an386", 0x2100_0000, 0x21C0_0000, 800)),
            Machine::CortexM55 if emulated => Ok(Self::mps("mps3-an547", 0x6000_0000, 0x6800_0000, 1024)),
            Machine::CortexM4 | Machine::CortexM55 => Ok(Self::cortex_m()),
            Machine::Riscv32 if emulated => Ok(Self::riscv32_virt()),
            Machine::Riscv32 => Ok(Self::riscv32()),
        }
    }

    fn posix(on_another_system: bool) -> Self {
        Self {
            platform: vec![POSIX],
            support: Vec::new(),
            link: words(if on_another_system { "-static -lm" } else { "-lm" }),
            bare_metal: false,
            emulator: Vec::new(),
            package: "qemu-system-arm",
            unit: Unit::Nanoseconds,
            steps_per_thousand: 1000,
        }
    }

    fn aarch64(target: &Target) -> Self {
        // The least processor that has the target's extensions, so that a stray instruction faults.
        let asks_for = |extension| target.c_flags.iter().any(|flag| flag.contains(extension));
        let processor = match (asks_for("i8mm"), asks_for("dotprod")) {
            (true, _) => "max,pauth=off",
            (false, true) => "cortex-a76",
            (false, false) => "cortex-a53",
        };
        let addresses = "-Wl,--defsym=TOSAC_FLASH=0x40200000,--defsym=TOSAC_RAM=0x60000000";
        Self {
            platform: vec![SEMIHOSTING, AARCH64],
            support: vec![MEMORY],
            link: words(&format!("-nostdlib -static {addresses},--defsym=TOSAC_LOADED_IN_PLACE=1 -lm -lgcc")),
            bare_metal: true,
            emulator: words(&format!(
                "qemu-system-aarch64 -M virt -cpu {processor} -m 2G {QEMU_SYSTEM} -icount shift=0,sleep=off -kernel"
            )),
            unit: Unit::Instructions,
            ..Self::posix(false)
        }
    }

    fn hexagon(emulated: bool) -> Self {
        Self {
            platform: if emulated { vec!["#define TOSAC_QEMU", HEXAGON] } else { vec![HEXAGON] },
            support: vec![MEMORY, HEXAGON_ARITHMETIC],
            link: words("-nostdlib -static"),
            emulator: words("qemu-hexagon"),
            package: "qemu-user",
            unit: if emulated { Unit::Packets } else { Unit::Cycles },
            ..Self::posix(false)
        }
    }

    fn cortex_m() -> Self {
        Self {
            platform: vec![SEMIHOSTING, MICROCONTROLLER, CORTEX_M],
            link: words("-nostartfiles -Wl,--gc-sections,-z,noexecstack -lm"),
            bare_metal: true,
            unit: Unit::Cycles,
            ..Self::posix(false)
        }
    }

    /// One of Arm's prototyping boards in QEMU, with the program in its largest memory.
    fn mps(name: &str, code: u32, ram: u32, steps_per_thousand: u64) -> Self {
        let mut board = Self::cortex_m();
        board.platform.insert(0, ROOMY_STACK);
        board.link.push(format!("-Wl,--defsym=TOSAC_CODE={code:#x},--defsym=TOSAC_RAM={ram:#x}"));
        let emulator =
            words(&format!("qemu-system-arm -M {name} {QEMU_SYSTEM} -icount shift=5,sleep=off -kernel"));
        Self { emulator, unit: Unit::Instructions, steps_per_thousand, ..board }
    }

    fn riscv32() -> Self {
        Self {
            platform: vec![SEMIHOSTING, MICROCONTROLLER, RISCV32],
            support: vec![MEMORY, MATHEMATICS],
            link: words("-nostdlib -Wl,--gc-sections,-z,noexecstack -lgcc"),
            package: "qemu-system-misc",
            ..Self::cortex_m()
        }
    }

    /// QEMU's `virt` board, whose processor is cut down to RV32IMC so that a stray instruction faults.
    fn riscv32_virt() -> Self {
        let mut board = Self::riscv32();
        board.platform.insert(0, ROOMY_STACK);
        board.link.push("-Wl,--defsym=TOSAC_FLASH=0x80000000,--defsym=TOSAC_RAM=0x88000000".to_owned());
        let processor = "rv32,a=off,f=off,d=off,zba=off,zbb=off,zbc=off,zbs=off";
        let emulator = words(&format!(
            "qemu-system-riscv32 -M virt -cpu {processor} -m 256M -bios none {QEMU_SYSTEM} \
             -icount shift=0,sleep=off -kernel"
        ));
        Self { emulator, unit: Unit::Instructions, ..board }
    }
}
