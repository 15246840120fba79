//! What a model takes, gives and remembers.

use std::fmt;

use serde::{Deserialize, Serialize};
use tosac_ir::{Module, Port, Quantization, TensorType, ValueId};

/// An input or output of a model. It prints as `"name" i8[1,28,28,1]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorInfo {
    pub name: String,
    pub ty: TensorType,
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    /// One that is not quantized.
    pub fn new(name: impl Into<String>, ty: TensorType) -> Self {
        Self { name: name.into(), ty, quantization: None }
    }

    /// One for a port of the compiler's.
    pub fn of(port: &Port, ty: TensorType) -> Self {
        Self { name: port.name.clone(), ty, quantization: port.quantization.clone() }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.name, self.ty)
    }
}

/// A variable that an instance holds outside the compiled code.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VariableInfo {
    pub name: String,
    pub ty: TensorType,
    /// Whether the file's other signatures use it too.
    pub shared: bool,
    /// `None` is zeros.
    pub(crate) initial: Option<Vec<u8>>,
}

/// A model's inputs and outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// To the compiled code, each is one more input and one more output.
    pub(crate) variables: Vec<VariableInfo>,
}

impl Interface {
    pub fn of(module: &Module) -> Self {
        let describe = |ports: &[Port], values: &[ValueId]| {
            ports.iter().zip(module.graph.types(values)).map(|(port, ty)| TensorInfo::of(port, ty)).collect()
        };
        Self {
            inputs: describe(&module.inputs, module.graph.inputs()),
            outputs: describe(&module.outputs, module.graph.outputs()),
            variables: Vec::new(),
        }
    }

    /// The bytes of each input of the compiled code, and of each output.
    pub(crate) fn sizes(&self) -> (Vec<usize>, Vec<usize>) {
        let sizes = |ends: &[TensorInfo]| {
            let types = ends.iter().map(|info| &info.ty).chain(self.variables.iter().map(|info| &info.ty));
            types.map(TensorType::bytes).collect()
        };
        (sizes(&self.inputs), sizes(&self.outputs))
    }
}
