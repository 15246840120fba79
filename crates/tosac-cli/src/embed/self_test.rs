//! A C program that checks a model on its board against the interpreter's outputs.

use anyhow::Result;
use tosac::check::{Expected, Oracle};
use tosac::graph::Interface;
use tosac::{DType, Tensor};
use tosac_ir::Module;

use crate::data::card::Card;
use crate::data::samples::{InputArguments, Samples};

const TEMPLATE: &str = include_str!("self_test.c");

/// The text of `NAME_test.c`. It runs the samples in order from a reset, so state carries over.
pub fn harness(module: &Module, name: &str, inputs: &InputArguments, card: &Card) -> Result<String> {
    let (interface, mut oracle) = (Interface::of(module), Oracle::new(module, None)?);
    let samples = Samples::open(inputs, &interface.inputs, card)?;

    let buffer = |(position, info): (usize, &tosac::TensorInfo)| {
        format!("static uint{}_t output{position}[{}];", 8 * info.ty.dtype.size(), info.ty.elements().max(1))
    };
    let mut data: Vec<String> = interface.outputs.iter().enumerate().map(buffer).collect();
    let mut steps = Vec::new();
    for sample in 0..samples.count() {
        let inputs = samples.get(sample)?;
        let mut arguments = String::new();
        for (position, tensor) in inputs.iter().enumerate() {
            data.push(array(&format!("input{position}_{sample}"), tensor));
            arguments += &format!(", (const void *)input{position}_{sample}");
        }
        arguments.extend((0..interface.outputs.len()).map(|position| format!(", (void *)output{position}")));
        steps.push(format!("    RUN({name}_run(arena{arguments}));"));
        for (position, Expected { tensor, allowed }) in oracle.run(&inputs)?.iter().enumerate() {
            let expected = format!("expected{position}_{sample}");
            data.push(array(&expected, tensor));
            let (count, dtype) = (tensor.elements(), tensor.dtype());
            let (kind, allowed) = match dtype {
                DType::F32 | DType::F16 | DType::BF16 => (dtype.name().to_uppercase(), *allowed),
                _ => ("INTEGER".to_owned(), 0.0),
            };
            steps.push(format!(
                "    CHECK({position}, output{position}, {expected}, {count}, {kind}, {allowed:e}f);"
            ));
        }
    }
    let fields = [
        ("@name@", name.to_owned()),
        ("@NAME@", name.to_uppercase()),
        ("@data@", data.join("\n")),
        ("@steps@", steps.join("\n")),
    ];
    Ok(fields.iter().fold(TEMPLATE.to_owned(), |text, (field, value)| text.replace(field, value)))
}

/// The elements' bits, so that floats are exact.
fn array(name: &str, tensor: &Tensor) -> String {
    let size = tensor.dtype().size();
    let bits = |element: &[u8]| element.iter().rev().map(|byte| format!("{byte:02x}")).collect::<String>();
    let mut elements: Vec<String> =
        tensor.bytes().chunks(size).map(|element| format!("0x{},", bits(element))).collect();
    if elements.is_empty() {
        elements.push("0".into());
    }
    let rows: Vec<String> =
        elements.chunks(96 / (2 * size + 4)).map(|row| format!("    {}\n", row.join(" "))).collect();
    format!("static const uint{}_t {name}[] = {{\n{}}};", 8 * size, rows.concat())
}
