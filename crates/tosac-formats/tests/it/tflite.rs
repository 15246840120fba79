//! The .tflite reader and legalizer, as far as they can be tested without an outside runtime.

use std::panic::catch_unwind;

use expect_test::expect_file;
use tosac_formats::tflite::{self, ElementType, Model, Options, Reference};

const DIGITS: &[u8] = include_bytes!("../../../../examples/digits/digits.tflite");

/// One small model for each operator, written by `conformance/tflite/tflite_corpus.py`.
fn corpus() -> impl Iterator<Item = &'static [u8]> {
    let mut rest: &[u8] = include_bytes!("../fixtures/tflite_corpus.bin");
    std::iter::from_fn(move || {
        let (length, tail) = rest.split_first_chunk()?;
        let model;
        (model, rest) = tail.split_at(u32::from_le_bytes(*length) as usize);
        Some(model)
    })
}

#[test]
fn operators_page_is_current() {
    expect_file!["../../../../docs/operators.md"].assert_eq(&tflite::operators_markdown());
}

#[test]
fn any_tensor_can_be_an_extra_output_with_the_shape_that_the_converter_declared() {
    let model = Model::read(DIGITS).unwrap();
    let main = &model.subgraphs[0];
    assert_eq!(main.tensors[main.inputs[0]].element, ElementType::I8);
    let module = model
        .legalize(&Options { extra_outputs: (0..main.tensors.len()).collect(), ..Options::default() })
        .unwrap();
    let extras = module.graph.outputs().iter().zip(&module.outputs).skip(main.outputs.len());
    assert_eq!(extras.len(), main.tensors.len());
    for ((&value, port), tensor) in extras.zip(&main.tensors) {
        assert_eq!((&port.name, &module.graph.ty(value).shape), (&tensor.name, &tensor.shape));
    }
}

#[test]
fn every_operator_of_the_corpus_is_legalized() {
    for file in corpus() {
        tflite::load(file, &Options::default()).unwrap();
    }
}

#[test]
fn a_file_cut_short_is_refused() {
    // The last bytes may be a string's terminator and padding, which nothing reads.
    for length in 0..DIGITS.len() - 8 {
        assert!(Model::read(&DIGITS[..length]).is_err(), "{length} bytes were accepted");
    }
}

/// Overwrites a few words or bytes, mostly with the numbers that bounds and sizes go wrong at.
fn damage(file: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    const WORDS: [i32; 10] = [0, 0, 1, -1, -2, 1 << 16, 1 << 30, i32::MAX, i32::MIN, 0x7f80_0000];
    let mut file = file.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let at = rng.usize(8..file.len());
        let word = if rng.bool() { WORDS[rng.usize(..WORDS.len())] } else { rng.i32(-4..20) };
        match (rng.u8(..4), file.get_mut(at & !3..(at & !3) + 4)) {
            (1.., Some(bytes)) => bytes.copy_from_slice(&word.to_le_bytes()),
            _ => file[at] = if rng.bool() { rng.u8(..) } else { word as u8 },
        }
    }
    file
}

/// `$TOSAC_DAMAGE_TRIALS` asks for a longer search.
#[test]
fn damaged_files_and_odd_shapes_never_panic() {
    let trials = std::env::var("TOSAC_DAMAGE_TRIALS").map_or(60, |trials| trials.parse().unwrap());
    let (mut accepted, mut panics) = (0, Vec::new());
    for (index, file) in corpus().enumerate() {
        let model = Model::read(file).unwrap();
        let main = &model.subgraphs[0];
        for trial in 0..trials {
            let mut rng = fastrand::Rng::with_seed((index as u64) << 32 | trial);
            let reference = if rng.bool() { Reference::LiteRt } else { Reference::Micro };
            let mut options = Options { reference, ..Options::default() };
            if !main.inputs.is_empty() && rng.u8(..4) == 0 {
                let input = rng.usize(..main.inputs.len());
                let mut shape = main.tensors[main.inputs[input]].shape.clone();
                shape.resize(if rng.bool() { shape.len() } else { rng.usize(..7) }, 1);
                shape
                    .iter_mut()
                    .for_each(|extent| *extent = [*extent, *extent, 0, 1, 2, 40_000][rng.usize(..6)]);
                options.shapes.push((input.to_string(), shape));
            }
            let file =
                if options.shapes.is_empty() || rng.bool() { damage(file, &mut rng) } else { file.to_vec() };
            match catch_unwind(|| tflite::load(&file, &options)) {
                Ok(outcome) => accepted += usize::from(outcome.is_ok()),
                Err(_) => panics.push((main.operators[0].name.clone(), index, trial)),
            }
        }
    }
    assert!(panics.is_empty(), "panics at these operators, models and trials: {panics:?}");
    assert!(accepted > 0, "no damaged file reached the legalizer");
}
