//! What a .tflite file holds, as plain Python values, for `Interpreter`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tosac_formats::tflite::{Model, Operator, Signature, SparseDimension, Sparsity, Subgraph, Tensor};

use crate::value_error;

type Dict<'py> = Bound<'py, PyDict>;

macro_rules! dict {
    ($py:expr, { $($key:literal: $value:expr),* $(,)? }) => {{
        let dict = PyDict::new($py);
        $(dict.set_item($key, $value)?;)*
        Ok(dict)
    }};
}

fn each<'py, T>(items: &[T], describe: impl Fn(&T) -> PyResult<Dict<'py>>) -> PyResult<Vec<Dict<'py>>> {
    items.iter().map(describe).collect()
}

/// The subgraphs and the signatures. A constant's `data` is its range in `content`.
#[pyfunction]
pub fn describe<'py>(py: Python<'py>, content: &[u8]) -> PyResult<(Vec<Dict<'py>>, Vec<Dict<'py>>)> {
    let model = Model::read(content).map_err(value_error)?;
    let subgraph = |Subgraph { tensors, inputs, outputs, operators, .. }: &Subgraph| {
        let operator = |Operator { name, inputs, outputs, .. }: &Operator| dict!(py, { "name": name, "inputs": inputs, "outputs": outputs });
        dict!(py, {
            "tensors": each(tensors, |stored| tensor(py, stored, content))?,
            "operators": each(operators, operator)?,
            "inputs": inputs,
            "outputs": outputs,
        })
    };
    let signature = |Signature { key, subgraph, inputs, outputs }: &Signature| dict!(py, { "key": key, "subgraph": subgraph, "inputs": inputs, "outputs": outputs });
    Ok((each(&model.subgraphs, subgraph)?, each(&model.signatures, signature)?))
}

fn tensor<'py>(py: Python<'py>, tensor: &Tensor, content: &[u8]) -> PyResult<Dict<'py>> {
    let start = tensor.data.first().and_then(|first| content.element_offset(first));
    let quantization = &tensor.quantization;
    dict!(py, {
        "name": &tensor.name,
        "type": tensor.element.to_string(),
        "shape": &tensor.shape,
        "shape_signature": &tensor.shape_signature,
        "scales": &quantization.scales,
        "zero_points": &quantization.zero_points,
        "quantized_dimension": quantization.axis,
        "block_size": quantization.blocks.map_or(0, |blocks| blocks.block_size),
        "is_variable": tensor.is_variable,
        "data": start.map(|start| (start, start + tensor.data.len())),
        "sparsity": tensor.sparsity.as_ref().map(|stored| sparsity(py, stored)).transpose()?,
    })
}

/// A dense dimension is its size; a compressed one is its segments and indices.
fn sparsity<'py>(py: Python<'py>, sparsity: &Sparsity) -> PyResult<Dict<'py>> {
    let dimension = |dimension: &SparseDimension| match dimension {
        SparseDimension::Dense { size } => size.into_py_any(py),
        SparseDimension::Compressed { segments, indices } => (segments, indices).into_py_any(py),
    };
    dict!(py, {
        "traversal_order": &sparsity.traversal_order,
        "block_map": &sparsity.block_map,
        "dimensions": sparsity.dimensions.iter().map(dimension).collect::<PyResult<Vec<_>>>()?,
    })
}
