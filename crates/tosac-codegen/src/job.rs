//! What a schedule is asked to do.

use tosac_ir::DType;
use tosac_opt::index::Index;
use tosac_opt::kernel::{Edge, Home, Kernel, KernelGraph, TensorId};
use tosac_target::Target;

use crate::Variant;
use crate::pack::Summary;

/// A legalized kernel, and all that planning may know beside it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub graph: &'a KernelGraph,
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    /// What is known of the anchor's constant weights.
    pub summary: &'a Summary,
    pub variant: Variant,
    /// How many threads the tasks should suit.
    pub threads: usize,
    /// The bytes of the weights of all the model's convolutions.
    pub model_bytes: usize,
}

impl<'a> Job<'a> {
    pub fn edge(&self, tensor: TensorId) -> &'a Edge {
        self.graph.edge(tensor)
    }

    /// The type in which results are stored.
    pub fn result_storage(&self) -> DType {
        self.edge(self.kernel.destination).layout.storage
    }

    /// Whether a kernel may read a little past the end of this tensor.
    pub fn is_padded(&self, tensor: TensorId) -> bool {
        !matches!(self.edge(tensor).home, Home::Input(_) | Home::Output(_))
    }

    /// Whether each point of the kernel's shape is stored at its own coordinates, and none is left out.
    pub fn fills_destination(&self) -> bool {
        let Kernel { shape, coordinates, destination, .. } = self.kernel;
        *shape == self.edge(*destination).ty.shape && *coordinates == Index::counters(0, shape)
    }

    /// Whether the kernel fills a blocked destination, with a vector for a block's channels.
    pub fn fills_blocks(&self) -> bool {
        let block = self.edge(self.kernel.destination).layout.block;
        block.is_some_and(|block| block[2] == self.target.widest()) && self.fills_destination()
    }

    /// Whether packed weights go to the store, where other shapes of the model find them. On a device they lie with
    /// the kernel's tables instead, which saves a pointer.
    pub fn shares_weights(&self) -> bool {
        self.target.is_roomy()
    }

    /// Whether all shapes of the model should pack its weights alike. Where they about fit the cache, a copy costs
    /// nothing to speak of, and each shape has the order that suits it best.
    pub fn packs_alike(&self) -> bool {
        self.shares_weights() && self.model_bytes > 2 * self.target.caches.l2_bytes
    }
}

/// How far past a tensor in the arena or the constants a kernel may read.
pub fn over_read_bytes(target: &Target) -> usize {
    match target.widest() {
        1 if target.multiplies.dots.is_empty() => 0,
        lanes => 8 * lanes,
    }
}
