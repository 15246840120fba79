//! Each rewrite on the smallest graph that shows it. Both graphs also run in the interpreter.

use expect_test::{Expect, expect};
use tosac_interp::Interpreter;
use tosac_interp::random::{Case, Options};
use tosac_ir::{Graph, Module, Tensor};

fn check(text: &str, expected: Expect) {
    let before: Graph = text.parse().unwrap();
    let after = tosac_opt::simplify(&before).unwrap();
    expected.assert_eq(&after.to_string());
    let mut rng = fastrand::Rng::with_seed(0);
    let noise = |ty: tosac_ir::TensorType| {
        Tensor::from_ints(ty.clone(), (0..ty.elements()).map(|_| rng.i64(-100..100)))
    };
    let inputs: Vec<Tensor> = before.types(before.inputs()).into_iter().map(noise).collect();
    let [before, after] =
        [before, after].map(|graph| Interpreter::new(Module::new(graph)).unwrap().run(&inputs).unwrap());
    assert_eq!(before, after);
}

#[test]
fn constants_fold() {
    check(
        "graph(%x: i32[2]) { %c = add i32[2](1, 2), i32[1](10)  %y = sub %x, %c  return %y }",
        expect![[r#"
            graph(%arg0: i32[2]) {
              %0 = sub %arg0, i32[2](11, 12) : i32[2]
              return %0
            }
        "#]],
    );
}

#[test]
fn transposes_around_element_wise_work_cancel() {
    check(
        "graph(%x: i32[1,2,3,4]) {
           %a = transpose %x {perms = [0, 3, 1, 2]}
           %b = add %a, i32[1,4,1,1](1, 2, 3, 4)
           %c = abs %b
           %y = transpose %c {perms = [0, 2, 3, 1]}
           return %y
         }",
        expect![[r#"
            graph(%arg0: i32[1,2,3,4]) {
              %0 = add %arg0, i32[1,1,1,4](1, 2, 3, 4) : i32[1,2,3,4]
              %1 = abs %0 : i32[1,2,3,4]
              return %1
            }
        "#]],
    );
}

const CONVOLUTION: &str = "conv2d %p, i8[1,2,2,1](1, 2, 3, 4), i32[1](0), i8[1](-5), i8[1](0) \
                           {pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1], acc_type = i32}";

#[test]
fn padding_with_the_zero_point_joins_the_convolution() {
    check(
        &format!(
            "graph(%x: i8[1,3,3,1]) {{ %p = pad %x, shape[8](0,0,1,0,0,1,0,0), i8[1](-5)  %y = {CONVOLUTION}  return %y }}"
        ),
        expect![[r#"
            graph(%arg0: i8[1,3,3,1]) {
              %0 = conv2d %arg0, i8[1,2,2,1](1, 2, 3, 4), i32[1](0), i8[1](-5), i8[1](0) {pad = [1, 0, 0, 1], stride = [1, 1], dilation = [1, 1], acc_type = i32} : i32[1,3,3,1]
              return %0
            }
        "#]],
    );
}

#[test]
fn padding_with_another_value_stays() {
    check(
        &format!(
            "graph(%x: i8[1,3,3,1]) {{ %p = pad %x, shape[8](0,0,1,0,0,1,0,0), i8[1](0)  %y = {CONVOLUTION}  return %y }}"
        ),
        expect![[r#"
            graph(%arg0: i8[1,3,3,1]) {
              %0 = pad %arg0, shape[8](0, 0, 1, 0, 0, 1, 0, 0), i8[1](0) : i8[1,4,4,1]
              %1 = conv2d %0, i8[1,2,2,1](1, 2, 3, 4), i32[1](0), i8[1](-5), i8[1](0) {pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1], acc_type = i32} : i32[1,3,3,1]
              return %1
            }
        "#]],
    );
}

#[test]
fn sums_over_neighbouring_axes_become_one() {
    check(
        "graph(%x: i32[1,2,3,4]) { %a = reduce_sum %x {axis = 1}  %y = reduce_sum %a {axis = 2}  return %y }",
        expect![[r#"
            graph(%arg0: i32[1,2,3,4]) {
              %0 = reshape %arg0, shape[3](1, 6, 4) : i32[1,6,4]
              %1 = reduce_sum %0 {axis = 1} : i32[1,1,4]
              %2 = reshape %1, shape[4](1, 1, 1, 4) : i32[1,1,1,4]
              return %2
            }
        "#]],
    );
}

#[test]
fn an_argmax_of_bytes_is_one_maximum() {
    check(
        "graph(%x: i8[6,3]) { %y = argmax %x {axis = 1}  return %y }",
        expect![[r#"
        graph(%arg0: i8[6,3]) {
          %0 = cast %arg0 {to = i32} : i32[6,3]
          %1 = logical_left_shift %0, i32[1,1](2) : i32[6,3]
          %2 = add %1, i32[1,3](2, 1, 0) : i32[6,3]
          %3 = reduce_max %2 {axis = 1} : i32[6,1]
          %4 = bitwise_and %3, i32[1,1](3) : i32[6,1]
          %5 = sub i32[1,1](2), %4 : i32[6,1]
          %6 = reshape %5, shape[1](6) : i32[6]
          return %6
        }
    "#]],
    );
}

#[test]
fn random_integer_graphs_keep_their_results() {
    for seed in 0..150 {
        let case = Case::generate(seed, &Options { max_channels: 9, ..Options::default().integer_only() });
        let graph = tosac_opt::simplify(&case.module.graph).unwrap();
        let mut interpreter = Interpreter::new(Module { graph, ..case.module }).unwrap();
        for run in &case.runs {
            run.check(&interpreter.run(&run.inputs).unwrap())
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
    }
}

#[test]
fn a_byte_times_its_own_table_is_one_table() {
    let entries: Vec<String> = (0..256).map(|at| (at * 37 % 201 - 100).to_string()).collect();
    let text = format!(
        "graph(%x: i8[200]) {{
           %gate = table %x, i8[256]({})
           %product = mul %x, %gate, i8[1](0)
           %y = rescale %product, i32[1](1300000000), i8[1](37), i32[1](0), i8[1](-7)
               {{to = i8, scale32 = true, rounding = double}}
           return %y
         }}",
        entries.join(", ")
    );
    check(
        &text,
        expect![[r#"
        graph(%arg0: i8[200]) {
          %0 = const {value = i8[256](114, 69, 24, -20, -63, -106, 84, 41, ...)}
          %1 = table %arg0, %0 : i8[200]
          return %1
        }
    "#]],
    );
}

const LIMIT: &str = "{min = -3.4028234663852886e38, max = 3.4028234663852886e38}";

/// The bounds of each clamp that is left. The graph's results must not change for any mix of edge values.
fn limits_left(text: &str) -> Vec<[f32; 2]> {
    let before: Graph = text.replace("LIMIT", LIMIT).parse().unwrap();
    let after = tosac_opt::simplify(&before).unwrap();
    let edges = [f32::INFINITY, f32::MAX, 2e38, 1e31, 7.0, 0.5, 0.0];
    let (mut rng, graphs) = (fastrand::Rng::with_seed(0), [before, after]);
    let mut interpreters = graphs.clone().map(|graph| Interpreter::new(Module::new(graph)).unwrap());
    for _ in 0..300 {
        let noise = |ty: tosac_ir::TensorType| {
            let mut edge = || f64::from(rng.choice(edges).unwrap()) * if rng.bool() { 1.0 } else { -1.0 };
            Tensor::from_floats(ty.clone(), (0..ty.elements()).map(|_| edge()))
        };
        let inputs: Vec<Tensor> = graphs[0].types(graphs[0].inputs()).into_iter().map(noise).collect();
        let [want, got] =
            interpreters.each_mut().map(|it| format!("{:?}", it.run(&inputs).unwrap()[0].floats()));
        assert_eq!(want, got, "for {inputs:?}");
    }
    let bounds = |node: &tosac_ir::Node| match node.op {
        tosac_ir::Op::Clamp { min, max, .. } => Some([min, max].map(|bound| bound.as_float() as f32)),
        _ => None,
    };
    graphs[1].nodes().iter().filter_map(bounds).collect()
}

#[test]
fn a_limit_that_nothing_reaches_goes() {
    let layer = "graph(%x: f32[1,1,1,2]) {
        %a = clamp %x {min = 0.0, max = 6.0}
        %b = conv2d %a, f32[1,1,1,2](WEIGHT, -3.0), f32[1](1.0), f32[1](0.0), f32[1](0.0)
            {pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1], acc_type = f32}
        %y = clamp %b LIMIT
        return %y
    }";
    assert_eq!(limits_left(&layer.replace("WEIGHT", "2.0")), [[0.0, 6.0]]);
    assert_eq!(limits_left(&layer.replace("WEIGHT", "1e38")), [[0.0, 6.0], [f32::MIN, f32::MAX]]);
}

#[test]
fn a_limit_that_no_user_sees_goes() {
    let residual = "graph(%x: f32[4], %skip: f32[4]) {
        %a = clamp %x LIMIT
        %b = clamp %skip {min = LEAST, max = 3.4028234663852886e38}
        %c = add %a, %b
        %y = clamp %c {min = 0.0, max = 3.4028234663852886e38}
        return %y
    }";
    assert_eq!(limits_left(&residual.replace("LEAST", "0.0")), [[0.0, f32::MAX]; 2]);
    let both_signs = limits_left(&residual.replace("LEAST", "-3.4028234663852886e38"));
    assert_eq!(both_signs, [[f32::NEG_INFINITY, f32::MAX], [f32::NEG_INFINITY, f32::MAX], [0.0, f32::MAX]]);
}

#[test]
fn a_limit_before_a_product_stays() {
    let text = "graph(%x: f32[4]) { %a = clamp %x LIMIT  %b = mul %a, f32[1](0.5), i8[1](0)  %y = clamp %b LIMIT  return %y }";
    assert_eq!(limits_left(text), [[f32::MIN, f32::MAX]]);
}

#[test]
fn a_limit_is_the_largest_number_of_the_layers_own_type() {
    use tosac_ir::{DType, Op};
    let strip = |min, max, dtype| tosac_opt::without_limits(&Op::float_clamp(min, max), Some(dtype));
    assert_eq!(strip(f32::MIN.into(), f32::MAX.into(), DType::F32), None);
    assert_eq!(strip(-65504.0, 65504.0, DType::F16), None);
    assert_eq!(strip(0.0, 65504.0, DType::F16), Some(Op::float_clamp(0.0, f64::INFINITY)));
    assert_eq!(strip(0.0, 65504.0, DType::F32), Some(Op::float_clamp(0.0, 65504.0)));
}
