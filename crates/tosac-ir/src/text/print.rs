use std::fmt::{self, Display, Formatter};

use crate::infer::list;
use crate::{Attribute, DType, Graph, Module, Op, Tensor, ValueId};

/// Constants of up to this many elements are written where they are used; others are cut to it unless `{:#}`.
const SHORT: usize = 8;

fn literal(tensor: &Tensor, whole: bool) -> String {
    let count = tensor.elements();
    let is_shape = tensor.dtype() == DType::Shape;
    let elements = match tensor.as_splat() {
        Some(value) if !is_shape => value.to_string(),
        _ if whole || is_shape || count <= SHORT => list((0..count).map(|index| tensor.get(index))),
        _ => list((0..SHORT).map(|index| tensor.get(index))) + ", ...",
    };
    format!("{}({elements})", tensor.ty())
}

impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&literal(self, f.alternate()))
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Ints(values) => write!(f, "{values:?}"),
            Self::Word(word) => word.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Type(ty) => ty.fmt(f),
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Graph(graph) => {
                let text = if f.alternate() { format!("{graph:#}") } else { graph.to_string() };
                f.write_str(&text.trim_end().replace('\n', "\n  "))
            }
        }
    }
}

fn write_attributes(op: &Op, f: &mut Formatter<'_>) -> fmt::Result {
    let mut attributes = op.attributes();
    attributes.retain(|(name, value)| !value.is_default(name));
    for (position, (name, value)) in attributes.iter().enumerate() {
        write!(f, "{}{name} = ", if position == 0 { " {" } else { ", " })?;
        value.fmt(f)?;
    }
    f.write_str(if attributes.is_empty() { "" } else { "}" })
}

/// The name and the attributes.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        write_attributes(self, f)
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut names = vec![String::new(); self.value_count()];
        let spell =
            |names: &[String], values: &[ValueId]| list(values.iter().map(|value| &names[value.index()]));
        for (position, input) in self.inputs().iter().enumerate() {
            names[input.index()] = format!("%arg{position}");
        }
        let inputs =
            self.inputs().iter().map(|&input| format!("{}: {}", names[input.index()], self.ty(input)));
        writeln!(f, "graph({}) {{", list(inputs))?;

        let (mut numbers, mut last_origin) = (0.., None);
        for node in self.nodes() {
            if let Op::Const { value } | Op::ConstShape { value } = &node.op
                && (value.elements() <= SHORT || value.dtype() == DType::Shape)
            {
                names[node.outputs[0].index()] = value.to_string();
                continue;
            }
            if let Some(origin) = node.origin.as_ref().filter(|&origin| Some(origin) != last_origin) {
                writeln!(f, "  // {}", origin.to_string().replace(['\n', '\r'], " "))?;
                last_origin = Some(origin);
            }
            for (output, number) in node.outputs.iter().zip(&mut numbers) {
                names[output.index()] = format!("%{number}");
            }
            let assignment = if node.outputs.is_empty() { "" } else { " = " };
            write!(f, "  {}{assignment}{}", spell(&names, &node.outputs), node.op.name())?;
            if !node.inputs.is_empty() {
                write!(f, " {}", spell(&names, &node.inputs))?;
            }
            write_attributes(&node.op, f)?;
            if !node.outputs.is_empty() && !node.inputs.is_empty() {
                write!(f, " : {}", list(self.types(&node.outputs)))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "  {}\n}}", format!("return {}", spell(&names, self.outputs())).trim_end())
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (ends, ports) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            writeln!(f, "// {ends}: {:?}", ports.iter().map(|port| &port.name).collect::<Vec<_>>())?;
        }
        for variable in &self.variables {
            let initial = variable.initial.as_ref().map(|value| literal(value, f.alternate()));
            writeln!(
                f,
                "variable {}{:?} {}",
                if variable.shared { "shared " } else { "" },
                variable.name,
                initial.unwrap_or_else(|| variable.ty.to_string())
            )?;
        }
        self.graph.fmt(f)
    }
}
