//! All that makes one kernel's code differ from another's.

use std::hash::Hash;

use tosac_ir::{Blocks, Digest, Digester};
use tosac_target::Target;

use crate::expr::{Body, Factor, Id, Kind, Term};
use crate::index::Index;
use crate::kernel::{
    Anchor, Attention, Convolution, Edge, Home, Kernel, KernelGraph, Past, Reduction, Routine, Source, Table,
    TensorId, View, Weights,
};

/// Kernels with one digest have the same code and tables, for other tensors and other weights.
pub struct Likeness {
    pub digest: Digest,
    /// The tensors that the kernels mention, in an order that they all share.
    pub tensors: Vec<TensorId>,
}

impl Likeness {
    /// Of kernels that become one function. `choices` is whatever else their code depends on.
    pub fn of(graph: &KernelGraph, kernels: &[&Kernel], target: &Target, choices: impl Hash) -> Self {
        let mut reader = Reader { graph, target, digester: Digester::default(), tensors: Vec::new() };
        reader.add((kernels.len(), choices));
        kernels.iter().for_each(|kernel| reader.kernel(kernel));
        Self { digest: reader.digester.digest(), tensors: reader.tensors }
    }
}

/// It names every field, so that a new one cannot be forgotten.
struct Reader<'a> {
    graph: &'a KernelGraph,
    target: &'a Target,
    digester: Digester,
    tensors: Vec<TensorId>,
}

impl Reader<'_> {
    fn add(&mut self, value: impl Hash) {
        value.hash(&mut self.digester);
    }

    fn tensor(&mut self, tensor: TensorId) {
        let known = self.tensors.iter().position(|&it| it == tensor);
        self.add(known);
        if known.is_none() {
            self.tensors.push(tensor);
            let Edge { ty, home, layout, range } = self.graph.edge(tensor);
            self.add((ty, std::mem::discriminant(home), layout, range));
        }
    }

    fn source(&mut self, Source { tensor, shape, pad, fill }: &Source) {
        self.tensor(*tensor);
        self.add((shape, pad, fill));
    }

    fn body(&mut self, body: &Body, roots: &[Id]) {
        let needed = body.needed(roots);
        self.add((roots, &needed));
        for id in needed {
            self.add((body.kind(id), body.range(id)));
            match body.term(id) {
                Term::Load(tensor, at) => self.read(*tensor, at, None),
                Term::Gather { tensor, base, offset } => {
                    self.read(*tensor, std::slice::from_ref(base), Some(*offset));
                    // A small table is copied into the kernel's own.
                    if let Home::Constant(data) = &self.graph.edge(*tensor).home {
                        self.add(data.digest());
                    }
                }
                term @ Term::Rescale(rescale) => {
                    self.add((false, term, rescale.factors.len()));
                    // Their own hash leaves much out.
                    rescale.factors.iter().for_each(|&Factor { multiplier, shift, double }| {
                        self.add((multiplier, shift, double))
                    });
                }
                term => self.add((false, term)),
            }
        }
    }

    fn read(&mut self, tensor: TensorId, at: &[Index], offset: Option<Id>) {
        self.add((true, at, offset));
        self.tensor(tensor);
    }

    fn convolution(&mut self, it: &Convolution) {
        let Convolution {
            input,
            weights,
            weight_zero_point,
            weight_scales,
            bias,
            ranges,
            kernel,
            stride,
            dilation,
            kind,
            local_bound,
            dot,
        } = it;
        self.source(input);
        self.add((weight_zero_point, weight_scales, bias, ranges, kernel, stride, dilation));
        self.add((kind, local_bound, dot, std::mem::discriminant(weights)));
        match weights {
            Weights::Activation(tensor) => self.tensor(*tensor),
            // Such weights are only packed. Others leave their sums, or themselves, in the tables.
            Weights::Constant(data) if *kind == Kind::F32 && self.target.is_roomy() => self.add(data.ty()),
            Weights::Constant(data) => self.add(data.digest()),
        }
    }

    fn attention(&mut self, it: &Attention) {
        let Attention { queries, keys, values, past, bias, causal, window, body, score, weight, result } = it;
        self.add((causal, window, bias.is_some(), past.as_ref().map(|past| past.count.is_some())));
        self.body(body, &[*score, *weight, *result]);
        let earlier = past.iter().flat_map(|Past { keys, values, count: _ }| [keys, values]);
        for View { tensor, shape, position } in [queries, keys, values].into_iter().chain(bias).chain(earlier)
        {
            self.tensor(*tensor);
            self.add((shape, position));
        }
        past.iter().filter_map(|past| past.count).for_each(|count| self.tensor(count));
    }

    fn kernel(&mut self, kernel: &Kernel) {
        let Kernel { shape, anchor, body, result, destination, coordinates, scatter, origins: _ } = kernel;
        self.add((shape, coordinates, scatter, std::mem::discriminant(anchor)));
        self.tensor(*destination);
        self.body(body, &[*result, scatter.unwrap_or(*result)]);
        match anchor {
            Anchor::None => {}
            Anchor::Halo(sides) => self.add(sides),
            Anchor::Contraction(it) | Anchor::Window(it) => self.convolution(it),
            Anchor::Reduction(Reduction { extents, body, term, identity, combine, window }) => {
                self.add((extents, window.is_some()));
                self.body(body, &[*term, *identity, *combine]);
                window.iter().for_each(|window| self.source(window));
            }
            Anchor::Attention(it) => self.attention(it),
            Anchor::Table(Table { weights, operand, usage }) => {
                self.tensor(*operand);
                let form = |it: &Blocks| (it.bits, it.size, it.scale_type(), it.zeros.is_some());
                self.add((weights.ty(), weights.blocks().map(form), usage));
            }
            Anchor::Routine(Routine { op, operands }) => {
                self.add((op, operands.len()));
                for (tensor, shape) in operands {
                    self.tensor(*tensor);
                    self.add(shape);
                }
            }
        }
    }
}
