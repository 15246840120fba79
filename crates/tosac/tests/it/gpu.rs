//! The GPU targets, against the interpreter. What runs needs lavapipe and PoCL, and the feature `gpu`.

use tosac::device::Probes;
use tosac::generate::generate;
use tosac::graph::compile;
use tosac::measure::random_inputs;
use tosac::{DType, ErrorKind, Model, Options, Tensor, TensorType};
use tosac_ir::{Builder, Module, NanMode, Op, ValueId};
use tosac_target::Target;

/// A graph of `count` inputs of one type.
fn graph(
    ty: TensorType,
    count: usize,
    make: impl FnOnce(&mut Builder, &[ValueId]) -> Vec<ValueId>,
) -> Module {
    let mut builder = Builder::new();
    let inputs: Vec<ValueId> = (0..count).map(|_| builder.input(ty.clone()).unwrap()).collect();
    let outputs = make(&mut builder, &inputs);
    Module::new(builder.finish(&outputs))
}

/// The sum of `count` tensors of 50,001 words.
fn sum(count: usize) -> Module {
    graph(TensorType::new(DType::I32, [50_001]), count, |b, x| {
        vec![x.iter().copied().reduce(|sum, term| b.binary(Op::Add, sum, term).unwrap()).unwrap()]
    })
}

#[test]
fn a_kernel_is_split_until_it_fits_the_limits() {
    let gpu =
        Target::by_name("gpu").unwrap().gpu.unwrap().restricted("groups=50,binding_bytes=20000").unwrap();
    let program = generate(&sum(2), &Target::on(gpu), &Options::new(), Probes::None).unwrap();
    let calls = program.plan.calls();
    assert!(calls.len() > 10 && program.plan.kernels.len() < 6, "pieces share their shaders");
    for call in calls {
        let windows = &call.dispatch.as_ref().unwrap().windows;
        assert!(call.tasks <= 50 && windows.iter().all(|it| it.bytes <= 20_000 && it.start % 256 == 0));
    }
}

#[test]
fn options_that_do_not_apply_are_refused() {
    for (options, named) in [
        (Options::new().adapter("0"), "for the targets gpu and opencl"),
        (Options::new().target("opencl").tune(true), "are not tuned"),
    ] {
        let error = compile(&sum(2), &options).unwrap_err();
        assert!(error.kind() == ErrorKind::Options && error.to_string().contains(named), "{error}");
    }
}

mod emulated {
    use super::*;

