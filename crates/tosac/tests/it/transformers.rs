//! Attention and weights in blocks: each kernel against the interpreter, and the same bits from all of them.

use fastrand::Rng;
use tosac::graph::{compile, compile_for};
use tosac::{Backend, Options};
use tosac_ir::{Blocks, DType, Module, NanMode, Op, Tensor, TensorType};
use tosac_legalize::{Attending, Budget, Emitter, Result, Value, decompose, dense_sums};
use tosac_target::Target;

use crate::bits::first_difference;
use crate::seeds::seeds;

/// The seeds of `TOSAC_SEEDS=long`.
const LONG: u64 = 500;

/// A graph under construction, and a random tensor for each of its inputs.
struct Case<'g> {
    graph: &'g Emitter,
    rng: Rng,
    inputs: Vec<Tensor>,
    /// Whether the operators are replaced by plain ones.
    is_apart: bool,
}

type Build = for<'g> fn(&mut Case<'g>) -> Result<Vec<Value<'g>>>;

impl<'g> Case<'g> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn noise(&mut self, shape: &[usize]) -> Tensor {
        let ty = TensorType::new(DType::F32, shape);
        Tensor::from_floats(ty.clone(), (0..ty.elements()).map(|_| 4.0 * self.rng.f64() - 2.0))
    }

    fn given(&mut self, tensor: Tensor) -> Result<Value<'g>> {
        self.inputs.push(tensor.clone());
        self.graph.input(tensor.ty().clone())
    }

    fn input(&mut self, shape: &[usize]) -> Result<Value<'g>> {
        let noise = self.noise(shape);
        self.given(noise)
    }

    /// `[batch, heads, tokens, size]`, which may lie with the tokens outside.
    fn heads(&mut self, [batch, heads, tokens, size]: [usize; 4]) -> Result<Value<'g>> {
        match self.rng.bool() {
            true => self.input(&[batch, heads, tokens, size]),
            false => self.input(&[batch, tokens, heads, size])?.transpose(&[0, 2, 1, 3]),
        }
    }

    fn perhaps_apart(&self, result: Value<'g>) -> Result<Value<'g>> {
        let node = result.producer().unwrap();
        let operands: Vec<Value> = node.inputs.iter().map(|&id| self.graph.value(id)).collect();
        if self.is_apart { decompose(&node.op, &operands) } else { Ok(result) }
    }
}

fn case(seed: u64, is_apart: bool, build: Build) -> (Module, Vec<Tensor>) {
    let graph = Emitter::new(&Budget::for_file(0));
    let mut case = Case { graph: &graph, rng: Rng::with_seed(seed), inputs: Vec::new(), is_apart };
    let results = build(&mut case).unwrap();
    (Module::new(graph.finish(&results)), case.inputs)
}

fn run((module, inputs): &(Module, Vec<Tensor>), target: &Target, options: Options) -> Vec<Tensor> {
    let cache = tempfile::tempdir().unwrap();
    let model = compile_for(module, target.clone(), &options.cache_dir(cache.path().join("cache"))).unwrap();
    model.instance().unwrap().run(inputs).unwrap()
}

fn interpret((module, inputs): &(Module, Vec<Tensor>)) -> Vec<Tensor> {
    compile(module, &Options::new().target("interp")).unwrap().instance().unwrap().run(inputs).unwrap()
}

fn assert_near(found: &[Tensor], meant: &[Tensor], what: &str) {
    for (number, (found, meant)) in found.iter().zip(meant).enumerate() {
        let size = meant.floats().into_iter().fold(1.0, |size: f64, it| size.max(it.abs()));
        for (at, (found, meant)) in found.floats().into_iter().zip(meant.floats()).enumerate() {
            let is_near = (found - meant).abs() <= 1e-5 * size || found.is_nan() && meant.is_nan();
            assert!(is_near, "{what}: element {at} of output {number} is {found}; expected {meant}");
        }
    }
}

