//! Several modules side by side in one, so that they share a start of the C compiler and of the emulator.

use tosac_ir::{Builder, Graph, Module, Op, Result, ValueId};

/// Its inputs, outputs and variables are those of each module in turn.
pub fn joined<'a>(modules: impl IntoIterator<Item = &'a Module>) -> Result<Module> {
    let (mut builder, mut outputs, mut variables) = (Builder::new(), Vec::new(), Vec::new());
    for module in modules {
        outputs.extend(append(&mut builder, &module.graph, variables.len())?);
        variables.extend(module.variables.iter().cloned());
    }
    Ok(Module { variables, ..Module::new(builder.finish(&outputs)) })
}

/// Copies `graph` in, with inputs of its own and its variables numbered from `first_variable`.
fn append(builder: &mut Builder, graph: &Graph, first_variable: usize) -> Result<Vec<ValueId>> {
    let mut renamed = vec![None; graph.value_count()];
    let rename = |renamed: &[Option<ValueId>], values: &[ValueId]| -> Vec<ValueId> {
        values.iter().map(|value| renamed[value.index()].unwrap()).collect()
    };
    for &input in graph.inputs() {
        renamed[input.index()] = Some(builder.input(graph.ty(input).clone())?);
    }
    for node in graph.nodes() {
        let mut op = node.op.map_regions(|region| {
            let mut inner = Builder::new();
            append(&mut inner, region, first_variable).map(|outputs| inner.finish(&outputs))
        })?;
        if let Op::VariableRead { variable, .. } | Op::VariableWrite { variable } = &mut op {
            *variable += first_variable;
        }
        builder.set_origin(node.origin.clone());
        for (old, new) in node.outputs.iter().zip(builder.push(op, &rename(&renamed, &node.inputs))?) {
            renamed[old.index()] = Some(new);
        }
    }
    Ok(rename(&renamed, graph.outputs()))
}
