//! Inputs whose extents the file leaves open. It stores a 1 for each, which is too small for most models.

use super::{Error, Model, Options};

/// Large enough for the usual strides and windows, and divisible by them.
const TRIAL_EXTENT: usize = 256;

/// The error that asks for shapes, if larger extents mend or change what went wrong.
pub fn blame(model: &Model, options: &Options, error: &Error) -> Option<Error> {
    let (subgraph, inputs, _) = model.entry_point(options.signature.as_deref()).ok()?;
    let shapes = model.input_shapes(subgraph, &inputs, &options.shapes).ok()?;
    let (mut trial, mut open) = (options.clone(), Vec::new());
    for ((name, tensor), mut shape) in inputs.into_iter().zip(shapes) {
        let tensor = &model.subgraphs[subgraph].tensors[tensor];
        let pattern = &tensor.shape_signature;
        // A batch of one is what most users want.
        let is_open = |axis: usize| pattern[axis] < 0 && (axis > 0 || pattern.len() == 1);
        if shape != tensor.shape || pattern.len() != shape.len() || !(0..shape.len()).any(is_open) {
            continue;
        }
        let mut shown = Vec::new();
        for (axis, extent) in shape.iter_mut().enumerate() {
            shown.push(if is_open(axis) { "?".to_owned() } else { extent.to_string() });
            *extent = if is_open(axis) { TRIAL_EXTENT } else { *extent };
        }
        open.push(format!("input {name:?} is {}[{}]", tensor.element, shown.join(",")));
        trial.shapes.push((name, shape));
    }
    let may_be_to_blame = !open.is_empty() && error.unsupported().is_empty();
    (may_be_to_blame && model.legalize(&trial).err().as_ref() != Some(error))
        .then(|| Error::invalid(format!("{}; give the shape with --shape", open.join(" and "))))
}