fn schedules(module: &Module) -> Vec<String> {
    let plan = tosac_codegen::compile(module, &Target::x86_avx2(), &Default::default()).unwrap().plan;
    plan.layers.into_iter().map(|layer| layer.schedule).collect()
}

/// `others` must give the host's bits. Every fourth seed also goes through C, and through plain operators.
fn check(build: Build, schedule: &str, others: &[Target], count: u64) {
    for seed in seeds(count, LONG) {
        let (whole, what) = (case(seed, false, build), format!("seed {seed}"));
        assert!(schedules(&whole.0).iter().any(|it| it == schedule), "{what} has no {schedule}");
        let (meant, found) = (interpret(&whole), run(&whole, &Target::host(), Options::new()));
        assert_near(&found, &meant, &what);
        for (turn, target) in others.iter().enumerate() {
            let backend =
                if seed as usize % (4 * others.len()) == turn { Backend::C } else { Backend::Native };
            let options = Options::new().threads(if target.runs_here() { 2 } else { 1 }).backend(backend);
            for (theirs, ours) in run(&whole, target, options).iter().zip(&found) {
                assert_eq!(first_difference(theirs, ours), None, "{what} on {}", target.name);
            }
        }
        if seed % 4 == 0 {
            assert_near(&run(&case(seed, true, build), &Target::host(), Options::new()), &meant, &what);
        }
        if seed % 16 == 1 {
            assert_near(&run(&whole, &Target::generic(), Options::new()), &meant, &what);
        }
    }
}

fn local_targets() -> Vec<Target> {
    Target::all().into_iter().filter(|it| it.runs_here() && it.widest() > 1).collect()
}

fn attention<'g>(c: &mut Case<'g>) -> Result<Vec<Value<'g>>> {
    let (batch, shared, group) = (c.pick(&[1, 2]), c.pick(&[1, 2]), c.pick(&[1, 3, 10]));
    let (tokens, size, width) = (c.pick(&[1, 1, 3, 7, 20, 70]), c.pick(&[3, 16, 40]), c.pick(&[1, 16, 70]));
    let (other, capacity, causal) = (c.pick(&[1, 9, 75]), c.pick(&[0, 0, 5, 90]), c.rng.bool());
    let (count, heads) = (if c.rng.u8(..4) == 0 { other } else { tokens }, shared * group);
    let operands = [[heads, tokens, size], [shared, count, size], [shared, count, width]]
        .map(|[heads, tokens, size]| c.heads([batch, heads, tokens, size]).unwrap());
    let mut attending = Attending::default();
    if capacity > 0 {
        attending.past = Some([size, width].map(|last| c.heads([batch, shared, capacity, last]).unwrap()));
        let counts = Tensor::from_ints(
            TensorType::new(DType::I32, [batch]),
            (0..batch).map(|_| c.rng.i64(-1..capacity as i64 + 2)),
        );
        attending.count = c.rng.bool().then(|| c.given(counts)).transpose()?;
    }
    if c.rng.bool() {
        let shape = [batch, heads, tokens, capacity + count].map(|extent| c.pick(&[1, extent, extent]));
        attending.bias = Some(c.input(&shape)?);
    }
    let (scale, cap, window) = (0.375.into(), c.pick(&[0.0, 0.0, 3.0]).into(), c.pick(&[0, 0, 2, 30]));
    let op = Op::Attention { scale, cap, causal, window, limited: c.rng.bool(), zero_nans: c.rng.bool() };
    let result = c.perhaps_apart(attending.attend(op, operands)?)?;
    Ok(vec![result.plus(c.input(&[heads, width])?)?])
}