    /// Runs the module on both targets, and gives the first one's model. A NaN's payload does not count.
    fn agrees(module: &Module, inputs: &[Tensor], limits: &str) -> Model {
        let cache = tempfile::tempdir().unwrap();
        let load = |target| {
            compile(
                module,
                &Options::new().target(target).gpu_limits(limits).cache_dir(cache.path().join("cache")),
            )
        };
        let [expected, models @ ..] = ["interp", "gpu", "opencl"].map(|target| load(target).unwrap());
        let expected = expected.instance().unwrap().run(inputs).unwrap();
        for model in &models {
            let found = model.instance().unwrap().run(inputs).unwrap();
            for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
                let shown = |tensor: &Tensor, at| format!("{:?}", tensor.get(at));
                let wrong = (0..found.elements()).find(|&at| shown(found, at) != shown(expected, at));
                let told =
                    |at| inputs.iter().chain([found, expected]).map(|it| shown(it, at)).collect::<Vec<_>>();
                assert_eq!(wrong.map(told), None, "output {number} on {}", model.target());
            }
        }
        models[0].clone()
    }

    /// Every pair of the edges, and then random values.
    fn operands<T: Copy>(edges: &[T], mut random: impl FnMut() -> T) -> [Vec<T>; 2] {
        [1, edges.len()].map(|step| {
            let pairs = (0..edges.len().pow(2)).map(|at| edges[at / step % edges.len()]);
            pairs.chain(std::iter::repeat_with(&mut random)).take(20_000).collect()
        })
    }

    #[test]
    #[ignore = "needs lavapipe and PoCL"]
    fn long_integers_are_exact_in_halves() {
        let (ty, mut rng) = (TensorType::new(DType::I64, [20_000]), fastrand::Rng::with_seed(1));
        let powers = [0, 1, 24, 31, 32, 40, 62].map(|power| 1i64 << power);
        let edges: Vec<i64> =
            powers.iter().flat_map(|&it| [it - 1, it, -it, !it]).chain([i64::MAX, -i64::MAX]).collect();
        let inputs =
            operands(&edges, || rng.i64(..) >> rng.u32(..64)).map(|it| Tensor::from_ints(ty.clone(), it));
        let module = graph(ty, 2, |b, x| {
            let (mask, one) = (b.scalar_like(x[0], 63), b.scalar_like(x[0], 1));
            let (amount, odd) =
                (b.binary(Op::BitwiseAnd, x[1], mask).unwrap(), b.binary(Op::BitwiseOr, x[1], one).unwrap());
            let ops =
                [Op::Add, Op::Sub, Op::Greater, Op::Equal, Op::Maximum { nan_mode: NanMode::Propagate }];
            let shifts =
                [Op::LogicalLeftShift, Op::LogicalRightShift, Op::ArithmeticRightShift { round: true }];
            let pairs = ops
                .map(|op| (op, x[1]))
                .into_iter()
                .chain(shifts.map(|op| (op, amount)))
                .chain([(Op::IntDiv, odd)]);
            let mut outputs: Vec<ValueId> =
                pairs.map(|(op, other)| b.binary(op, x[0], other).unwrap()).collect();
            let (no_shift, float) = (b.scalar(DType::I8, 0, 1), b.cast(x[0], DType::F32).unwrap());
            outputs
                .extend([b.op(Op::Mul, &[x[0], x[1], no_shift]).unwrap(), b.op(Op::Clz, &[x[0]]).unwrap()]);
            outputs.extend([float, b.cast(float, DType::I64).unwrap()]);
            outputs
        });
        agrees(&module, &inputs, "int64=0");
    }

    /// Nothing here is or becomes subnormal, which a GPU may flush to zero.
    #[test]
    #[ignore = "needs lavapipe and PoCL"]
    fn floats_round_as_on_a_cpu() {
        let (ty, mut rng) = (TensorType::new(DType::F32, [20_000]), fastrand::Rng::with_seed(2));
        let sizes = [0.0, 1.0, 3.0, 0.5, 65_520.0, 6.1e-5, 2.9e-8, 1e18, f64::INFINITY, f64::NAN];
        let edges: Vec<f64> = sizes.iter().flat_map(|&size| [size, -size]).collect();
        let random = || (rng.f64() - 0.5) * 2f64.powi(rng.i32(-20..20));
        let inputs = operands(&edges, random).map(|it| Tensor::from_floats(ty.clone(), it));
        let module = graph(ty, 2, |b, x| {
            let no_shift = b.scalar(DType::I8, 0, 1);
            let product = b.op(Op::Mul, &[x[0], x[1], no_shift]).unwrap();
            let (negated, half) =
                (b.binary(Op::Sub, x[1], product).unwrap(), b.cast(x[0], DType::F16).unwrap());
            let ops = [Op::Div, Op::Greater, Op::Equal];
            let mut outputs = ops.map(|op| b.binary(op, x[0], x[1]).unwrap()).to_vec();
            outputs.extend([x[0], negated].map(|addend| b.op(Op::Fma, &[x[0], x[1], addend]).unwrap()));
            outputs.extend([
                negated,
                half,
                b.cast(half, DType::F32).unwrap(),
                b.op(Op::Sqrt, &[x[0]]).unwrap(),
            ]);
            outputs
        });
        agrees(&module, &inputs, "ieee=0");
    }

    #[test]
    #[ignore = "needs lavapipe and PoCL"]
    fn split_kernels_and_those_on_the_cpu_give_the_same_results() {
        let module = sum(3);
        let inputs = random_inputs(&tosac::graph::Interface::of(&module).inputs, 0);
        let split = agrees(&module, &inputs, "groups=50,binding_bytes=70000");
        assert!(
            split.plan().unwrap().calls().len() > 3 && split.plan().unwrap().layers[0].fallback.is_none()
        );
        let on_cpu = agrees(&module, &inputs, "bindings=3");
        let reason = on_cpu.plan().unwrap().layers[0].fallback.clone();
        assert_eq!(reason.as_deref(), Some("it needs 4 buffers, and a kernel may bind 3"));
    }

    #[test]
    #[ignore = "needs lavapipe and PoCL"]
    fn too_little_memory_is_an_error() {
        for target in ["gpu", "opencl"] {
            let error = compile(&sum(2), &Options::new().target(target).gpu_limits("buffer_bytes=65536"))
                .unwrap_err();
            assert!(
                error.to_string().contains("too little memory: an input or output takes 200004 bytes"),
                "{error}"
            );
        }
    }

    /// Naming the adapter opens a device that the other tests do not share.
    #[test]
    #[ignore = "needs lavapipe and PoCL"]
    fn a_lost_device_is_an_error_until_the_model_is_loaded_again() {
        let load = || compile(&sum(2), &Options::new().target("gpu").adapter("llvmpipe")).unwrap();
        let model = load();
        let (mut instance, inputs) = (model.instance().unwrap(), random_inputs(model.inputs(), 0));
        let outputs = instance.run(&inputs).unwrap();
        tosac_gpu::Adapter::open(tosac_target::Language::Wgsl, Some("llvmpipe")).unwrap().destroy();
        for error in [instance.run(&inputs).unwrap_err(), model.instance().unwrap_err()] {
            assert!(error.kind() == ErrorKind::Run && error.to_string().contains("GPU was lost"), "{error}");
        }
        assert_eq!(load().instance().unwrap().run(&inputs).unwrap(), outputs);
    }
}
