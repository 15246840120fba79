//! Draws a digit and classifies it: `cargo run --example classify`.

use tosac::{Model, Options, Tensor};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/digits.tflite");
const SIDE: usize = 28;

fn main() -> tosac::Result<()> {
    let model = Model::load(MODEL, &Options::new())?;
    let mut instance = model.instance()?;

    // A bright 7 on black: a bar along the top, and a stroke down to the left.
    let mut pixels = [[i8::MIN; SIDE]; SIDE];
    for (y, row) in pixels.iter_mut().enumerate().take(23).skip(5) {
        let right = 23 - y / 2;
        let left = if y < 8 { 7 } else { right - 3 };
        row[left..right].fill(i8::MAX);
    }

    let picture = Tensor::from_slice(model.inputs()[0].ty.clone(), pixels.as_flattened());
    let outputs = instance.run(&[picture])?;
    let scores: &[i8] = outputs[0].as_slice();
    let digit = (0..scores.len()).max_by_key(|&digit| scores[digit]).unwrap_or_default();
    println!("it is a {digit}, says {}", model.target());
    Ok(())
}
