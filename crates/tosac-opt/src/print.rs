//! The kernel graph as text.

use std::fmt::{self, Display, Formatter};

use crate::expr::{Body, Id, Kind, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Convolution, Edge, Home, Kernel, KernelGraph, Step, TensorId, Weights};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for TensorId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for Edge {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ty)?;
        match self.home {
            Home::Input(at) => write!(f, " input {at}")?,
            Home::Output(at) => write!(f, " output {at}")?,
            Home::Constant(_) => write!(f, " constant")?,
            Home::State => write!(f, " state")?,
            Home::Temporary => {}
        }
        let layout = self.layout;
        if (layout.storage, layout.offset) != (self.ty.dtype, 0) {
            write!(f, " as {} less {}", layout.storage, layout.offset)?;
        }
        if layout.halo != [0; 4] {
            write!(f, " halo {:?}", layout.halo)?;
        }
        layout.block.map_or(Ok(()), |block| write!(f, " blocks {block:?}"))
    }
}

impl Display for KernelGraph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (at, edge) in self.tensors.iter().enumerate() {
            writeln!(f, "{}: {edge}", TensorId(at))?;
        }
        if !self.reset.is_empty() {
            writeln!(f, "reset")?;
            steps(f, &self.reset, "  ")?;
        }
        steps(f, &self.steps, "")
    }
}

fn steps(f: &mut Formatter<'_>, all: &[Step], indent: &str) -> fmt::Result {
    let deeper = format!("{indent}  ");
    for step in all {
        let (headings, parts) = match step {
            Step::Kernel(it) => {
                kernel(f, it, indent)?;
                continue;
            }
            Step::Assert { condition, message } => {
                writeln!(f, "{indent}assert {condition} {message:?}")?;
                continue;
            }
            Step::If { condition, then, otherwise } => {
                ([format!("if {condition}"), "else".into()], [then, otherwise])
            }
            Step::While { test, condition, body } => {
                (["loop".into(), format!("while {condition}")], [test, body])
            }
        };
        for (heading, part) in headings.iter().zip(parts) {
            writeln!(f, "{indent}{heading}")?;
            steps(f, part, &deeper)?;
        }
    }
    Ok(())
}

fn convolution(it: &Convolution) -> String {
    let weights = match &it.weights {
        Weights::Constant(weights) => weights.ty().to_string(),
        Weights::Activation(tensor) => tensor.to_string(),
    };
    let dot = it.dot.map(|dot| format!(" dot {dot:?}")).unwrap_or_default();
    let (input, pad) = (it.input.tensor, it.input.pad);
    format!("{input} by {weights} pad {pad:?} stride {:?} dilation {:?}{dot}", it.stride, it.dilation)
}

fn kernel(f: &mut Formatter<'_>, kernel: &Kernel, indent: &str) -> fmt::Result {
    write!(f, "{indent}{} {:?}", kernel.anchor.name(), kernel.shape)?;
    match &kernel.anchor {
        Anchor::None => {}
        Anchor::Contraction(it) | Anchor::Window(it) => write!(f, " of {}", convolution(it))?,
        Anchor::Reduction(it) => write!(f, " over {:?}", it.extents)?,
        Anchor::Table(it) => write!(f, " of {} by {}", it.operand, it.weights.ty())?,
        Anchor::Routine(_) | Anchor::Attention(_) => write!(f, " of {}", list(kernel.anchor.reads()))?,
        Anchor::Halo(sides) => write!(f, " {sides:?}")?,
    }
    match &kernel.origins[..] {
        [] => writeln!(f)?,
        origins => writeln!(f, "  # {}", list(origins).escape_debug().to_string().replace("\\\"", "\""))?,
    }
    if let Anchor::Reduction(it) = &kernel.anchor {
        terms(f, &it.body, &it.body.needed(&[it.term, it.identity, it.combine]), &format!("{indent}    "))?;
        writeln!(f, "{indent}    fold {} from {} with {}", it.term, it.identity, it.combine)?;
    }
    terms(f, &kernel.body, &kernel.terms(), &format!("{indent}  "))?;
    let scatter = kernel.scatter.map(|offset| format!(" + {offset}")).unwrap_or_default();
    writeln!(
        f,
        "{indent}  {}[{}]{scatter} = {}",
        kernel.destination,
        list(&kernel.coordinates),
        kernel.result
    )
}

fn terms(f: &mut Formatter<'_>, body: &Body, ids: &[Id], indent: &str) -> fmt::Result {
    let per = |index: &Index| index.as_constant().map_or_else(|| format!(" per {index}"), |_| String::new());
    for &id in ids {
        write!(f, "{indent}{id}: {} = ", body.kind(id))?;
        match body.term(id) {
            Term::Literal(bits) if body.kind(id) == Kind::F32 => {
                writeln!(f, "{:?}", f32::from_bits(*bits as u32))
            }
            Term::Literal(value) => writeln!(f, "{value}"),
            Term::Argument(at) => writeln!(f, "argument {at}"),
            Term::Load(tensor, at) => writeln!(f, "{tensor}[{}]", list(at)),
            Term::Gather { tensor, base, offset } => writeln!(f, "{tensor} at {base} + {offset}"),
            Term::Position(index) => writeln!(f, "{index}"),
            Term::Parameter(_, index) => writeln!(f, "parameter{}", per(index)),
            Term::Apply(op, operands) => writeln!(f, "{} {}", op.name(), list(operands)),
            Term::Clamp(value, bounds) => writeln!(f, "clamp {value} to {}..={}", bounds.0, bounds.1),
            Term::Rescale(it) => {
                writeln!(f, "rescale {}{} to {}..={}", it.value, per(&it.channel), it.bounds.0, it.bounds.1)
            }
        }?;
    }
    Ok(())
}
