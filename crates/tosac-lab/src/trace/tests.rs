use tosac_interp::Interpreter;
use tosac_interp::random::{Case, Options};
use tosac_ir::{Builder, DType, Module, Op, Origin, Tensor, TensorType};

use super::*;

/// Exports and imports each configuration, rebuilds it, and traces the result.
#[test]
fn a_rebuilt_configuration_traces_to_the_same_hash() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut operators = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let mut trace = Trace::default();
        for configuration in configurations(&Case::generate(seed, &Options::default()).module).unwrap() {
            trace.insert(configuration, "model", 1);
        }
        write_json(&trace, std::fs::File::create(file.path()).unwrap()).unwrap();
        let imported = read_json(file.path()).unwrap();
        assert_eq!(imported, trace, "seed {seed}");
        for Traced { configuration, .. } in imported.iter() {
            let again = configurations(&configuration.module().unwrap()).unwrap();
            let trees: Vec<_> = again.iter().map(|it| (&it.hash, &it.arguments)).collect();
            assert_eq!(trees, [(&configuration.hash, &configuration.arguments)], "seed {seed}");
            operators.insert(configuration.operator.clone());
        }
    }
    assert!(operators.len() > 20, "{operators:?}");
}

/// One source operator: `(x + weights)` limited to `0..=limit`, with its weights stored as f16.
fn layer(weights: [f64; 4], limit: f64) -> Configuration {
    let origin =
        |index, operator: &str| Some(Origin { index, operator: operator.into(), name: "n".into() }.into());
    let mut builder = Builder::new();
    let x = builder.input(TensorType::new(DType::F32, [4])).unwrap();
    builder.set_origin(origin(0, "DEQUANTIZE"));
    let stored = builder.constant(Tensor::from_floats(TensorType::new(DType::F16, [4]), weights));
    let weights = builder.cast(stored, DType::F32).unwrap();
    builder.set_origin(origin(1, "ADD"));
    let sum = builder.op(Op::Add, &[x, weights]).unwrap();
    let result = builder.op(Op::float_clamp(0.0, limit), &[sum]).unwrap();
    let [only] = configurations(&Module::new(builder.finish(&[result]))).unwrap().try_into().unwrap();
    only
}

#[test]
fn attributes_are_part_of_the_identity_and_weights_are_not() {
    let original = layer([1.0, 2.0, 3.0, 4.0], 6.0);
    assert_eq!(original.hash, layer([9.0, 8.0, 7.0, 7.0], 6.0).hash);
    let other = layer([1.0, 2.0, 3.0, 4.0], f64::INFINITY);
    let found = difference::differences(&original.arguments, &other.arguments);
    assert_eq!(found.iter().map(|it| it.field.as_str()).collect::<Vec<_>>(), ["clamp.attributes.max"]);

    let zeros = Tensor::zeros(TensorType::new(DType::F32, [4]));
    let drawn = Interpreter::new(original.module().unwrap()).unwrap().run(&[zeros]).unwrap()[0].floats();
    assert!(
        drawn[0] == 1.0 && drawn[3] == 4.0 && drawn.iter().all(|it| (1.0..=4.0).contains(it)),
        "{drawn:?}"
    );
}

#[test]
fn a_damaged_recipe_is_an_error_that_names_its_place() {
    let damaged = |pointer: &str, value: serde_json::Value| {
        let mut configuration = layer([1.0, 2.0, 3.0, 4.0], 6.0);
        *configuration.arguments.pointer_mut(pointer).unwrap() = value;
        format!("{:#}", configuration.module().unwrap_err())
    };
    assert!(damaged("/steps/1/input", "step7".into()).contains("in step1: in input: no earlier value"));
    assert!(damaged("/steps/0/input2/weights", 5.into()).contains("not described"));
    assert!(damaged("/inputs/0/shape", [1_u64 << 40].into()).contains("too large"));
    assert!(damaged("/steps/0/op", "launch".into()).contains("no operator"));
}
