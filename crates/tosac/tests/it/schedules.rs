//! Schedules that random graphs are too small to reach, against the interpreter.

use tosac::Options;
use tosac::graph::{compile, compile_for};
use tosac::measure::random_inputs;
use tosac_codegen::Stage;
use tosac_ir::{Builder, DType, Module, Op, Result, Tensor, TensorType, ValueId};
use tosac_target::Target;

fn noise(b: &mut Builder, dtype: DType, shape: &[usize]) -> ValueId {
    let (ty, mut rng) = (TensorType::new(dtype, shape), fastrand::Rng::with_seed(0));
    b.constant(Tensor::from_ints(ty.clone(), (0..ty.elements()).map(|_| rng.i64(-127..128))))
}

/// A convolution of bytes, its rescale, and then `rest`.
fn layer(
    input: [usize; 4],
    taps: usize,
    channels: usize,
    rest: fn(&mut Builder, ValueId) -> Result<ValueId>,
) -> Module {
    let (depth, pad) = (taps * taps * input[3], taps / 2);
    let shift = 37 + depth.ilog2() / 2;
    let text = format!(
        "graph(%x: i8{input:?}, %w: i8[{channels},{taps},{taps},{}]) {{
           %sum = conv2d %x, %w, i32[1](50), i8[1](3), i8[1](0)
               {{pad = {:?}, stride = [1, 1], dilation = [1, 1], acc_type = i32}}
           %byte = rescale %sum, i32[1](1300000000), i8[1]({shift}), i32[1](0), i8[1](-7)
               {{to = i8, scale32 = true, rounding = double}}
           return %byte
         }}",
        input[3], [pad; 4],
    );
    let mut b = Builder::new();
    let operands = [
        b.input(TensorType::new(DType::I8, input)).unwrap(),
        noise(&mut b, DType::I8, &[channels, taps, taps, input[3]]),
    ];
    let bytes = b.inline(&text.parse().unwrap(), &operands).unwrap()[0];
    let result = rest(&mut b, bytes).unwrap();
    Module::new(b.finish(&[result]))
}

/// Also checks that the loops mention `sign`, so that the schedule in question is the one that ran.
fn check(module: &Module, target: &Target, threads: usize, sign: &str) {
    let choices = tosac_codegen::Options { threads, ..Default::default() };
    let loops = tosac_codegen::compile(module, target, &choices).unwrap().emit(Stage::Loops);
    assert!(loops.contains(sign), "no {sign:?} in {loops}");
    let cache = tempfile::tempdir().unwrap();
    let options = Options::new().threads(threads).cache_dir(cache.path().join("cache"));
    let models = [compile_for(module, target.clone(), &options), compile(module, &options.target("interp"))];
    let [compiled, interpreted] = models.map(|model| {
        let model = model.unwrap();
        model.instance().unwrap().run(&random_inputs(model.inputs(), 0)).unwrap()
    });
    assert!(compiled == interpreted, "{} on {threads} threads", target.name);
}

/// The sizes of AVX2, in portable C unless this machine has it.
fn avx2() -> Target {
    if Target::x86_avx2().runs_here() { Target::x86_avx2() } else { portable_avx2() }
}

fn portable_avx2() -> Target {
    let Target { machine, isa, c_flags, .. } = Target::generic();
    Target { machine, isa, c_flags, ..Target::x86_avx2() }
}

#[test]
fn tables_after_a_convolution_are_shuffled() {
    let whole = layer([1, 20, 10, 4], 1, 45, |b, x| {
        let table = noise(b, DType::I8, &[256]);
        let gate = b.op(Op::Table, &[x, table])?;
        b.binary(Op::Sub, gate, x)
    });
    let clamped = layer([1, 20, 10, 4], 1, 16, |b, x| {
        let (inside, table) = (b.op(Op::int_clamp(-20, 70), &[x])?, noise(b, DType::I8, &[256]));
        let wide = b.cast(table, DType::I16)?;
        b.op(Op::Table, &[inside, wide])
    });
    for (module, target) in [(&whole, avx2()), (&clamped, avx2()), (&clamped, portable_avx2())] {
        check(module, &target, 1, "table");
    }
}

#[test]
fn crossed_products_are_exact() {
    // Whole runs, runs with a plain and an odd rest, several taps, and weights that make the outer loop.
    let shapes =
        [([1, 5, 7, 32], 1, 40), ([1, 5, 7, 27], 1, 19), ([1, 3, 7, 12], 3, 16), ([1, 3, 3, 200], 1, 192)];
    for (number, (input, taps, channels)) in shapes.into_iter().enumerate() {
        let target =
            if number == 1 { portable_avx2() } else { avx2() }.with(|it| it.multiplies.scarce = true);
        check(&layer(input, taps, channels, |_, x| Ok(x)), &target, 1, "crossed dot");
    }
}