/// A product, a rounded one, and some rows of one table.
fn table<'g>(c: &mut Case<'g>) -> Result<Vec<Value<'g>>> {
    let (bits, size, dtype) = (c.pick(&[4, 8]), c.pick(&[16, 32, 64]), c.pick(&[DType::I8, DType::U8]));
    let (rows, units, blocks) = (c.pick(&[1, 3, 37, 130]), c.pick(&[1, 32, 75]), c.pick(&[1, 3]));
    let least = if dtype == DType::I8 { -1 << (bits - 1) } else { 0 };
    let mut steps = |shape: [usize; 2]| {
        let ty = TensorType::new(dtype, shape);
        Tensor::from_ints(ty.clone(), (0..ty.elements()).map(|_| least + c.rng.i64(0..1 << bits)))
    };
    let (zeros, steps) = (steps([units, blocks]), steps([units, blocks * size]));
    let (scales, held) = (c.noise(&[units, blocks]), c.pick(&[DType::F32, DType::F16, DType::BF16]));
    let scales = c.graph.constant(scales).cast(held)?.cast(DType::F32)?.data().unwrap();
    let table =
        Tensor::from_blocks(Blocks { steps, bits, size, scales, zeros: c.rng.bool().then_some(zeros) })?;
    let (table, x, zero) =
        (c.graph.constant(table), c.input(&[rows, blocks * size])?, c.graph.single(DType::F32, 0));
    let (bias, block) = (c.graph.constant(c.noise(&[units])), c.pick(&[16, size]));
    let indices =
        Tensor::from_ints(TensorType::new(DType::I32, [5]), (0..5).map(|_| c.rng.i64(-1..=units as i64)));
    Ok(vec![
        dense_sums(x, table, bias, [zero; 2])?,
        c.perhaps_apart(c.graph.op(Op::RoundedDense { block }, &[x, table])?)?.plus(bias)?,
        table.take(0, c.given(indices)?)?.times(2)?,
    ])
}

#[test]
fn attention_is_what_it_means() {
    check(attention, "attention", &local_targets(), 32);
}

#[test]
fn tables_are_what_they_mean() {
    check(table, "table", &local_targets(), 16);
}

#[test]
#[ignore = "needs a cross compiler and QEMU"]
fn emulated_aarch64() {
    check(attention, "attention", &[Target::aarch64_neon()], 6);
    check(table, "table", &[Target::aarch64_neon(), Target::aarch64_dotprod()], 6);
}

