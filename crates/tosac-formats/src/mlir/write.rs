//! Writes a module that is strict TOSA as MLIR text.

use std::fmt::Write;

use tosac_ir::{Attribute, DType, Graph, Module, Node, Op, Port, Scalar, Tensor, TensorType, ValueId};

use super::types::spell;
use super::{ENUMERATORS, RENAMED};
use crate::tosa::program::narrow;
use crate::tosa::{Names, schema};

/// Tensors with more elements than this are written in hexadecimal.
const LISTED: usize = 16;

fn join(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn quoted(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).collect::<String>())
}

fn tensor_type(ty: &TensorType) -> String {
    format!(
        "tensor<{}{}>",
        ty.shape.iter().map(|extent| format!("{extent}x")).collect::<String>(),
        spell(ty.dtype)
    )
}

fn value_type(ty: &TensorType) -> String {
    if ty.dtype == DType::Shape { format!("!tosa.shape<{}>", ty.elements()) } else { tensor_type(ty) }
}

fn element(tensor: &Tensor, index: usize) -> String {
    match tensor.get(index) {
        Scalar::Int(value) if tensor.dtype() == DType::Bool => (value != 0).to_string(),
        Scalar::Int(value) => value.to_string(),
        // Nine digits tell any two `f32` apart.
        Scalar::Float(value) if value.is_finite() => format!("{value:.8e}"),
        Scalar::Float(_) => {
            let bytes = tensor.bytes().chunks(tensor.dtype().size()).nth(index).unwrap_or_default();
            format!("0x{}", bytes.iter().rev().map(|byte| format!("{byte:02X}")).collect::<String>())
        }
    }
}

fn dense(tensor: &Tensor) -> String {
    let count = tensor.elements();
    let elements = if count == 0 {
        String::new()
    } else if tensor.as_splat().is_some() {
        element(tensor, 0)
    } else if count <= LISTED || matches!(tensor.dtype(), DType::Bool | DType::Shape) {
        // Versions of MLIR disagree on how booleans are packed in hexadecimal.
        let mut rows: Vec<String> = (0..count).map(|index| element(tensor, index)).collect();
        for &extent in tensor.shape().iter().rev() {
            rows = rows.chunks(extent).map(|row| format!("[{}]", row.join(", "))).collect();
        }
        rows.concat()
    } else {
        let digits = narrow(tensor).into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        format!(
            "\"0x{}\"",
            digits.map(|digit| char::from(b"0123456789ABCDEF"[usize::from(digit)])).collect::<String>()
        )
    };
    format!("dense<{elements}> : {}", tensor_type(tensor.ty()))
}

pub fn write(module: &Module) -> String {
    let mut names = Names::default();
    let mut writer = Writer { text: "module {\n".into(), values: 0, variables: Vec::new() };
    for variable in &module.variables {
        let name = quoted(&names.unique(&variable.name));
        let declared = variable
            .initial
            .as_ref()
            .map_or(format!(": {}", tensor_type(&variable.ty)), |v| format!("= {}", dense(v)));
        writer.line(1, format_args!("tosa.variable @{name} {declared}"));
        writer.variables.push(name);
    }
    let graph = &module.graph;
    let first = writer.reserve(graph);
    let mut end = |(port, &value): (&Port, &ValueId)| {
        format!(
            "{} {{tosa.tensor_name = {}}}",
            value_type(graph.ty(value)),
            quoted(&names.unique(&port.name))
        )
    };
    let inputs = join(
        module.inputs.iter().zip(graph.inputs()).map(|pair| format!("%{}: {}", pair.1.index(), end(pair))),
    );
    let outputs = join(module.outputs.iter().zip(graph.outputs()).map(end));
    writer.line(1, format_args!("func.func @main({inputs}) -> ({outputs}) {{"));
    writer.body(graph, first, "func.return", 2);
    writer.text + "  }\n}\n"
}

struct Writer {
    text: String,
    /// How many values are numbered. A region may not reuse the names of those around it.
    values: usize,
    variables: Vec<String>,
}

