//! Export gives strict TOSA that reads back, in both formats, and computes what the module did.

use tosac_formats::tosa::{Change, Export, Options, Source};
use tosac_formats::{mlir, tosa};
use tosac_interp::random::{self, Case};
use tosac_interp::{Interpreter, evaluate};
use tosac_ir::{Builder, DType, Module, Op, Tensor, TensorType};

fn is_long(dtype: DType) -> bool {
    matches!(dtype, DType::I48 | DType::I64)
}

fn cast(tensor: &Tensor, to: DType) -> Tensor {
    evaluate(&Op::Cast { to }, &[tensor]).unwrap().remove(0)
}

/// The module with each long input and output as two `i32` halves, so that all their bits cross TOSA's ends.
fn with_halved_ends(module: &Module) -> tosac_ir::Result<Module> {
    let (graph, mut builder) = (&module.graph, Builder::new());
    let shift = builder.scalar(DType::I64, 32, 0);
    let mut inputs = Vec::new();
    for ty in graph.types(graph.inputs()) {
        if !is_long(ty.dtype) {
            inputs.push(builder.input(ty)?);
            continue;
        }
        let (low, high) =
            (builder.input(ty.with_dtype(DType::U32))?, builder.input(ty.with_dtype(DType::I32))?);
        let (low, high) = (builder.cast(low, DType::I64)?, builder.cast(high, DType::I64)?);
        let high = builder.binary(Op::LogicalLeftShift, high, shift)?;
        let whole = builder.binary(Op::BitwiseOr, low, high)?;
        inputs.push(builder.cast(whole, ty.dtype)?);
    }
    let mut outputs = Vec::new();
    for output in builder.inline(graph, &inputs)? {
        if !is_long(builder.ty(output).dtype) {
            outputs.push(output);
            continue;
        }
        let whole = builder.cast(output, DType::I64)?;
        let high = builder.binary(Op::LogicalRightShift, whole, shift)?;
        outputs.extend([builder.cast(whole, DType::I32)?, builder.cast(high, DType::I32)?]);
    }
    Ok(Module { variables: module.variables.clone(), ..Module::new(builder.finish(&outputs)) })
}

/// Runs an export of [`with_halved_ends`] on the original inputs, and gives outputs of the original types.
fn run_halved(interpreter: &mut Interpreter, inputs: &[Tensor], outputs: &[Tensor]) -> Vec<Tensor> {
    let halves = |input: &Tensor| match is_long(input.dtype()) {
        true => [0, 32]
            .map(|shift| Tensor::from_ints(input.ty().clone(), input.ints().iter().map(|v| v >> shift)))
            .to_vec(),
        false => vec![input.clone()],
    };
    let types = interpreter.module().graph.types(interpreter.module().graph.inputs());
    let inputs: Vec<Tensor> =
        inputs.iter().flat_map(halves).zip(types).map(|(input, ty)| cast(&input, ty.dtype)).collect();
    let mut results = interpreter.run(&inputs).unwrap().into_iter();
    let whole = |expected: &Tensor| {
        let first = results.next().unwrap();
        if !is_long(expected.dtype()) {
            return cast(&first, expected.dtype());
        }
        let pairs = first.ints().into_iter().zip(results.next().unwrap().ints());
        Tensor::from_ints(expected.ty().clone(), pairs.map(|(low, high)| high << 32 | low & 0xffff_ffff))
    };
    outputs.iter().map(whole).collect()
}

/// Returns how many of the cases exported with no note that results may change, and so were compared.
fn check_random(seeds: u64, options: &random::Options) -> u64 {
    let mut compared = 0;
    for seed in 0..seeds {
        let case = Case::generate(seed, options);
        let export = match Export::new(&with_halved_ends(&case.module).unwrap(), Source::Other) {
            Ok(export) => export,
            Err(error) => {
                assert!(error.to_string().contains("cannot express avg_pool2d"), "seed {seed}: {error}");
                continue;
            }
        };
        let from_binary = tosa::load(&export.to_flatbuffer().unwrap(), &Options::default());
        let from_text = mlir::load(export.to_mlir().as_bytes(), &Options::default());
        let loaded = [from_binary, from_text]
            .map(|module| module.unwrap_or_else(|error| panic!("seed {seed}: {error}")));
        let harmless = [None, Some(Change::DroppedChecks), Some(Change::NanBits)];
        // Suppression's quotients are corrected, and are only compared with a threshold.
        let is_exact = |text: &str| {
            text.contains("instead of")
                || options.style == random::Style::Ordered && text.contains("division")
        };
        if export.notes().iter().any(|note| !harmless.contains(&note.change) && !is_exact(&note.text)) {
            continue;
        }
        compared += 1;
        for module in loaded {
            let mut interpreter = Interpreter::new(module).unwrap();
            for run in &case.runs {
                let verdict = run.check(&run_halved(&mut interpreter, &run.inputs, &run.expected));
                verdict.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{}", case.module));
            }
        }
    }
    compared
}

fn small() -> random::Options {
    random::Options { steps: 3, max_extent: 5, max_channels: 5, ..random::Options::default() }
}

#[test]
fn random_integer_graphs_keep_their_bits() {
    assert!(check_random(200, &small().integer_only()) >= 190);
}

#[test]
fn random_graphs_with_floats_keep_their_results() {
    assert!(check_random(150, &small()) >= 125);
}

#[test]
fn operators_that_go_step_by_step_become_loops() {
    assert!(check_random(25, &random::Options { style: random::Style::Ordered, steps: 2, ..small() }) >= 20);
}

fn export(text: &str) -> tosac_ir::Result<Export> {
    Export::new(&text.parse().unwrap(), Source::Other)
}

