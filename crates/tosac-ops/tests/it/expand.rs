//! Each expansion against the interpreter's own operator, which computes in f64.

use tosac_ir::{Builder, DType, Op, Tensor, TensorType};

const SPECIAL: [f64; 14] = {
    const INF: f64 = f64::INFINITY;
    [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 0.5, -0.5, 1e-44, INF, -INF, f64::NAN]
};

fn tensor(dtype: DType, values: Vec<f64>) -> Tensor {
    Tensor::from_floats(TensorType::new(dtype, [values.len()]), values)
}

/// Special values, a spread of all bit patterns, and a fine grid where most functions do their work.
fn samples() -> Vec<f64> {
    let patterns = (0..8_000_u32).map(|i| f64::from(f32::from_bits(i.wrapping_mul(0x9e37_79b1))));
    let grid = (-4_000..4_000).map(|i| f64::from(i).powi(3) * 1.7e-9);
    SPECIAL.into_iter().chain(patterns).chain(grid).collect()
}

/// The position of each element among the values of its type.
fn ordinals(tensor: &Tensor) -> Vec<i64> {
    let word = if tensor.dtype() == DType::F32 { DType::I32 } else { DType::I16 };
    let least = word.int_range().0;
    tensor.bitcast(word).ints().into_iter().map(|bits| if bits < 0 { least - bits } else { bits }).collect()
}

fn check(op: &Op, inputs: &[Tensor], allowed_steps: i64) {
    let mut builder = Builder::new();
    let operands: Vec<_> = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    let result = tosac_ops::expand(&mut builder, op, &operands).unwrap().unwrap();
    let graph = builder.finish(&[result]);
    assert!(graph.nodes().iter().all(|node| !tosac_ops::is_expanded(&node.op)));

    let found = crate::run(graph, inputs);
    let expected = tosac_interp::evaluate(op, &inputs.iter().collect::<Vec<_>>()).unwrap().remove(0);
    for (i, (a, b)) in ordinals(&found).into_iter().zip(ordinals(&expected)).enumerate() {
        let (found, expected) = (found.get(i).as_float(), expected.get(i).as_float());
        let close = (a - b).abs() <= allowed_steps && found.is_sign_negative() == expected.is_sign_negative();
        assert!(
            if expected.is_nan() { found.is_nan() } else { close && !found.is_nan() },
            "{} of {:?} in {} is {found:e}, not {expected:e}",
            op.name(),
            inputs.iter().map(|input| input.get(i).as_float()).collect::<Vec<_>>(),
            inputs[0].dtype(),
        );
    }
}

#[test]
fn unary_operators_are_within_a_few_steps_of_the_rounded_result() {
    let bounds = [
        (Op::Cos, 2),
        (Op::Erf, 2),
        (Op::Exp, 1),
        (Op::Log, 1),
        (Op::Reciprocal, 0),
        (Op::Rsqrt, 1),
        (Op::Sigmoid, 2),
        (Op::Sin, 2),
        (Op::Tanh, 2),
    ];
    for (op, steps) in bounds {
        check(&op, &[tensor(DType::F32, samples())], steps);
        check(&op, &[tensor(DType::F16, samples())], 1);
        check(&op, &[tensor(DType::BF16, samples())], 1);
    }
}

#[test]
fn pow_has_the_special_values_of_c_and_stays_accurate_near_overflow() {
    let special = SPECIAL.into_iter().flat_map(|base| SPECIAL.map(|exponent| (base, exponent)));
    let aimed = samples()
        .into_iter()
        .zip((-104..90).cycle())
        .map(|(x, log)| (x.abs(), f64::from(log) / x.abs().ln()));
    let (bases, exponents) = special.chain(aimed).unzip();
    check(&Op::Pow, &[tensor(DType::F32, bases), tensor(DType::F32, exponents)], 2);
}

#[test]
fn a_primitive_operator_is_left_alone() {
    let mut builder = Builder::new();
    let x = builder.input(TensorType::new(DType::F32, [2])).unwrap();
    assert_eq!(tosac_ops::expand(&mut builder, &Op::Add, &[x, x]), Ok(None));
    assert!(builder.graph().nodes().is_empty());
}
