//! The stable interface, on the digit classifier.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;
use tosac::{DType, ErrorKind, Instance, Model, Options, Tensor, TensorType};

const DIGITS: &[u8] = include_bytes!("../../../../examples/digits/digits.tflite");

/// Adds its input to a running total.
const TOTAL: &[u8] = br#"
module {
  tosa.variable @total = dense<[1.0, 2.0]> : tensor<2xf32>
  func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %0 = tosa.variable_read @total : tensor<2xf32>
    %1 = tosa.add %0, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    tosa.variable_write @total, %1 : tensor<2xf32>
    return %1 : tensor<2xf32>
  }
}"#;

fn options(cache: &TempDir, target: &str) -> Options {
    Options::new().cache_dir(cache.path()).target(target)
}

/// An upright stroke.
fn one(model: &Model) -> Tensor {
    let inked = |at: usize| (13..16).contains(&(at % 28)) && (5..23).contains(&(at / 28));
    Tensor::from_ints(model.inputs()[0].ty.clone(), (0..28 * 28).map(|at| if inked(at) { 127 } else { -128 }))
}

fn floats(values: [f32; 2]) -> Tensor {
    Tensor::from_slice(TensorType::new(DType::F32, [2]), &values)
}

#[test]
fn threads_share_a_model_and_get_the_interpreters_answer() {
    let cache = TempDir::new().unwrap();
    let oracle = Model::from_bytes(DIGITS, &options(&cache, "interp")).unwrap();
    let expected = oracle.instance().unwrap().run(&[one(&oracle)]).unwrap();
    assert!(expected[0].as_slice::<i8>()[1] > 100, "{expected:?}");

    let model = Model::from_bytes(DIGITS, &options(&cache, "host").threads(2)).unwrap();
    std::thread::scope(|scope| {
        for mut instance in [(); 3].map(|()| model.instance().unwrap()) {
            let (model, expected) = (&model, &expected);
            scope.spawn(move || {
                (0..50).for_each(|_| assert_eq!(&instance.run(&[one(model)]).unwrap(), expected))
            });
        }
    });
}

#[test]
fn state_lasts_until_a_reset_and_outlives_the_model() {
    let cache = TempDir::new().unwrap();
    for target in ["interp", "generic"] {
        let mut instance = Model::from_bytes(TOTAL, &options(&cache, target)).unwrap().instance().unwrap();
        let add = |instance: &mut Instance| instance.run(&[floats([10.0, 20.0])]).unwrap().remove(0);
        assert_eq!([add(&mut instance), add(&mut instance)], [floats([11.0, 22.0]), floats([21.0, 42.0])]);
        instance.reset().unwrap();
        assert_eq!(add(&mut instance), floats([11.0, 22.0]));
    }
}

#[test]
fn buffers_that_do_not_fit_are_errors() {
    let cache = TempDir::new().unwrap();
    let mut instance = Model::from_bytes(TOTAL, &options(&cache, "generic")).unwrap().instance().unwrap();
    let (long, mut output) = (Tensor::zeros(TensorType::new(DType::F32, [3])), floats([0.0; 2]));
    let cases: [(&[&[u8]], &str); 3] = [
        (&[], "has 1 input(s), but 0 were given"),
        (&[long.bytes()], "takes 8 bytes, but its buffer has 12"),
        (&[&long.bytes()[1..9]], "not aligned to 4 bytes"),
    ];
    for (inputs, complaint) in cases {
        let error = instance.run_into(inputs, &mut [output.bytes_mut()]).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(complaint), "{error}");
    }
    let error = instance.run(&[output.bitcast(DType::I32)]).unwrap_err();
    assert!(error.to_string().ends_with("f32[2] was given i32[2]"), "{error}");
}

#[test]
fn the_cache_tells_apart_what_changes_a_model() {
    let (cache, reports) = (TempDir::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&reports);
    let base =
        options(&cache, "generic").on_progress(move |_, _| _ = counter.fetch_add(1, Ordering::Relaxed));
    let load = |options: Options| {
        let model = Model::from_bytes(DIGITS, &options).unwrap();
        (model.was_cached(), reports.swap(0, Ordering::Relaxed) > 0, model.outputs()[0].ty.shape[0])
    };
    assert_eq!(load(base.clone()), (false, true, 1));
    // Threads get a plan of their own, which here calls the same kernels.
    assert_eq!(load(base.clone().threads(2)), (true, false, 1));
    assert_eq!(load(base.clone().shape("picture", [2, 28, 28, 1])), (false, true, 2));
    assert!(!load(base.cflags("-DOTHER")).0);
}

