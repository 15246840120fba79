//! Times a model on buffers of its own: `cargo run --release --example time -- MODEL SECONDS`.

use std::error::Error;
use std::time::{Duration, Instant};

use tosac::{Model, Options, Tensor, TensorInfo};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: time MODEL SECONDS".into());
    };
    let model = Model::load(path, &Options::new().target("host"))?;
    let mut instance = model.instance()?;

    // Any aligned bytes will do. Tensors are a handy source of them.
    let ones = |info: &TensorInfo| Tensor::splat(info.ty.clone(), 1);
    let inputs: Vec<Tensor> = model.inputs().iter().map(ones).collect();
    let mut outputs: Vec<Tensor> = model.outputs().iter().map(ones).collect();
    let inputs: Vec<&[u8]> = inputs.iter().map(Tensor::bytes).collect();
    let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(Tensor::bytes_mut).collect();

    let end = Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?;
    let mut fastest = Duration::MAX;
    while Instant::now() < end || fastest == Duration::MAX {
        let start = Instant::now();
        instance.run_into(&inputs, &mut outputs)?;
        fastest = fastest.min(start.elapsed());
    }
    println!("{:.2} us for the fastest run", fastest.as_secs_f64() * 1e6);
    Ok(())
}