#[test]
fn changes_of_type_and_of_result_are_noted() {
    let text = r#"graph(%x: u8[2], %y: f32[2]) {
        %index = cast %x {to = i64}
        %ratio = div %y, %y
        %positive = greater %y, f32[1](0.0)
        assert %positive {message = "y must be positive"}
        %halves = div %y, f32[1](2.0)
        %sum = add %index, %index
        return %index, %ratio, %halves, %sum
    }"#;
    assert_eq!(
        export(text).unwrap().notes().iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "input \"input0\" is i8 instead of u8, with the same bits",
            "float-rounding: a division becomes a product with a reciprocal, so the last bit may differ",
            "dropped-checks: a check at run time is left out: y must be positive",
            "output \"output0\" is i32 instead of i64, with the same values",
            "narrow-integers: output \"output3\" is i32 instead of i64; its values must fit",
        ],
    );
}

#[test]
fn what_tosa_cannot_hold_is_refused() {
    let refusal = |text| export(text).unwrap_err().to_string();
    assert_eq!(
        refusal("graph(%x: f32[0]) { return %x }"),
        "input \"input0\" is f32[0], but TOSA has no empty tensors"
    );
    assert!(refusal("graph(%x: f32[1,1,1,1,1,1,2]) { return %x }").ends_with("and rank 6"));
}

#[test]
fn only_what_did_not_come_from_tosa_is_guarded() {
    let module =
        "graph(%x: i32[2], %n: i32[2]) { %y = logical_left_shift %x, %n return %y }".parse().unwrap();
    let nodes = |source| Export::new(&module, source).unwrap().module().graph.nodes().len();
    assert_eq!(nodes(Source::Tosa), 1);
    assert!(nodes(Source::Other) > 1);
}

#[test]
fn a_window_that_lies_wholly_on_padding_is_kept() {
    let text = "graph(%x: i8[1,1,1,1]) {
        %y = conv2d %x, i8[1,1,1,1](2), i32[1](7), i8[1](0), i8[1](0)
            {pad = [2, 0, 0, 0], stride = [4, 1], dilation = [1, 1], acc_type = i32}
        return %y
    }";
    let mut interpreter = Interpreter::new(export(text).unwrap().module().clone()).unwrap();
    assert_eq!(
        interpreter.run(&["i8[1,1,1,1](5)".parse().unwrap()]).unwrap(),
        ["i32[1,1,1,1](7)".parse().unwrap()]
    );
}

#[test]
fn awkward_names_survive_both_formats() {
    let mut builder = Builder::new();
    let input = builder.input(TensorType::new(DType::I8, [2])).unwrap();
    let mut module = Module::new(builder.finish(&[input, input]));
    module.inputs[0].name = "a \"b\" \\ \n} // é".into();
    module.outputs.iter_mut().for_each(|port| port.name = "same".into());
    let export = Export::new(&module, Source::Other).unwrap();
    let from_binary = tosa::load(&export.to_flatbuffer().unwrap(), &Options::default()).unwrap();
    for loaded in [from_binary, mlir::load(export.to_mlir().as_bytes(), &Options::default()).unwrap()] {
        assert_eq!(loaded.inputs, module.inputs);
        assert_eq!([&loaded.outputs[0].name, &loaded.outputs[1].name], ["same", "same_2"]);
    }
}

/// Runs a graph and its export on the same inputs, which must give the same bits.
#[track_caller]
fn check_bits(text: &str, inputs: &[Tensor]) {
    let modules = [text.parse().unwrap(), export(text).unwrap().module().clone()];
    let [expected, found] =
        modules.map(|module: Module| Interpreter::new(module).unwrap().run(inputs).unwrap());
    for (expected, found) in expected.iter().zip(found) {
        for at in 0..expected.elements() {
            let (expected, found) = (expected.get(at), found.get(at));
            let both_nan = expected.as_float().is_nan() && found.as_float().is_nan();
            assert!(expected == found || both_nan, "{found} at {at}; expected {expected}");
        }
    }
}

#[test]
fn floats_and_their_bits_convert_both_ways() {
    for (float, int) in [(DType::F16, DType::I16), (DType::BF16, DType::I16), (DType::F32, DType::I32)] {
        // Every sign and exponent, with fractions that include none.
        let patterns = (0..4096_i64).map(|top| (top << (int.bits() - 12)) + top % 3);
        let bits = Tensor::from_ints(TensorType::new(int, [4096]), patterns);
        let numbers = bits.bitcast(float).floats().into_iter().map(|x| if x.is_nan() { f64::NAN } else { x });
        let numbers = Tensor::from_floats(bits.ty().with_dtype(float), numbers);
        let text = format!(
            "graph(%b: {int}[4096], %f: {float}[4096]) {{
                %x = bitcast %b {{to = {float}}}  %y = bitcast %f {{to = {int}}}  return %x, %y }}"
        );
        check_bits(&text, &[bits, numbers]);
    }
}

#[test]
fn a_power_takes_any_arguments() {
    let values = "0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, inf, -inf, NaN";
    let inputs = ["13,1", "1,13"].map(|shape| format!("f32[{shape}]({values})").parse().unwrap());
    check_bits("graph(%x: f32[13,1], %y: f32[1,13]) { %z = pow %x, %y  return %z }", &inputs);
}

#[test]
fn quotients_and_roots_that_decide_integers_are_corrected() {
    let ty = TensorType::new(DType::F32, [5000]);
    let inputs =
        [1.37, 0.0113].map(|step| Tensor::from_floats(ty.clone(), (0..5000).map(|i| f64::from(i) * step)));
    let text = "graph(%x: f32[5000], %y: f32[5000]) {
        %quotient = div %x, %y  %root = sqrt %x  %decision = greater %quotient, %root
        return %quotient, %root, %decision
    }";
    check_bits(text, &inputs);
}