#[test]
#[ignore = "needs a cross compiler and QEMU"]
fn emulated_microcontroller() {
    for (build, seed) in [(attention as Build, 0), (attention, 1), (table, 0)] {
        let case = case(seed, false, build);
        assert_near(
            &run(&case, &Target::cortex_m55(), Options::new()),
            &interpret(&case),
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn a_token_has_the_same_bits_alone_as_in_a_prompt() {
    let build: Build = |c| {
        let [queries, keys, values] = [4, 2, 2].map(|heads| c.input(&[1, heads, 90, 24]).unwrap());
        let op = Op::Attention {
            scale: 0.2.into(),
            cap: 0.0.into(),
            causal: true,
            window: 50,
            limited: false,
            zero_nans: false,
        };
        let prompt = Attending::default().attend(op.clone(), [queries, keys, values])?;
        let mut results = Vec::new();
        for (first, count) in [(0, 1), (70, 1), (33, 20)] {
            let past = c.given(Tensor::splat(TensorType::new(DType::I32, [1]), first as i64))?;
            let own = [queries, keys, values].map(|all| all.slice_axis(2, first, count).unwrap());
            let attending = Attending { past: Some([keys, values]), count: Some(past), bias: None };
            results.extend([attending.attend(op.clone(), own)?, prompt.slice_axis(1, first, count)?]);
        }
        Ok(results)
    };
    let outputs = run(&case(0, false, build), &Target::host(), Options::new());
    assert!(outputs.chunks(2).all(|both| both[0] == both[1]));
}

/// Attention as exporters write it, with the scale, the mask and the past in each of their places.
fn written_out<'g>(c: &mut Case<'g>) -> Result<Vec<Value<'g>>> {
    let ([batch, heads, tokens, size], past) = ([2, 3, c.pick(&[1, 19]), 8], c.pick(&[0, 6]));
    let (mut queries, length) = (c.heads([batch, heads, tokens, size])?, past + tokens);
    let [keys, values] = [(); 2].map(|()| {
        let parts = [past, tokens].map(|tokens| c.heads([batch, heads, tokens, size]).unwrap());
        c.graph.concat(&parts, 2).unwrap()
    });
    let (zero, scales_early) = (c.graph.single(DType::F32, 0), c.rng.bool());
    let product = |left, right| tosac_legalize::batch_sums(left, right, DType::F32, [zero; 2], Ok);
    if scales_early {
        queries = queries.times(0.3)?;
    }
    let mut scores = product(queries, keys.transpose(&[0, 1, 3, 2])?)?;
    if !scales_early {
        scores = scores.over(3)?;
    }
    let mask = c.input(&[batch, 1, 1, length])?.broadcast_to(&[batch, 1, tokens, length])?;
    scores = match c.rng.u8(..4) {
        0 => scores,
        1 => mask.plus(scores)?.unary(Op::float_clamp(f32::MIN.into(), f32::MAX.into()))?,
        2 => mask.greater(-1)?.select(scores, f32::MIN)?.times(0.5)?,
        _ => scores.plus(mask.greater(1)?.select(c.graph.scalar(DType::F32, 0), f64::NEG_INFINITY)?)?,
    };
    let largest = scores.unary(Op::ReduceMax { axis: 3, nan_mode: NanMode::Ignore })?;
    let powers = scores.minus(largest)?.unary(Op::Exp)?;
    let mut weights = if c.rng.bool() {
        powers.over(powers.sum(3)?)?
    } else {
        powers.times(powers.sum(3)?.unary(Op::Reciprocal)?)?
    };
    if c.rng.bool() {
        weights =
            weights.equal(weights)?.unary(Op::LogicalNot)?.select(c.graph.scalar(DType::F32, 0), weights)?;
    }
    Ok(vec![product(weights, values)?.transpose(&[0, 2, 1, 3])?])
}

#[test]
fn attention_is_found_where_it_is_written_out() {
    for seed in seeds(32, LONG) {
        let case = case(seed, false, written_out);
        let schedules = schedules(&case.0);
        assert!(
            schedules.len() <= 3 && schedules.last().unwrap() == "attention",
            "seed {seed}: {schedules:?}"
        );
        assert_near(&run(&case, &Target::host(), Options::new()), &interpret(&case), &format!("seed {seed}"));
    }
}

/// A layer norm, an RMS norm or a softmax.
fn rows<'g>(c: &mut Case<'g>) -> Result<Vec<Value<'g>>> {
    let shape = [c.pick(&[1, 2]), c.pick(&[1, 5, 18]), c.pick(&[32, 45, 200])];
    let (x, weights) = (c.input(&shape)?, c.input(&shape[2..])?);
    let mean = |x: Value<'g>| x.sum(2)?.over(shape[2] as f64);
    let normed = |x: Value<'g>| x.times(mean(x.times(x)?)?.plus(1e-5)?.unary(Op::Rsqrt)?)?.times(weights);
    Ok(vec![match c.rng.u8(..3) {
        0 => normed(x)?,
        1 => normed(x.minus(mean(x)?)?)?,
        _ => {
            let powers =
                x.minus(x.unary(Op::ReduceMax { axis: 2, nan_mode: NanMode::Ignore })?)?.unary(Op::Exp)?;
            powers.over(powers.sum(2)?)?
        }
    }])
}

#[test]
fn a_norm_is_one_pass() {
    check(rows, "pass", &local_targets(), 12);
    (0..12).for_each(|seed| assert_eq!(schedules(&case(seed, false, rows).0), ["pass"], "seed {seed}"));
}
