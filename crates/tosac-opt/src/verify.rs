//! The rules of the kernel graph. Builds with debug assertions check every graph, so every test does.
//!
//! 1. A temporary is written before it is read, and no input or constant is written.
//! 2. Only temporaries have layouts other than plain.
//! 3. Coordinates have their tensor's rank, and mention only the kernel's own counters.
//! 4. An anchor's value is used only where there is an anchor, and a convolution has a bias for each channel.

use crate::expr::{Body, Id, Term};
use crate::index::{Atom, Index};
use crate::kernel::{Anchor, Home, Kernel, KernelGraph, TensorId, walk};
use crate::layout::Layout;

type Verdict = Result<(), String>;

fn require(holds: bool, rule: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(rule()) }
}

impl KernelGraph {
    pub fn verify(&self) -> Verdict {
        for (at, edge) in self.tensors.iter().enumerate() {
            let is_plain = edge.layout == Layout::plain(edge.ty.dtype);
            require(is_plain || edge.home == Home::Temporary, || format!("{} has a layout", TensorId(at)))?;
        }
        let is_ready = |edge: &crate::kernel::Edge| edge.home != Home::Temporary || edge.ty.elements() == 0;
        let mut ready: Vec<bool> = self.tensors.iter().map(is_ready).collect();
        let mut kernels = Vec::new();
        [&self.reset, &self.steps]
            .into_iter()
            .for_each(|steps| walk(steps, &mut |kernel| kernels.push(kernel)));
        kernels.into_iter().enumerate().try_for_each(|(number, kernel)| {
            self.verify_kernel(kernel, &ready).map_err(|rule| format!("kernel {number}: {rule}"))?;
            ready[kernel.destination.0] = true;
            Ok(())
        })
    }

    fn verify_kernel(&self, kernel: &Kernel, ready: &[bool]) -> Verdict {
        let Kernel { shape, body, anchor, destination, .. } = kernel;
        for tensor in kernel.reads() {
            require(ready[tensor.0], || format!("{tensor} is read before it is written"))?;
        }
        let is_writable = !matches!(self.edge(*destination).home, Home::Input(_) | Home::Constant(_));
        require(is_writable, || format!("{destination} cannot be written"))?;
        self.verify_coordinates(*destination, &kernel.coordinates, shape.len())?;
        self.verify_terms(body, kernel.terms(), shape.len())?;
        match anchor {
            Anchor::None => {
                let has_argument =
                    kernel.terms().into_iter().any(|id| matches!(body.term(id), Term::Argument(_)));
                require(!has_argument, || "there is no anchor".to_owned())
            }
            Anchor::Contraction(it) | Anchor::Window(it) => {
                require(shape.len() == 4 && it.bias.len() == shape[3], || {
                    format!("the bias does not fit {shape:?}")
                })
            }
            Anchor::Reduction(it) => {
                self.verify_terms(&it.body, it.body.needed(&[it.term]), shape.len() + it.extents.len())
            }
            _ => Ok(()),
        }
    }

    fn verify_terms(&self, body: &Body, terms: Vec<Id>, counters: usize) -> Verdict {
        terms.into_iter().try_for_each(|id| match body.term(id) {
            Term::Load(tensor, at) => self.verify_coordinates(*tensor, at, counters),
            Term::Gather { base: index, .. } | Term::Parameter(_, index) | Term::Position(index) => {
                verify_index(index, counters)
            }
            _ => Ok(()),
        })
    }

    fn verify_coordinates(&self, tensor: TensorId, at: &[Index], counters: usize) -> Verdict {
        require(at.len() == self.edge(tensor).ty.rank(), || format!("{tensor} has no {} axes", at.len()))?;
        at.iter().try_for_each(|index| verify_index(index, counters))
    }
}

fn verify_index(index: &Index, counters: usize) -> Verdict {
    index.terms().iter().try_for_each(|(atom, _)| match atom {
        Atom::Counter(counter) => {
            require((counter.id as usize) < counters, || format!("no loop has i{}", counter.id))
        }
        Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => verify_index(inner, counters),
    })
}

#[cfg(test)]
mod tests {
    use tosac_ir::{DType, TensorType};

    use super::*;
    use crate::kernel::Step;

    #[test]
    fn a_temporary_is_written_first_and_an_input_never() {
        let (mut graph, ty) = (KernelGraph::default(), TensorType::new(DType::I8, [3]));
        let [input, temporary, output] =
            [Home::Input(0), Home::Temporary, Home::Output(0)].map(|home| graph.add(&ty, home));
        let mut verdict = |copies: &[(TensorId, TensorId)]| {
            graph.steps =
                copies.iter().map(|&(from, to)| Step::Kernel(Box::new(graph.copy(from, to)))).collect();
            graph.verify()
        };
        assert_eq!(verdict(&[(input, temporary), (temporary, output)]), Ok(()));
        assert_eq!(verdict(&[(temporary, output)]).unwrap_err(), "kernel 0: t1 is read before it is written");
        assert_eq!(verdict(&[(output, input)]).unwrap_err(), "kernel 0: t0 cannot be written");
    }
}