#[test]
fn large_weights_pass_over_a_band_of_pixels_for_each_thread() {
    // Flat with a short last tile, flat with a long one, and by rows.
    for (input, taps, threads) in [([1, 7, 7, 200], 1, 2), ([1, 1, 47, 200], 1, 3), ([1, 7, 9, 12], 3, 2)] {
        let module = layer(input, taps, 192, |_, x| Ok(x));
        let tasks = |threads| {
            let choices = tosac_codegen::Options { threads, ..Default::default() };
            let plan = tosac_codegen::compile(&module, &avx2(), &choices).unwrap().plan;
            let Some(tosac_codegen::plan::Step::Call(call)) = plan.steps.last() else { panic!("{plan}") };
            call.tasks
        };
        check(&module, &avx2(), threads, &format!("in {} tasks", threads * tasks(1)));
    }
}

#[test]
fn winograd_shares_out_channels_when_patches_are_few() {
    check(&layer([1, 9, 7, 16], 3, 150, |_, x| Ok(x)), &avx2(), 2, "work[");
}

#[test]
fn long_chains_of_several_vectors_are_interleaved() {
    let steps: String = (0..8)
        .map(|at| {
            format!("%m{at} = mul %v{at}, %v0, i8[1](0)  %v{} = sub %m{at}, i32[1]({})\n", at + 1, at + 3)
        })
        .collect();
    let module = format!("graph(%v0: i32[4115]) {{ {steps} return %v8 }}").parse().unwrap();
    check(&module, &avx2(), 2, "+ 96]");
}

fn parsed(text: &str) -> Module {
    Module::new(text.parse().unwrap())
}

#[test]
fn transposes_turn_squares() {
    let module = parsed(
        "graph(%a: i8[2,290,19], %b: f32[7,33], %c: f32[33,7]) {
           %x = transpose %a {perms = [0, 2, 1]}
           %t = transpose %b {perms = [1, 0]}
           %y = sub %t, %c
           return %x, %y
         }",
    );
    for target in [Target::host(), portable_avx2()] {
        check(&module, &target, 2, "shuffle");
    }
}

#[test]
fn long_columns_are_folded_in_one_pass() {
    let module = parsed("graph(%a: f32[301,21]) { %x = reduce_max %a {axis = 0}  return %x }");
    check(&module, &Target::host().with(|it| it.caches.l2_bytes = 1 << 10), 1, "work");
}

#[test]
fn sums_and_searches_of_few_columns() {
    let module = parsed(
        "graph(%a: i32[35,21], %b: f32[2,18,50], %c: i32[301,20]) {
           %less = sub %a, i32[1,1](3)
           %x = reduce_sum %less {axis = 1}
           %y = argmax %b {axis = 2}
           %more = add %c, i32[1,1](5)
           %z = reduce_sum %more {axis = 0}
           return %x, %y, %z
         }",
    );
    for target in [Target::host(), portable_avx2()] {
        check(&module, &target, 2, "shuffle");
    }
}

#[test]
fn tables_of_bytes_need_no_gather() {
    let mut b = Builder::new();
    let results = [DType::I8, DType::U8].map(|dtype| {
        let (x, table) = (b.input(TensorType::new(dtype, [3001])).unwrap(), noise(&mut b, DType::I8, &[256]));
        b.op(Op::Table, &[x, table]).unwrap()
    });
    let module = Module::new(b.finish(&results));
    let Target { machine, isa, c_flags, .. } = Target::generic();
    let mut targets = vec![avx2(), Target { machine, isa, c_flags, ..Target::x86_avx512() }];
    targets.extend(Some(Target::x86_avx512()).filter(Target::runs_here));
    targets.iter().for_each(|target| check(&module, target, 1, "table u8 p"));
}

#[test]
fn bytes_multiply_in_matrix_registers() {
    let Target { machine, isa, c_flags, .. } = Target::generic();
    let portable = Target { machine, isa, c_flags, ..Target::x86_amx() };
    // Flat with a short last block, with a last block under half, by rows, and with a run that ends inside a step.
    let shapes =
        [([1, 7, 7, 128], 1, 40), ([1, 1, 37, 64], 1, 16), ([2, 3, 21, 24], 3, 70), ([1, 9, 9, 72], 1, 64)];
    for (number, (input, taps, channels)) in shapes.into_iter().enumerate() {
        let target =
            if number > 0 && Target::x86_amx().runs_here() { Target::x86_amx() } else { portable.clone() };
        check(&layer(input, taps, channels, |_, x| Ok(x)), &target, 1 + number % 2, "begin matrices");
    }
}
