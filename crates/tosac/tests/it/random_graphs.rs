//! Generated code against the interpreter, on seeded random graphs. docs/testing.md has the long run.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tosac::Options;
use tosac::graph::compile_for;
use tosac_interp::random::{self, Case, Run, Style};
use tosac_target::Target;

use crate::joined::joined;
use crate::seeds::{Journal, seeds};

/// The seeds of `TOSAC_SEEDS=long`.
const LONG_ON_HOST: u64 = 10_000;
const LONG_ELSEWHERE: u64 = 500;

pub fn case(seed: u64) -> Case {
    let style = [Style::Network, Style::Operators, Style::Mixed][seed as usize % 3];
    let max_channels = [40, 9, 150, 20][seed as usize % 4];
    Case::generate(seed, &random::Options { style, max_channels, ..Default::default() })
}

/// Compiles the cases as one model. One without state repeats its run for as long as the others go on.
pub fn check_together(cases: &[Case], target: &Target, options: &Options) -> Result<(), Box<dyn Error>> {
    let module = joined(cases.iter().map(|case| &case.module))?;
    let mut instance = compile_for(&module, target.clone(), options)?.instance()?;
    for step in 0..cases.iter().map(|case| case.runs.len()).max().unwrap() {
        let runs: Vec<&Run> = cases.iter().map(|case| &case.runs[step % case.runs.len()]).collect();
        let inputs: Vec<_> = runs.iter().flat_map(|run| run.inputs.clone()).collect();
        let mut outputs = &instance.run(&inputs)?[..];
        for run in runs {
            run.check(outputs.split_off(..run.expected.len()).unwrap())?;
        }
    }
    Ok(())
}

/// Sorts, suppression and the other operators that go step by step.
fn check_ordered(target: Target, options: Options) {
    let cache = tempfile::tempdir().unwrap();
    let options = options.cache_dir(cache.path().join("cache"));
    for seed in seeds(1, 100) {
        let style = random::Options { style: Style::Ordered, steps: 24, max_extent: 6, ..Default::default() };
        let outcome = check_together(&[Case::generate(seed, &style)], &target, &options);
        outcome.unwrap_or_else(|error| panic!("seed {seed} on {}: {error}", target.name));
    }
}

/// One and two threads take turns.
fn check(target: Target, count: u64) {
    check_with(target, count, |batch| Options::new().threads(1 + batch as usize % 2));
}

/// `options` is given the number of a batch: the seeds that are compiled together.
fn check_with(target: Target, count: u64, options: impl Fn(u64) -> Options) {
    let long = if target == Target::host() { LONG_ON_HOST } else { LONG_ELSEWHERE };
    // A board's memory holds only a few cases.
    let most = if target.machine.is_microcontroller() { 5 } else { 10 };
    check_batches([count, long], most, case, |batch, cases, cache| {
        check_together(cases, &target, &options(batch).cache_dir(cache))
    });
}

/// Hands the seeds to `check` in numbered batches, with a folder for a cache, and finds the seed at fault.
pub fn check_batches(
    [usual, long]: [u64; 2],
    most: usize,
    case: impl Fn(u64) -> Case,
    check: impl Fn(u64, &[Case], &Path) -> Result<(), Box<dyn Error>>,
) {
    // A short run has two batches at least.
    let seeds = seeds(usual, long);
    let size = seeds.clone().count().div_ceil(2).clamp(1, most) as u64;
    let (mut journal, cache) = (Journal::open(), tempfile::tempdir().unwrap());
    for batch in journal.remaining(seeds).chunk_by(|a, b| a / size == b / size) {
        let cache = cache.path().join("cache");
        let fault = |cases: &[Case]| {
            let outcome = catch_unwind(AssertUnwindSafe(|| check(batch[0] / size, cases, &cache)));
            outcome.unwrap_or_else(|_| Err("a panic".into())).err()
        };
        let cases: Vec<Case> = batch.iter().map(|&seed| case(seed)).collect();
        let Some(of_all) = fault(&cases) else {
            batch.iter().for_each(|&seed| journal.pass(seed));
            continue;
        };
        let alone: Vec<_> = cases.chunks(1).map(fault).collect();
        if alone.iter().all(Option::is_none) {
            let module = joined(cases.iter().map(|case| &case.module)).unwrap();
            journal.fail(batch[0], &format!("only together with {:?}: {of_all}", &batch[1..]), &module);
            continue;
        }
        for ((&seed, case), fault) in batch.iter().zip(&cases).zip(alone) {
            match fault {
                None => journal.pass(seed),
                Some(error) => journal.fail(seed, &error.to_string(), &case.module),
            }
        }
    }
    journal.finish();
}

/// The targets that tosac ships.
mod targets {
    use super::*;

    #[test]
    fn host() {
        check(Target::host(), 36);
    }

    #[test]
    fn ordered() {
        check_ordered(Target::host(), Options::new().threads(2));
        check_ordered(Target::generic(), Options::new());
    }

    /// Infinities reach a transposed convolution whose kernel is not a multiple of its stride.
    #[test]
    fn host_with_infinities_beside_missing_taps() {
        let cache = tempfile::tempdir().unwrap();
        let options = Options::new().cache_dir(cache.path().join("cache"));
        check_together(&[case(4835)], &Target::host(), &options).unwrap();
    }

    #[test]
    fn generic() {
        check(Target::generic(), 18);
    }

