//! The generator reaches everything, and its checks can fail.

use std::collections::BTreeSet;

use tosac_interp::Interpreter;
use tosac_interp::random::{Case, Options, Style};
use tosac_ir::{DType, Module, Op, Tensor};

fn cases(count: u64, options: Options) -> impl Iterator<Item = Case> {
    (0..count).map(move |seed| Case::generate(seed, &options))
}

#[test]
fn every_operator_and_type_appears() {
    let (mut names, mut dtypes) = (BTreeSet::new(), BTreeSet::new());
    for case in cases(400, Options::default())
        .chain(cases(10, Options { style: Style::Ordered, ..Options::default() }))
    {
        case.module.graph.walk(&mut |graph, node| {
            names.insert(node.op.name());
            dtypes.extend(node.outputs.iter().map(|&value| graph.ty(value).dtype));
        });
    }
    // Their operands must fit each other, so they have generators of their own in tosac's `transformers` tests.
    names.extend(["attention", "rounded_dense"]);
    assert_eq!(names, Op::NAMES.iter().copied().collect());
    assert_eq!(dtypes, DType::ALL.into());
}

#[test]
fn integer_only_modules_have_no_floats() {
    for case in cases(100, Options::default().integer_only()) {
        case.module.graph.walk(&mut |graph, node| {
            assert!(node.inputs.iter().chain(&node.outputs).all(|&value| !graph.ty(value).dtype.is_float()));
        });
    }
}

#[test]
fn printed_modules_parse_back_and_give_the_same_results() {
    for case in cases(100, Options::default()) {
        let parsed: Module = format!("{:#}", case.module).parse().unwrap();
        let mut interpreter = Interpreter::new(parsed).unwrap();
        for run in &case.runs {
            run.check(&interpreter.run(&run.inputs).unwrap()).unwrap();
        }
    }
}

#[test]
fn small_errors_are_caught() {
    let (mut floats, mut caught) = (0, 0);
    for case in cases(150, Options { dtypes: vec![DType::F32], steps: 5, ..Options::default() }) {
        let run = &case.runs[0];
        for (index, output) in run.expected.iter().enumerate() {
            let mut outputs = run.expected.clone();
            if output.dtype().is_float() {
                let values = output.floats().into_iter().map(|value| value * 1.01 + 0.01);
                outputs[index] = Tensor::from_floats(output.ty().clone(), values);
                floats += 1;
                caught += u32::from(run.check(&outputs).is_err());
            } else {
                outputs[index].bytes_mut()[0] ^= 1;
                assert!(run.check(&outputs).is_err());
            }
        }
    }
    // Worst-case bounds grow with each layer, so the deepest results go unchecked at this size.
    assert!(caught * 100 >= floats * 85, "{caught} of {floats}");
}

#[test]
fn quantized_networks_do_not_just_saturate() {
    let options = Options { style: Style::Network, dtypes: vec![DType::I8, DType::U8], ..Options::default() };
    let varied = cases(60, options).filter(|case| {
        let values = case.runs[0].expected.last().unwrap().ints();
        values.iter().collect::<BTreeSet<_>>().len() > (values.len() / 4).min(20)
    });
    let varied = varied.count();
    assert!(varied >= 48, "{varied} of 60");
}
