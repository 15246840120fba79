//! `op:NAME`: a function of the element-wise library in the place of a model file.

use std::path::Path;

use anyhow::Result;
use tosac_ir::{DType, Module};

use crate::exit::usage;

const DEFAULT_SHAPE: [usize; 2] = [1024, 1024];

/// What follows `op:`. A file whose name starts that way is reached as `./op:NAME`.
pub fn spec(model: &Path) -> Option<&str> {
    model.to_str()?.strip_prefix("op:")
}

/// Shapes without a name go to the inputs in order, and the last serves all that remain.
pub fn module(spec: &str, dtype: Option<DType>, shapes: &[(String, Vec<usize>)]) -> Result<Module> {
    let mut unnamed = shapes.iter().filter(|(name, _)| name.is_empty()).map(|(_, shape)| shape.clone());
    let mut latest = DEFAULT_SHAPE.to_vec();
    let shape_of = |input: &str| match shapes.iter().rfind(|(name, _)| name == input) {
        Some((_, shape)) => shape.clone(),
        None => {
            latest = unnamed.next().unwrap_or_else(|| latest.clone());
            latest.clone()
        }
    };
    let module = tosac_ops::module(spec, dtype, shape_of).map_err(|error| usage(error.to_string()))?;

    let inputs: Vec<&str> = module.inputs.iter().map(|port| port.name.as_str()).collect();
    let is_unknown = |name: &&String| !name.is_empty() && !inputs.contains(&name.as_str());
    if let Some(name) = shapes.iter().map(|(name, _)| name).find(is_unknown) {
        return Err(usage(format!(
            "a shape was given for {name:?}, but the inputs are {}",
            inputs.join(", ")
        )));
    }
    if unnamed.next().is_some() {
        return Err(usage(format!("more shapes were given than there are inputs: {}", inputs.join(", "))));
    }
    Ok(module)
}
