//! Floats have the same bits on x86 and AArch64, on any number of threads, with any caches, and alone or in a batch.
//! Only the sign and the payload of a NaN are free.

use tosac::Options;
use tosac::graph::{compile, compile_for};
use tosac::measure::random_inputs;
use tosac_interp::random::{self, Case, Style};
use tosac_ir::{DType, Module, Tensor, TensorType};
use tosac_target::Target;

use crate::bits::first_difference;
use crate::joined::joined;
use crate::networks::network;
use crate::seeds::seeds;

const BATCH: usize = 3;
/// The seeds of `TOSAC_SEEDS=long`.
const LONG: u64 = 500;
/// Seeds that are compiled as one model.
const TOGETHER: usize = 5;

/// So small that every layer which can share a loop does.
fn with_tiny_caches(target: Target) -> Target {
    target.with(|it| (it.caches.l1_bytes, it.caches.l2_bytes) = (1 << 10, 128 << 10))
}

fn run(module: &Module, target: &Target, threads: usize, inputs: &[Tensor]) -> Vec<Tensor> {
    let cache = tempfile::tempdir().unwrap();
    // An emulator has one thread.
    let threads = if target.runs_here() { threads } else { 1 };
    let options = Options::new().threads(threads).cache_dir(cache.path().join("cache"));
    compile_for(module, target.clone(), &options).unwrap().instance().unwrap().run(inputs).unwrap()
}

fn last_sample(tensor: &Tensor) -> Tensor {
    let ty = TensorType::new(tensor.dtype(), [&[1], &tensor.shape()[1..]].concat());
    Tensor::from_bytes(ty.clone(), &tensor.bytes()[tensor.bytes().len() - ty.bytes()..]).unwrap()
}

/// The targets with vectors that this machine runs.
fn local_targets() -> Vec<Target> {
    Target::all().into_iter().filter(|it| it.runs_here() && it.widest() > 1).collect()
}

/// The targets take turns against a batch on the host.
fn check_networks(targets: &[Target], count: u64) {
    for (turn, seeds) in seeds(count, LONG).collect::<Vec<_>>().chunks(TOGETHER).enumerate() {
        let build = |batch| {
            joined(&seeds.iter().map(|&seed| network(seed, DType::F32, batch)).collect::<Vec<_>>()).unwrap()
        };
        let (batched, alone) = (build(BATCH), build(1));
        let interpreted = compile(&batched, &Options::new().target("interp")).unwrap();
        let inputs = random_inputs(interpreted.inputs(), seeds[0]);
        let expected = run(&batched, &with_tiny_caches(Target::host()), 1 + turn % 2, &inputs);
        let target = &targets[turn % targets.len()];
        let outputs = run(&alone, target, 2 - turn % 2, &inputs.iter().map(last_sample).collect::<Vec<_>>());
        let meant = interpreted.instance().unwrap().run(&inputs).unwrap();
        for (at, seed) in seeds.iter().enumerate() {
            assert!(
                first_difference(&outputs[at], &last_sample(&expected[at])).is_none(),
                "seed {seed} on {}",
                target.name
            );
            let size = meant[at].floats().into_iter().fold(0.0, |size: f64, it| size.max(it.abs()));
            let near = expected[at]
                .floats()
                .into_iter()
                .zip(meant[at].floats())
                .all(|(a, b)| (a - b).abs() <= 1e-3 * size);
            assert!(near, "seed {seed} is not what the graph means");
        }
    }
}

fn check_operators(targets: &[Target], count: u64) {
    for (turn, seeds) in seeds(count, LONG).collect::<Vec<_>>().chunks(TOGETHER).enumerate() {
        let dtypes = vec![DType::F32, DType::F16, DType::BF16];
        let options = random::Options { style: Style::Mixed, dtypes, max_channels: 70, ..Default::default() };
        let cases: Vec<Case> = seeds.iter().map(|&seed| Case::generate(seed, &options)).collect();
        let module = joined(cases.iter().map(|case| &case.module)).unwrap();
        let inputs: Vec<Tensor> = cases.iter().flat_map(|case| case.runs[0].inputs.clone()).collect();
        let target = &targets[turn % targets.len()];
        let (expected, outputs) =
            (run(&module, &Target::host(), 1, &inputs), run(&module, target, 2, &inputs));
        for (at, (expected, output)) in expected.iter().zip(&outputs).enumerate() {
            assert!(
                first_difference(expected, output).is_none(),
                "output {at} of the seeds {seeds:?} on {}",
                target.name
            );
        }
    }
}

#[test]
fn networks() {
    check_networks(&local_targets(), 15);
}

#[test]
fn operators() {
    check_operators(&local_targets()[..1], 5);
}

#[test]
#[ignore = "needs a cross compiler and QEMU"]
fn emulated_aarch64() {
    check_networks(&[Target::aarch64_neon()], 5);
    check_operators(&[Target::aarch64_neon()], 5);
}

#[test]
fn quantized_layers_that_share_a_loop_are_exact() {
    let (targets, mut shared) = (local_targets(), false);
    for (turn, seeds) in seeds(15, LONG).collect::<Vec<_>>().chunks(TOGETHER).enumerate() {
        let module =
            joined(&seeds.iter().map(|&seed| network(seed, DType::I8, 1 + turn % 2)).collect::<Vec<_>>())
                .unwrap();
        let interpreted = compile(&module, &Options::new().target("interp")).unwrap();
        let inputs = random_inputs(interpreted.inputs(), seeds[0]);
        let target = with_tiny_caches(targets[targets.len() - 1 - turn % targets.len()].clone());
        let (outputs, meant) = (
            run(&module, &target, 1 + turn / 2 % 2, &inputs),
            interpreted.instance().unwrap().run(&inputs).unwrap(),
        );
        seeds
            .iter()
            .enumerate()
            .for_each(|(at, seed)| assert!(outputs[at] == meant[at], "seed {seed} on {}", target.name));
        let plan =
            tosac_codegen::compile(&module, &with_tiny_caches(Target::x86_avx2()), &Default::default())
                .unwrap()
                .plan;
        shared |= plan.layers.iter().any(|layer| layer.schedule == "band");
    }
    assert!(shared, "no layers shared a loop");
}
