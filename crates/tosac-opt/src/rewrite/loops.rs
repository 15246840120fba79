//! Loops in the form that needs the fewest copies.

use std::sync::Arc;

use tosac_ir::{Builder, Graph, Op, Result, TensorType, ValueId};

use super::{Replacement, Site, simplify};
use crate::fuse::unreshaped;

/// A value that the body ends by reshaping is carried in the shape in which it is computed.
pub fn carry_unreshaped(site: &mut Site) -> Replacement {
    let Op::WhileLoop { cond_graph, body_graph } = site.op else { return Ok(None) };
    let computed_type = |&output: &ValueId| {
        let source = unreshaped(body_graph, output);
        body_graph.ty(if body_graph.producer(source).is_some() { source } else { output }).clone()
    };
    let carried: Vec<TensorType> = body_graph.outputs().iter().map(computed_type).collect();
    if carried == site.results {
        return Ok(None);
    }
    let cond_graph = retyped(cond_graph, &carried, &cond_graph.types(cond_graph.outputs()))?;
    let op = Op::WhileLoop { cond_graph, body_graph: retyped(body_graph, &carried, &carried)? };
    let inputs = reshaped(site.builder, site.inputs, &carried)?;
    let results = site.builder.push(op, &inputs)?;
    reshaped(site.builder, &results, site.results).map(Some)
}

fn reshaped(builder: &mut Builder, values: &[ValueId], types: &[TensorType]) -> Result<Vec<ValueId>> {
    values.iter().zip(types).map(|(&value, ty)| builder.reshape(value, &ty.shape)).collect()
}

/// `region` with its inputs and outputs in other shapes.
fn retyped(region: &Graph, inputs: &[TensorType], outputs: &[TensorType]) -> Result<Arc<Graph>> {
    let mut builder = Builder::new();
    let inputs = inputs.iter().map(|ty| builder.input(ty.clone())).collect::<Result<Vec<_>>>()?;
    let inputs = reshaped(&mut builder, &inputs, &region.types(region.inputs()))?;
    let results = builder.inline(region, &inputs)?;
    let results = reshaped(&mut builder, &results, outputs)?;
    simplify(&builder.finish(&results)).map(Arc::new)
}
