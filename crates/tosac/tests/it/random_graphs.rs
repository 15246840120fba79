//! Generated code against the interpreter, on seeded random graphs.
//!
//! `TOSAC_SEEDS=FIRST..END` runs other seeds, and `TOSAC_KEEP=DIR` writes the graphs that fail there.

use tosac::Options;
use tosac::unstable::{Target, compile_for};
use tosac_interp::random::{self, Case, Style};

fn seeds(default: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("TOSAC_SEEDS") else { return 0..default };
    let (first, end) = range.split_once("..").expect("TOSAC_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn check_case(case: &Case, target: &Target, options: &Options) -> Result<(), Box<dyn std::error::Error>> {
    let mut instance = compile_for(&case.module, target.clone(), options)?.instance()?;
    for run in &case.runs {
        run.check(&instance.run(&run.inputs)?)?;
    }
    Ok(())
}

fn check(target: Target, count: u64) {
    check_with(target, count, |seed| Options::new().threads(1 + seed as usize % 2));
}

fn check_with(target: Target, count: u64, options: impl Fn(u64) -> Options) {
    let mut failures = Vec::new();
    for seed in seeds(count) {
        let style = [Style::Network, Style::Operators, Style::Mixed][seed as usize % 3];
        let max_channels = [40, 9, 150, 20][seed as usize % 4];
        let case = Case::generate(seed, &random::Options { style, max_channels, ..Default::default() });
        let cache = tempfile::tempdir().unwrap();
        let options = options(seed).cache_dir(cache.path().join("cache"));
        if let Err(error) = check_case(&case, &target, &options) {
            failures.push(format!("seed {seed}: {error}"));
            if let Ok(folder) = std::env::var("TOSAC_KEEP") {
                std::fs::write(format!("{folder}/{seed}.txt"), format!("{:#}", case.module)).unwrap();
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn host() {
    check(Target::host(), 60);
}

#[test]
fn generic_with_plain_layouts() {
    check(Target::generic(), 36);
}

#[test]
fn generic_with_widened_layouts() {
    check(Target { widen: true, ..Target::generic() }, 18);
}

#[test]
fn generic_with_blocked_layouts() {
    check(Target { block: Some([8, 8, 32]), ..Target::generic() }, 18);
}

/// The portable spelling of every vector operation, which any target falls back on.
#[test]
fn generic_with_vectors_and_dot_products() {
    use tosac_target::{Dot, PairOrder};
    let (dots, pair_order) = (vec![Dot::I8, Dot::I16], PairOrder::Runs(1));
    check(Target { lanes: vec![4], dots, pair_order, widen: true, ..Target::generic() }, 9);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_x86_target_that_is_not_the_host() {
    let other =
        if Target::x86_avx512().runs_here() { Target::x86_avx2() } else { Target::x86_avx512_stand_in() };
    check(other, 12);
}

/// The schedules of the Cortex-M targets, through the portable spelling of their instructions.
#[test]
fn cortex_m_schedules_in_portable_c() {
    let Target { machine, isa, c_flags, .. } = Target::generic();
    for target in [Target::cortex_m4(), Target::cortex_m55()] {
        check(Target { machine, isa, c_flags: c_flags.clone(), ..target }, 3);
    }
}

#[test]
fn hexagon_schedules_in_portable_c() {
    let Target { machine, isa, c_flags, .. } = Target::generic();
    check(Target { machine, isa, c_flags, ..Target::hexagon() }, 3);
}

#[test]
fn optimized_for_size() {
    check(Target::generic().optimized(true), 12);
    check(Target::host().optimized(true), 9);
}

/// Run these with `cargo test -p tosac -- --ignored emulated`.
mod emulated {
    use super::*;

    /// gcc and clang take turns where both exist, and a warning is a failure.
    fn check(target: Target, count: u64) {
        let gcc = match target.machine {
            tosac_target::Machine::Hexagon => "clang-19",
            machine if machine.is_microcontroller() => "arm-none-eabi-gcc",
            _ => "aarch64-linux-gnu-gcc",
        };
        check_with(target, count, |seed| {
            let compiler = if seed % 5 < 3 { gcc } else { "clang-19" };
            Options::new().cc(compiler).cflags("-std=c99 -Wall -Wextra -Werror")
        });
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn hexagon() {
        check(Target::hexagon(), 6);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn aarch64_neon() {
        check(Target::aarch64_neon(), 4);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn aarch64_dotprod() {
        check(Target::aarch64_dotprod(), 4);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn aarch64_i8mm() {
        check(Target::aarch64_i8mm(), 4);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn cortex_m4() {
        check(Target::cortex_m4(), 9);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn cortex_m55() {
        check(Target::cortex_m55(), 9);
    }
}