impl Writer {
    fn line(&mut self, depth: usize, line: std::fmt::Arguments) {
        writeln!(self.text, "{:1$}{line}", "", 2 * depth).expect("a string takes any text");
    }

    /// Sets numbers aside for a graph's values, and returns the first.
    fn reserve(&mut self, graph: &Graph) -> usize {
        self.values += graph.value_count();
        self.values - graph.value_count()
    }

    fn body(&mut self, graph: &Graph, first: usize, terminator: &str, depth: usize) {
        let names =
            |values: &[ValueId]| join(values.iter().map(|value| format!("%{}", first + value.index())));
        let types = |values: &[ValueId]| join(values.iter().map(|&value| value_type(graph.ty(value))));
        for node in graph.nodes() {
            let results = if node.outputs.is_empty() { String::new() } else { names(&node.outputs) + " = " };
            let properties = self.properties(graph, node);
            let head = format!("{results}\"tosa.{}\"({}){properties}", node.op.name(), names(&node.inputs));
            let mut tail = format!(" : ({}) -> ({})", types(&node.inputs), types(&node.outputs));
            if let Some(origin) =
                node.origin.as_ref().filter(|origin| !origin.name.is_empty() && !node.inputs.is_empty())
            {
                tail += &format!(" loc({})", quoted(&origin.name));
            }
            let [before, after] = node.op.regions()[..] else {
                self.line(depth, format_args!("{head}{tail}"));
                continue;
            };
            self.line(depth, format_args!("{head} ({{"));
            self.region(before, depth);
            self.line(depth, format_args!("}}, {{"));
            self.region(after, depth);
            self.line(depth, format_args!("}}){tail}"));
        }
        let outputs = graph.outputs();
        self.line(depth, format_args!("\"{terminator}\"({}) : ({}) -> ()", names(outputs), types(outputs)));
    }

    fn region(&mut self, graph: &Graph, depth: usize) {
        let first = self.reserve(graph);
        let argument =
            |&input: &ValueId| format!("%{}: {}", first + input.index(), value_type(graph.ty(input)));
        self.line(depth, format_args!("^bb0({}):", join(graph.inputs().iter().map(argument))));
        self.body(graph, first, "tosa.yield", depth + 1);
    }

    fn properties(&self, graph: &Graph, node: &Node) -> String {
        if let Op::VariableRead { variable, .. } | Op::VariableWrite { variable } = node.op {
            return format!(" <{{name = {}}}>", self.variables[variable]);
        }
        let mut properties = Vec::new();
        for (ours, value) in node.op.attributes() {
            let name = RENAMED.iter().find(|renamed| renamed.1 == ours).map_or(ours, |renamed| renamed.0);
            let text = match value {
                Attribute::Tensor(tensor) => dense(&tensor),
                _ if !schema::fields(node.op.name()).contains(&ours) => continue,
                Attribute::Bool(flag) => flag.to_string(),
                Attribute::Number(axis) if name == "axis" => format!("{axis} : i32"),
                Attribute::Number(bound) => {
                    let dtype = graph.ty(node.inputs[0]).dtype;
                    format!("{} : {dtype}", element(&Tensor::splat(TensorType::new(dtype, []), bound), 0))
                }
                Attribute::Ints(values) => {
                    let width = if name == "perms" { 32 } else { 64 };
                    format!("array<i{width}: {}>", join(values.iter().map(i64::to_string)))
                }
                Attribute::Word(word) => match ENUMERATORS.iter().find(|(_, ours)| *ours == word) {
                    Some((theirs, _)) => {
                        format!("#tosa.{}<{theirs}>", if name == "mode" { "resize_mode" } else { name })
                    }
                    None => word,
                },
                Attribute::Graph(_) | Attribute::Text(_) | Attribute::Type(_) => continue,
            };
            properties.push(format!("{name} = {text}"));
        }
        if properties.is_empty() { String::new() } else { format!(" <{{{}}}>", properties.join(", ")) }
    }
}
