//! What the readers take, what they refuse, and what they say a graph needs.

use tosac_formats::tosa::{Export, Options, Source};
use tosac_formats::{mlir, tosa};
use tosac_interp::Interpreter;
use tosac_interp::random::{self, Case};
use tosac_ir::{Module, Result, Tensor};

fn load(text: &str) -> Result<Module> {
    mlir::load(text.as_bytes(), &Options::default())
}

/// Runs a module once for each row, and compares its outputs.
#[track_caller]
fn check_runs(module: Module, runs: &[(&[&str], &[&str])]) {
    let tensors = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<Tensor>>();
    let mut interpreter = Interpreter::new(module).unwrap();
    for (inputs, outputs) in runs {
        assert_eq!(interpreter.run(&tensors(inputs)).unwrap(), tensors(outputs));
    }
}

/// A function of one operator. An operand is a type, which makes it an input, or `value : type`.
fn single(operator: &str, operands: &[&str], attributes: &str, result: &str) -> Result<Module> {
    let (mut inputs, mut body, mut types) = (Vec::new(), String::new(), Vec::new());
    for (position, operand) in operands.iter().enumerate() {
        let (value, ty) = operand.split_once(" : ").unwrap_or(("", operand));
        let shape = ty.strip_suffix("xindex").map(|rank| format!("!tosa.shape<{rank}>"));
        let kind = if shape.is_some() { "const_shape" } else { "const" };
        types.push(shape.unwrap_or(format!("tensor<{ty}>")));
        match value {
            "" => inputs.push(format!("%{position}: tensor<{ty}>")),
            _ => {
                body += &format!(
                    "%{position} = tosa.{kind} values(dense<{value}> : tensor<{ty}>) : () -> {} ",
                    types[position]
                )
            }
        }
    }
    let names: Vec<String> = (0..operands.len()).map(|position| format!("%{position}")).collect();
    let (inputs, names, types) = (inputs.join(", "), names.join(", "), types.join(", "));
    load(&format!(
        "func.func @main({inputs}) -> tensor<{result}> {{ {body}
           %r = tosa.{operator} {names} {attributes} : ({types}) -> tensor<{result}>
           return %r : tensor<{result}> }}"
    ))
}

