//! Tuning, as a user sees it. Which schedules win depends on the moment, so nothing here depends on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tosac::measure::random_inputs;
use tosac::{Backend, ErrorKind, Model, Options};

const DIGITS: &[u8] = include_bytes!("../../../../examples/digits/digits.tflite");

#[test]
fn a_model_is_tuned_once_and_keeps_its_results() {
    let (cache, reports) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&reports);
    let plain = Options::new()
        .cache_dir(cache.path().join("cache"))
        .backend(Backend::C)
        .on_progress(move |_, _| _ = counter.fetch_add(1, Ordering::Relaxed));
    // Whether it is tuned, whether it was built now, and its results.
    let load = |options: Options| {
        let model = Model::from_bytes(DIGITS, &options).unwrap();
        let results = model.instance().unwrap().run(&random_inputs(model.inputs(), 1)).unwrap();
        assert_eq!(model.was_cached(), reports.swap(0, Ordering::Relaxed) == 0);
        (model.plan().unwrap().tuned, !model.was_cached(), results)
    };
    let (tuned, _, results) = load(plain.clone());
    assert!(!tuned);
    assert_eq!(load(plain.clone().tune(true)), (true, true, results.clone()));
    assert_eq!(load(plain.clone().tune(true)), (true, false, results.clone()));
    assert_eq!(load(plain.clone()), (true, false, results));
    assert!(!Model::from_bytes(DIGITS, &plain.threads(2)).unwrap().plan().unwrap().tuned);
}

#[test]
fn machine_code_is_tuned_too_and_later_finds_the_winners() {
    let cache = tempfile::tempdir().unwrap();
    let plain = Options::new().cache_dir(cache.path().join("cache")).backend(Backend::Native);
    let [before, tuned, later] = [false, true, false].map(|tune| {
        let model = Model::from_bytes(DIGITS, &plain.clone().tune(tune)).unwrap();
        (
            model.plan().unwrap().tuned,
            model.instance().unwrap().run(&random_inputs(model.inputs(), 1)).unwrap(),
        )
    });
    assert_eq!([before.0, tuned.0, later.0], [false, true, true]);
    assert!(before.1 == tuned.1 && before.1 == later.1);
}

#[test]
fn only_code_that_runs_in_this_process_is_tuned() {
    for target in ["interp", "cortex-m4"] {
        let error = Model::from_bytes(DIGITS, &Options::new().target(target).tune(true)).unwrap_err();
        assert!(error.kind() == ErrorKind::Options && error.to_string().contains("tuning"), "{error}");
    }
}
