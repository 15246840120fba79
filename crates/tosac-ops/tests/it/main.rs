//! Accuracy over the whole library is measured against NumPy and SciPy in `conformance/elementwise`.

mod expand;
mod library;

use tosac_ir::{Graph, Module, Tensor};

fn run(graph: Graph, inputs: &[Tensor]) -> Tensor {
    tosac_interp::Interpreter::new(Module::new(graph)).unwrap().run(inputs).unwrap().remove(0)
}