#[track_caller]
fn refused(module: Result<Module>, expected: &str) {
    let message = module.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn every_spelling_of_attributes_reads_alike() {
    let spellings = [
        "tosa.clamp %x {max_val = 2.0 : f32, min_val = 0xFF800000 : f32, nan_mode = IGNORE}",
        "tosa.clamp %x {max_val = 2.0 : f32, min_val = 0xFF800000 : f32, nan_mode = \"IGNORE\", their.own}",
        "tosa.clamp %x min_val(0xFF800000 : f32) max_val(2.000000e+00 : f32) nan_mode<IGNORE>",
        "\"tosa.clamp\"(%x) <{max_val = 2.0 : f32, min_val = 0xFF800000 : f32, nan_mode = #tosa.nan_mode<IGNORE>}>",
    ];
    for operation in spellings {
        let text = format!(
            "\u{feff}// A comment.\r\n#loc1 = loc(\"relu\"(#loc))\r\n!t = tensor<3xf32>\r\n\
             module {{ func.func @main(%x: !t loc(unknown)) -> !t {{ %y = {operation} : (!t) -> !t loc(#loc1)\r\n\
             return %y : !t }} }}"
        );
        assert!(mlir::is_mlir(text.as_bytes()));
        let module = load(&text).unwrap();
        assert_eq!(module.graph.nodes()[0].origin.as_ref().unwrap().name, "relu");
        check_runs(module, &[(&["f32[3](1, 3, NaN)"], &["f32[3](1, 2, -inf)"])]);
    }
}

#[test]
fn every_spelling_of_data_reads() {
    let rows = [
        ("[[1, 255], [0x10, -3]] : 2x2xi8", "i8[2,2](1, -1, 16, -3)"),
        ("\"0x0100FEFF\" : 2xi16", "i16[2](1, -2)"),
        ("\"0x0000803F\" : 3xf32", "f32[3](1)"),
        ("\"0x010E\" : 2xi4", "i4[2](1, -2)"),
        ("\"0xFEFFFFFFFFFF\" : 1xi48", "i48[1](-2)"),
        ("\"0x010001\" : 3xi1", "bool[3](1, 0, 1)"),
        ("\"0x05\" : 3xi1", "bool[3](1, 0, 1)"),
        ("[1.5, 0x7C00] : 2xf16", "f16[2](1.5, inf)"),
        ("true : i1", "bool[](1)"),
    ];
    for (literal, expected) in rows {
        let ty = literal.split_once(" : ").unwrap().1;
        check_runs(single("identity", &[literal], "", ty).unwrap(), &[(&[], &[expected])]);
    }
    let resource = r#"func.func @f() -> tensor<2xi16> {
          %0 = "tosa.const"() <{values = dense_resource<w> : tensor<2xi16>}> : () -> tensor<2xi16>
          return %0 : tensor<2xi16> }
        {-# dialect_resources: { builtin: { w: "0x0400000001000200" } } #-}"#;
    check_runs(load(resource).unwrap(), &[(&[], &["i16[2](1, 2)"])]);
}

#[test]
fn regions_may_use_outer_values_and_state_lasts() {
    let text = "!t = tensor<i32>
        module {
          tosa.variable @total = dense<100> : tensor<i32>
          func.func @main(%n: !t, %step: !t) -> !t {
            %zero = tosa.const values(dense<0> : tensor<i32>) : () -> !t
            %one = tosa.const values(dense<1> : tensor<i32>) : () -> !t
            %old = tosa.variable_read @total : !t
            %loop:2 = tosa.while_loop (%i = %n, %sum = %old) : (!t, !t) -> (!t, !t) {
              %more = tosa.greater %i, %zero : (!t, !t) -> tensor<i1>
              tosa.yield %more : tensor<i1>
            } do {
            ^bb0(%i: !t, %sum: !t):
              %last = tosa.equal %i, %one : (!t, !t) -> tensor<i1>
              %term = tosa.cond_if %last : tensor<i1> -> !t { tosa.yield %one : !t } else { tosa.yield %step : !t }
              %next = tosa.add %sum, %term : (!t, !t) -> !t
              %less = tosa.sub %i, %one : (!t, !t) -> !t
              tosa.yield %less, %next : !t, !t
            }
            tosa.variable_write @total, %loop#1 : !t
            return %loop#1 : !t
          }
        }";
    let runs: [(&[&str], &[&str]); 2] =
        [(&["i32[](3)", "i32[](10)"], &["i32[](121)"]), (&["i32[](2)", "i32[](5)"], &["i32[](127)"])];
    check_runs(load(text).unwrap(), &runs);
}

#[test]
fn a_dynamic_batch_is_one_unless_a_shape_is_given() {
    let text = r#"func.func @serve(%x: tensor<?x2x3x!quant.uniform<i8:f32, 0.5:-3>>) -> tensor<?x6xi8>
            attributes {tf.entry_function = {inputs = "image", outputs = "flat"}} {
          %s = tosa.const_shape {values = dense<[-1, 6]> : tensor<2xindex>} : () -> !tosa.shape<2>
          %y = tosa.reshape %x, %s : (tensor<?x2x3xi8>, !tosa.shape<2>) -> tensor<?x6xi8>
          return %y : tensor<?x6xi8> }"#;
    let result = |module: &Module| module.graph.ty(module.graph.outputs()[0]).to_string();
    let module = load(text).unwrap();
    assert_eq!((result(&module).as_str(), module.outputs[0].name.as_str()), ("i8[1,6]", "flat"));
    assert_eq!(module.inputs[0].quantization.as_ref().unwrap().zero_points, [-3]);
    let with = |name: &str| {
        mlir::load(text.as_bytes(), &Options { shapes: vec![(name.into(), vec![4, 2, 3])], function: None })
    };
    assert_eq!(result(&with("image").unwrap()), "i8[4,6]");
    refused(with("picture"), "a shape is given for \"picture\", but the inputs are [\"image\"]");
    refused(load(&text.replace("?x2x3x!", "?x?x3x!")), "input \"image\" is i8[?,?,3]; give it a shape");
}

fn rescale(input: &str, output: &str, zero_points: [i32; 2], flags: &str) -> Result<Module> {
    let [input_zp, output_zp] = [(zero_points[0], input), (zero_points[1], output)]
        .map(|(zp, ty)| format!("{zp} : 1x{}", ty.trim_start_matches('u')));
    let operands = [&format!("2x{input}"), "1073741824 : 1xi32", "30 : 1xi8", &input_zp, &output_zp];
    single(
        "rescale",
        &operands,
        &format!("scale32(true) rounding_mode<DOUBLE_ROUND> {flags}"),
        &format!("2x{output}"),
    )
}

#[test]
fn unsigned_ends_keep_their_type() {
    check_runs(
        rescale("ui8", "i8", [-128, 0], "input_unsigned(true)").unwrap(),
        &[(&["u8[2](0, 200)"], &["i8[2](-128, 72)"])],
    );
    check_runs(
        rescale("i8", "ui8", [0, -128], "output_unsigned(true)").unwrap(),
        &[(&["i8[2](-128, 72)"], &["u8[2](0, 200)"])],
    );
    refused(rescale("ui8", "i8", [0, 0], ""), "rescale reads u8, but input_unsigned is not set");
}

#[test]
fn indices_may_be_i64_as_arms_converter_writes_them() {
    let module = single("argmax", &["3xi8"], "axis(0)", "i64").unwrap();
    assert_eq!(tosa::requirements(&module, Source::Tosa).unwrap().to_string(), "PRO-INT, level 8K");
    check_runs(module, &[(&["i8[3](1, 7, 2)"], &["i64[](1)"])]);
}

#[test]
fn rules_that_only_tosa_has_show_their_numbers() {
    refused(rescale("i32", "i8", [5, 0], ""), "input_zp is 5; for i32 it must be 0");
    refused(
        rescale("i16", "i8", [5, 0], "input_unsigned(true)"),
        "input_zp is 5; for unsigned i16 it must be 0 or 32768",
    );
    refused(rescale("i48", "i8", [0, 0], ""), "an i48 input needs a 16-bit multiplier");
    refused(
        rescale("i8", "i32", [0, 0], "input_unsigned(true)"),
        "needs i8 or i16 on both sides, not i8 and i32",
    );
    refused(rescale("i8", "i8", [0, 0], "input_unsigned(true) output_unsigned(true)"), "are both set");
    refused(
        single("add", &["2xi8", "2xi8"], "", "2xi8"),
        "has this operator for i32, f16, bf16, f32, but not for i8",
    );
    refused(
        load("tosa.variable @v : tensor<0xi8> func.func @f() { return }"),
        "variable \"v\": i8[0] is empty",
    );
    refused(single("cast", &["2xf16"], "", "2xbf16"), "no cast from f16 to bf16");
    refused(single("abs", &["2x0xi32"], "", "2x0xi32"), "i32[2,0] is empty");
    refused(single("abs", &["1x1x1x1x1x1x1xi32"], "", "*xi32"), "has rank 7");
    refused(
        single("negate", &["2xi16", "3 : 1xi16", "0 : 1xi16"], "", "2xi16"),
        "input1_zp is 3; for i16 it must be 0",
    );
    refused(
        single(
            "max_pool2d",
            &["1x6x5x1xi8"],
            "kernel([3, 3]) stride([2, 2]) pad([0, 0, 0, 0])",
            "1x2x2x1xi8",
        ),
        "along the height, 6 - 1 + 0 + 0 - (3 - 1) * 1 = 3 is not a multiple of the stride, 2",
    );
    let resize = |scale, offset, border| {
        let shapes =
            [format!("{scale} : 4xindex"), format!("{offset} : 2xindex"), format!("{border} : 2xindex")];
        single("resize", &["1x4x4x1xi8", &shapes[0], &shapes[1], &shapes[2]], "mode<BILINEAR>", "*xi32")
    };
    refused(resize("[4096, 4096, 1, 1]", "0", "0"), "scale_y_n is 4096; the most is 2048");
    refused(resize("[1, 1, 1, 16]", "0", "0"), "scale_x_d is 16; it must be below 16 * 1");
    refused(resize("2", "-3", "0"), "offset_y is -3; expected -2 to 31");
    refused(resize("2", "0", "2"), "border_y is 2; expected -32 to 1");
    refused(resize("2", "0", "1"), "(4 - 1) * 2 - 0 + 1 = 7 is not a multiple of scale_y_d, 2");
}

#[test]
fn faults_of_the_text_name_their_line() {
    refused(
        single("abs", &["2xi32"], "", "3xi32"),
        "line 2: the result \"%r\" of abs is declared as i32[3], but is i32[2]",
    );
    refused(single("abs", &["2xi32"], "axis(1)", "2xi32"), "line 2: abs has no attribute \"axis\"");
    refused(
        single("reverse", &["2xi32"], "axis(-1)", "2xi32"),
        "axis is -1; expected an integer that is not negative",
    );
    refused(
        single("identity", &["[1, 2] : 3xi8"], "", "3xi8"),
        "line 1: the elements have the shape [2], but their type is i8[3]",
    );
    refused(single("identity", &["256 : i8"], "", "i8"), "\"256\" is not a number of type i8");
    refused(single("identity", &["1 : 2000000000xi8"], "", "*xi8"), "exceed the limit of 268435456 bytes");
    refused(single("identity", &["2xf8E4M3FN"], "", "*xi8"), "the element type f8E4M3FN is not supported");
    refused(
        load("func.func @main() -> tensor<i8> {\n return %0 : tensor<i8> }"),
        "\"%0\" is used, but nothing defines it",
    );
    refused(load("module {\n\n"), "line 3: expected an operation, found the end of the file");
    refused(load(&"module {".repeat(100_000)), "nest deeper than the limit");
    refused(
        load("func.func @a() { return } func.func @b() { return }"),
        "[\"a\", \"b\"]; choose one with --signature",
    );
    refused(mlir::load(b"ML\xefR\x0d", &Options::default()), "`tosa-opt MODEL.mlirbc -o MODEL.mlir`");
}

#[test]
fn unknown_operators_are_listed_together() {
    let text = r#"!t = tensor<f32>
        func.func @main(%x: !t) -> !t {
          %0 = "tfl.gelu"(%x) : (!t) -> !t
          %1 = tosa.custom %0 {operator_name = "Mish", domain_name = "acme", implementation_attrs = ""} : (!t) -> !t
          %2 = "tfl.gelu"(%1) : (!t) -> !t
          return %2 : !t }"#;
    refused(
        load(text),
        "no definition in TOSA 1.0:\n  custom operator \"Mish\" of \"acme\" (1)\n  tfl.gelu (2)",
    );
}

#[test]
fn requirements_follow_from_operators_and_types() {
    let needs =
        |module: Result<Module>| tosa::requirements(&module.unwrap(), Source::Tosa).unwrap().to_string();
    assert_eq!(needs(single("abs", &["2xf16"], "", "2xf16")), "PRO-FP, level 8K");
    assert_eq!(needs(single("cast", &["2xi8"], "", "2xbf16")), "PRO-FP, EXT-BF16, level 8K");
    assert_eq!(needs(rescale("i8", "i8", [0, 0], "")), "PRO-INT, EXT-DOUBLEROUND, level 8K");
    assert_eq!(
        needs(single("table", &["2xi16", "513xi16"], "", "2xi32")),
        "PRO-INT, EXT-DYNAMIC, EXT-INT16, level 8K"
    );
    let wide_pool = single(
        "max_pool2d",
        &["1x9000x1x1xi8"],
        "kernel([9000, 1]) stride([1, 1]) pad([0, 0, 0, 0])",
        "*xi8",
    );
    assert_eq!(needs(wide_pool), "PRO-INT, level none");
}

#[test]
fn damaged_files_give_errors_or_valid_modules() {
    let options = random::Options {
        steps: 2,
        max_extent: 3,
        max_channels: 3,
        dtypes: vec![tosac_ir::DType::I8],
        ..Default::default()
    };
    let mut refusals = 0;
    for seed in 0..6 {
        let export = Export::new(&Case::generate(seed, &options).module, Source::Other).unwrap();
        let readers = [tosa::load as fn(&[u8], &Options) -> Result<Module>, mlir::load];
        for (file, read) in
            [export.to_flatbuffer().unwrap(), export.to_mlir().into_bytes()].into_iter().zip(readers)
        {
            for position in (0..file.len()).step_by(file.len() / 60) {
                let mut changed = file.clone();
                changed[position] ^= 1 << (position % 8);
                for damaged in [&changed[..], &file[..position]] {
                    match read(damaged, &Options::default()) {
                        Ok(module) => module.verify().unwrap(),
                        Err(_) => refusals += 1,
                    }
                }
            }
        }
    }
    assert!(refusals > 1000, "{refusals}");
}
