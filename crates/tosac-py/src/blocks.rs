//! Running an element-wise model, which has a fixed length, along arrays of any length.

use tosac::{Instance, Model, Tensor, TensorInfo};

use crate::array::{Buffers, Few};
use crate::instances::Worker;

/// Arrays of this many elements also get a kernel of this length, since each block's start and end cost as much
/// as a cheap function of a few hundred elements.
pub const LONG_BLOCK: usize = 1 << 16;

/// Long blocks go first, and short ones take the rest. The last ends where the arrays do, and so may repeat some
/// of the work. That is safe because no output overlaps an input.
pub fn run(
    model: &Model,
    long: Option<&Model>,
    worker: &mut Worker,
    mut buffers: Buffers,
    elements: usize,
) -> tosac::Result<()> {
    let block = model.outputs()[0].ty.elements();
    let Some(last) = elements.checked_sub(block) else { return run_padded(model, worker, buffers) };
    let mut done = 0;
    if let Some(long) = long {
        let instance = match &mut worker.long {
            Some(instance) => instance,
            absent => absent.insert(long.instance()?),
        };
        done = elements - elements % LONG_BLOCK;
        run_from(long, instance, &mut buffers, (0..done).step_by(LONG_BLOCK))?;
    }
    let starts = (done..elements).step_by(block).map(|first| first.min(last));
    run_from(model, &mut worker.instance, &mut buffers, starts)
}

/// Runs one block from each of these elements.
fn run_from(
    model: &Model,
    instance: &mut Instance,
    buffers: &mut Buffers,
    starts: impl Iterator<Item = usize>,
) -> tosac::Result<()> {
    for first in starts {
        let bytes = |info: &TensorInfo| {
            let start = if info.ty.rank() == 0 { 0 } else { first * info.ty.dtype.size() };
            start..start + info.ty.bytes()
        };
        let inputs: Few<_> =
            buffers.inputs.iter().zip(model.inputs()).map(|(whole, info)| &whole[bytes(info)]).collect();
        let outputs =
            buffers.outputs.iter_mut().zip(model.outputs()).map(|(whole, info)| &mut whole[bytes(info)]);
        instance.run_into(&inputs, &mut outputs.collect::<Few<_>>())?;
    }
    Ok(())
}

/// Copies arrays that are shorter than a block into one, and its results out.
fn run_padded(model: &Model, worker: &mut Worker, buffers: Buffers) -> tosac::Result<()> {
    let Worker { instance, padded_inputs, padded_outputs, .. } = worker;
    if padded_outputs.is_empty() {
        let zeros = |ends: &[TensorInfo]| ends.iter().map(|info| Tensor::zeros(info.ty.clone())).collect();
        (*padded_inputs, *padded_outputs) = (zeros(model.inputs()), zeros(model.outputs()));
    }
    for (padded, array) in padded_inputs.iter_mut().zip(buffers.inputs) {
        padded.bytes_mut()[..array.len()].copy_from_slice(array);
    }
    let inputs: Vec<_> = padded_inputs.iter().map(Tensor::bytes).collect();
    instance.run_into(&inputs, &mut padded_outputs.iter_mut().map(Tensor::bytes_mut).collect::<Vec<_>>())?;
    for (padded, array) in padded_outputs.iter().zip(buffers.outputs) {
        array.copy_from_slice(&padded.bytes()[..array.len()]);
    }
    Ok(())
}
