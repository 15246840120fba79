//! A call in the terms of the user's model.

use tosac_opt::expr::Kind;
use tosac_opt::kernel::{Anchor, Home, Kernel, KernelGraph, TableUse, TensorId};

use crate::lower::Needs;
use crate::plan::{Layer, SourceOperator};

pub fn schedule_name(kernels: &[&Kernel]) -> &'static str {
    match kernels {
        [alone] => alone.anchor.name(),
        _ if matches!(kernels[0].anchor, Anchor::Reduction(_)) => "pass",
        _ => "band",
    }
}

/// The layer of a function that computes `kernels`.
pub fn describe(graph: &KernelGraph, kernels: &[&Kernel], needs: &Needs) -> Layer {
    let (last, edges) = (kernels[kernels.len() - 1], || needs.reads.iter().map(|&tensor| graph.edge(tensor)));
    let (output, points) = (graph.edge(last.destination), last.shape.iter().product::<usize>());
    // A slice or a gather reads only a part of its tensor.
    let part = |&tensor: &TensorId| {
        let loads =
            last.terms().into_iter().filter(|&id| last.body.term(id).tensor() == Some(tensor)).count();
        let edge = graph.edge(tensor);
        match last.anchor {
            Anchor::None => edge.bytes().min(loads * points * edge.layout.storage.size()),
            _ => edge.bytes(),
        }
    };
    let (read, written) =
        (needs.reads.iter().map(part).sum::<usize>(), points * output.layout.storage.size());
    let (bytes, float) = match &last.anchor {
        Anchor::Halo(_) => (output.bytes() - written, false),
        Anchor::Contraction(it) | Anchor::Window(it) => (read + written, it.kind == Kind::F32),
        Anchor::Table(it) => (read + written, !matches!(it.usage, TableUse::Rounded { .. })),
        _ => (read + written, edges().chain([output]).any(|edge| edge.ty.dtype.is_float())),
    };
    let mut seen = std::collections::HashSet::new();
    let origins =
        kernels.iter().flat_map(|kernel| &kernel.origins).filter(|it| kernels.len() == 1 || seen.insert(*it));
    let sources = origins.map(|it| SourceOperator {
        index: it.index,
        operator: it.operator.clone(),
        name: it.name.clone(),
    });
    let inputs =
        edges().filter(|edge| !matches!(edge.home, Home::Constant(_))).map(|edge| edge.ty.to_string());
    Layer {
        schedule: schedule_name(kernels).to_owned(),
        sources: sources.collect(),
        inputs: inputs.collect(),
        outputs: vec![output.ty.to_string()],
        macs: kernels.iter().map(|kernel| kernel.macs()).sum(),
        multiplications: needs.multiplications,
        float,
        scalar: needs.scalar,
        fallback: None,
        bytes: (bytes
            + needs.reserved.tables.len()
            + needs.weights.iter().map(|it| it.1.bytes()).sum::<usize>()) as u64,
    }
}
