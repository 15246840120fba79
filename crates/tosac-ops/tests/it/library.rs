use std::collections::HashSet;

use tosac_ir::{Builder, DType, Tensor, TensorType};
use tosac_ops::{Argument, apply, functions, module};

fn evaluate(spec: &str, dtype: DType, inputs: &[&[f64]]) -> Vec<f64> {
    let ty = TensorType::new(dtype, [inputs[0].len()]);
    let graph = module(spec, Some(dtype), |_| ty.shape.clone()).unwrap().graph;
    let inputs: Vec<_> =
        inputs.iter().map(|values| Tensor::from_floats(ty.clone(), values.to_vec())).collect();
    crate::run(graph, &inputs).floats()
}

fn error(spec: &str, dtype: DType) -> String {
    module(spec, Some(dtype), |_| vec![3]).unwrap_err().to_string()
}

#[test]
fn every_function_builds_for_every_type_that_it_lists() {
    for function in functions() {
        for &dtype in function.dtypes {
            let built = module(function.name, Some(dtype), |_| vec![2, 4]);
            built.unwrap_or_else(|error| panic!("{dtype}: {error}")).verify().unwrap();
        }
    }
}

#[test]
fn names_and_aliases_are_unique() {
    let mut seen = HashSet::new();
    for name in functions().flat_map(|function| function.aliases.iter().chain([&function.name])) {
        assert!(seen.insert(name), "{name} appears twice");
    }
}

#[test]
fn a_spec_sets_parameters_and_scalar_operands() {
    assert_eq!(evaluate("leaky_relu, negative_slope=0.25", DType::BF16, &[&[-8.0, 3.0]]), [-2.0, 3.0]);
    assert_eq!(evaluate("clip,min=-inf,max=5", DType::I8, &[&[-128.0, 9.0]]), [-128.0, 5.0]);
    assert_eq!(evaluate("cast,to=uint8", DType::F32, &[&[2.9, -1.0, 1e9, f64::NAN]]), [2.0, 0.0, 255.0, 0.0]);
}

#[test]
fn integer_division_covers_the_ends_of_the_range() {
    let (min, max) = (f64::from(i32::MIN), f64::from(u32::MAX));
    let signed: [&[f64]; 2] = [&[min, -7.0, 7.0], &[-1.0, 2.0, 0.0]];
    assert_eq!(evaluate("floor_divide", DType::I32, &signed), [min, -4.0, 0.0]);
    assert_eq!(evaluate("remainder", DType::I32, &signed), [0.0, 1.0, 0.0]);
    let unsigned: [&[f64]; 2] = [&[max, max, max - 1.0], &[1.0, max, max]];
    assert_eq!(evaluate("floor_divide", DType::U32, &unsigned), [max, 1.0, 0.0]);
}

#[test]
fn a_bad_spec_says_what_is_wrong() {
    let cases = [
        ("gelo", DType::F32, "similar ones are gelu, gelu_tanh, bias_gelu"),
        ("exp", DType::I8, "exp: i8 is not supported; expected f32, f16, bf16"),
        ("elu,beta=1", DType::F32, "elu: no parameter is called \"beta\"; it has x, alpha"),
        ("elu,alpha", DType::F32, "expected NAME=VALUE"),
        ("elu,alpha=one", DType::F32, "`alpha` is \"one\"; expected a number"),
        ("elu,alpha=1,alpha=2", DType::F32, "given twice"),
        ("add,b=256", DType::U8, "256 is not a value of u8"),
        ("add,b=0.5", DType::I32, "0.5 is not a value of i32"),
        ("add,a=1,b=2", DType::I32, "at least one argument must be a tensor"),
        ("polygamma,n=11", DType::F32, "expected an integer from 0 to 10"),
        ("glu", DType::F32, "cannot be halved"),
        ("tril", DType::F32, "at least two axes"),
        ("cast,to=f64", DType::F32, "unknown element type"),
    ];
    for (spec, dtype, expected) in cases {
        let message = error(spec, dtype);
        assert!(message.contains(expected), "{spec}: {message}");
    }
}

#[test]
fn operands_must_share_a_type_and_broadcast() {
    let mut builder = Builder::new();
    let mut input =
        |dtype, shape: &[usize]| Argument::from(builder.input(TensorType::new(dtype, shape)).unwrap());
    let (matrix, row) = (input(DType::F16, &[2, 3]), input(DType::Bool, &[3]));
    let (bytes, pair) = (input(DType::I8, &[3]), input(DType::F16, &[2]));

    let product = apply(&mut builder, "mul", &[row, matrix]).unwrap();
    assert_eq!(builder.ty(product).to_string(), "f16[2,3]");
    let mut message = |other| apply(&mut builder, "add", &[matrix, other]).unwrap_err().to_string();
    assert_eq!(message(bytes), "add: `a` is f16 but `b` is i8; cast one of them");
    assert!(message(pair).contains("do not broadcast"));
}
