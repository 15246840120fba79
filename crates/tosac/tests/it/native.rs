//! Machine code against C, byte for byte, on seeded random graphs. Inputs and outputs touch guard pages.

use std::error::Error;

use tosac::graph::compile_for;
use tosac::{Backend, Options, Tensor};
use tosac_interp::random::{self, Case, Style};
use tosac_target::Target;

use crate::bits::first_difference;
use crate::guarded::Guarded;
use crate::joined::joined;
use crate::random_graphs::{case, check_batches, check_together};

/// The outputs of each run in turn.
fn outputs(cases: &[Case], target: &Target, options: Options) -> Result<Vec<Tensor>, Box<dyn Error>> {
    let module = joined(cases.iter().map(|case| &case.module))?;
    let model = compile_for(&module, target.clone(), &options)?;
    let (mut instance, mut all) = (model.instance()?, Vec::new());
    for step in 0..cases.iter().map(|case| case.runs.len()).max().unwrap().max(2) {
        let guarded = |tensor: &Tensor| Guarded::new(tensor.bytes(), step % 2 == 0);
        let inputs = cases.iter().flat_map(|case| &case.runs[step % case.runs.len()].inputs);
        let mut inputs: Vec<Guarded> = inputs.map(guarded).collect();
        let types = model.outputs().iter().map(|info| info.ty.clone());
        let mut outputs: Vec<Guarded> = types.clone().map(|ty| guarded(&Tensor::zeros(ty))).collect();
        let inputs: Vec<&[u8]> = inputs.iter_mut().map(|input| &*input.bytes()).collect();
        instance.run_into(&inputs, &mut outputs.iter_mut().map(Guarded::bytes).collect::<Vec<_>>())?;
        all.extend(types.zip(&mut outputs).map(|(ty, output)| Tensor::from_slice(ty, output.bytes())));
    }
    Ok(all)
}

/// The C side is `reference`, which has the same schedules and results.
fn compare(target: &Target, reference: &Target, [usual, long]: [u64; 2]) {
    let ordered = |seed| {
        Case::generate(seed, &random::Options { style: Style::Ordered, max_extent: 6, ..Default::default() })
    };
    let make = |seed| if seed % 7 == 3 { ordered(seed) } else { case(seed) };
    check_batches([usual, long], 10, make, |batch, cases, cache| {
        let options = Options::new().cache_dir(cache).threads(if target.runs_here() {
            1 + batch as usize % 2
        } else {
            1
        });
        let native = outputs(cases, target, options.clone().backend(Backend::Native))?;
        let c = outputs(cases, reference, options.cflags("-O0"))?;
        for (number, (native, c)) in native.iter().zip(&c).enumerate() {
            if let Some(at) = first_difference(native, c) {
                return Err(format!("output {number}, {}, differs at element {at}", c.ty()).into());
            }
        }
        Ok(())
    });
}

fn check(target: Target, counts: [u64; 2]) {
    compare(&target, &target, counts);
}

/// The schedules of another machine, whose operations this one builds from plainer ones.
fn check_borrowed(schedules: Target) {
    let (Target { machine, isa, c_flags, .. }, portable) = (Target::host(), Target::generic());
    let reference = Target {
        machine: portable.machine,
        isa: portable.isa,
        c_flags: portable.c_flags,
        ..schedules.clone()
    };
    compare(&Target { machine, isa, c_flags, ..schedules }, &reference, [4, 100]);
}

#[test]
fn host() {
    check(Target::host(), [10, 500]);
}

/// Negative `bf16` come from a table, and their bits must not be extended with a sign.
#[test]
fn gathered_halves() {
    let cache = tempfile::tempdir().unwrap();
    let options = Options::new().cache_dir(cache.path().join("cache")).backend(Backend::Native);
    check_together(&[case(194)], &Target::host(), &options).unwrap();
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;

    #[test]
    fn avx2() {
        check(Target::x86_avx2(), [10, 10_000]);
    }

    #[test]
    #[ignore = "needs a processor with AVX-VNNI"]
    fn avx_vnni() {
        check(Target::by_name("x86-avxvnni").unwrap(), [10, 500]);
    }

    #[test]
    fn schedules_of_neon() {
        check_borrowed(Target::aarch64_neon());
    }

    #[test]
    fn schedules_of_i8mm() {
        check_borrowed(Target::aarch64_i8mm());
    }
}

#[test]
fn schedules_of_helium() {
    check_borrowed(Target::cortex_m55());
}

#[test]
fn scalar_schedules() {
    check_borrowed(Target::cortex_m4());
}

/// Run these with `cargo test -p tosac -- --ignored emulated`.
mod emulated {
    use super::*;

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn neon() {
        check(Target::aarch64_neon(), [4, 500]);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn dotprod() {
        check(Target::aarch64_dotprod(), [4, 500]);
    }

    #[test]
    #[ignore = "needs the cross compilers and QEMU"]
    fn i8mm() {
        check(Target::aarch64_i8mm(), [4, 500]);
    }
}