    /// Unless `host` has tested it.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn x86_avx2() {
        if Target::host().name != Target::x86_avx2().name {
            check(Target::x86_avx2(), 9);
        }
    }

    /// Run these with `cargo test -p tosac -- --ignored emulated`.
    mod emulated {
        use super::*;

        /// gcc and clang take turns where both exist, and a warning is a failure.
        fn check(target: Target, count: u64) {
            let gcc = match target.machine {
                tosac_target::Machine::Hexagon => "clang-19",
                tosac_target::Machine::Riscv32 => "riscv64-unknown-elf-gcc",
                machine if machine.is_microcontroller() => "arm-none-eabi-gcc",
                _ => "aarch64-linux-gnu-gcc",
            };
            check_with(target, count, |batch| {
                let compiler = if batch % 2 == 0 { gcc } else { "clang-19" };
                Options::new().cc(compiler).cflags("-std=c99 -Wall -Wextra -Werror")
            });
        }

        /// Where AVX-512 is the host, one graph keeps the emulator's route in order.
        #[cfg(target_arch = "x86_64")]
        #[test]
        #[ignore = "needs Bochs"]
        fn x86_avx512() {
            let count = if Target::x86_avx512().runs_here() { 1 } else { 6 };
            for seed in seeds(count, LONG_ELSEWHERE) {
                crate::bochs::check(&case(seed)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            }
        }

        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn hexagon() {
            check(Target::hexagon(), 6);
        }

        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn hexagon_scalar() {
            check(Target::hexagon_scalar(), 2);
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
            check(Target::cortex_m4(), 6);
        }

        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn cortex_m55() {
            check(Target::cortex_m55(), 6);
        }

        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn riscv32() {
            check(Target::riscv32(), 4);
        }

        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn ordered_on_boards() {
            for target in [
                Target::hexagon(),
                Target::aarch64_neon(),
                Target::cortex_m4(),
                Target::cortex_m55(),
                Target::riscv32(),
            ] {
                check_ordered(target, Options::new().cflags("-std=c99 -Wall -Wextra -Werror"));
            }
        }

        #[test]
        #[ignore = "needs lavapipe and PoCL"]
        fn ordered_on_gpus() {
            for name in ["gpu", "opencl"] {
                check_ordered(Target::by_name(name).unwrap(), Options::new());
            }
        }

        /// With this graph, gcc 12 moved a widening load ahead of a store to its third byte.
        #[test]
        #[ignore = "needs the cross compilers and QEMU"]
        fn cortex_m55_with_a_short_last_vector_under_gcc() {
            let cache = tempfile::tempdir().unwrap();
            let options = Options::new().cc("arm-none-eabi-gcc").cache_dir(cache.path().join("cache"));
            check_together(&[case(102)], &Target::cortex_m55(), &options).unwrap();
        }

        /// Batches take the limits in turn, so a short run has the first two.
        fn check_gpu(name: &str, count: u64, limits: &[&str]) {
            let options = |batch| Options::new().gpu_limits(limits[batch as usize % limits.len()]);
            check_with(Target::by_name(name).unwrap(), count, options);
        }

        /// A real GPU's schedules, by `fast_shared` and `busy_threads`, and limits that split kernels.
        const OTHER_LIMITS: [&str; 3] = [
            "int64=0,ieee=0,fast_shared=1,busy_threads=16",
            "threads=16,groups=64,binding_bytes=16384,bindings=4",
            "int64=0,busy_threads=8192",
        ];

        #[test]
        #[ignore = "needs lavapipe"]
        fn gpu() {
            check_gpu("gpu", 4, &[&OTHER_LIMITS[..], &[""]].concat());
        }

        #[test]
        #[ignore = "needs PoCL"]
        fn opencl() {
            check_gpu("opencl", 2, &[&[""], &OTHER_LIMITS[..]].concat());
        }
    }
}

/// Layouts and schedules that this machine's targets do not choose, in C that it runs.
mod variants {
    use super::*;

    #[test]
    fn widened_layouts() {
        check(Target::generic().with(|it| it.layouts.widen = true), 9);
    }

    #[test]
    fn blocked_layouts() {
        check(Target::generic().with(|it| it.layouts.block = Some([8, 8, 32])), 9);
    }

    /// The portable spelling of every vector operation, which any target falls back on.
    #[test]
    fn portable_vectors_and_dot_products() {
        use tosac_target::{Dot, PairOrder};
        let target = Target::generic().with(|it| {
            (it.vectors.lanes, it.vectors.pair_order) = (vec![4], PairOrder::Runs(1));
            it.multiplies.dots = vec![Dot::I8, Dot::I16];
            it.layouts.widen = true;
        });
        check(target, 9);
    }

    /// In AVX2 where this machine has it, and the reverse of what its core prefers.
    #[test]
    fn crossed_or_plain_products() {
        let avx2 = Target::x86_avx2().with(|it| it.multiplies.scarce = !Target::host().multiplies.scarce);
        check(if avx2.runs_here() { avx2 } else { in_portable_c(avx2) }, 9);
    }

    fn in_portable_c(target: Target) -> Target {
        let Target { machine, isa, c_flags, .. } = Target::generic();
        Target { machine, isa, c_flags, ..target }
    }

    #[test]
    fn cortex_m4_schedules() {
        check(in_portable_c(Target::cortex_m4()), 3);
    }

    #[test]
    fn cortex_m55_schedules() {
        check(in_portable_c(Target::cortex_m55()), 3);
    }

    #[test]
    fn hexagon_schedules() {
        check(in_portable_c(Target::hexagon()), 3);
    }

    #[test]
    fn generic_optimized_for_size() {
        check(Target::generic().optimized(true), 6);
    }

    #[test]
    fn host_optimized_for_size() {
        check(Target::host().optimized(true), 6);
    }
}