#[test]
fn errors_have_kinds() {
    let cache = TempDir::new().unwrap();
    let host = options(&cache, "host");
    let kind = |bytes, options: Options| Model::from_bytes(bytes, &options).unwrap_err().kind();
    assert_eq!(Model::load(cache.path().join("absent.tflite"), &host).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(kind(&DIGITS[..DIGITS.len() / 2], host.clone()), ErrorKind::Model);
    assert_eq!(kind(DIGITS, host.clone().target("z80")), ErrorKind::Options);
    assert_eq!(kind(DIGITS, host.clone().threads(0)), ErrorKind::Options);
    assert_eq!(kind(DIGITS, host.cflags("--no-such-flag")), ErrorKind::Toolchain);
}

const COUNTER: &str = "
tosa.variable @count = dense<5> : tensor<1xi32>
func.func @add(%x: tensor<1xi32>) -> tensor<1xi32> {
  %old = tosa.variable_read @count : tensor<1xi32>
  %new = tosa.add %old, %x : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  tosa.variable_write @count, %new : tensor<1xi32>
  return %new : tensor<1xi32>
}
func.func @get() -> tensor<1xi32> {
  %now = tosa.variable_read @count : tensor<1xi32>
  return %now : tensor<1xi32>
}";

#[test]
fn signatures_share_variables_across_targets() {
    let (cache, variables) = (tempfile::tempdir().unwrap(), tosac::Variables::new());
    let [adder, getter] = [("add", "host"), ("get", "interp")].map(|(signature, target)| {
        let options =
            Options::new().signature(signature).target(target).cache_dir(cache.path().join("cache"));
        Model::from_bytes(COUNTER.as_bytes(), &options).unwrap()
    });
    let [mut add, mut get] = [&adder, &getter].map(|model| model.instance_sharing(&variables).unwrap());
    let number = |value: i32| Tensor::from_slice(adder.inputs()[0].ty.clone(), &[value]);
    add.run(&[number(2)]).unwrap();
    assert_eq!(get.run(&[]).unwrap(), [number(7)]);
    assert_eq!(getter.instance().unwrap().run(&[]).unwrap(), [number(5)]);
    get.set_variable(0, number(40)).unwrap();
    assert_eq!(add.run(&[number(2)]).unwrap(), [number(42)]);
    get.reset().unwrap();
    assert_eq!(add.variable(0).unwrap(), number(5));
}

#[test]
#[allow(unsafe_code)]
fn a_saved_model_keeps_its_results_and_threads_and_is_no_model_file() {
    let folder = TempDir::new().unwrap();
    let (path, options) = (folder.path().join("digits.tflite"), options(&folder, "host").threads(2));
    let model = Model::from_bytes(DIGITS, &options).unwrap();
    model.save(&path).unwrap();
    // SAFETY: this test wrote the file, and replaces it only by a rename.
    let loaded = unsafe { Model::load_compiled(&path) }.unwrap();
    loaded.save(&path).unwrap();
    let inputs = tosac::measure::random_inputs(model.inputs(), 1);
    let [before, after] = [&model, &loaded].map(|model| model.instance().unwrap().run(&inputs).unwrap());
    assert_eq!((after, loaded.threads(), loaded.outputs()), (before, 2, model.outputs()));
    assert!(Model::load(&path, &options).unwrap_err().to_string().contains("this is a compiled model"));

    let interpreted = Model::from_bytes(DIGITS, &Options::new().target("interp")).unwrap();
    assert_eq!(interpreted.save(&path).unwrap_err().kind(), ErrorKind::Options);
}

#[test]
fn a_session_runs_a_tflite_model_as_one_graph_does() {
    let model = Model::from_bytes(DIGITS, &Options::new()).unwrap();
    let inputs = tosac::measure::random_inputs(model.inputs(), 1);
    let expected = model.instance().unwrap().run(&inputs).unwrap();
    let session = tosac::Session::from_bytes(DIGITS, &Options::new()).unwrap();
    for name in [model.inputs()[0].name.as_str(), "0"] {
        assert_eq!(session.run(&[(name, inputs[0].clone())]).unwrap(), expected);
    }
    assert!(!session.depends_on_data(&[("0", inputs[0].ty().clone())]).unwrap());
    assert_eq!(session.run(&[]).unwrap_err().kind(), tosac::ErrorKind::Input);
}
