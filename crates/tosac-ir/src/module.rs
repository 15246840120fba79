//! A whole model: its graph, the names of its ends, and its state.

use serde::{Deserialize, Serialize};

use crate::{Graph, Op, Result, Tensor, TensorType, bail, ensure};

/// How integers stand for real numbers: `real = scale * (integer - zero_point)`. It only informs users; the graph
/// holds all arithmetic explicitly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantization {
    /// One, or one for each index of `axis`.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: usize,
}

/// What users know about an input or output, beside its type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub quantization: Option<Quantization>,
}

impl Port {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), quantization: None }
    }
}

/// State that lasts between runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub ty: TensorType,
    /// The value after a reset; `None` is zeros.
    pub initial: Option<Tensor>,
    /// Whether it belongs to the whole file, whose other entry points know it by the same name.
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub graph: Graph,
    /// One for each input of the graph.
    pub inputs: Vec<Port>,
    /// One for each output of the graph.
    pub outputs: Vec<Port>,
    pub variables: Vec<Variable>,
}

impl Module {
    /// A module without state whose ends are called `input0`, `output0` and so on.
    pub fn new(graph: Graph) -> Self {
        let ports = |stem: &str, count: usize| (0..count).map(|i| Port::new(format!("{stem}{i}"))).collect();
        Self {
            inputs: ports("input", graph.inputs().len()),
            outputs: ports("output", graph.outputs().len()),
            variables: Vec::new(),
            graph,
        }
    }

    /// The same module, with constants that depend on no file. Whatever keeps a module to run it needs this.
    pub fn detached(&self) -> Self {
        let mut module = Self { graph: self.graph.detached(), ..self.clone() };
        for Variable { initial, .. } in &mut module.variables {
            *initial = initial.as_ref().map(Tensor::detached);
        }
        module
    }

    /// Checks what a graph cannot know alone: that the ports match it, and that variables are used as declared.
    pub fn verify(&self) -> Result<()> {
        let ends =
            [("input", &self.inputs, self.graph.inputs()), ("output", &self.outputs, self.graph.outputs())];
        for (end, ports, values) in ends {
            ensure!(ports.len() == values.len(), "{} {end} names for {} {end}s", ports.len(), values.len());
        }
        for Variable { name, ty, initial, .. } in &self.variables {
            ty.check()?;
            if let Some(initial) = initial {
                ensure!(
                    initial.ty() == ty,
                    "variable {name:?} is {ty}, but its initial value is {}",
                    initial.ty()
                );
            }
        }
        let mut accesses = Vec::new();
        self.graph.walk(&mut |graph, node| match &node.op {
            Op::VariableRead { variable, ty } => accesses.push((*variable, ty, "read")),
            Op::VariableWrite { variable } => accesses.push((*variable, graph.ty(node.inputs[0]), "written")),
            _ => {}
        });
        for (index, used_as, verb) in accesses {
            let Some(Variable { name, ty, .. }) = self.variables.get(index) else {
                bail!("variable {index} is {verb}, but only {} are declared", self.variables.len());
            };
            ensure!(ty == used_as, "variable {name:?} is {ty}, but is {verb} as {used_as}");
        }
        Ok(())
    }
}
